//! Warps with different jobs: a producer, and warp groups that take turns.

use super::control::is_among;
use super::threads::Thread;
use crate::gpu::ir::ProducerWarps;
use crate::layout::{LANE_BITS, WARP_GROUP_BITS};
use crate::llvm::{IntPredicate, Val};

/// Barrier 0 is the whole block's, and 1 the program's own warps'.
const FIRST_TURN_BARRIER: u32 = 2;

/// `ptxas` honours `setmaxnreg` only where each role is one arm of a single branch.
pub fn split(
    f: &Thread,
    ProducerWarps { warps, registers }: ProducerWarps,
    produce: impl FnOnce(),
) {
    let (first, [theirs, ours]) = (f.block_threads() >> LANE_BITS, [(); 2].map(|()| f.new_block()));
    let set = |change: &str, count: u32| {
        f.effect(&format!("setmaxnreg.{change}.sync.aligned.u32 {count};"), &[])
    };
    f.branch(f.compare(IntPredicate::UGE, f.warp, f.u32(first)), theirs, ours);
    f.enter(theirs);
    registers.inspect(|&[kept, _]| set("dec", kept));
    f.only_if(is_among(f, [first, first + warps]), produce);
    // A thread may not end before its copies have.
    (warps > 1).then(|| f.effect("cp.async.wait_all;", &[]));
    f.finish();
    f.enter(ours);
    registers.inspect(|&[_, given]| set("inc", given));
    f.has_split.set(true);
}

fn group<'c>(f: &Thread<'c>) -> Val<'c> {
    f.shift(f.warp, LANE_BITS as i32 - WARP_GROUP_BITS as i32)
}

pub fn take_turn(f: &Thread) {
    let own = f.add_const(group(f), FIRST_TURN_BARRIER);
    f.effect(&format!("bar.sync $0, {};", f.block_threads()), &[own]);
}

pub fn pass_turn(f: &Thread) {
    let other = f.add_const(f.xor(group(f), f.u32(1)), FIRST_TURN_BARRIER);
    f.effect(&format!("bar.arrive $0, {};", f.block_threads()), &[other]);
}
