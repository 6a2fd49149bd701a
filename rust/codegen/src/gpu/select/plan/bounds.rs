//! Reads a load's mask as limits on its rows and columns, so that it can be judged once for the
//! whole tile. Columns count along the axis of adjacent elements, and rows through all the others.

use tilecall_ir::{BinaryOp, Comparison, Inst, Op, Value};
use tilecall_passes::{bits_of, constant_bits, operand_map};

use super::strides::{Strides, stride_along};
use super::{Access, Analyses};
use crate::gpu::remarks::Cause;
use crate::layout::BitMatrix;
use crate::polynomial::Polynomial;
use crate::tensor_map::Condition;

/// Masks are walked as trees, so a contrived one must not take long.
const MAX_CONJUNCTS: usize = 32;

pub struct Bounds {
    /// The mask is true where all of these are.
    pub all: Vec<Bound>,
    /// The tile's columns and rows.
    pub lengths: [u32; 2],
    /// What a launch must confirm first.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    /// Nothing is read unless this holds. It is the same for every element.
    Scalar(Value),
    /// Reads stop where `counter`, which goes up by one relative to `limit`, reaches or passes it.
    Below { on_rows: bool, counter: Value, limit: Value, inclusive: bool },
}

struct Finder<'a> {
    cx: &'a Analyses<'a>,
    strides: &'a Strides<'a>,
    access: Access,
    rows: u32,
    conditions: Vec<Condition>,
    /// Why it gave up, if it did.
    refusal: Cause,
}

impl Bounds {
    pub fn new(cx: &Analyses, strides: &Strides, load: Inst) -> Result<Self, Cause> {
        let (mask, access) = (cx.kernel[load].access().mask, cx.accesses[&load]);
        let rows = ((1 << bits_of(cx.kernel, mask)) - 1) & !access.inner;
        cx.holds_nothing(mask).then_some(()).ok_or(Cause::Gathered)?;
        let mut finder =
            Finder { cx, strides, access, rows, conditions: Vec::new(), refusal: Cause::OddMask };
        let all = finder.conjuncts(mask).ok_or(finder.refusal)?;
        let lengths = [access.inner, rows].map(|bits| 1 << bits.count_ones());
        Ok(Self { all, lengths, conditions: finder.conditions })
    }
}

impl Finder<'_> {
    fn conjuncts(&mut self, mask: Value) -> Option<Vec<Bound>> {
        let kernel = self.cx.kernel;
        let mut pending = vec![(mask, BitMatrix::identity(bits_of(kernel, mask)))];
        let mut bounds = Vec::new();
        while let Some((value, map)) = pending.pop() {
            let varying =
                ((1 << bits_of(kernel, value)) - 1) & !constant_bits(kernel, &self.cx.index, value);
            if varying == 0 {
                bounds.extend((kernel.constant(value) != Some(1)).then_some(Bound::Scalar(value)));
            } else {
                let inst = kernel.producer(value)?;
                match inst.op {
                    Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Hint(..) => {
                        pending.push((inst.operand(), map.then(&operand_map(kernel, inst)?)));
                    }
                    Op::Binary(BinaryOp::And) => {
                        pending.extend(inst.args.iter().map(|&x| (x, map)))
                    }
                    Op::Compare(how) if map.apply(self.access.whole) & varying == 0 => {
                        let [left, right] = inst.sides();
                        bounds.push(self.comparison(how, left, right, &map)?);
                    }
                    _ => return None,
                }
            }
            if bounds.len() + pending.len() > MAX_CONJUNCTS {
                return None;
            }
        }
        Some(bounds)
    }

    /// `map` leads from the load's index to the operands'.
    fn comparison(
        &mut self,
        how: Comparison,
        a: Value,
        b: Value,
        map: &BitMatrix,
    ) -> Option<Bound> {
        let (counter, limit, inclusive) = match how {
            Comparison::Lt | Comparison::Le => (a, b, how == Comparison::Le),
            Comparison::Gt | Comparison::Ge => (b, a, how == Comparison::Ge),
            Comparison::Eq | Comparison::Ne => return None,
        };
        let [Some(small), Some(large)] =
            [counter, limit].map(|value| self.strides.unwrapped(value))
        else {
            if [counter, limit].iter().all(|&value| self.strides.of(value).is_some()) {
                self.refusal = Cause::MayWrap;
            }
            return None;
        };
        let gap = small.zip(&large, Polynomial::minus)?.pruned();
        let steps = gap.steps_through(map);
        self.conditions.extend(gap.conditions);
        let along = |axis| stride_along(&steps, axis)?.as_constant();
        let on_rows = match (along(self.rows)?, along(self.access.inner)?) {
            (1, 0) => true,
            (0, 1) => false,
            _ => return None,
        };
        Some(Bound::Below { on_rows, counter, limit, inclusive })
    }
}
