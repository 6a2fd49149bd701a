//! Turns a loop's fetches into copies that run some iterations ahead, into a ring of shared slots.
//!
//! A [channel](super::ring)'s *producer* is the slice of the body that computes its addresses. It
//! runs `stages - 1` iterations ahead, on its own copy of the carried values that it needs, and fills
//! the slot of the iteration before this one. The rest of the body waits for its slot, reads it and
//! releases it.

use tilecall_ir::{BinaryOp, Comparison};

use super::ring::{self, Channel, Position, Ring, Shape, fetches};
use super::slice::{Slice, first};
use crate::gpu::ir::{
    Block, Builder, Inst, Op, Renaming, ScheduledKernel, Space, Types, Value, Values,
};
use crate::{GpuOptions, Optimisation};

pub fn run(function: &mut ScheduledKernel, options: &GpuOptions) {
    let mut pass =
        Pass { start: Vec::new(), leads: !options.disabled.contains(Optimisation::Lead) };
    pass.block(&mut function.types, &mut function.body, false);
    function.body.insts.splice(0..0, pass.start);
}

struct Pass {
    /// What goes at the kernel's start. Later, the fence after initialising mbarriers would wait
    /// for loads.
    start: Vec<Inst>,
    leads: bool,
}

/// A channel, as the loop's own warps fill it.
struct Producer<'a> {
    ring: &'a Ring<'a>,
    channel: &'a Channel,
    slice: Slice,
}

impl Pass {
    fn block(&mut self, types: &mut Types, block: &mut Block, is_repeated: bool) {
        let mut b = Builder::new(types, None);
        for mut inst in std::mem::take(&mut block.insts) {
            for inner in &mut inst.blocks {
                self.block(b.types, inner, is_repeated || inst.op.is_loop());
            }
            b.site = inst.site;
            match ring::take_stages(&mut inst) {
                Some(stages) => self.pipeline(&mut b, inst, stages, is_repeated),
                None => b.insts.push(inst),
            }
        }
        block.insts = b.insts;
    }

    fn pipeline(&mut self, b: &mut Builder, mut looped: Inst, stages: u32, is_repeated: bool) {
        ring::prepare_addresses(b, &mut looped, self.leads);
        // Only now, since a view of a staged tile may have left the loop.
        let staging = take_staging(&mut b.insts, &looped);

        let channels = ring::channels(&looped, &[]);
        let swizzles = |inst: &Inst| matches!(inst.op, Op::Issue { .. } | Op::FetchTensor { .. });
        let shape = Shape::new(b.types, &looped, stages, &channels, looped.any(&swizzles));
        let buffer = shape.allocate(b);
        let mut start = Builder::new(b.types, looped.site);
        let signals = shape.signals(&mut start, false, !is_repeated);
        self.start.extend(start.insts);
        let ring = Ring::new(&looped, &shape, channels, buffer, &signals);
        let producers = Vec::from_iter(ring.channels.iter().map(|it| Producer::new(&ring, it)));
        let signals: Values = signals.into_iter().flatten().collect();
        b.effect(Op::Open { fence: !signals.is_empty() && !is_repeated }, &[ring.buffer]);
        if is_repeated {
            signals.iter().for_each(|&one| b.effect(Op::InitSignals(b.types.warps()), &[one]));
        }
        // The copy engine does not see ordinary stores by itself, whichever thread made them.
        let reads_written = |inst: &Inst| matches!(inst.op, Op::FetchTensor { reach: 1.., .. });
        if looped.blocks[0].insts.iter().any(reads_written) {
            let fence = Op::ProxyFence(Space::Global);
            [fence.clone(), Op::Barrier, fence].into_iter().for_each(|op| b.effect(op, &[]));
        }
        let states: Vec<Values> = producers.iter().map(|producer| producer.prime(b)).collect();
        b.insts.extend(staging);

        let consumer = consumer(b, &ring, &producers, &states);
        b.insts.push(consumer);
        b.effect(Op::Close, &[ring.buffer]);
        if is_repeated {
            signals.iter().for_each(|&one| b.effect(Op::DropSignals, &[one]));
        }
    }
}

/// Staging a tile waits for its load. So if the loop is the first to read the tile, the loop's own
/// first copies go before that.
fn take_staging(insts: &mut Vec<Inst>, looped: &Inst) -> Vec<Inst> {
    let start = insts
        .iter()
        .rposition(|inst| inst.op.is_loop() || inst.op == Op::If)
        .map_or(0, |at| at + 1);
    let needed = Slice::with_roots(looped, &fetches(looped)).insts;
    let mut read: Vec<Value> =
        needed.iter().flat_map(|&at| looped.blocks[0].insts[at].uses()).collect();
    let is_store = |inst: &Inst| matches!(inst.op, Op::SharedStore { .. });
    read.extend(insts[start..].iter().filter(|inst| !is_store(inst)).flat_map(Inst::uses));
    let is_unread =
        |inst: &Inst| matches!(inst.op, Op::Alloc { .. }) && !read.contains(&inst.result());
    let buffers: Values =
        insts[start..].iter().filter(|inst| is_unread(inst)).map(Inst::result).collect();
    let stages =
        |inst: &mut Inst| inst.results.iter().chain(&inst.args).any(|x| buffers.contains(x));
    insts.extract_if(start.., stages).collect()
}

