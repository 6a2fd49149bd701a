//! From the tile IR to the scheduled IR.
//!
//! The [`plan`] is made first. Each instruction is then spelt out in the layouts that it chose.
//! What comes out is right but naive: every dot is awaited at once, and a load that is to run
//! ahead is a fetch that still stands where the load did.

mod collectives;
mod division;
mod memory;
mod moves;
mod nibbles;
pub mod plan;
mod products;
mod reload;
mod stores;
mod sums;
mod values;

use rustc_hash::FxHashMap;
use tilecall_ir::{self as tile, BinaryOp, DType, InstData, Kernel};
use tilecall_passes::known_trips;

use self::plan::{Analyses, Plan};
use self::values::Selector;
use super::ir::{Block, Builder, Op, ScheduledKernel, Type, Types, Value, Values};
use super::remarks::Remark;
use super::sites::Numbering;
use crate::LaunchParam;
use crate::layout::{BitMatrix, LANE_BITS, Layout};

pub fn select(
    cx: &Analyses,
    plan: &Plan,
    numbering: Numbering,
    fp_fusion: bool,
) -> (ScheduledKernel, Vec<Remark>) {
    let mut types = Types::new(cx.blocks, (1 << (cx.thread_bits - LANE_BITS)) / cx.blocks);
    let mut s = Selector::new(cx, plan, Builder::new(&mut types, None), numbering, fp_fusion);
    for (at, param) in cx.kernel.params().iter().enumerate() {
        let argument = s.param(LaunchParam::Argument(at), s.b.types.scalar(s.dtype(param.value)));
        s.define(param.value, argument);
    }
    plan.misses.iter().for_each(|&(inst, missed, cause)| s.remark(inst, missed, cause));
    instructions(&mut s, Kernel::BODY, |_, _| {});
    let Selector { b, params, windows, remarks, .. } = s;
    let (params, values): (Vec<LaunchParam>, Vec<Value>) = params.into_iter().unzip();
    let body = Block { params: values.into(), insts: b.insts, yields: Values::new() };
    (ScheduledKernel { name: cx.kernel.name.clone(), params, windows, types, body }, remarks)
}

fn instructions(
    s: &mut Selector,
    block: tile::Block,
    mut after_each: impl FnMut(&mut Selector, tile::Inst),
) {
    let (kernel, outer) = (s.cx.kernel, s.b.site);
    for &inst in &kernel[block].insts {
        s.b.site = s.site(inst).or(outer);
        instruction(s, inst);
        after_each(s, inst);
    }
    s.b.site = outer;
}

