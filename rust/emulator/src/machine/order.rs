//! Which accesses of a block happen before which.
//!
//! One counter ticks at every synchronisation, and an access is stamped with its reading. Each
//! warp knows, for every warp, the time before which that warp's accesses are visible to it: a
//! vector clock. A warp has an entry for itself too, because its lanes are not ordered until they
//! synchronise. A second vector says which of those accesses have also passed a proxy fence.

use rustc_hash::FxHashMap;

use crate::program::PC_BITS;
use crate::types::ones;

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
    fn is_whole_warp(self) -> bool {
        self.who & Self::WHOLE_WARP != 0
    }

    pub fn with_thread(self, thread: usize) -> Self {
        Self { who: self.who & !1023 | thread as u32, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    visible: [u32; 32],
    fenced: [u32; 32],
}

impl Default for Clock {
    fn default() -> Self {
        Self { visible: [1; 32], fenced: [1; 32] }
    }
}

impl Clock {
    pub fn join(&mut self, other: &Self) {
        raise(&mut self.visible, &other.visible);
        raise(&mut self.fenced, &other.fenced);
    }
}

fn raise(times: &mut [u32; 32], to: &[u32; 32]) {
    times.iter_mut().zip(to).for_each(|(time, &other)| *time = other.max(*time));
}

/// What a release hands to whoever acquires it.
#[derive(Clone, Copy, Default)]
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

/// A thread, or a whole warp, about to access memory.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub stamp: Stamp,
    view: &'a View,
}

impl Actor<'_> {
    #[inline]
    pub fn follows(self, earlier: Stamp) -> bool {
        earlier.time < self.view.clock.visible[earlier.warp()]
            || earlier.warp() == self.stamp.warp()
                && (earlier.is_whole_warp()
                    || !self.stamp.is_whole_warp()
                        && (earlier.lane() == self.stamp.lane()
                            || earlier.time < self.view.lanes[self.stamp.lane()][earlier.lane()]))
    }

    /// Those of `lanes` of `warp` whose accesses at `time` this one follows.
    #[inline]
    pub fn follows_lanes(self, time: u32, warp: usize, lanes: u32) -> u32 {
        if time < self.view.clock.visible[warp] {
            return lanes;
        }
        if warp != self.stamp.warp() || self.stamp.is_whole_warp() {
            return 0;
        }
        let synchronised = &self.view.lanes[self.stamp.lane()];
        let others = ones(lanes).filter(|&lane| time < synchronised[lane]);
        others.fold(lanes & 1 << self.stamp.lane(), |mask, lane| mask | 1 << lane)
    }

    /// Whether a proxy fence lies between `warp`'s accesses at `time` and this one.
    #[inline]
    pub fn is_fenced_from(self, time: u32, warp: usize) -> bool {
        time < self.view.clock.fenced[warp]
    }
}

#[derive(Default)]
pub struct Order {
    now: u32,
    views: Vec<View>,
    releases: FxHashMap<u64, Release>,
}

impl Order {
    pub fn reset(&mut self, warps: usize) {
        self.now = 1;
        self.views.clear();
        self.views.resize_with(warps, View::default);
        self.releases.clear();
    }

    fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    #[inline]
    pub fn thread(&self, pc: u32, warp: usize, lane: usize, strong: bool) -> Actor<'_> {
        let who = pc << (32 - PC_BITS) | (32 * warp + lane) as u32;
        let who = if strong { who | Stamp::STRONG } else { who };
        Actor { stamp: Stamp { time: self.now, who }, view: &self.views[warp] }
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
        let mut clock = self.views[warp].clock;
        clock.visible[warp] = self.tick();
        clock
    }

    pub fn receive(&mut self, warp: usize, clock: &Clock) {
        self.views[warp].clock.join(clock);
    }

    pub fn synchronise_warp(&mut self, warp: usize) {
        self.views[warp].clock.visible[warp] = self.tick();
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

    pub fn proxy_fence(&mut self, warp: usize) {
        let published = self.publish(warp);
        raise(&mut self.views[warp].clock.fenced, &published.visible);
    }

    pub fn fence(&mut self, warp: usize, lanes: u32) {
        if let Some(observed) = self.views[warp].observed {
            self.acquire(warp, lanes, &observed);
        }
        self.views[warp].fence = Some((self.publish(warp), self.now));
    }

    fn acquire(&mut self, warp: usize, lanes: u32, release: &Release) {
        let view = &mut self.views[warp];
        // A lane's release must not order the other lanes of its own warp among themselves.
        let own = view.clock.visible[warp];
        view.clock.join(&release.clock);
        view.clock.visible[warp] = own;
        if release.by.warp() == warp {
            for lane in ones(lanes) {
                let known = &mut view.lanes[lane][release.by.lane()];
                *known = release.by.time.max(*known);
            }
        }
    }

    /// Notes a strong read of the generic `address`.
    pub fn observe(&mut self, address: u64, warp: usize, lane: usize, acquires: bool) {
        let Some(&release) = self.releases.get(&address) else { return };
        if acquires {
            return self.acquire(warp, 1 << lane, &release);
        }
        let observed = self.views[warp].observed.get_or_insert(release);
        observed.clock.join(&release.clock);
        observed.by = release.by;
    }

    /// Notes a strong write of the generic `address`.
    pub fn announce(&mut self, address: u64, warp: usize, lane: usize, releases: bool) {
        let released =
            if releases { Some((self.publish(warp), self.now)) } else { self.views[warp].fence };
        if let Some((clock, time)) = released {
            let release = self.releases.entry(address).or_default();
            release.clock.join(&clock);
            release.by = Stamp { time, who: (32 * warp + lane) as u32 };
        }
    }
}
