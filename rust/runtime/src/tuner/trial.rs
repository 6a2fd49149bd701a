//! Single trials, for a caller that makes its own choice between launches.

use std::sync::Arc;
use std::time::Duration;

use super::backend::OpenBackend;
use super::foreign::{Trials, no_trial};
use super::progress::Progress;
use super::race::{Bench, race, time_unless_stopped};
use super::results::Results;
use super::strays::may_stray;
use super::{DeviceBench, gaps, snapshot, with_bench};
use crate::threads::lock;
use crate::{Access, Backend, CandidateLaunch, Error, Launch, Search, Trial, Tuning};

/// How long a launch takes. Every buffer is left as it was.
///
/// # Safety
/// As for [`Launch::run`].
pub unsafe fn time(candidate: CandidateLaunch<'_>, backend: Backend) -> Result<Duration, Error> {
    let launch = candidate.launch;
    // SAFETY: the caller vouches for the stream.
    let opened = unsafe { open_for_trial(&launch, backend) }?;
    // SAFETY: as above.
    unsafe { launch.load(backend) }?;
    let _alone = opened.queue.as_ref().map(|queue| lock(&queue.context.timing));
    // A candidate without a rival runs only once, which on a GPU is just its warm-up.
    let launches = vec![launch; if opened.queue.is_some() { 2 } else { 1 }];
    let race = |bench: &dyn Bench| {
        if bench.goes_astray()? {
            return Err(no_trial(&launch));
        }
        race(bench, vec![Some(Ok(())); launches.len()], &Progress::default())
    };
    // SAFETY: the caller vouches for the buffers, and the launch was checked.
    let outcome = unsafe { with_bench(&launches, &opened, race) }?.swap_remove(0);
    outcome.clone().map_err(|_| Error::NoCandidate {
        kernel: launch.program.name().to_owned(),
        trials: vec![Trial { config: candidate.config.to_owned(), outcome }],
    })
}

/// The time that so many trials of a launch take in all. Every buffer is left as it was.
///
/// # Safety
/// As for [`Launch::run`].
pub unsafe fn total_time(
    launch: Launch<'_>,
    trials: u64,
    backend: Backend,
) -> Result<Duration, Error> {
    /// On a GPU each trial holds two events until its batch ends.
    const BATCH: [usize; 256] = [0; _];
    // SAFETY: the caller vouches for the stream.
    let opened = unsafe { open_for_trial(&launch, backend) }?;
    // SAFETY: as above.
    unsafe { launch.load(backend) }?;
    let _alone = opened.queue.as_ref().map(|queue| lock(&queue.context.timing));
    let measure = |bench: &dyn Bench| {
        if bench.goes_astray()? {
            return Err(no_trial(&launch));
        }
        let batches = (0..trials).step_by(BATCH.len());
        let mut batches = batches.map(|done| &BATCH[..BATCH.len().min((trials - done) as usize)]);
        let add =
            |sum, batch| Ok(sum + time_unless_stopped(bench, batch)?.iter().sum::<Duration>());
        batches.try_fold(Duration::ZERO, add)
    };
    // SAFETY: the caller vouches for the buffers, and the launch was checked.
    unsafe { with_bench(&[launch], &opened, measure) }
}

/// The result of trials that the caller ran itself and had [recorded](record_own_trials) to last.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn recall_own_trials(
    search: &Search,
    backend: Backend,
) -> Result<Option<(usize, Arc<Tuning>)>, Error> {
    // SAFETY: the caller vouches for the stream.
    Results::of_own_trials(search, &unsafe { OpenBackend::open(backend) }?, true)?.recall()
}

/// Adds trials that the caller ran itself to the reports and the saved winners, and if it `lasts`
/// to the disk cache. There is an outcome for each candidate.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn record_own_trials(
    search: &Search,
    backend: Backend,
    outcomes: Vec<Result<Duration, String>>,
    lasts: bool,
) -> Result<(), Error> {
    // SAFETY: the caller vouches for the stream.
    Results::of_own_trials(search, &unsafe { OpenBackend::open(backend) }?, lasts)?
        .record(outcomes)
        .map(drop)
}

/// Does `work`, and then puts back whatever the launch can write.
///
/// # Safety
/// As for [`Launch::run`], until `work` returns.
pub unsafe fn undoing<T>(
    launch: Launch<'_>,
    backend: Backend,
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    let written = gaps::written_by(&launch, backend);
    let trials = Trials::begin();
    // SAFETY: the caller vouches for the stream and the buffers, which are on the host unless the
    // back end is `Cuda`.
    unsafe {
        let opened = open_for_trial(&launch, backend)?;
        if let (Some(queue), Backend::Cuda(_)) = (&opened.queue, backend) {
            // Only arguments are put back, so the launch must write nothing else.
            let launches = &[launch];
            if may_stray(launches, &DeviceBench::layout(launches))
                && with_bench(launches, &opened, |bench| bench.goes_astray())?
            {
                return Err(no_trial(&launch));
            }
            let written = written.iter().filter(|it| it.buffer.access != Access::ReadOnly);
            return snapshot::on_gpu(queue, &Vec::from_iter(written), work);
        }
        let written = Vec::from_iter(written.iter().filter(|it| it.buffer.access.is_writable()));
        // The journal may hold bytes that a trial had written to an argument, so it goes first.
        snapshot::on_host(&written, || {
            let result = work();
            trials.journal.put_back();
            result
        })
    }
}

/// # Safety
/// The stream must outlive the result.
unsafe fn open_for_trial(launch: &Launch, backend: Backend) -> Result<OpenBackend, Error> {
    launch.check()?;
    // SAFETY: the caller vouches for the stream.
    let opened = unsafe { OpenBackend::open(backend) }?;
    opened.refuse_capture(launch.program.name()).map(|()| opened)
}
