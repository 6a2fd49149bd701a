//! The buffers in shared memory: which one a value lies in, and how long each lives.

use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;

use super::{Block, Op, ScheduledKernel, Value};
use crate::layout::VECTOR_BYTES;

/// Swizzles repeat every 1024 bytes, and `wgmma` applies them to absolute addresses.
pub const SHARED_ALIGNMENT: u32 = 1024;
/// A slot has two mbarriers.
const SIGNAL_BYTES: u32 = 16;

pub fn alignment_for(bytes: u32) -> u32 {
    bytes.clamp(VECTOR_BYTES, SHARED_ALIGNMENT).next_power_of_two()
}

/// For each view, the value that it is a view of.
pub struct Roots(FxHashMap<Value, Value>);

impl Roots {
    pub fn new(block: &Block) -> Self {
        let mut roots = Self(FxHashMap::default());
        block.walk(&mut |inst| {
            if inst.op == Op::View {
                roots.0.insert(inst.result(), roots.of(inst.args[0]));
            }
        });
        roots
    }

    pub fn of(&self, value: Value) -> Value {
        self.0.get(&value).copied().unwrap_or(value)
    }
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub value: Value,
    pub bytes: u32,
    pub at: Option<u32>,
    /// Positions in the order of [`Block::walk`].
    pub life: RangeInclusive<usize>,
}

impl Buffer {
    /// Its bytes, once it has been placed.
    pub fn range(&self) -> Option<Range<u32>> {
        self.at.map(|start| start..start.saturating_add(self.bytes))
    }

    pub fn lives_with(&self, other: &Self) -> bool {
        self.life.start() <= other.life.end() && other.life.start() <= self.life.end()
    }

    /// Whether they are one, or have been placed on common bytes.
    pub fn overlaps(&self, other: &Self) -> bool {
        let ranges = self.range().zip(other.range());
        self.value == other.value || ranges.is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
    }
}

/// In the order in which they start. A use within a loop lasts to that loop's end.
pub fn buffers(function: &ScheduledKernel) -> Vec<Buffer> {
    let roots = Roots::new(&function.body);
    let mut finder =
        Finder { function, roots, found: Vec::new(), by_value: <_>::default(), now: 0 };
    finder.visit(&function.body, &mut Vec::new());
    finder.found
}

struct Finder<'a> {
    function: &'a ScheduledKernel,
    roots: Roots,
    found: Vec<Buffer>,
    by_value: FxHashMap<Value, usize>,
    now: usize,
}

impl Finder<'_> {
    /// Adds the buffers that the block uses to `used`.
    fn visit(&mut self, block: &Block, used: &mut Vec<usize>) {
        for inst in &block.insts {
            let start = self.now;
            self.now += 1;
            let buffer = |&arg: &Value| self.by_value.get(&self.roots.of(arg)).copied();
            let mut own: Vec<usize> = inst.args.iter().filter_map(buffer).collect();
            inst.blocks.iter().for_each(|inner| self.visit(inner, &mut own));
            own.sort_unstable();
            own.dedup();
            own.retain(|&at| *self.found[at].life.start() < start);
            for &at in &own {
                let life = &mut self.found[at].life;
                let is_direct = *life.end() < start;
                let end = if inst.op.is_loop() || is_direct { self.now - 1 } else { *life.end() };
                *life = *life.start()..=end.max(*life.end());
            }
            used.extend(own);

            let (bytes, at, end) = match inst.op {
                Op::Alloc { at } => {
                    (self.function.types.arrangement(inst.result()).bytes(), at, start)
                }
                Op::Ring { stages, slot_bytes, at } => {
                    (slot_bytes.saturating_mul(stages), at, start)
                }
                // An mbarrier's memory may be put to no other use while it is valid.
                Op::Signals { stages, at, .. } => (stages * SIGNAL_BYTES, at, usize::MAX),
                _ => continue,
            };
            self.by_value.insert(inst.result(), self.found.len());
            self.found.push(Buffer { value: inst.result(), bytes, at, life: start..=end });
        }
    }
}
