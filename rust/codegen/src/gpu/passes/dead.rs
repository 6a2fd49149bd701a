//! Removes what nothing needs: instructions, carried values, and buffers that nobody reads.

use crate::gpu::ir::{Block, Inst, Op, Roots, ScheduledKernel, Types, Value, Values};

pub fn run(function: &mut ScheduledKernel) {
    keep_only(&function.types, &mut function.body, Op::has_effect);
}

/// Leaves only the operations that are wanted, and what they need.
pub fn keep_only(types: &Types, body: &mut Block, is_wanted: fn(&Op) -> bool) {
    let (live, roots) = (vec![false; types.count()], Roots::new(body));
    let mut marker = Marker { is_wanted, live, roots, has_grown: true };
    while std::mem::take(&mut marker.has_grown) {
        marker.block(body);
    }
    marker.sweep(body);
}

struct Marker {
    is_wanted: fn(&Op) -> bool,
    live: Vec<bool>,
    roots: Roots,
    /// Whether a loop's body has to be looked at again.
    has_grown: bool,
}

fn passes_values_on(inst: &Inst) -> bool {
    matches!(inst.op, Op::For { .. } | Op::While { .. } | Op::If | Op::When { .. })
}

/// The lists whose last entries go with the results, one for one.
fn lists(inst: &Inst) -> impl Iterator<Item = &Values> {
    let blocks = inst.blocks.iter().flat_map(|block| [&block.yields, &block.params]);
    let is_loop = inst.op.is_loop();
    let blocks = blocks.step_by(if is_loop { 1 } else { 2 });
    blocks.chain((inst.op != Op::If).then_some(&inst.args))
}

impl Marker {
    fn is_live(&self, value: Value) -> bool {
        self.live[value.index()]
    }

    fn mark(&mut self, values: &[Value]) {
        for value in values.iter().flat_map(|&value| [value, self.roots.of(value)]) {
            self.live[value.index()] = true;
        }
    }

    fn is_needed(&self, inst: &Inst) -> bool {
        (self.is_wanted)(&inst.op)
            || inst.results.iter().any(|&result| self.is_live(result))
            || (inst.op.writes_shared() && self.is_live(self.roots.of(inst.args[0])))
    }

    /// Whether the value that a loop or a branch passes on at this position is needed.
    fn is_passed(&self, inst: &Inst, at: usize) -> bool {
        self.is_live(inst.results[at])
            || (inst.op.is_loop() && self.is_live(inst.carried().params[at]))
    }

    /// Says whether anything in the block is needed.
    fn block(&mut self, block: &Block) -> bool {
        block.insts.iter().rev().fold(false, |any, inst| self.inst(inst) | any)
    }

    fn inst(&mut self, inst: &Inst) -> bool {
        if !passes_values_on(inst) {
            let is_needed = self.is_needed(inst);
            if is_needed {
                self.mark(&inst.args);
                for block in &inst.blocks {
                    self.mark(&block.yields);
                    self.block(block);
                }
            }
            return is_needed;
        }
        let count = inst.results.len();
        let passed =
            |this: &Self| Vec::from_iter((0..count).filter(|&at| this.is_passed(inst, at)));
        let before = passed(self);
        for list in lists(inst) {
            before.iter().for_each(|at| self.mark(&[list[list.len() - count + at]]));
        }
        inst.blocks.iter().for_each(|block| self.mark(&block.yields[..block.yields.len() - count]));
        let inner = inst.blocks.iter().fold(false, |any, block| self.block(block) | any);
        self.has_grown |= passed(self) != before;
        let is_needed = inner || self.is_needed(inst);
        if is_needed {
            let own = if inst.op == Op::If { 1 } else { inst.args.len() - count };
            self.mark(&inst.args[..own]);
        }
        is_needed
    }

    fn sweep(&self, block: &mut Block) {
        block.insts.retain_mut(|inst| {
            if passes_values_on(inst) {
                let kept: Vec<bool> =
                    (0..inst.results.len()).map(|at| self.is_passed(inst, at)).collect();
                let thin = |list: &mut Values| {
                    let mut flags =
                        std::iter::repeat_n(true, list.len() - kept.len()).chain(kept.clone());
                    list.retain(|_| flags.next() == Some(true));
                };
                for block in &mut inst.blocks {
                    thin(&mut block.yields);
                    inst.op.is_loop().then(|| thin(&mut block.params));
                }
                (inst.op != Op::If).then(|| thin(&mut inst.args));
                thin(&mut inst.results);
            }
            inst.blocks.iter_mut().for_each(|inner| self.sweep(inner));
            let has_work = || inst.blocks.iter().any(|inner| !inner.insts.is_empty());
            self.is_needed(inst) || (passes_values_on(inst) && has_work())
        });
    }
}
