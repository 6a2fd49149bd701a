//! Random index arithmetic, drawn to sit near alignments, sign changes and overflows.

use fastrand::Rng;
use tilecall_ir::DType::*;
use tilecall_ir::{
    BinaryOp, Block, Builder, Comparison, DType, Element, Kernel, Op, Type, UnaryOp, Value, Values,
};

const INTEGERS: [DType; 9] = [I32, I32, I32, I32, I8, U8, U32, I64, U64];
const NUMBERS: [i64; 28] = {
    let (min, max) = (i32::MIN as i64, i32::MAX as i64);
    let big = 1 << 30;
    [
        0,
        1,
        1,
        2,
        3,
        4,
        4,
        7,
        8,
        15,
        16,
        16,
        31,
        32,
        48,
        112,
        125,
        250,
        -1,
        -4,
        -16,
        -17,
        -48,
        big - 16,
        big,
        max - 15,
        max - 2,
        min,
    ]
};

/// Fits any parameter of a generated kernel, once multiplied by 4 for a pointer.
pub fn number(random: &mut Rng) -> u64 {
    random.choice(NUMBERS).unwrap() as u64
}

/// A kernel that prints some of what it computes, and touches no memory.
pub fn kernel(random: &mut Rng) -> Kernel {
    let mut generator = Generator { random, b: Builder::new(Kernel::new("k")), pool: Vec::new() };
    for element in [I32.into(), I32.into(), I64.into(), Element::Pointer(F32)] {
        generator.pool.push(generator.b.kernel.add_param("x", Type::scalar(element), true));
    }
    generator.pool.push(generator.b.value(Op::ProgramId(0), &[], Type::scalar(I32)));
    generator.statements(14, 0);
    generator.b.kernel
}

struct Generator<'a> {
    random: &'a mut Rng,
    b: Builder,
    pool: Vec<Value>,
}

