//! The blocks of a cluster: their barrier, stores to each other's shared memory, and their races.
//!
//! Each block keeps its own history, which knows nothing of the others. Only the cluster's barrier
//! orders ordinary accesses between blocks, so they need no vector clock: an access is stamped with
//! the first phase that its warp arrives at afterwards, and precedes the warps that have acquired
//! that phase. Signals to another block's mbarriers do carry clocks (`mbarrier/remote.rs`).

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Block;
use super::clock::Clock;
use super::history::Who;
use super::mbarrier::{Effect, Message};
use super::memory::{Data, Place, Request};
use super::order::Stamp;
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::{BarrierMisuse, Deadlock, OutOfBounds, Race};
use crate::program::{PEER_SHIFT, Space};

/// What one warp has done at the barrier. Phases count from 1.
#[derive(Clone, Copy, Default)]
struct Progress {
    arrived: u32,
    waited: u32,
    /// The latest phase that it has waited for, and that every warp released.
    acquired: u32,
}

/// A warp's block, and the phases of the barrier that the warp has been through.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub rank: usize,
    pub arrived: u32,
    pub waited: u32,
    pub acquired: u32,
}

#[derive(Clone, Copy)]
struct Phase {
    arrivals: usize,
    releases: bool,
}

/// Accesses of one kind, by one block, to some of 16 aligned bytes.
#[derive(Clone, Copy)]
struct Touch {
    who: Who,
    rank: usize,
    bytes: u16,
    writes: bool,
    phase: u32,
}

/// What is on its way to a block.
#[derive(Clone)]
enum Posted {
    Store(Store),
    Signal(Box<Message>),
}

#[derive(Clone)]
struct Store {
    place: Place,
    length: usize,
    data: Data,
    /// For an `st.async`: its mbarrier, its thread, and the phases that the thread had waited for.
    counted: Option<(Place, Stamp, u32)>,
}

/// What the blocks of one cluster have in common.
pub struct Cluster {
    /// By rank, and then by warp.
    progress: Vec<Vec<Progress>>,
    phases: Vec<Phase>,
    /// For each warp whose exit stands for its later arrivals, the last phase that it arrived at.
    exits: Vec<u32>,
    /// What each block's warps have released, in even and in odd phases.
    released: Vec<[Clock; 2]>,
    /// By the block whose shared memory it is, if any, and the number of the 16 bytes.
    history: FxHashMap<(Option<usize>, u64), SmallVec<[Touch; 1]>>,
    /// For each block, what others have sent it since it last ran.
    posted: Vec<Vec<Posted>>,
    /// For each block, the store to it that has the latest phase.
    last_posted: Vec<Option<Touch>>,
}

/// One block's part in its cluster.
pub struct Member {
    cluster: Rc<RefCell<Cluster>>,
    rank: usize,
    /// The warps that wait at the barrier.
    waiting: u32,
}

impl Cluster {
    pub fn members(blocks: usize, warps: usize) -> impl Iterator<Item = Member> {
        let cluster = Rc::new(RefCell::new(Self {
            progress: vec![vec![Progress::default(); warps]; blocks],
            phases: Vec::new(),
            exits: Vec::new(),
            released: vec![<_>::default(); blocks],
            history: FxHashMap::default(),
            posted: vec![Vec::new(); blocks],
            last_posted: vec![None; blocks],
        }));
        let member = move |rank| Member { cluster: cluster.clone(), rank, waiting: 0 };
        (0..blocks).map(member)
    }

    fn is_complete(&self, phase: u32) -> bool {
        let excused = self.exits.iter().filter(|&&arrived| arrived < phase).count();
        self.phases[phase as usize - 1].arrivals + excused
            == self.progress.len() * self.progress[0].len()
    }

    /// An exit counts as an arrival, but releases nothing.
    fn was_released(&self, touch: &Touch) -> bool {
        self.progress[touch.rank][touch.who.warp].arrived >= touch.phase
    }

