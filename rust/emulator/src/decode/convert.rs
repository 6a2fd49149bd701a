//! `cvt`, and conversions of addresses.

use super::float::Finish;
use super::{BAD_TYPE, Decoder, binary, unary};
use crate::parse::Result;
use crate::program::{Kernel, Op, Space, Spread, window};
use crate::softfloat::Format::{self, Bf16, E4m3, E5m2, F16, F32, F64, Tf32};
use crate::softfloat::Rounding::{self, NearestEven};
use crate::types::Type::{self, Float, FloatPair, Signed, Unsigned};

#[inline]
fn to_integral(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        NearestEven => value.round_ties_even(),
        Rounding::NearestAway => value.round(),
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

/// Converts one float to another format, or to an integral value in the same one.
#[derive(Clone, Copy)]
struct FloatCast {
    from: Format,
    to: Format,
    flush_source: bool,
    integral: Option<Rounding>,
    rounding: Rounding,
    /// The magnitude to which `.satfinite` clamps, or infinity.
    limit: f64,
    finish: Finish,
}

impl FloatCast {
    #[inline]
    fn apply(self, bits: u64) -> u64 {
        let value = self.from.decode(if self.flush_source { self.from.flush(bits) } else { bits });
        let value = self.integral.map_or(value, |rounding| to_integral(value, rounding));
        let value = if value.abs() > self.limit { self.limit.copysign(value) } else { value };
        self.finish.apply(self.to, self.to.encode(value, self.rounding))
    }

    /// The commonest casts get loops of their own, with no choice inside.
    fn kernel(self) -> Kernel {
        let is_plain = (self.integral, self.rounding, self.limit)
            == (None, NearestEven, f64::INFINITY)
            && !self.flush_source
            && self.finish == Finish::default();
        match (self.from, self.to) {
            (F32, F16) if is_plain => unary(|a| F16.encode(F32.decode(a), NearestEven)),
            (F32, Bf16) if is_plain => unary(|a| Bf16.encode(F32.decode(a), NearestEven)),
            (F16, F32) if is_plain => unary(|a| F32.encode(F16.decode(a), NearestEven)),
            (Bf16, F32) if is_plain => unary(|a| F32.encode(Bf16.decode(a), NearestEven)),
            _ => unary(move |a| self.apply(a)),
        }
    }
}

impl Decoder<'_, '_> {
    pub(super) fn convert(&mut self) -> Result<()> {
        let (to, from) = (self.ty()?, self.ty()?);
        self.needs(conversion_needs_sm90(to, from), 90)?;
        let whole = Spread::Whole(from.bits());
        let (target, source) = (to.int(), from.int());
        let ftz = (to == Type::F32 || from == Type::F32) && self.take("ftz");
        let saturate = self.take("sat");
        // Integer results are extended, because the destination may be wider than their type.
        let (spread, kernel) = match (to, from) {
            (Signed(_) | Unsigned(_), Signed(_) | Unsigned(_)) => match saturate {
                true => (whole, unary(move |a| target.saturate(source.value(a)))),
                false => (Spread::Bitwise, unary(move |a| target.extend(source.extend(a)))),
            },
            (Signed(_) | Unsigned(_), Float(format @ (F64 | F32 | F16 | Bf16))) => {
                let rounding = self.rounding("i").ok_or("expected an integer rounding")?;
                // The manual's `cvt` notes: a NaN becomes 0 unless 64 bits are involved.
                let is_wide = format == F64 || target.bits == 64;
                let nan = target.extend(u64::from(is_wide) << (target.bits - 1));
                let kernel =
                    unary(move |a| match format.decode(if ftz { F32.flush(a) } else { a }) {
                        value if value.is_nan() => nan,
                        value => target.saturate(to_integral(value, rounding) as i128),
                    });
                (whole, kernel)
            }
            (Float(format @ (F64 | F32 | F16 | Bf16)), Signed(_) | Unsigned(_)) => {
                let rounding = self.rounding("").ok_or("expected a rounding modifier")?;
                let finish = Finish { saturate, ..Finish::default() };
                let rounded = move |a| format.encode_integer(source.value(a), rounding);
                (whole, unary(move |a| finish.apply(format, rounded(a))))
            }
            (Float(_) | FloatPair(_), Float(_) | FloatPair(_)) => {
                return self.convert_floats(to, from, ftz, saturate);
            }
            _ => return Err(BAD_TYPE.into()),
        };
        self.compute(&[from], spread, kernel)
    }

    fn convert_floats(&mut self, to: Type, from: Type, ftz: bool, saturate: bool) -> Result<()> {
        let (target, source) = match (to, from) {
            (Float(to @ (F64 | F32 | F16 | Bf16)), Float(from @ (F64 | F32 | F16 | Bf16)))
            | (Float(to @ Tf32) | FloatPair(to), Float(from @ F32))
            | (FloatPair(to @ (E4m3 | E5m2)), FloatPair(from @ F16))
            | (FloatPair(to @ F16), FloatPair(from @ (E4m3 | E5m2))) => (to, from),
            _ => return Err(BAD_TYPE.into()),
        };
        let has_fp8 = target.bits() == 8 || source.bits() == 8;
        self.needs(has_fp8, 89)?;
        let rounding = if has_fp8 {
            self.require_all(&["rn"]).map(|()| NearestEven)?
        } else if target == Tf32 && self.take("rna") {
            Rounding::NearestAway
        } else if target == Tf32 || target.bits() < source.bits() {
            self.needs(target == Tf32, 90)?;
            self.rounding("").ok_or("expected a rounding modifier")?
        } else if target != source && (target == Bf16 || source == Bf16) {
            self.rounding("").unwrap_or(NearestEven)
        } else {
            NearestEven
        };
        let is_narrow = target == Tf32 || target.bits() <= 16;
        let finite = is_narrow && self.take("satfinite");
        if target.bits() == 8 && !finite {
            return Err("expected `.satfinite`".into());
        }
        let relu = is_narrow && self.take("relu");
        let cast = FloatCast {
            from: source,
            to: target,
            flush_source: ftz && source == F32,
            integral: if target == source { self.rounding("i") } else { None },
            rounding,
            limit: if finite { target.max_finite() } else { f64::INFINITY },
            finish: Finish { flush: ftz && target == F32, saturate, relu },
        };
        let whole = Spread::Whole(source.bits());
        if let Float(_) = to {
            return self.compute(&[from], whole, cast.kernel());
        }

        // Each half is converted apart, so that one may be undefined while the other is not.
        let dst = self.destination()?;
        let first = self.source(from)?;
        let halves = match from {
            Float(_) => [first, self.source(from)?],
            _ => {
                [self.derive(&[first], Spread::Bitwise, unary(move |a| a >> source.bits())), first]
            }
        };
        let halves = halves.map(|half| self.derive(&[half], whole, cast.kernel()));
        let (bits, mask) = (target.bits(), Float(target).int().mask);
        let pack = binary(move |upper, lower| (upper & mask) << bits | lower & mask);
        self.emit_compute(dst, &halves, Spread::Bitwise, pack);
        Ok(())
    }

    pub(super) fn convert_address(&mut self) -> Result<()> {
        // Without clusters, a block's own shared memory is all of its cluster's.
        let space = if self.take("shared::cluster") { Space::Shared } else { self.space() };
        let start = match space {
            Space::Shared => Some(window::SHARED),
            Space::Local => Some(window::LOCAL),
            Space::Global | Space::Generic => None,
        };
        if self.name == "isspacep" {
            let within = |a: u64, start: u64| a.wrapping_sub(start) < window::SIZE;
            let kernel = unary(move |a| match start {
                Some(start) => within(a, start).into(),
                None => (!within(a, window::SHARED) && !within(a, window::LOCAL)).into(),
            });
            return self.compute(&[Type::B64], Spread::Whole(64), kernel);
        }
        self.require_all(&["u64"])?;
        let offset = match (start, self.take("to")) {
            (Some(start), false) => start,
            (Some(start), true) => start.wrapping_neg(),
            (None, _) => {
                let op = Op::Move { dst: self.destination()?, src: self.source(Type::B64)? };
                self.emit(op);
                return Ok(());
            }
        };
        self.compute(&[Type::B64], Spread::Upward, unary(move |a| a.wrapping_add(offset)))
    }
}

/// Before sm_90, `bf16` converts only to and from `f32`.
fn conversion_needs_sm90(to: Type, from: Type) -> bool {
    (to == Float(Bf16) && from != Type::F32) || (from == Float(Bf16) && to != Type::F32)
}
