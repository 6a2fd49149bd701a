//! Reverse mode: a kernel whose programs each walk one program of the launch backwards.
//!
//! A block is first replayed without its effects, and then its instructions pass each result's
//! *adjoint* on to their operands, last first. The replay is whole, and what the adjoints do not use
//! is removed afterwards, so no rule has to say which values it needs.

mod branches;
mod combiners;
mod loops;
mod memory;
mod operations;
mod replay;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{Block, Inst, Kernel, Op, Value};

use crate::activity::Activity;
use crate::draft::{Draft, wide, wide_type};
use crate::footprint::Footprint;
use crate::launch::{Launch, Subject};
use crate::placement::{self, Route, Sink};
use crate::plan::{Plan, Refusal, Size};
use crate::rewrite::{Copier, Rewrite};
use crate::shift::{self, Shifts};
use crate::tape::Tapes;
use crate::{Result, prepare};

/// The gradients of the `inputs`, given a seed for each of the `outputs`. Both are arrays of floats.
pub fn gradients(launch: &Launch, inputs: &[usize], outputs: &[usize]) -> Result<Plan> {
    with_enough_stack(|| {
        let prepared = prepare::subject(launch)?;
        Activity::new(&prepared, inputs, outputs, &FxHashSet::default()).check(&prepared)?;
        let counted = prepare::with_counted_loops(prepared);
        let Some(spread) = prepare::with_a_program_for_each_tile(&counted) else {
            return plan(&counted, inputs, outputs);
        };
        let mut plan = plan(&Subject::new(&spread, spread.kernel.clone()), inputs, outputs)?;
        let steps = plan.steps.iter_mut().map(|step| &mut step.grid);
        for grid in steps.chain(plan.recording.as_mut().map(|it| &mut it.grid)) {
            *grid = grid.or(spread.grid);
        }
        Ok(plan)
    })
}

fn plan(recorded: &Subject, inputs: &[usize], outputs: &[usize]) -> Result<Plan> {
    let (subject, shifts) = &shift::remove(recorded, inputs, outputs);
    let activity = &Activity::new(subject, inputs, outputs, &shifts.frozen);
    let footprint = &Footprint::new(subject, placement::sites_to_follow(subject, activity));
    let problem = Problem { recorded, subject, shifts, activity, footprint, inputs, outputs };

    // Whether an array's gradient can be moved out of the kernel shows only in the kernel.
    let mut unmoved = Vec::new();
    loop {
        match problem.solve(&unmoved)? {
            Ok(plan) => return Ok(plan),
            Err(array) => unmoved.push(array),
        }
    }
}

/// All that is known before the backward kernel is written.
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    /// The kernel that runs forward, and the equivalent one that is differentiated.
    recorded: &'a Subject<'a>,
    pub subject: &'a Subject<'a>,
    shifts: &'a Shifts,
    pub activity: &'a Activity,
    pub footprint: &'a Footprint,
    pub inputs: &'a [usize],
    pub outputs: &'a [usize],
}

impl Problem<'_> {
    /// The plan, or else an array that must be added to `unmoved`.
    fn solve(self, unmoved: &[usize]) -> Result<std::result::Result<Plan, usize>> {
        let launch = self.subject.launch;
        let mut plan = Plan::new(launch);
        // An output's parameter serves only as the origin of its pointers.
        for (buffer, _) in plan.buffers.iter_mut().zip(&launch.arrays).filter(|it| !it.1.is_input) {
            buffer.size = Size::Elements(1);
            buffer.name += ".origin";
        }
        let routes = &placement::routes(self, unmoved, &mut plan);
        let mut pass = Reverse {
            problem: self,
            routes,
            copier: Copier::new(&self.subject.kernel, Draft::of(self.subject)),
            tapes: Tapes::new(self.recorded, self.footprint),
            plan,
            adjoints: FxHashMap::default(),
            sinks: Vec::new(),
            lost: Vec::new(),
        };
        pass.block(Kernel::BODY, &[])?;
        let Reverse { copier, tapes, mut plan, sinks, lost, .. } = pass;
        if let Err(array) = placement::finish(self, routes, copier.out, &sinks, &mut plan) {
            return Ok(Err(array));
        }
        if let Some((_, refusal)) = lost.into_iter().find(|(buffer, _)| plan.uses(*buffer)) {
            return Err(refusal);
        }
        tapes.record(&mut plan);
        Ok(Ok(plan))
    }
}

struct Reverse<'a> {
    problem: Problem<'a>,
    /// One for each array.
    routes: &'a [Route],
    copier: Copier<'a>,
    tapes: Tapes<'a>,
    plan: Plan,
    /// By the source's value. One that is absent is zero.
    adjoints: FxHashMap<Value, Value>,
    sinks: Vec<Sink>,
    /// Buffers that stand in for values which cannot be found again. No step may use one.
    lost: Vec<(usize, Refusal)>,
}

impl Reverse<'_> {
    fn is_active(&self, value: Value) -> bool {
        self.problem.activity.has(value)
    }

    fn add_adjoint(&mut self, value: Value, term: Value) {
        if self.is_active(value) {
            let dtype = self.copier.source.ty(value).element.storage();
            let out = &mut self.copier.out;
            let term = out.cast(term, wide(dtype));
            let sum = self.adjoints.get(&value).map_or(term, |&sum| out.add(sum, term));
            self.adjoints.insert(value, sum);
        }
    }

    fn take_or_zeros(&mut self, value: Value) -> Value {
        let zeros = || self.copier.out.zeros(&wide_type(self.copier.source.ty(value)));
        self.adjoints.remove(&value).unwrap_or_else(zeros)
    }

    /// `seeds` has the adjoint of each value that the block yields.
    fn block(&mut self, block: Block, seeds: &[Option<Value>]) -> Result {
        let source = self.copier.source;
        self.inline(block);
        for (&value, seed) in source[block].yields.iter().zip(seeds) {
            seed.iter().for_each(|&seed| self.add_adjoint(value, seed));
        }
        source[block].insts.iter().rev().try_for_each(|&inst| self.transpose(inst))
    }

    fn transpose(&mut self, id: Inst) -> Result {
        let inst = &self.copier.source[id];
        if !self.problem.activity.has_any(self.problem.subject, id) {
            return Ok(());
        }
        self.copier.out.span = inst.span;
        match inst.op {
            Op::For { .. } => self.for_loop(id)?,
            Op::If => self.branch(id)?,
            Op::Load(_) => self.load(id),
            Op::Store(_) | Op::Atomic { .. } => self.write(inst),
            _ if !inst.results.iter().any(|result| self.adjoints.contains_key(result)) => {}
            Op::Reduce { axis } | Op::Scan { axis, .. } => self.combiner(inst, axis.into())?,
            _ => {
                let adjoint = self.take_or_zeros(inst.result());
                self.operation(id, adjoint)?;
            }
        }
        Ok(())
    }
}
