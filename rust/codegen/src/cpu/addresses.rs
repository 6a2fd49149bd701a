//! Where an access goes, and its check against its argument's extent.
//!
//! The usual vector is *plain*: it has every lane on, at adjacent addresses inside the argument.
//! Any other is checked lane by lane. Where a loop walks along adjacent addresses, which of its
//! vectors are plain is found before it.

use tilecall_interp::Access;
use tilecall_ir::{AccessOperands, DType, InstData, Value};
use tilecall_passes::constant_bits;

use super::cursor::Cursor;
use super::lower::{Extent, Lowering};
use super::run::{Check, Request};
use crate::llvm::simd::{Kind, V};

/// Where one vector's accesses go.
#[derive(Clone, Copy)]
pub struct Addresses<'e> {
    pub first: V<'e>,
    /// From the first to each, if they are adjacent.
    steps: V<'e>,
    /// Each address, unless they are proven adjacent.
    pub scattered: Option<V<'e>>,
    /// Whether one plain access will do.
    pub is_plain: V<'e>,
}

impl<'e> Addresses<'e> {
    pub fn each(&self) -> V<'e> {
        self.scattered.unwrap_or_else(|| self.first + self.steps)
    }
}

impl<'e> Lowering<'e> {
    /// A scalar if the lanes are proven to agree.
    pub fn mask(&mut self, inst: &InstData, at: &Cursor<'e>) -> V<'e> {
        let mask = inst.access().mask;
        match at.lanes.support() & !constant_bits(self.kernel, &self.plan.index, mask) {
            0 => self.value(mask, &at.first_lane()),
            _ => self.value(mask, at),
        }
    }

    pub fn element_bytes(&self, pointer: Value) -> u32 {
        self.kernel.ty(pointer).element.pointee().expect("a pointer").bytes()
    }

    pub fn addresses(&mut self, inst: &InstData, access: Access, at: &Cursor<'e>) -> Addresses<'e> {
        let (pointer, width) = (inst.access().pointer, at.width());
        let bytes = self.element_bytes(pointer);
        let steps = self.e.indices((0..width).map(|lane| lane * bytes)).resize(64, false);
        if let Some((first, is_plain)) = self.along_loop(inst, access, at) {
            return Addresses { first, steps, scattered: None, is_plain: is_plain.expect(true) };
        }
        let mask = self.mask(inst, at);
        let (first, scattered, adjacent) =
            if width == 1 || self.plan.is_contiguous(pointer, &at.lanes) {
                (self.value(pointer, &at.first_lane()), None, self.e.int(1, 1))
            } else {
                let each = self.value(pointer, at).spread(width);
                (each.lane(0), Some(each), each.equals(each.lane(0) + steps).all())
            };
        let inside = self.is_inside(pointer, access, first, width * bytes);
        let is_plain = (mask.all() & adjacent & inside).expect(true);
        Addresses { first, steps, scattered, is_plain }
    }

    /// A vector's address and whether it is plain, from the counter of the innermost loop alone.
    /// That loop must walk along adjacent addresses, under a mask that is on in one interval.
    fn along_loop(
        &mut self,
        inst: &InstData,
        access: Access,
        at: &Cursor<'e>,
    ) -> Option<(V<'e>, V<'e>)> {
        let counter = self.loops.last()?.counter;
        let AccessOperands { pointer, mask, .. } = inst.access();
        let row =
            at.unrolled(counter).filter(|row| self.plan.is_contiguous(pointer, &row.lanes))?;
        let factors = Some(self.factors(mask, &row)).filter(|factors| !factors.is_partial)?;
        let width = at.width();
        let bytes = at.width() * self.element_bytes(pointer);
        let (origin, first_plain, plain_count) = self.before_loop(|this| {
            let on = this.interval(&factors, row.width());
            let first = (on.start + (width - 1)) / width;
            let all_on = on.is_full.select((on.end / width).apply("usub.sat", &[first]), 0);
            let origin = this.value(pointer, &row.first_lane());
            let room = this.extents_of(pointer).fold(origin.like(0), |room, extent| {
                let offset = origin + first * bytes - extent.start;
                room.at_least(extent.length(access).apply("usub.sat", &[offset]))
            });
            (origin, first, all_on.at_most(room / bytes))
        });
        let first = origin + counter * bytes;
        self.prefetch_along_row(pointer, first, bytes);
        Some((first, (counter - first_plain).below(plain_count)))
    }

    /// The extents of the arguments that `pointer` may come from.
    fn extents_of(&self, pointer: Value) -> impl Iterator<Item = &Extent<'e>> {
        let origins = self.plan.origins.of(pointer);
        self.extents.iter().filter(|extent| origins.may_be(extent.param))
    }

    /// Whether `bytes` from each address lie in one of those.
    pub fn is_inside(&self, pointer: Value, access: Access, addresses: V<'e>, bytes: u32) -> V<'e> {
        self.extents_of(pointer).fold(self.e.int(1, 0), |inside, extent| {
            let length = extent.length(access);
            let starts = length.apply("usub.sat", &[length.like(bytes - 1)]);
            inside | (addresses - extent.start).below(starts)
        })
    }

    /// A table of addresses may point at arrays that are not arguments.
    fn is_mapped(&mut self, access: Access, addresses: V<'e>, bytes: u32, asks: V<'e>) -> V<'e> {
        let lanes = addresses.lanes();
        let row = self.allocate(DType::U64, lanes);
        row.store(asks.select(addresses, 0));
        self.when(asks.any(), &mut |this| {
            this.request(
                Request::Vouch { access, bytes: bytes.into(), lanes: lanes as usize },
                row,
            );
        });
        row.load(Kind::Int(64), lanes).equals(0) & addresses.differs(0)
    }

    /// Gives the lanes that may be accessed. Only a load ever goes on with any that may not.
    pub fn check(
        &mut self,
        inst: &InstData,
        access: Access,
        at: &Cursor<'e>,
        addresses: V<'e>,
        mask: V<'e>,
    ) -> V<'e> {
        let pointer = inst.access().pointer;
        let bytes = self.element_bytes(pointer);
        let mut allowed = self.is_inside(pointer, access, addresses, bytes);
        if self.plan.origins.of(pointer).is_unknown() {
            allowed = allowed | self.is_mapped(access, addresses, bytes, mask & !allowed);
        }
        if access == Access::Atomic {
            allowed = allowed & (addresses & (bytes - 1)).equals(0);
        }
        let check = Check::Bounds(access, self.plan.origins.of(pointer).clone());
        self.fail_if(mask & !allowed, inst, check, at, addresses);
        allowed
    }
}
