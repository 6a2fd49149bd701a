//! `setp` and `set`.

use super::{BAD_TYPE, Decoder, binary, unary};
use crate::lanes::low_bits;
use crate::parse::Result;
use crate::program::{Op, Reg, Spread};
use crate::softfloat::{Format, Rounding};
use crate::types::Type;

// A comparison is the set of outcomes for which it holds.
const LESS: u64 = 1;
const EQUAL: u64 = 2;
const GREATER: u64 = 4;
const UNORDERED: u64 = 8;

fn outcomes(name: &str, ty: Type) -> Option<u64> {
    let ordered = |name: &str| match name {
        "eq" => Some(EQUAL),
        "ne" => Some(LESS | GREATER),
        _ if matches!(ty, Type::Bits(_)) => None,
        "lt" => Some(LESS),
        "le" => Some(LESS | EQUAL),
        "gt" => Some(GREATER),
        "ge" => Some(GREATER | EQUAL),
        _ => None,
    };
    ordered(name).or_else(|| match (name, ty) {
        ("lo", Type::Unsigned(_)) => ordered("lt"),
        ("ls", Type::Unsigned(_)) => ordered("le"),
        ("hi", Type::Unsigned(_)) => ordered("gt"),
        ("hs", Type::Unsigned(_)) => ordered("ge"),
        _ if !ty.is_float() => None,
        ("num", _) => Some(LESS | EQUAL | GREATER),
        ("nan", _) => Some(UNORDERED),
        _ => Some(ordered(name.strip_suffix('u')?)? | UNORDERED),
    })
}

#[inline]
fn holds<T: PartialOrd>(outcomes: u64, a: T, b: T) -> u64 {
    let outcome = u64::from(a < b) | u64::from(a == b) << 1 | u64::from(a > b) << 2;
    (outcomes & if outcome == 0 { UNORDERED } else { outcome } != 0).into()
}

impl Decoder<'_, '_> {
    pub(super) fn compare(&mut self) -> Result<()> {
        let result = if self.name == "set" { self.ty()? } else { Type::Pred };
        let ty = self.ty()?;
        let outcomes = self.take_as(|name| outcomes(name, ty));
        let outcomes = outcomes.ok_or("expected a comparison that this type has")?;
        let combine = self.take_any(&["and", "or", "xor"]);
        let (dst, second) = self.destination_pair()?;
        let sources = self.sources(&[ty, ty])?;
        let is_pair = matches!(ty, Type::FloatPair(_));
        let kernel = match ty {
            Type::Float(format) | Type::FloatPair(format) if format.bits() >= 16 => {
                self.needs(format == Format::Bf16, 90)?;
                let ftz = matches!(format, Format::F16 | Format::F32) && self.take("ftz");
                let value = move |bits| format.decode(if ftz { format.flush(bits) } else { bits });
                let test = move |a, b| holds(outcomes, value(a), value(b));
                match is_pair {
                    true => binary(move |a, b| test(a, b) | test(a >> 16, b >> 16) << 16),
                    false => binary(test),
                }
            }
            Type::Bits(16..) | Type::Signed(16..) | Type::Unsigned(16..) => {
                let int = ty.int();
                binary(move |a, b| holds(outcomes, int.key(a), int.key(b)))
            }
            _ => return Err(BAD_TYPE.into()),
        };
        let spread = if is_pair { Spread::Halves } else { Spread::Whole(ty.bits()) };
        if result == Type::Pred && second.is_none() && combine.is_none() {
            self.emit_compute(dst, &sources, spread, kernel);
            return Ok(());
        }

        // The second result is the upper half's, or else the complement of the first.
        let tested = self.derive(&sources, spread, kernel);
        let other = if is_pair { unary(|both| both >> 16 & 1) } else { unary(|first| !first & 1) };
        let mut results = [tested, self.derive(&[tested], Spread::Bitwise, other)];
        if let Some(combine) = combine {
            let with = self.source(Type::Pred)?;
            results = results.map(|result| self.combine(combine, result, with));
        }
        if result == Type::Pred {
            let mut moves = vec![(dst, results[0])];
            moves.extend(second.map(|second| (second, results[1])));
            // The guard must hold until both are written.
            moves.sort_by_key(|(dst, _)| self.guard.is_some_and(|guard| guard.predicate == *dst));
            moves.into_iter().for_each(|(dst, src)| self.emit(Op::Move { dst, src }));
            return Ok(());
        }
        let truth = match result {
            Type::Float(format) | Type::FloatPair(format) => format.encode(1.0, Rounding::Zero),
            _ => low_bits(if is_pair { 16 } else { result.bits() }),
        };
        let upper = if is_pair { truth << 16 } else { 0 };
        let kernel = binary(move |first, second| ((first & 1) * truth) | ((second & 1) * upper));
        self.emit_compute(dst, &results, Spread::Bitwise, kernel);
        Ok(())
    }

    fn combine(&mut self, how: &str, a: Reg, b: Reg) -> Reg {
        let kernel = match how {
            "and" => binary(|a, b| a & b & 1),
            "or" => binary(|a, b| (a | b) & 1),
            _ => binary(|a, b| (a ^ b) & 1),
        };
        self.derive(&[a, b], Spread::Bitwise, kernel)
    }
}
