//! Mbarriers: their counts and phases, and the order that they give.
//!
//! A parity names a phase only while the barrier cannot be more than one phase from it. Three
//! rules see to that under every schedule, and not just the one that runs:
//!
//! - Whoever signals a phase has seen the one before complete (the manual's "Phase of the mbarrier
//!   object").
//! - So has whoever waits for a phase. Otherwise the wait could pass two phases early.
//! - A phase completes only after every wait for the one before. Otherwise that wait could miss it.

mod remote;

use rustc_hash::FxHashMap;

use self::remote::Visit;
pub use self::remote::{Effect, Message};
use super::Block;
use super::barrier::Awaited;
use super::clock::Clock;
use super::history::Who;
use super::memory::{Data, Place, Request};
use super::order::{Actor, Phase, Stamp};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::Completion;
use crate::FaultKind::{BadOperand, BarrierMisuse, Unfinished, Uninitialized};
use crate::lanes::ones;
use crate::program::{Address, Lanes, MbarrierAction, Reg};

/// The bound on every count, from the manual's "Contents of the mbarrier object".
const MOST: i64 = (1 << 20) - 1;

struct Mbarrier {
    place: Place,
    init: Stamp,
    /// The `fence.mbarrier_init` that followed it.
    init_fence: Option<Stamp>,
    /// The phase of the cluster's barrier that shows every block what that fence covered.
    shown_in: Option<u32>,
    expected: i64,
    /// The arrivals and the bytes that the current phase lacks.
    arrivals: i64,
    bytes: i64,
    /// How many phases have completed.
    number: u64,
    current: Phase,
    /// The last two completed phases, the latest first.
    completed: [Option<Phase>; 2],
    /// What the current phase has gathered, and what the completed ones hand to a wait.
    gathered: Clock,
    released: Clock,
    /// The latest waits that have passed during the current phase, with their lanes.
    waits: Vec<(Stamp, u32)>,
    /// The last bulk copy to signal it, and that copy's phase.
    last_copy: Option<(Stamp, Phase)>,
    /// The latest arrival from another block.
    visit: Option<Visit>,
}

impl Mbarrier {
    /// Checks that `actor` knows which phase it signals, and returns that phase.
    fn phase_for(&self, actor: Actor<'_>) -> Result<Phase> {
        let Self { place, number, current, completed, .. } = self;
        if completed[0].is_none_or(|phase| actor.has_seen(phase)) {
            return Ok(*current);
        }
        let message = format!(
            "phase {number} of the mbarrier at {place} is signalled, and no wait for the phase \
             before comes first: a wait is missing, or that phase expected too few arrivals or bytes"
        );
        Err(Stop::new(BarrierMisuse, message).lane(actor.stamp.lane()))
    }
}

fn unpublished(place: Place) -> String {
    format!(
        "no mbarrier.init, fence.mbarrier_init and barrier.cluster come before this use of {place}"
    )
}

/// What a copy does to an mbarrier when it completes.
#[derive(Clone, Copy)]
struct Signal {
    address: u64,
    by: Stamp,
    arrivals: i64,
    bytes: i64,
}

#[derive(Default)]
pub struct Mbarriers {
    objects: FxHashMap<u64, Mbarrier>,
    in_flight: Vec<Signal>,
}

impl Mbarriers {
    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    fn at(&mut self, address: u64) -> &mut Mbarrier {
        self.objects.get_mut(&address).expect("an mbarrier is looked up before it is used")
    }

    pub fn fence_inits(&mut self, fence: Stamp, lanes: u32, phase: Option<u32>) {
        for object in self.objects.values_mut() {
            if object.init.warp() == fence.warp() && lanes >> object.init.lane() & 1 == 1 {
                object.init_fence.get_or_insert(fence.with_thread(object.init.thread()));
                object.shown_in = object.shown_in.or(phase);
            }
        }
    }

    /// What keeps the current phase from completing.
    pub fn describe(&self, place: Place) -> String {
        let Some(Mbarrier { number, arrivals, expected, bytes, .. }) =
            self.objects.get(&place.address)
        else {
            return format!("the invalidated mbarrier at {place}");
        };
        let bytes = match bytes {
            0 => String::new(),
            1.. => format!(", and expects {bytes} bytes more than were copied"),
            _ => format!(", and got {} bytes more than it expects", -bytes),
        };
        format!(
            "the mbarrier at {place}, whose phase {number} lacks {arrivals} of its {expected} \
             arrivals{bytes}"
        )
    }
}

