//! Chooses the loads that a loop fetches ahead of time, into a ring of shared buffers.
//!
//! The loop is split in two roles. The *producer* is the slice of the body that computes those
//! loads' addresses; it runs `stages - 1` iterations ahead, on its own copy of the carried values
//! that it needs, and fills a slot. The *consumer* is the rest, which waits for its slot, reads
//! it and releases it. If every iteration has a `wgmma` and every such load reads a block, the loads are
//! tensor copies, and those with different readers travel in separate *channels*.
//!
//! A load is fetched ahead only if
//! - it is in the body proper of an innermost `for`, and feeds a dot or the loop names `num_stages`;
//! - it moves at least four aligned bytes at a time, and masked-off lanes read zero;
//! - its slice is pure, apart from loads; and
//! - nothing in the loop can change what it, or a load in its slice, reads.

use rustc_hash::FxHashSet;
use tilecall_ir::{Block, Inst, Kernel, Op, Value};

use super::blocks::BlockCopy;
use super::slice::Slice;
use super::strides::Strides;
use super::structure::{all_uses, is_loop, producers, with_nested};
use super::views::{bits_of, operand_map};
use super::{Analyses, Dot};
use crate::Optimisation;
use crate::layout::SharedLayout;

const LEAST_COPY_BYTES: u32 = 4;

pub struct Pipeline {
    pub stages: u32,
    /// With `cp.async` there is one.
    pub channels: Vec<Channel>,
    /// What the consumer runs, in order.
    pub consumer: Vec<Inst>,
}

/// Loads that are fetched, awaited and released together.
pub struct Channel {
    pub fetches: Vec<Fetch>,
    /// What runs before the copies.
    pub producer: Slice,
}

pub struct Fetch {
    pub load: Inst,
    /// The arrangement of its part of a slot.
    pub layout: SharedLayout,
    /// Present for a tensor copy.
    pub block: Option<BlockCopy>,
}

impl Pipeline {
    pub fn new(cx: &Analyses, looped: Inst, default_stages: u32, most_stages: u32) -> Option<Self> {
        let kernel = cx.kernel;
        let Op::For { num_stages } = kernel[looped].op else { return None };
        let (body, stages) = (kernel[looped].blocks[0], num_stages.unwrap_or(default_stages));
        let inside = kernel.walk(body);
        // Without `wgmma`, Triton counts the registers as a stage. Deep configurations were tuned
        // for that footprint, and one more slot would often halve the programs per multiprocessor.
        let is_wgmma = |&inst: &Inst| Dot::new(cx, inst).is_some_and(|dot| dot.is_wgmma());
        let spared = u32::from(stages > 3 && !inside.iter().any(is_wgmma));
        let stages = (stages - spared).min(most_stages);
        let is_innermost = !inside.iter().any(|&inst| is_loop(&kernel[inst].op));
        if stages < 2 || !is_innermost || !cx.allows(Optimisation::Pipeline) {
            return None;
        }
        let dots = inside.iter().filter(|&&inst| matches!(kernel[inst].op, Op::Dot(_)));
        let operands = dots.flat_map(|&dot| kernel[dot].args[..2].iter().copied());
        let feeding = producers(kernel, operands, |inst| kernel[inst].op.is_pure());
        let mut loads: Vec<Inst> = (kernel[body].insts.iter().copied())
            .filter(|inst| num_stages.is_some() || feeding.contains(inst))
            .filter(|&inst| is_copyable(cx, inst) && can_run_early(cx, inst, &inside))
            .filter(|&inst| {
                let slice = Slice::new(cx, body, &[inst]).insts;
                let mut all = slice.iter().flat_map(|&inst| with_nested(kernel, inst));
                all.all(|inst| can_run_early(cx, inst, &inside))
            })
            .collect();
        // A load that gives another its address is needed in registers, and earlier still.
        let addressing = Slice::new(cx, body, &loads).insts;
        loads.retain(|load| !addressing.contains(load));
        if loads.is_empty() {
            return None;
        }
        let slice = Slice::new(cx, body, &loads);
        let consumer = consumer(kernel, body, &loads, &slice.insts);
        let wants_blocks = consumer.iter().any(is_wgmma) && cx.allows(Optimisation::Tma);
        let blocks = wants_blocks.then(|| block_copies(cx, body, &loads, &slice)).flatten();
        let channels = match blocks {
            Some(fetches) => channels_by_readers(cx, body, fetches, &consumer),
            None => {
                let fetch = |&load| Fetch { load, layout: slot_layout(cx, load), block: None };
                vec![Channel::new(cx, body, loads.iter().map(fetch).collect())]
            }
        };
        Some(Self { stages, channels, consumer })
    }

    pub fn fetches(&self) -> impl Iterator<Item = &Fetch> {
        self.channels.iter().flat_map(|channel| &channel.fetches)
    }

    /// The size of its ring.
    pub fn bytes(&self) -> u64 {
        let slot: u64 = self.fetches().map(|fetch| u64::from(fetch.layout.bytes())).sum();
        slot * u64::from(self.stages)
    }

    /// Whether the loads are tensor copies.
    pub fn is_bulk(&self) -> bool {
        self.fetches().all(|fetch| fetch.block.is_some())
    }
}

impl Channel {
    fn new(cx: &Analyses, body: Block, fetches: Vec<Fetch>) -> Self {
        let loads: Vec<Inst> = fetches.iter().map(|fetch| fetch.load).collect();
        Self { fetches, producer: Slice::new(cx, body, &loads) }
    }

