//! Proves that two accesses give every address that they share to the same thread, so that they
//! need no barrier between them.
//!
//! In `p + start + arange(0, 512)` on 128 threads, bits 2 to 8 of an element's distance from `p` are
//! its thread's id. That holds for every `start` that is a multiple of 512, and so in all iterations
//! of a loop. In general an address is a sum of scalars, a constant and one step for each index bit.
//! The thread can be read from it if, below the *period* that the threads' steps span,
//! - the steps are different powers of two, so that adding them carries nothing; and
//! - the scalars are defined outside all loops, so that each has one value in a program.

use std::collections::BTreeMap;

use tilecall_ir::{BinaryOp, Inst, Op, Value};
use tilecall_passes::{bits_of, operand_map};

use super::Analyses;
use crate::layout::{BitMatrix, Layout, each_bit};

/// Sums are right modulo 2 to this power, wherever an integer of 32 bits has wrapped.
const EXACT_BITS: u32 = 32;
/// Addresses are walked as trees, so a contrived one must not take long.
const MOST_TERMS: usize = 128;

/// A rule from addresses to threads. Everything is in bytes, and modulo the period.
#[derive(PartialEq, Eq)]
pub struct Owners {
    /// With `offset`, what to take off an address first: each scalar and its factor.
    scalars: BTreeMap<Value, u64>,
    offset: u64,
    /// The bit of what is left that gives each bit of the thread id.
    threads: Vec<u64>,
}

#[derive(Default)]
struct Sum {
    scalars: BTreeMap<Value, u64>,
    constant: u64,
    /// For each index bit.
    steps: Vec<u64>,
}

impl Owners {
    pub fn new(cx: &Analyses, inst: Inst, layout: &Layout) -> Option<Self> {
        let sum = Sum::new(cx, cx.kernel[inst].access().pointer)?;
        let step = |bit: u32| Some(sum.steps[bit.checked_ilog2()? as usize] % (1 << EXACT_BITS));
        let threads: Vec<u64> =
            layout.threads.iter().map(|&bit| step(bit)).collect::<Option<_>>()?;
        threads.iter().all(|step| step.is_power_of_two()).then_some(())?;
        let period = 2 * threads.iter().max()?;

        let mut steps = sum.steps.iter().map(|step| step % period).filter(|&step| step != 0);
        let taken = steps.try_fold(0, |taken, step| {
            (step.is_power_of_two() && taken & step == 0).then_some(taken | step)
        })?;
        // A constant that has none of the steps' bits carries nothing into them either.
        let offset = if sum.constant & taken == 0 { 0 } else { sum.constant % period };

        let mut scalars = sum.scalars;
        scalars.retain(|&scalar, factor| {
            *factor %= period;
            !(*factor * cx.index.axis(scalar, 0).divisibility).is_multiple_of(period)
        });
        let is_steady = |&scalar: &Value| {
            cx.structure.loops_around(cx.structure.defining_block(cx.kernel, scalar)).is_empty()
        };
        scalars.keys().all(is_steady).then_some(Self { scalars, offset, threads })
    }
}

impl Sum {
    fn new(cx: &Analyses, pointer: Value) -> Option<Self> {
        let (kernel, bits) = (cx.kernel, bits_of(cx.kernel, pointer));
        let mut sum = Self { steps: vec![0; bits as usize], ..Self::default() };
        // Each term's map leads from the pointer's index to its own.
        let mut pending = vec![(pointer, 1u64, BitMatrix::identity(bits))];
        for _ in 0..MOST_TERMS {
            let Some((value, factor, map)) = pending.pop() else { return Some(sum) };
            let times = |by: u64| factor.wrapping_mul(by);
            let is_exact = |value: Value| {
                let dtype = kernel.ty(value).element.storage();
                dtype.is_int() && dtype.bits() >= EXACT_BITS
            };
            let inst = kernel.producer(value).filter(|_| is_exact(value));
            match inst.map(|inst| (&inst.op, &inst.args[..])) {
                Some((&Op::Const(bits), _)) => sum.add(times(bits)),
                Some((&Op::Arange { start }, _)) => {
                    sum.add(times(start as u64));
                    for (step, bit) in sum.steps.iter_mut().zip(each_bit((1 << bits) - 1)) {
                        *step = step.wrapping_add(times(map.apply(bit).into()));
                    }
                }
                Some((Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Hint(..), &[x])) => {
                    pending.push((x, factor, map.then(&operand_map(kernel, inst?)?)));
                }
                Some((Op::Cast(_), &[x])) if is_exact(x) => pending.push((x, factor, map)),
                Some((Op::AddPtr, &[base, offset])) if is_exact(offset) => {
                    let bytes = kernel.ty(value).element.pointee()?.bytes();
                    pending.extend([(base, factor, map), (offset, times(bytes.into()), map)]);
                }
                Some((Op::Binary(BinaryOp::Add), &[a, b])) => {
                    pending.extend([(a, factor, map), (b, factor, map)]);
                }
                Some((Op::Binary(BinaryOp::Sub), &[a, b])) => {
                    pending.extend([(a, factor, map), (b, factor.wrapping_neg(), map)]);
                }
                Some((Op::Binary(BinaryOp::Mul), &[x, by] | &[by, x]))
                    if let Some(by) = kernel.constant(by) =>
                {
                    pending.push((x, times(by), map));
                }
                _ if bits_of(kernel, value) == 0 => {
                    let known = sum.scalars.entry(value).or_default();
                    *known = known.wrapping_add(factor);
                }
                _ => return None,
            }
        }
        None
    }

    fn add(&mut self, constant: u64) {
        self.constant = self.constant.wrapping_add(constant);
    }
}
