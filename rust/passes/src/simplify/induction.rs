//! Turns a carried tile that only ever advances by splats into a carried scalar offset.
//!
//! `p += BLOCK * stride` would keep an address per element alive across the loop. Instead each such
//! tile is written as its *root*, a tile from outside, plus one offset, and loops and branches pass
//! the offset. It is an `i64` count of elements for pointers, and wraps like the tile for integers.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, DType, Element, Inst, InstData, Kernel, Op, Type, Value};

use super::peephole::splat;
use super::rewrite::{Copier, Rewrite, inside_out, slots};
use super::unchanged::Roots;

pub(super) fn run(kernel: &Kernel) -> Kernel {
    let mut roots = Roots::default();
    inside_out(kernel, Kernel::BODY, &mut |inst| {
        if let Some(advance) = advance(kernel, inst) {
            roots.derive(inst.results[0], advance.tile);
        }
        for slot in slots(kernel, inst).iter().filter(|slot| can_advance(kernel.ty(slot.result))) {
            roots.see_through(slot);
        }
    });
    let mut pass = Induction { copier: Copier::new(kernel), roots, offsets: FxHashMap::default() };
    pass.inline(Kernel::BODY);
    pass.copier.out.kernel
}

/// `tile + step` or `tile - step`, with a scalar step.
struct Advance {
    tile: Value,
    op: BinaryOp,
    step: Value,
}

fn can_advance(ty: &Type) -> bool {
    !ty.is_scalar() && ty.element.storage().is_int()
}

fn advance(kernel: &Kernel, inst: &InstData) -> Option<Advance> {
    let by = |tile, step, op| Some(Advance { tile, op, step: splat(kernel, step)? });
    let found = match (&inst.op, &inst.args[..]) {
        (Op::AddPtr, &[pointer, offset]) => by(pointer, offset, BinaryOp::Add),
        (&Op::Binary(op @ BinaryOp::Add), &[a, b]) => by(a, b, op).or_else(|| by(b, a, op)),
        (&Op::Binary(op @ BinaryOp::Sub), &[a, b]) => by(a, b, op),
        _ => None,
    };
    found.filter(|advance| can_advance(kernel.ty(advance.tile)))
}

struct Induction<'a> {
    copier: Copier<'a>,
    roots: Roots,
    /// The new scalar that separates an old tile from its root.
    offsets: FxHashMap<Value, Value>,
}

impl Induction<'_> {
    fn offset_type(&self, tile: Value) -> DType {
        self.copier.source.ty(tile).element.number().unwrap_or(DType::I64)
    }

    fn is_derived(&self, tile: Value) -> bool {
        self.roots.of(tile) != tile
    }

    fn offset(&mut self, tile: Value) -> Value {
        let dtype = self.offset_type(tile);
        self.offsets.get(&tile).copied().unwrap_or_else(|| self.copier.out.constant(dtype, 0))
    }

    /// Binds `tile` to its root plus `offset`.
    fn rebuild(&mut self, tile: Value, offset: Value) {
        let (root, ty) = (self.copier.get(self.roots.of(tile)), self.copier.source.ty(tile));
        let out = &mut self.copier.out;
        let offsets = out.broadcast(offset, &ty.shape);
        let new = match ty.element {
            Element::Pointer(_) => out.add_ptr(root, offsets),
            Element::Number(_) => out.binary(BinaryOp::Add, root, offsets),
        };
        self.copier.bind(tile, new);
        self.offsets.insert(tile, offset);
    }
}

impl<'a> Rewrite<'a> for Induction<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, inst: Inst) {
        let inst = &self.copier.source[inst];
        let Some(Advance { tile, op, step }) = advance(self.copier.source, inst) else {
            return self.copy(inst);
        };
        let (before, dtype) = (self.offset(tile), self.offset_type(tile));
        let step = self.copier.out.cast(self.copier.get(step), dtype);
        let after = self.copier.out.binary(op, before, step);
        if self.is_derived(tile) {
            self.rebuild(inst.results[0], after);
        } else {
            self.offsets.insert(inst.results[0], after);
            self.copy(inst);
        }
    }

    fn slot_type(&mut self, slot: Value) -> Option<Type> {
        Some(match self.is_derived(slot) {
            true => Type::scalar(self.offset_type(slot)),
            false => self.copier.source.ty(slot).clone(),
        })
    }

    fn send(&mut self, slot: Value, old: Value) -> Value {
        if self.is_derived(slot) { self.offset(old) } else { self.copier.get(old) }
    }

    fn receive(&mut self, slot: Value, old: Value, new: Value) {
        if self.is_derived(slot) { self.rebuild(old, new) } else { self.copier.bind(old, new) }
    }
}
