//! Adds a pointer's offsets in the order that takes a thread the fewest additions.
//!
//! `base + columns + rows + more_rows` makes three sums as large as the tile, but
//! `base + rows + more_rows + columns` only one. Addresses wrap at 64 bits, so both are the same.

use tilecall_ir::{Builder, Inst, Kernel, LaunchFacts, Op, Value};
use tilecall_passes::{IndexAnalysis, Structure, bits_of, constant_bits};

use super::insert_before;

pub fn reorder_offsets(builder: &mut Builder, facts: &LaunchFacts) {
    let (structure, mut index) = (Structure::new(&builder.kernel), None);
    for inst in builder.kernel.walk(Kernel::BODY) {
        let kernel = &builder.kernel;
        let Some(access) = kernel[inst].as_access() else { continue };
        let (base, offsets) = chain(kernel, &structure, inst, access.pointer);
        if offsets.len() < 2 || bits_of(kernel, base) == 0 {
            continue;
        }
        let index = index.get_or_insert_with(|| IndexAnalysis::without_hints(kernel, facts));
        let varying = |value: Value| {
            !constant_bits(kernel, index, value) & ((1 << bits_of(kernel, value)) - 1)
        };
        let additions = |offsets: &[Value]| -> u64 {
            let sums = offsets.iter().scan(varying(base), |sum, &offset| {
                *sum |= varying(offset);
                Some(1 << sum.count_ones())
            });
            sums.sum()
        };
        let (mut left, mut order, mut sum) = (offsets.clone(), Vec::new(), varying(base));
        while let Some(at) =
            (0..left.len()).min_by_key(|&at| (sum | varying(left[at])).count_ones())
        {
            sum |= varying(left[at]);
            order.push(left.remove(at));
        }
        // A small gain is not worth parting from the sums that other accesses may share.
        if 4 * additions(&order) < 3 * additions(&offsets) {
            insert_before(builder, structure.block_of(inst), inst, |builder| {
                let pointer = order.iter().fold(base, |sum, &offset| builder.add_ptr(sum, offset));
                builder.kernel[inst].args[0] = pointer;
            });
        }
    }
}

/// The pointer that `pointer` starts from, and the offsets that are added to it for `access` alone,
/// in its block.
fn chain(
    kernel: &Kernel,
    structure: &Structure,
    access: Inst,
    mut pointer: Value,
) -> (Value, Vec<Value>) {
    let mut offsets = Vec::new();
    while let Some(sum) = kernel.producer(pointer).filter(|it| it.op == Op::AddPtr)
        && structure.use_count(pointer) == 1
        && structure.defining_block(kernel, pointer) == structure.block_of(access)
    {
        offsets.insert(0, sum.args[1]);
        pointer = sum.args[0];
    }
    (pointer, offsets)
}
