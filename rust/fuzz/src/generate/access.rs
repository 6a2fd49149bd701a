//! Tiles of pointers, with their masks and buffers.
//!
//! An access is laid out from its fastest axis outwards, each stride clearing everything inside
//! it. Distinct indices therefore give distinct addresses. A buffer holds only what unmasked lanes
//! reach, so an access that ignores a bound leaves it.

use tilecall_ir::DType::{self, Bool, I8, I16, I32, I64, U8, U32};
use tilecall_ir::{
    BinaryOp, CacheModifier, Comparison, Element, Eviction, Hint, MemoryHints, Op, Shape, Type,
    Value,
};

use super::data::{SEEDS, sample};
use super::hints::ANY_HINT;
use super::indices::Bounded;
use super::{Generator, Style, Want, when};
use crate::case::{Agreement, Arg, Buffer};

/// Which lanes may share an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Any,
    /// Lanes of different programs or iterations.
    AcrossRuns,
    None,
}

#[derive(Clone)]
pub struct Place {
    pub pointer: Value,
    pub mask: Value,
    pub buffer: usize,
    /// Scalars and tiles that add up to each lane's offset.
    pub offsets: Vec<Value>,
}

/// What a loop carries for an access that advances.
#[derive(Clone, Copy)]
enum Carried {
    Pointers,
    Base,
    Offset,
}

/// About the most elements in a buffer.
const MAX_EXTENT: u32 = 1 << 15;

#[derive(Default)]
struct Layout {
    offsets: Vec<Value>,
    low: i64,
    high: i64,
    bounds: Vec<Bound>,
    /// The elements that a carried pointer advances by.
    step: Option<i64>,
}

impl Layout {
    fn span(&self) -> i64 {
        self.high - self.low + 1
    }
}

/// `index < limit` along one axis, or `index >= limit`.
struct Bound {
    axis: usize,
    index: Value,
    limit: i64,
    upper: bool,
    /// The pointer advances along this axis, and the index does not.
    travels: bool,
}

impl Generator {
    pub(super) fn load(&mut self, ty: &Type, want: Want) -> Value {
        let mut place = self.place(ty, Sharing::Any, want, None);
        match self.choose.weighted(&[160, when(self.can_grow(), 8), self.irregular(1), 8]) {
            0 => {}
            1 => place = self.node(|g| g.either_place(ty, want, place)),
            2 => {
                let address = self.b.bitcast(place.pointer, I64);
                place.pointer = self.b.bitcast(address, Element::Pointer(ty.element.storage()));
            }
            _ => {
                let shape = self.refolded(ty.size());
                [place.pointer, place.mask] =
                    [place.pointer, place.mask].map(|x| self.b.reshape(x, &shape));
            }
        }
        let loaded = self.load_from(&place, want);
        self.b.reshape(loaded, &ty.shape)
    }

    /// Pointers into two buffers, chosen lane by lane or by a branch.
    fn either_place(&mut self, ty: &Type, want: Want, first: Place) -> Place {
        let second = self.shallow(1, |g| g.place(ty, Sharing::Any, want, None));
        let pairs = [&first, &second].map(|place| [place.pointer, place.mask]);
        let [pointer, mask] = if self.choose.chance(50) {
            let condition = self.shallow(1, |g| g.any(&Type::scalar(Bool)));
            let arms = pairs.map(|pair| self.b.nested(&[], |_, _| pair[..].into()));
            let results =
                self.b.inst(Op::If, &[condition], &arms, &pairs[0].map(|x| self.b.ty(x).clone()));
            [results[0], results[1]]
        } else {
            let condition = self.shallow(1, |g| g.any(&ty.with_element(Bool)));
            [0, 1].map(|at| self.b.select(condition, pairs[0][at], pairs[1][at]))
        };
        Place { pointer, mask, ..first }
    }

    pub(super) fn load_from(&mut self, place: &Place, want: Want) -> Value {
        let ty = self.b.ty(place.pointer).with_element(self.buffers[place.buffer].dtype);
        let masked = self.b.kernel.constant(place.mask).is_none();
        let other = self.node(|g| {
            let zero = g.streamed(30, 6);
            match g.choose.weighted(&[zero, when(masked, 2), when(masked && g.can_grow(), 1)]) {
                0 => g.b.full(ty.element.storage(), 0, &ty.shape),
                1 => g.constant(&ty, want),
                _ => g.shallow(1, |g| g.value(&ty, want)),
            }
        });
        let mut hints = self.hints(&[CacheModifier::Ca, CacheModifier::Cg, CacheModifier::Cv]);
        hints.volatile = self.choose.chance(2);
        self.b.value(Op::Load(hints), &[place.pointer, place.mask, other], ty)
    }

