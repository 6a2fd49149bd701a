//! The bundles that this process has loaded, and the choice of a variant for a launch.
//!
//! No user can unload one, since XLA's programs and CUDA's graphs do not say when they are done with one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::de::DeserializeOwned;
use tilecall_codegen::{CpuLevel, GpuOptions, Processor, Target};
use tilecall_formats::PortableKernel;
use tilecall_formats::bundle::{self, Contents, StoredCode, StoredVariant};
use tilecall_ir::LaunchFacts;

use super::format::{Architecture, item, read_image, read_ptx, unknown};
use super::guard::Guard;
use crate::cpu::StrayWarning;
use crate::environment::setting;
use crate::explain::Explained;
use crate::kernels::{CpuCode, GpuCode};
use crate::parts::tensor_maps;
use crate::process::Shared;
use crate::{Digest, Error, Launch, Options, Program, epoch, pin};

/// Spares a process with no bundle the lock.
static IS_ANY_LOADED: AtomicBool = AtomicBool::new(false);
static LOADED: Shared<Loaded> =
    Shared::new(Loaded { bundles: Vec::new(), variants: BTreeMap::new(), may_compile: true });

struct Loaded {
    bundles: Vec<Digest>,
    /// By [`subject`], the best first.
    variants: BTreeMap<(Digest, bool), Arc<[Arc<Variant>]>>,
    /// Whether a launch that no variant suits is compiled.
    may_compile: bool,
}

/// Code with one of its guards.
struct Variant {
    /// What was compiled.
    program: Program,
    /// For a CPU, only `fp_fusion` counts.
    options: Options,
    guard: Guard,
    code: Code,
    is_fallback: bool,
    has_warned: AtomicBool,
}

#[derive(Clone)]
enum Code {
    Gpu(Architecture, Arc<GpuCode>),
    /// There is none for a level that this machine cannot run.
    Cpu(CpuLevel, Option<Arc<CpuCode>>),
}

/// Where a launch is to run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Device {
    Gpu(Architecture),
    Cpu(Option<CpuLevel>),
}

/// Makes a bundle's code serve this process's launches, pins its winners, and gives its calls. A bundle
/// that is refused changes nothing.
///
/// # Safety
/// It holds machine code, which is run as it is. It must have been made by [`super::Recipe::make`].
pub unsafe fn load_bundle<C: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<C>, Error> {
    let may_compile = match setting("TILECALL_BUNDLES_ONLY").as_deref() {
        None | Some("0") => cfg!(feature = "llvm"),
        Some("1") => false,
        Some(other) => {
            let problem = format!("TILECALL_BUNDLES_ONLY must be 0 or 1, not `{other}`");
            return Err(Error::Invalid(problem));
        }
    };
    let (digest, Contents { kernels, variants, winners, calls }) = bundle::read(bytes)?;
    let program = |kernel: PortableKernel| {
        Program::new(kernel.into_kernel().map_err(unknown)?).map_err(unknown)
    };
    let programs = kernels.into_iter().map(program).collect::<Result<Vec<_>, _>>()?;
    let mut added = BTreeMap::<_, Vec<_>>::new();
    for stored in variants {
        let subject = (item(&programs, stored.kernel, "kernel")?.digest(), stored.long_arrays);
        // SAFETY: the caller vouches for the code.
        added.entry(subject).or_default().extend(unsafe { read_variant(stored, &programs) }?);
    }

    let mut loaded = LOADED.lock();
    loaded.may_compile = may_compile;
    if !loaded.bundles.contains(&digest) {
        loaded.bundles.push(digest);
        for (subject, mut variants) in added {
            let known = loaded.variants.entry(subject).or_default();
            variants.extend(known.iter().cloned());
            variants.sort_by_key(|variant| Reverse(variant.score()));
            *known = variants.into();
        }
    }
    IS_ANY_LOADED.store(true, Ordering::Release);
    drop(loaded);
    // This also outdates the launches that were recorded with other code.
    pin(winners);
    Ok(calls)
}

