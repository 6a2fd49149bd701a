//! Orders one iteration of a pipelined loop: when it waits for tiles, frees them and fetches more,
//! and when it issues each `wgmma` and waits for it.
//!
//! Iteration `i` refills the slots of iteration `i - 1`, after it has issued its first dot, so that
//! the tensor cores work meanwhile. A dot that only adds onto its own last result *overlaps* the
//! next iteration:
//!
//! ```text
//! acquire i; issue dot i; wait for dot i - 1; release i - 1; refill
//! ```
//!
//! Where one dot feeds another, as in attention, the second is *deferred*: it is issued behind the
//! next iteration's first, and runs while that one's result is worked on. Two warp groups fall
//! out of step by themselves; making them take turns at named barriers is slower.
//!
//! ```text
//! issue first i and second i - 1; wait for the first; arithmetic; wait for the second; rescale
//! ```

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, BlockData, Inst, Op, Value};

use super::structure::{all_uses, producers, with_nested};
use super::{Analyses, Dot, Pipeline, Plan, Side, Unit, WARP_GROUP_BITS};
use crate::Optimisation;

/// What a thread needs beside its tiles' registers.
const SPARE_REGISTERS: u32 = 48;
/// A loop must be able to run this often for deferring to be worth a second copy of its body.
const LEAST_DEFERRING_TRIPS: u64 = 3;

/// Whose tiles or dots are meant: this iteration's, or the one's before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    Now,
    Previous,
}

/// Channels are named by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Acquire(usize),
    Release(usize, Age),
    Refill(usize),
    Run,
    /// Issues the dot, and then any that the previous iteration deferred.
    Issue,
    /// Waits for the dot, and for all before it.
    Finish,
    /// Leaves the dot running into the next iteration.
    Leave,
    /// Waits for the dots that the previous iteration left running, once one more is issued.
    AwaitPrevious,
    FinishDeferred,
    /// Keeps the dot's operands for the next iteration.
    Defer,
}

/// A dot whose result is only carried.
#[derive(Clone, Copy)]
pub struct Carried {
    pub dot: Inst,
    /// Its result's position among the carried values.
    pub position: usize,
}

pub struct Schedule {
    /// What comes before any instruction.
    pub opening: Vec<Step>,
    /// The consumer's instructions in their new order, each with its steps.
    pub insts: Vec<(Inst, Vec<Step>)>,
    pub overlapping: Vec<Carried>,
    pub deferred: Option<Carried>,
    /// For each channel, whether threads load from it, and not just `wgmma`.
    pub is_loaded_from: Vec<bool>,
}

struct Scheduler<'a> {
    cx: &'a Analyses<'a>,
    plan: &'a Plan,
    pipeline: &'a Pipeline,
    looped: Inst,
    body: &'a BlockData,
    dots: Vec<Inst>,
}

impl Schedule {
    pub fn new(cx: &Analyses, plan: &Plan, looped: Inst) -> Self {
        let pipeline = &plan.pipelines[&looped];
        let is_wgmma = |inst: &Inst| plan.dots.get(inst).is_some_and(Dot::is_wgmma);
        let dots = pipeline.consumer.iter().copied().filter(is_wgmma).collect();
        let body = &cx.kernel[cx.kernel[looped].blocks[0]];
        Scheduler { cx, plan, pipeline, looped, body, dots }.schedule()
    }
}

