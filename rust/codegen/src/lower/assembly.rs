//! The kernel author's own inline PTX.

use tilecall_ir::{InlineAsm, Inst, InstData};

use super::Lowering;
use super::tiles::Tile;
use super::words::Words;
use crate::llvm::{Effects, Ty, Val};

impl<'c> Lowering<'_, 'c> {
    pub(super) fn assembly(&mut self, inst: Inst, asm: &InlineAsm) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let args: Vec<Tile> = data.args.iter().map(|&arg| self.read(arg, layout)).collect();
        if !asm.pure {
            self.before_unknown_accesses();
        }
        for (&result, regs) in
            data.results.iter().zip(self.apply_assembly(data, asm, &args, layout.len()))
        {
            self.define(result, Tile::new(layout, regs));
        }
    }

    /// Returns each result's `count` registers. A last group that is short repeats its elements.
    pub(super) fn apply_assembly(
        &mut self,
        inst: &InstData,
        asm: &InlineAsm,
        args: &[Tile<'c>],
        count: usize,
    ) -> Vec<Vec<Val<'c>>> {
        let pack = asm.pack as usize;
        let shapes: Vec<Words> =
            inst.results.iter().map(|&result| Words::new(self.dtype(result), pack)).collect();
        let types: Vec<Ty> = shapes.iter().flat_map(|&words| self.word_types(words)).collect();
        let effects = if asm.pure { Effects::None } else { Effects::Ordered };
        let mut results = vec![Vec::new(); shapes.len()];
        for first in (0..count).step_by(pack) {
            let inputs = inst.args.iter().zip(args).flat_map(|(&value, tile)| {
                let group: Vec<Val> =
                    (first..first + pack).map(|at| tile.regs[at % count]).collect();
                self.pack(&group, self.dtype(value))
            });
            let inputs: Vec<Val> = inputs.collect();
            let mut words =
                match self.f.users_asm(&asm.text, &asm.constraints, effects, &types, &inputs) {
                    Ok(words) => words,
                    Err(problem) => {
                        self.refuse(format!("this inline assembly: {problem}"), inst.span);
                        types.iter().map(|ty| ty.const_zero()).collect()
                    }
                };
            for (regs, &shape) in results.iter_mut().zip(&shapes) {
                regs.extend(self.unpack(&words.drain(..shape.count).collect::<Vec<_>>(), shape));
                regs.truncate(count);
            }
        }
        results
    }
}
