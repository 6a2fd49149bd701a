//! What a global memory access costs in a layout, and which layouts suit it.

use tilecall_ir::{AccessOperands, BinaryOp, Comparison, InstData, Kernel, Op, Value};
use tilecall_passes::{IndexAnalysis, UnitSteps, bits_of, constant_bits, source_axis};

use crate::gpu::remarks::Cause;
use crate::layout::{
    LANE_BITS, Layout, VECTOR_BYTES, axis_bits, each_bit, lowest_bits, order_from,
};
use crate::{Optimisation, Optimisations};

const SECTOR_BYTES: u32 = 32;
const LINE_BYTES: u32 = 128;
/// Masks are walked as trees, so a contrived one must not take long.
const MOST_TERMS: usize = 32;

/// How the addresses of a load, store or atomic run through memory. Masks are sets of index bits.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    bits: u32,
    pub element_bytes: u32,
    /// The axis along which addresses seem to be adjacent. It guides layouts and proves nothing.
    pub inner: u32,
    /// How many bytes apart its elements seem to be, if `inner` is more than a guess.
    pub spacing: Option<u32>,
    /// The low bits of `inner` along which addresses are proven adjacent.
    pub contiguous: u32,
    /// The low bits of `inner` along which one aligned instruction under one mask may reach. A hint
    /// may take these beyond `contiguous`.
    pub whole: u32,
    /// As `whole`, for `cp.async`, which can also read just the first elements of a vector.
    pub copied: u32,
    /// What one instruction covers: `whole`, or `copied` if the elements of a vector that the mask
    /// cuts can go one by one.
    pub vector: u32,
    /// The bits along which the address does not change.
    pub repeated: u32,
    /// The bits along which the mask does not change.
    pub same_mask: u32,
    /// Whether no two elements are accessed at one address.
    pub distinct: bool,
    /// What keeps `vector` from being longer.
    pub narrowness: Cause,
    is_atomic: bool,
}

impl Access {
    pub fn new(
        kernel: &Kernel,
        index: &IndexAnalysis,
        steps: &UnitSteps,
        inst: &InstData,
        disabled: Optimisations,
    ) -> Self {
        let widest = if disabled.contains(Optimisation::Vectors) { 1 } else { VECTOR_BYTES };
        let is_plain = matches!(inst.op, Op::Load(hints) | Op::Store(hints) if !hints.volatile);
        let AccessOperands { pointer, mask, .. } = inst.access();
        let (shape, bits) = (&kernel.ty(pointer).shape, bits_of(kernel, pointer));
        let element_bytes = kernel.ty(pointer).element.pointee().map_or(8, |dtype| dtype.bytes());
        let run = |axis: usize, length: u32| lowest_bits(axis_bits(shape, axis), length.ilog2());
        let [repeated, same_mask] =
            [pointer, mask].map(|value| constant_bits(kernel, index, value));
        let evidence = |axis: usize| {
            let bits = axis_bits(shape, axis);
            let contiguity = index.axis(pointer, axis).contiguity;
            let adjacent = contiguity.max(index.aligned_run(pointer, axis));
            (adjacent, steps.of(pointer) & bits != 0, bits & !repeated != 0)
        };
        let mut access = Self {
            bits,
            element_bytes,
            inner: 0,
            spacing: None,
            contiguous: 0,
            whole: 0,
            copied: 0,
            vector: 0,
            repeated,
            same_mask,
            distinct: false,
            narrowness: Cause::ShortRows,
            is_atomic: matches!(inst.op, Op::Atomic { .. }),
        };
        if let Some(axis) = (0..shape.len()).max_by_key(|&axis| evidence(axis)) {
            let (adjacent, seems_adjacent, _) = evidence(axis);
            let (aligned, most) =
                (index.aligned_run(pointer, axis), (widest / element_bytes).max(1));
            access.inner = axis_bits(shape, axis);
            let step = index.step(pointer, axis);
            let (falls, step) =
                (step.is_some_and(|it| it < 0), step.and_then(|it| u32::try_from(it).ok()));
            access.spacing = match adjacent > 1 || seems_adjacent {
                true => Some(element_bytes),
                false => step.filter(|&step| step > 0),
            };
            access.contiguous = run(axis, index.axis(pointer, axis).contiguity);
            access.whole = run(axis, aligned.min(most)) & same_mask;
            let proven = run(axis, aligned.min(most)) & access.contiguous;
            let cut = (proven > access.whole).then(|| cut(kernel, index, mask, axis, proven));
            access.copied = if cut.flatten().is_some() { proven } else { access.whole };
            // A ragged edge would give every warp a vector to take apart.
            let has_edges = is_plain
                && cut.flatten() == Some(Cut::Straight)
                && !disabled.contains(Optimisation::Edges);
            access.vector = if has_edges { access.copied } else { access.whole };
            access.distinct = index.is_distinct(pointer) && access.vector & !access.contiguous == 0;
            access.narrowness = match 1 << access.vector.count_ones() {
                length if length == most => Cause::Disabled,
                length if length == shape[axis] => Cause::ShortRows,
                length if length == adjacent && (falls || !seems_adjacent) => Cause::NotAdjacent,
                length if length == aligned => Cause::NotAligned,
                _ => Cause::MaskVaries,
            };
        }
        access
    }

