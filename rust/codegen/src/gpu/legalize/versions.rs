//! Versions the code that follows a loaded pointer, offset or stride, on its alignment.
//!
//! No launch can tell that `tl.load(table + i)` is a multiple of 16, so what it addresses would move an
//! element at a time, with no pipeline. Yet it nearly always is one. So the program tests it:
//!
//! ```text
//! if loaded % 16 == 0: the rest of the block, with `loaded & -16`, which the index analysis understands
//! else:                the rest of the block, as it was
//! ```
//!
//! The second version has no sites, so remarks are about the first.

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{
    BinaryOp, Block, Builder, Comparison, Definition, Inst, Kernel, LaunchFacts, Op, Value, Values,
};
use tilecall_passes::{
    IndexAnalysis, Structure, UnitSteps, bits_of, has_inner_loop, hoist_invariants, producers,
    remove_dead, with_nested,
};

use super::insert_before;
use crate::gpu::remarks::Cause;
use crate::gpu::select::plan::Access;
use crate::layout::{LANE_BITS, VECTOR_BYTES};
use crate::{GpuOptions, Optimisation};

/// Each test copies the rest of its block.
const MOST_TESTS: usize = 2;
/// Each takes a few runs of the index analysis.
const MOST_SCALARS: usize = 8;
/// An access must give each thread this much, or it gains too little to pay for a version.
const LEAST_BYTES: u32 = 8;

/// A loaded scalar, and the power of two that is to divide it.
type Multiple = (Value, u64);

/// The kernel with its versions, if it gains by any.
pub fn version_on_alignment(
    kernel: &Kernel,
    facts: &LaunchFacts,
    options: &GpuOptions,
) -> Option<Kernel> {
    (!options.disabled.contains(Optimisation::Versions)).then_some(())?;
    let mut versioned: Option<Kernel> = None;
    for _ in 0..=MOST_TESTS {
        let kernel = versioned.as_ref().unwrap_or(kernel);
        let Some(test) = Test::new(kernel, facts, options) else {
            return versioned.map(|kernel| remove_dead(&hoist_invariants(kernel)));
        };
        versioned = Some(test.apply(kernel.clone()));
    }
    // The accesses that are left would keep the others in their narrow layout.
    None
}

struct Test {
    multiples: Vec<Multiple>,
    block: Block,
    /// The position in the block at which the versions start.
    start: usize,
}

impl Test {
    fn new(kernel: &Kernel, facts: &LaunchFacts, options: &GpuOptions) -> Option<Self> {
        let insts = kernel.walk(Kernel::BODY);
        let is_large = |inst: Inst| {
            let pointer = kernel[inst].access().pointer;
            let bytes = kernel.ty(pointer).element.pointee().map_or(8, |dtype| dtype.bytes());
            bytes << bits_of(kernel, pointer) >= (LEAST_BYTES * options.num_warps) << LANE_BITS
        };
        let has_site = |inst: &Inst| kernel[*inst].span.is_some();
        let accesses = insts.iter().copied().filter(|&it| kernel[it].as_access().is_some());
        let mut accesses = Vec::from_iter(accesses.filter(has_site).filter(|&it| is_large(it)));
        accesses.retain(|&access| !loaded_terms(kernel, &[access]).is_empty());
        accesses.first()?;
        let analyse = |accesses: &[Inst], multiples: &[Multiple]| {
            let kernel = &assuming(kernel, multiples);
            let (index, steps) = (IndexAnalysis::new(kernel, facts), UnitSteps::new(kernel));
            let known =
                |&it: &Inst| Access::new(kernel, &index, &steps, &kernel[it], options.disabled);
            Vec::from_iter(accesses.iter().map(known))
        };
        let widths = |accesses: &[Inst], multiples: &[Multiple]| {
            Vec::from_iter(analyse(accesses, multiples).iter().map(Access::copied_bytes))
        };
        let plain: FxHashMap<Inst, Access> =
            accesses.iter().copied().zip(analyse(&accesses, &[])).collect();
        accesses.retain(|access| plain[access].narrowness == Cause::NotAligned);

        let scalars = loaded_terms(kernel, &accesses);
        let loads = insts.iter().flat_map(|&inst| kernel[inst].results.iter().copied());
        let loads = loads.filter(|value| scalars.contains(value)).take(MOST_SCALARS);
        let mut multiples = Vec::from_iter(loads.map(|value| (value, VECTOR_BYTES.into())));
        multiples.first()?;
        let gaining = |accesses: &mut Vec<Inst>, multiples: &[Multiple]| {
            let mut widths = widths(accesses, multiples).into_iter();
            accesses.retain(|access| widths.next() > Some(plain[access].copied_bytes()));
        };
        gaining(&mut accesses, &multiples);

        // What is loaded after the first of these accesses is left to the next test.
        let (structure, first) = (Structure::new(kernel), *accesses.first()?);
        multiples.retain(|&(value, _)| place(kernel, &structure, value, first).is_some());
        gaining(&mut accesses, &multiples);
        (accesses.first() == Some(&first)).then_some(())?;
        let best = widths(&accesses, &multiples);
        for at in 0..multiples.len() {
            let suffices = |divisor: u64| {
                let mut weaker = multiples.clone();
                weaker[at].1 = divisor;
                widths(&accesses, &weaker) == best
            };
            multiples[at].1 =
                [1, 4, 8].into_iter().find(|&it| suffices(it)).unwrap_or(multiples[at].1);
        }
        multiples.retain(|&(_, divisor)| divisor > 1);

        let (block, start) = place(kernel, &structure, multiples.last()?.0, first)?;
        (!trusts_more_hints(kernel, facts, &multiples)).then_some(())?;
        // A branch in an innermost loop would keep its loads from being fetched ahead.
        let innermost = structure.loops_around(block).last();
        innermost.is_none_or(|&looped| has_inner_loop(kernel, looped)).then_some(())?;
        Some(Self { multiples, block, start })
    }

