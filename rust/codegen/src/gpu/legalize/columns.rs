//! Reorders the columns of a dot of few rows, where its second operand is widened from bytes that lie along them.
//!
//! `mma.sync` gives a thread every eighth column of that operand, so it would read a byte at a
//! time. But columns are independent, and any order will do if the sum has the same one. Taken in
//! the order 0, 4, 8, ... 28, 1, 5, ..., a thread's four are adjacent, and are one read.

use tilecall_ir::{Builder, DotOperands, Inst, Kernel, Op, Value};
use tilecall_passes::{IndexAnalysis, Structure, producers};

use crate::layout::WGMMA_ROWS;

/// The columns of one instruction.
pub const FRAGMENT: u32 = 8;
const BYTES_OF_A_WORD: u32 = 4;

pub fn reorder_columns(builder: &mut Builder, index: &IndexAnalysis, warps: u32) {
    let structure = Structure::new(&builder.kernel);
    let mut dots = builder.kernel.walk(Kernel::BODY);
    dots.retain(|&inst| {
        builder.kernel[inst].as_dot().is_some() && gains(&builder.kernel, index, inst, warps)
    });
    for dot in dots.into_iter().rev() {
        (builder.block, builder.span) = (structure.block_of(dot), builder.kernel[dot].span);
        let rest = builder.kernel[builder.block].insts.split_off(structure.position(dot));
        reorder(builder, dot);
        builder.kernel[builder.block].insts.extend(rest);
    }
}

fn gains(kernel: &Kernel, index: &IndexAnalysis, dot: Inst, warps: u32) -> bool {
    let DotOperands { b, acc, .. } = kernel[dot].dot();
    let &[m, n] = &kernel.ty(acc).shape[..] else { return false };
    let bytes = |value: Value| kernel.ty(value).element.storage().bytes();
    let is_along_columns = |&inst: &Inst| {
        let data = &kernel[inst];
        matches!(data.op, Op::Load(_))
            && bytes(data.result()) == 1
            && index.aligned_run(data.access().pointer, 1) >= BYTES_OF_A_WORD
    };
    let is_widened = || {
        producers(kernel, [b], |inst| kernel[inst].op.is_elementwise()).iter().any(is_along_columns)
    };
    m < WGMMA_ROWS && bytes(b) == 2 && n >= FRAGMENT * BYTES_OF_A_WORD * warps && is_widened()
}

/// Appends the dot on reordered columns, and turns `dot` into the last step of ordering them back.
fn reorder(builder: &mut Builder, dot: Inst) {
    let (op, DotOperands { a, b, acc }) =
        (builder.kernel[dot].op.clone(), builder.kernel[dot].dot());
    let [b, acc] = [b, acc].map(|tile| reordered(builder, tile, [FRAGMENT, BYTES_OF_A_WORD]));
    let sum = builder.value(op, &[a, b, acc], builder.ty(acc).clone());
    let sum = swapped(builder, sum, [BYTES_OF_A_WORD, FRAGMENT]);
    let data = &mut builder.kernel[dot];
    (data.op, data.args) = (Op::Reshape, [sum][..].into());
}

/// Takes each run of `outer * inner` columns as a matrix of that shape, and transposes it.
pub fn reordered(builder: &mut Builder, tile: Value, run: [u32; 2]) -> Value {
    let (shape, moved) = (builder.ty(tile).shape.clone(), swapped(builder, tile, run));
    builder.reshape(moved, &shape)
}

fn swapped(builder: &mut Builder, tile: Value, [outer, inner]: [u32; 2]) -> Value {
    let groups = builder.ty(tile).size() as u32 / (outer * inner);
    let split = builder.reshape(tile, &[groups, outer, inner]);
    builder.permute(split, &[0, 2, 1])
}
