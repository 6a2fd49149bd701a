//! Folds what the ranges decide, and sends every other pure instruction through the peephole rules.
//!
//! A constant is a range of one value, so the range analysis does all the arithmetic, through loops
//! and branches too.

use tilecall_ir::{
    BinaryOp, Block, Comparison, DType, Hint, Inst, InstData, Kernel, Op, Rounding, Value,
};

use super::peephole::{Known, Peephole};
use super::rewrite::{Copier, Rewrite};
use crate::index::Ranges;

pub(super) fn run(kernel: &Kernel, ranges: &Ranges) -> Kernel {
    let mut pass = Fold { copier: Copier::new(kernel), ranges, known: Known::default() };
    for param in kernel.params() {
        pass.bind_constant(param.value);
    }
    pass.inline(Kernel::BODY);
    pass.copier.out.kernel
}

struct Fold<'a> {
    copier: Copier<'a>,
    ranges: &'a Ranges,
    known: Known,
}

impl Fold<'_> {
    fn peephole(&mut self) -> Peephole<'_> {
        Peephole { out: &mut self.copier.out, known: &mut self.known }
    }

    /// The one integer or bool that every element of an old value holds.
    fn constant(&self, old: Value) -> Option<i128> {
        let dtype = self.copier.source.ty(old).element.number()?;
        self.ranges.of(old).as_point().filter(|_| !dtype.is_float())
    }

    fn bind_constant(&mut self, old: Value) -> bool {
        let Some(value) = self.constant(old) else { return false };
        let ty = self.copier.source.ty(old);
        let new = self.peephole().full(value as u64, ty);
        self.copier.bind(old, new);
        true
    }

    fn forward(&mut self, from: &[Value], to: &[Value]) {
        for (&old, new) in to.iter().zip(self.copier.get_all(from)) {
            self.copier.bind(old, new);
        }
    }

    /// Replaces `inst` by one pass through `block`.
    fn run_once(&mut self, inst: &InstData, block: Block) {
        self.inline(block);
        self.forward(&self.copier.source[block].yields, &inst.results);
    }

    /// The operand that the ranges prove to be the result.
    fn chosen_operand(&self, inst: &InstData) -> Option<Value> {
        if let Op::Hint(Hint::Within { low, high }, _) = inst.op {
            let known = self.ranges.of(inst.operand());
            return (known.clip(low.into(), high.into()) == Some(known)).then_some(inst.operand());
        }
        let (&Op::Binary(op), &[a, b]) = (&inst.op, &inst.args[..]) else { return None };
        let (x, y) = (self.ranges.of(a), self.ranges.of(b));
        let pick = |first: bool| if first { a } else { b };
        match op {
            _ if self.copier.source.ty(a).element.storage().is_float() => None,
            BinaryOp::Min | BinaryOp::Max if x.high <= y.low => Some(pick(op == BinaryOp::Min)),
            BinaryOp::Min | BinaryOp::Max if y.high <= x.low => Some(pick(op == BinaryOp::Max)),
            BinaryOp::Rem if x.magnitude() < y.low => Some(a),
            _ => None,
        }
    }

    /// A signed quotient or remainder of natural numbers, by the cheaper unsigned operation.
    fn unsigned_division(&mut self, inst: &InstData) -> Option<Value> {
        let Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem)) = inst.op else { return None };
        let [left, right] = inst.sides();
        let (ty, divisor) = (self.copier.source.ty(left), self.constant(right));
        let unsigned = match ty.element.storage() {
            DType::I32 => ty.with_element(DType::U32),
            DType::I64 => ty.with_element(DType::U64),
            _ => return None,
        };
        // The analysis reads an alignment out of a condition such as `n % 16 == 0`.
        let may_be_tested = op == BinaryOp::Rem && ty.is_scalar() && divisor.is_some();
        let is_natural = |&operand: &Value| self.ranges.of(operand).low >= 0;
        if may_be_tested || divisor == Some(1) || !inst.args.iter().all(is_natural) {
            return None;
        }
        let cast = Op::Cast(Rounding::NearestEven);
        let operands = [left, right].map(|old| match self.constant(old) {
            Some(value) => self.peephole().full(value as u64, &unsigned),
            None => {
                let new = self.copier.get(old);
                self.peephole().emit(cast.clone(), &[new], &unsigned)
            }
        });
        let result = self.peephole().emit(Op::Binary(op), &operands, &unsigned);
        Some(self.peephole().emit(cast, &[result], ty))
    }

    /// How often a `for` loop runs, if that is never or once.
    fn short_trip_count(&self, [start, stop, step]: [Value; 3]) -> Option<u32> {
        let (start, stop) = (self.ranges.of(start), self.ranges.of(stop));
        let step = self.constant(step)?;
        let before = if step > 0 { Comparison::Lt } else { Comparison::Gt };
        if step == 0 || !start.decide(before, stop)? {
            return Some(0);
        }
        (!start.shifted(step).decide(before, stop)?).then_some(1)
    }
}

impl<'a> Rewrite<'a> for Fold<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, inst: Inst) {
        let source = self.copier.source;
        let inst = &source[inst];
        let condition = || self.constant(inst.condition());
        let is_masked_off = || self.constant(inst.access().mask) == Some(0);
        match inst.op {
            Op::If if let Some(taken) = condition() => {
                self.run_once(inst, inst.blocks[usize::from(taken == 0)]);
            }
            Op::For { .. } if let Some(count) = self.short_trip_count(inst.bounds()) => {
                let (body, carried) = (inst.blocks[0], inst.inits());
                if count == 0 {
                    return self.forward(carried, &inst.results);
                }
                let [start, ..] = inst.bounds();
                self.forward(&[&[start], carried].concat(), &source[body].params);
                self.run_once(inst, body);
            }
            Op::Load(_) if is_masked_off() => self.forward(&[inst.access().value], &inst.results),
            Op::Store(_) if is_masked_off() => {}
            Op::Assume | Op::Assert(_) if condition() == Some(1) => {}
            _ if inst.op.is_pure() && inst.blocks.is_empty() && inst.results.len() == 1 => {
                let result = inst.results[0];
                if self.bind_constant(result) {
                    return;
                }
                if let Some(operand) = self.chosen_operand(inst) {
                    return self.forward(&[operand], &[result]);
                }
                let new = self.unsigned_division(inst).unwrap_or_else(|| {
                    let args = self.copier.get_all(&inst.args);
                    self.peephole().emit(inst.op.clone(), &args, source.ty(result))
                });
                self.copier.bind(result, new);
            }
            _ => self.copy(inst),
        }
    }

    fn receive(&mut self, _slot: Value, old: Value, new: Value) {
        if !self.bind_constant(old) {
            self.copier.bind(old, new);
        }
    }

    fn scope(&mut self, op: &Op, fill: impl FnOnce(&mut Self)) {
        if matches!(op, Op::Reduce { .. } | Op::Scan { .. }) {
            // A combining block that stood alone keeps its own constants.
            let outer = std::mem::take(&mut self.known);
            fill(self);
            self.known = outer;
        } else {
            let mark = self.known.mark();
            fill(self);
            self.known.forget_since(mark);
        }
    }
}
