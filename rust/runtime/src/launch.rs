//! One run of a kernel over a grid.

use std::sync::Arc;

use tilecall_codegen::{GpuKernel, Target};

use crate::{Arg, Backend, Buffer, Error, Program};

/// How to compile for a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// A power of two, up to 32.
    pub num_warps: u32,
    pub num_stages: u32,
    /// Whether a multiplication may be fused into an addition.
    pub fp_fusion: bool,
    pub max_registers: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self { num_warps: 4, num_stages: 3, fp_fusion: true, max_registers: None }
    }
}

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

impl Launch<'_> {
    /// Runs the kernel, compiling it first unless the cache has it.
    ///
    /// # Safety
    /// Each buffer's extent must be memory of the kind that `backend` works on, usable as its
    /// access says until the kernel ends, and the stream must be alive. On a GPU nothing keeps
    /// the kernel inside its buffers.
    pub unsafe fn run(&self, _backend: Backend) -> Result<(), Error> {
        Err(Error::Internal("launches are not implemented".into()))
    }

    /// Compiles and loads what [`Self::run`] would run. No buffer is touched.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn load(&self, _backend: Backend) -> Result<(), Error> {
        Err(Error::Internal("launches are not implemented".into()))
    }

    /// The code that this launch runs on a GPU of that generation. It needs no GPU, and only the
    /// buffers' addresses matter.
    pub fn compile(&self, _target: Target) -> Result<Arc<GpuKernel>, Error> {
        Err(Error::Internal("launches are not implemented".into()))
    }
}
