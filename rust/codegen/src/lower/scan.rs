//! Scans, in any layout.
//!
//! Take the axis one index bit at a time, lowest first. Combine each pair of neighbours along the
//! bit, scan those totals along the remaining bits, and hand each half what precedes it. The pair
//! is two registers or two threads; either way the totals shrink, so the work is linear. No
//! identity element is needed: a prefix is either absent or comes with a flag.

use tilecall_ir::Inst;

use super::Lowering;
use super::reduce::{Combiner, Group, group_at, tiles_of};
use super::tiles::Tile;
use crate::layout::axis_bits;
use crate::llvm::Val;

/// The combination of everything before some element, where `exists` says there is anything.
#[derive(Clone)]
struct Prefix<'c> {
    values: Group<'c>,
    exists: Val<'c>,
}

impl<'c> Lowering<'_, 'c> {
    pub(super) fn scan(&mut self, inst: Inst, axis: u8, reverse: bool) {
        let data = &self.kernel[inst];
        let axis = axis_bits(&self.kernel.ty(data.args[0]).shape, axis.into());
        let (combiner, tiles) = self.combination(inst);
        let layout = tiles[0].layout;
        let prefixes = self.prefixes(&combiner, &tiles, axis, reverse);
        let groups = layout
            .indices()
            .zip(&prefixes)
            .map(|(at, prefix)| self.extend(&combiner, prefix, group_at(&tiles, at)));
        let groups: Vec<Group> = groups.collect();
        for (&result, tile) in data.results.iter().zip(tiles_of(layout, &groups)) {
            self.define(result, tile);
        }
    }

    /// `prefix` followed by `next`.
    fn extend(&mut self, combiner: &Combiner, prefix: &Prefix<'c>, next: Group<'c>) -> Group<'c> {
        if self.f.known(prefix.exists) == Some(0) {
            return next;
        }
        let combined = self.combine(combiner, &prefix.values, &next);
        self.select_group(prefix.exists, &combined, &next)
    }

    /// For each register, what precedes it along the index bits `axis`.
    fn prefixes(
        &mut self,
        combiner: &Combiner,
        tiles: &[Tile<'c>],
        axis: u32,
        reverse: bool,
    ) -> Vec<Prefix<'c>> {
        let layout = tiles[0].layout;
        if axis == 0 {
            return layout
                .indices()
                .map(|at| Prefix { values: group_at(tiles, at), exists: self.f.bool(false) })
                .collect();
        }
        let bit = 1 << axis.trailing_zeros();
        let (pairs, thread_bit) = (layout.without(bit), layout.thread_bits_of(bit));
        let others = (thread_bit != 0).then(|| self.exchange(tiles, &combiner.dtypes, thread_bit));
        let comes_second = |this: &Self, index: u32| {
            let is_upper = if thread_bit == 0 {
                this.f.bool(index & bit != 0)
            } else {
                this.thread_has(thread_bit)
            };
            this.f.xor(is_upper, this.f.bool(reverse))
        };
        let (mut firsts, mut totals) = (Vec::new(), Vec::new());
        for at in pairs.indices() {
            let own = group_at(tiles, at);
            let other = others
                .as_ref()
                .map_or_else(|| group_at(tiles, at | bit), |others| group_at(others, at));
            let is_second = comes_second(self, at);
            let (first, second) = (
                self.select_group(is_second, &other, &own),
                self.select_group(is_second, &own, &other),
            );
            totals.push(self.combine(combiner, &first, &second));
            firsts.push(first);
        }
        let outer = self.prefixes(combiner, &tiles_of(pairs, &totals), axis & !bit, reverse);
        let prefix = |at: u32| {
            let (pair, is_second) = (pairs.register(at), comes_second(self, at));
            let before = &outer[pair];
            if self.f.known(is_second) == Some(0) {
                return before.clone();
            }
            let with_first = self.extend(combiner, before, firsts[pair].clone());
            Prefix {
                values: self.select_group(is_second, &with_first, &before.values),
                exists: self.f.select(is_second, self.f.bool(true), before.exists),
            }
        };
        layout.indices().map(prefix).collect()
    }
}
