//! Gets code that this process does not have: from the disk, or else from the compiler.

use std::cell::Cell;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tilecall_codegen::{
    CompileError, CpuKernel, CpuOptions, GpuKernel, GpuOptions, SourceMap, compile_cpu_with,
    compile_gpu,
};
use tilecall_ir::{Kernel, LaunchFacts};

use crate::counters::{self, Counter};
use crate::disk::Slot;
use crate::threads::on_large_stack;
use crate::{CacheKind, Digest, Error, Program, dump, libdevice};

#[derive(Serialize, Deserialize)]
struct CachedPtx {
    kernel: GpuKernel,
    /// The libdevice that went into it, if any did.
    libdevice: Option<String>,
}

pub fn for_gpu(
    program: &Program,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Result<GpuKernel, Error> {
    let slot = Slot::new(CacheKind::Ptx, (program.digest(), facts, options))?;
    let dump = dump::begin(program, facts, options)?;
    let is_current = |it: &CachedPtx| it.libdevice.is_none() || it.libdevice == libdevice_digest();
    let mut kernel = match slot.read_json().filter(is_current) {
        Some(stored) => {
            counters::add(Counter::Loads);
            stored.kernel
        }
        None => {
            let stored = on_large_stack(|| generate_ptx(program, facts, options))?;
            counters::add(Counter::Compiles);
            slot.write_json(program.name(), options.target, &stored);
            stored.kernel
        }
    };
    kernel.ptx = SourceMap::new(program.kernel()).with_lines(&kernel.ptx);
    dump.map_or(Ok(()), |dump| dump.write("ptx", &kernel.ptx))?;
    Ok(kernel)
}

fn generate_ptx(
    program: &Program,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Result<CachedPtx, Error> {
    let _span = tracing::info_span!("compile", kernel = program.name()).entered();
    let linked = Cell::new(false);
    let library = || libdevice::bytes().inspect(|_| linked.set(true));
    let kernel = compile_gpu(program.kernel(), facts, options, &library)
        .map_err(|error| locate(program.kernel(), error))?;
    Ok(CachedPtx { kernel, libdevice: linked.get().then(libdevice_digest).flatten() })
}

fn libdevice_digest() -> Option<String> {
    static DIGEST: OnceLock<Digest> = OnceLock::new();
    libdevice::bytes().map(|bytes| DIGEST.get_or_init(|| Digest::of(bytes)).to_string())
}

/// Only LLVM's work is kept. The short steps before it also give the tables that tie the code to
/// this process and to this program's source lines.
pub fn for_cpu(
    program: &Program,
    facts: &LaunchFacts,
    options: CpuOptions,
) -> Result<CpuKernel, Error> {
    on_large_stack(|| {
        let _span = tracing::info_span!("compile", kernel = program.name()).entered();
        let mut counter = Ok(Counter::Compiles);
        let kernel = compile_cpu_with(program.kernel(), facts, options, |source, generate| {
            let slot = Slot::new(CacheKind::Object, (program.digest(), facts, options, source));
            let slot = slot.map_err(|error| counter = Err(error)).ok();
            if let Some(object) = slot.as_ref().and_then(Slot::read) {
                counter = Ok(Counter::Loads);
                return Ok(object);
            }
            let object = generate()?;
            slot.inspect(|slot| slot.write(program.name(), source.processor, &object));
            Ok(object)
        });
        let kernel = kernel.map_err(|error| locate(program.kernel(), error))?;
        counters::add(counter?);
        Ok(kernel)
    })
}

/// The driver's machine code for some PTX.
pub fn cubin(
    name: &str,
    ptx: &str,
    capability: u32,
    driver: i32,
    assemble: impl FnOnce() -> Result<Vec<u8>, Error>,
) -> Result<Vec<u8>, Error> {
    let slot = Slot::new(CacheKind::Cubin, (ptx, driver, capability))?;
    if let Some(image) = slot.read() {
        return Ok(image);
    }
    assemble().inspect(|image| slot.write(name, format_args!("sm_{capability}"), image))
}

/// Adds the source line that the error is about.
pub fn locate(kernel: &Kernel, error: CompileError) -> Error {
    let span = match error {
        CompileError::OutOfMemory => {
            return Error::OutOfMemory(format!("compiling kernel `{}`", kernel.name));
        }
        CompileError::Unsupported { span, .. } | CompileError::UnsupportedOnCpu { span, .. } => {
            span
        }
        _ => None,
    };
    let span = span.filter(|span| span.index() < kernel.locations().len());
    let spans = std::iter::successors(span, |&span| kernel[span].caller);
    let trace = spans.map(|span| kernel[span].clone()).collect();
    Error::Compile { kernel: kernel.name.clone(), error, trace }
}
