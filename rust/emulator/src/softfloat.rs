//! Floating point in every format and rounding direction.
//!
//! Every format widens exactly to `f64`. An operation takes its operands so, works out the result
//! in integers, and rounds once.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F64,
    F32,
    /// The upper 19 bits of an `f32`.
    Tf32,
    F16,
    Bf16,
    /// Has no infinity, and only one NaN of each sign.
    E4m3,
    E5m2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

/// `magnitude * 2^exponent`. Bits lost on the way are ORed into the lowest bit, which lies far
/// below the place of rounding.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    magnitude: u128,
    exponent: i32,
}

impl Exact {
    #[inline]
    fn of(finite: f64) -> Self {
        let field = (finite.to_bits() >> 52 & 0x7ff) as i32;
        let magnitude = finite.to_bits() & ((1 << 52) - 1) | u64::from(field != 0) << 52;
        let negative = finite.is_sign_negative();
        Self { negative, magnitude: magnitude.into(), exponent: field.max(1) - 1075 }
    }

    /// The same value, with its highest bit moved up to `position`.
    fn with_top_at(self, position: u32) -> Self {
        let shift = position - self.magnitude.ilog2();
        Self { magnitude: self.magnitude << shift, exponent: self.exponent - shift as i32, ..self }
    }

    fn times(self, other: Self) -> Self {
        Self {
            negative: self.negative != other.negative,
            magnitude: self.magnitude * other.magnitude,
            exponent: self.exponent + other.exponent,
        }
    }

    fn plus(self, other: Self, rounding: Rounding) -> Self {
        let mut sum = if other.magnitude == 0 {
            self
        } else if self.magnitude == 0 {
            other
        } else {
            let (a, b) = (self.with_top_at(124), other.with_top_at(124));
            let a_is_larger = (a.exponent, a.magnitude) > (b.exponent, b.magnitude);
            let (large, small) = if a_is_larger { (a, b) } else { (b, a) };
            let shift = (large.exponent - small.exponent).min(127);
            let kept = small.magnitude >> shift;
            let small = kept | u128::from(kept << shift != small.magnitude);
            let adds = a.negative == b.negative;
            let magnitude = if adds { large.magnitude + small } else { large.magnitude - small };
            Self { magnitude, ..large }
        };
        if sum.magnitude == 0 && self.negative != other.negative {
            sum.negative = rounding == Rounding::Down;
        }
        sum
    }
}