impl Block<'_> {
    /// Completes one of the copies in flight.
    pub fn land(&mut self, index: usize) -> Result<()> {
        let signal = self.mbarriers.in_flight.remove(index);
        self.count(signal).map_err(|stop| stop.blame(signal.by))
    }

    /// Counts an `st.async`, whose thread had waited for so many phases of the cluster's barrier.
    /// Returns the phase that ends it.
    pub fn count_store(
        &mut self,
        place: Place,
        by: Stamp,
        waited: u32,
        bytes: usize,
    ) -> Result<Phase> {
        let is_shown = |it: &&mut Mbarrier| it.shown_in.is_some_and(|phase| phase <= waited);
        let Some(object) = self.mbarriers.objects.get_mut(&place.address).filter(is_shown) else {
            return Err(Stop::new(Uninitialized, unpublished(place)));
        };
        if object.number > 0 {
            let message = format!(
                "the mbarrier at {place} expected too few bytes; the emulator has st.async only in a first phase"
            );
            return Err(Stop::new(BarrierMisuse, message));
        }
        let phase = object.current;
        object.last_copy = Some((by, phase));
        self.count(Signal { address: place.address, by, arrivals: 0, bytes: bytes as i64 })?;
        Ok(phase)
    }

    /// Takes `signal` from what the current phase lacks.
    fn count(&mut self, signal: Signal) -> Result<()> {
        self.memory.changed = true;
        let object = self.mbarriers.at(signal.address);
        let (place, number) = (object.place, object.number);
        let misuse = |what: &str| {
            Stop::new(BarrierMisuse, format!("phase {number} of the mbarrier at {place} {what}"))
        };
        object.arrivals -= signal.arrivals;
        object.bytes -= signal.bytes;
        if object.arrivals < 0 {
            return Err(misuse(&format!("gets more than its {} arrivals", object.expected)));
        }
        if object.arrivals.max(object.bytes.abs()) > MOST {
            return Err(misuse("has a count of 2^20 or more"));
        }
        if (object.arrivals, object.bytes) != (0, 0) {
            return Ok(());
        }
        let visible = &object.gathered.visible;
        let overtaken =
            |(wait, lanes): &(Stamp, u32)| visible.covered(wait.time, wait.warp(), *lanes) == 0;
        if let Some((wait, _)) = object.waits.drain(..).find(overtaken) {
            let what = "can complete before a wait for the phase before it, whose parity then \
                        names a later phase";
            return Err(misuse(what).involving("the wait", wait));
        }
        object.completed = [Some(object.current), object.completed[0]];
        (object.number, object.current) = (number + 1, self.order.new_phase());
        (object.arrivals, object.released) = (object.expected, object.gathered.clone());
        self.barriers.progress();
        match self.mbarriers.in_flight.iter().find(|other| other.address == signal.address) {
            Some(late) => Err(misuse("completes before a copy: it expects too few bytes")
                .involving("the copy", late.by)),
            None => Ok(()),
        }
    }

    fn send(&mut self, signal: Signal) -> Result<()> {
        if self.launch.schedule.completion == Completion::Early {
            return self.count(signal);
        }
        self.mbarriers.in_flight.push(signal);
        Ok(())
    }

    /// Checks, at the end of a block, that no bulk copy may still write to its shared memory.
    pub fn check_copies_landed(&self) -> Result<()> {
        let copies = self.mbarriers.objects.values().filter_map(|object| object.last_copy);
        let unseen = copies.filter(|&(_, phase)| !self.order.was_seen(phase));
        unseen.min_by_key(|(copy, _)| copy.time).map_or(Ok(()), |(copy, _)| {
            let message = "the block ends, and no thread has waited for this bulk copy's mbarrier";
            Err(Stop::new(Unfinished, message).blame(copy))
        })
    }
}

impl Step<'_, '_> {
    pub fn mbarrier_place(&mut self, address: Address, at: u64, lane: usize) -> Result<Place> {
        self.locate_shared(Request::write(address.space, 8), at, lane)
    }

    /// The place of an mbarrier that `lane` may use.
    pub fn find_mbarrier(&mut self, address: Address, at: u64, lane: usize) -> Result<Place> {
        let place = self.mbarrier_place(address, at, lane)?;
        if !self.block.mbarriers.objects.contains_key(&place.address) {
            let message = format!("no mbarrier.init has made an mbarrier of {place}");
            return Err(Stop::new(Uninitialized, message).lane(lane));
        }
        self.use_mbarrier(place, lane).map(|()| place)
    }

    fn use_mbarrier(&mut self, place: Place, lane: usize) -> Result<()> {
        let shown_in = self.block.mbarriers.at(place.address).shown_in;
        let is_shown = shown_in.is_some_and(|phase| self.block.has_waited(self.warp.index, phase));
        self.block.check_read(self.who(lane, false), place, 8, |cell, actor| {
            cell.use_mbarrier(actor)
                .or_else(|conflict| if is_shown { Ok(()) } else { Err(conflict) })
        })
    }

