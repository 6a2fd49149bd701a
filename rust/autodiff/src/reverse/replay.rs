//! Finds the forward pass's values again: by computing them, in closed form, or on a tape.

use tilecall_ir::{BinaryOp, Inst, InstData, MemoryHints, Op, Value};

use super::Reverse;
use crate::plan::{Refusal, Size, Source};
use crate::rewrite::{Copier, Rewrite};
use crate::structure::{combining_op, for_loop};

impl<'a> Rewrite<'a> for Reverse<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, id: Inst) {
        let source = self.copier.source;
        let inst = &source[id];
        match inst.op {
            Op::Load(hints) => self.replay_load(inst, hints),
            _ if inst.op.has_effect() => {}
            Op::For { .. } => self.replay_loop(id),
            _ => self.copy(id),
        }
        // The sum of a loop's partial sums is smaller to save than they are.
        if matches!(inst.op, Op::Reduce { .. })
            && combining_op(source, inst) == Some(BinaryOp::Add)
            && source.producer(inst.combined()).is_some_and(|it| matches!(it.op, Op::For { .. }))
        {
            self.prefer_saved(id, inst.result());
        }
        for &result in &inst.results {
            if let Some(&original) = self.problem.shifts.equals.get(&result) {
                self.copier.bind(result, self.copier.get(original));
            }
        }
    }
}

impl Reverse<'_> {
    fn replay_load(&mut self, inst: &InstData, hints: MemoryHints) {
        let subject = self.problem.subject;
        if subject.array_of(inst).is_none_or(|array| self.routes[array].can_reload) {
            let op = Op::Load(MemoryHints { volatile: false, ..hints });
            return self.copier.emit(&InstData { op, ..inst.clone() }, &[]);
        }
        let saved = self.tapes.load(&mut self.copier, &mut self.plan, inst.result());
        let value = saved.unwrap_or_else(|| {
            let reason = "it loads what the kernel also writes, and those values cannot be saved: \
                          the number of programs or of iterations is not known, or is too large";
            let ty = subject.kernel.ty(inst.result());
            let buffer = self.plan.add(
                "lost".into(),
                ty.element.storage(),
                Size::Elements(1),
                Source::Nothing,
            );
            self.lost.push((buffer, Refusal::at(&subject.kernel, inst, reason)));
            let out = &mut self.copier.out;
            let pointer = out.pointer_to(&self.plan, buffer);
            let mask = out.all_lanes(pointer);
            let scalar = out.load(pointer, mask);
            out.broadcast(scalar, &ty.shape)
        });
        self.copier.bind(inst.result(), value);
    }

    fn replay_loop(&mut self, id: Inst) {
        let subject = self.problem.subject;
        self.copy(id);
        let bounds = self.bounds(id);
        let count = self.copier.out.trip_count(bounds);
        for (slot, &result) in subject.kernel[id].results.iter().enumerate() {
            match self.copier.advanced(&subject.structure, id, slot, count) {
                Some(value) => self.copier.bind(result, value),
                None => self.prefer_saved(id, result),
            }
        }
    }

    /// Takes a result of `inst` from a tape, if a program computes it once.
    fn prefer_saved(&mut self, inst: Inst, result: Value) {
        let (kernel, structure) = (self.copier.source, &self.problem.subject.structure);
        if !structure.repeats(kernel, structure.home(inst))
            && let Some(saved) = self.tapes.load(&mut self.copier, &mut self.plan, result)
        {
            self.copier.bind(result, saved);
        }
    }

    pub(super) fn bounds(&self, id: Inst) -> [Value; 3] {
        let it = for_loop(self.copier.source, id);
        [it.start, it.stop, it.step].map(|bound| self.copier.get(bound))
    }

    /// Binds the index and the carried values of an iteration, given those of these `slots`. The
    /// others have a closed form, or are sums, whose values no adjoint needs.
    pub(super) fn enter_iteration(
        &mut self,
        id: Inst,
        index: Value,
        slots: &[usize],
        state: &[Value],
    ) {
        let (kernel, structure) = (self.copier.source, &self.problem.subject.structure);
        let (it, [start, _, step]) = (for_loop(kernel, id), self.bounds(id));
        let trip = self.copier.out.trip(index, start, step);
        let mut carried = self.copier.get_all(it.inits);
        for (slot, value) in carried.iter_mut().enumerate() {
            *value = self.copier.advanced(structure, id, slot, trip).unwrap_or(*value);
        }
        slots.iter().zip(state).for_each(|(&slot, &value)| carried[slot] = value);
        self.copier.bind_all(it.carried, &carried);
        self.copier.bind(it.index, index);
    }
}
