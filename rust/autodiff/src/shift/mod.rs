//! Finds the maxima that only keep exponentials in range, and takes them out of the derivative.
//!
//! A softmax is the same whatever is subtracted from its scores, so its maximum may count as a
//! constant. That is proven here from the arithmetic, not assumed from a pattern: a kernel whose
//! outputs do depend on a maximum keeps its derivative through it.

mod denominator;
mod dependence;
mod log_sum;
mod normalised;
mod online;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Block, Inst, InstData, Kernel, Op, Value};

use self::dependence::{Analysis, Dependence, Term};
use crate::activity::Activity;
use crate::draft::Draft;
use crate::launch::Subject;
use crate::structure::{Iteration, combining_op, for_loop};

#[derive(Clone, Default)]
pub(crate) struct Shifts {
    /// Values that count as constants.
    pub frozen: FxHashSet<Value>,
    /// New values that need not be computed, each with an old one that it equals.
    pub equals: FxHashMap<Value, Value>,
    /// The exponentials of an online softmax, which are finite in every lane.
    pub weights: FxHashSet<Value>,
}

impl Shifts {
    /// Puts the instructions of `added` after a loop, and has their values stand for its results.
    /// The loop stays, frozen, since only its own results are on a tape. Its copy has its stores.
    fn supersede(
        &mut self,
        subject: &Subject,
        inst: Inst,
        draft: Draft,
        added: Block,
        replaced: &FxHashMap<Value, Value>,
    ) -> Kernel {
        let mut kernel = draft.into_kernel();
        self.equals.extend(replaced.iter().map(|(&old, &new)| (new, old)));
        self.frozen.extend(&kernel[inst].results);
        remove_writes(&mut kernel, for_loop(&subject.kernel, inst).body, |_| true);
        kernel.replace_uses(Kernel::BODY, |value| *replaced.get(&value).unwrap_or(&value));
        let added = std::mem::take(&mut kernel[added].insts);
        let home = subject.structure.home(inst);
        let after = 1 + kernel[home].insts.iter().position(|&it| it == inst).expect("its home");
        kernel[home].insts.splice(after..after, added);
        kernel
    }
}

/// An equivalent kernel, as far as these outputs go. It keeps every value of the old one.
pub(crate) fn remove<'a>(
    original: &Subject<'a>,
    inputs: &[usize],
    outputs: &[usize],
) -> (Subject<'a>, Shifts) {
    let activity = Activity::new(original, inputs, outputs, &FxHashSet::default());
    // What is stored in the other arrays cannot reach a cotangent.
    let loads = original.insts().filter(|inst| matches!(inst.op, Op::Load(_)));
    let mut matter = FxHashSet::from_iter(loads.filter_map(|inst| original.array_of(inst)));
    matter.extend(outputs);
    let mut kernel = original.kernel.clone();
    remove_writes(&mut kernel, Kernel::BODY, |write| {
        original.array_of(write).is_some_and(|array| !matter.contains(&array))
    });

    let mut subject = Subject::new(original.launch, kernel);
    let mut shifts = Shifts::default();
    // A later maximum is often the maximum of an earlier one and more, so it must go first.
    for inst in original.kernel.walk(Kernel::BODY).into_iter().rev() {
        let maxima = maxima(&original.kernel, inst).into_iter();
        for slot in maxima.filter(|&slot| activity.has(original.kernel[inst].results[slot])) {
            let maximum = subject.kernel[inst].results[slot];
            let search = Search { subject: &subject, frozen: &shifts.frozen, inst, maximum };
            if search.stands_alone(slot) && search.is_arbitrary(&[]) {
                shifts.frozen.insert(maximum);
                continue;
            }
            let plain = search.with_plain_sum(slot, &shifts, &activity);
            let denormalised = || search.after_denormalising(slot, &shifts, inputs, outputs);
            if let Some((kernel, more)) = plain.or_else(denormalised) {
                let first_new = subject.kernel.inst_count();
                (subject, shifts) = (Subject::new(original.launch, kernel), more);
                freeze_copies(&subject, &mut shifts.frozen, first_new);
                break;
            }
        }
    }
    (subject, shifts)
}

/// Freezes the arbitrary maxima in a loop's copy, such as that of each block of scores.
fn freeze_copies(subject: &Subject, frozen: &mut FxHashSet<Value>, first_new: usize) {
    let kernel = &subject.kernel;
    for inst in kernel.walk(Kernel::BODY).into_iter().rev().filter(|it| it.index() >= first_new) {
        if kernel.as_for(inst).is_none() && !maxima(kernel, inst).is_empty() {
            let maximum = kernel[inst].result();
            if (Search { subject, frozen, inst, maximum }).is_arbitrary(&[]) {
                frozen.insert(maximum);
            }
        }
    }
}

