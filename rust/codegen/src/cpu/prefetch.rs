//! Fetches what comes next into the cache while a dot keeps the arithmetic units busy.
//!
//! The rows of a tile lie too far apart for the processor to foresee. The guess here is that a
//! tile of pointers moves as far as it did last time. A wrong guess costs little and never faults.
//! A loop's last iteration fetches the lines that its result will be stored to, and the operands
//! that it will start with in its next run, which is often the next program's.

use tilecall_ir::{Block, DType, Inst, Op, Value};

use super::cursor::Cursor;
use super::lower::{CACHE_LINE, Lowering};
use crate::layout::lowest_bits;
use crate::llvm::simd::{Cache, Kind, V};

/// More requests at once would stall the dot.
const MAX_BURST: u32 = 16;
/// The instructions that are searched for a store, and then for what its pointers are made from.
const MAX_VISITS: usize = 64;

/// The cache lines of a tile of pointers.
#[derive(Clone, Copy)]
pub struct Lines<'e> {
    pointer: Value,
    /// The index bits that tell them apart.
    bits: u32,
    /// From a line's first element to the byte that is asked for.
    offset: V<'e>,
    cache: Cache,
}

/// Where one of the kernel's `for` loops stands.
#[derive(Clone, Copy)]
pub struct Progress<'e> {
    pub is_first: V<'e>,
    pub is_last: V<'e>,
    /// The pointers of the store that follows it.
    pub store: Option<Value>,
}

impl<'e> Lowering<'e> {
    /// The pointers of the load that `operand` is made from, if there is one.
    pub fn source_of(&self, operand: Value) -> Option<Value> {
        let mut value = operand;
        loop {
            let inst = self.kernel.producer(value)?;
            value = *inst.args.first()?;
            match inst.op {
                Op::Load(_) => return Some(value),
                Op::Cast(_) | Op::Permute(_) | Op::Reshape => {}
                _ => return None,
            }
        }
    }

    /// A row that is not aligned has its last bytes in one more line, and the iteration before
    /// has often read its first. So each line is asked for by its last byte.
    pub fn lines(&self, pointer: Value, cache: Cache) -> Lines<'e> {
        let bytes = self.element_bytes(pointer);
        let per_line = (CACHE_LINE as u32 / bytes).ilog2();
        let within = lowest_bits(self.plan.adjacent_axis(pointer), per_line);
        let offset = self.e.int(64, (u64::from(bytes) << within.count_ones()) - 1);
        Lines { pointer, bits: (self.size(pointer) - 1) & !within, offset, cache }
    }

    /// The lines that `operand` will be loaded from next time, if a loop loads it.
    pub fn next_lines(&mut self, operand: Value) -> Option<Lines<'e>> {
        let (structure, pointer) = (&self.plan.structure, self.source_of(operand)?);
        let innermost =
            *structure.loops_around(structure.defining_block(self.kernel, pointer)).last()?;
        let (is_first, is_last) = match self.progress.get(&self.kernel[innermost].blocks[0]) {
            Some(progress) => (progress.is_first, progress.is_last),
            None => (self.e.int(1, 0), self.e.int(1, 0)),
        };
        // The cells outlast a program. A leap is from one run's start to the next's.
        let now = self.scalar(pointer);
        let cells = self.allocate(DType::U64, 4);
        let cells = [0, 8, 16, 24].map(|offset| cells.offset(offset));
        let [latest, step, start, leap] = cells.map(|cell| cell.load(Kind::Int(64), 1));
        let step = is_first.select(step, now - latest);
        let leap = is_first.select(now - start, leap);
        let start = is_first.select(now, start);
        cells.into_iter().zip([now, step, start, leap]).for_each(|(cell, value)| cell.store(value));
        let lines = self.lines(pointer, Cache::Second);
        Some(Lines { offset: lines.offset + is_last.select(start + leap - now, step), ..lines })
    }

    /// Asks for the share of the lines that falls to one of `parts` equal parts.
    pub fn prefetch(&mut self, lines: &Lines<'e>, part: V<'e>, parts: u32) {
        let count = 1_u32 << lines.bits.count_ones();
        let burst = (count / parts).clamp(1, MAX_BURST);
        let adjacent =
            lowest_bits(self.plan.adjacent_axis(lines.pointer) & lines.bits, burst.ilog2());
        let run = 1 << adjacent.count_ones();
        self.repeat(0..burst / run, &[], &mut |this, number, _| {
            let number = (part * (burst / run) + number) & (count / run - 1);
            let at = Cursor::default().counting(number, lines.bits & !adjacent);
            let first = this.value(lines.pointer, &at) + lines.offset;
            for line in 0..run {
                (first + line * CACHE_LINE as u32).to_pointer().prefetch(lines.cache);
            }
            Vec::new()
        });
    }

    /// The pointers of the first store of a tile after a loop, if they can be had before it.
    pub fn store_after(&self, id: Inst) -> Option<Value> {
        let (kernel, structure) = (self.kernel, &self.plan.structure);
        let later = &kernel[structure.block_of(id)].insts[structure.position(id)..];
        let mut stores = later.iter().take(MAX_VISITS).map(|&inst| &kernel[inst]);
        let store = stores
            .find(|it| matches!(it.op, Op::Store(_)) && self.size(it.access().pointer) > 1)?;
        let mut pending = vec![store.access().pointer];
        for _ in 0..MAX_VISITS {
            let Some(value) = pending.pop() else { return Some(store.access().pointer) };
            if !self.places.contains_key(&value) {
                pending
                    .extend(&kernel.producer(value).filter(|it| self.plan.is_computed(it))?.args);
            }
        }
        None
    }

    /// If `result` is carried out of the loop with this body and then stored: those lines, and
    /// whether the store is next.
    pub fn output_lines(&self, body: Block, result: Value) -> Option<(Lines<'e>, V<'e>)> {
        let progress =
            self.progress.get(&body).filter(|_| self.kernel[body].yields.contains(&result))?;
        let pointer = progress.store.filter(|&it| self.size(it) == self.size(result))?;
        Some((self.lines(pointer, Cache::Second), progress.is_last))
    }
}