    /// Checks an access to the memory of `owner` against the earlier ones that `concerns` picks.
    /// A write that `repeats` stores what is there already.
    fn check(
        &self,
        owner: Option<usize>,
        place: Place,
        new: Touch,
        repeats: bool,
        concerns: impl Fn(&Touch) -> bool,
    ) -> Result<()> {
        let acquired = self.progress[new.rank][new.who.warp].acquired;
        let Some(touches) = self.history.get(&(owner, place.address / 16)) else { return Ok(()) };
        let races = |old: &&Touch| {
            concerns(old)
                && old.bytes & new.bytes != 0
                && (old.phase > acquired || !self.was_released(old))
                && (if old.writes { !repeats } else { new.writes })
                && !(old.who.strong && new.who.strong)
        };
        if let Some(old) = touches.iter().find(races) {
            let [ours, theirs] = [new, *old].map(|it| if it.writes { "write" } else { "read" });
            let message = format!(
                "the {ours} of {place} races with a {theirs} by block {} of the cluster: no \
                 barrier.cluster orders them",
                old.rank
            );
            let (role, thread) = (format!("the other {theirs}"), 32 * old.who.warp + old.who.lane);
            let stop = Stop::new(Race, message).related(role, old.who.pc, Some(thread));
            return Err(stop.lane(new.who.lane));
        }
        Ok(())
    }

    /// Checks an access, and notes it.
    fn touch(
        &mut self,
        owner: Option<usize>,
        place: Place,
        new: Touch,
        repeats: bool,
    ) -> Result<()> {
        self.check(owner, place, new, repeats, |old| old.rank != new.rank)?;
        let touches = self.history.entry((owner, place.address / 16)).or_default();
        let kind = |it: &Touch| (it.rank, it.writes, it.who.strong);
        touches.retain(|old| {
            old.bytes &=
                if kind(old) == kind(&new) && old.phase <= new.phase { !new.bytes } else { !0 };
            old.bytes != 0
        });
        touches.push(new);
        Ok(())
    }
}

impl Member {
    fn stamp(&self, who: Who, place: Place, length: usize, writes: bool) -> Touch {
        let phase = self.cluster.borrow().progress[self.rank][who.warp].arrived + 1;
        let bytes = (((1u32 << length) - 1) << (place.address % 16)) as u16;
        Touch { who, rank: self.rank, bytes, writes, phase }
    }
}

impl Block<'_> {
    /// Checks an access to this block's memory, or to global memory, against the other blocks'.
    #[inline]
    pub fn check_across_cluster(
        &self,
        who: Who,
        place: Place,
        length: usize,
        written: Option<Data>,
    ) -> Result<()> {
        let Some(member) = &self.member else { return Ok(()) };
        let repeats = place.is_global() && written == Some(self.memory.read(place, length));
        let touch = member.stamp(who, place, length, written.is_some());
        let owner = place.is_shared().then_some(member.rank);
        member.cluster.borrow_mut().touch(owner, place, touch, repeats)
    }

    pub fn rank(&self) -> usize {
        self.member.as_ref().map_or(0, |member| member.rank)
    }

    pub fn cluster_blocks(&self) -> usize {
        self.member.as_ref().map_or(1, |member| member.cluster.borrow().progress.len())
    }

    pub fn standing(&self, warp: usize) -> Standing {
        let Some(Member { cluster, rank, .. }) = &self.member else { return Standing::default() };
        let Progress { arrived, waited, acquired } = cluster.borrow().progress[*rank][warp];
        Standing { rank: *rank, arrived, waited, acquired }
    }

    /// Notes a warp's exit. Where warps have no roles, one that misses the barrier is a mistake.
    pub fn leave_cluster(&mut self, warp: usize) {
        if let Some(member) = self.member.as_ref().filter(|_| self.program.has_roles) {
            let arrived = self.standing(warp).arrived;
            member.cluster.borrow_mut().exits.push(arrived);
        }
    }

    /// The phase of the cluster's barrier that a warp arrives at next.
    pub fn next_cluster_phase(&self, warp: usize) -> Option<u32> {
        self.member.as_ref().map(|_| self.standing(warp).arrived + 1)
    }

    pub fn has_waited(&self, warp: usize, phase: u32) -> bool {
        self.standing(warp).waited >= phase
    }

    fn deliver(&mut self, Store { place, length, data, counted }: Store) -> Result<()> {
        self.memory.write(place, length, data);
        let Some((mbarrier, by, waited)) = counted else { return Ok(()) };
        let phase =
            self.count_store(mbarrier, by, waited, length).map_err(|stop| stop.blame(by))?;
        let landed = self.shadow.visit(place.address, length, |cell| cell.land(by, phase));
        landed.map_err(|conflict| self.explain(conflict, "write", place).blame(by))
    }

    /// Takes in what the other blocks have done since this one last ran.
    pub fn catch_up(&mut self) -> Result<()> {
        let take = |it: &Member| std::mem::take(&mut it.cluster.borrow_mut().posted[it.rank]);
        for posted in self.member.as_ref().map(take).unwrap_or_default() {
            match posted {
                Posted::Store(store) => self.deliver(store)?,
                Posted::Signal(message) => self.receive(*message)?,
            }
        }
        let Some(member) = &mut self.member else { return Ok(()) };
        let cluster = member.cluster.borrow();
        for (warp, progress) in cluster.progress[member.rank].iter().enumerate() {
            if member.waiting >> warp & 1 == 1 && cluster.is_complete(progress.arrived) {
                member.waiting &= !(1 << warp);
                self.barriers.let_go(warp);
            }
        }
        Ok(())
    }

    /// Checks, once no block of the cluster can run, that this one has left it in good order.
    pub fn check_cluster_finished(&self) -> Result<()> {
        let Some(member) = &self.member else { return Ok(()) };
        if member.waiting != 0 {
            let message = "deadlock: some warps of the cluster never arrive at its barrier";
            return Err(self.barriers.list_waiting(Stop::new(Deadlock, message)));
        }
        let cluster = member.cluster.borrow();
        let acquired = cluster.progress[member.rank].iter().map(|it| it.acquired).max();
        match cluster.last_posted[member.rank].filter(|store| Some(store.phase) > acquired) {
            Some(Touch { who, .. }) => {
                let message = format!(
                    "block {} of the cluster may have ended before this store to its shared memory",
                    member.rank
                );
                Err(Stop::new(Race, message).at(who.pc, who.warp, 1 << who.lane))
            }
            None => Ok(()),
        }
    }
}

