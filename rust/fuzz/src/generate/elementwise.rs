//! Elementwise operations with exact results.

use tilecall_ir::DType::{self, *};
use tilecall_ir::{BinaryOp, Comparison, InlineAsm, Op, Rounding, Type, UnaryOp, Value};

use super::data::BOUNDARY_BITS;
use super::{Generator, Want, when};

/// Inline assembly that works on any number of packed elements.
const XOR_ASSEMBLY: &str = "xor.b32 $0, $1, $2;";

impl Generator {
    pub(super) fn unary(&mut self, ty: &Type, want: Want) -> Value {
        let dtype = ty.element.storage();
        let op = self.choose.among(&[
            (when(!dtype.is_float(), 2), UnaryOp::Not),
            (when(dtype.is_float() || dtype.is_signed(), 2), UnaryOp::Abs),
            (when(dtype.is_float(), 1), UnaryOp::Floor),
            (when(dtype.is_float(), 1), UnaryOp::Ceil),
            (when(matches!(dtype, F32 | F64) && want == Want::Any, 1), UnaryOp::SqrtExact),
        ]);
        let x = self.value(ty, want);
        self.b.unary(op, x)
    }

    pub(super) fn binary(&mut self, ty: &Type, want: Want) -> Value {
        use BinaryOp::*;
        let dtype = ty.element.storage();
        let (int, float, any) = (dtype.is_int(), dtype.is_float(), want == Want::Any);
        let (number, wide) = (int || float, any && matches!(dtype, F32 | F64));
        let halves = if any { Some(want) } else { want.share(dtype, 2) };
        let shifts = if dtype.bits() == 64 { 7 } else { 3 };
        let op = self.choose.among(&[
            (when(number && halves.is_some(), 12), Add),
            (when(number && halves.is_some(), 5), Sub),
            (when(int || (float && !(any && self.fp_fusion)), 8), Mul),
            (when(number, 2), Min),
            (when(number, 2), Max),
            (when(!float, 3), And),
            (when(!float, 2), Or),
            (when(!float, 2), Xor),
            (when(int || (wide && dtype == F64), 4), Div),
            (when(int, 4) + when(wide, 1), Rem),
            (when(int, shifts), Shl),
            (when(int, shifts), Shr),
            (when(matches!(dtype, U32 | U64), 4), MulHigh),
            (when(wide, 2), DivExact),
            (when(float, 1), MinNan),
            (when(float, 1), MaxNan),
        ]);
        let each = match (op, want) {
            (Add | Sub, _) => halves.expect("otherwise the weight is 0"),
            (Mul, Want::Whole(bound)) => Want::Whole(bound.isqrt()),
            _ => want,
        };
        let a = self.value(ty, each);
        let mut b = if self.choose.chance(if float || matches!(op, Add | Sub) { 25 } else { 60 }) {
            self.node(|g| g.constant(ty, each))
        } else {
            self.value(ty, each)
        };
        if int && matches!(op, Div | Rem) {
            b = self.safe_divisor(b);
        } else if matches!(op, Shl | Shr) && self.choose.chance(50) {
            let low_bits = self.same(b, (dtype.bits() - 1).into());
            b = self.b.binary(And, b, low_bits);
        }
        if int && self.choose.chance(if matches!(op, Shl | Shr) { 35 } else { 4 }) {
            b = self.past_boundary(b);
        }
        self.b.binary(op, a, b)
    }

    /// Small positive numbers with one high bit set, which code that drops that bit takes for small.
    fn past_boundary(&mut self, x: Value) -> Value {
        let ty = self.b.ty(x).clone();
        let width = ty.element.storage().bits() as i32;
        let bits = BOUNDARY_BITS.map(|bit| (when(bit < width, if bit == 32 { 6 } else { 1 }), bit));
        let high = 1 << self.choose.among(&bits);
        let (high, low_bits) = (self.number(ty.element.storage(), high), self.same(x, 15));
        let low = self.b.binary(BinaryOp::And, x, low_bits);
        self.apply(BinaryOp::Or, low, high)
    }

    /// Neither 0 nor, since it may overflow, -1.
    fn safe_divisor(&mut self, divisor: Value) -> Value {
        let all = self.b.ty(divisor).element.storage().mask();
        if self.b.kernel.constant(divisor).is_some_and(|bits| bits != 0 && bits != all) {
            return divisor;
        }
        [0, all].into_iter().fold(divisor, |divisor, bad| {
            let [bad, good] = [bad, 3].map(|bits| self.same(divisor, bits));
            let is_bad = self.b.compare(Comparison::Eq, divisor, bad);
            self.b.select(is_bad, good, divisor)
        })
    }

