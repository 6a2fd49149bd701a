//! The small kernels that finish a gradient: a conversion, and a sum of partial sums.

use tilecall_ir::{BinaryOp, Comparison, DType, Kernel, Op, Type, Value};

use crate::draft::Draft;
use crate::launch::Launch;
use crate::plan::{Plan, Source, Step};

fn empty() -> Draft {
    Draft::new(Kernel::new(""), Vec::new())
}

fn grid_number(out: &mut Draft, op: Op, factor: u32) -> Value {
    let number = out.value(op, &[], Type::scalar(DType::I32));
    let number = out.cast(number, DType::I64);
    out.with(BinaryOp::Mul, number, factor.into())
}

/// `start` plus each element's position along an axis.
fn from(out: &mut Draft, start: Value, shape: &[u32], axis: usize) -> Value {
    let positions = out.positions(shape, axis);
    let (positions, start) = (out.cast(positions, DType::I64), out.broadcast(start, shape));
    out.add(start, positions)
}

fn elements_at(out: &mut Draft, plan: &Plan, buffer: usize, offsets: Value) -> Value {
    let start = out.pointer_to(plan, buffer);
    let shape = out.shape(offsets);
    let start = out.broadcast(start, &shape);
    out.add_ptr(start, offsets)
}

/// A buffer with the values of another, in this type. Both have the array's shape.
pub(super) fn convert(
    launch: &Launch,
    array: usize,
    old: usize,
    dtype: DType,
    plan: &mut Plan,
) -> usize {
    const BLOCK: u32 = 2048;
    const MOST_PROGRAMS: u64 = 1 << 13;
    if plan.buffers[old].dtype == dtype {
        return old;
    }
    let new = plan.beside(array, dtype.name(), dtype, Source::Nothing);
    let mut out = empty();
    let elements = out.elements(launch, array);
    let [first, step] =
        [Op::ProgramId(0), Op::NumPrograms(0)].map(|it| grid_number(&mut out, it, BLOCK));
    let open = out.open_for([first, elements, step], &[]);
    let offsets = from(&mut out, open.params[0], &[BLOCK], 0);
    let end = out.broadcast(elements, &[BLOCK]);
    let mask = out.compare(Comparison::Lt, offsets, end);
    let [source, target] = [old, new].map(|buffer| elements_at(&mut out, plan, buffer, offsets));
    let values = out.load(source, mask);
    out.store(target, values, mask);
    out.close_for(open, [first, elements, step], &[], &[]);

    let blocks = launch.arrays[array].elements.map_or(512, |it| it.div_ceil(BLOCK.into()));
    let grid = [blocks.min(MOST_PROGRAMS) as u32, 1, 1];
    plan.steps.push(out.finish(format!("{}_convert", launch.kernel.name), Some(grid)));
    new
}

/// Stores so many zeros from a pointer on.
pub(super) fn clear(out: &mut Draft, start: Value, count: u64) {
    const BLOCK: u32 = 1024;
    let bounds = [0, count, BLOCK.into()].map(|it| out.constant(DType::I64, it));
    let open = out.open_for(bounds, &[]);
    let (offsets, start) = (from(out, open.params[0], &[BLOCK], 0), out.broadcast(start, &[BLOCK]));
    let pointers = out.add_ptr(start, offsets);
    let mask = out.is(Comparison::Lt, offsets, count as i64);
    let zeros = out.full(DType::F32, 0, &[BLOCK]);
    out.store(pointers, zeros, mask);
    out.close_for(open, bounds, &[], &[]);
}

/// The step that sums the rows of `partial`, which has this many rows and columns, into `total`.
pub(super) fn sum_rows(
    launch: &Launch,
    plan: &Plan,
    [partial, total]: [usize; 2],
    [rows, columns]: [u32; 2],
) -> Step {
    const TILE: [u32; 2] = [128, 32];
    let mut out = empty();
    let left = grid_number(&mut out, Op::ProgramId(0), TILE[1]);
    let bounds = [0, rows, TILE[0]].map(|it| out.constant(DType::I64, it.into()));
    let zeros = out.full(plan.buffers[partial].dtype, 0, &TILE);
    let open = out.open_for(bounds, &[zeros]);
    let (row, column) = (from(&mut out, open.params[0], &TILE, 0), from(&mut out, left, &TILE, 1));
    let [has_row, has_column] =
        [(row, rows), (column, columns)].map(|(it, end)| out.is(Comparison::Lt, it, end.into()));
    let mask = out.binary(BinaryOp::And, has_row, has_column);
    let starts = out.with(BinaryOp::Mul, row, columns.into());
    let offsets = out.add(starts, column);
    let pointers = elements_at(&mut out, plan, partial, offsets);
    let values = out.load(pointers, mask);
    let sums = out.add(open.params[1], values);
    let sums = out.close_for(open, bounds, &[zeros], &[sums])[0];

    let sums = out.sum(sums, 0);
    let column = from(&mut out, left, &TILE[1..], 0);
    let pointers = elements_at(&mut out, plan, total, column);
    let mask = out.is(Comparison::Lt, column, columns.into());
    out.store(pointers, sums, mask);
    out.finish(format!("{}_sum", launch.kernel.name), Some([columns.div_ceil(TILE[1]), 1, 1]))
}
