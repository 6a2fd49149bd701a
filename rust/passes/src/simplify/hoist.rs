//! Moves pure instructions out of the loops that their operands do not depend on.

use tilecall_ir::{Block, Inst, Kernel, Op};

pub(super) fn run(mut kernel: Kernel) -> Kernel {
    let mut homes = vec![None; kernel.value_count()];
    hoist_within(&mut kernel, Kernel::BODY, &mut homes);
    kernel
}

/// `homes` records, for each value that has to stay in a loop, the loop's block.
fn hoist_within(kernel: &mut Kernel, block: Block, homes: &mut [Option<Block>]) {
    let mut insts = Vec::new();
    for inst in std::mem::take(&mut kernel[block].insts) {
        for inner in kernel[inst].blocks.clone() {
            hoist_within(kernel, inner, homes);
            if matches!(kernel[inst].op, Op::For { .. } | Op::While) {
                insts.extend(take_invariant(kernel, inner, homes));
            }
        }
        insts.push(inst);
    }
    kernel[block].insts = insts;
}

fn take_invariant(kernel: &mut Kernel, body: Block, homes: &mut [Option<Block>]) -> Vec<Inst> {
    kernel[body].params.iter().for_each(|param| homes[param.index()] = Some(body));
    let (invariant, staying) = kernel[body].insts.iter().partition(|&&inst| {
        let data = &kernel[inst];
        // A dot stays beside its operands' loads, and its result is too large to keep alive.
        let moves = data.op.is_pure()
            && !matches!(data.op, Op::Dot(_))
            && kernel.uses(inst).all(|value| homes[value.index()] != Some(body));
        if !moves {
            data.results.iter().for_each(|result| homes[result.index()] = Some(body));
        }
        moves
    });
    kernel[body].insts = staying;
    invariant
}
