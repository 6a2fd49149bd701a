//! Works around two faults of `ptxas` up to CUDA 13.0, which give wrong results with no notice.
//!
//! It copies the register operands of alike `wgmma`s into the same registers. If one operand is the
//! same in every iteration, it then moves that copy out of the loop, and the other dot overwrites
//! it. A whole tile from before the loop is read from shared memory anyway. Any other operand of
//! which a part might not change is *stirred*: combined with a zero that `ptxas` cannot foresee.
//!
//! And if it finds late that a `wgmma` never runs, it drops the accumulator's first values too. So
//! the conditions around one are *veiled*, in a way that costs nothing in a loop.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Inst, Kernel, Op, Value};

use super::structure::with_nested;
use super::views::operand_map;
use super::{Analyses, Dot, Fetched, Unit};

/// The dots whose `a` must be stirred.
pub fn stirred(cx: &Analyses, dots: &FxHashMap<Inst, Dot>, fetched: &Fetched) -> FxHashSet<Inst> {
    let in_registers = |(_, dot): &(&Inst, &Dot)| dot.unit == Unit::Wgmma { a_is_shared: false };
    let loops = |inst: Inst| cx.structure.loops_around(cx.structure.block_of(inst));
    let in_loops: Vec<Inst> = (dots.iter().filter(in_registers).map(|(&inst, _)| inst))
        .filter(|&inst| !loops(inst).is_empty())
        .collect();
    if in_loops.len() < 2 {
        return FxHashSet::default();
    }
    let (kernel, changing) = (cx.kernel, changing(cx, fetched));
    let might_stay = |&dot: &Inst| changing.get(&kernel[dot].args[0]) != Some(&loops(dot).len());
    in_loops.into_iter().filter(might_stay).collect()
}

/// The branches and loops whose conditions must be veiled.
pub fn veiled(cx: &Analyses, dots: &FxHashMap<Inst, Dot>) -> FxHashSet<Inst> {
    let is_wgmma = |inst: Inst| dots.get(&inst).is_some_and(Dot::is_wgmma);
    let all = cx.kernel.walk(Kernel::BODY).into_iter();
    all.filter(|&inst| with_nested(cx.kernel, inst).skip(1).any(is_wgmma)).collect()
}

/// The values of which every element comes from a load or a dot, with how many loops that is in.
fn changing(cx: &Analyses, fetched: &Fetched) -> FxHashMap<Value, usize> {
    use BinaryOp::{Add, And, Div, Mul, Sub};
    let (kernel, mut depths) = (cx.kernel, FxHashMap::default());
    for inst in kernel.walk(Kernel::BODY) {
        let data = &kernel[inst];
        let Some(&result) = data.results.first() else { continue };
        let of = |value: &Value| depths.get(value).copied().unwrap_or(0);
        let is_float = kernel.ty(result).element.storage().is_float();
        let here = cx.structure.loops_around(cx.structure.block_of(inst)).len();
        let depth = match data.op {
            Op::Dot(_) => here,
            Op::Load(_) if fetched.contains_key(&result) => here,
            Op::Load(_) if kernel.constant(data.args[1]) == Some(1) => here,
            // Dropping a float's last bits, as for `tf32`, leaves others that change.
            Op::Binary(And)
                if kernel.constant(data.args[1]).is_some_and(|kept| kept >> 16 == 0xffff)
                    && kernel.producer(data.args[0]).is_some_and(|cast| cast.op == Op::Bitcast) =>
            {
                of(&data.args[0])
            }
            Op::Binary(Add | Sub | Mul | Div) | Op::Fma if is_float => {
                data.args.iter().map(of).max().unwrap_or(0)
            }
            Op::Unary(_) | Op::Cast(_) | Op::Bitcast => of(&data.args[0]),
            _ if operand_map(kernel, data).is_some() => data.args.iter().map(of).min().unwrap_or(0),
            _ => continue,
        };
        depths.insert(result, depth);
    }
    depths
}
