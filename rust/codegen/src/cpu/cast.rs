//! Conversions. Floats narrower than `f32` go through it, by integer code unless the processor has
//! an instruction.
//!
//! A wider value first goes to `f32` rounded *to odd*: truncated, with the last bit set if anything
//! was lost. That never creates a tie, so the second rounding is the true one.

use tilecall_ir::{DType, Rounding};

use super::lower::{Lowering, kind_of};
use crate::llvm::simd::{Code, Kind, V};

const INFINITY: u32 = 0x7f80_0000;
const MAGNITUDE: u32 = 0x7fff_ffff;

/// A format that is narrower than `f32`.
struct Narrow {
    bits: u32,
    fraction: u32,
    bias: u32,
    /// The encoding of the largest finite value.
    largest: u32,
}

impl Narrow {
    fn of(dtype: DType) -> Self {
        let (fraction, bias, largest) = match dtype {
            DType::F8E4M3 => (3, 7, 0x7e),
            DType::F8E5M2 => (2, 15, 0x7b),
            DType::F16 => (10, 15, 0x7bff),
            _ => unreachable!("{dtype} is not converted by fields"),
        };
        Self { bits: dtype.bits(), fraction, bias, largest }
    }

    /// The distance between subnormal numbers.
    fn quantum(&self) -> f64 {
        0.5_f64.powi((self.bias + self.fraction - 1) as i32)
    }

    fn decode<'e>(&self, x: V<'e>, has_infinity: bool) -> V<'e> {
        let bits = x.resize(32, false);
        let sign_bit = 1_u32 << (self.bits - 1);
        let code = bits & (sign_bit - 1);
        let normal = (code << (23 - self.fraction)) + ((127 - self.bias) << 23);
        let subnormal = code.cast(Code::LLVMSIToFP, Kind::Float(32)) * self.quantum();
        let finite = code.below(1_u32 << self.fraction).select(subnormal.to_bits(), normal);
        let is_infinite = code.equals(if has_infinity { self.largest + 1 } else { 0 });
        let special = is_infinite.select(code.like(INFINITY), INFINITY | 1 << 22);
        let magnitude = code.above(self.largest).select(special, finite);
        (magnitude | (bits & sign_bit) << (32 - self.bits)).to_float()
    }

    /// The 8-bit formats saturate.
    fn encode<'e>(&self, x: V<'e>, rounding: Rounding) -> V<'e> {
        let (magnitude, dropped) = (x.to_bits() & MAGNITUDE, 23 - self.fraction);
        let rebiased = magnitude - ((127 - self.bias) << 23);
        let is_subnormal = magnitude.below((128 - self.bias) << 23);
        let quanta = is_subnormal.select(magnitude.to_float(), 0.0) * self.quantum().recip();
        let (normal, subnormal) = match rounding {
            Rounding::NearestEven => {
                // Adding 2^23 leaves the nearest integer in the low bits.
                (shifted_to_even(rebiased, dropped), (quanta + 8388608.0).to_bits() & 0xffff)
            }
            Rounding::TowardZero => {
                (rebiased >> dropped, quanta.cast(Code::LLVMFPToSI, Kind::Int(32)))
            }
        };
        let limit = match (self.bits, rounding) {
            (8, _) => magnitude.like(self.largest),
            (_, Rounding::NearestEven) => magnitude.like(self.largest + 1),
            _ => magnitude.equals(INFINITY).resize(32, false) + self.largest,
        };
        let code = is_subnormal.select(subnormal, normal).apply("umin", &[limit]);
        let signed = code | (x.to_bits() >> 31) << (self.bits - 1);
        (!x.is_nan()).select(signed, (1_u32 << (self.bits - 1)) - 1).resize(self.bits, false)
    }
}

