//! Bounds how far one launch's accesses are from the arguments that their pointers come from.

use std::ops::RangeInclusive;

use tilecall_ir::{Kernel, Op, Value};

use super::bounds::Bounds;
use super::formula::{Register, Registers, Translator};

/// A pointer, as a parameter and the offsets that are added to it, each with its unit in bytes.
struct Sum {
    param: usize,
    offsets: Vec<(Register, u32)>,
}

/// Whether each of these pointers is certain to stay within the bytes that `allowed` gives for its
/// parameter, counted from that parameter's address. Masks are not looked at.
pub fn stays_within(
    kernel: &Kernel,
    pointers: impl Iterator<Item = Value>,
    (grid, argument): ([u32; 3], impl Fn(usize) -> u64),
    allowed: impl Fn(usize) -> RangeInclusive<i128>,
) -> bool {
    let translator = Translator::knowing(kernel, |_| true);
    let sums = pointers.map(|pointer| sum(kernel, &translator, pointer));
    let Some(mut sums) = sums.collect::<Option<Vec<_>>>() else { return false };
    let offsets = sums.iter_mut().flat_map(|sum| &mut sum.offsets);
    let formula = translator.finish(offsets.map(|(register, _)| register).collect());
    let mut bounds = Registers::new();
    formula.evaluate(|input| Bounds::point(input.value(grid, &argument)), &mut bounds);
    sums.iter().all(|Sum { param, offsets }| {
        let total = |end: fn(Bounds) -> i64| {
            let bytes = |&(offset, unit): &(Register, u32)| {
                i128::from(end(bounds[offset as usize])) * i128::from(unit)
            };
            offsets.iter().map(bytes).sum::<i128>()
        };
        [total(|it| it.low), total(|it| it.high)].iter().all(|it| allowed(*param).contains(it))
    })
}

fn sum(kernel: &Kernel, translator: &Translator, mut pointer: Value) -> Option<Sum> {
    let mut offsets = Vec::new();
    while let Some(inst) = kernel.producer(pointer) {
        let unit = kernel.ty(pointer).element.pointee()?.bytes();
        pointer = match inst.op {
            Op::AddPtr => {
                offsets.push((translator.register(inst.offset().offset)?, unit));
                inst.offset().pointer
            }
            Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Hint(..) | Op::Bitcast => {
                inst.operand()
            }
            _ => return None,
        };
    }
    Some(Sum { param: kernel.params().iter().position(|it| it.value == pointer)?, offsets })
}
