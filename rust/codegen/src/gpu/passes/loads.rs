//! Keeps `ptxas` from sinking loads. To save registers it moves a load of constant memory down to
//! its first use, past barriers and past the use of other loads. The program then waits for memory
//! once more.

use rustc_hash::FxHashSet;

use super::barriers::meets;
use super::slice::only_computes;
use crate::gpu::ir::{Access, Block, Inst, Op, ScheduledKernel, Type, Types, Value};

/// The registers that a load may hold across an exchange that it could have followed.
pub const MOST_PINNED_WORDS: u32 = 8;
/// Fewer registers are filled by a few instructions, which `ptxas` leaves together.
const LEAST_BATCH_WORDS: u32 = 32;
const LEAST_NARROW_LOADS: u32 = 16;
/// More registers than this would cost resident programs.
const MOST_NARROW_WORDS: u32 = 32;

pub fn run(function: &mut ScheduledKernel, registers: u32) {
    let ScheduledKernel { types, body, .. } = function;
    body.bottom_up(&mut |block| {
        let loops = block.insts.iter_mut().filter(|inst| inst.op.is_loop());
        loops.for_each(|looped| pin_above_barriers(types, looped, registers));
        load_before_refill(block);
        join_cut_loads(types, block);
        close_first_batch(types, block);
    });
    close_narrow_batches(types, body);
}

/// Loads and `cp.async`s return in order, so a load that this iteration needs must not queue behind
/// the copies for a later one.
fn load_before_refill(block: &mut Block) -> Option<()> {
    let insts = &mut block.insts;
    let copies = |inst: &Inst| inst.any(&|inner| matches!(inner.op, Op::CopyAsync(_)));
    let commit = insts.iter().position(|inst| inst.op == Op::Commit)?;
    let refill = commit.checked_sub(1).filter(|&at| copies(&insts[at]))?;
    let (mut loaded, state) = (FxHashSet::<Value>::default(), insts[refill].results.clone());
    // The copies wait for no load.
    let passes = |inst: &&Inst| {
        let waits = inst.uses().iter().any(|used| loaded.contains(used) || state.contains(used));
        loaded.extend(inst.results.iter().filter(|_| inst.any(&is_load)));
        only_computes(inst, |_| true) && !has_dot(inst) && !waits
    };
    let passed = Vec::from_iter(insts[commit + 1..].iter().take_while(passes));
    let last = commit + 1 + passed.iter().rposition(|inst| inst.any(&is_load))?;
    insts[refill..=last].rotate_left(2);
    Some(())
}

/// A load whose mask may cut a vector has a branch, which `ptxas` moves nothing across. So the
/// arithmetic on the loads just before it, which would wait for those, goes below it.
fn join_cut_loads(types: &Types, block: &mut Block) {
    let may_be_cut = |inst: &Inst| match inst.op {
        Op::Load { access, .. } => access.vector & types.layout(inst.args[1]).regs != 0,
        _ => false,
    };
    if !block.insts.iter().any(|inst| !inst.op.is_loop() && inst.any(&may_be_cut)) {
        return;
    }
    let (mut loaded, mut late) = (FxHashSet::<Value>::default(), Vec::new());
    for inst in std::mem::take(&mut block.insts) {
        let (reads, waits) = (inst.any(&is_load), inst.uses().iter().any(|it| loaded.contains(it)));
        let can_pass = only_computes(&inst, |_| true) && !(reads && waits);
        if !can_pass {
            block.insts.append(&mut late);
            loaded.clear();
        }
        let is_late = can_pass && waits;
        loaded.extend(inst.results.iter().filter(|_| reads || is_late));
        if is_late { late.push(inst) } else { block.insts.push(inst) }
    }
    block.insts.append(&mut late);
}