    pub fn vector_bytes(&self) -> u32 {
        self.element_bytes << self.vector.count_ones()
    }

    pub fn copied_bytes(&self) -> u32 {
        self.element_bytes << self.copied.count_ones()
    }

    /// The index bits that one instruction covers in `layout`.
    pub fn vector_in(&self, layout: &Layout) -> u32 {
        each_bit(self.vector).take_while(|bit| layout.regs & bit != 0).sum()
    }

    /// Adjacent threads take adjacent vectors.
    pub fn coalesced(&self, thread_bits: u32) -> Layout {
        Layout::blocked(&self.order(), self.vector.count_ones(), thread_bits)
    }

    /// Coalesced too, but warps share the outermost axes, so that rows stay inside a warp.
    pub fn coalesced_by_rows(&self, thread_bits: u32) -> Layout {
        let (order, layout) = (self.order(), self.coalesced(thread_bits));
        let warps = layout.warps().iter().filter(|&&bit| bit != 0).count();
        let threads = layout.lanes().iter().chain(&order[order.len() - warps..]);
        Layout::distributed(threads.copied(), self.bits, thread_bits)
    }

    /// Full vectors even if threads go idle, since an asynchronous copy has a least size.
    pub fn for_copying(&self, thread_bits: u32) -> Layout {
        let order = self.order().into_iter().filter(|bit| self.copied & bit == 0);
        Layout::distributed(order, self.bits, thread_bits)
    }

    fn order(&self) -> Vec<u32> {
        order_from(self.inner, self.bits)
    }

    /// Instructions, cache lines and sectors per warp, in the units of [`super::cost`].
    pub fn cost(&self, layout: &Layout) -> u64 {
        let spacing = self.spacing.unwrap_or(self.element_bytes);
        let touched = |bytes: u32| {
            let within = lowest_bits(self.inner, (bytes / spacing).max(1).ilog2());
            let lanes = layout.threads[..LANE_BITS as usize].iter();
            1u64 << lanes.filter(|&&bit| bit & !(within | self.repeated) != 0).count()
        };
        let instructions = 1 << (layout.regs & !self.vector_in(layout)).count_ones();
        let cost = instructions * (4 + 2 * touched(LINE_BYTES) + touched(SECTOR_BYTES));
        // Lanes that collide at an address go in turns. Neighbours in a row seldom do.
        if self.spacing.is_some() || self.is_atomic { cost } else { cost / 8 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cut {
    /// By limits that are the same for the whole tile.
    Straight,
    Ragged,
}

/// How a mask ends, if the elements that it leaves on come first in each run along the index bits
/// `run`, which are the lowest of `axis`.
fn cut(kernel: &Kernel, index: &IndexAnalysis, mask: Value, axis: usize, run: u32) -> Option<Cut> {
    let mut cut = Cut::Straight;
    let length = 1 << run.count_ones();
    let mut pending = vec![(mask, axis)];
    for _ in 0..MOST_TERMS {
        let Some((term, axis)) = pending.pop() else { return Some(cut) };
        let is_level = |value: Value| index.axis(value, axis).constancy >= length;
        let rises = |value: Value| {
            let facts = index.axis(value, axis);
            let cannot_wrap = facts.divisibility >= length.into() || index.never_wraps(value);
            kernel.ty(value).element.number().is_some() && facts.contiguity >= length && cannot_wrap
        };
        if is_level(term) {
            continue;
        }
        let inst = kernel.producer(term)?;
        match (&inst.op, &inst.args[..]) {
            (Op::Binary(BinaryOp::And | BinaryOp::Or), &[a, b]) => {
                pending.extend([(a, axis), (b, axis)])
            }
            (Op::Compare(Comparison::Lt | Comparison::Le), &[counter, limit])
            | (Op::Compare(Comparison::Gt | Comparison::Ge), &[limit, counter])
                if rises(counter) && is_level(limit) =>
            {
                if constant_bits(kernel, index, limit).count_ones() < bits_of(kernel, limit) {
                    cut = Cut::Ragged;
                }
            }
            _ => {
                let axis = source_axis(kernel, inst, axis)?;
                pending.push((inst.operand(), axis));
            }
        }
    }
    None
}
