//! The partial derivatives of the elementwise operations, which both modes multiply by.
//!
//! Where a function has a corner, the choice is JAX's: tied operands of a maximum share equally, and
//! `abs` rises at zero.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI, TAU};

use rustc_hash::FxHashSet;
use tilecall_ir::Comparison::{Eq, Ge, Gt, Lt};
use tilecall_ir::UnaryOp::{Abs, Cos, Exp, Log, Rsqrt, Sin};
use tilecall_ir::{BinaryOp, InstData, Kernel, Op, UnaryOp, Value};

use crate::Result;
use crate::draft::{Draft, wide_type};
use crate::formula::Formula;
use crate::launch::Subject;
use crate::plan::Refusal;
use crate::structure::is_float;

/// An elementwise instruction, with the draft's values for its operands and its result.
pub(crate) struct Elementwise<'a> {
    pub subject: &'a Subject<'a>,
    pub inst: &'a InstData,
    pub operands: &'a [Value],
    pub result: Value,
    pub direction: Direction<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction<'a> {
    Forward,
    /// With the results that are known to be finite.
    Reverse(&'a FxHashSet<Value>),
}

impl Elementwise<'_> {
    /// Multiplies a derivative by the result's slope along one operand.
    pub fn scale(&self, out: &mut Draft, position: usize, derivative: Value) -> Result<Value> {
        let Self { subject, inst, operands, result, direction } = *self;
        if let (Op::Select, &[condition, ..]) = (&inst.op, operands) {
            return Ok(match position {
                1 => out.only_where(condition, derivative),
                _ => out.except_where(condition, derivative),
            });
        }
        let Some(slope) = slope(&inst.op, position) else {
            let name = match &inst.op {
                Op::Libdevice(symbol) => symbol.trim_start_matches("__nv_").to_owned(),
                other => other.to_string(),
            };
            return Err(Refusal::at(&subject.kernel, inst, format!("`{name}` has no derivative")));
        };
        let is_finite = match slope {
            Formula::Number(1.0) => return Ok(derivative),
            Formula::Number(_) => true,
            _ if self.has_finite_slope(position) => true,
            Formula::Operand(at) => {
                subject.number(inst.args[at]).is_some_and(|it| it.is_finite() && it != 0.0)
            }
            _ if subject.has_steep_padding => false,
            _ => matches!(direction, Direction::Reverse(finite) if finite.contains(&inst.result())),
        };
        let ty = wide_type(out.ty(derivative));
        let factor = slope.emit(out, operands, result, &ty);
        if let Some(has_scores) = self.rows_with_scores(out) {
            let factor = out.only_where(has_scores, factor);
            return Ok(out.mul(derivative, factor));
        }
        Ok(match (direction, slope) {
            _ if is_finite => out.mul(derivative, factor),
            // A lane that is masked off may have an infinite tangent, which a later slope cancels.
            (Direction::Forward, _) | (_, Formula::When(..)) => {
                out.mul_absorbing(derivative, factor)
            }
            _ if subject.has_steep_padding => out.mul_absorbing(derivative, factor),
            // Its adjoint is zero.
            (Direction::Reverse(_), _) => {
                let is_zero = out.is(Eq, derivative, 0);
                out.mul_unless(is_zero, derivative, factor)
            }
        })
    }

    /// Whether an adjoint needs no guard in a product or a quotient. Guards would be most of a norm's
    /// backward kernel.
    fn has_finite_slope(&self, position: usize) -> bool {
        let Self { subject, inst, direction: Direction::Reverse(bounded), .. } = *self else {
            return false;
        };
        match inst.op {
            _ if subject.drops_lanes || subject.has_steep_padding => false,
            Op::Binary(BinaryOp::Mul) => subject.is_finite(inst.sides()[1 - position], bounded),
            Op::Binary(BinaryOp::Div | BinaryOp::DivExact) => {
                subject.is_finite(inst.result(), bounded)
            }
            _ => false,
        }
    }

    /// For the exponential or the division of a softmax, the only rows where its slopes are finite.
    /// One test for each row is then guard enough for the adjoints.
    fn rows_with_scores(&self, out: &mut Draft) -> Option<Value> {
        let Self { subject, inst, operands, direction: Direction::Reverse(_), .. } = *self else {
            return None;
        };
        match (&inst.op, operands) {
            _ if subject.drops_lanes || subject.has_steep_padding => None,
            (Op::Unary(Exp | UnaryOp::Exp2), &[difference]) if subject.is_weight(inst.result()) => {
                let is_difference = |it: &&InstData| it.op == Op::Binary(BinaryOp::Sub);
                let [_, maximum] = out.kernel.producer(difference).filter(is_difference)?.sides();
                let lowest = out.float_like(maximum, f64::NEG_INFINITY);
                Some(out.compare(Gt, maximum, lowest))
            }
            (Op::Binary(BinaryOp::Div | BinaryOp::DivExact), &[_, sum])
                if subject.normalises_weights(inst) =>
            {
                Some(out.is(Gt, sum, 0))
            }
            _ => None,
        }
    }
}

