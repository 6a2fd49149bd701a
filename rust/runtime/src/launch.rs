//! One run of a kernel over a grid.

use std::sync::Arc;

use tilecall_codegen::{GpuKernel, MOST_BLOCKS, Target};
use tilecall_ir::{DEFAULT_STAGES, DEFAULT_WARPS, Element, limits};
use tilecall_passes::Waits;

use crate::cuda::{Queue, Staging};
use crate::tuner::Diversion;
use crate::{Access, Arg, Backend, Buffer, Error, Program, cpu, interpret, kernels};

/// How to compile and launch for a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// A power of two, up to 32.
    pub num_warps: u32,
    /// The blocks to spread a program over, where it can be: 1, 2, 4 or 8.
    pub num_ctas: u32,
    pub num_stages: u32,
    /// Whether a multiplication may be fused into an addition.
    pub fp_fusion: bool,
    pub max_registers: Option<u32>,
    /// Whether all programs must run at once, so that any may wait for any other.
    pub cooperative: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            num_warps: DEFAULT_WARPS,
            num_ctas: 1,
            num_stages: DEFAULT_STAGES,
            fp_fusion: true,
            max_registers: None,
            cooperative: false,
        }
    }
}

impl Options {
    /// More warps than a GPU has room for only rule out one configuration, as other resources do.
    pub fn check(&self, kernel: &str) -> Result<(), Error> {
        let (warps, most) = (self.num_warps, limits::WARPS);
        if !warps.is_power_of_two() {
            let problem = format!("num_warps is {warps}; use a power of two up to {most}");
            return Err(Error::Invalid(format!("kernel `{kernel}`: {problem}")));
        }
        if !self.num_ctas.is_power_of_two() || self.num_ctas > MOST_BLOCKS {
            let problem = format!("num_ctas is {}; use 1, 2, 4 or 8", self.num_ctas);
            return Err(Error::Invalid(format!("kernel `{kernel}`: {problem}")));
        }
        if warps > most {
            let reason = format!("`num_warps` is {warps}, and a program has at most {most}");
            return Err(Error::Resources { kernel: kernel.to_owned(), reason });
        }
        Ok(())
    }
}

/// A grid from any number of lengths. Those past the third must be 1.
pub fn grid_of(lengths: &[u32]) -> Result<[u32; 3], String> {
    if lengths.iter().skip(3).any(|&length| length != 1) {
        return Err(format!("{lengths:?} has more than 3 axes, and the others must be 1"));
    }
    Ok(std::array::from_fn(|axis| lengths.get(axis).copied().unwrap_or(1)))
}

#[inline]
pub(crate) fn check_grid(grid: [u32; 3]) -> Result<(), String> {
    if grid.iter().any(|&length| length > i32::MAX as u32) {
        return Err(format!("the grid is {grid:?}, and no axis may be longer than {}", i32::MAX));
    }
    Ok(())
}

/// A kernel with everything that one run of it needs.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub program: &'a Program,
    pub options: Options,
    /// Each axis is at most `i32::MAX` long. If one is empty, no program runs.
    pub grid: [u32; 3],
    /// One per kernel parameter.
    pub args: &'a [Arg],
    /// Buffers whose whole extent is set to zero first, even if the grid is empty.
    pub zeroed: &'a [Buffer],
}

impl<'a> Launch<'a> {
    /// Runs the kernel, compiling it first unless the cache has it.
    ///
    /// # Safety
    /// Each buffer's extent must be memory of the kind that `backend` works on, usable as its
    /// access says until the kernel ends, and the stream must be alive. On a GPU nothing keeps
    /// the kernel inside its buffers, and nowhere is an address that it makes from an integer
    /// kept inside them.
    pub unsafe fn run(&self, backend: Backend) -> Result<(), Error> {
        self.check()?;
        // SAFETY: the caller vouches for the buffers and the stream.
        unsafe {
            if let Some(diversion) = Diversion::of(self, backend) {
                return diversion.run(self, backend);
            }
            match backend {
                Backend::Cuda(stream) => Queue::enter(stream)?.run(self),
                Backend::CudaOnHost { device } => Staging::run(device, self),
                Backend::Cpu(_) | Backend::Interpret if let Some(error) = self.overcrowding() => {
                    Err(error)
                }
                Backend::Cpu(processor) => cpu::run(self, processor, None),
                Backend::Interpret => interpret::run(self),
                #[cfg(feature = "emulator")]
                Backend::Emulate(target) => crate::emulate::run(self, target),
                #[cfg(not(feature = "emulator"))]
                Backend::Emulate(_) => Err(Error::Invalid(
                    "this build has no PTX emulator; `./dev setup` makes one that has".into(),
                )),
            }
        }
    }

