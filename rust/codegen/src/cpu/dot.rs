//! Matrix products.
//!
//! The right operand is packed into panels a few vectors wide. A block of the result then stays in
//! registers while the whole depth is added to it: each step loads one row of the panel, and
//! multiplies it by one element from each row of the left.
//!
//! As many panels as stay in the first cache form a group, which all the rows of the left pass
//! through. A row of the left is read from its argument if it can be. Otherwise it is worked out just
//! before its first block, where its loads overlap with the block before. Packing all of the left
//! ahead would leave the multipliers idle meanwhile.

use tilecall_ir::{DType, DotOperands, Inst, Value};
use tilecall_passes::bits_of;

use super::cursor::Cursor;
use super::in_place::InPlace;
use super::lower::{Lowering, kind_of};
use super::rows::Walk;
use super::tiles::Target;
use crate::layout::{BitMatrix, each_bit};
use crate::llvm::simd::{Cache, Kind, V};

/// Half of the smallest first cache in use.
const GROUP_BYTES: u32 = 16 << 10;
/// The steps along the depth in one iteration.
const UNROLL: u32 = 2;
/// Rows in an argument often share a set of the first cache, which has only eight ways.
const MAX_ROWS_IN_PLACE: u32 = 4;

/// A product's sizes, and those of a block of its result.
#[derive(Clone, Copy)]
struct Blocking {
    depth: u32,
    columns: u32,
    rows: u32,
    vectors: u32,
    lanes: u32,
}

