//! The adjoints of the pure instructions that have no blocks.

use tilecall_ir::{Comparison, Definition, DotPrecision, Inst, Op, UnaryOp, Value};

use super::Reverse;
use crate::Result;
use crate::plan::Refusal;
use crate::slopes::{Direction, Elementwise};

impl Reverse<'_> {
    pub(super) fn operation(&mut self, id: Inst, adjoint: Value) -> Result {
        let subject = self.problem.subject;
        let inst = &subject.kernel[id];
        if let Op::Dot(precision) = inst.op {
            self.dot(id, precision, adjoint);
            return Ok(());
        }
        let (operands, result) = (&self.copier.get_all(&inst.args), self.copier.get(inst.result()));
        let is_lookup = matches!(inst.op, Op::Gather { .. } | Op::Scatter { .. });
        let index = is_lookup.then(|| self.copier.get(inst.lookup().index));
        for (position, &arg) in inst.args.iter().enumerate() {
            let is_index = is_lookup && position == 1;
            if is_index || !self.is_active(arg) {
                continue;
            }
            let (shape, out) = (&subject.kernel.ty(arg).shape, &mut self.copier.out);
            let term = match inst.op {
                Op::Broadcast => out.sum_to(adjoint, shape),
                Op::Reshape => out.reshape(adjoint, shape),
                Op::Permute(ref order) => {
                    let mut inverse = Vec::from_iter(0..order.len() as u8);
                    inverse.sort_by_key(|&axis| order[usize::from(axis)]);
                    out.permute(adjoint, &inverse)
                }
                Op::Slice { axis, start } => {
                    out.pad(adjoint, axis.into(), start, shape[usize::from(axis)])
                }
                Op::Concat { axis } => {
                    let length = shape[usize::from(axis)];
                    out.slice(adjoint, axis.into(), position as u32 * length, length)
                }
                Op::Gather { axis } if let Some(index) = index => {
                    out.scatter_add(index, adjoint, axis.into(), shape[usize::from(axis)])
                }
                Op::Scatter { axis }
                    if let Some(index) = index
                        && position == 0 =>
                {
                    let (dtype, shape) = (out.dtype(adjoint), out.shape(index));
                    let zeros = out.full(dtype, 0, &shape);
                    out.scatter(adjoint, index, zeros, axis.into())
                }
                Op::Scatter { axis } if let Some(index) = index => {
                    let (axis, whole) = (axis.into(), out.shape(adjoint));
                    let (lanes, target) = (out.positions(shape, axis), out.positions(&whole, axis));
                    let winners = out.scatter(target, index, lanes, axis);
                    let [winners, term] = [winners, adjoint].map(|it| out.gather(it, index, axis));
                    let has_won = out.compare(Comparison::Eq, winners, lanes);
                    out.only_where(has_won, term)
                }
                Op::Sort { descending } => {
                    let order = out.sort_order(operands[position], descending);
                    let zeros = out.zeros_like(adjoint);
                    out.scatter(zeros, order, adjoint, shape.len() - 1)
                }
                _ if inst.op.is_elementwise() => {
                    let direction = Direction::Reverse(&self.problem.shifts.weights);
                    Elementwise { subject, inst, operands, result, direction }
                        .scale(out, position, adjoint)?
                }
                _ => return Err(Refusal::at(&subject.kernel, inst, "it has no derivative")),
            };
            self.add_adjoint(arg, term);
        }
        Ok(())
    }

    fn dot(&mut self, id: Inst, precision: DotPrecision, mut adjoint: Value) {
        let kernel = self.copier.source;
        let operands = kernel[id].dot();
        self.add_adjoint(operands.acc, adjoint);
        if self.problem.subject.has_steep_padding {
            // The factors' zeros outweigh the infinities of padded lanes, but not in a dot.
            let out = &mut self.copier.out;
            let magnitude = out.unary(UnaryOp::Abs, adjoint);
            let infinity = out.float_like(adjoint, f64::INFINITY);
            let is_infinite = out.compare(Comparison::Eq, magnitude, infinity);
            adjoint = out.except_where(is_infinite, adjoint);
        }
        let dtype = kernel.ty(operands.a).element.storage();
        let narrow = if dtype.is_fp8() { adjoint } else { self.copier.out.convert(adjoint, dtype) };
        for (own, other, is_left) in
            [(operands.a, operands.b, true), (operands.b, operands.a, false)]
        {
            if !self.is_active(own) {
                continue;
            }
            let other = self.finite(other);
            let untransposed = self.untransposed(id, own);
            let out = &mut self.copier.out;
            let factors = match (is_left, untransposed.is_some()) {
                (true, false) => [narrow, out.transpose(other)],
                (true, true) => [other, out.transpose(narrow)],
                (false, false) => [out.transpose(other), narrow],
                (false, true) => [out.transpose(narrow), other],
            };
            let target = untransposed.unwrap_or(own);
            let sum = out.product(factors, self.adjoints.remove(&target), dtype, precision);
            self.adjoints.insert(target, sum);
        }
    }

    /// What an operand of a dot is the transpose of. Its adjoint can then be made the right way round.
    fn untransposed(&self, dot: Inst, operand: Value) -> Option<Value> {
        let (kernel, structure) = (self.copier.source, &self.problem.subject.structure);
        let Definition::Result(inst, _) = kernel.definition(operand) else { return None };
        let Op::Permute(order) = &kernel[inst].op else { return None };
        let is_transpose = matches!(order[..], [1, 0] | [0, 2, 1]);
        (is_transpose && structure.home(inst) == structure.home(dot))
            .then(|| kernel[inst].operand())
    }

    /// A factor of a dot, with zeros for the infinities and NaNs that masked lanes may hold. The
    /// adjoint is zero there, and a dot would not let that outweigh them.
    fn finite(&mut self, old: Value) -> Value {
        let new = self.copier.get(old);
        if self.problem.subject.is_finite(old, &self.problem.shifts.weights) {
            return new;
        }
        let is_finite = self.copier.out.is_finite(new);
        self.copier.out.only_where(is_finite, new)
    }
}
