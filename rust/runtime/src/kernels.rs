//! The process's kernel cache: what a launch is specialised on, and the code kept for that.

use std::sync::Arc;

use smallvec::SmallVec;
use tilecall_codegen::{
    CpuKernel, CpuOptions, GpuKernel, GpuOptions, Optimisation, Optimisations, Processor, Target,
};
use tilecall_ir::{ArgFacts, LaunchFacts};

use crate::cache::{Cache, CacheInfo};
use crate::counters::{self, Counter};
use crate::cpu::StrayWarning;
use crate::environment::setting;
use crate::explain::Explained;
use crate::parts::{could_have_maps, tensor_maps};
use crate::program::ParamUse;
use crate::{Arg, Digest, Error, Launch, Options, Program, bundle, compile, cuda};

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
    /// What it was compiled for.
    pub facts: LaunchFacts,
    pub options: GpuOptions,
    pub explained: Explained,
    #[cfg(feature = "emulator")]
    pub emulated: std::sync::OnceLock<Result<tilecall_emulator::Module, Error>>,
}

/// Machine code, and the program whose source lines it refers to.
pub struct CpuCode {
    pub kernel: CpuKernel,
    pub program: Program,
    pub stray_warning: StrayWarning,
}

pub fn cache_info() -> CacheInfo {
    let all = [KERNELS.info(), NATIVE.info(), INTERPRETED.info()];
    CacheInfo {
        hits: all.iter().map(|info| info.hits).sum(),
        misses: all.iter().map(|info| info.misses).sum(),
        compiles: counters::get(Counter::Compiles),
        loads: counters::get(Counter::Loads),
        tunings: counters::get(Counter::Tunings),
        size: all.iter().map(|info| info.size).sum(),
        capacity: all.iter().map(|info| info.capacity).sum(),
    }
}

/// Keeps at most so many kernels for each back end, so that a test need not compile thousands to
/// see one evicted.
pub fn limit_caches(kernels: usize) {
    KERNELS.set_capacity(kernels);
    NATIVE.set_capacity(kernels);
    INTERPRETED.set_capacity(kernels);
}

pub fn clear() {
    KERNELS.clear();
    NATIVE.clear();
    INTERPRETED.clear();
}

pub fn admit_to_interpreter(program: &Program) -> Result<(), Error> {
    let admit = || {
        counters::add(Counter::Compiles);
        Ok(())
    };
    INTERPRETED.get_or_make(&program.digest(), admit).map(drop)
}

/// The code for a checked launch.
pub fn gpu_code(launch: &Launch, target: Target, shared_limit: u32) -> Result<Arc<GpuCode>, Error> {
    let launch = &launch.with_fitting_offsets();
    if let Some(code) = bundle::gpu_code(launch, target, shared_limit, true)? {
        return Ok(code);
    }
    let code = gpu_variant(launch, &gpu_key(launch, target, shared_limit))?;
    if tensor_maps(launch, &code.kernel).all(|map| map.is_some()) {
        return Ok(code);
    }
    gpu_code_without_maps(launch, target, shared_limit)
}

/// What [`gpu_code`] gives for any launch with these facts that can have its tensor maps.
pub fn gpu_code_with_maps(
    launch: &Launch,
    target: Target,
    shared_limit: u32,
) -> Result<Arc<GpuCode>, Error> {
    let launch = &launch.with_fitting_offsets();
    gpu_variant(launch, &gpu_key(launch, target, shared_limit))
}

/// As [`gpu_code`], for a launch that will not run, and whose arrays may be stand-ins.
pub fn gpu_code_to_show(launch: &Launch, target: Target) -> Result<Arc<GpuCode>, Error> {
    let launch = &launch.with_fitting_offsets();
    let shared_limit = target.shared_limit();
    let code = gpu_variant(launch, &gpu_key(launch, target, shared_limit))?;
    match could_have_maps(launch, &code.kernel) {
        true => Ok(code),
        false => compiled_without_maps(launch, target, shared_limit),
    }
}

/// The variant that loads by `cp.async`, for a launch that cannot have its tensor maps.
pub fn gpu_code_without_maps(
    launch: &Launch,
    target: Target,
    shared_limit: u32,
) -> Result<Arc<GpuCode>, Error> {
    let launch = &launch.with_fitting_offsets();
    match bundle::gpu_code(launch, target, shared_limit, false)? {
        Some(code) => Ok(code),
        None => compiled_without_maps(launch, target, shared_limit),
    }
}

fn compiled_without_maps(
    launch: &Launch,
    target: Target,
    shared_limit: u32,
) -> Result<Arc<GpuCode>, Error> {
    let mut key = gpu_key(launch, target, shared_limit);
    key.options.disabled = key.options.disabled.with(Optimisation::Tma);
    gpu_variant(launch, &key)
}

