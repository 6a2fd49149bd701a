//! Hopper's asynchronous dots ("Asynchronous Warpgroup Level Matrix Multiply-Accumulate
//! Instructions" in the PTX manual).

use std::fmt::Write;

use tilecall_ir::DType;

use super::mma::{a_fragment, accumulator_registers, type_names};
use super::shared::SharedTile;
use super::threads::{Lane, Thread};
use super::tile::Tile;
use crate::gpu::ir::Product;
use crate::layout::{BANK_ROW_BYTES, BitMatrix, LANE_BITS, Layout, SharedLayout, Side, subsets};
use crate::llvm::{Effects, Val, operands};

/// Descriptors count in these.
const UNIT_BYTES: u32 = 16;
/// The bits of a warp's number that count within its warp group.
const IN_GROUP: u32 = 0b11;

pub enum Left<'c> {
    Packed(Tile<'c>),
    Shared(SharedTile<'c>),
}

pub struct Issue<'a, 'c> {
    pub product: &'a Product,
    pub width: u32,
    pub early: bool,
    pub a: Left<'c>,
    pub b: SharedTile<'c>,
    pub acc: Option<Tile<'c>>,
}

/// The matrix descriptors of one operand, for this warp group.
struct Descriptors<'c> {
    /// The low word of the first. The high word is the same in all.
    low: Val<'c>,
    high: u32,
    offsets: BitMatrix,
    transposed: bool,
}

/// Waits until at most `pending` dots run, and returns `regs` as they are from then on.
pub fn wait<'c>(f: &Thread<'c>, pending: u32, regs: &[Val<'c>]) -> Vec<Val<'c>> {
    f.update(&format!("wgmma.wait_group.sync.aligned {pending};"), Effects::Ordered, regs, &[])
}

impl<'c> Issue<'_, 'c> {
    /// Issues the whole dot as one assembly statement, so that LLVM can put nothing in between.
    pub fn emit(&self, f: &Thread<'c>, dtype: DType, layout: &Layout) -> Vec<Val<'c>> {
        let Self { product, width, .. } = *self;
        let (shape, step) = (product.shape, product.a.step());
        let a_shared = match &self.a {
            Left::Shared(tile) => Some(Descriptors::new(f, product, Side::A, tile, layout)),
            Left::Packed(_) => None,
        };
        let b = Descriptors::new(f, product, Side::B, &self.b, layout);
        let types = type_names(product).join(".");
        let mut options = if dtype == DType::I32 { String::new() } else { ", 1, 1".to_owned() };
        for operand in a_shared.iter().chain([&b]).filter(|_| product.a.bytes() == 2) {
            let _ = write!(options, ", {}", u8::from(operand.transposed));
        }

        let mut text =
            "{\n\t.reg .b32 low;\n\t.reg .b64 left, right;\n\twgmma.fence.sync.aligned;\n"
                .to_owned();
        let mut inputs = Vec::new();
        let corners = layout.without((width - 1) | shape.acc_index(0, 8, 0));
        // Each instruction's first row and column, its width, and its operands among `written`.
        let (mut blocks, mut written) = (Vec::new(), Vec::new());
        for corner in subsets(corners.regs) {
            let (_, m, n) = shape.coordinates(corner | layout.origin);
            let (width, first) = (product.computed(n, width), written.len());
            let own = (n..n + width).step_by(8);
            written.extend(own.flat_map(|n| accumulator_registers(&shape, layout, (0, m, n))));
            blocks.extend((width > 0).then(|| (m, n, width, operands(first..written.len()))));
        }
        for k in (product.from..product.to).step_by(step as usize) {
            for &(m, n, width, ref acc) in &blocks {
                let name = format!("wgmma.mma_async.sync.aligned.m64n{width}k{step}.{types}");
                let mut describe = |tile: &Descriptors<'c>, name: &str, index: u32| {
                    let input = format!("${}", written.len() + inputs.len());
                    // `index` starts a group of eight rows, which the swizzle leaves in place.
                    let (offset, high) = (tile.offsets.apply(index) / UNIT_BYTES, tile.high);
                    if self.early {
                        inputs.push(f.add_const(tile.first(f), offset));
                        return input;
                    }
                    inputs.push(tile.low);
                    let _ = writeln!(text, "\tadd.u32 low, {input}, {offset};");
                    let _ = writeln!(text, "\tmov.b64 {name}, {{low, {high}}};");
                    name.to_owned()
                };
                let b = describe(&b, "right", shape.b_index(0, k, n));
                let a = match (&self.a, &a_shared) {
                    (Left::Packed(words), _) => {
                        let first = written.len() + inputs.len();
                        inputs.extend(a_fragment(product, words, (0, m, k)));
                        operands(first..written.len() + inputs.len())
                    }
                    (_, a) => {
                        describe(a.as_ref().expect("descriptors"), "left", shape.a_index(0, m, k))
                    }
                };
                let adds = u8::from(k > product.from || self.acc.is_some());
                let _ = writeln!(text, "\t{name} {acc}, {a}, {b}, {adds}{options};");
            }
        }
        text.push_str("\twgmma.commit_group.sync.aligned;\n\t}");
        let zeros = || vec![f.constant(dtype, 0); layout.len()];
        let mut sums = self.acc.as_ref().map_or_else(zeros, |acc| acc.spread(layout));
        let before = Vec::from_iter(written.iter().map(|&register| sums[register]));
        let after = match self.acc {
            Some(_) => f.update(&text, Effects::Ordered, &before, &inputs),
            None => f.asm(&text, Effects::Ordered, &vec![f.ty(dtype); before.len()], &inputs),
        };
        written.into_iter().zip(after).for_each(|(register, sum)| sums[register] = sum);
        sums
    }
}

