//! A warp's registers: their values, which bits are undefined, and which a `wgmma` owns.
//!
//! Compilers move undefined values about freely, and idle lanes may compute on garbage. So being
//! undefined is a taint that follows the data, and is reported only where it would matter.

use std::hash::{Hash, Hasher};

use super::memory::Place;
use super::stop::{Result, Stop};
use crate::FaultKind;
use crate::lanes::{low_bits, ones};
use crate::program::{Fixed, Kernel, Lanes, Reg, Spread};

/// Where an undefined value came from.
#[derive(Clone, Copy)]
pub enum Origin {
    Unwritten(Reg),
    Load {
        pc: u32,
        place: Place,
    },
    /// A shuffle from a lane that took no part.
    Shuffle {
        pc: u32,
    },
}

#[derive(Clone, Copy)]
pub struct Taint {
    /// The undefined bits in each lane.
    pub bits: Lanes,
    pub origin: Origin,
}

impl Taint {
    /// Marks more bits, starting a taint if there is none.
    pub fn add(taint: &mut Option<Box<Self>>, lane: usize, bits: u64, origin: Origin) {
        taint.get_or_insert_with(|| Box::new(Self { bits: [0; 32], origin })).bits[lane] |= bits;
    }
}

/// A `wgmma` of this warp. They are numbered from 1, and finish in order.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    pub number: u32,
    pub pc: u32,
}

#[derive(Clone, Copy, Default)]
pub struct State {
    /// The lanes in which every bit is defined.
    defined: u32,
    /// The `wgmma` whose result the value is. It follows the value through `mov`s.
    pub result_of: Ticket,
    /// The last `wgmma` that named this register.
    pub named_by: Ticket,
    /// One more than the number of `wgmma.fence`s before the value was computed; 0 if it needs none.
    pub epoch: u32,
    pub computed_at: u32,
}

pub struct Registers<'a> {
    names: &'a [Box<str>],
    values: Vec<Lanes>,
    states: Vec<State>,
    /// For lanes that are not defined. Without an entry, they were never written.
    taints: Vec<Option<Box<Taint>>>,
    /// The number of the last `wgmma` that has been waited for.
    pub finished: u32,
    pub epoch: u32,
}

impl<'a> Registers<'a> {
    pub fn new(names: &'a [Box<str>]) -> Self {
        let count = names.len();
        let (states, taints) = (vec![State::default(); count], vec![None; count]);
        Self { names, values: vec![[0; 32]; count], states, taints, finished: 0, epoch: 1 }
    }

    /// Makes every register undefined again, but for the read-only ones.
    pub fn reset(&mut self, fixed: &[(Reg, Fixed)]) {
        self.states.fill(State::default());
        fixed.iter().for_each(|&(reg, _)| self.state_mut(reg).defined = u32::MAX);
        self.taints.fill(None);
        (self.finished, self.epoch) = (0, 1);
    }

    pub fn preset(&mut self, reg: Reg, value: impl FnMut(usize) -> u64) {
        self.values[reg.0 as usize] = std::array::from_fn(value);
    }

    pub fn name(&self, reg: Reg) -> &str {
        &self.names[reg.0 as usize]
    }

    #[inline]
    pub fn state(&self, reg: Reg) -> &State {
        &self.states[reg.0 as usize]
    }

    #[inline]
    pub fn state_mut(&mut self, reg: Reg) -> &mut State {
        &mut self.states[reg.0 as usize]
    }

    /// The value, with no check.
    #[inline]
    pub fn peek(&self, reg: Reg) -> &Lanes {
        &self.values[reg.0 as usize]
    }

    /// The value, which may be undefined but must have arrived.
    #[inline]
    pub fn read(&self, reg: Reg) -> Result<&Lanes> {
        match self.state(reg).result_of {
            ticket if ticket.number > self.finished => Err(self.unfinished(reg, "read", ticket)),
            _ => Ok(self.peek(reg)),
        }
    }

    /// The value, whose low `bits` must be defined in `lanes` because it is `used_as` something.
    #[inline]
    pub fn read_defined(&self, reg: Reg, lanes: u32, bits: u32, used_as: &str) -> Result<&Lanes> {
        let values = self.read(reg)?;
        for lane in ones(self.undefined_lanes(reg, lanes)) {
            if self.undefined_bits(reg, lane) & low_bits(bits) != 0 {
                return Err(self.uninitialised(reg, used_as).lane(lane));
            }
        }
        Ok(values)
    }

