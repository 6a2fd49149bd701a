//! Synchronous dots: `mma.sync` on tensor cores, and scalar multiply-adds.

use tilecall_ir::{DType, Inst};

use super::Lowering;
use super::control::Steps;
use super::shared::SharedTile;
use super::sync::Kind;
use super::tiles::Tile;
use crate::layout::{Layout, VECTOR_BYTES, lowest_bits, subsets};
use crate::llvm::{Effects, Val, operands};
use crate::plan::{Dot, K_STEP_BYTES, Side, Unit};

/// More multiply-adds than this go into a loop over `k`.
const UNROLLED_FMAS: u32 = 1024;

/// A dot's operand in shared memory.
pub struct Operand<'c> {
    pub tile: SharedTile<'c>,
    /// Whether it was put there for this dot alone.
    is_temporary: bool,
}

pub fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::F32 => "tf32",
        DType::F8E4M3 => "e4m3",
        DType::F8E5M2 => "e5m2",
        DType::I8 => "s8",
        DType::U8 => "u8",
        _ => unreachable!("tensor cores take no {dtype}"),
    }
}

impl<'c> Lowering<'_, 'c> {
    pub(super) fn dot(&mut self, inst: Inst) {
        let (dot, layout) = (self.plan.dots[&inst], self.plan.working_layout(inst));
        let regs = match dot.unit {
            Unit::Fma => self.fma_dot(inst, &dot, layout),
            Unit::Mma => self.mma_dot(inst, &dot, layout),
            Unit::Wgmma { .. } => {
                let operands = self.register_operands(inst);
                let running = self.issue_wgmma(inst, &operands);
                self.finish_wgmma(running, 0).regs.to_vec()
            }
        };
        self.define(self.kernel[inst].results[0], Tile::new(layout, regs));
    }

    pub(super) fn shared_operand(&mut self, inst: Inst, side: Side) -> Operand<'c> {
        let (dot, value) = (self.plan.dots[&inst], self.kernel[inst].args[side as usize]);
        match self.staged(value).filter(|tile| dot.reads(side, &tile.layout)) {
            Some(tile) => Operand { tile, is_temporary: false },
            None => Operand {
                tile: self.stage(value, dot.arrangement_for(self.cx, side, value)),
                is_temporary: true,
            },
        }
    }

    pub(super) fn done_with(&mut self, operand: &Operand<'c>) {
        if operand.is_temporary {
            self.release_tile(&operand.tile);
        }
    }

    /// The four registers of the 16 rows and one `k` step that start at `(batch, m, k)`.
    pub(super) fn a_fragment(
        &self,
        dot: &Dot,
        a: &Tile<'c>,
        dtype: DType,
        (batch, m, k): (u32, u32, u32),
    ) -> Vec<Val<'c>> {
        let per_word = 4 / dot.element_bytes;
        let corners = [(0, 0), (8, 0), (0, 4 * per_word), (8, 4 * per_word)];
        let indices = corners.into_iter().flat_map(|(down, right)| {
            (0..per_word).map(move |at| dot.shape.a_index(batch, m + down, k + right + at))
        });
        self.pack(&indices.map(|index| a.at(index)).collect::<Vec<_>>(), dtype)
    }

    fn mma_dot(&mut self, inst: Inst, dot: &Dot, layout: Layout) -> Vec<Val<'c>> {
        let (args, shape, per_word) = (&self.kernel[inst].args, dot.shape, 4 / dot.element_bytes);
        let fragments =
            [shape.a_fragments(&layout, per_word), shape.b_fragments(&layout, per_word)];
        // Operands in shared memory are read a step at a time, so that few registers hold them.
        for (&operand, whole) in args.iter().zip(fragments) {
            if !self
                .cx
                .views
                .sources(self.kernel, operand)
                .iter()
                .all(|source| self.shared(source.value).is_some())
            {
                self.read(operand, whole);
            }
        }
        let mut acc = self.read(args[2], layout).regs.to_vec();
        let [a_type, b_type, acc_type] = [0, 1, 2].map(|at| self.dtype(args[at]));
        let (k_step, sum) =
            (K_STEP_BYTES / dot.element_bytes, if acc_type == DType::I32 { "s32" } else { "f32" });
        let text = format!(
            "mma.sync.aligned.m16n8k{k_step}.row.col.{sum}.{}.{}.{sum} {}, {}, {}, {};",
            type_name(a_type),
            type_name(b_type),
            operands(0..4),
            operands(4..8),
            operands(8..10),
            operands(10..14),
        );
        let results = [self.f.ty(acc_type); 4];
        for k in (0..shape.k).step_by(k_step as usize) {
            let later = (shape.k - 1) & !(k_step - 1);
            let a = self.read(
                args[0],
                fragments[0].part(shape.a_index(0, 0, later), shape.a_index(0, 0, k)),
            );
            let b = self.read(
                args[1],
                fragments[1].part(shape.b_index(0, later, 0), shape.b_index(0, k, 0)),
            );
            for corner in subsets(layout.regs & !shape.acc_index(0, 8, 1)) {
                let (batch, m, n) = shape.coordinates(corner);
                let rows = (0..per_word).chain(4 * per_word..5 * per_word);
                let column: Vec<Val> =
                    rows.map(|down| b.at(shape.b_index(batch, k + down, n))).collect();
                let own = [(0, 0), (0, 1), (8, 0), (8, 1)].map(|(down, right)| {
                    layout.register(shape.acc_index(batch, m + down, n + right))
                });
                let inputs = [
                    self.a_fragment(dot, &a, a_type, (batch, m, k)),
                    self.pack(&column, b_type),
                    own.map(|register| acc[register]).to_vec(),
                ];
                let sums = self.f.asm(&text, Effects::Ordered, &results, &inputs.concat());
                own.into_iter().zip(sums).for_each(|(register, sum)| acc[register] = sum);
            }
        }
        acc
    }

    fn fma_dot(&mut self, inst: Inst, dot: &Dot, layout: Layout) -> Vec<Val<'c>> {
        let (args, shape) = (&self.kernel[inst].args, dot.shape);
        let acc = self.read(args[2], layout).regs;
        let shared = [Side::A, Side::B].map(|side| self.shared_operand(inst, side));
        shared.iter().for_each(|operand| self.before_tile(&operand.tile, Kind::Read));
        let acc_type = self.dtype(args[2]);
        // A step covers whole 16-byte pieces, so that moving along `k` keeps accesses aligned.
        let depth = (UNROLLED_FMAS / layout.len() as u32)
            .max(VECTOR_BYTES / dot.element_bytes)
            .min(shape.k);
        let steps = Steps {
            start: self.f.u32(0),
            step: self.f.u32(depth),
            trips: self.f.u32(shape.k / depth),
        };
        let regs = self.repeat(steps, &acc, |this, k, _, acc| {
            let [a, b] = [(Side::A, shape.a_rows(&layout)), (Side::B, shape.b_columns(&layout))]
                .map(|(side, whole)| {
                    let (k_bits, dtype) = (dot.axes(side).0, this.dtype(args[side as usize]));
                    let later = k_bits & !lowest_bits(k_bits, depth.ilog2());
                    let moved = (later, this.f.shift(k, k_bits.trailing_zeros().min(31) as i32));
                    let tile = this.load_shared_moved(
                        &shared[side as usize].tile,
                        dtype,
                        whole.without(later),
                        Some(moved),
                    );
                    Tile::new(tile.layout, this.cast_all(&tile.regs, dtype, acc_type))
                });
            let mut acc = acc.to_vec();
            for k in 0..depth {
                for (sum, index) in acc.iter_mut().zip(layout.indices()) {
                    let (batch, m, n) = shape.coordinates(index);
                    let (x, y) =
                        (a.at(shape.a_index(batch, m, k)), b.at(shape.b_index(batch, k, n)));
                    *sum = match acc_type {
                        DType::I32 => this.f.add(*sum, this.f.mul(x, y)),
                        _ => this.f.overloaded("fma", &[x, y, *sum]),
                    };
                }
            }
            acc
        });
        shared.iter().for_each(|operand| self.done_with(operand));
        regs
    }
}
