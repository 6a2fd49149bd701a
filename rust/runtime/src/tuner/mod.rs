//! Picks the fastest of several launches, and remembers it.
//!
//! A winner comes from the first of these that has one: the user's [`pins`], this process's
//! [`results`], the disk cache, and a [`race`].

mod backend;
mod choice;
mod compare;
mod device;
mod elements;
pub(crate) mod foreign;
mod gaps;
mod host;
mod pins;
mod progress;
mod race;
mod report;
mod results;
mod search;
mod snapshot;
mod strays;
mod trial;
mod winners_file;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use self::backend::OpenBackend;
pub use self::backend::device_name;
pub(crate) use self::choice::Place;
pub use self::choice::{Choice, epoch};
use self::device::DeviceBench;
pub use self::elements::Elements;
pub(crate) use self::elements::Rows;
use self::foreign::Trials;
pub(crate) use self::gaps::Diversion;
pub use self::gaps::with_gaps_untouched;
use self::host::HostBench;
pub use self::pins::{Pinned, has_pins, pin, unpin_all};
pub(crate) use self::pins::{find_among, has_key};
use self::progress::Progress;
use self::race::{Bench, race};
pub use self::report::{Trial, Tuning};
use self::results::Results;
pub(crate) use self::results::clear;
pub use self::results::tunings;
pub use self::search::{CandidateLaunch, Search};
pub use self::snapshot::with_elements_kept;
pub(crate) use self::strays::Probe;
pub use self::trial::{recall_own_trials, record_own_trials, time, total_time, undoing};
pub(crate) use self::winners_file::all_winners;
pub use self::winners_file::{load_winners, save_winners};
use crate::cuda::{Queue, Relaxed, Staging};
use crate::environment::setting;
use crate::interrupt::should_stop;
use crate::pool::map_in_parallel;
use crate::program::TrialForm;
use crate::threads::lock;
use crate::{Backend, Error, Launch, bundle};

/// How to tune.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tuner {
    /// With one, it is an error if the candidates' outputs differ by more than this share.
    pub tolerance: Option<f64>,
    /// Whether to time the candidates even if a winner is pinned or remembered.
    pub afresh: bool,
}

