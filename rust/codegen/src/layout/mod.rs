//! Where a tile's elements live, as linear maps over bits (after arXiv 2505.23819).
//!
//! An element is named by its row-major *index*, so each bit of the index belongs to one axis and
//! a reshape changes nothing. A [`Layout`] says which index bit each bit of the thread id selects;
//! the other index bits select a register. For 16 x 8 elements in one warp, tensor cores want
//!
//! ```text
//! index bit   6   5   4   3 | 2   1   0
//! axis        row           | column
//! held by     reg L4  L3  L2| L1  L0  reg       (Ln: bit n of the lane)
//! ```
//!
//! Registers are always numbered in index order. Letting layouts order them too would create
//! conversions that move no data, and would hide that a dot's result can feed the next dot as is.

mod dot;
mod shared;
mod text;
mod transfer;

pub use dot::{DotShape, Side};
pub use shared::{BANK_ROW_BYTES, SharedLayout};
pub use text::LAYOUT_WORDS;
use tilecall_passes::bits::extract;
pub use tilecall_passes::bits::{BitMatrix, each_bit, lowest_bits, subsets};
pub use tilecall_passes::{axis_bits, index_bits};
pub use transfer::{Direction, Instruction, Transfer};

pub const LANE_BITS: u32 = 5;
/// Four warps, and 64 rows.
pub const WARP_GROUP_BITS: u32 = 7;
pub const GROUP_WARPS: u32 = 1 << (WARP_GROUP_BITS - LANE_BITS);
/// Of a dot on tensor cores.
pub const ROWS_OF_A_WARP: u32 = 16;
/// A dot with fewer uses `mma.sync`.
pub const WGMMA_ROWS: u32 = 64;
/// The widest access that one thread can make.
pub const VECTOR_BYTES: u32 = 16;

/// A tile spread over the registers of a program's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// For each bit of the thread id, one index bit, or 0 where threads hold the same elements.
    pub threads: BitMatrix,
    /// The index bits that select a register.
    pub regs: u32,
    /// A *partial* layout leaves some index bits out of both, and holds only the elements where
    /// those are as they are here.
    pub origin: u32,
}

impl Layout {
    /// Keeps in registers whatever `threads` leaves of an index of `bits` bits.
    pub fn new(threads: BitMatrix, bits: u32) -> Self {
        Self { threads, regs: ((1 << bits) - 1) & !threads.support(), origin: 0 }
    }

    /// Deals out the index bits in `order`: first up to `vector` to registers, as far as that
    /// leaves no thread idle, then to lanes, then to warps.
    pub fn blocked(order: &[u32], vector: u32, thread_bits: u32) -> Self {
        let bits = order.len() as u32;
        let vector = vector.min(bits.saturating_sub(thread_bits));
        Self::distributed(order[vector as usize..].iter().copied(), bits, thread_bits)
    }

    /// Gives the thread id these index bits, and repeats the tile if they run out.
    pub fn distributed(order: impl IntoIterator<Item = u32>, bits: u32, thread_bits: u32) -> Self {
        let threads = order.into_iter().chain(std::iter::repeat(0)).take(thread_bits as usize);
        Self::new(threads.collect(), bits)
    }

    pub fn lanes(&self) -> &[u32] {
        &self.threads[..LANE_BITS as usize]
    }

    pub fn warps(&self) -> &[u32] {
        &self.threads[LANE_BITS as usize..]
    }

    /// The register bit that comes just before the lanes' first, if there is one. Tensor cores take
    /// the two elements along it in one register.
    pub fn before_lanes(&self) -> Option<u32> {
        Some(self.threads[0] >> 1 & self.regs).filter(|&bit| bit != 0)
    }

    /// How many elements a thread holds.
    pub fn len(&self) -> usize {
        1 << self.regs.count_ones()
    }

    /// The index of each register's element in thread 0.
    pub fn indices(&self) -> impl Iterator<Item = u32> + Clone + use<> {
        let origin = self.origin;
        subsets(self.regs).map(move |index| index | origin)
    }

    /// The register that the register bits of `index` select.
    pub fn register(&self, index: u32) -> usize {
        extract(index, self.regs) as usize
    }

    /// The bits of the thread id that select among `index_bits`.
    pub fn thread_bits_of(&self, index_bits: u32) -> u32 {
        each_bit(index_bits).map(|bit| self.threads.source_of(bit)).sum()
    }

    /// The bits of the thread id along which threads hold the same elements.
    pub fn replicas(&self) -> u32 {
        (self.threads.iter().zip(0..)).map(|(&image, bit)| u32::from(image == 0) << bit).sum()
    }

    /// The layout that gives each thread the elements which `map` sends its own to.
    pub fn through(&self, map: &BitMatrix) -> Self {
        Self {
            threads: self.threads.then(map),
            regs: map.apply(self.regs),
            origin: map.apply(self.origin),
        }
    }

    /// The partial layout without the register bits among `bits`.
    pub fn without(&self, bits: u32) -> Self {
        Self { regs: self.regs & !bits, ..*self }
    }

    /// The part where the register bits `bits` are as in `index`.
    pub fn part(&self, bits: u32, index: u32) -> Self {
        Self { origin: self.origin | (index & bits), ..self.without(bits) }
    }

    /// Whether every thread holds all that it would in `part`.
    pub fn covers(&self, part: &Self) -> bool {
        self.threads == part.threads && (part.regs | (part.origin ^ self.origin)) & !self.regs == 0
    }

    /// The whole layout that this one is a part of.
    pub fn whole(&self, bits: u32) -> Self {
        Self::new(self.threads, bits)
    }

    /// How far data must travel to get from this whole layout to `to`.
    pub fn distance(&self, to: &Self) -> Distance {
        let stays = |(from, to): (&u32, &u32)| from == to || *from == 0;
        if self.threads.iter().zip(to.threads.iter()).all(stays) {
            Distance::Thread
        } else if self.warps() == to.warps() && to.lanes().iter().all(|bit| self.regs & bit == 0) {
            Distance::Warp
        } else {
            Distance::Program
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    /// Each thread already holds what it needs.
    Thread,
    /// One shuffle per register.
    Warp,
    /// Through shared memory.
    Program,
}

/// Renumbers the positions along `axis`, which is lowest, where they lie: the low bits of a position
/// go to registers, the next to lanes and the last to warps. Gives the map from the new index to
/// the old, and the layout under the new.
pub fn sort_numbering(layout: &Layout, axis: u32) -> (BitMatrix, Layout) {
    let on_axis = layout.threads.iter().copied().filter(|bit| bit & axis != 0);
    let others = (layout.regs | layout.threads.support()) & !axis;
    let old_bits: BitMatrix =
        each_bit(layout.regs & axis).chain(on_axis).chain(each_bit(others)).collect();
    (old_bits, layout.through(&old_bits.transposed(old_bits.len() as u32)))
}

/// Index bits from fastest to slowest: those in `first`, then the others in row-major order.
pub fn order_from(first: u32, bits: u32) -> Vec<u32> {
    each_bit(first).chain(each_bit(((1 << bits) - 1) & !first)).collect()
}
