//! Keeps a loop's running sum of exponentials in parts, one for each thread, until the loop ends.
//!
//! An online softmax updates `total = total * decay + sum(exp(x))` in every iteration, and the sum's
//! shuffles or barrier would hold up each one. The terms are never negative, so another order of
//! addition loses nothing. The decay is at most 1, so a part that is zero never meets an infinity.

use tilecall_ir::{self as tile, BinaryOp, DType, ForOperands, Inst, Kernel, UnaryOp};
use tilecall_passes::bits_of;

use super::collectives;
use super::values::Selector;
use crate::Optimisation;
use crate::gpu::ir::{Op, Type, Value};
use crate::layout::{BitMatrix, Layout, axis_bits};

pub struct RunningSum {
    /// Among the loop's carried values.
    pub position: usize,
    pub reduction: Inst,
    decay: Option<tile::Value>,
    /// The index bits that are summed over.
    axis: u32,
    /// Of the parts: the summed tile's, without its registers along the axis.
    layout: Layout,
}

pub fn running_sums(s: &Selector, looped: &ForOperands) -> Vec<RunningSum> {
    let may_regroup = s.fp_fusion && s.cx.allows(Optimisation::Sums);
    let positions = (0..looped.carried.len()).filter(|_| may_regroup);
    positions.filter_map(|position| RunningSum::new(s, looped, position)).collect()
}

impl RunningSum {
    fn new(s: &Selector, looped: &ForOperands, position: usize) -> Option<Self> {
        let (kernel, structure) = (s.cx.kernel, &s.cx.structure);
        let (total, next) = (looped.carried[position], looped.yields[position]);
        let is_private = |value| {
            structure.use_count(value) == 1
                && structure.defining_block(kernel, value) == looped.body
        };
        (s.dtype(total) == DType::F32 && is_private(total) && is_private(next)).then_some(())?;
        either_way(kernel, next, BinaryOp::Add).find_map(|[kept, sum]| {
            let decay = match either_way(kernel, kept, BinaryOp::Mul).find(|it| it[0] == total) {
                Some([_, decay]) if is_decay(kernel, decay) => Some(decay),
                _ => (kept == total).then_some(None)?,
            };
            let tile::Definition::Result(reduction, _) = kernel.definition(sum) else {
                return None;
            };
            let tile::Op::Reduce { axis } = kernel[reduction].op else { return None };
            let terms = kernel[reduction].args[0];
            (is_private(kept) && is_private(sum) && kernel.reduces_by(reduction, BinaryOp::Add))
                .then_some(())?;
            let axis = axis_bits(&kernel.ty(terms).shape, axis.into());
            let layout = s.plan.working_layout(reduction).without(axis);
            let gains = layout.thread_bits_of(axis) != 0 && is_exponential(kernel, terms);
            gains.then_some(Self { position, reduction, decay, axis, layout })
        })
    }

    fn ty(&self) -> Type {
        Type::Registers(DType::F32, self.layout)
    }

    fn terms(&self, s: &Selector) -> tile::Value {
        s.cx.kernel[self.reduction].args[0]
    }

    /// A value of the sum's shape, for each part.
    fn spread(&self, s: &mut Selector, value: tile::Value) -> Value {
        let map = BitMatrix::dropping(bits_of(s.cx.kernel, self.terms(s)), self.axis);
        let tile = s.read_exactly(value, self.layout.through(&map));
        s.b.value(Op::Pick { map, start: 0 }, &[tile], self.ty())
    }

    /// The first part has all of `init`.
    pub fn start(&self, s: &mut Selector, init: tile::Value) -> Value {
        let (init, zero) = (self.spread(s, init), s.b.constant(DType::F32, 0));
        let index = s.b.value(Op::Iota(0), &[], Type::Registers(DType::I32, self.layout));
        let part = s.b.binary_with(BinaryOp::And, index, self.axis);
        let (first, condition) = (s.b.like(part, 0), Type::Registers(DType::Bool, self.layout));
        let is_first = s.b.value(Op::Compare(tile::Comparison::Eq), &[part, first], condition);
        s.b.select(is_first, init, zero)
    }

