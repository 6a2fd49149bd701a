//! Moves the waits for dots down, and a loop's refills behind its first dots.

use std::collections::BTreeSet;

use super::Room;
use super::order::{Graph, Order, place, reorder};
use crate::gpu::ir::{Block, Inst, Op, Space, Types, Value};
use crate::gpu::passes::slice::positions;

/// A tile of this many registers takes long enough to make.
const LEAST_WORK_WORDS: u32 = 8;

/// Lets a dot add onto the one before it while that is still in flight, where nothing else needs
/// the first one's result. One wait then serves both.
pub fn chain(types: &Types, block: &mut Block) {
    let mut at = 0;
    while at < block.insts.len() {
        match chained(types, block, at) {
            Some(merged) => *block = merged,
            None => at += 1,
        }
    }
}

fn chained(types: &Types, block: &Block, wait: usize) -> Option<Block> {
    let insts = &block.insts;
    let sum = *insts[wait].results.first().filter(|_| insts[wait].op.is_await())?;
    let second = (wait..insts.len()).find(|&at| insts[at].op.is_issue())?;
    let first = (0..wait).rfind(|&at| insts[at].op.is_issue())?;
    let last = (second..insts.len()).find(|&at| insts[at].op.is_await())?;
    let shape = |at: usize| match insts[at].op {
        Op::Issue { product, width, .. } => {
            Some((width, product.columns, product.a.step(), types[insts[at].result()]))
        }
        _ => None,
    };
    let is_link =
        insts[second].args.get(2) == Some(&sum) && insts[wait].args[0] == insts[first].result();
    if !(is_link && shape(first) == shape(second) && use_count(block, sum) == 1) {
        return None;
    }

    let mut block = block.clone();
    block.insts[second].args[2] = insts[first].result();
    let graph = Graph::new(types, &block);
    let order = sink_wait(&graph, &graph.as_written(), wait, |_| false);
    (place(&order, second) < place(&order, wait)).then_some(())?;
    let merged = &mut block.insts[wait];
    merged.args[0] = insts[last].args[0];
    merged.args.extend_from_slice(&insts[last].args[1..]);
    merged.results = insts[last].results.clone();
    reorder(&mut block, &Vec::from_iter(order.into_iter().filter(|&number| number != last)));
    Some(block)
}

pub fn use_count(block: &Block, value: Value) -> usize {
    let uses = block.insts.iter().flat_map(Inst::uses).chain(block.yields.iter().copied());
    uses.filter(|&used| used == value).count()
}

/// Sinks a wait as far as dots allow. They finish in order, and `ptxas` serialises them if one's
/// registers are written while it and another are both under way.
pub fn sink_wait(
    graph: &Graph,
    order: &[usize],
    wait: usize,
    stops: impl Fn(usize) -> bool,
) -> Order {
    // A dot from the iteration before comes first of all.
    let issued = |value: Value| graph.definition(value).map(|number| place(order, number));
    let own = issued(graph.inst(wait).args[0]);
    // A dot's own buffer must not outlast the start of the next, or the program would need more.
    let is_buffer = |number: usize| matches!(graph.inst(number).op, Op::Alloc { .. });
    let mut read =
        graph.inst(wait).args.iter().filter_map(|&arg| graph.definition(graph.roots.of(arg)));
    let frees_buffer = read.any(is_buffer);
    graph.sink(order, wait, |number| {
        let inst = graph.inst(number);
        let is_new = |&operand: &Value| {
            let is_computed =
                graph.definition(operand).is_some_and(|at| !graph.inst(at).op.is_issue());
            is_computed && !graph.types.is_shared(operand) && issued(operand) > own
        };
        stops(number)
            || (frees_buffer && is_buffer(number))
            || (inst.op.is_await() && issued(inst.args[0]) >= own)
            || (inst.op.is_issue() && inst.args.iter().any(is_new))
    })
}

/// The last of the dots that are issued before the block first waits for one of its own.
pub fn last_opening_dot(graph: &Graph, order: &[usize]) -> Option<usize> {
    let is_own_wait = |inst: &Inst| inst.op.is_await() && graph.definition(inst.args[0]).is_some();
    let opening = order.iter().copied().take_while(|&number| !is_own_wait(graph.inst(number)));
    opening.filter(|&number| graph.inst(number).op.is_issue()).last()
}

