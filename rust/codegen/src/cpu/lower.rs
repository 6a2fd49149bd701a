//! The state of lowering, and the walk over a kernel's instructions.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use tilecall_interp::Access;
use tilecall_ir::{Block, DType, Inst, InstData, Kernel, Op, Value};

use super::control::OpenLoop;
use super::cursor::Cursor;
use super::options::Machine;
use super::plan::CpuPlan;
use super::prefetch::Progress;
use super::run::{Check, CpuArgument, FaultSite, Frame, Needs, Request};
use super::streams::History;
use crate::llvm::simd::{Emitter, Kind, V};
use crate::llvm::{Context, Module};

pub const CACHE_LINE: usize = 64;
/// Follows each buffer. A vector read may run into it, and it keeps buffers whose sizes are powers
/// of two from falling on the same cache sets.
const PADDING: usize = 5 * CACHE_LINE;

/// Where a value that is not deferred is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place<'e> {
    /// A single element. In a combining block it may be a vector of independent cases.
    Register(V<'e>),
    /// The address of a tile in scratch memory, in row-major order.
    Scratch(V<'e>),
}

/// The memory that a pointer parameter may reach.
#[derive(Clone, Copy)]
pub struct Extent<'e> {
    pub param: usize,
    pub start: V<'e>,
    pub readable: V<'e>,
    pub writable: V<'e>,
}

impl<'e> Extent<'e> {
    pub fn length(&self, access: Access) -> V<'e> {
        if access == Access::Load { self.readable } else { self.writable }
    }
}

pub type Known<'e> = FxHashMap<(Value, Cursor<'e>), V<'e>>;

pub struct Lowering<'e> {
    pub e: &'e Emitter,
    pub kernel: &'e Kernel,
    pub plan: &'e CpuPlan<'e>,
    pub machine: &'e Machine,
    pub fp_fusion: bool,
    pub extents: Vec<Extent<'e>>,
    pub places: FxHashMap<Value, Place<'e>>,
    /// Buffers that tiles should be computed into, to save copying them there.
    pub destinations: FxHashMap<Value, V<'e>>,
    /// The deferred values that the code so far has worked out.
    pub known: Known<'e>,
    /// The loops over tiles around the code that is being emitted.
    pub loops: Vec<OpenLoop<'e>>,
    /// For the body of each `for` loop.
    pub progress: FxHashMap<Block, Progress<'e>>,
    /// For each tile of pointers that is prefetched.
    pub histories: FxHashMap<Value, History<'e>>,
    /// The loops that have been emitted since [`Self::end_long_row_of_loops`] last acted.
    pub loops_in_a_row: u32,
    needs: Needs,
}

pub fn lower<'c>(
    context: &'c Context,
    plan: &CpuPlan<'_>,
    machine: &Machine,
    fp_fusion: bool,
) -> (Module<'c>, Needs) {
    let mut needs = Needs::default();
    let module = Emitter::build(context, &[Kind::Pointer; 3], |e| {
        let mut lowering = Lowering {
            e,
            kernel: plan.kernel,
            plan,
            machine,
            fp_fusion,
            extents: Vec::new(),
            places: FxHashMap::default(),
            destinations: FxHashMap::default(),
            known: FxHashMap::default(),
            loops: Vec::new(),
            progress: FxHashMap::default(),
            histories: FxHashMap::default(),
            loops_in_a_row: 0,
            needs: Needs {
                work: plan.work(Kernel::BODY),
                watches_foreign_memory: plan.waits.watches_foreign_memory(),
                ..Needs::default()
            },
        };
        lowering.read_arguments();
        lowering.block(Kernel::BODY);
        e.leave(e.index(0));
        needs = lowering.needs;
    });
    (module, needs)
}

/// Floats narrower than `f32` are carried as their bits, and so are pointers.
pub fn kind_of(dtype: DType) -> Kind {
    match dtype {
        DType::F32 | DType::F64 => Kind::Float(dtype.bits()),
        _ => Kind::Int(dtype.bits()),
    }
}

impl<'e> Lowering<'e> {
    fn read_arguments(&mut self) {
        for (position, param) in self.kernel.params().iter().enumerate() {
            let field = |offset: usize| {
                let offset = position * size_of::<CpuArgument>() + offset;
                self.e.param(1).offset(offset as u64).load(Kind::Int(64), 1)
            };
            let dtype = self.dtype(param.value);
            let bits = field(offset_of!(CpuArgument, bits)).resize(dtype.bits(), false);
            if self.kernel.ty(param.value).element.pointee().is_some() {
                self.extents.push(Extent {
                    param: position,
                    start: field(offset_of!(CpuArgument, start)),
                    readable: field(offset_of!(CpuArgument, readable)),
                    writable: field(offset_of!(CpuArgument, writable)),
                });
            }
            self.places.insert(param.value, Place::Register(bits.bitcast(kind_of(dtype))));
        }
    }

    pub fn block(&mut self, block: Block) {
        let kernel = self.kernel;
        for &inst in &kernel[block].insts {
            self.known.clear();
            self.end_long_row_of_loops();
            self.inst(inst);
            self.sign(&kernel[inst].results);
        }
        self.known.clear();
    }

