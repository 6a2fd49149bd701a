//! Orders instructions so that the tensor cores and memory work while the rest runs.
//!
//! It knows no kinds of kernel. It has three moves, and makes one where the dependences allow it
//! and the live registers stay within what the program's occupancy leaves:
//!
//! | move | serves |
//! | --- | --- |
//! | *sink* an instruction below those that do not need it | waits for dots; a ring's refills; exchanges that share a barrier |
//! | *rotate* the end of a loop's body into the next iteration | dots left in flight, or deferred |
//! | *lead* a slice of the body by one iteration | prefetches; an inner loop's first copies |

mod exchanges;
mod order;
mod rotate;
mod scalars;
mod waits;

use self::order::{Graph, Order, reorder};
use super::slice::{Slice, hoist, lead, only_computes, positions};
use crate::gpu::ir::{Block, Builder, Inst, Op, ScheduledKernel, Types, buffers, issues_since};
use crate::gpu::roles::Roles;
use crate::gpu::{Budget, REGISTER_FILE, SPARE_REGISTERS};
use crate::layout::WARP_GROUP_BITS;
use crate::{GpuOptions, Optimisation, Optimisations, Site};

/// A block with more dots than this is unrolled code, and trying each move would take too long.
const MOST_DOTS: usize = 32;
/// About what the rest of an outer loop's body needs, which cannot have a ring that is kept.
const OTHER_BYTES: u32 = 34 << 10;

/// What a multiprocessor leaves one program.
pub struct Room {
    threads: u32,
    /// The most that a thread's tiles can have.
    registers: u32,
    shared_limit: u32,
    /// How many programs fit by their shared memory and their threads.
    resident: u32,
    /// A lone warp group's dots already overlap another program's arithmetic, if two programs fit.
    shares_multiprocessor: bool,
    /// Whether a loop's slots are filled again after it ends, and so must all be released.
    rings_last: bool,
}

impl Room {
    fn new(function: &ScheduledKernel, options: &GpuOptions, roles: Roles) -> Self {
        let all = buffers(function);
        let live_with = |start: &usize| {
            let live = all.iter().filter(|other| other.life.contains(start));
            live.fold(1u32, |sum, other| sum.saturating_add(other.bytes))
        };
        let bytes = all.iter().map(|buffer| live_with(buffer.life.start())).max().unwrap_or(1);
        let (threads, shared_limit) = (function.types.block_threads(), options.shared_limit);
        let rings_last = function.producer().is_some();
        let is_alone = rings_last && roles != Roles::CoresidentProducer;
        let most = if is_alone { 1 } else { options.capabilities().resident_threads / threads };
        let resident = (shared_limit / bytes).min(most);
        let registers = options.registers().saturating_sub(SPARE_REGISTERS);
        let shares_multiprocessor = threads == 1 << WARP_GROUP_BITS && resident > 1;
        Self { threads, registers, shared_limit, resident, shares_multiprocessor, rings_last }
    }

    /// The most registers that tiles can have, with as many programs resident as with `used`.
    fn registers_beside(&self, used: u32) -> u32 {
        let resident = (REGISTER_FILE / self.threads / (used + SPARE_REGISTERS)).min(self.resident);
        let each = REGISTER_FILE / self.threads / resident.max(1);
        each.saturating_sub(SPARE_REGISTERS).min(self.registers).max(used)
    }
}

#[derive(Default)]
pub struct Outcome {
    /// Whether a ring is kept from one run of its loop to the next.
    pub keeps_ring: bool,
    /// The dots of the loops in which none overlaps anything.
    pub idle: Vec<Site>,
}

struct Scheduler {
    room: Room,
    disabled: Optimisations,
    keeps_rings: bool,
    outcome: Outcome,
}

pub fn run(function: &mut ScheduledKernel, options: &GpuOptions, budget: Budget) -> Outcome {
    let (room, disabled) = (Room::new(function, options, budget.roles), options.disabled);
    let keeps_rings = budget.keeps_rings && !disabled.contains(Optimisation::HeadStart);
    let mut scheduler = Scheduler { room, disabled, keeps_rings, outcome: Outcome::default() };
    let ScheduledKernel { types, body, .. } = function;
    scheduler.descend(types, body);
    scheduler.straight(types, body);
    body.bottom_up(&mut |block| {
        waits::advance_fences(block);
        if !disabled.contains(Optimisation::Exchanges) {
            exchanges::share_barriers(types, block);
        }
        for wait in positions(&block.insts, |inst| inst.op.is_await()) {
            block.insts[wait].op = Op::Await { pending: issues_since(block, wait) };
        }
    });
    scheduler.outcome
}

/// The most that a thread's tiles take beside any dot.
pub fn peak_registers(function: &ScheduledKernel) -> u32 {
    let mut blocks = vec![&function.body];
    function.body.walk(&mut |inst| blocks.extend(&inst.blocks));
    let graphs = blocks.into_iter().filter(|block| !dots(block).is_empty());
    let graphs = graphs.map(|block| Graph::new(&function.types, block));
    graphs.map(|graph| graph.registers(&graph.as_written())).max().unwrap_or(0)
}

/// The moves within one block.
fn settle(graph: &Graph, order: Order, room: &Room) -> Order {
    waits::sink_all(graph, waits::sink_refills(graph, order), room)
}

fn dots(block: &Block) -> Vec<usize> {
    positions(&block.insts, |inst| inst.op.is_issue())
}

