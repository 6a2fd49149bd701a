//! How values respond when a maximum is replaced by any other number.

use std::f64::consts::LN_2;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Block, Comparison, DType, Inst, InstData, Op, UnaryOp, Value};

use crate::draft::Draft;
use crate::launch::Subject;
use crate::slopes::names;
use crate::structure::{combining_op, for_loop, is_extreme, is_float, is_move};

/// How a value `v` depends on the maximum `m`.
#[derive(Clone, Debug)]
pub(super) enum Dependence {
    None,
    /// `v = rest + rate * m`
    Shifted(Term),
    /// `v = rest * exp(rate * m)`
    Scaled(Term),
    /// `v` marks the rows whose running maximum is still minus infinity.
    Empty(Term),
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Term {
    /// In a loop, for the maximum before and after an iteration. Elsewhere the first is zero.
    pub rates: [f64; 2],
    /// Where each of the maximum's axes lies in the value, leaving out those of length 1.
    pub axes: Vec<usize>,
    /// Whether there is no `rest`.
    pub is_pure: bool,
}

impl Term {
    pub fn of_maximum(shape: &[u32], rates: [f64; 2]) -> Self {
        Self { rates, axes: long_axes(shape), is_pure: true }
    }

    /// Repeats a value of the maximum's shape, to the shape of one with this term. Its axes are sorted.
    pub fn spread(&self, out: &mut Draft, value: Value, like: Value) -> Value {
        let shape = out.shape(like);
        let kept = shape
            .iter()
            .enumerate()
            .map(|(axis, &it)| if self.axes.contains(&axis) { it } else { 1 });
        let value = out.reshape(value, &Vec::from_iter(kept));
        out.broadcast(value, &shape)
    }

    fn times(&self, factor: f64) -> Self {
        Self { rates: self.rates.map(|rate| rate * factor), ..self.clone() }
    }

    fn impure(&self) -> Self {
        Self { is_pure: false, ..self.clone() }
    }
}

fn long_axes(shape: &[u32]) -> Vec<usize> {
    (0..shape.len()).filter(|&axis| shape[axis] > 1).collect()
}

impl Dependence {
    fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    fn map(&self, change: impl FnOnce(&Term) -> Option<Term>) -> Self {
        match self {
            Self::Shifted(term) => change(term).map_or(Self::Other, Self::Shifted),
            Self::Scaled(term) => change(term).map_or(Self::Other, Self::Scaled),
            Self::Empty(term) => change(term).map_or(Self::Other, Self::Empty),
            _ => self.clone(),
        }
    }
}

pub(super) struct Analysis<'a> {
    pub subject: &'a Subject<'a>,
    /// Values that are already known to be arbitrary, and so depend on nothing.
    pub frozen: &'a FxHashSet<Value>,
    /// Values whose dependence is not worked out.
    pub given: FxHashMap<Value, Dependence>,
    pub found: FxHashMap<Value, Dependence>,
    pub maximum: Value,
    /// Whether the maximum is a loop's, and is to be one number in all iterations.
    pub is_running: bool,
}

