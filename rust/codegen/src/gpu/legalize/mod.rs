//! Rewrites for the GPU alone: dots that the target has no instruction for, repetitive loads, wide
//! comparisons, [`polls`], products to [`transpose`] or whose [`columns`] to reorder, and the
//! [`scores`] and [`masks`] between two dots, runs of [`branches`], and the order of [`offsets`].
//! [`expose`] has those that pay only if a load is then fetched ahead, and [`versions`] one that may
//! make the kernel too large.
//!
//! Each emits what must come first, and turns the instruction into the last step, so that its
//! result stays valid.

mod branches;
mod columns;
mod expose;
mod extremes;
mod masks;
mod offsets;
mod polls;
mod scores;
mod transpose;
mod versions;

use tilecall_ir::{
    BinaryOp, Block, Builder, Comparison, DType, DotOperands, DotPrecision, Inst, Kernel,
    LaunchFacts, Op, Value,
};
use tilecall_passes::{IndexAnalysis, constant_bits, hoist_invariants, producers, remove_dead};

pub use self::expose::expose_loads;
pub use self::versions::version_on_alignment;
use super::ir::Factor;
use crate::layout::{DotShape, LANE_BITS, WGMMA_ROWS};
use crate::{GpuOptions, Optimisation};

pub fn legalize(mut kernel: Kernel, facts: &LaunchFacts, options: &GpuOptions) -> Kernel {
    polls::mark_polls(&mut kernel);
    let index = IndexAnalysis::without_hints(&kernel, facts);
    let (mut builder, mut to_reorder) = (Builder::new(kernel), Vec::new());
    if !options.disabled.contains(Optimisation::Columns) {
        to_reorder = transpose::sums_to_reorder(&builder.kernel, &index);
        columns::reorder_columns(&mut builder, &index, options.num_warps);
    }
    rewrite(&mut builder, Kernel::BODY, &index, options);
    let mut builder =
        Builder::new(transpose::transpose_products(builder.kernel, &to_reorder, options));
    let count = builder.kernel.inst_count();
    if !options.disabled.contains(Optimisation::Scores) {
        scores::cheapen_scores(&mut builder, options);
    }
    if !options.disabled.contains(Optimisation::Masks) {
        masks::skip_masks(&mut builder, facts, options.num_warps << LANE_BITS);
    }
    if !options.disabled.contains(Optimisation::Branches) {
        branches::nest_branches(&mut builder, Kernel::BODY);
    }
    if !options.disabled.contains(Optimisation::Offsets) {
        offsets::reorder_offsets(&mut builder, facts);
    }
    match builder.kernel.inst_count() == count {
        true => builder.kernel,
        false => remove_dead(&hoist_invariants(builder.kernel)),
    }
}

/// Puts what `build` appends just before `inst`.
fn insert_before(
    builder: &mut Builder,
    block: Block,
    inst: Inst,
    build: impl FnOnce(&mut Builder),
) {
    let insts = &mut builder.kernel[block].insts;
    let rest = insts.split_off(insts.iter().take_while(|&&other| other != inst).count());
    (builder.block, builder.span) = (block, builder.kernel[inst].span);
    build(builder);
    builder.kernel[block].insts.extend(rest);
}

/// Whether a tile is computed, element by element, from a dot's result.
fn is_product(kernel: &Kernel, tile: Value) -> bool {
    let made_from = producers(kernel, [tile], |inst| kernel[inst].op.is_elementwise());
    made_from.iter().any(|&inst| kernel[inst].as_dot().is_some())
}

fn rewrite(builder: &mut Builder, block: Block, index: &IndexAnalysis, options: &GpuOptions) {
    for inst in std::mem::take(&mut builder.kernel[block].insts) {
        for inner in builder.kernel[inst].blocks.clone() {
            rewrite(builder, inner, index, options);
        }
        (builder.block, builder.span) = (block, builder.kernel[inst].span);
        match builder.kernel[inst].op {
            Op::Dot(precision) => rewrite_dot(builder, inst, precision, options),
            Op::Load(hints) if !hints.volatile => load_distinct(builder, inst, index),
            Op::Compare(Comparison::Eq | Comparison::Ne)
                if !options.disabled.contains(Optimisation::Division) =>
            {
                compare_narrowly(builder, inst, index);
            }
            _ => {}
        }
        builder.kernel[block].insts.push(inst);
    }
}

/// Tests indices for a 64-bit label in 32 bits. A label that does not fit becomes one that no index has.
fn compare_narrowly(builder: &mut Builder, inst: Inst, index: &IndexAnalysis) {
    let (kernel, [a, b]) = (&builder.kernel, builder.kernel[inst].sides());
    let suits = |&[indices, label]: &[Value; 2]| {
        let range = index.range(indices);
        kernel.ty(label).element.number() == Some(DType::I64)
            && kernel.constant(label).is_none()
            && constant_bits(kernel, index, label) & !constant_bits(kernel, index, indices) != 0
            && *range.start() > i32::MIN.into()
            && *range.end() <= i32::MAX.into()
    };
    let Some([indices, label]) = [[a, b], [b, a]].into_iter().find(suits) else { return };
    let [indices, low] = [indices, label].map(|wide| builder.cast(wide, DType::I32));
    let (widened, shape) = (builder.cast(low, DType::I64), builder.ty(label).shape.clone());
    let fits = builder.compare(Comparison::Eq, widened, label);
    let absent = builder.full(DType::I32, i32::MIN as u64, &shape);
    let label = builder.select(fits, low, absent);
    builder.kernel[inst].args = [indices, label][..].into();
}

