//! Finds a launch's code again without the process's kernel cache.
//!
//! That cache hashes each launch's facts, and has one lock for all threads and GPUs. A caller that
//! launches one kernel on ever new arguments meets only a few sets of facts, so it keeps them here.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use tilecall_ir::{ArgFacts, LaunchFacts};
use tilecall_passes::Region;

use super::function::LoadedFunction;
use super::queue::Queue;
use super::scratch::Scratch;
use super::{DeviceInfo, tensor_map};
use crate::bundle::Offer;
use crate::parts::tensor_maps;
use crate::tuner::foreign;
use crate::{Digest, Error, Launch, Options, bundle, kernels};

/// For each context. Past it the oldest goes.
const CAPACITY: usize = 32;

/// The loaded code of one kernel's latest launches.
#[derive(Default)]
pub struct Shortcuts {
    compiled: RwLock<Vec<Compiled>>,
    bundled: RwLock<Vec<Arc<Bundled>>>,
}

/// The bundles' variants for one context, with the function of each that has run.
struct Bundled {
    context: u64,
    offer: Offer,
    functions: Vec<OnceLock<Kept>>,
}

/// A function, with the tensor maps of its latest launch.
struct Kept {
    function: Arc<LoadedFunction>,
    maps: Mutex<tensor_map::Latest>,
}

impl Kept {
    fn new(function: Arc<LoadedFunction>) -> Self {
        Self { function, maps: Mutex::default() }
    }

    /// Runs the launch, unless it lacks one of the function's tensor maps.
    ///
    /// # Safety
    /// As for [`Queue::run`], and the function must be right for the launch.
    #[inline]
    unsafe fn run(&self, queue: &Queue, launch: &Launch) -> Option<Result<(), Error>> {
        let function = &*self.function;
        // SAFETY: the caller vouches for the launch and the function.
        let run = |maps: &mut [_]| unsafe { queue.run_with(Some(function), launch, maps) };
        if function.kernel.windows.is_empty() {
            return Some(run(&mut []));
        }
        if function.are_maps_refused() {
            return None;
        }
        // A thread does not wait for another's launch, which may be waiting for its stream.
        let (mut kept, mut own) = (self.maps.try_lock().ok(), tensor_map::Latest::default());
        let latest = kept.as_deref_mut().unwrap_or(&mut own);
        latest.maps(launch, &function.kernel.windows).map(run)
    }
}

struct Compiled {
    key: Key,
    /// Around the launch that it was first needed for.
    region: Region,
    kept: Kept,
}

#[derive(PartialEq)]
struct Key {
    context: u64,
    facts: LaunchFacts,
    program: Digest,
    options: Options,
}

impl Shortcuts {
    /// As [`Queue::run`].
    ///
    /// # Safety
    /// As for [`Launch::run`], and the launch must have been checked.
    pub(crate) unsafe fn run(&self, queue: &Queue, launch: &Launch) -> Result<(), Error> {
        // SAFETY: the caller vouches for the launch.
        let in_full = || unsafe { queue.run(launch) };
        if launch.is_empty() || launch.options.cooperative || foreign::needs_predication(launch) {
            return in_full();
        }
        // SAFETY: as above.
        if bundle::is_any_loaded() && unsafe { self.run_bundled(queue, launch) }? {
            return Ok(());
        }
        let fitted = &launch.with_fitting_offsets();
        let all = self.compiled.read().unwrap_or_else(PoisonError::into_inner);
        let Some(Compiled { kept, .. }) = find(&all, queue, fitted) else {
            drop(all);
            return in_full().and_then(|()| self.remember(queue, launch));
        };
        // SAFETY: the caller vouches for the launch, whose facts the function was compiled for.
        if let Some(outcome) = unsafe { kept.run(queue, launch) } {
            return outcome;
        }
        drop(all);
        in_full()
    }

