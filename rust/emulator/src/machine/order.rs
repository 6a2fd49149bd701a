//! Which accesses of a block happen before which.
//!
//! One counter ticks at every synchronisation, and an access is stamped with its reading. Each
//! warp knows, for every warp, the time before which that warp's accesses are visible to it: a
//! vector clock. A warp has an entry for itself too, because its lanes are not ordered until they
//! synchronise. A second vector says which of those accesses have also passed a proxy fence.
//!
//! A copy that signals an mbarrier needs no entry. The waits that saw its phase complete are
//! recorded, and whoever follows one of those follows the copy.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::clock::{Clock, Frontier, raise};
use crate::lanes::ones;
use crate::program::PC_BITS;

/// When an access happened, and which instruction of which thread made it.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// Zero for no access, which is before everything.
    pub time: u32,
    who: u32,
}

impl Stamp {
    const STRONG: u32 = 1 << 10;
    const WHOLE_WARP: u32 = 1 << 11;
    const ASYNC: u32 = 1 << 12;

    #[inline]
    pub fn thread(self) -> usize {
        self.who as usize & 1023
    }

    #[inline]
    pub fn warp(self) -> usize {
        self.thread() / 32
    }

    #[inline]
    pub fn lane(self) -> usize {
        self.thread() % 32
    }

    pub fn pc(self) -> u32 {
        self.who >> (32 - PC_BITS)
    }

    #[inline]
    pub fn is_strong(self) -> bool {
        self.who & Self::STRONG != 0
    }

    #[inline]
    pub fn is_whole_warp(self) -> bool {
        self.who & Self::WHOLE_WARP != 0
    }

    /// Whether it went through the asynchronous proxy.
    #[inline]
    pub fn is_async(self) -> bool {
        self.who & Self::ASYNC != 0
    }

    /// Whether the two differ only in their lanes.
    #[inline]
    pub fn is_beside(self, other: Self) -> bool {
        self.time == other.time && self.who ^ other.who < 32
    }

    /// Whether the same rules order both before a write.
    #[inline]
    pub fn is_like(self, other: Self) -> bool {
        (self.who ^ other.who) & (Self::STRONG | Self::ASYNC) == 0
    }

    pub fn with_thread(self, thread: usize) -> Self {
        Self { who: self.who & !1023 | thread as u32, ..self }
    }
}

/// One phase of one mbarrier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Phase(NonZeroU32);

impl Phase {
    /// A phase that never completes.
    pub const NEVER: Self = Self(NonZeroU32::MAX);

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Who has seen a phase complete.
#[derive(Default)]
struct Witnesses {
    lanes: [u32; 32],
    /// The time, the warp and the lanes of each first wait.
    waits: Vec<(u32, usize, u32)>,
}

/// What a release hands to whoever acquires it.
#[derive(Clone, Default)]
struct Release {
    clock: Clock,
    /// The latest releasing thread, for an acquirer in the same warp.
    by: Stamp,
}

/// What one warp knows.
#[derive(Default)]
struct View {
    clock: Clock,
    /// `lanes[a][b]`: the time before which lane `b`'s accesses are visible to lane `a`.
    lanes: [[u32; 32]; 32],
    /// What its last fence released, and its time. A relaxed write passes this on.
    fence: Option<(Clock, u32)>,
    /// What its relaxed reads have seen. The next fence acquires this.
    observed: Option<Release>,
}

/// A thread of another block, with what it knows of this one.
pub struct Visitor {
    stamp: Stamp,
    view: View,
}

impl Visitor {
    pub fn new(stamp: Stamp, clock: Clock) -> Self {
        Self { stamp, view: View { clock, ..View::default() } }
    }

    pub fn clock(&self) -> &Clock {
        &self.view.clock
    }
}

/// A thread, or a whole warp, about to access memory.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub stamp: Stamp,
    /// Its warp of this block. A visitor's is out of range.
    warp: usize,
    view: &'a View,
    phases: &'a [Witnesses],
}

