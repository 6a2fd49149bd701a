//! Conversions between number types.

use tilecall_ir::DType;

use super::fp8::{fp8, narrow_to_fp8, widen_fp8};
use super::threads::Thread;
use super::words::{Words, pack, unpack, unsigned};
use crate::llvm::{FloatPredicate, IntPredicate, Opcode, Val};

/// Rounds to nearest. Neighbours go in pairs where the hardware converts two at once.
pub fn cast_all<'c>(f: &Thread<'c>, values: &[Val<'c>], from: DType, to: DType) -> Vec<Val<'c>> {
    let has_fp8 = f.capabilities.fp8;
    let via = |middle: DType| cast_all(f, &cast_all(f, values, from, middle), middle, to);
    let is_constant = |&x: &Val<'c>| f.known(f.bitcast(x, DType::U32)).is_some();
    match (from, to) {
        _ if from == to => values.to_vec(),
        (DType::F8E4M3, DType::F16) if has_fp8 => in_pairs(values, |pair| {
            let halves =
                f.instruction("cvt.rn.f16x2.e4m3x2", f.ty(DType::U32), &pack(f, &pair, from));
            unpack(f, &[halves], Words::new(to, 2))
        }),
        (DType::F8E4M3 | DType::F8E5M2, DType::F16) => {
            in_pairs(values, |pair| widen_fp8(f, pair, from))
        }
        (DType::F8E4M3 | DType::F8E5M2, _) => via(DType::F16),
        (DType::F32, DType::F8E4M3 | DType::F8E5M2) if has_fp8 => {
            in_pairs(values, |[low, high]| {
                let name = format!("cvt.rn.satfinite.{}x2.f32", fp8(to).name);
                unpack(
                    f,
                    &[f.instruction(&name, f.ty(DType::U16), &[high, low])],
                    Words::new(to, 2),
                )
            })
        }
        (DType::F32, DType::F8E4M3 | DType::F8E5M2) => {
            values.iter().map(|&x| narrow_to_fp8(f, x, to, true)).collect()
        }
        (_, DType::F8E4M3 | DType::F8E5M2) => via(DType::F32),
        // LLVM would part a pair that is widened again, and one alone converts at a quarter the rate.
        (DType::F32, DType::BF16) if !values.iter().all(is_constant) => {
            in_pairs(values, |[low, high]| {
                let word = f.instruction("cvt.rn.bf16x2.f32", f.ty(DType::U32), &[high, low]);
                unpack(f, &[word], Words::new(to, 2))
            })
        }
        (DType::F32, DType::F16) if values.len() > 1 => in_pairs(values, |pair| {
            f.elements(f.cast(Opcode::FPTrunc, f.vector(&pair), f.vector_type(f.ty(to), 2)))
        }),
        (DType::F16 | DType::BF16, _) if to != DType::F32 => via(DType::F32),
        _ => values.iter().map(|&x| cast(f, x, from, to)).collect(),
    }
}

fn cast<'c>(f: &Thread<'c>, x: Val<'c>, from: DType, to: DType) -> Val<'c> {
    // One instruction, where LLVM would take the half out and then shift it back.
    if (from, to) == (DType::BF16, DType::F32)
        && let Some(word) = f.word_with_upper_half(x)
    {
        return f.bitcast(f.and_const(word, 0xffff_0000), to);
    }
    match (from.is_float(), to.is_float()) {
        (true, true) => f.cast(
            if from.bits() < to.bits() { Opcode::FPExt } else { Opcode::FPTrunc },
            x,
            f.ty(to),
        ),
        (true, false) if to == DType::Bool => {
            f.compare_floats(FloatPredicate::UNE, x, f.constant(from, 0))
        }
        (true, false) => float_to_integer(f, x, from, to),
        (false, true) if to == DType::BF16 => {
            f.cast(Opcode::FPTrunc, rounded_to_odd(f, x, from), f.ty(to))
        }
        (false, true) => {
            f.cast(if from.is_signed() { Opcode::SIToFP } else { Opcode::UIToFP }, x, f.ty(to))
        }
        (false, false) if to == DType::Bool => f.is_nonzero(x),
        (false, false) => f.resize(x, to, from.is_signed()),
    }
}

/// PTX saturates, but gives NaN a value of its own where 64 bits are involved.
fn float_to_integer<'c>(f: &Thread<'c>, x: Val<'c>, from: DType, to: DType) -> Val<'c> {
    let name = format!("cvt.rzi.{}.f{}", integer_name(to), from.bits());
    let value = f.instruction(&name, f.ty(unsigned(to.bits().max(32))), &[x]);
    let is_long = from.bits().max(to.bits()) == 64;
    f.resize(
        if is_long { f.select(f.is_nan(x), f.like(value, 0), value) } else { value },
        to,
        false,
    )
}

/// An integer as an `f32` whose last bit records any loss, so that rounding it again is right.
fn rounded_to_odd<'c>(f: &Thread<'c>, x: Val<'c>, from: DType) -> Val<'c> {
    if from.bits() <= 16 {
        return cast(f, x, from, DType::F32);
    }
    let name = integer_name(from);
    let cut = f.instruction(&format!("cvt.rz.f32.{name}"), f.ty(DType::F32), &[x]);
    let back = f.instruction(&format!("cvt.rzi.{name}.f32"), x.get_type(), &[cut]);
    let lost = f.resize(f.compare(IntPredicate::NE, back, x), DType::U32, false);
    f.bitcast(f.or(f.bitcast(cut, DType::U32), lost), DType::F32)
}

pub fn narrow_toward_zero<'c>(f: &Thread<'c>, x: Val<'c>, to: DType) -> Val<'c> {
    let name = match to {
        DType::F16 => "cvt.rz.f16.f32",
        DType::BF16 => "cvt.rz.bf16.f32",
        DType::F32 => "cvt.rz.f32.f64",
        _ => return narrow_to_fp8(f, x, to, false),
    };
    f.instruction(name, f.ty(to), &[x])
}

/// An odd one out is paired with itself.
pub fn in_pairs<'c>(
    values: &[Val<'c>],
    convert: impl Fn([Val<'c>; 2]) -> Vec<Val<'c>>,
) -> Vec<Val<'c>> {
    let pairs = values.chunks(2).flat_map(|pair| convert([pair[0], pair[pair.len() - 1]]));
    pairs.take(values.len()).collect()
}

fn integer_name(dtype: DType) -> String {
    format!("{}{}", if dtype.is_signed() { 's' } else { 'u' }, dtype.bits())
}
