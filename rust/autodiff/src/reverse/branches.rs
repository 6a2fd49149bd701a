//! The adjoints of branches.

use tilecall_ir::{Inst, Op, Value, Values};

use super::Reverse;
use crate::Result;

impl Reverse<'_> {
    /// The active values from outside that the blocks of `inst` use. Their adjoints pass through it.
    pub(super) fn captured(&self, inst: Inst) -> Vec<Value> {
        let mut captured = self.problem.subject.structure.captured(self.copier.source, inst);
        captured.retain(|&value| self.is_active(value));
        captured
    }

    pub(super) fn take_all(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.take_or_zeros(value)).collect()
    }

    pub(super) fn set_all(&mut self, values: &[Value], adjoints: &[Value]) {
        self.adjoints.extend(values.iter().copied().zip(adjoints.iter().copied()));
    }

    pub(super) fn branch(&mut self, id: Inst) -> Result {
        let inst = &self.copier.source[id];
        let seeds = Vec::from_iter(inst.results.iter().map(|result| self.adjoints.remove(result)));
        let captured = self.captured(id);
        let before = self.take_all(&captured);
        let mut arms = Vec::new();
        for &arm in &inst.blocks {
            let open = self.copier.out.open(&[]);
            self.set_all(&captured, &before);
            self.block(arm, &seeds)?;
            let yields = self.take_all(&captured);
            arms.push(self.copier.out.close(open, &yields));
        }
        let condition = self.copier.get(inst.condition());
        let types = self.copier.out.types(&before);
        let after = self.copier.out.inst(Op::If, &[condition], &arms, &types);
        self.set_all(&captured, &after);
        Ok(())
    }
}
