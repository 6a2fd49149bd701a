//! Rewrites the dots that the target has no instruction for into ones that it has.

use tilecall_ir::{
    BinaryOp, Block, Builder, Comparison, DType, DotPrecision, Inst, Kernel, Op, Value,
};

use crate::Target;

/// The fraction bits of an `f32` that `tf32` lacks.
const TF32_DROPPED: u64 = 0x1fff;

pub fn legalize(kernel: &Kernel, target: Target) -> Kernel {
    let mut builder = Builder::new(kernel.clone());
    rewrite(&mut builder, Kernel::BODY, target);
    builder.kernel
}

fn rewrite(builder: &mut Builder, block: Block, target: Target) {
    for inst in std::mem::take(&mut builder.kernel[block].insts) {
        for inner in builder.kernel[inst].blocks.clone() {
            rewrite(builder, inner, target);
        }
        (builder.block, builder.span) = (block, builder.kernel[inst].span);
        if let Op::Dot(precision) = builder.kernel[inst].op {
            rewrite_dot(builder, inst, precision, target);
        }
        builder.kernel[block].insts.push(inst);
    }
}

/// Emits what must come first, and turns `inst` into the last step, so its result stays valid.
fn rewrite_dot(builder: &mut Builder, inst: Inst, precision: DotPrecision, target: Target) {
    let [mut a, mut b, mut acc] = [0, 1, 2].map(|at| builder.kernel[inst].args[at]);
    let mut op = Op::Dot(precision);
    if builder.ty(a).element.storage().is_fp8() && target < Target::Sm89 {
        (a, b) = (builder.cast(a, DType::F16), builder.cast(b, DType::F16));
    }
    if precision == DotPrecision::Tf32x3 {
        op = Op::Dot(DotPrecision::Tf32);
        let ty = builder.ty(acc).clone();
        let ((a_high, a_low), (b_high, b_low)) = (split(builder, a), split(builder, b));
        let zero = builder.full(DType::F32, 0, &ty.shape);
        let small = builder.value(op.clone(), &[a_low, b_high, zero], ty.clone());
        let small = builder.value(op.clone(), &[a_high, b_low, small], ty);
        // An infinite operand makes the corrections NaN; the main product has the right answer.
        let is_number = builder.compare(Comparison::Eq, small, small);
        let small = builder.select(is_number, small, zero);
        (a, b, acc) = (a_high, b_high, builder.binary(BinaryOp::Add, acc, small));
    }
    let mut args = vec![a, b, acc];
    if builder.ty(acc).element.storage() == DType::F16 {
        let wide = builder.cast(acc, DType::F32);
        args = vec![builder.value(op, &[a, b, wide], builder.ty(wide).clone())];
        op = Op::Cast(tilecall_ir::Rounding::NearestEven);
    }
    let data = &mut builder.kernel[inst];
    (data.op, data.args) = (op, args.into());
}

/// The part of `x` that `tf32` holds, and the rest.
fn split(builder: &mut Builder, x: Value) -> (Value, Value) {
    let shape = builder.ty(x).shape.clone();
    let (bits, kept) =
        (builder.bitcast(x, DType::U32), builder.full(DType::U32, !TF32_DROPPED, &shape));
    let high = builder.binary(BinaryOp::And, bits, kept);
    let high = builder.bitcast(high, DType::F32);
    (high, builder.binary(BinaryOp::Sub, x, high))
}