    fn counts(&self, reg: Reg, least: i64, what: &str) -> Result<[i64; 32]> {
        let counts = self.warp.registers.read_defined(reg, self.lanes, 32, what)?;
        let counts = counts.map(|count| i64::from(count as u32));
        match ones(self.lanes).find(|&lane| !(least..=MOST).contains(&counts[lane])) {
            Some(lane) => {
                let message = format!("{what}, {}, is not from {least} to {MOST}", counts[lane]);
                Err(Stop::new(BadOperand, message).lane(lane))
            }
            None => Ok(counts),
        }
    }

    fn current_phase(&mut self, place: Place, lane: usize) -> Result<Phase> {
        let actor = self.who(lane, false).actor(&self.block.order);
        self.block.mbarriers.at(place.address).phase_for(actor)
    }

    fn release_to(&mut self, place: Place, lanes: u32) {
        let clock = self.block.order.release(self.warp.index, lanes, self.warp.present);
        self.block.mbarriers.at(place.address).gathered.join(&clock);
    }

    fn signal(&self, place: Place, lane: usize, arrivals: i64, bytes: i64) -> Signal {
        let by = self.who(lane, false).actor(&self.block.order).stamp;
        Signal { address: place.address, by, arrivals, bytes }
    }

    /// The phase that a bulk copy by `lane` completes in.
    pub fn phase_for_bulk_copy(&mut self, place: Place, lane: usize) -> Result<Phase> {
        let who = Who { is_async: true, ..self.who(lane, false) };
        let fence = self.block.mbarriers.at(place.address).init_fence;
        if !fence.is_some_and(|fence| who.actor(&self.block.order).follows(fence)) {
            self.block.check_read(who, place, 8, |cell, actor| cell.check_fenced(actor, false))?;
        }
        self.current_phase(place, lane)
    }

    pub fn signal_bulk_copy(&mut self, place: Place, lane: usize, bytes: usize) -> Result<()> {
        let signal = self.signal(place, lane, 0, bytes as i64);
        let object = self.block.mbarriers.at(place.address);
        object.last_copy = Some((signal.by, object.current));
        self.release_to(place, 1 << lane);
        self.block.send(signal).map_err(|stop| stop.lane(lane))
    }

    /// Returns false if a lane must wait.
    pub fn mbarrier(&mut self, address: Address, action: MbarrierAction) -> Result<bool> {
        let addresses = self.addresses(address, self.lanes)?;
        if let MbarrierAction::Init { count } = action {
            let counts = self.counts(count, 1, "the arrival count")?;
            for lane in ones(self.lanes) {
                let place = self.mbarrier_place(address, addresses[lane], lane)?;
                self.init(place, lane, counts[lane])?;
            }
            return Ok(true);
        }
        self.use_mbarriers(address, &addresses, self.lanes, action)
    }

    /// Lanes that name one mbarrier use it together.
    fn use_mbarriers(
        &mut self,
        address: Address,
        addresses: &Lanes,
        lanes: u32,
        action: MbarrierAction,
    ) -> Result<bool> {
        let (mut rest, mut passed) = (lanes, true);
        while let Some(first) = ones(rest).next() {
            let place = self.find_mbarrier(address, addresses[first], first)?;
            let alike = ones(rest).filter(|&lane| addresses[lane] == addresses[first]);
            let lanes = alike.fold(0, |mask, lane| mask | 1 << lane);
            for lane in ones(lanes).skip(1) {
                self.use_mbarrier(place, lane)?;
            }
            match action {
                MbarrierAction::Init { .. } | MbarrierAction::Invalidate => {
                    self.inval(place, first)?
                }
                MbarrierAction::Arrive { state, count, bytes } => {
                    self.arrive(place, lanes, state, count, bytes)?;
                }
                MbarrierAction::Expect { bytes } => self.expect(place, lanes, bytes)?,
                MbarrierAction::ArriveAfterCopies { increments } => {
                    self.arrive_after_copies(place, lanes, increments)?;
                }
                MbarrierAction::Wait { dst, phase, is_parity } => {
                    passed &= self.wait(place, lanes, dst, phase, is_parity)?;
                }
            }
            rest &= !lanes;
        }
        Ok(passed)
    }

    fn init(&mut self, place: Place, lane: usize, count: i64) -> Result<()> {
        let who = self.who(lane, false);
        self.block.check_write(who, place, 8, Data::UNDEFINED, |cell, actor, _| {
            cell.begin_mbarrier(actor)
        })?;
        self.block.memory.write(place, 8, Data::UNDEFINED);
        let object = Mbarrier {
            place,
            init: who.actor(&self.block.order).stamp,
            init_fence: None,
            shown_in: None,
            expected: count,
            arrivals: count,
            bytes: 0,
            number: 0,
            current: self.block.order.new_phase(),
            completed: [None; 2],
            gathered: Clock::default(),
            released: Clock::default(),
            waits: Vec::new(),
            last_copy: None,
            visit: None,
        };
        self.block.mbarriers.objects.insert(place.address, object);
        Ok(())
    }