fn shifted_to_even(bits: V<'_>, dropped: u32) -> V<'_> {
    (bits + ((1_u32 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped
}

/// From `f64` to the bits of an `f32`.
fn toward_zero(x: V<'_>) -> V<'_> {
    let nearest = x.refloat(32);
    let overshot = nearest.refloat(64).apply("fabs", &[]).above(x.apply("fabs", &[]));
    nearest.to_bits() - overshot.resize(32, false)
}

/// From `f64` to `f32`.
pub fn to_odd(x: V<'_>) -> V<'_> {
    let cut = toward_zero(x);
    let lost = cut.to_float().refloat(64).apply("fabs", &[]).below(x.apply("fabs", &[]));
    (cut | lost.resize(32, false)).to_float()
}

fn integer_to_float(x: V<'_>, signed: bool, bits: u32) -> V<'_> {
    x.cast(if signed { Code::LLVMSIToFP } else { Code::LLVMUIToFP }, Kind::Float(bits))
}

fn integer_to_odd(x: V<'_>, signed: bool) -> V<'_> {
    let exact = match x.bits() {
        ..=16 => return integer_to_float(x, signed, 32),
        32 => x,
        _ => {
            // What an `f64` has no room for is folded into one bit, in two's complement too.
            let is_small = if signed { (x + (1_u64 << 52)) >> 53 } else { x >> 53 }.equals(0);
            let sticky = (x & 0x7ff).differs(0).resize(64, false) << 11;
            is_small.select(x, x & !0x7ff_u64 | sticky)
        }
    };
    to_odd(integer_to_float(exact, signed, 64))
}

impl<'e> Lowering<'e> {
    /// A float of any type as an `f32` or an `f64`.
    pub fn widen(&self, x: V<'e>, from: DType) -> V<'e> {
        match from {
            DType::F32 | DType::F64 => x,
            DType::BF16 => (x.resize(32, false) << 16).to_float(),
            DType::F16 if self.machine.converts_halves => x.to_float().refloat(32),
            _ => Narrow::of(from).decode(x, from != DType::F8E4M3),
        }
    }

    /// Undoes [`Self::widen`].
    pub fn narrow(&self, x: V<'e>, to: DType, rounding: Rounding) -> V<'e> {
        let nearest = rounding == Rounding::NearestEven;
        match to {
            DType::F32 | DType::F64 => x,
            DType::BF16 => {
                let code =
                    if nearest { shifted_to_even(x.to_bits(), 16) } else { x.to_bits() >> 16 };
                (!x.is_nan()).select(code, 0x7fff).resize(16, false)
            }
            DType::F16 if nearest && self.machine.converts_halves => x.refloat(16).to_bits(),
            _ => Narrow::of(to).encode(x, rounding),
        }
    }

    pub fn convert(&self, x: V<'e>, from: DType, to: DType) -> V<'e> {
        self.cast(x, from, to, Rounding::NearestEven)
    }

    pub fn cast(&self, x: V<'e>, from: DType, to: DType, rounding: Rounding) -> V<'e> {
        if from == to {
            return x;
        }
        let is_half = matches!(to, DType::F16 | DType::BF16);
        let wide_bits = to.bits().max(32);
        if !from.is_float() {
            let wide = match to {
                DType::Bool => return x.differs(0),
                _ if to.is_int() => return x.resize(to.bits(), from.is_signed()),
                _ if is_half => integer_to_odd(x, from.is_signed()),
                _ => integer_to_float(x, from.is_signed(), wide_bits),
            };
            return self.narrow(wide, to, rounding);
        }
        let x = self.widen(x, from);
        let wide = match (from, to, rounding) {
            (_, DType::Bool, _) => return x.differs(0.0),
            _ if to.is_int() => {
                let name = if to.is_signed() { "fptosi.sat" } else { "fptoui.sat" };
                return self.e.intrinsic(name, &[self.e.zero(kind_of(to), x.lanes()), x], &[x]);
            }
            (DType::F64, DType::F32, Rounding::TowardZero) => toward_zero(x).to_float(),
            (DType::F64, ..) if is_half => to_odd(x),
            _ => x.refloat(wide_bits),
        };
        self.narrow(wide, to, rounding)
    }
}
