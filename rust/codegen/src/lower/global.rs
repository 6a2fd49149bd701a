//! Loads and stores of global memory.

use tilecall_ir::{CacheModifier, Eviction, Inst, MemoryHints};

use super::Lowering;
use super::shared::Address;
use super::sync::Kind;
use super::tiles::Tile;
use super::words::Words;
use crate::layout::{Layout, subsets};
use crate::llvm::{IntPredicate, Val, operands};
use crate::plan::{bits_of, mask_of};

/// The adjacent elements that one instruction accesses.
pub struct Vector<'c> {
    /// The first one's index in thread 0.
    pub index: u32,
    pub address: Address<'c>,
    pub mask: Val<'c>,
}

impl<'c> Lowering<'_, 'c> {
    /// Splits an access into vectors along the index bits `vector`. Only one pointer of each
    /// contiguous run is computed, and one mask of each constant run.
    pub(super) fn vectors(&mut self, inst: Inst, layout: Layout, vector: u32) -> Vec<Vector<'c>> {
        let (data, access) = (&self.kernel[inst], self.cx.accesses[&inst]);
        let pointers = self.read(data.args[0], layout.without(access.contiguous));
        let masks = self.read(mask_of(data), layout.without(access.same_mask));
        let firsts = layout.without(vector).indices();
        firsts
            .map(|index| {
                let along =
                    (index & access.contiguous) >> access.contiguous.trailing_zeros().min(31);
                let address = (pointers.at(index), along * access.element_bytes);
                Vector { index, address, mask: masks.at(index) }
            })
            .collect()
    }

    pub(super) fn load(&mut self, inst: Inst, hints: MemoryHints) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let (result, dtype) = (data.results[0], self.dtype(data.results[0]));
        let vector = self.cx.accesses[&inst].vector_in(&layout);
        let other = self.read(data.args[2], layout);
        // A value that changes under us is read once, or threads could take different branches.
        let read_once = hints.volatile && layout.replicas() != 0;
        let reads = if read_once { self.owns(&layout) } else { self.f.bool(true) };
        let words = Words::new(dtype, 1 << vector.count_ones());
        let is_constant = self.cx.is_read_only(data.args[0]);
        let name = format!("ld{}{}", qualifiers(hints, is_constant), words.suffix());
        let emit = |this: &mut Self, is_inside: bool| {
            let vectors = this.vectors(inst, layout, vector);
            this.before_global(data.args[0], Kind::Read);
            let mut regs = other.regs.to_vec();
            for Vector { index, address: (address, offset), mask } in vectors {
                let own: Vec<usize> =
                    subsets(vector).map(|at| layout.register(index | at)).collect();
                let otherwise =
                    this.pack(&own.iter().map(|&at| regs[at]).collect::<Vec<_>>(), dtype);
                let text =
                    format!("{name} {}, [${}+{offset}];", operands(0..words.count), words.count);
                let guard = if is_inside { reads } else { this.f.both(reads, mask) };
                let loaded = this.f.guarded(guard, &text, &otherwise, &[address]);
                own.into_iter().zip(this.unpack(&loaded, words)).for_each(|(at, x)| regs[at] = x);
            }
            regs
        };
        let regs = match self.plan.interiors.get(&inst) {
            Some(bounds) => {
                let (live, f) = (self.live_lengths(bounds), &self.f);
                let [wide, tall] = [0, 1]
                    .map(|at| f.compare(IntPredicate::EQ, live[at], f.u32(bounds.lengths[at])));
                self.branch(f.both(wide, tall), emit)
            }
            None => emit(self, false),
        };
        let tile = Tile::new(layout, regs);
        let tile = if read_once { self.through_shared(&tile, dtype, layout) } else { tile };
        self.define(result, tile);
    }

    pub(super) fn store(&mut self, inst: Inst, hints: MemoryHints) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let (dtype, vector) =
            (self.dtype(data.args[1]), self.cx.accesses[&inst].vector_in(&layout));
        let (values, vectors) =
            (self.read(data.args[1], layout), self.vectors(inst, layout, vector));
        let is_single = bits_of(self.kernel, data.args[0]) == 0;
        self.before_global(data.args[0], if is_single { Kind::FirstThread } else { Kind::Write });
        let (words, owns) = (Words::new(dtype, 1 << vector.count_ones()), self.owns(&layout));
        let name = format!("st{}{}", qualifiers(hints, false), words.suffix());
        for Vector { index, address: (address, offset), mask } in vectors {
            let elements: Vec<Val> = subsets(vector).map(|at| values.at(index | at)).collect();
            let text = format!("{name} [$0+{offset}], {};", operands(1..1 + words.count));
            let inputs = [vec![address], self.pack(&elements, dtype)].concat();
            self.f.guarded(self.f.both(owns, mask), &text, &[], &inputs);
        }
    }
}

/// PTX takes a cache operator or an eviction priority, never both, and neither with `volatile`.
fn qualifiers(hints: MemoryHints, is_constant: bool) -> String {
    let constant = if is_constant { ".nc" } else { "" };
    match (hints.volatile, hints.cache, hints.eviction) {
        (true, ..) => ".volatile.global".to_owned(),
        (_, Some(cache), _) => {
            let operator = match cache {
                CacheModifier::Ca => "ca",
                CacheModifier::Cg => "cg",
                CacheModifier::Cs => "cs",
                CacheModifier::Cv => "cv",
                CacheModifier::Wb => "wb",
                CacheModifier::Wt => "wt",
            };
            format!(".global.{operator}")
        }
        (_, _, Some(Eviction::First)) => format!(".global{constant}.L1::evict_first"),
        (_, _, Some(Eviction::Last)) => format!(".global{constant}.L1::evict_last"),
        _ => format!(".global{constant}"),
    }
}
