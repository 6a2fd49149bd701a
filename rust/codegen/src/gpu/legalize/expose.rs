//! Rewrites that let a loop fetch a dot's operand ahead of time.
//!
//! - A load under an `if` moves before it, with the condition in its mask. So does what its address
//!   needs, and an index that the `if` advances becomes a selection.
//! - An `if` that only chooses between a masked and an unmasked load of one tile becomes one load.
//! - A load whose masked-off lanes read something other than zero reads zero, and a selection
//!   follows it.
//!
//! None gains anything unless the load is then fetched, so the caller checks that.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Block, Builder, Inst, Kernel, Op, UnaryOp, Value};
use tilecall_passes::{producers, with_nested};

use super::insert_before;

/// Addresses are compared as trees, so contrived ones must not take long.
const MOST_LEVELS: u32 = 12;

/// The rewritten kernel and the results of the loads that it exposes, if there are any.
pub fn expose_loads(kernel: &Kernel) -> Option<(Kernel, Vec<Value>)> {
    let insts = kernel.walk(Kernel::BODY).into_iter();
    let loops: Vec<Inst> = insts.filter(|&inst| kernel[inst].op.is_loop()).collect();
    let is_hidden = |&load: &Inst| has_filler(kernel, load);
    let has_work = |&looped: &Inst| {
        let mut inside = with_nested(kernel, looped);
        operand_loads(kernel, looped).iter().any(is_hidden)
            || !twin_loads(kernel, looped).is_empty()
            || inside
                .any(|inst| kernel[inst].op == Op::If && !operand_loads(kernel, inst).is_empty())
    };
    loops.iter().any(has_work).then_some(())?;

    let (mut builder, mut exposed) = (Builder::new(kernel.clone()), Vec::new());
    for looped in loops {
        let body = *kernel[looped].blocks.last()?;
        for twins in twin_loads(&builder.kernel, looped) {
            exposed.push(merge(&mut builder, body, &twins));
        }
        hoist_from_branches(&mut builder, body, &mut exposed);
        let loads = operand_loads(&builder.kernel, looped);
        for inst in std::mem::take(&mut builder.kernel[body].insts) {
            (builder.block, builder.span) = (body, builder.kernel[inst].span);
            if loads.contains(&inst) && has_filler(&builder.kernel, inst) {
                exposed.retain(|&value| value != builder.kernel[inst].result());
                exposed.push(fill_afterwards(&mut builder, inst));
            }
            builder.kernel[body].insts.push(inst);
        }
    }
    (!exposed.is_empty()).then_some((builder.kernel, exposed))
}

/// The loads of tiles within `region` that its dots' operands are computed from.
fn operand_loads(kernel: &Kernel, region: Inst) -> Vec<Inst> {
    let dots = with_nested(kernel, region).filter_map(|inst| kernel[inst].as_dot());
    let feeding =
        producers(kernel, dots.flat_map(|dot| [dot.a, dot.b]), |inst| kernel[inst].op.is_pure());
    let is_operand = |inst: &Inst| {
        let is_plain_load = matches!(kernel[*inst].op, Op::Load(hints) if !hints.volatile);
        is_plain_load && feeding.contains(inst) && kernel.ty(kernel[*inst].result()).rank() > 1
    };
    with_nested(kernel, region).filter(is_operand).collect()
}

/// An `if` whose arms do nothing but load from the same addresses.
struct Twins {
    branch: Inst,
    /// The arm in which the load has a mask.
    masked: usize,
}