    fn inst(&mut self, id: Inst) {
        let inst = &self.kernel[id];
        self.record_access(id);
        let is_inlined =
            |&result: &Value| self.plan.is_deferred(result) || self.plan.is_fused(result);
        if inst.results.first().is_some_and(is_inlined) {
            return;
        }
        let forecasts = &self.forecasts(id);
        match &inst.op {
            &Op::ProgramId(axis) => self.read_grid(inst, offset_of!(Frame, program), axis),
            &Op::NumPrograms(axis) => self.read_grid(inst, offset_of!(Frame, grid), axis),
            Op::Clock(_) => {
                let time = self.request(Request::Clock, self.e.param(2));
                self.places.insert(inst.results[0], Place::Register(time));
            }
            Op::Load(hints) => {
                if hints.volatile {
                    self.e.fence();
                }
                self.hold(inst, forecasts);
            }
            Op::Store(_) => self.store(inst, forecasts),
            &Op::Atomic { op, .. } => self.atomic(inst, op),
            &Op::Reduce { axis } => self.reduce(id, axis.into(), forecasts),
            &Op::Scan { axis, reverse } => self.scan(inst, axis.into(), reverse),
            Op::Dot(_) => self.dot(id),
            &Op::Gather { axis } => self.gather(inst, axis.into()),
            &Op::Scatter { axis } => self.scatter(inst, axis.into()),
            &Op::Sort { descending } => self.sort(inst, descending),
            Op::Histogram => self.histogram(inst),
            Op::Assert(message) => self.assert(inst, message),
            Op::Print { prefix, hex } => self.print(inst, prefix, *hex),
            // One thread runs the whole program, but another may be polling for its stores.
            Op::Barrier => self.e.fence(),
            Op::Fence(_) => self.e.fence_between_threads(),
            Op::Assume | Op::Probe(_) => {}
            Op::For { .. } => self.for_loop(id),
            Op::While => self.while_loop(inst, self.plan.waits.is_wait(id)),
            Op::If => self.conditional(inst),
            Op::InlineAsm(_) => unreachable!("inline assembly has been expanded"),
            Op::Const(_)
            | Op::Arange { .. }
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Fma
            | Op::Select
            | Op::Cast(_)
            | Op::Bitcast
            | Op::AddPtr
            | Op::Libdevice(_)
            | Op::Broadcast
            | Op::Reshape
            | Op::Permute(_)
            | Op::Slice { .. }
            | Op::Concat { .. }
            | Op::Hint(..) => self.hold(inst, forecasts),
        }
    }

    fn read_grid(&mut self, inst: &InstData, field: usize, axis: u8) {
        let value = self.frame(field + 4 * usize::from(axis)).load(Kind::Int(32), 1);
        self.places.insert(inst.results[0], Place::Register(value));
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).element.storage()
    }

    pub fn shape(&self, value: Value) -> &'e [u32] {
        &self.kernel.ty(value).shape
    }

    pub fn size(&self, value: Value) -> u32 {
        self.kernel.ty(value).size() as u32
    }

    /// The address of a field of the [`Frame`].
    pub fn frame(&self, offset: usize) -> V<'e> {
        self.e.param(0).offset(offset as u64)
    }

    pub fn allocate(&mut self, dtype: DType, elements: u32) -> V<'e> {
        let (start, bytes) = (self.needs.scratch_bytes, (elements * dtype.bytes()) as usize);
        self.needs.scratch_bytes += bytes.next_multiple_of(CACHE_LINE) + PADDING;
        self.e.param(2).offset(start as u64)
    }

    pub fn request(&mut self, request: Request, data: V<'e>) -> V<'e> {
        let number = self.e.index(self.needs.requests.len() as u32);
        self.needs.requests.push(request);
        let serve = self.frame(offset_of!(Frame, serve)).load(Kind::Pointer, 1);
        self.e.call(serve, Kind::Int(64), &[self.e.param(0), number, data])
    }

    /// Ends the program if any lane is `wrong`, and records the first such lane. A stray load that
    /// the launch tolerates is only recorded.
    pub fn fail_if(
        &mut self,
        wrong: V<'e>,
        inst: &InstData,
        check: Check,
        at: &Cursor<'e>,
        address: V<'e>,
    ) {
        let (e, operand) = (self.e, self.kernel.ty(inst.args[0]).clone());
        let is_load = matches!(check, Check::Bounds(Access::Load, _));
        self.needs.sites.push(FaultSite { check, operand, span: inst.span });
        let (failed, passed) = (e.label(), e.label());
        e.branch(wrong.any().expect(false), failed, passed);
        e.enter(failed);
        let lane = wrong.first();
        self.frame(offset_of!(Frame, fault_address)).store(address.lane(lane));
        self.frame(offset_of!(Frame, fault_index)).store(at.index(e).lane(lane));
        let site = e.index(self.needs.sites.len() as u32);
        if is_load {
            let refused = e.label();
            self.frame(offset_of!(Frame, stray_site)).store(site);
            let tolerates = self.frame(offset_of!(Frame, tolerates_strays)).load(Kind::Int(8), 1);
            e.branch(tolerates.differs(0), passed, refused);
            e.enter(refused);
        }
        e.leave(site);
        e.enter(passed);
    }
}
