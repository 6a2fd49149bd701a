//! Chooses the loads that a loop fetches ahead of time, and the kind of copy for each.
//!
//! A load is fetched ahead only if
//! - it is in the body proper of a loop, and feeds a dot or the loop names `num_stages`;
//! - it moves at least four aligned bytes at a time, and masked-off lanes read zero;
//! - its address, its mask and the loop's end can be worked out early; and
//! - nothing in the loop can change what it reads.
//!
//! It is a tensor copy if it reads a [block](super::blocks), and otherwise uses `cp.async`.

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
        let wanted = wanted + crate::gpu::knob("MORE", 0); // KNOB
        let stages = wanted.min(budget.stages);

        let (mut loads, (candidates, mut small)) = (Vec::new(), candidates(cx, looped));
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
        // A load that gives another its address is needed in registers, and earlier still.
        let addressing_of = |loads: &[Inst]| {
            let operands = loads.iter().map(|&load| kernel[load].access());
            let addresses = operands.flat_map(|access| [access.pointer, access.mask]);
            looped.inputs(cx, addresses.chain(looped.condition(kernel))).insts
        };
        let addressing = addressing_of(&loads);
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
        // Loads return in order, so one that stayed behind would wait for the newest `cp.async`s.
        if blocks.iter().any(Result::is_err) {
            let joins = |load: &Inst| {
                !addressing.contains(load) && obstacle(cx, looped, &late, *load).is_none()
            };
            small.retain(joins);
            let addressing = addressing_of(&small);
            let is_free = !loads.iter().any(|load| addressing.contains(load));
            loads.extend(small.into_iter().filter(|load| is_free && !addressing.contains(load)));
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
        Some(maps)
            if loads
                .iter()
                .map(|it| {
                    cx.accesses[it].element_bytes << bits_of(cx.kernel, cx.kernel[*it].result())
                })
                .sum::<u32>()
                >> cx.thread_bits
                >= 16 * crate::gpu::knob("TMA", 9999) =>
        {
            maps
        } // KNOB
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

/// The loads of tiles that belong to this loop and no inner one, and that would gain by a ring.
/// Then those of single numbers, which would not be worth one by themselves.
fn candidates(cx: &Analyses, looped: &Loop) -> (Vec<Inst>, Vec<Inst>) {
    let kernel = cx.kernel;
    let dots = looped.inside.iter().filter_map(|&inst| kernel[inst].as_dot());
    let feeding = producers(kernel, dots.flat_map(|dot| [dot.a, dot.b]), |inst| {
        kernel[inst].op.is_pure() || kernel[inst].op == Op::If
    });
    let is_candidate = |&inst: &Inst| {
        matches!(kernel[inst].op, Op::Load(_))
            && cx.structure.loops_around(cx.structure.block_of(inst)).last() == Some(&looped.inst)
    };
    let is_wanted = |inst: &Inst| looped.num_stages.is_some() || feeding.contains(inst);
    let bits = |inst: &Inst| bits_of(kernel, kernel[*inst].result());
    let (tiles, mut rest): (Vec<Inst>, Vec<Inst>) = looped
        .inside
        .iter()
        .copied()
        .filter(is_candidate)
        .partition(|it| bits(it) > 0 && is_wanted(it));
    rest.retain(|&it| cx.structure.invariant_in(kernel, kernel[it].access().pointer, it).is_none());
    rest.retain(|it| match crate::gpu::knob("SMALL", 1) {
        0 => false,
        1 => is_wanted(it),
        _ => bits(it) <= 8,
    }); // KNOB
    (tiles, rest)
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
