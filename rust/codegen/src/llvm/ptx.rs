//! Optimises a finished function and prints it as PTX.

use std::ffi::CStr;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::llvm_sys::target_machine::LLVMCodeGenFileType::LLVMAssemblyFile;
use inkwell::targets::{CodeModel, InitializationConfig, RelocMode, TargetMachine, TargetTriple};

use super::{FunctionBuilder, libdevice};
use crate::{CompileError, Libdevice, Target};

/// Folds libdevice's questions about the target, and inlines it.
const LIBRARY_PASSES: &CStr =
    c"nvvm-reflect,always-inline,globaldce,function(sroa,instsimplify,simplifycfg)";
/// The code arrives unrolled and `ptxas` optimises again, so LLVM's full pipeline gains nothing.
const PASSES: &CStr =
    c"function(early-cse,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,adce)";

pub fn to_text(kernel: &FunctionBuilder<'_>) -> String {
    kernel.module.to_string()
}

pub fn to_ptx(
    kernel: &FunctionBuilder<'_>,
    target: Target,
    libdevice: Libdevice<'_>,
) -> Result<String, CompileError> {
    let internal = |error: inkwell::support::LLVMString| CompileError::Internal(error.to_string());
    let (module, machine) = (&kernel.module, machine(target)?);
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    module.verify().map_err(internal)?;
    if tracing::debug_span!("libdevice").in_scope(|| libdevice::link(kernel, libdevice))? {
        module.optimise(LIBRARY_PASSES, &machine)?;
    }
    tracing::debug_span!("llvm_passes").in_scope(|| module.optimise(PASSES, &machine))?;
    let _span = tracing::debug_span!("llvm_codegen").entered();
    let ptx = module.emit(LLVMAssemblyFile, &machine)?;
    Ok(String::from_utf8_lossy(&ptx).trim_end_matches('\0').to_owned())
}

fn machine(target: Target) -> Result<TargetMachine, CompileError> {
    static INITIALISED: Once = Once::new();
    INITIALISED
        .call_once(|| inkwell::targets::Target::initialize_nvptx(&InitializationConfig::default()));
    let triple = TargetTriple::create("nvptx64-nvidia-cuda");
    let processor = target.architecture();
    let features = format!("+ptx{}", target.capabilities().ptx);
    let nvptx = inkwell::targets::Target::from_triple(&triple).ok();
    nvptx
        .and_then(|nvptx| {
            nvptx.create_target_machine(
                &triple,
                &processor,
                &features,
                OptimizationLevel::Default,
                RelocMode::Default,
                CodeModel::Default,
            )
        })
        .ok_or_else(|| CompileError::Internal("LLVM was built without NVPTX".into()))
}