    pub(super) fn compare(&mut self, ty: &Type, _: Want) -> Value {
        use Comparison::*;
        let comparison = self.choose.pick(&[Lt, Le, Gt, Ge, Eq, Ne]);
        let ty = ty.with_element(self.dtype(|dtype| !dtype.is_fp8()));
        let a = self.any(&ty);
        let b = match self.choose.chance(40) {
            true => self.node(|g| g.constant(&ty, Want::Any)),
            false => self.any(&ty),
        };
        self.b.compare(comparison, a, b)
    }

    pub(super) fn select(&mut self, ty: &Type, want: Want) -> Value {
        let [a, b] = [(); 2].map(|()| self.value(ty, want));
        let condition = self.any(&ty.with_element(Bool));
        self.b.select(condition, a, b)
    }

    pub(super) fn cast(&mut self, ty: &Type, want: Want) -> Value {
        let to = ty.element.storage();
        let from = self
            .dtype(|from| from != to && (want == Want::Any || from.bits() > 8 || from.is_float()));
        let source = ty.with_element(from);
        let x = match want {
            Want::Whole(bound) if from.is_int() => {
                let x = self.any(&source);
                self.wrap(x, bound)
            }
            Want::Any if !to.is_float() && self.choose.chance(50) => {
                self.value(&source, Want::Whole(u32::MAX))
            }
            _ => self.value(&source, want),
        };
        let can_cut = (from == F32 && to.is_float() && to != F64) || (from, to) == (F64, F32);
        let rounding = [(2, Rounding::NearestEven), (when(can_cut, 1), Rounding::TowardZero)];
        self.b.value(Op::Cast(self.choose.among(&rounding)), &[x], ty.clone())
    }

    /// Brings integers within `-bound..=bound`.
    pub(super) fn wrap(&mut self, x: Value, bound: u32) -> Value {
        let largest = self.b.ty(x).element.storage().mask() / 2;
        let modulus = self.same(x, largest.min(u64::from(bound) + 1));
        self.b.binary(BinaryOp::Rem, x, modulus)
    }

    pub(super) fn bitcast(&mut self, ty: &Type, _: Want) -> Value {
        let to = ty.element.storage();
        let from = self.dtype(|from| from != to && from.bits() == to.bits());
        let x = self.any(&ty.with_element(from));
        let bits = self.b.bitcast(x, to);
        if !from.is_float() {
            return bits;
        }
        let comparable = self.b.cast(x, if from.is_fp8() { F32 } else { from });
        let (is_nan, zero) =
            (self.b.compare(Comparison::Ne, comparable, comparable), self.same(bits, 0));
        self.b.select(is_nan, zero, bits)
    }

    pub(super) fn fma(&mut self, ty: &Type, _: Want) -> Value {
        let args = [(); 3].map(|()| self.any(ty));
        self.b.value(Op::Fma, &args, ty.clone())
    }

    /// Functions that are exact, and the same whether or not subnormal numbers are flushed.
    pub(super) fn libdevice(&mut self, ty: &Type, _: Want) -> Value {
        let (names, own): (&[&str], DType) = match ty.element.storage() {
            F32 => (&["rintf", "truncf", "roundf"], F32),
            F64 => (&["rint", "trunc", "round"], F64),
            I32 | U32 => (&["popc", "clz", "brev", "ffs"], I32),
            _ => (&["brevll", "llabs"], I64),
        };
        let (name, own) = (self.choose.pick(names), ty.with_element(own));
        let mut x = self.any(&own);
        if name == "llabs" {
            // The smallest integer has no magnitude.
            x = self.wrap(x, u32::MAX);
        }
        let result = self.b.value(Op::Libdevice(format!("__nv_{name}")), &[x], own);
        self.b.cast(result, ty.element.storage())
    }

    pub(super) fn assembly(&mut self, ty: &Type, _: Want) -> Value {
        let (text, constraints) = (XOR_ASSEMBLY.into(), "=r,r,r".into());
        let pack = 4 / ty.element.storage().bytes();
        let asm = InlineAsm { text, constraints, pack, pure: !self.choose.chance(25) };
        let args = [(); 2].map(|()| self.any(ty));
        self.b.value(Op::InlineAsm(asm), &args, ty.clone())
    }
}
