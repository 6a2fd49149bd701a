//! An online softmax that keeps its result normalised, by dividing in every iteration.
//!
//! ```text
//! more = l * correction + sum(p);  y = y * (correction * l / more) + (p / more) @ v;  l = more
//! ```
//!
//! If `y * l` would be the same for any sequence of `l`, it can be found with 1 throughout, and
//! divided once at the end. That is the usual online softmax.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, Comparison, Definition, Inst, Kernel, Op, Value};

use super::dependence::{Analysis, Dependence, Term};
use super::{Search, Shifts};
use crate::activity::Activity;
use crate::draft::Draft;
use crate::launch::Subject;
use crate::numbers::number;
use crate::rewrite::{Copier, Rewrite};
use crate::structure::{for_loop, needed_in};

struct Normalised<'a> {
    inst: Inst,
    /// The slot that the others are divided by. The analysis has its logarithm for a maximum.
    denominator: usize,
    means: Vec<(usize, Term)>,
    analysis: Analysis<'a>,
}

impl Search<'_> {
    /// The kernel with a plain sum, if the loop is an online softmax once it no longer divides.
    pub(super) fn after_denormalising(
        &self,
        slot: usize,
        shifts: &Shifts,
        inputs: &[usize],
        outputs: &[usize],
    ) -> Option<(Kernel, Shifts)> {
        let is_pure = self.can_run_again() && self.subject.arrays_written_by(self.inst).is_empty();
        let slots = self.subject.kernel.as_for(self.inst).filter(|_| is_pure)?.carried.len();
        let normalised = (0..slots).filter(|&it| it != slot).find_map(|it| self.normalised(it))?;
        let mut shifts = shifts.clone();
        let (kernel, inst) = normalised.rewrite(&mut shifts)?;
        let subject = &Subject::new(self.subject.launch, kernel);
        let (frozen, maximum) = (&shifts.frozen, subject.kernel[inst].results[slot]);
        let search = Search { subject, frozen, inst, maximum };
        search.with_plain_sum(slot, &shifts, &Activity::new(subject, inputs, outputs, frozen))
    }

    fn normalised(&self, denominator: usize) -> Option<Normalised<'_>> {
        let Subject { kernel, structure, .. } = self.subject;
        let (it, ty) = (for_loop(kernel, self.inst), kernel.ty(self.maximum));
        let body = &kernel[it.body].insts;
        let fits = kernel.ty(it.carried[denominator]) == ty
            && structure.block_of(kernel, it.yields[denominator]) == it.body
            && kernel.producer(it.yields[denominator])?.results.len() == 1;
        fits.then_some(())?;
        let ends = [(it.carried[denominator], [1.0, 0.0]), (it.yields[denominator], [0.0, 1.0])];
        let scaled =
            |(value, rates)| (value, Dependence::Scaled(Term::of_maximum(&ty.shape, rates)));
        let mut analysis = self.analysis(ends.map(scaled));
        analysis.follow(body)?;

        let means = it.carried.iter().enumerate().filter_map(|(slot, &mean)| {
            let products = body.iter().map(|&inst| &kernel[inst]);
            let term =
                products.filter(|it| it.op == Op::Binary(BinaryOp::Mul)).find_map(|inst| {
                    match analysis.of(inst.other_side(mean)?) {
                        Dependence::Scaled(term) if term.rates == [1.0, -1.0] => Some(term.clone()),
                        _ => None,
                    }
                })?;
            let fits = slot != denominator
                && term.axes.is_sorted()
                && kernel.ty(mean).element == ty.element
                && self.starts_at_zero(it.inits[slot]);
            fits.then_some((slot, Term { is_pure: false, ..term }))
        });
        let means = Vec::from_iter(means);

        let mut expected = vec![Dependence::None; it.carried.len()];
        expected[denominator] = analysis.of(it.yields[denominator]).clone();
        for (slot, term) in &means {
            let scaled = |rates| Dependence::Scaled(Term { rates, ..term.clone() });
            analysis.given.insert(it.carried[*slot], scaled([-1.0, 0.0]));
            expected[*slot] = scaled([0.0, -1.0]);
        }
        analysis.follow(body)?;
        let holds =
            it.yields.iter().zip(&expected).all(|(&it, to)| analysis.agree(analysis.of(it), to));
        (holds && !means.is_empty()).then_some(Normalised {
            inst: self.inst,
            denominator,
            means,
            analysis,
        })
    }

    /// Whether a mean is zero before the first loop. Another start would be lost with a denominator of 0.
    fn starts_at_zero(&self, mean: Value) -> bool {
        let kernel = &self.subject.kernel;
        match kernel.definition(mean) {
            Definition::Result(inst, slot) if kernel.as_for(inst).is_some() => {
                self.starts_at_zero(for_loop(kernel, inst).inits[slot])
            }
            _ => self.subject.number(mean) == Some(0.0),
        }
    }
}

