//! Turns an online softmax into a plain sum.
//!
//! It is a loop with a running maximum `m` and sums that it rescales:
//!
//! ```text
//! higher = max(m, max(s));  c = c * exp(m - higher) + exp(s - higher) @ v;  m = higher
//! ```
//!
//! If any sequence of `m` would do, so would one number throughout. Every correction is then 1, and the
//! loop is a plain sum, whose derivative needs no tape and no order. That number is the
//! log-sum-exp that the first loop ends with. So the weights are at most 1 and the adjoints keep
//! the cotangent's size, which matters when both are rounded to halves for a dot.
//!
//! The loop may carry a log-sum-exp beside `m` or in its place (`log_sum`).

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Comparison, DType, Inst, Kernel, Op, UnaryOp, Value};

use super::dependence::{Dependence, Term};
use super::log_sum::LogSum;
use super::{Search, Shifts};
use crate::activity::Activity;
use crate::draft::Draft;
use crate::launch::Subject;
use crate::rewrite::{Copier, Rewrite};
use crate::structure::{Iteration, Structure, for_loop, is_move};

/// A loop that is an online softmax.
struct Online {
    inst: Inst,
    /// The slot of the running maximum, or of the log-sum-exp that stands for one.
    slot: usize,
    log: Option<LogSum>,
    /// As [`Iteration::yields`].
    yields: Vec<Value>,
    /// The slots of the sums, each of which goes as `exp(rates[1] * maximum)`.
    sums: Vec<(usize, Term)>,
    /// The corrections, and the weights.
    ones: FxHashSet<Value>,
    weights: Vec<Value>,
}

impl Search<'_> {
    /// The kernel with a plain sum for the loop, if that is an online softmax.
    pub(super) fn with_plain_sum(
        &self,
        slot: usize,
        shifts: &Shifts,
        activity: &Activity,
    ) -> Option<(Kernel, Shifts)> {
        let (online, mut shifts) = (self.online(slot)?, shifts.clone());
        // Minus infinity wipes out the first sums, but only if the loop runs.
        let inits = for_loop(&self.subject.kernel, self.inst).inits;
        let is_wiped = self.subject.number(inits[slot]) == Some(f64::NEG_INFINITY);
        (!is_wiped || online.sums.iter().all(|&(at, _)| !activity.has(inits[at]))).then_some(())?;
        let (kernel, inst) = online.rewrite(self.subject, &mut shifts);
        // The new loop never runs forward, so it can have no tape.
        let structure = Structure::new(&kernel);
        let mut others = kernel[self.inst].results.iter().enumerate().filter(|&(at, _)| at != slot);
        let are_sums =
            others.all(|(at, &it)| !activity.has(it) || structure.is_sum(&kernel, inst, at));
        are_sums.then_some((kernel, shifts))
    }

    fn online(&self, slot: usize) -> Option<Online> {
        let kernel = &self.subject.kernel;
        let (it, element) = (kernel.as_for(self.inst)?, kernel.ty(self.maximum).element);
        let Iteration { block, yields } = Iteration::of(kernel, self.inst, slot);
        let body = Vec::from_iter(kernel[block].insts.iter().map(|&inst| &kernel[inst]));
        let is_plain = matches!(element.storage(), DType::F32 | DType::F64)
            && self.subject.structure.block_of(kernel, yields[slot]) == block
            && self.can_run_again();
        is_plain.then_some(())?;

        let ends = [(it.carried[slot], [1.0, 0.0]), (yields[slot], [0.0, 1.0])];
        let mut given = ends.map(|(value, rates)| (value, self.shifted(rates))).to_vec();
        let log = (0..yields.len()).filter(|_| block == it.body).find_map(|it| self.log_sum(it));
        match &log {
            Some(log) if log.slot == slot => given.extend(self.at_unit_total(log)?),
            Some(log) => {
                given.extend([it.carried, &yields].map(|it| (it[log.slot], Dependence::Other)))
            }
            None => {}
        }
        let mut analysis = self.iteration(given)?;
        let correction = |value: Value| analysis.correction(analysis.of(value)).cloned();
        let ones =
            body.iter().flat_map(|inst| &inst.results).filter(|&&it| correction(it).is_some());
        let ones = FxHashSet::from_iter(ones.copied());
        let sums = it.carried.iter().enumerate().filter_map(|(slot, &sum)| {
            let mut products = body.iter().filter(|inst| inst.op == Op::Binary(BinaryOp::Mul));
            let term = products.find_map(|inst| correction(inst.other_side(sum)?))?;
            let fits = term.axes.is_sorted() && kernel.ty(sum).element == element;
            fits.then(|| (slot, Term { rates: [0.0, term.rates[1]], is_pure: false, ..term }))
        });
        let sums = Vec::from_iter(sums);

        let mut expected = vec![Dependence::None; it.carried.len()];
        expected[slot] = self.shifted([0.0, 1.0]);
        for (slot, term) in &sums {
            let before = Term { rates: [term.rates[1], 0.0], ..term.clone() };
            analysis.given.insert(it.carried[*slot], Dependence::Scaled(before));
            expected[*slot] = Dependence::Scaled(term.clone());
        }
        analysis.follow(&kernel[it.body].insts)?;
        let mut checked = yields.clone();
        if let Some(log) = &log {
            (checked[log.slot], expected[log.slot]) =
                (log.added, Dependence::Scaled(log.term.clone()));
            let is_maximum = matches!(analysis.of(log.shift), Dependence::Shifted(it) if it.is_pure)
                && analysis.agree(analysis.of(log.shift), &self.shifted([0.0, 1.0]));
            is_maximum.then_some(())?;
        }
        let holds =
            checked.iter().zip(&expected).all(|(&it, to)| analysis.agree(analysis.of(it), to));
        (holds && (log.is_some() || !sums.is_empty())).then_some(())?;
        // A log-sum-exp keeps its derivative, so anything may depend on it.
        (log.as_ref().is_some_and(|log| log.slot == slot) || self.is_arbitrary(&sums))
            .then_some(())?;

        // An exponential that is masked afterwards may have overflowed.
        let is_masked =
            |value| body.iter().any(|it| it.op == Op::Select && it.args.contains(&value));
        let weights = body.iter().filter(|inst| matches!(inst.op, Op::Unary(_) | Op::Libdevice(_)));
        let weights = weights.map(|inst| inst.result()).filter(|&value| {
            matches!(analysis.of(value), Dependence::Scaled(_)) && !is_masked(value)
        });
        Some(Online { inst: self.inst, slot, log, yields, sums, ones, weights: weights.collect() })
    }
}

