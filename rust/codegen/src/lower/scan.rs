//! Scans, in any layout.
//!
//! Take the axis a few index bits at a time, lowest first: one register bit, or a run of thread
//! bits. Scan each small segment along those bits, scan the segments' totals along the remaining
//! bits, and put the two prefixes together. No identity element is needed, since a prefix comes
//! with a flag that says whether there is one.

use tilecall_ir::Inst;

use super::Lowering;
use super::reduce::{Combiner, Group, group_at, tiles_of};
use super::tiles::Tile;
use crate::layout::{axis_bits, each_bit};
use crate::llvm::Val;

/// The combination of some run of elements, which `exists` unless the run is empty.
#[derive(Clone)]
struct Part<'c> {
    values: Group<'c>,
    exists: Val<'c>,
}

/// The totals of segments, and for each register what precedes it within its segment.
type Segments<'c> = (Vec<Tile<'c>>, Vec<Part<'c>>);

impl<'c> Lowering<'_, 'c> {
    pub(super) fn scan(&mut self, inst: Inst, axis: u8, reverse: bool) {
        let data = &self.kernel[inst];
        let axis = axis_bits(&self.kernel.ty(data.args[0]).shape, axis.into());
        let (combiner, tiles) = self.combination(inst);
        let prefixes = self.prefixes(&combiner, &tiles, axis, reverse);
        let groups: Vec<Group> = (prefixes.iter().zip(self.parts(&tiles, true)))
            .map(|(prefix, own)| self.join(&combiner, prefix, &own).values)
            .collect();
        for (&result, tile) in data.results.iter().zip(tiles_of(tiles[0].layout, &groups)) {
            self.define(result, tile);
        }
    }

    fn parts(&self, tiles: &[Tile<'c>], exist: bool) -> Vec<Part<'c>> {
        let part = |at| Part { values: group_at(tiles, at), exists: self.f.bool(exist) };
        tiles[0].layout.indices().map(part).collect()
    }

    /// `first` followed by `second`.
    fn join(&mut self, combiner: &Combiner, first: &Part<'c>, second: &Part<'c>) -> Part<'c> {
        match (self.f.known(first.exists), self.f.known(second.exists)) {
            (Some(0), _) => second.clone(),
            (_, Some(0)) => first.clone(),
            _ => {
                let both = self.combine(combiner, &first.values, &second.values);
                let with_first = self.select_group(second.exists, &both, &first.values);
                Part {
                    values: self.select_group(first.exists, &with_first, &second.values),
                    exists: self.f.select(second.exists, self.f.bool(true), first.exists),
                }
            }
        }
    }

    /// For each register, what precedes it along the index bits `axis`.
    fn prefixes(
        &mut self,
        combiner: &Combiner,
        tiles: &[Tile<'c>],
        axis: u32,
        reverse: bool,
    ) -> Vec<Part<'c>> {
        let layout = tiles[0].layout;
        let Some(lowest) = each_bit(axis).next() else { return self.parts(tiles, false) };
        let (bits, (totals, inner)) =
            match each_bit(axis).take_while(|bit| layout.regs & bit == 0).sum() {
                0 => (lowest, self.register_pairs(combiner, tiles, lowest, reverse)),
                run => (run, self.thread_runs(combiner, tiles, run, reverse)),
            };
        let outer = self.prefixes(combiner, &totals, axis & !bits, reverse);
        (layout.indices().zip(&inner))
            .map(|(at, inner)| self.join(combiner, &outer[totals[0].layout.register(at)], inner))
            .collect()
    }

    fn register_pairs(
        &mut self,
        combiner: &Combiner,
        tiles: &[Tile<'c>],
        bit: u32,
        reverse: bool,
    ) -> Segments<'c> {
        let layout = tiles[0].layout;
        let (pairs, first) = (layout.without(bit), if reverse { bit } else { 0 });
        let totals: Vec<Group> = (pairs.indices().map(|at| at | first))
            .map(|at| self.combine(combiner, &group_at(tiles, at), &group_at(tiles, at ^ bit)))
            .collect();
        let before = |at: u32| Part {
            values: group_at(tiles, at ^ bit),
            exists: self.f.bool(at & bit != first),
        };
        (tiles_of(pairs, &totals), layout.indices().map(before).collect())
    }

    /// Doubles the segments bit by bit: partners swap totals, and the second extends its prefix.
    fn thread_runs(
        &mut self,
        combiner: &Combiner,
        tiles: &[Tile<'c>],
        bits: u32,
        reverse: bool,
    ) -> Segments<'c> {
        let layout = tiles[0].layout;
        let (mut totals, mut prefixes) = (tiles.to_vec(), self.parts(tiles, false));
        for thread_bit in each_bit(bits).map(|bit| layout.thread_bits_of(bit)) {
            let others = self.exchange(&totals, &combiner.dtypes, thread_bit);
            let is_second = self.f.xor(self.thread_has(thread_bit), self.f.bool(reverse));
            let mut doubled = Vec::new();
            for (at, prefix) in layout.indices().zip(&mut prefixes) {
                let other = Part { values: group_at(&others, at), exists: is_second };
                doubled.push(self.combine_with_partner(
                    combiner,
                    &group_at(&totals, at),
                    &other.values,
                    is_second,
                ));
                *prefix = self.join(combiner, &other, prefix);
            }
            totals = tiles_of(layout, &doubled);
        }
        (totals, prefixes)
    }
}
