//! Proves that a softmax's sum of weights is at least 1, since the greatest score has the weight 1.
//!
//! A guard such as `maximum(denominator, 1e-20)` then acts only on rows that have no score at all.

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, Definition, InstData, Op, UnaryOp, Value};

use super::dependence::own_operation;
use crate::launch::Subject;
use crate::structure::{Iteration, combining_op, for_loop, is_move};
use crate::tiles::with_length;

/// A score this low stands for minus infinity.
const MASKED: f64 = -1e9;

impl Subject<'_> {
    /// Whether each element is at least 1, unless all the scores of its row are masked.
    pub(super) fn is_denominator(&self, value: Value) -> bool {
        let value = self.unmoved(value);
        self.running_maximum(value).is_some()
            || self.weights(value).is_some_and(|it| self.is_greatest(it.shift, &it))
    }

    /// Whether a value is `exp(scores - max(scores))`, which is finite unless its row has no score.
    pub(crate) fn is_weight(&self, value: Value) -> bool {
        let kernel = &self.kernel;
        let scores = || {
            let [scores, shift] = self.exponent(value)?;
            let (of, axis) = self.reduced(shift, BinaryOp::Max)?;
            let [_, spread] =
                self.either_order(kernel.producer(value)?.operand(), BinaryOp::Sub).next()?;
            let column = kernel.producer(spread).filter(|it| it.op == Op::Broadcast)?.operand();
            let shape = &kernel.ty(scores).shape;
            let is_by_row =
                shape.len() == 1 || kernel.ty(column).shape == with_length(shape, axis.into(), 1);
            (of == scores && is_by_row).then_some(scores)
        };
        scores().is_some_and(|it| self.is_score(it))
    }

    /// Whether a division is of such weights by their sum.
    pub(crate) fn normalises_weights(&self, division: &InstData) -> bool {
        let [weights, sum] = division.sides();
        let sum = self.unmoved(sum);
        self.is_denominator(sum)
            && self.reduced(sum, BinaryOp::Add).is_some_and(|(terms, _)| terms == weights)
            && self.is_weight(weights)
    }

    /// Whether a value may be below zero, as sums and products of exponentials cannot.
    pub(super) fn may_be_negative(&self, value: Value) -> bool {
        let kernel = &self.kernel;
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if !seen.insert(value) || self.number(value).is_some_and(|it| it >= 0.0) {
                continue;
            }
            let (id, slot) = match kernel.definition(value) {
                Definition::Result(id, slot) => (id, slot),
                Definition::Param(block, position) => match self.structure.owner(block) {
                    Some(id) if kernel.as_for(id).is_some() && position > 0 => (id, position - 1),
                    _ => return true,
                },
            };
            let inst = &kernel[id];
            let yields = inst.blocks.iter().map(|&block| kernel[block].yields[slot]);
            match own_operation(&inst.op) {
                Some(Op::Unary(UnaryOp::Exp | UnaryOp::Exp2)) => {}
                Some(Op::For { .. }) => {
                    pending.extend(yields.chain([for_loop(kernel, id).inits[slot]]))
                }
                Some(Op::If) => pending.extend(yields),
                Some(Op::Select) => pending.extend(inst.sides()),
                Some(Op::Binary(BinaryOp::Add | BinaryOp::Mul | BinaryOp::Div) | Op::Cast(_)) => {
                    pending.extend(&inst.args)
                }
                _ if is_move(inst) || combining_op(kernel, inst) == Some(BinaryOp::Add) => {
                    pending.extend(&inst.args)
                }
                _ => return true,
            }
        }
        false
    }

    /// Whether each element is finite, or else minus infinity.
    fn is_score(&self, value: Value) -> bool {
        let is_masked_score = || match self.kernel.producer(value) {
            Some(inst) if matches!(inst.op, Op::Load(_)) => self.is_score(inst.access().value),
            Some(inst) if matches!(inst.op, Op::Cast(_)) => self.is_score(inst.operand()),
            Some(inst) if inst.op == Op::Select => inst.sides().iter().all(|&it| self.is_score(it)),
            _ => self.multiple(value).is_some_and(|(it, _)| self.is_score(it)),
        };
        self.is_masked(value) || self.is_finite(value, &Default::default()) || is_masked_score()
    }

    /// For a denominator that a loop ends with, the maximum that it belongs to.
    fn running_maximum(&self, denominator: Value) -> Option<Value> {
        let Definition::Result(inst, slot) = self.kernel.definition(denominator) else {
            return None;
        };
        let it = self.kernel.as_for(inst)?;
        let yields = Iteration::of(&self.kernel, inst, slot).yields;
        let (rescaled, weights) = (self.either_order(yields[slot], BinaryOp::Add))
            .find_map(|[rescaled, sum]| Some((rescaled, self.weights(sum)?)))?;
        let peak = yields.iter().position(|&value| value == weights.shift)?;
        let is_correction =
            |correction| self.exponent(correction) == Some([it.carried[peak], weights.shift]);
        let is_rescaled = (self.either_order(rescaled, BinaryOp::Mul)).any(|[old, correction]| {
            old == it.carried[slot] && is_correction(self.unguarded(correction))
        });
        let is_running = (self.either_order(weights.shift, BinaryOp::Max))
            .any(|[old, new]| old == it.carried[peak] && self.is_greatest(new, &weights));
        let starts_well = match self.number(it.inits[slot]) {
            Some(first) => first >= 1.0 || (first == 0.0 && self.is_masked(it.inits[peak])),
            None => self.running_maximum(it.inits[slot]) == Some(it.inits[peak]),
        };
        (is_rescaled && is_running && starts_well).then(|| self.kernel[inst].results[peak])
    }

    /// What a value is the sum of, if those are `exp(scores - shift)`.
    fn weights(&self, sum: Value) -> Option<Weights> {
        let (mut terms, axis) = self.reduced(sum, BinaryOp::Add)?;
        let choice = |value| self.kernel.producer(value).filter(|it| it.op == Op::Select);
        let zeroing = choice(terms).filter(|it| self.number(it.chosen(false)) == Some(0.0));
        zeroing.iter().for_each(|it| terms = it.chosen(true));
        let [scores, shift] = self.exponent(terms)?;
        // A weight may be zeroed only where its score was masked.
        let has_same_mask = |zeroing: &InstData| {
            choice(scores).is_some_and(|it| {
                it.condition() == zeroing.condition() && self.is_masked(it.chosen(false))
            })
        };
        zeroing.is_none_or(has_same_mask).then_some(Weights { scores, shift, axis })
    }

    fn is_greatest(&self, value: Value, weights: &Weights) -> bool {
        let is_of =
            |value, scores| self.reduced(value, BinaryOp::Max) == Some((scores, weights.axis));
        is_of(value, weights.scores)
            || (self.multiple(value).zip(self.multiple(weights.scores)))
                .is_some_and(|((value, a), (scores, b))| a == b && is_of(value, scores))
    }

    /// The `a` and `b` of `exp(a - b)`, in any base.
    fn exponent(&self, value: Value) -> Option<[Value; 2]> {
        let inst = self.kernel.producer(value)?;
        matches!(own_operation(&inst.op)?, Op::Unary(UnaryOp::Exp | UnaryOp::Exp2)).then_some(())?;
        let difference = self.multiple(inst.operand()).map_or(inst.operand(), |(it, _)| it);
        let [a, b] = self.either_order(difference, BinaryOp::Sub).next()?;
        Some([a, self.unguarded(self.unmoved(b))])
    }

    /// What `where(maximum == -inf, number, value)` is for a row that has a score.
    fn unguarded(&self, value: Value) -> Value {
        let guarded = || {
            let choice = self.kernel.producer(value).filter(|it| it.op == Op::Select)?;
            let test = self.kernel.producer(choice.condition())?;
            let holds = super::dependence::holds_at_bound(test)?;
            let [_, bound] = test.sides();
            (self.number(bound)? == f64::NEG_INFINITY).then(|| choice.chosen(!holds))
        };
        guarded().unwrap_or(value)
    }

    /// A value and a positive number, whose product this is.
    fn multiple(&self, value: Value) -> Option<(Value, f64)> {
        let mut factors = self.either_order(value, BinaryOp::Mul);
        factors.find_map(|[it, factor]| Some((it, self.number(factor).filter(|&it| it > 0.0)?)))
    }

    fn reduced(&self, value: Value, op: BinaryOp) -> Option<(Value, u8)> {
        let inst = self.kernel.producer(value)?;
        let Op::Reduce { axis } = inst.op else { return None };
        (plain(combining_op(&self.kernel, inst)?) == op).then_some((inst.combined(), axis))
    }

    /// The operands if `op` makes this value, and then the same swapped.
    pub(super) fn either_order(
        &self,
        value: Value,
        op: BinaryOp,
    ) -> impl Iterator<Item = [Value; 2]> {
        let is_op = |inst: &&InstData| matches!(inst.op, Op::Binary(it) if plain(it) == op);
        let inst = self.kernel.producer(value).filter(is_op);
        inst.into_iter().map(InstData::sides).flat_map(|[a, b]| [[a, b], [b, a]])
    }

    pub(super) fn unmoved(&self, mut value: Value) -> Value {
        while let Some(inst) = self.kernel.producer(value).filter(|it| is_move(it)) {
            value = inst.operand();
        }
        value
    }

    fn is_masked(&self, score: Value) -> bool {
        self.number(score).is_some_and(|it| it <= MASKED)
    }
}

/// `exp(scores - shift)`, summed along an axis.
struct Weights {
    scores: Value,
    shift: Value,
    axis: u8,
}

fn plain(op: BinaryOp) -> BinaryOp {
    if op == BinaryOp::MaxNan { BinaryOp::Max } else { op }
}