impl Analysis<'_> {
    pub fn of(&self, value: Value) -> &Dependence {
        self.given.get(&value).or(self.found.get(&value)).unwrap_or(&Dependence::None)
    }

    /// Whether two rates are equal, but for the rounding of the constants that they come from.
    pub fn are_close(&self, a: f64, b: f64) -> bool {
        let is_double = self.subject.kernel.ty(self.maximum).element == DType::F64.into();
        (a - b).abs() <= a.abs() * if is_double { 1e-14 } else { 5e-7 }
    }

    pub fn agree(&self, a: &Dependence, b: &Dependence) -> bool {
        use Dependence::*;
        match (a, b) {
            (None, None) => true,
            (Shifted(a), Shifted(b)) | (Scaled(a), Scaled(b)) => {
                a.axes == b.axes && (0..2).all(|at| self.are_close(a.rates[at], b.rates[at]))
            }
            _ => false,
        }
    }

    /// Follows some instructions. Gives nothing if an effect depends on the maximum.
    pub fn follow(&mut self, insts: &[Inst]) -> Option<()> {
        let kernel = &self.subject.kernel;
        for &id in insts {
            let inst = &kernel[id];
            let is_frozen =
                !inst.results.is_empty() && inst.results.iter().all(|it| self.frozen.contains(it));
            let is_touched = || kernel.uses(id).any(|value| !self.of(value).is_none());
            let results = match inst.op {
                _ if (is_frozen && self.subject.arrays_written_by(id).is_empty())
                    || !is_touched() =>
                {
                    vec![Dependence::None; inst.results.len()]
                }
                Op::For { .. } => self.for_loop(id)?,
                Op::If => self.branch(inst)?,
                Op::While | Op::Store(_) | Op::Atomic { .. } => return None,
                _ if inst.results.len() == 1 => {
                    let guarded = || self.floored(inst).or_else(|| self.kept_finite(inst));
                    vec![self.result(inst).or_else(guarded).unwrap_or(Dependence::Other)]
                }
                _ => vec![Dependence::Other; inst.results.len()],
            };
            let pairs = inst.results.iter().copied().zip(results);
            self.found.extend(pairs.filter(|(value, _)| !self.frozen.contains(value)));
        }
        Some(())
    }

    fn yields(&mut self, block: Block) -> Option<Vec<Dependence>> {
        let block = &self.subject.kernel[block];
        self.follow(&block.insts)?;
        Some(block.yields.iter().map(|&value| self.of(value).clone()).collect())
    }

    fn branch(&mut self, inst: &InstData) -> Option<Vec<Dependence>> {
        self.of(inst.condition()).is_none().then_some(())?;
        let (then, otherwise) = (self.yields(inst.blocks[0])?, self.yields(inst.blocks[1])?);
        let join = |(a, b)| {
            if self.agree(a, b) { a.map(|it| Some(it.impure())) } else { Dependence::Other }
        };
        Some(then.iter().zip(&otherwise).map(join).collect())
    }

    /// A sum that starts at zero takes the dependence of its terms, so that is guessed and checked.
    fn for_loop(&mut self, id: Inst) -> Option<Vec<Dependence>> {
        let Subject { kernel, structure, .. } = self.subject;
        let it = for_loop(kernel, id);
        [it.start, it.stop, it.step].iter().all(|&it| self.of(it).is_none()).then_some(())?;
        let inits = it.inits.iter().map(|&init| self.of(init).map(|it| Some(it.impure())));
        let mut carried = Vec::from_iter(inits);
        self.found.extend(it.carried.iter().copied().zip(carried.clone()));
        self.yields(it.body)?;
        for (slot, guess) in carried.iter_mut().enumerate() {
            if self.subject.number(it.inits[slot]) == Some(0.0)
                && structure.is_sum(kernel, id, slot)
                && let Some(add) = kernel.producer(it.yields[slot])
                && let Some(term) = add.args.iter().find_map(|&arg| match self.of(arg) {
                    Dependence::Scaled(term) => Some(term),
                    _ => None,
                })
            {
                *guess = Dependence::Scaled(term.impure());
            }
        }
        loop {
            self.found.extend(it.carried.iter().copied().zip(carried.clone()));
            let (yields, mut is_settled) = (self.yields(it.body)?, true);
            for (guess, found) in carried.iter_mut().zip(&yields) {
                if !matches!(guess, Dependence::Other) && !self.agree(guess, found) {
                    (*guess, is_settled) = (Dependence::Other, false);
                }
            }
            if is_settled {
                return Some(carried);
            }
        }
    }

    /// The dependence of `a + sign * b` if they are shifted, or of `a * b^sign` if they are scaled.
    fn joined(
        &self,
        terms: [Option<&Term>; 2],
        sign: f64,
        kind: fn(Term) -> Dependence,
    ) -> Option<Dependence> {
        let (a, b) = match (terms[0], terms[1].map(|it| it.times(sign))) {
            (Some(a), Some(b)) => (a, b),
            (a, b) => {
                return Some(a.or(b.as_ref()).map_or(Dependence::None, |it| kind(it.impure())));
            }
        };
        (a.axes == b.axes).then_some(())?;
        let sum = |at: usize| match self.are_close(a.rates[at], -b.rates[at]) {
            true => 0.0,
            false => a.rates[at] + b.rates[at],
        };
        Some(match [sum(0), sum(1)] {
            [0.0, 0.0] => Dependence::None,
            rates => kind(Term { rates, is_pure: a.is_pure && b.is_pure, ..b }),
        })
    }

    fn product(&self, a: &Dependence, b: &Dependence, sign: f64) -> Option<Dependence> {
        let terms = [a, b].map(|it| match it {
            Dependence::None => Some(None),
            Dependence::Scaled(term) => Some(Some(term)),
            _ => None,
        });
        self.joined([terms[0]?, terms[1]?], sign, Dependence::Scaled)
    }

    /// The dependence of a choice between two values, or of a sum of scaled ones. Zero scales with
    /// anything, and an infinity shifts with anything.
    fn either(&self, own: &Dependence, other: Value) -> Option<Dependence> {
        let fits = match (own, self.subject.number(other)) {
            (Dependence::Scaled(_), Some(number)) => number == 0.0,
            (Dependence::Shifted(_), Some(number)) => number.is_infinite(),
            _ => self.agree(own, self.of(other)),
        };
        fits.then(|| own.map(|it| Some(it.impure())))
    }

    fn either_of(&self, [a, b]: [Value; 2]) -> Option<Dependence> {
        self.either(self.of(a), b).or_else(|| self.either(self.of(b), a))
    }

    /// For a test of a maximum against minus infinity, or of a sum of weights against zero: whether
    /// it holds for an empty row, one whose weights are all zero.
    fn finds_empty_rows(&self, test: &InstData) -> Option<bool> {
        let kernel = &self.subject.kernel;
        let holds = holds_at_bound(test)?;
        let [x, bound] = test.sides();
        let is_bound = match self.of(x) {
            Dependence::Shifted(term) if term.is_pure => {
                self.subject.number(bound)? == f64::NEG_INFINITY
            }
            Dependence::Scaled(_) => self.subject.number(bound)? == 0.0,
            _ => false,
        };
        (is_bound && kernel.ty(x).size() == kernel.ty(self.maximum).size()).then_some(holds)
    }

    /// The dependence of a choice that gives an empty row a stand-in, if that only keeps NaNs away.
    fn guarded(&self, inst: &InstData, rows: Option<&Term>) -> Option<Dependence> {
        let test = self.subject.kernel.producer(self.subject.unmoved(inst.condition()))?;
        let holds = self.finds_empty_rows(test)?;
        let [tested, _] = test.sides();
        let [usual, stand_in] = [!holds, holds].map(|it| inst.chosen(it));
        let number = self.subject.number(stand_in)?;
        // A test that has been moved may have been moved to other rows.
        let is_of_own_rows = match (rows, self.of(usual)) {
            (Some(rows), Dependence::Shifted(own) | Dependence::Scaled(own)) => {
                rows.axes == own.axes
            }
            _ => rows.is_none() && inst.condition() == test.result(),
        };
        match (self.of(tested), self.of(usual)) {
            _ if !is_of_own_rows => None,
            (Dependence::Scaled(_), _)
                if test.op == Op::Compare(Comparison::Gt)
                    && self.subject.may_be_negative(tested) =>
            {
                None
            }
            (_, own) if usual == tested => Some(own.clone()),
            // A correction of 1 would keep the first sums, unless the row is still empty afterwards.
            (Dependence::Shifted(maximum), own) if self.correction(own).is_some() => {
                (number == 0.0 || (number == 1.0 && maximum.rates[0] == 0.0)).then(|| own.clone())
            }
            // A row that is still empty has no weights.
            (Dependence::Shifted(maximum), own) if maximum.rates[0] == 0.0 => {
                self.either(own, stand_in)
            }
            _ => None,
        }
    }

    /// The term of a value that is just `exp(rate * (old maximum - new maximum))`.
    pub fn correction<'b>(&self, dependence: &'b Dependence) -> Option<&'b Term> {
        match dependence {
            Dependence::Scaled(term @ Term { rates: [before, after], is_pure: true, .. }) => {
                (*before > 0.0 && self.are_close(*before, -after)).then_some(term)
            }
            _ => None,
        }
    }

    /// The dependence of a maximum that is kept from minus infinity. No score below such a floor has
    /// any weight beside it, so it is one more stand-in for an empty row.
    fn kept_finite(&self, inst: &InstData) -> Option<Dependence> {
        const FLOOR: f64 = -1e19;
        matches!(inst.op, Op::Binary(BinaryOp::Max | BinaryOp::MaxNan)).then_some(())?;
        let [a, b] = inst.sides();
        [[a, b], [b, a]].into_iter().find_map(|[maximum, floor]| {
            let is_pure = matches!(self.of(maximum), Dependence::Shifted(term) if term.is_pure);
            (is_pure && self.subject.number(floor)? <= FLOOR).then(|| self.of(maximum).clone())
        })
    }

    /// The dependence of a sum of weights that is kept from zero, by a number that is too small to
    /// count beside 1: as an addend, it is lost in the rounding of the exponentials.
    fn floored(&self, inst: &InstData) -> Option<Dependence> {
        let is_double = self.subject.kernel.ty(inst.result()).element == DType::F64.into();
        let most = match inst.op {
            Op::Binary(BinaryOp::Max | BinaryOp::MaxNan) => 0.5,
            Op::Binary(BinaryOp::Add) if is_double => 2e-15,
            Op::Binary(BinaryOp::Add) => 1e-6,
            _ => return None,
        };
        let [a, b] = inst.sides();
        [[a, b], [b, a]].into_iter().find_map(|[denominator, floor]| {
            let Dependence::Scaled(term) = self.of(denominator) else { return None };
            ((0.0..=most).contains(&self.subject.number(floor)?)
                && self.subject.is_denominator(denominator))
            .then(|| Dependence::Scaled(term.impure()))
        })
    }

    fn result(&self, inst: &InstData) -> Option<Dependence> {
        use Dependence::{Scaled, Shifted};
        let kernel = &self.subject.kernel;
        let arg = |position: usize| self.of(inst.args[position]);
        let number = |position: usize| {
            self.subject.number(inst.args[position]).filter(|it| it.is_finite() && *it != 0.0)
        };
        let op = own_operation(&inst.op)?;
        Some(match (&op, arg(0)) {
            (Op::Cast(_) | Op::Hint(..), own) if is_float(kernel, inst.result()) => own.clone(),
            (_, own) if is_move(inst) => own.map(|term| self.moved(inst, term)),
            (Op::Compare(_), own) => self.finds_empty_rows(inst).map(|_| match own {
                Shifted(term) if self.is_running => Dependence::Empty(term.clone()),
                _ => Dependence::None,
            })?,
            (Op::Select, Dependence::Empty(rows)) => self.guarded(inst, Some(rows))?,
            (Op::Select, Dependence::None) => {
                self.guarded(inst, None).or_else(|| self.either_of(inst.sides()))?
            }
            (Op::Unary(UnaryOp::Exp), Shifted(term)) => Scaled(term.clone()),
            (Op::Unary(UnaryOp::Exp2), Shifted(term)) => Scaled(term.times(LN_2)),
            (Op::Unary(UnaryOp::Log), Scaled(term)) => Shifted(term.clone()),
            (Op::Unary(UnaryOp::Log2), Scaled(term)) => Shifted(term.times(1.0 / LN_2)),
            (Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), _) => {
                let terms = [arg(0), arg(1)].map(|it| match it {
                    Dependence::None => Some(None),
                    Shifted(term) => Some(Some(term)),
                    _ => None,
                });
                match terms {
                    [Some(a), Some(b)] => {
                        self.joined([a, b], if *op == BinaryOp::Add { 1.0 } else { -1.0 }, Shifted)?
                    }
                    _ => self.either_of(inst.sides())?,
                }
            }
            (Op::Binary(BinaryOp::Mul), own) => match (own, arg(1)) {
                (Shifted(term), _) => Shifted(term.times(number(1)?)),
                (_, Shifted(term)) => Shifted(term.times(number(0)?)),
                (a, b) => self.product(a, b, 1.0)?,
            },
            (Op::Binary(BinaryOp::Div | BinaryOp::DivExact), own) => match own {
                Shifted(term) => Shifted(term.times(1.0 / number(1)?)),
                _ => self.product(own, arg(1), -1.0)?,
            },
            (Op::Reduce { axis }, own) => {
                let (op, axis) = (combining_op(kernel, inst)?, usize::from(*axis));
                (is_extreme(op) || (op == BinaryOp::Add && matches!(own, Scaled(_))))
                    .then_some(())?;
                own.map(|term| {
                    let axes = term.axes.iter().map(|&it| it - usize::from(it > axis)).collect();
                    (!term.axes.contains(&axis)).then(|| Term { axes, ..term.impure() })
                })
            }
            (Op::Dot(_), a) => {
                let last = kernel.ty(inst.result()).rank() - 1;
                let [a, b] = [(a, last), (arg(1), last - 1)].map(|(side, summed)| {
                    side.map(|term| (!term.axes.contains(&summed)).then(|| term.impure()))
                });
                self.either(&self.product(&a, &b, 1.0)?, inst.dot().acc)?
            }
            _ => return None,
        })
    }

    fn moved(&self, inst: &InstData, term: &Term) -> Option<Term> {
        let [old, new] =
            [inst.operand(), inst.result()].map(|it| &self.subject.kernel.ty(it).shape);
        let (old_axes, new_axes) = (long_axes(old), long_axes(new));
        let keeps_axes = old_axes.iter().map(|&it| old[it]).eq(new_axes.iter().map(|&it| new[it]));
        let axes = term.axes.iter().map(|&axis| match &inst.op {
            Op::Permute(order) => order.iter().position(|&it| usize::from(it) == axis),
            Op::Reshape => keeps_axes.then(|| new_axes[old_axes.partition_point(|&it| it < axis)]),
            _ => Some(axis),
        });
        Some(Term { axes: axes.collect::<Option<_>>()?, ..term.clone() })
    }
}

/// For a comparison that tells a bound from all that is above it, whether it holds at the bound.
pub(super) fn holds_at_bound(test: &InstData) -> Option<bool> {
    match test.op {
        Op::Compare(Comparison::Eq) => Some(true),
        Op::Compare(Comparison::Ne | Comparison::Gt) => Some(false),
        _ => None,
    }
}

/// The operation, or the IR's own for a libdevice function.
pub(super) fn own_operation(op: &Op) -> Option<Op> {
    let Op::Libdevice(symbol) = op else { return Some(op.clone()) };
    names(symbol).find_map(|name| match name {
        "exp" => Some(Op::Unary(UnaryOp::Exp)),
        "exp2" => Some(Op::Unary(UnaryOp::Exp2)),
        "log" => Some(Op::Unary(UnaryOp::Log)),
        "log2" => Some(Op::Unary(UnaryOp::Log2)),
        "fdiv" | "ddiv" | "fdivide" => Some(Op::Binary(BinaryOp::Div)),
        _ => None,
    })
}
