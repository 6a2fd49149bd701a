//! The arguments of a launch.

use std::ops::Range;

/// The value of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// The bits of a number, in the parameter's type. Higher bits are ignored.
    Scalar(u64),
    Buffer(Buffer),
}

/// What a kernel may do with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadWrite,
    /// A kernel that has a store through this argument is refused before it starts.
    ReadOnly,
    /// Not to be written, but only a store that really happens is an error, and only back ends
    /// that check accesses see it. XLA's operands are such.
    Input,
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
}
