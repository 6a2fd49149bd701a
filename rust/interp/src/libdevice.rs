//! The libdevice functions that the interpreter knows.
//!
//! A function on floats is written once, on `f64`. Its `f32` form rounds that result, and is
//! therefore at least as accurate as NVIDIA's. Subnormal numbers are not flushed.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use tilecall_ir::{DType, InstData, Kernel};

use crate::directed::Directed;
use crate::float::{float_bits, float_value};
use crate::lanes::{Lanes, with_width};

#[derive(Clone, Copy)]
pub struct Function {
    body: Body,
    operands: [DType; 3],
    result: DType,
}

#[derive(Clone, Copy)]
enum Body {
    /// Integer operands and results are converted to and from `f64`.
    One(fn(f64) -> f64),
    Two(fn(f64, f64) -> f64),
    Directed(Directed),
    /// On the operands' bits.
    Bits(usize, fn([u64; 3]) -> u64),
}

impl Function {
    /// The function that `inst` calls by this symbol, or else a name for what is missing.
    pub fn of(kernel: &Kernel, inst: &InstData, symbol: &str) -> Result<Self, String> {
        let values = inst.args.iter().chain(&inst.results);
        let dtypes = Vec::from_iter(values.map(|&value| kernel.ty(value).element.storage()));
        Self::find(symbol, &dtypes).ok_or_else(|| format!("the libdevice function `{symbol}`"))
    }

    /// `dtypes` lists the operands' types and then the result's.
    pub fn find(symbol: &str, dtypes: &[DType]) -> Option<Self> {
        let name = symbol.strip_prefix("__nv_")?;
        let (&result, given) = dtypes.split_last()?;
        let directed = || Directed::find(name).map(Body::Directed);
        let body = on_bits(name).or_else(|| conversion(name)).or_else(directed).or_else(|| {
            let name = name.strip_prefix("fast_").unwrap_or(name);
            math(name).or_else(|| math(name.strip_suffix('f')?))
        })?;
        let arity = match body {
            Body::One(_) => 1,
            Body::Two(_) => 2,
            Body::Directed(directed) => directed.arity(),
            Body::Bits(arity, _) => arity,
        };
        let operands = || std::array::from_fn(|at| given[at.min(arity - 1)]);
        (given.len() == arity).then(|| Self { body, operands: operands(), result })
    }

    pub(crate) fn apply(self, out: &mut Lanes, args: &[&Lanes]) {
        use DType::F32;
        if let (Body::One(f), [F32, ..], F32) = (self.body, self.operands, self.result) {
            return out.map(args[0], |x: f32| f(x.into()) as f32);
        }
        let len = args.iter().map(|arg| arg.len()).max().unwrap_or(1);
        with_width!(self.result.bytes(), T => out.fill(len, |lane| {
            let bits = [0, 1, 2].map(|at| args.get(at).map_or(0, |arg| arg.bits(lane)));
            (self.call(bits) & self.result.mask()) as T
        }));
    }

    /// Operands and result are bits, zero-extended.
    pub fn call(self, bits: [u64; 3]) -> u64 {
        let number = |at: usize| match self.operands[at] {
            dtype if dtype.is_float() => float_value(dtype, bits[at]),
            dtype => dtype.int_value(bits[at]) as f64,
        };
        let value = match self.body {
            Body::One(f) => f(number(0)),
            Body::Two(f) => f(number(0), number(1)),
            Body::Directed(directed) => directed.apply(number(0), number(1), self.result),
            Body::Bits(_, f) => return f(bits),
        };
        match self.result {
            DType::I32 => value as i32 as u64,
            DType::U32 => (value as u32).into(),
            DType::U64 => value as u64,
            dtype if dtype.is_float() => float_bits(dtype, value),
            _ => value as i64 as u64,
        }
    }
}

