//! Printing, assertions and clocks.

use tilecall_ir::{Clock, DType, Inst, Value};

use super::Lowering;
use super::tiles::Tile;
use super::words::unsigned;
use crate::layout::{axis_bits, lowest_bits};
use crate::llvm::{Effects, Val};

impl<'c> Lowering<'_, 'c> {
    fn printf(&self, format: &str, fields: &[Val<'c>]) {
        let fields = [&[0, 1, 2].map(|axis| self.program_id(axis)), fields].concat();
        let args = [self.f.string(&format!("pid (%u, %u, %u) {format}\n")), self.f.record(&fields)];
        self.f.call("vprintf", Some(self.f.ty(DType::I32)), &args);
    }

    pub(super) fn print(&mut self, inst: Inst, prefix: &str, hex: bool) {
        let (args, prefix) = (&self.kernel[inst].args, prefix.replace('%', "%%").replace('\0', ""));
        if args.is_empty() {
            self.only_if(self.owns(&self.uniform()), |this| this.printf(&prefix, &[]));
        }
        for (at, &value) in args.iter().enumerate() {
            let label =
                if args.len() > 1 { format!("{prefix}(operand {at}) ") } else { prefix.clone() };
            let tile = self.read_anyhow(value);
            self.only_if(self.owns(&tile.layout), |this| {
                this.print_tile(value, &tile, &label, hex)
            });
        }
    }

    fn print_tile(&self, value: Value, tile: &Tile<'c>, label: &str, hex: bool) {
        let (f, ty, dtype) = (&self.f, self.kernel.ty(value), self.dtype(value));
        let own = self.thread_image(&tile.layout.threads);
        for (index, &x) in tile.layout.indices().zip(tile.regs.iter()) {
            let coordinate = |axis: usize| {
                let bits = axis_bits(&ty.shape, axis);
                f.shift(
                    f.and_const(f.add_const(own, index), bits),
                    -(lowest_bits(bits, 1).max(1).ilog2() as i32),
                )
            };
            let mut fields: Vec<Val> = (0..ty.rank()).map(coordinate).collect();
            let (conversion, field) = if hex || ty.element.pointee().is_some() {
                let bits = f.resize(f.bitcast(x, unsigned(dtype.bits())), DType::U64, false);
                (format!("0x%0{}llx", 2 * dtype.bytes()), bits)
            } else if dtype.is_float() {
                ("%f".to_owned(), self.cast_all(&[x], dtype, DType::F64)[0])
            } else {
                (
                    if dtype.is_signed() { "%lld" } else { "%llu" }.to_owned(),
                    f.resize(x, DType::U64, dtype.is_signed()),
                )
            };
            fields.push(field);
            self.printf(
                &format!("idx ({}) {label}{conversion}", vec!["%u"; ty.rank()].join(", ")),
                &fields,
            );
        }
    }

    pub(super) fn assert(&mut self, inst: Inst, message: &str) {
        let data = &self.kernel[inst];
        let tile = self.read_anyhow(data.args[0]);
        let holds = tile.regs.iter().fold(self.f.bool(true), |all, &one| self.f.both(all, one));
        let fails = self.f.both(self.f.xor(holds, self.f.bool(true)), self.owns(&tile.layout));
        // Locations are outside the cache key, so the code must not depend on them.
        let (message, name) = (message.replace('\0', ""), &self.kernel.name);
        self.only_if(fails, |this| {
            let f = &this.f;
            let args = [
                f.string(&message),
                f.string(name),
                f.u32(0),
                f.string(name),
                f.constant(DType::U64, 1),
            ];
            f.call("__assertfail", None, &args);
        });
    }

    /// Thread 0's reading goes to all, since a scalar must be the same in every thread.
    pub(super) fn clock(&mut self, inst: Inst, clock: Clock) {
        let register = if clock == Clock::Nanoseconds { "globaltimer" } else { "clock64" };
        let text = format!("mov.u64 $0, %{register};");
        let now = Tile::new(
            self.uniform(),
            self.f.asm(&text, Effects::Ordered, &[self.f.ty(DType::I64)], &[]),
        );
        let now = self.through_shared(&now, DType::I64, self.uniform());
        self.define(self.kernel[inst].results[0], now);
    }
}
