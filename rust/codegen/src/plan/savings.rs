//! What a plan gives up, step by step, until the kernel fits in shared memory.

use super::Plan;
use crate::options::MAX_STAGES;

#[derive(Clone, Copy)]
pub struct Savings {
    /// No ring is kept from one run of its loop to the next.
    pub frees_rings: bool,
    /// Tiles are staged before a loop's ring is placed. One that lies behind a ring and outlives
    /// it leaves a gap, which the next loop's ring may be too large for.
    pub packs: bool,
    /// No loop gets more.
    pub most_stages: u32,
    /// This many of the resident tiles, largest first, stay in registers and are staged at each use.
    pub evicted: usize,
}

impl Savings {
    pub const NONE: Self =
        Self { frees_rings: false, packs: false, most_stages: MAX_STAGES, evicted: 0 };

    /// What to try next if `plan`, made with these savings, takes too much.
    pub fn more(self, plan: &Plan) -> Option<Self> {
        if !plan.head_starts.is_empty() {
            return Some(Self { frees_rings: true, ..self });
        }
        if !(self.packs || plan.staged.is_empty() || plan.pipelines.is_empty()) {
            return Some(Self { packs: true, ..self });
        }
        let deepest = plan.pipelines.values().map(|pipeline| pipeline.stages).max();
        // Losing a deep pipeline altogether would be several times slower, which must not pass unseen.
        let least = if self.most_stages == MAX_STAGES { 1 } else { 2 };
        match deepest.map(|stages| stages - 1).filter(|&stages| stages >= least) {
            Some(most_stages) => Some(Self { most_stages, packs: false, ..self }),
            None if plan.resident.is_empty() => None,
            // Growing steps keep the attempts few where there are hundreds.
            None => Some(Self { evicted: self.evicted + 1 + self.evicted / 4, ..self }),
        }
    }
}