impl Normalised<'_> {
    /// The kernel with a loop that does not divide, and that loop.
    fn rewrite(&self, shifts: &mut Shifts) -> Option<(Kernel, Inst)> {
        let subject = self.analysis.subject;
        let kernel = &subject.kernel;
        let it = for_loop(kernel, self.inst);
        let mut copier = Copier::new(kernel, Draft::new(kernel.clone(), Vec::new()));
        let out = &mut copier.out;
        out.span = kernel[self.inst].span;
        let added = out.open(&[]);
        let mut inits = it.inits.to_vec();
        for (slot, term) in &self.means {
            let denominator = term.spread(out, inits[self.denominator], inits[*slot]);
            inits[*slot] = out.mul(inits[*slot], denominator);
        }

        // The body runs as it was for the other slots, and again with a denominator of 1 for the means.
        let bounds = [it.start, it.stop, it.step];
        let open = out.open_for(bounds, &inits);
        let (body, carried) = (out.block, open.params[1..].to_vec());
        let means = self.divided(out, &carried, carried[self.denominator]);
        copier.bind(it.index, open.params[0]);
        copier.bind_all(it.carried, &means);
        let mut yields = copier.inline(it.body);
        copier.bind_all(it.carried, &carried);
        self.run_with_unit_denominator(&mut copier);
        self.means.iter().for_each(|&(slot, _)| yields[slot] = copier.get(it.yields[slot]));

        let out = &mut copier.out;
        let (used, insts) = needed_in(&out.kernel, body, &yields);
        out.kernel[body].insts = insts;
        self.means.iter().all(|&(slot, _)| !used.contains(&means[slot])).then_some(())?;
        out.span = kernel[self.inst].span;
        let sums = out.close_for(open, bounds, &inits, &yields);
        let inst = out.last_inst();
        let denominator = sums[self.denominator];
        let is_empty = out.is(Comparison::Eq, denominator, 0);
        let one = out.float_like(denominator, 1.0);
        let divisor = out.select(is_empty, one, denominator);
        let new = self.divided(out, &sums, divisor);
        let added = out.close(added, &[]);
        let replaced = FxHashMap::from_iter(kernel[self.inst].results.iter().copied().zip(new));
        Some((shifts.supersede(subject, self.inst, copier.out, added, &replaced), inst))
    }

    /// The slots, with the sums turned into means.
    fn divided(&self, out: &mut Draft, slots: &[Value], denominator: Value) -> Vec<Value> {
        let mut slots = slots.to_vec();
        for (slot, term) in &self.means {
            let denominator = term.spread(out, denominator, slots[*slot]);
            slots[*slot] = out.binary(BinaryOp::Div, slots[*slot], denominator);
        }
        slots
    }

    /// Copies the instructions that depend on the denominator, but for products and quotients by 1.
    fn run_with_unit_denominator(&self, copier: &mut Copier) {
        let Subject { kernel, launch, .. } = self.analysis.subject;
        let it = for_loop(kernel, self.inst);
        let masses = [it.carried[self.denominator], it.yields[self.denominator]];
        let one = copier.out.float(kernel.ty(masses[0]), 1.0);
        copier.bind_all(&masses, &[one; 2]);
        let depends = |result: &Value| {
            !masses.contains(result) && !matches!(self.analysis.of(*result), Dependence::None)
        };
        for &id in
            kernel[it.body].insts.iter().filter(|&&id| kernel[id].results.iter().any(depends))
        {
            let inst = &kernel[id];
            let is_one = |&it: &Value| number(launch, &copier.out.kernel, it) == Some(1.0);
            match (&inst.op, &copier.get_all(&inst.args)[..]) {
                (Op::Binary(BinaryOp::Mul | BinaryOp::Div | BinaryOp::DivExact), [x, one])
                | (Op::Binary(BinaryOp::Mul), [one, x])
                    if is_one(one) =>
                {
                    copier.bind(inst.result(), *x)
                }
                _ => copier.copy(id),
            }
        }
    }
}
