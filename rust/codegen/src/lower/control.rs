//! Branches and loops. Conditions are scalars, so all threads of a program take the same way.

use tilecall_ir::{Block, DType, Inst, Value};

use super::Lowering;
use super::ahead::Trip;
use crate::llvm::{Effects, IntPredicate, Opcode, Val};

/// The values that a `for` visits.
#[derive(Clone, Copy)]
pub struct Steps<'c> {
    pub start: Val<'c>,
    pub step: Val<'c>,
    /// Unsigned.
    pub trips: Val<'c>,
}

impl<'c> Lowering<'_, 'c> {
    /// Returns what the arm that ran returned.
    pub(super) fn branch(
        &mut self,
        condition: Val<'c>,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let [then, otherwise, after] = [(); 3].map(|()| self.f.new_block());
        self.f.branch(condition, then, otherwise);
        let before = self.hazards.pending.clone();
        let [first, second] = [(then, true), (otherwise, false)].map(|(block, taken)| {
            self.f.enter(block);
            self.hazards.pending = before.clone();
            let values = self.scoped(|this| arm(this, taken));
            self.f.jump(after);
            (values, self.f.current_block(), std::mem::take(&mut self.hazards.pending))
        });
        self.hazards.pending = first.2;
        self.hazards.pending.merge(second.2);
        self.f.enter(after);
        let results = self.f.phis(&first.0, first.1);
        self.f.add_incoming(&results, &second.0, second.1);
        results
    }

    pub(super) fn only_if(&mut self, condition: Val<'c>, mut work: impl FnMut(&mut Self)) {
        self.branch(condition, |this, taken| {
            if taken {
                work(this);
            }
            Vec::new()
        });
    }

    /// Runs `body` on the index, the trips left (this one included) and the state.
    pub(super) fn repeat(
        &mut self,
        steps: Steps<'c>,
        state: &[Val<'c>],
        body: impl FnOnce(&mut Self, Val<'c>, Val<'c>, &[Val<'c>]) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let (entry, top, after) = (self.f.current_block(), self.f.new_block(), self.f.new_block());
        self.f.branch(self.f.is_nonzero(steps.trips), top, after);
        let skipped = self.hazards.pending.clone();
        self.f.enter(top);
        let phis = self.f.phis(&[&[steps.start, steps.trips], state].concat(), entry);
        self.open_loop();
        let next = self.scoped(|this| body(this, phis[0], phis[1], &phis[2..]));
        self.close_loop(skipped);
        let (f, bottom) = (&self.f, self.f.current_block());
        let (index, left) = (f.add(phis[0], steps.step), f.sub(phis[1], f.like(phis[1], 1)));
        f.add_incoming(&phis, &[&[index, left], &next[..]].concat(), bottom);
        f.branch(f.is_nonzero(left), top, after);
        f.enter(after);
        let results = f.phis(state, entry);
        f.add_incoming(&results, &next, bottom);
        results
    }

    /// Lowers `block` with its parameters set from `regs`, and reads its yields as `like` are held.
    pub(super) fn run(&mut self, block: Block, regs: &[Val<'c>], like: &[Value]) -> Vec<Val<'c>> {
        self.define_all(&self.kernel[block].params, regs);
        self.block(block);
        self.read_all(&self.kernel[block].yields, like)
    }

    pub(super) fn conditional(&mut self, inst: Inst) {
        let data = &self.kernel[inst];
        let condition = self.scalar(data.args[0]);
        let condition = self.veil(inst, condition);
        let regs = self.branch(condition, |this, taken| {
            this.run(data.blocks[usize::from(!taken)], &[], &data.results)
        });
        self.define_all(&data.results, &regs);
    }

    pub(super) fn for_loop(&mut self, inst: Inst) {
        let data = &self.kernel[inst];
        let steps = self.steps(&data.args[..3]);
        let steps = Steps { trips: self.veil(inst, steps.trips), ..steps };
        let regs = if self.plan.pipelines.contains_key(&inst) {
            self.pipelined(inst, steps)
        } else {
            let carried = self.read_all(&data.args[3..], &data.results);
            let first = Trip { looped: inst, steps, carried };
            match self.plan.head_starts.contains_key(&inst) {
                true => self.loop_with_head_start(first),
                false => self.plain_loop(first),
            }
        };
        self.define_all(&data.results, &regs);
    }

    fn plain_loop(&mut self, Trip { looped, steps, carried }: Trip<'c>) -> Vec<Val<'c>> {
        let data = &self.kernel[looped];
        self.prepare_loop(looped);
        self.repeat(steps, &carried, |this, index, left, state| {
            let steps = Steps { start: index, trips: left, ..steps };
            this.prefetch(&Trip { looped, steps, carried: state.to_vec() });
            this.run(data.blocks[0], &[&[index], state].concat(), &data.results)
        })
    }

    pub(super) fn while_loop(&mut self, inst: Inst) {
        let (data, [top, body, after]) = (&self.kernel[inst], [(); 3].map(|()| self.f.new_block()));
        let state = self.read_all(&data.args, &data.results);
        self.prepare_loop(inst);
        let entry = self.f.current_block();
        self.f.jump(top);
        self.f.enter(top);
        let phis = self.f.phis(&state, entry);
        self.open_loop();
        let test = data.blocks[0];
        let goes_on = self.scoped(|this| this.run(test, &phis, &this.kernel[test].yields))[0];
        let exit = self.hazards.pending.clone();
        self.f.branch(self.veil(inst, goes_on), body, after);
        self.f.enter(body);
        let next = self.scoped(|this| this.run(data.blocks[1], &phis, &data.results));
        self.close_loop(exit);
        self.f.add_incoming(&phis, &next, self.f.current_block());
        self.f.jump(top);
        self.f.enter(after);
        self.define_all(&data.results, &phis);
    }

    /// `value`, but if `region` holds a `wgmma`, `ptxas` cannot know that. A constant is left alone,
    /// since LLVM then removes what cannot run.
    fn veil(&self, region: Inst, value: Val<'c>) -> Val<'c> {
        let (f, word) = (&self.f, [self.f.ty(DType::U32)]);
        if !self.plan.veiled.contains(&region) || f.known(value).is_some() {
            return value;
        }
        let bytes = f.asm("mov.u32 $0, %dynamic_smem_size;", Effects::None, &word, &[])[0];
        f.select(f.is_nonzero(bytes), value, f.xor(value, f.like(value, -1)))
    }

    pub(super) fn prepare_loop(&mut self, inst: Inst) {
        self.hoist_conversions(inst);
        self.settle_shared_writes();
    }

    pub(super) fn hoist_conversions(&mut self, looped: Inst) {
        for &(value, layout) in self.plan.hoisted.get(&looped).into_iter().flatten() {
            self.read(value, layout);
        }
    }

    /// Counts the trips up front, from the unsigned distance, so that no index can overflow.
    pub(super) fn steps(&mut self, bounds: &[Value]) -> Steps<'c> {
        let [start, stop, step] = [0, 1, 2].map(|at| self.scalar(bounds[at]));
        let (f, signed) = (&self.f, self.dtype(bounds[0]).is_signed());
        let below = if signed { IntPredicate::SLT } else { IntPredicate::ULT };
        let (zero, one) = (f.like(step, 0), f.like(step, 1));
        let downward = f.compare(below, step, zero);
        let (low, high) = (f.select(downward, stop, start), f.select(downward, start, stop));
        let stride = f.select(f.is_nonzero(step), f.select(downward, f.sub(zero, step), step), one);
        let count = f.add(f.binary(Opcode::UDiv, f.sub(f.sub(high, low), one), stride), one);
        let runs = f.both(f.compare(below, low, high), f.is_nonzero(step));
        Steps { start, step, trips: f.select(runs, count, zero) }
    }
}
