//! Makes a program's two warp groups take turns, in a loop whose exponentials take as long as its dots.
//!
//! Left alone, both groups want the unit for special functions at once, and then neither does. So the
//! loop is cut where its exponentials start, and only one group at a time may be in the first half.
//! The wait for a deferred dot moves up to the cut. What needs its registers can then fill the gaps
//! between the exponentials.
//!
//! ```text
//! take turn; issue both dots; wait for the first; maximum; pass turn
//! wait for the second; exponentials and all the rest
//! ```
//!
//! Where the dots take longer, the tensor cores keep the groups apart by themselves.

use rustc_hash::FxHashSet;
use tilecall_ir::UnaryOp;

use super::barriers::meets;
use super::slice::positions;
use crate::gpu::ir::{Block, Builder, Inst, Op, ScheduledKernel, Types, Value};
use crate::layout::GROUP_WARPS;

/// How long one warp's instruction has the unit for special functions.
const SPECIAL_CYCLES: u32 = 8;

/// The kernel must have a producer, or a group that waits for its turn could hold up the copies.
pub fn run(function: &mut ScheduledKernel) {
    let ScheduledKernel { types, body, .. } = function;
    let mut takes_turns = false;
    body.bottom_up(&mut |block| {
        for looped in block.insts.iter_mut().filter(|inst| inst.op.is_loop()) {
            takes_turns |=
                types.warps() == 2 * GROUP_WARPS && cut(types, &mut looped.blocks[0]).is_some();
        }
    });
    if !takes_turns {
        return;
    }
    // The first group has the first turn, and takes one more at the end so that none is left over.
    let mut b = Builder::new(types, None);
    b.in_warps([GROUP_WARPS, 2 * GROUP_WARPS], |b| b.effect(Op::PassTurn, &[]));
    let start = body.insts.iter().position(|inst| matches!(inst.op, Op::Producer(_)));
    let start = start.map_or(0, |producer| producer + 1);
    body.insts.splice(start..start, b.insts.drain(..));
    b.in_warps([0, GROUP_WARPS], |b| b.effect(Op::TakeTurn, &[]));
    body.insts.extend(b.insts);
}

/// How long a dot has the tensor cores: a cycle for each register of its result, in each step.
fn dot_cycles(types: &Types, inst: &Inst) -> u32 {
    let Op::Issue { product, .. } = inst.op else { return 0 };
    types[inst.result()].words() * (product.to - product.from) / product.a.step()
}

fn special_cycles(types: &Types, inst: &Inst) -> u32 {
    let is_special = matches!(inst.op, Op::Unary(UnaryOp::Exp | UnaryOp::Exp2));
    if is_special { SPECIAL_CYCLES * types[inst.result()].words() } else { 0 }
}

fn cut(types: &Types, body: &mut Block) -> Option<()> {
    let (definitions, insts) = (body.definitions(), &mut body.insts);
    let [first, second] = positions(insts, |inst| inst.op.is_await())[..] else { return None };
    let dots = positions(insts, |inst| inst.op.is_issue());
    let dot_cycles: u32 = insts.iter().map(|inst| dot_cycles(types, inst)).sum();
    let is_long = |&at: &usize| special_cycles(types, &insts[at]) >= dot_cycles;
    let special = (first..second).find(is_long).filter(|_| dots.iter().all(|&dot| dot < first))?;
    let reduces = |&at: &usize| insts[at].any(&|inner| matches!(inner.op, Op::Reduce { .. }));
    let middle = 1 + (first..special).rfind(reduces)?;

    let is_release = |inst: &&Inst| matches!(inst.op, Op::Release { .. });
    let end = second + 1 + insts[second + 1..].iter().take_while(is_release).count();
    let is_ready =
        |used: Value| definitions.get(&used).is_none_or(|at| !(middle..second).contains(at));
    let is_free = insts[second..end].iter().flat_map(Inst::uses).all(is_ready);
    let reads_slot = |inst: &Inst| matches!(inst.op, Op::SharedLoad { .. } | Op::SharedGather(_));
    let is_free = is_free && !insts[middle..second].iter().any(|inst| inst.any(&reads_slot));
    // A group that has the turn must never wait for the other.
    let is_alone = !insts[dots[0]..middle].iter().any(|inst| inst.any(&meets));
    (is_free && is_alone).then_some(())?;

    insts[middle..end].rotate_right(end - second);
    // Waiting for a slot is a loop, across which `ptxas` would fill no gaps.
    let used: FxHashSet<Value> = insts.iter().flat_map(Inst::uses).collect();
    let is_for_next =
        |inst: &mut Inst| matches!(inst.op, Op::AwaitFull { .. }) && !used.contains(&inst.result());
    let slots = Vec::from_iter(insts.extract_if(middle.., is_for_next));
    insts.extend(slots);
    let site = insts[dots[0]].site;
    let bare = |op| Inst::bare(op, site);
    // `ptxas` would move the pass and the wait above the reduction.
    insts.splice(middle..middle, [Op::Pin, Op::PassTurn].map(bare));
    insts.insert(dots[0], bare(Op::TakeTurn));
    Some(())
}
