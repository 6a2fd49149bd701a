//! An instruction's operands by name. For another kind of operation, an accessor that starts with
//! `as_` gives nothing, and the others panic.

use crate::{AtomicOp, BinaryOp, Block, Inst, InstData, Kernel, Op, Value, Values};

/// Of a load, a store or an atomic.
#[derive(Clone, Copy, Debug)]
pub struct AccessOperands {
    pub pointer: Value,
    pub mask: Value,
    /// What a store or an atomic writes, or what a load gives where it is masked off.
    pub value: Value,
    /// What a compare-and-exchange compares with.
    pub expected: Option<Value>,
}

impl AccessOperands {
    /// In the order that this load, store or atomic takes them.
    pub fn args(self, op: &Op) -> Values {
        let Self { pointer, mask, value, expected } = self;
        match op {
            Op::Load(_) => [pointer, mask, value].into_iter().collect(),
            _ => [pointer, value, mask].into_iter().chain(expected).collect(),
        }
    }

    pub fn map(self, mut new: impl FnMut(Value) -> Value) -> Self {
        let [pointer, mask, value] = [self.pointer, self.mask, self.value].map(&mut new);
        Self { pointer, mask, value, expected: self.expected.map(new) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DotOperands {
    pub a: Value,
    pub b: Value,
    pub acc: Value,
}

/// Of an `AddPtr`.
#[derive(Clone, Copy, Debug)]
pub struct OffsetOperands {
    pub pointer: Value,
    pub offset: Value,
}

/// Of a gather or a scatter.
#[derive(Clone, Copy, Debug)]
pub struct LookupOperands {
    pub table: Value,
    pub index: Value,
    /// What a scatter writes.
    pub values: Option<Value>,
}

#[derive(Clone, Copy, Debug)]
pub struct HistogramOperands {
    pub values: Value,
    pub mask: Value,
}

/// `inits`, `carried` and `yields` have one entry for each carried value.
#[derive(Clone, Copy, Debug)]
pub struct ForOperands<'a> {
    pub start: Value,
    pub stop: Value,
    pub step: Value,
    pub inits: &'a [Value],
    pub body: Block,
    pub index: Value,
    pub carried: &'a [Value],
    pub yields: &'a [Value],
    pub num_stages: Option<u32>,
}

impl InstData {
    pub fn as_access(&self) -> Option<AccessOperands> {
        let (pointer, mask, value, expected) = match (&self.op, &self.args[..]) {
            (Op::Load(_), &[pointer, mask, other]) => (pointer, mask, other, None),
            (Op::Store(_) | Op::Atomic { .. }, &[pointer, value, mask]) => {
                (pointer, mask, value, None)
            }
            (Op::Atomic { op: AtomicOp::CompareExchange, .. }, &[pointer, value, mask, old]) => {
                (pointer, mask, value, Some(old))
            }
            _ => return None,
        };
        Some(AccessOperands { pointer, mask, value, expected })
    }

    pub fn as_dot(&self) -> Option<DotOperands> {
        match (&self.op, &self.args[..]) {
            (Op::Dot(_), &[a, b, acc]) => Some(DotOperands { a, b, acc }),
            _ => None,
        }
    }

    /// The operands of an access.
    pub fn access(&self) -> AccessOperands {
        self.as_access().expect("a load, a store or an atomic")
    }

    /// The operands of a dot.
    pub fn dot(&self) -> DotOperands {
        self.as_dot().expect("a dot")
    }

    pub fn offset(&self) -> OffsetOperands {
        match (&self.op, &self.args[..]) {
            (Op::AddPtr, &[pointer, offset]) => OffsetOperands { pointer, offset },
            (op, _) => panic!("{op} offsets no pointer"),
        }
    }

    pub fn lookup(&self) -> LookupOperands {
        match (&self.op, &self.args[..]) {
            (Op::Gather { .. }, &[table, index]) => LookupOperands { table, index, values: None },
            (Op::Scatter { .. }, &[table, index, values]) => {
                LookupOperands { table, index, values: Some(values) }
            }
            (op, _) => panic!("{op} is neither a gather nor a scatter"),
        }
    }

    pub fn histogram(&self) -> HistogramOperands {
        match (&self.op, &self.args[..]) {
            (Op::Histogram, &[values, mask]) => HistogramOperands { values, mask },
            (op, _) => panic!("{op} is no histogram"),
        }
    }

    /// The start, the stop and the step of a `For`.
    pub fn bounds(&self) -> [Value; 3] {
        match (&self.op, &self.args[..]) {
            (Op::For { .. }, &[start, stop, step, ..]) => [start, stop, step],
            (op, _) => panic!("{op} has no bounds"),
        }
    }

    /// What a loop's carried values start as.
    pub fn inits(&self) -> &[Value] {
        match (&self.op, &self.args[..]) {
            (Op::For { .. }, [_, _, _, inits @ ..]) | (Op::While, inits) => inits,
            (op, _) => panic!("{op} is no loop"),
        }
    }

    /// The tile that a `Reduce` or a `Scan` combines, or the first of several, which have one shape.
    pub fn combined(&self) -> Value {
        match (&self.op, &self.args[..]) {
            (Op::Reduce { .. } | Op::Scan { .. }, &[first, ..]) => first,
            (op, _) => panic!("{op} combines nothing"),
        }
    }

    /// What an `If`, a `Select`, an `Assume` or an `Assert` tests.
    pub fn condition(&self) -> Value {
        match self.op {
            Op::If | Op::Select | Op::Assume | Op::Assert(_) => self.args[0],
            ref op => panic!("{op} has no condition"),
        }
    }

    /// The left and the right of a `Binary`, a `Compare` or a `Concat`. For a `Select`, what it gives
    /// where its condition holds, and where not.
    pub fn sides(&self) -> [Value; 2] {
        match (&self.op, &self.args[..]) {
            (Op::Binary(_) | Op::Compare(_) | Op::Concat { .. }, &[left, right])
            | (Op::Select, &[_, left, right]) => [left, right],
            (op, _) => panic!("{op} has no two sides"),
        }
    }

    /// The side opposite `side`, if that is one of the two.
    pub fn other_side(&self, side: Value) -> Option<Value> {
        let [left, right] = self.sides();
        (left == side).then_some(right).or((right == side).then_some(left))
    }

    /// What a `Select` gives where its condition is `holds`.
    pub fn chosen(&self, holds: bool) -> Value {
        self.sides()[usize::from(!holds)]
    }

    /// The only operand.
    pub fn operand(&self) -> Value {
        let [only] = self.args[..] else { panic!("{} has no single operand", self.op) };
        only
    }

    /// The only result, or the first.
    pub fn result(&self) -> Value {
        self.results[0]
    }
}

impl Kernel {
    /// Whether `inst` is a reduction that combines by nothing but `op`.
    pub fn reduces_by(&self, inst: Inst, op: BinaryOp) -> bool {
        matches!(self[inst].op, Op::Reduce { .. }) && {
            let block = &self[self[inst].blocks[0]];
            matches!(block.insts[..], [only] if self[only].op == Op::Binary(op)
                && self[only].args[..] == block.params[..]
                && self[only].results[..] == block.yields[..])
        }
    }

    pub fn as_for(&self, inst: Inst) -> Option<ForOperands<'_>> {
        let data = &self[inst];
        let Op::For { num_stages } = data.op else { return None };
        let (&[start, stop, step], inits) = data.args.split_first_chunk()?;
        let body = data.blocks[0];
        let (&index, carried) = self[body].params.split_first()?;
        let yields = &self[body].yields[..];
        Some(ForOperands { start, stop, step, inits, body, index, carried, yields, num_stages })
    }
}
