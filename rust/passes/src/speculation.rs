//! Ranges that only a launch's exact arguments and grid can prove.
//!
//! `(pid_n * 64 + arange(0, 64)) % n` comes in contiguous runs only if the dividend is not negative,
//! and `pid * width + arange(0, 64)` gives adjacent addresses only if it does not wrap. Either holds
//! in any sane launch, yet neither follows from facts that are coarse enough to key a cache on. So
//! the compiler *speculates* on the range of each such operand. A launch checks them all with a short
//! program of interval arithmetic, and the outcome joins its facts. [`Speculations::mark`] then writes
//! the proven ranges into the kernel, where they follow their values through every rewrite.
//!
//! The author's [`hints`] are speculations too, wherever a launch can check them.

mod addressing;
mod bounds;
mod claims;
mod formula;
mod hints;
mod multiples;
mod reach;
mod region;

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{
    ArgFacts, BinaryOp, Block, Builder, Comparison, DType, Hint, Inst, InstData, Kernel,
    LaunchFacts, Op, Value,
};

use self::addressing::Addressing;
use self::bounds::Bounds;
pub use self::claims::{Claim, ClaimChecker};
use self::formula::{Formula, Input, Register, Translator};
use self::hints::HintChecks;
pub use self::reach::stays_within;
pub use self::region::Region;
use crate::index::Ranges;

/// How far below zero a signed offset may reach. Halos and masked-off lanes often do so a little,
/// and that must not make another variant of the kernel.
const OFFSET_MARGIN: i64 = 1 << 24;
/// The bit that says that a launch has checked the hints.
const HINTS_CHECKED: u64 = 1 << 63;

/// The speculations of one kernel. Equal kernels have equal speculations.
#[derive(Debug)]
pub struct Speculations {
    formula: Formula,
    /// What a launch tests. The one at position `n` decides bit `n % 63`, with any others there.
    tests: Vec<(Register, Bounds)>,
    speculations: Vec<Speculation>,
    /// The tests of hints, which are numbered after those in `tests`.
    hints: HintChecks,
    /// See [`Addressing::useful_zeros`]. One for each parameter.
    useful_zeros: Vec<u8>,
}

#[derive(Debug)]
struct Speculation {
    user: Inst,
    /// A position among the user's operands.
    operand: usize,
    /// A position in [`Speculations::tests`].
    test: usize,
}

impl Speculations {
    pub fn new(kernel: &Kernel) -> Self {
        with_enough_stack(|| Self::find(kernel))
    }

    fn find(kernel: &Kernel) -> Self {
        let always = Ranges::new(kernel, &LaunchFacts::unknown(kernel.params().len()));
        let (addressing, translator) = (Addressing::new(kernel), Translator::new(kernel));
        let mut tests = Vec::new();
        let mut speculations = Vec::new();
        let mut positions = FxHashMap::default();
        for user in kernel.walk(Kernel::BODY) {
            if kernel[user].results.iter().any(|&result| addressing.contains(result))
                && let Some((operand, range)) = useful_range(kernel, &always, &kernel[user])
                && let Some(register) = translator.register(kernel[user].args[operand])
            {
                let test = *positions.entry((register, range)).or_insert_with_key(|&test| {
                    tests.push(test);
                    tests.len() - 1
                });
                speculations.push(Speculation { user, operand, test });
            }
        }
        let formula = translator.finish(tests.iter_mut().map(|test| &mut test.0).collect());
        let useful_zeros = kernel.params().iter().map(|param| {
            let is_integer = kernel.ty(param.value).element.number().is_some_and(DType::is_int);
            if param.specialize && is_integer { addressing.useful_zeros(param.value) } else { 0 }
        });
        let hints = HintChecks::new(kernel);
        let useful_zeros = useful_zeros.collect();
        Self { formula, tests, speculations, hints, useful_zeros }
    }

    /// `facts`, with the finer alignment that a GPU's code can use of the parameter at `position`.
    /// Only an integer that addresses a tile gets any, so no other multiplies the variants.
    #[inline]
    pub fn refine(&self, position: usize, facts: ArgFacts, bits: u64) -> ArgFacts {
        facts.with_zeros(self.useful_zeros[position], bits)
    }

    /// The value of [`LaunchFacts::proven`] for a launch. `argument` gives the bits of the
    /// parameter at a position. Of one that may not be specialised on, only hints are checked.
    pub fn prove(&self, grid: [u32; 3], argument: impl Fn(usize) -> u64) -> u64 {
        self.prove_with(&Region::default(), grid, argument)
    }

