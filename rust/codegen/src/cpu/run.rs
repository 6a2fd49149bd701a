//! Compiled code, and what passes between it and Rust. Stored code relies on all of that: see
//! [`super::image`].

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

use tilecall_interp::{Access, FaultKind, LibdeviceFunction, coordinates, number_text};
use tilecall_ir::{DType, Kernel, Span, Type};
use tilecall_passes::Origins;

/// The work between two polls, in the units of [`CpuKernel::work`].
pub(super) const FUEL: i64 = 1 << 20;
/// What a program returns when it is cancelled. It otherwise returns 0, or a site's number plus 1.
pub(super) const CANCELLED: u32 = u32::MAX;

/// One kernel parameter, as the code reads it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CpuArgument {
    pub(super) bits: u64,
    pub(super) start: u64,
    /// The bytes from `start` that may be read.
    pub(super) readable: u64,
    pub(super) writable: u64,
}

impl CpuArgument {
    pub fn scalar(bits: u64) -> Self {
        Self { bits, ..Self::default() }
    }

    pub fn buffer(address: u64, extent: Range<u64>, writable: bool) -> Self {
        let readable = extent.end.saturating_sub(extent.start);
        let writable = if writable { readable } else { 0 };
        Self { bits: address, start: extent.start, readable, writable }
    }

    fn holds(&self, address: u64, bytes: u64) -> bool {
        address.wrapping_sub(self.start) < (self.readable + 1).saturating_sub(bytes)
    }
}

/// What a running program may ask of whoever runs it. No method may panic.
pub trait Supervisor {
    /// Asked now and then in loops.
    fn should_stop(&mut self) -> bool;
    /// Told after each iteration of a wait that changed nothing. Says whether to stop.
    fn wait(&mut self, _span: Option<Span>) -> bool {
        self.should_stop()
    }
    /// Told before either of those, if a wait has ended or has changed something since.
    fn advance(&mut self) {}
    /// Whether a load from outside its argument goes on, as if those lanes were masked off.
    fn tolerates_stray_loads(&self) -> bool {
        false
    }
    /// Told of one such load after each program that made any.
    fn note_stray_load(&mut self, _fault: &dyn Fn() -> CpuFault) {}
    /// Gets a line without its newline.
    fn print(&mut self, line: &str);
    /// The memory around an address that was made from an integer, and whether it is writable.
    fn mapping(&mut self, address: u64) -> Option<(Range<u64>, bool)>;
    /// Told before these bytes of such memory are written.
    fn before_foreign_write(&mut self, _address: u64, _bytes: u64) {}
}

/// Why a program did not finish.
#[derive(Clone, Debug)]
pub enum Halt {
    Cancelled,
    Fault(Box<CpuFault>),
}

#[derive(Clone, Debug)]
pub struct CpuFault {
    pub kind: FaultKind,
    /// The position in the tile; empty for a scalar.
    pub lane: Vec<u32>,
    pub span: Option<Span>,
}

/// An instruction that can fail.
pub struct FaultSite {
    pub check: Check,
    pub operand: Type,
    pub span: Option<Span>,
}

pub enum Check {
    Bounds(Access, Origins),
    Assertion(String),
}

/// What the code leaves to Rust. Each request comes with the address of its data.
#[derive(Clone)]
pub enum Request {
    /// Gives 1 to stop the program.
    Poll,
    /// A poll from an iteration of a wait that changed nothing.
    Wait(Option<Span>),
    Clock,
    /// `lanes` addresses that no argument allows, or 0. Those that allow the access become 0.
    Vouch {
        access: Access,
        bytes: u64,
        lanes: usize,
    },
    /// A row of `lanes` for each possible operand, each in 64 bits. The results replace the first row.
    Function {
        function: LibdeviceFunction,
        /// With `dtypes`, what `function` is found by.
        symbol: String,
        dtypes: Vec<DType>,
        lanes: usize,
    },
    /// Sorts each row of unsigned keys.
    Sort(Type),
    /// Prints a tile's elements, or the text alone.
    Print {
        text: String,
        operand: Option<Type>,
        hex: bool,
    },
}

/// What running the code takes.
#[derive(Default)]
pub struct Needs {
    pub scratch_bytes: usize,
    pub stack_bytes: usize,
    pub work: u64,
    pub watches_foreign_memory: bool,
    pub requests: Vec<Request>,
    pub sites: Vec<FaultSite>,
}