impl Scheduler<'_> {
    fn schedule(&self) -> Schedule {
        let channels = 0..self.pipeline.channels.len();
        let deferral = self.deferral();
        let deferred = deferral.as_ref().map(|deferral| deferral.second);
        let overlapping: Vec<Carried> = match deferred {
            Some(_) => Vec::new(),
            None => self.dots.iter().filter_map(|&dot| self.overlapping(dot)).collect(),
        };
        let read_by = |dots: &[Carried]| -> Vec<usize> {
            let is_read = |&at: &usize| dots.iter().any(|one| self.reads(one.dot, at));
            channels.clone().filter(is_read).collect()
        };
        let mut schedule = Schedule {
            opening: Vec::new(),
            insts: Vec::new(),
            is_loaded_from: channels.clone().map(|at| self.is_loaded_from(at)).collect(),
            overlapping,
            deferred,
        };
        let late = read_by(&[&schedule.overlapping[..], deferred.as_slice()].concat());
        let order = deferral.as_ref().map_or(&self.pipeline.consumer, |deferral| &deferral.order);
        let is_deferred = |inst: Inst| deferred.is_some_and(|second| second.dot == inst);
        let readers = |at: usize| {
            order.iter().copied().filter(move |&inst| self.reads(inst, at) && !is_deferred(inst))
        };
        let recycle =
            || late.iter().flat_map(|&at| [Step::Release(at, Age::Previous), Step::Refill(at)]);
        let prompt = || channels.clone().filter(|at| !late.contains(at));

        if !self.pipeline.is_bulk() {
            schedule.opening.push(Step::Acquire(0));
            schedule.opening.extend(self.dots.is_empty().then_some(Step::Refill(0)));
        }
        for &inst in order {
            let is_due = |&at: &usize| self.pipeline.is_bulk() && readers(at).next() == Some(inst);
            let due = channels.clone().filter(is_due);
            let mut steps: Vec<Step> = due.map(Step::Acquire).collect();
            if deferral.as_ref().is_some_and(|deferral| deferral.needs_second == inst) {
                // These waits also keep `ptxas` from moving the next one ahead of the arithmetic.
                steps.extend(late.iter().copied().map(Step::Acquire));
                steps.push(Step::FinishDeferred);
                steps.extend(recycle());
            }
            let overlaps = schedule.overlapping.iter().any(|one| one.dot == inst);
            let end = if overlaps { Step::Leave } else { Step::Finish };
            if is_deferred(inst) {
                steps.push(Step::Defer);
            } else if self.dots.first() != Some(&inst) {
                steps.extend(if self.dots.contains(&inst) {
                    vec![Step::Issue, end]
                } else {
                    vec![Step::Run]
                });
            } else {
                steps.push(Step::Issue);
                steps.extend(prompt().map(Step::Refill).chain([end]));
                steps.extend(overlaps.then_some(Step::AwaitPrevious));
                steps.extend(recycle().filter(|_| deferred.is_none()));
            }
            let spent = prompt().filter(|&at| readers(at).next_back() == Some(inst));
            steps.extend(spent.map(|at| Step::Release(at, Age::Now)));
            schedule.insts.push((inst, steps));
        }
        schedule
    }

    fn reads(&self, inst: Inst, channel: usize) -> bool {
        self.pipeline.channels[channel].is_read_by(self.cx, inst)
    }

    fn is_loaded_from(&self, channel: usize) -> bool {
        let is_direct = |inst: Inst| {
            let fetched = |value: Value| self.pipeline.channels[channel].supplies(self.cx, value);
            let args = &self.cx.kernel[inst].args;
            let direct = |side: Side| !fetched(args[side as usize]) || self.lasts(inst, side);
            self.dots.contains(&inst) && !fetched(args[2]) && direct(Side::A) && direct(Side::B)
        };
        self.pipeline.consumer.iter().any(|&inst| self.reads(inst, channel) && !is_direct(inst))
    }

    /// Whether `wgmma` reads an operand where it lies, in a slot or a buffer that outlives the loop.
    fn lasts(&self, dot: Inst, side: Side) -> bool {
        let (cx, unit) = (self.cx, self.plan.dots[&dot]);
        let operand = cx.kernel[dot].args[side as usize];
        let Some(source) = cx.views.rearranged(cx.kernel, operand) else { return false };
        let mut fetches = self.pipeline.fetches();
        let in_ring = fetches.find(|fetch| cx.kernel[fetch.load].results[0] == source.value);
        let outside = cx.structure.invariant_in(cx.kernel, source.value, dot);
        let staged = || outside.and(self.plan.staged.get(&source.value).copied());
        let layout = in_ring.map(|fetch| fetch.layout).or_else(staged);
        (side == Side::B || unit.unit == Unit::Wgmma { a_is_shared: true })
            && layout.is_some_and(|layout| unit.reads(side, &layout.viewed(&source.map)))
    }

    /// Whether a dot's `a` is in registers that are written only after an earlier dot's wait.
    fn follows_a_wait(&self, dot: Inst) -> bool {
        let kernel = self.cx.kernel;
        let inputs =
            producers(kernel, [kernel[dot].args[0]], |inst| self.body.insts.contains(&inst));
        self.plan.dots[&dot].unit == Unit::Wgmma { a_is_shared: false }
            && self.dots.iter().any(|earlier| inputs.contains(earlier))
    }

    fn carried(&self, dot: Inst) -> Option<Carried> {
        let (kernel, result) = (self.cx.kernel, self.cx.kernel[dot].results[0]);
        let position = self.body.yields.iter().position(|&value| value == result)?;
        let is_only_carried = self.cx.structure.use_count(result) == 1
            && self.plan.layout(kernel, result) == self.plan.working_layout(dot)
            && !self.plan.staged.contains_key(&self.body.params[1 + position]);
        (is_only_carried && self.lasts(dot, Side::B)).then_some(Carried { dot, position })
    }

    fn overlapping(&self, dot: Inst) -> Option<Carried> {
        let carried = self.carried(dot).filter(|_| self.cx.allows(Optimisation::Overlap))?;
        let param = self.body.params[1 + carried.position];
        let accumulates =
            self.cx.kernel[dot].args[2] == param && self.cx.structure.use_count(param) == 1;
        (accumulates && (self.lasts(dot, Side::A) || self.follows_a_wait(dot))).then_some(carried)
    }
}

