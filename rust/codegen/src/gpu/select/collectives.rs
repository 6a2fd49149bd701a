//! Selects the instructions in which threads work together: reductions, scans, sorts, gathers,
//! scatters and histograms.

use tilecall_ir::{self as tile, DType, Inst, LookupOperands};
use tilecall_passes::bits_of;

use super::values::Selector;
use super::{moves, run};
use crate::gpu::SMALL_BUFFER_BYTES;
use crate::gpu::ir::{Block, Lookup, Op, Type, Value, Values};
use crate::layout::{BitMatrix, Layout, SharedLayout, axis_bits, each_bit, sort_numbering};

/// Up to this many warps' partial results are read by every thread; more are spread over lanes.
const READ_WHOLE: usize = 8;
/// With more candidate registers than this, shared memory is cheaper than shuffling each.
const MOST_SHUFFLED: u32 = 4;

fn axis_of(s: &Selector, value: tile::Value, axis: u8) -> u32 {
    axis_bits(&s.cx.kernel.ty(value).shape, axis.into())
}

fn operands(s: &mut Selector, inst: Inst) -> Values {
    let layout = s.plan.working_layout(inst);
    s.cx.kernel[inst].args.iter().map(|&arg| s.read_exactly(arg, layout)).collect()
}

pub fn combiner(s: &mut Selector, inst: Inst) -> Block {
    let kernel = s.cx.kernel;
    let block = kernel[inst].blocks[0];
    s.block(&s.types(&kernel[block].params), |s, params| {
        run(s, block, params, &kernel[block].yields)
    })
}

pub fn reduce(s: &mut Selector, inst: Inst, axis: u8) {
    let (data, tiles) = (&s.cx.kernel[inst], operands(s, inst));
    let results = reduce_tiles(s, inst, &tiles, axis_of(s, data.args[0], axis));
    s.define_all(&data.results, &results);
}

/// Within each warp first, and then across warps through shared memory.
pub fn reduce_tiles(s: &mut Selector, inst: Inst, tiles: &[Value], axis: u32) -> Values {
    let bits = bits_of(s.cx.kernel, s.cx.kernel[inst].args[0]);
    let tiles = reduce_in_warp(s, inst, tiles, axis);
    // From here on the index has only the bits that remain to be told apart.
    let across = s.b.types.layout(tiles[0]).threads.support() & axis;
    let remaining = BitMatrix::dropping(bits, axis & !across);
    let mut tiles: Values =
        tiles.iter().map(|&x| moves::renumber(&mut s.b, x, &remaining)).collect();
    let (across, bits) = (remaining.apply(across), remaining.support().count_ones());
    if across != 0 {
        let gathered = gathered_layout(&s.b.types.layout(tiles[0]), across, bits);
        tiles = moves::convert_together(s, &tiles, gathered);
        tiles = reduce_in_warp(s, inst, &tiles, across);
    }
    tiles
        .iter()
        .map(|&x| moves::renumber(&mut s.b, x, &BitMatrix::dropping(bits, across)))
        .collect()
}

fn reduce_in_warp(s: &mut Selector, inst: Inst, tiles: &[Value], axis: u32) -> Values {
    let from = s.b.types.layout(tiles[0]);
    let threads = from.lanes().iter().map(|bit| bit & !axis).chain(from.warps().iter().copied());
    let layout = Layout { threads: threads.collect(), ..from.without(axis) };
    let types = Vec::from_iter(tiles.iter().map(|&x| Type::Registers(s.b.types.dtype(x), layout)));
    let block = combiner(s, inst);
    s.b.inst(Op::Reduce { axis, fuse: s.fp_fusion }, tiles, vec![block], &types)
}

/// A layout like `layout` in which each warp has every warp's part along the index bits `across`.
fn gathered_layout(layout: &Layout, across: u32, bits: u32) -> Layout {
    let is_many = layout.len() << across.count_ones() > READ_WHOLE;
    let mut spread = each_bit(if is_many { across } else { 0 });
    let lanes =
        layout.lanes().iter().map(|&at| if at == 0 { spread.next().unwrap_or(0) } else { at });
    Layout::new(lanes.chain(layout.warps().iter().map(|at| at & !across)).collect(), bits)
}

/// Buffers through which every thread can hand on `layout`'s registers of each type, `times` over.
fn scratch(s: &mut Selector, dtypes: &[DType], layout: &Layout, times: usize) -> Values {
    let bits = layout.regs.count_ones() + s.b.types.block_threads().ilog2();
    let is_small = dtypes.iter().all(|dtype| dtype.bytes() << bits <= SMALL_BUFFER_BYTES);
    let sets = times.min(if is_small { 2 } else { 1 });
    let buffer = |&dtype: &DType| {
        let ty = Type::Shared(dtype, SharedLayout::row_major(bits, dtype.bytes()));
        s.b.value(Op::Alloc { at: None }, &[], ty)
    };
    dtypes.repeat(sets).iter().map(buffer).collect()
}

fn across_warps(layout: &Layout, axis: u32) -> u32 {
    layout.warps().iter().fold(0, |all, bit| all | (bit & axis))
}