    /// As [`Self::prove`], but a launch inside `region` is spared the interval arithmetic. The
    /// region must be one of these speculations'.
    #[inline]
    pub fn prove_with(
        &self,
        region: &Region,
        grid: [u32; 3],
        argument: impl Fn(usize) -> u64,
    ) -> u64 {
        let mut tested = (1 << self.tests.len().min(63)) - 1;
        let mut failed = 0;
        if !self.tests.is_empty() && !region.contains(grid, &argument) {
            failed = self.failures(|input| Bounds::point(input.value(grid, &argument)));
        }
        if !self.hints.is_empty() {
            for (passes, position) in self.hints.outcomes(grid, argument).zip(self.tests.len()..) {
                tested |= bit(position) | HINTS_CHECKED;
                failed |= if passes { 0 } else { bit(position) };
            }
        }
        tested & !failed
    }

    /// Launches around this one in which every range holds. It is empty if one fails in this launch.
    pub fn region(&self, grid: [u32; 3], argument: impl Fn(usize) -> u64) -> Region {
        let inputs = self.formula.inputs().map(|input| (input, input.value(grid, &argument)));
        Region::around(inputs, |bounds| self.failures(bounds) == 0)
    }

    /// The bits of the ranges that may not hold for such inputs.
    #[inline(never)]
    fn failures(&self, input: impl Fn(Input) -> Bounds) -> u64 {
        let (mut registers, mut failed) = (formula::Registers::new(), 0);
        self.formula.evaluate(input, &mut registers);
        for (position, &(register, range)) in self.tests.iter().enumerate() {
            if !range.contains(registers[register as usize]) {
                failed |= bit(position);
            }
        }
        failed
    }

    /// The values whose ranges `proven` vouches for.
    pub fn claims<'a>(
        &'a self,
        kernel: &'a Kernel,
        proven: u64,
    ) -> impl Iterator<Item = (Value, RangeInclusive<i64>)> + 'a {
        self.proven(proven).map(|(speculation, Bounds { low, high })| {
            (kernel[speculation.user].args[speculation.operand], low..=high)
        })
    }

    /// The kernel with a [`Hint::Within`] on each proven operand, and only the hints that count.
    pub(crate) fn mark(&self, kernel: &Kernel, proven: u64) -> Kernel {
        let mut marks = vec![None; kernel.inst_count()];
        for (speculation, Bounds { low, high }) in self.proven(proven) {
            marks[speculation.user.index()] =
                Some((speculation.operand, Hint::Within { low, high }));
        }
        let mut out = Builder::new(kernel.clone());
        self.hints.apply(&mut out.kernel, |test| {
            (proven & HINTS_CHECKED != 0).then(|| proven & bit(self.tests.len() + test) != 0)
        });
        insert(&mut out, Kernel::BODY, &marks);
        out.kernel
    }

    fn proven(&self, proven: u64) -> impl Iterator<Item = (&Speculation, Bounds)> {
        let speculations =
            self.speculations.iter().filter(move |speculation| proven & bit(speculation.test) != 0);
        speculations.map(|speculation| (speculation, self.tests[speculation.test].1))
    }
}

fn bit(test: usize) -> u64 {
    1 << (test % 63)
}

fn insert(out: &mut Builder, block: Block, marks: &[Option<(usize, Hint)>]) {
    for inst in std::mem::take(&mut out.kernel[block].insts) {
        out.kernel[inst].blocks.clone().into_iter().for_each(|inner| insert(out, inner, marks));
        if let Some((operand, hint)) = marks[inst.index()] {
            (out.block, out.span) = (block, out.kernel[inst].span);
            let op = Op::Hint(hint, Default::default());
            let x = out.kernel[inst].args[operand];
            out.kernel[inst].args[operand] = out.value(op, &[x], out.ty(x).clone());
        }
        out.kernel[block].insts.push(inst);
    }
}

/// An operand of `inst`, and a range for it that would tell the index analysis more than `always`.
fn useful_range(kernel: &Kernel, always: &Ranges, inst: &InstData) -> Option<(usize, Bounds)> {
    let dtype = |value: Value| kernel.ty(value).element.storage();
    let widened = match inst.op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem) => {
            let [x, _] = inst.sides();
            let matters = always.of(x).low < 0 && !always.is_uniform(x);
            return matters.then_some((0, Bounds { low: 0, ..Bounds::of(dtype(x))? }));
        }
        // Block pointers and descriptors mask negative indices, which sane launches do not have.
        Op::Compare(Comparison::Ge) if kernel.constant(inst.sides()[1]) == Some(0) => {
            let [x, _] = inst.sides();
            let matters = dtype(x).is_signed() && always.of(x).low < 0 && !always.is_uniform(x);
            return matters.then_some((0, Bounds { low: 0, ..Bounds::of(dtype(x))? }));
        }
        Op::AddPtr => 1,
        Op::Cast(_) if matches!(dtype(inst.results[0]), DType::I64 | DType::U64) => 0,
        _ => return None,
    };
    // In a range of half the type, the difference of two elements cannot wrap.
    let low = match dtype(inst.args[widened]) {
        DType::I32 => -OFFSET_MARGIN,
        DType::U32 => 0,
        _ => return None,
    };
    let half = Bounds { low, high: low + i64::from(i32::MAX) };
    (!always.widens_exactly(inst.args[widened])).then_some((widened, half))
}
