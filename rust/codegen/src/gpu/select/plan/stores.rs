//! Chooses the stores that the copy engine makes, out of shared memory.
//!
//! A dot's result has to go through shared memory anyway, to be stored in whole lines. The copy
//! engine can take it from there while the warps go on. A store is made so if
//! - it writes a [block](super::blocks), of which each warp holds whole boxes;
//! - no other instruction touches its array, and no other program is meant to see it meanwhile;
//! - it is in a loop that has a ring to get on with, as a persistent kernel has; and
//! - its buffer can lie beside that ring, and takes no resident program's place.
//!
//! A program's last store gains nothing, since the program must stay until its buffer has been read.

use tilecall_ir::{Inst, MemoryHints, Op};
use tilecall_passes::with_nested;

use super::assign::access_choice;
use super::strides::Strides;
use super::{Analyses, BlockCopy, Plan};
use crate::Optimisation;
use crate::gpu::remarks::Cause;
use crate::gpu::target::{Maps, resident_by_shared_memory};
use crate::layout::{Distance, Layout, each_bit, lowest_bits};

/// What the store's buffer would take if it went through registers.
const USUAL_BYTES: u32 = 32 << 10;
/// A swizzle repeats after this many rows, so a box has at least so many.
const LEAST_ROWS: u32 = 8;

pub struct TensorStore {
    /// Its window is one box: a panel's columns, and the adjacent rows that one warp holds.
    pub block: BlockCopy,
    pub layout: Layout,
    /// The index bits that tell apart the parts which take turns in the buffer.
    pub parts: u32,
}

/// For each store that would gain, its tensor copy or why it has none.
pub fn tensor_stores(
    cx: &Analyses,
    plan: &Plan,
    insts: &[Inst],
    persists: bool,
) -> Vec<(Inst, Result<TensorStore, Cause>)> {
    let kernel = cx.kernel;
    let is_open = cx.allows(Optimisation::Stores)
        && cx.capabilities.tensor_copies == Some(Maps::Overlapping)
        && plan.dots.values().any(|dot| dot.is_wgmma());
    let gains = |&inst: &Inst| {
        is_open && matches!(kernel[inst].op, Op::Store(_)) && pays(cx, plan, inst, persists)
    };
    let stores = Vec::from_iter(insts.iter().copied().filter(gains));
    if stores.is_empty() {
        return Vec::new();
    }
    let publishes = |&inst: &Inst| matches!(kernel[inst].op, Op::Atomic { .. } | Op::Fence(_));
    let publishes = cx.awaits_others || insts.iter().any(publishes);
    // A store's own version for unaligned addresses is in its way too, and a hint removes that.
    let has_second_version =
        insts.iter().any(|&it| matches!(kernel[it].op, Op::Store(_)) && kernel[it].span.is_none());
    let obstacle = |store: Inst| match kernel[store].op {
        _ if publishes => Some(Cause::Publishes),
        Op::Store(hints) if hints != MemoryHints::default() => Some(Cause::CacheHints),
        _ if is_alone(cx, store) => None,
        _ => Some(if has_second_version { Cause::NotAligned } else { Cause::OtherAccess }),
    };
    let strides = Strides::new(kernel, &cx.index);
    let sharers = stores.iter().filter(|&&store| obstacle(store).is_none()).count() as u32;
    let room = room_beside_rings(cx, plan) / sharers.max(1);
    let choose = |store: Inst| match obstacle(store) {
        Some(cause) => Err(cause),
        None => TensorStore::new(cx, &strides, store, plan.working_layout(store), room, persists),
    };
    stores.into_iter().map(|store| (store, choose(store))).collect()
}

