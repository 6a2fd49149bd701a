//! A loop's ring of shared slots, and how the loop's body waits for its tiles and releases them.
//!
//! Fetches that are awaited and released together form a *channel*. Each slot of a channel has two
//! mbarriers: `full` completes when its bytes have landed, and `empty` when every warp has released
//! it. Warps then drift freely. Only where the program's own threads copy with `cp.async` do they
//! meet at a barrier instead.

use tilecall_ir::{BinaryOp, Comparison, DType};

use super::slice::{Slice, hoist_inputs, lead, only_computes, positions};
use crate::gpu::ir::{
    Block, Builder, Inst, Op, Roots, SHARED_ALIGNMENT, Type, Types, Value, Values, alignment_for,
};
use crate::layout::{BANK_ROW_BYTES, VECTOR_BYTES, WARP_GROUP_BITS};

/// The registers that a load may hold for a whole iteration.
const MOST_INDEX_WORDS: u32 = 16;

/// A slot, and the parity of the number of times that the ring has gone round.
pub type Position = [Value; 2];

/// What a loop needs of a ring. Loops with the same can use one ring in turn.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub stages: u32,
    slot_bytes: u32,
    /// For each channel, whether it has tensor copies, and where its tiles start within a slot.
    channels: Vec<(bool, Vec<u32>)>,
}

pub struct Channel {
    /// Positions in the body.
    pub fetches: Vec<usize>,
    offsets: Vec<u32>,
    pub is_tensor: bool,
    pub signals: Option<Value>,
}

pub struct Ring<'a> {
    pub looped: &'a Inst,
    pub stages: u32,
    pub buffer: Value,
    /// Those for `cp.async` come first.
    pub channels: Vec<Channel>,
}

pub fn fetches(looped: &Inst) -> Vec<usize> {
    positions(&looped.blocks[0].insts, |inst| inst.op.is_fetch())
}

/// Of a loop that has fetches.
pub fn stages(inst: &Inst) -> Option<u32> {
    let (Op::For { stages, .. } | Op::While { stages }) = inst.op else { return None };
    stages.filter(|_| !fetches(inst).is_empty())
}

/// As [`stages`], and the loop is left as one that is not to be pipelined.
pub fn take_stages(inst: &mut Inst) -> Option<u32> {
    let wanted = stages(inst);
    if let Op::For { stages, .. } | Op::While { stages } = &mut inst.op {
        *stages = None;
    }
    wanted
}

/// The positions of each channel's fetches. Selection has chosen the channels of tensor copies.
/// The other tiles have one, and another for those that are `kept_longer`.
pub fn channels(looped: &Inst, kept_longer: &[Value]) -> Vec<Vec<usize>> {
    let number = |&at: &usize| match &looped.blocks[0].insts[at] {
        Inst { op: Op::FetchTensor { channel, .. }, .. } => 2 + channel,
        fetch => kept_longer.contains(&fetch.result()).into(),
    };
    let mut all = fetches(looped);
    all.sort_by_key(number);
    all.chunk_by(|a, b| number(a) == number(b)).map(<[usize]>::to_vec).collect()
}

/// Takes out of the loop what its fetches need and that never changes. If it `leads`, a load that
/// gives a copy its address runs one iteration ahead. Leading other loads, such as a block's scale,
/// is slower: the dot hides them anyway.
pub fn prepare_addresses(before: &mut Builder, looped: &mut Inst, leads: bool) {
    hoist_inputs(before, looped, |inst| inst.op.is_fetch());
    if !leads || !matches!(looped.op, Op::For { .. }) {
        return;
    }
    hoist_inputs(before, looped, |inst| matches!(inst.op, Op::Load { .. }));
    let (insts, producer) = (&looped.blocks[0].insts, Slice::with_roots(looped, &fetches(looped)));
    // Selection has made sure that nothing disturbs the producer's loads.
    let is_free = |&at: &usize| only_computes(&insts[at], |_| true);
    let mut loads = positions(insts, |inst| {
        matches!(inst.op, Op::Load { .. })
            && before.types[inst.result()].words() <= MOST_INDEX_WORDS
    });
    loads.retain(|at| {
        producer.insts.contains(at) && Slice::with_roots(looped, &[*at]).insts.iter().all(is_free)
    });
    if !loads.is_empty() {
        lead(before, looped, &loads, looped.blocks[0].insts.len(), true);
    }
}