impl Generator<'_> {
    fn statements(&mut self, count: usize, depth: usize) {
        for _ in 0..count {
            let value = match self.random.usize(..16) {
                0..2 if depth < 3 => self.control(depth),
                0..6 => self.movement(),
                _ => self.arithmetic(),
            };
            self.pool.push(value);
            if self.random.usize(..3) == 0 {
                let bits = self.b.bitcast(value, self.b.ty(value).element.storage());
                self.b.inst(Op::Print { prefix: String::new(), hex: true }, &[bits], &[], &[]);
            }
        }
    }

    fn recent(&mut self) -> Value {
        let reach = self.random.choice([1, 2, 4, self.pool.len()]).unwrap();
        self.pool[self.pool.len() - 1 - self.random.usize(..reach)]
    }

    /// An earlier value, a constant or a range, converted to the type.
    fn operand(&mut self, dtype: DType, shape: &[u32]) -> Value {
        let fits = |ty: &Type| {
            let repeats = ty.shape.iter().zip(shape).all(|(from, to)| *from == 1 || from == to);
            ty.is_scalar() || (ty.rank() == shape.len() && repeats)
        };
        let x = match self.random.usize(..6) {
            0 | 1 => self.b.constant(dtype, number(self.random)),
            2 if !shape.is_empty() => {
                let (axis, mut along) = (self.random.usize(..shape.len()), vec![1; shape.len()]);
                along[axis] = shape[axis];
                let start =
                    if self.random.usize(..2) == 0 { 0 } else { number(self.random) as i32 };
                let range = self.b.arange(start.min(i32::MAX - 63), shape[axis]);
                self.b.reshape(range, &along)
            }
            _ => {
                let fitting: Vec<_> = self.pool.iter().filter(|&&x| fits(self.b.ty(x))).collect();
                *self.random.choice(fitting).unwrap()
            }
        };
        let x = self.b.bitcast(x, self.b.ty(x).element.storage());
        let x = self.b.broadcast(x, shape);
        self.b.cast(x, dtype)
    }

    fn condition(&mut self, x: Value) -> Value {
        use Comparison::*;
        let ty = self.b.ty(x).clone();
        let x = self.b.bitcast(x, ty.element.storage());
        let (a, b) = self.pair(x);
        self.b.compare(self.random.choice([Eq, Ne, Lt, Le, Gt, Ge]).unwrap(), a, b)
    }

    fn pair(&mut self, x: Value) -> (Value, Value) {
        let ty = self.b.ty(x).clone();
        let y = self.operand(ty.element.storage(), &ty.shape);
        if self.random.usize(..4) == 0 { (y, x) } else { (x, y) }
    }

    fn arithmetic(&mut self) -> Value {
        use BinaryOp::*;
        let x = self.recent();
        let ty = self.b.ty(x).clone();
        let dtype = self.random.choice(INTEGERS).unwrap();
        match (ty.element, self.random.usize(..12)) {
            (Element::Pointer(_), _) => {
                let offset = self.operand(dtype, &ty.shape);
                self.b.add_ptr(x, offset)
            }
            (Element::Number(Bool), 0..6) => {
                let (a, b) = self.pair(x);
                self.b.binary(self.random.choice([And, Or, Xor]).unwrap(), a, b)
            }
            (Element::Number(Bool), 6..10) => {
                let [a, b] = [(); 2].map(|()| self.operand(dtype, &ty.shape));
                self.b.select(x, a, b)
            }
            (Element::Number(Bool), _) | (_, 0) => self.b.cast(x, dtype),
            (_, 1 | 2) => self.condition(x),
            (_, 3) => {
                let base = self.b.broadcast(self.b.kernel.params()[3].value, &ty.shape);
                self.b.add_ptr(base, x)
            }
            (Element::Number(own), 4) if self.random.usize(..2) == 0 => {
                let signed = own.is_signed() && self.random.usize(..2) == 0;
                self.b.unary(if signed { UnaryOp::Abs } else { UnaryOp::Not }, x)
            }
            _ => {
                let ops =
                    [Add, Add, Add, Sub, Mul, Mul, Div, Rem, And, Or, Xor, Shl, Shr, Min, Max];
                let (a, b) = self.pair(x);
                self.b.binary(self.random.choice(ops).unwrap(), a, b)
            }
        }
    }

    fn movement(&mut self) -> Value {
        let x = self.recent();
        let mut ty = self.b.ty(x).clone();
        if ty.is_scalar() {
            let shapes: [&[u32]; _] = [&[32], &[8], &[4, 16], &[8, 1], &[2, 2, 4]];
            let shape = self.random.choice(shapes).unwrap();
            let (range, splat) = (self.operand(I32, shape), self.b.broadcast(x, shape));
            return match ty.element {
                Element::Pointer(_) => self.b.add_ptr(splat, range),
                Element::Number(Bool) => splat,
                Element::Number(dtype) => {
                    let range = self.b.cast(range, dtype);
                    self.b.binary(BinaryOp::Add, splat, range)
                }
            };
        }
        let axis = self.random.usize(..ty.rank());
        let (length, size) = (ty.shape[axis], ty.size() as u32);
        match self.random.usize(..6) {
            0 => {
                let mut order: Vec<u8> = (0..ty.rank() as u8).collect();
                order.swap(0, axis);
                self.b.permute(x, &order)
            }
            1 => {
                let part = 1 << self.random.usize(..length.ilog2() as usize + 1);
                let start = part * self.random.usize(..(length / part) as usize) as u32;
                ty.shape[axis] = part;
                self.b.value(Op::Slice { axis: axis as u8, start }, &[x], ty)
            }
            2 if size <= 32 => {
                let (a, b) = if ty.element.number().is_some() { self.pair(x) } else { (x, x) };
                ty.shape[axis] *= 2;
                self.b.value(Op::Concat { axis: axis as u8 }, &[a, b], ty)
            }
            3 => {
                let index = self.operand(I32, &ty.shape);
                self.b.value(Op::Gather { axis: axis as u8 }, &[x, index], ty)
            }
            _ if length == 1 && size <= 16 => {
                ty.shape[axis] = 4;
                self.b.broadcast(x, &ty.shape)
            }
            _ => {
                let rows = 1 << self.random.usize(..size.ilog2() as usize + 1);
                self.b.reshape(x, &[rows, size / rows])
            }
        }
    }

    /// A block that passes on `carried`, or its own parameters, changed at random.
    fn block(&mut self, params: &[Type], carried: &[Value], depth: usize) -> Block {
        let (block, mark) = (self.b.kernel.add_block(), self.pool.len());
        let outer = std::mem::replace(&mut self.b.block, block);
        let params: Values =
            params.iter().map(|ty| self.b.kernel.add_block_param(block, ty.clone())).collect();
        let carried = if params.is_empty() { carried } else { &params[1..] };
        self.pool.extend(params.iter().chain(carried));
        self.statements(3, depth + 1);
        self.b.kernel[block].yields = carried.iter().map(|&x| self.successor(x)).collect();
        self.pool.truncate(mark);
        self.b.block = outer;
        block
    }

    fn successor(&mut self, x: Value) -> Value {
        let ty = self.b.ty(x).clone();
        let alike: Vec<Value> =
            self.pool.iter().copied().filter(|&y| *self.b.ty(y) == ty).collect();
        let x = self.random.choice([x, x, alike[alike.len() - 1], alike[0]]).unwrap();
        let dtype = ty.element.number().unwrap_or(self.random.choice(INTEGERS).unwrap());
        if dtype == Bool || self.random.usize(..4) == 0 {
            return x;
        }
        let step = self.operand(dtype, &[]);
        let step = self.b.broadcast(step, &ty.shape);
        match ty.element {
            Element::Pointer(_) => self.b.add_ptr(x, step),
            _ => {
                self.b.binary(self.random.choice([BinaryOp::Add, BinaryOp::Sub]).unwrap(), x, step)
            }
        }
    }

    fn control(&mut self, depth: usize) -> Value {
        let carried = [self.recent(), self.recent()];
        let types = carried.map(|x| self.b.ty(x).clone());
        let scalar = self.operand(I32, &[]);
        let params = [&[Type::scalar(I32)], &types[..]].concat();
        let results = match self.random.usize(..5) {
            0 | 1 => {
                let condition = self.condition(scalar);
                let arms = [(); 2].map(|()| self.block(&[], &carried, depth));
                self.b.inst(Op::If, &[condition], &arms, &types)
            }
            2 => {
                let [zero, one, limit] = [0, 1, 3].map(|bits| self.b.constant(I32, bits));
                let test = self.b.nested(&params, |b, params| {
                    Values::from_slice(&[b.compare(Comparison::Lt, params[0], limit)])
                });
                let body = self.block(&params, &carried, depth);
                let outer = std::mem::replace(&mut self.b.block, body);
                let next = self.b.binary(BinaryOp::Add, self.b.kernel[body].params[0], one);
                self.b.kernel[body].yields.insert(0, next);
                self.b.block = outer;
                self.b.inst(Op::While, &[zero, carried[0], carried[1]], &[test, body], &params)
            }
            _ => {
                // At most three steps, of any size and sign.
                let step = self.operand(I32, &[]);
                let trips = self.b.constant(I32, self.random.usize(..4) as u64);
                let distance = self.b.binary(BinaryOp::Mul, step, trips);
                let end = self.b.binary(BinaryOp::Add, scalar, distance);
                let body = self.block(&params, &carried, depth);
                let args = [scalar, end, step, carried[0], carried[1]];
                self.b.inst(Op::For { num_stages: None }, &args, &[body], &types)
            }
        };
        self.pool.extend(&results);
        self.random.choice(results).unwrap()
    }
}
