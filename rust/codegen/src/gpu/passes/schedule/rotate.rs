//! Moves the end of a loop's body into the next iteration, where other work can overlap it.
//!
//! A dot that only adds onto its own last result is *left in flight*: its wait, and the release of
//! its slot, move on.
//!
//! ```text
//! acquire i; issue dot i; wait for dot i - 1; release i - 1; refill
//! ```
//!
//! `ptxas` serialises `wgmma` if a loop reads one dot's result while another, from the iteration
//! before, may still run. So where one dot feeds another, as in attention, the second is *deferred*:
//! its issue moves on too.
//!
//! ```text
//! issue first i and second i - 1; wait for the first; arithmetic; wait for the second; rescale
//! ```

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, Comparison};

use super::order::{Graph, Order, place, reorder};
use super::waits::{beyond, last_opening_dot, sink_refills, sink_wait, use_count};
use super::{Room, settle};
use crate::gpu::ir::{Block, Builder, Inst, Op, Renaming, Roots, Type, Types, Value, Values};
use crate::gpu::passes::slice::{first, hoist, positions};

/// What the addresses and the arithmetic of each further dot take, beside its tiles.
const DOT_REGISTERS: u32 = 8;

fn is_release(inst: &Inst) -> bool {
    matches!(inst.op, Op::Release { .. })
}

/// Takes out of the body the instructions at `moved`, and the releases of the tiles that they read.
fn split(looped: &mut Inst, moved: &[usize]) -> Vec<Inst> {
    let body = &mut looped.blocks[0];
    let (roots, mut at) = (Roots::new(body), 0..);
    let read: Values =
        moved.iter().flat_map(|&at| &body.insts[at].args).map(|&x| roots.of(x)).collect();
    let is_moved = |inst: &mut Inst| {
        let is_release = matches!(inst.op, Op::Release { .. } | Op::Vacate { .. });
        at.next().is_some_and(|at| moved.contains(&at))
            || (is_release && inst.args.iter().any(|arg| read.contains(arg)))
    };
    let mut tail: Vec<Inst> = body.insts.extract_if(.., is_moved).collect();
    for inst in &mut tail {
        match &mut inst.op {
            Op::Await { .. } => inst.args.iter_mut().for_each(|arg| *arg = roots.of(*arg)),
            Op::Vacate { meets } => *meets = true,
            _ => {}
        }
    }
    tail
}

/// Puts `tail` at the top of the body, and carries to it what it needs from the iteration before.
/// `first_value` gives what a new carried value starts as.
fn carry_over(
    types: &mut Types,
    looped: &mut Inst,
    mut tail: Vec<Inst>,
    mut first_value: impl FnMut(&mut Types, Value) -> Value,
) {
    let (own, mut renaming) = (looped.blocks[0].own_values(), Renaming::default());
    for value in tail.iter().flat_map(Inst::uses).filter(|value| own.contains(value)) {
        let carried = looped.carried();
        let known =
            carried.yields.iter().position(|&next| next == value).map(|at| carried.params[at]);
        let param = known.unwrap_or_else(|| {
            let (init, param) = (first_value(types, value), types.add_like(value));
            looped.carry(types, init, param, value);
            param
        });
        renaming.bind(&[value], &[param]);
    }
    tail.iter_mut().for_each(|inst| inst.rename(&renaming));
    looped.blocks[0].insts.splice(0..0, tail);
}

/// The position among the carried values of a wait's result, if nothing else uses that.
fn carried_position(looped: &Inst, wait: &Inst) -> Option<usize> {
    let sum = *wait.results.first()?;
    let position = looped.carried().yields.iter().position(|&next| next == sum)?;
    (use_count(&looped.blocks[0], sum) == 1).then_some(position)
}

