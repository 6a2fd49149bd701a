//! What tuning found, in memory and on disk.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::race::Outcome;
use super::site::Site;
use super::{Contest, Pinned, Tuner};
use crate::counters::{self, Counter};
use crate::disk::Slot;
use crate::lru::Lru;
use crate::process::Shared;
use crate::{Backend, CacheKind, Digest, Error};

const CAPACITY: usize = 16_384;

/// Each with its place in the order of arrival.
static TUNINGS: Shared<Lru<Digest, (u64, Arc<Tuning>)>> = Shared::new(Lru::new(CAPACITY));
/// Changes whenever a contest may get another winner than it had.
static EPOCH: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub config: String,
    /// The time of one launch, or why the configuration was skipped.
    pub outcome: Result<Duration, String>,
}

/// It prints as a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub kernel: String,
    pub key: String,
    /// See [`crate::device_name`].
    pub device: String,
    /// Tells apart the kernels, and the specialisations of one, that share a name and a key.
    pub code: String,
    /// The `config` of the fastest.
    pub winner: String,
    /// Empty if the winner was pinned or had no rival.
    pub trials: Vec<Trial>,
    /// What the contenders' outputs agreed to, if they were compared.
    pub tolerance: Option<f64>,
}

impl fmt::Display for Tuning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}({}) on {}", self.kernel, self.key, self.device)?;
        if !self.trials.iter().any(|trial| trial.config == self.winner) {
            write!(out, "\n* {:>13}  {}", "not timed", self.winner)?;
        }
        let mut trials: Vec<_> = self.trials.iter().collect();
        trials.sort_by_key(|trial| trial.outcome.as_ref().map_or(Duration::MAX, |time| *time));
        trials.into_iter().try_for_each(|Trial { config, outcome }| {
            let mark = if *config == self.winner { '*' } else { ' ' };
            match outcome {
                Ok(time) => write!(out, "\n{mark} {:>10.1} µs  {config}", time.as_secs_f64() * 1e6),
                Err(reason) => {
                    let reason = reason.lines().next().unwrap_or_default();
                    write!(out, "\n{mark} {:>13}  {config}: {reason}", "rejected")
                }
            }
        })
    }
}

/// What this process has timed or read from the disk cache, the oldest first.
pub fn tunings() -> Vec<Arc<Tuning>> {
    let mut all: Vec<_> = TUNINGS.lock().values().cloned().collect();
    all.sort_by_key(|(arrival, _)| *arrival);
    all.into_iter().map(|(_, tuning)| tuning).collect()
}

pub fn clear() {
    TUNINGS.lock().clear();
    outdate_choices();
}

pub fn epoch() -> u64 {
    EPOCH.load(Ordering::Acquire)
}

pub(super) fn outdate_choices() {
    EPOCH.fetch_add(1, Ordering::Release);
}

/// The winner of one contest on each device, for a caller that launches it again and again.
#[derive(Debug, Default)]
pub struct Choice(Shared<Vec<(Place, u64, usize)>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Host(Backend),
    Context(u64),
}

impl Choice {
    /// `tune` gives the winner's position. It is called again once pins or results have changed.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn get_or_tune(
        &self,
        backend: Backend,
        tune: impl FnOnce() -> Result<usize, Error>,
    ) -> Result<usize, Error> {
        // SAFETY: the caller vouches for the stream.
        let queue = unsafe { Site::open(backend) }?.queue;
        let place = queue.map_or(Place::Host(backend), |queue| Place::Context(queue.context.id));
        let epoch = epoch();
        if let Some(known) = self.0.lock().iter().find(|it| (it.0, it.1) == (place, epoch)) {
            return Ok(known.2);
        }
        let winner = tune()?;
        let mut known = self.0.lock();
        known.retain(|it| it.0 != place);
        known.push((place, epoch, winner));
        Ok(winner)
    }
}

impl Contest<'_> {
    /// Adds to [`tunings`] that the first contender won, because the caller rejected all others.
    pub fn note_unopposed(&self, device: &str) {
        let (id, mut tunings) = (Digest::of_value((self.key, self.code, device)), TUNINGS.lock());
        if tunings.get(&id).is_none() {
            tunings.insert(id, (next_arrival(), Arc::new(self.won_by(0, device.to_owned()))));
        }
    }

    fn won_by(&self, winner: usize, device: String) -> Tuning {
        Tuning {
            kernel: self.kernel().to_owned(),
            key: self.key.to_owned(),
            device,
            code: self.short_code(),
            winner: self.contenders[winner].config.to_owned(),
            trials: Vec::new(),
            tolerance: None,
        }
    }
}

