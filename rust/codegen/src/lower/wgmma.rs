//! Hopper's asynchronous dots ("Asynchronous Warpgroup Level Matrix Multiply-Accumulate
//! Instructions" in the PTX manual).

use std::fmt::Write;

use tilecall_ir::{DType, Inst};

use super::Lowering;
use super::dot::{Operand, type_name};
use super::sync::Kind;
use super::threads::Lane;
use super::tiles::Tile;
use crate::layout::{
    BANK_ROW_BYTES, BitMatrix, LANE_BITS, Layout, SharedLayout, lowest_bits, subsets,
};
use crate::llvm::{Effects, Val, operands};
use crate::plan::{Dot, K_STEP_BYTES, Side};

/// A dot that has been issued. Nothing may touch its accumulator or operands until it is awaited.
pub struct Running<'c> {
    pub accumulator: Tile<'c>,
    operands: Vec<Operand<'c>>,
}

/// What a dot takes from registers.
pub struct RegisterOperands<'c> {
    /// Each instruction's fragment in turn, or nothing if `a` is in shared memory.
    pub a: Vec<Val<'c>>,
    pub accumulator: Tile<'c>,
}

/// The matrix descriptors of one operand, for this warp group.
struct Descriptors<'c> {
    first: Val<'c>,
    offsets: BitMatrix,
    transposed: bool,
}

/// Descriptors count in these.
const UNIT_BYTES: u32 = 16;
const FRAGMENT_WORDS: usize = 4;

