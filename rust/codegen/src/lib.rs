//! Tile IR to machine code, through LLVM: [`gpu`] makes PTX, and [`cpu`] code for the host.

#![cfg_attr(not(feature = "llvm"), allow(dead_code, unused_imports))]

#[cfg_attr(not(feature = "llvm"), path = "absent/cpu.rs")]
mod cpu;
mod gpu;
mod layout;
#[cfg_attr(not(feature = "llvm"), path = "absent/llvm.rs")]
mod llvm;
mod optimisations;
mod options;
mod polynomial;
mod size;
mod tensor_map;

pub use cpu::{
    Check, CpuArgument, CpuFault, CpuImage, CpuKernel, CpuLevel, CpuOptions, FaultSite, Halt,
    Import, Linked, Needs, ObjectSource, Processor, Request, Supervisor, compile_cpu,
    compile_cpu_with, compile_image,
};
#[cfg(feature = "llvm")]
pub use gpu::compile as compile_gpu_and_llvm;
pub use gpu::{
    Capabilities, Cause, MOST_BLOCKS, Maps, Missed, Remark, Report, ResourceUsage, Site, SourceMap,
    Target, schedule_text,
};
#[doc(hidden)]
pub use gpu::{run_passes, selection_text};
#[cfg(not(feature = "llvm"))]
pub use llvm::compile_gpu_and_llvm;
pub use llvm::version as llvm_version;
pub use optimisations::{Optimisation, Optimisations};
pub use options::{CompileError, GpuKernel, GpuOptions, LaunchParam, Libdevice};
pub use polynomial::Polynomial;
pub use tensor_map::{Condition, TensorMap, Window};
use tilecall_ir::{Kernel, LaunchFacts};

/// Compiles a verified kernel for launches that satisfy `facts`. Equal inputs give equal bytes.
pub fn compile_gpu(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
    libdevice: Libdevice<'_>,
) -> Result<GpuKernel, CompileError> {
    compile_gpu_and_llvm(kernel, facts, options, libdevice, None)
}