/// # Safety
/// As for [`load_bundle`].
unsafe fn read_variant(
    stored: StoredVariant,
    programs: &[Program],
) -> Result<Vec<Arc<Variant>>, Error> {
    let StoredVariant {
        kernel,
        widened,
        fp_fusion,
        fallback: is_fallback,
        guards,
        code,
        long_arrays: _,
    } = stored;
    let program = item(programs, widened.unwrap_or(kernel), "kernel")?;
    if program.params().len() != item(programs, kernel, "kernel")?.params().len() {
        return Err(Error::DamagedBundle(format!("kernel {kernel} differs from its widened form")));
    }
    let (options, code) = match code {
        StoredCode::Gpu(ptx) => {
            let (architecture, options, kernel) = read_ptx(ptx, program, fp_fusion)?;
            let code = GpuCode {
                kernel: Arc::new(kernel),
                loaded: Default::default(),
                // Only reports read these, and a bundle's code has none.
                facts: LaunchFacts::unknown(program.params().len()),
                options: GpuOptions::new(Target::Later),
                explained: Explained::never(),
                #[cfg(feature = "emulator")]
                emulated: Default::default(),
            };
            (options, Code::Gpu(architecture, Arc::new(code)))
        }
        StoredCode::Cpu(image) => {
            let (level, image) = read_image(image, program.kernel())?;
            let runs_here = Some(level) <= CpuLevel::highest(Processor::Host);
            // SAFETY: the caller vouches for the code, and this machine has its instructions.
            let kernel =
                runs_here.then(|| unsafe { image.load() }).transpose().map_err(|error| {
                    Error::OutOfMemory(format!(
                        "executable code of kernel `{}`: {error}",
                        program.name()
                    ))
                })?;
            let code = kernel.map(|kernel| {
                let stray_warning = StrayWarning::default();
                Arc::new(CpuCode { kernel, program: program.clone(), stray_warning })
            });
            (cpu_variant_options(fp_fusion), Code::Cpu(level, code))
        }
    };
    let variants = guards.iter().map(|guard| {
        Ok(Arc::new(Variant {
            program: program.clone(),
            options,
            guard: Guard::new(guard, program)?,
            code: code.clone(),
            is_fallback,
            has_warned: AtomicBool::new(false),
        }))
    });
    variants.collect()
}

/// For tests. The winners stay pinned.
pub fn forget_bundles() {
    let mut loaded = LOADED.lock();
    IS_ANY_LOADED.store(false, Ordering::Release);
    loaded.bundles.clear();
    loaded.variants.clear();
}

/// The kernel that was launched, and whether its arrays need 64-bit offsets. Whether the compiler would
/// also widen it for short ones differs between releases, and so has no part in this.
pub(super) fn subject(launch: &Launch) -> (Digest, bool) {
    match launch.program.narrow_digest() {
        Some(narrow) => (narrow, launch.program.has_long_argument(launch.args)),
        None => (launch.program.digest(), false),
    }
}

/// The options that a GPU's variant is stored and found under.
pub(super) fn gpu_variant_options(options: Options) -> Options {
    Options { cooperative: false, ..options }
}

/// The options that a CPU's variant is stored and found under.
pub(super) fn cpu_variant_options(fp_fusion: bool) -> Options {
    Options { fp_fusion, ..Options::default() }
}

pub fn is_any_loaded() -> bool {
    IS_ANY_LOADED.load(Ordering::Acquire)
}

/// What the bundles offer one kernel with its options on one GPU, for a caller to keep. It then needs
/// no lock to choose as [`gpu_code`] does.
pub struct Offer {
    /// Loading a bundle changes it.
    epoch: u64,
    subject: (Digest, bool),
    options: Options,
    /// The best first.
    variants: Vec<(Arc<Variant>, Arc<GpuCode>)>,
    /// Whether a launch that none fits is compiled.
    pub may_compile: bool,
}

