//! Tells when programs that wait need more threads, and when nothing can ever free them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tilecall_passes::Waits;

/// If no program has started for this long, later ones get threads.
const STALL: Duration = Duration::from_millis(20);
/// Replaces `STALL` while every running program is stuck.
const SHORT_STALL: Duration = Duration::from_millis(1);
/// A lock is usually free again within this many turns, so they are taken without sleeping.
const EAGER_TURNS: u32 = 100;
/// For each running program, so that thousands of them do not take all the cores just to wake.
const LONGEST_NAP: Duration = Duration::from_micros(20);

/// The state of a launch's workers. It is kept only for a kernel that has a wait.
#[derive(Default)]
pub(super) struct WorkerCounts {
    running: AtomicU64,
    stuck: AtomicU64,
    /// Counts whatever shows that some program has moved on.
    advances: AtomicU64,
}

/// One worker's part in the counts.
pub(super) struct Waiter<'a> {
    counts: &'a WorkerCounts,
    /// The iterations that have changed nothing, since the last that did.
    turns: u32,
    /// The launch's advances, and how long this worker has slept with all stuck since they changed.
    /// Naps are added up, since a clock would also count the time that the process was stopped.
    standstill: (u64, Duration),
    /// The next program to be claimed, and since when.
    stall: Option<(u64, Instant)>,
}

impl<'a> Waiter<'a> {
    pub fn new(counts: &'a WorkerCounts) -> Self {
        counts.running.fetch_add(1, Relaxed);
        Self { counts, turns: 0, standstill: (0, Duration::ZERO), stall: None }
    }

    pub fn advance(&mut self) {
        self.counts.advances.fetch_add(1, Relaxed);
        if std::mem::take(&mut self.turns) > 0 {
            self.counts.stuck.fetch_sub(1, Relaxed);
        }
    }

    /// Gives up the core after an iteration that changed nothing. Says whether it slept.
    pub fn pause(&mut self) -> bool {
        if self.turns == 0 {
            self.counts.stuck.fetch_add(1, Relaxed);
        }
        self.turns = self.turns.saturating_add(1);
        let Some(late @ 1..) = self.turns.checked_sub(EAGER_TURNS) else {
            std::thread::yield_now();
            return false;
        };
        let running = self.running();
        let nap = (LONGEST_NAP * late.min(100)).max(LONGEST_NAP * running as u32);
        std::thread::sleep(nap);
        let (advances, (seen, slept)) = (self.counts.advances.load(Relaxed), self.standstill);
        let stands_still = advances == seen && self.counts.stuck.load(Relaxed) == running;
        self.standstill = (advances, if stands_still { slept + nap } else { Duration::ZERO });
        true
    }

    pub fn running(&self) -> u64 {
        self.counts.running.load(Relaxed)
    }

    pub fn is_deadlocked(&self) -> bool {
        self.standstill.1 >= Waits::PATIENCE
    }

    /// Whether `next` has been the next program to be claimed for too long.
    pub fn is_stalled(&mut self, next: u64) -> bool {
        let limit = if self.standstill.1.is_zero() { STALL } else { SHORT_STALL };
        let since = self.stall.filter(|&(seen, _)| seen == next).map(|(_, since)| since);
        let is_stalled = since.is_some_and(|since| since.elapsed() >= limit);
        if is_stalled || since.is_none() {
            self.stall = Some((next, Instant::now()));
        }
        is_stalled
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.advance();
        self.counts.running.fetch_sub(1, Relaxed);
    }
}
