//! Tells the integers that stand for positions from those that wrap on purpose.
//!
//! [`kinds`] sorts integers by what they are made of, and [`positions`] follows addresses and their
//! guards back to their terms. This module holds the graph of both, and finds the values that grow.

mod kinds;
mod positions;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tilecall_ir::{BinaryOp, DType, InstData, Kernel, Op, Type, UnaryOp, Value, Values};

use self::kinds::Kind;
pub(super) use self::positions::Check;
use crate::simplify::slots;

/// How a value comes from its sources.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// No source could be wider.
    Leaf,
    /// The value can outgrow its sources.
    Grows,
    /// The value is one of its sources, moved or carried.
    Copies,
    /// The value is one of its sources, picked by their values or by a condition.
    Picks,
    /// The value is a quotient, a remainder or some bits of its sources.
    Cuts,
}

#[derive(Clone)]
struct Node {
    value: Value,
    rule: Rule,
    sources: Values,
}

pub(super) struct Roles<'a> {
    kernel: &'a Kernel,
    /// The 32- and 64-bit integers, each after its sources unless a loop carries it.
    nodes: Vec<Node>,
    /// The rest are indexed by value.
    node_of: Vec<Option<usize>>,
    /// Value numbers: equal expressions have equal ones.
    numbers: Vec<usize>,
    kinds: Vec<Kind>,
    /// Whether the value with this number is part of an address or of its guard.
    is_position: Vec<bool>,
    /// What a launch must check of the value with this number.
    checks: Vec<Option<Check>>,
    /// Whether something needs the exact value.
    needed: Vec<bool>,
    /// Whether the exact value may differ from the 32-bit one.
    changes: Vec<bool>,
}

