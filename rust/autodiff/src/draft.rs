//! A kernel that is being derived.
//!
//! A draft starts as a clone of its source with an empty body. So the source's parameters and
//! locations mean the same in both, and [`Draft::finish`] drops whatever has come to be unused.

use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashMap;
use tilecall_ir::{
    AtomicOp, BinaryOp, Block, Builder, Comparison, DType, Element, Inst, Kernel, MemoryHints,
    MemoryOrder, MemoryScope, Op, Shape, Type, UnaryOp, Value, Values,
};
use tilecall_passes::remove_dead;

use crate::launch::{Arg, Launch, Subject};
use crate::plan::{Plan, Step, StepArg};
use crate::rewrite::{Copier, Rewrite};
use crate::structure::{Structure, is_move};

#[derive(Clone)]
pub(crate) struct Draft {
    builder: Builder,
    /// One for each parameter.
    pub args: Vec<StepArg>,
}

/// A block that is being filled.
pub(crate) struct Open {
    pub params: Values,
    block: Block,
    outer: Block,
}

impl Deref for Draft {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

/// The type in which the derivatives of a float are computed and summed.
pub(crate) fn wide(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

pub(crate) fn wide_type(ty: &Type) -> Type {
    ty.with_element(wide(ty.element.storage()))
}

impl Draft {
    /// Appends to the end of a kernel.
    pub fn new(kernel: Kernel, args: Vec<StepArg>) -> Self {
        Self { builder: Builder::new(kernel), args }
    }

    /// An empty kernel with the parameters of another.
    pub fn emptied(kernel: &Kernel, args: Vec<StepArg>) -> Self {
        let mut draft = Self::new(kernel.clone(), args);
        draft.kernel[Kernel::BODY].insts.clear();
        draft
    }

    /// An empty kernel that takes the launch's arguments.
    pub fn of(subject: &Subject) -> Self {
        let args = subject.launch.args.iter().enumerate().map(|(position, arg)| match *arg {
            Arg::Number(_) => StepArg::Number(position),
            Arg::Array(array) => StepArg::Buffer(array),
        });
        Self::emptied(&subject.kernel, args.collect())
    }

    pub fn into_kernel(self) -> Kernel {
        self.builder.kernel
    }

    /// The step that runs the draft, without its dead code and its unused parameters.
    pub fn finish(self, name: String, grid: Option<[u32; 3]>) -> Step {
        let source = remove_dead(&self.builder.kernel);
        let structure = Structure::new(&source);
        let mut kernel = Kernel::new(name);
        for location in source.locations() {
            kernel.add_location(location.clone());
        }
        let mut copier = Copier::new(&source, Self::new(kernel, Vec::new()));
        let params = source.params().iter().zip(self.args);
        for (param, arg) in params.filter(|(param, _)| structure.uses(param.value) > 0) {
            let ty = source.ty(param.value).clone();
            let new = copier.out.kernel.add_param(&param.name, ty, param.specialize);
            copier.out.args.push(arg);
            copier.bind(param.value, new);
        }
        copier.inline(Kernel::BODY);
        Step {
            kernel: copier.out.builder.kernel,
            grid,
            args: copier.out.args,
            has_own_tiles: false,
        }
    }

    /// The parameter that points to a buffer.
    pub fn pointer_to(&mut self, plan: &Plan, buffer: usize) -> Value {
        let it = &plan.buffers[buffer];
        self.param(&it.name, Element::Pointer(it.dtype), StepArg::Buffer(buffer))
    }

    /// How many elements an array has, as an `i64`.
    pub fn elements(&mut self, launch: &Launch, array: usize) -> Value {
        let name = format!("{}.elements", launch.arrays[array].name);
        self.param(&name, Element::Number(DType::I64), StepArg::Elements(array))
    }

    fn param(&mut self, name: &str, element: Element, arg: StepArg) -> Value {
        if let Some(position) = self.args.iter().position(|&it| it == arg) {
            return self.kernel.params()[position].value;
        }
        self.args.push(arg);
        self.kernel.add_param(name, Type::scalar(element), true)
    }

    pub fn open(&mut self, params: &[Type]) -> Open {
        let block = self.kernel.add_block();
        let params = params.iter().map(|ty| self.kernel.add_block_param(block, ty.clone()));
        Open { params: params.collect(), block, outer: std::mem::replace(&mut self.block, block) }
    }

    pub fn close(&mut self, open: Open, yields: &[Value]) -> Block {
        self.kernel[open.block].yields = yields.into();
        self.block = open.outer;
        open.block
    }

    /// Opens the body of a `for` loop. Its first parameter is the index.
    pub fn open_for(&mut self, bounds: [Value; 3], inits: &[Value]) -> Open {
        let types = self.types(&[&bounds[..1], inits].concat());
        self.open(&types)
    }

    pub fn close_for(
        &mut self,
        open: Open,
        bounds: [Value; 3],
        inits: &[Value],
        yields: &[Value],
    ) -> Values {
        let (body, types) = (self.close(open, yields), self.types(inits));
        self.inst(Op::For { num_stages: None }, &[&bounds, inits].concat(), &[body], &types)
    }

    pub fn last_inst(&self) -> Inst {
        *self.kernel[self.block].insts.last().expect("one was emitted")
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).element.storage()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.ty(value).shape.clone()
    }

    pub fn zeros(&mut self, ty: &Type) -> Value {
        self.full(ty.element.storage(), 0, &ty.shape)
    }

    pub fn zeros_like(&mut self, like: Value) -> Value {
        self.integer_like(like, 0)
    }

    pub fn integer_like(&mut self, like: Value, number: i64) -> Value {
        let (dtype, shape) = (self.dtype(like), self.shape(like));
        self.full(dtype, number as u64, &shape)
    }

    /// `ty` is of `f32` or `f64`.
    pub fn float(&mut self, ty: &Type, number: f64) -> Value {
        match ty.element.storage() {
            DType::F64 => self.full(DType::F64, number.to_bits(), &ty.shape),
            _ => self.full(DType::F32, (number as f32).to_bits().into(), &ty.shape),
        }
    }

    pub fn float_like(&mut self, like: Value, number: f64) -> Value {
        self.float(&self.ty(like).clone(), number)
    }

    /// A cast that undoes an exact widening, so that a load of halves can feed a dot directly.
    pub fn convert(&mut self, x: Value, to: DType) -> Value {
        if let Some(inst) = self.kernel.producer(x)
            && let (Op::Cast(_), &[narrow]) = (&inst.op, &inst.args[..])
            && self.dtype(narrow) == to
            && to.is_float()
            && self.dtype(x) == wide(to)
        {
            return narrow;
        }
        self.cast(x, to)
    }

    pub fn widen(&mut self, x: Value) -> Value {
        let dtype = wide(self.dtype(x));
        self.cast(x, dtype)
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Add, a, b)
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// The sum of what may be absent, and so zero.
    pub fn add_some(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        match (a, b) {
            (Some(a), Some(b)) => Some(self.add(a, b)),
            _ => a.or(b),
        }
    }

    /// Combines integers with a constant.
    pub fn with(&mut self, op: BinaryOp, x: Value, number: i64) -> Value {
        let constant = self.integer_like(x, number);
        self.binary(op, x, constant)
    }

    /// Compares integers with a constant, or any numbers with zero.
    pub fn is(&mut self, comparison: Comparison, x: Value, number: i64) -> Value {
        let constant = self.integer_like(x, number);
        self.compare(comparison, x, constant)
    }

    pub fn is_finite(&mut self, x: Value) -> Value {
        let x = self.widen(x);
        let magnitude = self.unary(UnaryOp::Abs, x);
        let infinity = self.float_like(x, f64::INFINITY);
        self.compare(Comparison::Lt, magnitude, infinity)
    }

    /// `x` where the condition holds, and zero elsewhere.
    pub fn only_where(&mut self, condition: Value, x: Value) -> Value {
        let zeros = self.zeros_like(x);
        self.select(condition, x, zeros)
    }

    pub fn except_where(&mut self, condition: Value, x: Value) -> Value {
        let zeros = self.zeros_like(x);
        self.select(condition, zeros, x)
    }

    /// A product in which zero outweighs infinity and NaN, as a lane that is masked off needs.
    pub fn mul_absorbing(&mut self, a: Value, b: Value) -> Value {
        let [a_is_zero, b_is_zero] = [a, b].map(|it| self.is(Comparison::Eq, it, 0));
        let has_zero = self.binary(BinaryOp::Or, a_is_zero, b_is_zero);
        self.mul_unless(has_zero, a, b)
    }

    /// Only a NaN is replaced: a product that is zero anyway may have a derivative of its own.
    pub fn mul_unless(&mut self, has_zero: Value, a: Value, b: Value) -> Value {
        let product = self.mul(a, b);
        let is_nan = self.compare(Comparison::Ne, product, product);
        let is_absorbed = self.binary(BinaryOp::And, has_zero, is_nan);
        self.except_where(is_absorbed, product)
    }

    /// Zero where it is masked off.
    pub fn load(&mut self, pointer: Value, mask: Value) -> Value {
        let dtype = self.ty(pointer).element.pointee().expect("a pointer");
        let ty = self.ty(pointer).with_element(dtype);
        let other = self.zeros(&ty);
        self.value(Op::Load(MemoryHints::default()), &[pointer, mask, other], ty)
    }

    /// Converts the value to what the pointer points to.
    pub fn store(&mut self, pointer: Value, value: Value, mask: Value) {
        let dtype = self.ty(pointer).element.pointee().expect("a pointer");
        let value = self.convert(value, dtype);
        self.inst(Op::Store(MemoryHints::default()), &[pointer, value, mask], &[], &[]);
    }

    pub fn atomic(&mut self, op: AtomicOp, pointer: Value, value: Value, mask: Value) -> Value {
        let op = Op::Atomic { op, order: MemoryOrder::Relaxed, scope: MemoryScope::Device };
        let ty = self.ty(value).clone();
        self.value(op, &[pointer, value, mask], ty)
    }

    pub fn all_lanes(&mut self, like: Value) -> Value {
        let shape = self.shape(like);
        self.full(DType::Bool, 1, &shape)
    }

    /// How many elements `pointer` lies past the scalar `base`, as an `i64`.
    pub fn distance(&mut self, pointer: Value, base: Value) -> Value {
        let bytes = self.ty(base).element.pointee().expect("a pointer").bytes();
        let shape = self.shape(pointer);
        let base = self.broadcast(base, &shape);
        let [address, start] = [pointer, base].map(|it| self.bitcast(it, DType::I64));
        let distance = self.binary(BinaryOp::Sub, address, start);
        self.with(BinaryOp::Shr, distance, bytes.ilog2().into())
    }

    /// As [`Self::distance`], but from the pointer's own offsets where it can, which is cheaper.
    pub fn offset(&mut self, pointer: Value, base: Value) -> Value {
        let ty = self.ty(pointer).with_element(DType::I64);
        match self.kernel.producer(pointer).cloned() {
            None if pointer == base => self.zeros(&ty),
            Some(inst) if inst.op == Op::AddPtr => {
                let before = self.offset(inst.offset().pointer, base);
                let step = self.cast(inst.offset().offset, DType::I64);
                self.add(before, step)
            }
            Some(inst) if is_move(&inst) => {
                let offsets = self.offset(inst.operand(), base);
                self.value(inst.op, &[offsets], ty)
            }
            _ => self.distance(pointer, base),
        }
    }

    /// The pointer that is to `new` as `pointer` is to `base`. It repeats the pointer's own
    /// arithmetic where it can, since the back ends learn from that which lanes are adjacent.
    pub fn rebase(&mut self, pointer: Value, base: Value, new: Value) -> Value {
        let (mut root, mut chain) = (pointer, Vec::new());
        while let Some(inst) = self.kernel.producer(root) {
            match inst.op {
                Op::AddPtr | Op::Broadcast | Op::Reshape | Op::Permute(_) => {
                    chain.push(inst.clone())
                }
                Op::Hint(..) => {}
                _ => break,
            }
            root = inst.args[0];
        }
        let mut moved = new;
        if root != base {
            let (distance, shape) = (self.distance(root, base), self.shape(root));
            let start = self.broadcast(new, &shape);
            moved = self.add_ptr(start, distance);
        }
        for mut inst in chain.into_iter().rev() {
            let ty = self.ty(inst.result()).with_element(self.ty(new).element);
            inst.args[0] = moved;
            moved = self.value(inst.op, &inst.args, ty);
        }
        moved
    }

    /// This program's position in the grid, with axis 0 changing fastest, as an `i64`.
    pub fn program_number(&mut self, grid: [u32; 3]) -> Value {
        let mut number = self.constant(DType::I64, 0);
        for axis in (0..3).rev().filter(|&axis| grid[axis] != 1) {
            let id = self.value(Op::ProgramId(axis as u8), &[], Type::scalar(DType::I32));
            let id = self.cast(id, DType::I64);
            let outer = self.with(BinaryOp::Mul, number, grid[axis].into());
            number = self.add(outer, id);
        }
        number
    }

    /// The ids of the program whose number is this `i32`.
    pub fn program_ids(&mut self, mut number: Value, grid: [u32; 3]) -> [Value; 3] {
        grid.map(|length| {
            let id = self.with(BinaryOp::Rem, number, length.into());
            number = self.with(BinaryOp::Div, number, length.into());
            id
        })
    }

    pub fn grid_lengths(&mut self, grid: [u32; 3]) -> [Value; 3] {
        grid.map(|length| self.constant(DType::I32, length.into()))
    }

    /// Puts these values in place of what some instructions ask about the grid.
    pub fn replace_grid(&mut self, insts: &[Inst], ids: [Value; 3], lengths: [Value; 3]) {
        let replaced =
            insts.iter().map(|&inst| &self.kernel[inst]).filter_map(|inst| match inst.op {
                Op::ProgramId(axis) => Some((inst.result(), ids[usize::from(axis)])),
                Op::NumPrograms(axis) => Some((inst.result(), lengths[usize::from(axis)])),
                _ => None,
            });
        let replaced = FxHashMap::from_iter(replaced);
        self.kernel.replace_uses(Kernel::BODY, |value| *replaced.get(&value).unwrap_or(&value));
    }

    /// How many iterations of a loop come before the one with this index.
    pub fn trip(&mut self, index: Value, start: Value, step: Value) -> Value {
        let distance = self.binary(BinaryOp::Sub, index, start);
        self.binary(BinaryOp::Div, distance, step)
    }

    pub fn trip_count(&mut self, [start, stop, step]: [Value; 3]) -> Value {
        let [zero, one] = [0, 1].map(|number| self.integer_like(step, number));
        let rises = self.compare(Comparison::Gt, step, zero);
        let (low, high) = (self.select(rises, start, stop), self.select(rises, stop, start));
        let backwards = self.binary(BinaryOp::Sub, zero, step);
        let stride = self.select(rises, step, backwards);
        let divisor = self.binary(BinaryOp::Max, stride, one);
        let last = self.binary(BinaryOp::Sub, high, one);
        let before_last = self.trip(last, low, divisor);
        let count = self.add(before_last, one);
        let has_room = self.compare(Comparison::Lt, low, high);
        let moves = self.compare(Comparison::Ne, step, zero);
        let runs = self.binary(BinaryOp::And, has_room, moves);
        self.select(runs, count, zero)
    }
}
