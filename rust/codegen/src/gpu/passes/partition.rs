//! Gives each channel of tensor copies to one warp, which also looks after its mbarriers.
//!
//! That warp alone runs the channel's producer, unless the producer needs other threads' help.
//! It is one of the warps that consume the tiles. Where the kernel has a [producer](super::producer)
//! warp, only the mbarriers are left to it.

use rustc_hash::FxHashMap;

use super::slice::only_computes;
use crate::gpu::ir::{Builder, Inst, Op, ScheduledKernel, Types, Value};

/// Channels are shared out among the last warp group's warps.
const ISSUING_WARPS: u32 = 4;

pub fn run(function: &mut ScheduledKernel) {
    let ScheduledKernel { types, body, .. } = function;
    let all = body.insts.iter().filter(|inst| matches!(inst.op, Op::Signals { .. }));
    let last = |(inst, number): (&Inst, u32)| {
        let end = types.warps() - number % ISSUING_WARPS.min(types.warps());
        (inst.result(), [end - 1, end])
    };
    let issuers: FxHashMap<Value, [u32; 2]> = all.zip(0..).map(last).collect();
    if issuers.is_empty() {
        return;
    }
    confine(types, &mut body.insts, &issuers);
}

fn is_issuers_work(inst: &Inst) -> bool {
    matches!(inst.op, Op::InitSignals(_) | Op::DropSignals | Op::AwaitEmpty | Op::CopyTensor { .. })
}

fn confine(types: &mut Types, insts: &mut Vec<Inst>, issuers: &FxHashMap<Value, [u32; 2]>) {
    let mut b = Builder::new(types, None);
    for mut inst in std::mem::take(insts) {
        if is_issuers_work(&inst) {
            b.site = inst.site;
            b.in_warps(issuers[&inst.args[0]], |b| b.insts.push(inst));
            continue;
        }
        match producer_of(b.types, &inst) {
            _ if matches!(inst.op, Op::Producer(_)) => {}
            Some(signals) => inst.op = Op::When { warps: Some(issuers[&signals]) },
            None => {
                inst.blocks.iter_mut().for_each(|inner| confine(b.types, &mut inner.insts, issuers))
            }
        }
        b.insts.push(inst);
    }
    *insts = b.insts;
}

/// The signals of the channel that `inst` fills, if one warp can run the whole of it.
fn producer_of(types: &Types, inst: &Inst) -> Option<Value> {
    let (Op::When { .. }, [block]) = (&inst.op, &inst.blocks[..]) else { return None };
    let copy = block.insts.iter().find(|inner| matches!(inner.op, Op::CopyTensor { .. }))?;
    let works_alone = |inner: &Inst| {
        let is_shared_out =
            |one: &Inst| one.results.iter().any(|&result| !types[result].is_uniform());
        is_issuers_work(inner) || (only_computes(inner, |_| true) && !inner.any(&is_shared_out))
    };
    block.insts.iter().all(works_alone).then_some(copy.args[0])
}