/// [`Tuner::tune`], as the environment asks.
///
/// # Safety
/// As for [`Launch::run`], for each candidate.
pub unsafe fn tune(
    key: &str,
    candidates: &[CandidateLaunch<'_>],
    backend: Backend,
) -> Result<(usize, Arc<Tuning>), Error> {
    // SAFETY: the caller vouches for the launches.
    unsafe { Tuner::from_env()?.tune(key, candidates, backend) }
}

impl Tuner {
    /// Reads `TILECALL_COMPARE_TOLERANCE`.
    pub fn from_env() -> Result<Self, Error> {
        let parse = |text: String| {
            text.trim().parse().ok().filter(|share| (0.0..1.0).contains(share)).ok_or_else(|| {
                Error::Invalid(format!(
                    "TILECALL_COMPARE_TOLERANCE is `{text}`; use a share below 1, such as 0.01"
                ))
            })
        };
        let tolerance = setting("TILECALL_COMPARE_TOLERANCE").map(parse).transpose()?;
        Ok(Self { tolerance, afresh: false })
    }

    /// Loads what [`Self::tune`] and then the winner's launch will run. No buffer is touched.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn load_ahead(
        &self,
        key: &str,
        candidates: &[CandidateLaunch<'_>],
        backend: Backend,
    ) -> Result<(), Error> {
        let search = Search::new(key, candidates)?;
        // SAFETY: the caller vouches for the stream.
        let opened = unsafe { OpenBackend::open(backend) }?;
        let needed = match Results::new(&search, &opened, *self)?.recall()? {
            Some((winner, _)) => &candidates[winner..=winner],
            None => candidates,
        };
        let launches = needed.iter().map(|it| it.launch).filter(|it| !it.is_empty());
        let launches = Vec::from_iter(launches.filter(|it| it.check().is_ok()));
        let has_trials = opened.queue.is_some() && needed.len() > 1;
        let probe = has_trials.then(|| Probe::to_load(&launches)).flatten();
        let probe = probe.iter().map(|it| it.launch(&launches[0]));
        let all = Vec::from_iter(launches.iter().copied().chain(probe));
        load(&all, &opened, &Progress::default()).map(drop)
    }

    /// Times the candidates, unless a winner is pinned or remembered, and returns the winner's
    /// position. Every buffer is left as it was: the caller then runs the winner.
    ///
    /// `key` is text for the values that the user tunes on, such as `n=4096`. Other programs,
    /// configurations or options are tuned apart whatever it says.
    ///
    /// # Safety
    /// As for [`Launch::run`], for each candidate.
    pub unsafe fn tune(
        &self,
        key: &str,
        candidates: &[CandidateLaunch<'_>],
        backend: Backend,
    ) -> Result<(usize, Arc<Tuning>), Error> {
        let search = Search::new(key, candidates)?;
        // SAFETY: the caller vouches for the stream.
        let opened = unsafe { OpenBackend::open(backend) }?;
        let results = Results::new(&search, &opened, *self)?;
        if let Some(known) = results.recall()? {
            return Ok(known);
        }

        let _span = tracing::info_span!("tune", kernel = search.kernel()).entered();
        let launches: Vec<Launch> = candidates.iter().map(|candidate| candidate.launch).collect();
        launches.iter().try_for_each(Launch::check)?;
        Progress::show(search.kernel(), |progress| {
            // A probe is compiled beside the candidates, and not after them.
            let probe = opened.queue.as_ref().and_then(|_| Probe::to_load(&launches));
            let probe = probe.iter().map(|it| it.launch(&launches[0]));
            let mut loaded =
                load(&Vec::from_iter(launches.iter().copied().chain(probe)), &opened, progress)?;
            loaded.truncate(launches.len());
            if loaded.iter().all(|it| matches!(it, Err(Error::NoVariant { .. }))) {
                loaded[0].clone()?;
            }
            let _alone = opened.queue.as_ref().map(|queue| lock(&queue.context.timing));
            if let Some(known) = results.recall()? {
                return Ok(known);
            }
            let has_no_trial = |it: &Launch| match opened.queue {
                Some(_) => !has_gpu_trial(it),
                None => it.program.needs_its_own_arguments(),
            };
            let first = loaded.iter().position(Result::is_ok);
            let untried = |first| {
                tracing::warn!(kernel = search.kernel(), "trials would leave traces, so none ran");
                results.record_untried(first)
            };
            if let Some(first) = first.filter(|_| launches.iter().any(has_no_trial)) {
                return Ok(untried(first));
            }
            let judge = |bench: &dyn Bench| {
                if let Some(first) = first
                    && bench.goes_astray()?
                {
                    return Ok(untried(first));
                }
                let representatives = search.representatives(backend);
                let entered = loaded
                    .into_iter()
                    .enumerate()
                    .map(|(at, it)| (representatives[at] == at).then_some(it));
                let outcomes = race(bench, entered.collect(), progress)?;
                if let Some(tolerance) = self.tolerance {
                    compare::compare(bench, &search, &outcomes, tolerance, progress)?;
                }
                results
                    .record(representatives.iter().map(|&first| outcomes[first].clone()).collect())
            };
            // SAFETY: the caller vouches for the buffers, and the launches were checked.
            unsafe { with_bench(&launches, &opened, judge) }
        })
    }
}

/// Whether a GPU has a form of the launch that leaves no trace. No bundle holds a predicated one.
fn has_gpu_trial(launch: &Launch) -> bool {
    match launch.program.trial_form() {
        TrialForm::Itself => true,
        TrialForm::Predicated(_) => bundle::restriction().is_none(),
        TrialForm::None => false,
    }
}

/// Compiles and loads launches that the caller will time itself. What is wrong with one is left for
/// its trial to meet.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn load_all(launches: &[Launch], backend: Backend) -> Result<(), Error> {
    let sound: Vec<Launch> = launches.iter().copied().filter(|it| it.check().is_ok()).collect();
    // SAFETY: the caller vouches for the stream.
    load(&sound, &unsafe { OpenBackend::open(backend) }?, &Progress::default()).map(drop)
}

/// Compiles and loads each launch, on all cores.
fn load(
    launches: &[Launch],
    opened: &OpenBackend,
    progress: &Progress,
) -> Result<Vec<Result<(), Error>>, Error> {
    progress.begin("compiling", launches.len());
    let loader = opened.queue.as_ref().map(Queue::loader);
    let backend = opened.backend;
    let stopped = AtomicBool::new(false);
    let loaded = map_in_parallel(launches, |launch| {
        // Only the caller's thread hears of an interruption.
        if stopped.load(Ordering::Relaxed) || should_stop() {
            stopped.store(true, Ordering::Relaxed);
            return Ok(());
        }
        let loaded = match &loader {
            Some(load) => load(launch).and_then(|_| match launch.program.trial_form() {
                TrialForm::Predicated(_) if has_gpu_trial(launch) => {
                    foreign::predicated(launch, load).map(drop)
                }
                _ => Ok(()),
            }),
            // SAFETY: a back end without a queue has no stream.
            None => unsafe { launch.load(backend) },
        };
        progress.advance();
        loaded
    });
    if stopped.into_inner() { Err(Error::Interrupted) } else { Ok(loaded) }
}

/// Does `work` on a bench for these launches, and restores the buffers whatever happens.
///
/// # Safety
/// As for [`tune`], and the launches must have been checked.
unsafe fn with_bench<T>(
    launches: &[Launch],
    opened: &OpenBackend,
    work: impl FnOnce(&dyn Bench) -> Result<T, Error>,
) -> Result<T, Error> {
    let trials = Trials::begin();
    let restoring = |bench: &dyn Bench| {
        let outcomes = work(bench);
        let restored = bench.restore();
        outcomes.and_then(|outcomes| restored.map(|()| outcomes))
    };
    // SAFETY: the caller vouches for the buffers, and staged launches name copies of them.
    unsafe {
        let Some(queue) = &opened.queue else {
            return HostBench::with(launches, opened.backend, &trials.journal, restoring);
        };
        let _relaxed = Relaxed::new()?;
        if let Backend::Cuda(_) = opened.backend {
            return DeviceBench::with(queue, launches, restoring);
        }
        let staging = Staging::upload(queue, launches)?;
        let staged: Vec<_> = launches.iter().map(|launch| staging.stage(launch)).collect();
        let launches: Vec<_> =
            staged.iter().zip(launches).map(|(it, host)| it.launch(host)).collect();
        DeviceBench::with(queue, &launches, restoring)
    }
}
