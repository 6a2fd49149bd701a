//! Checks a load of a whole matrix at once, so that a dot can read its rows where they are.
//!
//! A check for each row would add a fifth to a dot's instructions. This one takes a vector of rows
//! at a time, and fails only for the tiles at an array's edges.

use tilecall_interp::Access;
use tilecall_ir::{AccessOperands, BinaryOp, DType, Op, Value};

use super::cursor::Cursor;
use super::lower::{Lowering, kind_of};
use super::rows::row_bits;
use crate::layout::lowest_bits;
use crate::llvm::simd::{Kind, V};

const MAX_FACTORS: usize = 16;

/// A deferred load that has been checked.
#[derive(Clone, Copy)]
pub struct InPlace<'e> {
    /// Whether every lane is on, and inside its argument.
    pub is_plain: V<'e>,
    /// The type in memory.
    pub dtype: DType,
    /// The address of each row.
    table: V<'e>,
    row_length: u32,
}

impl<'e> InPlace<'e> {
    /// The table's entry for the row of `at`.
    pub fn entry(&self, this: &Lowering<'e>, at: &Cursor<'e>) -> V<'e> {
        let row = at.within(!(self.row_length - 1)).start(this.e, 64) / self.row_length;
        self.table.offset(row * 8)
    }

    /// The elements at `at`, which must be adjacent in a row of a plain load.
    pub fn read(&self, this: &Lowering<'e>, at: &Cursor<'e>) -> V<'e> {
        let row = self.entry(this, at).load(Kind::Pointer, 1);
        let column = at.within(self.row_length - 1);
        this.element(row, self.dtype.bytes(), &column).load(kind_of(self.dtype), at.width())
    }
}

impl<'e> Lowering<'e> {
    /// Checks `tile`, if it is a deferred load of adjacent elements in each row.
    pub fn in_place(&mut self, tile: Value) -> Option<InPlace<'e>> {
        let (e, shape, plan) = (self.e, self.shape(tile), self.plan);
        let load = self.kernel.producer(tile).filter(|inst| matches!(inst.op, Op::Load(_)))?;
        let AccessOperands { pointer, mask, .. } = load.access();
        let (row_length, dtype) = (row_bits(shape) + 1, self.dtype(tile));
        let rows = self.size(tile) / row_length;
        if !plan.is_deferred(tile)
            || shape.last() != Some(&row_length)
            || !plan.is_row_contiguous(pointer)
        {
            return None;
        }
        let factors = self.small_factors(mask, rows.max(row_length))?;

        let mut is_plain = e.int(1, 1);
        for factor in factors {
            is_plain = is_plain
                & self.all_of(self.size(factor) - 1, &mut |this, at| this.value(factor, at));
        }
        let in_place =
            InPlace { is_plain, dtype, table: self.allocate(DType::U64, rows), row_length };
        let is_inside = self.all_of((rows - 1) * row_length, &mut |this, at| {
            let starts = this.value(pointer, at).spread(at.width());
            in_place.entry(this, at).store(starts);
            this.is_inside(pointer, Access::Load, starts, row_length * dtype.bytes())
        });
        Some(InPlace { is_plain: is_plain & is_inside, ..in_place })
    }

    /// Tiles of at most `limit` elements, which are all true just if the mask is.
    fn small_factors(&self, mask: Value, limit: u32) -> Option<Vec<Value>> {
        let (mut factors, mut pending) = (Vec::new(), vec![mask]);
        for _ in 0..MAX_FACTORS {
            let Some(mask) = pending.pop() else { return Some(factors) };
            match self.kernel.producer(mask).map(|inst| (&inst.op, &inst.args)) {
                Some((Op::Binary(BinaryOp::And) | Op::Broadcast | Op::Reshape, args)) => {
                    pending.extend(args)
                }
                _ => factors.push((self.size(mask) <= limit).then_some(mask)?),
            }
        }
        None
    }

    /// Whether `test` holds in every lane, at each setting of these index bits.
    fn all_of(
        &mut self,
        bits: u32,
        test: &mut dyn FnMut(&mut Self, &Cursor<'e>) -> V<'e>,
    ) -> V<'e> {
        let lanes = lowest_bits(bits, self.machine.lanes.ilog2());
        let (first, steps) = (Cursor::across(lanes), bits & !lanes);
        self.repeat(0..1 << steps.count_ones(), &[self.e.int(1, 1)], &mut |this, step, all| {
            vec![all[0] & test(this, &first.counting(step, steps)).all()]
        })[0]
    }
}
