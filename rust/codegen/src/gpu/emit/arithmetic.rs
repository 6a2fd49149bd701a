//! Elementwise operations.

use std::f32::consts::{LN_2, LOG2_10, LOG2_E, LOG10_2};

use tilecall_ir::{BinaryOp, Comparison, DType, Rounding, UnaryOp};

use super::cast::{cast_all, narrow_toward_zero};
use super::dequantise::cast_integers;
use super::threads::Thread;
use super::tile::Tile;
use super::words::{Words, unpack};
use crate::gpu::ir::Op;
use crate::layout::{Layout, subsets};
use crate::llvm::{Effects, FloatPredicate, IntPredicate, Opcode, Val};

/// The registers of a result of type `to`.
pub fn elementwise<'c>(
    f: &Thread<'c>,
    op: &Op,
    args: &[Tile<'c>],
    to: DType,
    layout: Layout,
) -> Vec<Val<'c>> {
    let pair = match *op {
        // Neighbours in memory that lanes have parted were transposed on their way to registers.
        Op::Binary { pair: Some(pair), .. } | Op::Cast { pair: Some(pair), .. } => {
            match layout.lanes().contains(&pair) {
                true => layout.before_lanes().unwrap_or(0),
                false => pair & layout.regs,
            }
        }
        _ => 0,
    };
    let firsts = layout.without(pair).indices();
    let order: Vec<u32> = firsts.flat_map(|at| subsets(pair).map(move |by| at | by)).collect();
    let in_order = |arg: &Tile<'c>| order.iter().map(|&at| arg.at(at)).collect();
    let operands: Vec<Vec<Val>> = args.iter().map(in_order).collect();
    let dtypes: Vec<DType> = args.iter().map(|arg| arg.dtype).collect();
    let results = elements(f, op, &operands, &dtypes, to);
    let mut regs = results.clone();
    order.iter().zip(results).for_each(|(&at, result)| regs[layout.register(at)] = result);
    regs
}

/// Whether one instruction does the operation on both halves of a register.
pub fn takes_pairs(op: BinaryOp, dtype: DType) -> bool {
    use BinaryOp::{Add, Max, MaxNan, Min, MinNan, Mul, Sub};
    matches!(dtype, DType::F16 | DType::BF16)
        && matches!(op, Add | Sub | Mul | Min | Max | MinNan | MaxNan)
}

/// Neighbours go in pairs where one instruction does two.
fn elements<'c>(
    f: &Thread<'c>,
    op: &Op,
    args: &[Vec<Val<'c>>],
    dtypes: &[DType],
    to: DType,
) -> Vec<Val<'c>> {
    let count = args.first().map_or(1, Vec::len);
    let apply = |operands: &[Val<'c>]| element(f, op, operands, dtypes, to);
    match *op {
        Op::Cast { rounding: Rounding::NearestEven, range, .. } => match range {
            Some([low, high]) => {
                cast_integers(f, &args[0], dtypes[0], low.into()..=high.into(), to)
            }
            None if dtypes[0].is_int() && to.is_float() => {
                cast_integers(f, &args[0], dtypes[0], i128::MIN..=i128::MAX, to)
            }
            None => cast_all(f, &args[0], dtypes[0], to),
        },
        Op::Binary { op, .. } if takes_pairs(op, to) && count > 1 => {
            let pairs = args[0].chunks(2).zip(args[1].chunks(2));
            pairs.flat_map(|(a, b)| f.elements(apply(&[f.vector(a), f.vector(b)]))).collect()
        }
        // In a loop, LLVM would keep each element's distance from the label in a register of its own.
        Op::Compare(how @ (Comparison::Eq | Comparison::Ne))
            if dtypes[0] == DType::I32 && args.iter().any(|arg| is_label(f, arg)) =>
        {
            let name = if how == Comparison::Eq { "setp.eq.b32" } else { "setp.ne.b32" };
            let test = |(&a, &b): (&Val<'c>, &Val<'c>)| f.instruction(name, f.ty(to), &[a, b]);
            args[0].iter().zip(&args[1]).map(test).collect()
        }
        // LLVM would take a shared address apart to add each count, in four instructions and not two.
        Op::Offset(2..)
            if (1..count).any(|at| args[0][at] == args[0][0] && args[1][at] != args[1][0]) =>
        {
            let hide = |address: Val<'c>| match f.is_made_by(address, Opcode::Add) {
                true => f.instruction("mov.b64", address.get_type(), &[address]),
                false => address,
            };
            args[0]
                .iter()
                .zip(&args[1])
                .map(|(&address, &count)| apply(&[hide(address), count]))
                .collect()
        }
        // Apart, the two would take a register each.
        Op::Select if matches!(to, DType::F16 | DType::BF16) && count > 1 => {
            let select = |at: usize| {
                let [a, b] =
                    [1, 2].map(|arm| f.bitcast(f.vector(&args[arm][at..at + 2]), DType::U32));
                let word = match args[0][at..at + 2] {
                    [low, high] if low != high => {
                        let low = f.select(low, f.u32(0x0010), f.u32(0x0054));
                        let bytes = f.or(low, f.select(high, f.u32(0x3200), f.u32(0x7600)));
                        f.instruction("prmt.b32", a.get_type(), &[a, b, bytes])
                    }
                    _ => f.select(args[0][at], a, b),
                };
                unpack(f, &[word], Words::new(to, 2))
            };
            (0..count).step_by(2).flat_map(select).collect()
        }
        _ => (0..count).map(|at| apply(&Vec::from_iter(args.iter().map(|arg| arg[at])))).collect(),
    }
}