    /// A value that must be the same in all of `lanes`.
    pub fn read_uniform(&self, reg: Reg, lanes: u32, bits: u32, used_as: &str) -> Result<u64> {
        let values = self.read_defined(reg, lanes, bits, used_as)?;
        let value = |lane: usize| values[lane] & low_bits(bits);
        let first = value(lanes.trailing_zeros() as usize);
        let Some(lane) = ones(lanes).find(|&lane| value(lane) != first) else { return Ok(first) };
        let message =
            format!("{used_as} differs within the warp: {first:#x} and {:#x}", value(lane));
        Err(Stop::new(FaultKind::Divergence, message).lane(lane))
    }

    #[inline]
    pub fn undefined_lanes(&self, reg: Reg, lanes: u32) -> u32 {
        lanes & !self.state(reg).defined
    }

    #[inline]
    pub fn undefined_bits(&self, reg: Reg, lane: usize) -> u64 {
        if self.undefined_lanes(reg, 1 << lane) == 0 {
            return 0;
        }
        self.taints[reg.0 as usize].as_ref().map_or(u64::MAX, |taint| taint.bits[lane])
    }

    pub fn origin(&self, reg: Reg) -> Origin {
        self.taints[reg.0 as usize].as_ref().map_or(Origin::Unwritten(reg), |taint| taint.origin)
    }

    #[cold]
    pub fn uninitialised(&self, reg: Reg, used_as: &str) -> Stop {
        let message = format!("{used_as}, {}, is undefined", self.name(reg));
        let stop = |why: String| Stop::new(FaultKind::Uninitialized, format!("{message}: {why}"));
        match self.origin(reg) {
            Origin::Unwritten(source) if source == reg => stop("it was never written".into()),
            Origin::Unwritten(source) => {
                stop(format!("it depends on {}, which was never written", self.name(source)))
            }
            Origin::Load { pc, place } => {
                stop(format!("it depends on {place}, where nothing defined had been stored"))
                    .related("the load", pc, None)
            }
            Origin::Shuffle { pc } => stop("it depends on a lane that took no part".into())
                .related("the shuffle", pc, None),
        }
    }

    #[cold]
    fn unfinished(&self, reg: Reg, verb: &str, ticket: Ticket) -> Stop {
        let name = self.name(reg);
        let message = format!(
            "{name} is {verb} while a wgmma owns it; a wgmma.commit_group and a wgmma.wait_group \
             that covers it must come first"
        );
        Stop::new(FaultKind::Unfinished, message).related("the wgmma", ticket.pc, None)
    }

    /// Sets `lanes`, with no check and no record of who did.
    #[inline]
    pub fn assign(&mut self, reg: Reg, lanes: u32, values: &Lanes, taint: Option<&Taint>) {
        let target = &mut self.values[reg.0 as usize];
        if lanes == u32::MAX {
            *target = *values;
        } else {
            ones(lanes).for_each(|lane| target[lane] = values[lane]);
        }
        self.state_mut(reg).defined |= lanes;
        if let Some(taint) = taint {
            self.assign_taint(reg, lanes, taint);
        }
    }

    fn assign_taint(&mut self, reg: Reg, lanes: u32, taint: &Taint) {
        for lane in ones(lanes).filter(|&lane| taint.bits[lane] != 0) {
            self.state_mut(reg).defined &= !(1 << lane);
            let unwritten = || Box::new(Taint { bits: [u64::MAX; 32], ..*taint });
            let kept = self.taints[reg.0 as usize].get_or_insert_with(unwritten);
            (kept.bits[lane], kept.origin) = (taint.bits[lane], taint.origin);
        }
    }

    /// Writes the result of the instruction at `pc`.
    #[inline]
    pub fn write(
        &mut self,
        pc: u32,
        reg: Reg,
        lanes: u32,
        values: &Lanes,
        taint: Option<&Taint>,
    ) -> Result<()> {
        self.claim(pc, reg).map(|()| self.assign(reg, lanes, values, taint))
    }

    /// Checks and records that the instruction at `pc` writes `reg`.
    #[inline]
    fn claim(&mut self, pc: u32, reg: Reg) -> Result<()> {
        let State { named_by, .. } = *self.state(reg);
        if named_by.number > self.finished {
            return Err(self.unfinished(reg, "written", named_by));
        }
        let epoch = self.epoch;
        let state = self.state_mut(reg);
        (state.result_of, state.epoch, state.computed_at) = (Ticket::default(), epoch, pc);
        Ok(())
    }