impl Format {
    /// The bits that a value takes in a register.
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Tf32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::E4m3 | Self::E5m2 => 8,
        }
    }

    #[inline]
    fn fraction_bits(self) -> u32 {
        match self {
            Self::F64 => 52,
            Self::F32 => 23,
            Self::Tf32 | Self::F16 => 10,
            Self::Bf16 => 7,
            Self::E4m3 => 3,
            Self::E5m2 => 2,
        }
    }

    #[inline]
    fn bias(self) -> i32 {
        match self {
            Self::F64 => 1023,
            Self::F32 | Self::Tf32 | Self::Bf16 => 127,
            Self::F16 | Self::E5m2 => 15,
            Self::E4m3 => 7,
        }
    }

    /// The unused bits below the fraction.
    #[inline]
    fn padding(self) -> u32 {
        if self == Self::Tf32 { 13 } else { 0 }
    }

    /// The first magnitude past the finite ones, without padding.
    #[inline]
    fn infinity(self) -> u64 {
        if self == Self::E4m3 { 0x7f } else { (2 * self.bias() as u64 + 1) << self.fraction_bits() }
    }

    #[inline]
    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that instructions produce.
    #[inline]
    pub fn nan(self) -> u64 {
        match self {
            Self::F64 => 0xfff8 << 48,
            _ => (self.sign_bit() - 1) >> self.padding() << self.padding(),
        }
    }

    pub fn max_finite(self) -> f64 {
        self.decode((self.infinity() - 1) << self.padding())
    }

    #[inline]
    pub fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << (self.fraction_bits() + self.padding())).contains(&(bits & (self.sign_bit() - 1)))
    }

    /// Replaces a subnormal by the zero of its sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        if self.is_subnormal(bits) { bits & self.sign_bit() } else { bits }
    }

    /// The value of the low bits of a register.
    #[inline(always)]
    pub fn decode(self, bits: u64) -> f64 {
        let single = |bits: u64| f64::from(f32::from_bits(bits as u32));
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => single(bits),
            Self::Tf32 => single(bits & !0x1fff),
            Self::Bf16 => single(bits << 16),
            Self::F16 => Self::F16.decode_narrow(bits),
            Self::E4m3 => Self::E4m3.decode_narrow(bits),
            Self::E5m2 => Self::E5m2.decode_narrow(bits),
        }
    }

    #[inline(always)]
    fn decode_narrow(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign_bit() - 1);
        let rescale = f64::from_bits(((2046 - self.bias()) as u64) << 52);
        let value = if magnitude < self.infinity() {
            f64::from_bits(magnitude << (52 - self.fraction_bits())) * rescale
        } else if magnitude == self.infinity() && self != Self::E4m3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        f64::from_bits(value.to_bits() | (bits & self.sign_bit()) << (64 - self.bits()))
    }

    #[inline(always)]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            Self::F32 if rounding == Rounding::NearestEven => (value as f32).to_bits().into(),
            _ if rounding == Rounding::NearestEven => self.nearest(value),
            _ if value.is_infinite() => self.assemble(value < 0.0, self.infinity()),
            _ => self.round(Exact::of(value), rounding),
        }
    }

    /// The usual rounding to a narrow format, done on the bits of the `f64`.
    #[inline(always)]
    fn nearest(self, value: f64) -> u64 {
        let (bits, dropped) = (value.abs().to_bits(), 52 - self.fraction_bits());
        let least_normal = ((1024 - self.bias()) as u64) << 52;
        let magnitude = if bits < least_normal {
            // The last place of this power of two is the format's least subnormal.
            let anchor = least_normal + (u64::from(dropped) << 52);
            (value.abs() + f64::from_bits(anchor)).to_bits() - anchor
        } else {
            let rebiased = bits - least_normal + (1 << 52);
            (rebiased + (1 << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped
        };
        self.assemble(value.is_sign_negative(), magnitude.min(self.infinity()))
    }

    #[inline]
    pub fn encode_integer(self, value: i128, rounding: Rounding) -> u64 {
        if value.unsigned_abs() <= 1 << 53 {
            return self.encode(value as i64 as f64, rounding);
        }
        let exact = Exact { negative: value < 0, magnitude: value.unsigned_abs(), exponent: 0 };
        self.round(exact, rounding)
    }

    pub fn fma(self, a: f64, b: f64, c: f64, rounding: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return self.encode(a.mul_add(b, c), rounding);
        }
        self.round(Exact::of(a).times(Exact::of(b)).plus(Exact::of(c), rounding), rounding)
    }

    pub fn add(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        self.fma(a, 1.0, b, rounding)
    }

    pub fn mul(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite()) {
            return self.encode(a * b, rounding);
        }
        self.round(Exact::of(a).times(Exact::of(b)), rounding)
    }

    pub fn div(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite()) || a == 0.0 || b == 0.0 {
            return self.encode(a / b, rounding);
        }
        let (a, b) = (Exact::of(a).with_top_at(124), Exact::of(b).with_top_at(52));
        let quotient = Exact {
            negative: a.negative != b.negative,
            magnitude: (a.magnitude / b.magnitude) | u128::from(a.magnitude % b.magnitude != 0),
            exponent: a.exponent - b.exponent,
        };
        self.round(quotient, rounding)
    }

    pub fn sqrt(self, a: f64, rounding: Rounding) -> u64 {
        if !a.is_finite() || a <= 0.0 {
            return self.encode(a.sqrt(), rounding);
        }
        let a = Exact::of(a).with_top_at(124);
        let a = if a.exponent % 2 == 0 { a } else { a.with_top_at(125) };
        let root = a.magnitude.isqrt();
        let magnitude = root | u128::from(root * root != a.magnitude);
        self.round(Exact { negative: false, magnitude, exponent: a.exponent / 2 }, rounding)
    }

    #[inline]
    fn assemble(self, negative: bool, magnitude: u64) -> u64 {
        magnitude << self.padding() | if negative { self.sign_bit() } else { 0 }
    }

    fn round(self, Exact { negative, magnitude, exponent }: Exact, rounding: Rounding) -> u64 {
        if magnitude == 0 {
            return self.assemble(negative, 0);
        }
        let least = 1 - self.bias();
        let binade = (magnitude.ilog2() as i32 + exponent).max(least);
        let shift = binade - self.fraction_bits() as i32 - exponent;
        let outward = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let significand = if shift <= 0 {
            (magnitude << -shift) as u64
        } else {
            let shift = shift.min(127);
            let (kept, half) = ((magnitude >> shift) as u64, 1 << (shift - 1));
            let lost = magnitude & ((1 << shift) - 1);
            kept + u64::from(match rounding {
                Rounding::NearestEven => lost + u128::from(kept & 1) > half,
                Rounding::NearestAway => lost >= half,
                _ => outward && lost != 0,
            })
        };
        // The leading one carries into the exponent field, as does a significand rounded up.
        let bits = (((binade - least) as u64) << self.fraction_bits()) + significand;
        let overflows =
            outward || matches!(rounding, Rounding::NearestEven | Rounding::NearestAway);
        self.assemble(negative, bits.min(self.infinity() - u64::from(!overflows)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_rounding_agrees_with_the_exact_one_around_every_tie() {
        for format in [Format::Tf32, Format::F16, Format::Bf16, Format::E4m3, Format::E5m2] {
            let value = |magnitude: u64| format.decode(magnitude << format.padding());
            for magnitude in 1..format.infinity() {
                let (below, at) = (value(magnitude - 1), value(magnitude));
                for centre in [at, (below + at) / 2.0, at + (at - below) / 2.0, 3.0 * at] {
                    for x in [centre.next_down(), centre, -centre, centre.next_up()] {
                        let exact = format.round(Exact::of(x), Rounding::NearestEven);
                        assert_eq!(format.nearest(x), exact, "{x:e} to {format:?}");
                    }
                }
            }
        }
    }
}
