//! The interpreter judges the analysis and the simplifier on random kernels.

use std::cell::Cell;

use fastrand::Rng;
use tilecall_interp::{Argument, Hooks};
use tilecall_ir::{ArgFacts, BinaryOp, Kernel, LaunchFacts, Op, Value, verify};
use tilecall_passes::{IndexAnalysis, simplify};

use crate::generate;

/// `TILECALL_SEEDS` asks for a longer run.
fn seeds() -> u64 {
    std::env::var("TILECALL_SEEDS").map_or(3000, |count| count.parse().expect("a count"))
}

fn launch(kernel: &Kernel, random: &mut Rng) -> (Vec<u64>, LaunchFacts) {
    let (mut values, mut args) = (Vec::new(), Vec::new());
    for element in kernel.params().iter().map(|param| kernel.ty(param.value).element) {
        let scale = if element.pointee().is_some() { 4 } else { 1 };
        let bits = generate::number(random).wrapping_mul(scale) & element.storage().mask();
        values.push(bits);
        args.push(if random.usize(..5) == 0 {
            ArgFacts::default()
        } else {
            ArgFacts::of(element, bits)
        });
    }
    (values, LaunchFacts { args, grid_limit: 1 << 16, disjoint: false, proven: 0 })
}

fn check_claims(kernel: &Kernel, analysis: &IndexAnalysis, value: Value, elements: &[u64]) -> bool {
    let ty = kernel.ty(value);
    let dtype = ty.element.storage();
    let unit = u64::from(ty.element.pointee().map_or(1, |pointee| pointee.bytes()));
    let in_range = elements.iter().all(|&x| analysis.range(value).contains(&dtype.int_value(x)));
    let axis_holds = |axis: usize| {
        let (facts, vector) = (analysis.axis(value, axis), analysis.aligned_run(value, axis));
        let stride: usize = ty.shape.iter().skip(axis + 1).map(|&length| length as usize).product();
        let length = ty.shape.get(axis).map_or(1, |&length| length as usize);
        elements.iter().enumerate().all(|(at, &x)| {
            let run = |run: u32| {
                let place = at / stride % length % run as usize;
                (elements[at - place * stride], place as u64)
            };
            let (first, place) = run(facts.contiguity);
            x == first.wrapping_add(place * unit) & dtype.mask()
                && first % facts.divisibility == 0
                && x == run(facts.constancy).0
                && (vector == 1 || run(vector).0 % (u64::from(vector) * unit) == 0)
        })
    };
    in_range && (0..ty.rank().max(1)).all(axis_holds)
}

/// What the kernel prints, with every claim checked, unless it meets an unspecified quotient.
fn run(kernel: &Kernel, values: &[u64], facts: &LaunchFacts, seed: u64) -> Option<Vec<String>> {
    let analysis = IndexAnalysis::new(kernel, facts);
    let (mut lines, unspecified) = (Vec::new(), Cell::new(false));
    let mut latest = vec![Vec::new(); kernel.value_count()];
    let mut observe = |value: Value, elements: &[u64]| {
        latest[value.index()] = elements.to_vec();
        if let Some(inst) = kernel.producer(value)
            && matches!(inst.op, Op::Binary(BinaryOp::Div | BinaryOp::Rem))
        {
            let dtype = kernel.ty(value).element.storage();
            let overflows = |a, b| dtype.int_value(b) == -1 && a == 1 << (dtype.bits() - 1);
            let mut pairs = latest[inst.args[0].index()].iter().zip(&latest[inst.args[1].index()]);
            unspecified.set(unspecified.get() || pairs.any(|(&a, &b)| b == 0 || overflows(a, b)));
        }
        assert!(
            unspecified.get() || check_claims(kernel, &analysis, value, elements),
            "seed {seed}: {:?} gave {elements:x?} with {values:x?}\n{kernel}",
            kernel.producer(value),
        );
    };
    let hooks = Hooks {
        cancelled: Some(&mut || unspecified.get()),
        print: Some(&mut |line| lines.push(line.to_owned())),
        observe: Some(&mut observe),
    };
    let args: Vec<Argument> = values.iter().map(|&bits| Argument::Scalar(bits)).collect();
    let outcome = tilecall_interp::run(kernel, [2, 1, 1], &args, hooks);
    (!unspecified.get()).then(|| outcome.map(|()| lines).unwrap())
}

#[test]
fn claims_hold_and_simplified_kernels_print_the_same() {
    let mut compared = 0;
    for seed in 0..seeds() {
        let mut random = Rng::with_seed(seed);
        let kernel = generate::kernel(&mut random);
        verify(&kernel).unwrap();
        let (values, facts) = launch(&kernel, &mut random);
        let simplified = simplify(&kernel, &facts);
        // Hoisting may divide by zero ahead of a loop that never runs.
        if let Some(expected) = run(&kernel, &values, &facts, seed)
            && let Some(found) = run(&simplified, &values, &facts, seed)
        {
            assert!(found == expected, "seed {seed}, {values:x?}:\n{kernel}\n{simplified}");
            compared += 1;
        }
    }
    assert!(compared > seeds() / 2, "only {compared} kernels were well defined");
}
