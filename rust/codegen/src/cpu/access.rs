//! Loads, stores and atomics. A vector that is not [plain](super::addresses) is masked or scattered.

use tilecall_interp::Access;
use tilecall_ir::{AccessOperands, AtomicOp, BinaryOp, DType, InstData};

use super::cursor::Cursor;
use super::lower::{Lowering, kind_of};
use super::rows::{Walk, row_bits};
use super::streams::Forecast;
use super::tiles::{from_stored, stored_kind, to_stored};
use crate::layout::lowest_bits;
use crate::llvm::simd::{Kind, Update, V};

/// The mask of a masked load, store, gather or scatter.
///
/// LLVM 22 must not see constant lanes in it. With AVX2 it splits
/// `masked.load(p, m & <3 ones, 13 zeros>)` in two, and its x86 combiner turns the half that is
/// wholly off into a plain load. That reads memory which it must not, and gives it as the result.
/// The plain load also keeps the masked one's unknown size, on which a later pass aborts.
fn lane_mask(mask: V<'_>, width: u32) -> V<'_> {
    mask.spread(width).opaque()
}

impl<'e> Lowering<'e> {
    pub fn load(&mut self, inst: &InstData, at: &Cursor<'e>) -> V<'e> {
        let e = self.e;
        let dtype = self.dtype(inst.results[0]);
        let width = at.width();
        let kind = stored_kind(dtype);
        let addresses = self.addresses(inst, Access::Load, at);
        let mut plain = |_: &mut Self| vec![addresses.first.to_pointer().load(kind, width)];
        let mut careful = |this: &mut Self| {
            let mask = this.mask(inst, at);
            let other = to_stored(this.value(inst.access().value, at)).spread(width);
            let mut some = |this: &mut Self| {
                let mask = mask & this.check(inst, Access::Load, at, addresses.each(), mask);
                if width == 1 {
                    let mut read = |_: &mut Self| vec![addresses.first.to_pointer().load(kind, 1)];
                    return this.either(mask, &mut read, &mut |_| vec![other]);
                }
                let (name, from) = match addresses.scattered {
                    None => ("masked.load", addresses.first.to_pointer()),
                    Some(each) => ("masked.gather", each.to_pointer()),
                };
                vec![e.intrinsic(name, &[other, from], &[from, lane_mask(mask, width), other])]
            };
            this.either(mask.any(), &mut some, &mut |_| vec![other])
        };
        from_stored(self.either(addresses.is_plain, &mut plain, &mut careful)[0], dtype)
    }

    pub fn store(&mut self, inst: &InstData, forecasts: &[Forecast<'e>]) {
        let AccessOperands { pointer, mask, value, .. } = inst.access();
        let (shape, adjacent) = (self.shape(pointer), self.plan.adjacent_axis(pointer));
        let lanes = lowest_bits(adjacent, self.machine.loop_lanes().ilog2());
        let is_along_rows = adjacent == row_bits(shape);
        let turned = if is_along_rows { None } else { self.turned(value, adjacent) };
        let store_vector = |this: &mut Self, at: &Cursor<'e>| {
            let elements = match turned {
                Some(copy) => this.read_from(copy, at),
                None => this.value(value, at),
            };
            this.store_vector(inst, at, elements);
        };
        let store_if_any = |this: &mut Self, at: &Cursor<'e>| {
            let mask = this.mask(inst, at);
            this.when(mask.any().expect(true), &mut |this| store_vector(this, at));
        };
        if adjacent == lanes || !is_along_rows && turned.is_none() {
            return self.each(pointer, lanes, &mut |this, at| store_if_any(this, at));
        }
        let forecasts = if is_along_rows { forecasts } else { &[] };
        let rows = (self.size(pointer) - 1) & !adjacent;
        let width = 1_u32 << lanes.count_ones();
        self.sweep(shape, rows, &Cursor::across(lanes), &mut |this, first| {
            let walk = Walk { first: first.clone(), steps: adjacent & !lanes, forecasts };
            let factors = this.factors(mask, &walk.row());
            let on = this.interval(&factors, walk.row().width());
            let end = on.start.below(on.end).select((on.end + (width - 1)) / width, 0);
            this.walk(&walk, on.start / width..end, &[], &mut |this, at, _| {
                match factors.is_partial {
                    true => store_if_any(this, at),
                    false => store_vector(this, at),
                }
                Vec::new()
            });
        });
    }

    fn store_vector(&mut self, inst: &InstData, at: &Cursor<'e>, elements: V<'e>) {
        let (e, width) = (self.e, at.width());
        let value = to_stored(elements).spread(width);
        let addresses = self.addresses(inst, Access::Store, at);
        let mut plain = |_: &mut Self| {
            addresses.first.to_pointer().store(value);
            Vec::new()
        };
        self.either(addresses.is_plain, &mut plain, &mut |this| {
            let mask = this.mask(inst, at);
            this.check(inst, Access::Store, at, addresses.each(), mask);
            let (name, to) = match addresses.scattered {
                None => ("masked.store", addresses.first.to_pointer()),
                Some(each) => ("masked.scatter", each.to_pointer()),
            };
            match mask.lanes() {
                // Lanes that agree spare a scatter its tests.
                1 => this.when(mask, &mut |_| match width {
                    1 => to.store(value),
                    _ => {
                        _ = e.intrinsic(name, &[value, to], &[value, to, e.int(1, 1).spread(width)])
                    }
                }),
                _ => _ = e.intrinsic(name, &[value, to], &[value, to, lane_mask(mask, width)]),
            }
            Vec::new()
        });
    }

    pub fn atomic(&mut self, inst: &InstData, op: AtomicOp) {
        let (e, result) = (self.e, inst.results[0]);
        let (buffer, dtype) = (self.destination(result), self.dtype(result));
        self.each(result, 0, &mut |this, at| {
            let mask = this.mask(inst, at);
            let mut act = |this: &mut Self| {
                let operands = inst.access();
                let [address, value] =
                    [operands.pointer, operands.value].map(|x| this.value(x, at));
                let expected = operands.expected.map(|expected| this.value(expected, at));
                this.check(inst, Access::Atomic, at, address, mask);
                vec![this.update(op, dtype, address.to_pointer(), value, expected)]
            };
            let old = this.either(mask, &mut act, &mut |_| vec![e.zero(kind_of(dtype), 1)]);
            this.write(buffer, at, old[0]);
        });
        self.bind_buffer(result, buffer);
    }

    fn update(
        &mut self,
        op: AtomicOp,
        dtype: DType,
        cell: V<'e>,
        value: V<'e>,
        expected: Option<V<'e>>,
    ) -> V<'e> {
        let update = match (op, dtype.is_signed()) {
            (AtomicOp::CompareExchange, _) => {
                return cell.compare_exchange(expected.expect("a fourth operand"), value);
            }
            (AtomicOp::Add, _) if dtype.is_float() => return self.add_float(dtype, cell, value),
            (AtomicOp::Add, _) => Update::LLVMAtomicRMWBinOpAdd,
            (AtomicOp::Min, true) => Update::LLVMAtomicRMWBinOpMin,
            (AtomicOp::Min, false) => Update::LLVMAtomicRMWBinOpUMin,
            (AtomicOp::Max, true) => Update::LLVMAtomicRMWBinOpMax,
            (AtomicOp::Max, false) => Update::LLVMAtomicRMWBinOpUMax,
            (AtomicOp::And, _) => Update::LLVMAtomicRMWBinOpAnd,
            (AtomicOp::Or, _) => Update::LLVMAtomicRMWBinOpOr,
            (AtomicOp::Xor, _) => Update::LLVMAtomicRMWBinOpXor,
            (AtomicOp::Exchange, _) => Update::LLVMAtomicRMWBinOpXchg,
        };
        cell.update(update, value)
    }

    fn add_float(&mut self, dtype: DType, cell: V<'e>, value: V<'e>) -> V<'e> {
        let (e, guess) = (self.e, cell.load(Kind::Int(dtype.bits()), 1));
        let (before, retry, done) = (e.here(), e.label(), e.label());
        e.jump(retry);
        e.enter(retry);
        let bits = e.phis(&[guess], before);
        let old = bits[0].bitcast(kind_of(dtype));
        let fp_fusion = std::mem::replace(&mut self.fp_fusion, false);
        let sum = self.binary(BinaryOp::Add, dtype, old, value);
        self.fp_fusion = fp_fusion;
        let found = cell.compare_exchange(bits[0], sum.to_bits());
        e.add_incoming(&bits, &[found], e.here());
        e.branch(found.equals(bits[0]), done, retry);
        e.enter(done);
        old
    }
}
