//! Elementary functions on vectors of `f32`.
//!
//! Each reduces its argument to a short interval and applies a polynomial there. The coefficients,
//! lowest first, are Taylor's for sine and cosine, and otherwise weighted minimax fits whose own
//! error is below 0.3 ulp. `docs/cpu.md` states the bounds that result.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E};

use super::lower::Lowering;
use crate::llvm::simd::{Code, Kind, V};

/// `(e^r - 1 - r) / r²`, for `|r| <= ln(2) / 2`.
const EXP: [f64; 5] = [0.49999994, 0.16666521, 0.04166839, 0.008368736, 0.0013814558];
/// `(2^r - 1) / r`, for `|r| <= 1/2`.
const EXP2: [f64; 6] = [LN_2, 0.24022648, 0.055503324, 0.009618437, 0.0013398875, 0.0001535336];
/// `(ln(1 + f) - f) / f²`, for `1 + f` from `sqrt(1/2)` to `sqrt(2)`.
const LOG: [f64; 9] = [
    -0.49999988,
    0.33333325,
    -0.25001585,
    0.20001978,
    -0.16609024,
    0.14181761,
    -0.1324343,
    0.12904815,
    -0.07620988,
];
/// `(tanh(x) - x) / x³` in `x²`, for `|x| <= 0.625`.
const TANH: [f64; 5] = [-0.33333284, 0.13331491, -0.053743497, 0.020650579, -0.005717037];
/// `erf(x) / x - 1` in `x²`, for `|x| <= 1`.
const ERF: [f64; 7] =
    [0.12837917, -0.37612626, 0.112836, -0.026854444, 0.005189535, -0.0008020841, 7.889119e-5];
/// `ln(erfc(1 + t))`, for `t` from 0 to 3.
const LOG_ERFC: [f64; 7] =
    [-1.8496056, -2.6389656, -0.84313536, -0.04142458, 0.009749402, -0.0017136623, 0.00015424172];
const SINE: [f64; 4] = [-1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362880.0];
const COSINE: [f64; 6] = [1.0, -0.5, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40320.0, -1.0 / 3628800.0];

/// Leading parts short enough for their products with the integers in use to be exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const HALF_PI_HIGH: f64 = 1.5707963267341256;
const HALF_PI_LOW: f64 = 6.077100506506192e-11;
/// Sines of larger numbers need a longer reduction, which is left to Rust.
const SINE_LIMIT: f64 = 262144.0;

/// The arguments of an exponential below which it is 0, within which it is a normal number, and
/// above which it is infinite.
#[derive(Clone, Copy)]
struct Limits {
    vanishes: f64,
    normal: f64,
    overflows: f64,
}

fn polynomial<'e>(x: V<'e>, coefficients: &[f64]) -> V<'e> {
    let (&highest, rest) = coefficients.split_last().expect("a coefficient");
    rest.iter().rfold(x.like(highest), |sum, &coefficient| sum.mul_add(x, coefficient))
}

/// The integer nearest to `x * factor`: as a float, and in the low bits of an integer. Adding a
/// large number leaves no room for a fraction.
fn nearest(x: V<'_>, factor: f64) -> (V<'_>, V<'_>) {
    let large = x.like(1.5 * 2_f64.powi(if x.bits() == 32 { 23 } else { 52 }));
    let sum = x.mul_add(factor, large);
    (sum - large, sum.to_bits() - large.to_bits())
}

/// NaN passes through.
fn at_most(x: V<'_>, limit: f64) -> V<'_> {
    x.like(limit).less(x).select(x.like(limit), x)
}

/// `x` as `2^exponent * m`: the exponent, `m - 1`, and the rest of `ln(m)`.
fn split_logarithm(x: V<'_>) -> [V<'_>; 3] {
    let is_tiny = x.less(f64::from(f32::MIN_POSITIVE));
    let bits = is_tiny.select(x * 8388608.0, x).to_bits();
    let shift = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits()).binary(Code::LLVMAShr, 23);
    let f = (bits - (shift << 23)).to_float() - 1.0;
    let exponent = is_tiny.select(shift - 23, shift).cast(Code::LLVMSIToFP, Kind::Float(32));
    [exponent, f, f * f * polynomial(f, &LOG)]
}

fn with_logarithm_limits<'e>(x: V<'e>, usual: V<'e>) -> V<'e> {
    let not_positive = x.equals(0.0).select(x.like(f64::NEG_INFINITY), f64::NAN);
    x.greater(0.0).select(x.less(f64::INFINITY).select(usual, x), not_positive)
}

