//! Chooses the loads that a loop fetches ahead of time, into a ring of shared buffers.
//!
//! The loop is split in two roles. The *producer* is the slice of the body that computes those
//! loads' addresses; it runs `stages - 1` iterations ahead, on its own copy of the carried values
//! that it needs, and fills a slot. The *consumer* is the rest, which waits for its slot, reads
//! it and releases it. Today both roles run in every warp and meet through `cp.async` groups.
//!
//! A load is fetched ahead only if
//! - it is in the body proper of an innermost `for`, and feeds a dot or the loop names `num_stages`;
//! - it moves at least four aligned bytes at a time, and masked-off lanes read zero;
//! - its slice is pure, apart from loads; and
//! - nothing in the loop can change what it, or a load in its slice, reads.

use rustc_hash::FxHashSet;
use tilecall_ir::{Block, Definition, Inst, Kernel, Op, Value};

use super::structure::{all_uses, is_loop, producers, with_nested};
use super::views::bits_of;
use super::{Analyses, Dot};
use crate::layout::SharedLayout;

const LEAST_COPY_BYTES: u32 = 4;

pub struct Pipeline {
    pub stages: u32,
    /// The loads that are fetched ahead, and the arrangement of each one's part of a slot.
    pub loads: Vec<(Inst, SharedLayout)>,
    /// What the producer runs before it copies, in order.
    pub producer: Vec<Inst>,
    /// The positions, among the loop's carried values, of those that the producer needs.
    pub carried: Vec<usize>,
    /// What the consumer runs, in order.
    pub consumer: Vec<Inst>,
}

#[derive(Default)]
struct Slice {
    insts: FxHashSet<Inst>,
    carried: Vec<usize>,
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
        if stages < 2 || inside.iter().any(|&inst| is_loop(&kernel[inst].op)) {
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
        let Slice { insts, carried } = Slice::new(cx, body, &loads);
        Some(Self {
            stages,
            producer: kernel[body].insts.iter().copied().filter(|i| insts.contains(i)).collect(),
            carried,
            consumer: consumer(kernel, body, &loads, &insts),
            loads: loads.into_iter().map(|load| (load, slot_layout(cx, load))).collect(),
        })
    }
}

impl Slice {
    /// What the pointers and masks of `loads` need from `body`, in this and earlier iterations.
    fn new(cx: &Analyses, body: Block, loads: &[Inst]) -> Self {
        let (kernel, mut slice) = (cx.kernel, Self::default());
        let mut pending: Vec<Value> =
            loads.iter().flat_map(|&load| kernel[load].args[..2].iter().copied()).collect();
        while let Some(value) = pending.pop() {
            match kernel.definition(value) {
                Definition::Result(inst, _)
                    if cx.structure.block_of(inst) == body && slice.insts.insert(inst) =>
                {
                    pending.extend(all_uses(kernel, inst));
                }
                Definition::Param(block, at @ 1..)
                    if block == body && !slice.carried.contains(&(at - 1)) =>
                {
                    slice.carried.push(at - 1);
                    pending.push(kernel[body].yields[at - 1]);
                }
                _ => {}
            }
        }
        slice
    }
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
fn consumer(kernel: &Kernel, body: Block, loads: &[Inst], slice: &FxHashSet<Inst>) -> Vec<Inst> {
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
