//! Turns a loop's `acc = a @ b + acc` into `accᵀ = bᵀ @ aᵀ + accᵀ`, where `b` is computed or `a`
//! has few rows.
//!
//! `wgmma` takes only its first operand from registers. Dequantised weights would otherwise go
//! through shared memory, and past a barrier, in every iteration. A product of few rows gets
//! `wgmma` this way too, and with it tensor copies.
//!
//! A thread has two columns of `b` in every 16, which lie eight apart. If `b` is made from bytes or
//! words that lie along its columns, those are [reordered](super::columns), and the two are one read.

use tilecall_ir::{Builder, DType, Definition, DotOperands, Inst, InstData, Kernel, Op, Value};
use tilecall_passes::{IndexAnalysis, Structure, known_trips, producers, remove_dead};

use super::columns::{FRAGMENT, reordered};
use crate::gpu::ir::Factor;
use crate::layout::{LANE_BITS, ROWS_OF_A_WARP, WARP_GROUP_BITS, WGMMA_ROWS};
use crate::{GpuOptions, Optimisation};

/// A shorter loop does not repay the change of layout that its sum may need.
const LEAST_TRIPS: u64 = 8;
/// Of a `wgmma`.
const LEAST_COLUMNS: u32 = 8;
const SWAPPED: [u8; 2] = [1, 0];
/// Of a thread, in each 16 columns of `b`.
const OWN_COLUMNS: u32 = 2;
/// Reordering made a product of 512 columns 4% slower.
const MOST_REORDERED_COLUMNS: u32 = 128;

/// The sums `to_reorder` get their columns reordered too.
pub fn transpose_products(kernel: Kernel, to_reorder: &[Value], options: &GpuOptions) -> Kernel {
    let has_wgmma =
        options.capabilities().wgmma && options.num_warps << LANE_BITS >= 1 << WARP_GROUP_BITS;
    if !has_wgmma || options.disabled.contains(Optimisation::Transpose) {
        return kernel;
    }
    let structure = Structure::new(&kernel);
    let sums = kernel.walk(Kernel::BODY).into_iter().flat_map(|looped| {
        let count = kernel
            .as_for(looped)
            .filter(|_| known_trips(&kernel, looped).is_none_or(|trips| trips >= LEAST_TRIPS))
            .map_or(0, |it| it.carried.len());
        (0..count).map(move |at| (looped, at))
    });
    let gains = |&(looped, at): &(Inst, usize)| {
        accumulating_dot(&kernel, &structure, looped, at)
            .is_some_and(|dot| gains(&kernel, &structure, dot, options.num_warps))
    };
    let sums = Vec::from_iter(sums.filter(gains));
    if sums.is_empty() {
        return kernel;
    }
    let mut builder = Builder::new(kernel);
    for (looped, at) in sums {
        transpose(&mut builder, &structure, to_reorder, looped, at);
    }
    remove_dead(&builder.kernel)
}

/// The dot that is the only reader and the only maker of a loop's carried value.
fn accumulating_dot(
    kernel: &Kernel,
    structure: &Structure,
    looped: Inst,
    at: usize,
) -> Option<Inst> {
    let looped = kernel.as_for(looped)?;
    let (acc, sum) = (looped.carried[at], looped.yields[at]);
    let Definition::Result(dot, _) = kernel.definition(sum) else { return None };
    let is_alone = structure.use_count(acc) == 1 && structure.use_count(sum) == 1;
    (is_alone && kernel[dot].as_dot()?.acc == acc).then_some(dot)
}

