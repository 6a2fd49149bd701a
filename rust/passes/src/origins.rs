//! Which kernel parameters each pointer may have been derived from.

use tilecall_ir::{Kernel, Value};

/// A set of parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origins;

impl Origins {
    /// Whether the pointer may have been made from an integer, and so may point anywhere.
    pub fn is_unknown(&self) -> bool {
        true
    }

    /// Whether the two may share a parameter. An unknown origin meets every non-empty set.
    pub fn meets(&self, _other: &Self) -> bool {
        true
    }

    /// Whether the parameter at this position is in the set, or the origin is unknown.
    pub fn may_be(&self, _param: usize) -> bool {
        true
    }

    pub fn is_empty(&self) -> bool {
        false
    }

    /// Adds `other`'s parameters, and says whether any was new.
    pub fn merge(&mut self, _other: &Self) -> bool {
        false
    }
}

pub struct PointerOrigins(Origins);

impl PointerOrigins {
    pub fn new(_kernel: &Kernel) -> Self {
        Self(Origins)
    }

    pub fn of(&self, _pointer: Value) -> &Origins {
        &self.0
    }

    /// Everything that a store, an atomic or impure inline assembly may write through.
    pub fn written(&self) -> &Origins {
        &self.0
    }
}