    pub(super) fn store_to(&mut self, place: &Place, value: Value) {
        use CacheModifier::*;
        let hints = self.hints(&[Wb, Cg, Cs, Wt]);
        self.b.inst(Op::Store(hints), &[place.pointer, value, place.mask], &[], &[]);
    }

    fn hints(&mut self, modifiers: &[CacheModifier]) -> MemoryHints {
        let cache = self.choose.chance(5).then(|| self.choose.pick(modifiers));
        let eviction =
            self.choose.chance(5).then(|| self.choose.pick(&[Eviction::First, Eviction::Last]));
        MemoryHints { cache, eviction, volatile: false }
    }

    /// Pointers into a new buffer that holds `contents`. It is written if it has an `agreement`.
    pub(super) fn place(
        &mut self,
        ty: &Type,
        sharing: Sharing,
        contents: Want,
        agreement: Option<Agreement>,
    ) -> Place {
        self.node(|g| {
            let can_carry = sharing == Sharing::Any && g.scope.innermost.is_some();
            let trips = (can_carry && g.choose.chance(50)).then(|| g.iteration().high + 1);
            let carried = g.choose.among(&[
                (4, Carried::Pointers),
                (when(trips.is_some(), 1), Carried::Base),
                (when(trips.is_some(), 1), Carried::Offset),
            ]);
            let start = |g: &mut Self| {
                let layout = g.node(|g| g.layout(&ty.shape, sharing, trips));
                let buffer = g.buffer(ty.element.storage(), &layout, contents, agreement);
                let pointer = g.node(|g| match carried {
                    Carried::Base => g.base(buffer),
                    _ => g.pointers(buffer, &layout.offsets, &ty.shape),
                });
                let step = layout.step.map(|step| g.exactly(step).value);
                (layout, buffer, pointer, step)
            };
            let (layout, buffer, mut pointer, step) =
                if trips.is_some() { g.before_loop(start) } else { start(g) };
            if let Some(step) = step {
                pointer = g.node(|g| match carried {
                    Carried::Pointers => g.advancing(pointer, step),
                    Carried::Base => {
                        let base = g.advancing(pointer, step);
                        g.offset_by(base, &layout.offsets, &ty.shape)
                    }
                    Carried::Offset => {
                        let shape = g.choose.pick(&[&[][..], &ty.shape]);
                        let zero = g.before_loop(|g| g.b.full(I32, 0, shape));
                        let offset = g.advancing(zero, step);
                        g.offset_by(pointer, &[offset], &ty.shape)
                    }
                });
            }
            if g.buffers[buffer].misalignment != 0 {
                // Nothing that is misaligned is accessed in vectors.
                pointer = g.misdescribed(pointer, &[Hint::Contiguous, Hint::Constant], 15);
            }
            let mask = g.node(|g| g.mask(&ty.shape, &layout.bounds));
            Place { pointer, mask, buffer, offsets: layout.offsets }
        })
    }

    /// Adjacent elements of a new buffer, under `mask`. Each run of a store has a list of its own.
    pub(super) fn list_place(
        &mut self,
        ty: &Type,
        mask: Value,
        contents: Want,
        agreement: Option<Agreement>,
    ) -> Place {
        self.node(|g| {
            let (index, high) = (g.b.arange(0, ty.shape[0]), i64::from(ty.shape[0]) - 1);
            let mut layout = Layout { offsets: vec![index], high, ..Layout::default() };
            for counter in g.scope.counters.clone().into_iter().filter(|_| agreement.is_some()) {
                g.stride(&mut layout, counter, false);
            }
            let buffer = g.buffer(ty.element.storage(), &layout, contents, agreement);
            let pointer = g.pointers(buffer, &layout.offsets, &ty.shape);
            Place { pointer, mask, buffer, offsets: layout.offsets }
        })
    }