/// Appends the loop with its last dots left in flight, if that gains anything.
pub fn leave_in_flight(b: &mut Builder, looped: &Inst, room: &Room) -> Option<()> {
    let (body, carried) = (&looped.blocks[0], looped.carried());
    let graph = Graph::new(b.types, body);
    let accumulates = |&wait: &usize| {
        let position = carried_position(looped, &body.insts[wait])?;
        let mut acc = body.insts[wait].args[0];
        while let Some(issue) = graph.definition(acc).map(|at| graph.inst(at)) {
            acc = *issue.args.get(2).filter(|_| issue.op.is_issue())?;
        }
        let is_own = acc == carried.params[position] && use_count(body, acc) == 1;
        let order = graph.as_written();
        let reaches_end = graph.sink(&order, wait, |_| false);
        let is_behind = |&number: &usize| {
            matches!(graph.inst(number).op, Op::Release { .. } | Op::Vacate { .. })
                || number == wait
        };
        let is_last = reaches_end[place(&reaches_end, wait)..].iter().all(is_behind);
        let fits = b.types.layout(acc) == b.types.layout(body.insts[wait].args[0]);
        (is_own && is_last && fits).then_some((wait, position))
    };
    let waits = positions(&body.insts, |inst| inst.op.is_await());
    let (waits, sums): (Vec<usize>, Vec<usize>) = waits.iter().rev().map_while(accumulates).unzip();
    let before = graph.registers(&graph.as_written());
    (!waits.is_empty()).then_some(())?;

    let (written, mut types, mut looped) = (looped, b.types.clone(), looped.clone());
    let mut new = Builder::new(&mut types, looped.site);
    let mut tail = split(&mut looped, &waits);
    give_own_registers(new.types, &mut looped.blocks[0], &mut tail);
    let read: Values = tail.iter().flat_map(|inst| inst.args.clone()).collect();
    // A buffer that such a dot reads lives throughout the loop, so no other can share its bytes.
    let is_buffer = |inst: &Inst| matches!(inst.op, Op::Alloc { .. });
    hoist(&mut new, &mut looped, |_, inst| is_buffer(inst) && read.contains(&inst.result()));
    (new.insts.is_empty() || !looped.any(&is_buffer)).then_some(())?;
    let (own, mut finals) = (looped.blocks[0].own_values(), Vec::new());
    for (wait, &at) in tail.iter_mut().filter(|inst| inst.op.is_await()).zip(sums.iter().rev()) {
        let (running, param) = (wait.args[0], looped.carried().params[at]);
        new.types[param] = new.types[running];
        let (count, yields) = (looped.results.len(), &mut looped.blocks[0].yields);
        let from = yields.len() - count;
        yields[from + at] = running;
        let sum = std::mem::replace(&mut looped.results[at], new.types.add_like(running));
        let outer = wait.args[1..].iter().copied().filter(|arg| !own.contains(arg));
        let args = std::iter::once(looped.results[at]).chain(outer).collect();
        finals.push(Inst { args, results: [sum][..].into(), ..wait.clone() });
        wait.results.clear();
    }
    let conditions: Values = tail.iter().filter(|it| is_release(it)).map(|it| it.args[2]).collect();
    let (mut inits, count) = (Vec::new(), tail.len());
    carry_over(new.types, &mut looped, tail, |types, value| {
        // The first iteration has nothing to release.
        let mut b = Builder::new(types, None);
        let init = if conditions.contains(&value) {
            b.bool(false)
        } else {
            b.value(Op::Undefined, &[], b.types[value])
        };
        inits.extend(b.insts);
        init
    });
    new.insts.extend(inits);
    let mut end = Builder::new(new.types, looped.site);
    let mut after = Renaming::new(looped.carried().params, &looped.results);
    for inst in
        looped.blocks[0].insts[..count].iter().filter(|it| room.rings_last && is_release(it))
    {
        end.repeat_inst(inst, &mut after);
    }
    finals.extend(end.insts);

    let graph = Graph::new(new.types, &looped.blocks[0]);
    let mut order = graph.as_written();
    let dot = last_opening_dot(&graph, &order)?;
    let late = positions(&graph.block.insts, |inst| inst.op.is_await() && inst.results.is_empty());
    for &wait in late.iter().rev() {
        order = sink_wait(&graph, &order, wait, beyond(&order, dot));
    }
    // Short of the next dot it overlaps only arithmetic, which another program would fill as well.
    let passes_a_dot = late.iter().any(|&wait| place(&order, wait) > place(&order, dot));
    let fits = || graph.registers(&order) <= room.registers_beside(before);
    (passes_a_dot || (!room.shares_multiprocessor && fits())).then_some(())?;
    let order = settle(&graph, order, room);
    reorder(&mut looped.blocks[0], &order);
    let all = Vec::from_iter(new.insts.into_iter().chain([looped]).chain(finals));
    *b.types = types;
    let is_chosen = |&at: &usize| {
        let makes = |inst: &&Inst| inst.results.contains(&carried.inits[at]);
        b.insts.iter().find(makes).is_some_and(|it| matches!(it.op, Op::If | Op::When { .. }))
    };
    match sums.iter().any(is_chosen) {
        true => only_if_it_runs(b, written, &all),
        false => b.insts.extend(all),
    }
    Some(())
}

