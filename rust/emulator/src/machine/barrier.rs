//! The sixteen barriers of a block, and which warps can run.

use super::clock::Clock;
use super::mbarrier::Mbarriers;
use super::memory::Place;
use super::order::{Order, Stamp};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::{BadOperand, BarrierMisuse, Deadlock, Divergence};
use crate::lanes::{low_bits, ones};
use crate::program::Barrier;

/// Sleeping warps are woken this often with nothing changed, in case they only poll.
const TIME_OUTS: u32 = 4096;

/// What a sleeping warp waits for.
#[derive(Clone, Copy)]
pub enum Awaited {
    Phase(Place),
    Registers(u32),
}

/// A barrier at which some warps have arrived.
struct Gathering {
    /// How many arrivals complete it. Absent when it is for the whole block.
    warps: Option<u32>,
    /// Whether all threads of the block must execute the very same instruction.
    aligned: bool,
    /// Whether even the warps that have exited should have come.
    needs_all: bool,
    arrivals: Vec<Stamp>,
    waiting: u32,
    clock: Clock,
}

#[derive(Default)]
pub struct Barriers {
    gatherings: [Option<Gathering>; 16],
    /// The arrivals that last completed each barrier, and which of their warps waited.
    completed: [(Vec<Stamp>, u32); 16],
    all: u32,
    alive: u32,
    held: u32,
    /// For each warp that is held, the instruction that holds it.
    held_at: [u32; 32],
    asleep: u32,
    /// For each warp, its last instruction that had to wait.
    awaited: [Option<(u32, Awaited)>; 32],
    time_outs: u32,
}

impl Barriers {
    pub fn new(warps: usize) -> Self {
        let all = low_bits(warps as u32) as u32;
        Self { all, alive: all, ..Self::default() }
    }

    /// The warps that can run.
    pub fn ready(&self) -> u32 {
        self.alive & !self.held & !self.asleep
    }

    #[inline]
    pub fn is_ready(&self, warp: usize) -> bool {
        self.ready() >> warp & 1 == 1
    }

    pub fn all_exited(&self) -> bool {
        self.alive == 0
    }

    pub fn note_wait(&mut self, warp: usize, pc: u32, awaited: Awaited) {
        self.awaited[warp] = Some((pc, awaited));
    }

    /// Keeps a warp from running until [`Self::let_go`].
    pub fn hold(&mut self, warp: usize, pc: u32) {
        self.held |= 1 << warp;
        self.held_at[warp] = pc;
    }

    pub fn let_go(&mut self, warp: usize) {
        self.held &= !(1 << warp);
    }

    pub fn sleep(&mut self, warp: usize) {
        self.asleep |= 1 << warp;
    }

    pub fn wake(&mut self) {
        self.asleep = 0;
    }

    /// Something has happened that a sleeping warp may be waiting for.
    pub fn progress(&mut self) {
        self.time_outs = 0;
        self.wake();
    }

    /// Wakes the sleeping warps, if there are any and that may still help.
    pub fn time_out(&mut self) -> bool {
        let helps = self.asleep != 0 && self.time_outs < TIME_OUTS;
        if helps {
            self.time_outs += 1;
            self.wake();
        }
        helps
    }

    pub fn exit(&mut self, warp: usize, order: &mut Order) {
        self.alive &= !(1 << warp);
        (0..16).for_each(|id| self.open_if_complete(id, order));
    }

    fn open_if_complete(&mut self, id: usize, order: &mut Order) {
        let complete = |gathering: &mut Gathering| match gathering.warps {
            Some(warps) => gathering.arrivals.len() as u32 == warps,
            None => gathering.waiting == if gathering.needs_all { self.all } else { self.alive },
        };
        if let Some(gathering) = self.gatherings[id].take_if(complete) {
            ones(gathering.waiting).for_each(|warp| order.receive(warp, &gathering.clock));
            self.held &= !gathering.waiting;
            self.completed[id] = (gathering.arrivals, gathering.waiting);
        }
    }

    pub fn list_waiting(&self, stop: Stop) -> Stop {
        ones(self.held)
            .fold(stop, |stop, warp| stop.related("waiting", self.held_at[warp], Some(32 * warp)))
    }