/// Loads each run of equal addresses once and broadcasts it, as packed weights and page tables need.
fn load_distinct(builder: &mut Builder, inst: Inst, index: &IndexAnalysis) {
    let load = builder.kernel[inst].clone();
    let ty = builder.ty(load.result()).clone();
    let (mut split, mut repeated) = (Vec::new(), Vec::new());
    for (axis, &length) in ty.shape.iter().enumerate() {
        let run =
            load.args.iter().map(|&arg| index.axis(arg, axis).constancy).fold(length, u32::min);
        split.push(length / run);
        if run > 1 {
            repeated.push(split.len());
            split.push(run);
        }
    }
    if repeated.is_empty() {
        return;
    }
    let mut distinct_shape = split.clone();
    repeated.iter().for_each(|&axis| distinct_shape[axis] = 1);
    let firsts = |&arg: &Value| {
        if let Some(bits) = builder.kernel.constant(arg) {
            return builder.full(builder.ty(arg).element.storage(), bits, &distinct_shape);
        }
        repeated.iter().fold(builder.reshape(arg, &split), |tile, &axis| {
            let mut part = builder.ty(tile).clone();
            part.shape[axis] = 1;
            builder.value(Op::Slice { axis: axis as u8, start: 0 }, &[tile], part)
        })
    };
    let args: Vec<Value> = load.args.iter().map(firsts).collect();
    let distinct = builder.value(load.op, &args, builder.ty(args[0]).with_element(ty.element));
    let whole = builder.broadcast(distinct, &split);
    let data = &mut builder.kernel[inst];
    (data.op, data.args) = (Op::Reshape, [whole][..].into());
}

fn rewrite_dot(
    builder: &mut Builder,
    inst: Inst,
    mut precision: DotPrecision,
    options: &GpuOptions,
) {
    let capabilities = options.capabilities();
    let DotOperands { mut a, mut b, mut acc } = builder.kernel[inst].dot();
    let mut op = Op::Dot(precision);
    let is_fp8 = builder.ty(a).element.storage().is_fp8();
    // One instruction already sums more fp8 products than this allows.
    let is_exacting = is_fp8 && precision.fp8_run().is_some_and(|run| run < Factor::STEP_BYTES);
    if is_exacting || (is_fp8 && !capabilities.fp8) {
        (a, b) = (builder.cast(a, DType::F16), builder.cast(b, DType::F16));
        op = Op::Dot(DotPrecision::Ieee);
    }
    if matches!(precision, DotPrecision::Tf32 | DotPrecision::Tf32x3)
        && !options.disabled.contains(Optimisation::Halves)
        && let Some(halves) = unwidened(builder, [a, b])
    {
        ([a, b], precision) = (halves, DotPrecision::Ieee);
        op = Op::Dot(precision);
    }
    // For `mma.sync`, selection splits the operands once they are in its layouts.
    let shape = DotShape::new(&builder.ty(a).shape, &builder.ty(b).shape);
    let suits_wgmma = capabilities.wgmma && shape.batch == 1 && shape.m >= WGMMA_ROWS;
    if precision == DotPrecision::Tf32x3 && suits_wgmma {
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
    let is_half = builder.ty(acc).element.storage() == DType::F16;
    if is_half {
        acc = builder.cast(acc, DType::F32);
    }
    let (ty, mut args) = (builder.ty(acc).clone(), vec![a, b, acc]);
    // Tensor cores cut their sums short, which adds up over a long loop. An addition rounds.
    if is_exacting {
        let zero = builder.full(DType::F32, 0, &ty.shape);
        args = vec![builder.value(op, &[a, b, zero], ty.clone()), acc];
        op = Op::Binary(BinaryOp::Add);
    }
    if is_half {
        args = vec![builder.value(op, &args, ty)];
        op = Op::Cast(tilecall_ir::Rounding::NearestEven);
    }
    let data = &mut builder.kernel[inst];
    (data.op, data.args) = (op, args.into());
}

/// The 16-bit floats of one type that both of a dot's operands were widened from. `tf32` holds those
/// exactly, so their own product is the same, at twice the rate.
fn unwidened(builder: &mut Builder, operands: [Value; 2]) -> Option<[Value; 2]> {
    let kernel = &builder.kernel;
    let [a, b] = operands.map(|operand| {
        let permutation = kernel.producer(operand).filter(|it| matches!(it.op, Op::Permute(_)));
        let cast = kernel.producer(permutation.map_or(operand, |it| it.operand()))?;
        matches!(cast.op, Op::Cast(_))
            .then(|| (cast.operand(), permutation.map(|it| it.op.clone())))
    });
    let (a, b) = a.zip(b)?;
    let (dtype, depth) = (kernel.ty(a.0).element.storage(), *kernel.ty(operands[0]).shape.last()?);
    (matches!(dtype, DType::F16 | DType::BF16)
        && kernel.ty(b.0).element.storage() == dtype
        && depth * dtype.bytes() >= Factor::STEP_BYTES)
        .then_some(())?;
    Some([a, b].map(|(half, permutation)| match permutation {
        Some(Op::Permute(order)) => builder.permute(half, &order),
        _ => half,
    }))
}

/// The part of `x` that `tf32` holds, and the rest.
fn split(builder: &mut Builder, x: Value) -> (Value, Value) {
    let shape = builder.ty(x).shape.clone();
    let (bits, kept) = (
        builder.bitcast(x, DType::U32),
        builder.full(DType::U32, Factor::TF32_BITS.into(), &shape),
    );
    let high = builder.binary(BinaryOp::And, bits, kept);
    let high = builder.bitcast(high, DType::F32);
    (high, builder.binary(BinaryOp::Sub, x, high))
}