impl<'a> Producer<'a> {
    fn new(ring: &'a Ring<'a>, channel: &'a Channel) -> Self {
        let args = channel.fetches.iter().flat_map(|&at| ring.body().insts[at].args.clone());
        let slice = Slice::new(ring.looped, args.chain(goes_on(ring).map(|[_, next]| next)));
        Self { ring, channel, slice }
    }

    /// Starts the first `stages - 1` iterations' copies, and returns the producer's state after them.
    /// That is its carried values and, for a `While`, whether its next iteration runs.
    fn prime(&self, b: &mut Builder) -> Values {
        let (ring, lead) = (self.ring, self.ring.stages - 1);
        let mut state: Values = [b.u32(0)][..].into();
        state.extend(self.slice.pick(ring.looped.carried().inits));
        state.extend(goes_on(ring).map(|[first, _]| first));
        let (control, trips) = match goes_on(ring) {
            Some(_) => ([0, 1, lead].map(|number| b.u32(number)), None),
            None => {
                let [start, step, trips] = first(&ring.looped.args);
                ([start, step, b.like(trips, lead)], Some(trips))
            }
        };
        let last = b.repeat(control, &state, |b, index, state| {
            let (slot, state) = (state[0], &state[1..]);
            let counters = trips.map(|trips| (index, trips, b.cast(slot, b.types.dtype(trips))));
            let mut next = self.fill(b, counters, (slot, None), state);
            next.insert(0, b.binary_with(BinaryOp::Add, slot, 1));
            next
        });
        last[1..].into()
    }

    /// Copies one iteration's tiles into a slot, once that has been released in the given phase.
    /// For a `For`, `counters` are that iteration's index, and the trips left so many iterations before.
    /// A `cp.async` group is committed even past the last trip, so that groups can be counted.
    fn fill(
        &self,
        b: &mut Builder,
        counters: Option<(Value, Value, Value)>,
        (slot, phase): (Value, Option<Value>),
        state: &[Value],
    ) -> Values {
        let Self { ring, channel, slice } = self;
        let (body, carried) = (ring.body(), ring.looped.carried());
        let mut renaming = Renaming::new(&slice.pick(carried.params), state);
        let exists = match counters {
            Some((index, left, lead)) => {
                renaming.bind(&body.params[..2], &[index, b.binary(BinaryOp::Sub, left, lead)]);
                b.compare(Comparison::Gt, left, lead)
            }
            None => state[state.len() - 1],
        };
        let mut order = [&slice.insts[..], &channel.fetches].concat();
        order.sort_unstable();
        let next = b.when(exists, state, |b| {
            let (outer, mut requests) = (b.site, Vec::new());
            for at in order {
                let fetch = &body.insts[at];
                if !channel.fetches.contains(&at) {
                    b.repeat_inst(fetch, &mut renaming);
                    continue;
                }
                b.site = fetch.site;
                let vacant = ring.vacant(b, channel, at, slot);
                let args = [&[vacant], &renaming.all(&fetch.args)[..]].concat();
                if let Op::FetchAsync(access) = fetch.op {
                    b.effect(Op::CopyAsync(access), &args);
                    continue;
                }
                requests.extend(args);
                if channel.fetches.last() == Some(&at) {
                    ring.copy(b, channel, (slot, phase), &requests);
                }
            }
            b.site = outer;
            let mut next = slice.pick(carried.yields);
            next.extend(goes_on(ring).map(|[_, next]| next));
            renaming.all(&next)
        });
        channel.signals.is_none().then(|| b.effect(Op::Commit, &[]));
        next
    }
}

/// For a `While`: whether its first iteration runs, and whether the one after this does.
fn goes_on(ring: &Ring) -> Option<[Value; 2]> {
    matches!(ring.looped.op, Op::While { .. }).then(|| [ring.looped.args[0], ring.body().yields[0]])
}

/// The loop without its fetches. Each iteration refills first.
fn consumer(before: &mut Builder, ring: &Ring, producers: &[Producer], states: &[Values]) -> Inst {
    let (mut looped, lead) = (ring.looped.clone(), ring.stages - 1);
    let inits = [0, 0, lead, 1].map(|number| before.u32(number));
    let mut b = Builder::new(before.types, looped.site);
    let params = inits.map(|init| b.types.add_like(init));
    let (now, previous): (Position, Position) = (first(&params), first(&params[2..]));
    for channel in ring.channels.iter().filter(|it| it.signals.is_none()) {
        ring.acquire(&mut b, channel, now);
    }
    for (producer, inits) in producers.iter().zip(states) {
        let counters = goes_on(ring).is_none().then(|| {
            let ([_, step], [index, left]) = (first(&looped.args), first(&ring.body().params));
            let distance = b.binary_with(BinaryOp::Mul, step, lead);
            (b.binary(BinaryOp::Add, index, distance), left, b.like(left, lead))
        });
        let state: Values = inits.iter().map(|&init| b.types.add_like(init)).collect();
        let next = producer.fill(&mut b, counters, (previous[0], Some(previous[1])), &state);
        for ((&init, param), next) in inits.iter().zip(state).zip(next) {
            looped.carry(b.types, init, param, next);
        }
    }
    ring.consume(&mut b, now);
    let nexts = [ring.next(&mut b, now), now].concat();
    looped.blocks[0].insts = b.insts;
    for ((init, param), next) in inits.into_iter().zip(params).zip(nexts) {
        looped.carry(before.types, init, param, next);
    }
    looped
}
