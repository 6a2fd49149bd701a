//! What is known about one value, and how it follows elements that move.

use std::ops::Range;

use tilecall_ir::{DType, Type};

use super::congruence::Congruence;
use super::interval::Interval;

/// A pointer counts as its address, and a float as its bits. Congruences are modulo the type's width.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fact {
    pub dtype: DType,
    /// The element at position 0.
    pub origin: Congruence,
    /// One for each bit of the row-major position, the lowest first.
    pub steps: Vec<Congruence>,
    pub range: Interval,
}

/// The bits of the row-major position that count along `axis`. A scalar's one axis has none.
pub(super) fn axis_bits(shape: &[u32], axis: usize) -> Range<usize> {
    let bits = |length: &u32| length.ilog2() as usize;
    let start = shape.iter().skip(axis + 1).map(bits).sum();
    start..start + shape.get(axis).map_or(0, bits)
}

impl Fact {
    pub fn unknown(ty: &Type) -> Self {
        let dtype = ty.element.storage();
        Self::scattered(dtype, ty.size().ilog2() as usize, Congruence::UNKNOWN, Interval::of(dtype))
    }

    /// A tile with `bits` position bits, about whose elements nothing is known in relation.
    pub fn scattered(dtype: DType, bits: usize, each: Congruence, range: Interval) -> Self {
        Self { dtype, origin: each, steps: vec![Congruence::multiple(each.bits); bits], range }
    }

    /// A constant of the same type and shape.
    pub fn filled(&self, value: i128) -> Self {
        let (each, range) = (Congruence::exact(value as u64), Interval::point(value));
        Self::scattered(self.dtype, self.steps.len(), each, range).tighten()
    }

    /// A tile of the same type and shape.
    pub fn unrelated(&self, each: Congruence, range: Interval) -> Self {
        Self::scattered(self.dtype, self.steps.len(), each, range)
    }

    pub fn is_constant_along(&self, bit: usize) -> bool {
        self.steps[bit] == Congruence::ZERO
    }

    pub fn is_non_negative(&self) -> bool {
        self.range.low >= 0
    }

    /// Whether the difference of two elements cannot wrap.
    pub fn is_narrow(&self) -> bool {
        self.range.width() < 1 << (self.dtype.bits() - 1)
    }

    /// What holds of every element.
    pub fn elements(&self) -> Congruence {
        self.elements_where(|_| true)
    }

    /// What holds of the elements whose position has only `free` bits set.
    pub fn elements_where(&self, free: impl Fn(usize) -> bool) -> Congruence {
        let steps = self.steps.iter().enumerate().filter(|(bit, _)| free(*bit));
        steps.fold(self.origin, |known, (_, step)| known.low(step.zeros()))
    }

    /// Wraps everything into the type, and lets the interval and the congruences sharpen each other.
    pub fn tighten(mut self) -> Self {
        let (width, range) = (self.dtype.bits(), self.range.wrap(self.dtype));
        let each = self.elements().low(width);
        self.range =
            range.clip(each.at_least(range.low), each.at_most(range.high)).unwrap_or(range);
        let only = |known: Congruence, low: i128, high: i128| {
            let known = known.low(width);
            let least = known.at_least(low);
            let unique = least == known.at_most(high);
            (if unique { Congruence::exact(least as u64) } else { known }).wrap(width)
        };
        self.origin = only(self.origin, self.range.low, self.range.high);
        for step in &mut self.steps {
            *step = only(*step, -self.range.width(), self.range.width());
        }
        self
    }

    /// What holds of a value that is one tile or the other.
    pub fn join(&self, other: &Self) -> Self {
        Self { range: self.range.join(other.range), ..self.zip(other, Congruence::join) }
    }

    /// Combines the origins, and the steps bit by bit. The range is `self`'s.
    pub fn zip(&self, other: &Self, op: impl Fn(Congruence, Congruence) -> Congruence) -> Self {
        let steps = self.steps.iter().zip(&other.steps).map(|(&a, &b)| op(a, b)).collect();
        Self { origin: op(self.origin, other.origin), steps, ..*self }
    }

    /// Which position bits never move an element out of its aligned block of `2^limit` numbers.
    /// Such a step cannot wrap or change sign, so it is exact in the integers too.
    pub fn stays_in_block(&self, limit: u32) -> impl Fn(usize) -> bool {
        let known = self.steps.iter().fold(self.origin.bits, |bits, step| bits.min(step.bits));
        let largest = limit.min(known).min(self.dtype.bits() - 1).min(62);
        // Steps that are multiples of the block's size move between blocks. The rest must add up,
        // in any selection, to a place inside the block.
        let is_inside = |step: Congruence, size: i64| {
            step.as_exact().is_some_and(|step| step.unsigned_abs() < size as u64)
        };
        let never_carries = |&size: &i64| {
            let start = i128::from(self.origin.value as i64 & (size - 1));
            let (mut low, mut high) = (start, start);
            for &step in &self.steps {
                match step.value as i64 {
                    back @ ..0 if is_inside(step, size) => low += i128::from(back),
                    forward => high += i128::from(forward & (size - 1)),
                }
            }
            low >= 0 && high < size.into()
        };
        let size = (1..=largest).rev().map(|bits| 1 << bits).find(never_carries).unwrap_or(1);
        move |bit| is_inside(self.steps[bit], size)
    }

    /// The same numbers in another integer type, wrapped if they do not fit.
    pub fn convert(&self, dtype: DType) -> Self {
        let (from, mut result) = (self.dtype, Self { dtype, ..self.clone() });
        if dtype.bits() > from.bits() {
            if self.origin.as_exact().is_some() {
                result.origin = Congruence::exact(from.int_value(self.origin.value) as u64);
            }
            let stays = self.stays_in_block(u32::MAX);
            for (bit, step) in result.steps.iter_mut().enumerate() {
                if !self.is_narrow() && !stays(bit) {
                    *step = step.low(from.bits());
                }
            }
        }
        result.tighten()
    }

    pub fn broadcast(&self, from: &[u32], to: &[u32]) -> Self {
        let mut steps = Vec::new();
        for axis in (0..to.len()).rev() {
            match from.get(axis) == Some(&to[axis]) {
                true => steps.extend(&self.steps[axis_bits(from, axis)]),
                false => steps.extend(axis_bits(to, axis).map(|_| Congruence::ZERO)),
            }
        }
        Self { steps, ..*self }
    }

    pub fn permute(&self, shape: &[u32], order: &[u8]) -> Self {
        let bits = order.iter().rev().flat_map(|&axis| axis_bits(shape, axis.into()));
        Self { steps: bits.map(|bit| self.steps[bit]).collect(), ..*self }
    }

    pub fn slice(&self, shape: &[u32], axis: usize, start: u32, length: u32) -> Self {
        let (bits, mut part) = (axis_bits(shape, axis), self.clone());
        let fixed = part.steps.drain(bits.start + length.ilog2() as usize..bits.end);
        let taken = fixed.enumerate().filter(|(bit, _)| (start / length) >> bit & 1 == 1);
        part.origin = taken.fold(self.origin, |origin, (_, step)| origin + step);
        part
    }

    pub fn concat(&self, second: &Self, shape: &[u32], axis: usize) -> Self {
        let gap = second.zip(self, |b, a| b - a).elements();
        let mut whole = Self { origin: self.origin, ..self.join(second) };
        whole.steps.insert(axis_bits(shape, axis).end, gap);
        whole
    }
}
