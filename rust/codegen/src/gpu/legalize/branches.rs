//! Nests each of a run of branches in the one before, where it can only be taken after that one.
//!
//! An unrolled `if i < n` passes its values from copy to copy. Side by side, each branch ends by moving
//! them to common registers, and so waits for the loads that it has just started.

use tilecall_ir::{Block, Builder, Comparison, Inst, Kernel, Op, Value, Values};
use tilecall_passes::with_nested;

/// Bounds the depth of the blocks.
const LONGEST_RUN: usize = 32;
/// Each nesting takes time in proportion to its block.
const MOST_BRANCHES: usize = 256;

pub fn nest_branches(builder: &mut Builder, block: Block) {
    for inst in builder.kernel[block].insts.clone() {
        builder.kernel[inst].blocks.clone().into_iter().for_each(|it| nest_branches(builder, it));
    }
    let (insts, mut run) = (builder.kernel[block].insts.clone(), 1);
    let branches = Vec::from_iter(insts.into_iter().filter(|&it| builder.kernel[it].op == Op::If));
    for pair in branches.windows(2).rev().take(MOST_BRANCHES) {
        let nests = run < LONGEST_RUN && nest(builder, block, pair[0], pair[1]).is_some();
        run = if nests { run + 1 } else { 1 };
    }
}

/// The `i` and the `n` of a branch on `i < n`, where `i` is a small constant.
fn threshold(kernel: &Kernel, branch: Inst) -> Option<(u64, Value)> {
    let test = kernel.producer(kernel[branch].condition())?;
    let (Op::Compare(how), &[a, b]) = (&test.op, &test.args[..]) else { return None };
    let (i, n) = match how {
        Comparison::Lt => (a, b),
        Comparison::Gt => (b, a),
        _ => return None,
    };
    let dtype = kernel.ty(n).element.number().filter(|it| it.is_int())?;
    Some((kernel.constant(i).filter(|&i| i <= dtype.mask() / 2)?, n))
}

fn nest(builder: &mut Builder, block: Block, first: Inst, second: Inst) -> Option<()> {
    let kernel = &builder.kernel;
    let ((lower, n), (higher, same)) = (threshold(kernel, first)?, threshold(kernel, second)?);
    (n == same && lower <= higher).then_some(())?;
    let [start, end] =
        [first, second].map(|inst| kernel[block].insts.iter().position(|&it| it == inst));
    let (start, end) = start.zip(end)?;
    let (outer, inner) = (kernel[first].clone(), kernel[second].clone());
    let follows = |inst: Inst| kernel.uses(inst).any(|value| outer.results.contains(&value));
    let can_precede = |&inst: &Inst| kernel[inst].op.is_pure() && !follows(inst);
    // `ptxas` is particular about the branches round a `wgmma`.
    let has_dot = |branch| with_nested(kernel, branch).any(|it| kernel[it].as_dot().is_some());
    (follows(second)
        && kernel[inner.blocks[1]].insts.is_empty()
        && kernel[block].insts[start + 1..end].iter().all(can_precede)
        && !has_dot(first)
        && !has_dot(second))
    .then_some(())?;

    let insts = &mut builder.kernel[block].insts;
    insts.remove(end);
    insts[start..end].rotate_left(1);
    let [taken, skipped] = [0, 1].map(|arm| builder.kernel[outer.blocks[arm]].yields.clone());
    let as_in = |yields: &[Value], value: Value| {
        outer.results.iter().position(|&it| it == value).map_or(value, |at| yields[at])
    };
    let unchanged = builder.kernel[inner.blocks[1]].yields.clone();
    let unchanged: Values = unchanged.iter().map(|&value| as_in(&skipped, value)).collect();
    builder.kernel[outer.blocks[1]].yields.extend(unchanged);
    for &arm in &inner.blocks {
        builder.kernel.replace_uses(arm, |value| as_in(&taken, value));
    }
    (builder.block, builder.span) = (outer.blocks[0], inner.span);
    let types = Vec::from_iter(inner.results.iter().map(|&value| builder.ty(value).clone()));
    let nested = builder.inst(Op::If, &inner.args, &inner.blocks, &types);
    builder.kernel[outer.blocks[0]].yields.extend(nested);
    let results = Vec::from_iter(types.into_iter().map(|ty| builder.kernel.add_result(first, ty)));
    builder.kernel.replace_uses(block, |value| {
        inner.results.iter().position(|&it| it == value).map_or(value, |at| results[at])
    });
    Some(())
}
