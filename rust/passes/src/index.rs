//! What is known about the integers, bools and pointers of a kernel, along each axis.
//!
//! Every axis has a power-of-two length, so an element's position is a string of bits. The analysis
//! records the low bits of the first element, and for each position bit the low bits of its *step*:
//! how much the value changes when that bit goes from 0 to 1, whatever the others are. In
//! `pid * 8 + arange(0, 8)` the first element is a multiple of 8 and the steps are 1, 2 and 4.
//!
//! Contiguity, divisibility and constancy are read off the steps. Tracking those three directly
//! needs a rule for each mix of run lengths and axes; steps simply add, and reshaping keeps them.
//! An interval beside them says when nothing wraps and when a dividend is not negative.
//!
//! Hints are often false in published kernels, where Triton makes no use of them. So every figure
//! here is proven, but for [`IndexAnalysis::aligned_run`], which a second solution with the hints
//! may raise.
//!
//! Nothing is claimed about what depends on an unspecified value, such as a quotient by zero.

mod arithmetic;
mod congruence;
mod fact;
mod interval;
mod promises;
mod solver;

use std::ops::{Range, RangeInclusive};

pub(crate) use arithmetic::evaluate;
pub(crate) use congruence::Congruence;
use fact::{Fact, axis_bits};
pub(crate) use promises::has_promises;
pub(crate) use solver::Ranges;
use tilecall_ir::{Element, Kernel, LaunchFacts, Type, Value};

/// Divisibility is reported up to this power of two, which stands for zero too.
const MAX_DIVISIBILITY_BITS: u32 = 30;
/// No GPU has a wider access, so under Triton no hint has an effect beyond this many bytes.
pub(crate) const WIDEST_ACCESS: u32 = 16;

/// Runs start at multiples of their length. Every figure is a power of two, and holds at every
/// position on the other axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisFacts {
    /// Runs of this length count up by one (one element, for pointers), modulo the type's width.
    pub contiguity: u32,
    /// The first value of each such run is a multiple of this (in bytes, for pointers). Only a
    /// pointer made from an integer or from a narrower pointer can have less than its element size.
    pub divisibility: u64,
    /// Runs of this length hold one value. This is known for floats too.
    pub constancy: u32,
}

pub struct IndexAnalysis {
    /// `None` for values that no block reaches.
    values: Vec<Option<(Type, Fact)>>,
    /// What would hold if the hints were true.
    promised: Option<Box<Self>>,
}

impl IndexAnalysis {
    /// `kernel` should be simplified, which removes the hints that must not count.
    pub fn new(kernel: &Kernel, facts: &LaunchFacts) -> Self {
        let promised = has_promises(kernel).then(|| Self::solve(kernel, facts, true).into());
        Self { promised, ..Self::without_hints(kernel, facts) }
    }

    /// Quicker, for a user that makes no vector accesses on trust.
    pub fn without_hints(kernel: &Kernel, facts: &LaunchFacts) -> Self {
        Self::solve(kernel, facts, false)
    }

    fn solve(kernel: &Kernel, facts: &LaunchFacts, trusts_hints: bool) -> Self {
        let values = solver::solve(kernel, facts, trusts_hints).into_iter().map(|entry| {
            entry.map(|(value, fact): (Value, Fact)| (kernel.ty(value).clone(), fact))
        });
        Self { values: values.collect(), promised: None }
    }

    /// A scalar has one axis, of length 1.
    pub fn axis(&self, value: Value, axis: usize) -> AxisFacts {
        let Some((ty, fact)) = &self.values[value.index()] else {
            return AxisFacts { contiguity: 1, divisibility: 1, constancy: 1 };
        };
        let run = contiguous_bits(ty, fact, axis, |step, unit| step == Congruence::exact(unit));
        let zeros = match ty.element.storage().is_float() {
            true => 0,
            false => fact.elements_where(|bit| !run.contains(&bit)).zeros(),
        };
        let constant = axis_bits(&ty.shape, axis).take_while(|&bit| fact.is_constant_along(bit));
        AxisFacts {
            contiguity: 1 << run.len(),
            divisibility: 1 << zeros.min(MAX_DIVISIBILITY_BITS),
            constancy: 1 << constant.count(),
        }
    }

