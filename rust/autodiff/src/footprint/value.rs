//! The integers, pointers and masks of one program, in closed form.

use tilecall_ir::{
    BinaryOp, Comparison, DType, Element, InstData, Kernel, OffsetOperands, Op, Type, UnaryOp,
    Value,
};

/// Tiles with more axes are not followed. Those with fewer get trailing axes of length 1.
pub(crate) const RANK: usize = 4;

pub(crate) type Lengths = [u32; RANK];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Known {
    Nothing,
    Affine(Affine),
    Mask(Mask),
    /// Integers or pointers with no closed form. Those with one number are equal.
    Named(u32),
}

/// `base` plus each coordinate times its stride. A pointer counts elements from its parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Affine {
    pub base: i64,
    /// Zero along an axis of length 1.
    pub strides: [i64; RANK],
}

/// No lane is on outside a box of coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Mask {
    pub starts: Lengths,
    pub ends: Lengths,
    /// Whether every lane inside is on.
    pub is_exact: bool,
}

pub(crate) fn lengths(ty: &Type) -> Option<Lengths> {
    (ty.rank() <= RANK).then(|| std::array::from_fn(|axis| *ty.shape.get(axis).unwrap_or(&1)))
}

impl Affine {
    pub fn uniform(base: i64) -> Self {
        Self { base, strides: [0; RANK] }
    }

    fn number(self) -> Option<i64> {
        (self.strides == [0; RANK]).then_some(self.base)
    }

    fn range(self, lengths: Lengths) -> (i128, i128) {
        let mut range = (i128::from(self.base), i128::from(self.base));
        for (stride, length) in self.strides.into_iter().zip(lengths) {
            let reach = i128::from(stride) * i128::from(length - 1);
            *if reach < 0 { &mut range.0 } else { &mut range.1 } += reach;
        }
        range
    }

    fn zip(self, other: Self, op: impl Fn(i64, i64) -> Option<i64>) -> Option<Self> {
        let mut strides = self.strides;
        for (stride, other) in strides.iter_mut().zip(other.strides) {
            *stride = op(*stride, other)?;
        }
        Some(Self { base: op(self.base, other.base)?, strides })
    }

    fn times(self, factor: i64) -> Option<Self> {
        self.zip(self, |it, _| it.checked_mul(factor))
    }

    /// The lanes that are below zero.
    fn negative(self, lengths: Lengths) -> Mask {
        let (low, high) = self.range(lengths);
        let mut mask = Mask::uniform(low < 0, lengths);
        let mut varying = (0..RANK).filter(|&axis| self.strides[axis] != 0);
        match (varying.next(), varying.next()) {
            _ if low >= 0 || high < 0 => {}
            (Some(axis), None) => {
                let count = (-low - 1) / i128::from(self.strides[axis]).abs() + 1;
                match self.strides[axis] > 0 {
                    true => mask.ends[axis] = count as u32,
                    false => mask.starts[axis] = lengths[axis] - count as u32,
                }
            }
            _ => mask.is_exact = false,
        }
        mask
    }
}

impl Mask {
    pub fn uniform(is_on: bool, lengths: Lengths) -> Self {
        Self { starts: [0; RANK], ends: if is_on { lengths } else { [0; RANK] }, is_exact: true }
    }

    pub fn is_empty(self) -> bool {
        (0..RANK).any(|axis| self.starts[axis] >= self.ends[axis])
    }

    /// Whether all lanes are on or all are off, and which.
    pub fn truth(self, lengths: Lengths) -> Option<bool> {
        if self.is_empty() {
            Some(false)
        } else {
            (self == Self::uniform(true, lengths)).then_some(true)
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            starts: std::array::from_fn(|axis| self.starts[axis].max(other.starts[axis])),
            ends: std::array::from_fn(|axis| self.ends[axis].min(other.ends[axis])),
            is_exact: self.is_exact && other.is_exact,
        }
    }
}