impl Online {
    /// The kernel with the plain sum, and that loop.
    fn rewrite(&self, subject: &Subject, shifts: &mut Shifts) -> (Kernel, Inst) {
        let kernel = &subject.kernel;
        let (it, results) = (for_loop(kernel, self.inst), &kernel[self.inst].results);
        let mut copier = Copier::new(kernel, Draft::new(kernel.clone(), Vec::new()));
        let out = &mut copier.out;
        out.span = kernel[self.inst].span;
        let added = out.open(&[]);
        let is_finite = out.is_finite(results[self.slot]);
        let maximum = out.only_where(is_finite, results[self.slot]);
        let shift = self.log_sum_exp(kernel, out, maximum);
        let mut inits = it.inits.to_vec();
        for (slot, term) in &self.sums {
            inits[*slot] = rescale(out, inits[*slot], term, it.inits[self.slot], shift);
        }
        let last_total = self.log.as_ref().map(|LogSum { slot, term, .. }| {
            inits[*slot] = factor(out, term, inits[*slot], shift);
            factor(out, term, results[*slot], shift)
        });

        let bounds = [it.start, it.stop, it.step];
        let open = out.open_for(bounds, &inits);
        let carried = open.params[1..].to_vec();
        let mut fixed = FxHashMap::from_iter([(self.yields[self.slot], shift)]);
        let own_log = self.log.as_ref().filter(|log| log.slot == self.slot);
        if let Some(log) = own_log {
            fixed.extend([(log.shift, shift), (log.total, out.float_like(shift, 1.0))]);
        }
        copier.bind_all(&kernel[it.body].params, &open.params);
        copier.bind(it.carried[self.slot], shift);
        self.log.iter().for_each(|log| copier.bind(it.carried[log.slot], shift));
        let mut pass = FixedShift { ones: &self.ones, fixed, copier };
        let mut yields = pass.inline(it.body);
        let mut copier = pass.copier;
        shifts.weights.extend(copier.get_all(&self.weights));
        yields[self.slot] = carried[self.slot];
        if let Some(log) = &self.log {
            let added = copier.get(log.added);
            yields[log.slot] = copier.out.add(carried[log.slot], added);
        }
        let out = &mut copier.out;
        out.span = kernel[self.inst].span;
        let mut new = out.close_for(open, bounds, &inits, &yields);
        let inst = out.last_inst();

        if let (Some(LogSum { slot, term, .. }), Some(total)) = (&self.log, last_total) {
            shifts.equals.insert(new[*slot], total);
            new[*slot] = plus_logarithm(out, shift, term, new[*slot]);
        }
        let last = own_log.map_or(maximum, |log| out.only_where(is_finite, new[log.slot]));
        for (slot, term) in &self.sums {
            // The shift is then the last log-sum-exp, whose adjoint needs the sum.
            shifts.equals.extend(own_log.map(|_| (new[*slot], results[*slot])));
            new[*slot] = rescale(out, new[*slot], term, shift, last);
        }
        let added = out.close(added, &[]);

        let mut replaced = FxHashMap::from_iter(results.iter().copied().zip(new));
        if own_log.is_none() {
            replaced.remove(&results[self.slot]);
        }
        (shifts.supersede(subject, self.inst, copier.out, added, &replaced), inst)
    }

