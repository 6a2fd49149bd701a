//! Runs a case in the interpreter.

use tilecall_interp::{Argument, Hooks, float_value};
use tilecall_ir::{BinaryOp, Builder, DType, Kernel, LaunchFacts, Op, Type, Value, verify};
use tilecall_passes::{IndexAnalysis, Speculations, Split};

use crate::case::{Arg, Case};
use crate::claims;
use crate::memory::Memory;
use crate::verdict::{Failure, Outcome};

pub struct Run<'a> {
    pub memory: Memory<'a>,
    pub printed: Vec<String>,
}

/// The right outcome. It first holds the generator to its own rules, so that the generator's
/// mistakes are not blamed on a back end.
pub fn reference(case: &Case) -> Outcome<Run<'_>> {
    verify(&case.kernel).map_err(|error| Failure::new("the generated kernel is invalid", error))?;
    let run =
        interpret(case, &case.kernel, case.grid, &|value, bits| check_whole(case, value, bits))?;
    let backwards = interpret(case, &with_programs_reversed(case), case.grid, &|_, _| Ok(()))?;
    (backwards.memory.compare(&run.memory))
        .map_err(|detail| Failure::new("the generated kernel has a race", detail))?;
    Ok(run)
}

fn with_programs_reversed(case: &Case) -> Kernel {
    let mut b = Builder::new(case.kernel.clone());
    for inst in std::mem::take(&mut b.kernel[Kernel::BODY].insts) {
        if let Op::ProgramId(axis) = b.kernel[inst].op {
            let last = b.constant(DType::I32, (case.grid[usize::from(axis)] - 1).into());
            let id = b.value(Op::ProgramId(axis), &[], Type::scalar(DType::I32));
            b.kernel[inst].op = Op::Binary(BinaryOp::Sub);
            b.kernel[inst].args.extend([last, id]);
        }
        b.kernel[Kernel::BODY].insts.push(inst);
    }
    b.kernel
}

fn interpret<'a>(
    case: &'a Case,
    kernel: &Kernel,
    grid: [u32; 3],
    judge: &dyn Fn(Value, &[u64]) -> Outcome,
) -> Outcome<Run<'a>> {
    let (mut memory, mut printed, mut judgement) = (Memory::new(case), Vec::new(), Ok(()));
    let placed = memory.placed();
    let args = case.args.iter().map(|&arg| match arg {
        Arg::Scalar(bits) => Argument::Scalar(bits),
        Arg::Pointer(buffer) => {
            let at = &placed[buffer];
            // SAFETY: `memory` owns the extent, and is not used until the run ends.
            unsafe { tilecall_interp::Buffer::from_raw(at.address, at.extent.clone(), at.writable) }
                .into()
        }
    });
    let mut observe = |value: Value, bits: &[u64]| {
        if judgement.is_ok() && value.index() < kernel.value_count() {
            judgement = judge(value, bits);
        }
    };
    let mut print = |line: &str| printed.push(line.to_owned());

    let hooks = Hooks { print: Some(&mut print), observe: Some(&mut observe), cancelled: None };
    tilecall_interp::run(kernel, grid, &args.collect::<Vec<_>>(), hooks)
        .map_err(|error| Failure::from_message("the interpreter stopped", error))?;
    judgement.map(|()| Run { memory, printed })
}

/// Also checks every claim that the index analysis makes about `kernel`.
pub fn with_analysis<'a>(case: &'a Case, kernel: &Kernel) -> Outcome<Run<'a>> {
    analysed(case, kernel, &case.facts(), case.grid)
}

/// As [`with_analysis`], on the wider grid of a kernel whose programs are split.
pub fn in_parts<'a>(case: &'a Case, split: &Split) -> Outcome<Run<'a>> {
    let [x, y, z] = case.grid;
    analysed(case, &split.kernel, &split.facts, [x * split.parts, y, z])
}

fn analysed<'a>(
    case: &'a Case,
    kernel: &Kernel,
    facts: &LaunchFacts,
    grid: [u32; 3],
) -> Outcome<Run<'a>> {
    let analysis = IndexAnalysis::new(kernel, facts);
    interpret(case, kernel, grid, &|value, bits| {
        claims::check(kernel, &analysis, value, bits).map_err(|(claim, evidence)| {
            Failure::new(format!("a false claim of {claim}"), evidence)
        })
    })
}

/// Checks the ranges that the launch claims to have proven, and says how many there are.
pub fn check_proofs(case: &Case) -> Outcome<usize> {
    let (kernel, speculations) = (&case.kernel, Speculations::new(&case.kernel));
    let claims: Vec<_> = speculations.claims(kernel, case.facts().proven).collect();
    interpret(case, kernel, case.grid, &|value, bits| {
        let dtype = kernel.ty(value).element.storage();
        for (_, range) in claims.iter().filter(|claim| claim.0 == value) {
            let mut numbers = bits.iter().map(|&bits| dtype.int_value(bits) as i64);
            if let Some(x) = numbers.find(|x| !range.contains(x)) {
                let detail = format!("{x} is not in {range:?}, at {:?}", kernel.producer(value));
                return Err(Failure::new("a false proof at launch", detail));
            }
        }
        Ok(())
    })?;
    Ok(claims.len())
}

fn check_whole(case: &Case, value: Value, bits: &[u64]) -> Outcome {
    let dtype = case.kernel.ty(value).element.storage();
    for &(_, bound) in case.wholes.iter().filter(|whole| whole.0 == value) {
        let mut numbers = bits.iter().map(|&bits| float_value(dtype, bits));
        if let Some(x) = numbers.find(|x| x.fract() != 0.0 || x.abs() > bound.into()) {
            let detail = format!("{x} is not a whole number within {bound}");
            return Err(Failure::new("the generated kernel is inexact", detail));
        }
    }
    Ok(())
}
