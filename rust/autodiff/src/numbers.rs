//! What is known of a kernel's numbers before it runs.

use half::{bf16, f16};
use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, DType, Definition, InstData, Kernel, Op, UnaryOp, Value};

use crate::launch::{Arg, Launch, Subject};
use crate::slopes::names;
use crate::structure::{combining_op, is_float, is_move};

/// How far back from a value its facts are sought.
const MOST_DEPTH: u32 = 10;

/// The one number that every element holds in a launch. The kernel begins with its parameters.
pub(crate) fn number(launch: &Launch, kernel: &Kernel, value: Value) -> Option<f64> {
    fold(launch, kernel, value, MOST_DEPTH)
}

fn fold(launch: &Launch, kernel: &Kernel, value: Value, depth: u32) -> Option<f64> {
    let dtype = kernel.ty(value).element.number()?;
    let inst = match kernel.definition(value) {
        Definition::Result(inst, _) => &kernel[inst],
        Definition::Param(Kernel::BODY, position) => {
            let Arg::Number(bits) = *launch.args.get(position)? else { return None };
            return decode(dtype, bits?);
        }
        Definition::Param(..) => return None,
    };
    let arg = |position: usize| fold(launch, kernel, inst.args[position], depth.checked_sub(1)?);
    let exact = match inst.op {
        Op::Const(bits) => return decode(dtype, bits),
        _ if is_move(inst) => return arg(0),
        Op::Cast(_) => arg(0)?,
        Op::Binary(BinaryOp::Add) => arg(0)? + arg(1)?,
        Op::Binary(BinaryOp::Sub) => arg(0)? - arg(1)?,
        Op::Binary(BinaryOp::Mul) => arg(0)? * arg(1)?,
        Op::Binary(BinaryOp::Div | BinaryOp::DivExact) => arg(0)? / arg(1)?,
        _ => return None,
    };
    match dtype {
        DType::F64 => Some(exact),
        DType::F32 => Some((exact as f32).into()),
        DType::F16 => Some(f16::from_f64(exact).into()),
        DType::BF16 => Some(bf16::from_f64(exact).into()),
        // No type wraps a small natural number, and a quotient of integers truncates.
        _ if dtype.is_int() && dtype.bits() >= 32 => {
            (0.0..f64::from(i32::MAX)).contains(&exact).then_some(exact.trunc())
        }
        _ => (exact == 0.0).then_some(exact),
    }
}

impl Subject<'_> {
    pub fn number(&self, value: Value) -> Option<f64> {
        number(self.launch, &self.kernel, value)
    }

    /// Whether a value is finite even in lanes that are masked off, if the arrays are finite and no
    /// sum or product overflows. The values in `bounded` are taken to be.
    pub fn is_finite(&self, value: Value, bounded: &FxHashSet<Value>) -> bool {
        use BinaryOp::{Add, Max, Min, Mul, Sub};
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            let is_float = self.kernel.ty(value).element.storage().is_float();
            if !is_float || bounded.contains(&value) || !seen.insert(value) {
                continue;
            }
            match (self.number(value), self.kernel.producer(value)) {
                (Some(number), _) if number.is_finite() => {}
                (None, Some(inst)) => match inst.op {
                    Op::Load(_) => pending.push(inst.access().value),
                    Op::Binary(Add | Sub | Mul | Min | Max) | Op::Unary(UnaryOp::Abs) => {
                        pending.extend(&inst.args)
                    }
                    Op::Cast(_) | Op::Select | Op::Dot(_) | Op::Fma => pending.extend(&inst.args),
                    Op::Binary(BinaryOp::Div | BinaryOp::DivExact)
                        if let [_, divisor] = inst.sides()
                            && self.sign(divisor) == Sign::Positive =>
                    {
                        pending.extend(&inst.args)
                    }
                    Op::Unary(UnaryOp::Sqrt | UnaryOp::SqrtExact | UnaryOp::Rsqrt)
                        if self.sign(inst.operand()) == Sign::Positive =>
                    {
                        pending.extend(&inst.args)
                    }
                    Op::Reduce { .. } if combining_op(&self.kernel, inst) == Some(Add) => {
                        pending.extend(&inst.args)
                    }
                    _ if is_move(inst) => pending.extend(&inst.args),
                    _ => return false,
                },
                _ => return false,
            }
        }
        true
    }

    /// Whether the slope of an instruction may be infinite where its result is finite.
    pub fn is_steep(&self, inst: &InstData) -> bool {
        const ROOTS: [&str; 5] = ["sqrt", "fsqrt", "dsqrt", "cbrt", "pow"];
        const ARCS: [&str; 3] = ["asin", "acos", "acosh"];
        let may_be_zero = || self.sign(inst.args[0]) != Sign::Positive;
        match &inst.op {
            Op::Unary(UnaryOp::Sqrt | UnaryOp::SqrtExact) => may_be_zero(),
            Op::Libdevice(symbol) => names(symbol)
                .any(|name| ARCS.contains(&name) || (ROOTS.contains(&name) && may_be_zero())),
            _ => false,
        }
    }

    /// What is known of a finite value. A positive one is at least some constant, as a variance
    /// with its epsilon is, so its reciprocal is finite too.
    fn sign(&self, value: Value) -> Sign {
        self.sign_within(value, MOST_DEPTH)
    }

    fn sign_within(&self, value: Value, depth: u32) -> Sign {
        let inst = match (self.number(value), self.kernel.producer(value)) {
            (Some(number), _) if number > 0.0 => return Sign::Positive,
            (Some(0.0), _) => return Sign::NotNegative,
            (None, Some(inst)) if depth > 0 && is_float(&self.kernel, value) => inst,
            _ => return Sign::Unknown,
        };
        let arg = |position: usize| self.sign_within(inst.args[position], depth - 1);
        match inst.op {
            Op::Binary(BinaryOp::Mul)
                if let [a, b] = inst.sides()
                    && a == b =>
            {
                Sign::NotNegative
            }
            Op::Binary(BinaryOp::Add) => match [arg(0), arg(1)] {
                [Sign::Unknown, _] | [_, Sign::Unknown] => Sign::Unknown,
                [a, b] => a.max(b),
            },
            // A product or a quotient may underflow.
            Op::Binary(BinaryOp::Mul | BinaryOp::Div | BinaryOp::DivExact) => {
                arg(0).min(arg(1)).min(Sign::NotNegative)
            }
            Op::Select => arg(1).min(arg(2)),
            Op::Unary(UnaryOp::Sqrt | UnaryOp::SqrtExact) => arg(0),
            Op::Reduce { .. } if combining_op(&self.kernel, inst) == Some(BinaryOp::Add) => arg(0),
            _ if is_move(inst) => arg(0),
            _ => Sign::Unknown,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Unknown,
    NotNegative,
    Positive,
}

fn decode(dtype: DType, bits: u64) -> Option<f64> {
    match dtype {
        DType::F64 => Some(f64::from_bits(bits)),
        DType::F32 => Some(f32::from_bits(bits as u32).into()),
        DType::F16 => Some(f16::from_bits(bits as u16).into()),
        DType::BF16 => Some(bf16::from_bits(bits as u16).into()),
        DType::F8E4M3 | DType::F8E5M2 => (bits & dtype.mask() == 0).then_some(0.0),
        _ => i32::try_from(dtype.int_value(bits)).ok().map(f64::from),
    }
}