    /// With `trips`, the pointer advances that often along one axis.
    fn layout(&mut self, shape: &[u32], sharing: Sharing, trips: Option<i64>) -> Layout {
        let mut layout = Layout::default();
        let mut counters =
            if sharing == Sharing::None { self.scope.counters.clone() } else { Vec::new() };
        let runs =
            if sharing == Sharing::None { self.executions() } else { trips.unwrap_or(1) as u32 };
        let order = if self.choose.chance(30) {
            self.order(shape.len())
        } else {
            (0..shape.len() as u8).collect()
        };
        let travelling = trips.map(|_| self.choose.below(shape.len() as u32 + 1) as usize);
        let mut outside: u32 = shape.iter().product();
        let looks_up = self.streamed(when(sharing == Sharing::Any && trips.is_none(), 25), 0);
        for axis in order.into_iter().rev().map(usize::from) {
            let length = shape[axis];
            let room = MAX_EXTENT / (layout.span() as u32).saturating_mul(outside * runs);
            outside /= length;
            self.node(|g| {
                let mut index = if !counters.is_empty() && g.choose.chance(50) {
                    g.block_of(counters.remove(0), length)
                } else if looks_up > 0 && layout.span() > 1 && g.choose.chance(looks_up) {
                    g.looked_up(&[length], 31)
                } else {
                    g.index(length, sharing != Sharing::Any, room)
                };
                let travels = travelling == Some(axis);
                if let Some(trips) = trips.filter(|_| travels) {
                    index.high += (trips - 1) * i64::from(length);
                }
                if g.choose.chance(35) {
                    let (limit, upper) = (g.limit(index), !g.choose.chance(12));
                    let limit = if upper { limit } else { index.low + index.high + 1 - limit };
                    (index.low, index.high) =
                        if upper { (index.low, limit - 1) } else { (limit, index.high) };
                    layout.bounds.push(Bound { axis, index: index.value, limit, upper, travels });
                }
                index.value = g.along(index.value, axis, shape.len());
                if layout.span() > 16 {
                    // No vector reaches from one row to the next.
                    index.value =
                        g.misdescribed(index.value, &[Hint::Contiguous, Hint::Constant], 5);
                }
                let stride = g.stride(&mut layout, index, room >= 4);
                if travels {
                    layout.step = Some(stride * i64::from(length));
                }
            });
        }
        for counter in counters {
            self.node(|g| g.stride(&mut layout, counter, false));
        }
        if let Some(trips) = trips.filter(|_| layout.step.is_none()) {
            let step = self.choose.pick(&[(layout.span() + 15) / 16 * 16, 1, -layout.span(), 8]);
            layout.low += (step * (trips - 1)).min(0);
            layout.high += (step * (trips - 1)).max(0);
            layout.step = Some(step);
        }
        if self.choose.chance(if shape.is_empty() { 60 } else { 15 }) {
            // A shift that varied from run to run could carry one run's lanes onto another's.
            let scalar =
                if sharing == Sharing::None { self.exactly(1) } else { self.known_scalar() };
            let factor = self.choose.pick(&[16, 1, -1, 4, 3][..1 + self.irregular(4) as usize]);
            self.extend(&mut layout, scalar, factor);
        }
        if looks_up > 0 {
            // An access that is neither carried nor shifted would be the same in every iteration.
            let page = match self.choose.chance(looks_up) {
                true => self.looked_up(&[], 7),
                false => *self.scope.counters.last().unwrap_or(&self.scope.scalars[0]),
            };
            self.extend(&mut layout, page, 48);
        }
        if !shape.is_empty() && self.choose.chance(8) {
            let start = self.node(Self::loaded_start);
            self.extend(&mut layout, start, 1);
        }
        layout
    }

    /// An offset that is the same in every run, and whose alignment only the program can test.
    fn loaded_start(&mut self) -> Bounded {
        let start = self.choose.pick(&[16, 0, -32, 8, 4, 1, -3]);
        let (bytes, buffer) = (i32::to_le_bytes(start).to_vec(), self.buffers.len());
        self.buffers.push(Buffer {
            dtype: I32,
            bytes,
            origin: 0,
            misalignment: 0,
            agreement: None,
        });
        let (pointer, mask) = (self.base(buffer), self.b.constant(Bool, 1));
        let value =
            self.load_from(&Place { pointer, mask, buffer, offsets: Vec::new() }, Want::Any);
        Bounded { value, low: start.into(), high: start.into() }
    }

    /// Indices in `0..=high` that come from memory, as those of a page table do.
    fn looked_up(&mut self, shape: &[u32], high: i64) -> Bounded {
        let style = std::mem::replace(&mut self.style, Style::Tidy);
        let entries = self.node(|g| g.made(&Type::tile(I32, shape), Want::Any, Self::load));
        self.style = style;
        let mask = self.b.constant(I32, high as u64);
        Bounded { value: self.apply(BinaryOp::And, entries, mask), low: 0, high }
    }

    /// Adds `index` as the next axis out, and gives its stride.
    fn stride(&mut self, layout: &mut Layout, index: Bounded, roomy: bool) -> i64 {
        let span = layout.span();
        let padded = if span == 1 { 1 } else { (span + 15) / 16 * 16 };
        let stride = self.choose.among(&[
            (if span % 16 == 0 { 6 } else { self.irregular(6) }, span),
            (if roomy || span >= 16 { 20 } else { 1 }, padded),
            (when(roomy || span >= 16, self.irregular(4)), (span + 1) | 1),
            (when(roomy, self.irregular(2)), 2 * padded),
            (self.irregular(2), -span),
        ]);
        self.extend(layout, index, stride);
        stride
    }

    fn extend(&mut self, layout: &mut Layout, index: Bounded, stride: i64) {
        let term = self.times(index, stride);
        layout.offsets.push(term.value);
        layout.low += term.low;
        layout.high += term.high;
    }

