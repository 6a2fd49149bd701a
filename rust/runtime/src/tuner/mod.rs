//! Picks the fastest of several launches, and remembers it.

mod device;
mod host;
mod race;
mod trial;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::device::DeviceBench;
use self::host::HostBench;
use self::race::{Outcome, race};
pub use self::trial::{time, undoing};
use crate::cuda::{Queue, Relaxed, Staging};
use crate::lru::Lru;
use crate::threads::{lock, map_in_parallel};
use crate::{Backend, Digest, Error, Launch, Target};

const CAPACITY: usize = 16_384;

static TUNINGS: Mutex<Lru<(Digest, Model), Arc<Tuning>>> = Mutex::new(Lru::new(CAPACITY));

/// What a time was measured on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Model {
    Cpu(crate::Processor),
    Interpreter,
    Emulator(Target),
    Gpu(Digest),
}

/// One configuration to try.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a> {
    /// Names the configuration, in the same way for every launch with one tuning key.
    pub config: &'a str,
    pub launch: Launch<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub config: String,
    /// The time of one launch, or why the configuration was skipped.
    pub outcome: Result<Duration, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The `config` of the fastest.
    pub winner: String,
    pub trials: Vec<Trial>,
}

impl Tuning {
    /// The winner's position among these configurations.
    pub(crate) fn position<'a>(&self, mut configs: impl Iterator<Item = &'a str>) -> Option<usize> {
        configs.position(|config| config == self.winner)
    }
}

/// What [`tune`] found for this key on this model of device, if it is still remembered.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn tuned(key: Digest, backend: Backend) -> Result<Option<Arc<Tuning>>, Error> {
    // SAFETY: the caller vouches for the stream.
    let (model, _) = unsafe { open(backend) }?;
    Ok(lock(&TUNINGS).get(&(key, model)).cloned())
}

/// Times the contenders, unless one of them is already remembered as the winner for `key`, and
/// returns the winner's position. Every buffer is left as it was: the caller then runs the winner.
///
/// The key stands for the kernel, its configurations, the argument types and the values that the
/// user tunes on.
///
/// # Safety
/// As for [`Launch::run`], for each contender.
pub unsafe fn tune(
    key: Digest,
    contenders: &[Contender<'_>],
    backend: Backend,
) -> Result<(usize, Arc<Tuning>), Error> {
    let Some(first) = contenders.first() else {
        return Err(Error::Invalid("there is no configuration to tune".into()));
    };
    let kernel = first.launch.program.name().to_owned();
    // SAFETY: the caller vouches for the stream.
    let (model, queue) = unsafe { open(backend) }?;
    let recall = |tunings: &mut Lru<_, Arc<Tuning>>| {
        let tuning = tunings.get(&(key, model))?;
        Some((tuning.position(contenders.iter().map(|it| it.config))?, tuning.clone()))
    };
    if let Some(known) = recall(&mut lock(&TUNINGS)) {
        return Ok(known);
    }
    if queue.as_ref().map_or(Ok(false), Queue::is_capturing)? {
        return Err(Error::TuningUnderCapture { kernel });
    }

    let _span = tracing::info_span!("tune", kernel).entered();
    let launches: Vec<Launch> = contenders.iter().map(|contender| contender.launch).collect();
    launches.iter().try_for_each(Launch::check)?;
    let loaded = match &queue {
        Some(queue) => {
            let load = queue.loader();
            map_in_parallel(&launches, |launch| load(launch).map(drop))
        }
        // SAFETY: a back end without a queue has no stream.
        None => map_in_parallel(&launches, |launch| unsafe { launch.load(backend) }),
    };
    let _alone = queue.as_ref().map(|queue| lock(&queue.context.timing));
    if let Some(known) = recall(&mut lock(&TUNINGS)) {
        return Ok(known);
    }
    // SAFETY: the caller vouches for the buffers, and the launches were checked.
    let outcomes = unsafe { measure(&launches, loaded, backend, queue.as_ref()) }?;
    let (winner, tuning) = judge(kernel, contenders, outcomes)?;

    // The first result stands, so that devices of one model agree though none waits for another.
    let mut tunings = lock(&TUNINGS);
    if let Some(known) = recall(&mut tunings) {
        return Ok(known);
    }
    // An empty grid says nothing about speed.
    if !launches[winner].is_empty() {
        tunings.insert((key, model), tuning.clone());
    }
    Ok((winner, tuning))
}

pub(crate) fn clear() {
    lock(&TUNINGS).clear();
}

/// # Safety
/// The stream must outlive the queue.
unsafe fn open(backend: Backend) -> Result<(Model, Option<Queue>), Error> {
    let queue = match backend {
        Backend::Cpu(processor) => return Ok((Model::Cpu(processor), None)),
        Backend::Interpret => return Ok((Model::Interpreter, None)),
        Backend::Emulate(target) => return Ok((Model::Emulator(target), None)),
        Backend::CudaOnHost { device } => Queue::default_of(device)?,
        // SAFETY: the caller vouches for the stream.
        Backend::Cuda(stream) => unsafe { Queue::enter(stream) }?,
    };
    Ok((Model::Gpu(queue.context.model), Some(queue)))
}

/// # Safety
/// As for [`tune`], and the launches must have been checked.
unsafe fn measure(
    launches: &[Launch],
    loaded: Vec<Result<(), Error>>,
    backend: Backend,
    queue: Option<&Queue>,
) -> Result<Vec<Outcome>, Error> {
    // SAFETY: the caller vouches for the buffers, and staged launches name copies of them.
    unsafe {
        let Some(queue) = queue else { return race(&HostBench::new(launches, backend), loaded) };
        let _relaxed = Relaxed::new()?;
        if let Backend::Cuda(_) = backend {
            return race(&DeviceBench::new(queue, launches)?, loaded);
        }
        let staging = Staging::upload(queue, launches)?;
        let staged: Vec<_> = launches.iter().map(|launch| staging.stage(launch)).collect();
        let launches: Vec<_> =
            staged.iter().zip(launches).map(|(it, host)| it.launch(host)).collect();
        race(&DeviceBench::new(queue, &launches)?, loaded)
    }
}

fn judge(
    kernel: String,
    contenders: &[Contender],
    outcomes: Vec<Outcome>,
) -> Result<(usize, Arc<Tuning>), Error> {
    let times =
        outcomes.iter().enumerate().filter_map(|(at, time)| Some((*time.as_ref().ok()?, at)));
    let fastest = times.min();
    let trials = (contenders.iter().zip(outcomes))
        .map(|(contender, outcome)| Trial { config: contender.config.to_owned(), outcome })
        .collect();
    let Some((_, winner)) = fastest else { return Err(Error::NoCandidate { kernel, trials }) };
    Ok((winner, Arc::new(Tuning { winner: contenders[winner].config.to_owned(), trials })))
}
