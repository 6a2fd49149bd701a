//! The tensor maps through which the copy engine fetches tiles of plain pointers.
//!
//! A map normally describes one array, and zero-fills what lies outside it. Kernels give no array,
//! only addresses and masks, so a map here describes a *window* that can stand anywhere:
//!
//! | axis | length | stride |
//! | --- | --- | --- |
//! | 0 | the window's columns | one element |
//! | 1 | the window's rows | the tile's row stride |
//! | 2 | 2^30 | 16 bytes |
//! | 3 | 2^30 | 2^34 bytes |
//!
//! The last two coordinates spell an address. To fetch only the first `n` rows of a tile, the
//! window is placed so that its *last* `n` rows lie on them, and the copy starts there: the rest
//! of the copy is outside the window, and becomes zeros. Columns work alike. So one map serves any
//! pointer and any run-time bounds, and only the row stride has to be known at launch.
//!
//! Addresses count, modulo 2^64, from the launch's *anchor*. That may be any aligned address, but it
//! must be mapped: a copy that lies wholly outside a map faults on an H100 if its start is not.
//!
//! Such a map breaks the rule in `cuda.h` that each stride includes the axis before it. Hopper takes
//! it, but NVIDIA lists faults on Blackwell. So newer GPUs get a *dense* window: two axes that cut
//! one argument's memory into rows of the tile's stride. It can fetch only a tile that has no lane
//! masked off and does not run over the end of such a row. The issuing warp copies any other tile
//! into the same slot with `cp.async`.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::layout::VECTOR_BYTES;
use crate::polynomial::Polynomial;

/// The bits of an address that each of the last two coordinates gives.
pub(crate) const COORDINATE_BITS: u32 = 30;
/// A dense window has this many rows.
pub(crate) const DENSE_ROWS: u32 = 1 << 31;
/// Strides must be below this (`cuTensorMapEncodeTiled`).
const STRIDE_LIMIT: u64 = 1 << 40;

/// Bundles store these, so what [`Window::map`] makes of one never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// For a dense window, the position of the argument that it starts at.
    pub array: Option<usize>,
    pub element_bytes: u32,
    pub columns: u32,
    pub rows: u32,
    pub swizzle_bytes: u32,
    /// In bytes.
    pub row_stride: Polynomial,
    /// The stride is the kernel's own only if none of these wraps.
    pub conditions: Vec<Condition>,
}

/// A number must be in `low..=high`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub number: Polynomial,
    pub low: i64,
    pub high: i64,
}

/// The arguments of `cuTensorMapEncodeTiled` that vary. The elements are unsigned integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    pub element_bytes: u32,
    /// How many of the axes there are.
    pub rank: usize,
    pub lengths: [u64; 4],
    /// In bytes, from axis 1 on.
    pub strides: [u64; 3],
    pub block: [u32; 4],
    /// 32, 64 or 128, or 0 for none.
    pub swizzle_bytes: u32,
}

impl TensorMap {
    /// An anchor within the first of these buffers that has room for one.
    #[inline]
    pub fn anchor(buffers: impl IntoIterator<Item = Range<u64>>) -> Option<u64> {
        let unit = u64::from(VECTOR_BYTES);
        buffers.into_iter().find_map(|Range { start, end }| {
            start.checked_next_multiple_of(unit).filter(|&first| end.saturating_sub(first) >= unit)
        })
    }
}

impl Condition {
    #[inline]
    pub fn holds(&self, argument: impl Fn(usize) -> i128) -> bool {
        let range = i128::from(self.low)..=self.high.into();
        self.number.evaluate(argument).is_some_and(|number| range.contains(&number))
    }
}

impl Window {
    /// The map for a launch whose parameter at each position `argument` gives. If there is none, as
    /// with a negative stride, the launch needs code compiled without tensor copies.
    #[inline]
    pub fn map(&self, anchor: u64, argument: impl Fn(usize) -> i128) -> Option<TensorMap> {
        let stride = u64::try_from(self.row_stride.evaluate(&argument)?).ok()?;
        let (unit, span) = (u64::from(VECTOR_BYTES), 1 << COORDINATE_BITS);
        let fits = (1..STRIDE_LIMIT).contains(&stride) && stride.is_multiple_of(unit);
        (fits && self.conditions.iter().all(|one| one.holds(&argument))).then_some(())?;
        let map = TensorMap {
            address: anchor,
            element_bytes: self.element_bytes,
            rank: 4,
            lengths: [self.columns.into(), self.rows.into(), span, span],
            strides: [stride, unit, unit * span],
            block: [self.columns, self.rows, 1, 1],
            swizzle_bytes: self.swizzle_bytes,
        };
        let Some(array) = self.array else { return Some(map) };
        let address = u64::try_from(argument(array)).ok()?;
        let width = stride / u64::from(self.element_bytes);
        let fits = address != 0 && address.is_multiple_of(unit) && stride <= u32::MAX.into();
        let lengths = [width, DENSE_ROWS.into(), 1, 1];
        (fits && width >= self.columns.into()).then_some(TensorMap {
            address,
            rank: 2,
            lengths,
            ..map
        })
    }
}