impl<'a> Roles<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let count = kernel.value_count();
        let mut roles = Self {
            kernel,
            nodes: Vec::new(),
            node_of: vec![None; count],
            numbers: value_numbers(kernel),
            kinds: vec![Kind::Data; count],
            is_position: vec![false; count],
            checks: vec![None; count],
            needed: vec![false; count],
            changes: vec![false; count],
        };
        let insts = kernel.walk(Kernel::BODY);
        let insts: Vec<&InstData> = insts.into_iter().map(|inst| &kernel[inst]).collect();
        kernel.params().iter().for_each(|param| roles.add(param.value, Rule::Leaf, &[]));
        insts.iter().for_each(|inst| roles.add_inst(inst));
        roles.find_kinds();
        roles.find_positions(&insts);
        roles.find_needed(&insts);
        roles.find_changes(&insts);
        roles
    }

    pub fn is_needed(&self, value: Value) -> bool {
        self.needed[value.index()]
    }

    /// Whether a 32-bit value gets 64.
    pub fn is_widened(&self, value: Value) -> bool {
        self.changes[value.index()] && self.dtype(value).bits() == 32
    }

    pub fn check(&self, value: Value) -> Option<Check> {
        self.checks[self.number(value)]
    }

    pub fn widened(&self) -> impl Iterator<Item = Value> {
        self.nodes.iter().map(|node| node.value).filter(|&value| self.is_widened(value))
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).element.storage()
    }

    fn node(&self, value: Value) -> Option<&Node> {
        self.node_of[value.index()].map(|position| &self.nodes[position])
    }

    fn kind(&self, value: Value) -> Kind {
        self.kinds[value.index()]
    }

    fn is_position(&self, value: Value) -> bool {
        self.is_position[self.number(value)]
    }

    fn number(&self, value: Value) -> usize {
        self.numbers[value.index()]
    }

    fn constant(&self, value: Value) -> Option<i128> {
        self.kernel.constant(value).map(|bits| self.dtype(value).int_value(bits))
    }

    /// The operands of `value`, if `op` made it.
    fn operands(&self, value: Value, op: BinaryOp) -> Option<[Value; 2]> {
        self.kernel.producer(value).filter(|inst| inst.op == Op::Binary(op)).map(InstData::sides)
    }

    /// `value` before it was reshaped, hinted or extended to 64 bits.
    fn origin(&self, mut value: Value) -> Value {
        while self.kernel.producer(value).is_some_and(|inst| !inst.op.is_control())
            && let Some(Node { rule: Rule::Copies, sources, .. }) = self.node(value)
            && let [source] = sources[..]
        {
            value = source;
        }
        value
    }

    fn add(&mut self, value: Value, rule: Rule, sources: &[Value]) {
        let is_integer = |value: &Value| {
            let dtype = self.kernel.ty(*value).element.number();
            dtype.is_some_and(|dtype| dtype.is_int() && dtype.bits() >= 32)
        };
        if is_integer(&value) {
            let (rule, sources) = match sources.iter().all(is_integer) {
                true => (rule, sources.into()),
                false => (Rule::Leaf, Values::new()),
            };
            self.kinds[value.index()] = Kind::Size;
            self.node_of[value.index()] = Some(self.nodes.len());
            self.nodes.push(Node { value, rule, sources });
        }
    }

    fn add_inst(&mut self, inst: &InstData) {
        use BinaryOp::*;
        let kernel = self.kernel;
        let args = &inst.args[..];
        if let Op::For { .. } = inst.op {
            self.add(kernel[inst.blocks[0]].params[0], Rule::Copies, &inst.bounds());
        }
        for slot in slots(kernel, inst) {
            let entering: Values = slot.initial.into_iter().chain(slot.yields).collect();
            self.add(slot.result, Rule::Copies, &entering);
            slot.params.iter().for_each(|&param| self.add(param, Rule::Copies, &[slot.result]));
        }
        let (rule, sources) = match inst.op {
            _ if inst.op.is_control() => return,
            Op::Binary(Add | Sub | Mul | Shl) => (Rule::Grows, args),
            Op::Binary(Min | Max) | Op::Unary(UnaryOp::Abs) | Op::Sort { .. } => {
                (Rule::Picks, args)
            }
            Op::Binary(Div | Rem | Shr | And | Or | Xor) => (Rule::Cuts, args),
            Op::Select => (Rule::Picks, &inst.sides()[..]),
            Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Slice { .. } | Op::Concat { .. } => {
                (Rule::Copies, args)
            }
            Op::Hint(..) => (Rule::Copies, args),
            Op::Gather { .. } => (Rule::Copies, &[inst.lookup().table][..]),
            Op::Cast(_) if self.dtype(inst.result()).bits() == 64 => (Rule::Copies, args),
            Op::Cast(_) => (Rule::Grows, args),
            Op::Reduce { .. } | Op::Scan { .. } => match combiner(kernel, inst) {
                Some(Add) => (Rule::Grows, args),
                Some(Min | Max) => (Rule::Picks, args),
                _ => (Rule::Leaf, &[][..]),
            },
            _ => (Rule::Leaf, &[][..]),
        };
        inst.results.iter().for_each(|&result| self.add(result, rule, sources));
    }

    fn find_needed(&mut self, insts: &[&InstData]) {
        let values = self.nodes.iter().map(|node| node.value);
        let mut pending: Vec<Value> = values.filter(|&value| self.is_position(value)).collect();
        for inst in insts {
            match inst.op {
                Op::Compare(_) => pending.extend(&inst.args),
                Op::For { .. } => {
                    self.needed[self.kernel[inst.blocks[0]].params[0].index()] = true;
                    pending.extend(inst.bounds());
                }
                _ => {}
            }
        }
        while let Some(value) = pending.pop() {
            if (self.is_position(value) || self.kind(value) <= Kind::Counter)
                && !std::mem::replace(&mut self.needed[value.index()], true)
            {
                pending.extend(self.node(value).into_iter().flat_map(|node| &node.sources));
            }
        }
    }

    fn find_changes(&mut self, insts: &[&InstData]) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for Node { value, rule, sources } in &self.nodes {
                // A loop's parameter has the type of its slot, whether or not it is used.
                let is_parameter = self.kernel.producer(*value).is_none();
                let inherits = sources.iter().any(|source| self.changes[source.index()]);
                let changes =
                    (self.is_needed(*value) || is_parameter) && (inherits || *rule == Rule::Grows);
                if changes && !std::mem::replace(&mut self.changes[value.index()], true) {
                    has_changed = true;
                }
            }
        }
        for inst in
            insts.iter().filter(|inst| matches!(inst.op, Op::Reduce { .. } | Op::Scan { .. }))
        {
            if self.changes[inst.result().index()] {
                let block = &self.kernel[inst.blocks[0]];
                for &value in block.params.iter().chain(&block.yields) {
                    self.changes[value.index()] = true;
                    if self.node_of[value.index()].is_none() {
                        self.add(value, Rule::Leaf, &[]);
                    }
                }
            }
        }
    }
}

/// The one operation that a reduction or a scan of one tile applies to its two parameters.
fn combiner(kernel: &Kernel, inst: &InstData) -> Option<BinaryOp> {
    let block = &kernel[inst.blocks[0]];
    let (&[only], [_]) = (&block.insts[..], &inst.args[..]) else { return None };
    let only = &kernel[only];
    let Op::Binary(op) = only.op else { return None };
    (only.args == block.params && only.results == block.yields).then_some(op)
}

/// For each value's index, that of the first value with the same expression.
fn value_numbers(kernel: &Kernel) -> Vec<usize> {
    let mut numbers: Vec<usize> = (0..kernel.value_count()).collect();
    let mut known = FxHashMap::<(&Op, SmallVec<[usize; 3]>, &Type), usize>::default();
    for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
        if let [result] = inst.results[..]
            && inst.op.is_pure()
            && inst.blocks.is_empty()
        {
            let mut args: SmallVec<_> = inst.args.iter().map(|arg| numbers[arg.index()]).collect();
            if matches!(inst.op, Op::Binary(BinaryOp::Add | BinaryOp::Mul)) {
                args.sort_unstable();
            }
            let expression = (&inst.op, args, kernel.ty(result));
            numbers[result.index()] = *known.entry(expression).or_insert(result.index());
        }
    }
    numbers
}