/// Whether a libdevice function is constant between its jumps.
pub(crate) fn is_step_function(kernel: &Kernel, inst: &InstData, symbol: &str) -> bool {
    const STEPS: [&str; 7] = ["ceil", "floor", "logb", "nearbyint", "rint", "round", "trunc"];
    let shows_bits =
        symbol.contains("_as_") || symbol.ends_with("hiint") || symbol.ends_with("loint");
    match is_float(kernel, inst.result()) {
        true => names(symbol).any(|name| STEPS.contains(&name)),
        false => !shows_bits && inst.args.iter().all(|&arg| is_float(kernel, arg)),
    }
}

/// The names that the `f64` form of a function may have, without a rounding mode.
pub(crate) fn names(symbol: &str) -> impl Iterator<Item = &str> {
    let name = symbol.trim_start_matches("__nv_").trim_start_matches("fast_");
    let modes = ["_rn", "_rz", "_rd", "_ru"];
    let name = modes.iter().find_map(|mode| name.strip_suffix(mode)).unwrap_or(name);
    std::iter::once(name).chain(name.strip_suffix('f'))
}

fn x() -> Formula {
    Formula::Operand(0)
}

/// The second operand.
fn w() -> Formula {
    Formula::Operand(1)
}

fn y() -> Formula {
    Formula::Result
}

fn call<const N: usize>(name: &'static str, args: [Formula; N]) -> Formula {
    Formula::Call(name, args.into())
}

fn slope(op: &Op, position: usize) -> Option<Formula> {
    use BinaryOp::*;
    let name = match op {
        Op::Cast(_) | Op::Bitcast | Op::Hint(..) => return Some(1.0.into()),
        Op::Libdevice(symbol) => return names(symbol).find_map(|name| by_name(name, position)),
        Op::Fma => "fma",
        Op::Binary(Add) => "fadd",
        Op::Binary(Sub) => "fsub",
        Op::Binary(Mul) => "fmul",
        Op::Binary(Div | DivExact) => "fdiv",
        Op::Binary(Rem) => "fmod",
        Op::Binary(Min | Max | MinNan | MaxNan) => "fmax",
        Op::Unary(Abs) => "fabs",
        Op::Unary(UnaryOp::Sqrt | UnaryOp::SqrtExact) => "sqrt",
        Op::Unary(Rsqrt) => "rsqrt",
        Op::Unary(Exp) => "exp",
        Op::Unary(UnaryOp::Exp2) => "exp2",
        Op::Unary(Log) => "log",
        Op::Unary(UnaryOp::Log2) => "log2",
        Op::Unary(Sin) => "sin",
        Op::Unary(Cos) => "cos",
        Op::Unary(UnaryOp::Erf) => "erf",
        _ => return None,
    };
    by_name(name, position)
}

