//! The instructions that move a tile between registers and shared memory.

use super::shared::BANK_ROW_BYTES;
use super::{BitMatrix, LANE_BITS, Layout, SharedLayout, VECTOR_BYTES, each_bit};

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Load,
    Store { stmatrix: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// Each thread moves adjacent elements of its own.
    Vector,
    /// `ldmatrix` or `stmatrix`: each thread addresses 16 bytes, which are distributed over the warp.
    Matrix { transposed: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub instruction: Instruction,
    /// From a position in one instruction's packed registers to the element's index.
    pub packed: BitMatrix,
    /// From the thread id to the index of the element that the thread addresses.
    pub addressed: BitMatrix,
    /// The index bits that vary from one instruction to the next.
    pub repeats: u32,
    /// How many ways the worst bank is contended.
    pub conflicts: u32,
    /// The lane bits that the hardware serves in one pass.
    pass_bits: u32,
    words: u32,
}

impl Transfer {
    /// The cheaper of the two kinds.
    pub fn new(layout: &Layout, shared: &SharedLayout, direction: Direction) -> Self {
        let adjacent = shared.adjacent_bits();
        let vector = Self::vector(layout, shared, &adjacent);
        let allowed = match direction {
            Direction::Load => true,
            Direction::Store { stmatrix } => stmatrix && !layout.lanes().contains(&0),
        };
        let matrix = allowed.then(|| Self::matrix(layout, shared, &adjacent, &[])).flatten();
        matrix.filter(|matrix| matrix.cost() < vector.cost()).unwrap_or(vector)
    }

    /// By `ldmatrix` or `stmatrix` if `matrix`, which not all layouts allow. Those fill their
    /// registers along the index bits `first` before any other, where they have the choice.
    pub fn of_kind(
        layout: &Layout,
        shared: &SharedLayout,
        matrix: bool,
        first: &[u32],
    ) -> Option<Self> {
        let adjacent = shared.adjacent_bits();
        match matrix {
            true => Self::matrix(layout, shared, &adjacent, first),
            false => Some(Self::vector(layout, shared, &adjacent)),
        }
    }

    pub fn is_matrix(&self) -> bool {
        self.instruction != Instruction::Vector
    }

    fn vector(layout: &Layout, shared: &SharedLayout, adjacent: &[u32]) -> Self {
        let packed = adjacent.iter().copied().take_while(|bit| layout.regs & bit != 0).collect();
        Self::with(Instruction::Vector, packed, layout.threads, layout, shared)
    }

    /// Of an 8 x 8 matrix of 16-bit elements, lane `l` holds row `l / 4`, columns `l % 4 * 2` and
    /// the next; transposed, rows and columns swap. Lanes `8 m + r` address row `r` of matrix `m`.
    fn matrix(
        layout: &Layout,
        shared: &SharedLayout,
        adjacent: &[u32],
        first: &[u32],
    ) -> Option<Self> {
        let (bytes, lanes) = (shared.element_bytes, layout.lanes());
        if bytes > 4 || bytes << adjacent.len() != VECTOR_BYTES {
            return None;
        }
        let mut regs: Vec<u32> = each_bit(layout.regs).collect();
        regs.sort_by_key(|bit| first.iter().take_while(|&other| other != bit).count());
        let (in_word, across_words) = adjacent.split_at(adjacent.len() - 2);
        let (transposed, word, rows) =
            if across_words == &lanes[..2] && in_word.iter().all(|bit| layout.regs & bit != 0) {
                (false, in_word.to_vec(), [lanes[2], lanes[3], lanes[4]])
            } else if bytes == 2 && adjacent == &lanes[2..] {
                let usual = layout.before_lanes().filter(|_| first.iter().all(|&bit| bit == 0));
                let pair = usual.or(regs.first().copied())?;
                // The second register of a tensor core's operand comes after the first two lanes.
                regs.sort_by_key(|&bit| usual.is_none() || bit != 2 * lanes[1]);
                (true, vec![pair], [pair, lanes[0], lanes[1]])
            } else {
                return None;
            };
        regs.retain(|bit| !word.contains(bit));
        let matrices = regs.into_iter().take(2);
        let packed = word.into_iter().chain(matrices.clone()).collect();
        let addressed = (rows.into_iter().chain(matrices).chain([0, 0]).take(LANE_BITS as usize))
            .chain(layout.warps().iter().copied())
            .collect();
        Some(Self::with(Instruction::Matrix { transposed }, packed, addressed, layout, shared))
    }

    fn with(
        instruction: Instruction,
        packed: BitMatrix,
        addressed: BitMatrix,
        layout: &Layout,
        shared: &SharedLayout,
    ) -> Self {
        let words = (shared.element_bytes << packed.len()).div_ceil(4);
        let pass_bits = match instruction {
            Instruction::Vector => LANE_BITS - words.ilog2(),
            Instruction::Matrix { .. } => 3,
        };
        let offsets = addressed[..pass_bits as usize].iter().map(|&at| shared.offsets.apply(at));
        let distinct_words = offsets.clone().map(|offset| offset / 4).collect::<BitMatrix>().rank();
        let banks = offsets.map(|offset| offset % BANK_ROW_BYTES / 4).collect::<BitMatrix>().rank();
        let repeats = layout.regs & !packed.support();
        let conflicts = 1 << (distinct_words - banks);
        Self { instruction, packed, addressed, repeats, conflicts, pass_bits, words }
    }

    /// The index bits that vary within one pass over the banks.
    pub fn together(&self) -> &[u32] {
        &self.addressed[..self.pass_bits as usize]
    }

    /// Passes over the banks plus instructions, per warp.
    pub fn cost(&self) -> u32 {
        (self.words * self.conflicts + 1) << self.repeats.count_ones()
    }
}