/// Whether many elements are one value that only the run knows.
fn is_label<'c>(f: &Thread<'c>, elements: &[Val<'c>]) -> bool {
    const MANY: usize = 4;
    elements.len() >= MANY
        && elements.iter().all(|&element| element == elements[0])
        && f.known(elements[0]).is_none()
}

fn element<'c>(f: &Thread<'c>, op: &Op, args: &[Val<'c>], dtypes: &[DType], to: DType) -> Val<'c> {
    match (op, args) {
        (&Op::Unary(op), &[x]) => unary(f, op, to, x),
        (&Op::Binary { op, fuse: true, .. }, &[a, b]) => f.contractible(binary(f, op, to, a, b)),
        (&Op::Binary { op, .. }, &[a, b]) => binary(f, op, to, a, b),
        (&Op::Compare(how), &[a, b]) => comparison(f, how, dtypes[0], a, b),
        (Op::Fma, _) => f.overloaded("fma", args),
        (Op::Select, &[condition, a, b]) => f.select(condition, a, b),
        (Op::Cast { .. }, &[x]) => narrow_toward_zero(f, x, to),
        // LLVM aborts on seeing the sign of one 16-bit float changed and then read as the other.
        (Op::Bitcast, &[x]) if matches!(to, DType::F16 | DType::BF16) => {
            let bits = f.bitcast(x, DType::U16);
            f.bitcast(f.instruction("mov.b16", bits.get_type(), &[bits]), to)
        }
        (Op::Bitcast, &[x]) => f.bitcast(x, to),
        (Op::Offset(bytes), &[address, count]) => {
            let count = f.resize(count, DType::U64, dtypes[1].is_signed());
            f.add(address, f.shift(count, bytes.ilog2() as i32))
        }
        (Op::Libdevice(symbol), _) => {
            fast(f, symbol, args).unwrap_or_else(|| f.call_for(symbol, f.ty(to), args))
        }
        _ => unreachable!("{op:?} is not elementwise on {} operands", args.len()),
    }
}

/// Those of libdevice's approximations that would take three times as long to keep subnormal numbers.
/// They flush them, as under Triton.
fn fast<'c>(f: &Thread<'c>, symbol: &str, args: &[Val<'c>]) -> Option<Val<'c>> {
    let flushing = |name: &str, args: &[Val<'c>]| {
        f.instruction(&format!("{name}.approx.ftz.f32"), args[0].get_type(), args)
    };
    let times = |x: Val<'c>, factor: f32| f.binary(Opcode::FMul, x, f.f32(factor));
    Some(match (symbol.strip_prefix("__nv_fast_")?, args) {
        ("expf", &[x]) => flushing("ex2", &[times(x, LOG2_E)]),
        ("exp10f", &[x]) => flushing("ex2", &[times(x, LOG2_10)]),
        ("log2f", _) => flushing("lg2", args),
        ("logf", _) => times(flushing("lg2", args), LN_2),
        ("log10f", _) => times(flushing("lg2", args), LOG10_2),
        ("powf", &[x, y]) => flushing("ex2", &[f.binary(Opcode::FMul, y, flushing("lg2", &[x]))]),
        ("fdividef", _) => flushing("div", args),
        _ => return None,
    })
}

/// Calls libdevice's `f32` or `f64` version of a C function.
fn libdevice<'c>(f: &Thread<'c>, name: &str, dtype: DType, args: &[Val<'c>]) -> Val<'c> {
    let suffix = if dtype == DType::F32 { "f" } else { "" };
    f.call_for(&format!("__nv_{name}{suffix}"), f.ty(dtype), args)
}

fn unary<'c>(f: &Thread<'c>, op: UnaryOp, dtype: DType, x: Val<'c>) -> Val<'c> {
    let is_f32 = dtype == DType::F32;
    let approximate = |name: &str, x: Val<'c>| f.instruction(name, x.get_type(), &[x]);
    match op {
        UnaryOp::Not => f.xor(x, f.like(x, -1)),
        UnaryOp::Abs if dtype.is_float() => f.overloaded("fabs", &[x]),
        UnaryOp::Abs => f.overloaded("abs", &[x, f.bool(false)]),
        UnaryOp::Floor => f.overloaded("floor", &[x]),
        UnaryOp::Ceil => f.overloaded("ceil", &[x]),
        UnaryOp::Sqrt if is_f32 => approximate("sqrt.approx.f32", x),
        UnaryOp::Sqrt | UnaryOp::SqrtExact => f.overloaded("sqrt", &[x]),
        UnaryOp::Rsqrt if is_f32 => approximate("rsqrt.approx.f32", x),
        UnaryOp::Rsqrt => libdevice(f, "rsqrt", dtype, &[x]),
        UnaryOp::Exp if is_f32 => {
            approximate("ex2.approx.f32", f.binary(Opcode::FMul, x, f.f32(LOG2_E)))
        }
        UnaryOp::Exp => libdevice(f, "exp", dtype, &[x]),
        // Subnormal results become zero, as under Triton; keeping them would slow attention.
        UnaryOp::Exp2 if is_f32 => approximate("ex2.approx.ftz.f32", x),
        UnaryOp::Exp2 => libdevice(f, "exp2", dtype, &[x]),
        UnaryOp::Log => libdevice(f, "log", dtype, &[x]),
        UnaryOp::Log2 => libdevice(f, "log2", dtype, &[x]),
        UnaryOp::Sin => libdevice(f, "sin", dtype, &[x]),
        UnaryOp::Cos => libdevice(f, "cos", dtype, &[x]),
        UnaryOp::Erf => libdevice(f, "erf", dtype, &[x]),
    }
}

pub fn binary<'c>(f: &Thread<'c>, op: BinaryOp, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
    if dtype.is_float() {
        float_binary(f, op, dtype, a, b)
    } else {
        integer_binary(f, op, dtype, a, b)
    }
}

fn float_binary<'c>(f: &Thread<'c>, op: BinaryOp, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
    match op {
        BinaryOp::Add => f.binary(Opcode::FAdd, a, b),
        BinaryOp::Sub => f.binary(Opcode::FSub, a, b),
        BinaryOp::Mul => f.binary(Opcode::FMul, a, b),
        BinaryOp::Div if dtype == DType::F32 => {
            f.instruction("div.full.f32", a.get_type(), &[a, b])
        }
        BinaryOp::Div | BinaryOp::DivExact => f.binary(Opcode::FDiv, a, b),
        // LLVM's own remainder is inexact on this target.
        BinaryOp::Rem => libdevice(f, "fmod", dtype, &[a, b]),
        BinaryOp::Min => f.overloaded("minnum", &[a, b]),
        BinaryOp::Max => f.overloaded("maxnum", &[a, b]),
        BinaryOp::MinNan => f.overloaded("minimum", &[a, b]),
        BinaryOp::MaxNan => f.overloaded("maximum", &[a, b]),
        _ => unreachable!("{op:?} takes no floats"),
    }
}

fn integer_binary<'c>(
    f: &Thread<'c>,
    op: BinaryOp,
    dtype: DType,
    a: Val<'c>,
    b: Val<'c>,
) -> Val<'c> {
    let signed = dtype.is_signed();
    match op {
        BinaryOp::Add => f.add(a, b),
        BinaryOp::Sub => f.sub(a, b),
        BinaryOp::Mul => f.mul(a, b),
        BinaryOp::And => f.and(a, b),
        BinaryOp::Or => f.or(a, b),
        BinaryOp::Xor => f.xor(a, b),
        BinaryOp::Div | BinaryOp::Rem => divide(f, op == BinaryOp::Rem, dtype, a, b),
        BinaryOp::MulHigh => {
            f.instruction(&format!("mul.hi.u{}", dtype.bits()), a.get_type(), &[a, b])
        }
        BinaryOp::Shr if signed => {
            let amount = f.overloaded("umin", &[b, f.like(b, i64::from(dtype.bits()) - 1)]);
            f.binary(Opcode::AShr, a, amount)
        }
        BinaryOp::Shl | BinaryOp::Shr => {
            // LLVM turns this pattern into one instruction, which reads 32 bits of the amount.
            let width = f.like(b, dtype.bits().into());
            let is_wide = dtype.bits() > 32 && f.known(b).is_none();
            let b = if is_wide { f.instruction("min.u64", b.get_type(), &[b, width]) } else { b };
            let shifted =
                f.binary(if op == BinaryOp::Shl { Opcode::Shl } else { Opcode::LShr }, a, b);
            f.select(f.compare(IntPredicate::ULT, b, width), shifted, f.like(a, 0))
        }
        BinaryOp::Min => f.overloaded(if signed { "smin" } else { "umin" }, &[a, b]),
        BinaryOp::Max => f.overloaded(if signed { "smax" } else { "umax" }, &[a, b]),
        _ => unreachable!("{op:?} takes no integers"),
    }
}