impl Offer {
    /// The launch must have fitting offsets, here and below.
    pub fn new(launch: &Launch, target: Target, shared_limit: u32) -> Self {
        let epoch = epoch();
        let subject = subject(launch);
        let options = gpu_variant_options(launch.options);
        let (device, loaded) = (Device::Gpu(Architecture::of(target)), LOADED.lock());
        let all = loaded.variants.get(&subject).into_iter().flat_map(|it| &it[..]);
        let offered = all.filter(|it| it.is_offered(device, options, loaded.may_compile));
        let variants = offered.filter_map(|variant| {
            Some((variant.clone(), variant.code.within(shared_limit)?.clone()))
        });
        Self {
            epoch,
            subject,
            options,
            variants: variants.collect(),
            may_compile: loaded.may_compile,
        }
    }

    pub fn is_outdated(&self) -> bool {
        self.epoch != epoch()
    }

    pub fn is_for(&self, launch: &Launch) -> bool {
        self.subject == subject(launch) && self.options == gpu_variant_options(launch.options)
    }

    pub fn variants(&self) -> usize {
        self.variants.len()
    }

    /// The position and the code of each variant whose guard holds, the best first.
    pub fn fitting(&self, launch: &Launch) -> impl Iterator<Item = (usize, &Arc<GpuCode>)> {
        let all = self.variants.iter().enumerate();
        all.filter(|(_, (it, _))| it.guard.check(launch).is_ok()).map(|(at, (_, code))| (at, code))
    }
}

/// The bundles that all code must come from, if it must. What wins among those may not win elsewhere.
pub fn restriction() -> Option<Vec<Digest>> {
    let loaded = is_any_loaded().then(|| LOADED.lock())?;
    (!loaded.may_compile).then(|| loaded.bundles.clone())
}

/// Bundled code for a checked launch with fitting offsets. `None` leaves it to the compiler.
#[inline]
pub fn gpu_code(
    launch: &Launch,
    target: Target,
    shared_limit: u32,
    may_have_maps: bool,
) -> Result<Option<Arc<GpuCode>>, Error> {
    if !is_any_loaded() {
        return Ok(None);
    }
    let options = gpu_variant_options(launch.options);
    choose(launch, Device::Gpu(Architecture::of(target)), options, |code| {
        let code = code.within(shared_limit)?;
        let has_maps = tensor_maps(launch, &code.kernel).all(|map| may_have_maps && map.is_some());
        has_maps.then(|| code.clone())
    })
}

/// As [`gpu_code`].
#[inline]
pub fn cpu_code(launch: &Launch, processor: Processor) -> Result<Option<Arc<CpuCode>>, Error> {
    if !is_any_loaded() {
        return Ok(None);
    }
    let options = cpu_variant_options(launch.options.fp_fusion);
    choose(launch, Device::Cpu(CpuLevel::highest(processor)), options, |code| match code {
        Code::Cpu(_, code) => code.clone(),
        Code::Gpu(..) => None,
    })
}

/// `usable` has the last word on code whose guard holds.
fn choose<T>(
    launch: &Launch,
    device: Device,
    options: Options,
    usable: impl Fn(&Code) -> Option<T>,
) -> Result<Option<T>, Error> {
    let (variants, may_compile) = {
        let loaded = LOADED.lock();
        (loaded.variants.get(&subject(launch)).cloned(), loaded.may_compile)
    };
    for variant in variants.as_deref().unwrap_or_default() {
        if variant.is_offered(device, options, may_compile)
            && variant.guard.check(launch).is_ok()
            && let Some(code) = usable(&variant.code)
        {
            if variant.is_fallback && !variant.has_warned.swap(true, Ordering::Relaxed) {
                let kernel = launch.program.name();
                let reason = why_not(launch, device, options);
                tracing::warn!(kernel, "running the bundle's slow fallback: {reason}");
            }
            return Ok(Some(code));
        }
    }
    if may_compile {
        return Ok(None);
    }
    let kernel = launch.program.name().to_owned();
    Err(Error::NoVariant { kernel, reason: why_not(launch, device, options) })
}

