//! Tile IR to PTX, through LLVM.

mod options;

pub use options::{CompileError, GpuKernel, GpuOptions, LaunchParam, Libdevice, Target};
use tilecall_ir::{Kernel, LaunchFacts};

/// Compiles a verified kernel for launches that satisfy `facts`. Equal inputs give equal bytes.
pub fn compile_gpu(
    _kernel: &Kernel,
    _facts: &LaunchFacts,
    _options: &GpuOptions,
    _libdevice: Libdevice<'_>,
) -> Result<GpuKernel, CompileError> {
    Err(CompileError::Unsupported { what: "GPU code generation".into(), span: None })
}
