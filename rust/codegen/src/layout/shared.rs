//! Tiles in shared memory, swizzled so that neither writers nor readers meet in a bank.

use super::{BitMatrix, Direction, Layout, Transfer, VECTOR_BYTES, each_bit, lowest_bits};

/// 32 banks of 4 bytes.
pub const BANK_ROW_BYTES: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedLayout {
    /// From an element's index to its byte offset.
    pub offsets: BitMatrix,
    pub element_bytes: u32,
}

impl SharedLayout {
    pub fn row_major(bits: u32, element_bytes: u32) -> Self {
        Self { offsets: (0..bits).map(|bit| element_bytes << bit).collect(), element_bytes }
    }

    /// The arrangement that `wgmma` and `ldmatrix` read without conflicts ("Shared Memory Matrix
    /// Layout" in the PTX manual). The axis `inner` is cut into panels of up to 128 bytes; within
    /// a panel the 16-byte pieces of each row are permuted by the row's position.
    pub fn panels(bits: u32, inner: u32, element_bytes: u32) -> Self {
        let width = Self::panel_bytes(inner, element_bytes);
        let columns = lowest_bits(inner, (width / element_bytes).ilog2());
        let rows = ((1 << bits) - 1) & !inner;
        let order: BitMatrix =
            [columns, rows, inner & !columns].into_iter().flat_map(each_bit).collect();
        let pieces = (width / VECTOR_BYTES).max(1);
        let swizzle = |offset: u32| offset ^ (offset / BANK_ROW_BYTES % pieces * VECTOR_BYTES);
        let offsets = order.transposed(bits).iter().map(|at| swizzle(at * element_bytes)).collect();
        Self { offsets, element_bytes }
    }

    pub fn panel_bytes(inner: u32, element_bytes: u32) -> u32 {
        (element_bytes << inner.count_ones()).min(BANK_ROW_BYTES)
    }

    /// The cheapest arrangement found for writing from `from` and then reading into `to`.
    pub fn between(from: &Layout, to: &Layout, element_bytes: u32, stmatrix: bool) -> Self {
        let bits = (from.regs | from.threads.support()).count_ones();
        let write = Direction::Store { stmatrix };
        let transfers = |shared: &Self| {
            [Transfer::new(from, shared, write), Transfer::new(to, shared, Direction::Load)]
        };
        leading_bits(from, to, element_bytes)
            .into_iter()
            .map(|leading| {
                // The instructions depend only on the leading bits; the banks are then fitted to them.
                let plain = Self::swizzled(bits, element_bytes, &leading, &[], &[]);
                let [store, load] = transfers(&plain);
                Self::swizzled(bits, element_bytes, &leading, store.together(), load.together())
            })
            .min_by_key(|shared| transfers(shared).iter().map(Transfer::cost).sum::<u32>())
            .unwrap_or(Self::row_major(bits, element_bytes))
    }

    /// Puts `leading` lowest, and spreads each of two sets of index bits over distinct banks:
    /// the first takes bank bits outright, and the rest of the second is folded onto those.
    fn swizzled(bits: u32, bytes: u32, leading: &[u32], first: &[u32], second: &[u32]) -> Self {
        let mut order: Vec<u32> = Vec::new();
        let everything = BitMatrix::identity(bits);
        for &bit in [leading, first, second, &everything].into_iter().flatten() {
            if bit != 0 && !order.contains(&bit) {
                order.push(bit);
            }
        }
        let offset = |bit: u32| bytes << order.iter().take_while(|&&other| other != bit).count();
        let mut spare_banks = (order[leading.len()..].iter())
            .filter(|bit| !second.contains(bit))
            .map(|&bit| offset(bit))
            .filter(|offset| (4..BANK_ROW_BYTES).contains(offset));
        let offsets = everything.iter().map(|&bit| match offset(bit) {
            far if far >= BANK_ROW_BYTES && second.contains(&bit) => {
                far ^ spare_banks.next().unwrap_or(0)
            }
            offset => offset,
        });
        Self { offsets: offsets.collect(), element_bytes: bytes }
    }

    pub fn bytes(&self) -> u32 {
        self.element_bytes << self.offsets.len()
    }

    /// The same memory, indexed by whatever `map` starts from.
    pub fn viewed(&self, map: &BitMatrix) -> Self {
        Self { offsets: map.then(&self.offsets), ..*self }
    }

    /// The index bits that count through adjacent elements, as far as no swizzle separates them.
    pub fn adjacent_bits(&self) -> Vec<u32> {
        let steps = (0..).map(|bit| self.element_bytes << bit);
        steps
            .take_while(|&step| step < VECTOR_BYTES)
            .take_while(|&step| self.offsets.iter().all(|&at| at == step || at & step == 0))
            .map(|step| self.offsets.source_of(step))
            .take_while(|&bit| bit != 0)
            .collect()
    }
}

/// Choices for the index bits that lie lowest in memory, which decide the instructions on both sides.
fn leading_bits(from: &Layout, to: &Layout, element_bytes: u32) -> Vec<Vec<u32>> {
    let most = (VECTOR_BYTES / element_bytes).ilog2() as usize;
    let in_word = (4 / element_bytes).max(1).ilog2() as usize;
    let common = from.regs & to.regs;
    let mut choices: Vec<Vec<u32>> = Vec::new();
    for side in [from, to] {
        let own: Vec<u32> = each_bit(common).chain(each_bit(side.regs & !common)).collect();
        choices.extend((0..=most.min(own.len())).rev().map(|count| own[..count].to_vec()));
        if element_bytes <= 4 && own.len() >= in_word {
            choices.push([&own[..in_word], &side.lanes()[..2]].concat());
        }
        if element_bytes == 2 {
            choices.push(side.lanes()[2..].to_vec());
        }
    }
    choices.retain(|choice| !choice.contains(&0));
    choices
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{axis_bits, order_from};

    #[test]
    fn panels_follow_the_128_byte_swizzle() {
        let shared = SharedLayout::panels(11, axis_bits(&[16, 128], 1), 2);
        for (row, column) in (0..16).flat_map(|row| (0..128).map(move |column| (row, column))) {
            let piece = (column % 64 / 8) ^ (row % 8);
            let expected = column / 64 * 2048 + row * 128 + piece * 16 + column % 8 * 2;
            assert_eq!(shared.offsets.apply(row * 128 + column), expected);
        }
    }

    #[test]
    fn transposes_are_free_of_bank_conflicts() {
        for (side, bytes, threads) in [(6, 2, 7), (7, 2, 8), (5, 4, 7), (6, 4, 8), (6, 8, 7)] {
            let shape = [1 << side; 2];
            let [from, to] = [1, 0].map(|axis| {
                let order = order_from(axis_bits(&shape, axis), 2 * side);
                Layout::blocked(&order, (VECTOR_BYTES / bytes).ilog2(), threads)
            });
            let shared = SharedLayout::between(&from, &to, bytes, false);
            assert_eq!(shared.offsets.rank(), 2 * side);
            let store = Transfer::new(&from, &shared, Direction::Store { stmatrix: false });
            let load = Transfer::new(&to, &shared, Direction::Load);
            assert_eq!((store.conflicts, load.conflicts), (1, 1), "{side} {bytes} {threads}");
        }
    }
}
