//! Where the history of each byte that a block has touched is kept.
//!
//! Memory is cut into pieces of 16 bytes. The cells of a piece are as wide as the narrowest access
//! that it has had, so a vector access usually visits one cell.

use rustc_hash::FxHashMap;

use super::cell::{Cell, Checked};

const PAGE_PIECES: usize = 16;
const RECENT: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Piece {
    /// What was last written, even by a copy that has not yet moved its bytes.
    value: u128,
    /// The first of its cells in [`Shadow::cells`], and how many it has.
    first: u32,
    count: u32,
}

pub struct Shadow {
    index: FxHashMap<u64, usize>,
    pages: Vec<[Piece; PAGE_PIECES]>,
    cells: Vec<Cell>,
    /// The index's latest entries, by the low bits of their page's number. No page has number 0.
    recent: Box<[(u64, usize); RECENT]>,
}

impl Default for Shadow {
    fn default() -> Self {
        let recent = Box::new([(0, 0); RECENT]);
        Self { index: FxHashMap::default(), pages: Vec::new(), cells: Vec::new(), recent }
    }
}

impl Shadow {
    pub fn clear(&mut self) {
        self.index.clear();
        self.pages.clear();
        self.cells.clear();
        self.recent.fill((0, 0));
    }

    #[inline(always)]
    fn page(&mut self, number: u64) -> usize {
        match self.recent[number as usize % RECENT] {
            (recent, page) if recent == number => page,
            _ => self.look_up(number),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, number: u64) -> usize {
        let page = *self.index.entry(number).or_insert_with(|| {
            self.pages.push(Default::default());
            self.pages.len() - 1
        });
        self.recent[number as usize % RECENT] = (number, page);
        page
    }

    /// The piece of an access, which lies within one, and the cells that it covers.
    #[inline(always)]
    fn find(&mut self, address: u64, length: usize) -> (&mut Piece, &mut [Cell]) {
        let page = self.page(address / (16 * PAGE_PIECES as u64));
        let piece = &mut self.pages[page][address as usize / 16 % PAGE_PIECES];
        let at = address as usize % 16;
        let needed = 16 >> (at | length | 16).trailing_zeros();
        if piece.count < needed {
            split(piece, needed, &mut self.cells);
        }
        let (first, count) = (piece.first as usize, piece.count as usize);
        (piece, &mut self.cells[first + at * count / 16..first + (at + length) * count / 16])
    }

    /// Gives `f` each cell of an access.
    #[inline]
    pub fn visit(
        &mut self,
        address: u64,
        length: usize,
        f: impl FnMut(&mut Cell) -> Checked,
    ) -> Checked {
        self.find(address, length).1.iter_mut().try_for_each(f)
    }

    /// Gives `f` each cell of a write, and whether that cell holds its part of `value` already.
    #[inline]
    pub fn visit_writing(
        &mut self,
        address: u64,
        length: usize,
        value: u128,
        mut f: impl FnMut(&mut Cell, bool) -> Checked,
    ) -> Checked {
        let (piece, cells) = self.find(address, length);
        let low_bits = |bits: u32| u128::MAX >> (128 - bits);
        let (shift, width) = (8 * (address % 16), 128 >> piece.count.trailing_zeros());
        let changes = (piece.value >> shift ^ value) & low_bits(8 * length as u32);
        piece.value ^= changes << shift;
        (0..).zip(cells).try_for_each(|(index, cell)| {
            f(cell, changes >> (index * width) & low_bits(width) == 0)
        })
    }
}

#[inline(never)]
fn split(piece: &mut Piece, count: u32, cells: &mut Vec<Cell>) {
    let first = cells.len();
    if piece.count == 0 {
        cells.resize_with(first + count as usize, Cell::default);
    } else {
        for part in 0..count {
            cells.push(cells[(piece.first + part * piece.count / count) as usize].clone());
        }
    }
    (piece.first, piece.count) = (first as u32, count);
}
