//! Floating-point arithmetic.

use super::{BAD_TYPE, Decoder, binary, both_halves, ternary, unary};
use crate::parse::Result;
use crate::program::{Kernel, Spread};
use crate::softfloat::Format::{self, Bf16, F16, F32, F64};
use crate::softfloat::Rounding::{self, NearestEven};
use crate::types::Type;

/// What an instruction does to its result after rounding.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Finish {
    pub flush: bool,
    /// Clamps to 0..=1, and NaN to 0.
    pub saturate: bool,
    /// Clamps what is negative to 0.
    pub relu: bool,
}

impl Finish {
    #[inline]
    pub fn apply(self, format: Format, bits: u64) -> u64 {
        let bits = if self.flush { format.flush(bits) } else { bits };
        if !(self.saturate || self.relu) {
            return bits;
        }
        match format.decode(bits) {
            value if self.saturate && value > 1.0 => format.encode(1.0, NearestEven),
            value if value > 0.0 || value.is_nan() && !self.saturate => bits,
            _ => 0,
        }
    }
}

/// `min` or `max` as PTX has them: -0 is below +0, and a NaN loses unless `keeps_nan`.
#[inline]
pub(super) fn extreme(is_max: bool, keeps_nan: bool, a: f64, b: f64) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_gt() == is_max => a,
        (false, false) => b,
        (false, true) if !keeps_nan => a,
        (true, false) if !keeps_nan => b,
        _ => f64::NAN,
    }
}