    fn inval(&mut self, place: Place, lane: usize) -> Result<()> {
        let acquired = self.block.standing(self.warp.index).acquired;
        let (who, mbarriers) = (self.who(lane, false), &mut self.block.mbarriers);
        let actor = who.actor(&self.block.order);
        let is_open = |it: &Visit| !actor.has_seen(it.phase) && !it.precedes(acquired);
        if let Some(visit) = mbarriers.at(place.address).visit.filter(is_open) {
            let what = format!("the mbarrier at {place} may be invalidated");
            return Err(visit.outlives(&what).lane(lane));
        }
        let last_copy = mbarriers.objects.remove(&place.address).and_then(|it| it.last_copy);
        let unseen = last_copy.filter(|&(_, phase)| !actor.has_seen(phase)).map(|(copy, _)| copy);
        let in_flight = mbarriers.in_flight.iter().find(|signal| signal.address == place.address);
        if let Some(copy) = unseen.or(in_flight.map(|signal| signal.by)) {
            let message =
                format!("the mbarrier at {place} is invalidated before a copy signals it");
            return Err(Stop::new(Unfinished, message).involving("the copy", copy).lane(lane));
        }
        self.block
            .check_write(who, place, 8, Data::UNDEFINED, |cell, actor, _| cell.end_mbarrier(actor))
    }

    fn expect(&mut self, place: Place, lanes: u32, bytes: Reg) -> Result<()> {
        let bytes = self.counts(bytes, 0, "the byte count")?;
        ones(lanes).try_for_each(|lane| {
            self.current_phase(place, lane)?;
            self.block.count(self.signal(place, lane, 0, -bytes[lane]))
        })
    }

    fn arrive(
        &mut self,
        place: Place,
        lanes: u32,
        state: Reg,
        count: Reg,
        bytes: Reg,
    ) -> Result<()> {
        let counts = self.counts(count, 1, "the arrival count")?;
        let bytes = self.counts(bytes, 0, "the byte count")?;
        let number = self.block.mbarriers.at(place.address).number;
        self.release_to(place, lanes);
        for lane in ones(lanes) {
            self.current_phase(place, lane)?;
            let signal = self.signal(place, lane, counts[lane], -bytes[lane]);
            self.block.count(signal).map_err(|stop| stop.lane(lane))?;
        }
        self.warp.registers.write(self.pc, state, lanes, &[number; 32], None)
    }

    fn arrive_after_copies(&mut self, place: Place, lanes: u32, increments: bool) -> Result<()> {
        let phase = self.block.mbarriers.at(place.address).current;
        self.end_copies_with(phase, lanes)?;
        self.release_to(place, lanes);
        for lane in ones(lanes) {
            self.current_phase(place, lane)?;
            if increments {
                self.block.count(self.signal(place, lane, -1, 0))?;
            }
            self.block.send(self.signal(place, lane, 1, 0))?;
        }
        Ok(())
    }

    fn wait(
        &mut self,
        place: Place,
        lanes: u32,
        dst: Reg,
        phase: Reg,
        is_parity: bool,
    ) -> Result<bool> {
        let (warp, lane) = (self.warp.index, lanes.trailing_zeros() as usize);
        let named = self.warp.registers.read_uniform(phase, lanes, 32, "the phase")?;
        if is_parity && named > 1 {
            return Err(
                Stop::new(BadOperand, format!("a parity is 0 or 1, not {named}")).lane(lane)
            );
        }
        let actor = self.who(lane, false).actor(&self.block.order);
        let (stamp, object) = (actor.stamp, self.block.mbarriers.at(place.address));
        let passes = (named ^ object.number) & 1 == 1;
        self.warp.registers.write(self.pc, dst, lanes, &[passes.into(); 32], None)?;
        if !passes {
            self.block.barriers.note_wait(warp, self.pc, Awaited::Phase(place));
            return Ok(false);
        }
        if object.completed[1].is_some_and(|phase| !actor.has_seen(phase)) {
            let message = format!(
                "the wait passes on phase {} of the mbarrier at {place}, but nothing orders it \
                 after the phase before, so its parity could name a phase two earlier",
                object.number - 1
            );
            return Err(Stop::new(BarrierMisuse, message).lane(lane));
        }
        object.waits.retain(|&(wait, others)| (wait.warp(), others) != (warp, lanes));
        object.waits.push((stamp, lanes));
        if let Some(phase) = object.completed[0] {
            self.block.order.receive(warp, &object.released);
            self.block.order.witness(phase, warp, lanes);
        }
        Ok(true)
    }
}
