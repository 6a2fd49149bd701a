//! Places barriers: one goes before any access that could race with an earlier one since the last.
//!
//! Shared and global memory are treated alike, which is what keeps one program's loads and stores
//! in program order. A loop is summed up by what its body may do before its first barrier. That is
//! checked against what comes before the loop, and against what the body itself leaves pending.
//! Two accesses need none if each address is proven to go to the same thread in both.
//! A ring's slots have their own protocol, and only the ring as a whole counts here.
//!
//! A cluster's barrier costs far more than a block's. So the races between its blocks are settled
//! first, and a second run gives those that are left a `BlockBarrier`.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::AtomicOp;

use crate::gpu::ir::{
    Block, Buffer, Inst, Op, Reach, Roots, ScheduledKernel, Space, Types, Value, buffers,
};
use crate::layout::Layout;

/// Two accesses of one kind never race with each other, except for `Write` and `Remote`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Read,
    Write,
    /// A write to other blocks' shared memory.
    Remote,
    /// Each warp keeps to its own part of the buffer.
    OwnPart,
    /// A write by one thread, and always the same.
    OneThread,
    /// An atomic update whose old values nobody reads, so that order does not matter.
    Commuting(AtomicOp),
    /// A fence that must cover every earlier access. No later one has to wait for it.
    Publish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Event {
    /// Of the buffer at this position.
    Shared(usize, Kind),
    Global(Reach, Kind, Option<Owners>),
}

/// What gives each address to one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owners {
    /// A rule that selection has numbered.
    Rule(u32),
    /// Addresses that are all different, and their layout.
    Tile(Value, Layout),
}

impl Event {
    /// A value of a loop's body has other addresses in another iteration.
    fn in_any_iteration(self) -> Self {
        match self {
            Self::Global(reach, kind, Some(Owners::Tile(..))) => Self::Global(reach, kind, None),
            other => other,
        }
    }
}

#[derive(Clone, Default)]
struct Events(Vec<Event>);

impl Events {
    fn add(&mut self, events: &[Event]) {
        for event in events {
            self.0.extend((!self.0.contains(event)).then_some(event));
        }
    }
}

#[derive(Clone, Default)]
struct State {
    /// What may have happened since the last barrier.
    pending: Events,
    /// Whether there is one on every path from the start of the region that is being summed up.
    has_met: bool,
}

struct Pass<'a> {
    types: &'a Types,
    /// Whether only the races between blocks count, and only the barriers that settle those.
    across_blocks: bool,
    buffers: Vec<Buffer>,
    positions: FxHashMap<Value, usize>,
    roots: Roots,
    read_by_wgmma: FxHashSet<Value>,
}

pub fn run(function: &mut ScheduledKernel) {
    let (buffers, roots) = (buffers(function), Roots::new(&function.body));
    let positions = buffers.iter().enumerate().map(|(at, buffer)| (buffer.value, at)).collect();
    let mut read_by_wgmma = FxHashSet::default();
    function.body.walk(&mut |inst| {
        read_by_wgmma.extend(inst.args.iter().filter(|_| inst.op.is_issue()).map(|&x| roots.of(x)));
    });
    let ScheduledKernel { types, body, .. } = function;
    let mut pass = Pass { types, across_blocks: true, buffers, positions, roots, read_by_wgmma };
    if types.blocks() > 1 {
        pass.cluster(body);
    }
    pass.across_blocks = false;
    pass.block(body, &mut State::default(), &mut Events::default());
}

/// Whether all a block's threads meet within the instruction.
pub fn meets(inst: &Inst) -> bool {
    match inst.op {
        Op::Barrier | Op::BlockBarrier | Op::PairBarrier => true,
        Op::AwaitCopies { .. } | Op::Vacate { meets: true } => true,
        Op::Scan { .. } | Op::Sort { .. } => inst.args.len() > inst.results.len(),
        _ => false,
    }
}