    /// The shift at which the weights sum to 1, if the loop sums them. Otherwise the maximum.
    fn log_sum_exp(&self, kernel: &Kernel, out: &mut Draft, maximum: Value) -> Value {
        let results = &kernel[self.inst].results;
        if let Some(log) = &self.log {
            let is_finite = out.is_finite(results[log.slot]);
            return out.only_where(is_finite, results[log.slot]);
        }
        let sums_weights = |mut value: Value| {
            while let Some(inst) = kernel.producer(value).filter(|_| !self.weights.contains(&value))
            {
                value = match inst.op {
                    Op::Reduce { .. } => inst.combined(),
                    Op::Cast(_) => inst.operand(),
                    _ if is_move(inst) => inst.operand(),
                    _ => break,
                };
            }
            self.weights.contains(&value)
        };
        let is_denominator = |(slot, _): &&(usize, Term)| {
            let terms = kernel.producer(self.yields[*slot]).map_or(&[][..], |add| &add.args);
            kernel.ty(results[*slot]) == kernel.ty(results[self.slot])
                && terms.iter().any(|&term| sums_weights(term))
        };
        let Some((slot, term)) = self.sums.iter().find(is_denominator) else { return maximum };
        let denominator = results[*slot];
        let is_positive = out.is(Comparison::Gt, denominator, 0);
        let is_finite = out.is_finite(denominator);
        let is_usable = out.binary(BinaryOp::And, is_positive, is_finite);
        let one = out.float_like(denominator, 1.0);
        let denominator = out.select(is_usable, denominator, one);
        plus_logarithm(out, maximum, term, denominator)
    }
}

/// The shift at which a sum would be 1.
fn plus_logarithm(out: &mut Draft, shift: Value, term: &Term, sum: Value) -> Value {
    let log = out.unary(UnaryOp::Log, sum);
    let unit = out.float_like(sum, -1.0 / term.rates[1]);
    let offset = out.mul(log, unit);
    out.add(shift, offset)
}

/// What a sum that was taken at one shift is multiplied by, to be as at another.
fn factor(out: &mut Draft, term: &Term, from: Value, to: Value) -> Value {
    let distance = out.binary(BinaryOp::Sub, to, from);
    let rate = out.float_like(to, term.rates[1]);
    let exponent = out.mul(distance, rate);
    out.unary(UnaryOp::Exp, exponent)
}

fn rescale(out: &mut Draft, sum: Value, term: &Term, from: Value, to: Value) -> Value {
    let factor = factor(out, term, from, to);
    let factor = term.spread(out, factor, sum);
    out.mul(sum, factor)
}

/// Copies a loop's body with one shift in place of every maximum.
struct FixedShift<'a> {
    ones: &'a FxHashSet<Value>,
    /// The values that the shift settles, each with what it then is.
    fixed: FxHashMap<Value, Value>,
    copier: Copier<'a>,
}

impl<'a> Rewrite<'a> for FixedShift<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, id: Inst) {
        let inst = &self.copier.source[id];
        if let [result] = inst.results[..]
            && let Some(&value) = self.fixed.get(&result)
        {
            return self.copier.bind(result, value);
        }
        let is_product = inst.op == Op::Binary(BinaryOp::Mul);
        let correction = inst.args.iter().find(|arg| is_product && self.ones.contains(arg));
        match correction.and_then(|&it| inst.other_side(it)) {
            Some(sum) => self.copier.bind(inst.result(), self.copier.get(sum)),
            _ => self.copy(id),
        }
    }
}
