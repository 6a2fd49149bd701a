//! Starts the loads of a backward kernel before its reductions.
//!
//! A backward kernel first replays a row's statistics and only then asks for the cotangent. On a GPU
//! no load passes a reduction's barrier, so each row would wait for memory twice.

use rustc_hash::FxHashSet;
use tilecall_ir::{Inst, InstData, Kernel, Op};
use tilecall_passes::{Effects, PointerOrigins};

/// How many tiles of the reduction's size may wait in registers.
const MOST_TILES: usize = 3;

pub(super) fn load_before_reductions(kernel: &mut Kernel) {
    let origins = PointerOrigins::new(kernel);
    let effects = Effects::new(kernel, &origins);
    let is_constant = |load: &InstData| {
        let origins = origins.of(load.access().pointer);
        !origins.is_unknown() && origins.params().iter().all(|&it| !effects.of(it).writes())
    };
    let control = kernel.walk(Kernel::BODY).into_iter().filter(|&it| kernel[it].op.is_control());
    let blocks = Vec::from_iter(control.flat_map(|inst| kernel[inst].blocks.clone()));
    for block in blocks.into_iter().chain([Kernel::BODY]) {
        let runs = kernel[block].insts.split_inclusive(|&inst| kernel[inst].op.is_control());
        let insts = runs.flat_map(|run| reordered(kernel, run, is_constant)).collect();
        kernel[block].insts = insts;
    }
}

/// Only the last instruction of `run` may be a loop or a branch.
fn reordered(kernel: &Kernel, run: &[Inst], is_constant: impl Fn(&InstData) -> bool) -> Vec<Inst> {
    let is_reduction =
        |&inst: &Inst| matches!(kernel[inst].op, Op::Reduce { .. } | Op::Scan { .. });
    let has_dot = run.iter().any(|&inst| kernel[inst].as_dot().is_some());
    let Some(first) = run.iter().position(is_reduction).filter(|_| !has_dot) else {
        return run.to_vec();
    };
    let (before, after) = run.split_at(first);
    let mut room = MOST_TILES * kernel.ty(kernel[run[first]].combined()).size();
    let mut late = FxHashSet::default();
    let mut needed = FxHashSet::default();
    for inst in after.iter().map(|&inst| &kernel[inst]) {
        let is_ready = inst.blocks.is_empty() && inst.args.iter().all(|arg| !late.contains(arg));
        let size = inst.results.first().map_or(0, |&result| kernel.ty(result).size());
        match inst.op {
            Op::Load(_) if is_ready && size <= room && is_constant(inst) => {
                room -= size;
                needed.insert(inst.result());
            }
            _ if is_ready && inst.op.is_pure() => {}
            _ => late.extend(inst.results.iter().copied()),
        }
    }
    let is_needed = |inst: Inst, needed: &FxHashSet<_>| {
        kernel[inst].results.iter().any(|result| needed.contains(result))
    };
    for &inst in after.iter().rev() {
        if is_needed(inst, &needed) {
            needed.extend(&kernel[inst].args);
        }
    }
    let (moved, rest): (Vec<Inst>, Vec<Inst>) =
        after.iter().partition(|&&it| is_needed(it, &needed));
    [before, &moved, &rest].concat()
}
