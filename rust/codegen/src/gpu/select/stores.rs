//! Selects the stores that the copy engine makes.

use tilecall_ir::{DType, Inst};

use super::memory::{live_lengths, tensor_map};
use super::moves;
use super::plan::TensorStore;
use super::values::Selector;
use crate::LaunchParam;
use crate::gpu::ir::{Boxes, Op, Type};
use crate::layout::{BitMatrix, Direction, SharedLayout, Transfer, each_bit, lowest_bits, subsets};

const LEAST_HALVED_WORDS: u32 = 64;

/// Each part's copies are awaited at once. [`crate::gpu::passes::stores`] puts off the last wait.
pub fn store(s: &mut Selector, inst: Inst, TensorStore { block, layout, parts }: &TensorStore) {
    let (cx, window, operands) = (s.cx, &block.window, s.cx.kernel[inst].access());
    let (inner, reach) = (cx.accesses[&inst].inner, cx.reach(operands.pointer));
    let tile = s.read(operands.value, *layout);
    let within = BitMatrix::dropping(block.layout.offsets.len() as u32, *parts);
    let bits = within.support().count_ones();
    let arrangement = SharedLayout::panels(bits, within.apply(inner), window.element_bytes);
    let ty = Type::Shared(s.dtype(operands.value), arrangement);
    let buffer = s.b.value(Op::Alloc { at: None }, &[], ty);
    let shared = moves::view(&mut s.b, buffer, &within);

    let [columns, rows] = live_lengths(s, &block.bounds);
    let [first, below] =
        [0, lowest_bits(block.rows, 1)].map(|index| s.element(operands.pointer, index));
    let anchor = s.param(LaunchParam::Anchor, s.b.types.scalar(DType::U64));
    let args = [shared, tile, tensor_map(s, window), anchor, first, below, columns, rows];
    // An earlier iteration may have stored to the same addresses. An earlier program is in no order.
    let is_repeated = !cx.structure.loops_around(cx.structure.block_of(inst)).is_empty();
    s.b.effect(Op::AwaitStores { writes: Some(if is_repeated { reach } else { 0 }) }, &[buffer]);
    // In halves, or `ptxas` would convert all of a large result before it stores any, and spill.
    let panels = inner & layout.regs & !lowest_bits(inner, window.columns.ilog2());
    let is_large = *parts == 0 && s.b.types[tile].words() >= LEAST_HALVED_WORDS;
    let half = each_bit(panels).last().filter(|_| is_large).unwrap_or(0);
    for part in subsets(*parts) {
        for piece in subsets(half) {
            let layout = layout.part(parts | half, part | piece);
            let (arrangement, direction) =
                (s.b.types.arrangement(shared), Direction::Store { stmatrix: true });
            let matrix = Transfer::new(&layout, &arrangement, direction).is_matrix();
            let boxes = Boxes { layout, matrix, inner, columns: window.columns, rows: window.rows };
            s.b.effect(Op::StoreTensor { boxes, reach }, &args);
        }
        s.b.effect(Op::AwaitStores { writes: None }, &[shared]);
    }
}
