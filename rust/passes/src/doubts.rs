//! Ranges that only a launch's exact arguments and grid can prove.
//!
//! `(pid_n * 64 + arange(0, 64)) % n` comes in contiguous runs only if the dividend is not negative,
//! and `pid * width + arange(0, 64)` gives adjacent addresses only if it does not wrap. Either holds
//! in any sane launch, yet neither follows from facts that are coarse enough to key a cache on. So
//! each such operand is a *doubt*. A launch settles them all with a short program of interval
//! arithmetic, and the outcome joins its facts. [`Doubts::mark`] then writes the proven ranges into
//! the kernel, where they follow their values through every rewrite.

mod bounds;
mod formula;

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{
    BinaryOp, Block, Builder, Comparison, DType, Hint, Inst, InstData, Kernel, LaunchFacts, Op,
    Value,
};

use self::bounds::Bounds;
use self::formula::{Formula, Register, Translator};
use crate::index::Ranges;
use crate::simplify::slots;

/// How far below zero a signed offset may reach. Halos and masked-off lanes often do so a little,
/// and that must not make another variant of the kernel.
const OFFSET_MARGIN: i64 = 1 << 24;

/// The doubts of one kernel. Equal kernels have equal doubts.
#[derive(Debug)]
pub struct Doubts {
    formula: Formula,
    /// What a launch tests. The one at position `n` decides bit `n % 64`, with any others there.
    tests: Vec<(Register, Bounds)>,
    doubts: Vec<Doubt>,
}

#[derive(Debug)]
struct Doubt {
    user: Inst,
    /// A position among the user's operands.
    operand: usize,
    /// A position in [`Doubts::tests`].
    test: usize,
}

impl Doubts {
    pub fn new(kernel: &Kernel) -> Self {
        with_enough_stack(|| Self::find(kernel))
    }

    fn find(kernel: &Kernel) -> Self {
        let always = Ranges::new(kernel, &LaunchFacts::unknown(kernel.params().len()));
        let (addressing, translator) = (addressing(kernel), Translator::new(kernel));
        let (mut tests, mut doubts, mut positions) = (Vec::new(), Vec::new(), FxHashMap::default());
        for user in kernel.walk(Kernel::BODY) {
            if kernel[user].results.iter().any(|result| addressing.contains(result))
                && let Some((operand, hope)) = hope(kernel, &always, &kernel[user])
                && let Some(register) = translator.register(kernel[user].args[operand])
            {
                let test = *positions.entry((register, hope)).or_insert_with_key(|&test| {
                    tests.push(test);
                    tests.len() - 1
                });
                doubts.push(Doubt { user, operand, test });
            }
        }
        let formula = translator.finish(tests.iter_mut().map(|test| &mut test.0).collect());
        Self { formula, tests, doubts }
    }

    /// The value of [`LaunchFacts::proven`] for a launch. `argument` gives the bits of the integer
    /// parameter at a position; it is not asked about one that may not be specialised on.
    pub fn settle(&self, grid: [u32; 3], argument: impl Fn(usize) -> u64) -> u64 {
        if self.tests.is_empty() {
            return 0;
        }
        let mut registers = formula::Registers::new();
        self.formula.evaluate(grid, argument, &mut registers);
        let (mut tested, mut failed) = (0, 0);
        for (position, &(register, hope)) in self.tests.iter().enumerate() {
            tested |= bit(position);
            if !hope.contains(registers[register as usize]) {
                failed |= bit(position);
            }
        }
        tested & !failed
    }

    /// The values whose ranges `proven` vouches for.
    pub fn claims<'a>(
        &'a self,
        kernel: &'a Kernel,
        proven: u64,
    ) -> impl Iterator<Item = (Value, RangeInclusive<i64>)> + 'a {
        self.proven(proven).map(|(doubt, Bounds { low, high })| {
            (kernel[doubt.user].args[doubt.operand], low..=high)
        })
    }

    /// The kernel with a [`Hint::Within`] on each proven operand.
    pub(crate) fn mark(&self, kernel: &Kernel, proven: u64) -> Kernel {
        let mut marks = vec![None; kernel.inst_count()];
        for (doubt, Bounds { low, high }) in self.proven(proven) {
            marks[doubt.user.index()] = Some((doubt.operand, Hint::Within { low, high }));
        }
        let mut out = Builder::new(kernel.clone());
        insert(&mut out, Kernel::BODY, &marks);
        out.kernel
    }

    fn proven(&self, proven: u64) -> impl Iterator<Item = (&Doubt, Bounds)> {
        let doubts = self.doubts.iter().filter(move |doubt| proven & bit(doubt.test) != 0);
        doubts.map(|doubt| (doubt, self.tests[doubt.test].1))
    }
}

fn bit(test: usize) -> u64 {
    1 << (test % 64)
}

fn insert(out: &mut Builder, block: Block, marks: &[Option<(usize, Hint)>]) {
    for inst in std::mem::take(&mut out.kernel[block].insts) {
        out.kernel[inst].blocks.clone().into_iter().for_each(|inner| insert(out, inner, marks));
        if let Some((operand, hint)) = marks[inst.index()] {
            (out.block, out.span) = (block, out.kernel[inst].span);
            let (op, x) = (Op::Hint(hint, Default::default()), out.kernel[inst].args[operand]);
            out.kernel[inst].args[operand] = out.value(op, &[x], out.ty(x).clone());
        }
        out.kernel[block].insts.push(inst);
    }
}

/// An operand of `inst`, and a range for it that would tell the index analysis more than `always`.
fn hope(kernel: &Kernel, always: &Ranges, inst: &InstData) -> Option<(usize, Bounds)> {
    let dtype = |value: Value| kernel.ty(value).element.storage();
    let widened = match inst.op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem) => {
            let x = inst.args[0];
            let matters = always.of(x).low < 0 && !always.is_uniform(x);
            return matters.then_some((0, Bounds { low: 0, ..Bounds::of(dtype(x))? }));
        }
        // Block pointers and descriptors mask negative indices, which sane launches do not have.
        Op::Compare(Comparison::Ge) if kernel.constant(inst.args[1]) == Some(0) => {
            let x = inst.args[0];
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

/// The values that addresses and masks are computed from.
fn addressing(kernel: &Kernel) -> FxHashSet<Value> {
    let (mut sources, mut pending) = (vec![Vec::new(); kernel.value_count()], Vec::new());
    for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
        match inst.op {
            Op::Load(_) => pending.extend(&inst.args[..2]),
            Op::Store(_) | Op::Atomic { .. } => pending.extend([inst.args[0], inst.args[2]]),
            _ if inst.blocks.is_empty() => {
                inst.results.iter().for_each(|result| sources[result.index()].extend(&inst.args));
            }
            _ => {}
        }
        for slot in slots(kernel, inst) {
            slot.params.iter().for_each(|param| sources[param.index()].push(slot.result));
            sources[slot.result.index()].extend(slot.yields.into_iter().chain(slot.initial));
        }
    }
    let mut found = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if found.insert(value) {
            pending.extend(&sources[value.index()]);
        }
    }
    found
}