/// How the left operand comes to be where a block reads it.
#[derive(Clone, Copy)]
enum Left<'e> {
    /// All of it is in the buffer already.
    Ready,
    /// Its rows are put there as they are needed.
    Late,
    /// As `Late`, with no checks if this load is plain.
    Loaded(InPlace<'e>),
    /// As `Loaded`, but the rows of a plain load stay where they are, and a table points to each.
    InPlace(InPlace<'e>),
}

impl<'e> Lowering<'e> {
    pub fn dot(&mut self, id: Inst) {
        let inst = &self.kernel[id];
        let (DotOperands { a, b, acc }, result) = (inst.dot(), inst.result());
        let (&[.., m, k], &[.., n]) = (self.shape(a), self.shape(b)) else {
            unreachable!("a dot takes matrices")
        };
        let (dtype, batches) = (self.dtype(result), self.size(a) / (m * k));
        let wide = if dtype == DType::F16 { DType::F32 } else { dtype };

        // Half of the registers hold sums.
        let lanes = (self.machine.lanes * 4 / wide.bytes()).min(n);
        let vectors = (self.machine.registers / 8).min(n / lanes);
        let (rows, panel) = ((self.machine.registers / 2 / vectors).min(8).min(m), lanes * vectors);
        let group = (GROUP_BYTES / (k * wide.bytes())).clamp(panel, n);
        let blocking = Blocking { depth: k, columns: n, rows, vectors, lanes };

        let (supply, left) =
            self.left_operand(a, wide, &blocking, if group == n { rows } else { m });
        let positions = [panel - 1, (k - 1) * n, n - panel, (batches - 1) * k * n];
        let positions = BitMatrix::from_iter(positions.into_iter().flat_map(each_bit));
        let order = positions.transposed(bits_of(self.kernel, b));
        let right = Target { buffer: self.allocate(wide, self.size(b)), dtype: wide, order };
        self.pack(right, b, panel);

        let buffer = self.destination(result);
        let sums = if wide == dtype { buffer } else { self.allocate(wide, self.size(result)) };
        let is_at_hand = self.plan.is_at_hand(acc);
        if !is_at_hand {
            self.fill(Target { dtype: wide, ..self.plain(sums, acc) }, acc);
        }

        let next_operands: Vec<_> =
            [a, b].into_iter().filter_map(|it| self.next_lines(it)).collect();
        let left_source = self.source_of(a).filter(|_| !matches!(supply, Left::Ready));
        let output = self.output_lines(self.plan.structure.block_of(id), result);
        let counts = [batches, n / group, m / rows, group / panel];
        self.nest(&counts, &[], &mut |this, counters| {
            let matrix = |size: u32| Cursor::default().counting(counters[0], (batches - 1) * size);
            let &[batch, across, down, ..] = counters else { return };
            let in_a = matrix(m * k).counting(down, (m - rows) * k);
            let &[.., within] = &counters[3..] else {
                if let Some(pointer) = left_source {
                    let next = batch * (m / rows) + down + 1;
                    this.prefetch(&this.lines(pointer, Cache::First), next, batches * m / rows);
                }
                return this.when(across.equals(0), &mut |this| {
                    this.supply_rows(supply, left, a, &in_a, &blocking);
                });
            };
            let parts = counters.iter().zip(counts);
            let part = parts.fold(down.like(0), |outer, (&counter, count)| outer * count + counter);
            let parts = counts.iter().product();
            next_operands.iter().for_each(|lines| this.prefetch(lines, part, parts));
            if let Some((lines, is_next)) = output {
                this.when(is_next.expect(false), &mut |this| this.prefetch(&lines, part, parts));
            }

            let at_panel = |at: Cursor<'e>| {
                at.counting(across, n - group).counting(within, group - panel).with_lanes(lanes - 1)
            };
            let corner = at_panel(matrix(m * n).counting(down, (m - rows) * n));
            let cells: Vec<Cursor> = (0..rows * vectors)
                .map(|cell| corner.plus(cell / vectors * n + cell % vectors * lanes))
                .collect();
            let initial = cells.iter().map(|at| match is_at_hand {
                true => {
                    let initial = this.value(acc, at);
                    this.convert(initial, dtype, wide).spread(lanes)
                }
                false => this.read(sums, wide, at),
            });
            let initial: Vec<V> = initial.collect();
            let starts = (0..rows).map(|row| this.start_of_row(supply, left, &in_a.plus(row * k)));
            let starts: Vec<V> = starts.collect();
            let totals =
                this.add_products(&blocking, &starts, right, &at_panel(matrix(k * n)), &initial);
            for (at, total) in cells.iter().zip(totals) {
                let total = this.convert(total, wide, dtype);
                this.write(buffer, at, total);
            }
        });
        self.bind_buffer(result, buffer);
    }

    /// Nested loops. `body` runs at the start of each iteration of each, with the counters so far.
    fn nest(&mut self, counts: &[u32], outer: &[V<'e>], body: &mut dyn FnMut(&mut Self, &[V<'e>])) {
        let Some(&count) = counts.get(outer.len()) else { return };
        self.repeat(0..count, &[], &mut |this, counter, _| {
            let counters = [outer, &[counter]].concat();
            body(this, &counters);
            this.nest(counts, &counters, body);
            Vec::new()
        });
    }

    /// If its rows come late, the buffer has room for `kept` of them, and later ones take their places.
    fn left_operand(
        &mut self,
        tile: Value,
        dtype: DType,
        &Blocking { depth, rows, .. }: &Blocking,
        kept: u32,
    ) -> (Left<'e>, Target<'e>) {
        let is_late = self.plan.is_deferred(tile) && depth > 1 && self.plan.grain(tile) == Some(1);
        if !is_late {
            let buffer = self.in_scratch(tile, dtype);
            return (Left::Ready, Target { dtype, ..self.plain(buffer, tile) });
        }
        let order = (0..bits_of(self.kernel, tile)).map(|bit| (1 << bit) & (kept * depth - 1));
        let target =
            Target { buffer: self.allocate(dtype, kept * depth), dtype, order: order.collect() };
        let supply = match self.in_place(tile) {
            Some(load) if load.dtype == dtype && rows <= MAX_ROWS_IN_PLACE => Left::InPlace(load),
            Some(load) => Left::Loaded(load),
            None => Left::Late,
        };
        (supply, target)
    }

    fn pack(&mut self, right: Target<'e>, tile: Value, panel: u32) {
        let Some(load) = self.in_place(tile) else { return self.fill(right, tile) };
        self.branch(
            load.is_plain,
            &mut |this| {
                this.each(tile, panel - 1, &mut |this, at| this.copy_plain(right, &load, at))
            },
            &mut |this| this.fill(right, tile),
        );
    }

    fn copy_plain(&self, target: Target<'e>, load: &InPlace<'e>, at: &Cursor<'e>) {
        let elements = self.convert(load.read(self, at), load.dtype, target.dtype);
        self.write(target.buffer, &at.mapped(&target.order), elements);
    }

    /// Makes the rows of one block ready, from the one at `corner`.
    fn supply_rows(
        &mut self,
        supply: Left<'e>,
        left: Target<'e>,
        tile: Value,
        corner: &Cursor<'e>,
        &Blocking { depth, rows, .. }: &Blocking,
    ) {
        let (shape, lanes) = (self.shape(tile), self.lanes_in(self.shape(tile)));
        let corner = corner.with_lanes(lanes);
        let mut fill = |this: &mut Self| {
            this.sweep(shape, (rows - 1) * depth, &corner, &mut |this, first| {
                let walk =
                    Walk { first: first.clone(), steps: (depth - 1) & !lanes, forecasts: &[] };
                this.fill_row(left, tile, &walk);
                if let Left::InPlace(load) = supply {
                    load.entry(this, first).store(this.start_of_row(Left::Late, left, first));
                }
            });
        };
        match supply {
            Left::Ready => {}
            Left::Late => fill(self),
            Left::InPlace(load) => self.when((!load.is_plain).expect(false), &mut fill),
            Left::Loaded(load) => {
                let bits = (rows * depth - 1) & !lanes;
                let mut copy = |this: &mut Self| {
                    this.sweep(shape, bits, &corner, &mut |this, at| {
                        this.copy_plain(left, &load, at)
                    });
                };
                self.branch(load.is_plain, &mut copy, &mut fill);
            }
        }
    }

    fn start_of_row(&self, supply: Left<'e>, left: Target<'e>, at: &Cursor<'e>) -> V<'e> {
        match supply {
            Left::InPlace(load) => load.entry(self, at).load(Kind::Pointer, 1),
            _ => self.element(left.buffer, left.dtype.bytes(), &at.mapped(&left.order)),
        }
    }

    /// Adds to a block's `sums` the product of the rows at `starts` and the panel at `in_right`.
    fn add_products(
        &mut self,
        &Blocking { depth, columns, vectors, lanes, .. }: &Blocking,
        starts: &[V<'e>],
        right: Target<'e>,
        in_right: &Cursor<'e>,
        sums: &[V<'e>],
    ) -> Vec<V<'e>> {
        let (unroll, dtype) = (UNROLL.min(depth), right.dtype);
        self.repeat(0..depth / unroll, sums, &mut |this, counter, sums| {
            let in_right = in_right.counting(counter, (depth - unroll) * columns);
            let mut sums = sums.to_vec();
            for step in 0..unroll {
                let line = |at| this.read_from(right, &in_right.plus(step * columns + at * lanes));
                let line: Vec<V> = (0..vectors).map(line).collect();
                for (sums, start) in sums.chunks_mut(vectors as usize).zip(starts) {
                    let factor = start
                        .offset(counter * (unroll * dtype.bytes()))
                        .offset(step * dtype.bytes());
                    let factor = factor.load(kind_of(dtype), 1).spread(lanes);
                    sums.iter_mut().zip(&line).for_each(|(sum, &b)| *sum = factor.mul_add(b, *sum));
                }
            }
            sums
        })
    }
}
