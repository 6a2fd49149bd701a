//! Integer arithmetic.

use super::{BAD_TYPE, Decoder, binary, both_halves, ternary, unary};
use crate::parse::Result;
use crate::program::{Op, Spread};
use crate::types::{Int, Type};

const WHOLE: Spread = Spread::Whole(64);

#[inline]
fn high_product(int: Int, a: u64, b: u64) -> u64 {
    (int.value(a).wrapping_mul(int.value(b)) >> int.bits) as u64
}

impl Decoder<'_, '_> {
    pub(super) fn integer(&mut self) -> Result<()> {
        let ty = self.ty()?;
        match ty {
            Type::IntPair { signed } => return self.integer_pair(Int::new(16, signed)),
            Type::Signed(16..) | Type::Unsigned(16..) => {}
            _ => return Err(BAD_TYPE.into()),
        }
        let int = ty.int();
        let carries_out = self.take("cc");
        if carries_out || self.name.ends_with('c') {
            return self.carry_chain(ty, carries_out);
        }
        let saturates =
            matches!(self.name, "add" | "sub") && ty == Type::Signed(32) && self.take("sat");
        // The manual leaves a division by zero to the machine, which gives all ones.
        let divided = |result: Option<i128>| result.unwrap_or(-1) as u64;
        let name = self.name;
        let (arity, spread, kernel) = match name {
            "add" if saturates => {
                (2, WHOLE, binary(move |a, b| int.saturate(int.value(a) + int.value(b))))
            }
            "sub" if saturates => {
                (2, WHOLE, binary(move |a, b| int.saturate(int.value(a) - int.value(b))))
            }
            "add" => (2, Spread::Upward, binary(u64::wrapping_add)),
            "sub" => (2, Spread::Upward, binary(u64::wrapping_sub)),
            "neg" if int.signed() => (1, Spread::Upward, unary(u64::wrapping_neg)),
            "abs" if int.signed() => (1, WHOLE, unary(move |a| int.value(a).unsigned_abs() as u64)),
            "div" => {
                (2, WHOLE, binary(move |a, b| divided(int.value(a).checked_div(int.value(b)))))
            }
            "rem" => {
                (2, WHOLE, binary(move |a, b| divided(int.value(a).checked_rem(int.value(b)))))
            }
            "min" | "max" if ty == Type::Signed(32) && self.take("relu") => {
                self.needs(true, 90)?;
                let pick = if self.name == "min" { Int::min } else { Int::max };
                (2, WHOLE, binary(move |a, b| int.max(pick(int, a, b), 0)))
            }
            "min" => (2, WHOLE, binary(move |a, b| int.min(a, b))),
            "max" => (2, WHOLE, binary(move |a, b| int.max(a, b))),
            "sad" => {
                let distance = move |a, b| int.key(a).abs_diff(int.key(b));
                (3, WHOLE, ternary(move |a, b, c| distance(a, b).wrapping_add(c)))
            }
            "mul" | "mad" | "mul24" | "mad24" => return self.multiply(ty),
            _ => return Err(BAD_TYPE.into()),
        };
        self.compute(&[ty; 3][..arity], spread, kernel)
    }

    /// A `mul` is a `mad` whose absent third source reads as zero.
    fn multiply(&mut self, ty: Type) -> Result<()> {
        let int = ty.int();
        let (spread, kernel) = match self.require_any(&["lo", "hi", "wide"])? {
            part @ ("lo" | "hi") if self.name.ends_with("24") => {
                let (int, shift) = (Int::new(24, int.signed()), if part == "hi" { 16 } else { 0 });
                let product = move |a, b| ((int.value(a) * int.value(b)) >> shift) as u64;
                (WHOLE, ternary(move |a, b, c| product(a, b).wrapping_add(c)))
            }
            "lo" => (Spread::Upward, ternary(|a, b, c| a.wrapping_mul(b).wrapping_add(c))),
            "hi" => (WHOLE, ternary(move |a, b, c| high_product(int, a, b).wrapping_add(c))),
            _ if int.bits == 64 || self.name.ends_with("24") => return Err(BAD_TYPE.into()),
            _ => {
                let product = move |a, b| int.extend(a).wrapping_mul(int.extend(b));
                (Spread::Upward, ternary(move |a, b, c| product(a, b).wrapping_add(c)))
            }
        };
        let arity = if self.name.starts_with("mad") { 3 } else { 2 };
        self.compute(&[ty; 3][..arity], spread, kernel)
    }

    fn carry_chain(&mut self, ty: Type, carries_out: bool) -> Result<()> {
        let int = ty.int();
        let dst = self.destination()?;
        let mut left = self.source(ty)?;
        let subtracts = match self.name {
            "add" | "addc" => false,
            "sub" | "subc" => true,
            "mad" | "madc" => {
                let factors = [left, self.source(ty)?];
                let product = match self.require_any(&["lo", "hi"])? {
                    "lo" => binary(u64::wrapping_mul),
                    _ => binary(move |a, b| high_product(int, a, b)),
                };
                left = self.derive(&factors, WHOLE, product);
                false
            }
            _ => return Err("the instruction has no `.cc`".into()),
        };
        let carry = self.builder.carry();
        let carry_in = if self.name.ends_with('c') { carry } else { self.constant(0) };
        let sources = [left, self.source(ty)?, carry_in];
        let total = move |a: u64, b: u64, carry: u64| {
            let right = i128::from(b & int.mask) + i128::from(carry & 1);
            i128::from(a & int.mask) + if subtracts { -right } else { right }
        };
        let sum = self.derive(&sources, WHOLE, ternary(move |a, b, c| total(a, b, c) as u64));
        if carries_out {
            let overflow = ternary(move |a, b, c| (total(a, b, c) >> int.bits) as u64 & 1);
            self.emit_compute(carry, &sources, WHOLE, overflow);
        }
        self.emit(Op::Move { dst, src: sum });
        Ok(())
    }

    fn integer_pair(&mut self, int: Int) -> Result<()> {
        self.needs(true, 90)?;
        let half: fn(Int, u64, u64) -> u64 = match self.name {
            "add" => |_, a, b| a.wrapping_add(b),
            "min" => Int::min,
            "max" => Int::max,
            _ => return Err(BAD_TYPE.into()),
        };
        let relu = self.name != "add" && int.signed() && self.take("relu");
        let half = move |a, b, _| if relu { int.max(half(int, a, b), 0) } else { half(int, a, b) };
        self.compute(
            &[Type::B32; 2],
            Spread::Halves,
            binary(move |a, b| both_halves(half, a, b, 0)),
        )
    }

    pub(super) fn dot_product(&mut self) -> Result<()> {
        let mut byte = || self.require_any(&["u32", "s32"]).map(|name| Int::new(8, name == "s32"));
        let (left, right) = (byte()?, byte()?);
        let kernel = ternary(move |a, b, c| {
            let term = |at: u32| left.extend(a >> at).wrapping_mul(right.extend(b >> at));
            [0, 8, 16, 24].map(term).into_iter().fold(c, u64::wrapping_add)
        });
        self.compute(&[Type::B32; 3], WHOLE, kernel)
    }
}