/// By the name of the `f64` form.
fn math(name: &str) -> Option<Body> {
    use Body::{One, Two};
    Some(match name {
        "acos" => One(libm::acos),
        "acosh" => One(libm::acosh),
        "asin" => One(libm::asin),
        "asinh" => One(libm::asinh),
        "atan" => One(libm::atan),
        "atan2" => Two(libm::atan2),
        "atanh" => One(libm::atanh),
        "cbrt" => One(libm::cbrt),
        "ceil" => One(libm::ceil),
        "copysign" => Two(libm::copysign),
        "cos" => One(libm::cos),
        "cosh" => One(libm::cosh),
        "cospi" => One(|x| sin_pi(0.5 - libm::remainder(x, 2.0).abs())),
        "erf" => One(libm::erf),
        "erfc" => One(libm::erfc),
        "erfcinv" => One(erfc_inverse),
        "erfinv" => One(erf_inverse),
        "exp" => One(libm::exp),
        "exp10" => One(libm::exp10),
        "exp2" => One(libm::exp2),
        "expm1" => One(libm::expm1),
        "fabs" => One(libm::fabs),
        "fdim" => Two(libm::fdim),
        "finite" | "isfinited" => One(|x| x.is_finite().into()),
        "floor" => One(libm::floor),
        "fmax" => Two(libm::fmax),
        "fmin" => Two(libm::fmin),
        "fmod" => Two(libm::fmod),
        "hypot" => Two(libm::hypot),
        "ilogb" => One(|x| libm::ilogb(x).into()),
        "isinf" | "isinfd" => One(|x| x.is_infinite().into()),
        "isnan" | "isnand" => One(|x| x.is_nan().into()),
        "j0" => One(libm::j0),
        "j1" => One(libm::j1),
        "jn" => Two(|n, x| libm::jn(n as i32, x)),
        "ldexp" | "scalbn" => Two(|x, n| libm::scalbn(x, n as i32)),
        "lgamma" => One(libm::lgamma),
        "log" => One(libm::log),
        "log10" => One(libm::log10),
        "log1p" => One(libm::log1p),
        "log2" => One(libm::log2),
        "normcdf" => One(|x| 0.5 * libm::erfc(-x / SQRT_2)),
        "normcdfinv" => One(|p| -SQRT_2 * erfc_inverse(2.0 * p)),
        "pow" | "powi" => Two(libm::pow),
        "rcbrt" => One(|x| 1.0 / libm::cbrt(x)),
        "remainder" => Two(libm::remainder),
        "rhypot" => Two(|x, y| 1.0 / libm::hypot(x, y)),
        "rint" | "nearbyint" | "llrint" => One(f64::round_ties_even),
        "round" | "llround" => One(libm::round),
        "rsqrt" | "frsqrt_rn" => One(|x| 1.0 / x.sqrt()),
        "saturate" => One(|x| if x > 0.0 { x.min(1.0) } else { 0.0 }),
        "signbit" | "signbitd" => One(|x| x.is_sign_negative().into()),
        "sin" => One(libm::sin),
        "sinh" => One(libm::sinh),
        "sinpi" => One(sin_pi),
        "sqrt" | "fsqrt_rn" | "dsqrt_rn" => One(f64::sqrt),
        "tan" => One(libm::tan),
        "tanh" => One(libm::tanh),
        "tgamma" => One(libm::tgamma),
        "trunc" => One(libm::trunc),
        "y0" => One(libm::y0),
        "y1" => One(libm::y1),
        "yn" => Two(|n, x| libm::yn(n as i32, x)),
        "fadd_rn" | "dadd_rn" => Two(|a, b| a + b),
        "fsub_rn" | "dsub_rn" => Two(|a, b| a - b),
        "fmul_rn" | "dmul_rn" => Two(|a, b| a * b),
        "fdiv_rn" | "ddiv_rn" | "fdivide" => Two(|a, b| a / b),
        "frcp_rn" | "drcp_rn" => One(f64::recip),
        "double2float_rn" | "int2float_rn" | "uint2float_rn" => One(|x| x),
        "int2double_rn" | "uint2double_rn" | "ll2double_rn" | "ull2double_rn" => One(|x| x),
        _ => return None,
    })
}

/// Such as `float2int_rd`.
fn conversion(name: &str) -> Option<Body> {
    let rest = name.strip_prefix("float2").or_else(|| name.strip_prefix("double2"))?;
    let ("int" | "uint" | "ll" | "ull", rounding) = rest.split_once('_')? else { return None };
    Some(Body::One(match rounding {
        "rn" => f64::round_ties_even,
        "rz" => f64::trunc,
        "rd" => f64::floor,
        "ru" => f64::ceil,
        _ => return None,
    }))
}