fn instruction(s: &mut Selector, inst: tile::Inst) {
    use tile::Op::*;
    let data = &s.cx.kernel[inst];
    match &data.op {
        _ if s.cx.makes_view(inst) => {}
        &Const(bits) => {
            let constant = s.b.constant(s.dtype(data.result()), bits);
            s.define(data.result(), constant);
        }
        &ProgramId(axis) => {
            let id = program_id(s, axis);
            s.define(data.result(), id);
        }
        &NumPrograms(axis) => {
            let word = s.b.types.scalar(DType::I32);
            let length = match axis {
                0 => s.b.value(Op::GridWidth, &[], word),
                _ => s.param(LaunchParam::GridLength(axis), word),
            };
            s.define(data.result(), length);
        }
        InlineAsm(asm) if !data.op.is_elementwise() || data.results.len() != 1 => {
            let layout = s.plan.working_layout(inst);
            let args: Values = data.args.iter().map(|&arg| s.read(arg, layout)).collect();
            let types = data.results.iter().map(|&result| Type::Registers(s.dtype(result), layout));
            let types: Vec<Type> = types.collect();
            let results = s.b.inst(Op::Asm(asm.clone()), &args, Vec::new(), &types);
            s.define_all(&data.results, &results);
        }
        Arange { .. }
        | Unary(_)
        | Binary(_)
        | Compare(_)
        | Fma
        | Select
        | Cast(_)
        | Bitcast
        | AddPtr
        | Libdevice(_)
        | InlineAsm(_)
        | Hint(..)
        | Broadcast
        | Reshape
        | Permute(_)
        | Slice { .. }
        | Concat { .. } => {
            let layout = s.layout(data.result());
            let value = s.evaluate(data, layout);
            let value = moves::exact(&mut s.b, value, layout);
            s.define(data.result(), value);
        }
        &Gather { axis } => collectives::gather(s, inst, axis),
        &Scatter { axis } => collectives::scatter(s, inst, axis),
        Histogram => collectives::histogram(s, inst),
        &Reduce { axis } => collectives::reduce(s, inst, axis),
        &Scan { axis, reverse } => collectives::scan(s, inst, axis, reverse),
        &Sort { descending } => collectives::sort(s, inst, descending),
        &Dot(precision) => products::dot(s, inst, precision),
        &Load(hints) => memory::load(s, inst, hints),
        Store(_) if let Some(store) = s.plan.stores.get(&inst) => stores::store(s, inst, store),
        &Store(hints) => memory::store(s, inst, hints),
        &Atomic { op, order, scope } => memory::atomic(s, inst, op, order, scope),
        Barrier => s.b.effect(Op::Barrier, &[]),
        // Any thread may have made the access before it, and any may make the one after.
        &Fence(scope) => {
            let bits = s.cx.thread_bits;
            let fence = Op::Fence {
                layout: Layout::new(BitMatrix::identity(bits), bits),
                scope,
                publishes: false,
            };
            [Op::Barrier, fence, Op::Barrier].into_iter().for_each(|op| s.b.effect(op, &[]));
        }
        Assume | Probe(_) => {}
        Assert(message) => {
            let holds = s.read_anyhow(data.condition());
            s.b.effect(Op::Assert(message.clone()), &[holds]);
        }
        Print { prefix, hex } => print(s, data, prefix, *hex),
        // Thread 0's reading goes to all, since a scalar must be the same in every thread.
        &Clock(clock) => {
            let now = s.b.value(Op::Clock(clock), &[], s.b.types.scalar(DType::I64));
            let now = moves::broadcast_from_owners(s, now);
            s.define(data.result(), now);
        }
        For { .. } => for_loop(s, inst),
        While => while_loop(s, inst),
        If => {
            let condition = s.scalar(data.condition());
            let arm = |&arm: &tile::Block| s.block(&[], |s, _| run(s, arm, &[], &data.results));
            let (arms, types) = (data.blocks.iter().map(arm).collect(), s.types(&data.results));
            let results = s.b.inst(Op::If, &[condition], arms, &types);
            s.define_all(&data.results, &results);
        }
    }
}

/// Selects `block` with these for its parameters, and reads its yields as `like` are held.
fn run(s: &mut Selector, block: tile::Block, params: &[Value], like: &[tile::Value]) -> Values {
    let data = &s.cx.kernel[block];
    s.define_all(&data.params, params);
    instructions(s, block, |_, _| {});
    s.read_all(&data.yields, like)
}

fn program_id(s: &mut Selector, axis: u8) -> Value {
    let word = s.b.types.scalar(DType::I32);
    let block = s.b.value(Op::BlockId { axis, order: s.plan.order }, &[], word);
    if axis == 0 {
        return block;
    }
    let offset = s.param(LaunchParam::GridOffset(axis), word);
    s.b.binary(BinaryOp::Add, block, offset)
}

fn print(s: &mut Selector, data: &InstData, prefix: &str, hex: bool) {
    let ids = [0, 1, 2].map(|axis| program_id(s, axis));
    if data.args.is_empty() {
        s.b.effect(Op::Print { label: prefix.into(), shape: Vec::new(), hex }, &ids);
    }
    for (at, &arg) in data.args.iter().enumerate() {
        let ty = s.cx.kernel.ty(arg);
        let label =
            if data.args.len() > 1 { format!("{prefix}(operand {at}) ") } else { prefix.into() };
        let hex = hex || ty.element.pointee().is_some();
        let tile = s.read_anyhow(arg);
        s.b.effect(
            Op::Print { label, shape: ty.shape.to_vec(), hex },
            &[&ids[..], &[tile]].concat(),
        );
    }
}

