//! The process's kernel cache: what a launch is specialised on, and the code kept for that.

use std::sync::Arc;

use smallvec::SmallVec;
use tilecall_codegen::{
    CompileError, CpuKernel, CpuOptions, GpuKernel, GpuOptions, Processor, Target, compile_cpu,
    compile_gpu,
};
use tilecall_ir::{ArgFacts, Kernel, LaunchFacts};

use crate::cache::{Cache, CacheInfo};
use crate::threads::on_large_stack;
use crate::{Digest, Error, Launch, Options, Program, cuda, dump, libdevice};

/// A matrix kernel's PTX and machine code take a few hundred kilobytes.
const CAPACITY: usize = 2048;

static KERNELS: Cache<Key<GpuOptions>, GpuCode> = Cache::new(CAPACITY);
static NATIVE: Cache<Key<CpuOptions>, CpuCode> = Cache::new(CAPACITY);
/// The interpreter runs the IR as it is. Remembering what it has seen makes the counters mean the
/// same on every back end.
static INTERPRETED: Cache<Digest, ()> = Cache::new(CAPACITY);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key<O> {
    program: Digest,
    facts: Facts,
    options: O,
}

/// [`LaunchFacts`] without the allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Facts {
    args: SmallVec<[ArgFacts; 64]>,
    grid_limit: u32,
    disjoint: bool,
    proven: u64,
}

/// PTX, and whatever has been made from it since.
pub struct GpuCode {
    pub kernel: Arc<GpuKernel>,
    pub loaded: cuda::Loaded,
    #[cfg(feature = "emulator")]
    pub emulated: std::sync::OnceLock<Result<tilecall_emulator::Module, Error>>,
}

/// Machine code, and the program whose source lines it refers to.
pub struct CpuCode {
    pub kernel: CpuKernel,
    pub program: Program,
}

pub fn cache_info() -> CacheInfo {
    [NATIVE.info(), INTERPRETED.info()].iter().fold(KERNELS.info(), |sum, more| CacheInfo {
        hits: sum.hits + more.hits,
        misses: sum.misses + more.misses,
        compiles: sum.compiles + more.compiles,
        size: sum.size + more.size,
        capacity: sum.capacity + more.capacity,
    })
}

pub fn clear() {
    KERNELS.clear();
    NATIVE.clear();
    INTERPRETED.clear();
}

pub fn admit_to_interpreter(program: &Program) -> Result<(), Error> {
    INTERPRETED.get_or_make(&program.digest(), || Ok(())).map(drop)
}

/// The code for a checked launch.
pub fn gpu_code(launch: &Launch, target: Target, shared_limit: u32) -> Result<Arc<GpuCode>, Error> {
    let Options { num_warps, num_stages, fp_fusion, max_registers } = launch.options;
    let options =
        GpuOptions { target, num_warps, num_stages, fp_fusion, max_registers, shared_limit };
    let key = Key { program: launch.program.digest(), facts: Facts::of(launch), options };
    KERNELS.get_or_make(&key, || compile(launch.program, &key.facts, &key.options))
}

/// The host's code for a checked launch.
pub fn cpu_code(launch: &Launch, processor: Processor) -> Result<Arc<CpuCode>, Error> {
    let (program, fp_fusion) = (launch.program, launch.options.fp_fusion);
    let options = CpuOptions { processor, fp_fusion };
    let key = Key { program: program.digest(), facts: Facts::of(launch), options };
    let compile = || {
        let _span = tracing::info_span!("compile", kernel = program.name()).entered();
        let kernel = compile_cpu(program.kernel(), &key.facts.expanded(), options)
            .map_err(|error| locate(program.kernel(), error))?;
        Ok(CpuCode { kernel, program: program.clone() })
    };
    NATIVE.get_or_make(&key, || on_large_stack(compile))
}

impl Facts {
    fn expanded(&self) -> LaunchFacts {
        let Self { grid_limit, disjoint, proven, .. } = *self;
        LaunchFacts { args: self.args.to_vec(), grid_limit, disjoint, proven }
    }

    fn of(launch: &Launch) -> Self {
        let params = launch.program.params();
        let args = launch.args.iter().zip(params).map(|(arg, param)| match param.specialize {
            true => ArgFacts::of(param.element, arg.bits(param.element)),
            false => ArgFacts::default(),
        });
        let buffers = || {
            let numbered = launch.args.iter().enumerate();
            numbered.filter_map(|(position, arg)| Some((position, arg.buffer()?)))
        };
        let disjoint =
            buffers().filter(|&(at, _)| params[at].may_be_written).all(|(at, written)| {
                buffers().all(|(other_at, other)| other_at == at || !written.overlaps(other))
            });
        let bits = |position: usize| launch.args[position].bits(params[position].element);
        let proven = launch.program.doubts().settle(launch.grid, bits);
        Self {
            args: args.collect(),
            grid_limit: LaunchFacts::grid_limit_of(launch.grid),
            disjoint,
            proven,
        }
    }
}

fn compile(program: &Program, facts: &Facts, options: &GpuOptions) -> Result<GpuCode, Error> {
    let facts = facts.expanded();
    let dump = dump::begin(program, &facts, options)?;
    let kernel = on_large_stack(|| {
        let _span = tracing::info_span!("compile", kernel = program.name()).entered();
        compile_gpu(program.kernel(), &facts, options, &|| libdevice::bytes())
            .map_err(|error| locate(program.kernel(), error))
    })?;
    dump.map_or(Ok(()), |dump| dump.write("ptx", &kernel.ptx))?;
    Ok(GpuCode {
        kernel: Arc::new(kernel),
        loaded: cuda::Loaded::default(),
        #[cfg(feature = "emulator")]
        emulated: Default::default(),
    })
}

fn locate(kernel: &Kernel, error: CompileError) -> Error {
    let span = match error {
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