/// LLVM takes a zero divisor or an overflow as proof that the code never runs, and PTX does
/// not, so LLVM only sees the divisions that are harmless, which it can turn into products.
fn divide<'c>(f: &Thread<'c>, remainder: bool, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
    let signed = dtype.is_signed();
    if f.known(b).is_some_and(|divisor| divisor != 0 && divisor != dtype.mask()) {
        let opcodes =
            if signed { [Opcode::SDiv, Opcode::SRem] } else { [Opcode::UDiv, Opcode::URem] };
        return f.binary(opcodes[usize::from(remainder)], a, b);
    }
    let name = format!("div.{}{}", if signed { 's' } else { 'u' }, dtype.bits().max(32));
    let quotient = if dtype.bits() == 64 {
        divide_long(f, &name, a, b)
    } else {
        let words = [a, b].map(|x| f.resize(x, DType::U32, signed));
        f.resize(f.instruction(&name, f.ty(DType::U32), &words), dtype, false)
    };
    if remainder { f.sub(a, f.mul(quotient, b)) } else { quotient }
}

/// Most 64-bit numbers are indices that would fit in 32 bits, which divide several times faster.
fn divide_long<'c>(f: &Thread<'c>, name: &str, a: Val<'c>, b: Val<'c>) -> Val<'c> {
    let words = [a, b].map(|x| f.resize(x, DType::U32, false));
    let short = f.resize(f.instruction("div.u32", f.ty(DType::U32), &words), DType::U64, false);
    let is_long = f.is_nonzero(f.shift(f.or(a, b), -32));
    f.update(&format!("@$3 {name} $0, $1, $2;"), Effects::None, &[short], &[a, b, is_long])[0]
}

fn comparison<'c>(
    f: &Thread<'c>,
    comparison: Comparison,
    dtype: DType,
    a: Val<'c>,
    b: Val<'c>,
) -> Val<'c> {
    use {FloatPredicate as F, IntPredicate as I};
    let (float, signed, unsigned) = match comparison {
        Comparison::Eq => (F::OEQ, I::EQ, I::EQ),
        Comparison::Ne => (F::UNE, I::NE, I::NE),
        Comparison::Lt => (F::OLT, I::SLT, I::ULT),
        Comparison::Le => (F::OLE, I::SLE, I::ULE),
        Comparison::Gt => (F::OGT, I::SGT, I::UGT),
        Comparison::Ge => (F::OGE, I::SGE, I::UGE),
    };
    match dtype {
        _ if dtype.is_float() => f.compare_floats(float, a, b),
        _ => f.compare(if dtype.is_signed() { signed } else { unsigned }, a, b),
    }
}
