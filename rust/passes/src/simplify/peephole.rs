//! Emits a pure instruction in its canonical form, or finds a value that already equals it.
//!
//! Broadcasts sink below elementwise operations, so arithmetic happens on the smallest shape and a
//! tile of one value is always a `Broadcast` of a scalar. No rule here does float arithmetic.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tilecall_ir::{BinaryOp, Builder, DType, Kernel, Op, Shape, Type, UnaryOp, Value, Values};

type Expression = (Op, Values, Type);

/// The expressions that have been computed in the blocks around the current one.
#[derive(Default)]
pub(super) struct Known {
    values: FxHashMap<Expression, Value>,
    order: Vec<Expression>,
}

impl Known {
    pub fn mark(&self) -> usize {
        self.order.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for expression in self.order.drain(mark..) {
            self.values.remove(&expression);
        }
    }
}

/// The scalar that a tile repeats.
pub(super) fn splat(kernel: &Kernel, tile: Value) -> Option<Value> {
    operand_of(kernel, tile, &Op::Broadcast).filter(|&source| kernel.ty(source).is_scalar())
}

fn operand_of(kernel: &Kernel, value: Value, op: &Op) -> Option<Value> {
    kernel.producer(value).filter(|inst| inst.op == *op).map(|inst| inst.operand())
}

pub(super) struct Peephole<'a> {
    pub out: &'a mut Builder,
    pub known: &'a mut Known,
}

impl Peephole<'_> {
    pub fn emit(&mut self, op: Op, args: &[Value], ty: &Type) -> Value {
        let simpler = match op.is_elementwise() {
            true => self.identity(&op, args, ty).or_else(|| self.narrowed(&op, args, ty)),
            false => self.movement(&op, args, ty),
        };
        if let Some(value) = simpler {
            return value;
        }
        let expression = (op, Values::from(args), ty.clone());
        *self.known.values.entry(expression).or_insert_with_key(|expression| {
            self.known.order.push(expression.clone());
            self.out.value(expression.0.clone(), args, ty.clone())
        })
    }

    pub fn full(&mut self, bits: u64, ty: &Type) -> Value {
        let op = Op::Const(bits & ty.element.storage().mask());
        let scalar = self.emit(op, &[], &ty.with_shape(&[]));
        self.broadcast(scalar, &ty.shape)
    }

    fn broadcast(&mut self, x: Value, shape: &[u32]) -> Value {
        self.emit(Op::Broadcast, &[x], &self.out.ty(x).with_shape(shape))
    }

    fn identity(&mut self, op: &Op, args: &[Value], ty: &Type) -> Option<Value> {
        let kernel = &self.out.kernel;
        let is = |value: Value, bits: u64| kernel.constant(value) == Some(bits);
        let is_exact = !ty.element.storage().is_float();
        match (op, args) {
            (&Op::Binary(op), &[a, b]) if is_exact => {
                use BinaryOp::*;
                let (neutral, commutes) = match op {
                    Add | Or | Xor => (Some(0), true),
                    Sub | Shl | Shr => (Some(0), false),
                    Mul => (Some(1), true),
                    Div => (Some(1), false),
                    And => (Some(ty.element.storage().mask()), true),
                    _ => (None, false),
                };
                match op {
                    _ if neutral.is_some_and(|bits| is(b, bits)) => Some(a),
                    _ if commutes && neutral.is_some_and(|bits| is(a, bits)) => Some(b),
                    And | Or | Min | Max if a == b => Some(a),
                    Sub | Xor if a == b => Some(self.full(0, ty)),
                    _ => None,
                }
            }
            (Op::Unary(UnaryOp::Not), &[x]) => operand_of(kernel, x, op),
            (Op::AddPtr, &[pointer, offset]) if is(offset, 0) => Some(pointer),
            (Op::Select, &[condition, a, b]) if is(condition, 1) || a == b => Some(a),
            (Op::Select, &[condition, _, b]) if is(condition, 0) => Some(b),
            (Op::Cast(_) | Op::Bitcast, &[x]) if is_exact && kernel.ty(x) == ty => Some(x),
            // `where(c, 1, 0).to(int1)`, as many kernels write their masks.
            (Op::Cast(_), &[x]) if ty.element.storage() == DType::Bool && !is(x, 0) => {
                let choice = kernel.producer(x).filter(|it| it.op == Op::Select)?;
                let arms = choice.sides().map(|arm| kernel.constant(arm));
                (arms == [Some(1), Some(0)] && kernel.ty(x).element.storage().is_int())
                    .then_some(choice.condition())
            }
            // Back ends look for a literal zero in `other` and in an accumulator.
            (Op::Cast(_), &[x]) if is(x, 0) => Some(self.full(0, ty)),
            (Op::Bitcast, &[x]) if ty.element.number().is_some() => {
                kernel.constant(x).map(|bits| self.full(bits, ty))
            }
            (Op::Hint(..), &[x]) => kernel.constant(x).map(|_| x),
            _ => None,
        }
    }

    /// The operation on the least shape that all its operands are broadcast from.
    fn narrowed(&mut self, op: &Op, args: &[Value], ty: &Type) -> Option<Value> {
        // A hint's figures belong to its shape, and assembly can read the thread's identity.
        let has_figures = matches!(op, Op::Hint(_, figures) if !figures.is_empty());
        if has_figures || matches!(op, Op::InlineAsm(_)) || ty.is_scalar() {
            return None;
        }
        let kernel = &self.out.kernel;
        let sources = args.iter().map(|&arg| operand_of(kernel, arg, &Op::Broadcast));
        let sources: Values = sources.collect::<Option<_>>()?;
        let mut least = Shape::new();
        for shape in sources.iter().map(|&source| &kernel.ty(source).shape) {
            least.resize(least.len().max(shape.len()), 1);
            least.iter_mut().zip(shape).for_each(|(least, &length)| *least = length.max(*least));
        }
        if least == ty.shape {
            return None;
        }
        let args: Values = sources.iter().map(|&source| self.broadcast(source, &least)).collect();
        let small = self.emit(op.clone(), &args, &ty.with_shape(&least));
        Some(self.broadcast(small, &ty.shape))
    }

    /// Simplifies an operation that only moves elements.
    fn movement(&mut self, op: &Op, args: &[Value], ty: &Type) -> Option<Value> {
        use Op::*;
        let x = match (op, args) {
            (Broadcast | Reshape | Permute(_) | Slice { .. }, &[x]) => x,
            (Gather { .. }, &[table, _]) => table,
            (Concat { .. }, &[a, b]) if a == b => a,
            _ => return None,
        };
        let kernel = &self.out.kernel;
        if let Some(scalar) = splat(kernel, x) {
            return Some(self.broadcast(scalar, &ty.shape));
        }
        let inner = kernel.producer(x).map(|inst| (&inst.op, inst.args.first().copied()));
        match (op, inner) {
            (Broadcast | Reshape | Slice { .. }, _) if kernel.ty(x) == ty => Some(x),
            (Permute(order), _) if order.is_sorted() => Some(x),
            (Reshape, _) if kernel.ty(x).is_scalar() => Some(self.broadcast(x, &ty.shape)),
            (Broadcast, Some((Broadcast, source))) | (Reshape, Some((Reshape, source))) => {
                Some(self.emit(op.clone(), &[source?], ty))
            }
            (Permute(outer), Some((Permute(inner), source))) => {
                let order: SmallVec<_> =
                    outer.iter().map(|&axis| inner[usize::from(axis)]).collect();
                Some(self.emit(Permute(order), &[source?], ty))
            }
            _ => None,
        }
    }
}