fn needs_cluster() -> Stop {
    Stop::new(BarrierMisuse, "the emulator has this instruction only in clusters of several blocks")
}

impl Step<'_, '_> {
    pub fn arrive_at_cluster(&mut self, releases: bool) -> Result<()> {
        let (warp, member) =
            (self.warp.index, self.block.member.as_mut().ok_or_else(needs_cluster)?);
        let cluster = &mut *member.cluster.borrow_mut();
        let progress = &mut cluster.progress[member.rank][warp];
        if progress.waited < progress.arrived {
            let message = "the warp arrives at the cluster's barrier twice, with no wait between";
            return Err(Stop::new(BarrierMisuse, message));
        }
        progress.arrived += 1;
        let number = progress.arrived as usize;
        let count = cluster.phases.len().max(number);
        cluster.phases.resize(count, Phase { arrivals: 0, releases: true });
        cluster.phases[number - 1].arrivals += 1;
        cluster.phases[number - 1].releases &= releases;
        if releases {
            cluster.released[member.rank][number % 2].join(&self.block.order.publish(warp));
        }
        Ok(())
    }

    /// Returns false if the warp must wait, and try again.
    pub fn wait_for_cluster(&mut self) -> Result<bool> {
        let (warp, member) =
            (self.warp.index, self.block.member.as_mut().ok_or_else(needs_cluster)?);
        let cluster = &mut *member.cluster.borrow_mut();
        let Progress { arrived, waited, acquired } = cluster.progress[member.rank][warp];
        if waited == arrived {
            let message = "the warp waits at the cluster's barrier without having arrived";
            return Err(Stop::new(BarrierMisuse, message));
        }
        if !cluster.is_complete(arrived) {
            member.waiting |= 1 << warp;
            self.block.barriers.hold(warp, self.pc);
            return Ok(false);
        }
        let acquired =
            if cluster.phases[arrived as usize - 1].releases { arrived } else { acquired };
        cluster.progress[member.rank][warp] = Progress { arrived, waited: arrived, acquired };
        for (rank, released) in cluster.released.iter().enumerate() {
            let released = &released[arrived as usize % 2];
            if rank == member.rank {
                self.block.order.receive(warp, released);
            } else if self.block.program.signals_peers {
                self.block.order.receive(warp, &released.clone().moved(rank, member.rank));
            }
        }
        Ok(true)
    }

