//! Gives a small multicast that runs once an mbarrier of its own, in place of the cluster's barrier.
//!
//! That barrier waits for all of a thread's accesses to reach memory, which costs a long softmax an
//! eighth of its speed. An *inbox* only counts the bytes that land in one buffer. The buffer lives
//! from the kernel's start, so that no block can still be using its bytes for something else.

use rustc_hash::FxHashSet;

use crate::gpu::ir::{Builder, Inst, Op, Roots, ScheduledKernel, Type, Types, Value};

const MOST_INBOXES: usize = 8;
const MOST_BYTES: u32 = 2 << 10;
/// `st.async` moves no less.
const LEAST_ELEMENT_BYTES: u32 = 4;

pub fn run(function: &mut ScheduledKernel) {
    if function.types.blocks() == 1 {
        return;
    }
    let roots = Roots::new(&function.body);
    let ScheduledKernel { types, body, .. } = function;
    let mut start = Builder::new(types, None);
    for _ in 0..MOST_INBOXES {
        let insts = &mut body.insts;
        let found =
            (0..insts.len()).find_map(|at| Some((at, reader(start.types, &roots, insts, at)?)));
        let Some((at, reader)) = found else { break };
        let Op::Multicast { layout, peers } = insts[at].op else { unreachable!("it has a reader") };
        let buffer = roots.of(insts[at].args[0]);
        let inbox =
            start.value(Op::Signals { stages: 1, at: None, fillers: None }, &[], Type::Signals);
        start.effect(Op::OpenInbox(start.types.received_bytes(&insts[at])), &[inbox]);
        insts[at].op = Op::Send { layout, peers };
        insts[at].args.push(inbox);
        let receive =
            Inst { args: [inbox, buffer][..].into(), ..Inst::bare(Op::Receive, insts[at].site) };
        insts.insert(reader, receive);
        start.insts.extend(insts.extract_if(.., |inst| inst.results.contains(&buffer)));
    }
    pin_first_loads(&mut body.insts);
    body.insts.splice(0..0, start.insts);
}

/// The first instruction to read what the one at `at` multicasts, if that can have an inbox.
fn reader(types: &Types, roots: &Roots, insts: &[Inst], at: usize) -> Option<usize> {
    let inst = Some(&insts[at]).filter(|inst| matches!(inst.op, Op::Multicast { .. }))?;
    let buffer = roots.of(inst.args[0]);
    let uses =
        |inst: &Inst| inst.op != Op::View && inst.args.iter().any(|&it| roots.of(it) == buffer);
    let writers =
        insts.iter().filter(|it| it.any(&|inner| inner.op.writes_shared() && uses(inner)));
    let shared = types.arrangement(buffer);
    let suits = shared.element_bytes >= LEAST_ELEMENT_BYTES && shared.bytes() <= MOST_BYTES;
    (suits && writers.count() == 1).then_some(())?;
    (at + 1..insts.len()).find(|&later| insts[later].any(&uses))
}

/// `ptxas` would put the wait for the other blocks' start before the loads, where it hides nothing.
fn pin_first_loads(insts: &mut [Inst]) {
    let Some(first) = insts.iter().position(|inst| matches!(inst.op, Op::Send { .. })) else {
        return;
    };
    let mut needed: FxHashSet<Value> = insts[first].args.iter().copied().collect();
    for inst in insts[..first].iter_mut().rev() {
        if inst.results.iter().any(|result| needed.contains(result)) {
            needed.extend(inst.uses());
            if let Op::Load { caching, .. } = &mut inst.op {
                caching.pinned = true;
            }
        }
    }
}
