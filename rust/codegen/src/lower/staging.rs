//! Keeps the tiles that the plan stages in shared memory, from their definition to their last use.

use tilecall_ir::{Block, Inst, Value};

use super::Lowering;

/// A staged tile, and the positions of the instructions that it is in shared memory for.
struct Stay {
    value: Value,
    /// Present if it is staged only within this instruction.
    postponed_to: Option<usize>,
    last: usize,
}

impl Lowering<'_, '_> {
    /// Lowers some of a block's instructions with `step`.
    pub(super) fn sequence(
        &mut self,
        block: Block,
        insts: &[Inst],
        mut step: impl FnMut(&mut Self, Inst),
    ) {
        let mut stays: Vec<Stay> = Vec::new();
        let mut defined = &self.kernel[block].params[..];
        for (at, &inst) in insts.iter().enumerate() {
            for &value in defined.iter().filter(|value| self.plan.staged.contains_key(value)) {
                let Some(stay) = self.stay(value, insts, at) else { continue };
                if stay.postponed_to.is_none() {
                    self.stage_planned(value);
                }
                stays.push(stay);
            }
            let due = stays.iter().filter(|stay| stay.postponed_to == Some(at));
            self.postponed.extend(due.map(|stay| stay.value));
            step(self, inst);
            for Stay { value, .. } in stays.extract_if(.., |stay| stay.last == at) {
                let shared = self.scope().shared.remove(&value).and_then(|shared| shared.buffer);
                self.release(shared.expect("a staged tile owns its buffer"));
            }
            defined = &self.kernel[inst].results;
        }
    }

    /// Staging waits for the tile's load. So if the next loop is pipelined and is the first to use
    /// the tile, that loop starts its own copies first.
    fn stay(&self, value: Value, insts: &[Inst], from: usize) -> Option<Stay> {
        let uses = |&at: &usize| self.cx.held_uses(insts[at]).any(|used| used == value);
        let rest = from..insts.len();
        let first = rest.clone().find(|at| uses(at) && !self.cx.makes_view(insts[*at]));
        let next_region = rest.clone().find(|&at| !self.kernel[insts[at]].blocks.is_empty());
        let is_pipelined = |&at: &usize| self.plan.pipelines.contains_key(&insts[at]);
        let can_wait = self.plan.postpones_staging && first == next_region;
        let postponed_to = first.filter(|_| can_wait).filter(is_pipelined);
        Some(Stay { value, postponed_to, last: rest.rev().find(uses)? })
    }

    fn stage_planned(&mut self, value: Value) {
        let shared = self.stage(value, self.plan.staged[&value]);
        self.scope().shared.insert(value, shared);
    }

    pub(super) fn stage_postponed(&mut self) {
        std::mem::take(&mut self.postponed).into_iter().for_each(|value| self.stage_planned(value));
    }
}
