//! What some instructions depend on: through their operands, and through the control around them.

use tilecall_ir::{Definition, Inst, Kernel, Op, Value};

use crate::simplify::slot;

pub(crate) struct Liveness<'a> {
    kernel: &'a Kernel,
    values: Vec<bool>,
    insts: Vec<bool>,
    /// The instruction that owns each block, and the one around each instruction.
    owners: Vec<Option<Inst>>,
    parents: Vec<Option<Inst>>,
    pending: Vec<Value>,
}

impl<'a> Liveness<'a> {
    /// Nothing is live yet.
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut live = Self {
            kernel,
            values: vec![false; kernel.value_count()],
            insts: vec![false; kernel.inst_count()],
            owners: vec![None; kernel.block_count()],
            parents: vec![None; kernel.inst_count()],
            pending: Vec::new(),
        };
        for inst in kernel.walk(Kernel::BODY) {
            for &block in &kernel[inst].blocks {
                live.owners[block.index()] = Some(inst);
                kernel[block]
                    .insts
                    .iter()
                    .for_each(|inner| live.parents[inner.index()] = Some(inst));
            }
        }
        live
    }

    pub fn need(&mut self, insts: impl IntoIterator<Item = Inst>) {
        insts.into_iter().for_each(|inst| self.need_inst(inst));
        while let Some(value) = self.pending.pop() {
            if !std::mem::replace(&mut self.values[value.index()], true) {
                self.need_value(value);
            }
        }
    }

    pub fn has_inst(&self, inst: Inst) -> bool {
        self.insts[inst.index()]
    }

    pub fn has_value(&self, value: Value) -> bool {
        self.values[value.index()]
    }

    fn need_inst(&mut self, inst: Inst) {
        if std::mem::replace(&mut self.insts[inst.index()], true) {
            return;
        }
        let data = &self.kernel[inst];
        match data.op {
            Op::For { .. } => self.pending.extend(data.bounds()),
            Op::While => self.pending.extend(&self.kernel[data.blocks[0]].yields),
            Op::Reduce { .. } | Op::Scan { .. } => {
                self.pending.extend(data.args.iter().chain(&self.kernel[data.blocks[0]].yields));
            }
            _ => self.pending.extend(&data.args),
        }
        if let Some(parent) = self.parents[inst.index()] {
            self.need_inst(parent);
        }
    }

    fn need_value(&mut self, value: Value) {
        let kernel = self.kernel;
        match kernel.definition(value) {
            Definition::Result(inst, position) => {
                self.need_inst(inst);
                if kernel[inst].op.is_control() {
                    let slot = slot(kernel, &kernel[inst], position);
                    self.pending.extend(slot.yields.into_iter().chain(slot.initial));
                }
            }
            Definition::Param(block, position) => {
                let Some(owner) = self.owners[block.index()] else { return };
                match kernel[owner].op {
                    Op::For { .. } if position > 0 => {
                        self.pending.push(kernel[owner].results[position - 1]);
                    }
                    Op::While => self.pending.push(kernel[owner].results[position]),
                    _ => {}
                }
            }
        }
    }
}
