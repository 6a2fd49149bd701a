//! Finds the zeros that pad a tile to a power of two, as for a head size of 80, 96 or 192, and the
//! steps and columns that a dot can therefore leave out.
//!
//! Zero times a NaN or an infinity is a NaN, so for floats one padded operand is not enough. A step
//! goes if both operands are padding there, and a column if nothing uses it.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_interp::float_value;
use tilecall_ir::{BinaryOp, Comparison, DotOperands, InstData, Kernel, Op, Value};
use tilecall_passes::{flows, source_axis, users};

use super::Analyses;

/// Operands are walked as trees, so a contrived one must not take long.
const MOST_LEVELS: u32 = 10;

/// How much of `k` and of `n` a dot must compute.
pub fn needed(cx: &Analyses, dot: &InstData) -> (u32, u32) {
    let DotOperands { a, b, .. } = dot.dot();
    let (ty, last) = (cx.kernel.ty(b), cx.kernel.ty(b).rank() - 1);
    let depths = [unpadded(cx, a, last), unpadded(cx, b, last - 1)];
    let (columns, all) = (unpadded(cx, b, last), ty.shape[last]);
    if ty.element.storage().is_int() {
        return (depths[0].min(depths[1]), columns);
    }
    let used = if columns < all { used_extent(cx, dot.result(), last) } else { all };
    (depths[0].max(depths[1]), columns.max(used))
}

/// How many positions along `axis` come before those that cannot affect anything that the kernel does.
fn used_extent(cx: &Analyses, tile: Value, axis: usize) -> u32 {
    let (kernel, length) = (cx.kernel, cx.kernel.ty(tile).shape[axis]);
    let (users, mut carried) = (users(kernel), FxHashMap::<Value, Vec<Value>>::default());
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    for (from, to) in insts.filter(|it| it.op.is_control()).flat_map(|it| flows(kernel, it)) {
        carried.entry(from).or_default().push(to);
    }
    let (mut pending, mut seen, mut used) = (vec![(tile, axis)], FxHashSet::default(), 0);
    while let Some((tile, axis)) = pending.pop() {
        if !seen.insert((tile, axis)) {
            continue;
        }
        pending.extend(carried.get(&tile).into_iter().flatten().map(|&next| (next, axis)));
        let readers = users.get(&tile).into_iter().flatten().map(|&inst| &kernel[inst]);
        for inst in readers.filter(|it| !it.op.is_control()) {
            if let Some(write) = inst.as_access()
                && !matches!(inst.op, Op::Load(_))
                && ![write.pointer, write.mask].contains(&tile)
            {
                used = used.max(unpadded(cx, write.mask, axis));
            } else if let Some(axis) = result_axis(kernel, inst, tile, axis) {
                pending.extend(inst.results.iter().map(|&result| (result, axis)));
            } else {
                return length;
            }
        }
    }
    used
}

/// The results' axis that an operand's becomes, if each position along it affects only the same position.
fn result_axis(kernel: &Kernel, inst: &InstData, operand: Value, axis: usize) -> Option<usize> {
    let rank = kernel.ty(*inst.results.first()?).rank();
    match inst.as_dot() {
        Some(DotOperands { a, b, .. }) => {
            let is_summed =
                (operand == a && axis == rank - 1) || (operand == b && axis == rank - 2);
            (!is_summed).then_some(axis)
        }
        None if inst.op.is_elementwise() => Some(axis),
        None => (0..rank).find(|&it| source_axis(kernel, inst, it) == Some(axis)),
    }
}

/// How many positions along `axis` come before those at which the tile is zero, or false.
fn unpadded(cx: &Analyses, tile: Value, axis: usize) -> u32 {
    extent(cx, tile, axis, MOST_LEVELS)
}

fn extent(cx: &Analyses, tile: Value, axis: usize, levels: u32) -> u32 {
    let (kernel, length) = (cx.kernel, cx.kernel.ty(tile).shape[axis]);
    let Some(inst) = kernel.producer(tile).filter(|_| levels > 0) else { return length };
    let of = |operand: Value| extent(cx, operand, axis, levels - 1);
    let is_zero = |operand: Value| kernel.constant(operand) == Some(0);
    let is_finite = |operand: Value| {
        let dtype = kernel.ty(operand).element.storage();
        dtype.is_int()
            || kernel.constant(operand).is_some_and(|bits| float_value(dtype, bits).is_finite())
    };
    match (&inst.op, &inst.args[..]) {
        (Op::Load(_), &[_, mask, other]) if is_zero(other) => of(mask),
        (Op::Select, &[mask, kept, other]) if is_zero(other) => of(mask).min(of(kept)),
        (Op::Binary(BinaryOp::And), &[a, b]) => of(a).min(of(b)),
        (Op::Binary(BinaryOp::Mul), &[a, b]) if is_finite(a) || is_finite(b) => of(a).min(of(b)),
        (Op::Cast(_) | Op::Hint(..), &[source]) => of(source),
        (Op::Compare(how @ (Comparison::Lt | Comparison::Le)), &[counter, limit])
        | (Op::Compare(how @ (Comparison::Gt | Comparison::Ge)), &[limit, counter]) => {
            let is_inclusive = matches!(how, Comparison::Le | Comparison::Ge);
            steps_below(cx, counter, limit, axis).map_or(length, |steps| {
                (steps + i128::from(is_inclusive)).clamp(0, length.into()) as u32
            })
        }
        _ => source_axis(kernel, inst, axis)
            .map_or(length, |axis| extent(cx, inst.operand(), axis, levels - 1)),
    }
}

/// The most steps along `axis` that keep `counter` below `limit`.
fn steps_below(cx: &Analyses, counter: Value, limit: Value, axis: usize) -> Option<i128> {
    let ty = cx.kernel.ty(counter);
    let is_signed = ty.element.number().is_some_and(|dtype| dtype.is_int() && dtype.is_signed());
    let least = *cx.index.range(counter).start();
    // With no negative element, it has not wrapped.
    let counts_up =
        is_signed && least >= 0 && cx.index.axis(counter, axis).contiguity == ty.shape[axis];
    counts_up.then(|| cx.index.range(limit).end().saturating_sub(least).min(u32::MAX.into()))
}