fn gains(kernel: &Kernel, structure: &Structure, dot: Inst, warps: u32) -> bool {
    let DotOperands { a, b, acc } = kernel[dot].dot();
    let &[m, n] = &kernel.ty(acc).shape[..] else { return false };
    let origin = |mut value: Value| loop {
        match kernel.producer(value) {
            Some(it) if matches!(it.op, Op::Reshape | Op::Permute(_)) => value = it.args[0],
            _ => break value,
        }
    };
    let is_loaded =
        |value| kernel.producer(origin(value)).is_some_and(|it| it.as_access().is_some());
    let is_ready =
        |value| is_loaded(value) || structure.invariant_in(kernel, origin(value), dot).is_some();
    // Another dot's result, or a tile that has other uses, is tied to its own layout.
    let is_free = || {
        let made_from = producers(kernel, [b], |inst| kernel[inst].op.is_pure());
        structure.use_count(b) == 1 && made_from.iter().all(|&it| kernel[it].as_dot().is_none())
    };
    // `wgmma` reads only 16-bit operands in either order.
    let is_half = matches!(kernel.ty(a).element.storage(), DType::F16 | DType::BF16);
    let k = kernel.ty(b).shape[0];
    let fits = is_half && m >= LEAST_COLUMNS && k >= Factor::F16.step() && is_ready(a);
    fits && match is_ready(b) {
        true => is_loaded(b) && m < WGMMA_ROWS && n >= WGMMA_ROWS,
        false => n >= ROWS_OF_A_WARP * warps && is_free(),
    }
}

/// The results of small dots whose `b` is made only from tiles in which two adjacent columns are one read. Tiles of
/// 16-bit elements are better read by `ldmatrix`.
pub fn sums_to_reorder(kernel: &Kernel, index: &IndexAnalysis) -> Vec<Value> {
    let gains_by_it = |b: Value| {
        let made_from = producers(kernel, [b], |inst| kernel[inst].op.is_elementwise());
        let loads =
            made_from.iter().map(|&it| &kernel[it]).filter(|it| matches!(it.op, Op::Load(_)));
        let differs_by_row = |load: &&InstData| {
            index.axis(load.access().pointer, 0).constancy < kernel.ty(b).shape[0]
        };
        let lies_along_columns = |load: &InstData| {
            matches!(kernel.ty(load.result()).element.storage().bytes(), 1 | 4)
                && index.aligned_run(load.access().pointer, 1) >= OWN_COLUMNS
        };
        let mut tiles = loads.filter(differs_by_row).peekable();
        tiles.peek().is_some() && tiles.all(lies_along_columns)
    };
    let is_small =
        |acc: Value| matches!(kernel.ty(acc).shape[..], [..WGMMA_ROWS, ..=MOST_REORDERED_COLUMNS]);
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    let dots =
        insts.filter(|it| it.as_dot().is_some_and(|dot| is_small(dot.acc) && gains_by_it(dot.b)));
    dots.map(InstData::result).collect()
}

/// Makes the loop carry the transposed sum too, which leaves the other one dead.
fn transpose(
    builder: &mut Builder,
    structure: &Structure,
    to_reorder: &[Value],
    looped: Inst,
    at: usize,
) {
    let operands = builder.kernel.as_for(looped).expect("a `for`");
    let (body, init, sum) = (operands.body, operands.inits[at], operands.yields[at]);
    let dot = builder.kernel.producer(sum).expect("a dot").clone();
    let in_order = |builder: &mut Builder, tile: Value, run: [u32; 2]| {
        if to_reorder.contains(&sum) { reordered(builder, tile, run) } else { tile }
    };
    let block = structure.block_of(looped);
    let insts = &mut builder.kernel[block].insts;
    let mut rest = insts.split_off(insts.iter().take_while(|&&it| it != looped).count());

    (builder.block, builder.span) = (block, dot.span);
    let init = in_order(builder, init, [FRAGMENT, OWN_COLUMNS]);
    let init = builder.permute(init, &SWAPPED);
    let ty = builder.ty(init).clone();
    builder.kernel[block].insts.push(rest.remove(0));
    builder.kernel[looped].args.push(init);
    let (old, new) =
        (builder.kernel[looped].results[at], builder.kernel.add_result(looped, ty.clone()));
    let result = builder.permute(new, &SWAPPED);
    let result = in_order(builder, result, [OWN_COLUMNS, FRAGMENT]);
    builder.kernel[block].insts.extend(rest);
    builder.kernel.replace_uses(block, |value| if value == old { result } else { value });

    builder.block = body;
    let acc = builder.kernel.add_block_param(body, ty.clone());
    let b = in_order(builder, dot.dot().b, [FRAGMENT, OWN_COLUMNS]);
    let [a, b] = [b, dot.dot().a].map(|operand| builder.permute(operand, &SWAPPED));
    let sum = builder.value(dot.op, &[a, b, acc], ty);
    builder.kernel[body].yields.push(sum);
}
