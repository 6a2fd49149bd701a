//! Reductions and scans.
//!
//! A combining block is written for scalars, but elementwise operations accept registers of any
//! length. So the tile is turned until the axis is outermost, and the block runs on whole halves
//! of it: log2(n) runs rather than n, for `argmax` as for `sum`. The pairwise order also keeps
//! float sums accurate. Only a block with control flow in it runs lane by lane.

use tilecall_ir::{Block, InstData, Kernel, Op};

use crate::RunError;
use crate::lanes::{Lanes, Register, with_width};
use crate::machine::Machine;
use crate::shape::{Around, view};

/// `len` elements of each result, from `first` and from `second`, are combined into `to`.
#[derive(Clone, Copy)]
struct Step {
    first: usize,
    second: usize,
    to: usize,
    len: usize,
}

/// Whether a block gives the right answer for many lanes at once.
pub fn is_lanewise(kernel: &Kernel, block: Block) -> bool {
    kernel[block].insts.iter().all(|&inst| kernel[inst].blocks.is_empty())
}

impl Machine<'_, '_> {
    /// The results' own registers hold the work in progress.
    pub fn combine(&mut self, inst: &InstData, lanewise: bool) -> Result<(), RunError> {
        let (axis, scan, reverse) = match inst.op {
            Op::Reduce { axis } => (axis, false, false),
            Op::Scan { axis, reverse } => (axis, true, reverse),
            _ => unreachable!("{} has no combining block", inst.op),
        };
        let around = Around::new(&self.kernel.ty(inst.combined()).shape, axis);
        let Around { outer, length, inner } = around;
        let row = outer * inner;
        let size = around.size();
        let directed = |step: usize| match reverse {
            false => (0, (length, step as isize)),
            true => ((length - 1) * step, (length, -(step as isize))),
        };

        let (start, along) = directed(inner);
        let turned = [along, (outer, (length * inner) as isize), (inner, 1)];
        for (&arg, &result) in inst.args.iter().zip(&inst.results) {
            self.define(result, |out, machine| {
                out.moved([machine.register(arg)], |out, [x]| view(out, x, start, turned));
                out.marks.clear();
            });
        }

        let observer = self.hooks.observe.take();
        for distance in (0..length.ilog2()).map(|level| row << level) {
            let step = if scan {
                Step { first: 0, second: distance, to: distance, len: size - distance }
            } else {
                let half = size / 2 / (distance / row);
                Step { first: 0, second: half, to: 0, len: half }
            };
            if lanewise {
                self.combine_step(inst, step, size)?;
                continue;
            }
            // Downwards, so that a scan reads each element before it replaces it.
            for lane in (0..step.len).rev() {
                let (second, to) = (step.second + lane, step.to + lane);
                self.combine_step(inst, Step { first: lane, second, to, len: 1 }, size)?;
            }
        }
        self.hooks.observe = observer;

        let (start, along) = if scan { directed(row) } else { (0, (1, 0)) };
        let restored = [(outer, inner as isize), along, (inner, 1)];
        for result in &inst.results {
            let work = &mut self.registers[result.index()];
            self.spare.moved([work], |out, [x]| view(out, x, start, restored));
            std::mem::swap(work, &mut self.spare);
        }
        Ok(())
    }

    fn combine_step(&mut self, inst: &InstData, step: Step, size: usize) -> Result<(), RunError> {
        let block = &self.kernel[inst.blocks[0]];
        let (firsts, seconds) = block.params.split_at(inst.results.len());
        for (params, start) in [(firsts, step.first), (seconds, step.second)] {
            for (&param, &work) in params.iter().zip(&inst.results) {
                self.define(param, |out, machine| {
                    let work = machine.register(work);
                    out.moved([work], |out, [x]| out.copy_part(x, start, step.len));
                });
            }
        }
        self.run_block(inst.blocks[0])?;
        for (&work, &combined) in inst.results.iter().zip(&block.yields) {
            self.define(work, |work, machine| {
                let Register { data, origin, .. } = machine.register(combined);
                replace_part(&mut work.data, size, step, data);
                if origin.len() > 0 {
                    replace_part(&mut work.origin, size, step, origin);
                }
            });
        }
        Ok(())
    }
}

fn replace_part(work: &mut Lanes, size: usize, step: Step, part: &Lanes) {
    with_width!(part.width(), T => {
        let target = &mut work.expand::<T>(size)[step.to..step.to + step.len];
        match part.slice() {
            &[only] => target.fill(only),
            elements => target.copy_from_slice(elements),
        }
    });
}
