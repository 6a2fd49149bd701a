//! Chooses the loads that a loop fetches ahead of time, and the kind of copy for each.
//!
//! A load is fetched ahead only if
//! - it is in the body proper of a loop, and feeds a dot, or the loop names `num_stages`, or it is
//!   small and the loop has `cp.async`s anyway;
//! - it moves at least four aligned bytes at a time, and masked-off lanes read zero;
//! - its address, its mask and the loop's end can be worked out early; and
//! - nothing in the loop can change what it reads.
//!
//! It is a tensor copy if it reads a [block](super::blocks), and otherwise uses `cp.async`.

use rustc_hash::FxHashSet;
use tilecall_ir::{Inst, Op, Value};
use tilecall_passes::{bits_of, producers, with_nested};

use super::blocks::BlockCopy;
use super::loops::{Late, Loop, has_short_test};
use super::strides::Strides;
use super::{Analyses, Dot};
use crate::Optimisation;
use crate::gpu::Budget;
use crate::gpu::remarks::{Cause, Missed};
use crate::gpu::roles::Roles;
use crate::gpu::target::Maps;
use crate::layout::{SharedLayout, VECTOR_BYTES};

const LEAST_COPY_BYTES: u32 = 4;
const MOST_PASSENGER_BYTES: u32 = 1024;
/// In a loop with a barrier, a tensor copy pays if it saves each thread this many `cp.async`s.
const LEAST_SAVED_COPIES: u32 = 8;

pub struct Pipeline {
    pub stages: u32,
    pub fetches: Vec<Fetch>,
}

pub struct Fetch {
    pub load: Inst,
    /// The arrangement of its part of a slot.
    pub layout: SharedLayout,
    /// Present for a tensor copy, with its channel. Tiles with the same readers share one.
    pub block: Option<(BlockCopy, u32)>,
}

pub type Misses = Vec<(Inst, Missed, Cause)>;

impl Pipeline {
    pub fn new(
        cx: &Analyses,
        looped: &Loop,
        default_stages: u32,
        budget: Budget,
        misses: &mut Misses,
    ) -> Option<Self> {
        let kernel = cx.kernel;
        let is_wgmma = |&inst: &Inst| Dot::new(cx, inst).is_some_and(|dot| dot.is_wgmma());
        let has_wgmma = looped.inside.iter().any(is_wgmma);
        // Without `wgmma`, Triton counts the registers as a stage. Deep configurations were tuned
        // for that footprint, and one more slot would often halve the programs per multiprocessor.
        let asked = looped.num_stages.unwrap_or(default_stages);
        let wanted = asked - u32::from(asked > 3 && !has_wgmma);
        let stages = wanted.min(budget.stages);

        let (mut loads, candidates) = (Vec::new(), candidates(cx, looped));
        let late = (!candidates.is_empty()).then(|| Late::new(cx, looped))?;
        for load in candidates {
            let obstacle = match stages {
                _ if !cx.allows(Optimisation::Pipeline) => Some(Cause::Disabled),
                ..2 if wanted < 2 => Some(Cause::OneStage),
                _ if cx.blocks > 1 => Some(Cause::Spread),
                ..2 => Some(Cause::SharedMemory),
                _ => obstacle(cx, looped, &late, load),
            };
            match obstacle {
                Some(cause) => misses.push((load, Missed::Pipeline, cause)),
                None => loads.push(load),
            }
        }
        let addressing = addressing(cx, looped, &loads);
        loads.retain(|load| !addressing.contains(load));
        if loads.is_empty() {
            return None;
        }
        if stages < wanted {
            let missed = Missed::Stages { asked, given: stages };
            misses.push((looped.inst, missed, Cause::SharedMemory));
        }

        let mut readers = Vec::new();
        let fetch = |(load, block): (Inst, Result<BlockCopy, Option<Cause>>)| match block {
            Ok(block) => {
                let span = first_and_last_readers(cx, looped, load);
                readers.extend((!readers.contains(&span)).then_some(span));
                let channel = readers.iter().take_while(|&&other| other != span).count();
                Fetch { load, layout: block.layout, block: Some((block, channel as u32)) }
            }
            Err(cause) => {
                misses.extend(cause.map(|cause| (load, Missed::TensorCopy, cause)));
                let (access, bits) = (&cx.accesses[&load], bits_of(kernel, kernel[load].result()));
                let layout = SharedLayout::panels(bits, access.inner, access.element_bytes);
                Fetch { load, layout, block: None }
            }
        };
        let mut blocks = block_copies(cx, looped, &loads, has_wgmma, budget.roles);
        if blocks.iter().any(Result::is_err) {
            loads.extend(passengers(cx, looped, &late, &loads));
            blocks.resize_with(loads.len(), || Err(None));
        }
        Some(Self { stages, fetches: loads.into_iter().zip(blocks).map(fetch).collect() })
    }
}