fn hoist_conversions(s: &mut Selector, looped: tile::Inst) {
    for &(value, layout) in s.plan.hoisted.get(&looped).into_iter().flatten() {
        s.plan.stages.contains_key(&looped).then(|| reload::offer(s, value, layout));
        s.read(value, layout);
    }
}

fn for_loop(s: &mut Selector, inst: tile::Inst) {
    let kernel = s.cx.kernel;
    let (looped, results) = (kernel.as_for(inst).expect("a `for`"), &kernel[inst].results);
    let [start, stop, step] = [looped.start, looped.stop, looped.step].map(|bound| s.scalar(bound));
    let is_wide = s.dtype(looped.start).bits() > 32;
    let count = s.b.types.scalar(if is_wide { DType::U64 } else { DType::U32 });
    let trips = s.b.value(Op::Trips, &[start, stop, step], count);
    let mut inits = s.read_all(looped.inits, results);
    hoist_conversions(s, inst);
    // A running sum is carried both whole and in parts, and the whole is left as dead code.
    let sums = sums::running_sums(s, &looped);
    inits.extend(sums.iter().map(|sum| sum.start(s, looped.inits[sum.position])));
    let types = s.b.types_of(&inits);
    let body = s.block(&[&[s.b.types[start], count], &types[..]].concat(), |s, params| {
        let (carried, parts) = params[2..].split_at(results.len());
        s.define(looped.index, params[0]);
        s.define_all(looped.carried, carried);
        let mut shares = FxHashMap::default();
        instructions(s, looped.body, |s, inst| {
            let own = sums.iter().find(|sum| sum.reduction == inst);
            shares.extend(own.map(|sum| (inst, sum.share(s))));
        });
        let mut yields = s.read_all(looped.yields, results);
        for (sum, &parts) in sums.iter().zip(parts) {
            yields.push(sum.next(s, parts, shares[&sum.reduction]));
        }
        s.plan.prefetches.get(&inst).into_iter().for_each(|loads| memory::prefetch(s, loads));
        yields
    });
    let short = known_trips(kernel, inst).is_some_and(|trips| trips <= 2);
    let op = Op::For { stages: s.plan.stages.get(&inst).copied(), short };
    let last = s.b.inst(op, &[&[start, step, trips], &inits[..]].concat(), vec![body], &types);
    s.define_all(results, &last);
    for (sum, &parts) in sums.iter().zip(&last[results.len()..]) {
        let total = sum.total(s, parts);
        s.define(results[sum.position], total);
    }
}

/// The test is made once before the loop, and again at the end of each iteration.
fn while_loop(s: &mut Selector, inst: tile::Inst) {
    let (kernel, data) = (s.cx.kernel, &s.cx.kernel[inst]);
    let [test, body] = data.blocks[..] else { unreachable!("a `while` has two blocks") };
    let with_test = |s: &mut Selector, carried: Values| -> Values {
        let goes_on = s.scoped(|s| run(s, test, &carried, &kernel[test].yields));
        goes_on.into_iter().chain(carried).collect()
    };
    let inits = s.read_all(&data.args, &data.results);
    hoist_conversions(s, inst);
    let (types, is_rotated) = (s.types(&data.results), plan::has_short_test(kernel, inst));
    let args = match is_rotated {
        true => with_test(s, inits),
        false => std::iter::once(s.b.bool(true)).chain(inits).collect(),
    };
    let body = s.block(&types, |s, params| {
        if is_rotated {
            let next = s.scoped(|s| run(s, body, params, &data.results));
            return with_test(s, next);
        }
        let tested = with_test(s, params.into());
        let taken = s.block(&[], |s, _| run(s, body, params, &data.results));
        let next = s.b.inst(Op::When { warps: None }, &tested, vec![taken], &types);
        std::iter::once(tested[0]).chain(next).collect()
    });
    let op = Op::While { stages: s.plan.stages.get(&inst).copied() };
    let last = s.b.inst(op, &args, vec![body], &types);
    s.define_all(&data.results, &last);
}