    fn buffer(
        &mut self,
        dtype: DType,
        layout: &Layout,
        contents: Want,
        agreement: Option<Agreement>,
    ) -> usize {
        let (low, high, width) = (layout.low.min(0), layout.high.max(0), dtype.bytes() as usize);
        let (seed, position) = (self.choose.below(SEEDS), self.buffers.len());
        let mut bytes = Vec::with_capacity((high - low + 1) as usize * width);
        for bits in sample(dtype, contents, seed, position).take((high - low + 1) as usize) {
            // Any non-zero byte is a true bool.
            let spread = if dtype == Bool && agreement.is_none() { seed.into() } else { 0 };
            bytes.extend(&(bits << (spread % 8u64)).to_le_bytes()[..width]);
        }
        let misalignment = match self.choose.chance(self.irregular(25)) {
            true => self.choose.pick(&[width, 8, 3 * width]) % 16,
            false => 0,
        };
        self.buffers.push(Buffer { dtype, bytes, origin: -low as usize, misalignment, agreement });
        position
    }

    /// Adds `offsets` to a new parameter that points to `buffer`.
    pub(super) fn pointers(&mut self, buffer: usize, offsets: &[Value], shape: &[u32]) -> Value {
        let base = self.base(buffer);
        self.offset_by(base, offsets, shape)
    }

    fn base(&mut self, buffer: usize) -> Value {
        let Buffer { dtype, agreement, .. } = self.buffers[buffer];
        let name = if agreement.is_some() { "out" } else { "in" };
        self.param(name, Type::scalar(Element::Pointer(dtype)), Arg::Pointer(buffer))
    }

    fn offset_by(&mut self, mut pointer: Value, offsets: &[Value], shape: &[u32]) -> Value {
        let wide = self.choose.among(&[(6, I32), (1, I64)]);
        let mut offsets: Vec<Value> =
            offsets.iter().rev().map(|&offset| self.b.cast(offset, wide)).collect();
        if self.choose.chance(50) {
            let sum = offsets.into_iter().reduce(|sum, offset| {
                let [sum, offset] = self.matched([sum, offset]);
                self.b.binary(BinaryOp::Add, sum, offset)
            });
            offsets = sum.into_iter().collect();
        }
        if self.choose.chance(self.irregular(4)) {
            // There and back, by an offset whose extension to 64 bits matters.
            let (dtype, distance) =
                self.choose.pick(&[(U8, 200), (I8, -96), (I16, -4000), (U32, 3i64 << 30)]);
            offsets
                .extend([self.number(dtype, distance as u64), self.number(I64, -distance as u64)]);
        }
        for offset in offsets {
            let [base, offset] = self.matched([pointer, offset]);
            pointer = self.b.add_ptr(base, offset);
        }
        self.b.broadcast(pointer, shape)
    }

    /// Broadcasts two values to one shape.
    fn matched(&mut self, pair: [Value; 2]) -> [Value; 2] {
        let [a, b] = pair.map(|x| self.b.ty(x).shape.clone());
        let length = |axis| *a.get(axis).max(b.get(axis)).expect("one of them has this axis");
        let shape: Shape = (0..a.len().max(b.len())).map(length).collect();
        pair.map(|x| self.b.broadcast(x, &shape))
    }

    fn mask(&mut self, shape: &[u32], bounds: &[Bound]) -> Value {
        let mut parts = Vec::new();
        for bound in bounds {
            let mut limit = self.exactly(bound.limit).value;
            if bound.travels {
                let travelled = self.times(self.iteration(), shape[bound.axis].into());
                limit = self.b.binary(BinaryOp::Sub, limit, travelled.value);
            }
            let index = self.along(bound.index, bound.axis, shape.len());
            let pair = [index, limit].map(|x| self.misdescribed(x, ANY_HINT, 5));
            let [index, limit] = self.matched(pair);
            parts.push(match (bound.upper, self.choose.chance(15)) {
                (true, false) => self.b.compare(Comparison::Lt, index, limit),
                (true, true) => self.b.compare(Comparison::Gt, limit, index),
                (false, false) => self.b.compare(Comparison::Ge, index, limit),
                (false, true) => self.b.compare(Comparison::Le, limit, index),
            });
        }
        if self.can_grow() && self.choose.chance(self.irregular(12)) {
            parts.push(self.shallow(2, |g| g.any(&Type::tile(Bool, shape))));
        }
        let mask = parts.into_iter().reduce(|mask, part| {
            let [mask, part] = self.matched([mask, part]);
            self.b.binary(BinaryOp::And, mask, part)
        });
        let mask = mask.unwrap_or_else(|| self.b.constant(Bool, 1));
        self.b.broadcast(mask, shape)
    }
}
