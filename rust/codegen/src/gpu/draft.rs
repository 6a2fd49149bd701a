//! Runs selection and the passes, again with less each time, until a kernel fits in shared memory.

use tilecall_ir::{Inst, Kernel, Op};
use tilecall_passes::has_inner_loop;

use super::ir::{self, ScheduledKernel};
use super::parts::Spread;
use super::passes::{
    allocate, barriers, dead, inboxes, invariants, loads, pairs, partition, persist, pipeline,
    producer, ptxas, schedule, stores, turns,
};
use super::remarks::{Cause, Missed, Remark};
use super::roles::{Attempt, Possible, Registers, Roles};
use super::select;
use super::select::plan::{Analyses, Plan};
use super::sites::Numbering;
use super::target::resident_by_shared_memory;
use crate::options::MAX_STAGES;
use crate::{CompileError, GpuOptions, Optimisation};

/// What a kernel may spend shared memory on. It gives these up in order, until it fits.
#[derive(Clone, Copy)]
pub struct Budget {
    /// Whether a ring, or a tensor store's buffer, may be kept from one run of its loop to the next.
    pub keeps_rings: bool,
    /// No loop gets more.
    pub stages: u32,
    /// This many of the resident tiles, largest first, stay in registers and are staged at each use.
    pub evicted: usize,
    /// Those above `Shared` keep every ring from the kernel's start.
    pub roles: Roles,
}

impl Budget {
    pub const FULL: Self =
        Self { keeps_rings: true, stages: MAX_STAGES, evicted: 0, roles: Roles::Shared };

    /// What to try next if `plan`, made with this budget, takes too much.
    fn reduced(self, kernel: &Kernel, plan: &Plan, keeps_ring: bool) -> Option<Self> {
        if keeps_ring {
            return Some(Self { keeps_rings: false, ..self });
        }
        // Losing a deep pipeline altogether would be several times slower, which must not pass unseen.
        // But Triton pipelines only an innermost `for`, so no other loop's blocks were sized for one.
        let is_bonus =
            |&looped: &Inst| kernel[looped].op == Op::While || has_inner_loop(kernel, looped);
        let least =
            if self.stages == MAX_STAGES || plan.stages.keys().any(is_bonus) { 1 } else { 2 };
        match plan.stages.values().max().map(|stages| stages - 1).filter(|&stages| stages >= least)
        {
            Some(stages) => Some(Self { stages, ..self }),
            None if plan.resident.is_empty() => None,
            // Growing steps keep the attempts few where there are hundreds.
            None => Some(Self { evicted: self.evicted + 1 + self.evicted / 4, ..self }),
        }
    }
}

/// A kernel that is ready for emission.
pub struct Scheduled {
    pub function: ScheduledKernel,
    pub shared_bytes: u32,
    pub parts: u32,
    pub remarks: Vec<Remark>,
}

/// A kernel that has been through allocation, and may need more shared memory than there is.
pub struct Draft {
    plan: Plan,
    function: ScheduledKernel,
    pub shared_bytes: u32,
    outcome: schedule::Outcome,
    remarks: Vec<Remark>,
    possible: Option<Possible>,
}

impl Draft {
    /// Each program has been split into `parts`, which are to form `pairs` if they can.
    pub fn that_fits(
        cx: &Analyses,
        numbering: Numbering,
        options: &GpuOptions,
        parts: u32,
        pairs: bool,
    ) -> Result<Self, CompileError> {
        let mut budget = Budget::FULL;
        loop {
            let draft = Self::new(cx, numbering, options, budget);
            let (needed, available) = (draft.shared_bytes, options.shared_limit);
            if needed <= available {
                let pairs = pairs && parts > 1 && cx.allows(Optimisation::Multicast);
                let best = Budget { roles: Roles::Persistent { parts, pairs }, ..budget };
                return Ok(draft.specialised(cx, numbering, options, best));
            }
            let reduced = budget.reduced(cx.kernel, &draft.plan, draft.outcome.keeps_ring);
            budget = reduced.ok_or(CompileError::SharedMemory { needed, available })?;
        }
    }

