//! Operations on whole tiles that derivatives need, made of the IR's own.

use tilecall_ir::{BinaryOp, Comparison, DType, DotPrecision, Op, Shape, Type, Value, Values};

use crate::draft::{Draft, wide};

pub(crate) fn with_length(shape: &[u32], axis: usize, length: u32) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[axis] = length;
    shape
}

impl Draft {
    /// Each element's position along an axis.
    pub fn positions(&mut self, shape: &[u32], axis: usize) -> Value {
        let range = self.arange(0, shape[axis]);
        let line = self.reshape(range, &with_length(&vec![1; shape.len()], axis, shape[axis]));
        self.broadcast(line, shape)
    }

    /// Pointers to tile number `slot`, an `i64`, of a buffer of tiles that lie end to end.
    pub fn tile_pointers(&mut self, base: Value, slot: Value, shape: &[u32]) -> Value {
        self.part_pointers(base, slot, shape, shape)
    }

    /// The same for only the first corner of the tile, which has the shape `part`.
    pub fn part_pointers(
        &mut self,
        base: Value,
        slot: Value,
        whole: &[u32],
        part: &[u32],
    ) -> Value {
        let mut stride: i64 = whole.iter().map(|&length| i64::from(length)).product();
        let offset = self.with(BinaryOp::Mul, slot, stride);
        let first = self.add_ptr(base, offset);
        let mut pointers = self.broadcast(first, part);
        for (axis, &length) in whole.iter().enumerate() {
            stride /= i64::from(length);
            let positions = self.positions(part, axis);
            let offsets = self.with(BinaryOp::Mul, positions, stride);
            pointers = self.add_ptr(pointers, offsets);
        }
        pointers
    }

    /// A reduction or a scan. `combine` gets the earlier scalars and then the later ones.
    pub fn combine(
        &mut self,
        op: Op,
        tiles: &[Value],
        combine: impl FnOnce(&mut Self, &[Value], &[Value]) -> Values,
    ) -> Values {
        let mut types = self.types(tiles);
        let scalars = Vec::from_iter(types.iter().chain(&types).map(|ty| ty.with_shape(&[])));
        let open = self.open(&scalars);
        let (earlier, later) = open.params.split_at(tiles.len());
        let yields = combine(self, earlier, later);
        let block = self.close(open, &yields);
        if let Op::Reduce { axis } = op {
            for ty in &mut types {
                ty.shape.remove(axis.into());
            }
        }
        self.inst(op, tiles, &[block], &types)
    }

    /// A reduction or a scan that adds.
    pub fn sums(&mut self, op: Op, x: Value) -> Value {
        self.combine(op, &[x], |out, a, b| [out.add(a[0], b[0])][..].into())[0]
    }

    pub fn sum(&mut self, x: Value, axis: usize) -> Value {
        self.sums(Op::Reduce { axis: axis as u8 }, x)
    }

    /// The transpose of a broadcast from `shape`.
    pub fn sum_to(&mut self, mut x: Value, shape: &[u32]) -> Value {
        for (axis, &length) in self.shape(x).iter().enumerate().rev() {
            if length > 1 && shape.get(axis).is_none_or(|&kept| kept == 1) {
                x = self.sum(x, axis);
            }
        }
        self.reshape(x, shape)
    }

    /// Repeats the result of a reduction along the axis that it lost.
    pub fn spread(&mut self, x: Value, shape: &[u32], axis: usize) -> Value {
        let kept = self.reshape(x, &with_length(shape, axis, 1));
        self.broadcast(kept, shape)
    }

    /// Which elements equal their line's maximum or minimum, and for each line one over their count.
    pub fn ties(&mut self, x: Value, extreme: Value, axis: usize) -> (Value, Value) {
        let (x, extreme, shape) = (self.widen(x), self.widen(extreme), self.shape(x));
        let extremes = self.spread(extreme, &shape, axis);
        let is_extreme = self.compare(Comparison::Eq, x, extremes);
        let dtype = self.dtype(x);
        let ones = self.cast(is_extreme, dtype);
        let count = self.sum(ones, axis);
        let one = self.float_like(extreme, 1.0);
        let count = self.binary(BinaryOp::Max, count, one);
        (is_extreme, self.binary(BinaryOp::Div, one, count))
    }

    pub fn slice(&mut self, x: Value, axis: usize, start: u32, length: u32) -> Value {
        let ty = self.ty(x).with_shape(&with_length(&self.shape(x), axis, length));
        self.value(Op::Slice { axis: axis as u8, start }, &[x], ty)
    }

    /// The transpose of a slice: `part` at `start`, among zeros.
    pub fn pad(&mut self, mut part: Value, axis: usize, start: u32, length: u32) -> Value {
        while self.shape(part)[axis] < length {
            let (shape, zeros) = (self.shape(part), self.zeros_like(part));
            let halves = if start & shape[axis] == 0 { [part, zeros] } else { [zeros, part] };
            let ty = self.ty(part).with_shape(&with_length(&shape, axis, 2 * shape[axis]));
            part = self.value(Op::Concat { axis: axis as u8 }, &halves, ty);
        }
        part
    }

    pub fn gather(&mut self, source: Value, index: Value, axis: usize) -> Value {
        let ty = self.ty(source).with_shape(&self.shape(index));
        self.value(Op::Gather { axis: axis as u8 }, &[source, index], ty)
    }

    pub fn scatter(&mut self, target: Value, index: Value, values: Value, axis: usize) -> Value {
        let ty = self.ty(target).clone();
        self.value(Op::Scatter { axis: axis as u8 }, &[target, index, values], ty)
    }

