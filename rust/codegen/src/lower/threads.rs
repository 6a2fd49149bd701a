//! Functions of the thread id, and moving one register between the lanes of a warp.

use std::collections::BTreeMap;

use tilecall_ir::DType;

use super::Lowering;
use crate::layout::{BitMatrix, Layout, each_bit};
use crate::llvm::{Effects, IntPredicate, Val};

/// Which lane a shuffle reads.
#[derive(Clone, Copy)]
pub enum Lane<'c> {
    /// This lane's number with these bits flipped.
    Flipped(u32),
    Numbered(Val<'c>),
}

impl<'c> Lowering<'_, 'c> {
    /// `matrix` applied to a run-time vector. Bits that move by the same distance move together.
    pub(super) fn image(&self, matrix: &BitMatrix, vector: Val<'c>) -> Val<'c> {
        let mut diagonals: BTreeMap<i32, u32> = BTreeMap::new();
        for (&column, from) in matrix.iter().zip(0..) {
            for to in each_bit(column) {
                *diagonals.entry(to.ilog2() as i32 - from).or_default() |= 1 << from;
            }
        }
        let f = &self.f;
        let terms = diagonals.into_iter().map(|(by, mask)| f.shift(f.and_const(vector, mask), by));
        terms.reduce(|sum, term| f.xor(sum, term)).unwrap_or(f.u32(0))
    }

    pub(super) fn thread_image(&self, matrix: &BitMatrix) -> Val<'c> {
        self.image(matrix, self.thread)
    }

    /// Whether the thread id has any of `bits` set.
    pub(super) fn thread_has(&self, bits: u32) -> Val<'c> {
        if bits == 0 {
            self.f.bool(false)
        } else {
            self.f.is_nonzero(self.f.and_const(self.thread, bits))
        }
    }

    /// Whether this is the first of the threads that hold its elements, and so the one to write them.
    pub(super) fn owns(&self, layout: &Layout) -> Val<'c> {
        match layout.replicas() {
            0 => self.f.bool(true),
            bits => {
                self.f.compare(IntPredicate::EQ, self.f.and_const(self.thread, bits), self.f.u32(0))
            }
        }
    }

    pub(super) fn shuffle(&self, value: Val<'c>, dtype: DType, lane: Lane<'c>) -> Val<'c> {
        let (f, word) = (&self.f, [self.f.ty(DType::U32)]);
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
        let integer = super::words::unsigned(dtype.bits());
        let bits = f.bitcast(value, integer);
        let mut moved = f.resize(shuffle(bits), integer, false);
        if dtype.bits() == 64 {
            let high = f.resize(shuffle(f.shift(bits, -32)), integer, false);
            moved = f.or(moved, f.shift(high, 32));
        }
        f.bitcast(moved, dtype)
    }
}