fn gpu_key(launch: &Launch, target: Target, shared_limit: u32) -> Key<GpuOptions> {
    let options = gpu_options(launch.options, target, shared_limit);
    Key { program: launch.program.digest(), facts: Facts::for_gpu(launch), options }
}

pub fn gpu_options(options: Options, target: Target, shared_limit: u32) -> GpuOptions {
    let Options { num_warps, num_ctas, num_stages, fp_fusion, max_registers, .. } = options;
    let disabled = Optimisations::default();
    GpuOptions {
        target,
        num_ctas,
        num_warps,
        num_stages,
        fp_fusion,
        max_registers,
        shared_limit,
        disabled,
    }
}

/// What code for a launch with fitting offsets is specialised on.
pub fn facts(launch: &Launch, is_for_gpu: bool) -> LaunchFacts {
    if is_for_gpu { Facts::for_gpu(launch) } else { Facts::of(launch) }.expanded()
}

fn gpu_variant(launch: &Launch, key: &Key<GpuOptions>) -> Result<Arc<GpuCode>, Error> {
    KERNELS.get_or_make(key, || {
        let disabled = key.options.disabled.union(disabled_by_user()?);
        let options = GpuOptions { disabled, ..key.options.clone() };
        let facts = key.facts.expanded();
        Ok(GpuCode {
            kernel: Arc::new(compile::for_gpu(launch.program, &facts, &options)?),
            facts,
            options,
            explained: Explained::new()?,
            loaded: cuda::Loaded::default(),
            #[cfg(feature = "emulator")]
            emulated: Default::default(),
        })
    })
}

/// Read when code is made, which spares launches the look-up.
pub fn disabled_by_user() -> Result<Optimisations, Error> {
    let disabled = setting("TILECALL_DISABLE").unwrap_or_default().parse();
    disabled.map_err(|problem| Error::Invalid(format!("TILECALL_DISABLE: {problem}")))
}

/// The host's code for a checked launch.
pub fn cpu_code(launch: &Launch, processor: Processor) -> Result<Arc<CpuCode>, Error> {
    let launch = &launch.with_fitting_offsets();
    if let Some(code) = bundle::cpu_code(launch, processor)? {
        return Ok(code);
    }
    let (program, fp_fusion) = (launch.program, launch.options.fp_fusion);
    let options = CpuOptions { processor, fp_fusion };
    let key = Key { program: program.digest(), facts: Facts::of(launch), options };
    NATIVE.get_or_make(&key, || {
        let kernel = compile::for_cpu(program, &key.facts.expanded(), options)?;
        Ok(CpuCode { kernel, program: program.clone(), stray_warning: StrayWarning::default() })
    })
}

impl Facts {
    fn expanded(&self) -> LaunchFacts {
        let Self { grid_limit, disjoint, proven, .. } = *self;
        LaunchFacts { args: self.args.to_vec(), grid_limit, disjoint, proven }
    }

    fn for_gpu(launch: &Launch) -> Self {
        let mut facts = Self::of(launch);
        gpu_arg_facts(launch, &mut facts.args);
        facts
    }

    fn of(launch: &Launch) -> Self {
        let args = launch.args.iter().zip(launch.program.params());
        Self {
            args: args.map(|(arg, param)| arg_facts(param, param.bits(arg))).collect(),
            grid_limit: LaunchFacts::grid_limit_of(launch.grid),
            disjoint: is_disjoint(launch),
            proven: launch.program.speculations().prove(launch.grid, |at| launch.bits(at)),
        }
    }
}

#[inline]
fn arg_facts(param: &ParamUse, bits: u64) -> ArgFacts {
    if param.specialize { ArgFacts::of(param.element, bits) } else { ArgFacts::default() }
}

/// The CPU's accesses need no alignment, so only a GPU gets variants for a finer one.
#[inline]
pub fn gpu_arg_facts(launch: &Launch, facts: &mut [ArgFacts]) {
    let (params, speculations) = (launch.program.params(), launch.program.speculations());
    for (at, ((known, arg), param)) in facts.iter_mut().zip(launch.args).zip(params).enumerate() {
        let bits = param.bits(arg);
        *known = speculations.refine(at, arg_facts(param, bits), bits);
    }
}

/// See [`LaunchFacts::disjoint`].
pub fn is_disjoint(launch: &Launch) -> bool {
    let args = || launch.args.iter().zip(launch.program.params()).enumerate();
    for (at, (arg, param)) in args() {
        let (true, Arg::Buffer(written)) = (param.may_be_written, arg) else { continue };
        for (other_at, (other, param)) in args() {
            // Libraries often pass some array again, for a parameter that a constant switches off.
            if param.may_be_accessed
                && other_at != at
                && other.buffer().is_some_and(|other| written.overlaps(other))
            {
                return false;
            }
        }
    }
    true
}
