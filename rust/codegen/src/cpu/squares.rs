//! Moves a tile that is quick to read along one axis and is wanted along another.

use tilecall_ir::Value;
use tilecall_passes::bits_of;

use super::cursor::Cursor;
use super::lower::Lowering;
use super::tiles::Target;
use crate::layout::{BitMatrix, each_bit, lowest_bits};
use crate::llvm::simd::V;

/// A block of a tile, by the index bits of its two sides. Each is a run of consecutive bits.
#[derive(Clone, Copy)]
pub struct Square {
    read: u32,
    written: u32,
}

impl<'e> Lowering<'e> {
    /// The square to turn, if a value with this `grain` is wanted in vectors across `lanes`.
    pub fn square(&self, value: Value, grain: Option<u32>, lanes: u32) -> Option<Square> {
        let written = lowest_bits(lanes, self.machine.lanes.ilog2());
        let width = 1 << written.count_ones();
        let read = grain? * (width - 1);
        let fits = read != 0 && read & written == 0 && read < self.size(value);
        (width >= 4 && fits).then_some(Square { read, written })
    }

    /// A copy of `value` in which the index bits of `axis` count fastest, if squares can make it.
    pub fn turned(&mut self, value: Value, axis: u32) -> Option<Target<'e>> {
        let square = self.square(value, self.plan.grain(value), axis)?;
        let (dtype, size) = (self.dtype(value), self.size(value));
        let positions =
            BitMatrix::from_iter([axis, (size - 1) & !axis].into_iter().flat_map(each_bit));
        let order = positions.transposed(bits_of(self.kernel, value));
        let target = Target { buffer: self.allocate(dtype, size), dtype, order };
        self.fill_in_squares(target, value, square);
        Some(target)
    }

    /// Reads each square along the grain, and turns it in registers.
    pub fn fill_in_squares(&mut self, target: Target<'e>, value: Value, square: Square) {
        let (Target { buffer, dtype, order }, Square { read, written }) = (target, square);
        let width = 1 << written.count_ones();
        let lines = self.allocate(dtype, width * width);
        let first_line = Cursor::across(width - 1);
        let corners = (self.size(value) - 1) & !written & !read;
        self.sweep(self.shape(value), corners, &Cursor::default(), &mut |this, corner| {
            this.repeat(0..width, &[], &mut |this, line, _| {
                let elements = this.value(value, &corner.counting(line, written).with_lanes(read));
                let elements = this.convert(elements, this.dtype(value), dtype);
                this.write(lines, &first_line.counting(line, (width - 1) * width), elements);
                Vec::new()
            });
            let line = |line| this.read(lines, dtype, &first_line.plus(line * width));
            for (elements, row) in transposed((0..width).map(line).collect()).into_iter().zip(0..) {
                let at = corner.with_lanes(written).plus(row * lowest_bits(read, 1));
                this.write(buffer, &at.mapped(&order), elements);
            }
        });
    }
}

/// Swaps each bit of the vector's number with that bit of the lane's.
fn transposed(mut lines: Vec<V<'_>>) -> Vec<V<'_>> {
    let width = lines.len() as u32;
    for bit in each_bit(width - 1) {
        for low in (0..width).filter(|line| line & bit == 0) {
            let (a, b) = (lines[low as usize], lines[(low | bit) as usize]);
            for half in [0, bit] {
                let pick = |lane| (lane & !bit | half) + if lane & bit == 0 { 0 } else { width };
                lines[(low | half) as usize] = a.shuffle(b, (0..width).map(pick));
            }
        }
    }
    lines
}
