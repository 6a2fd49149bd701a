//! The types that instructions name.

use crate::lanes::low_bits;
use crate::softfloat::Format;

/// An integer type, kept as masks so that one branch-free loop serves every width and sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int {
    pub bits: u32,
    pub mask: u64,
    /// The sign bit, or 0 if unsigned.
    pub sign: u64,
}

impl Int {
    pub fn new(bits: u32, signed: bool) -> Self {
        Self { bits, mask: low_bits(bits), sign: u64::from(signed) << (bits - 1) }
    }

    pub fn signed(self) -> bool {
        self.sign != 0
    }

    /// Extends the low bits of a register to 64.
    #[inline]
    pub fn extend(self, bits: u64) -> u64 {
        self.key(bits).wrapping_sub(self.sign)
    }

    /// An unsigned number that sorts as the value does.
    #[inline]
    pub fn key(self, bits: u64) -> u64 {
        (bits & self.mask) ^ self.sign
    }

    #[inline]
    pub fn value(self, bits: u64) -> i128 {
        i128::from(self.key(bits)) - i128::from(self.sign)
    }

    /// The nearest value of this type, extended to 64 bits.
    #[inline]
    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(-i128::from(self.sign), i128::from(self.mask - self.sign)) as u64
    }

    #[inline]
    pub fn min(self, a: u64, b: u64) -> u64 {
        self.key(a).min(self.key(b)) ^ self.sign
    }

    #[inline]
    pub fn max(self, a: u64, b: u64) -> u64 {
        self.key(a).max(self.key(b)) ^ self.sign
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Pred,
    Bits(u32),
    Unsigned(u32),
    Signed(u32),
    /// Two 16-bit integers in one register.
    IntPair {
        signed: bool,
    },
    Float(Format),
    /// Two floats in one register.
    FloatPair(Format),
}

impl Type {
    pub const B32: Self = Self::Bits(32);
    pub const B64: Self = Self::Bits(64);
    pub const F32: Self = Self::Float(Format::F32);
    pub const F64: Self = Self::Float(Format::F64);

    pub fn named(name: &str) -> Option<Self> {
        let format = |name| match name {
            "f64" => Some(Format::F64),
            "f32" => Some(Format::F32),
            "tf32" => Some(Format::Tf32),
            "f16" => Some(Format::F16),
            "bf16" => Some(Format::Bf16),
            "e4m3" => Some(Format::E4m3),
            "e5m2" => Some(Format::E5m2),
            _ => None,
        };
        match (name, name.strip_suffix("x2")) {
            ("pred", _) => Some(Self::Pred),
            (_, Some("s16")) => Some(Self::IntPair { signed: true }),
            (_, Some("u16")) => Some(Self::IntPair { signed: false }),
            (_, Some(half)) => format(half).filter(|half| half.bits() <= 16).map(Self::FloatPair),
            (_, None) => format(name).map(Self::Float).or_else(|| {
                let (kind, bits) = name.split_at_checked(1)?;
                let bits = bits.parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?;
                match kind {
                    "b" => Some(Self::Bits(bits)),
                    "u" => Some(Self::Unsigned(bits)),
                    "s" => Some(Self::Signed(bits)),
                    _ => None,
                }
            }),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::Bits(bits) | Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::IntPair { .. } => 32,
            Self::Float(format) => format.bits(),
            Self::FloatPair(format) => 2 * format.bits(),
        }
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// The type's bits as an integer: unsigned unless the type is signed.
    pub fn int(self) -> Int {
        Int::new(self.bits(), matches!(self, Self::Signed(_)))
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::FloatPair(_))
    }
}
