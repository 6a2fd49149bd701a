//! Reductions: within each thread, then across lanes by shuffles, then across warps through
//! shared memory. Every thread that ends up with a result has the very same bits.

use tilecall_ir::{BinaryOp, Block, DType, Inst, Op};

use super::Lowering;
use super::tiles::Tile;
use crate::layout::{BitMatrix, Layout, axis_bits, each_bit};
use crate::llvm::{Effects, Val};
use crate::plan::bits_of;

/// Up to this many warps' partial results are read by every thread; more are spread over lanes.
const READ_WHOLE: usize = 8;

/// One scalar of each tile that is being combined.
pub type Group<'c> = Vec<Val<'c>>;

/// The function that a reduction or scan combines with, and the types that it takes.
pub struct Combiner {
    pub block: Block,
    pub dtypes: Vec<DType>,
}

pub fn group_at<'c>(tiles: &[Tile<'c>], index: u32) -> Group<'c> {
    tiles.iter().map(|tile| tile.at(index)).collect()
}

/// One tile per member, from one group per register.
pub fn tiles_of<'c>(layout: Layout, groups: &[Group<'c>]) -> Vec<Tile<'c>> {
    let member =
        |at: usize| Tile::new(layout, groups.iter().map(|group| group[at]).collect::<Vec<_>>());
    (0..groups[0].len()).map(member).collect()
}

