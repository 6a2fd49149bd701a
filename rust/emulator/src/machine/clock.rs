//! Vector clocks over the warps of a block, and of the other blocks of its cluster.

/// For each warp, the time before which its accesses are covered.
///
/// One lane often signals for its warp, and vouches only for what it did itself or with the whole
/// warp. So each warp has a second, later time that holds for some lanes only. Joining two of those
/// keeps the later time and the lanes of both, which can miss a race but never invents one.
#[derive(Clone, Copy)]
pub struct Frontier {
    pub all: [u32; 32],
    some: [u32; 32],
    lanes: [u32; 32],
}

impl Default for Frontier {
    fn default() -> Self {
        Self { all: [1; 32], some: [0; 32], lanes: [0; 32] }
    }
}

impl Frontier {
    /// The lanes, among `lanes` of `warp`, whose accesses at `time` are covered.
    #[inline]
    pub fn covered(&self, time: u32, warp: usize, lanes: u32) -> u32 {
        if time < self.all[warp] {
            lanes
        } else if time < self.some[warp] {
            lanes & self.lanes[warp]
        } else {
            0
        }
    }

    #[inline]
    pub fn extend(&mut self, time: u32, warp: usize, lanes: u32) {
        let beyond = |time, lanes| if time > self.all[warp] { lanes } else { 0 };
        self.lanes[warp] = beyond(self.some[warp], self.lanes[warp]) | beyond(time, lanes);
        self.some[warp] = self.some[warp].max(time);
    }

    pub fn join(&mut self, other: &Self) {
        raise(&mut self.all, &other.all);
        (0..32).for_each(|warp| self.extend(other.some[warp], warp, other.lanes[warp]));
    }
}

pub fn raise(times: &mut [u32; 32], to: &[u32; 32]) {
    times.iter_mut().zip(to).for_each(|(time, &other)| *time = other.max(*time));
}

#[derive(Clone, Default)]
pub struct Clock {
    pub visible: Frontier,
    /// What has also passed a proxy fence for shared memory, and one for global memory.
    pub fenced: [Frontier; 2],
    /// By rank, the same for the other blocks' warps, in those blocks' own times.
    peers: Vec<Clock>,
}

impl Clock {
    pub fn join(&mut self, other: &Self) {
        self.visible.join(&other.visible);
        self.fenced.iter_mut().zip(&other.fenced).for_each(|(ours, theirs)| ours.join(theirs));
        self.peers.resize_with(self.peers.len().max(other.peers.len()), Self::default);
        self.peers.iter_mut().zip(&other.peers).for_each(|(ours, theirs)| ours.join(theirs));
    }

    /// Notes that all which is visible to `seen` has passed a proxy fence for these spaces.
    pub fn fence(&mut self, seen: &Self, spaces: [bool; 2]) {
        let frontiers = self.fenced.iter_mut().zip(spaces);
        frontiers.filter(|(_, fences)| *fences).for_each(|(it, _)| it.join(&seen.visible));
        self.peers.iter_mut().zip(&seen.peers).for_each(|(ours, seen)| ours.fence(seen, spaces));
    }

    /// This clock of the block of rank `from`, as another block, `to`, keeps it.
    pub fn moved(mut self, from: usize, to: usize) -> Self {
        let mut peers = std::mem::take(&mut self.peers);
        peers.resize_with(peers.len().max(from.max(to) + 1), Self::default);
        let theirs = std::mem::take(&mut peers[to]);
        peers[from] = self;
        Self { peers, ..theirs }
    }
}
