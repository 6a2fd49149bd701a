//! Forward mode: one kernel that computes each active value's tangent beside the value.
//!
//! An active array has a second one for its tangents, which gets the same accesses. Loops, branches
//! and combining blocks pass tangents in slots of their own, after the others.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{AtomicOp, Block, Inst, InstData, Kernel, Op, Type, Value, Values};

use crate::activity::Activity;
use crate::draft::{Draft, wide, wide_type};
use crate::launch::{Launch, Subject};
use crate::plan::{Plan, Source};
use crate::rewrite::{Copier, Rewrite};
use crate::slopes::{Direction, Elementwise};
use crate::structure::{combining_op, is_extreme};
use crate::{Result, prepare};

/// The tangents of the `outputs`, given a seed for each of the `inputs`. Both are arrays of floats.
pub fn tangents(launch: &Launch, inputs: &[usize], outputs: &[usize]) -> Result<Plan> {
    with_enough_stack(|| {
        let subject = &prepare::subject(launch)?;
        let activity = &Activity::new(subject, inputs, outputs, &FxHashSet::default());
        activity.check(subject)?;

        let mut plan = Plan::new(launch);
        let mut copier = Copier::new(&subject.kernel, Draft::of(subject));
        let mut shadows = FxHashMap::default();
        for array in (0..launch.arrays.len()).filter(|&array| activity.has_array(array)) {
            let source = if inputs.contains(&array) { Source::Seed(array) } else { Source::Zeros };
            let buffer = plan.beside(array, "tangent", launch.arrays[array].dtype, source);
            shadows.insert(array, copier.out.pointer_to(&plan, buffer));
            plan.derivatives[array] = outputs.contains(&array).then_some(buffer);
        }
        let loads = subject.insts().filter(|inst| matches!(inst.op, Op::Load(_)));
        let read = loads.filter_map(|inst| subject.array_of(inst)).collect();
        let tangents = FxHashMap::default();
        let mut pass = Forward { subject, activity, copier, tangents, shadows, read };
        pass.block(Kernel::BODY)?;
        plan.steps.push(pass.copier.out.finish(format!("{}_tangent", launch.kernel.name), None));
        Ok(plan)
    })
}

struct Forward<'a> {
    subject: &'a Subject<'a>,
    activity: &'a Activity,
    copier: Copier<'a>,
    /// By the source's value. One that is absent is zero.
    tangents: FxHashMap<Value, Value>,
    /// The pointer to each active array's tangents.
    shadows: FxHashMap<usize, Value>,
    /// The arrays that the kernel loads from. The others need not be written again.
    read: FxHashSet<usize>,
}

