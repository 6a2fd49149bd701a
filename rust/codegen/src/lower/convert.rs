//! Moves a tile from one layout to another, by the shortest route.

use tilecall_ir::DType;

use super::Lowering;
use super::shared::SharedTile;
use super::threads::Lane;
use super::tiles::Tile;
use crate::Target;
use crate::layout::{BitMatrix, Distance, LANE_BITS, Layout, SharedLayout, each_bit, subsets};
use crate::llvm::Val;

/// A larger tile goes through shared memory in parts, unless the kernel has the room anyway.
const PART_BYTES: u32 = 32 << 10;

impl<'c> Lowering<'_, 'c> {
    /// `tile` is whole; `to` need not be.
    pub(super) fn convert(&mut self, tile: &Tile<'c>, dtype: DType, to: Layout) -> Tile<'c> {
        if tile.layout.covers(&to) {
            return tile.part(to);
        }
        match tile.layout.distance(&to) {
            Distance::Thread => self.pick_own(tile, to),
            Distance::Warp => self.shuffle_into(tile, dtype, to),
            Distance::Program => self.through_shared(tile, dtype, to),
        }
    }

    /// Threads that held the same elements now keep different ones.
    fn pick_own(&self, tile: &Tile<'c>, to: Layout) -> Tile<'c> {
        let chosen = tile.layout.regs & to.threads.support();
        let conditions: Vec<Val> =
            each_bit(chosen).map(|bit| self.thread_has(to.thread_bits_of(bit))).collect();
        Tile::from_fn(to, |index| {
            self.choose(
                subsets(chosen).map(|choice| tile.at(index | choice)).collect(),
                &conditions,
            )
        })
    }

    /// The option whose position has the bits that `conditions` give, lowest first.
    pub(super) fn choose(&self, mut options: Vec<Val<'c>>, conditions: &[Val<'c>]) -> Val<'c> {
        for &condition in conditions {
            options =
                options.chunks(2).map(|pair| self.f.select(condition, pair[1], pair[0])).collect();
        }
        options[0]
    }

    fn shuffle_into(&self, tile: &Tile<'c>, dtype: DType, to: Layout) -> Tile<'c> {
        let holder = |index: u32| tile.layout.thread_bits_of(index);
        let own = self.thread_image(&to.lanes().iter().map(|&index| holder(index)).collect());
        Tile::from_fn(to, |index| {
            let lane = self.f.xor(own, self.f.u32(holder(index)));
            self.shuffle(tile.at(index), dtype, Lane::Numbered(lane))
        })
    }

    /// Takes each element from the first thread that holds it, whatever the others hold.
    pub(super) fn through_shared(&mut self, tile: &Tile<'c>, dtype: DType, to: Layout) -> Tile<'c> {
        let from = tile.layout;
        let bits = (from.regs | from.threads.support()).count_ones();
        // Parts are told apart by index bits that select a register on both sides.
        let room = self.allocator.largest_gap().max(PART_BYTES);
        let excess = (dtype.bytes() << bits).ilog2().saturating_sub(room.ilog2());
        let common: Vec<u32> = each_bit(from.regs & to.regs).collect();
        let parts: u32 = common.iter().rev().take(excess as usize).sum();
        let within = BitMatrix::dropping(bits, parts);
        let [small_from, small_to] = [from, to.whole(bits)].map(|layout| layout.through(&within));
        let stmatrix = self.options.target == Target::Sm90;
        let arrangement = SharedLayout::between(&small_from, &small_to, dtype.bytes(), stmatrix);
        let buffer = self.allocate_tile(arrangement);
        let shared = buffer.viewed(&within);
        let loaded: Vec<Tile> = subsets(parts)
            .map(|part| {
                self.store_shared(&tile.part(from.part(parts, part)), dtype, &shared);
                self.load_shared(&shared, dtype, to.part(parts, part))
            })
            .collect();
        self.release_tile(&buffer);
        let numbering = Layout { regs: parts, ..to };
        Tile::from_fn(to, |index| loaded[numbering.register(index)].at(index))
    }

    /// Converts several tiles of one layout behind a single barrier.
    pub(super) fn convert_together(
        &mut self,
        tiles: &[Tile<'c>],
        dtypes: &[DType],
        to: Layout,
    ) -> Vec<Tile<'c>> {
        let (from, stmatrix) = (tiles[0].layout, self.options.target == Target::Sm90);
        let arrange = |dtype: &DType| SharedLayout::between(&from, &to, dtype.bytes(), stmatrix);
        let buffers = self.publish(tiles, dtypes, dtypes.iter().map(arrange).collect());
        self.collect(&buffers, dtypes, to)
    }

    /// Each thread's copy of the registers of the thread whose id differs by `flipped`.
    pub(super) fn exchange(
        &mut self,
        tiles: &[Tile<'c>],
        dtypes: &[DType],
        flipped: u32,
    ) -> Vec<Tile<'c>> {
        if flipped >> LANE_BITS == 0 {
            let shuffled = |(tile, &dtype): (&Tile<'c>, _)| {
                tile.map(|x| self.shuffle(x, dtype, Lane::Flipped(flipped)))
            };
            return tiles.iter().zip(dtypes).map(shuffled).collect();
        }
        // Every thread's registers count as distinct here, and go side by side as vectors.
        let (layout, thread_bits) = (tiles[0].layout, self.cx.thread_bits);
        let register_bits = layout.regs.count_ones();
        let widest = dtypes.iter().map(|dtype| dtype.bytes()).max().unwrap_or(1);
        let vector = register_bits.min((crate::layout::VECTOR_BYTES / widest).ilog2());
        let bits = register_bits + thread_bits;
        let own = Layout::dealt((vector..).map(|bit| 1 << bit), bits, thread_bits);
        let flat: Vec<Tile> = tiles.iter().map(|tile| Tile::new(own, tile.regs.clone())).collect();
        let arrangements = dtypes.iter().map(|dtype| SharedLayout::row_major(bits, dtype.bytes()));
        let buffers = self.publish(&flat, dtypes, arrangements.collect());
        let partner = Layout { origin: flipped << vector, ..own };
        let loaded = self.collect(&buffers, dtypes, partner);
        loaded.into_iter().map(|tile| Tile::new(layout, tile.regs)).collect()
    }

    fn publish(
        &mut self,
        tiles: &[Tile<'c>],
        dtypes: &[DType],
        arrangements: Vec<SharedLayout>,
    ) -> Vec<SharedTile<'c>> {
        let buffers: Vec<SharedTile> =
            arrangements.into_iter().map(|layout| self.allocate_tile(layout)).collect();
        for ((tile, &dtype), buffer) in tiles.iter().zip(dtypes).zip(&buffers) {
            self.store_shared(tile, dtype, buffer);
        }
        buffers
    }

    fn collect(
        &mut self,
        buffers: &[SharedTile<'c>],
        dtypes: &[DType],
        layout: Layout,
    ) -> Vec<Tile<'c>> {
        let tiles = buffers
            .iter()
            .zip(dtypes)
            .map(|(buffer, &dtype)| self.load_shared(buffer, dtype, layout))
            .collect();
        buffers.iter().for_each(|buffer| self.release_tile(buffer));
        tiles
    }
}
