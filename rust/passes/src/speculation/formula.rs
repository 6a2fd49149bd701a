//! A flat program that bounds a kernel's integers, given its arguments and its grid.
//!
//! One interval covers every element of a value, in every program and iteration. Conditions and
//! hints are ignored, so a bound stays true wherever its value is moved to.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tilecall_ir::{
    BinaryOp, Block, DType, ForOperands, InstData, Kernel, Op, Param, UnaryOp, Value,
};

use super::bounds::Bounds;

/// The position of the step that computes an interval.
pub(super) type Register = u32;
/// A matrix product needs about sixty. Only a heavily unrolled kernel spills to the heap.
pub(super) type Registers = SmallVec<[Bounds; 256]>;

/// A number that a launch decides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Input {
    Argument(u32, DType),
    /// Of an axis of the grid.
    Length(u8),
}

impl Input {
    #[inline]
    pub fn value(self, grid: [u32; 3], argument: impl Fn(usize) -> u64) -> i64 {
        match self {
            Self::Argument(at, dtype) => dtype.int_value(argument(at as usize)) as i64,
            Self::Length(axis) => grid[usize::from(axis)].max(1).into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rule {
    /// The step's limits.
    Fixed,
    Argument(u32, DType),
    ProgramId(u8),
    NumPrograms(u8),
    Convert(Register),
    Abs(Register),
    Binary(BinaryOp, [Register; 2]),
    Either([Register; 2]),
    /// From the start, the stop and the step.
    LoopIndex([Register; 3]),
}

impl Rule {
    fn operands(&mut self) -> &mut [Register] {
        match self {
            Self::Convert(x) | Self::Abs(x) => std::slice::from_mut(x),
            Self::Binary(_, pair) | Self::Either(pair) => pair,
            Self::LoopIndex(bounds) => bounds,
            _ => &mut [],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Step {
    rule: Rule,
    /// What the type can hold. A result that leaves these may wrap to any of them.
    limits: Bounds,
}

#[derive(Debug)]
pub(super) struct Formula(Vec<Step>);

impl Formula {
    /// What it reads of a launch. An axis may come twice.
    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        self.0.iter().filter_map(|step| match step.rule {
            Rule::Argument(at, dtype) => Some(Input::Argument(at, dtype)),
            Rule::ProgramId(axis) | Rule::NumPrograms(axis) => Some(Input::Length(axis)),
            _ => None,
        })
    }

    /// The bounds hold in every launch whose inputs are within what `input` gives.
    pub fn evaluate(&self, input: impl Fn(Input) -> Bounds, out: &mut Registers) {
        let length = |axis: u8| input(Input::Length(axis));
        out.extend(self.0.iter().map(|step| step.limits));
        let registers = &mut out[..];
        for (position, step) in self.0.iter().enumerate() {
            let get = |register: Register| registers[register as usize];
            let exact = match step.rule {
                Rule::Fixed => continue,
                Rule::Argument(at, dtype) => Some(input(Input::Argument(at, dtype))),
                Rule::ProgramId(axis) => Some(Bounds { low: 0, high: length(axis).high - 1 }),
                Rule::NumPrograms(axis) => Some(length(axis)),
                Rule::Convert(x) => Some(get(x)),
                Rule::Abs(x) => get(x).magnitudes(),
                Rule::Binary(op, [a, b]) => Bounds::binary(op, get(a), get(b)),
                Rule::Either([a, b]) => Some(get(a).join(get(b))),
                Rule::LoopIndex([start, stop, by]) => {
                    Some(Bounds::loop_index(get(start), get(stop), get(by)))
                }
            };
            if let Some(exact) = exact.filter(|&exact| step.limits.contains(exact)) {
                registers[position] = exact;
            }
        }
    }
}

/// Gives a step to each value that a launch might bound.
pub(super) struct Translator<'a> {
    kernel: &'a Kernel,
    steps: Vec<Step>,
    known: FxHashMap<Step, Register>,
    registers: Vec<Option<Register>>,
}

impl<'a> Translator<'a> {
    /// For code, which may depend only on the arguments that it is specialised on.
    pub fn new(kernel: &'a Kernel) -> Self {
        Self::knowing(kernel, |param| param.specialize)
    }

    pub fn knowing(kernel: &'a Kernel, is_known: fn(&Param) -> bool) -> Self {
        let registers = vec![None; kernel.value_count()];
        let mut this = Self { kernel, steps: Vec::new(), known: FxHashMap::default(), registers };
        for (position, param) in (0..).zip(kernel.params()).filter(|(_, param)| is_known(param)) {
            let rule = Rule::Argument(position, kernel.ty(param.value).element.storage());
            this.registers[param.value.index()] = this.typed(rule, param.value);
        }
        // A counter's increment comes later in its loop's body, so the first pass is too early.
        this.block(Kernel::BODY);
        this.block(Kernel::BODY);
        this
    }

    pub fn register(&self, value: Value) -> Option<Register> {
        self.registers[value.index()]
    }

    /// Keeps only the steps behind `wanted`, which it renumbers.
    pub fn finish(mut self, wanted: Vec<&mut Register>) -> Formula {
        let mut needed = vec![false; self.steps.len()];
        wanted.iter().for_each(|register| needed[**register as usize] = true);
        for (position, step) in self.steps.iter_mut().enumerate().rev() {
            if needed[position] {
                step.rule.operands().iter().for_each(|&operand| needed[operand as usize] = true);
            }
        }
        let mut kept = Vec::new();
        let mut renamed = Vec::new();
        for (mut step, needed) in self.steps.into_iter().zip(needed) {
            step.rule.operands().iter_mut().for_each(|old| *old = renamed[*old as usize]);
            renamed.push(kept.len() as Register);
            kept.extend(needed.then_some(step));
        }
        wanted.into_iter().for_each(|old| *old = renamed[*old as usize]);
        Formula(kept)
    }

    fn step(&mut self, rule: Rule, limits: Bounds) -> Register {
        *self.known.entry(Step { rule, limits }).or_insert_with_key(|&step| {
            self.steps.push(step);
            self.steps.len() as Register - 1
        })
    }

    /// A step whose result has the type of `like`.
    fn typed(&mut self, rule: Rule, like: Value) -> Option<Register> {
        Some(self.step(rule, Bounds::of(self.kernel.ty(like).element.number()?)?))
    }

    /// For operations that can bound their result even if an operand may be anything.
    fn at_worst(&mut self, value: Value) -> Option<Register> {
        self.register(value).or_else(|| self.typed(Rule::Fixed, value))
    }

    fn block(&mut self, block: Block) {
        let kernel = self.kernel;
        for &id in &kernel[block].insts {
            let inst = &kernel[id];
            if let Some(looped) = kernel.as_for(id) {
                self.registers[looped.index.index()] = self.loop_index(&looped);
                for (carried, param) in looped.carried.iter().enumerate() {
                    self.registers[param.index()] = self.counter(&looped, carried);
                }
            }
            inst.blocks.iter().for_each(|&inner| self.block(inner));
            for (position, result) in inst.results.iter().enumerate() {
                self.registers[result.index()] = self.result(inst, position);
            }
        }
    }

    fn loop_index(&mut self, looped: &ForOperands) -> Option<Register> {
        let [start, stop, step] =
            [looped.start, looped.stop, looped.step].map(|x| self.at_worst(x));
        self.typed(Rule::LoopIndex([start?, stop?, step?]), looped.start)
    }

    /// A carried value that each iteration adds to or subtracts from.
    fn counter(&mut self, looped: &ForOperands, carried: usize) -> Option<Register> {
        let index = looped.index;
        let param = looped.carried[carried];
        let next = self.kernel.producer(looped.yields[carried])?;
        let (op, increment) = match (&next.op, &next.args[..]) {
            (&Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), &[x, by]) if x == param => (op, by),
            (Op::Binary(BinaryOp::Add), &[by, x]) if x == param => (BinaryOp::Add, by),
            _ => return None,
        };
        // The distance between two wider indices may not fit.
        if self.kernel.ty(index).element.storage().bits() > 32 {
            return None;
        }
        let values = [index, looped.start, looped.step, looped.inits[carried], increment];
        let [index, start, step, first, increment] = values.map(|value| self.register(value));
        let wide = Bounds::of(DType::I64)?;
        let distance = self.step(Rule::Binary(BinaryOp::Sub, [index?, start?]), wide);
        let rounds = self.step(Rule::Binary(BinaryOp::Div, [distance, step?]), wide);
        let zero = self.step(Rule::Fixed, Bounds::point(0));
        let rounds = self.step(Rule::Binary(BinaryOp::Max, [rounds, zero]), wide);
        let total = self.step(Rule::Binary(BinaryOp::Mul, [rounds, increment?]), wide);
        self.typed(Rule::Binary(op, [first?, total]), param)
    }

    fn result(&mut self, inst: &InstData, position: usize) -> Option<Register> {
        use BinaryOp::{And, Max, Min, Rem, Shr};
        let result = inst.results[position];
        let ty = self.kernel.ty(inst.results[position]);
        let dtype = ty.element.number().filter(|&dtype| Bounds::of(dtype).is_some())?;
        let arg = |at: usize| self.register(inst.args[at]);
        let rule = match inst.op {
            Op::Const(bits) => {
                return Some(self.step(Rule::Fixed, Bounds::point(dtype.int_value(bits) as i64)));
            }
            Op::Arange { start } => {
                let range =
                    Bounds { low: start.into(), high: i64::from(start) + ty.size() as i64 - 1 };
                Rule::Convert(self.step(Rule::Fixed, range))
            }
            Op::ProgramId(axis) => Rule::ProgramId(axis),
            Op::NumPrograms(axis) => Rule::NumPrograms(axis),
            Op::Broadcast | Op::Reshape | Op::Permute(_) | Op::Hint(..) => return arg(0),
            Op::Slice { .. } | Op::Gather { .. } | Op::Sort { .. } => return arg(0),
            Op::Unary(UnaryOp::Abs) => Rule::Abs(arg(0)?),
            Op::Binary(op @ (And | Max | Min | Rem | Shr)) => {
                let [left, right] = inst.sides();
                Rule::Binary(op, [self.at_worst(left)?, self.at_worst(right)?])
            }
            Op::Binary(op) => Rule::Binary(op, [arg(0)?, arg(1)?]),
            Op::Cast(_)
                if self.kernel.ty(inst.operand()).element.storage().bits() < dtype.bits() =>
            {
                Rule::Convert(self.at_worst(inst.operand())?)
            }
            Op::Cast(_) | Op::Bitcast => Rule::Convert(arg(0)?),
            Op::Concat { .. } => Rule::Either([arg(0)?, arg(1)?]),
            Op::Select => Rule::Either([
                self.register(inst.chosen(true))?,
                self.register(inst.chosen(false))?,
            ]),
            Op::If => {
                let arm = |at: usize| self.register(self.kernel[inst.blocks[at]].yields[position]);
                Rule::Either([arm(0)?, arm(1)?])
            }
            _ => return None,
        };
        self.typed(rule, result)
    }
}
