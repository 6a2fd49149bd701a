//! The float formats, and how to reach the narrow ones with a single rounding.
//!
//! Rounding twice can differ from rounding once: the first step may land on a tie of the second.
//! So a wide value is first rounded *to odd* (truncated, with the last bit set if anything was
//! lost). With two spare bits that never creates a tie, and the second rounding is the true one.

use bytemuck::Pod;
use half::{bf16, f16};
use tilecall_ir::{DType, Rounding};

/// Runs `$body` with `$T` as the [`Real`] of a `DType`.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use tilecall_ir::DType::*;
        $crate::lanes::with_type!($dtype, $T => $body;
            F16 => half::f16, BF16 => half::bf16, F32 => f32, F64 => f64)
    }};
}

pub(crate) use with_real;

/// A float that has arithmetic. `f32` has over twice the digits of the 16-bit formats, so their
/// sums and products come out correctly rounded when they are computed in it.
pub trait Real: Pod {
    type Wide;

    fn up(self) -> Self::Wide;
    fn down(wide: Self::Wide) -> Self;
    fn fma(a: Self, b: Self, c: Self) -> Self;
}

macro_rules! real {
    (native $type:ty) => {
        impl Real for $type {
            type Wide = Self;

            #[inline]
            fn up(self) -> Self {
                self
            }

            #[inline]
            fn down(wide: Self) -> Self {
                wide
            }

            fn fma(a: Self, b: Self, c: Self) -> Self {
                a.mul_add(b, c)
            }
        }
    };
    (narrow $type:ty) => {
        impl Real for $type {
            type Wide = f32;

            #[inline]
            fn up(self) -> f32 {
                self.to_f32()
            }

            #[inline]
            fn down(wide: f32) -> Self {
                Self::from_f32(wide)
            }

            fn fma(a: Self, b: Self, c: Self) -> Self {
                let exact_product = a.to_f64() * b.to_f64();
                Self::from_f32(f32_to_odd(sum_to_odd(exact_product, c.to_f64())))
            }
        }
    };
}

real!(native f32);
real!(native f64);
real!(narrow f16);
real!(narrow bf16);

fn sum_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    // Knuth's TwoSum.
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    if !sum.is_finite() || error == 0.0 {
        return sum;
    }
    let rounded_away = (error < 0.0) != (sum < 0.0);
    f64::from_bits((sum.to_bits() - u64::from(rounded_away)) | 1)
}

pub fn f32_toward_zero(x: f64) -> f32 {
    let nearest = x as f32;
    f32::from_bits(nearest.to_bits() - u32::from(f64::from(nearest).abs() > x.abs()))
}

pub fn f32_to_odd(x: f64) -> f32 {
    let cut = f32_toward_zero(x);
    f32::from_bits(cut.to_bits() | u32::from(f64::from(cut).abs() < x.abs()))
}

pub fn integer_to_odd(negative: bool, magnitude: u64) -> f32 {
    let lost = (u64::BITS - magnitude.leading_zeros()).saturating_sub(f32::MANTISSA_DIGITS);
    let sticky = u64::from(magnitude & ((1 << lost) - 1) != 0);
    let odd = (((magnitude >> lost) | sticky) << lost) as f32;
    if negative { -odd } else { odd }
}

/// A format that is narrower than `f32`.
#[derive(Clone, Copy)]
pub struct Narrow {
    bits: u32,
    fraction: u32,
    /// The encoding of the largest finite value.
    largest: u32,
    has_infinity: bool,
}

impl Narrow {
    pub fn of(dtype: DType) -> Self {
        let (fraction, largest) = match dtype {
            DType::F8E4M3 => (3, 0x7e),
            DType::F8E5M2 => (2, 0x7b),
            DType::F16 => (10, 0x7bff),
            DType::BF16 => (7, 0x7f7f),
            _ => unreachable!("{dtype} is not a narrow float"),
        };
        Self { bits: dtype.bits(), fraction, largest, has_infinity: dtype != DType::F8E4M3 }
    }

    fn sign_bit(self) -> u32 {
        1 << (self.bits - 1)
    }

    fn bias(self) -> i32 {
        (1 << (self.bits - self.fraction - 2)) - 1
    }

    pub fn decode(self, bits: u32) -> f32 {
        let code = bits & (self.sign_bit() - 1);
        let magnitude = if code <= self.largest {
            let exponent = (code >> self.fraction).max(1);
            let significand = code - ((exponent - 1) << self.fraction);
            let scale = exponent as i32 - self.bias() - self.fraction as i32;
            (f64::from(significand) * f64::from_bits(((scale + 1023) as u64) << 52)) as f32
        } else if self.has_infinity && code == self.largest + 1 {
            f32::INFINITY
        } else {
            f32::NAN
        };
        if bits & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    /// The 8-bit formats saturate.
    pub fn encode(self, x: f32, rounding: Rounding) -> u32 {
        if x.is_nan() {
            return self.sign_bit() - 1;
        }
        let magnitude = x.abs().to_bits();
        let source_exponent = (magnitude >> 23).max(1);
        let significand = u64::from(magnitude - ((source_exponent - 1) << 23));
        let exponent = source_exponent as i32 - 127 + self.bias();
        let dropped = (23 - self.fraction + (1 - exponent).max(0) as u32).min(32);
        let increment = match rounding {
            Rounding::NearestEven => (1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1),
            Rounding::TowardZero => 0,
        };
        // The significand's leading one, and any carry, add to the exponent field.
        let kept = ((significand + increment) >> dropped) as u32;
        let code = ((exponent.max(1) as u32 - 1) << self.fraction) + kept;
        let overflows = self.bits > 8 && (rounding == Rounding::NearestEven || x.is_infinite());
        let sign = if x.is_sign_negative() { self.sign_bit() } else { 0 };
        sign | code.min(self.largest + u32::from(overflows))
    }
}

/// The number that `bits` stand for in a float type.
pub fn float_value(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F64 => f64::from_bits(bits),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => Narrow::of(dtype).decode(bits as u32).into(),
    }
}

/// The bits that a cast of `value` to a float type gives.
pub fn float_bits(dtype: DType, value: f64) -> u64 {
    let single = match dtype {
        DType::F64 => return value.to_bits(),
        DType::F32 => return (value as f32).to_bits().into(),
        DType::F16 | DType::BF16 => f32_to_odd(value),
        _ => value as f32,
    };
    Narrow::of(dtype).encode(single, Rounding::NearestEven).into()
}
