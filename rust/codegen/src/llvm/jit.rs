//! Optimises a function for the host, and loads its machine code into this process.

use std::ffi::CStr;
use std::sync::OnceLock;

use inkwell::OptimizationLevel;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::llvm_sys::target_machine::LLVMCodeGenFileType::LLVMObjectFile;
use inkwell::targets::{CodeModel, InitializationConfig, RelocMode, Target, TargetMachine};

use super::Module;
pub use super::linker::Loaded;
use crate::CompileError;

/// The code arrives vectorised. What is left is to tidy up and to hoist.
const PASSES: &CStr =
    c"function(lower-expect,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,\
                      loop-mssa(licm),early-cse,adce)";

/// LLVM's names for this machine's processor and its features.
pub fn host() -> (String, String) {
    let name = TargetMachine::get_host_cpu_name();
    let features = TargetMachine::get_host_cpu_features();
    (name.to_string(), features.to_string())
}

/// The module as an object file.
pub fn generate(
    module: &Module<'_>,
    processor: &str,
    features: &str,
) -> Result<Vec<u8>, CompileError> {
    let internal = |error: inkwell::support::LLVMString| CompileError::Internal(error.to_string());
    let context = module.get_context();
    let machine = machine(processor, features)?;
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let function = module.get_first_function().expect("the entry point");
    // Without unwinding tables, nothing has to be registered with the process.
    let nounwind = context.create_enum_attribute(Attribute::get_named_enum_kind_id("nounwind"), 0);
    function.add_attribute(AttributeLoc::Function, nounwind);
    module.verify().map_err(internal)?;
    tracing::debug_span!("llvm_passes").in_scope(|| module.optimise(PASSES, &machine))?;
    tracing::debug_span!("llvm_codegen").in_scope(|| module.emit(LLVMObjectFile, &machine))
}

/// `object` must come from [`generate`].
pub fn load(object: &[u8]) -> Result<Loaded, CompileError> {
    initialise()?;
    super::linker::load(object)
}

fn initialise() -> Result<(), CompileError> {
    static INITIALISED: OnceLock<Result<(), String>> = OnceLock::new();
    let initialise = || Target::initialize_native(&InitializationConfig::default());
    INITIALISED.get_or_init(initialise).clone().map_err(CompileError::Internal)
}

fn machine(processor: &str, features: &str) -> Result<TargetMachine, CompileError> {
    initialise()?;
    let (triple, level) = (TargetMachine::get_default_triple(), OptimizationLevel::Default);
    let (relocation, model) = (RelocMode::PIC, CodeModel::Small);
    (Target::from_triple(&triple).ok())
        .and_then(|it| {
            it.create_target_machine(&triple, processor, features, level, relocation, model)
        })
        .ok_or_else(|| CompileError::Internal("LLVM was built without this processor".into()))
}
