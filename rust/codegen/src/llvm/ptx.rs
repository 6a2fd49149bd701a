//! Optimises a finished function and prints it as PTX.

use std::ffi::{CStr, c_void};
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::llvm_sys::LLVMDiagnosticSeverity::LLVMDSError;
use inkwell::llvm_sys::core::{
    LLVMContextSetDiagnosticHandler, LLVMDisposeMessage, LLVMGetDiagInfoDescription,
    LLVMGetDiagInfoSeverity,
};
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine, TargetTriple,
};

use super::{Function, libdevice};
use crate::{CompileError, Libdevice, Target};

/// Folds libdevice's questions about the target, and inlines it.
const LIBRARY_PASSES: &str =
    "nvvm-reflect,always-inline,globaldce,function(sroa,instsimplify,simplifycfg)";
/// The code arrives unrolled and `ptxas` optimises again, so LLVM's full pipeline gains nothing.
const PASSES: &str =
    "function(early-cse,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,adce)";

pub fn to_ptx(
    kernel: &Function<'_>,
    target: Target,
    libdevice: Libdevice<'_>,
) -> Result<String, CompileError> {
    let mut errors: Vec<String> = Vec::new();
    let context = kernel.context.raw();
    // SAFETY: `errors` is not touched until the handler is removed below, and LLVM calls the
    // handler only from within the calls that `emit` makes.
    unsafe { LLVMContextSetDiagnosticHandler(context, Some(collect), (&raw mut errors).cast()) };
    let ptx = emit(kernel, target, libdevice);
    // SAFETY: the context is alive, and no handler needs no data.
    unsafe { LLVMContextSetDiagnosticHandler(context, None, std::ptr::null_mut()) };
    match ptx {
        Ok(_) if !errors.is_empty() => Err(CompileError::Unsupported {
            what: format!("this code: {}", errors.join("; ")),
            span: None,
        }),
        _ => ptx,
    }
}

pub fn to_text(kernel: &Function<'_>) -> String {
    kernel.module.to_string()
}

/// Without a handler, LLVM ends the process on an error, such as one in a user's assembly.
extern "C" fn collect(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the vector that `to_ptx` registered.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError {
            let message = LLVMGetDiagInfoDescription(diagnostic);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            (*errors.cast::<Vec<String>>()).push(text);
            LLVMDisposeMessage(message);
        }
    }
}

fn emit(
    kernel: &Function<'_>,
    target: Target,
    libdevice: Libdevice<'_>,
) -> Result<String, CompileError> {
    let internal = |error: inkwell::support::LLVMString| CompileError::Internal(error.to_string());
    let (module, machine) = (&kernel.module, machine(target)?);
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    module.verify().map_err(internal)?;
    let run = |passes| {
        module.run_passes(passes, &machine, PassBuilderOptions::create()).map_err(internal)
    };
    if tracing::debug_span!("libdevice").in_scope(|| libdevice::link(kernel, libdevice))? {
        run(LIBRARY_PASSES)?;
    }
    tracing::debug_span!("llvm_passes").in_scope(|| run(PASSES))?;
    let _span = tracing::debug_span!("llvm_codegen").entered();
    let ptx = machine.write_to_memory_buffer(module, FileType::Assembly).map_err(internal)?;
    Ok(String::from_utf8_lossy(ptx.as_slice()).trim_end_matches('\0').to_owned())
}

fn machine(target: Target) -> Result<TargetMachine, CompileError> {
    static INITIALISED: Once = Once::new();
    INITIALISED
        .call_once(|| inkwell::targets::Target::initialize_nvptx(&InitializationConfig::default()));
    let triple = TargetTriple::create("nvptx64-nvidia-cuda");
    let processor = if target == Target::Sm90 { "sm_90a".to_owned() } else { target.to_string() };
    // PTX 8.4 is the first with fp8 `mma`, and needs a CUDA 12.4 driver.
    let (features, level) = ("+ptx84", OptimizationLevel::Default);
    let nvptx = inkwell::targets::Target::from_triple(&triple).ok();
    nvptx
        .and_then(|nvptx| {
            nvptx.create_target_machine(
                &triple,
                &processor,
                features,
                level,
                RelocMode::Default,
                CodeModel::Default,
            )
        })
        .ok_or_else(|| CompileError::Internal("LLVM was built without NVPTX".into()))
}