impl Shape {
    /// Slots lie a whole swizzle apart if the hardware swizzles them, since it does so by absolute
    /// addresses. Otherwise a slot's few scales need not cost a resident program.
    pub fn new(
        types: &Types,
        looped: &Inst,
        stages: u32,
        channels: &[Vec<usize>],
        hardware_swizzles: bool,
    ) -> Self {
        let bytes = |at: usize| {
            let fetch = &looped.blocks[0].insts[at];
            let least =
                if matches!(fetch.op, Op::FetchAsync(_)) { VECTOR_BYTES } else { BANK_ROW_BYTES };
            types.arrangement(fetch.result()).bytes().max(least)
        };
        let mut largest_first = fetches(looped);
        largest_first.sort_by_key(|&at| std::cmp::Reverse(bytes(at)));
        let sum = |parts: &mut dyn Iterator<Item = &usize>| {
            parts.fold(0u32, |sum, &at| sum.saturating_add(bytes(at)))
        };
        let offset = |fetch: &usize| sum(&mut largest_first.iter().take_while(|&at| at != fetch));
        let channel = |fetches: &Vec<usize>| {
            let is_tensor = matches!(looped.blocks[0].insts[fetches[0]].op, Op::FetchTensor { .. });
            (is_tensor, fetches.iter().map(offset).collect())
        };
        let most = if hardware_swizzles { SHARED_ALIGNMENT } else { BANK_ROW_BYTES };
        let (end, alignment) =
            (sum(&mut largest_first.iter()), alignment_for(bytes(largest_first[0])).min(most));
        let slot_bytes = end.checked_next_multiple_of(alignment).unwrap_or(u32::MAX);
        Self { stages, slot_bytes, channels: channels.iter().map(channel).collect() }
    }

    pub fn allocate(&self, b: &mut Builder) -> Value {
        let Self { stages, slot_bytes, .. } = *self;
        b.value(Op::Ring { stages, slot_bytes, at: None }, &[], Type::Ring)
    }

    /// For each channel. Without a producer, one of `cp.async` has none. Each is `initialised` as it
    /// is made, or else later.
    pub fn signals(
        &self,
        b: &mut Builder,
        has_producer: bool,
        initialised: bool,
    ) -> Vec<Option<Value>> {
        let mut make = |is_tensor: bool| {
            let fillers = (!is_tensor).then_some(1 << WARP_GROUP_BITS);
            let op = Op::Signals { stages: self.stages, at: None, fillers };
            let signals = b.value(op, &[], Type::Signals);
            initialised.then(|| b.effect(Op::InitSignals(b.types.warps()), &[signals]));
            signals
        };
        let kinds = self.channels.iter().map(|&(is_tensor, _)| is_tensor);
        kinds.map(|is_tensor| (is_tensor || has_producer).then(|| make(is_tensor))).collect()
    }
}

impl<'a> Ring<'a> {
    pub fn new(
        looped: &'a Inst,
        shape: &Shape,
        channels: Vec<Vec<usize>>,
        buffer: Value,
        signals: &[Option<Value>],
    ) -> Self {
        let channel = |(number, fetches): (usize, Vec<usize>)| {
            let (is_tensor, offsets) = shape.channels[number].clone();
            Channel { fetches, offsets, is_tensor, signals: signals[number] }
        };
        let channels = channels.into_iter().enumerate().map(channel).collect();
        Self { looped, stages: shape.stages, buffer, channels }
    }

