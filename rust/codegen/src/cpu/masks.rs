//! What masks say about a whole row of a tile, so that a loop need not ask of each vector.
//!
//! A *row* here is a [`Cursor`] with a lane for each of its elements. Along it, a mask such as
//! `(top < height) & (first + arange(0, 4096) < width)` is on in one interval, which a few scalar
//! operations give. Past that interval a load gives its `other`, so whatever is computed from such
//! loads ends in a *tail* of equal elements. One vector of the tail then stands for all the rest.

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, Comparison, DType, InstData, Op, Value};
use tilecall_passes::{constant_bits, operand_map};

use super::cursor::Cursor;
use super::lower::Lowering;
use crate::llvm::simd::V;

/// These limits keep the searches from taking quadratic time over a long kernel.
const MAX_FACTORS: usize = 16;
const MAX_VISITS: usize = 256;

/// `index op limit`, where the index counts up along the row and the limit does not change.
struct Bound<'e> {
    index: Value,
    op: Comparison,
    limit: Value,
    row: Cursor<'e>,
}

/// A mask along a row, as the factors of a conjunction.
#[derive(Default)]
pub struct Factors<'e> {
    /// The factors that do not change along the row.
    uniform: Vec<(Value, Cursor<'e>)>,
    bounds: Vec<Bound<'e>>,
    /// Whether the mask has other factors, of which nothing is known.
    pub is_partial: bool,
}

impl Factors<'_> {
    /// Whether the factors can tell that the end of the row is off.
    fn can_end_early(&self) -> bool {
        self.bounds.iter().any(|bound| matches!(bound.op, Comparison::Lt | Comparison::Le))
    }
}

/// Positions along a row, as 64-bit integers. A mask is off outside `start..end`.
pub struct Interval<'e> {
    pub start: V<'e>,
    pub end: V<'e>,
    /// Whether the mask is on everywhere inside the interval.
    pub is_full: V<'e>,
}

/// What decides where a tail starts: it is past all of these.
#[derive(Default)]
pub struct Tail<'e> {
    masks: Vec<Factors<'e>>,
    comparisons: Vec<Bound<'e>>,
}

impl<'e> Lowering<'e> {
    fn is_uniform(&self, value: Value, row: &Cursor<'e>) -> bool {
        row.lanes.support() & !constant_bits(self.kernel, &self.plan.index, value) == 0
    }

    /// The same row in the one operand of an instruction that only moves elements.
    fn moved(&self, inst: &InstData, row: &Cursor<'e>) -> Option<(Value, Cursor<'e>)> {
        let takes_all = !matches!(inst.op, Op::Slice { .. } | Op::Concat { .. });
        let map = operand_map(self.kernel, inst).filter(|_| takes_all)?;
        Some((inst.operand(), row.mapped(&map)))
    }