impl TensorStore {
    fn new(
        cx: &Analyses,
        strides: &Strides,
        store: Inst,
        layout: Layout,
        room: u32,
        persists: bool,
    ) -> Result<Self, Cause> {
        let mut block = BlockCopy::new(cx, strides, store, Maps::Overlapping)?;
        let (inner, in_warp) =
            (cx.accesses[&store].inner, |bit: &u32| !layout.warps().contains(bit));
        let columns = lowest_bits(inner, block.window.columns.ilog2());
        let rows: u32 = each_bit(block.rows).take_while(in_warp).sum();
        block.window.rows = 1 << rows.count_ones();
        let has_boxes = layout.replicas() == 0
            && block.window.rows >= LEAST_ROWS
            && layout.lanes().iter().all(|bit| bit & (columns | rows) != 0)
            && each_bit(columns).all(|bit| in_warp(&bit));
        has_boxes.then_some(()).ok_or(Cause::NoBoxes)?;

        let room = room.checked_ilog2().ok_or(Cause::SharedMemory)?;
        let excess = block.layout.bytes().ilog2().saturating_sub(room);
        let panels = Vec::from_iter(each_bit(inner & !columns & layout.regs));
        // Between parts the warps wait for the copies, and a mask's arithmetic then undoes the gain.
        let gains = excess == 0 || block.bounds.all.is_empty() || persists;
        let kept = panels.len().checked_sub(excess as usize).filter(|_| gains);
        let parts = panels[kept.ok_or(Cause::SharedMemory)?..].iter().sum();
        Ok(Self { block, layout, parts })
    }
}

fn loops_around<'a>(cx: &'a Analyses, inst: Inst) -> &'a [Inst] {
    cx.structure.loops_around(cx.structure.block_of(inst))
}

fn pays(cx: &Analyses, plan: &Plan, store: Inst, persists: bool) -> bool {
    let (kernel, access, held) = (cx.kernel, &cx.accesses[&store], plan.working_layout(store));
    let has_time = match loops_around(cx, store).last() {
        None => persists,
        // In every iteration of a ring's own loop, it would add a barrier to a short body.
        Some(looped) if plan.stages.contains_key(looped) => {
            !kernel[*looped].blocks.contains(&cx.structure.block_of(store))
        }
        Some(&looped) => with_nested(kernel, looped).any(|inner| plan.stages.contains_key(&inner)),
    };
    has_time && held.distance(&access_choice(access, &held, cx.thread_bits).0) == Distance::Program
}

/// The copy engine's writes are in order with no other access.
fn is_alone(cx: &Analyses, store: Inst) -> bool {
    let reach = |inst: Inst| cx.reach(cx.kernel[inst].access().pointer);
    cx.accesses.keys().all(|&other| other == store || reach(other) & reach(store) == 0)
}

/// Of the largest.
fn ring_bytes(cx: &Analyses, plan: &Plan) -> u32 {
    let bytes = |(&looped, &stages): (&Inst, &u32)| {
        let own =
            plan.fetched.values().filter(|it| loops_around(cx, it.load).last() == Some(&looped));
        own.fold(0u32, |sum, it| sum.saturating_add(it.layout.bytes().saturating_mul(stages)))
    };
    plan.stages.iter().map(bytes).max().unwrap_or(0)
}

/// The most that buffers can take for good, with as many programs resident as with the usual one.
fn room_beside_rings(cx: &Analyses, plan: &Plan) -> u32 {
    /// For mbarriers and the like, and what the driver keeps.
    const SMALL_BYTES: u32 = 2 << 10;
    let (limit, staged) = (cx.capabilities.shared_limit, plan.staged.values().map(|it| it.bytes()));
    let taken = staged.fold(ring_bytes(cx, plan), u32::saturating_add);
    match resident_by_shared_memory(limit, taken.saturating_add(USUAL_BYTES)) {
        0 => 0,
        // The usual buffer then takes the ring's bytes, so that two programs fit.
        1 if resident_by_shared_memory(limit, taken) > 1 => 0,
        resident => (limit / resident).saturating_sub(taken + SMALL_BYTES).max(USUAL_BYTES),
    }
}