impl Pass<'_> {
    /// A block may be written to only after it has started, and before it ends.
    fn cluster(&self, body: &mut Block) {
        let mut state = State::default();
        self.block(body, &mut state, &mut Events::default());
        if state.pending.0.iter().any(|event| matches!(event, Event::Shared(_, Kind::Remote))) {
            body.insts.push(Inst::bare(Op::Barrier, None));
        }
        let sends = |inst: &Inst| {
            matches!(inst.op, Op::Multicast { .. } | Op::Send { .. })
                || self.types.crosses_blocks(inst)
        };
        let first = |inst: &Inst| inst.any(&|inner| sends(inner) || inner.op == Op::Barrier);
        if let Some(at) =
            body.insts.iter().position(first).filter(|&at| body.insts[at].op != Op::Barrier)
        {
            body.insts.insert(at, Inst::bare(Op::AwaitPeers, body.insts[at].site));
            let opened = body.insts.iter().rposition(|inst| matches!(inst.op, Op::OpenInbox(_)));
            body.insts.insert(opened.map_or(0, |last| last + 1), Inst::bare(Op::Announce, None));
        }
    }

    fn barrier(&self, before: &Inst) -> Inst {
        let is_whole = self.across_blocks || self.types.blocks() == 1;
        Inst::bare(if is_whole { Op::Barrier } else { Op::BlockBarrier }, before.site)
    }

    fn meets(&self, inst: &Inst) -> bool {
        match self.across_blocks {
            true => inst.op == Op::Barrier || self.types.crosses_blocks(inst),
            false => meets(inst),
        }
    }

    /// Adds to `exposed` what may happen before the region's first barrier.
    fn block(&self, block: &mut Block, state: &mut State, exposed: &mut Events) {
        for mut inst in std::mem::take(&mut block.insts) {
            let is_summed_up = inst.op.is_loop() || matches!(inst.op, Op::When { warps: Some(_) });
            let (checked, left) =
                if is_summed_up { self.sum_up(&mut inst) } else { self.events(&inst) };
            if self.race(&state.pending, &checked) {
                block.insts.push(self.barrier(&inst));
                *state = State { pending: Events::default(), has_met: true };
            }
            if !state.has_met {
                exposed.add(&checked);
            }
            if self.meets(&inst) {
                *state = State { pending: Events::default(), has_met: true };
            }
            state.pending.add(&left);
            if matches!(inst.op, Op::If | Op::When { warps: None }) {
                self.branch(&mut inst, state, exposed);
            }
            let fence = self
                .needs_fence(&inst)
                .then(|| Inst::bare(Op::ProxyFence(Space::Shared), inst.site));
            block.insts.extend(std::iter::once(inst).chain(fence));
        }
    }

    fn branch(&self, inst: &mut Inst, state: &mut State, exposed: &mut Events) {
        let before = state.clone();
        if inst.op == Op::If {
            *state = State { pending: Events::default(), has_met: true };
        }
        for arm in &mut inst.blocks {
            let mut after = before.clone();
            self.block(arm, &mut after, exposed);
            state.pending.add(&after.pending.0);
            state.has_met &= after.has_met;
        }
    }

    /// As [`Self::events`], for a loop or for a region that only some warps run.
    fn sum_up(&self, inst: &mut Inst) -> (Vec<Event>, Vec<Event>) {
        let (mut state, mut exposed) = (State::default(), Events::default());
        self.block(&mut inst.blocks[0], &mut state, &mut exposed);
        if inst.op.is_loop() {
            exposed.0.iter_mut().for_each(|event| *event = event.in_any_iteration());
        }
        if inst.op.is_loop() && self.race(&state.pending, &exposed.0) {
            let barrier = self.barrier(inst);
            inst.blocks[0].insts.push(barrier);
            state.pending = Events::default();
        }
        (exposed.0, state.pending.0)
    }

    /// What must not race with earlier accesses, and what later ones must not race with.
    fn events(&self, inst: &Inst) -> (Vec<Event>, Vec<Event>) {
        let shared = |args: &[Value], kind: Kind| -> Vec<Event> {
            let buffers = args.iter().filter_map(|&arg| self.positions.get(&self.roots.of(arg)));
            buffers.map(|&at| Event::Shared(at, kind)).collect()
        };
        let own = match inst.op {
            Op::Scan { .. } | Op::Sort { .. } => {
                let kind = if self.types.crosses_blocks(inst) { Kind::Remote } else { Kind::Write };
                return (shared(&inst.args, kind), shared(&inst.args, Kind::Read));
            }
            Op::Fence { publishes: true, .. } => {
                return (vec![Event::Global(Reach::MAX, Kind::Publish, None)], Vec::new());
            }
            // A tensor store's write happens by the time of the wait for it.
            Op::StoreTensor { reach, .. } => {
                let buffer = shared(&inst.args, Kind::OwnPart);
                return (
                    [&buffer[..], &[Event::Global(reach, Kind::Write, None)]].concat(),
                    buffer,
                );
            }
            Op::AwaitStores { writes } => {
                let written = writes.map(|reach| Event::Global(reach, Kind::Write, None));
                return (
                    Vec::new(),
                    shared(&inst.args, Kind::OwnPart).into_iter().chain(written).collect(),
                );
            }
            Op::Await { .. } | Op::Close => return (Vec::new(), shared(&inst.args, Kind::Read)),
            Op::SharedLoad { .. } | Op::SharedGather(_) | Op::Issue { .. } => {
                shared(&inst.args, Kind::Read)
            }
            Op::AwaitEmpty | Op::AwaitFull { .. } | Op::Release { .. } => {
                shared(&inst.args, Kind::Read)
            }
            Op::InitSignals(_) | Op::DropSignals => shared(&inst.args, Kind::OneThread),
            Op::Open { .. } => shared(&inst.args, Kind::Write),
            Op::Multicast { .. } => shared(&inst.args, Kind::Remote),
            ref op if op.writes_shared() => shared(&inst.args, Kind::Write),
            ref op => match op.reach() {
                Some((reach @ 1.., writes)) => {
                    vec![Event::Global(reach, global_kind(inst, writes), owners(inst))]
                }
                _ => Vec::new(),
            },
        };
        (own.clone(), own)
    }

    fn race(&self, earlier: &Events, later: &[Event]) -> bool {
        let clash = |a: Kind, b: Kind| a != b || matches!(a, Kind::Write | Kind::Remote);
        let races = |first: Event, second: Event| match (first, second) {
            (Event::Shared(a, first), Event::Shared(b, second)) => {
                let counts = !self.across_blocks || [first, second].contains(&Kind::Remote);
                let is_cut_anew = first == Kind::OwnPart && a != b;
                counts
                    && (clash(first, second) || is_cut_anew)
                    && self.buffers[a].overlaps(&self.buffers[b])
            }
            (Event::Global(a, first, before), Event::Global(b, second, after)) => {
                clash(first, second) && a & b != 0 && (before.is_none() || before != after)
            }
            _ => false,
        };
        later.iter().any(|&second| earlier.0.iter().any(|&first| races(first, second)))
    }

    /// Whether `wgmma` or the copy engine would otherwise be out of order with ordinary accesses.
    fn needs_fence(&self, inst: &Inst) -> bool {
        match inst.op {
            Op::SharedStore { .. } => self.read_by_wgmma.contains(&self.roots.of(inst.args[0])),
            Op::Open { fence: true } => {
                let at = self.positions[&inst.args[0]];
                self.buffers[..at].iter().any(|earlier| earlier.overlaps(&self.buffers[at]))
            }
            _ => false,
        }
    }
}

fn owners(inst: &Inst) -> Option<Owners> {
    let (Op::Load { access, .. } | Op::Store { access, .. }) = inst.op else { return None };
    let is_shared_out = access.distinct && access.layout.replicas() == 0;
    let tile = is_shared_out.then(|| Owners::Tile(inst.args[0], access.layout));
    access.owners.map(Owners::Rule).or(tile)
}

fn global_kind(inst: &Inst, writes: bool) -> Kind {
    match inst.op {
        _ if !writes => Kind::Read,
        Op::Store { access, .. } | Op::Atomic { access, .. }
            if access.layout.regs | access.layout.threads.support() == 0 =>
        {
            Kind::OneThread
        }
        Op::Atomic { op, .. } if inst.results.is_empty() => Kind::Commuting(op),
        _ => Kind::Write,
    }
}