    /// Whether reading `value` reads this channel's tiles.
    pub fn supplies(&self, cx: &Analyses, value: Value) -> bool {
        self.fetches.iter().any(|fetch| is_source(cx, fetch.load, value))
    }

    pub fn is_read_by(&self, cx: &Analyses, inst: Inst) -> bool {
        self.fetches.iter().any(|fetch| is_reader(cx, fetch.load, inst))
    }
}

fn is_source(cx: &Analyses, load: Inst, value: Value) -> bool {
    let sources = cx.views.sources(cx.kernel, value);
    sources.iter().any(|source| source.value == cx.kernel[load].results[0])
}

fn is_reader(cx: &Analyses, load: Inst, inst: Inst) -> bool {
    !cx.makes_view(inst) && all_uses(cx.kernel, inst).any(|used| is_source(cx, load, used))
}

/// One warp runs the producer, so that may hold no tile and need no barrier. The copy engine does
/// not see the program's own stores, and nothing may read a slot once its last reader has run.
fn block_copies(cx: &Analyses, body: Block, loads: &[Inst], slice: &Slice) -> Option<Vec<Fetch>> {
    let kernel = cx.kernel;
    let is_light = |&value: &Value| bits_of(kernel, value) == 0 || cx.views.is_view(value);
    let suits_one_warp = |inst: Inst| {
        let data = &kernel[inst];
        let holds_nothing =
            cx.held_uses(inst).next().is_none() && data.results.iter().all(is_light);
        // A reduction shares its tile out among the warps, even if that is a view.
        let works_alone = data.op.is_elementwise()
            || operand_map(kernel, data).is_some()
            || data.args.iter().all(|&arg| bits_of(kernel, arg) == 0);
        holds_nothing && works_alone && cx.is_steady(inst)
    };
    let is_carried =
        |load: Inst| kernel[body].yields.iter().any(|&value| is_source(cx, load, value));
    let mut producer = slice.insts.iter().flat_map(|&inst| with_nested(kernel, inst));
    if !producer.all(suits_one_warp)
        || loads.iter().any(|&load| !cx.is_steady(load) || is_carried(load))
    {
        return None;
    }
    let strides = Strides::new(kernel, &cx.index);
    let fetch = |&load: &Inst| {
        let block = BlockCopy::new(cx, &strides, load)?;
        Some(Fetch { load, layout: block.layout, block: Some(block) })
    };
    loads.iter().map(fetch).collect()
}

fn channels_by_readers(
    cx: &Analyses,
    body: Block,
    fetches: Vec<Fetch>,
    consumer: &[Inst],
) -> Vec<Channel> {
    let mut groups: Vec<([Option<Inst>; 2], Vec<Fetch>)> = Vec::new();
    for fetch in fetches {
        let readers = || consumer.iter().copied().filter(|&inst| is_reader(cx, fetch.load, inst));
        let span = [readers().next(), readers().next_back()];
        match groups.iter_mut().find(|(known, _)| *known == span) {
            Some((_, group)) => group.push(fetch),
            None => groups.push((span, vec![fetch])),
        }
    }
    groups.into_iter().map(|(_, fetches)| Channel::new(cx, body, fetches)).collect()
}

fn is_copyable(cx: &Analyses, inst: Inst) -> bool {
    let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
    matches!(data.op, Op::Load(_)) && bits_of(kernel, data.results[0]) > 0 && {
        let access = &cx.accesses[&inst];
        let fills_zero =
            kernel.constant(data.args[2]) == Some(0) || kernel.constant(data.args[1]) == Some(1);
        fills_zero && access.element_bytes << access.vector.count_ones() >= LEAST_COPY_BYTES
    }
}

/// Whether `inst` gives the same result some iterations early, in a loop made of `inside`.
fn can_run_early(cx: &Analyses, inst: Inst, inside: &[Inst]) -> bool {
    let data = &cx.kernel[inst];
    match &data.op {
        Op::Load(hints) if !hints.volatile => {
            let read = cx.origins.of(data.args[0]);
            let disturbs = |other: &Inst| match &cx.kernel[*other].op {
                Op::Store(_) => cx.may_overlap(read, cx.origins.of(cx.kernel[*other].args[0])),
                Op::Assume | Op::Assert(_) | Op::Print { .. } => false,
                op => op.has_effect(),
            };
            cx.is_read_only(data.args[0]) || !inside.iter().any(disturbs)
        }
        Op::Dot(_) => false,
        op => op.is_pure() || *op == Op::If,
    }
}

/// The body without the fetched loads and what only they need.
fn consumer(kernel: &Kernel, body: Block, loads: &[Inst], slice: &[Inst]) -> Vec<Inst> {
    let slice: FxHashSet<Inst> = slice.iter().copied().collect();
    let mut needed: FxHashSet<Value> = kernel[body].yields.iter().copied().collect();
    let mut kept = Vec::new();
    for &inst in kernel[body].insts.iter().rev() {
        let is_needed = || kernel[inst].results.iter().any(|result| needed.contains(result));
        if !loads.contains(&inst) && (!slice.contains(&inst) || is_needed()) {
            needed.extend(all_uses(kernel, inst));
            kept.push(inst);
        }
    }
    kept.reverse();
    kept
}

fn slot_layout(cx: &Analyses, load: Inst) -> SharedLayout {
    let access = &cx.accesses[&load];
    let bits = bits_of(cx.kernel, cx.kernel[load].results[0]);
    SharedLayout::panels(bits, access.inner, access.element_bytes)
}
