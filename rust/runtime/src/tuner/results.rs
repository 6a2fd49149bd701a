//! Keeps what tuning found, in memory and on disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::choice::outdate_choices;
use super::race::Outcome;
use super::site::Site;
use super::{Contest, Pinned, Trial, Tuner, Tuning};
use crate::counters::{self, Counter};
use crate::disk::Slot;
use crate::lru::Lru;
use crate::process::Shared;
use crate::{CacheKind, Digest, Error};

const CAPACITY: usize = 16_384;

/// Each with its place in the order of arrival.
static TUNINGS: Shared<Lru<Digest, (u64, Arc<Tuning>)>> = Shared::new(Lru::new(CAPACITY));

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