    pub fn new(cx: &Analyses, numbering: Numbering, options: &GpuOptions, budget: Budget) -> Self {
        let plan =
            tracing::debug_span!("plan").in_scope(|| Plan::new(cx, options.num_stages, budget));
        let _span = tracing::debug_span!("schedule").entered();
        let (mut function, remarks) = select::select(cx, &plan, numbering, options.fp_fusion);
        dead::run(&mut function);
        cx.allows(Optimisation::Invariants).then(|| invariants::run(&mut function));
        let is_plain = budget.roles == Roles::Shared;
        let possible = is_plain.then(|| Possible::new(cx, &plan, &function)).flatten();
        if let Roles::Persistent { parts, .. } = budget.roles {
            persist::run(&mut function, parts);
        }
        ptxas::run(&mut function);
        match budget.roles {
            Roles::Shared => pipeline::run(&mut function, options),
            _ => producer::run(&mut function, options),
        }
        dead::run(&mut function);
        let mut outcome = schedule::run(&mut function, options, budget);
        dead::run(&mut function);
        outcome.keeps_ring |= budget.keeps_rings && stores::run(&mut function);
        partition::run(&mut function);
        if let Roles::Persistent { pairs: true, .. } = budget.roles {
            pairs::run(&mut function);
            dead::run(&mut function);
        }
        cx.allows(Optimisation::Inboxes).then(|| inboxes::run(&mut function));
        allocate::run(&mut function, options.shared_limit);
        let shared_bytes = allocate::shared_bytes(&ir::buffers(&function));
        Self { plan, function, shared_bytes, outcome, remarks, possible }
    }

    /// The same kernel with a producer, if that pays, and fits with as many stages. If it persists,
    /// it has the budget's roles.
    fn specialised(
        mut self,
        cx: &Analyses,
        numbering: Numbering,
        options: &GpuOptions,
        budget: Budget,
    ) -> Self {
        let Some(possible) = self.possible else { return self };
        let with_producer = |(attempts, registers): (Vec<Attempt>, Registers)| {
            let max_registers = Some(registers.program);
            let fitting =
                attempts.into_iter().find_map(|Attempt { roles, num_stages, programs }| {
                    let options = &GpuOptions { max_registers, num_stages, ..options.clone() };
                    let draft = Self::new(cx, numbering, options, Budget { roles, ..budget });
                    (resident_by_shared_memory(options.shared_limit, draft.shared_bytes)
                        >= programs)
                        .then_some(draft)
                });
            let mut draft = fitting.ok_or(Cause::SharedMemory)?;
            registers.assign(&mut draft.function);
            Ok(draft)
        };
        let chosen = possible.choose(cx, &self.function, self.shared_bytes, options, budget.roles);
        match chosen.map(|it| it.and_then(with_producer)) {
            Some(Ok(draft)) => return draft,
            Some(Err(cause)) => self.remarks.extend(possible.remark(cause)),
            None => {}
        }
        self
    }

    pub fn finish(
        self,
        options: &GpuOptions,
        Spread { parts, refusal }: Spread,
    ) -> Result<Scheduled, CompileError> {
        let Self { mut function, shared_bytes, outcome, mut remarks, .. } = self;
        let _span = tracing::debug_span!("schedule").entered();
        barriers::run(&mut function);
        if function.producer().is_some() && !options.disabled.contains(Optimisation::Turns) {
            turns::run(&mut function);
        }
        loads::run(&mut function, options.registers());
        ir::verify(&function)
            .map_err(|problem| CompileError::Internal(format!("in the schedule, {problem}")))?;
        let is_off = options.disabled.contains(Optimisation::Overlap);
        let cause = if is_off { Cause::Disabled } else { Cause::ResultNeeded };
        let idle = |site| Remark { site, missed: Missed::Overlap, cause };
        remarks.extend(outcome.idle.into_iter().map(idle).chain(refusal));
        remarks.sort_by_key(|remark| remark.site);
        remarks.dedup();
        Ok(Scheduled { function, shared_bytes, parts, remarks })
    }
}