impl Forward<'_> {
    fn tangent(&mut self, old: Value) -> Value {
        let zeros = || self.copier.out.zeros(&wide_type(self.copier.source.ty(old)));
        self.tangents.get(&old).copied().unwrap_or_else(zeros)
    }

    fn block(&mut self, block: Block) -> Result {
        self.subject.kernel[block].insts.iter().try_for_each(|&inst| self.inst(inst))
    }

    fn inst(&mut self, id: Inst) -> Result {
        let kernel = &self.subject.kernel;
        let inst = &kernel[id];
        let is_active = self.activity.has_inst(self.subject, inst);
        self.copier.out.span = inst.span;
        match inst.op {
            Op::Store(_) | Op::Atomic { .. } => self.write(inst),
            Op::Print { .. } | Op::Assert(_) => {}
            Op::Reduce { axis }
                if is_active && combining_op(kernel, inst).is_some_and(is_extreme) =>
            {
                self.copier.copy(id);
                let x = self.copier.get(inst.combined());
                let extreme = self.copier.get(inst.result());
                let (tangent, out) = (self.tangent(inst.combined()), &mut self.copier.out);
                let (is_extreme, share) = out.ties(x, extreme, axis.into());
                let chosen = out.only_where(is_extreme, tangent);
                let sum = out.sum(chosen, axis.into());
                self.tangents.insert(inst.result(), out.mul(sum, share));
            }
            _ if !inst.blocks.is_empty() => self.with_blocks(inst)?,
            _ => {
                self.copier.emit(inst, &[]);
                if is_active && let Some(tangent) = self.plain(inst)? {
                    self.tangents.insert(inst.result(), tangent);
                }
            }
        }
        Ok(())
    }

    /// The pointers to the tangents of what `inst` accesses, if those are not all zero.
    fn shadow(&mut self, inst: &InstData) -> Option<Value> {
        let array = self.subject.array_of(inst)?;
        let pointer = self.copier.get(inst.access().pointer);
        let shadow = *self.shadows.get(&array)?;
        Some(self.copier.out.rebase(pointer, self.subject.base(array), shadow))
    }

    fn write(&mut self, inst: &InstData) {
        if self.subject.array_of(inst).is_some_and(|array| self.read.contains(&array)) {
            self.copier.emit(inst, &[]);
        }
        let Some(pointer) = self.shadow(inst) else { return };
        let access = inst.access();
        let (tangent, mask) = (self.tangent(access.value), self.copier.get(access.mask));
        let out = &mut self.copier.out;
        let tangent = out.convert(tangent, self.copier.source.ty(access.value).element.storage());
        match inst.op {
            Op::Store(_) => out.store(pointer, tangent, mask),
            _ => {
                out.atomic(AtomicOp::Add, pointer, tangent, mask);
            }
        }
    }

    /// The tangent of an instruction that has one result and no blocks.
    fn plain(&mut self, inst: &InstData) -> Result<Option<Value>> {
        let (mut args, result) = (self.copier.get_all(&inst.args), self.copier.get(inst.result()));
        let ty = wide_type(self.copier.out.ty(result));
        let known = |arg: Value| self.tangents.get(&arg).copied();
        Ok(match inst.op {
            Op::Load(_) => {
                let access = inst.access();
                let mask = self.copier.get(access.mask);
                let other = known(access.value);
                let (shadow, out) = (self.shadow(inst), &mut self.copier.out);
                let loaded = shadow.map(|pointer| out.load(pointer, mask));
                let loaded = loaded.map(|it| out.widen(it));
                let other = other.map(|it| out.except_where(mask, it));
                out.add_some(loaded, other)
            }
            Op::Dot(precision) => {
                let dot = inst.dot();
                let [a, b] = [dot.a, dot.b].map(|it| self.copier.get(it));
                let terms = [known(dot.a).map(|da| [da, b]), known(dot.b).map(|db| [a, db])];
                let mut sum = known(dot.acc);
                let out = &mut self.copier.out;
                let dtype = out.dtype(a);
                for factors in terms.into_iter().flatten() {
                    sum = Some(out.product(factors, sum, dtype, precision));
                }
                sum
            }
            Op::Sort { descending } => {
                let x = self.copier.get(inst.operand());
                let (tangent, out) = (self.tangent(inst.operand()), &mut self.copier.out);
                let order = out.sort_order(x, descending);
                Some(out.gather(tangent, order, ty.rank() - 1))
            }
            _ if inst.op.is_elementwise() => {
                let (subject, direction) = (self.subject, Direction::Forward);
                let elementwise = Elementwise { subject, inst, operands: &args, result, direction };
                let known = Vec::from_iter(inst.args.iter().copied().map(known));
                elementwise.tangent(&mut self.copier.out, &known)?
            }
            // What is left only moves elements, and is linear in its floats.
            _ => {
                for (arg, &old) in args.iter_mut().zip(&inst.args) {
                    if self.copier.out.dtype(*arg).is_float() {
                        *arg = self.tangent(old);
                    }
                }
                Some(self.copier.out.value(inst.op.clone(), &args, ty))
            }
        })
    }

    /// The values of all slots, and then the tangents of the active ones.
    fn send(&mut self, old: &[Value], active: &[usize]) -> Values {
        let mut new = self.copier.get_all(old);
        new.extend(active.iter().map(|&slot| self.tangent(old[slot])));
        new
    }

    fn receive(&mut self, old: &[Value], new: &[Value], active: &[usize]) {
        self.copier.bind_all(old, new);
        let slots = active.iter().map(|&slot| old[slot]);
        self.tangents.extend(slots.zip(new[old.len()..].iter().copied()));
    }

    fn slot_types(&self, old: &[Value], active: &[usize]) -> Vec<Type> {
        let kernel = &self.subject.kernel;
        let tangents = active.iter().map(|&slot| wide_type(kernel.ty(old[slot])));
        old.iter().map(|&it| kernel.ty(it).clone()).chain(tangents).collect()
    }

    fn with_blocks(&mut self, inst: &InstData) -> Result {
        let kernel = &self.subject.kernel;
        let slots = inst.results.len();
        let active = &Vec::from_iter((0..slots).filter(|&it| self.activity.has(inst.results[it])));
        let fixed = if inst.op == Op::If { 1 } else { inst.args.len() - slots };
        let mut args = self.copier.get_all(&inst.args[..fixed]);
        if inst.op != Op::If {
            args.extend(self.send(&inst.args[fixed..], active));
        }

        let mut blocks = Vec::new();
        for (position, &block) in inst.blocks.iter().enumerate() {
            let is_for = matches!(inst.op, Op::For { .. });
            let (index, carried) = kernel[block].params.split_at(is_for.into());
            // A combining block has two sets of slots.
            let sets = Vec::from_iter(carried.chunks(slots.max(1)));
            let mut types = self.slot_types(index, &[]);
            types.extend(sets.iter().flat_map(|set| self.slot_types(set, active)));
            let open = self.copier.out.open(&types);
            self.copier.bind_all(index, &open.params);
            let new_sets = open.params[index.len()..].chunks((slots + active.len()).max(1));
            sets.iter().zip(new_sets).for_each(|(old, new)| self.receive(old, new, active));
            self.block(block)?;
            let is_test = inst.op == Op::While && position == 0;
            let yields = self.send(&kernel[block].yields, if is_test { &[] } else { active });
            blocks.push(self.copier.out.close(open, &yields));
        }
        let types = self.slot_types(&inst.results, active);
        self.copier.out.span = inst.span;
        let results = self.copier.out.inst(inst.op.clone(), &args, &blocks, &types);
        self.receive(&inst.results, &results, active);
        Ok(())
    }
}

impl Elementwise<'_> {
    /// The result's tangent, given those of the operands.
    pub fn tangent(&self, out: &mut Draft, tangents: &[Option<Value>]) -> Result<Option<Value>> {
        let (dtype, mut sum) = (wide(out.dtype(self.result)), None);
        for (position, &tangent) in tangents.iter().enumerate() {
            let Some(tangent) = tangent else { continue };
            let tangent = out.cast(tangent, dtype);
            let term = self.scale(out, position, tangent)?;
            sum = out.add_some(sum, Some(term));
        }
        Ok(sum)
    }
}