fn on_bits(name: &str) -> Option<Body> {
    use Body::Bits;
    fn single(bits: u64) -> f32 {
        f32::from_bits(bits as u32)
    }
    Some(match name {
        "abs" => Bits(1, |[x, ..]| (x as i32).unsigned_abs().into()),
        "llabs" => Bits(1, |[x, ..]| (x as i64).unsigned_abs()),
        "brev" => Bits(1, |[x, ..]| (x as u32).reverse_bits().into()),
        "brevll" => Bits(1, |[x, ..]| x.reverse_bits()),
        "clz" => Bits(1, |[x, ..]| (x as u32).leading_zeros().into()),
        "clzll" => Bits(1, |[x, ..]| x.leading_zeros().into()),
        "ffs" | "ffsll" => Bits(1, |[x, ..]| ((x.trailing_zeros() + 1) % 65).into()),
        "popc" | "popcll" => Bits(1, |[x, ..]| x.count_ones().into()),
        "mulhi" => Bits(2, |[a, b, _]| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u64),
        "umulhi" => Bits(2, |[a, b, _]| a.wrapping_mul(b) >> 32),
        "mul64hi" => {
            Bits(2, |[a, b, _]| ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64)
        }
        "umul64hi" => Bits(2, |[a, b, _]| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        "float_as_int" | "float_as_uint" | "int_as_float" | "uint_as_float"
        | "double_as_longlong" | "longlong_as_double" | "double2loint" => Bits(1, |[x, ..]| x),
        "double2hiint" => Bits(1, |[x, ..]| x >> 32),
        "hiloint2double" => Bits(2, |[high, low, _]| (high << 32) | low),
        "ll2float_rn" => Bits(1, |[x, ..]| (x as i64 as f32).to_bits().into()),
        "ull2float_rn" => Bits(1, |[x, ..]| (x as f32).to_bits().into()),
        "nextafterf" => {
            Bits(2, |[a, b, _]| libm::nextafterf(single(a), single(b)).to_bits().into())
        }
        "nextafter" => {
            Bits(2, |[a, b, _]| libm::nextafter(f64::from_bits(a), f64::from_bits(b)).to_bits())
        }
        "fmaf" | "fmaf_rn" => {
            Bits(3, |[a, b, c]| single(a).mul_add(single(b), single(c)).to_bits().into())
        }
        "fma" | "fma_rn" => Bits(3, |bits| {
            let [a, b, c] = bits.map(f64::from_bits);
            a.mul_add(b, c).to_bits()
        }),
        _ => return None,
    })
}

/// The argument is reduced exactly, so integers give zero.
fn sin_pi(x: f64) -> f64 {
    let turn = libm::remainder(x, 2.0);
    let sine = libm::sin(PI * turn.abs().min(1.0 - turn.abs()));
    sine.copysign(if sine == 0.0 { x } else { turn })
}

fn erf_inverse(y: f64) -> f64 {
    if y.abs() > 0.5 {
        return erfc_inverse(1.0 - y.abs()).copysign(y);
    }
    let newton = |x: f64, _| x - (libm::erf(x) - y) / (FRAC_2_SQRT_PI * libm::exp(-x * x));
    (0..6).fold(y / FRAC_2_SQRT_PI, newton).copysign(y)
}

fn erfc_inverse(y: f64) -> f64 {
    match y {
        0.0 => f64::INFINITY,
        0.5..=1.5 => erf_inverse(1.0 - y),
        1.5..=2.0 => -erfc_inverse(2.0 - y),
        0.0..0.5 => {
            // Newton's method on the logarithm, which is nearly a parabola. It starts above the
            // root, because erfc(x) < exp(-x²), but not where erfc underflows.
            let newton = |x: f64, _| {
                let tail = libm::erfc(x);
                x + libm::log(tail / y) * tail / (FRAC_2_SQRT_PI * libm::exp(-x * x))
            };
            (0..8).fold((-libm::log(y)).sqrt().min(27.2), newton)
        }
        _ => f64::NAN,
    }
}
