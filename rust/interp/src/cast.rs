//! Conversions. A number is first widened, exactly, to one of four types, and then rounded.

// The macros cast between every pair of types, a type and itself included.
#![allow(clippy::unnecessary_cast)]

use half::{bf16, f16};
use tilecall_ir::{DType, Rounding};

use crate::float::{Narrow, f32_to_odd, f32_toward_zero, integer_to_odd};
use crate::lanes::{Lanes, with_int, with_type};

pub fn cast(
    out: &mut Lanes,
    x: &Lanes,
    (from, to): (DType, DType),
    rounding: Rounding,
    scratch: &mut Lanes,
) {
    let wide = match from {
        DType::U64 | DType::F64 => from,
        _ if from.is_float() => DType::F32,
        _ => DType::I64,
    };
    if from == wide {
        narrow(out, x, wide, to, rounding);
    } else if to == wide {
        widen(out, x, from);
    } else {
        widen(scratch, x, from);
        narrow(out, scratch, wide, to, rounding);
    }
}

/// To `i64` or `f32`.
pub fn widen(out: &mut Lanes, x: &Lanes, from: DType) {
    match from {
        DType::F32 => out.copy(x),
        DType::F16 => out.map(x, f16::to_f32),
        DType::BF16 => out.map(x, bf16::to_f32),
        DType::F8E4M3 | DType::F8E5M2 => {
            let format = Narrow::of(from);
            out.map(x, |bits: u8| format.decode(bits.into()));
        }
        _ => with_int!(from, T => out.map(x, |x: T| x as i64)),
    }
}

fn narrow(out: &mut Lanes, x: &Lanes, from: DType, to: DType, rounding: Rounding) {
    use DType::*;
    match (from, to, rounding) {
        (F64, F32, Rounding::TowardZero) => out.map(x, f32_toward_zero),
        (F32, F16 | BF16, Rounding::TowardZero) => {
            let format = Narrow::of(to);
            out.map(x, |x| format.encode(x, rounding) as u16);
        }
        (_, F16, _) => by_way_of_f32(out, x, from, f16::from_f32),
        (_, BF16, _) => by_way_of_f32(out, x, from, bf16::from_f32),
        _ => with_type!(from, W => match to {
            Bool => out.map(x, |x: W| u8::from(x != 0 as W)),
            F32 => out.map(x, |x: W| x as f32),
            F64 => out.map(x, |x: W| x as f64),
            F8E4M3 | F8E5M2 => {
                let format = Narrow::of(to);
                out.map(x, |x: W| format.encode(x as f32, rounding) as u8);
            }
            _ => with_int!(to, T => out.map(x, |x: W| x as T)),
        }; I64 => i64, U64 => u64, F32 => f32, F64 => f64),
    }
}

fn by_way_of_f32<R: bytemuck::Pod>(out: &mut Lanes, x: &Lanes, from: DType, f: impl Fn(f32) -> R) {
    match from {
        DType::I64 => out.map(x, |x: i64| f(integer_to_odd(x < 0, x.unsigned_abs()))),
        DType::U64 => out.map(x, |x: u64| f(integer_to_odd(false, x))),
        DType::F64 => out.map(x, |x| f(f32_to_odd(x))),
        _ => out.map(x, f),
    }
}
