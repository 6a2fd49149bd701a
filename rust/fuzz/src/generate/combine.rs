//! Reductions and scans.

use tilecall_ir::{BinaryOp, Builder, Comparison, DType, Op, Type, Value, Values};

use super::{Generator, Want, when, with_length};

/// How a combining block joins one or two operands.
#[derive(Clone, Copy)]
enum Rule {
    /// Each operand by its own operation.
    Apart(BinaryOp, Option<BinaryOp>),
    /// The pair with the larger first part, or with the smaller second if they tie, as in `argmax`.
    Best { branching: bool },
    /// The pair is the map `x -> x * second + first`, and maps compose. For scans.
    Affine,
    /// A sum that starts again where the second operand is true. For scans.
    Segmented,
}

impl Generator {
    pub(super) fn reduce(&mut self, ty: &Type, want: Want) -> Value {
        let axis = self.choose.below(ty.rank() as u32 + 1) as usize;
        let mut source = ty.clone();
        source.shape.insert(axis, self.length(ty.size() as u32));
        self.combine(Op::Reduce { axis: axis as u8 }, &source, axis, &ty.shape, want)
    }

    pub(super) fn scan(&mut self, ty: &Type, want: Want) -> Value {
        let (axis, reverse) = (self.axis(ty), self.choose.chance(35));
        self.combine(Op::Scan { axis: axis as u8, reverse }, ty, axis, &ty.shape, want)
    }

    /// A tile combined with its own reduction, as in softmax.
    pub(super) fn centred(&mut self, ty: &Type, want: Want) -> Value {
        let dtype = ty.element.storage();
        let (op, each) = match want {
            _ if dtype == DType::Bool => (BinaryOp::Xor, want),
            Want::Whole(1) => (BinaryOp::Mul, want),
            _ => (BinaryOp::Sub, want.share(dtype, 2).unwrap_or(want)),
        };
        let x = self.value(ty, each);
        let extremes = self.extremes(x);
        self.b.binary(op, x, extremes)
    }

    /// The largest element along some axis, repeated along that axis.
    pub(super) fn extremes(&mut self, x: Value) -> Value {
        let ty = self.b.ty(x).clone();
        let (axis, mut rest) = (self.axis(&ty), ty.shape.clone());
        rest.remove(axis);
        let op = if ty.element == DType::Bool.into() { BinaryOp::Or } else { BinaryOp::Max };
        let reduce = Op::Reduce { axis: axis as u8 };
        let largest = self.combining(reduce, &[x], &rest, Rule::Apart(op, None))[0];
        let largest = self.b.reshape(largest, &with_length(&ty, axis, 1).shape);
        self.b.broadcast(largest, &ty.shape)
    }

    pub(super) fn fold_rows(&mut self, op: BinaryOp, matrix: Value) -> Value {
        let rows = self.b.ty(matrix).shape[0];
        self.combining(Op::Reduce { axis: 1 }, &[matrix], &[rows], Rule::Apart(op, None))[0]
    }

    fn combine(&mut self, op: Op, source: &Type, axis: usize, shape: &[u32], want: Want) -> Value {
        let (dtype, length) = (source.element.storage(), source.shape[axis]);
        let (scan, term) = (matches!(op, Op::Scan { .. }), want.share(dtype, length));
        let ordered = dtype.is_int() || want != Want::Any;
        let (first, each) = self.associative(dtype, want, length);
        let branching = self.choose.chance(25);
        let other = self.dtype(|dtype| !dtype.is_fp8());
        let (second, _) = self.associative(other, Want::Any, length);
        let (rule, each, partner) = self.choose.among(&[
            (12, (Rule::Apart(first, None), each, None)),
            (2, (Rule::Apart(first, Some(second)), each, Some(other))),
            (when(ordered, 4), (Rule::Best { branching }, want, Some(DType::I32))),
            (when(scan && dtype.is_int(), 5), (Rule::Affine, want, Some(dtype))),
            (
                when(scan && term.is_some(), 5),
                (Rule::Segmented, term.unwrap_or(want), Some(DType::Bool)),
            ),
        ]);
        let mut args = vec![self.value(source, each)];
        args.extend(partner.map(|partner| self.any(&source.with_element(partner))));
        let results = self.combining(op, &args, shape, rule);
        let Some(&extra) = results.get(1) else { return results[0] };
        if self.choose.chance(70) {
            self.node(|g| g.store_value(extra, Want::Any));
        }
        results[0]
    }

    /// An operation whose order does not matter, and what its `terms` operands must be.
    fn associative(&mut self, dtype: DType, want: Want, terms: u32) -> (BinaryOp, Want) {
        use BinaryOp::*;
        let (term, float, number) =
            (want.share(dtype, terms), dtype.is_float(), dtype != DType::Bool);
        let op = self.choose.among(&[
            (when(term.is_some(), 12), Add),
            (when(number, 4), Max),
            (when(number, 2), Min),
            (when(!float, 2), Xor),
            (when(!float, 1), Or),
            (when(!float, 1), And),
            (when(dtype.is_int() || want != Want::Any, 1), Mul),
            (when(float, 1), MaxNan),
            (when(float, 1), MinNan),
        ]);
        match (op, term) {
            (Add, Some(term)) => (op, term),
            (Mul, _) => (op, Want::Whole(1).within(dtype)),
            _ => (op, want),
        }
    }

    fn combining(&mut self, op: Op, args: &[Value], shape: &[u32], rule: Rule) -> Values {
        let types =
            |shape| args.iter().map(|&arg| self.b.ty(arg).with_shape(shape)).collect::<Vec<_>>();
        let (scalars, results) = (types(&[]), types(shape));
        let block = self.b.nested(&[&scalars[..], &scalars].concat(), |b, params| {
            let (x, y) = params.split_at(args.len());
            rule.apply(b, x, y)
        });
        self.b.inst(op, args, &[block], &results)
    }
}

impl Rule {
    fn apply(self, b: &mut Builder, x: &[Value], y: &[Value]) -> Values {
        use BinaryOp::*;
        match self {
            Self::Apart(first, second) => {
                let ops = std::iter::once(first).chain(second);
                ops.enumerate().map(|(at, op)| b.binary(op, x[at], y[at])).collect()
            }
            Self::Best { branching } => {
                let larger = b.compare(Comparison::Gt, x[0], y[0]);
                let tie = b.compare(Comparison::Eq, x[0], y[0]);
                let earlier = b.compare(Comparison::Lt, x[1], y[1]);
                let wins_tie = b.binary(And, tie, earlier);
                let wins = b.binary(Or, larger, wins_tie);
                if !branching {
                    return (0..2).map(|at| b.select(wins, x[at], y[at])).collect();
                }
                let arms = [x, y].map(|pair| b.nested(&[], |_, _| pair.into()));
                b.inst(Op::If, &[wins], &arms, &[b.ty(x[0]).clone(), b.ty(x[1]).clone()])
            }
            Self::Affine => {
                let scaled = b.binary(Mul, x[0], y[1]);
                Values::from_iter([b.binary(Add, scaled, y[0]), b.binary(Mul, x[1], y[1])])
            }
            Self::Segmented => {
                let sum = b.binary(Add, x[0], y[0]);
                Values::from_iter([b.select(y[1], y[0], sum), b.binary(Or, x[1], y[1])])
            }
        }
    }
}