impl<'c> Lowering<'_, 'c> {
    /// Makes this thread's writes to shared memory visible to `wgmma`, once a barrier follows.
    pub(super) fn fence_for_wgmma(&self) {
        if self.plan.dots.values().any(Dot::is_wgmma) {
            self.f.effect("fence.proxy.async.shared::cta;", &[]);
        }
    }

    /// Waits until at most `running` dots are, and returns `regs` as they are from then on.
    pub(super) fn await_wgmma(&self, running: u32, regs: &[Val<'c>]) -> Vec<Val<'c>> {
        self.f.update(
            &format!("wgmma.wait_group.sync.aligned {running};"),
            Effects::Ordered,
            regs,
            &[],
        )
    }

    /// Waits for a dot, though not for the `later` ones that were issued after it.
    pub(super) fn finish_wgmma(&mut self, running: Running<'c>, later: u32) -> Tile<'c> {
        let regs = self.await_wgmma(later, &running.accumulator.regs);
        running.operands.iter().for_each(|operand| self.done_with(operand));
        Tile::new(running.accumulator.layout, regs)
    }

    pub(super) fn register_operands(&mut self, inst: Inst) -> RegisterOperands<'c> {
        let (args, dot, layout) =
            (&self.kernel[inst].args, self.plan.dots[&inst], self.plan.working_layout(inst));
        let accumulator = self.read(args[2], layout);
        let mut a = Vec::new();
        if let Some(fragments) = dot.fragments(Side::A, &layout) {
            let tile = self.read(args[0], fragments);
            for (m, _, k) in self.instructions(&dot, &layout) {
                a.extend(self.a_fragment(&dot, &tile, self.dtype(args[0]), (0, m, k)));
            }
        }
        if self.plan.stirred.contains(&inst) {
            let zero = self.unforeseeable_zero();
            a.iter_mut().for_each(|word| *word = self.f.xor(*word, zero));
        }
        RegisterOperands { a, accumulator }
    }

    /// The clock, masked by the number of a lane that `ptxas` does not know to be the first.
    fn unforeseeable_zero(&self) -> Val<'c> {
        let (f, word) = (&self.f, [self.f.ty(DType::U32)]);
        let clock = f.asm("mov.u32 $0, %clock;", Effects::Ordered, &word, &[])[0];
        let first = self.shuffle(self.thread, DType::U32, Lane::Numbered(f.u32(0)));
        f.and(clock, f.and_const(first, (1 << LANE_BITS) - 1))
    }

    /// Where each of a dot's instructions starts, as `(m, n, k)`.
    fn instructions(&self, dot: &Dot, layout: &Layout) -> Vec<(u32, u32, u32)> {
        let within = (self.instruction_width(dot, layout) - 1) | dot.shape.acc_index(0, 8, 0);
        let corners = subsets(layout.regs & !within).map(|corner| dot.shape.coordinates(corner));
        let depths = (0..dot.shape.k).step_by((K_STEP_BYTES / dot.element_bytes) as usize);
        depths.flat_map(|k| corners.clone().map(move |(_, m, n)| (m, n, k))).collect()
    }

    /// Issues the whole dot as one assembly statement, so that LLVM can put nothing in between.
    pub(super) fn issue_wgmma(&mut self, inst: Inst, given: &RegisterOperands<'c>) -> Running<'c> {
        let (args, dot, layout) =
            (&self.kernel[inst].args, self.plan.dots[&inst], self.plan.working_layout(inst));
        let starts_at_zero = self.kernel.constant(args[2]) == Some(0);
        let mut fragments = given.a.chunks(FRAGMENT_WORDS);
        let shared_sides = if given.a.is_empty() { &[Side::A, Side::B][..] } else { &[Side::B] };
        let shared: Vec<Operand> =
            shared_sides.iter().map(|&side| self.shared_operand(inst, side)).collect();
        shared.iter().for_each(|operand| self.before_tile(&operand.tile, Kind::Read));
        let descriptors: Vec<Descriptors> = shared_sides
            .iter()
            .zip(&shared)
            .map(|(&side, operand)| self.descriptors(&dot, side, operand, &layout))
            .collect();
        let (a_shared, b) = (&descriptors[0], &descriptors[descriptors.len() - 1]);

        let [a_type, b_type, acc_type] = [0, 1, 2].map(|at| self.dtype(args[at]));
        let (shape, k_step) = (dot.shape, K_STEP_BYTES / dot.element_bytes);
        let width = self.instruction_width(&dot, &layout);
        let name = format!(
            "wgmma.mma_async.sync.aligned.m64n{width}k{k_step}.{}.{}.{}",
            if acc_type == DType::I32 { "s32" } else { "f32" },
            type_name(a_type),
            type_name(b_type),
        );
        let mut options = if acc_type == DType::I32 { String::new() } else { ", 1, 1".to_owned() };
        if dot.element_bytes == 2 {
            options.extend(
                descriptors.iter().map(|operand| format!(", {}", u8::from(operand.transposed))),
            );
        }

        let (mut text, mut inputs) = ("wgmma.fence.sync.aligned;\n".to_owned(), Vec::new());
        for (m, n, k) in self.instructions(&dot, &layout) {
            let own = (0..width).step_by(8).flat_map(|column| {
                [(0, 0), (0, 1), (8, 0), (8, 1)].map(|(down, right)| {
                    format!(
                        "${}",
                        layout.register(shape.acc_index(0, m + down, n + column + right))
                    )
                })
            });
            let first = layout.len() + inputs.len();
            let a = if let Some(words) = fragments.next() {
                inputs.extend(words);
                operands(first..first + FRAGMENT_WORDS)
            } else {
                inputs.push(self.descriptor_at(a_shared, shape.a_index(0, m, k)));
                format!("${first}")
            };
            let b_number = layout.len() + inputs.len();
            inputs.push(self.descriptor_at(b, shape.b_index(0, k, n)));
            let (acc, adds) =
                (own.collect::<Vec<_>>().join(", "), u8::from(k > 0 || !starts_at_zero));
            let _ = writeln!(text, "\t{name} {{{acc}}}, {a}, ${b_number}, {adds}{options};");
        }
        text.push_str("\twgmma.commit_group.sync.aligned;");
        let regs = if starts_at_zero {
            self.f.asm(&text, Effects::Ordered, &vec![self.f.ty(acc_type); layout.len()], &inputs)
        } else {
            self.f.update(&text, Effects::Ordered, &given.accumulator.regs, &inputs)
        };
        Running { accumulator: Tile::new(layout, regs), operands: shared }
    }

    /// As many of a warp group's columns as one instruction takes and a thread has registers for.
    fn instruction_width(&self, dot: &Dot, layout: &Layout) -> u32 {
        let own =
            dot.shape.n >> layout.warps().iter().filter(|&&bit| bit % dot.shape.n != 0).count();
        own.min(1 << self.cx.registers.ilog2())
    }

    fn descriptors(
        &self,
        dot: &Dot,
        side: Side,
        operand: &Operand<'c>,
        acc: &Layout,
    ) -> Descriptors<'c> {
        let (f, tile, (k_bits, other_bits)) = (&self.f, &operand.tile, dot.axes(side));
        let transposed = tile.layout != dot.arrangement(side, true);
        let (inner, rows) = if transposed { (other_bits, k_bits) } else { (k_bits, other_bits) };
        let panel_width = SharedLayout::panel_bytes(inner, dot.element_bytes);
        let (eight_rows, panel) = (8 * panel_width, panel_width << rows.count_ones());
        // Only a transposed operand spans panels; without a swizzle its two strides swap roles.
        let leading = if transposed && panel_width > UNIT_BYTES { panel } else { eight_rows };
        let swizzle = [1, 2, 3, 0][(BANK_ROW_BYTES / panel_width).ilog2() as usize];
        let fields = u64::from(leading / UNIT_BYTES % (1 << 14)) << 16
            | u64::from(eight_rows / UNIT_BYTES) << 32
            | swizzle << 62;

        let own = if side == Side::A { dot.shape.a_rows(acc) } else { dot.shape.b_columns(acc) };
        let in_group = lowest_bits(u32::MAX, 2);
        let groups: BitMatrix =
            own.warps().iter().zip(0..).map(|(&at, bit)| at * (!in_group >> bit & 1)).collect();
        let start = f.add(tile.address, self.image(&groups.then(&tile.layout.offsets), self.warp));
        let start = f.and_const(f.shift(start, -(UNIT_BYTES.ilog2() as i32)), (1 << 14) - 1);
        let first = f.or(f.resize(start, DType::U64, false), f.constant(DType::U64, fields));
        Descriptors { first, offsets: tile.layout.offsets, transposed }
    }

    /// `index` starts a group of eight rows, which the swizzle leaves in place.
    fn descriptor_at(&self, descriptors: &Descriptors<'c>, index: u32) -> Val<'c> {
        self.f.add_const(descriptors.first, descriptors.offsets.apply(index) / UNIT_BYTES)
    }
}
