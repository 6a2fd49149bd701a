//! Instructions that move, mask and count bits.
//!
//! Results are cut to their type, so that an undefined bit above it cannot linger.

use super::{BAD_TYPE, Decoder, binary, quaternary, ternary, unary};
use crate::lanes::low_bits;
use crate::parse::{Operand, Result};
use crate::program::{Kernel, Op, Spread};
use crate::types::{Int, Type};

const B32: Type = Type::B32;

impl Decoder<'_, '_> {
    pub(super) fn bits(&mut self) -> Result<()> {
        let ty = self.ty()?;
        let int = ty.int();
        let Int { bits, mask, .. } = int;
        let fits = match self.name {
            "and" | "or" | "xor" | "not" => matches!(ty, Type::Pred | Type::Bits(16..)),
            "cnot" | "shl" => matches!(ty, Type::Bits(16..)),
            "shr" => matches!(ty, Type::Bits(16..) | Type::Signed(16..) | Type::Unsigned(16..)),
            "bfi" | "brev" | "clz" | "popc" => matches!(ty, Type::Bits(32..)),
            "bfe" | "bfind" => matches!(ty, Type::Signed(32..) | Type::Unsigned(32..)),
            "szext" => matches!(ty, Type::Signed(32) | Type::Unsigned(32)),
            "selp" => bits >= 16,
            _ => ty == B32,
        };
        if !fits {
            return Err(BAD_TYPE.into());
        }
        let (types, kernel): (&[Type], Kernel) = match self.name {
            "and" => (&[ty, ty], binary(move |a, b| a & b & mask)),
            "or" => (&[ty, ty], binary(move |a, b| (a | b) & mask)),
            "xor" => (&[ty, ty], binary(move |a, b| (a ^ b) & mask)),
            "not" => (&[ty], unary(move |a| !a & mask)),
            "selp" => (
                &[ty, ty, Type::Pred],
                ternary(move |a, b, p| mask & if p & 1 == 1 { a } else { b }),
            ),
            "shl" => (&[ty, B32], binary(move |a, by| a.unbounded_shl(by as u32) & mask)),
            "shr" if int.signed() => {
                let shifted = move |a, by| (int.extend(a) as i64).unbounded_shr(by as u32);
                (&[ty, B32], binary(move |a, by| shifted(a, by) as u64 & mask))
            }
            "shr" => (&[ty, B32], binary(move |a, by| (a & mask).unbounded_shr(by as u32))),
            "shf" => (&[B32; 3], self.funnel_shift()?),
            "prmt" => (&[B32; 3], self.permute()),
            "brev" => (&[ty], unary(move |a| a.reverse_bits() >> (64 - bits))),
            "bfe" => (&[ty, B32, B32], ternary(move |a, at, length| extract(int, a, at, length))),
            "bfi" => {
                let kernel = quaternary(move |field, base, at, length| {
                    let at = at as u32 & 0xff;
                    let place = low_bits(length as u32 & 0xff).unbounded_shl(at);
                    (base & !place | field.unbounded_shl(at) & place) & mask
                });
                (&[ty, ty, B32, B32], kernel)
            }
            "szext" => {
                let amount = self.shift_amount()?;
                (&[ty, B32], binary(move |a, length| extract(int, a, 0, amount(length).into())))
            }
            "bmsk" => {
                let amount = self.shift_amount()?;
                (&[B32; 2], binary(move |at, length| low_bits(amount(length)) << amount(at) & mask))
            }
            "lop3" => return self.lookup_table(),
            _ => return self.count(ty),
        };
        self.compute(types, Spread::Bitwise, kernel)
    }

    fn count(&mut self, ty: Type) -> Result<()> {
        let int = ty.int();
        let Int { bits, mask, .. } = int;
        let kernel = match self.name {
            "cnot" => unary(move |a| (a & mask == 0).into()),
            "popc" => unary(move |a| (a & mask).count_ones().into()),
            "clz" => unary(move |a| ((a & mask).leading_zeros() - (64 - bits)).into()),
            _ => {
                let as_shift = self.take("shiftamt");
                unary(move |a| {
                    let top = (mask & if a & int.sign == 0 { a } else { !a }).checked_ilog2();
                    top.map_or(u32::MAX, |top| if as_shift { bits - 1 - top } else { top }).into()
                })
            }
        };
        self.compute(&[ty], Spread::Whole(bits), kernel)
    }