    pub fn body(&self) -> &'a Block {
        &self.looped.blocks[0]
    }

    /// A fetch's tile in a slot.
    pub fn vacant(&self, b: &mut Builder, channel: &Channel, fetch: usize, slot: Value) -> Value {
        let tile = self.body().insts[fetch].result();
        let part = channel.fetches.iter().position(|&at| at == fetch).expect("its own channel");
        let ty = Type::Vacant(b.types.dtype(tile), b.types.arrangement(tile));
        b.value(Op::Slot(channel.offsets[part]), &[self.buffer, slot], ty)
    }

    /// Starts a channel's tensor copies, once its slot has been released in the given phase.
    /// `requests` has each fetch's tile in the slot, and then that fetch's operands.
    pub fn copy(
        &self,
        b: &mut Builder,
        channel: &Channel,
        (slot, phase): (Value, Option<Value>),
        requests: &[Value],
    ) {
        let (mut panels, mut reach) = (Vec::new(), 0);
        for &at in &channel.fetches {
            if let Op::FetchTensor { reach: own, dense, .. } = self.body().insts[at].op {
                panels.push(dense);
                reach |= own;
            }
        }
        let signals = channel.signals.expect("a channel of tensor copies");
        phase.inspect(|&phase| b.effect(Op::AwaitEmpty, &[signals, slot, phase]));
        let op = Op::CopyTensor { reach, dense: panels.into_iter().collect(), multicast: false };
        b.effect(op, &[&[signals, slot], requests].concat());
    }

    /// Appends the body without its fetches. It holds a slot no longer than it reads it. A channel
    /// without mbarriers must have been acquired already.
    pub fn consume(&self, b: &mut Builder, now: Position) {
        let (body, roots) = (self.body(), Roots::new(self.body()));
        let uses: Vec<Vec<Value>> = body.insts.iter().map(Inst::uses).collect();
        let readers = |channel: &Channel| {
            let tiles = self.tiles(channel);
            let reads = |at: &usize| tiles.iter().any(|tile| uses[*at].contains(tile));
            let sees = |at: &usize| uses[*at].iter().any(|&x| tiles.contains(&roots.of(x)));
            [(0..uses.len()).find(reads), (0..uses.len()).rfind(sees)]
        };
        let spans: Vec<[Option<usize>; 2]> = self.channels.iter().map(readers).collect();
        for (at, inst) in body.insts.iter().enumerate() {
            b.site = inst.site;
            let due = |end: usize| {
                self.channels.iter().zip(&spans).filter(move |(_, span)| span[end] == Some(at))
            };
            due(0)
                .filter(|(it, _)| it.signals.is_some())
                .for_each(|(it, _)| self.acquire(b, it, now));
            b.insts.extend((!inst.op.is_fetch()).then(|| inst.clone()));
            due(1).for_each(|(channel, _)| self.release(b, channel, now[0]));
        }
        b.site = self.looped.site;
    }

    pub fn next(&self, b: &mut Builder, [slot, phase]: Position) -> Position {
        let (following, zero) = (b.binary_with(BinaryOp::Add, slot, 1), b.constant(DType::U32, 0));
        let wraps = b.compare_with(Comparison::Eq, following, self.stages);
        let flipped = b.binary_with(BinaryOp::Xor, phase, 1);
        [b.select(wraps, zero, following), b.select(wraps, flipped, phase)]
    }

    fn tiles(&self, channel: &Channel) -> Values {
        channel.fetches.iter().map(|&at| self.body().insts[at].result()).collect()
    }

    /// Whether an instruction that passes the test reads one of the channel's tiles.
    fn is_read_by(&self, channel: &Channel, test: impl Fn(&Op) -> bool) -> bool {
        let (roots, tiles) = (Roots::new(self.body()), self.tiles(channel));
        let reads =
            |inst: &Inst| test(&inst.op) && inst.args.iter().any(|&x| tiles.contains(&roots.of(x)));
        self.looped.any(&reads)
    }

    /// Defines the values that the fetches did.
    pub fn acquire(&self, b: &mut Builder, channel: &Channel, [slot, phase]: Position) {
        let vacant: Values =
            channel.fetches.iter().map(|&at| self.vacant(b, channel, at, slot)).collect();
        let fence = !channel.is_tensor && self.is_read_by(channel, Op::is_issue);
        let (op, args) = match channel.signals {
            Some(signals) => {
                (Op::AwaitFull { fence }, [&[signals, slot, phase], &vacant[..]].concat().into())
            }
            None => (Op::AwaitCopies { pending: self.stages - 2, fence }, vacant),
        };
        let site = self.body().insts[channel.fetches[0]].site;
        b.insts.push(Inst { op, args, results: self.tiles(channel), blocks: Vec::new(), site });
    }

    fn release(&self, b: &mut Builder, channel: &Channel, slot: Value) {
        let tiles = self.tiles(channel);
        let Some(signals) = channel.signals else {
            return b.effect(Op::Vacate { meets: false }, &[&[self.buffer], &tiles[..]].concat());
        };
        let is_load = |op: &Op| matches!(op, Op::SharedLoad { .. } | Op::SharedGather(_));
        let fence = channel.is_tensor && self.is_read_by(channel, is_load);
        let (op, always) = (Op::Release { fence, paired: false }, b.bool(true));
        b.effect(op, &[&[signals, slot, always], &tiles[..]].concat());
    }
}