fn next_arrival() -> u64 {
    static ARRIVALS: AtomicU64 = AtomicU64::new(0);
    ARRIVALS.fetch_add(1, Ordering::Relaxed)
}

type Found = (usize, Arc<Tuning>);

/// The result of one contest on one model of device.
pub(super) struct Results<'a> {
    contest: &'a Contest<'a>,
    site: &'a Site,
    tuner: Tuner,
    id: Digest,
    slot: Slot,
}

impl<'a> Results<'a> {
    pub fn new(contest: &'a Contest<'a>, site: &'a Site, tuner: Tuner) -> Result<Self, Error> {
        let id = Digest::of_value((contest.key, contest.code, site.model()));
        Ok(Self { contest, site, tuner, id, slot: Slot::new(CacheKind::Tuning, id)? })
    }

    /// Without a result, the stream is fit for trials. Under capture the disk is not asked, so that
    /// a program does not work only while the cache is warm.
    pub fn recall(&self) -> Result<Option<Found>, Error> {
        if let Pinned::At(winner) = self.contest.pinned(&self.site.name())
            && !self.tuner.afresh
        {
            return Ok(Some((winner, Arc::new(self.contest.won_by(winner, self.site.name())))));
        }
        if let Some(found) = self.in_memory(&mut TUNINGS.lock()) {
            return Ok(Some(found));
        }
        self.site.refuse_capture(self.contest.kernel())?;
        Ok(self.on_disk().map(|found| self.keep(found)))
    }

    /// The first result stands, so that devices of one model agree though none waits for another.
    /// So do processes that share a cache, unless they finish at the same moment.
    pub fn record(&self, outcomes: Vec<Outcome>) -> Result<Found, Error> {
        let trials = self.contest.contenders.iter().zip(outcomes);
        let trials: Vec<_> =
            trials.map(|(it, outcome)| Trial { config: it.config.to_owned(), outcome }).collect();
        let times =
            trials.iter().zip(0..).filter_map(|(it, at)| Some((*it.outcome.as_ref().ok()?, at)));
        let Some((_, winner)) = times.min() else {
            return Err(Error::NoCandidate { kernel: self.contest.kernel().to_owned(), trials });
        };
        let (tolerance, won) =
            (self.tuner.tolerance, self.contest.won_by(winner, self.site.name()));
        let tuning = Arc::new(Tuning { trials, tolerance, ..won });
        // An empty grid says nothing about speed.
        if self.contest.contenders[winner].launch.is_empty() {
            return Ok((winner, tuning));
        }
        counters::add(Counter::Tunings);
        let kept = self.keep(self.on_disk().unwrap_or((winner, tuning.clone())));
        if Arc::ptr_eq(&kept.1, &tuning) {
            self.slot.write_json(&tuning.kernel, &tuning.device, &*tuning);
        }
        Ok(kept)
    }

    fn in_memory(&self, tunings: &mut Lru<Digest, (u64, Arc<Tuning>)>) -> Option<Found> {
        self.accept(tunings.get(&self.id)?.1.clone())
    }

    fn on_disk(&self) -> Option<Found> {
        self.accept(Arc::new(self.slot.read_json()?))
    }

    fn accept(&self, tuning: Arc<Tuning>) -> Option<Found> {
        let was_compared = |asked| tuning.tolerance.is_some_and(|met| met <= asked);
        let suffices = !self.tuner.afresh && self.tuner.tolerance.is_none_or(was_compared);
        let winner = self.contest.contenders.iter().position(|it| it.config == tuning.winner);
        Some((winner.filter(|_| suffices)?, tuning))
    }

    /// Gives what is in memory afterwards.
    fn keep(&self, found: Found) -> Found {
        let mut tunings = TUNINGS.lock();
        self.in_memory(&mut tunings).unwrap_or_else(|| {
            let replaces = tunings.get(&self.id).is_some();
            tunings.insert(self.id, (next_arrival(), found.1.clone()));
            replaces.then(outdate_choices);
            found
        })
    }
}
