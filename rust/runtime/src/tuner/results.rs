//! Keeps what tuning found, in memory and on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backend::OpenBackend;
use super::choice::outdate_choices;
use super::race::Outcome;
use super::{Search, Trial, Tuner, Tuning, pins};
use crate::Winner;
use crate::counters::{self, Counter};
use crate::disk::Slot;
use crate::lru::Lru;
use crate::process::Shared;
use crate::{CacheKind, Digest, Error};

const CAPACITY: usize = 16_384;

static KNOWN: Shared<Known> = Shared::new(Known {
    reports: Lru::new(CAPACITY),
    older_winners: BTreeMap::new(),
    rejections: Lru::new(CAPACITY),
    arrivals: 0,
});

struct Known {
    /// Each with its place in the order of arrival.
    reports: Lru<Digest, (u64, Arc<Tuning>)>,
    /// All that stays of a report that made room for another. A saved file must not lack it.
    older_winners: BTreeMap<Digest, Winner>,
    /// By kernel and key: the configurations that a front left out before any trial.
    rejections: Lru<(String, String), Vec<Trial>>,
    arrivals: u64,
}

impl Known {
    fn add(&mut self, id: Digest, mut tuning: Arc<Tuning>) {
        let subject = (tuning.kernel.clone(), tuning.key.clone());
        if let Some(rejections) = self.rejections.get(&subject).filter(|all| !all.is_empty()) {
            let Tuning { winner, trials, .. } = Arc::make_mut(&mut tuning);
            for rejection in rejections.iter().filter(|it| it.config != *winner) {
                if trials.iter().all(|trial| trial.config != rejection.config) {
                    trials.push(rejection.clone());
                }
            }
        }
        self.arrivals += 1;
        for (gone, (_, report)) in self.reports.insert(id, (self.arrivals, tuning)) {
            self.older_winners.insert(gone, Winner::from(&*report));
        }
        self.older_winners.remove(&id);
    }
}

/// The latest of what this process has timed or read from the disk cache, the oldest first.
pub fn tunings() -> Vec<Arc<Tuning>> {
    let mut all: Vec<_> = KNOWN.lock().reports.values().cloned().collect();
    all.sort_by_key(|(arrival, _)| *arrival);
    all.into_iter().map(|(_, tuning)| tuning).collect()
}

/// Every winner that this process has found, unless a pin has taken its place.
pub(super) fn unpinned_winners() -> Vec<Winner> {
    let (reports, mut winners) = {
        let known = KNOWN.lock();
        let reports = Vec::from_iter(known.reports.values().map(|(_, tuning)| tuning.clone()));
        (reports, Vec::from_iter(known.older_winners.values().cloned()))
    };
    winners.retain(|winner| !pins::overrule(winner, None));
    for report in reports {
        let configs = report.trials.iter().map(|trial| &trial.config).chain([&report.winner]);
        let configs = Vec::from_iter(configs.map(String::as_str));
        let winner = Winner::from(&*report);
        winners.extend((!pins::overrule(&winner, Some(&configs))).then_some(winner));
    }
    winners
}

pub fn clear() {
    let mut known = KNOWN.lock();
    known.reports.clear();
    known.older_winners.clear();
    outdate_choices();
}

impl Search<'_> {
    /// Has the coming [`tunings`] of this key say why a front left other configurations out.
    pub fn note_rejections(&self, rejections: Vec<Trial>) {
        let subject = (self.kernel().to_owned(), self.key.to_owned());
        let mut known = KNOWN.lock();
        if !rejections.is_empty() || known.rejections.get(&subject).is_some() {
            known.rejections.insert(subject, rejections);
        }
    }

    /// Adds to [`tunings`] that the first candidate won, because the front rejected all others.
    pub fn note_unopposed(&self, device: &str) {
        let id = Digest::of_value((self.key, self.code, device));
        let mut known = KNOWN.lock();
        if known.reports.get(&id).is_none() {
            known.add(id, Arc::new(self.won_by(0, device.to_owned())));
        }
    }

    fn won_by(&self, winner: usize, device: String) -> Tuning {
        Tuning {
            kernel: self.kernel().to_owned(),
            key: self.key.to_owned(),
            device,
            code: self.short_code(),
            winner: self.candidates[winner].config.to_owned(),
            trials: Vec::new(),
            tolerance: None,
        }
    }
}

type Found = (usize, Arc<Tuning>);

