//! Chooses the kernels that get a producer warp, and those whose blocks persist.
//!
//! Both serve a program that has a multiprocessor to itself. Where several fit, one's copies and
//! stores already overlap another's dots, and one more warp would only take their registers. The
//! exception is a narrow product of computed weights, whose dot is over before its copies are issued.

use tilecall_ir::Kernel;

use super::ir::{Block, Inst, Op, ScheduledKernel, Types};
use super::passes::producer::{self, Needs};
use super::passes::{persist, schedule};
use super::remarks::{Cause, Missed, Remark};
use super::select::plan::{Analyses, Plan, names_threads, peak_words};
use super::target::resident_by_shared_memory;
use super::{REGISTER_FILE, SPARE_REGISTERS, THREADS_WITH_ALL_REGISTERS};
use crate::layout::WARP_GROUP_BITS;
use crate::{GpuOptions, Optimisation, Site};

const GROUP_THREADS: u32 = 1 << WARP_GROUP_BITS;
/// Threads get their registers in multiples of this.
pub const REGISTER_GRANULE: u32 = 8;
/// No thread can have fewer.
const LEAST_REGISTERS: u32 = 24;
/// A producer gets these beyond what it needs, if the program can do without them.
const PRODUCERS_SPARE_REGISTERS: u32 = 16;
/// What arithmetic outside the loops may take beyond the count, unless it gives only so many words.
const MARGIN: u32 = 48;
const MOST_PLAIN_WORDS: u32 = 600;
/// A `wgmma` of more columns takes long enough to hide the issue of tensor copies.
const MOST_NARROW_COLUMNS: u32 = 32;
/// About as many narrow products with a producer as a multiprocessor's registers hold.
const CORESIDENT_PROGRAMS: u32 = 5;
/// They wait mostly for memory, so they get this many stages if they all still fit.
const CORESIDENT_STAGES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Roles {
    /// The program's own warps make its copies.
    Shared,
    Producer,
    /// It has a producer, although several programs fit in a multiprocessor.
    CoresidentProducer,
    /// It has a producer too. Each program was split into `parts`, which may form `pairs`.
    Persistent {
        parts: u32,
        pairs: bool,
    },
}

/// A way to give a kernel a producer. It is taken if shared memory has room for so many `programs`.
pub struct Attempt {
    pub roles: Roles,
    pub num_stages: u32,
    pub programs: u32,
}

/// What a kernel's code allows.
#[derive(Clone, Copy)]
pub struct Possible {
    persists: bool,
    needs: Needs,
    /// The copies use `cp.async`, and the program's warps have nothing else to do while their dots
    /// run. A producer's fewer threads would make the copies no sooner.
    has_time_to_copy: bool,
    /// One warp group computes narrow dots' operands, and waits for whichever warp issues a tensor copy.
    waits_for_issuer: bool,
    /// Of the first loop that fetches.
    site: Option<Site>,
}

impl Possible {
    /// If the kernel is of a kind that may have a producer. `function` is not yet pipelined.
    pub fn new(cx: &Analyses, plan: &Plan, function: &ScheduledKernel) -> Option<Self> {
        let (kernel, threads) = (cx.kernel, function.types.block_threads());
        let is_candidate = cx.allows(Optimisation::Producer)
            && cx.blocks == 1
            && threads <= THREADS_WITH_ALL_REGISTERS
            && !plan.fetched.is_empty()
            && plan.dots.values().any(|dot| dot.is_wgmma())
            && !kernel.walk(Kernel::BODY).iter().any(|&it| names_threads(&kernel[it].op));
        let needs = is_candidate.then(|| producer::needs(function)).flatten()?;
        let persists = cx.allows(Optimisation::Persist)
            && cx.grid_limit <= persist::LONGEST_AXIS
            && plan.order.is_none()
            && persist::suits(function);
        let has_time_to_copy = needs.warps > 1 && only_issues_dots(function);
        // Programs that wait for each other must all stay resident.
        let waits_for_issuer = !cx.awaits_others
            && needs.warps == 1
            && threads == GROUP_THREADS
            && has_only_narrow_dots(function);
        let mut site = None;
        function.body.walk(&mut |inst| {
            site =
                site.or(inst.site.filter(|_| inst.op.is_loop() && inst.blocks.iter().any(fetches)));
        });
        let possible = Self { persists, needs, has_time_to_copy, waits_for_issuer, site };
        (needs.warps == 1 || cx.allows(Optimisation::Copiers)).then_some(possible)
    }

    pub fn remark(&self, cause: Cause) -> Option<Remark> {
        self.site.map(|site| Remark { site, missed: Missed::Producer, cause })
    }

