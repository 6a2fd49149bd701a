//! A resolved launch: its program, its options, its grid and its arguments.

use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use smallvec::SmallVec;
use tilecall_runtime::{Arg, Backend, Binding, Buffer, Launch, Settings, Target};

use crate::devices::gpu_of;
use crate::kernel::specialization::Specialization;

/// The value of one parameter of the compiled kernel.
#[derive(Clone, Copy)]
pub enum Leaf {
    Scalar(u64),
    Buffer(Buffer),
    Slot(Binding),
}

pub type Leaves = SmallVec<[Leaf; 16]>;

impl Leaf {
    /// A slot has no memory: it stands for an aligned buffer that overlaps no other.
    pub fn arg(self) -> Arg {
        match self {
            Self::Scalar(bits) => Arg::Scalar(bits),
            Self::Buffer(buffer) => Arg::Buffer(buffer),
            Self::Slot(_) => Arg::Buffer(Buffer::contiguous(0, 0, tilecall_runtime::Access::Input)),
        }
    }
}

/// A launch with everything resolved. It is valid while its arguments live.
#[derive(Clone)]
pub struct Plan {
    pub specialization: Arc<Specialization>,
    pub settings: Settings,
    pub grid: [u32; 3],
    pub leaves: Leaves,
    /// Only a plan that can run has one.
    pub backend: Option<Backend>,
}

impl Plan {
    pub fn args(&self) -> Vec<Arg> {
        self.leaves.iter().map(|leaf| leaf.arg()).collect()
    }

    pub fn launch<'a>(&'a self, args: &'a [Arg], zeroed: &'a [Buffer]) -> Launch<'a> {
        let program = &self.specialization.program;
        Launch { program, options: self.settings.options, grid: self.grid, args, zeroed }
    }

    /// The back end, once it is certain that every pointer has memory behind it.
    pub fn runnable(&self) -> PyResult<Backend> {
        let is_real = !self.leaves.iter().any(|leaf| matches!(leaf, Leaf::Slot(_)));
        let backend = self.backend.filter(|_| is_real);
        backend.ok_or_else(|| PyTypeError::new_err("a launch needs real arrays"))
    }

    /// # Safety
    /// The arguments that the plan was made from must be alive.
    pub unsafe fn run(&self, py: Python<'_>) -> PyResult<()> {
        let backend = self.runnable()?;
        let mut args = SmallVec::<[Arg; 16]>::new();
        args.extend(self.leaves.iter().map(|leaf| leaf.arg()));
        let launch = self.launch(&args, &[]);
        // SAFETY: each extent is what its array reports, on the device that `backend` works on. A GPU
        // array's library frees its memory in the order of the current stream, which this launch is
        // queued on.
        crate::boundary::console::attended(py, || unsafe { launch.run(backend) })
    }

    /// The ordinal of the GPU that it runs on.
    pub fn device(&self) -> Option<u32> {
        match self.backend? {
            Backend::Cuda(stream) => stream.device,
            Backend::CudaOnHost { device } => Some(device),
            _ => None,
        }
    }

    /// The generation of the GPU that it runs on, or emulates.
    pub fn target(&self, py: Python<'_>) -> PyResult<Option<Target>> {
        let gpu = self.backend.map(|backend| gpu_of(py, backend)).transpose()?;
        Ok(gpu.flatten().map(|gpu| gpu.target))
    }

    /// The buffers that were passed for the parameters at these positions, in tuples too. One whose
    /// extent another argument shares, as a matrix's columns do, is left out: zeroing it would zero
    /// that argument too.
    pub fn buffers_to_zero(&self, positions: &[usize]) -> Vec<Buffer> {
        let params = self.specialization.program.kernel().params().iter().zip(&self.leaves);
        let (mut named, mut others) = (Vec::new(), Vec::new());
        for (param, leaf) in params {
            let is_named = param.argument.is_some_and(|at| positions.contains(&at));
            if let Leaf::Buffer(buffer) = leaf {
                if is_named { &mut named } else { &mut others }.push(*buffer);
            }
        }
        named.retain(|a| others.iter().all(|b| a.start.max(b.start) >= a.end.min(b.end)));
        named
    }
}