/// Appends what a loop has become, under the loop's own condition. If a sum starts as the result of
/// a branch, `ptxas` serialises its dots unless a loop with no trips skips their last wait too.
fn only_if_it_runs(b: &mut Builder, looped: &Inst, insts: &[Inst]) {
    let runs = match looped.op {
        Op::For { .. } => b.compare_with(Comparison::Ne, looped.args[2], 0),
        _ => looped.args[0],
    };
    b.when(runs, looped.carried().inits, |b| {
        let mut renaming = Renaming::default();
        insts.iter().for_each(|inst| b.repeat_inst(inst, &mut renaming));
        renaming.all(&looped.results)
    });
    b.insts.last_mut().expect("the branch").results = looped.results.clone();
}

/// A dot reads a packed operand until its wait, and the next iteration's goes into the same
/// registers. One that is not computed from another dot's result is copied into them last thing.
fn give_own_registers(types: &mut Types, body: &mut Block, tail: &mut [Inst]) {
    let mut waited = FxHashSet::default();
    for inst in &body.insts {
        let follows = matches!(inst.op, Op::Await { .. } | Op::Refresh)
            || inst.uses().iter().any(|x| waited.contains(x));
        waited.extend(inst.results.iter().filter(|_| follows).copied());
    }
    let (own, mut b) = (body.own_values(), Builder::new(types, None));
    for mut inst in std::mem::take(&mut body.insts) {
        let is_late = |a: &&Value| tail.iter().any(|wait| wait.args.contains(a));
        if let Some(&a) = inst.args.first().filter(|_| inst.op.is_issue()).filter(is_late)
            && own.contains(&a)
            && !b.types.is_shared(a)
            && !waited.contains(&a)
        {
            b.site = inst.site;
            inst.args[0] = b.value(Op::Refresh, &[a], b.types[a]);
            let wait = tail.iter_mut().find_map(|wait| wait.args.iter_mut().find(|arg| **arg == a));
            wait.into_iter().for_each(|arg| *arg = inst.args[0]);
        }
        b.insts.push(inst);
    }
    body.insts = b.insts;
}

/// Appends the loop with its last dot deferred, if that overlaps another's arithmetic.
pub fn defer(b: &mut Builder, looped: &Inst, room: &Room) -> Option<()> {
    let body = &looped.blocks[0];
    let (moved, position) = deferrable(b.types, looped).filter(|_| !room.shares_multiprocessor)?;
    let (mut types, mut rotated) = (b.types.clone(), looped.clone());
    let mut new = Builder::new(&mut types, looped.site);
    let tail = split(&mut rotated, &moved);
    let (head, [start, step, trips]) = (rotated.blocks[0].insts.clone(), first(&looped.args));
    let (sum, carried) = (looped.carried().yields[position], looped.carried());

    // The first iteration has no dot before it, and so is a copy of the body without the tail.
    let mut peeled = Renaming::new(&body.params, &[&[start, trips], carried.inits].concat());
    let mut runs = new.block(&[], |b, _| {
        head.iter().for_each(|inst| b.repeat_inst(inst, &mut peeled));
        let control =
            [b.binary(BinaryOp::Add, start, step), step, b.binary_with(BinaryOp::Sub, trips, 1)];
        peeled.bind(&[sum], &[carried.inits[position]]);
        rotated.args = control.into_iter().chain(peeled.all(carried.yields)).collect();
        Values::new()
    });
    let graph = Graph::new(new.types, &runs);
    let order = sink_refills(&graph, graph.as_written());
    reorder(&mut runs, &order);

    rotated.results = looped.results.iter().map(|&result| new.types.add_like(result)).collect();
    // The rest of the body now has the sum from the wait at its top. Only the dot itself may still
    // take the carried one, if it adds straight onto that.
    rotated.blocks[0].rename(&Renaming::new(&[carried.params[position]], &[sum]));
    let (param, stand_in) = (carried.params[position], new.types.add_like(sum));
    rotated.blocks[0].params[2 + position] = stand_in;
    let count = tail.len();
    carry_over(new.types, &mut rotated, tail, |_, value| peeled.of(value));
    rotated.rename(&Renaming::new(&[param], &[stand_in]));
    let last_tail: Vec<Inst> = rotated.blocks[0].insts[..count].to_vec();

    let order = overlap_deferred(&Graph::new(new.types, &rotated.blocks[0]), room)?;
    reorder(&mut rotated.blocks[0], &order);
    let mut end = Builder::new(new.types, looped.site);
    let mut after = Renaming::new(rotated.carried().params, &rotated.results);
    last_tail
        .iter()
        .filter(|inst| room.rings_last || !is_release(inst))
        .for_each(|inst| end.repeat_inst(inst, &mut after));
    runs.yields = rotated.results[..looped.results.len()].into();
    runs.yields[position] = after.of(sum);
    runs.insts.extend([rotated].into_iter().chain(end.insts));

    let condition = new.compare_with(Comparison::Ne, trips, 0);
    let args = std::iter::once(condition).chain(carried.inits.iter().copied()).collect();
    let (op, results) = (Op::When { warps: None }, looped.results.clone());
    new.insts.push(Inst { op, args, results, blocks: vec![runs], site: looped.site });
    b.insts.extend(new.insts);
    *b.types = types;
    Some(())
}

