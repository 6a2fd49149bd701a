//! `cp.async`. A copy owns its source and its destination until its own thread waits for it.

use super::Block;
use super::access::Who;
use super::memory::{Data, Place, Request};
use super::shadow::Cell;
use super::step::Step;
use super::stop::{Result, Stop};
use crate::program::{AsyncCopy, Space};
use crate::types::ones;
use crate::{Completion, FaultKind};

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
        let (lanes, Copies { pending, committed }) =
            (self.lanes, &mut self.block.copies[self.warp.index]);
        let is_due = |copy: &mut Pending| {
            lanes >> copy.lane & 1 == 1 && committed[copy.lane] - copy.group > allowed
        };
        let due: Vec<_> = pending.extract_if(.., is_due).collect();
        for Pending { pc, lane, to, bytes, from, .. } in due {
            let who = Who { pc, ..self.who(lane, false) };
            let data = self.block.copied(from);
            if self.block.launch.schedule.completion == Completion::Late {
                self.block.memory.write(to, bytes, data);
            }
            self.block.check_write(who, to, bytes, data, |cell, actor, _| cell.end_copy(actor))?;
            if let Some((place, length)) = from {
                self.block.check_read(who, place, length, Cell::end_borrow)?;
            }
        }
        Ok(())
    }
}