/// Whether `number` comes after `last` in the order.
pub fn beyond(order: &[usize], last: usize) -> impl Fn(usize) -> bool {
    let end = place(order, last);
    move |number| order[end + 1..].first() == Some(&number)
}

/// The tensor cores then work while the copies are started.
pub fn sink_refills(graph: &Graph, mut order: Order) -> Order {
    let Some(dot) = last_opening_dot(graph, &order) else { return order };
    // A part of a product is short, and the other warps may yet have to release the slot.
    let operands = |number: usize| graph.inst(number).args.get(..2);
    let next = order[place(&order, dot) + 1..].iter().find(|&&it| graph.inst(it).op.is_issue());
    let dot = next.copied().filter(|&next| operands(next) == operands(dot)).unwrap_or(dot);
    let copies = |inst: &Inst| matches!(inst.op, Op::CopyAsync(_) | Op::CopyTensor { .. });
    let refills = positions(&graph.block.insts, |inst| {
        matches!(inst.op, Op::When { .. }) && inst.any(&copies)
    });
    for refill in refills.into_iter().rev() {
        if place(&order, refill) < place(&order, dot) {
            order = graph.sink(&order, refill, beyond(&order, dot));
        }
    }
    order
}

/// A release fences its threads' own reads of the slot. If a dot is issued after the last of those,
/// the fence goes beside that dot, and no longer holds up the next.
pub fn advance_fences(block: &mut Block) {
    let reads = |inst: &Inst| matches!(inst.op, Op::SharedLoad { .. } | Op::SharedGather(_));
    let is_fenced = |inst: &Inst| matches!(inst.op, Op::Release { fence: true, .. });
    let mut fences = BTreeSet::new();
    for release in 0..block.insts.len() {
        let earlier = &block.insts[..release];
        let read = is_fenced(&block.insts[release])
            .then(|| earlier.iter().rposition(|inst| inst.any(&reads)));
        let dot =
            read.flatten().and_then(|read| (read..release).rfind(|&at| earlier[at].op.is_issue()));
        if let Some(dot) = dot {
            block.insts[release].op = Op::Release { fence: false, paired: false };
            fences.insert(dot);
        }
    }
    for dot in fences.into_iter().rev() {
        let fence = Inst::bare(Op::ProxyFence(Space::Shared), block.insts[dot].site);
        block.insts.insert(dot + 1, fence);
    }
}

/// Sinks each of the block's own waits past the next dots or else past arithmetic, as far as the
/// registers allow.
pub fn sink_all(graph: &Graph, mut order: Order, room: &Room) -> Order {
    let most = room.registers_beside(graph.registers(&order));
    let is_own = |inst: &Inst| inst.op.is_await() && graph.definition(inst.args[0]).is_some();
    for wait in positions(&graph.block.insts, is_own) {
        let start = place(&order, wait);
        let next_dot =
            order[start..].iter().copied().find(|&number| graph.inst(number).op.is_issue());
        let past_dot =
            next_dot.map(|dot| (dot, sink_wait(graph, &order, wait, beyond(&order, dot))));
        let past_dot = past_dot.filter(|(dot, later)| place(later, *dot) < place(later, wait));
        // Waiting sooner for a slot is no work.
        let past_work = || {
            let later = sink_wait(graph, &order, wait, |number| {
                matches!(graph.inst(number).op, Op::AwaitFull { .. })
            });
            let passed = &later[start..place(&later, wait)];
            passed.iter().any(|&number| is_work(graph.types, graph.inst(number))).then_some(later)
        };
        // An accumulator that is only carried has its registers anyway.
        let is_carried =
            graph.inst(wait).results.iter().all(|sum| graph.block.yields.contains(sum));
        let fits = |later: &Order| is_carried || graph.registers(later) <= most;
        if let Some(later) =
            past_dot.map(|(_, later)| later).filter(fits).or_else(|| past_work().filter(fits))
        {
            order = later;
        }
    }
    order
}

/// Whether an instruction is worth overlapping with a dot.
pub fn is_work(types: &Types, inst: &Inst) -> bool {
    let is_free = matches!(inst.op, Op::Pick { .. } | Op::Pack(_) | Op::Join | Op::When { .. });
    !is_free && inst.results.iter().any(|&result| types[result].words() >= LEAST_WORK_WORDS)
}