/// The state of one program.
#[repr(C)]
pub(super) struct Frame<'a> {
    pub program: [u32; 3],
    pub grid: [u32; 3],
    pub fuel: i64,
    pub fault_address: u64,
    pub fault_index: u32,
    /// The number, plus 1, of the last site whose load strayed.
    pub stray_site: u32,
    pub tolerates_strays: bool,
    /// A wait has ended or has changed something, and the supervisor has not been told.
    pub has_advanced: bool,
    /// The sum over the elements that have steered waits.
    pub signature: u64,
    pub serve: unsafe extern "C" fn(&mut Frame<'_>, u32, *mut u8) -> u64,
    requests: &'a [Request],
    args: &'a [CpuArgument],
    supervisor: &'a mut dyn Supervisor,
}

type Entry = unsafe extern "C" fn(*mut Frame<'_>, *const CpuArgument, *mut u8) -> u32;

pub struct CpuKernel {
    entry: usize,
    /// Keeps the code in memory.
    _owner: Box<dyn Send + Sync>,
    needs: Needs,
}

impl CpuKernel {
    pub(super) fn new(entry: usize, owner: impl Send + Sync + 'static, needs: Needs) -> Self {
        Self { entry, _owner: Box::new(owner), needs }
    }

    /// The memory that each worker needs.
    pub fn scratch_bytes(&self) -> usize {
        self.needs.scratch_bytes
    }

    /// The stack that [`Self::run`] may need.
    pub fn stack_bytes(&self) -> usize {
        self.needs.stack_bytes
    }

    /// Roughly the element operations of one program, if each of its loops runs once.
    pub fn work(&self) -> u64 {
        self.needs.work
    }

    pub fn prints(&self) -> bool {
        self.needs.requests.iter().any(|request| matches!(request, Request::Print { .. }))
    }

    /// Whether a program may wait for another.
    pub fn waits(&self) -> bool {
        self.needs.requests.iter().any(|request| matches!(request, Request::Wait(_)))
    }

    /// See [`tilecall_passes::Waits::watches_foreign_memory`].
    pub fn watches_foreign_memory(&self) -> bool {
        self.needs.watches_foreign_memory
    }

    /// Runs one program, and gives roughly the work that it did. `kernel` names the parameters in
    /// a fault.
    ///
    /// # Safety
    /// `args` must have one entry per parameter and satisfy the facts that the code was compiled
    /// for, and their extents must be usable as they say. `scratch` must be aligned to 8 bytes,
    /// and hold [`Self::scratch_bytes`] initialised bytes that nothing else uses meanwhile.
    pub unsafe fn run(
        &self,
        kernel: &Kernel,
        (program, grid): ([u32; 3], [u32; 3]),
        args: &[CpuArgument],
        scratch: *mut u8,
        supervisor: &mut dyn Supervisor,
    ) -> Result<u64, Halt> {
        let mut frame = Frame {
            program,
            grid,
            fuel: FUEL,
            fault_address: 0,
            fault_index: 0,
            stray_site: 0,
            tolerates_strays: supervisor.tolerates_stray_loads(),
            has_advanced: false,
            signature: 0,
            serve,
            requests: &self.needs.requests,
            args,
            supervisor,
        };
        // SAFETY: the code was built with this signature. It stays inside the scratch memory, and
        // checks every other access against the extents, which the caller vouches for.
        let status = unsafe {
            std::mem::transmute::<usize, Entry>(self.entry)(&mut frame, args.as_ptr(), scratch)
        };
        let (fuel, stray_site) = (frame.fuel, frame.stray_site);
        let (address, index) = (frame.fault_address, frame.fault_index);
        let fault =
            |site: u32| self.needs.sites[site as usize - 1].fault(kernel, args, address, index);
        if status == 0 && stray_site != 0 {
            supervisor.note_stray_load(&|| fault(stray_site));
        }
        match status {
            0 => Ok(self.work() + (FUEL - fuel) as u64),
            CANCELLED => Err(Halt::Cancelled),
            site => Err(Halt::Fault(fault(site).into())),
        }
    }
}

impl FaultSite {
    #[cold]
    fn fault(&self, kernel: &Kernel, args: &[CpuArgument], address: u64, index: u32) -> CpuFault {
        let kind = match &self.check {
            Check::Assertion(message) => FaultKind::Assertion(message.clone()),
            Check::Bounds(access, origins) => self.explain(kernel, args, *access, origins, address),
        };
        CpuFault { kind, lane: coordinates(&self.operand.shape, index as usize), span: self.span }
    }

    fn explain(
        &self,
        kernel: &Kernel,
        args: &[CpuArgument],
        access: Access,
        origins: &Origins,
        address: u64,
    ) -> FaultKind {
        let bytes = self.operand.element.pointee().map_or(1, |dtype| u64::from(dtype.bytes()));
        // Of several arguments that the pointer may come from, the nearest is blamed.
        let distance = |&at: &usize| match args[at] {
            arg if arg.holds(address, bytes) => 0,
            arg => {
                1 + address.abs_diff(arg.start).min(address.abs_diff(arg.start + arg.readable)) / 2
            }
        };
        let nearest = (0..args.len()).filter(|&at| origins.may_be(at)).min_by_key(distance);
        let Some(at) = nearest.filter(|at| !origins.is_unknown() || distance(at) == 0) else {
            return FaultKind::Stray { access, address };
        };
        let (arg, param) = (args[at], &kernel.params()[at].name);
        let extent = arg.start..arg.start + arg.readable;
        FaultKind::of_access(access, (address, bytes), param, (arg.bits, extent))
    }
}

/// # Safety
/// `data` must be scratch memory that holds what the request says.
unsafe extern "C" fn serve(frame: &mut Frame<'_>, request: u32, data: *mut u8) -> u64 {
    use std::slice::from_raw_parts_mut;
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    if std::mem::take(&mut frame.has_advanced) {
        frame.supervisor.advance();
    }
    match &frame.requests[request as usize] {
        Request::Poll => return frame.supervisor.should_stop().into(),
        &Request::Wait(span) => return frame.supervisor.wait(span).into(),
        Request::Clock => return EPOCH.elapsed().as_nanos() as u64,
        &Request::Function { function, lanes, .. } => {
            // SAFETY: the caller vouches for the rows.
            let rows = unsafe {
                from_raw_parts_mut(data.cast::<u64>(), LibdeviceFunction::MAX_ARITY * lanes)
            };
            for lane in 0..lanes {
                rows[lane] = function.call(std::array::from_fn(|row| rows[row * lanes + lane]));
            }
        }
        &Request::Vouch { access, bytes, lanes } => {
            // SAFETY: the caller vouches for the row.
            let addresses = unsafe { from_raw_parts_mut(data.cast::<u64>(), lanes) };
            for address in addresses.iter_mut().filter(|address| **address != 0) {
                // The process may well be able to write to a read-only argument.
                if !frame.args.iter().any(|arg| arg.holds(*address, bytes))
                    && let Some((extent, writable)) = frame.supervisor.mapping(*address)
                    && *address + bytes <= extent.end
                    && (writable || access == Access::Load)
                {
                    if access != Access::Load {
                        frame.supervisor.before_foreign_write(*address, bytes);
                    }
                    *address = 0;
                }
            }
        }
        Request::Sort(ty) => {
            let size = ty.size();
            let row = ty.shape.last().map_or(1, |&length| length as usize);
            // SAFETY: the caller vouches for the tile.
            unsafe {
                match ty.element.storage().bytes() {
                    1 => sort_rows(from_raw_parts_mut(data, size), row),
                    2 => sort_rows(from_raw_parts_mut(data.cast::<u16>(), size), row),
                    4 => sort_rows(from_raw_parts_mut(data.cast::<u32>(), size), row),
                    _ => sort_rows(from_raw_parts_mut(data.cast::<u64>(), size), row),
                }
            }
        }
        Request::Print { text, operand, hex } => {
            let [x, y, z] = frame.program;
            let Some(ty) = operand else {
                frame.supervisor.print(&format!("pid ({x}, {y}, {z}) {text}"));
                return 0;
            };
            let (dtype, bytes) = (ty.element.storage(), ty.element.storage().bytes() as usize);
            // SAFETY: the caller vouches for the tile.
            let tile = unsafe { from_raw_parts_mut(data, ty.size() * bytes) };
            for (element, index) in tile.chunks(bytes).zip(0..) {
                let bits = element.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
                let at: Vec<_> = coordinates(&ty.shape, index).iter().map(u32::to_string).collect();
                let (at, number) = (at.join(", "), number_text(dtype, bits, *hex));
                frame.supervisor.print(&format!("pid ({x}, {y}, {z}) idx ({at}) {text}{number}"));
            }
        }
    }
    0
}

fn sort_rows<T: Ord>(keys: &mut [T], row: usize) {
    keys.chunks_mut(row).for_each(<[T]>::sort_unstable);
}