    /// Runs the launch, unless the bundles leave it to the compiler. Equal facts need not choose the
    /// same variant, so every launch checks the guards.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    unsafe fn run_bundled(&self, queue: &Queue, launch: &Launch) -> Result<bool, Error> {
        // SAFETY: the caller vouches for the launch.
        let in_full = || unsafe { queue.run(launch) }.map(|()| true);
        let fitted = launch.with_fitting_offsets();
        let bundled = self.bundled(queue, &fitted);
        for (position, code) in bundled.offer.fitting(&fitted) {
            let kept = &bundled.functions[position];
            // SAFETY: the caller vouches for the launch, and the function's guard holds.
            if let Some(outcome) = kept.get().and_then(|it| unsafe { it.run(queue, launch) }) {
                return outcome.map(|()| true);
            }
            if tensor_maps(launch, &code.kernel).all(|map| map.is_some()) {
                in_full()?;
                let loaded = code.loaded.find(queue.context);
                loaded.into_iter().for_each(|function| drop(kept.set(Kept::new(function))));
                return Ok(true);
            }
        }
        if bundled.offer.may_compile { Ok(false) } else { in_full() }
    }

    fn bundled(&self, queue: &Queue, fitted: &Launch) -> Arc<Bundled> {
        let context = queue.context.id;
        let all = self.bundled.read().unwrap_or_else(PoisonError::into_inner);
        let is_it = |it: &&Arc<Bundled>| it.context == context && it.offer.is_for(fitted);
        if let Some(known) = all.iter().find(is_it).filter(|it| !it.offer.is_outdated()) {
            return known.clone();
        }
        drop(all);
        let DeviceInfo { target, shared_limit, .. } = queue.context.device;
        let offer = Offer::new(fitted, target, shared_limit);
        let functions = (0..offer.variants()).map(|_| OnceLock::new()).collect();
        let new = Arc::new(Bundled { context, offer, functions });
        let mut all = self.bundled.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|it| !is_it(&it) && !it.offer.is_outdated());
        all.push(new.clone());
        new
    }

    /// Code that only stands in for one with tensor copies is not kept: other strides may allow those.
    #[cold]
    fn remember(&self, queue: &Queue, launch: &Launch) -> Result<(), Error> {
        let DeviceInfo { target, shared_limit, .. } = queue.context.device;
        let code = kernels::gpu_code_with_maps(launch, target, shared_limit)?;
        let Some(function) = code.loaded.find(queue.context) else { return Ok(()) };
        let fitted = launch.with_fitting_offsets();
        let key = Key {
            context: queue.context.id,
            facts: kernels::facts(&fitted, true),
            program: fitted.program.digest(),
            options: fitted.options,
        };
        let region = fitted.program.speculations().region(fitted.grid, |at| fitted.bits(at));
        let mut all = self.compiled.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|known| known.key != key);
        let mut own = (0..all.len()).filter(|&at| all[at].key.context == key.context);
        if let Some(oldest) = own.next().filter(|_| own.count() + 1 >= CAPACITY) {
            all.remove(oldest);
        }
        all.push(Compiled { key, region, kept: Kept::new(function) });
        Ok(())
    }
}

/// The code whose key a launch with fitting offsets has.
#[inline]
fn find<'a>(all: &'a [Compiled], queue: &Queue, fitted: &Launch) -> Option<&'a Compiled> {
    let mut args = Scratch::new(ArgFacts::default());
    let args = args.take(fitted.args.len());
    kernels::gpu_arg_facts(fitted, args);
    let grid_limit = LaunchFacts::grid_limit_of(fitted.grid);
    let disjoint = kernels::is_disjoint(fitted);
    let (speculations, mut proven) = (fitted.program.speculations(), None);
    all.iter().find(|Compiled { key, region, .. }| {
        let prove = || speculations.prove_with(region, fitted.grid, |at| fitted.bits(at));
        key.facts.args == *args
            && (key.context, key.options) == (queue.context.id, fitted.options)
            && (key.facts.grid_limit, key.facts.disjoint) == (grid_limit, disjoint)
            && key.program == fitted.program.digest()
            && key.facts.proven == *proven.get_or_insert_with(prove)
    })
}