impl<'c> Lowering<'_, 'c> {
    /// The instruction's combiner, and its operands in its layout.
    pub(super) fn combination(&mut self, inst: Inst) -> (Combiner, Vec<Tile<'c>>) {
        let (data, layout) = (&self.kernel[inst], self.plan.working_layout(inst));
        let dtypes = data.args.iter().map(|&arg| self.dtype(arg)).collect();
        (
            Combiner { block: data.blocks[0], dtypes },
            data.args.iter().map(|&arg| self.read(arg, layout)).collect(),
        )
    }

    pub(super) fn combine(
        &mut self,
        combiner: &Combiner,
        a: &[Val<'c>],
        b: &[Val<'c>],
    ) -> Group<'c> {
        if let Some(op) = self.symmetric_op(combiner) {
            return vec![self.binary(op, combiner.dtypes[0], a[0], b[0])];
        }
        let block = &self.kernel[combiner.block];
        self.scoped(|this| {
            this.define_all(&block.params, &[a, b].concat());
            this.block(combiner.block);
            this.read_all(&block.yields, &block.yields)
        })
    }

    /// Combines two threads' groups in the same order in both.
    pub(super) fn combine_with_partner(
        &mut self,
        combiner: &Combiner,
        own: &[Val<'c>],
        other: &[Val<'c>],
        is_second: Val<'c>,
    ) -> Group<'c> {
        let swaps =
            if self.symmetric_op(combiner).is_some() { self.f.bool(false) } else { is_second };
        self.combine(
            combiner,
            &self.select_group(swaps, other, own),
            &self.select_group(swaps, own, other),
        )
    }

    /// The operation, if the combiner is a single one that gives the same bits either way round.
    fn symmetric_op(&self, combiner: &Combiner) -> Option<BinaryOp> {
        use BinaryOp::*;
        let block = &self.kernel[combiner.block];
        let ([inst], [a, b]) = (&block.insts[..], &block.params[..]) else { return None };
        let inst = &self.kernel[*inst];
        let takes_both =
            inst.args.contains(a) && inst.args.contains(b) && inst.results == block.yields;
        match inst.op {
            Op::Binary(op @ (Add | Mul | And | Or | Xor | Min | Max | MinNan | MaxNan))
                if takes_both =>
            {
                Some(op)
            }
            _ => None,
        }
    }

    /// PTX's name for the combiner, if one instruction applies it across a warp.
    fn whole_warp_op(&self, combiner: &Combiner) -> Option<String> {
        let op = self.symmetric_op(combiner)?;
        let sign = match combiner.dtypes[0] {
            DType::I32 => 's',
            DType::U32 => 'u',
            _ => return None,
        };
        match op {
            BinaryOp::Add => Some(format!("add.{sign}32")),
            BinaryOp::Min => Some(format!("min.{sign}32")),
            BinaryOp::Max => Some(format!("max.{sign}32")),
            _ => None,
        }
    }

    pub(super) fn select_group(
        &self,
        condition: Val<'c>,
        a: &[Val<'c>],
        b: &[Val<'c>],
    ) -> Group<'c> {
        a.iter().zip(b).map(|(&a, &b)| self.f.select(condition, a, b)).collect()
    }

    pub(super) fn reduce(&mut self, inst: Inst, axis: u8) {
        let data = &self.kernel[inst];
        let axis = axis_bits(&self.kernel.ty(data.args[0]).shape, axis.into());
        let (combiner, tiles) = self.combination(inst);
        let tiles = self.reduce_in_warp(&combiner, tiles, axis);
        // From here on the index has only the bits that remain to be told apart.
        let across = tiles[0].layout.threads.support() & axis;
        let bits = bits_of(self.kernel, data.args[0]);
        let remaining = BitMatrix::dropping(bits, axis & !across);
        let (layout, across) = (tiles[0].layout.through(&remaining), remaining.apply(across));
        let mut tiles: Vec<Tile> =
            tiles.into_iter().map(|tile| Tile::new(layout, tile.regs)).collect();
        let bits = remaining.support().count_ones();
        if across != 0 {
            let gathered = gathered_layout(&layout, across, bits);
            tiles = self.convert_together(&tiles, &combiner.dtypes, gathered);
            tiles = self.reduce_in_warp(&combiner, tiles, across);
        }
        let layout = tiles[0].layout.through(&BitMatrix::dropping(bits, across));
        for (&result, tile) in data.results.iter().zip(tiles) {
            self.define(result, Tile::new(layout, tile.regs));
        }
    }

    /// Combines along the register and lane bits of `axis`, and leaves those out of the layout.
    fn reduce_in_warp(
        &mut self,
        combiner: &Combiner,
        mut tiles: Vec<Tile<'c>>,
        axis: u32,
    ) -> Vec<Tile<'c>> {
        // Across threads nothing is fused: a product that one fuses and its partner rounds would differ.
        let is_sum = self.symmetric_op(combiner) == Some(BinaryOp::Add);
        let fuses = is_sum && combiner.dtypes[0].is_float() && self.options.fp_fusion;
        for bit in each_bit(tiles[0].layout.regs & axis) {
            let half = tiles[0].layout.without(bit);
            let groups = half.indices().map(|at| {
                let sum =
                    self.combine(combiner, &group_at(&tiles, at), &group_at(&tiles, at | bit));
                if fuses { vec![self.f.contractible(sum[0])] } else { sum }
            });
            tiles = tiles_of(half, &groups.collect::<Vec<_>>());
        }
        let mut layout = tiles[0].layout;
        let lanes = layout.thread_bits_of(axis) & 31;
        let at_once = self.whole_warp_op(combiner).filter(|_| lanes == 31);
        if let Some(name) = &at_once {
            let (text, word) = (format!("redux.sync.{name} $0, $1, -1;"), [self.f.ty(DType::U32)]);
            tiles[0] = tiles[0].map(|x| self.f.asm(&text, Effects::Ordered, &word, &[x])[0]);
        }
        for lane in each_bit(lanes).filter(|_| at_once.is_none()) {
            let others = self.exchange(&tiles, &combiner.dtypes, lane);
            let is_second = self.thread_has(lane);
            let groups = layout.indices().map(|at| {
                self.combine_with_partner(
                    combiner,
                    &group_at(&tiles, at),
                    &group_at(&others, at),
                    is_second,
                )
            });
            tiles = tiles_of(layout, &groups.collect::<Vec<_>>());
        }
        layout.threads =
            layout.threads.iter().zip(0..).map(|(&at, bit)| at * (!lanes >> bit & 1)).collect();
        tiles.into_iter().map(|tile| Tile::new(layout, tile.regs)).collect()
    }
}

/// A layout like `layout` in which each warp has every warp's part along the index bits `across`.
fn gathered_layout(layout: &Layout, across: u32, bits: u32) -> Layout {
    let is_many = layout.len() << across.count_ones() > READ_WHOLE;
    let mut spread = each_bit(if is_many { across } else { 0 });
    let lanes: Vec<u32> = layout
        .lanes()
        .iter()
        .map(|&at| if at == 0 { spread.next().unwrap_or(0) } else { at })
        .collect();
    Layout::new(
        lanes.into_iter().chain(layout.warps().iter().map(|at| at & !across)).collect(),
        bits,
    )
}
