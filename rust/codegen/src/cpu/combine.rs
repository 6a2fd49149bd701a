//! Combining blocks, and scans.
//!
//! A combining block is written for scalars, but arithmetic takes vectors as readily, so it runs
//! on a vector of cases at once. Only a block with more than arithmetic in it runs lane by lane.

use tilecall_ir::{InstData, Value};

use super::cursor::Cursor;
use super::lower::{Lowering, Place, kind_of};
use crate::layout::{axis_bits, each_bit};
use crate::llvm::simd::V;

impl<'e> Lowering<'e> {
    pub fn scan(&mut self, inst: &InstData, axis: usize, reverse: bool) {
        let (e, shape) = (self.e, self.shape(inst.combined()));
        let along = axis_bits(shape, axis);
        let lanes = self.combining_lanes(inst);
        let (steps, kept) = (along & !lanes, (self.size(inst.combined()) - 1) & !along & !lanes);
        let (count, width) = (1_u32 << steps.count_ones(), lanes + 1);
        let buffers: Vec<V> = inst.results.iter().map(|&it| self.destination(it)).collect();
        let zeros: Vec<V> =
            inst.args.iter().map(|&arg| e.zero(kind_of(self.dtype(arg)), width)).collect();
        // A lane's rank in the order of the scan, and equally the lane of a rank.
        let turned = |lane: u32| if reverse { lanes - lane } else { lane };
        let moved = |values: &[V<'e>], source: &dyn Fn(u32) -> u32| -> Vec<V<'e>> {
            let picks = || (0..width).map(|lane| turned(source(turned(lane))));
            values.iter().map(|&x| x.shuffle(x, picks())).collect()
        };
        let chosen = |condition: V<'e>, a: Vec<V<'e>>, b: &[V<'e>]| -> Vec<V<'e>> {
            a.into_iter().zip(b).map(|(a, &b)| condition.select(a, b)).collect()
        };

        self.sweep(shape, kept, &Cursor::across(lanes), &mut |this, at| {
            this.repeat(0..count, &zeros, &mut |this, step, carry| {
                let at = at.counting(if reverse { step ^ (count - 1) } else { step }, steps);
                let mut own = this.operands(inst, &at);
                for distance in each_bit(along & lanes) {
                    let earlier = moved(&own, &|rank| rank.saturating_sub(distance));
                    let has_earlier = e.indices((0..width).map(turned)).above(distance - 1);
                    own = chosen(has_earlier, this.combine(inst, &earlier, &own), &own);
                }
                let mut carried = |this: &mut Self| this.combine(inst, carry, &own);
                let prefix = this.either(step.differs(0), &mut carried, &mut |_| own.clone());
                for (&buffer, &result) in buffers.iter().zip(&prefix) {
                    this.write(buffer, &at, result);
                }
                if along & lanes == 0 { prefix } else { moved(&prefix, &|_| lanes) }
            });
        });
        self.bind_buffers(&inst.results, &buffers);
    }

    pub fn combining_lanes(&self, inst: &InstData) -> u32 {
        let is_arithmetic = self.plan.is_arithmetic(inst.blocks[0]);
        if is_arithmetic { self.lanes_in(self.shape(inst.combined())) } else { 0 }
    }

    pub fn operands(&mut self, inst: &InstData, at: &Cursor<'e>) -> Vec<V<'e>> {
        inst.args.iter().map(|&arg| self.value(arg, at).spread(at.width())).collect()
    }

    pub fn combine(&mut self, inst: &InstData, a: &[V<'e>], b: &[V<'e>]) -> Vec<V<'e>> {
        let block = &self.kernel[inst.blocks[0]];
        let registers = a.iter().chain(b).map(|&x| Place::Register(x));
        self.places.extend(block.params.iter().copied().zip(registers));
        self.block(inst.blocks[0]);
        block.yields.iter().map(|&value| self.scalar(value).spread(a[0].lanes())).collect()
    }

    pub fn bind_buffers(&mut self, values: &[Value], buffers: &[V<'e>]) {
        values.iter().zip(buffers).for_each(|(&value, &buffer)| self.bind_buffer(value, buffer));
    }
}