    fn apply(&self, kernel: Kernel) -> Kernel {
        let mut b = Builder::new(kernel);
        let rest = b.kernel[self.block].insts.split_off(self.start);
        (b.block, b.span) = (self.block, b.kernel[rest[0]].span);
        let made = |value: &Value| rest.iter().any(|&it| b.kernel[it].results.contains(value));
        let yields: Values = b.kernel[self.block].yields.iter().copied().filter(made).collect();

        let (mut copies, mut holds) = (FxHashMap::default(), Vec::new());
        for &multiple in &self.multiples {
            let rounded = round_down(&mut b, multiple);
            holds.push(b.compare(Comparison::Eq, rounded, multiple.0));
            copies.insert(multiple.0, rounded);
        }
        let holds = holds.into_iter().reduce(|all, one| b.binary(BinaryOp::And, all, one));
        let earlier = addressing(&b.kernel, &rest);
        let aligned = b.nested(&[], |b, _| {
            for inst in earlier {
                if b.kernel[inst].args.iter().any(|arg| copies.contains_key(arg)) {
                    copy(b, inst, &mut copies);
                }
            }
            rest.iter().for_each(|&inst| copy(b, inst, &mut copies));
            yields.iter().map(|value| copies[value]).collect()
        });
        let other = b.kernel.add_block();
        (b.kernel[other].insts, b.kernel[other].yields) = (rest, yields.clone());
        for inst in b.kernel.walk(other) {
            let data = &mut b.kernel[inst];
            data.span = data.span.filter(|_| matches!(data.op, Op::Assert(_) | Op::Print { .. }));
        }
        let types = Vec::from_iter(yields.iter().map(|&value| b.ty(value).clone()));
        let results = b.inst(Op::If, holds.as_slice(), &[aligned, other], &types);
        for value in &mut b.kernel[self.block].yields {
            *value = yields.iter().position(|it| it == value).map_or(*value, |at| results[at]);
        }
        b.kernel
    }
}

/// The loaded scalars that are terms or strides of the accesses' addresses. One that a parameter or a
/// constant multiplies is an index, and has no reason to be aligned.
fn loaded_terms(kernel: &Kernel, accesses: &[Inst]) -> FxHashSet<Value> {
    let is_fixed = |mut value: Value| loop {
        match kernel.producer(value) {
            Some(inst) if matches!(inst.op, Op::Cast(_) | Op::Broadcast) => value = inst.operand(),
            Some(inst) => break matches!(inst.op, Op::Const(_)),
            None => break matches!(kernel.definition(value), Definition::Param(Kernel::BODY, _)),
        }
    };
    let adds = |inst: Inst| match kernel[inst].op {
        Op::Binary(BinaryOp::Mul) => !kernel[inst].sides().into_iter().any(is_fixed),
        Op::Binary(op) => matches!(op, BinaryOp::Add | BinaryOp::Sub),
        Op::AddPtr | Op::Cast(_) | Op::Bitcast | Op::Hint(..) => true,
        Op::Broadcast | Op::Reshape | Op::Permute(_) => true,
        _ => false,
    };
    let terms = producers(kernel, accesses.iter().map(|&it| kernel[it].access().pointer), adds);
    let is_load = |inst: &Inst| matches!(kernel[*inst].op, Op::Load(hints) if !hints.volatile);
    let is_wide_scalar = |value: &Value| {
        let ty = kernel.ty(*value);
        ty.is_scalar() && ty.element.number().is_some_and(|it| it.is_int() && it.bits() >= 32)
    };
    terms.into_iter().filter(is_load).map(|it| kernel[it].result()).filter(is_wide_scalar).collect()
}