/// Why no variant but a fallback serves a launch, and what to do about it.
#[cold]
fn why_not(launch: &Launch, device: Device, options: Options) -> String {
    let all = LOADED.lock().variants.clone();
    let (digest, is_long) = subject(launch);
    let Some(variants) = all.get(&(digest, is_long)) else {
        let has_name = all
            .values()
            .flat_map(|it| &it[..])
            .any(|it| it.program.name() == launch.program.name());
        return match (all.contains_key(&(digest, !is_long)), has_name) {
            (true, _) if is_long => "none is for arrays this long; bundle such a call".into(),
            (true, _) => "each is for much longer arrays; bundle a call like this one".into(),
            (false, true) => {
                "it was bundled with other dtypes or constants, or from other source, or \
                              by another release; bundle a call like this one"
                    .into()
            }
            (false, false) => "no bundle that is loaded has that kernel".into(),
        };
    };
    let here = Vec::from_iter(variants.iter().filter(|it| it.runs_on(device)));
    if here.is_empty() {
        let mut targets = Vec::from_iter(variants.iter().map(|it| it.device().to_string()));
        targets.sort();
        targets.dedup();
        return format!(
            "it is compiled for {}, and this is {device}; add that target",
            targets.join(", ")
        );
    }
    let Some(weakest) = here.iter().rfind(|it| it.options == options && !it.is_fallback) else {
        let Options { num_warps, num_ctas, num_stages, fp_fusion, max_registers, .. } = options;
        let registers = max_registers.map_or(String::new(), |it| format!(", maxnreg={it}"));
        let blocks = if num_ctas > 1 { format!(", num_ctas={num_ctas}") } else { String::new() };
        let gpus = format!("num_warps={num_warps}, num_stages={num_stages}{blocks}{registers}, ");
        let gpus = if let Device::Gpu(_) = device { &gpus } else { "" };
        let fusion = if fp_fusion { "True" } else { "False" };
        return format!("none has {gpus}enable_fp_fusion={fusion}; bundle a call that does");
    };
    match weakest.guard.check(launch) {
        Err(miss) => format!(
            "the most general needs {}; bundle a call like this one, or let its integers vary",
            miss.explain(launch, &weakest.program)
        ),
        Ok(()) => "each needs more shared memory than this GPU has".into(),
    }
}

impl Code {
    /// Code for a GPU, if it needs no more shared memory than this.
    fn within(&self, shared_limit: u32) -> Option<&Arc<GpuCode>> {
        let Self::Gpu(_, code) = self else { return None };
        (code.kernel.shared_bytes <= shared_limit).then_some(code)
    }
}

impl Variant {
    /// Whether its guard is worth a look. The compiler would do better than a second best.
    fn is_offered(&self, device: Device, options: Options, may_compile: bool) -> bool {
        let is_second_best = self.is_fallback || self.device() != device;
        self.options == options && self.runs_on(device) && !(may_compile && is_second_best)
    }

    fn device(&self) -> Device {
        match self.code {
            Code::Gpu(architecture, _) => Device::Gpu(architecture),
            Code::Cpu(level, _) => Device::Cpu(Some(level)),
        }
    }

    fn runs_on(&self, device: Device) -> bool {
        match (self.device(), device) {
            (Device::Gpu(own), Device::Gpu(gpu)) => own.runs_on(gpu),
            (Device::Cpu(own), Device::Cpu(highest)) => own <= highest,
            _ => false,
        }
    }

    /// Of two that both serve a launch, the one with more is likely the faster.
    fn score(&self) -> impl Ord + use<> {
        let maps = match &self.code {
            Code::Gpu(_, code) => code.kernel.windows.len(),
            Code::Cpu(..) => 0,
        };
        (!self.is_fallback, self.device(), self.guard.strength, maps)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(architecture) => architecture.fmt(out),
            Self::Cpu(Some(level)) => level.fmt(out),
            Self::Cpu(None) => out.write_str(std::env::consts::ARCH),
        }
    }
}