    /// Each thread's share of this iteration's sum.
    pub fn share(&self, s: &mut Selector) -> Value {
        let working = s.plan.working_layout(self.reduction);
        let terms = s.read_exactly(self.terms(s), working);
        let block = collectives::combiner(s, self.reduction);
        let op = Op::Reduce { axis: self.axis & working.regs, fuse: true };
        s.b.inst(op, &[terms], vec![block], &[self.ty()])[0]
    }

    pub fn next(&self, s: &mut Selector, parts: Value, share: Value) -> Value {
        match self.decay.map(|decay| self.spread(s, decay)) {
            Some(decay) => s.b.value(Op::Fma, &[parts, decay, share], self.ty()),
            None => s.b.binary(BinaryOp::Add, parts, share),
        }
    }

    pub fn total(&self, s: &mut Selector, parts: Value) -> Value {
        collectives::reduce_tiles(s, self.reduction, &[parts], self.axis)[0]
    }
}

/// The operands of a commutative operation that gives `value`, in both orders.
fn either_way(
    kernel: &Kernel,
    value: tile::Value,
    op: BinaryOp,
) -> impl Iterator<Item = [tile::Value; 2]> + use<> {
    operands(kernel, value, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}

fn operands(kernel: &Kernel, value: tile::Value, op: BinaryOp) -> Option<[tile::Value; 2]> {
    kernel.producer(value).filter(|it| it.op == tile::Op::Binary(op))?.args[..].try_into().ok()
}

fn exponent(kernel: &Kernel, value: tile::Value) -> Option<tile::Value> {
    let is_exp = |op: &tile::Op| matches!(op, tile::Op::Unary(UnaryOp::Exp | UnaryOp::Exp2));
    kernel.producer(value).filter(|it| is_exp(&it.op)).map(|it| it.operand())
}

/// Each element may also be squared, rounded, or masked to zero.
fn is_exponential(kernel: &Kernel, value: tile::Value) -> bool {
    let Some(data) = kernel.producer(value) else { return false };
    match (&data.op, &data.args[..]) {
        (tile::Op::Binary(BinaryOp::Mul), &[a, b]) => a == b && exponent(kernel, a).is_some(),
        (tile::Op::Cast(_), &[x]) => {
            kernel.ty(x).element.storage().is_float() && is_exponential(kernel, x)
        }
        (tile::Op::Select, &[_, x, zero] | &[_, zero, x]) if kernel.constant(zero) == Some(0) => {
            is_exponential(kernel, x)
        }
        _ => exponent(kernel, value).is_some(),
    }
}

/// Whether it is `exp(old - max(old, _))`, perhaps with a positive factor in the exponent.
fn is_decay(kernel: &Kernel, value: tile::Value) -> bool {
    let Some(power) = exponent(kernel, value) else { return false };
    let is_positive = |x| kernel.constant(x).is_some_and(|bits| f32::from_bits(bits as u32) > 0.0);
    let scaled = either_way(kernel, power, BinaryOp::Mul).find(|it| is_positive(it[1]));
    let difference = operands(kernel, scaled.map_or(power, |it| it[0]), BinaryOp::Sub);
    difference.is_some_and(|[old, new]| {
        let new = unguarded(kernel, new).unwrap_or(new);
        [BinaryOp::Max, BinaryOp::MaxNan]
            .into_iter()
            .any(|op| either_way(kernel, new, op).any(|it| it[0] == old))
    })
}

/// The `x` of a choice that replaces `x` only where it is minus infinity.
fn unguarded(kernel: &Kernel, value: tile::Value) -> Option<tile::Value> {
    use tile::Comparison::{Eq, Gt, Ne};
    let choice = kernel.producer(value).filter(|it| it.op == tile::Op::Select)?;
    let [condition, taken, otherwise] = choice.args[..] else { return None };
    let test = kernel.producer(condition)?;
    let x = match test.op {
        tile::Op::Compare(Gt | Ne) => taken,
        tile::Op::Compare(Eq) => otherwise,
        _ => return None,
    };
    let lowest = Some(f32::NEG_INFINITY.to_bits().into());
    matches!(test.args[..], [tested, bound] if tested == x && kernel.constant(bound) == lowest)
        .then_some(x)
}
