//! The history of each byte that a block has touched, from which races are found.
//!
//! A cell keeps the last write and two of the reads since. Two are enough: whichever thread writes
//! next, one of them is another's. One cell serves a 4-byte word until a narrower access splits it.
//!
//! Threads that hold copies of one element all store it, and that is no race. They make up the
//! *set* of writers of a cell, and a reader needs to follow only one of them. A set is kept as a
//! mask of warps and a mask of lanes, with the stamp of its first member.

use rustc_hash::FxHashMap;

use super::order::{Actor, Stamp};
use crate::types::{low_bits, ones};

/// Why an access may not happen, with the earlier access that forbids it.
pub enum Conflict {
    Write(Stamp),
    Read(Stamp),
    /// A `cp.async` into these bytes has not been waited for.
    Copying(Stamp),
    /// An asynchronous read of these bytes has not been waited for.
    Borrowed,
    Unfenced(Stamp),
    /// A non-coherent load of what this block wrote.
    Stale(Stamp),
}

pub type Checked = Result<(), Conflict>;

#[derive(Clone, Copy, Default)]
pub struct Cell {
    write: Stamp,
    reads: [Stamp; 2],
    /// The writers whose writes are complete.
    warps: u32,
    lanes: u32,
    value: u32,
    /// Unfinished asynchronous writes and reads.
    copies: u16,
    borrows: u16,
}

impl Cell {
    /// A writer that `actor` does not follow.
    #[inline]
    fn unordered_writer(&self, actor: Actor<'_>) -> Option<Stamp> {
        if !actor.follows(self.write) {
            return Some(self.write);
        }
        ones(self.warps).find_map(|warp| {
            let others = self.lanes & !actor.follows_lanes(self.write.time, warp, self.lanes);
            ones(others).next().map(|lane| self.write.with_thread(32 * warp + lane))
        })
    }

    #[inline]
    fn check_readable(&self, actor: Actor<'_>) -> Checked {
        if self.warps == 0 {
            return if self.copies == 0 { Ok(()) } else { Err(Conflict::Copying(self.write)) };
        }
        if self.write.is_strong() {
            let unordered =
                if actor.stamp.is_strong() { None } else { self.unordered_writer(actor) };
            return unordered.map_or(Ok(()), |writer| Err(Conflict::Write(writer)));
        }
        let follows = |warp| actor.follows_lanes(self.write.time, warp, self.lanes) != 0;
        if actor.follows(self.write) || ones(self.warps).any(follows) {
            return Ok(());
        }
        Err(Conflict::Write(self.write))
    }

    #[inline]
    fn note_read(&mut self, actor: Actor<'_>) {
        let [first, second] = &mut self.reads;
        if actor.follows(*first) {
            *first = actor.stamp;
        } else if first.warp() != actor.stamp.warp() || actor.follows(*second) {
            // Reads by two warps outlast a synchronisation within either.
            *second = actor.stamp;
        }
    }

    #[inline]
    fn note_write(&mut self, actor: Actor<'_>) {
        if self.warps == 0 {
            self.write = actor.stamp;
        }
        self.warps |= 1 << actor.stamp.warp();
        self.lanes |= 1 << actor.stamp.lane();
    }

    /// `repeatable` is false for an update that depends on the old value.
    #[inline]
    fn prepare_write(&mut self, actor: Actor<'_>, value: u32, repeatable: bool) -> Checked {
        let repeats = repeatable && value == self.value;
        if self.copies > 0 {
            return if repeats { Ok(()) } else { Err(Conflict::Copying(self.write)) };
        }
        let strong = actor.stamp.is_strong();
        match self.unordered_writer(actor) {
            Some(_) if repeats => return Ok(()),
            Some(writer) if !(strong && writer.is_strong()) => return Err(Conflict::Write(writer)),
            Some(_) => {}
            None => (self.warps, self.lanes) = (0, 0),
        }
        if self.borrows > 0 {
            return Err(Conflict::Borrowed);
        }
        for read in &mut self.reads {
            match actor.follows(*read) {
                false if !(strong && read.is_strong()) => return Err(Conflict::Read(*read)),
                // The next strong write need not follow this one, so it must see the reads too.
                _ if strong => {}
                _ => *read = Stamp::default(),
            }
        }
        self.value = value;
        Ok(())
    }

