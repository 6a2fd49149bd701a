//! Fetches a loop's next operands into the cache while a dot keeps the arithmetic units busy.
//!
//! The rows of a tile lie too far apart for the processor to foresee. The guess here is that a
//! tile of pointers moves as far as it did last time. A wrong guess costs little and never faults.

use tilecall_ir::{Op, Value};

use super::cursor::Cursor;
use super::lower::{CACHE_LINE, Lowering};
use crate::layout::lowest_bits;
use crate::llvm::simd::{Kind, V};

/// More requests at once would stall the dot.
const MAX_BURST: u32 = 16;

/// A load that a loop repeats.
pub struct Stream<'e> {
    pointer: Value,
    /// The index bits that tell its cache lines apart.
    lines: u32,
    /// From a line's first element now to its last byte next time.
    ahead: V<'e>,
}

impl<'e> Lowering<'e> {
    /// The repeated load that `operand` is made from, if there is one.
    pub fn stream(&mut self, operand: Value) -> Option<Stream<'e>> {
        let (kernel, plan, mut value) = (self.kernel, self.plan, operand);
        let pointer = loop {
            let inst = kernel.producer(value)?;
            value = *inst.args.first()?;
            match inst.op {
                Op::Load(_) => break value,
                Op::Cast(_) | Op::Permute(_) | Op::Reshape => {}
                _ => return None,
            }
        };
        plan.structure.loops_around(plan.structure.defining_block(kernel, pointer)).first()?;
        let bytes = kernel.ty(pointer).element.pointee()?.bytes();
        let within = lowest_bits(plan.adjacent_axis(pointer), (CACHE_LINE as u32 / bytes).ilog2());
        let (now, last) = (self.scalar(pointer), self.allocate(self.dtype(pointer), 1));
        let ahead = now - last.load(Kind::Int(64), 1) + ((bytes << within.count_ones()) - 1);
        last.store(now);
        Some(Stream { pointer, lines: (self.size(pointer) - 1) & !within, ahead })
    }

    /// Asks for the share of the stream's lines that falls to one of `parts` equal parts.
    pub fn prefetch(&mut self, stream: &Stream<'e>, part: V<'e>, parts: u32) {
        const READ_DATA_INTO_SECOND_LEVEL: [u32; 3] = [0, 2, 1];
        let (e, count) = (self.e, 1_u32 << stream.lines.count_ones());
        let burst = (count / parts).clamp(1, MAX_BURST);
        self.repeat(0..burst, &[], &mut |this, line, _| {
            let at = Cursor::default().counting((part * burst + line) & (count - 1), stream.lines);
            let address = (this.value(stream.pointer, &at) + stream.ahead).to_pointer();
            let [access, level, cache] = READ_DATA_INTO_SECOND_LEVEL.map(|it| e.index(it));
            e.intrinsic("prefetch", &[address], &[address, access, level, cache]);
            Vec::new()
        });
    }
}