/// The host's own arithmetic, where it gives the same bits.
fn native(name: &str, format: Format) -> Option<Kernel> {
    fn single(f: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Kernel {
        ternary(move |a, b, c| {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            let result = f(a, b, c);
            if result.is_nan() { F32.nan() } else { result.to_bits().into() }
        })
    }
    fn double(f: impl Fn(f64, f64, f64) -> f64 + Send + Sync + 'static) -> Kernel {
        ternary(move |a, b, c| f(f64::from_bits(a), f64::from_bits(b), f64::from_bits(c)).to_bits())
    }
    Some(match (name, format) {
        ("add", F32) => single(|a, b, _| a + b),
        ("sub", F32) => single(|a, b, _| a - b),
        ("mul", F32) => single(|a, b, _| a * b),
        ("div", F32) => single(|a, b, _| a / b),
        ("fma", F32) => single(f32::mul_add),
        ("sqrt", F32) => single(|a, _, _| a.sqrt()),
        ("add", F64) => double(|a, b, _| a + b),
        ("sub", F64) => double(|a, b, _| a - b),
        ("mul", F64) => double(|a, b, _| a * b),
        ("div", F64) => double(|a, b, _| a / b),
        ("fma", F64) => double(f64::mul_add),
        ("sqrt", F64) => double(|a, _, _| a.sqrt()),
        _ => return None,
    })
}

/// The type and the modifiers that every arithmetic instruction shares.
#[derive(Clone, Copy)]
struct Form {
    ty: Type,
    format: Format,
    finish: Finish,
}

impl Decoder<'_, '_> {
    pub(super) fn rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.take_as(|name| match name.strip_suffix(suffix)? {
            "rn" => Some(NearestEven),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    pub(super) fn float(&mut self) -> Result<()> {
        let ty = self.ty()?;
        let (Type::Float(format @ (F64 | F32 | F16 | Bf16))
        | Type::FloatPair(format @ (F16 | Bf16))) = ty
        else {
            return Err(BAD_TYPE.into());
        };
        let half = |name| Type::named(name).filter(|ty| matches!(ty, Type::Float(F16 | Bf16)));
        if format == F32
            && let Some(Type::Float(narrow)) = self.take_as(half)
        {
            return self.mixed(narrow);
        }
        let has_halves = matches!(
            self.name,
            "add" | "sub" | "mul" | "fma" | "min" | "max" | "abs" | "neg" | "ex2" | "tanh"
        );
        if format.bits() == 16 && !has_halves {
            return Err(BAD_TYPE.into());
        }
        let bf16_is_old = matches!(self.name, "fma" | "min" | "max" | "abs" | "neg");
        self.needs(format == Bf16 && !bf16_is_old, 90)?;
        let approximate = self.take("approx");
        let flush = (approximate || matches!(format, F32 | F16)) && self.take("ftz");
        let form = Form { ty, format, finish: Finish { flush, ..Finish::default() } };
        let (sign, mask) = (format.sign_bit(), ty.int().mask);
        match self.name {
            _ if approximate => self.approximation(form),
            "min" | "max" => self.min_max(form),
            "abs" | "neg" => {
                let is_abs = self.name == "abs";
                let signed = move |a: u64| if is_abs { a & !sign } else { a ^ sign };
                self.elementwise(form, 1, move |a, _, _| form.finish.apply(format, signed(a)))
            }
            "copysign" => {
                let kernel = binary(move |from, to| (from & sign | to & !sign) & mask);
                self.compute(&[ty; 2], Spread::Bitwise, kernel)
            }
            "testp" => self.classify(form),
            _ => self.rounded(form),
        }
    }

    /// Emits `f`, which works on the bits of one element.
    fn elementwise(
        &mut self,
        Form { ty, .. }: Form,
        arity: usize,
        f: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static,
    ) -> Result<()> {
        let (spread, kernel) = match ty {
            Type::FloatPair(_) => {
                (Spread::Halves, ternary(move |a, b, c| both_halves(&f, a, b, c)))
            }
            _ => (Spread::Whole(ty.bits()), ternary(f)),
        };
        self.compute(&[ty; 3][..arity], spread, kernel)
    }

    /// Emits `f`, which takes the values of the sources and gives rounded bits.
    fn on_values(
        &mut self,
        form: Form,
        arity: usize,
        f: impl Fn(f64, f64, f64) -> u64 + Send + Sync + 'static,
    ) -> Result<()> {
        let Form { format, finish, .. } = form;
        let value = move |bits| format.decode(if finish.flush { format.flush(bits) } else { bits });
        self.elementwise(form, arity, move |a, b, c| {
            finish.apply(format, f(value(a), value(b), value(c)))
        })
    }

    fn rounded(&mut self, mut form: Form) -> Result<()> {
        let format = form.format;
        let name = if self.name == "mad" { "fma" } else { self.name };
        let rounding = match format {
            F32 if name == "div" && self.take("full") => Some(NearestEven),
            F32 | F64 => self.rounding(""),
            _ => self.take("rn").then_some(NearestEven),
        };
        let rounding = match name {
            "add" | "sub" | "mul" => rounding.unwrap_or(NearestEven),
            "fma" | "div" | "rcp" | "sqrt" => rounding.ok_or("expected a rounding modifier")?,
            _ => return Err("expected `.approx`".into()),
        };
        let can_saturate = matches!(name, "add" | "sub" | "mul" | "fma");
        form.finish.saturate = can_saturate && matches!(format, F32 | F16) && self.take("sat");
        form.finish.relu = name == "fma" && format.bits() == 16 && self.take("relu");
        type Operation = fn(Format, [f64; 3], Rounding) -> u64;
        let (arity, f): (usize, Operation) = match name {
            "add" => (2, |format, [a, b, _], rounding| format.add(a, b, rounding)),
            "sub" => (2, |format, [a, b, _], rounding| format.add(a, -b, rounding)),
            "mul" => (2, |format, [a, b, _], rounding| format.mul(a, b, rounding)),
            "div" => (2, |format, [a, b, _], rounding| format.div(a, b, rounding)),
            "fma" => (3, |format, [a, b, c], rounding| format.fma(a, b, c, rounding)),
            "rcp" => (1, |format, [a, ..], rounding| format.div(1.0, a, rounding)),
            _ => (1, |format, [a, ..], rounding| format.sqrt(a, rounding)),
        };
        let plain = rounding == NearestEven && form.finish == Finish::default();
        match native(name, format).filter(|_| plain) {
            Some(kernel) => self.compute(&[form.ty; 3][..arity], Spread::Whole(64), kernel),
            None => self.on_values(form, arity, move |a, b, c| f(format, [a, b, c], rounding)),
        }
    }

    /// All sources but the last have 16 bits, and the result is an `f32`.
    fn mixed(&mut self, narrow: Format) -> Result<()> {
        self.needs(true, 100)?;
        let (rounding, half) = (self.rounding(""), Type::Float(narrow));
        let (types, kernel): (&[Type], _) = match (self.name, rounding) {
            ("fma", Some(rounding)) => (
                &[half, half, Type::F32],
                ternary(move |a, b, c| {
                    F32.fma(narrow.decode(a), narrow.decode(b), F32.decode(c), rounding)
                }),
            ),
            ("add" | "sub", _) => {
                let (sign, rounding) =
                    (if self.name == "sub" { -1.0 } else { 1.0 }, rounding.unwrap_or(NearestEven));
                (
                    &[half, Type::F32],
                    binary(move |a, c| F32.add(narrow.decode(a), sign * F32.decode(c), rounding)),
                )
            }
            _ => return Err(BAD_TYPE.into()),
        };
        self.compute(types, Spread::Whole(32), kernel)
    }

    fn approximation(&mut self, form: Form) -> Result<()> {
        let Form { format, finish, .. } = form;
        let f: fn(f64) -> f64 = match (self.name, format) {
            ("div", F32) => {
                // The reciprocal of a huge divisor is subnormal, and the unit flushes it.
                let reciprocal = |b: f64| if b.abs() > 2f64.powi(126) { 0.0 / b } else { 1.0 / b };
                return self
                    .on_values(form, 2, move |a, b, _| F32.mul(a, reciprocal(b), NearestEven));
            }
            ("rcp", F32) => |a| 1.0 / a,
            ("rcp", F64) if finish.flush => |a| 1.0 / a,
            ("rsqrt", F32 | F64) => |a| 1.0 / a.sqrt(),
            ("sqrt", F32) => f64::sqrt,
            ("sin", F32) => libm::sin,
            ("cos", F32) => libm::cos,
            ("lg2", F32) => libm::log2,
            ("ex2", F32) => libm::exp2,
            ("ex2", F16 | Bf16) if finish.flush == (format == Bf16) => libm::exp2,
            ("tanh", F32 | F16 | Bf16) if !finish.flush => libm::tanh,
            _ => return Err("there is no such approximation".into()),
        };
        if format == F64 && finish.flush {
            // Approximations on `.ftz.f64` read and write only the upper word.
            let upper = |value: f64| value.to_bits() & !0xffff_ffff;
            return self.on_values(form, 1, move |a, _, _| match f(f64::from_bits(upper(a))) {
                result if result.is_nan() || a.is_nan() => 0x7fff_ffff << 32,
                result => upper(result),
            });
        }
        if format == F32 {
            let flush = move |bits| if finish.flush { F32.flush(bits) } else { bits };
            let kernel = unary(move |a| flush(F32.encode(f(F32.decode(flush(a))), NearestEven)));
            return self.compute(&[form.ty], Spread::Whole(32), kernel);
        }
        self.on_values(form, 1, move |a, _, _| format.encode(f(a), NearestEven))
    }

    fn min_max(&mut self, form: Form) -> Result<()> {
        let (format, is_max) = (form.format, self.name == "max");
        let keeps_nan = format != F64 && self.take("NaN");
        if format != F64 && self.take("xorsign") {
            self.require_all(&["abs"])?;
            self.needs(true, 86)?;
            return self.on_values(form, 2, move |a, b, _| {
                let magnitude = extreme(is_max, keeps_nan, a.abs(), b.abs());
                let negative = a.is_sign_negative() != b.is_sign_negative();
                format.encode(if negative { -magnitude } else { magnitude }, NearestEven)
            });
        }
        if format == F32 && !form.finish.flush {
            let pick = move |a, b| extreme(is_max, keeps_nan, F32.decode(a), F32.decode(b));
            let kernel = binary(move |a, b| F32.encode(pick(a, b), NearestEven));
            return self.compute(&[form.ty; 2], Spread::Whole(32), kernel);
        }
        self.on_values(form, 2, move |a, b, _| {
            format.encode(extreme(is_max, keeps_nan, a, b), NearestEven)
        })
    }

    fn classify(&mut self, Form { ty, format, .. }: Form) -> Result<()> {
        let classes = ["finite", "infinite", "number", "notanumber", "normal", "subnormal"];
        let test: fn(f64, bool) -> bool = match self.require_any(&classes)? {
            "finite" => |value, _| value.is_finite(),
            "infinite" => |value, _| value.is_infinite(),
            "number" => |value, _| !value.is_nan(),
            "notanumber" => |value, _| value.is_nan(),
            // PTX counts zero as normal.
            "normal" => |value, subnormal| value.is_finite() && !subnormal,
            _ => |_, subnormal| subnormal,
        };
        let kernel = unary(move |a| test(format.decode(a), format.is_subnormal(a)).into());
        self.compute(&[ty], Spread::Whole(ty.bits()), kernel)
    }
}
