//! Elementwise operations.

use std::f32::consts::LOG2_E;

use tilecall_ir::{BinaryOp, Comparison, DType, InstData, Op, Rounding, UnaryOp};

use super::Lowering;
use super::tiles::Tile;
use crate::layout::{Layout, subsets};
use crate::llvm::{FloatPredicate, IntPredicate, Opcode, Val};

impl<'c> Lowering<'_, 'c> {
    pub(super) fn elementwise(
        &mut self,
        inst: &InstData,
        args: &[Tile<'c>],
        layout: Layout,
    ) -> Vec<Val<'c>> {
        if let Op::InlineAsm(asm) = &inst.op {
            return self.apply_assembly(inst, asm, args, layout.len()).remove(0);
        }
        let pair = self.cx.pairs.get(&inst.results[0]).map_or(0, |bit| bit & layout.regs);
        let firsts = layout.without(pair).indices();
        let order: Vec<u32> = firsts.flat_map(|at| subsets(pair).map(move |by| at | by)).collect();
        let in_order = |arg: &Tile<'c>| order.iter().map(|&at| arg.at(at)).collect();
        let results = self.elements(inst, &args.iter().map(in_order).collect::<Vec<_>>());
        let mut regs = results.clone();
        order.iter().zip(results).for_each(|(&at, result)| regs[layout.register(at)] = result);
        regs
    }

    /// Neighbours go in pairs where one instruction does two.
    fn elements(&self, inst: &InstData, args: &[Vec<Val<'c>>]) -> Vec<Val<'c>> {
        let (f, to) = (&self.f, self.dtype(inst.results[0]));
        let count = args.first().map_or(1, Vec::len);
        match &inst.op {
            Op::Cast(Rounding::NearestEven) => {
                let (from, range) =
                    (self.dtype(inst.args[0]), || self.cx.index.range(inst.args[0]));
                match from.is_int() && to.is_float() {
                    true => self.cast_integers(&args[0], from, range(), to),
                    false => self.cast_all(&args[0], from, to),
                }
            }
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)
                if matches!(to, DType::F16 | DType::BF16) && count > 1 =>
            {
                let pairs = args[0].chunks(2).zip(args[1].chunks(2));
                let both = pairs.map(|(a, b)| self.element(inst, &[f.vector(a), f.vector(b)]));
                both.flat_map(|pair| f.elements(pair)).collect()
            }
            _ => (0..count)
                .map(|at| self.element(inst, &args.iter().map(|arg| arg[at]).collect::<Vec<_>>()))
                .collect(),
        }
    }

    /// A view is worked out anew for each layout, and must come out the same in all. So a sum that
    /// is one takes in no product: which one, if any, would depend on the layout.
    fn may_fuse(&self, op: BinaryOp, inst: &InstData) -> bool {
        let is_held_sum =
            matches!(op, BinaryOp::Add | BinaryOp::Sub) && !self.cx.views.is_view(inst.results[0]);
        self.options.fp_fusion && (op == BinaryOp::Mul || is_held_sum)
    }

    fn element(&self, inst: &InstData, args: &[Val<'c>]) -> Val<'c> {
        let (f, to) = (&self.f, self.dtype(inst.results[0]));
        let dtype = inst.args.first().map_or(to, |&first| self.dtype(first));
        match &inst.op {
            Op::Unary(op) => self.unary(*op, dtype, args[0]),
            Op::Binary(op) if dtype.is_float() && self.may_fuse(*op, inst) => {
                f.contractible(self.binary(*op, dtype, args[0], args[1]))
            }
            Op::Binary(op) => self.binary(*op, dtype, args[0], args[1]),
            Op::Compare(comparison) => self.comparison(*comparison, dtype, args[0], args[1]),
            Op::Fma => f.overloaded("fma", args),
            Op::Select => f.select(args[0], args[1], args[2]),
            Op::Cast(_) => self.narrow_toward_zero(args[0], to),
            // LLVM aborts on seeing the sign of one 16-bit float changed and then read as the other.
            Op::Bitcast if matches!(to, DType::F16 | DType::BF16) => {
                let bits = f.bitcast(args[0], DType::U16);
                f.bitcast(f.instruction("mov.b16", bits.get_type(), &[bits]), to)
            }
            Op::Bitcast => f.bitcast(args[0], to),
            Op::AddPtr => {
                let pointee = self.kernel.ty(inst.args[0]).element.pointee().expect("a pointer");
                let offset = f.resize(args[1], DType::U64, self.dtype(inst.args[1]).is_signed());
                f.add(args[0], f.shift(offset, pointee.bytes().ilog2() as i32))
            }
            Op::Libdevice(symbol) => f.call_for(symbol, f.ty(to), args),
            op => unreachable!("{op} is not elementwise"),
        }
    }

    /// Calls libdevice's `f32` or `f64` version of a C function.
    fn libdevice(&self, name: &str, dtype: DType, args: &[Val<'c>]) -> Val<'c> {
        let suffix = if dtype == DType::F32 { "f" } else { "" };
        self.f.call_for(&format!("__nv_{name}{suffix}"), self.f.ty(dtype), args)
    }

    fn unary(&self, op: UnaryOp, dtype: DType, x: Val<'c>) -> Val<'c> {
        let (f, is_f32) = (&self.f, dtype == DType::F32);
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
            UnaryOp::Rsqrt => self.libdevice("rsqrt", dtype, &[x]),
            UnaryOp::Exp if is_f32 => {
                approximate("ex2.approx.f32", f.binary(Opcode::FMul, x, f.f32(LOG2_E)))
            }
            UnaryOp::Exp => self.libdevice("exp", dtype, &[x]),
            // Subnormal results become zero, as under Triton; keeping them would slow attention.
            UnaryOp::Exp2 if is_f32 => approximate("ex2.approx.ftz.f32", x),
            UnaryOp::Exp2 => self.libdevice("exp2", dtype, &[x]),
            UnaryOp::Log => self.libdevice("log", dtype, &[x]),
            UnaryOp::Log2 => self.libdevice("log2", dtype, &[x]),
            UnaryOp::Sin => self.libdevice("sin", dtype, &[x]),
            UnaryOp::Cos => self.libdevice("cos", dtype, &[x]),
            UnaryOp::Erf => self.libdevice("erf", dtype, &[x]),
        }
    }

    pub(super) fn binary(&self, op: BinaryOp, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if dtype.is_float() {
            self.float_binary(op, dtype, a, b)
        } else {
            self.integer_binary(op, dtype, a, b)
        }
    }

    fn float_binary(&self, op: BinaryOp, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let f = &self.f;
        match op {
            BinaryOp::Add => f.binary(Opcode::FAdd, a, b),
            BinaryOp::Sub => f.binary(Opcode::FSub, a, b),
            BinaryOp::Mul => f.binary(Opcode::FMul, a, b),
            BinaryOp::Div if dtype == DType::F32 => {
                f.instruction("div.full.f32", a.get_type(), &[a, b])
            }
            BinaryOp::Div | BinaryOp::DivExact => f.binary(Opcode::FDiv, a, b),
            // LLVM's own remainder is inexact on this target.
            BinaryOp::Rem => self.libdevice("fmod", dtype, &[a, b]),
            BinaryOp::Min => f.overloaded("minnum", &[a, b]),
            BinaryOp::Max => f.overloaded("maxnum", &[a, b]),
            BinaryOp::MinNan => f.overloaded("minimum", &[a, b]),
            BinaryOp::MaxNan => f.overloaded("maximum", &[a, b]),
            _ => unreachable!("{op:?} takes no floats"),
        }
    }

    fn integer_binary(&self, op: BinaryOp, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (f, signed) = (&self.f, dtype.is_signed());
        match op {
            BinaryOp::Add => f.add(a, b),
            BinaryOp::Sub => f.sub(a, b),
            BinaryOp::Mul => f.mul(a, b),
            BinaryOp::And => f.and(a, b),
            BinaryOp::Or => f.or(a, b),
            BinaryOp::Xor => f.xor(a, b),
            BinaryOp::Div | BinaryOp::Rem => self.divide(op == BinaryOp::Rem, dtype, a, b),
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
                let b =
                    if is_wide { f.instruction("min.u64", b.get_type(), &[b, width]) } else { b };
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
    fn divide(&self, remainder: bool, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (f, signed) = (&self.f, dtype.is_signed());
        if f.known(b).is_some_and(|divisor| divisor != 0 && divisor != dtype.mask()) {
            let opcodes =
                if signed { [Opcode::SDiv, Opcode::SRem] } else { [Opcode::UDiv, Opcode::URem] };
            return f.binary(opcodes[usize::from(remainder)], a, b);
        }
        let wide = if dtype.bits() == 64 { DType::U64 } else { DType::U32 };
        let name = format!("div.{}{}", if signed { 's' } else { 'u' }, wide.bits());
        let quotient = f.instruction(&name, f.ty(wide), &[a, b].map(|x| f.resize(x, wide, signed)));
        let quotient = f.resize(quotient, dtype, false);
        if remainder { f.sub(a, f.mul(quotient, b)) } else { quotient }
    }

    fn comparison(&self, comparison: Comparison, dtype: DType, a: Val<'c>, b: Val<'c>) -> Val<'c> {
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
            _ if dtype.is_float() => self.f.compare_floats(float, a, b),
            _ => self.f.compare(if dtype.is_signed() { signed } else { unsigned }, a, b),
        }
    }
}
