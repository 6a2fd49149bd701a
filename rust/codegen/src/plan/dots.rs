//! Chooses the hardware for each dot, and where its operands wait for it.

use tilecall_ir::{DType, Definition, DotPrecision, Inst, Op, Value};

use super::Analyses;
use crate::layout::{DotShape, Layout, SharedLayout};
use crate::{Optimisation, Target};

/// Every tensor-core instruction takes this much of the `k` axis.
pub const K_STEP_BYTES: u32 = 32;
/// Four warps, and 64 rows.
pub const WARP_GROUP_BITS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Scalar multiply-adds: for full-precision `f32`, `f64`, and a `k` too short for tensor cores.
    Fma,
    Mma,
    /// `b` is in shared memory. So is `a` if it comes straight from a load, or from before a loop.
    Wgmma {
        a_is_shared: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Dot {
    pub unit: Unit,
    pub shape: DotShape,
    pub element_bytes: u32,
}

/// One of a dot's two matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    A,
    B,
}

impl Dot {
    pub fn new(cx: &Analyses, inst: Inst) -> Option<Self> {
        let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
        let Op::Dot(precision) = data.op else { return None };
        let (a, b) = (kernel.ty(data.args[0]), kernel.ty(data.args[1]));
        let (shape, dtype) = (DotShape::new(&a.shape, &b.shape), a.element.storage());
        let element_bytes = dtype.bytes();
        let is_exact =
            dtype == DType::F64 || (dtype == DType::F32 && precision == DotPrecision::Ieee);
        let fills_group = shape.batch == 1 && shape.m >= 64 && shape.n >= 8;
        let has_wgmma = cx.target == Target::Sm90 && cx.allows(Optimisation::Wgmma);
        let unit = if is_exact || shape.k * element_bytes < K_STEP_BYTES {
            Unit::Fma
        } else if has_wgmma && cx.thread_bits >= WARP_GROUP_BITS && fills_group {
            Unit::Wgmma { a_is_shared: false }
        } else {
            Unit::Mma
        };
        let mut dot = Self { unit, shape, element_bytes };
        if dot.is_wgmma() {
            let source = cx.views.rearranged(kernel, data.args[0]);
            let a_is_shared = dot.loaded_arrangement(cx, Side::A, data.args[0]).is_some()
                || source
                    .is_some_and(|a| cx.structure.invariant_in(kernel, a.value, inst).is_some());
            dot.unit = Unit::Wgmma { a_is_shared };
        }
        Some(dot)
    }

    pub fn is_wgmma(&self) -> bool {
        matches!(self.unit, Unit::Wgmma { .. })
    }

    pub fn accumulator(&self, thread_bits: u32, whole_rows: bool) -> Layout {
        match self.unit {
            Unit::Fma => self.shape.fma_accumulator(thread_bits),
            Unit::Mma => self.shape.mma_accumulator(thread_bits, whole_rows),
            Unit::Wgmma { .. } => self.shape.wgmma_accumulator(thread_bits),
        }
    }

    /// The layout in which an operand is read into registers, unless it is used in shared memory.
    pub fn fragments(&self, side: Side, acc: &Layout) -> Option<Layout> {
        let per_word = 4 / self.element_bytes;
        match (self.unit, side) {
            (Unit::Mma | Unit::Wgmma { a_is_shared: false }, Side::A) => {
                Some(self.shape.a_fragments(acc, per_word))
            }
            (Unit::Mma, Side::B) => Some(self.shape.b_fragments(acc, per_word)),
            _ => None,
        }
    }

    /// An operand's index bits along `k`, and along its other axis.
    pub fn axes(&self, side: Side) -> (u32, u32) {
        let shape = &self.shape;
        match side {
            Side::A => (shape.a_index(0, 0, shape.k - 1), shape.a_index(0, shape.m - 1, 0)),
            Side::B => (shape.b_index(0, shape.k - 1, 0), shape.b_index(0, 0, shape.n - 1)),
        }
    }

    /// An operand in shared memory, with `k` or its other axis innermost.
    pub fn arrangement(&self, side: Side, k_innermost: bool) -> SharedLayout {
        let (k, other) = self.axes(side);
        let bits = (k | other).count_ones() + self.shape.batch.ilog2();
        SharedLayout::panels(bits, if k_innermost { k } else { other }, self.element_bytes)
    }

    /// Whether `wgmma` can read an operand whose `k` is not innermost.
    pub fn can_transpose(&self) -> bool {
        self.element_bytes == 2 || self.unit == Unit::Fma
    }

    /// Whether the dot can use an operand that lies in shared memory like this.
    pub fn reads(&self, side: Side, layout: &SharedLayout) -> bool {
        self.unit == Unit::Fma
            || *layout == self.arrangement(side, true)
            || (self.can_transpose() && *layout == self.arrangement(side, false))
    }

    /// How to arrange an operand that the dot uses in shared memory.
    pub fn staging(&self, cx: &Analyses, side: Side, operand: Value) -> Option<SharedLayout> {
        let in_registers = matches!(
            (self.unit, side),
            (Unit::Mma, _) | (Unit::Wgmma { a_is_shared: false }, Side::A)
        );
        (!in_registers).then(|| self.arrangement_for(cx, side, operand))
    }

    /// The arrangement that keeps a loaded operand's memory order, if the dot can read that.
    fn loaded_arrangement(
        &self,
        cx: &Analyses,
        side: Side,
        operand: Value,
    ) -> Option<SharedLayout> {
        let source = cx.views.rearranged(cx.kernel, operand)?;
        let Definition::Result(load, _) = cx.kernel.definition(source.value) else {
            return None;
        };
        let inner = cx.accesses.get(&load)?.inner;
        let k_innermost = source.map.apply(self.axes(side).0) & inner != 0;
        (k_innermost || self.can_transpose()).then(|| self.arrangement(side, k_innermost))
    }

    /// The arrangement that an operand is cheapest to write in: with the axis innermost that is so
    /// in the memory which it is loaded or computed from.
    pub fn arrangement_for(&self, cx: &Analyses, side: Side, operand: Value) -> SharedLayout {
        self.loaded_arrangement(cx, side, operand).unwrap_or_else(|| {
            let along_k = cx.pairs.get(&operand).is_some_and(|bit| bit & self.axes(side).0 != 0);
            self.arrangement(side, along_k || side == Side::A || !self.can_transpose())
        })
    }
}
