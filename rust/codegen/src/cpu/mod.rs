//! Tile IR to machine code for this process.
//!
//! One program is one call of one function. A tile is never an LLVM vector: each instruction that
//! has to happen is a loop over native vectors, so the code's size does not depend on the block's.
//! The [`plan`] says which tiles are held in the worker's scratch memory. The others are worked out
//! inside the loops that use them, at a [`cursor`].

mod access;
mod addresses;
mod arithmetic;
mod cast;
mod combine;
mod control;
mod cursor;
mod dot;
mod fusion;
mod image;
mod in_place;
mod irregular;
mod link;
mod lower;
mod masks;
mod math;
mod options;
mod plan;
mod prefetch;
mod reduce;
mod rows;
mod run;
mod squares;
mod streams;
mod tiles;
mod waits;

pub use image::{CpuImage, CpuLevel, Import, Linked};
pub use options::{CpuOptions, ObjectSource, Processor};
use options::{Machine, Object};
pub use run::{
    Check, CpuArgument, CpuFault, CpuKernel, FaultSite, Halt, Needs, Request, Supervisor,
};
use tilecall_ir::{Kernel, LaunchFacts, Op, Probe, limits};
use tilecall_passes::AssemblyError;

use crate::CompileError;
use crate::llvm::{jit, new_context};

/// Compiles and loads a verified kernel, for launches that satisfy `facts`.
pub fn compile_cpu(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: CpuOptions,
) -> Result<CpuKernel, CompileError> {
    compile_cpu_with(kernel, facts, options, |_, generate| generate())
}

/// As [`compile_cpu`]. `object` either calls the function that it is given, or returns what that
/// gave for an equal source.
pub fn compile_cpu_with(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: CpuOptions,
    object: impl FnOnce(ObjectSource<'_>, &dyn Fn() -> Object) -> Object,
) -> Result<CpuKernel, CompileError> {
    let machine = options.processor.machine();
    let (object, needs) = compile_object(kernel, facts, &machine, options.fp_fusion, object)?;
    let code = jit::load(&object)?;
    Ok(CpuKernel::new(code.entry, code, needs))
}

/// Compiles a verified kernel for any machine of a level, and for launches that satisfy `facts`.
pub fn compile_image(
    kernel: &Kernel,
    facts: &LaunchFacts,
    level: CpuLevel,
    fp_fusion: bool,
) -> Result<CpuImage, CompileError> {
    if !cfg!(target_arch = "x86_64") {
        return Err(CompileError::Options(format!("only an x86-64 machine compiles for {level}")));
    }
    let machine = Machine::of_level(level);
    let (object, needs) = compile_object(kernel, facts, &machine, fp_fusion, |_, make| make())?;
    Ok(CpuImage { code: link::link(&object)?, needs })
}

fn compile_object(
    kernel: &Kernel,
    facts: &LaunchFacts,
    machine: &Machine,
    fp_fusion: bool,
    object: impl FnOnce(ObjectSource<'_>, &dyn Fn() -> Object) -> Object,
) -> Result<(Vec<u8>, Needs), CompileError> {
    let mut insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    if let Some(inst) = insts.find(|inst| matches!(inst.op, Op::Probe(Probe::Breakpoint(_)))) {
        let what = "`breakpoint`, which works only in the interpreter; \
                    set TILECALL_BACKEND=interpret";
        return Err(CompileError::UnsupportedOnCpu { what: what.into(), span: inst.span });
    }
    let kernel = tilecall_passes::expand_assembly(kernel)
        .map_err(|AssemblyError { what, span }| CompileError::UnsupportedOnCpu { what, span })?;
    let kernel = tilecall_passes::simplify(&kernel, facts);
    let size = crate::size::check_for_cpu(&kernel)?;
    let plan = tracing::debug_span!("plan").in_scope(|| plan::CpuPlan::new(&kernel, facts))?;
    let context = new_context();
    let (module, needs) =
        tracing::debug_span!("emit").in_scope(|| lower::lower(&context, &plan, machine, fp_fusion));
    if needs.scratch_bytes > limits::TILE_MEMORY_BYTES {
        let (needed, limit) = (needs.scratch_bytes >> 20, limits::TILE_MEMORY_BYTES >> 20);
        return Err(CompileError::TooLarge(format!(
            "each thread would need {needed} MiB for tiles, and the limit is {limit} MiB; \
             use smaller blocks, or unroll less"
        )));
    }
    let bitcode = module.write_bitcode_to_memory();
    let processor = &machine.name;
    let features = &machine.features;
    let source = ObjectSource { bitcode: bitcode.as_slice(), processor, features };
    let object = object(source, &|| jit::generate(&module, processor, features))?;
    Ok((object, Needs { stack_bytes: stack_bytes(size), ..needs }))
}

/// A generous bound, as if every instruction spilled a vector.
fn stack_bytes(code_size: usize) -> usize {
    const FOR_REQUESTS: usize = 64 << 10;
    FOR_REQUESTS + code_size * 64
}
