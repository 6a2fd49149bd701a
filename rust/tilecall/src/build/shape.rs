//! Making tiles, and changing their shapes. Every length is a power of two.

use super::types::sealed::Written;
use super::{Const, Item, Operand, Scalar, Tile};

/// This program's position along an axis of the grid.
#[track_caller]
pub fn program_id(axis: usize) -> Tile<i32> {
    Tile::new(format!("tl.program_id({axis})"))
}

/// The length of an axis of the grid.
#[track_caller]
pub fn num_programs(axis: usize) -> Tile<i32> {
    Tile::new(format!("tl.num_programs({axis})"))
}

/// The integers from 0 up to `length`, which is a power of two.
#[track_caller]
pub fn arange(length: impl Into<Const>) -> Tile<i32> {
    Tile::new(format!("tl.arange(0, {})", length.into().text()))
}

/// A tile with these lengths, each a power of two, and one value throughout.
#[track_caller]
pub fn full<T: Scalar>(
    lengths: impl IntoIterator<Item: Into<Const>>,
    value: impl Operand<T>,
) -> Tile<T> {
    Tile::new(format!("tl.full({}, {}, {})", tuple(lengths), value.typed_text(), T::type_text()))
}

impl<T: Scalar> From<T> for Tile<T> {
    /// A scalar.
    #[track_caller]
    fn from(value: T) -> Self {
        Self::new(value.text())
    }
}

impl<T: Item> Tile<T> {
    /// With a new axis of length 1 at this position: 1 makes a vector a column, and 0 a row.
    #[track_caller]
    pub fn expand_dims(self, axis: usize) -> Self {
        Self::new(format!("tl.expand_dims({}, {axis})", self.var))
    }

    /// Repeated along its axes of length 1.
    #[track_caller]
    pub fn broadcast_to(self, lengths: impl IntoIterator<Item: Into<Const>>) -> Self {
        Self::new(format!("tl.broadcast_to({}, {})", self.var, tuple(lengths)))
    }

    /// The same elements, in the same row-major order.
    #[track_caller]
    pub fn reshape(self, lengths: impl IntoIterator<Item: Into<Const>>) -> Self {
        Self::new(format!("tl.reshape({}, {})", self.var, tuple(lengths)))
    }

    /// With its axes in this order: `[1, 0]` transposes a matrix.
    #[track_caller]
    pub fn permute(self, axes: impl IntoIterator<Item = usize>) -> Self {
        Self::new(format!("tl.permute({}, {:?})", self.var, Vec::from_iter(axes)))
    }
}

fn tuple(items: impl IntoIterator<Item: Into<Const>>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.into().text())).join(", "))
}
