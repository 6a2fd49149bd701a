//! Finds the loads and stores of a rectangular block, which the copy engine can move whole.
//!
//! Such an access
//! - has adjacent elements along one axis, in aligned pieces of 16 bytes;
//! - has rows, counted through its other axes, that are a launch-time constant apart; and
//! - is masked only by upper bounds on its rows or its columns, and by scalar conditions.

use tilecall_ir::Inst;
use tilecall_passes::bits_of;

use super::Analyses;
use super::bounds::Bounds;
use super::strides::{Strides, stride_along};
use crate::gpu::remarks::Cause;
use crate::gpu::target::Maps;
use crate::layout::{BANK_ROW_BYTES, SharedLayout, VECTOR_BYTES};
use crate::polynomial::Polynomial;
use crate::tensor_map::Window;

/// No axis of one copy may be longer.
const MAX_LENGTH: u32 = 256;
/// A swizzle repeats after this many rows.
const SWIZZLED_ROWS: u32 = 8;

pub struct BlockCopy {
    /// What one copy fetches. A wider tile takes several, side by side.
    pub window: Window,
    pub layout: SharedLayout,
    /// The index bits that count the rows.
    pub rows: u32,
    pub bounds: Bounds,
}

impl BlockCopy {
    pub fn new(cx: &Analyses, strides: &Strides, load: Inst, maps: Maps) -> Result<Self, Cause> {
        let (operands, access) = (cx.kernel[load].access(), cx.accesses[&load]);
        let (bits, element_bytes) = (bits_of(cx.kernel, operands.pointer), access.element_bytes);
        let rows = ((1 << bits) - 1) & !access.inner;
        let (height, width) = (1 << rows.count_ones(), 1u32 << access.inner.count_ones());
        if !(cx.holds_nothing(operands.pointer) && cx.holds_nothing(operands.mask)) {
            return Err(Cause::Gathered);
        } else if access.vector_bytes() != VECTOR_BYTES {
            return Err(access.narrowness);
        } else if access.vector != access.whole {
            return Err(Cause::MaskVaries);
        } else if height != 1 && !(SWIZZLED_ROWS..=MAX_LENGTH).contains(&height) {
            return Err(Cause::OddShape);
        }
        let array = match (maps, cx.origins.of(operands.pointer)) {
            (Maps::Overlapping, _) => None,
            _ if height == 1 => return Err(Cause::OddShape),
            (Maps::Dense, origins) => {
                let mut params = (0..cx.kernel.params().len()).filter(|&at| origins.may_be(at));
                let only =
                    params.next().filter(|_| params.next().is_none() && !origins.is_unknown());
                Some(only.ok_or(Cause::UnknownArray)?)
            }
        };

        let pointers = strides.of(operands.pointer).ok_or_else(|| {
            match strides.is_lost_to_wrapping(operands.pointer) {
                true => Cause::MayWrap,
                false => Cause::UnknownStride,
            }
        })?;
        let stride = |axis| stride_along(&pointers.steps, axis).ok_or(Cause::UnknownStride);
        if stride(access.inner)? != Polynomial::constant(element_bytes.into()) {
            return Err(Cause::UnknownStride);
        }
        let (row_stride, columns, layout) = match height {
            1 => (
                Polynomial::constant(VECTOR_BYTES.into()),
                width.min(MAX_LENGTH),
                SharedLayout::row_major(bits, element_bytes),
            ),
            _ => (
                stride(rows)?,
                width.min(BANK_ROW_BYTES / element_bytes),
                SharedLayout::panels(bits, access.inner, element_bytes),
            ),
        };
        let swizzle_bytes =
            Some(columns * element_bytes).filter(|&b| height > 1 && b > VECTOR_BYTES);
        let bounds = Bounds::new(cx, strides, load)?;
        let window = Window {
            array,
            element_bytes,
            columns,
            rows: height,
            swizzle_bytes: swizzle_bytes.unwrap_or(0),
            row_stride,
            conditions: [&pointers.conditions[..], &bounds.conditions[..]].concat(),
        };
        // A stride that no launch can change is judged now.
        if window.row_stride.as_constant().is_some_and(|stride| stride <= 0) {
            return Err(Cause::UnknownStride);
        }
        Ok(Self { window, layout, rows, bounds })
    }
}
