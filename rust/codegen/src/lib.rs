//! Tile IR to PTX, through LLVM.
//!
//! [`plan`] takes every decision: layouts, tensor-core instructions, pipelines. [`lower`] then
//! emits one thread's scalar code, and places shared memory and barriers as it goes.
//! [`cpu`] compiles the same IR for the host.

#![cfg_attr(not(feature = "llvm"), allow(dead_code, unused_imports))]

#[cfg_attr(not(feature = "llvm"), path = "absent/cpu.rs")]
mod cpu;
mod layout;
mod legalize;
#[cfg_attr(not(feature = "llvm"), path = "absent/llvm.rs")]
mod llvm;
#[cfg(feature = "llvm")]
mod lower;
mod optimisations;
mod options;
mod plan;
mod polynomial;
mod size;
mod tensor_map;

pub use cpu::{
    CpuArgument, CpuFault, CpuKernel, CpuOptions, Halt, ObjectSource, Processor, Supervisor,
    compile_cpu, compile_cpu_with,
};
#[cfg(not(feature = "llvm"))]
pub use llvm::compile_gpu_and_llvm;
pub use llvm::version as llvm_version;
pub use optimisations::{Optimisation, Optimisations};
pub use options::{CompileError, GpuKernel, GpuOptions, LaunchParam, Libdevice, Target};
pub use tensor_map::{TensorMap, Window};
use tilecall_ir::{Kernel, LaunchFacts};

use crate::plan::{Analyses, Plan, Savings};

/// Compiles a verified kernel for launches that satisfy `facts`. Equal inputs give equal bytes.
pub fn compile_gpu(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
    libdevice: Libdevice<'_>,
) -> Result<GpuKernel, CompileError> {
    compile_gpu_and_llvm(kernel, facts, options, libdevice, None)
}

/// As [`compile_gpu`], and gives the LLVM IR that the PTX was printed from too.
#[cfg(feature = "llvm")]
pub fn compile_gpu_and_llvm(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
    libdevice: Libdevice<'_>,
    llvm_ir: Option<&mut String>,
) -> Result<GpuKernel, CompileError> {
    options.check()?;
    let kernel =
        legalize::legalize(tilecall_passes::simplify(kernel, facts), facts, options.target);
    size::check_for_gpu(&kernel, options)?;
    let analyses =
        tracing::debug_span!("analyse").in_scope(|| Analyses::new(&kernel, facts, options));
    let mut savings = Savings::NONE;
    loop {
        let plan = tracing::debug_span!("plan")
            .in_scope(|| Plan::new(&analyses, options.num_stages, savings));
        let context = llvm::new_context();
        let (function, mut compiled) = tracing::debug_span!("lower")
            .in_scope(|| lower::lower(&context, &analyses, &plan, options))?;
        if compiled.shared_bytes <= options.shared_limit {
            compiled.ptx = llvm::to_ptx(&function, options.target, libdevice)?;
            if let Some(text) = llvm_ir {
                *text = llvm::to_text(&function);
            }
            return Ok(compiled);
        }
        let (needed, available) = (compiled.shared_bytes, options.shared_limit);
        savings = savings.more(&plan).ok_or(CompileError::SharedMemory { needed, available })?;
    }
}
