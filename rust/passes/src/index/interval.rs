//! Intervals of mathematical integers.

use tilecall_ir::{Comparison, DType};

/// Never empty; both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub fn new(low: i128, high: i128) -> Self {
        Self { low, high }
    }

    pub fn point(value: i128) -> Self {
        Self::new(value, value)
    }

    /// Every value of the type. A float counts as its bits.
    pub fn of(dtype: DType) -> Self {
        let low = if dtype.is_signed() { -1 << (dtype.bits() - 1) } else { 0 };
        Self::new(low, low + i128::from(dtype.mask()))
    }

    pub fn as_point(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn width(self) -> i128 {
        self.high - self.low
    }

    pub fn shifted(self, by: i128) -> Self {
        Self::new(self.low + by, self.high + by)
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The part within `low..=high`, if there is one.
    pub fn clip(self, low: i128, high: i128) -> Option<Self> {
        Some(Self::new(self.low.max(low), self.high.min(high))).filter(|part| part.low <= part.high)
    }

    /// The values after they wrap into `dtype`.
    pub fn wrap(self, dtype: DType) -> Self {
        let (low, all) = (dtype.int_value(self.low as u64), Self::of(dtype));
        match self.high.checked_sub(self.low) {
            Some(width) if width <= all.high - low => Self::new(low, low + width),
            _ => all,
        }
    }

    /// The results of an operation that is monotonic in each operand while the other is fixed.
    pub fn corners(self, other: Self, op: impl Fn(i128, i128) -> i128) -> Self {
        let along = |a| Self::point(op(a, other.low)).join(Self::point(op(a, other.high)));
        along(self.low).join(along(self.high))
    }

    pub fn multiply(self, other: Self, dtype: DType) -> Self {
        match self.magnitude().checked_mul(other.magnitude()) {
            Some(_) => self.corners(other, |a, b| a * b),
            None => Self::of(dtype),
        }
    }

    /// Truncating quotients by every divisor but zero.
    pub fn divide(self, divisor: Self) -> Option<Self> {
        let signs = [divisor.clip(i128::MIN, -1), divisor.clip(1, i128::MAX)];
        signs.into_iter().flatten().map(|part| self.corners(part, |a, b| a / b)).reduce(Self::join)
    }

    /// Remainders, with the dividend's sign, by every divisor but zero.
    pub fn remainder(self, divisor: Self) -> Self {
        let limit = (divisor.magnitude() - 1).max(0);
        Self::new(self.low.clamp(-limit, 0), self.high.clamp(0, limit))
    }

    pub fn magnitude(self) -> i128 {
        self.low.abs().max(self.high.abs())
    }

    /// The outcome of comparing any member with any of `other`, if there is only one.
    pub fn decide(self, comparison: Comparison, other: Self) -> Option<bool> {
        use Comparison::*;
        let not = |outcome: Option<bool>| outcome.map(|holds| !holds);
        match comparison {
            Lt if self.high < other.low => Some(true),
            Lt => (self.low >= other.high).then_some(false),
            Eq if self.clip(other.low, other.high).is_none() => Some(false),
            Eq => (self.join(other).width() == 0).then_some(true),
            Gt => other.decide(Lt, self),
            Ge => not(self.decide(Lt, other)),
            Le => not(other.decide(Lt, self)),
            Ne => not(self.decide(Eq, other)),
        }
    }
}