    /// Each element's neighbour at this distance along an axis. The ends wrap round.
    pub fn neighbours(&mut self, x: Value, axis: usize, distance: i64) -> Value {
        let shape = self.shape(x);
        let positions = self.positions(&shape, axis);
        let moved = self.with(BinaryOp::Add, positions, distance);
        let index = self.with(BinaryOp::And, moved, i64::from(shape[axis]) - 1);
        self.gather(x, index, axis)
    }

    pub fn swap_axes(&mut self, x: Value, a: usize, b: usize) -> Value {
        let mut order = Vec::from_iter(0..self.ty(x).rank() as u8);
        order.swap(a, b);
        if a == b { x } else { self.permute(x, &order) }
    }

    pub fn transpose(&mut self, x: Value) -> Value {
        let last = self.ty(x).rank() - 1;
        self.swap_axes(x, last - 1, last)
    }

    /// Where each element of the stably sorted lines comes from. The keys are `u32`.
    fn stable_order(&mut self, keys: Value) -> Value {
        let shape = self.shape(keys);
        let positions = self.positions(&shape, shape.len() - 1);
        let [keys, positions] = [keys, positions].map(|it| self.cast(it, DType::I64));
        let high = self.with(BinaryOp::Shl, keys, 31);
        let packed = self.binary(BinaryOp::Or, high, positions);
        let ty = self.ty(packed).clone();
        let sorted = self.value(Op::Sort { descending: false }, &[packed], ty);
        let positions = self.with(BinaryOp::And, sorted, i32::MAX.into());
        self.cast(positions, DType::I32)
    }

    /// Where each element of a sort of floats comes from. Ties keep their order.
    pub fn sort_order(&mut self, x: Value, descending: bool) -> Value {
        let x = self.widen(x);
        let (width, last) = (self.dtype(x).bits(), self.ty(x).rank() - 1);
        let bits = self.bitcast(x, if width == 64 { DType::I64 } else { DType::I32 });
        // Flipping the sign bit, and the other bits of a negative number, orders floats as unsigned.
        let signs = self.with(BinaryOp::Shr, bits, i64::from(width) - 1);
        let flips = self.with(BinaryOp::Or, signs, 1 << (width - 1));
        let keys = self.binary(BinaryOp::Xor, bits, flips);
        let is_nan = self.compare(Comparison::Ne, x, x);
        let highest = self.integer_like(keys, -1);
        let keys = self.select(is_nan, highest, keys);
        let keys = self.with(BinaryOp::Xor, keys, if descending { -1 } else { 0 });
        let low = self.cast(keys, DType::U32);
        let order = self.stable_order(low);
        if width == 32 {
            return order;
        }
        let high = self.with(BinaryOp::Shr, keys, 32);
        let high = self.cast(high, DType::U32);
        let high = self.gather(high, order, last);
        let second = self.stable_order(high);
        self.gather(order, second, last)
    }

    /// The transpose of a gather: zeros of this length along `axis`, with each value added at its
    /// index. A sort brings equal indices together, and the last of each run brings the run's sum.
    pub fn scatter_add(&mut self, index: Value, values: Value, axis: usize, length: u32) -> Value {
        let index = self.with(BinaryOp::And, index, i64::from(length) - 1);
        let shape = self.shape(index);
        if shape[axis] == 1 {
            let shape = with_length(&shape, axis, length);
            let [index, values] = [index, values].map(|it| self.broadcast(it, &shape));
            let positions = self.positions(&shape, axis);
            let is_chosen = self.compare(Comparison::Eq, index, positions);
            return self.only_where(is_chosen, values);
        }
        let last = shape.len() - 1;
        let [index, values] = [index, values].map(|it| self.swap_axes(it, axis, last));
        let (shape, keys) = (self.shape(index), self.cast(index, DType::U32));
        let order = self.stable_order(keys);
        let [index, values] = [index, values].map(|it| self.gather(it, order, last));
        let scan = Op::Scan { axis: last as u8, reverse: false };
        let sums = self.combine(scan, &[index, values], |out, a, b| {
            let (is_one_run, sum) = (out.compare(Comparison::Eq, a[0], b[0]), out.add(a[1], b[1]));
            [b[0], out.select(is_one_run, sum, b[1])][..].into()
        })[1];

        let (next, positions) = (self.neighbours(index, last, 1), self.positions(&shape, last));
        let changes = self.compare(Comparison::Ne, index, next);
        let is_last = self.is(Comparison::Eq, positions, i64::from(shape[last]) - 1);
        let ends_run = self.binary(BinaryOp::Or, changes, is_last);
        let spare = self.integer_like(index, length.into());
        let places = self.select(ends_run, index, spare);
        let zeros = self.zeros(&self.ty(sums).with_shape(&with_length(&shape, last, 2 * length)));
        let doubled = self.scatter(zeros, places, sums, last);
        let result = self.slice(doubled, last, 0, length);
        self.swap_axes(result, axis, last)
    }

    /// `sum + a @ b` for a derivative of a dot whose operands are of `dtype`. As in a kernel that is
    /// written by hand, the factors are rounded to that type, and the sum is wide.
    pub fn product(
        &mut self,
        [a, b]: [Value; 2],
        sum: Option<Value>,
        dtype: DType,
        precision: DotPrecision,
    ) -> Value {
        let (dtype, precision) = match dtype.is_fp8() {
            true => (DType::BF16, DotPrecision::Ieee),
            false => (dtype, precision),
        };
        let [a, b] = [a, b].map(|it| self.convert(it, dtype));
        let last = self.ty(a).rank() - 1;
        let ty = Type::tile(wide(dtype), &with_length(&self.shape(a), last, self.shape(b)[last]));
        let sum = sum.unwrap_or_else(|| self.zeros(&ty));
        self.value(Op::Dot(precision), &[a, b, sum], ty)
    }
}
