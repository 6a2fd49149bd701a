//! Takes the place of `cpu` in a build without LLVM.

#[path = "../cpu/image.rs"]
mod image;
#[path = "../cpu/options.rs"]
mod options;
#[path = "../cpu/run.rs"]
mod run;

pub use image::{CpuImage, CpuLevel, Import, Linked};
use options::Object;
pub use options::{CpuOptions, ObjectSource, Processor};
pub use run::{
    Check, CpuArgument, CpuFault, CpuKernel, FaultSite, Halt, Needs, Request, Supervisor,
};
use tilecall_ir::{Kernel, LaunchFacts};

use crate::CompileError;
use crate::llvm::refusal;

pub fn compile_cpu(_: &Kernel, _: &LaunchFacts, _: CpuOptions) -> Result<CpuKernel, CompileError> {
    Err(refusal())
}

pub fn compile_image(
    _: &Kernel,
    _: &LaunchFacts,
    _: CpuLevel,
    _: bool,
) -> Result<CpuImage, CompileError> {
    Err(refusal())
}

pub fn compile_cpu_with(
    _: &Kernel,
    _: &LaunchFacts,
    _: CpuOptions,
    _: impl FnOnce(ObjectSource<'_>, &dyn Fn() -> Object) -> Object,
) -> Result<CpuKernel, CompileError> {
    Err(refusal())
}
