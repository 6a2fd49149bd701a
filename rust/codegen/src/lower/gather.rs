//! Indexing a tile by run-time values, on chip: gathers, scatters and histograms.

use tilecall_ir::{DType, Inst, Value};

use super::Lowering;
use super::shared::SharedTile;
use super::sync::Kind;
use super::threads::Lane;
use super::tiles::Tile;
use super::words::Words;
use crate::layout::{BitMatrix, Layout, SharedLayout, axis_bits, each_bit, subsets};
use crate::llvm::{Effects, IntPredicate, Val};
use crate::plan::bits_of;

/// With more candidate registers than this, shared memory is cheaper than shuffling each.
const MOST_SHUFFLED: u32 = 4;

/// How the index of a tile of positions, and a position in it, find an element of a table.
struct Lookup {
    /// To the table's index, with 0 along the axis.
    others: BitMatrix,
    /// From a position to the table's index bits along the axis. Higher bits drop out: they wrap.
    along: BitMatrix,
}

impl<'c> Lowering<'_, 'c> {
    fn lookup(&self, table: Value, positions: Value, axis: u8) -> Lookup {
        let on_axis = |value: Value| axis_bits(&self.kernel.ty(value).shape, axis.into());
        let without_axis =
            |value: Value| BitMatrix::dropping(bits_of(self.kernel, value), on_axis(value));
        let kept = bits_of(self.kernel, table) - on_axis(table).count_ones();
        let others = without_axis(positions).then(&without_axis(table).transposed(kept));
        Lookup { others, along: each_bit(on_axis(table)).collect() }
    }

    pub(super) fn gather(&mut self, inst: Inst, axis: u8) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let (table, dtype) = (data.args[0], self.dtype(data.args[0]));
        let (lookup, positions) =
            (self.lookup(table, data.args[1], axis), self.read(data.args[1], layout));
        let tile = match self.staged(table) {
            Some(shared) => self.gather_shared(&shared, dtype, &lookup, &positions),
            None => {
                let held = self.read_anyhow(table);
                self.gather_in_warp(&held, dtype, &lookup, &positions).unwrap_or_else(|| {
                    let shared = self.spill(&held, table);
                    let tile = self.gather_shared(&shared, dtype, &lookup, &positions);
                    self.release_tile(&shared);
                    tile
                })
            }
        };
        self.define(data.results[0], tile);
    }

    /// Works if each warp holds all that it may look up, in few enough registers.
    fn gather_in_warp(
        &self,
        table: &Tile<'c>,
        dtype: DType,
        lookup: &Lookup,
        positions: &Tile<'c>,
    ) -> Option<Tile<'c>> {
        let (f, from, wanted) = (&self.f, table.layout, positions.layout.through(&lookup.others));
        let candidates = from.regs & lookup.along.support();
        let stays_in_warp = from
            .warps()
            .iter()
            .zip(wanted.warps())
            .all(|(held, wanted)| held == wanted || *held == 0);
        if !stays_in_warp
            || from.regs & wanted.threads.support() != 0
            || 1 << candidates.count_ones() > MOST_SHUFFLED
        {
            return None;
        }
        let lanes = |matrix: &BitMatrix| {
            matrix.iter().map(|&at| from.thread_bits_of(at) & 31).collect::<BitMatrix>()
        };
        let own = self.thread_image(&lanes(&wanted.threads));
        Some(Tile::from_fn(positions.layout, |at| {
            let (position, row) = (positions.at(at), lookup.others.apply(at));
            let lane = f.xor(
                f.xor(own, f.u32(from.thread_bits_of(row))),
                self.image(&lanes(&lookup.along), position),
            );
            let options = subsets(candidates)
                .map(|choice| self.shuffle(table.at(row | choice), dtype, Lane::Numbered(lane)));
            let conditions = each_bit(candidates)
                .map(|bit| f.is_nonzero(f.and_const(position, lookup.along.source_of(bit))));
            self.choose(options.collect(), &conditions.collect::<Vec<_>>())
        }))
    }

    fn spill(&mut self, tile: &Tile<'c>, value: Value) -> SharedTile<'c> {
        let dtype = self.dtype(value);
        let shared =
            self.allocate_tile(SharedLayout::row_major(bits_of(self.kernel, value), dtype.bytes()));
        self.store_shared(tile, dtype, &shared);
        shared
    }

    /// The address that each register of `positions` stands for.
    fn places(&self, shared: &SharedTile<'c>, lookup: &Lookup, positions: &Tile<'c>) -> Tile<'c> {
        let (f, offsets) = (&self.f, shared.layout.offsets);
        let (rows, along) = (lookup.others.then(&offsets), lookup.along.then(&offsets));
        let own = self.thread_image(&positions.layout.threads.then(&rows));
        Tile::from_fn(positions.layout, |at| {
            let row = f.xor(own, f.u32(rows.apply(at)));
            f.add(shared.address, f.xor(row, self.image(&along, positions.at(at))))
        })
    }

    fn gather_shared(
        &mut self,
        shared: &SharedTile<'c>,
        dtype: DType,
        lookup: &Lookup,
        positions: &Tile<'c>,
    ) -> Tile<'c> {
        self.before_tile(shared, Kind::Read);
        let words = Words::new(dtype, 1);
        let (text, types) =
            (format!("ld.shared{} $0, [$1];", words.suffix()), self.word_types(words));
        self.places(shared, lookup, positions).map(|place| {
            self.unpack(&self.f.asm(&text, Effects::Ordered, &types, &[place]), words)[0]
        })
    }

    pub(super) fn scatter(&mut self, inst: Inst, axis: u8) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let (result, dtype) = (data.results[0], self.dtype(data.results[0]));
        let [positions, values] = [1, 2].map(|at| self.read(data.args[at], layout));
        let target = self.read_anyhow(data.args[0]);
        let shared = self.spill(&target, result);
        self.before_tile(&shared, Kind::Write);
        let places = self.places(&shared, &self.lookup(result, data.args[1], axis), &positions);
        // Relaxed stores to one place are not a race: one of them wins, whole.
        let text = format!("st.relaxed.cta.shared{} [$0], $1;", Words::new(dtype, 1).suffix());
        for (&place, &value) in places.regs.iter().zip(values.regs.iter()) {
            self.f.guarded(self.owns(&layout), &text, &[], &[place, self.pack(&[value], dtype)[0]]);
        }
        self.define_from_shared(result, &shared);
    }

    pub(super) fn histogram(&mut self, inst: Inst) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let (result, bins) = (data.results[0], self.kernel.ty(data.results[0]).size() as u32);
        let [values, masks] = [0, 1].map(|at| self.read(data.args[at], layout));
        let zeros = Tile::from_fn(self.plan.layout(self.kernel, result), |_| self.f.u32(0));
        let shared = self.spill(&zeros, result);
        self.before_tile(&shared, Kind::Write);
        let f = &self.f;
        for (&value, &mask) in values.regs.iter().zip(masks.regs.iter()) {
            let counts = f.both(
                f.both(self.owns(&layout), mask),
                f.compare(IntPredicate::ULT, value, f.u32(bins)),
            );
            let place: Val = f.add(shared.address, f.shift(value, 2));
            f.guarded(counts, "red.relaxed.cta.shared.add.u32 [$0], 1;", &[], &[place]);
        }
        self.define_from_shared(result, &shared);
    }

    fn define_from_shared(&mut self, value: Value, shared: &SharedTile<'c>) {
        let layout: Layout = self.plan.layout(self.kernel, value);
        let tile = self.load_shared(shared, self.dtype(value), layout);
        self.release_tile(shared);
        self.define(value, tile);
    }
}
