//! A bitonic sorting network on integer keys.
//!
//! The order of the input does not matter, so the elements are renumbered where they lie: the low
//! bits of a position, which most steps compare along, go to registers, the next to lanes and the
//! last to warps. Each merge starts by comparing mirrored positions, so every step sorts upward.

use tilecall_ir::{BinaryOp, DType, Inst};

use super::Lowering;
use super::tiles::Tile;
use super::words::unsigned;
use crate::layout::{BitMatrix, axis_bits, each_bit};
use crate::llvm::{Opcode, Val};
use crate::plan::bits_of;

impl<'c> Lowering<'_, 'c> {
    pub(super) fn sort(&mut self, inst: Inst, descending: bool) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let (input, ty) = (self.read(data.args[0], layout), self.kernel.ty(data.args[0]));
        let (dtype, axis) = (self.dtype(data.args[0]), axis_bits(&ty.shape, ty.rank() - 1));
        let key_type = key_type(dtype);

        let on_axis = layout.threads.iter().copied().filter(|bit| bit & axis != 0);
        let others = ((1 << bits_of(self.kernel, data.args[0])) - 1) & !axis;
        let old_bits: BitMatrix =
            each_bit(layout.regs & axis).chain(on_axis).chain(each_bit(others)).collect();
        let renumbered = layout.through(&old_bits.transposed(old_bits.len() as u32));
        let mut keys =
            Tile::from_fn(renumbered, |at| self.key(input.at(old_bits.apply(at)), dtype));

        let (first, last) = if descending {
            (BinaryOp::Max, BinaryOp::Min)
        } else {
            (BinaryOp::Min, BinaryOp::Max)
        };
        for top in each_bit(axis) {
            let halves = (0..top.ilog2()).rev().map(|bit| 1 << bit);
            for flipped in std::iter::once(2 * top - 1).chain(halves) {
                let (threads, deciding) =
                    (renumbered.thread_bits_of(flipped), 1 << flipped.ilog2());
                let partners = match threads {
                    0 => keys.clone(),
                    _ => self.exchange(&[keys.clone()], &[key_type], threads).remove(0),
                };
                let is_upper = self.thread_has(renumbered.thread_bits_of(deciding));
                keys = Tile::from_fn(renumbered, |at| {
                    let keep =
                        |op| self.binary(op, key_type, keys.at(at), partners.at(at ^ flipped));
                    match (threads, at & deciding) {
                        (0, 0) => keep(first),
                        (0, _) => keep(last),
                        _ => self.f.select(is_upper, keep(last), keep(first)),
                    }
                });
            }
        }
        self.define(data.results[0], keys.map(|key| self.unkey(key, dtype)));
    }

    /// An integer that orders as `x` does.
    fn key(&self, x: Val<'c>, dtype: DType) -> Val<'c> {
        let f = &self.f;
        if dtype.is_int() {
            return f.resize(x, key_type(dtype), dtype.is_signed());
        }
        let bits = f.bitcast(x, unsigned(dtype.bits()));
        let bits = f.select(f.is_nan(x), f.like(bits, (dtype.mask() >> 1) as i64), bits);
        self.flip_negatives(f.resize(bits, key_type(dtype), true), dtype)
    }

    fn unkey(&self, key: Val<'c>, dtype: DType) -> Val<'c> {
        let bits = if dtype.is_int() { key } else { self.flip_negatives(key, dtype) };
        self.f.bitcast(self.f.resize(bits, unsigned(dtype.bits()), false), dtype)
    }

    /// Between sign and magnitude, and an order-keeping two's complement.
    fn flip_negatives(&self, bits: Val<'c>, dtype: DType) -> Val<'c> {
        let f = &self.f;
        let sign =
            f.binary(Opcode::AShr, bits, f.like(bits, i64::from(key_type(dtype).bits()) - 1));
        f.xor(bits, f.and(sign, f.like(bits, (dtype.mask() >> 1) as i64)))
    }
}

fn key_type(dtype: DType) -> DType {
    match dtype {
        DType::U32 | DType::U64 => dtype,
        DType::I64 | DType::F64 => DType::I64,
        _ => DType::I32,
    }
}
