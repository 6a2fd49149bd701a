//! Elementwise operations: one dispatch on the operation and the type, then a plain loop.

// The macros apply one expression to every type, and for some a cast in it changes nothing.
#![allow(clippy::unnecessary_cast)]

use bytemuck::Pod;
use tilecall_ir::{BinaryOp, Comparison, DType, UnaryOp};

use crate::float::{Real, with_real};
use crate::lanes::{Lanes, with_int, with_type, with_width};

pub fn unary(out: &mut Lanes, op: UnaryOp, dtype: DType, x: &Lanes) {
    use DType::*;
    match op {
        UnaryOp::Not => with_width!(x.width(), T => out.map(x, |x: T| x ^ dtype.mask() as T)),
        UnaryOp::Abs if dtype.is_float() => {
            with_width!(x.width(), T => out.map(x, |x: T| x & (T::MAX >> 1)));
        }
        UnaryOp::Abs => with_type!(dtype, T => out.map(x, T::wrapping_abs);
            I8 => i8, I16 => i16, I32 => i32, I64 => i64),
        UnaryOp::Floor => with_real!(dtype, T => out.map(x, |x: T| T::down(x.up().floor()))),
        UnaryOp::Ceil => with_real!(dtype, T => out.map(x, |x: T| T::down(x.up().ceil()))),
        _ => with_type!(dtype, T => match op {
            UnaryOp::Sqrt | UnaryOp::SqrtExact => out.map(x, T::sqrt),
            UnaryOp::Rsqrt => out.map(x, |x: T| (1.0 / (x as f64).sqrt()) as T),
            UnaryOp::Exp => out.map(x, T::exp),
            UnaryOp::Exp2 => out.map(x, T::exp2),
            UnaryOp::Log => out.map(x, T::ln),
            UnaryOp::Log2 => out.map(x, T::log2),
            UnaryOp::Sin => out.map(x, T::sin),
            UnaryOp::Cos => out.map(x, T::cos),
            UnaryOp::Erf => out.map(x, libm::Libm::<T>::erf),
            UnaryOp::Not | UnaryOp::Abs | UnaryOp::Floor | UnaryOp::Ceil => unreachable!(),
        }; F32 => f32, F64 => f64),
    }
}

pub fn binary(out: &mut Lanes, op: BinaryOp, dtype: DType, a: &Lanes, b: &Lanes) {
    use BinaryOp::*;
    if dtype.is_float() {
        return float_binary(out, op, dtype, a, b);
    }
    match op {
        Add | Sub | Mul | MulHigh | And | Or | Xor | Shl => with_width!(a.width(), T => match op {
            Add => out.zip(a, b, T::wrapping_add),
            Sub => out.zip(a, b, T::wrapping_sub),
            Mul => out.zip(a, b, T::wrapping_mul),
            MulHigh => out.zip(a, b, |a: T, b: T| ((a as u128 * b as u128) >> T::BITS) as T),
            And => out.zip(a, b, |a: T, b: T| a & b),
            Or => out.zip(a, b, |a: T, b: T| a | b),
            Xor => out.zip(a, b, |a: T, b: T| a ^ b),
            _ => out.zip(a, b, |a: T, b: T| a.unbounded_shl(shift_amount(b as u64))),
        }),
        Div | Rem | Shr | Min | Max => with_int!(dtype, T => match op {
            Div => out.zip(a, b, |a: T, b: T| a.checked_div(b).unwrap_or(!0)),
            Rem => out.zip(a, b, |a: T, b: T| a.checked_rem(b).unwrap_or(0)),
            Shr => out.zip(a, b, |a: T, b: T| a.unbounded_shr(shift_amount(b as u64))),
            Min => out.zip(a, b, T::min),
            _ => out.zip(a, b, T::max),
        }),
        DivExact | MinNan | MaxNan => unreachable!("{op:?} takes floats"),
    }
}

fn shift_amount(amount: u64) -> u32 {
    amount.min(64) as u32
}

fn float_binary(out: &mut Lanes, op: BinaryOp, dtype: DType, a: &Lanes, b: &Lanes) {
    use BinaryOp::*;
    with_real!(dtype, T => {
        let below = |a: T, b: T| {
            (a.up() < b.up()) | ((a.up() == b.up()) & a.up().is_sign_negative())
        };
        let nan = |x: T| x.up().is_nan();
        match op {
            Add => out.zip(a, b, |a: T, b: T| T::down(a.up() + b.up())),
            Sub => out.zip(a, b, |a: T, b: T| T::down(a.up() - b.up())),
            Mul => out.zip(a, b, |a: T, b: T| T::down(a.up() * b.up())),
            Div | DivExact => out.zip(a, b, |a: T, b: T| T::down(a.up() / b.up())),
            Rem => out.zip(a, b, |a: T, b: T| T::down(a.up() % b.up())),
            Min => out.zip(a, b, |a, b| if below(a, b) | nan(b) { a } else { b }),
            Max => out.zip(a, b, |a, b| if below(b, a) | nan(b) { a } else { b }),
            MinNan => out.zip(a, b, |a, b| if below(a, b) | nan(a) { a } else { b }),
            MaxNan => out.zip(a, b, |a, b| if below(b, a) | nan(a) { a } else { b }),
            MulHigh | And | Or | Xor | Shl | Shr => unreachable!("{op:?} takes integers"),
        }
    });
}

pub fn compare(out: &mut Lanes, comparison: Comparison, dtype: DType, a: &Lanes, b: &Lanes) {
    if dtype.is_float() {
        with_real!(dtype, T => compare_by(out, comparison, a, b, T::up));
    } else {
        with_int!(dtype, T => compare_by(out, comparison, a, b, |x: T| x));
    }
}

fn compare_by<T: Pod, K: PartialOrd>(
    out: &mut Lanes,
    comparison: Comparison,
    a: &Lanes,
    b: &Lanes,
    key: impl Fn(T) -> K,
) {
    use Comparison::*;
    let (a, b) = if matches!(comparison, Gt | Ge) { (b, a) } else { (a, b) };
    match comparison {
        Eq | Ne => out.zip(a, b, |a, b| u8::from((key(a) == key(b)) == (comparison == Eq))),
        Lt | Gt => out.zip(a, b, |a, b| u8::from(key(a) < key(b))),
        Le | Ge => out.zip(a, b, |a, b| u8::from(key(a) <= key(b))),
    }
}

pub fn fma(out: &mut Lanes, dtype: DType, operands: [&Lanes; 3]) {
    with_real!(dtype, T => out.zip3(operands, T::fma));
}

pub fn select(out: &mut Lanes, condition: &Lanes, a: &Lanes, b: &Lanes) {
    if let &[only] = condition.slice::<u8>() {
        return out.copy(if only != 0 { a } else { b });
    }
    with_width!(a.width(), T => {
        out.zip3([condition, a, b], |on: u8, a: T, b: T| std::hint::select_unpredictable(on != 0, a, b));
    });
}

pub fn add_ptr(out: &mut Lanes, pointer: &Lanes, pointee: DType, offset: &Lanes, dtype: DType) {
    let shift = pointee.bytes().ilog2();
    with_int!(dtype, T => out.zip(pointer, offset, |pointer: u64, offset: T| {
        pointer.wrapping_add((offset as u64) << shift)
    }));
}