pub fn scan(s: &mut Selector, inst: Inst, axis: u8, reverse: bool) {
    let (data, layout) = (&s.cx.kernel[inst], s.plan.working_layout(inst));
    let (axis, mut args) = (axis_of(s, data.args[0], axis), operands(s, inst));
    let (types, across) = (s.b.types_of(&args), across_warps(&layout, axis));
    // By the time that warps exchange totals, the lower registers have been combined.
    let totals = layout.without(axis & lowest_bit(across).wrapping_sub(1));
    let dtypes: Vec<DType> = data.args.iter().map(|&arg| s.dtype(arg)).collect();
    args.extend(scratch(s, &dtypes, &totals, across.count_ones() as usize));
    let block = combiner(s, inst);
    let results = s.b.inst(Op::Scan { axis, reverse }, &args, vec![block], &types);
    s.define_all(&data.results, &results);
}

fn lowest_bit(bits: u32) -> u32 {
    bits & bits.wrapping_neg()
}

pub fn sort(s: &mut Selector, inst: Inst, descending: bool) {
    let (data, layout) = (&s.cx.kernel[inst], s.plan.working_layout(inst));
    let axis = axis_of(s, data.operand(), s.cx.kernel.ty(data.operand()).rank() as u8 - 1);
    let key = if s.dtype(data.result()).bits() > 32 { DType::U64 } else { DType::U32 };
    let mut args = operands(s, inst);
    args.extend(scratch(s, &[key], &layout, across_warps(&layout, axis).count_ones() as usize));
    let sorted = s.b.moved(Op::Sort { axis, descending }, &args, sort_numbering(&layout, axis).1);
    s.define(data.result(), sorted);
}

fn lookup(s: &Selector, table: tile::Value, positions: tile::Value, axis: u8) -> Lookup {
    let without_axis = |x| BitMatrix::dropping(bits_of(s.cx.kernel, x), axis_of(s, x, axis));
    let along = axis_of(s, table, axis);
    let kept = bits_of(s.cx.kernel, table) - along.count_ones();
    let others = without_axis(positions).then(&without_axis(table).transposed(kept));
    Lookup { others, along: each_bit(along).collect() }
}

fn in_row_major(s: &mut Selector, tile: Value, like: tile::Value) -> Value {
    moves::stage(
        s,
        tile,
        SharedLayout::row_major(bits_of(s.cx.kernel, like), s.dtype(like).bytes()),
    )
}

pub fn gather(s: &mut Selector, inst: Inst, axis: u8) {
    let (data, layout) = (&s.cx.kernel[inst], s.plan.working_layout(inst));
    let LookupOperands { table, index: positions, .. } = data.lookup();
    let (lookup, positions) =
        (lookup(s, table, positions, axis), s.read_exactly(positions, layout));
    let (op, table) = match s.staged(table) {
        Some(shared) => (Op::SharedGather(lookup), shared),
        None => match s.read_anyhow(table) {
            held if suits_shuffles(&s.b.types.layout(held), &lookup, &layout) => {
                (Op::LaneGather(lookup), held)
            }
            held => (Op::SharedGather(lookup), in_row_major(s, held, table)),
        },
    };
    let tile = s.b.moved(op, &[table, positions], layout);
    s.define(data.result(), tile);
}

/// Whether each warp holds all that it may look up, in few enough registers.
fn suits_shuffles(table: &Layout, lookup: &Lookup, positions: &Layout) -> bool {
    let wanted = positions.through(&lookup.others);
    table.warps().iter().zip(wanted.warps()).all(|(held, wanted)| held == wanted || *held == 0)
        && table.regs & wanted.threads.support() == 0
        && 1 << (table.regs & lookup.along.support()).count_ones() <= MOST_SHUFFLED
}

pub fn scatter(s: &mut Selector, inst: Inst, axis: u8) {
    let (data, layout) = (&s.cx.kernel[inst], s.plan.working_layout(inst));
    let LookupOperands { table: target, index: positions, values } = data.lookup();
    let values = values.expect("a scatter's values");
    let op = Op::SharedScatter(lookup(s, target, positions, axis));
    let (positions, values) = (s.read_exactly(positions, layout), s.read(values, layout));
    let target = s.read_anyhow(target);
    update_in_shared(s, data.result(), target, op, [positions, values]);
}

pub fn histogram(s: &mut Selector, inst: Inst) {
    let (data, layout) = (&s.cx.kernel[inst], s.plan.working_layout(inst));
    let [values, mask] = data.args[..] else { unreachable!("a histogram has two operands") };
    let args = [s.read_exactly(values, layout), s.read(mask, layout)];
    let (zero, counters) = (s.b.constant(s.dtype(data.result()), 0), s.layout(data.result()));
    let zeros = moves::exact(&mut s.b, zero, counters);
    update_in_shared(s, data.result(), zeros, Op::SharedCount, args);
}

fn update_in_shared(s: &mut Selector, result: tile::Value, start: Value, op: Op, args: [Value; 2]) {
    let (shared, layout) = (in_row_major(s, start, result), s.layout(result));
    s.b.effect(op, &[shared, args[0], args[1]]);
    let tile = moves::load_shared(&mut s.b, shared, layout, None);
    s.define(result, tile);
}
