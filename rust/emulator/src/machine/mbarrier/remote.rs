//! Signals to the mbarriers of other blocks: arrivals, and multicast copies.
//!
//! A signal carries its sender's clock, and is checked when its block next runs, by the rules for
//! that block's own threads. The block does nothing in between, so no delay can be observed.

use super::Signal;
use crate::FaultKind::{Race, Uninitialized};
use crate::lanes::ones;
use crate::machine::Block;
use crate::machine::clock::Clock;
use crate::machine::cluster::Standing;
use crate::machine::memory::{Data, Place};
use crate::machine::order::{Phase, Stamp, Visitor};
use crate::machine::step::Step;
use crate::machine::stop::{Result, Stop};
use crate::program::{Address, Lanes, MbarrierAction, PEER_SHIFT, Reg};

#[derive(Clone)]
pub enum Effect {
    Arrive {
        count: i64,
        bytes: i64,
    },
    /// Pieces of 16 bytes.
    Copy(Vec<(Place, Data)>),
}

/// A signal on its way to a block.
#[derive(Clone)]
pub struct Message {
    pub by: Stamp,
    pub sender: Standing,
    /// What the sender knows, as the receiving block keeps it.
    pub clock: Clock,
    pub mbarrier: Place,
    pub effect: Effect,
}

/// An arrival from another block, which the mbarrier must outlive.
#[derive(Clone, Copy)]
pub struct Visit {
    by: Stamp,
    sender: Standing,
    pub phase: Phase,
}

impl Visit {
    /// Whether it precedes a warp that has acquired this phase of the cluster's barrier.
    pub fn precedes(&self, acquired: u32) -> bool {
        self.sender.arrived < acquired
    }

    pub fn outlives(&self, what: &str) -> Stop {
        let message = format!(
            "{what} before this arrival by block {} of the cluster: neither a wait for its phase \
             nor a barrier.cluster orders them",
            self.sender.rank
        );
        Stop::new(Race, message).involving("the arrival", self.by)
    }
}

impl Block<'_> {
    pub fn receive(&mut self, message: Message) -> Result<()> {
        let (by, rank) = (message.by, message.sender.rank);
        self.apply(message).map_err(|stop| stop.blame(by).sent_by(rank))
    }

    fn apply(&mut self, Message { by, sender, clock, mbarrier, effect }: Message) -> Result<()> {
        if self.barriers.all_exited() {
            let message = format!("the mbarrier at {mbarrier} is in a block that has exited");
            return Err(Stop::new(Race, message));
        }
        let visitor = Visitor::new(by, clock);
        let actor = self.order.visiting(&visitor);
        let is_copy = matches!(effect, Effect::Copy(_));
        let is_shown = |it: &&mut super::Mbarrier| {
            let published = if is_copy { it.init_fence } else { Some(it.init) };
            it.shown_in.is_some_and(|phase| phase <= sender.waited)
                || published.is_some_and(|stamp| actor.follows(stamp))
                || actor.fenced(false).covered(it.init.time, it.init.warp(), 1 << it.init.lane())
                    != 0
        };
        let Some(object) = self.mbarriers.objects.get_mut(&mbarrier.address).filter(is_shown)
        else {
            return Err(Stop::new(Uninitialized, super::unpublished(mbarrier)));
        };
        let phase = object.phase_for(actor)?;
        object.gathered.join(visitor.clock());
        let address = mbarrier.address;
        match effect {
            Effect::Arrive { count, bytes } => {
                let is_later = |it: &Visit| it.phase == phase && it.sender.arrived > sender.arrived;
                object.visit = object.visit.filter(is_later).or(Some(Visit { by, sender, phase }));
                self.count(Signal { address, by, arrivals: count, bytes: -bytes })
            }
            Effect::Copy(pieces) => {
                object.last_copy = Some((by, phase));
                for &(place, data) in &pieces {
                    let checked =
                        self.shadow.visit_writing(place.address, 16, data.bits, |cell, _| {
                            cell.begin_bulk_copy(actor.asynchronous(), false)?;
                            cell.end_copy_with(phase)
                        });
                    checked.map_err(|conflict| self.explain(conflict, "write", place))?;
                    self.memory.write(place, 16, data);
                }
                self.send(Signal { address, by, arrivals: 0, bytes: 16 * pieces.len() as i64 })
            }
        }
    }

    /// Checks, at the end of a block, that no other block may still arrive at its mbarriers.
    pub fn check_visits_ended(&self) -> Result<()> {
        let acquired = (0..self.threads.div_ceil(32)).map(|warp| self.standing(warp).acquired);
        let acquired = acquired.max().unwrap_or(0);
        let visits = self.mbarriers.objects.values().filter_map(|object| object.visit);
        let open = visits.filter(|it| !self.order.was_seen(it.phase) && !it.precedes(acquired));
        open.min_by_key(|visit| visit.by.time)
            .map_or(Ok(()), |visit| Err(visit.outlives("the block may have exited")))
    }
}

impl Step<'_, '_> {
    /// An arrival at an address in `shared::cluster`.
    pub fn arrive_in_cluster(
        &mut self,
        address: Address,
        count: Reg,
        bytes: Reg,
        state: Reg,
    ) -> Result<()> {
        let addresses = self.addresses(address, self.lanes)?;
        let counts = self.counts(count, 1, "the arrival count")?;
        let expected = self.counts(bytes, 0, "the byte count")?;
        let mut local = 0;
        for lane in ones(self.lanes) {
            match self.locate_in_cluster(8, addresses[lane], lane)? {
                (_, None) => local |= 1 << lane,
                (place, Some(peer)) => {
                    let effect = Effect::Arrive { count: counts[lane], bytes: expected[lane] };
                    self.signal_peer(lane, peer, place, effect)?;
                }
            }
        }
        let addresses: Lanes = addresses.map(|address| address % (1 << PEER_SHIFT));
        let action = MbarrierAction::Arrive { state, count, bytes };
        self.use_mbarriers(address, &addresses, local, action).map(drop)
    }
}
