//! What is known about the integers, bools and pointers of a kernel, along each axis.

use std::ops::RangeInclusive;

use tilecall_ir::{Kernel, LaunchFacts, Value};

/// Runs start at multiples of their length. Every figure is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisFacts {
    /// Runs of this length count up by one (one element, for pointers), modulo the type's width.
    pub contiguity: u32,
    /// The first value of each such run is a multiple of this (in bytes, for pointers).
    pub divisibility: u64,
    /// Runs of this length hold one value. This is known for floats too.
    pub constancy: u32,
}

pub struct IndexAnalysis;

impl IndexAnalysis {
    pub fn new(_kernel: &Kernel, _facts: &LaunchFacts) -> Self {
        Self
    }

    /// A scalar has one axis, of length 1.
    pub fn axis(&self, _value: Value, _axis: usize) -> AxisFacts {
        AxisFacts { contiguity: 1, divisibility: 1, constancy: 1 }
    }

    /// Bounds on every element of an integer or bool.
    pub fn range(&self, _value: Value) -> RangeInclusive<i128> {
        i128::MIN..=i128::MAX
    }
}
