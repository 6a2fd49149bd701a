//! `cp.async`. A copy owns its source and its destination until its own thread waits for it, or
//! until the phase of an mbarrier that tracks it is seen.

use super::Block;
use super::cell::Cell;
use super::history::Who;
use super::memory::{Data, Place, Request};
use super::order::Phase;
use super::step::Step;
use super::stop::{Result, Stop};
use crate::lanes::ones;
use crate::program::{AsyncCopy, Space};
use crate::{Completion, FaultKind};

#[derive(Clone, Copy)]
struct Pending {
    pc: u32,
    lane: usize,
    /// How many groups its thread had committed before it.
    group: u32,
    to: Place,
    bytes: usize,
    /// Absent when no byte is read.
    from: Option<(Place, usize)>,
}

/// One warp's copies.
#[derive(Default)]
pub struct Copies {
    pending: Vec<Pending>,
    /// The copies that an mbarrier tracks. Their threads may wait for them as well.
    tracked: Vec<(Pending, Phase)>,
    committed: [u32; 32],
}

impl Copies {
    pub fn commit(&mut self, lanes: u32) {
        ones(lanes).for_each(|lane| self.committed[lane] += 1);
    }
}

impl Block<'_> {
    /// The instruction and the thread of an unfinished copy that reads near `place`.
    pub fn copy_from(&self, place: Place) -> Option<(u32, usize)> {
        let reads = |copy: &&Pending| {
            copy.from.is_some_and(|(from, _)| from.address / 16 == place.address / 16)
        };
        self.copies.iter().enumerate().find_map(|(warp, copies)| {
            copies.pending.iter().find(reads).map(|copy| (copy.pc, 32 * warp + copy.lane))
        })
    }

    fn copied(&self, from: Option<(Place, usize)>) -> Data {
        from.map_or(Data::default(), |(place, length)| self.memory.read(place, length))
    }
}

impl Step<'_, '_> {
    pub fn begin_copy(&mut self, copy: &AsyncCopy) -> Result<()> {
        let (warp, bytes, registers) = (self.warp.index, copy.bytes, &self.warp.registers);
        let sizes = registers.read_defined(copy.source_bytes, self.lanes, 32, "the source size")?;
        let sizes = sizes.map(|size| size as u32 as usize);
        let reading =
            ones(self.lanes).fold(0, |mask, lane| mask | u32::from(sizes[lane] > 0) << lane);
        let targets = self.addresses(copy.to, self.lanes)?;
        let sources = self.addresses(copy.from, reading)?;
        for lane in ones(self.lanes) {
            let (who, length) = (self.who(lane, false), sizes[lane]);
            if length > bytes {
                let message = format!("the source size {length} exceeds the {bytes} bytes copied");
                return Err(Stop::new(FaultKind::BadOperand, message).lane(lane));
            }
            let mut from = None;
            if length > 0 {
                let request = Request { length, ..Request::read(Space::Global, bytes) };
                let place = self.locate(request, sources[lane], lane)?;
                self.block.check_read(who, place, length, Cell::begin_borrow)?;
                from = Some((place, length));
            }
            let to = self.locate(Request::write(Space::Shared, bytes), targets[lane], lane)?;
            let data = self.block.copied(from);
            self.block.check_write(who, to, bytes, data, Cell::begin_copy)?;
            if self.block.launch.schedule.completion == Completion::Early {
                self.block.memory.write(to, bytes, data);
            }
            let copies = &mut self.block.copies[warp];
            let group = copies.committed[lane];
            copies.pending.push(Pending { pc: self.pc, lane, group, to, bytes, from });
        }
        Ok(())
    }

    /// Finishes each executing thread's committed groups, but for the latest `allowed`.
    pub fn wait_for_copies(&mut self, allowed: u32) -> Result<()> {
        let (lanes, Copies { pending, tracked, committed }) =
            (self.lanes, &mut self.block.copies[self.warp.index]);
        let is_due = |copy: &Pending| {
            lanes >> copy.lane & 1 == 1 && committed[copy.lane] - copy.group > allowed
        };
        let due: Vec<_> = pending.extract_if(.., |copy| is_due(copy)).collect();
        let again: Vec<_> = tracked.extract_if(.., |(copy, _)| is_due(copy)).collect();
        for (Pending { pc, lane, to, bytes, .. }, phase) in again {
            let who = Who { pc, ..self.who(lane, false) };
            self.block
                .check_read(who, to, bytes, |cell, actor| cell.end_copy_again(actor, phase))?;
        }
        due.into_iter().try_for_each(|copy| self.end_copy(copy, None))
    }

    /// Lets `phase` end all the copies of `lanes`.
    pub fn end_copies_with(&mut self, phase: Phase, lanes: u32) -> Result<()> {
        let Copies { pending, tracked, .. } = &mut self.block.copies[self.warp.index];
        let due: Vec<_> = pending.extract_if(.., |copy| lanes >> copy.lane & 1 == 1).collect();
        tracked.extend(due.iter().map(|&copy| (copy, phase)));
        due.into_iter().try_for_each(|copy| self.end_copy(copy, Some(phase)))
    }

    fn end_copy(&mut self, copy: Pending, until: Option<Phase>) -> Result<()> {
        let Pending { pc, lane, to, bytes, from, .. } = copy;
        let who = Who { pc, ..self.who(lane, false) };
        if self.block.launch.schedule.completion == Completion::Late {
            self.block.memory.write(to, bytes, self.block.copied(from));
        }
        self.block.check_read(who, to, bytes, |cell, actor| match until {
            Some(phase) => cell.end_copy_with(phase),
            None => cell.end_copy(actor),
        })?;
        from.map_or(Ok(()), |(place, length)| {
            self.block.check_read(who, place, length, |cell, actor| cell.end_borrow(actor, until))
        })
    }
}