    fn shift_amount(&mut self) -> Result<impl Fn(u64) -> u32 + use<>> {
        let wraps = self.require_any(&["wrap", "clamp"])? == "wrap";
        Ok(move |by: u64| if wraps { by as u32 & 31 } else { (by as u32).min(32) })
    }

    fn funnel_shift(&mut self) -> Result<Kernel> {
        let left = self.require_any(&["l", "r"])? == "l";
        let amount = self.shift_amount()?;
        Ok(ternary(move |low, high, by| {
            let both = high << 32 | low & 0xffff_ffff;
            if left { both << amount(by) >> 32 } else { both >> amount(by) & 0xffff_ffff }
        }))
    }

    fn permute(&mut self) -> Kernel {
        // A named mode is four ordinary selectors, of which two bits of the operand pick one.
        let mode: Option<[u64; 4]> = self.take_as(|name| match name {
            "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
            "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
            "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
            "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
            "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
            "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
            _ => None,
        });
        ternary(move |low, high, selector| {
            let selector = mode.map_or(selector, |mode| mode[selector as usize & 3]);
            let both = high << 32 | low & 0xffff_ffff;
            (0..4).fold(0, |result, at| {
                let choice = selector >> (4 * at);
                let byte = both >> (8 * (choice & 7)) & 0xff;
                result | (if choice & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * at)
            })
        })
    }

    fn lookup_table(&mut self) -> Result<()> {
        let dst = self.destination()?;
        let sources = self.sources(&[B32; 3])?;
        let table = self.literal()?;
        let kernel = ternary(move |a, b, c| {
            let term = |row: u64| {
                let pick = |x: u64, bit: u64| if row & bit == 0 { !x } else { x };
                if table >> row & 1 == 0 { 0 } else { pick(a, 4) & pick(b, 2) & pick(c, 1) }
            };
            (0..8).fold(0, |result, row| result | term(row)) & 0xffff_ffff
        });
        self.emit_compute(dst, &sources, Spread::Bitwise, kernel);
        Ok(())
    }

    pub(super) fn mov(&mut self) -> Result<()> {
        let ty = self.ty()?;
        let part_bits = |count: usize| match (ty, count) {
            (Type::Bits(bits @ 16..), 1 | 2) | (Type::Bits(bits @ 32..), 4) => {
                Ok(bits / count as u32)
            }
            _ => Err(format!("cannot split this type into {count} parts")),
        };
        match (self.operand()?, self.operand()?) {
            (Operand::Vector(parts), whole) => {
                let (bits, whole) = (part_bits(parts.len())?, self.readable(&whole, ty)?);
                for (index, part) in (0..).zip(&parts) {
                    let (dst, mask) = (self.writable(part)?, low_bits(bits));
                    let kernel = unary(move |a| a >> (index * bits) & mask);
                    self.emit_compute(dst, &[whole], Spread::Bitwise, kernel);
                }
            }
            (whole, Operand::Vector(parts)) => {
                let (bits, dst) = (part_bits(parts.len())?, self.writable(&whole)?);
                let parts = parts.iter().map(|part| self.readable(part, Type::Bits(bits)));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                let mask = low_bits(bits);
                let at = move |part: u64, index: u32| (part & mask).unbounded_shl(index * bits);
                let kernel =
                    quaternary(move |a, b, c, d| at(a, 0) | at(b, 1) | at(c, 2) | at(d, 3));
                self.emit_compute(dst, &parts, Spread::Bitwise, kernel);
            }
            (dst, src) => {
                let (dst, src) = (self.writable(&dst)?, self.readable(&src, ty)?);
                self.emit(Op::Move { dst, src });
            }
        }
        Ok(())
    }
}

/// `bfe`: a signed field is extended from its last bit that lies within the source.
fn extract(int: Int, source: u64, at: u64, length: u64) -> u64 {
    let field = int.value(source).unbounded_shr(at as u32 & 0xff) as u64;
    match length as u32 & 0xff {
        0 => 0,
        length => Int::new(length.min(64), int.signed()).extend(field) & int.mask,
    }
}
