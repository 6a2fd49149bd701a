//! Chooses the hardware for each dot, and where its operands wait for it.

use tilecall_ir::{DType, Definition, DotOperands, DotPrecision, Inst, Op, Value};

use super::{Analyses, padding};
use crate::Optimisation;
use crate::gpu::SPARE_REGISTERS;
use crate::gpu::ir::Factor;
use crate::gpu::remarks::{Cause, Missed};
use crate::layout::{DotShape, Layout, SharedLayout, Side, WARP_GROUP_BITS, WGMMA_ROWS};

/// A narrower `wgmma` leaves the tensor cores idle.
const LEAST_PART_COLUMNS: u32 = 64;
/// `wgmma` has every multiple of this as a width, for every type.
const COLUMN_STEP: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Scalar multiply-adds: for full-precision `f32`, and a `k` too short for tensor cores.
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
    /// For fp8: how many products `wgmma` may sum before the sum is added to the accumulator,
    /// unless it may simply accumulate.
    pub run: Option<u32>,
    /// With a `run`, the product is made in parts along these index bits, to fit beside the accumulator.
    pub parts: u32,
    /// How much of `k` and of `n` is left without the steps and the columns that are all padding.
    pub depth: u32,
    pub columns: u32,
    /// Why it is on no faster unit, if the GPU has one.
    pub miss: Option<(Missed, Cause)>,
}

impl Dot {
    pub fn new(cx: &Analyses, inst: Inst) -> Option<Self> {
        let (kernel, data) = (cx.kernel, &cx.kernel[inst]);
        let Op::Dot(precision) = data.op else { return None };
        let DotOperands { a, b, acc } = data.dot();
        let shape = DotShape::new(&kernel.ty(a).shape, &kernel.ty(b).shape);
        let dtype = kernel.ty(a).element.storage();
        let element_bytes = dtype.bytes();
        let scalar = |cause| (Unit::Fma, Some((Missed::TensorCores, cause)));
        let synchronous = |cause| (Unit::Mma, Some((Missed::Wgmma, cause)));
        let (unit, miss) = match dtype {
            DType::F32 if precision == DotPrecision::Ieee => scalar(Cause::ExactFloat32),
            _ if shape.k * element_bytes < Factor::STEP_BYTES => scalar(Cause::ShortDepth),
            _ if !cx.capabilities.wgmma || dtype == DType::F64 => (Unit::Mma, None),
            _ if shape.batch > 1 => synchronous(Cause::Batched),
            _ if shape.m < WGMMA_ROWS || shape.n < 8 => synchronous(Cause::FewRows),
            _ if cx.thread_bits < WARP_GROUP_BITS => synchronous(Cause::FewWarps),
            _ => (Unit::Wgmma { a_is_shared: false }, None),
        };
        let (depth, columns) = (shape.k, shape.n);
        let mut dot =
            Self { unit, shape, element_bytes, run: None, parts: 0, depth, columns, miss };
        if dot.is_wgmma() {
            let source = cx.views.rearranged(kernel, a);
            let a_is_shared = dot.loaded_arrangement(cx, Side::A, a).is_some()
                || source
                    .is_some_and(|a| cx.structure.invariant_in(kernel, a.value, inst).is_some());
            let is_long = |&run: &u32| run < shape.k || kernel.constant(acc) != Some(0);
            dot.run = precision.fp8_run().filter(|_| dtype.is_fp8()).filter(is_long);
            dot.parts = dot.run.map_or(0, |_| dot.parts_that_fit(cx));
            dot.unit = Unit::Wgmma { a_is_shared };
        }
        if unit != Unit::Fma && dot.run.is_none() && cx.allows(Optimisation::Padding) {
            let whole = |length: u32, step: u32| length.max(1).next_multiple_of(step);
            let (needed_depth, needed_columns) = padding::needed(cx, data);
            dot.depth = whole(needed_depth, Factor::STEP_BYTES / element_bytes);
            dot.columns = whole(needed_columns, COLUMN_STEP).min(columns);
        }
        Some(dot)
    }

    /// Blocks of rows come first. Columns are cut finely, so that two parts can be in flight.
    fn parts_that_fit(&self, cx: &Analyses) -> u32 {
        let (shape, layout) = (self.shape, self.shape.wgmma_accumulator(cx.thread_bits));
        let whole = layout.len() as u32;
        let fits =
            |parts: u32| whole + (whole >> parts.count_ones()) + SPARE_REGISTERS <= cx.registers;
        let rows = layout.regs & shape.acc_index(0, (shape.m - 1) & !15, 0);
        let columns = layout.regs & (shape.n - 1) & !(LEAST_PART_COLUMNS - 1);
        [0, rows].into_iter().find(|&parts| fits(parts)).unwrap_or(rows | columns)
    }

    pub fn is_wgmma(&self) -> bool {
        matches!(self.unit, Unit::Wgmma { .. })
    }

    /// How many of an operand's elements share a register.
    pub fn per_register(&self) -> u32 {
        4u32.div_ceil(self.element_bytes)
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
        let per_word = self.per_register();
        match (self.unit, side) {
            (Unit::Mma | Unit::Wgmma { a_is_shared: false }, Side::A) => {
                Some(self.shape.a_fragments(acc, per_word))
            }
            (Unit::Mma, Side::B) => Some(self.shape.b_fragments(acc, per_word)),
            _ => None,
        }
    }

    fn arrangement(&self, side: Side, k_innermost: bool) -> SharedLayout {
        self.shape.arrangement(side, k_innermost, self.element_bytes)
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
        let k_innermost = source.map.apply(self.shape.axes(side).0) & inner != 0;
        (k_innermost || self.can_transpose()).then(|| self.arrangement(side, k_innermost))
    }

    /// The arrangement that an operand is cheapest to write in: with the axis innermost that is so
    /// in the memory which it is loaded or computed from.
    pub fn arrangement_for(&self, cx: &Analyses, side: Side, operand: Value) -> SharedLayout {
        self.loaded_arrangement(cx, side, operand).unwrap_or_else(|| {
            let along_k =
                cx.pairs.get(&operand).is_some_and(|bit| bit & self.shape.axes(side).0 != 0);
            self.arrangement(side, along_k || side == Side::A || !self.can_transpose())
        })
    }
}