/// The result of one search on one model of device.
pub(super) struct Results<'a> {
    search: &'a Search<'a>,
    opened: &'a OpenBackend,
    tuner: Tuner,
    id: Digest,
    /// Without one, the result lasts only as long as the process.
    slot: Option<Slot>,
}

impl<'a> Results<'a> {
    pub fn new(
        search: &'a Search<'a>,
        opened: &'a OpenBackend,
        tuner: Tuner,
    ) -> Result<Self, Error> {
        let id = Digest::of_value((search.key, search.code, opened.model()));
        Ok(Self { search, opened, tuner, id, slot: Some(Slot::new(CacheKind::Tuning, id)?) })
    }

    /// For times that a user's own code takes, which are kept apart from ours.
    pub fn of_own_trials(
        search: &'a Search<'a>,
        opened: &'a OpenBackend,
        lasts: bool,
    ) -> Result<Self, Error> {
        let id = Digest::of_value((search.key, search.code, opened.model(), "own trials"));
        let slot = lasts.then(|| Slot::new(CacheKind::Tuning, id)).transpose()?;
        Ok(Self { search, opened, tuner: Tuner { afresh: !lasts, tolerance: None }, id, slot })
    }

    /// Without a result, the stream is fit for trials. Under capture the disk is not asked, so that
    /// a program does not work only while the cache is warm.
    pub fn recall(&self) -> Result<Option<Found>, Error> {
        if !self.tuner.afresh
            && let Some(winner) = self.search.pinned_or_warn(&self.opened.name())
        {
            return Ok(Some((winner, Arc::new(self.search.won_by(winner, self.opened.name())))));
        }
        if let Some(found) = self.in_memory(&mut KNOWN.lock()) {
            return Ok(Some(found));
        }
        self.opened.refuse_capture(self.search.kernel())?;
        Ok(self.on_disk().map(|found| self.keep(found)))
    }

    /// The first result stands, so that devices of one model agree though none waits for another.
    /// So do processes that share a cache, unless they finish at the same moment.
    pub fn record(&self, outcomes: Vec<Outcome>) -> Result<Found, Error> {
        let trials = self.search.candidates.iter().zip(outcomes);
        let trials: Vec<_> =
            trials.map(|(it, outcome)| Trial { config: it.config.to_owned(), outcome }).collect();
        let times =
            trials.iter().zip(0..).filter_map(|(it, at)| Some((*it.outcome.as_ref().ok()?, at)));
        let Some((_, winner)) = times.min() else {
            return Err(Error::NoCandidate { kernel: self.search.kernel().to_owned(), trials });
        };
        let tolerance = self.tuner.tolerance;
        let won = self.search.won_by(winner, self.opened.name());
        let tuning = Arc::new(Tuning { trials, tolerance, ..won });
        // An empty grid says nothing about speed.
        if self.search.candidates[winner].launch.is_empty() {
            return Ok((winner, tuning));
        }
        counters::add(Counter::Tunings);
        let kept = self.keep(self.on_disk().unwrap_or((winner, tuning.clone())));
        if let Some(slot) = self.slot.as_ref().filter(|_| Arc::ptr_eq(&kept.1, &tuning)) {
            slot.write_json(&tuning.kernel, &tuning.device, &*tuning);
        }
        Ok(kept)
    }

    /// Keeps a winner that could not be timed, for this process.
    pub fn record_untried(&self, winner: usize) -> Found {
        let tuning = self.search.won_by(winner, self.opened.name());
        self.keep((winner, Arc::new(Tuning { tolerance: self.tuner.tolerance, ..tuning })))
    }

    fn in_memory(&self, known: &mut Known) -> Option<Found> {
        self.accept(known.reports.get(&self.id)?.1.clone())
    }

    fn on_disk(&self) -> Option<Found> {
        self.accept(Arc::new(self.slot.as_ref()?.read_json()?))
    }

    fn accept(&self, tuning: Arc<Tuning>) -> Option<Found> {
        let was_compared = |asked| tuning.tolerance.is_some_and(|met| met <= asked);
        let suffices = !self.tuner.afresh && self.tuner.tolerance.is_none_or(was_compared);
        let winner = self.search.candidates.iter().position(|it| it.config == tuning.winner);
        Some((winner.filter(|_| suffices)?, tuning))
    }

    /// Gives what is in memory afterwards.
    fn keep(&self, found: Found) -> Found {
        let mut known = KNOWN.lock();
        self.in_memory(&mut known).unwrap_or_else(|| {
            let replaces = known.reports.get(&self.id).is_some();
            known.add(self.id, found.1.clone());
            replaces.then(outdate_choices);
            found
        })
    }
}
