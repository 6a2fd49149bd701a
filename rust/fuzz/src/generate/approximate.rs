//! Operations that may be a little off, and by how much.

use tilecall_ir::DType::{F32, F64};
use tilecall_ir::{BinaryOp, DotPrecision, Op, Type, UnaryOp, Value};

use super::{Generator, Want, when};
use crate::case::Agreement;

/// The PTX manual allows its `f32` logarithm, sine and cosine an absolute error of up to 2^-20.5.
const NEAR_ZERO: f64 = 1.0 / (1 << 20) as f64;

impl Generator {
    /// Operands are multiples of 1/64: in -4..=4, or in (0, 8] where they must be positive.
    ///
    /// A bound in units of the last place is CUDA's documented one, plus one for the interpreter.
    /// `Exp` gets two more, for the rounding of `x * log2(e)`.
    pub(super) fn approximate(&mut self, shape: &[u32]) -> (Value, Agreement) {
        let single = !self.choose.chance(25);
        let ty = Type::tile(if single { F32 } else { F64 }, shape);
        let unary = Op::Unary;
        let libdevice =
            |name| Op::Libdevice(format!("__nv_{name}{}", if single { "f" } else { "" }));
        // The operation, whether each operand must be positive, ulps, and absolute error.
        let (op, positive, ulps, absolute): (Op, &[bool], u8, f64) = self.choose.pick(&[
            (unary(UnaryOp::Exp), &[false][..], 5, 0.0),
            (unary(UnaryOp::Exp2), &[false], 3, 0.0),
            (unary(UnaryOp::Log), &[true], 4, NEAR_ZERO),
            (unary(UnaryOp::Log2), &[true], 3, NEAR_ZERO),
            (unary(UnaryOp::Sin), &[false], 3, NEAR_ZERO),
            (unary(UnaryOp::Cos), &[false], 3, NEAR_ZERO),
            (unary(UnaryOp::Sqrt), &[true], 2, 0.0),
            (unary(UnaryOp::Rsqrt), &[true], 3, 0.0),
            (unary(UnaryOp::Erf), &[false], 3, 0.0),
            (Op::Binary(BinaryOp::Div), &[false, true], 3, 0.0),
            (libdevice("tanh"), &[false], 3, 0.0),
            (libdevice("log1p"), &[true], 2, 0.0),
            (libdevice("pow"), &[true, false], 5, 0.0),
        ]);
        let args: Vec<Value> =
            positive.iter().map(|&positive| self.moderate(&ty, positive)).collect();
        let (epsilon, absolute) =
            if single { (f32::EPSILON.into(), absolute) } else { (f64::EPSILON, 0.0) };
        let agreement = Agreement::Within { absolute, relative: f64::from(ulps) * epsilon };
        (self.b.value(op, &args, ty), agreement)
    }

    fn moderate(&mut self, ty: &Type, positive: bool) -> Value {
        let mut x = self.value(ty, Want::Whole(255));
        let mut apply = |op, number| {
            let number = self.same(x, tilecall_interp::float_bits(ty.element.storage(), number));
            x = self.b.binary(op, x, number);
        };
        if positive {
            apply(BinaryOp::Add, 256.0);
        }
        apply(BinaryOp::Mul, 1.0 / 64.0);
        x
    }

    /// A dot whose operands do not fit tf32. Cutting them loses under 2^-10 of each, or 2^-20 when
    /// they are split in two, and each addition loses under 2^-22 of the largest possible sum.
    pub(super) fn rounded_dot(&mut self, [m, n]: [u32; 2]) -> (Value, Agreement) {
        const LARGEST: u32 = 1 << 14;
        let k = self.choose.among(&[(1, 8), (2, 16), (when(m.max(n) <= 64, 1), 32)]);
        let (precision, per_product) = self.choose.pick(&[
            (DotPrecision::Ieee, 0.5f64.powi(23)),
            (DotPrecision::Tf32, 0.5f64.powi(9)),
            (DotPrecision::Tf32x3, 0.5f64.powi(18)),
        ]);
        let [a, b] = [[m, k], [k, n]]
            .map(|shape| self.value(&Type::tile(F32, &shape), Want::Whole(LARGEST)));
        let zero = self.b.full(F32, 0, &[m, n]);
        let largest_sum = f64::from(k) * f64::from(LARGEST * LARGEST);
        let absolute = largest_sum * (per_product + f64::from(k) * 0.5f64.powi(22));
        let result = self.b.value(Op::Dot(precision), &[a, b, zero], Type::tile(F32, &[m, n]));
        (result, Agreement::Within { absolute, relative: 0.0 })
    }
}