    /// Checks, once no warp can run, that none waits for a phase or for registers.
    pub fn check_awake(&self, mbarriers: &Mbarriers) -> Result<()> {
        let mut sleepers: Vec<_> =
            ones(self.asleep).filter_map(|warp| Some((warp, self.awaited[warp]?))).collect();
        sleepers.dedup_by_key(|(_, (pc, _))| *pc);
        let describe = |awaited| match awaited {
            Awaited::Phase(place) => mbarriers.describe(place),
            Awaited::Registers(count) => format!("{count} more registers, which the pool lacks"),
        };
        if let [(warp, (pc, awaited)), ref others @ ..] = sleepers[..] {
            let message = format!("deadlock: the warp waits for {}", describe(awaited));
            let stop = Stop::new(Deadlock, message).at(pc, warp, 1);
            return Err(self.list_waiting(others.iter().fold(
                stop,
                |stop, &(warp, (pc, awaited))| {
                    stop.related(format!("waiting for {}", describe(awaited)), pc, Some(32 * warp))
                },
            )));
        }
        Ok(())
    }

    /// Checks, once no warp can run, that none waits at a barrier.
    pub fn check_finished(&self) -> Result<()> {
        let mut gatherings = self.gatherings.iter().enumerate();
        let stuck = gatherings.find_map(|(id, gathering)| {
            gathering.as_ref().filter(|it| it.waiting != 0).map(|gathering| (id, gathering))
        });
        let Some((id, Gathering { warps, arrivals, waiting, .. })) = stuck else { return Ok(()) };
        if warps.is_none() && *waiting == self.alive {
            let gone = (self.all & !self.alive).trailing_zeros();
            let message = format!("warp {gone} exited without reaching a barrier of the block");
            return Err(Stop::new(Divergence, message).blame(arrivals[0]));
        }
        let (has, needs) = (arrivals.len(), warps.unwrap_or(self.alive.count_ones()));
        let message =
            format!("deadlock: barrier {id} has {has} of its {needs} warps, and no warp can run");
        Err(self.list_waiting(Stop::new(Deadlock, message)).blame(arrivals[0]))
    }
}

impl Step<'_, '_> {
    pub fn barrier(&mut self, Barrier { id, threads, waits, aligned }: Barrier) -> Result<()> {
        let uniform = |reg, what| self.warp.registers.read_uniform(reg, self.lanes, 32, what);
        let id = uniform(id, "the barrier's number")? as usize;
        if id >= 16 {
            return Err(Stop::new(BadOperand, format!("there is no barrier {id}")));
        }
        let threads = threads.map(|reg| uniform(reg, "the barrier's thread count")).transpose()?;
        if let Some(threads) = threads.filter(|threads| *threads == 0 || threads % 32 != 0) {
            let message = format!("a barrier counts whole warps, and {threads} threads are not");
            return Err(Stop::new(BadOperand, message));
        }
        let (pc, warp, warps) = (self.pc, self.warp.index, threads.map(|count| count as u32 / 32));
        let (barriers, order) = (&mut self.block.barriers, &mut self.block.order);
        let actor = order.whole_warp(pc, warp, 0);
        let (earlier, waited) = &barriers.completed[id];
        if *waited >> warp & 1 == 0
            && let Some(&other) = earlier.iter().find(|&&other| !actor.follows(other))
        {
            let message = format!(
                "nothing orders this arrival after the last use of barrier {id}, which it could join"
            );
            return Err(Stop::new(BarrierMisuse, message).involving("an arrival there", other));
        }
        let gathering = barriers.gatherings[id].get_or_insert_with(|| Gathering {
            warps,
            aligned: aligned && warps.is_none(),
            needs_all: aligned && !self.block.program.has_roles,
            arrivals: Vec::new(),
            waiting: 0,
            clock: Clock::default(),
        });
        let first = gathering.arrivals.first().copied().unwrap_or(actor.stamp);
        if gathering.warps != warps || gathering.aligned && first.pc() != pc {
            let how = if gathering.warps == warps { "instructions" } else { "thread counts" };
            let message = format!("warps arrive at barrier {id} with different {how}");
            let stop = Stop::new(Divergence, message);
            return Err(stop.involving("the first arrival", first));
        }
        if let Some(&own) = gathering.arrivals.iter().find(|other| other.warp() == warp) {
            let message = format!("the warp arrives twice before barrier {id} completes");
            return Err(Stop::new(BarrierMisuse, message).involving("its first arrival", own));
        }
        gathering.arrivals.push(actor.stamp);
        gathering.clock.join(&order.publish(warp));
        if waits {
            gathering.waiting |= 1 << warp;
            barriers.hold(warp, pc);
        }
        barriers.open_if_complete(id, order);
        Ok(())
    }
}
