//! The adjoints of loads, stores and atomic additions.

use tilecall_ir::{AtomicOp, BinaryOp, Comparison, DType, Element, Inst, InstData, Op, Value};

use super::{Problem, Reverse};
use crate::placement::{Cotangent, Placement, Sink};

impl Reverse<'_> {
    /// The pointers of an access, moved from its array into a buffer of the same shape.
    fn pointers_into(&mut self, inst: &InstData, array: usize, buffer: usize) -> Value {
        let pointer = self.copier.get(inst.access().pointer);
        let start = self.copier.out.pointer_to(&self.plan, buffer);
        self.copier.out.rebase(pointer, self.problem.subject.base(array), start)
    }

    /// The mask of a load, less the lanes outside its array. On a GPU kernels get away with reading
    /// those and dropping them, but their adjoints would be written over another array.
    fn kept_inside(&mut self, site: Inst, array: usize, mask: Value) -> Value {
        let Problem { subject, footprint, .. } = self.problem;
        if footprint.stays_inside(subject, array, site) {
            return mask;
        }
        let pointer = self.copier.get(subject.kernel[site].access().pointer);
        let out = &mut self.copier.out;
        let offsets = out.offset(pointer, subject.base(array));
        let shape = out.shape(mask);
        let elements = out.elements(subject.launch, array);
        let elements = out.broadcast(elements, &shape);
        let is_below = out.compare(Comparison::Lt, offsets, elements);
        let is_above = out.is(Comparison::Ge, offsets, 0);
        let is_inside = out.binary(BinaryOp::And, is_below, is_above);
        out.binary(BinaryOp::And, mask, is_inside)
    }

    pub(super) fn load(&mut self, site: Inst) {
        let inst = &self.copier.source[site];
        let access = inst.access();
        // Even zeros are written, since an owner's stores may be all that fills the gradient.
        let adjoint = self.take_or_zeros(inst.result());
        let mask = self.copier.get(access.mask);
        let of_other = self.copier.out.except_where(mask, adjoint);
        self.add_adjoint(access.value, of_other);

        let Some(array) = self.problem.subject.array_of(inst) else { return };
        let Some((buffer, placement)) = &self.routes[array].gradient else { return };
        let pointer = self.pointers_into(inst, array, *buffer);
        let mask = self.kept_inside(site, array, mask);
        match placement {
            Placement::Owned => self.copier.out.store(pointer, adjoint, mask),
            Placement::Atomic => {
                self.copier.out.atomic(AtomicOp::Add, pointer, adjoint, mask);
            }
            Placement::Shared(_) | Placement::Regridded(_) | Placement::Rows(_) => {
                self.sinks.push(Sink {
                    array,
                    site,
                    block: self.copier.out.block,
                    pointer,
                    mask,
                    adjoint,
                    loaded: self.copier.get(inst.result()),
                    is_reversed: false,
                    is_turned: false,
                })
            }
        }
    }

    pub(super) fn write(&mut self, inst: &InstData) {
        let Some(array) = self.problem.subject.array_of(inst) else { return };
        let (access, cotangent) = (inst.access(), self.routes[array].cotangent);
        let (Cotangent::Read(buffer) | Cotangent::Consumed { buffer, .. }) = cotangent else {
            return;
        };
        let pointer = self.pointers_into(inst, array, buffer);
        let mask = self.copier.get(access.mask);
        let out = &mut self.copier.out;
        let adjoint = match (&inst.op, cotangent) {
            // What a store replaces has no more influence.
            (Op::Store(_), Cotangent::Consumed { is_contended: false, .. }) => {
                let adjoint = out.load(pointer, mask);
                let zeros = out.zeros_like(adjoint);
                out.store(pointer, zeros, mask);
                adjoint
            }
            // Of several stores to one element, the exchange gives the cotangent to one.
            (Op::Store(_), Cotangent::Consumed { .. }) => {
                let dtype = self.plan.buffers[buffer].dtype;
                let word = if dtype == DType::F64 { DType::U64 } else { DType::U32 };
                let words = out.bitcast(pointer, Element::Pointer(word));
                let shape = out.shape(mask);
                let zeros = out.full(word, 0, &shape);
                let bits = out.atomic(AtomicOp::Exchange, words, zeros, mask);
                out.bitcast(bits, dtype)
            }
            _ => out.load(pointer, mask),
        };
        self.add_adjoint(access.value, adjoint);
    }
}