impl Known {
    /// An integer or a bool with these bits.
    pub fn of_bits(dtype: DType, bits: u64) -> Self {
        match (dtype, i64::try_from(dtype.int_value(bits))) {
            (DType::Bool, Ok(it)) => Self::Mask(Mask::uniform(it != 0, [1; RANK])),
            (_, Ok(it)) if dtype.is_int() => Self::Affine(Affine::uniform(it)),
            _ => Self::Nothing,
        }
    }

    pub fn affine(self) -> Option<Affine> {
        if let Self::Affine(affine) = self { Some(affine) } else { None }
    }

    pub fn number(self) -> Option<i64> {
        self.affine()?.number()
    }

    pub fn mask(self, lengths: Lengths) -> Mask {
        match self {
            Self::Mask(mask) => mask,
            _ => Mask { is_exact: false, ..Mask::uniform(true, lengths) },
        }
    }

    /// The same elements with new axes, each of which is an old one or else repeats them.
    fn moved(self, sources: [Option<usize>; RANK], lengths: Lengths) -> Self {
        match self {
            Self::Nothing | Self::Named(_) => Self::Nothing,
            Self::Affine(it) => {
                let strides = sources.map(|source| source.map_or(0, |axis| it.strides[axis]));
                Self::Affine(Affine { strides, ..it })
            }
            Self::Mask(it) if it.is_empty() => Self::Mask(Mask::uniform(false, lengths)),
            Self::Mask(it) => Self::Mask(Mask {
                starts: sources.map(|source| source.map_or(0, |axis| it.starts[axis])),
                ends: std::array::from_fn(|at| {
                    sources[at].map_or(lengths[at], |axis| it.ends[axis])
                }),
                ..it
            }),
        }
    }
}

/// The result of a pure instruction. It is absent if it has no closed form, or if it wraps.
pub(crate) fn evaluate(kernel: &Kernel, inst: &InstData, values: &[Known]) -> Option<Known> {
    let ty = kernel.ty(inst.result());
    let (lengths, dtype) = (lengths(ty)?, ty.element.storage());
    let of = |value: Value| values[value.index()];
    let arg = |position: usize| of(inst.args[position]);
    let known = match &inst.op {
        Op::Const(bits) => Known::of_bits(dtype, *bits),
        Op::Arange { start } => {
            let strides = [(lengths[0] > 1).into(), 0, 0, 0];
            Known::Affine(Affine { base: (*start).into(), strides })
        }
        Op::Broadcast | Op::Reshape | Op::Permute(_) => {
            let old = self::lengths(kernel.ty(inst.operand()))?;
            arg(0).moved(source_axes(&inst.op, old, lengths)?, lengths)
        }
        Op::Hint(..) => arg(0),
        Op::Cast(_) => match (arg(0), dtype) {
            (Known::Affine(it), DType::Bool) => {
                Known::Mask(Mask::uniform(it.number()? != 0, lengths))
            }
            (Known::Mask(_), DType::Bool) | (Known::Affine(_), _) => arg(0),
            (mask, _) => Known::Affine(Affine::uniform(mask.mask(lengths).truth(lengths)?.into())),
        },
        Op::Bitcast if kernel.ty(inst.operand()) == ty => arg(0),
        Op::Bitcast if dtype.is_int() && ty.element.number().is_some() => {
            kernel.ty(inst.operand()).element.number().map(|_| arg(0))?
        }
        Op::AddPtr => {
            let OffsetOperands { pointer, offset } = inst.offset();
            Known::Affine(of(pointer).affine()?.zip(of(offset).affine()?, i64::checked_add)?)
        }
        Op::Select => of(inst.chosen(of(inst.condition()).mask(lengths).truth(lengths)?)),
        Op::Compare(comparison) if kernel.ty(inst.sides()[0]).element.number().is_some() => {
            Known::Mask(compare(*comparison, arg(0).affine()?, arg(1).affine()?, lengths)?)
        }
        Op::Unary(UnaryOp::Not) if dtype == DType::Bool => {
            Known::Mask(Mask::uniform(!arg(0).mask(lengths).truth(lengths)?, lengths))
        }
        Op::Binary(op) if dtype == DType::Bool => {
            let [a, b] = [0, 1].map(|position| arg(position).mask(lengths));
            Known::Mask(match (op, a.truth(lengths), b.truth(lengths)) {
                (BinaryOp::And, ..) => a.and(b),
                (BinaryOp::Or, Some(true), _) | (_, _, Some(false)) => a,
                (BinaryOp::Or, _, Some(true)) | (_, Some(false), _) => b,
                _ => return None,
            })
        }
        Op::Binary(op) => Known::Affine(binary(*op, arg(0).affine()?, arg(1).affine()?, lengths)?),
        _ => return None,
    };
    if let (Known::Affine(affine), Element::Number(dtype)) = (known, ty.element) {
        let (low, high) = affine.range(lengths);
        return [low, high].iter().all(|&it| dtype.int_value(it as u64) == it).then_some(known);
    }
    Some(known)
}