    /// The place of an address in `shared::cluster`, and its block if that is another one.
    pub fn locate_in_cluster(
        &mut self,
        length: usize,
        address: u64,
        lane: usize,
    ) -> Result<(Place, Option<usize>)> {
        let (own, blocks) = (self.block.rank(), self.block.cluster_blocks());
        let rank = ((address as u32 >> PEER_SHIFT) as usize).checked_sub(1).unwrap_or(own);
        if rank >= blocks {
            let message = format!("the cluster has {blocks} blocks, and none of rank {rank}");
            return Err(Stop::new(OutOfBounds, message).lane(lane));
        }
        let request = Request::write(Space::Shared, length);
        let place = self.locate(request, address % (1 << PEER_SHIFT), lane)?;
        Ok((place, (rank != own).then_some(rank)))
    }

    /// An `st.async`, to this block or to a peer. Whoever sees its mbarrier's phase follows it.
    pub fn post_counted(
        &mut self,
        lane: usize,
        (place, peer): (Place, Option<usize>),
        length: usize,
        data: Data,
        mbarrier: u64,
    ) -> Result<()> {
        let (mbarrier, home) = self.locate_in_cluster(8, mbarrier, lane)?;
        if home != peer {
            let message = "an st.async and its mbarrier are in different blocks";
            return Err(Stop::new(BarrierMisuse, message).lane(lane));
        }
        let (who, member) =
            (self.who(lane, false), self.block.member.as_ref().ok_or_else(needs_cluster)?);
        let (touch, target) = (member.stamp(who, place, length, true), peer.unwrap_or(member.rank));
        let cluster = &mut *member.cluster.borrow_mut();
        cluster.check(Some(target), place, touch, false, |_| true)?;
        let waited = cluster.progress[member.rank][who.warp].waited;
        let counted = Some((mbarrier, who.actor(&self.block.order).stamp, waited));
        cluster.posted[target].push(Posted::Store(Store { place, length, data, counted }));
        Ok(())
    }

    /// Signals an mbarrier of another block, and releases to it what `lane` has done and seen.
    pub fn signal_peer(
        &mut self,
        lane: usize,
        peer: usize,
        mbarrier: Place,
        effect: Effect,
    ) -> Result<()> {
        let (who, sender) = (self.who(lane, false), self.block.standing(self.warp.index));
        let by = who.actor(&self.block.order).stamp;
        let clock = self.block.order.release(who.warp, 1 << lane, self.warp.present);
        let clock = clock.moved(sender.rank, peer);
        let member = self.block.member.as_ref().expect("a block with a peer is in a cluster");
        if let Effect::Copy(pieces) = &effect {
            // The peer's history has its own accesses. Only stores from other blocks are here.
            for &(place, _) in pieces {
                let touch = member.stamp(who, place, 16, true);
                let is_foreign = |old: &Touch| old.rank != peer;
                member.cluster.borrow().check(Some(peer), place, touch, false, is_foreign)?;
            }
        }
        let message = Message { by, sender, clock, mbarrier, effect };
        member.cluster.borrow_mut().posted[peer].push(Posted::Signal(Box::new(message)));
        Ok(())
    }

    /// Stores to the shared memory of another block.
    pub fn post(
        &mut self,
        lane: usize,
        (place, peer): (Place, usize),
        length: usize,
        data: Data,
    ) -> Result<()> {
        let member = self.block.member.as_ref().expect("a block with a peer is in a cluster");
        let touch = member.stamp(self.who(lane, false), place, length, true);
        let cluster = &mut *member.cluster.borrow_mut();
        if cluster.progress[member.rank][self.warp.index].waited == 0 {
            let message = format!(
                "block {peer} of the cluster may not have started yet: no barrier.cluster comes \
                 before this store to its shared memory"
            );
            return Err(Stop::new(Race, message).lane(lane));
        }
        cluster.touch(Some(peer), place, touch, false)?;
        cluster.posted[peer].push(Posted::Store(Store { place, length, data, counted: None }));
        let last = &mut cluster.last_posted[peer];
        *last = last.filter(|last| last.phase >= touch.phase).or(Some(touch));
        Ok(())
    }
}