/// An access of one element has few bytes in flight, so streaming code needs all its loads at once.
/// A loop has its prefetches for that. A cluster's blocks were sized to hold all their tiles.
fn close_narrow_batches(types: &Types, block: &mut Block) {
    for branch in block.insts.iter_mut().filter(|inst| inst.op == Op::If) {
        branch.blocks.iter_mut().for_each(|arm| close_narrow_batches(types, arm));
    }
    let is_store = |inst: &Inst| matches!(inst.op, Op::Store { .. });
    let before = &block.insts[..block.insts.iter().position(is_store).unwrap_or(0)];
    let single_elements = |inst: &Inst| match inst.op {
        Op::Load { access: Access { vector: 0, layout, .. }, .. } if layout.len() > 1 => {
            layout.len() as u32
        }
        _ => 0,
    };
    let narrow: u32 = before.iter().map(single_elements).sum();
    let streams =
        before.iter().all(|inst| inst.blocks.is_empty() && !meets(inst) && !has_dot(inst));
    if streams
        && (narrow >= LEAST_NARROW_LOADS || (types.blocks() > 1 && before.iter().any(is_load)))
        && narrow.max(loaded_words(types, before)) <= MOST_NARROW_WORDS
    {
        let end = before.len();
        close_batch(&mut block.insts, end);
    }
}

/// For a loop with no dot to hide the wait. Large tiles are pinned only if its barriers exchange
/// nothing, since the registers that are live across a reduction decide how many programs fit.
fn pin_above_barriers(types: &Types, looped: &mut Inst, registers: u32) {
    let has_dot = has_dot(looped);
    let exchanges = looped.any(&|inst| inst.args.iter().any(|&arg| types.is_shared(arg)));
    let insts = &mut looped.blocks[0].insts;
    let end = insts.iter().rposition(meets).filter(|_| !has_dot).unwrap_or(0);
    let words = loaded_words(types, &insts[..end]);
    let all_fit = !exchanges && words <= registers * 2 / 3;
    for at in 0..end {
        let (load, rest) = insts[at..].split_first_mut().expect("an instruction");
        if let Op::Load { access: Access { reach: 0, .. }, caching } = &mut load.op {
            let tile = load.results[0];
            let fits = all_fit || types[tile].words() <= MOST_PINNED_WORDS;
            caching.pinned = fits && !is_exchanged(tile, rest);
        }
    }
    if all_fit && words >= LEAST_BATCH_WORDS {
        close_batch(insts, end);
    }
}

/// Keeps the loads before the position `end` above all that follows the last of them.
fn close_batch(insts: &mut Vec<Inst>, end: usize) {
    let last = insts[..end].iter().rposition(is_load).expect("a load");
    insts.insert(last + 1, Inst::bare(Op::Pin, insts[last].site));
}

/// Whether what is stored before the next barrier needs `tile`, which keeps its load in place anyway.
fn is_exchanged(tile: Value, later: &[Inst]) -> bool {
    let mut derived = FxHashSet::from_iter([tile]);
    later.iter().take_while(|inst| !meets(inst)).any(|inst| {
        let needs = inst.uses().iter().any(|used| derived.contains(used));
        derived.extend(inst.results.iter().filter(|_| needs));
        needs && inst.op.writes_shared()
    })
}

/// Starts all the loads before a block's first barrier ahead of any arithmetic on them, where that
/// takes no registers: what they are widened to is live across the barrier anyway.
fn close_first_batch(types: &Types, block: &mut Block) {
    let end = block.insts.iter().position(meets).unwrap_or(0);
    let (before, after) = block.insts.split_at(end);
    let words = loaded_words(types, before);
    let used: FxHashSet<Value> = after.iter().flat_map(Inst::uses).collect();
    let live = before.iter().flat_map(|inst| &inst.results).filter(|it| used.contains(it));
    let is_float =
        |it: &&Value| matches!(types[**it], Type::Registers(dtype, _) if dtype.is_float());
    let live: u32 = live.filter(is_float).map(|&it| types[it].words()).sum();
    let has_dot = block.insts.iter().any(has_dot);
    if words >= LEAST_BATCH_WORDS && live >= 2 * words && !has_dot {
        close_batch(&mut block.insts, end);
    }
}

fn is_load(inst: &Inst) -> bool {
    matches!(inst.op, Op::Load { .. })
}

fn loaded_words(types: &Types, insts: &[Inst]) -> u32 {
    insts.iter().filter(|inst| is_load(inst)).map(|inst| types[inst.result()].words()).sum()
}

fn has_dot(inst: &Inst) -> bool {
    inst.any(&|inner| matches!(inner.op, Op::Mma { .. } | Op::Issue { .. }))
}