/// The twin loads in a loop's body proper that give its dots an operand.
fn twin_loads(kernel: &Kernel, looped: Inst) -> Vec<Twins> {
    let dots = with_nested(kernel, looped).filter_map(|inst| kernel[inst].as_dot());
    let feeding =
        producers(kernel, dots.flat_map(|dot| [dot.a, dot.b]), |inst| kernel[inst].op.is_pure());
    let lone_load = |arm: Block| {
        let (&load, before) = kernel[arm].insts.split_last()?;
        let is_alone = before.iter().all(|&inst| kernel[inst].op.is_pure())
            && kernel[arm].yields[..] == kernel[load].results[..];
        let is_plain = matches!(kernel[load].op, Op::Load(hints) if !hints.volatile);
        (is_alone && is_plain).then(|| kernel[load].access())
    };
    let twins = |&branch: &Inst| {
        (kernel[branch].op == Op::If && feeding.contains(&branch)).then_some(())?;
        let loads = [lone_load(kernel[branch].blocks[0])?, lone_load(kernel[branch].blocks[1])?];
        let unmasked = loads.iter().position(|load| kernel.constant(load.mask) == Some(1))?;
        are_equal(kernel, loads[0].pointer, loads[1].pointer, MOST_LEVELS)
            .then_some(Twins { branch, masked: 1 - unmasked })
    };
    kernel[looped]
        .blocks
        .last()
        .iter()
        .flat_map(|&&body| &kernel[body].insts)
        .filter_map(twins)
        .collect()
}

fn are_equal(kernel: &Kernel, a: Value, b: Value, levels: u32) -> bool {
    let (x, y) = (kernel.producer(a), kernel.producer(b));
    a == b
        || x.zip(y).is_some_and(|(x, y)| {
            let is_plain = x.op.is_pure() && x.blocks.is_empty() && x.results.len() == 1;
            (levels > 0 && is_plain && x.op == y.op && kernel.ty(a) == kernel.ty(b))
                && x.args.iter().zip(&y.args).all(|(&a, &b)| are_equal(kernel, a, b, levels - 1))
        })
}

/// Turns the `if` into the masked arm's load, whose mask is on throughout where the other arm ran.
fn merge(builder: &mut Builder, block: Block, twins: &Twins) -> Value {
    let branch = builder.kernel[twins.branch].clone();
    let mut arm = std::mem::take(&mut builder.kernel[branch.blocks[twins.masked]].insts);
    let load = builder.kernel[arm.pop().expect("a load")].clone();
    insert_before(builder, block, twins.branch, |builder| {
        builder.kernel[block].insts.extend(arm);
        let (access, condition) = (load.access(), branch.condition());
        let is_whole =
            if twins.masked == 0 { builder.unary(UnaryOp::Not, condition) } else { condition };
        let is_whole = builder.broadcast(is_whole, &builder.ty(access.mask).shape.clone());
        let mask = builder.binary(BinaryOp::Or, access.mask, is_whole);
        let data = &mut builder.kernel[twins.branch];
        (data.op, data.span) = (load.op.clone(), load.span);
        data.args = [access.pointer, mask, access.value].into();
        data.blocks.clear();
    });
    branch.result()
}

fn has_filler(kernel: &Kernel, load: Inst) -> bool {
    let access = kernel[load].access();
    kernel.constant(access.value) != Some(0) && kernel.constant(access.mask) != Some(1)
}

/// Appends a load that reads zeros, and turns `load` into the selection. Returns the new load's result.
fn fill_afterwards(builder: &mut Builder, load: Inst) -> Value {
    let (data, access) = (builder.kernel[load].clone(), builder.kernel[load].access());
    let ty = builder.ty(data.result()).clone();
    let zeros = builder.full(ty.element.storage(), 0, &ty.shape);
    let loaded = builder.value(data.op, &[access.pointer, access.mask, zeros], ty);
    let data = &mut builder.kernel[load];
    (data.op, data.args) = (Op::Select, [access.mask, loaded, access.value].into());
    loaded
}

fn hoist_from_branches(builder: &mut Builder, block: Block, exposed: &mut Vec<Value>) {
    for inst in builder.kernel[block].insts.clone() {
        if builder.kernel[inst].op != Op::If || operand_loads(&builder.kernel, inst).is_empty() {
            continue;
        }
        for arm in builder.kernel[inst].blocks.clone() {
            hoist_from_branches(builder, arm, exposed);
        }
        let insts = &mut builder.kernel[block].insts;
        let rest = insts.split_off(insts.iter().take_while(|&&other| other != inst).count());
        (builder.block, builder.span) = (block, builder.kernel[inst].span);
        let selections = hoist(builder, inst, exposed);
        builder.kernel[block].insts.extend(rest);
        builder
            .kernel
            .replace_uses(block, |value| selections.get(&value).copied().unwrap_or(value));
    }
}

