//! Walks a kernel, and iterates each loop until its carried facts stop changing.

use rustc_hash::FxHashMap;
use tilecall_ir::{
    ArgFacts, Block, Comparison, DType, Hint, InstData, Kernel, LaunchFacts, Op, Type, Value,
};

use super::congruence::Congruence;
use super::fact::Fact;
use super::interval::Interval;
use super::promises::{self, Constraint};
use super::{arithmetic, unit};

/// A loop that has not settled after this many rounds forgets everything that it carries.
const MAX_ROUNDS: usize = 12;

/// What the simplifier may rely on. None of it rests on the author's hints.
pub(crate) struct Ranges(Vec<Option<(Value, Fact)>>);

impl Ranges {
    pub fn new(kernel: &Kernel, facts: &LaunchFacts) -> Self {
        Self(solve(kernel, facts, false))
    }

    pub fn of(&self, value: Value) -> Interval {
        self.fact(value).range
    }

    /// Whether all the elements are equal.
    pub fn is_uniform(&self, value: Value) -> bool {
        self.fact(value).steps.iter().all(|&step| step == Congruence::ZERO)
    }

    /// Whether extension to 64 bits is sure to keep the distances between elements.
    pub fn widens_exactly(&self, value: Value) -> bool {
        let fact = self.fact(value);
        fact.is_narrow()
            || fact.convert(DType::I64).steps.iter().all(|step| step.as_exact().is_some())
    }

    fn fact(&self, value: Value) -> &Fact {
        &self.0[value.index()].as_ref().expect("a reachable value").1
    }
}

/// The fact about each reachable value, by its index.
pub(super) fn solve(
    kernel: &Kernel,
    launch: &LaunchFacts,
    trusts_hints: bool,
) -> Vec<Option<(Value, Fact)>> {
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    let promised_runs = insts.filter_map(|inst| match &inst.op {
        Op::Hint(Hint::Contiguous, figures) => Some((inst.operand(), &figures[..])),
        _ => None,
    });
    let mut solver = Solver {
        kernel,
        grid_limit: launch.grid_limit.max(1).into(),
        trusts_hints,
        promised_runs: promised_runs.collect(),
        facts: vec![None; kernel.value_count()],
        shadowed: Vec::new(),
    };
    for (param, mut facts) in kernel.params().iter().zip(launch.args.iter().copied()) {
        // Triton knows only of multiples of 16, and a false hint must not widen more than there.
        if trusts_hints && facts.zeros < ArgFacts::ALIGNED {
            facts.zeros = 0;
        }
        solver.set(param.value, argument(kernel.ty(param.value), facts));
    }
    solver.insts(Kernel::BODY);
    solver.facts
}

fn argument(ty: &Type, facts: ArgFacts) -> Fact {
    let mut fact = Fact::unknown(ty);
    if fact.dtype.is_int() {
        let zeros = unit(ty.element).ilog2().max(facts.zeros.into());
        fact.origin = Congruence::multiple(zeros);
        if facts.one {
            fact.range = Interval::point(1);
        } else if facts.small {
            fact.range = Interval::new(0, fact.range.high.min(ArgFacts::SMALL_LIMIT - 1));
        }
    }
    fact.tighten()
}

struct Solver<'a> {
    kernel: &'a Kernel,
    grid_limit: i128,
    trusts_hints: bool,
    promised_runs: FxHashMap<Value, &'a [u32]>,
    facts: Vec<Option<(Value, Fact)>>,
    /// Facts that a condition has sharpened, to be put back where its block ends.
    shadowed: Vec<(Value, Fact)>,
}