fn by_name(name: &str, position: usize) -> Option<Formula> {
    let own = || Formula::Operand(position);
    let other = || Formula::Operand(1 - position);
    let sign = |it: Formula| it.when(Ge, 0.0, 1.0, -1.0);
    let gaussian = || FRAC_2_SQRT_PI * (-x().squared()).apply(Exp);
    Some(match (name, position) {
        ("fadd" | "dadd" | "double2float", _) | ("fma", 2) => 1.0.into(),
        ("fsub" | "dsub" | "fmod" | "remainder" | "nextafter", 0) => 1.0.into(),
        ("fsub" | "dsub", 1) => (-1.0).into(),
        ("fmul" | "dmul" | "fma", _) => other(),
        ("fdiv" | "ddiv" | "fdivide", 0) => 1.0 / w(),
        ("fdiv" | "ddiv" | "fdivide", 1) => -y() * (1.0 / w()),
        ("fmod" | "remainder", 1) => ((y() - x()) / w() + 0.5).apply(UnaryOp::Floor),
        ("frcp" | "drcp" | "rcp64h", _) => -y().squared(),
        ("fmax" | "fmin", _) => own().when(Eq, y(), other().when(Eq, y(), 0.5, 1.0), 0.0),
        ("fdim", _) => x().when(Gt, w(), [1.0, -1.0][position], 0.0),
        ("fabs", _) => sign(x()),
        ("copysign", 0) => sign(x()) * call("copysign", [1.0.into(), w()]),
        ("copysign" | "nextafter", 1) => 0.0.into(),
        ("saturate", _) => x().when(Gt, 0.0, x().when(Lt, 1.0, 1.0, 0.0), 0.0),
        ("ldexp" | "scalbn", 0) => call("ldexp", [1.0.into(), w().integer()]),

        ("sqrt" | "fsqrt" | "dsqrt", _) => 0.5 / y(),
        ("rsqrt" | "frsqrt", _) => -0.5 * y() / x(),
        ("cbrt", _) => 1.0 / (3.0 * y().squared()),
        ("rcbrt", _) => y() / (-3.0 * x()),
        ("pow", 0) => w().when(Eq, 0.0, 0.0, w() * call("pow", [x(), w() - 1.0])),
        ("pow", 1) => x().when(Eq, 0.0, 0.0, y() * x().apply(Log)),
        ("powi", 0) => w().when(Eq, 0.0, 0.0, w() * call("powi", [x(), (w() - 1.0).integer()])),
        ("hypot" | "norm3d" | "norm4d", _) => y().when(Eq, 0.0, 0.0, own() / y()),
        ("rhypot" | "rnorm3d" | "rnorm4d", _) => -own() * y() * y().squared(),

        ("exp", _) => y(),
        ("exp2", _) => y() * LN_2,
        ("exp10", _) => y() * LN_10,
        ("expm1", _) => x().apply(Exp),
        ("log", _) => 1.0 / x(),
        ("log2", _) => 1.0 / (x() * LN_2),
        ("log10", _) => 1.0 / (x() * LN_10),
        ("log1p", _) => 1.0 / (x() + 1.0),

        ("sin", _) => x().apply(Cos),
        ("cos", _) => -x().apply(Sin),
        ("tan", _) => 1.0 + y().squared(),
        ("sinpi", _) => PI * call("cospi", [x()]),
        ("cospi", _) => -PI * call("sinpi", [x()]),
        ("asin", _) => ((1.0 - x()) * (1.0 + x())).apply(Rsqrt),
        ("acos", _) => -((1.0 - x()) * (1.0 + x())).apply(Rsqrt),
        ("atan", _) => 1.0 / (1.0 + x().squared()),
        ("atan2", _) => [1.0, -1.0][position] * other() / (x().squared() + w().squared()),
        ("sinh", _) => call("cosh", [x()]),
        ("cosh", _) => call("sinh", [x()]),
        ("tanh", _) => (1.0 - y()) * (1.0 + y()),
        ("asinh", _) => call("rhypot", [x(), 1.0.into()]),
        ("acosh", _) => (x() - 1.0).apply(Rsqrt) * (x() + 1.0).apply(Rsqrt),
        ("atanh", _) => 1.0 / ((1.0 - x()) * (1.0 + x())),

        ("erf", _) => gaussian(),
        ("erfc", _) => -gaussian(),
        ("erfcx", _) => scaled_erfc_slope(),
        ("erfinv", _) => y().squared().apply(Exp) / FRAC_2_SQRT_PI,
        ("erfcinv", _) => y().squared().apply(Exp) / -FRAC_2_SQRT_PI,
        ("normcdf", _) => (-0.5 * x().squared()).apply(Exp) / TAU.sqrt(),
        ("normcdfinv", _) => (0.5 * y().squared()).apply(Exp) * TAU.sqrt(),
        ("lgamma", _) => digamma(),
        ("tgamma", _) => y() * digamma(),

        ("j0", _) => -call("j1", [x()]),
        ("y0", _) => -call("y1", [x()]),
        ("j1", _) => x().when(Eq, 0.0, 0.5, call("j0", [x()]) - y() / x()),
        ("y1", _) => call("y0", [x()]) - y() / x(),
        ("jn", 1) => {
            let away = x() / w() * y() - call("jn", [(x() + 1.0).integer(), w()]);
            w().when(Eq, 0.0, x().when(Eq, 1.0, 0.5, 0.0), away)
        }
        ("yn", 1) => x() / w() * y() - call("yn", [(x() + 1.0).integer(), w()]),
        ("cyl_bessel_i0", _) => call("cyl_bessel_i1", [x()]),
        ("cyl_bessel_i1", _) => x().when(Eq, 0.0, 0.5, call("cyl_bessel_i0", [x()]) - y() / x()),
        _ => return None,
    })
}

/// A polynomial, with its highest coefficient first.
fn polynomial(at: &Formula, coefficients: &[f64]) -> Formula {
    let highest = Formula::Number(coefficients[0]);
    coefficients[1..].iter().fold(highest, |sum, &coefficient| sum * at.clone() + coefficient)
}

/// `2 x y - 2 / √π` cancels for a large `x`, where the asymptotic series takes over.
fn scaled_erfc_slope() -> Formula {
    let small = 0.5 / x().squared();
    let terms = [2_027_025.0, -135_135.0, 10_395.0, -945.0, 105.0, -15.0, 3.0, -1.0, 0.0];
    let series = FRAC_2_SQRT_PI * polynomial(&small, &terms);
    x().when(Gt, 15.0, series, 2.0 * x() * y() - FRAC_2_SQRT_PI)
}

/// The recurrence moves the operand past 10, where the asymptotic series is good to 1e-13. Operands
/// below a half are reflected first.
fn digamma() -> Formula {
    let positive = || x().when(Lt, 0.5, 1.0 - x(), x());
    let far = || positive() + 10.0;
    let terms = [-1.0 / 132.0, 1.0 / 240.0, -1.0 / 252.0, 1.0 / 120.0, -1.0 / 12.0, 0.0];
    let series = far().apply(Log) - 0.5 / far() + polynomial(&(1.0 / far().squared()), &terms);
    let near = (0..10).fold(series, |sum, step| sum - 1.0 / (positive() + f64::from(step)));
    near - x().when(Lt, 0.5, PI * call("cospi", [x()]) / call("sinpi", [x()]), 0.0)
}