    /// If a producer would pay, what to try in turn and how to share out the registers, or why there can
    /// be none. `function` has been scheduled without one. A kernel that persists has the roles `persistent`.
    pub fn choose(
        &self,
        cx: &Analyses,
        function: &ScheduledKernel,
        shared_bytes: u32,
        options: &GpuOptions,
        persistent: Roles,
    ) -> Option<Result<(Vec<Attempt>, Registers), Cause>> {
        let threads = function.types.block_threads();
        let held = (peak_words(cx) / u64::from(threads)).min(REGISTER_FILE.into()) as u32;
        let needed = schedule::peak_registers(function).max(held) + SPARE_REGISTERS;
        let resident = resident_by_shared_memory(options.shared_limit, shared_bytes);
        let is_alone =
            resident == 1 || 2 * threads * needed.min(options.registers()) > REGISTER_FILE;
        let attempt = |roles, programs| Attempt { roles, num_stages: options.num_stages, programs };
        let attempts = if (is_alone && !self.has_time_to_copy) || !cx.allows(Optimisation::Sharing)
        {
            let all = self.persists.then_some(persistent).into_iter().chain([Roles::Producer]);
            all.map(|roles| attempt(roles, 1)).collect()
        } else {
            self.waits_for_issuer.then_some(())?;
            // From one stage, more would add fetches whose needs have not been examined.
            let deepens = cx.allows(Optimisation::Stages)
                && (2..CORESIDENT_STAGES).contains(&options.num_stages);
            let roles = Roles::CoresidentProducer;
            let deeper =
                Attempt { roles, num_stages: CORESIDENT_STAGES, programs: CORESIDENT_PROGRAMS };
            let as_asked = attempt(roles, resident.min(CORESIDENT_PROGRAMS));
            deepens.then_some(deeper).into_iter().chain([as_asked]).collect()
        };
        let obstacle = self.needs.obstacle.or(options.max_registers.map(|_| Cause::RegisterLimit));
        let registers = match obstacle {
            Some(cause) => Err(cause),
            None => self.share_out(function, needed).ok_or(Cause::FewRegisters),
        };
        Some(registers.map(|registers| (attempts, registers)))
    }

    fn share_out(&self, function: &ScheduledKernel, needed: u32) -> Option<Registers> {
        let threads = function.types.block_threads();
        // One warp takes as much as a warp group, since each of four schedulers has its own registers.
        let granules = |registers: u32| registers / REGISTER_GRANULE * REGISTER_GRANULE;
        let start = granules(REGISTER_FILE / (threads + GROUP_THREADS));
        let margin = if has_plain_ends(function) { 0 } else { MARGIN };
        if needed + margin <= start || threads == GROUP_THREADS {
            return Some(Registers { program: start, kept: None });
        }
        let least = (LEAST_REGISTERS + self.needs.address_words).next_multiple_of(REGISTER_GRANULE);
        let share = |kept: u32| {
            let program = start + granules(start.checked_sub(kept)? * GROUP_THREADS / threads);
            (program >= needed).then_some(Registers { program, kept: Some(kept) })
        };
        share(least + PRODUCERS_SPARE_REGISTERS).or_else(|| share(least))
    }
}

fn fetches(body: &Block) -> bool {
    body.insts.iter().any(|inst| inst.op.is_fetch())
}

/// Whether every `wgmma` has few columns, and its first operand in registers.
fn has_only_narrow_dots(function: &ScheduledKernel) -> bool {
    !function.body.any(&|inst| match inst.op {
        Op::Issue { product, .. } => {
            product.shape.n > MOST_NARROW_COLUMNS || function.types.is_shared(inst.args[0])
        }
        _ => false,
    })
}

/// Whether each loop that fetches computes nothing for its dots, nor from their tiles and sums.
fn only_issues_dots(function: &ScheduledKernel) -> bool {
    let computes = |body: &Block| {
        let (mut of_dots, mut others) = (Vec::new(), Vec::new());
        body.insts.iter().any(|inst| {
            let op = &inst.op;
            let is_of_dots = op.is_fetch() || op.is_issue() || op.is_await() || *op == Op::View;
            let (own, foreign) =
                if is_of_dots { (&mut of_dots, &others) } else { (&mut others, &of_dots) };
            own.extend(inst.results.iter().copied().filter(|&it| !function.types[it].is_uniform()));
            !op.is_fetch() && inst.uses().iter().any(|value| foreign.contains(value))
        })
    };
    !function.body.any(&|looped| looped.blocks.iter().any(|body| fetches(body) && computes(body)))
}

/// Whether little is computed outside the loops of dots, which is where the count of registers can
/// be too low: addresses and masks are not in it.
fn has_plain_ends(function: &ScheduledKernel) -> bool {
    fn work(types: &Types, block: &Block) -> u32 {
        let of = |inst: &Inst| match inst.op {
            Op::Atomic { .. } => MOST_PLAIN_WORDS + 1,
            Op::Pick { .. } | Op::Join | Op::Await { .. } => 0,
            _ if inst.blocks.iter().flat_map(|it| &it.insts).any(|it| it.op.is_issue()) => 0,
            _ if inst.blocks.is_empty() => inst.results.iter().map(|&it| types[it].words()).sum(),
            _ => inst.blocks.iter().map(|inner| work(types, inner)).sum(),
        };
        block.insts.iter().map(of).sum()
    }
    work(&function.types, &function.body) <= MOST_PLAIN_WORDS
}

#[derive(Clone, Copy)]
pub struct Registers {
    /// For each of the program's threads.
    pub program: u32,
    /// For each of the producer's, if those are to give up any. That takes `setmaxnreg`, and so the
    /// driver's serial assembler.
    kept: Option<u32>,
}

impl Registers {
    pub fn assign(self, function: &mut ScheduledKernel) {
        for inst in &mut function.body.insts {
            if let Op::Producer(producer) = &mut inst.op {
                producer.registers = self.kept.map(|kept| [kept, self.program]);
            }
        }
    }
}