impl Solver<'_> {
    fn get(&self, value: Value) -> &Fact {
        &self.facts[value.index()].as_ref().expect("definitions precede uses").1
    }

    fn get_all(&self, values: &[Value]) -> Vec<Fact> {
        values.iter().map(|&value| self.get(value).clone()).collect()
    }

    fn set(&mut self, value: Value, fact: Fact) {
        self.facts[value.index()] = Some((value, fact));
    }

    fn set_all(&mut self, values: &[Value], facts: &[Fact]) {
        values.iter().zip(facts).for_each(|(&value, fact)| self.set(value, fact.clone()));
    }

    fn unknown(&self, values: &[Value]) -> Vec<Fact> {
        values.iter().map(|&value| Fact::unknown(self.kernel.ty(value))).collect()
    }

    fn insts(&mut self, block: Block) {
        let kernel = self.kernel;
        for inst in kernel[block].insts.iter().map(|&inst| &kernel[inst]) {
            let results = self.inst(inst);
            for (&value, fact) in inst.results.iter().zip(results) {
                self.set(value, fact.tighten());
            }
        }
    }

    /// What a block yields, if it runs only when a condition has this outcome.
    fn block(&mut self, block: Block, guard: Option<(Value, bool)>) -> Vec<Fact> {
        let mark = self.shadowed.len();
        if let Some((condition, outcome)) = guard {
            self.assume(condition, outcome);
        }
        self.insts(block);
        let yields = self.get_all(&self.kernel[block].yields);
        for (value, fact) in self.shadowed.split_off(mark).into_iter().rev() {
            self.set(value, fact);
        }
        yields
    }

    fn assume(&mut self, condition: Value, outcome: bool) {
        for (value, constraint) in promises::implied(self.kernel, condition, outcome) {
            let mut fact = self.get(value).clone();
            self.shadowed.push((value, fact.clone()));
            match constraint {
                Constraint::Compares(comparison, other) => {
                    fact.range = promises::narrowed(fact.range, comparison, self.get(other).range);
                }
                Constraint::Aligned(zeros) => {
                    fact.origin = fact.origin.meet(Congruence::multiple(zeros));
                }
            }
            self.set(value, fact.tighten());
        }
    }

    /// Takes from an author's assumption only which numbers are not negative. Triton takes that for
    /// granted where it widens an access, and reads nothing else from an assumption.
    fn assume_signs(&mut self, condition: Value) {
        for (value, constraint) in promises::implied(self.kernel, condition, true) {
            let Constraint::Compares(comparison, other) = constraint else { continue };
            let mut fact = self.get(value).clone();
            if promises::narrowed(fact.range, comparison, self.get(other).range).low >= 0 {
                self.shadowed.push((value, fact.clone()));
                fact.range.low = fact.range.low.max(0);
                self.set(value, fact);
            }
        }
    }

    fn inst(&mut self, inst: &InstData) -> Vec<Fact> {
        let kernel = self.kernel;
        match inst.op {
            Op::If => {
                let [yes, no] = [(0, true), (1, false)].map(|(arm, outcome)| {
                    self.block(inst.blocks[arm], Some((inst.condition(), outcome)))
                });
                match self.get(inst.condition()).range.as_point() {
                    Some(1) => yes,
                    Some(_) => no,
                    None => yes.iter().zip(&no).map(|(yes, no)| yes.join(no)).collect(),
                }
            }
            Op::For { .. } => {
                let params = &kernel[inst.blocks[0]].params;
                self.set(params[0], self.loop_index(inst.bounds()));
                self.fixed_point(inst.blocks[0], &params[1..], inst.inits())
            }
            Op::While => {
                let (test, body) = (inst.blocks[0], inst.blocks[1]);
                let carried = self.fixed_point(body, &kernel[body].params, &inst.args);
                self.set_all(&kernel[test].params, &carried);
                self.block(test, None);
                carried
            }
            Op::Reduce { .. } | Op::Scan { .. } => {
                let params = &kernel[inst.blocks[0]].params;
                self.set_all(params, &self.unknown(params));
                self.block(inst.blocks[0], None);
                self.unknown(&inst.results)
            }
            Op::Assume => {
                if self.trusts_hints {
                    self.assume_signs(inst.condition());
                }
                Vec::new()
            }
            _ => match inst.results[..] {
                [result] => vec![self.value(inst, kernel.ty(result))],
                _ => self.unknown(&inst.results),
            },
        }
    }

    fn loop_index(&self, bounds: [Value; 3]) -> Fact {
        let [start, stop, step] = bounds.map(|bound| self.get(bound));
        let up = Interval::new(start.range.low, stop.range.high - 1);
        let down = Interval::new(stop.range.low + 1, start.range.high);
        let ways = [(up, step.range.high > 0), (down, step.range.low < 0)];
        let possible = ways.into_iter().filter(|(range, taken)| *taken && range.width() >= 0);
        let range = possible.map(|(range, _)| range).reduce(Interval::join).unwrap_or(start.range);
        start.unrelated(start.origin.low(step.origin.zeros()), range).tighten()
    }

    /// The facts that hold of the carried values before and after every iteration.
    fn fixed_point(&mut self, body: Block, params: &[Value], initial: &[Value]) -> Vec<Fact> {
        let mut carried = self.get_all(initial);
        // An inner loop resumes from its last answer, or nesting would cost exponential time.
        for (fact, param) in carried.iter_mut().zip(params) {
            if let Some((_, earlier)) = &self.facts[param.index()] {
                *fact = fact.join(earlier);
            }
        }
        for _ in 0..MAX_ROUNDS {
            self.set_all(params, &carried);
            let yields = self.block(body, None);
            let next: Vec<Fact> = carried.iter().zip(&yields).map(widen).collect();
            if next == carried {
                return carried;
            }
            carried = next;
        }
        carried = self.unknown(params);
        self.set_all(params, &carried);
        self.block(body, None);
        carried
    }

    fn value(&self, inst: &InstData, ty: &Type) -> Fact {
        let arg = |position: usize| self.get(inst.args[position]);
        let shape = || &self.kernel.ty(inst.args[0]).shape[..];
        let unknown = Fact::unknown(ty);
        let is_exact = |fact: &Fact| !fact.dtype.is_float();
        let drawn_from = |source: &Fact| unknown.unrelated(source.elements(), source.range);
        let mut fact = match &inst.op {
            Op::Const(bits) => unknown.filled(unknown.dtype.int_value(*bits)),
            Op::ProgramId(_) => Fact { range: Interval::new(0, self.grid_limit - 1), ..unknown },
            Op::NumPrograms(_) => Fact { range: Interval::new(1, self.grid_limit), ..unknown },
            &Op::Arange { start } => Fact {
                dtype: DType::I32,
                origin: Congruence::exact(start as u64),
                steps: (0..unknown.steps.len()).map(|bit| Congruence::exact(1 << bit)).collect(),
                range: Interval::new(start.into(), i128::from(start) + ty.size() as i128 - 1),
            },
            Op::Unary(op) if is_exact(arg(0)) => arithmetic::unary(*op, arg(0)),
            Op::Binary(op) if is_exact(arg(0)) => arithmetic::binary(*op, arg(0), arg(1)),
            Op::Compare(comparison) if is_exact(arg(0)) => {
                arithmetic::compare(*comparison, arg(0), arg(1))
            }
            Op::Select => arithmetic::select(arg(0), arg(1), arg(2)),
            Op::Cast(_) if is_exact(arg(0)) && is_exact(&unknown) => match unknown.dtype {
                DType::Bool => arithmetic::compare(Comparison::Ne, arg(0), &arg(0).filled(0)),
                dtype => arg(0).convert(dtype),
            },
            Op::Bitcast => arg(0).convert(unknown.dtype),
            Op::AddPtr => {
                let offset = arg(1).convert(DType::U64);
                let bytes = arithmetic::multiply(&offset, &offset.filled(unit(ty.element).into()));
                arithmetic::add(arg(0), &bytes.tighten())
            }
            Op::Broadcast => arg(0).broadcast(shape(), &ty.shape),
            Op::Reshape => arg(0).clone(),
            Op::Permute(order) => arg(0).permute(shape(), order),
            &Op::Slice { axis, start } => {
                arg(0).slice(shape(), axis.into(), start, ty.shape[usize::from(axis)])
            }
            &Op::Concat { axis } => arg(0).concat(arg(1), shape(), axis.into()),
            Op::Gather { .. } => drawn_from(arg(0)),
            // Not `Fact::join`, which describes a tile that is wholly one or wholly the other.
            Op::Scatter { .. } => {
                let (kept, put) = (arg(0), arg(2));
                unknown.unrelated(kept.elements().join(put.elements()), kept.range.join(put.range))
            }
            Op::Sort { .. } if is_exact(arg(0)) => drawn_from(arg(0)),
            &Op::Hint(Hint::Within { low, high }, _) => {
                let range = arg(0).range;
                Fact {
                    range: range.clip(low.into(), high.into()).unwrap_or(range),
                    ..arg(0).clone()
                }
            }
            Op::Hint(Hint::Divisible, figures) => {
                let origin = arg(0).origin.meet(Congruence::multiple(figures[0].ilog2()));
                Fact { origin, ..arg(0).clone() }
            }
            Op::Hint(hint, figures)
                if self.trusts_hints && (arg(0).dtype.is_int() || *hint == Hint::Constant) =>
            {
                let runs = self.promised_runs.get(&inst.results[0]).copied().unwrap_or_default();
                promises::hinted(arg(0).clone(), ty, *hint, figures, runs)
            }
            Op::Hint(..) => arg(0).clone(),
            _ => unknown,
        };
        let follows_operands = match inst.op {
            Op::Load(hints) => !hints.volatile,
            // Assembly can read the thread's identity.
            Op::InlineAsm(_) => false,
            _ => inst.op.is_elementwise(),
        };
        if follows_operands {
            let all_constant = |bit| inst.args.iter().all(|&x| self.get(x).is_constant_along(bit));
            fact.steps = arithmetic::keep_constant(fact.steps, all_constant);
        }
        fact
    }
}

/// Joins the facts from before and after an iteration. A bound that moved goes all the way.
fn widen((before, after): (&Fact, &Fact)) -> Fact {
    let (mut joined, all) = (before.join(after), Interval::of(before.dtype));
    if joined.range.low < before.range.low {
        joined.range.low = if joined.range.low >= 0 { 0 } else { all.low };
    }
    if joined.range.high > before.range.high {
        joined.range.high = all.high;
    }
    joined
}