fn source_axes(op: &Op, old: Lengths, new: Lengths) -> Option<[Option<usize>; RANK]> {
    let mut long = (0..RANK).filter(|&axis| old[axis] > 1);
    let mut sources = [None; RANK];
    for axis in (0..RANK).filter(|&axis| new[axis] > 1) {
        sources[axis] = match op {
            Op::Permute(order) => Some(order[axis].into()),
            Op::Reshape => Some(long.next().filter(|&source| old[source] == new[axis])?),
            _ => (old[axis] > 1).then_some(axis),
        };
    }
    Some(sources)
}

fn compare(comparison: Comparison, a: Affine, b: Affine, lengths: Lengths) -> Option<Mask> {
    let below = |a: Affine, b: Affine, slack: i64| {
        let difference = a.zip(b, i64::checked_sub)?;
        Some(Affine { base: difference.base.checked_sub(slack)?, ..difference }.negative(lengths))
    };
    let equal = || Some(below(a, b, 1)?.and(below(b, a, 1)?));
    match comparison {
        Comparison::Lt => below(a, b, 0),
        Comparison::Le => below(a, b, 1),
        Comparison::Gt => below(b, a, 0),
        Comparison::Ge => below(b, a, 1),
        Comparison::Eq => equal(),
        Comparison::Ne => Some(Mask::uniform(!equal()?.truth(lengths)?, lengths)),
    }
}

fn binary(op: BinaryOp, a: Affine, b: Affine, lengths: Lengths) -> Option<Affine> {
    use BinaryOp::*;
    let shift = || u32::try_from(b.number()?).ok().filter(|&amount| amount < 32);
    Some(match op {
        Add => a.zip(b, i64::checked_add)?,
        Sub => a.zip(b, i64::checked_sub)?,
        Mul => match b.number() {
            Some(factor) => a.times(factor)?,
            None => b.times(a.number()?)?,
        },
        Shl => a.times(1 << shift()?)?,
        Div | Rem => {
            let ((low, high), divisor) = (a.range(lengths), b.number().filter(|&it| it > 0)?);
            let quotient = i64::try_from(low / i128::from(divisor)).ok()?;
            (high / i128::from(divisor) == quotient.into()).then_some(())?;
            match op {
                Div => Affine::uniform(quotient),
                _ => Affine { base: a.base - quotient * divisor, ..a },
            }
        }
        Min | Max => match a.zip(b, i64::checked_sub)?.range(lengths) {
            (_, ..=0) => [b, a][usize::from(op == Min)],
            (0.., _) => [a, b][usize::from(op == Min)],
            _ => return None,
        },
        Shr => Affine::uniform(a.number()? >> shift()?),
        And => Affine::uniform(a.number()? & b.number()?),
        Or => Affine::uniform(a.number()? | b.number()?),
        Xor => Affine::uniform(a.number()? ^ b.number()?),
        DivExact | MulHigh | MinNan | MaxNan => return None,
    })
}
