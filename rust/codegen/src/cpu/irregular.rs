//! Instructions whose data decides where elements go, and those that talk to the user.

use tilecall_ir::{DType, InstData, LookupOperands, Value};

use super::cursor::Cursor;
use super::lower::{Lowering, kind_of};
use super::run::{Check, Request};
use super::tiles::{from_stored, stored_kind, to_stored};
use crate::layout::index_bits;
use crate::llvm::simd::{Kind, V};

impl<'e> Lowering<'e> {
    pub fn gather(&mut self, inst: &InstData, axis: usize) {
        let (result, dtype) = (inst.results[0], self.dtype(inst.results[0]));
        let source = self.in_scratch(inst.lookup().table, dtype);
        let buffer = self.destination(result);
        self.each(result, 0, &mut |this, at| {
            let place = this.indexed(inst, axis, source, at);
            this.write(buffer, at, from_stored(place.load(stored_kind(dtype), 1), dtype));
        });
        self.bind_buffer(result, buffer);
    }

    pub fn scatter(&mut self, inst: &InstData, axis: usize) {
        let buffer = self.destination(inst.results[0]);
        let LookupOperands { table, index, values } = inst.lookup();
        let values = values.expect("a scatter's values");
        self.copy(buffer, table);
        self.each(index, 0, &mut |this, at| {
            let value = to_stored(this.value(values, at));
            this.indexed(inst, axis, buffer, at).store(value);
        });
        self.bind_buffer(inst.results[0], buffer);
    }

    /// Where the index at `at` points, in a `buffer` that has the first operand's type.
    fn indexed(&mut self, inst: &InstData, axis: usize, buffer: V<'e>, at: &Cursor<'e>) -> V<'e> {
        let LookupOperands { table: tile, index, .. } = inst.lookup();
        let (length, inner) = (self.shape(tile)[axis], index_bits(&self.shape(tile)[axis + 1..]));
        let own = at.start(self.e, 32);
        let outer = own >> index_bits(&self.shape(index)[axis..]);
        let along = outer * length + (self.value(index, at) & (length - 1));
        buffer
            .offset(((along << inner) + (own & ((1_u32 << inner) - 1))) * self.dtype(tile).bytes())
    }

    pub fn histogram(&mut self, inst: &InstData) {
        let (e, result) = (self.e, inst.results[0]);
        let (buffer, bins) = (self.destination(result), self.size(result));
        let lanes = self.lanes_in(self.shape(result));
        self.each(result, lanes, &mut |this, at| this.write(buffer, at, e.index(0)));
        let operands = inst.histogram();
        self.each(operands.values, 0, &mut |this, at| {
            let [value, mask] = [operands.values, operands.mask].map(|it| this.value(it, at));
            let count = buffer.offset((value & (bins - 1)) * 4);
            count
                .store(count.load(Kind::Int(32), 1) + (mask & value.below(bins)).resize(32, false));
        });
        self.bind_buffer(result, buffer);
    }

    /// Rust sorts unsigned keys, which are in the order wanted.
    pub fn sort(&mut self, inst: &InstData, descending: bool) {
        let (result, dtype) = (inst.results[0], self.dtype(inst.results[0]));
        let (buffer, lanes) = (self.destination(result), self.lanes_in(self.shape(result)));
        let (all, sign) = (dtype.mask(), 1_u64 << (dtype.bits() - 1));
        let flipped =
            (if descending { all } else { 0 }) ^ if dtype.is_unsigned() { 0 } else { sign };
        let magnitude_reversed = |bits: V<'e>| match dtype.is_float() {
            true => bits.less(0).select(bits ^ (all >> 1), bits),
            false => bits,
        };
        self.each(result, lanes, &mut |this, at| {
            let x = this.value(inst.operand(), at);
            let bits = match dtype.is_float() {
                true => (!this.widen(x, dtype).is_nan()).select(x.to_bits(), all >> 1),
                false => x,
            };
            this.write(buffer, at, magnitude_reversed(bits) ^ flipped);
        });
        self.request(Request::Sort(self.kernel.ty(result).clone()), buffer);
        self.each(result, lanes, &mut |this, at| {
            let bits = magnitude_reversed(this.read(buffer, dtype, at).to_bits() ^ flipped);
            this.write(buffer, at, bits.bitcast(kind_of(dtype)));
        });
        self.bind_buffer(result, buffer);
    }

    pub fn assert(&mut self, inst: &InstData, message: &str) {
        let condition = inst.condition();
        self.each(condition, self.lanes_in(self.shape(condition)), &mut |this, at| {
            let fails = !this.value(condition, at);
            this.fail_if(fails, inst, Check::Assertion(message.into()), at, this.e.int(64, 0));
        });
    }

    pub fn print(&mut self, inst: &InstData, prefix: &str, hex: bool) {
        if inst.args.is_empty() {
            let nothing = self.allocate(DType::U8, 0);
            self.request(Request::Print { text: prefix.into(), operand: None, hex }, nothing);
        }
        for (position, &value) in inst.args.iter().enumerate() {
            let text = match inst.args.len() {
                1 => prefix.to_owned(),
                _ => format!("{prefix}(operand {position}) "),
            };
            self.print_value(value, text, hex);
        }
    }

    fn print_value(&mut self, value: Value, text: String, hex: bool) {
        let (ty, buffer) = (self.kernel.ty(value), self.in_scratch(value, self.dtype(value)));
        let hex = hex || ty.element.pointee().is_some();
        self.request(Request::Print { text, operand: Some(ty.clone()), hex }, buffer);
    }
}