pub fn log(x: V<'_>) -> V<'_> {
    let [exponent, f, rest] = split_logarithm(x);
    let small = exponent.mul_add(LN_2 - LN_2_HIGH, rest) + f;
    with_logarithm_limits(x, exponent.mul_add(LN_2_HIGH, small))
}

pub fn log2(x: V<'_>) -> V<'_> {
    let [exponent, f, rest] = split_logarithm(x);
    with_logarithm_limits(x, f.mul_add(LOG2_E - 1.0, rest * LOG2_E) + f + exponent)
}

impl<'e> Lowering<'e> {
    pub fn exp(&mut self, x: V<'e>) -> V<'e> {
        self.power(x, Limits { vanishes: -104.0, normal: 87.0, overflows: 89.0 }, |x| {
            let (whole, bits) = nearest(x, LOG2_E);
            let r = whole.mul_add(LN_2_HIGH - LN_2, whole.mul_add(-LN_2_HIGH, x));
            [(r * r).mul_add(polynomial(r, &EXP), r) + 1.0, whole, bits]
        })
    }

    pub fn exp2(&mut self, x: V<'e>) -> V<'e> {
        self.power(x, Limits { vanishes: -151.0, normal: 125.0, overflows: 129.0 }, |x| {
            let (whole, bits) = nearest(x, 1.0);
            let r = x - whole;
            [r.mul_add(polynomial(r, &EXP2), 1.0), whole, bits]
        })
    }

    /// `split` gives the result as a number near 1 and a power of two, as [`Self::scaled`] takes them.
    fn power(&mut self, x: V<'e>, limits: Limits, split: impl Fn(V<'e>) -> [V<'e>; 3]) -> V<'e> {
        let mut any = |this: &mut Self| {
            let [near_one, whole, bits] = split(at_most(x, limits.overflows));
            vec![this.scaled(near_one, whole, bits, x.less(limits.vanishes))]
        };
        if self.machine.has_avx512 {
            return any(self)[0];
        }
        // Adding to the exponent gives the same bits in a third fewer instructions.
        let mut normal = |_: &mut Self| {
            let [near_one, _, bits] = split(x);
            vec![(near_one.to_bits() + (bits << 23)).to_float()]
        };
        let is_normal = x.apply("fabs", &[]).less(limits.normal).all().expect(true);
        self.either(is_normal, &mut normal, &mut any)[0]
    }

    /// `x * 2^whole`, or 0 where it `vanishes`. `bits` is `whole` as an integer.
    fn scaled(&self, x: V<'e>, whole: V<'e>, bits: V<'e>, vanishes: V<'e>) -> V<'e> {
        let (e, zero) = (self.e, x.like(0.0));
        if self.machine.has_avx512 && x.lanes() == 16 {
            const CURRENT_ROUNDING: u32 = 4;
            let args = [x, whole, x, e.int(16, u64::MAX), e.index(CURRENT_ROUNDING)];
            return vanishes.select(zero, e.intrinsic("x86.avx512.mask.scalef.ps.512", &[], &args));
        }
        // In two steps, since the power alone may be out of range. Underflow is slow, so what
        // vanishes is not multiplied down.
        let biased = bits + 2 * 127;
        let half = biased.binary(Code::LLVMLShr, 1);
        let [first, second] = [half, biased - half].map(|exponent| (exponent << 23).to_float());
        vanishes.select(zero, vanishes.select(zero, x) * first * second)
    }

    pub fn tanh(&mut self, x: V<'e>) -> V<'e> {
        let (size, square) = (x.apply("fabs", &[]), x * x);
        let near = (size * square).mul_add(polynomial(square, &TANH), size);
        let far = x.like(1.0) - x.like(2.0) / (self.exp(size + size) + 1.0);
        size.less(0.625).select(near, far).apply("copysign", &[x])
    }

    pub fn erf(&mut self, x: V<'e>) -> V<'e> {
        let size = x.apply("fabs", &[]);
        let near = size.mul_add(polynomial(x * x, &ERF), size);
        let far = x.like(1.0) - self.exp(polynomial(at_most(size, 4.0) - 1.0, &LOG_ERFC));
        size.less(1.0).select(near, far).apply("copysign", &[x])
    }

    /// Near a multiple of π/2 the reduction cancels nearly every bit, so it is done in `f64`.
    pub fn sine(&mut self, x: V<'e>, cosine: bool) -> V<'e> {
        let size = x.apply("fabs", &[]);
        let mut usual = |_: &mut Self| {
            let (turns, bits) = nearest(size.refloat(64), FRAC_2_PI);
            let r = turns.mul_add(-HALF_PI_LOW, turns.mul_add(-HALF_PI_HIGH, size.refloat(64)));
            let r = r.refloat(32);
            let quadrant = bits.resize(32, false) + u32::from(cosine);
            let sine = (r * r * r).mul_add(polynomial(r * r, &SINE), r);
            let magnitude = (quadrant & 1).equals(0).select(sine, polynomial(r * r, &COSINE));
            let sign = if cosine { quadrant << 30 } else { (quadrant << 30) ^ x.to_bits() };
            vec![(magnitude.to_bits() ^ (sign & (1_u32 << 31))).to_float()]
        };
        let name = if cosine { "cos" } else { "sin" };
        let is_large = size.greater(SINE_LIMIT).any().expect(false);
        self.either(is_large, &mut |this| vec![this.call_named(name, &[x])], &mut usual)[0]
    }
}