impl Scheduler {
    fn allows(&self, optimisation: Optimisation) -> bool {
        !self.disabled.contains(optimisation)
    }

    /// Schedules the blocks of `block`'s instructions.
    fn descend(&mut self, types: &mut Types, block: &mut Block) {
        let mut b = Builder::new(types, None);
        for mut inst in std::mem::take(&mut block.insts) {
            inst.blocks.iter_mut().for_each(|inner| self.descend(b.types, inner));
            b.site = inst.site;
            if inst.op.is_loop() {
                self.looped(&mut b, inst);
            } else {
                inst.blocks.iter_mut().for_each(|inner| self.straight(b.types, inner));
                b.insts.push(inst);
            }
        }
        block.insts = b.insts;
    }

    fn straight(&self, types: &Types, block: &mut Block) {
        if (1..=MOST_DOTS).contains(&dots(block).len()) {
            let overlaps = self.allows(Optimisation::Overlap);
            overlaps.then(|| waits::chain(types, block));
            let graph = Graph::new(types, block);
            let order = match overlaps {
                true => settle(&graph, graph.as_written(), &self.room),
                false => waits::sink_refills(&graph, graph.as_written()),
            };
            reorder(block, &order);
        }
    }

    fn looped(&mut self, b: &mut Builder, mut looped: Inst) {
        if matches!(looped.op, Op::For { .. }) {
            let is_prefetch = |inst: &Inst| {
                matches!(inst.op, Op::When { .. })
                    && inst.blocks[0].insts.iter().any(|it| matches!(it.op, Op::Prefetch(_)))
            };
            let prefetches = positions(&looped.blocks[0].insts, is_prefetch);
            if !prefetches.is_empty() {
                lead(b, &mut looped, &prefetches, 0, false);
            }
            self.give_head_start(b, &mut looped);
        }
        if self.room.rings_last && self.allows(Optimisation::Overlap) {
            scalars::put_beside_last_dot(b.types, &mut looped.blocks[0]);
        }
        if (1..=MOST_DOTS).contains(&dots(&looped.blocks[0]).len()) {
            let overlaps = self.allows(Optimisation::Overlap);
            overlaps.then(|| waits::chain(b.types, &mut looped.blocks[0]));
            if (self.allows(Optimisation::Defer) && rotate::defer(b, &looped, &self.room).is_some())
                || (overlaps && rotate::leave_in_flight(b, &looped, &self.room).is_some())
            {
                return;
            }
            self.straight(b.types, &mut looped.blocks[0]);
            self.note_idle_dots(b.types, &looped.blocks[0]);
        }
        b.insts.push(looped);
    }

    fn note_idle_dots(&mut self, types: &Types, body: &Block) {
        let overlaps = |&dot: &usize| {
            body.insts[dot + 1..]
                .iter()
                .take_while(|inst| !inst.op.is_await())
                .any(|inst| waits::is_work(types, inst))
        };
        if !self.room.shares_multiprocessor && !dots(body).iter().any(overlaps) {
            self.outcome.idle.extend(dots(body).into_iter().filter_map(|dot| body.insts[dot].site));
        }
    }

    /// A persistent matmul loops over tiles, and within each over `k`. Were the ring to fill only as
    /// a tile starts, the tensor cores would wait for memory each time. So the next tile's first
    /// copies are made as soon as the inner loop ends, and land while the results are stored.
    fn give_head_start(&mut self, b: &mut Builder, looped: &mut Inst) -> Option<()> {
        let insts = &looped.blocks[0].insts;
        let has =
            |test: fn(&Op) -> bool| positions(insts, |inst| inst.any(&|inner| test(&inner.op)));
        let [ring] = has(|op| matches!(op, Op::Ring { .. }))[..] else { return None };
        let Op::Ring { stages, slot_bytes, .. } = insts[ring].op else { return None };
        let fits_twice = |bytes: u32| bytes <= self.room.shared_limit / 2;
        let bytes = slot_bytes.saturating_mul(stages);
        let is_free = fits_twice(bytes) == fits_twice(bytes.saturating_add(OTHER_BYTES));

        let consumer =
            *has(|op| matches!(op, Op::AwaitFull { .. } | Op::AwaitCopies { .. })).first()?;
        let mut roots = has(|op| {
            matches!(
                op,
                Op::Open { .. } | Op::InitSignals(_) | Op::CopyAsync(_) | Op::CopyTensor { .. }
            )
        });
        roots.retain(|&at| at < consumer);
        let depends_on_others = |inst: &Inst| {
            inst.op.reach().is_some_and(|(reach, _)| reach != 0)
                || matches!(inst.op, Op::Alloc { .. })
        };
        let can_lead = |at: &usize| match roots.contains(at) {
            true => !insts[*at].any(&depends_on_others),
            false => *at == ring || only_computes(&insts[*at], |reach| reach == 0),
        };
        let is_legal = Slice::with_roots(looped, &roots).insts.iter().all(can_lead);
        let end = *has(|op| matches!(op, Op::Close | Op::DropSignals)).last()?;
        (self.keeps_rings && is_free && is_legal).then_some(())?;

        // The ring comes before all that uses it, and those move up by one as it leaves.
        hoist(b, looped, |at, _| at == ring);
        lead(b, looped, &Vec::from_iter(roots.iter().map(|at| at - 1)), end, true);
        self.outcome.keeps_ring = true;
        Some(())
    }
}