impl<'c> Descriptors<'c> {
    fn new(
        f: &Thread<'c>,
        product: &Product,
        side: Side,
        tile: &SharedTile<'c>,
        acc: &Layout,
    ) -> Self {
        let (shape, element_bytes) = (product.shape, product.a.bytes());
        let (k_bits, other_bits) = shape.axes(side);
        let transposed = tile.layout != shape.arrangement(side, true, element_bytes);
        let (inner, rows) = if transposed { (other_bits, k_bits) } else { (k_bits, other_bits) };
        let panel_width = SharedLayout::panel_bytes(inner, element_bytes);
        let (eight_rows, panel) = (8 * panel_width, panel_width << rows.count_ones());
        // Only a transposed operand spans panels; without a swizzle its two strides swap roles.
        let leading = if transposed && panel_width > UNIT_BYTES { panel } else { eight_rows };
        let swizzle = [1, 2, 3, 0][(BANK_ROW_BYTES / panel_width).ilog2() as usize];
        let high = (eight_rows / UNIT_BYTES) | swizzle << 30;

        let own = if side == Side::A { shape.a_rows(acc) } else { shape.b_columns(acc) };
        let groups: BitMatrix =
            own.warps().iter().zip(0..).map(|(&at, bit)| at * (!IN_GROUP >> bit & 1)).collect();
        let start = f.add(tile.address, f.image(&groups.then(&tile.layout.offsets), f.warp));
        let start = f.and_const(f.shift(start, -(UNIT_BYTES.ilog2() as i32)), (1 << 14) - 1);
        let low = f.or(start, f.u32((leading / UNIT_BYTES % (1 << 14)) << 16));
        Self { low, high, offsets: tile.layout.offsets, transposed }
    }

    fn first(&self, f: &Thread<'c>) -> Val<'c> {
        let high = f.constant(DType::U64, u64::from(self.high) << 32);
        f.or(f.resize(self.low, DType::U64, false), high)
    }
}

/// A constant is left alone, since LLVM then removes what cannot run.
pub fn opaque<'c>(f: &Thread<'c>, value: Val<'c>) -> Val<'c> {
    if f.known(value).is_some() {
        return value;
    }
    let bytes = f.asm("mov.u32 $0, %dynamic_smem_size;", Effects::None, &[f.ty(DType::U32)], &[]);
    f.select(f.is_nonzero(bytes[0]), value, f.xor(value, f.like(value, -1)))
}

/// Combines the words with the clock, masked by the number of a lane that `ptxas` does not know to
/// be the first.
pub fn refresh<'c>(f: &Thread<'c>, words: &Tile<'c>) -> Tile<'c> {
    let clock = f.asm("mov.u32 $0, %clock;", Effects::Ordered, &[f.ty(DType::U32)], &[])[0];
    let first = f.shuffle(f.id(), DType::U32, Lane::Numbered(f.u32(0)));
    let zero = f.and(clock, f.and_const(first, (1 << LANE_BITS) - 1));
    words.map(|word| f.xor(word, zero))
}

/// Signals an event that only a profiler counts.
pub fn pin<'c>(f: &Thread<'c>, regs: &[Val<'c>]) -> Vec<Val<'c>> {
    f.update("pmevent 0;", Effects::Ordered, regs, &[])
}
