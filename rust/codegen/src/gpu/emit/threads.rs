//! Functions of the thread id, and moving one register between the lanes of a warp.

use std::cell::Cell;
use std::collections::BTreeMap;

use tilecall_ir::DType;

use super::cluster;
use super::words::unsigned;
use crate::gpu::Capabilities;
use crate::gpu::ir::Types;
use crate::layout::{BitMatrix, LANE_BITS, Layout, each_bit};
use crate::llvm::{Effects, FunctionBuilder, IntPredicate, Val};

/// The function that is being built, and what each of its threads knows from the start.
pub struct Thread<'c> {
    function: FunctionBuilder<'c>,
    pub capabilities: Capabilities,
    /// This and the next are as in [`Types`].
    pub thread_bits: u32,
    pub rank_mask: u32,
    id: Cell<Val<'c>>,
    /// The warp's number in its block, in a form that `ptxas` knows to be the same across a warp.
    pub warp: Val<'c>,
    pub shared_base: Val<'c>,
    /// Whether the block has threads that have left the program's, and come to no more barriers.
    pub has_split: Cell<bool>,
}

impl<'c> std::ops::Deref for Thread<'c> {
    type Target = FunctionBuilder<'c>;

    fn deref(&self) -> &FunctionBuilder<'c> {
        &self.function
    }
}

/// Which lane a shuffle reads.
#[derive(Clone, Copy)]
pub enum Lane<'c> {
    /// This lane's number with these bits flipped.
    Flipped(u32),
    Numbered(Val<'c>),
}

impl<'c> Thread<'c> {
    pub fn new(f: FunctionBuilder<'c>, capabilities: Capabilities, types: &Types) -> Self {
        let (word, mut id) = ([f.ty(DType::U32)], f.special("tid.x"));
        let first_lane = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;";
        let warp = f.asm(first_lane, Effects::None, &word, &[f.shift(id, -(LANE_BITS as i32))])[0];
        let shared_base = f.asm("mov.u32 $0, shared_memory;", Effects::None, &word, &[])[0];
        let Types { thread_bits, rank_mask, .. } = *types;
        if rank_mask != 0 {
            id = f.or(id, f.shift(f.special("cluster.ctarank"), rank_mask.trailing_zeros() as i32));
        }
        let (id, has_split) = (Cell::new(id), Cell::new(false));
        Self { function: f, capabilities, thread_bits, rank_mask, id, warp, shared_base, has_split }
    }

    pub fn id(&self) -> Val<'c> {
        self.id.get()
    }

    /// From here on the id is `id`.
    pub fn set_id(&self, id: Val<'c>) {
        self.id.set(id);
    }

    pub fn into_function(self) -> FunctionBuilder<'c> {
        self.function
    }

    pub fn block_threads(&self) -> u32 {
        1 << (self.thread_bits - self.rank_mask.count_ones())
    }

    /// Of all the program's threads.
    pub fn barrier(&self) {
        if self.rank_mask == 0 { self.block_barrier() } else { cluster::barrier(self) }
    }

    pub fn block_barrier(&self) {
        match self.block_threads() {
            threads if self.has_split.get() => self.effect(&format!("bar.sync 1, {threads};"), &[]),
            threads if threads == 1 << LANE_BITS => self.effect("bar.warp.sync -1;", &[]),
            _ => self.effect("bar.sync 0;", &[]),
        }
    }

    /// Runs `work` in the threads where `condition` holds.
    pub fn only_if(&self, condition: Val<'c>, work: impl FnOnce()) {
        let (then, after) = (self.new_block(), self.new_block());
        self.branch(condition, then, after);
        self.enter(then);
        work();
        self.jump(after);
        self.enter(after);
    }

    /// The option whose position has the bits that `conditions` give, lowest first.
    pub fn choose(&self, mut options: Vec<Val<'c>>, conditions: &[Val<'c>]) -> Val<'c> {
        for &condition in conditions {
            options =
                options.chunks(2).map(|pair| self.select(condition, pair[1], pair[0])).collect();
        }
        options[0]
    }

    /// `matrix` applied to a run-time vector. Bits that move by the same distance move together.
    pub fn image(&self, matrix: &BitMatrix, vector: Val<'c>) -> Val<'c> {
        let mut diagonals: BTreeMap<i32, u32> = BTreeMap::new();
        for (&column, from) in matrix.iter().zip(0..) {
            for to in each_bit(column) {
                *diagonals.entry(to.ilog2() as i32 - from).or_default() |= 1 << from;
            }
        }
        let f = &self.function;
        let terms = diagonals.into_iter().map(|(by, mask)| f.shift(f.and_const(vector, mask), by));
        terms.reduce(|sum, term| f.xor(sum, term)).unwrap_or(f.u32(0))
    }

    pub fn thread_image(&self, matrix: &BitMatrix) -> Val<'c> {
        self.image(matrix, self.id())
    }

    /// Whether the thread id has any of `bits` set.
    pub fn thread_has(&self, bits: u32) -> Val<'c> {
        if bits == 0 { self.bool(false) } else { self.is_nonzero(self.and_const(self.id(), bits)) }
    }

    /// Whether this is the first of the threads that hold its elements, and so the one to write them.
    pub fn owns(&self, layout: &Layout) -> Val<'c> {
        self.is_first(layout.replicas())
    }

    /// Whether the thread id has none of `bits` set.
    pub fn is_first(&self, bits: u32) -> Val<'c> {
        match bits {
            0 => self.bool(true),
            bits => self.compare(IntPredicate::EQ, self.and_const(self.id(), bits), self.u32(0)),
        }
    }

    pub fn shuffle(&self, value: Val<'c>, dtype: DType, lane: Lane<'c>) -> Val<'c> {
        let (f, word) = (&self.function, [self.ty(DType::U32)]);
        let shuffle = |value: Val<'c>| {
            let value = f.resize(value, DType::U32, false);
            let (text, inputs) = match lane {
                Lane::Flipped(bits) => {
                    (format!("shfl.sync.bfly.b32 $0, $1, {bits}, 31, -1;"), vec![value])
                }
                Lane::Numbered(lane) => {
                    ("shfl.sync.idx.b32 $0, $1, $2, 31, -1;".to_owned(), vec![value, lane])
                }
            };
            f.asm(&text, Effects::Ordered, &word, &inputs)[0]
        };
        let integer = unsigned(dtype.bits());
        let bits = f.bitcast(value, integer);
        let mut moved = f.resize(shuffle(bits), integer, false);
        if dtype.bits() == 64 {
            let high = f.resize(shuffle(f.shift(bits, -32)), integer, false);
            moved = f.or(moved, f.shift(high, 32));
        }
        f.bitcast(moved, dtype)
    }
}