struct Deferral {
    second: Carried,
    /// The consumer, with all that must wait for the second dot moved to the end.
    order: Vec<Inst>,
    /// The first of those.
    needs_second: Inst,
}

impl Scheduler<'_> {
    fn deferral(&self) -> Option<Deferral> {
        let (cx, kernel) = (self.cx, self.cx.kernel);
        let [first, second] = self.dots[..] else { return None };
        let second = self.carried(second).filter(|_| self.follows_a_wait(second))?;
        let in_registers = self.plan.dots[&first].unit == Unit::Wgmma { a_is_shared: false };
        let is_ready = (in_registers || self.lasts(first, Side::A)) && self.lasts(first, Side::B);
        let args = &kernel[second.dot].args;
        let is_fetched = |value| self.pipeline.channels.iter().any(|one| one.supplies(cx, value));
        let is_ready = is_ready && !is_fetched(args[0]) && !is_fetched(args[2]);
        let is_worthwhile =
            self.runs_often() && !self.has_company() && self.has_registers(first, second.dot);
        if !(self.pipeline.is_bulk() && is_ready && is_worthwhile && cx.allows(Optimisation::Defer))
        {
            return None;
        }
        // The registers of the second dot's `a` are in use until its wait, so the cast that fills
        // them goes last too.
        let a = args[0];
        let fills_a = |inst: Inst| {
            inst == second.dot
                || (matches!(kernel[inst].op, Op::Cast(_)) && kernel[inst].results[0] == a)
        };
        let mut waiting = FxHashSet::from_iter([self.body.params[1 + second.position]]);
        let (after, before): (Vec<Inst>, Vec<Inst>) =
            self.pipeline.consumer.iter().partition(|&&inst| {
                let waits =
                    fills_a(inst) || all_uses(kernel, inst).any(|used| waiting.contains(&used));
                waiting.extend(kernel[inst].results.iter().filter(|_| waits));
                waits
            });
        let is_movable = |&inst: &Inst| {
            with_nested(kernel, inst)
                .all(|one| kernel[one].op.is_pure() || kernel[one].op == Op::If)
        };
        (before.contains(&first) && after.iter().all(is_movable)).then(|| Deferral {
            second,
            needs_second: after[0],
            order: [before, after].concat(),
        })
    }

    /// A lone warp group's dots already overlap another program's arithmetic, if two programs fit.
    fn has_company(&self) -> bool {
        let staged: u32 = self.plan.staged.values().map(|layout| layout.bytes()).sum();
        let bytes = self.pipeline.bytes() + u64::from(staged);
        self.cx.thread_bits == WARP_GROUP_BITS && self.cx.fits_twice(bytes)
    }

    fn runs_often(&self) -> bool {
        let (kernel, args) = (self.cx.kernel, &self.cx.kernel[self.looped].args);
        let length = kernel.producer(args[1]).and_then(|stop| match (&stop.op, &stop.args[..]) {
            (Op::Binary(BinaryOp::Add), &[x, y]) if x == args[0] => kernel.constant(y),
            (Op::Const(stop), _) => stop.checked_sub(kernel.constant(args[0])?),
            _ => None,
        });
        let bounds = length.zip(kernel.constant(args[2]));
        bounds.is_none_or(|(length, step)| length.div_ceil(step.max(1)) >= LEAST_DEFERRING_TRIPS)
    }

    /// Both results and the second dot's `a` are in registers at once.
    fn has_registers(&self, first: Inst, second: Inst) -> bool {
        let (kernel, plan) = (self.cx.kernel, self.plan);
        let a_words = |inst: Inst| {
            let dot = plan.dots[&inst];
            let fragments = dot.fragments(Side::A, &plan.working_layout(inst));
            fragments.map_or(0, |layout| layout.len() * dot.element_bytes as usize / 4)
        };
        let carried = self.body.params.iter().map(|&param| plan.layout(kernel, param).len());
        let tiles = carried.sum::<usize>() + plan.working_layout(first).len();
        (tiles + a_words(first) + a_words(second)) as u32 + SPARE_REGISTERS <= self.cx.registers
    }
}
