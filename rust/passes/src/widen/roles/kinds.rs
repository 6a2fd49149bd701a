//! Sorts a kernel's integers by what they are made of, from sizes to hashes.

use tilecall_ir::{BinaryOp, DType, MAX_TILE_ELEMENTS, Op, UnaryOp, Value};

use super::{Node, Roles, Rule};

/// The largest factor that leaves a tile of indices one, as for the parts of packed elements.
pub const MAX_INDEX_FACTOR: u64 = 16;
/// An odd factor from here up is a hash's.
const MIN_HASH_FACTOR: u64 = 1 << 24;

/// What an integer is made of. A sum has the later of its terms' kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Arguments and constants.
    Size,
    /// Sizes, program ids, loop indices and ranges, scaled only as by a block's length.
    Index,
    /// Indices, summed over the iterations of a loop.
    Counter,
    /// What is loaded, or is scaled in any other way.
    Data,
    /// What is unsigned, or is the magnitude of computed data. It would survive wrapping.
    Modular,
    /// What is mixed by `^` or by a large odd factor.
    Hash,
}

impl Roles<'_> {
    /// A part of an address counts as an index, so this runs again once those are known.
    pub(super) fn find_kinds(&mut self) {
        self.nodes.iter().for_each(|node| self.kinds[node.value.index()] = Kind::Size);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for node in &self.nodes {
                let mut kind = self.kind_of(node);
                if self.is_position(node.value) {
                    kind = kind.min(Kind::Index);
                } else if self.dtype(node.value) == DType::U32 {
                    kind = kind.max(Kind::Modular);
                }
                if kind > self.kinds[node.value.index()] {
                    self.kinds[node.value.index()] = kind;
                    has_changed = true;
                }
            }
        }
    }

    fn kind_of(&self, node: &Node) -> Kind {
        let latest = node.sources.iter().map(|&x| self.kind(x)).max().unwrap_or(Kind::Size);
        let Some(inst) = self.kernel.producer(node.value) else {
            return match node.sources[..] {
                [start, _stop, _step] => self.kind(start).max(Kind::Index),
                _ => latest,
            };
        };
        match (&inst.op, node.rule) {
            (Op::Const(_) | Op::NumPrograms(_), _) => Kind::Size,
            (Op::ProgramId(_) | Op::Arange { .. }, _) => Kind::Index,
            // A swizzle.
            (Op::Binary(BinaryOp::Xor), Rule::Cuts) if latest <= Kind::Index => Kind::Data,
            (Op::Binary(BinaryOp::Xor | BinaryOp::MulHigh), _) => Kind::Hash,
            (_, Rule::Leaf) => Kind::Data,
            (Op::For { .. } | Op::While, _) => latest.max(Kind::Counter),
            (Op::Binary(BinaryOp::Mul), _) => {
                let [left, right] = inst.sides();
                self.kind_of_product(left, right)
            }
            (Op::Binary(BinaryOp::Shl | BinaryOp::Or), _) => latest.max(Kind::Data),
            // A bucket is as good a row as any.
            (Op::Binary(BinaryOp::And), _) => latest.min(Kind::Data),
            (_, Rule::Cuts) => self.kind(inst.sides()[0]).min(Kind::Data),
            // Data that is made unsigned is wanted for its low bits.
            (Op::Cast(_), Rule::Grows)
                if latest >= Kind::Data && self.dtype(node.value) == DType::U32 =>
            {
                Kind::Hash
            }
            _ if latest == Kind::Data
                && let Some(signed) = self.magnitude_of(node.value)
                && self.node(self.origin(signed)).is_some_and(|it| it.rule != Rule::Leaf) =>
            {
                Kind::Modular
            }
            _ => latest,
        }
    }

    /// The `x` of `abs(x)`, or of a `where` that picks `x` or `-x`.
    pub(super) fn magnitude_of(&self, value: Value) -> Option<Value> {
        let inst = self.kernel.producer(value)?;
        let negates = |negative, x| {
            let operands = self.operands(negative, BinaryOp::Sub);
            operands.is_some_and(|[zero, other]| self.constant(zero) == Some(0) && other == x)
        };
        match inst.op {
            Op::Unary(UnaryOp::Abs) => Some(inst.operand()),
            Op::Select => {
                let [a, b] = inst.sides();
                negates(a, b).then_some(b).or(negates(b, a).then_some(a))
            }
            _ => None,
        }
    }

    fn kind_of_product(&self, a: Value, b: Value) -> Kind {
        let factor = self.constant(a).or(self.constant(b)).map(|it| it.unsigned_abs() as u64);
        let kind = self.kind(a).max(self.kind(b));
        let is_block = kind == Kind::Size || self.kernel.ty(a).is_scalar();
        let limit = if is_block { MAX_TILE_ELEMENTS } else { MAX_INDEX_FACTOR };
        match factor {
            Some(factor) if factor >= MIN_HASH_FACTOR && factor % 2 == 1 => Kind::Hash,
            Some(factor) if factor <= limit && kind <= Kind::Index => kind,
            None if kind == Kind::Size => kind,
            _ => kind.max(Kind::Data),
        }
    }
}