/// For each load its tensor copy, or else why it has none although the GPU does.
fn block_copies(
    cx: &Analyses,
    looped: &Loop,
    loads: &[Inst],
    has_wgmma: bool,
    roles: Roles,
) -> Vec<Result<BlockCopy, Option<Cause>>> {
    let maps = match cx.capabilities.tensor_copies {
        Some(maps) if has_wgmma || maps == Maps::Dense => maps,
        None if !cx.allows(Optimisation::Tma) => {
            return loads.iter().map(|_| Err(Some(Cause::NoMap))).collect();
        }
        maps => return loads.iter().map(|_| Err(maps.map(|_| Cause::NoWgmma))).collect(),
    };
    let strides = Strides::new(cx.kernel, &cx.index);
    let block = |&load: &Inst| BlockCopy::new(cx, &strides, load, maps).map_err(Some);
    let mut blocks: Vec<_> = loads.iter().map(block).collect();
    let stages_operand = |&inst: &Inst| {
        let is_computed = |b: Value| {
            let source = cx.views.rearranged(cx.kernel, b).map_or(b, |source| source.value);
            let is_loaded = cx.kernel.producer(source).is_some_and(|it| it.as_access().is_some());
            !is_loaded && cx.structure.invariant_in(cx.kernel, source, inst).is_none()
        };
        has_wgmma && cx.kernel[inst].as_dot().is_some_and(|dot| is_computed(dot.b))
    };
    // Where the warps meet at a barrier anyway, mbarriers only add to that, unless a producer needs them.
    if blocks.iter().any(Result::is_err)
        || (roles == Roles::Shared && looped.inside.iter().any(stages_operand))
    {
        let least = (LEAST_SAVED_COPIES * VECTOR_BYTES) << cx.thread_bits;
        for block in
            blocks.iter_mut().filter(|it| it.as_ref().is_ok_and(|it| it.layout.bytes() < least))
        {
            *block = Err(Some(Cause::SmallTile));
        }
    }
    blocks
}

/// The loads that belong to this loop and no inner one.
fn own_loads(cx: &Analyses, looped: &Loop) -> impl Iterator<Item = Inst> {
    looped.inside.iter().copied().filter(|&inst| {
        matches!(cx.kernel[inst].op, Op::Load(_))
            && cx.structure.loops_around(cx.structure.block_of(inst)).last() == Some(&looped.inst)
    })
}

/// The loads of tiles that would gain by a ring.
fn candidates(cx: &Analyses, looped: &Loop) -> Vec<Inst> {
    let kernel = cx.kernel;
    let dots = looped.inside.iter().filter_map(|&inst| kernel[inst].as_dot());
    let feeding = producers(kernel, dots.flat_map(|dot| [dot.a, dot.b]), |inst| {
        kernel[inst].op.is_pure() || kernel[inst].op == Op::If
    });
    let is_candidate = |&inst: &Inst| {
        bits_of(kernel, kernel[inst].result()) > 0
            && (looped.num_stages.is_some() || feeding.contains(&inst))
    };
    own_loads(cx, looped).filter(is_candidate).collect()
}

/// The small loads, such as scales and gates, that can join the `fetched` ones. Loads and
/// `cp.async`s return in order, so one that stayed behind would wait for the newest copies.
fn passengers(cx: &Analyses, looped: &Loop, late: &Late, fetched: &[Inst]) -> Vec<Inst> {
    let kernel = cx.kernel;
    let can_join = |&load: &Inst| {
        let (pointer, bytes) = (kernel[load].access().pointer, cx.accesses[&load].element_bytes);
        !fetched.contains(&load)
            && bytes << bits_of(kernel, pointer) <= MOST_PASSENGER_BYTES
            && cx.structure.invariant_in(kernel, pointer, load).is_none()
            && obstacle(cx, looped, late, load).is_none()
            && !fetched.iter().any(|tile| addressing(cx, looped, &[load]).contains(tile))
    };
    let mut loads = Vec::from_iter(own_loads(cx, looped).filter(can_join));
    let addressing = addressing(cx, looped, &[fetched, &loads].concat());
    loads.retain(|load| !addressing.contains(load));
    loads
}

/// What gives `loads` their addresses. A load among that is needed in registers, and earlier still.
fn addressing(cx: &Analyses, looped: &Loop, loads: &[Inst]) -> FxHashSet<Inst> {
    let operands = loads.iter().map(|&load| cx.kernel[load].access());
    let addresses = operands.flat_map(|access| [access.pointer, access.mask]);
    looped.inputs(cx, addresses.chain(looped.condition(cx.kernel))).insts
}

fn obstacle(cx: &Analyses, looped: &Loop, late: &Late, load: Inst) -> Option<Cause> {
    let (kernel, access, operands) = (cx.kernel, &cx.accesses[&load], cx.kernel[load].access());
    // The inner loop wants the shared memory for a ring of its own, and gains more by it.
    let has_own_ring = |&inner: &Inst| {
        let names_stages = matches!(kernel[inner].op, Op::For { num_stages: Some(2..) });
        kernel[inner].op.is_loop()
            && (names_stages
                || with_nested(kernel, inner).any(|inst| kernel[inst].as_dot().is_some()))
    };
    let fills_zero =
        kernel.constant(operands.value) == Some(0) || kernel.constant(operands.mask) == Some(1);
    if cx.structure.block_of(load) != looped.body {
        Some(Cause::UnderBranch)
    } else if looped.inside.iter().any(has_own_ring) {
        Some(Cause::InnerLoop)
    } else if access.copied_bytes() < LEAST_COPY_BYTES {
        Some(access.narrowness)
    } else if looped
        .condition(kernel)
        .is_some_and(|goes_on| late.has(goes_on) || !has_short_test(kernel, looped.inst))
    {
        Some(Cause::LateExit)
    } else if late.has(operands.pointer) || late.has(operands.mask) {
        Some(Cause::LateAddress)
    } else {
        looped.disturbance(cx, load).or((!fills_zero).then_some(Cause::Filler))
    }
}

fn first_and_last_readers(cx: &Analyses, looped: &Loop, load: Inst) -> [Option<Inst>; 2] {
    let tile = cx.kernel[load].result();
    let reads = |&inst: &Inst| !cx.makes_view(inst) && cx.held_uses(inst).any(|used| used == tile);
    let mut readers = cx.kernel[looped.body].insts.iter().copied().filter(reads);
    let first = readers.next();
    [first, readers.next_back().or(first)]
}
