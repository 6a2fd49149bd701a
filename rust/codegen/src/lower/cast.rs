//! Conversions between number types.

use std::ops::RangeInclusive;

use tilecall_ir::DType;

use super::Lowering;
use super::words::Words;
use crate::Target;
use crate::llvm::{FloatPredicate, IntPredicate, Opcode, Val};

const F32_FRACTION_BITS: u32 = 23;
const F32_BIAS: u32 = 127;
/// The least floats whose last place is 1.
const F32_2_TO_23: u32 = 0x4b00_0000;
const F16_1024: u32 = 0x6400;
const BF16_128: u32 = 0x4300;

struct Fp8 {
    name: &'static str,
    fraction_bits: u32,
    bias: u32,
    largest: f32,
}

fn fp8(dtype: DType) -> Fp8 {
    match dtype {
        DType::F8E4M3 => Fp8 { name: "e4m3", fraction_bits: 3, bias: 7, largest: 448.0 },
        _ => Fp8 { name: "e5m2", fraction_bits: 2, bias: 15, largest: 57344.0 },
    }
}

impl<'c> Lowering<'_, 'c> {
    /// Rounds to nearest. Neighbours go in pairs where the hardware converts two at once.
    pub(super) fn cast_all(&self, values: &[Val<'c>], from: DType, to: DType) -> Vec<Val<'c>> {
        let (f, has_fp8) = (&self.f, self.options.target >= Target::Sm89);
        let via = |middle: DType| self.cast_all(&self.cast_all(values, from, middle), middle, to);
        match (from, to) {
            _ if from == to => values.to_vec(),
            (DType::F8E4M3, DType::F16) if has_fp8 => in_pairs(values, |pair| {
                let halves =
                    f.instruction("cvt.rn.f16x2.e4m3x2", f.ty(DType::U32), &self.pack(&pair, from));
                self.unpack(&[halves], Words::new(to, 2))
            }),
            (DType::F8E4M3 | DType::F8E5M2, DType::F16) => {
                in_pairs(values, |pair| self.widen_fp8(pair, from))
            }
            (DType::F8E4M3 | DType::F8E5M2, _) => via(DType::F16),
            (DType::F32, DType::F8E4M3 | DType::F8E5M2) if has_fp8 => {
                in_pairs(values, |[low, high]| {
                    let name = format!("cvt.rn.satfinite.{}x2.f32", fp8(to).name);
                    self.unpack(
                        &[f.instruction(&name, f.ty(DType::U16), &[high, low])],
                        Words::new(to, 2),
                    )
                })
            }
            (DType::F32, DType::F8E4M3 | DType::F8E5M2) => {
                values.iter().map(|&x| self.narrow_to_fp8(x, to, true)).collect()
            }
            (_, DType::F8E4M3 | DType::F8E5M2) => via(DType::F32),
            (DType::F32, DType::F16 | DType::BF16) if values.len() > 1 => {
                in_pairs(values, |pair| {
                    f.elements(f.cast(Opcode::FPTrunc, f.vector(&pair), f.vector_type(f.ty(to), 2)))
                })
            }
            (DType::F16 | DType::BF16, _) if to != DType::F32 => via(DType::F32),
            _ => values.iter().map(|&x| self.cast(x, from, to)).collect(),
        }
    }

    /// Converts integers within `range` to floats. The hardware's own conversions, except from 32
    /// bits to `f32`, run at an eighth of the rate of arithmetic, which dequantising would wait for.
    pub(super) fn cast_integers(
        &self,
        values: &[Val<'c>],
        from: DType,
        range: RangeInclusive<i128>,
        to: DType,
    ) -> Vec<Val<'c>> {
        let fits = |dtype: DType| {
            let least = if dtype.is_signed() { -(1 << (dtype.bits() - 1)) } else { 0 };
            least <= *range.start() && *range.end() <= least + i128::from(dtype.mask())
        };
        let narrowed = |dtype| self.cast_all(values, from, dtype);
        let narrowest = |types: [DType; 2]| types.into_iter().find(|&dtype| fits(dtype));
        let (byte, short) =
            (narrowest([DType::U8, DType::I8]), narrowest([DType::U16, DType::I16]));
        match (to, byte, short) {
            _ if from == DType::Bool => self.cast_all(values, from, to),
            (DType::F16 | DType::BF16, Some(byte), _) => {
                let has_seven_bits = fits(DType::U8) && fits(DType::I8);
                in_pairs(&narrowed(byte), |pair| self.widen_bytes(pair, byte, has_seven_bits, to))
            }
            (DType::F64, ..) => self.cast_all(values, from, to),
            (_, _, Some(short)) => {
                let floats: Vec<Val> =
                    narrowed(short).into_iter().map(|x| self.widen_short(x, short)).collect();
                self.cast_all(&floats, DType::F32, to)
            }
            // Whatever `f32` would round is infinite in `f16`.
            (DType::F16, ..) => self.cast_all(&narrowed(DType::F32), DType::F32, to),
            _ => self.cast_all(values, from, to),
        }
    }

    /// Puts each byte in the fraction of a float whose last place is 1, and takes away the rest.
    fn widen_bytes(
        &self,
        pair: [Val<'c>; 2],
        from: DType,
        has_seven_bits: bool,
        to: DType,
    ) -> Vec<Val<'c>> {
        let (f, base) = (&self.f, if to == DType::F16 { F16_1024 } else { BF16_128 });
        let upper = f.constant(from, (base >> 8).into());
        let word = self.pack(&[pair[0], upper, pair[1], upper], from)[0];
        let twice = |half: u32| f.u32(half << 16 | half);
        let floats = |word: Val<'c>| f.vector(&self.unpack(&[word], Words::new(to, 2)));
        let minus = |a: Val<'c>, b: Val<'c>| f.binary(Opcode::FSub, a, floats(b));
        // `bf16` has seven fraction bits. The eighth lands in the exponent, and makes 256 of 128.
        let [low, high] = [0xff7f, 0xff80].map(|mask| f.and(word, twice(mask)));
        f.elements(match (to, from.is_signed()) {
            (DType::F16, true) => minus(floats(f.xor(word, twice(0x80))), twice(base | 0x80)),
            _ if to == DType::F16 || has_seven_bits => minus(floats(word), twice(base)),
            (_, true) => minus(floats(low), high),
            _ => f.binary(Opcode::FAdd, minus(floats(low), twice(base | 0x80)), floats(high)),
        })
    }

    /// As [`Self::widen_bytes`], from 16 bits to `f32`.
    fn widen_short(&self, x: Val<'c>, from: DType) -> Val<'c> {
        let f = &self.f;
        let offset = f.u32(if from.is_signed() { F32_2_TO_23 | 0x8000 } else { F32_2_TO_23 });
        let [sum, offset] = [f.xor(f.resize(x, DType::U32, false), offset), offset]
            .map(|bits| f.bitcast(bits, DType::F32));
        f.binary(Opcode::FSub, sum, offset)
    }

    fn cast(&self, x: Val<'c>, from: DType, to: DType) -> Val<'c> {
        let f = &self.f;
        // One instruction, where LLVM would take the half out and then shift it back.
        if let (DType::BF16, DType::F32, Some(word)) = (from, to, f.word_with_upper_half(x)) {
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
            (true, false) => self.float_to_integer(x, from, to),
            (false, true) if to == DType::BF16 => {
                f.cast(Opcode::FPTrunc, self.rounded_to_odd(x, from), f.ty(to))
            }
            (false, true) => {
                f.cast(if from.is_signed() { Opcode::SIToFP } else { Opcode::UIToFP }, x, f.ty(to))
            }
            (false, false) if to == DType::Bool => f.is_nonzero(x),
            (false, false) => f.resize(x, to, from.is_signed()),
        }
    }

    /// PTX saturates at 32 and 64 bits, but gives NaN a value of its own in some of those cases.
    fn float_to_integer(&self, x: Val<'c>, from: DType, to: DType) -> Val<'c> {
        let (f, wide) = (&self.f, if to.bits() == 64 { DType::U64 } else { DType::U32 });
        let name = format!("cvt.rzi.{}.f{}", integer_name(to, wide), from.bits());
        let mut value = f.instruction(&name, f.ty(wide), &[x]);
        if from == DType::F64 || wide == DType::U64 {
            value = f.select(f.is_nan(x), f.like(value, 0), value);
        }
        if to.bits() < 32 {
            let largest = (to.mask() >> u32::from(to.is_signed())) as i64;
            value = f.overloaded(
                if to.is_signed() { "smin" } else { "umin" },
                &[value, f.like(value, largest)],
            );
            if to.is_signed() {
                value = f.overloaded("smax", &[value, f.like(value, -largest - 1)]);
            }
        }
        f.resize(value, to, false)
    }

    /// An integer as an `f32` whose last bit records any loss, so that rounding it again is right.
    fn rounded_to_odd(&self, x: Val<'c>, from: DType) -> Val<'c> {
        let f = &self.f;
        if from.bits() <= 16 {
            return self.cast(x, from, DType::F32);
        }
        let name = integer_name(from, from);
        let cut = f.instruction(&format!("cvt.rz.f32.{name}"), f.ty(DType::F32), &[x]);
        let back = f.instruction(&format!("cvt.rzi.{name}.f32"), x.get_type(), &[cut]);
        let lost = f.resize(f.compare(IntPredicate::NE, back, x), DType::U32, false);
        f.bitcast(f.or(f.bitcast(cut, DType::U32), lost), DType::F32)
    }

    pub(super) fn narrow_toward_zero(&self, x: Val<'c>, to: DType) -> Val<'c> {
        let name = match to {
            DType::F16 => "cvt.rz.f16.f32",
            DType::BF16 => "cvt.rz.bf16.f32",
            DType::F32 => "cvt.rz.f32.f64",
            _ => return self.narrow_to_fp8(x, to, false),
        };
        self.f.instruction(name, self.f.ty(to), &[x])
    }

    fn widen_fp8(&self, pair: [Val<'c>; 2], from: DType) -> Vec<Val<'c>> {
        let (f, zero, halves) = (&self.f, self.f.constant(from, 0), Words::new(DType::F16, 2));
        // e5m2 is the upper byte of an f16.
        let upper = self.pack(&[zero, pair[0], zero, pair[1]], from)[0];
        if from == DType::F8E5M2 {
            return self.unpack(&[upper], halves);
        }
        // Only NaN's code carries into the sign's place, and from there it fills the exponent.
        let magnitudes = f.and_const(upper, 0x7f00_7f00);
        let nans = f.and_const(f.add_const(magnitudes, 0x0100_0100), 0x8000_8000);
        let bits = f.or(f.shift(f.or(magnitudes, nans), -1), f.and_const(upper, 0x8000_8000));
        // Read as f16 the values are 2^8 too small, subnormals included.
        let scale = f.vector(&[f.constant(DType::F16, 0x5c00); 2]);
        f.elements(f.binary(Opcode::FMul, f.vector(&self.unpack(&[bits], halves)), scale))
    }

    fn narrow_to_fp8(&self, x: Val<'c>, to: DType, to_nearest: bool) -> Val<'c> {
        let (f, format) = (&self.f, fp8(to));
        let magnitude =
            f.overloaded("minnum", &[f.overloaded("fabs", &[x]), f.f32(format.largest)]);
        let dropped = F32_FRACTION_BITS - format.fraction_bits;
        let mut rebiased = f.sub(
            f.bitcast(magnitude, DType::U32),
            f.u32((F32_BIAS - format.bias) << F32_FRACTION_BITS),
        );
        if to_nearest {
            let is_odd = f.and_const(f.shift(rebiased, -(dropped as i32)), 1);
            rebiased = f.add(f.add_const(rebiased, (1 << (dropped - 1)) - 1), is_odd);
        }
        // A subnormal's code counts the smallest steps.
        let steps = f.binary(
            Opcode::FMul,
            magnitude,
            f.f32((1u32 << (format.bias - 1 + format.fraction_bits)) as f32),
        );
        let count = f.instruction(
            if to_nearest { "cvt.rni.u32.f32" } else { "cvt.rzi.u32.f32" },
            f.ty(DType::U32),
            &[steps],
        );
        let is_subnormal = f.compare_floats(
            FloatPredicate::OLT,
            steps,
            f.f32((1u32 << format.fraction_bits) as f32),
        );
        let code = f.select(is_subnormal, count, f.shift(rebiased, -(dropped as i32)));
        let sign = f.and_const(f.shift(f.bitcast(x, DType::U32), -24), 0x80);
        f.resize(f.select(f.is_nan(x), f.u32(0x7f), f.or(code, sign)), to, false)
    }
}

/// An odd one out is paired with itself.
fn in_pairs<'c>(
    values: &[Val<'c>],
    convert: impl Fn([Val<'c>; 2]) -> Vec<Val<'c>>,
) -> Vec<Val<'c>> {
    let pairs = values.chunks(2).flat_map(|pair| convert([pair[0], pair[pair.len() - 1]]));
    pairs.take(values.len()).collect()
}

/// PTX's name for the integer with the sign of `signed_like` and the width of `wide_like`.
fn integer_name(signed_like: DType, wide_like: DType) -> String {
    format!("{}{}", if signed_like.is_signed() { 's' } else { 'u' }, wide_like.bits())
}