/// Appends what can run before `branch`. Returns the selections that stand for some of its results.
fn hoist(builder: &mut Builder, branch: Inst, exposed: &mut Vec<Value>) -> FxHashMap<Value, Value> {
    let (data, loads) = (builder.kernel[branch].clone(), operand_loads(&builder.kernel, branch));
    let is_index = |&at: &usize| !builder.ty(data.results[at]).element.storage().is_float();
    let indices: Vec<usize> = (0..data.results.len()).filter(is_index).collect();
    let condition = data.condition();
    let mut staying = FxHashSet::default();
    for (&arm, is_taken) in data.blocks.iter().zip([true, false]) {
        let (kernel, movable) = (&builder.kernel, movable(&builder.kernel, arm));
        let loads: Vec<Value> =
            loads.iter().filter(|it| movable.contains(it)).map(|&it| kernel[it].result()).collect();
        let roots = loads.iter().copied().chain(indices.iter().map(|&at| kernel[arm].yields[at]));
        let needed = producers(kernel, roots, |inst| movable.contains(&inst));
        let leaves = |inst: &mut Inst| needed.contains(inst) && movable.contains(inst);
        for inst in Vec::from_iter(builder.kernel[arm].insts.extract_if(.., leaves)) {
            if let Some(access) = builder.kernel[inst].as_access() {
                let runs =
                    if is_taken { condition } else { builder.unary(UnaryOp::Not, condition) };
                let runs = builder.broadcast(runs, &builder.ty(access.mask).shape.clone());
                let mask = builder.binary(BinaryOp::And, access.mask, runs);
                // What a load that did not run gives is never looked at.
                let ty = builder.ty(access.value).clone();
                let is_whole = builder.kernel.constant(access.mask) == Some(1);
                let other = if is_whole {
                    builder.full(ty.element.storage(), 0, &ty.shape)
                } else {
                    access.value
                };
                builder.kernel[inst].args = [access.pointer, mask, other].into();
            }
            builder.kernel[builder.block].insts.push(inst);
        }
        exposed.extend(loads);
        let kernel = &builder.kernel;
        staying.extend(
            kernel[arm].insts.iter().flat_map(|&inst| kernel[inst].results.iter().copied()),
        );
    }
    let mut selections = FxHashMap::default();
    for at in indices {
        let [taken, otherwise] = [0, 1].map(|arm| builder.kernel[data.blocks[arm]].yields[at]);
        if !staying.contains(&taken) && !staying.contains(&otherwise) {
            let conditions = builder.broadcast(condition, &builder.ty(taken).shape.clone());
            selections.insert(data.results[at], builder.select(conditions, taken, otherwise));
        }
    }
    selections
}

/// The instructions of an arm that can run whether or not it does, if loads are masked.
fn movable(kernel: &Kernel, arm: Block) -> FxHashSet<Inst> {
    let (mut movable, mut staying) = (FxHashSet::default(), FxHashSet::default());
    let changes_memory = |inst: Inst| {
        with_nested(kernel, inst)
            .any(|it| kernel[it].op.has_effect() && kernel[it].op != Op::Assume)
    };
    for &inst in kernel[arm].insts.iter().take_while(|&&inst| !changes_memory(inst)) {
        let data = &kernel[inst];
        let is_cheap = data.blocks.is_empty() && data.as_dot().is_none();
        let is_ready = !data.args.iter().any(|arg| staying.contains(arg));
        if is_cheap && is_ready && (data.op.is_pure() || data.as_access().is_some()) {
            movable.insert(inst);
        } else {
            staying.extend(data.results.iter().copied());
        }
    }
    movable
}
