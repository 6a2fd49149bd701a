//! Swaps registers between pairs of threads, for reductions, scans and sorts.

use super::cluster;
use super::shared::{self, SharedTile};
use super::threads::{Lane, Thread};
use super::tile::Tile;
use crate::layout::{LANE_BITS, Layout, SharedLayout, VECTOR_BYTES};
use crate::llvm::Val;

/// The buffers through which warps exchange registers.
#[derive(Default)]
pub struct Scratch<'c> {
    /// One for each tile, and perhaps a second such set. A set can be written again without a
    /// barrier if the other has been used since.
    addresses: Vec<Val<'c>>,
    exchanges: usize,
    /// Whether any of the exchanges is between blocks.
    crosses_blocks: bool,
}

impl<'c> Scratch<'c> {
    pub fn new(addresses: Vec<Val<'c>>, crosses_blocks: bool) -> Self {
        Self { addresses, exchanges: 0, crosses_blocks }
    }

    fn barrier(&self, f: &Thread<'c>) {
        if self.crosses_blocks { f.barrier() } else { f.block_barrier() }
    }

    /// Each thread's copy of the registers of the thread whose id differs by `flipped`.
    pub fn exchange(&mut self, f: &Thread<'c>, tiles: &[Tile<'c>], flipped: u32) -> Vec<Tile<'c>> {
        if flipped >> LANE_BITS == 0 {
            let lane = Lane::Flipped(flipped);
            return tiles.iter().map(|tile| tile.map(|x| f.shuffle(x, tile.dtype, lane))).collect();
        }
        // Every thread's registers count as distinct here, and go side by side as vectors.
        let register_bits = tiles[0].layout.regs.count_ones();
        let widest = tiles.iter().map(|tile| tile.dtype.bytes()).max().unwrap_or(1);
        let vector = register_bits.min((VECTOR_BYTES / widest).ilog2());
        let block_bits = f.block_threads().ilog2();
        let (bits, places) = (register_bits + block_bits, vector..vector + block_bits);
        let own = Layout::distributed(places.map(|bit| 1 << bit), bits, f.thread_bits);
        let partner = Layout { origin: (flipped & !f.rank_mask) << vector, ..own };

        let sets = self.addresses.len() / tiles.len();
        if sets == 1 && self.exchanges > 0 {
            self.barrier(f);
        }
        let set = &self.addresses[self.exchanges % sets * tiles.len()..];
        self.exchanges += 1;
        let buffer = |(tile, &address): (&Tile<'c>, _)| {
            let layout = SharedLayout::row_major(bits, tile.dtype.bytes());
            SharedTile { dtype: tile.dtype, address, layout }
        };
        let buffers: Vec<SharedTile> = tiles.iter().zip(set).map(buffer).collect();
        for (tile, buffer) in tiles.iter().zip(&buffers) {
            let tile = Tile { layout: own, ..tile.clone() };
            if flipped & f.rank_mask == 0 {
                shared::store(f, buffer, &tile, &own, false);
            } else {
                let address =
                    cluster::in_block_of(f, buffer.address, f.xor(f.id(), f.u32(flipped)));
                shared::store_in_cluster(f, &SharedTile { address, ..*buffer }, &tile, &own, None);
            }
        }
        self.barrier(f);
        let load = |buffer: &SharedTile<'c>| {
            Tile::new(
                buffer.dtype,
                tiles[0].layout,
                shared::load(f, buffer, &partner, false, &[], None),
            )
        };
        buffers.iter().map(load).collect()
    }
}
