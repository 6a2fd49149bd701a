//! Operations that move or count elements.

use tilecall_ir::{BinaryOp, DType, Hint, Op, Shape, Type, Value};

use super::{Generator, Want, when, with_length};

impl Generator {
    pub(super) fn axis(&mut self, ty: &Type) -> usize {
        ty.rank() - 1 - self.choose.below(ty.rank() as u32) as usize
    }

    fn long_axis(&mut self, ty: &Type) -> usize {
        self.choose
            .weighted(&ty.shape.iter().map(|&length| when(length > 1, 1)).collect::<Vec<_>>())
    }

    /// Lays a list along one axis of a tile whose other axes have length 1.
    pub(super) fn along(&mut self, list: Value, axis: usize, rank: usize) -> Value {
        let mut shape = Shape::from_elem(1, rank);
        shape[axis] = self.b.ty(list).size() as u32;
        self.b.reshape(list, &shape)
    }

    /// A permutation of `0..rank`.
    pub(super) fn order(&mut self, rank: usize) -> Vec<u8> {
        let mut left: Vec<u8> = (0..rank as u8).collect();
        (1..=rank as u32)
            .rev()
            .map(|count| left.remove(self.choose.below(count) as usize))
            .collect()
    }

    pub(super) fn broadcast(&mut self, ty: &Type, want: Want) -> Value {
        let mut source = with_length(ty, self.long_axis(ty), 1);
        for length in &mut source.shape {
            *length = if self.choose.chance(15) { 1 } else { *length };
        }
        let mut squeezed = source.clone();
        if self.choose.chance(70) {
            squeezed.shape.retain(|length| *length > 1);
        }
        let mut x = self.value(&squeezed, want);
        if !squeezed.is_scalar() {
            x = self.b.reshape(x, &source.shape);
        }
        x = self.b.broadcast(x, &ty.shape);
        if !ty.element.storage().is_int() || !self.choose.chance(15) {
            return x;
        }
        let runs = ty.shape.iter().zip(&source.shape).map(|(to, from)| to / from);
        self.b.value(Op::Hint(Hint::Constant, runs.collect()), &[x], ty.clone())
    }

    /// Another shape with `size` elements.
    pub(super) fn refolded(&mut self, size: usize) -> Shape {
        let (mut shape, mut left) = (Shape::new(), size.ilog2());
        for _ in 0..self.choose.weighted(&[3, 4, 2]) {
            let bits = self.choose.below(left + 1);
            shape.push(1 << bits);
            left -= bits;
        }
        if size > 1 || self.choose.chance(50) {
            shape.push(1 << left);
        }
        shape
    }

    pub(super) fn reshape(&mut self, ty: &Type, want: Want) -> Value {
        let source = ty.with_shape(&self.refolded(ty.size()));
        let x = self.value(&source, want);
        self.b.reshape(x, &ty.shape)
    }

    pub(super) fn permute(&mut self, ty: &Type, want: Want) -> Value {
        let mut order = self.order(ty.rank());
        if order.is_sorted() {
            order.reverse();
        }
        let mut source = ty.clone();
        for (&from, &length) in order.iter().zip(&ty.shape) {
            source.shape[usize::from(from)] = length;
        }
        let x = self.value(&source, want);
        self.b.permute(x, &order)
    }

    pub(super) fn slice(&mut self, ty: &Type, want: Want) -> Value {
        let (axis, parts) = (self.axis(ty), self.length(ty.size() as u32).clamp(2, 16));
        let start = ty.shape[axis] * self.choose.below(parts);
        let x = self.value(&with_length(ty, axis, ty.shape[axis] * parts), want);
        self.b.value(Op::Slice { axis: axis as u8, start }, &[x], ty.clone())
    }

    pub(super) fn concat(&mut self, ty: &Type, want: Want) -> Value {
        let axis = self.long_axis(ty);
        let half = with_length(ty, axis, ty.shape[axis] / 2);
        let halves = [(); 2].map(|()| self.value(&half, want));
        self.b.value(Op::Concat { axis: axis as u8 }, &halves, ty.clone())
    }

    pub(super) fn gather(&mut self, ty: &Type, want: Want) -> Value {
        let axis = self.axis(ty);
        let other_length = self.length(ty.size() as u32 / ty.shape[axis]);
        let length = if self.choose.chance(50) { other_length } else { ty.shape[axis] };
        let args = [
            self.value(&with_length(ty, axis, length), want),
            self.any(&ty.with_element(DType::I32)),
        ];
        self.b.value(Op::Gather { axis: axis as u8 }, &args, ty.clone())
    }

    /// The indices of each line are `position * odd + start`, which never collide.
    pub(super) fn scatter(&mut self, ty: &Type, want: Want) -> Value {
        let axis = self.axis(ty);
        let count = 1 << self.choose.below(ty.shape[axis].ilog2() + 1);
        let part = with_length(ty, axis, count);
        let (target, values) = (self.value(ty, want), self.value(&part, want));
        let positions = self.b.arange(0, count);
        let odd = self.choose.pick(&[1, -1, 3, 37i64]);
        let odd = self.same(positions, odd as u64);
        let steps = self.b.binary(BinaryOp::Mul, positions, odd);
        let steps = self.along(steps, axis, ty.rank());
        let starts = self.any(&with_length(ty, axis, 1).with_element(DType::I32));
        let [steps, starts] = [steps, starts].map(|x| self.b.broadcast(x, &part.shape));
        let index = self.b.binary(BinaryOp::Add, steps, starts);
        self.b.value(Op::Scatter { axis: axis as u8 }, &[target, index, values], ty.clone())
    }

    pub(super) fn sort(&mut self, ty: &Type, want: Want) -> Value {
        let (descending, x) = (self.choose.chance(50), self.value(ty, want));
        self.b.value(Op::Sort { descending }, &[x], ty.clone())
    }

    pub(super) fn histogram(&mut self, ty: &Type, _: Want) -> Value {
        let list = ty.with_shape(&[self.length(1)]);
        let mut values = self.any(&list);
        if self.choose.chance(70) {
            values = self.wrap(values, ty.shape[0] + 1);
        }
        let mask = match self.choose.chance(50) {
            true => self.any(&list.with_element(DType::Bool)),
            false => self.b.full(DType::Bool, 1, &list.shape),
        };
        self.b.value(Op::Histogram, &[values, mask], ty.clone())
    }
}