    /// The longest vector access: aligned runs of this many pointers are contiguous, and start at a
    /// multiple of their size in bytes. At least 1.
    ///
    /// It may rest on a hint, and so exceed the contiguity. Each vector must then start at its own
    /// first pointer: nothing may be inferred about the distance between two vectors.
    pub fn aligned_run(&self, pointer: Value, axis: usize) -> u32 {
        let Some((ty, _)) = &self.values[pointer.index()] else { return 1 };
        let facts = self.axis(pointer, axis);
        let proven = ((facts.divisibility / unit(ty.element)) as u32).clamp(1, facts.contiguity);
        let promised = self.promised.as_ref().map_or(1, |it| it.aligned_run(pointer, axis));
        proven.max(promised.min(WIDEST_ACCESS / unit(ty.element) as u32))
    }

    /// What a step from an even position along an axis adds, if that is a constant. Pointers count
    /// bytes.
    pub fn step(&self, value: Value, axis: usize) -> Option<i64> {
        let (ty, fact) = self.values[value.index()].as_ref()?;
        fact.steps[axis_bits(&ty.shape, axis).next()?].as_exact()
    }

    /// What setting each bit of an element's index adds, if all of those are constants.
    pub fn steps(&self, value: Value) -> Option<Vec<i64>> {
        self.values[value.index()].as_ref()?.1.steps.iter().map(|step| step.as_exact()).collect()
    }

    /// What setting this bit of an element's index adds, if that is a constant.
    pub fn step_of_bit(&self, value: Value, position: u32) -> Option<i64> {
        self.values[value.index()].as_ref()?.1.steps.get(position as usize)?.as_exact()
    }

    /// A power of two that divides every integer at an even position along an axis.
    pub fn divisibility_at_even(&self, value: Value, axis: usize) -> u64 {
        let Some((ty, fact)) = &self.values[value.index()] else { return 1 };
        let odd = axis_bits(&ty.shape, axis).next();
        1 << fact.elements_where(|bit| Some(bit) != odd).zeros().min(MAX_DIVISIBILITY_BITS)
    }

    /// Whether the steps prove that no two elements are equal.
    pub fn is_distinct(&self, value: Value) -> bool {
        let Some((_, fact)) = &self.values[value.index()] else { return false };
        let steps = fact.steps.iter().map(|step| u32::try_from(step.as_exact()?).ok());
        let Some(mut steps) = steps.collect::<Option<Vec<u32>>>() else { return false };
        steps.sort_unstable();
        // Each must reach past all the smaller ones together, and all must stay short of a wrap.
        let reach = (steps.into_iter().map(u64::from))
            .try_fold(0, |reach, step| (step > reach).then_some(reach + step));
        reach.is_some_and(|reach| reach <= fact.dtype.mask())
    }

    /// Whether any two elements differ by exactly the steps between them, with no wrap-around.
    pub fn never_wraps(&self, value: Value) -> bool {
        self.values[value.index()].as_ref().is_some_and(|(_, fact)| {
            fact.is_narrow() || (0..fact.steps.len()).all(fact.stays_in_block(u32::MAX))
        })
    }

    /// Bounds on every element of an integer or bool.
    pub fn range(&self, value: Value) -> RangeInclusive<i128> {
        match &self.values[value.index()] {
            Some((_, fact)) => fact.range.low..=fact.range.high,
            None => i128::MIN..=i128::MAX,
        }
    }
}

/// What counting up by one adds.
fn unit(element: Element) -> u64 {
    element.pointee().map_or(1, |dtype| dtype.bytes().into())
}

/// The low bits of an axis whose steps `match` 1, 2, 4, ... units.
fn contiguous_bits(
    ty: &Type,
    fact: &Fact,
    axis: usize,
    matches: impl Fn(Congruence, u64) -> bool,
) -> Range<usize> {
    let bits = axis_bits(&ty.shape, axis);
    let counts = |&bit: &usize| matches(fact.steps[bit], unit(ty.element) << (bit - bits.start));
    let length = if fact.dtype.is_int() { bits.clone().take_while(counts).count() } else { 0 };
    bits.start..bits.start + length
}