    #[inline]
    pub fn read(&mut self, actor: Actor<'_>) -> Checked {
        self.check_readable(actor).map(|()| self.note_read(actor))
    }

    #[inline]
    pub fn read_non_coherent(&mut self, actor: Actor<'_>) -> Checked {
        if self.warps == 0 { self.read(actor) } else { Err(Conflict::Stale(self.write)) }
    }

    #[inline]
    pub fn write(&mut self, actor: Actor<'_>, value: u32, repeatable: bool) -> Checked {
        self.prepare_write(actor, value, repeatable).map(|()| self.note_write(actor))
    }

    #[inline]
    pub fn begin_copy(&mut self, actor: Actor<'_>, value: u32) -> Checked {
        self.prepare_write(actor, value, true)?;
        if self.warps == 0 {
            self.write = actor.stamp;
        }
        self.copies = self.copies.wrapping_add(1);
        Ok(())
    }

    #[inline]
    pub fn end_copy(&mut self, actor: Actor<'_>) -> Checked {
        self.copies = self.copies.wrapping_sub(1);
        self.note_write(actor);
        Ok(())
    }

    #[inline]
    pub fn begin_borrow(&mut self, actor: Actor<'_>) -> Checked {
        self.borrows = self.borrows.wrapping_add(1);
        self.check_readable(actor)
    }

    #[inline]
    pub fn end_borrow(&mut self, actor: Actor<'_>) -> Checked {
        self.borrows = self.borrows.wrapping_sub(1);
        self.note_read(actor);
        Ok(())
    }

    /// Checks that the asynchronous proxy sees the last write.
    #[inline]
    pub fn check_fenced(&self, actor: Actor<'_>) -> Checked {
        let fenced = |warp| actor.is_fenced_from(self.write.time, warp);
        if self.warps == 0 || ones(self.warps).any(fenced) {
            return Ok(());
        }
        Err(Conflict::Unfenced(self.write))
    }
}

const PAGE_WORDS: usize = 32;

#[derive(Default)]
struct Page {
    words: [Cell; PAGE_WORDS],
    /// For a word that is split, one more than its index in [`Shadow::bytes`].
    split: [u32; PAGE_WORDS],
}

#[derive(Default)]
pub struct Shadow {
    index: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    bytes: Vec<[Cell; 4]>,
    recent: Option<(u64, usize)>,
}

impl Shadow {
    pub fn clear(&mut self) {
        self.index.clear();
        self.pages.clear();
        self.bytes.clear();
        self.recent = None;
    }

    #[inline]
    fn page(&mut self, number: u64) -> usize {
        match self.recent {
            Some((recent, page)) if recent == number => page,
            _ => {
                let page = *self.index.entry(number).or_insert_with(|| {
                    self.pages.push(Page::default());
                    self.pages.len() - 1
                });
                self.recent = Some((number, page));
                page
            }
        }
    }

    /// Gives `f` each cell of an access, with that cell's part of `value`. The access lies within
    /// 16 aligned bytes.
    #[inline]
    pub fn visit(
        &mut self,
        address: u64,
        length: usize,
        mut value: u128,
        mut f: impl FnMut(&mut Cell, u32) -> Checked,
    ) -> Checked {
        let page = self.page(address / (4 * PAGE_WORDS as u64));
        let page = &mut self.pages[page];
        let mut at = address as usize % (4 * PAGE_WORDS);
        let end = at + length;
        while at < end {
            let (word, byte) = (at / 4, at % 4);
            let (cell, width) = if page.split[word] == 0 && byte == 0 && end - at >= 4 {
                (&mut page.words[word], 4)
            } else {
                if page.split[word] == 0 {
                    let whole = page.words[word];
                    let part = |byte: u8| Cell { value: byte.into(), ..whole };
                    self.bytes.push(whole.value.to_le_bytes().map(part));
                    page.split[word] = self.bytes.len() as u32;
                }
                (&mut self.bytes[page.split[word] as usize - 1][byte], 1)
            };
            f(cell, value as u32 & low_bits(8 * width) as u32)?;
            value = if width == 4 { value >> 32 } else { value >> 8 };
            at += width as usize;
        }
        Ok(())
    }
}
