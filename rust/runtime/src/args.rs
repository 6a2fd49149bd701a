//! The arguments of a launch.

use std::ops::Range;

/// The value of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// The bits of a number, in the parameter's type. Higher bits are ignored.
    Scalar(u64),
    Buffer(Buffer),
}

impl Arg {
    pub(crate) fn buffer(&self) -> Option<&Buffer> {
        match self {
            Self::Scalar(_) => None,
            Self::Buffer(buffer) => Some(buffer),
        }
    }
}

/// What a kernel may do with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A whole word: copying a buffer whose last byte was just written would stall the processor.
#[repr(u64)]
pub enum Access {
    ReadWrite,
    /// A kernel that has a store through this argument is refused before it starts.
    ReadOnly,
    /// Not to be written, but only a store that really happens is an error, and only back ends
    /// that check accesses see it. XLA's operands are inputs.
    Input,
    /// As `ReadWrite`, but the buffer holds nothing meaningful yet, as XLA's fresh results do.
    Output,
}

impl Access {
    pub(crate) fn is_writable(self) -> bool {
        matches!(self, Self::ReadWrite | Self::Output)
    }
}

/// A pointer, with the memory that may be reached through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// What the kernel receives: the address of the first element.
    pub address: u64,
    /// The lowest address of any element. Negative strides put it below `address`.
    pub start: u64,
    /// One past the last byte of the highest element.
    pub end: u64,
    pub access: Access,
}

impl Buffer {
    pub fn contiguous(address: u64, bytes: u64, access: Access) -> Self {
        Self { address, start: address, end: address.saturating_add(bytes), access }
    }

    /// An array with these axes, each a length and a stride in bytes.
    #[inline]
    pub fn strided(
        address: u64,
        element_bytes: u64,
        axes: impl IntoIterator<Item = (u64, i64)>,
        access: Access,
    ) -> Self {
        let mut buffer = Self::contiguous(address, element_bytes, access);
        for (length, stride) in axes {
            let Some(steps) = length.checked_sub(1) else {
                return Self::contiguous(address, 0, access);
            };
            let reach = steps.saturating_mul(stride.unsigned_abs());
            if stride < 0 {
                buffer.start = buffer.start.saturating_sub(reach);
            } else {
                buffer.end = buffer.end.saturating_add(reach);
            }
        }
        buffer
    }

    pub fn extent(&self) -> Range<u64> {
        self.start..self.end
    }

    pub fn is_empty(&self) -> bool {
        self.end <= self.start
    }

    pub(crate) fn bytes(&self) -> usize {
        self.end.saturating_sub(self.start) as usize
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

/// The memory that the buffers cover, as ascending ranges that do not overlap.
pub(crate) fn covered<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> =
        buffers.filter(|buffer| !buffer.is_empty()).map(Buffer::extent).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_follow_strides() {
        let extent = |axes: &[(u64, i64)]| {
            Buffer::strided(1000, 4, axes.iter().copied(), Access::ReadOnly).extent()
        };
        assert_eq!(extent(&[]), 1000..1004);
        assert_eq!(extent(&[(3, 40), (5, 4)]), 1000..1100);
        assert_eq!(extent(&[(3, -40), (5, 8)]), 920..1036);
        assert_eq!(extent(&[(7, 0)]), 1000..1004);
        assert_eq!(extent(&[(3, -40), (0, 4)]), 1000..1000);
    }

    #[test]
    fn overlapping_buffers_cover_one_range() {
        let buffers = [(50, 10), (0, 30), (5, 5), (20, 20), (45, 0), (60, 4)]
            .map(|(address, bytes)| Buffer::contiguous(address, bytes, Access::ReadOnly));
        assert_eq!(covered(buffers.iter()), [0..40, 50..60, 60..64]);
    }
}