/// The positions of the last dot with its wait and its views, and of its sum among the carried values.
fn deferrable(types: &Types, looped: &Inst) -> Option<(Vec<usize>, usize)> {
    let (Op::For { short: false, .. }, [body]) = (&looped.op, &looped.blocks[..]) else {
        return None;
    };
    let (definitions, roots) = (body.definitions(), Roots::new(body));
    let [.., earlier, wait] = positions(&body.insts, |inst| inst.op.is_await())[..] else {
        return None;
    };
    let position = carried_position(looped, &body.insts[wait])?;
    let issue = *definitions.get(&body.insts[wait].args[0]).filter(|&&issue| issue > earlier)?;
    let mut moved = vec![issue, wait];
    for &operand in &body.insts[issue].args {
        let made_by = |value: Value| definitions.get(&value).map(|&at| (at, &body.insts[at].op));
        match (types[operand], made_by(roots.of(operand))) {
            // Only a slot with mbarriers can be held longer without holding up the others.
            (Type::Shared(..), None | Some((_, Op::AwaitFull { .. })))
            | (Type::Registers(..), _) => {}
            _ => return None,
        }
        if let Some((view, Op::View)) = made_by(operand) {
            let users = body.insts.iter().filter(|inst| inst.uses().contains(&operand));
            (users.count() == 2 && roots.of(operand) == body.insts[view].args[0]).then_some(())?;
            moved.push(view);
        }
    }
    let is_plain = |inst: &Inst| !inst.any(&|inner| inner.op.is_issue());
    // The body is copied, which with dots in an inner loop would double the code at each level.
    let is_innermost = body.insts.iter().all(|inst| inst.blocks.is_empty() || is_plain(inst));
    (!types.is_shared(body.insts[issue].args[0])
        && is_innermost
        && body.insts[wait..].iter().all(is_plain))
    .then_some((moved, position))
}

/// Orders a body that starts with a deferred dot, if that can overlap the others' arithmetic.
fn overlap_deferred(graph: &Graph, room: &Room) -> Option<Order> {
    let block: &Block = graph.block;
    let issues = positions(&block.insts, |inst| inst.op.is_issue());
    let waits = positions(&block.insts, |inst| inst.op.is_await());
    let (issue, wait, next_wait) = (issues[0], waits[0], waits[1]);
    let opening = *issues.iter().rfind(|&&at| at < next_wait)?;
    let order = graph.as_written();
    let order = graph.sink(&order, issue, beyond(&order, opening));
    let mut order = sink_wait(graph, &sink_refills(graph, order), wait, |_| false);
    let overlaps = place(&order, next_wait) < place(&order, wait);
    // Waiting for the next deferred dot's slot is a loop, across which `ptxas` mixes no arithmetic.
    for full in positions(&block.insts, |inst| matches!(inst.op, Op::AwaitFull { .. })) {
        let is_between =
            (place(&order, next_wait)..place(&order, wait)).contains(&place(&order, full));
        if is_between && block.yields.contains(&block.insts[full].result()) {
            order = graph.sink(&order, full, |number| number == wait);
        }
    }
    let spare = DOT_REGISTERS * (issues.len() as u32 - 1);
    (overlaps && graph.registers(&order) + spare <= room.registers).then_some(order)
}