impl Actor<'_> {
    #[inline]
    pub fn follows(self, earlier: Stamp) -> bool {
        let lanes = if earlier.is_whole_warp() { u32::MAX } else { 1 << earlier.lane() };
        self.view.clock.visible.covered(earlier.time, earlier.warp(), lanes) != 0
            || earlier.warp() == self.warp
                && (earlier.is_whole_warp()
                    || !self.stamp.is_whole_warp()
                        && (earlier.lane() == self.stamp.lane()
                            || earlier.time < self.view.lanes[self.stamp.lane()][earlier.lane()]))
    }

    /// The lanes, among `lanes` of `warp`, whose accesses at `time` this actor follows.
    #[inline]
    pub fn follows_lanes(self, time: u32, warp: usize, lanes: u32) -> u32 {
        let covered = self.view.clock.visible.covered(time, warp, lanes);
        if covered == lanes || warp != self.warp || self.stamp.is_whole_warp() {
            return covered;
        }
        let synchronised = &self.view.lanes[self.stamp.lane()];
        let others = ones(lanes).filter(|&lane| time < synchronised[lane]);
        others.fold(covered | lanes & 1 << self.stamp.lane(), |mask, lane| mask | 1 << lane)
    }

    #[inline]
    pub fn asynchronous(mut self) -> Self {
        self.stamp.who |= Stamp::ASYNC;
        self
    }

    /// The accesses that a proxy fence separates from this one.
    #[inline]
    pub fn fenced(&self, global: bool) -> &Frontier {
        &self.view.clock.fenced[usize::from(global)]
    }

    /// Whether it follows a wait that saw `phase` complete.
    #[inline]
    pub fn has_seen(self, phase: Phase) -> bool {
        let Witnesses { lanes, waits } = &self.phases[phase.index()];
        let own = if self.stamp.is_whole_warp() { u32::MAX } else { 1 << self.stamp.lane() };
        lanes.get(self.warp).is_some_and(|lanes| lanes & own == own)
            || waits.iter().any(|&(time, warp, lanes)| self.follows_lanes(time, warp, lanes) != 0)
    }

    /// Whether a proxy fence for shared memory lies between such a wait and this access.
    pub fn has_fenced(self, phase: Phase) -> bool {
        let mut waits = self.phases.get(phase.index()).into_iter().flat_map(|it| &it.waits);
        waits.any(|&(time, warp, lanes)| self.fenced(false).covered(time, warp, lanes) != 0)
    }
}

#[derive(Default)]
pub struct Order {
    now: u32,
    views: Vec<View>,
    releases: FxHashMap<u64, Release>,
    phases: Vec<Witnesses>,
}

impl Order {
    pub fn reset(&mut self, warps: usize) {
        self.now = 1;
        self.views.clear();
        self.views.resize_with(warps, View::default);
        self.releases.clear();
        self.phases.clear();
    }

    fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    #[inline]
    pub fn thread(&self, pc: u32, warp: usize, lane: usize, strong: bool) -> Actor<'_> {
        let who = pc << (32 - PC_BITS) | (32 * warp + lane) as u32;
        let who = if strong { who | Stamp::STRONG } else { who };
        Actor {
            stamp: Stamp { time: self.now, who },
            warp,
            view: &self.views[warp],
            phases: &self.phases,
        }
    }

    pub fn visiting<'a>(&'a self, visitor: &'a Visitor) -> Actor<'a> {
        let stamp = Stamp { time: self.now, ..visitor.stamp };
        Actor { stamp, warp: usize::MAX, view: &visitor.view, phases: &self.phases }
    }

    /// A read by all lanes together: it follows only what all of them follow, and precedes
    /// whatever any of them does next.
    #[inline]
    pub fn whole_warp(&self, pc: u32, warp: usize, lane: usize) -> Actor<'_> {
        let mut actor = self.thread(pc, warp, lane, false);
        actor.stamp.who |= Stamp::WHOLE_WARP;
        actor
    }

    /// What `warp` passes on at a barrier: all it has done and seen.
    pub fn publish(&mut self, warp: usize) -> Clock {
        let mut clock = self.views[warp].clock.clone();
        clock.visible.all[warp] = self.tick();
        clock
    }

    /// What `lanes` pass on, of the `present` ones of `warp`.
    pub fn release(&mut self, warp: usize, lanes: u32, present: u32) -> Clock {
        if lanes == present {
            return self.publish(warp);
        }
        let (now, view) = (self.tick(), &self.views[warp]);
        let mut clock = view.clock.clone();
        clock.visible.extend(now, warp, lanes);
        for known in ones(lanes).map(|lane| &view.lanes[lane]) {
            (0..32).for_each(|other| clock.visible.extend(known[other], warp, 1 << other));
        }
        clock
    }

    pub fn new_phase(&mut self) -> Phase {
        self.phases.push(Witnesses::default());
        Phase(NonZeroU32::MIN.saturating_add(self.phases.len() as u32 - 1))
    }

    /// Notes that `lanes` of `warp` see `phase` complete.
    pub fn witness(&mut self, phase: Phase, warp: usize, lanes: u32) {
        let (now, witnesses) = (self.now, &mut self.phases[phase.index()]);
        if lanes & !witnesses.lanes[warp] != 0 {
            witnesses.lanes[warp] |= lanes;
            witnesses.waits.push((now, warp, lanes));
        }
    }

    pub fn was_seen(&self, phase: Phase) -> bool {
        !self.phases[phase.index()].waits.is_empty()
    }

    pub fn receive(&mut self, warp: usize, clock: &Clock) {
        self.views[warp].clock.join(clock);
    }

    pub fn synchronise_warp(&mut self, warp: usize) {
        self.views[warp].clock.visible.all[warp] = self.tick();
    }

    pub fn synchronise_lanes(&mut self, warp: usize, lanes: u32) {
        let (now, view) = (self.tick(), &mut self.views[warp]);
        let mut known = [0; 32];
        for lane in ones(lanes) {
            raise(&mut known, &view.lanes[lane]);
            known[lane] = now;
        }
        ones(lanes).for_each(|lane| view.lanes[lane] = known);
    }

    /// `spaces` says whether it is for shared and for global memory.
    pub fn proxy_fence(&mut self, warp: usize, lanes: u32, present: u32, spaces: [bool; 2]) {
        let released = self.release(warp, lanes, present);
        self.views[warp].clock.fence(&released, spaces);
    }

    pub fn fence(&mut self, warp: usize, lanes: u32) {
        if let Some(observed) = self.views[warp].observed.clone() {
            self.acquire(warp, lanes, &observed);
        }
        self.views[warp].fence = Some((self.publish(warp), self.now));
    }

    fn acquire(&mut self, warp: usize, lanes: u32, release: &Release) {
        let view = &mut self.views[warp];
        // A lane's release must not order the other lanes of its own warp among themselves.
        let own = view.clock.visible.all[warp];
        view.clock.join(&release.clock);
        view.clock.visible.all[warp] = own;
        if release.by.warp() == warp {
            for lane in ones(lanes) {
                let known = &mut view.lanes[lane][release.by.lane()];
                *known = release.by.time.max(*known);
            }
        }
    }

    /// Notes a strong read of the generic `address`.
    pub fn observe(&mut self, address: u64, warp: usize, lane: usize, acquires: bool) {
        let Some(release) = self.releases.get(&address).cloned() else { return };
        if acquires {
            return self.acquire(warp, 1 << lane, &release);
        }
        let observed = self.views[warp].observed.get_or_insert_default();
        observed.clock.join(&release.clock);
        observed.by = release.by;
    }

    /// Notes a strong write of the generic `address`.
    pub fn announce(&mut self, address: u64, warp: usize, lane: usize, releases: bool) {
        let released = if releases {
            Some((self.publish(warp), self.now))
        } else {
            self.views[warp].fence.clone()
        };
        if let Some((clock, time)) = released {
            let release = self.releases.entry(address).or_default();
            release.clock.join(&clock);
            release.by = Stamp { time, who: (32 * warp + lane) as u32 };
        }
    }
}
