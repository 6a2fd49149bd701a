//! Makes a block run one program after another, so that a launch needs one block for each
//! multiprocessor. A [producer](super::producer) then fetches the next program's tiles while this
//! one's results are stored, and no multiprocessor idles while a block starts.
//!
//! Programs are dealt out in turn, which is even only if they all take as long.

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, Comparison, DType};

use super::slice::first;
use crate::LaunchParam;
use crate::gpu::ir::{Block, Builder, Inst, Op, Renaming, ScheduledKernel, Value, Values};

/// A position along a longer axis could overflow as it moves on.
pub const LONGEST_AXIS: u32 = 1 << 30;

/// Whether all programs run the same dots.
pub fn suits(function: &ScheduledKernel) -> bool {
    is_even(&function.body, &mut FxHashSet::default())
}

/// Adds to `own` the values that may differ from one program to another.
fn is_even(block: &Block, own: &mut FxHashSet<Value>) -> bool {
    block.insts.iter().all(|inst| {
        let is_source = |inner: &Inst| {
            matches!(inner.op, Op::BlockId { .. })
                || inner.op.reach().is_some_and(|(reach, _)| reach != 0)
        };
        if inst.any(&is_source) || inst.uses().iter().any(|used| own.contains(used)) {
            own.extend(inst.blocks.iter().flat_map(|it| &it.params).chain(&inst.results));
        }
        let steering = match inst.op {
            _ if inst.blocks.is_empty() || !inst.any(&|inner| inner.op.is_issue()) => return true,
            Op::For { .. } => inst.args[2],
            Op::If | Op::When { .. } => inst.args[0],
            _ => return false,
        };
        !own.contains(&steering) && inst.blocks.iter().all(|inner| is_even(inner, own))
    })
}

/// The grid's first axis has `parts` blocks for each of its programs.
pub fn run(function: &mut ScheduledKernel, parts: u32) {
    let word = function.types.scalar(DType::I32);
    let mut lengths = [0, 1, 2].map(|axis| function.param(LaunchParam::PartLength(axis), word));
    let ScheduledKernel { types, body, .. } = function;
    let mut b = Builder::new(types, None);
    lengths[0] = b.binary_with(BinaryOp::Mul, lengths[0], parts);
    // tilecall launches one row of blocks. Whoever launches the whole grid gets a program in each.
    let [x, y, z] = [0, 1, 2].map(|axis| b.value(Op::BlockId { axis, order: None }, &[], word));
    let (size, zero) = (b.value(Op::GridSize, &[], b.types.scalar(DType::U64)), b.like(x, 0));
    let (blocks, start) = (b.cast(size, DType::I32), advance(&mut b, lengths, [zero, y, z], x));
    let program = b.block(&[word; 3], |b, position| {
        let mut renaming = Renaming::default();
        body.bottom_up(&mut |block| {
            block.insts.retain(|inst| {
                let new = match inst.op {
                    Op::BlockId { axis, .. } => position[usize::from(axis)],
                    Op::GridWidth => lengths[0],
                    _ => return true,
                };
                renaming.bind(&inst.results, &[new]);
                false
            })
        });
        body.rename(&renaming);
        b.insts.append(&mut body.insts);
        advance(b, lengths, first(position), blocks)
    });
    b.inst(Op::While { stages: None }, &start, vec![program], &[word; 3]);
    body.insts = b.insts;
}

/// Whether there is a program so many after `from`, and then its position.
fn advance(b: &mut Builder, lengths: [Value; 3], from: [Value; 3], by: Value) -> Values {
    let (mut to, mut carry) = (from, by);
    for axis in 0..2 {
        let sum = b.binary(BinaryOp::Add, from[axis], carry);
        let [dividend, divisor] = [sum, lengths[axis]].map(|it| b.cast(it, DType::U32));
        let quotient = b.binary(BinaryOp::Div, dividend, divisor);
        carry = b.cast(quotient, DType::I32);
        let passed = b.binary(BinaryOp::Mul, carry, lengths[axis]);
        to[axis] = b.binary(BinaryOp::Sub, sum, passed);
    }
    to[2] = b.binary(BinaryOp::Add, from[2], carry);
    [b.compare(Comparison::Lt, to[2], lengths[2])].into_iter().chain(to).collect()
}