    fn as_bound(&self, inst: &InstData, row: &Cursor<'e>) -> Option<Bound<'e>> {
        use Comparison::*;
        let Op::Compare(op) = inst.op else { return None };
        let [left, right] = inst.sides();
        let dtype = self.kernel.ty(left).element.number()?;
        let mirrored = match op {
            Lt => Gt,
            Le => Ge,
            Gt => Lt,
            Ge => Le,
            Eq | Ne => op,
        };
        let counts = |&(index, _, limit): &(Value, Comparison, Value)| {
            self.plan.is_contiguous(index, &row.lanes) && self.is_uniform(limit, row)
        };
        let (index, op, limit) =
            [(left, op, right), (right, mirrored, left)].into_iter().find(counts)?;
        let has_room = dtype.is_int() && largest(dtype) >= u64::from(row.width());
        has_room.then(|| Bound { index, op, limit, row: row.clone() })
    }

    pub fn factors(&self, mask: Value, row: &Cursor<'e>) -> Factors<'e> {
        let mut factors = Factors::default();
        let mut pending = vec![(mask, row.clone())];
        for _ in 0..MAX_FACTORS {
            let Some((mask, row)) = pending.pop() else { break };
            if self.is_uniform(mask, &row) {
                factors.uniform.push((mask, row));
                continue;
            }
            let inst = self.kernel.producer(mask);
            let bound = inst.and_then(|inst| self.as_bound(inst, &row));
            match bound.filter(|bound| !matches!(bound.op, Comparison::Eq | Comparison::Ne)) {
                Some(bound) => factors.bounds.push(bound),
                None => match inst {
                    Some(inst) if inst.op == Op::Binary(BinaryOp::And) => {
                        pending.extend(inst.sides().map(|side| (side, row.clone())));
                    }
                    Some(inst) if let Some(operand) = self.moved(inst, &row) => {
                        pending.push(operand);
                    }
                    _ => factors.is_partial = true,
                },
            }
        }
        factors.is_partial |= !pending.is_empty();
        factors
    }

    /// How many indices are below the limit, or also equal to it; and whether the index wraps
    /// round, which makes that number useless.
    fn crossing(&mut self, bound: &Bound<'e>, counts_equal: bool) -> (V<'e>, V<'e>) {
        let (dtype, last) = (self.dtype(bound.index), bound.row.width() - 1);
        let [first, limit] = [bound.index, bound.limit]
            .map(|x| self.value(x, &bound.row.first_lane()).resize(64, dtype.is_signed()));
        let before = |a: V<'e>, b| if dtype.is_signed() { a.less(b) } else { a.below(b) };
        let count = match counts_equal {
            true => (limit - first).at_most(last) + 1,
            false => (limit - first).at_most(last + 1),
        };
        let wraps = before(first.like(largest(dtype) - u64::from(last)), first);
        (before(limit, first).select(count.like(0), count), wraps)
    }

    /// `length` is that of the row.
    pub fn interval(&mut self, factors: &Factors<'e>, length: u32) -> Interval<'e> {
        use Comparison::*;
        let (mut start, mut end) = (self.e.int(64, 0), self.e.int(64, length.into()));
        let mut is_full = self.e.int(1, (!factors.is_partial).into());
        for bound in &factors.bounds {
            let (count, wraps) = self.crossing(bound, matches!(bound.op, Le | Gt));
            match bound.op {
                Lt | Le => end = wraps.select(end, end.at_most(count)),
                _ => start = wraps.select(start, start.at_least(count)),
            }
            is_full = is_full & !wraps;
        }
        for (mask, row) in &factors.uniform {
            end = self.value(*mask, &row.first_lane()).select(end, 0);
        }
        Interval { start, end, is_full }
    }

    /// The tail that all these values have along a row, if a mask gives them one.
    pub fn tail(&self, values: &[Value], row: &Cursor<'e>) -> Option<Tail<'e>> {
        let mut tail = Tail::default();
        let mut seen = FxHashSet::default();
        let mut seen_masks = FxHashSet::default();
        let mut pending: Vec<_> = values.iter().map(|&value| (value, row.clone())).collect();
        while let Some((value, row)) = pending.pop() {
            if !seen.insert((value, row.clone())) || self.is_uniform(value, &row) {
                continue;
            }
            let inst = self.kernel.producer(value).filter(|_| seen.len() <= MAX_VISITS)?;
            let choice = match inst.op {
                Op::Load(_) => Some((inst.access().mask, inst.access().value)),
                Op::Select => Some((inst.condition(), inst.sides()[1])),
                _ => None,
            };
            if let Some((mask, other)) = choice
                && let factors = self.factors(mask, &row)
                && factors.can_end_early()
            {
                tail.masks.extend(seen_masks.insert((mask, row.clone())).then_some(factors));
                pending.push((other, row));
            } else if let Some(bound) = self.as_bound(inst, &row) {
                tail.comparisons.push(bound);
            } else if inst.op.is_elementwise() {
                pending.extend(inst.args.iter().map(|&arg| (arg, row.clone())));
            } else {
                pending.push(self.moved(inst, &row)?);
            }
        }
        (!tail.masks.is_empty()).then_some(tail)
    }

    /// The position from which the elements are equal, in a row of this `length`.
    pub fn start_of(&mut self, tail: &Tail<'e>, length: u32) -> V<'e> {
        let mut start = self.e.int(64, 0);
        for mask in &tail.masks {
            start = start.at_least(self.interval(mask, length).end);
        }
        for comparison in &tail.comparisons {
            let (count, wraps) = self.crossing(comparison, true);
            start = start.at_least(wraps.select(count.like(length), count));
        }
        start
    }
}

fn largest(integer: DType) -> u64 {
    integer.mask() >> u32::from(integer.is_signed())
}