/// Whether an access would grow on the strength of a hint. Under Triton it is never widened, so the
/// author has had no cause to make the hint true.
fn trusts_more_hints(kernel: &Kernel, facts: &LaunchFacts, multiples: &[Multiple]) -> bool {
    let aligned = &assuming(kernel, multiples);
    let [before, after] = [kernel, aligned].map(|kernel| IndexAnalysis::new(kernel, facts));
    let proven = IndexAnalysis::without_hints(aligned, facts);
    let accesses = kernel.walk(Kernel::BODY).into_iter().filter_map(|it| kernel[it].as_access());
    accesses.map(|access| access.pointer).any(|pointer| {
        (0..kernel.ty(pointer).rank()).any(|axis| {
            let run = |index: &IndexAnalysis| index.aligned_run(pointer, axis);
            run(&after) > run(&before).max(run(&proven))
        })
    })
}

/// The block that defines `value`, and the later position in it that holds `inst`, if one does.
fn place(
    kernel: &Kernel,
    structure: &Structure,
    value: Value,
    inst: Inst,
) -> Option<(Block, usize)> {
    let block = structure.defining_block(kernel, value);
    let insts = &kernel[block].insts;
    let defined = insts.iter().position(|&it| kernel[it].results.contains(&value))?;
    let holds = |&at: &usize| with_nested(kernel, insts[at]).any(|it| it == inst);
    Some((block, (defined + 1..insts.len()).find(holds)?))
}

fn round_down(b: &mut Builder, (value, divisor): Multiple) -> Value {
    let mask = b.constant(b.ty(value).element.storage(), divisor.wrapping_neg());
    b.binary(BinaryOp::And, value, mask)
}

/// The kernel as it would be if the multiples held. Its instructions keep their numbers.
fn assuming(kernel: &Kernel, multiples: &[Multiple]) -> Kernel {
    let (mut b, structure) = (Builder::new(kernel.clone()), Structure::new(kernel));
    for &(value, divisor) in multiples {
        let Definition::Result(load, _) = kernel.definition(value) else { continue };
        insert_before(&mut b, structure.block_of(load), load, |b| {
            let loaded = b.value(kernel[load].op.clone(), &kernel[load].args, b.ty(value).clone());
            let rounded = round_down(b, (loaded, divisor));
            let data = &mut b.kernel[load];
            (data.op, data.args) = (Op::Binary(BinaryOp::And), [rounded, rounded][..].into());
        });
    }
    b.kernel
}

/// The arithmetic on integers and pointers that `rest` takes from before it, in order. `rest` must be
/// in no block.
fn addressing(kernel: &Kernel, rest: &[Inst]) -> Vec<Inst> {
    let is_index = |inst: Inst| {
        let data = &kernel[inst];
        (data.op.is_pure() && data.blocks.is_empty() && data.as_dot().is_none())
            && data.results.iter().all(|&it| !kernel.ty(it).element.storage().is_float())
    };
    let needed = producers(kernel, rest.iter().flat_map(|&inst| kernel.uses(inst)), is_index);
    let insts = kernel.walk(Kernel::BODY).into_iter();
    insts.filter(|&inst| needed.contains(&inst) && is_index(inst)).collect()
}

/// Appends a copy of `inst` that uses the `copies` of values, and adds its results to those.
fn copy(b: &mut Builder, inst: Inst, copies: &mut FxHashMap<Value, Value>) {
    let data = b.kernel[inst].clone();
    let types = |b: &Builder, all: &[Value]| Vec::from_iter(all.iter().map(|&it| b.ty(it).clone()));
    let copied = |all: &[Value], copies: &FxHashMap<Value, Value>| -> Values {
        all.iter().map(|value| *copies.get(value).unwrap_or(value)).collect()
    };
    let mut blocks = Vec::new();
    for &block in &data.blocks {
        let block = b.kernel[block].clone();
        blocks.push(b.nested(&types(b, &block.params), |b, params| {
            copies.extend(block.params.iter().copied().zip(params.iter().copied()));
            block.insts.iter().for_each(|&inner| copy(b, inner, copies));
            copied(&block.yields, copies)
        }));
    }
    b.span = data.span;
    let results = b.inst(data.op, &copied(&data.args, copies), &blocks, &types(b, &data.results));
    copies.extend(data.results.iter().copied().zip(results));
}
