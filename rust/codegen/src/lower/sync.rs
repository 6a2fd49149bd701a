//! Places barriers: one goes before any access that could race with an earlier one since the last.
//!
//! Shared and global memory are treated alike, which is what keeps one program's loads and stores
//! in program order. A loop also checks what its body leaves pending against what it starts with.

use std::ops::Range;

use tilecall_ir::{AtomicOp, Value};
use tilecall_passes::Origins;

use super::Lowering;

/// Two accesses of one kind never race with each other, except for `Write`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    /// A write by thread 0 alone.
    FirstThread,
    /// An atomic update whose old values nobody reads, so that order does not matter.
    Commuting(AtomicOp),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Event {
    Shared(Range<u32>, Kind),
    Global(Origins, Kind),
    /// The start of the body of the loop at this depth.
    LoopStart(usize),
}

/// What may have happened since the last barrier.
#[derive(Clone, Default)]
pub struct Pending(Vec<Event>);

impl Pending {
    fn add(&mut self, event: Event) {
        if !self.0.contains(&event) {
            self.0.push(event);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|event| self.add(event));
    }

    pub fn shared_ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.iter().filter_map(|event| match event {
            Event::Shared(range, _) => Some(range.clone()),
            _ => None,
        })
    }
}

#[derive(Default)]
pub struct Hazards {
    pub pending: Pending,
    /// For each open loop, what its body may do before its first barrier.
    exposed: Vec<Pending>,
}

impl Lowering<'_, '_> {
    pub(super) fn barrier(&mut self) {
        let warp_only = self.options.num_warps == 1;
        self.f.effect(if warp_only { "bar.warp.sync -1;" } else { "bar.sync 0;" }, &[]);
        self.hazards.pending = Pending::default();
    }

    pub(super) fn before_shared(&mut self, range: Range<u32>, kind: Kind) {
        self.before(Event::Shared(range, kind));
    }

    pub(super) fn before_global(&mut self, pointer: Value, kind: Kind) {
        if !self.cx.is_read_only(pointer) || kind != Kind::Read {
            self.before(Event::Global(self.cx.origins.of(pointer).clone(), kind));
        }
    }

    /// For code that may read or write anything.
    pub(super) fn before_unknown_accesses(&mut self) {
        self.before(Event::Global(self.cx.origins.written().clone(), Kind::Write));
    }

    /// Notes reads that were not announced one by one.
    pub(super) fn after_shared_reads(&mut self, range: Range<u32>) {
        self.hazards.pending.add(Event::Shared(range, Kind::Read));
    }

    /// Lets one thread's release cover what every thread has done.
    pub(super) fn before_release(&mut self) {
        let is_relevant = |event: &Event| !matches!(event, Event::Shared(..));
        if self.hazards.pending.0.iter().any(is_relevant) {
            self.barrier();
        }
    }

    fn before(&mut self, event: Event) {
        if self.races_with_pending(&event) {
            self.barrier();
        }
        let Hazards { pending, exposed } = &mut self.hazards;
        for earlier in &pending.0 {
            if let Event::LoopStart(depth) = earlier {
                exposed[*depth].add(event.clone());
            }
        }
        pending.add(event);
    }

    fn races_with_pending(&self, event: &Event) -> bool {
        let clash = |a: &Kind, b: &Kind| a != b || *a == Kind::Write;
        self.hazards.pending.0.iter().any(|earlier| match (earlier, event) {
            (Event::Shared(a, first), Event::Shared(b, second)) => {
                clash(first, second) && a.start < b.end && b.start < a.end
            }
            (Event::Global(a, first), Event::Global(b, second)) => {
                clash(first, second) && self.cx.may_overlap(a, b)
            }
            _ => false,
        })
    }

    /// Completes pending writes to shared memory now, where a loop would wait on every iteration.
    pub(super) fn settle_shared_writes(&mut self) {
        if self.hazards.pending.0.iter().any(|event| matches!(event, Event::Shared(_, Kind::Write)))
        {
            self.barrier();
        }
    }

    pub(super) fn open_loop(&mut self) {
        self.hazards.pending.add(Event::LoopStart(self.hazards.exposed.len()));
        self.hazards.exposed.push(Pending::default());
    }

    /// Call this at the end of the body. `exit` is what was pending wherever the loop can be left.
    pub(super) fn close_loop(&mut self, exit: Pending) {
        let exposed = self.hazards.exposed.pop().expect("an open loop");
        if exposed.0.iter().any(|event| self.races_with_pending(event)) {
            self.barrier();
        }
        self.hazards.pending.merge(exit);
        let start = Event::LoopStart(self.hazards.exposed.len());
        self.hazards.pending.0.retain(|event| *event != start);
    }
}