    /// Compiles and loads what [`Self::run`] would run. No buffer is touched.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn load(&self, backend: Backend) -> Result<(), Error> {
        self.check()?;
        match backend {
            // SAFETY: the caller vouches for the stream.
            Backend::Cuda(stream) => unsafe { Queue::enter(stream) }?.function(self).map(drop),
            Backend::CudaOnHost { device } => Queue::default_of(device)?.function(self).map(drop),
            Backend::Cpu(processor) => kernels::cpu_code(self, processor).map(drop),
            Backend::Interpret => kernels::admit_to_interpreter(self.program),
            Backend::Emulate(target) => self.compile(target).map(drop),
        }
    }

    /// The code that this launch runs on a GPU of that generation. It needs no GPU, and only the
    /// buffers' addresses matter.
    pub fn compile(&self, target: Target) -> Result<Arc<GpuKernel>, Error> {
        self.check()?;
        Ok(kernels::gpu_code_to_show(self, target)?.kernel.clone())
    }

    /// Loads the code on a GPU, and gives each thread's registers and bytes of local memory there.
    pub fn thread_resources(&self, device: u32) -> Result<(u32, u32), Error> {
        self.check()?;
        let queue = Queue::default_of(device)?;
        queue.function(self)?.thread_resources()
    }

    /// Refuses a cooperative grid with more programs than can wait for each other on the host.
    fn overcrowding(&self) -> Option<Error> {
        let programs = self.grid.map(u128::from).iter().product::<u128>();
        let limit = Waits::MAX_PROGRAMS;
        (self.options.cooperative && programs > limit as u128).then(|| Error::Resources {
            kernel: self.program.name().into(),
            reason: format!("the host stands in for one that holds {limit} programs, and the cooperative grid has {programs}"),
        })
    }

    /// The same launch, with 64-bit offsets if its arrays need them. Every back end starts here.
    #[inline]
    pub(crate) fn with_fitting_offsets(&self) -> Self {
        Self { program: self.program.with_fitting_offsets(self.args), ..*self }
    }

    /// What the kernel receives for the parameter at a position.
    #[inline]
    pub(crate) fn bits(&self, position: usize) -> u64 {
        self.program.params()[position].bits(&self.args[position])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.grid.contains(&0)
    }

    /// Every buffer that the launch names.
    pub(crate) fn buffers(self) -> impl Iterator<Item = &'a Buffer> {
        self.args.iter().filter_map(Arg::buffer).chain(self.zeroed)
    }

    /// Every buffer that the launch may change, whether or not it is allowed to.
    pub(crate) fn written(self) -> impl Iterator<Item = &'a Buffer> {
        let args = self.args.iter().zip(self.program.params());
        let written = args.filter(|(_, param)| param.may_be_written);
        written.filter_map(|(arg, _)| arg.buffer()).chain(self.zeroed)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.options.check(self.program.name())?;
        (check_grid(self.grid).and_then(|()| self.check_args())).map_err(|problem| {
            Error::Invalid(format!("kernel `{}`: {problem}", self.program.name()))
        })
    }

    fn check_args(&self) -> Result<(), String> {
        let params = self.program.params();
        if self.args.len() != params.len() {
            return Err(format!("it takes {} arguments and got {}", params.len(), self.args.len()));
        }
        for (position, (arg, param)) in self.args.iter().zip(params).enumerate() {
            let problem = match (arg, param.element) {
                (Arg::Scalar(_), Element::Number(_)) => continue,
                (Arg::Scalar(_), Element::Pointer(_)) => "must be an array, not a number".into(),
                (Arg::Buffer(_), Element::Number(_)) => "must be a number, not an array".into(),
                (Arg::Buffer(buffer), Element::Pointer(dtype)) => {
                    let bytes = u64::from(dtype.bytes());
                    if buffer.address & (bytes - 1) != 0 && !buffer.is_empty() {
                        format!("is not aligned to its {bytes}-byte elements; pass an aligned copy")
                    } else if buffer.access == Access::ReadOnly && param.stored_through {
                        "is read-only, and the kernel writes to it".into()
                    } else {
                        continue;
                    }
                }
            };
            let name = &self.program.kernel().params()[position].name;
            return Err(format!("argument `{name}` {problem}"));
        }
        let Some(fixed) = self.zeroed.iter().find(|it| !it.access.is_writable()) else {
            return Ok(());
        };
        let mut named = self.args.iter().zip(self.program.kernel().params());
        Err(match named.find(|(arg, _)| **arg == Arg::Buffer(*fixed)) {
            Some((_, param)) => {
                format!("argument `{}` is read-only, and is to be zeroed", param.name)
            }
            None => "a buffer that is to be zeroed is read-only".into(),
        })
    }
}
