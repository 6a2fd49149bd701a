//! Evaluates values at a cursor, and moves tiles to and from scratch memory.

use tilecall_ir::{DType, InstData, Op, Value};
use tilecall_passes::{bits_of, operand_map};

use super::cursor::Cursor;
use super::lower::{Lowering, Place, kind_of};
use super::rows::{Walk, row_bits};
use super::streams::Forecast;
use crate::layout::{BitMatrix, axis_bits, lowest_bits};
use crate::llvm::simd::{Kind, V};

/// Elements that lie within this many are read together and shuffled.
const MAX_SPAN: u32 = 32;

/// A bool takes a byte.
pub fn stored_kind(dtype: DType) -> Kind {
    if dtype == DType::Bool { Kind::Int(8) } else { kind_of(dtype) }
}

pub fn to_stored(value: V<'_>) -> V<'_> {
    if value.bits() == 1 { value.resize(8, false) } else { value }
}

pub fn from_stored(value: V<'_>, dtype: DType) -> V<'_> {
    if dtype == DType::Bool { value.differs(0) } else { value }
}

/// A buffer to fill.
#[derive(Clone, Copy)]
pub struct Target<'e> {
    pub buffer: V<'e>,
    pub dtype: DType,
    /// From an element's index to its position.
    pub order: BitMatrix,
}

impl<'e> Lowering<'e> {
    /// The elements at `at`, as a scalar if they are evidently all the same.
    pub fn value(&mut self, value: Value, at: &Cursor<'e>) -> V<'e> {
        match self.places.get(&value) {
            Some(&Place::Register(register)) => return register,
            Some(&Place::Scratch(buffer)) => return self.read(buffer, self.dtype(value), at),
            None => {}
        }
        let key = (value, at.clone());
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let inst = self.kernel.producer(value).expect("a parameter has a place");
        let result = self.compute(inst, at);
        self.known.insert(key, result);
        result
    }

    pub fn scalar(&mut self, value: Value) -> V<'e> {
        self.value(value, &Cursor::default())
    }

    fn compute(&mut self, inst: &InstData, at: &Cursor<'e>) -> V<'e> {
        let (e, result) = (self.e, inst.results[0]);
        let inner = operand_map(self.kernel, inst).map(|map| at.mapped(&map));
        match (&inst.op, inner) {
            (&Op::Slice { axis, start }, Some(inner)) => {
                let step = lowest_bits(axis_bits(self.shape(inst.operand()), axis.into()), 1);
                self.value(inst.operand(), &inner.plus(start * step))
            }
            (&Op::Concat { axis }, Some(inner)) => {
                let side = 1_u32 << axis_bits(self.shape(result), axis.into()).ilog2();
                let [a, b] = inst.sides().map(|side| self.value(side, &inner));
                let at = if at.lanes.contains(&side) { at.clone() } else { at.first_lane() };
                (at.index(e) & side).equals(0).select(a, b)
            }
            (_, Some(inner)) => self.value(inst.operand(), &inner),
            (&Op::Arange { start }, _) => at.index(e) + start,
            (Op::Load(_), _) => self.load(inst, at),
            _ => {
                let args: Vec<V> = inst.args.iter().map(|&arg| self.value(arg, at)).collect();
                self.elementwise(inst, &args)
            }
        }
    }

    /// Computes the result of an instruction that could have been deferred.
    pub fn hold(&mut self, inst: &InstData, forecasts: &[Forecast<'e>]) {
        let result = inst.results[0];
        if self.size(result) == 1 {
            let register = self.compute(inst, &Cursor::default());
            self.places.insert(result, Place::Register(register));
            return;
        }
        let buffer = self.destination(result);
        let grain = match inst.op {
            Op::Load(_) => Some(lowest_bits(self.plan.adjacent_axis(inst.access().pointer), 1)),
            _ => None,
        };
        // The tile may be left from an earlier copy of a combining block.
        self.places.remove(&result);
        self.fill_along(self.plain(buffer, result), result, grain, forecasts);
        self.bind_buffer(result, buffer);
    }

    /// The buffer to compute a tile into.
    pub fn destination(&mut self, value: Value) -> V<'e> {
        let chosen = self.destinations.remove(&value);
        chosen.unwrap_or_else(|| self.allocate(self.dtype(value), self.size(value)))
    }

    /// Records that `buffer` now holds `value`.
    pub fn bind_buffer(&mut self, value: Value, buffer: V<'e>) {
        let place = match self.size(value) {
            1 => Place::Register(self.read(buffer, self.dtype(value), &Cursor::default())),
            _ => Place::Scratch(buffer),
        };
        self.places.insert(value, place);
    }

    /// A buffer that holds `value` as `dtype`, in row-major order. It must not be written.
    pub fn in_scratch(&mut self, value: Value, dtype: DType) -> V<'e> {
        match self.places.get(&value) {
            Some(&Place::Scratch(buffer)) if dtype == self.dtype(value) => buffer,
            _ => {
                let buffer = self.allocate(dtype, self.size(value));
                self.fill(Target { dtype, ..self.plain(buffer, value) }, value);
                buffer
            }
        }
    }

    pub fn plain(&self, buffer: V<'e>, value: Value) -> Target<'e> {
        let order = BitMatrix::identity(bits_of(self.kernel, value));
        Target { buffer, dtype: self.dtype(value), order }
    }

    pub fn copy(&mut self, buffer: V<'e>, value: Value) {
        self.fill(self.plain(buffer, value), value);
    }

    pub fn fill(&mut self, target: Target<'e>, value: Value) {
        self.fill_along(target, value, self.plan.grain(value), &[]);
    }

    /// `grain` is the index bit along which the value is quickest to read.
    fn fill_along(
        &mut self,
        target: Target<'e>,
        value: Value,
        grain: Option<u32>,
        forecasts: &[Forecast<'e>],
    ) {
        let (order, shape) = (target.order, self.shape(value));
        let unmoved = order.iter().zip(0..).take_while(|&(&to, bit)| to == 1 << bit).count();
        let lanes = self.lanes_in(shape) & ((1 << unmoved) - 1);
        if let Some(square) = self.square(value, grain, lanes) {
            return self.fill_in_squares(target, value, square);
        }
        let (all, row) = (self.size(value) - 1, row_bits(shape));
        self.sweep(shape, all & !row, &Cursor::across(lanes), &mut |this, first| {
            let walk = Walk { first: first.clone(), steps: row & !lanes, forecasts };
            this.fill_row(target, value, &walk);
        });
    }

    pub fn fill_row(&mut self, target: Target<'e>, value: Value, walk: &Walk<'_, 'e>) {
        let (e, Target { buffer, dtype, order }) = (self.e, target);
        let distinct = self.distinct_vectors(walk, &[value]);
        let vectors = e.int(64, 0)..distinct.unwrap_or(e.int(64, walk.vectors().into()));
        let zero = e.zero(kind_of(dtype), walk.first.width());
        let last = self.walk(walk, vectors, &[zero], &mut |this, at, _| {
            let elements = this.value(value, at);
            let elements = this.convert(elements, this.dtype(value), dtype).spread(at.width());
            this.write(buffer, &at.mapped(&order), elements);
            vec![elements]
        });
        if let Some(start) = distinct {
            self.write_tail(walk, start, &|this, at| {
                this.write(buffer, &at.mapped(&order), last[0])
            });
        }
    }

    /// The index bits that one vector covers: the low bits of the innermost axis that has any.
    pub fn lanes_in(&self, shape: &[u32]) -> u32 {
        row_bits(shape) & (self.machine.loop_lanes() - 1)
    }

    /// Runs `body` for each setting of the index bits in `bits`, in one loop per axis.
    pub fn sweep(
        &mut self,
        shape: &[u32],
        bits: u32,
        at: &Cursor<'e>,
        body: &mut dyn FnMut(&mut Self, &Cursor<'e>),
    ) {
        let mut axes = (0..shape.len()).map(|axis| axis_bits(shape, axis) & bits);
        let Some(outer) = axes.find(|&bits| bits != 0) else { return body(self, at) };
        self.repeat(0..1 << outer.count_ones(), &[], &mut |this, counter, _| {
            this.sweep(shape, bits & !outer, &at.counting(counter, outer), body);
            Vec::new()
        });
    }

    /// Runs `body` on each vector of a tile, whose lanes cover the index bits in `lanes`.
    pub fn each(&mut self, tile: Value, lanes: u32, body: &mut dyn FnMut(&mut Self, &Cursor<'e>)) {
        let bits = (self.size(tile) - 1) & !lanes;
        self.sweep(self.shape(tile), bits, &Cursor::across(lanes), body);
    }

    pub fn element(&self, buffer: V<'e>, bytes: u32, at: &Cursor<'e>) -> V<'e> {
        buffer.offset(at.start(self.e, 64) * bytes)
    }

    pub fn read(&self, buffer: V<'e>, dtype: DType, at: &Cursor<'e>) -> V<'e> {
        let first = self.element(buffer, dtype.bytes(), at);
        let kind = stored_kind(dtype);
        let span = (at.lanes.support() + 1).next_power_of_two();
        let stored = if at.is_dense() {
            first.load(kind, at.width())
        } else if span <= MAX_SPAN {
            let near = first.load(kind, span);
            near.shuffle(near, at.lane_offsets())
        } else {
            let lanes = at.lane_offsets().map(|offset| first.offset(offset * dtype.bytes()));
            let insert =
                |all: V<'e>, (place, lane): (V<'e>, u32)| all.with_lane(lane, place.load(kind, 1));
            lanes.zip(0..).fold(self.e.zero(kind, at.width()), insert)
        };
        from_stored(stored, dtype)
    }

    pub fn read_from(&self, target: Target<'e>, at: &Cursor<'e>) -> V<'e> {
        self.read(target.buffer, target.dtype, &at.mapped(&target.order))
    }

    pub fn write(&self, buffer: V<'e>, at: &Cursor<'e>, elements: V<'e>) {
        assert!(at.is_dense(), "scratch memory is written in whole vectors");
        let stored = to_stored(elements).spread(at.width());
        self.element(buffer, stored.bits() / 8, at).store(stored);
    }
}