/// Takes some stores and atomics out of a block and those below it. Their results are unused.
fn remove_writes(kernel: &mut Kernel, block: Block, is_chosen: impl Fn(&InstData) -> bool) {
    let insts = kernel.walk(block);
    let is_write = |inst: &InstData| matches!(inst.op, Op::Store(_) | Op::Atomic { .. });
    let chosen = insts.iter().filter(|&&inst| is_write(&kernel[inst]) && is_chosen(&kernel[inst]));
    let chosen = FxHashSet::from_iter(chosen.copied());
    let blocks = Vec::from_iter(insts.iter().flat_map(|&inst| kernel[inst].blocks.clone()));
    for block in blocks.into_iter().chain([block]) {
        kernel[block].insts.retain(|inst| !chosen.contains(inst));
    }
}

/// The positions of the results of `inst` that are maxima, and then those that may be a log-sum-exp.
fn maxima(kernel: &Kernel, inst: Inst) -> Vec<usize> {
    let is_max = |op| matches!(op, BinaryOp::Max | BinaryOp::MaxNan);
    let makes_maximum = |inst: &InstData| match inst.op {
        Op::Binary(op) => is_max(op),
        Op::Reduce { .. } => combining_op(kernel, inst).is_some_and(is_max),
        _ => false,
    };
    let Some(it) = kernel.as_for(inst) else {
        return Vec::from_iter(makes_maximum(&kernel[inst]).then_some(0));
    };
    let is_maximum = |value: &Value| kernel.producer(*value).is_some_and(makes_maximum);
    let is_running = |&slot: &usize| {
        let next = Iteration::of(kernel, inst, slot).yields[slot];
        match kernel.producer(next) {
            Some(guard) if guard.op == Op::Select => guard.args.iter().any(is_maximum),
            _ => is_maximum(&next),
        }
    };
    let is_log = |&slot: &usize| log_sum::shift_and_logarithm(kernel, it.yields[slot]).is_some();
    let slots = 0..it.yields.len();
    slots.clone().filter(is_running).chain(slots.filter(is_log)).collect()
}

/// A result of `inst` that may turn out to be arbitrary.
struct Search<'a> {
    subject: &'a Subject<'a>,
    frozen: &'a FxHashSet<Value>,
    inst: Inst,
    maximum: Value,
}

impl Search<'_> {
    fn analysis(&self, given: impl IntoIterator<Item = (Value, Dependence)>) -> Analysis<'_> {
        let Self { subject, frozen, maximum, .. } = *self;
        let given = given.into_iter().collect();
        let found = FxHashMap::default();
        Analysis { subject, frozen, given, found, maximum, is_running: false }
    }

    /// The analysis of the loop's body.
    fn iteration(
        &self,
        given: impl IntoIterator<Item = (Value, Dependence)>,
    ) -> Option<Analysis<'_>> {
        let kernel = &self.subject.kernel;
        let mut analysis = Analysis { is_running: true, ..self.analysis(given) };
        analysis.follow(&kernel[for_loop(kernel, self.inst).body].insts)?;
        Some(analysis)
    }

    fn shifted(&self, rates: [f64; 2]) -> Dependence {
        Dependence::Shifted(Term::of_maximum(&self.subject.kernel.ty(self.maximum).shape, rates))
    }

    /// Whether nothing that matters depends on the maximum, if these other results scale with it.
    fn is_arbitrary(&self, sums: &[(usize, Term)]) -> bool {
        let Subject { kernel, structure, .. } = self.subject;
        let results = &kernel[self.inst].results;
        let sums =
            sums.iter().map(|(slot, term)| (results[*slot], Dependence::Scaled(term.clone())));
        let mut analysis = self.analysis(sums.chain([(self.maximum, self.shifted([0.0, 1.0]))]));
        let block = &kernel[structure.home(self.inst)];
        let position = block.insts.iter().position(|&inst| inst == self.inst).expect("its home");
        analysis.follow(&block.insts[position + 1..]).is_some()
            && block.yields.iter().all(|&value| matches!(analysis.of(value), Dependence::None))
    }

    /// Whether a loop, if this is one, does nothing with its running maximum but find the next.
    fn stands_alone(&self, slot: usize) -> bool {
        let kernel = &self.subject.kernel;
        let Some(it) = kernel.as_for(self.inst) else { return true };
        let ends = [it.carried[slot], it.yields[slot]];
        let mut analysis = self.analysis(ends.map(|value| (value, Dependence::Other)));
        let mut others = (0..it.yields.len()).filter(|&other| other != slot);
        analysis.follow(&kernel[it.body].insts).is_some()
            && others.all(|other| matches!(analysis.of(it.yields[other]), Dependence::None))
    }

    /// Whether a second copy of the loop would compute what the first did.
    fn can_run_again(&self) -> bool {
        !self.subject.arrays_read_by(self.inst).into_iter().any(|array| self.subject.written[array])
    }
}