    /// A `mov` is only a renaming, which `ptxas` removes, so it may carry a value in flight.
    pub fn rename(&mut self, dst: Reg, src: Reg, lanes: u32) {
        let (values, source) = (*self.peek(src), *self.state(src));
        if self.undefined_lanes(src, lanes) == 0 {
            self.assign(dst, lanes, &values, None);
        } else {
            let bits = std::array::from_fn(|lane| self.undefined_bits(src, lane));
            self.assign(dst, lanes, &values, Some(&Taint { bits, origin: self.origin(src) }));
        }
        let state = self.state_mut(dst);
        *state = State { defined: state.defined, ..source };
        // A copy of an operand that a `wgmma` only reads is free to change.
        state.named_by = source.result_of;
    }

    #[inline]
    pub fn compute(
        &mut self,
        pc: u32,
        dst: Reg,
        srcs: [Reg; 4],
        lanes: u32,
        (spread, kernel): (Spread, &Kernel),
    ) -> Result<()> {
        let [a, b, c, d] = srcs;
        let is_plain = |src: &Reg| {
            let state = self.state(*src);
            *src != dst && state.defined == u32::MAX && state.result_of.number <= self.finished
        };
        if lanes == u32::MAX && srcs.iter().all(is_plain) {
            // Most instructions need no copy of their result.
            self.claim(pc, dst)?;
            self.state_mut(dst).defined = u32::MAX;
            let (below, rest) = self.values.split_at_mut(dst.0 as usize);
            let (target, above) = rest.split_at_mut(1);
            let source = |src: Reg| match src.0.checked_sub(dst.0 + 1) {
                Some(index) => &above[index as usize],
                None => &below[src.0 as usize],
            };
            kernel(&mut target[0], [source(a), source(b), source(c), source(d)]);
            return Ok(());
        }
        let mut values = [0; 32];
        kernel(&mut values, [self.read(a)?, self.read(b)?, self.read(c)?, self.read(d)?]);
        let Some(&tainted) = srcs.iter().find(|&&src| self.undefined_lanes(src, lanes) != 0) else {
            return self.write(pc, dst, lanes, &values, None);
        };
        let taint = Taint { bits: self.spread(srcs, spread, kernel), origin: self.origin(tainted) };
        self.write(pc, dst, lanes, &values, Some(&taint))
    }

    #[cold]
    fn spread(&self, srcs: [Reg; 4], spread: Spread, kernel: &Kernel) -> Lanes {
        let undefined: [Lanes; 4] =
            srcs.map(|src| std::array::from_fn(|lane| self.undefined_bits(src, lane)));
        let all_if = |bits: u64, all: u64| if bits == 0 { 0 } else { all };
        let widen = |f: &dyn Fn(u64) -> u64| {
            std::array::from_fn(|lane| f(undefined.iter().fold(0, |any, bits| any | bits[lane])))
        };
        match spread {
            Spread::Bitwise => self.probe(srcs, &undefined, kernel),
            Spread::Upward => widen(&|any| any | any.wrapping_neg()),
            Spread::Whole(bits) => widen(&|any| all_if(any & low_bits(bits), u64::MAX)),
            Spread::Halves => {
                widen(&|any| all_if(any & 0xffff, 0xffff) | all_if(any & 0xffff_0000, 0xffff_0000))
            }
        }
    }

    /// The bits of the result that change as each source's undefined bits are all 0 or all 1.
    fn probe(&self, srcs: [Reg; 4], undefined: &[Lanes; 4], kernel: &Kernel) -> Lanes {
        let evaluate = |choice: usize| {
            let [a, b, c, d]: [Lanes; 4] = std::array::from_fn(|src| {
                let (values, fill) = (self.peek(srcs[src]), (choice >> src & 1) as u64 * u64::MAX);
                std::array::from_fn(|lane| {
                    values[lane] & !undefined[src][lane] | fill & undefined[src][lane]
                })
            });
            let mut values = [0; 32];
            kernel(&mut values, [&a, &b, &c, &d]);
            values
        };
        let tainted: usize = (0..4).map(|src| usize::from(undefined[src] != [0; 32]) << src).sum();
        let (first, mut changed) = (evaluate(0), [0; 32]);
        for other in (1..16).filter(|choice| choice & !tainted == 0).map(evaluate) {
            (0..32).for_each(|lane| changed[lane] |= first[lane] ^ other[lane]);
        }
        changed
    }

    pub fn hash_values(&self, hasher: &mut impl Hasher) {
        self.values.hash(hasher);
    }
}
