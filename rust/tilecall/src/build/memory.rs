//! Loads, stores and atomics.

use super::{Operand, Ptr, Scalar, Tile, trace};
use crate::Element;

impl<T: Scalar> Tile<Ptr<T>> {
    /// Reads each address.
    #[track_caller]
    pub fn load(self) -> Tile<T> {
        Tile::new(format!("tl.load({})", self.var))
    }

    /// Reads where `mask` is true, and gives `otherwise` elsewhere.
    #[track_caller]
    pub fn load_if(self, mask: Tile<bool>, otherwise: impl Operand<T>) -> Tile<T> {
        Tile::new(format!("tl.load({}, {}, {})", self.var, mask.var, otherwise.typed_text()))
    }

    /// Writes each address.
    #[track_caller]
    pub fn store(self, value: impl Operand<T>) {
        trace::statement(format!("tl.store({}, {})", self.var, value.typed_text()));
    }

    /// Writes where `mask` is true.
    #[track_caller]
    pub fn store_if(self, mask: Tile<bool>, value: impl Operand<T>) {
        trace::statement(format!("tl.store({}, {}, {})", self.var, value.typed_text(), mask.var));
    }
}

impl<T: Element> Tile<Ptr<T>> {
    /// Adds to each address atomically, and gives what was there.
    #[track_caller]
    pub fn atomic_add(self, value: impl Operand<T>) -> Tile<T> {
        Tile::new(format!("tl.atomic_add({}, {})", self.var, value.typed_text()))
    }

    /// As [`Self::atomic_add`], where `mask` is true.
    #[track_caller]
    pub fn atomic_add_if(self, mask: Tile<bool>, value: impl Operand<T>) -> Tile<T> {
        Tile::new(format!("tl.atomic_add({}, {}, {})", self.var, value.typed_text(), mask.var))
    }
}
