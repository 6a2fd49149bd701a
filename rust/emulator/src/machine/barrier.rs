//! The sixteen barriers of a block, and which warps they hold.

use super::order::{Clock, Order};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::{BadOperand, Deadlock, Divergence};
use crate::program::Barrier;
use crate::types::{low_bits, ones};

/// A barrier at which some warps have arrived.
struct Gathering {
    /// How many arrivals complete it. Absent when it is for the whole block.
    warps: Option<u32>,
    /// Whether all threads of the block must execute the very same instruction.
    aligned: bool,
    arrivals: u32,
    waiting: u32,
    /// The program counter and the warp of the first arrival.
    first: (u32, usize),
    clock: Clock,
}

#[derive(Default)]
pub struct Barriers {
    gatherings: [Option<Gathering>; 16],
    all: u32,
    alive: u32,
    held: u32,
    /// For each warp that is held, the instruction that holds it.
    held_at: [u32; 32],
}

impl Barriers {
    pub fn new(warps: usize) -> Self {
        let all = low_bits(warps as u32) as u32;
        Self { all, alive: all, ..Self::default() }
    }

    /// The warps that can run.
    pub fn ready(&self) -> u32 {
        self.alive & !self.held
    }

    #[inline]
    pub fn is_ready(&self, warp: usize) -> bool {
        self.ready() >> warp & 1 == 1
    }

    pub fn exit(&mut self, warp: usize, order: &mut Order) {
        self.alive &= !(1 << warp);
        (0..16).for_each(|id| self.open_if_complete(id, order));
    }

    fn open_if_complete(&mut self, id: usize, order: &mut Order) {
        let complete = |gathering: &mut Gathering| match gathering.warps {
            Some(warps) => gathering.arrivals == warps,
            None => gathering.waiting == if gathering.aligned { self.all } else { self.alive },
        };
        if let Some(gathering) = self.gatherings[id].take_if(complete) {
            ones(gathering.waiting).for_each(|warp| order.receive(warp, &gathering.clock));
            self.held &= !gathering.waiting;
        }
    }

    pub fn list_waiting(&self, stop: Stop) -> Stop {
        ones(self.held)
            .fold(stop, |stop, warp| stop.related("waiting", self.held_at[warp], Some(32 * warp)))
    }

    /// Checks, once no warp can run, that all have exited.
    pub fn check_finished(&self) -> Result<()> {
        let mut gatherings = self.gatherings.iter().enumerate();
        let stuck = gatherings.find_map(|(id, gathering)| {
            gathering.as_ref().filter(|it| it.waiting != 0).map(|gathering| (id, gathering))
        });
        let Some((id, gathering)) = stuck else { return Ok(()) };
        let stop = match gathering.warps {
            None if gathering.waiting == self.alive => {
                let gone = (self.all & !self.alive).trailing_zeros();
                let message = format!("warp {gone} exited without reaching a barrier of the block");
                Stop::new(Divergence, message)
            }
            warps => {
                let (has, needs) = (gathering.arrivals, warps.unwrap_or(self.all.count_ones()));
                let message = format!(
                    "deadlock: barrier {id} has {has} of its {needs} warps, and no warp can run"
                );
                self.list_waiting(Stop::new(Deadlock, message))
            }
        };
        Err(stop.at(gathering.first.0, gathering.first.1, 1))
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
        let gathering = barriers.gatherings[id].get_or_insert_with(|| Gathering {
            warps,
            aligned: aligned && warps.is_none(),
            arrivals: 0,
            waiting: 0,
            first: (pc, warp),
            clock: Clock::default(),
        });
        let (first_pc, first_warp) = gathering.first;
        if gathering.warps != warps || gathering.aligned && first_pc != pc {
            let how = if gathering.warps == warps { "instructions" } else { "thread counts" };
            let message = format!("warps arrive at barrier {id} with different {how}");
            let stop = Stop::new(Divergence, message);
            return Err(stop.related("the first arrival", first_pc, Some(32 * first_warp)));
        }
        gathering.arrivals += 1;
        gathering.clock.join(&order.publish(warp));
        if waits {
            gathering.waiting |= 1 << warp;
            barriers.held |= 1 << warp;
            barriers.held_at[warp] = pc;
        }
        barriers.open_if_complete(id, order);
        Ok(())
    }
}
