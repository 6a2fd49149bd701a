//! Elementwise operations.

use tilecall_interp::LibdeviceFunction;
use tilecall_ir::{BinaryOp, Comparison, DType, InstData, Op, Rounding, UnaryOp};

use super::cast::to_odd;
use super::lower::{Lowering, kind_of};
use super::math;
use super::run::Request;
use crate::llvm::simd::{Code, Kind, V};
use crate::llvm::{FloatPredicate, IntPredicate};

impl<'e> Lowering<'e> {
    pub fn elementwise(&mut self, inst: &InstData, args: &[V<'e>]) -> V<'e> {
        let (result, dtype) = (inst.results[0], self.dtype(inst.results[0]));
        match (&inst.op, args) {
            (&Op::Const(bits), []) => self.e.int(dtype.bits(), bits).bitcast(kind_of(dtype)),
            (&Op::Unary(op), &[x]) => self.unary(op, dtype, x),
            (&Op::Binary(op), &[a, b]) => self.binary(op, dtype, a, b),
            (&Op::Compare(op), &[a, b]) => self.compare(op, self.dtype(inst.args[0]), a, b),
            (Op::Fma, &[a, b, c]) => self.fma(dtype, [a, b, c]),
            (Op::Select, &[condition, a, b]) => condition.select(a, b),
            (&Op::Cast(rounding), &[x]) => {
                self.cast(x, self.dtype(inst.operand()), dtype, rounding)
            }
            (Op::Bitcast, &[x]) => x.bitcast(kind_of(dtype)),
            (Op::AddPtr, &[pointer, offset]) => {
                let pointee = self.kernel.ty(result).element.pointee().expect("a pointer");
                pointer
                    + offset.resize(64, self.dtype(inst.offset().offset).is_signed())
                        * pointee.bytes()
            }
            (Op::Libdevice(symbol), _) => match (symbol.as_str(), args) {
                ("__nv_tanhf", &[x]) => self.tanh(x),
                ("__nv_expf" | "__nv_fast_expf", &[x]) => self.exp(x),
                ("__nv_exp2f", &[x]) => self.exp2(x),
                ("__nv_logf" | "__nv_fast_logf", &[x]) => math::log(x),
                ("__nv_log2f" | "__nv_fast_log2f", &[x]) => math::log2(x),
                ("__nv_erff", &[x]) => self.erf(x),
                ("__nv_sinf" | "__nv_fast_sinf", &[x]) => self.sine(x, false),
                ("__nv_cosf" | "__nv_fast_cosf", &[x]) => self.sine(x, true),
                ("__nv_rsqrtf", &[x]) => self.unary(UnaryOp::Rsqrt, dtype, x),
                ("__nv_rintf" | "__nv_rint", &[x]) => x.apply("rint", &[]),
                ("__nv_sqrtf", &[x]) => self.unary(UnaryOp::Sqrt, dtype, x),
                _ => self.call(symbol, self.plan.functions[&result], args, dtype),
            },
            (op, _) => unreachable!("{op} is not elementwise"),
        }
    }

    /// Has Rust apply a function to each lane.
    fn call(
        &mut self,
        symbol: &str,
        function: LibdeviceFunction,
        args: &[V<'e>],
        result: DType,
    ) -> V<'e> {
        let lanes = args.iter().map(|arg| arg.lanes()).max().unwrap_or(1);
        let rows = self.allocate(DType::U64, LibdeviceFunction::MAX_ARITY as u32 * lanes);
        for (arg, row) in args.iter().zip(0..) {
            rows.offset(8 * row * lanes).store(arg.to_bits().resize(64, false).spread(lanes));
        }
        let symbol = symbol.to_owned();
        let dtypes = function.dtypes(args.len());
        self.request(Request::Function { function, symbol, dtypes, lanes: lanes as usize }, rows);
        rows.load(Kind::Int(64), lanes).resize(result.bits(), false).bitcast(kind_of(result))
    }

    /// Calls the C function with this name for `f64`, at the type of `args`.
    pub fn call_named(&mut self, name: &str, args: &[V<'e>]) -> V<'e> {
        let dtype = if args[0].bits() == 32 { DType::F32 } else { DType::F64 };
        let symbol = format!("__nv_{name}");
        let function = LibdeviceFunction::find(&symbol, &vec![dtype; args.len() + 1]);
        self.call(&symbol, function.expect("a function of the C library"), args, dtype)
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, x: V<'e>) -> V<'e> {
        use UnaryOp::*;
        match (op, dtype) {
            (Not, _) => !x,
            (Abs, _) if dtype.is_float() => (x.to_bits() & (dtype.mask() >> 1)).bitcast(x.kind()),
            (Abs, _) => x.less(0).select(x.like(0) - x, x),
            (Floor | Ceil, _) => {
                let whole =
                    self.widen(x, dtype).apply(if op == Floor { "floor" } else { "ceil" }, &[]);
                self.narrow(whole, dtype, Rounding::NearestEven)
            }
            (Sqrt | SqrtExact, _) => x.apply("sqrt", &[]),
            (Rsqrt, _) => x.like(1.0) / x.apply("sqrt", &[]),
            (Exp, DType::F32) => self.exp(x),
            (Exp2, DType::F32) => self.exp2(x),
            (Log, DType::F32) => math::log(x),
            (Log2, DType::F32) => math::log2(x),
            (Sin | Cos, DType::F32) => self.sine(x, op == Cos),
            (Erf, DType::F32) => self.erf(x),
            (Exp, _) => self.call_named("exp", &[x]),
            (Exp2, _) => self.call_named("exp2", &[x]),
            (Log, _) => self.call_named("log", &[x]),
            (Log2, _) => self.call_named("log2", &[x]),
            (Sin, _) => self.call_named("sin", &[x]),
            (Cos, _) => self.call_named("cos", &[x]),
            (Erf, _) => self.call_named("erf", &[x]),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, dtype: DType, a: V<'e>, b: V<'e>) -> V<'e> {
        use BinaryOp::*;
        if !dtype.is_float() {
            return integer_binary(op, dtype, a, b);
        }
        let (a, b) = (self.widen(a, dtype), self.widen(b, dtype));
        let fuses = self.fp_fusion && dtype.bits() >= 32;
        let loose = |x: V<'e>| if fuses { x.contractible() } else { x };
        let result = match op {
            Add => loose(a + b),
            Sub => loose(a - b),
            Mul => loose(a * b),
            Div | DivExact => a / b,
            Rem => self.call_named("fmod", &[a, b]),
            Min | Max | MinNan | MaxNan => {
                // Equal numbers differ at most in the sign of zero. With a NaN, this gives `b`.
                let (wins, tied) = match op {
                    Min | MinNan => (a.less(b), a.to_bits() | b.to_bits()),
                    _ => (a.greater(b), a.to_bits() & b.to_bits()),
                };
                let ordered = a.equals(b).select(tied.to_float(), wins.select(a, b));
                if matches!(op, Min | Max) { b } else { a }.is_nan().select(a, ordered)
            }
            MulHigh | And | Or | Xor | Shl | Shr => unreachable!("{op:?} takes integers"),
        };
        self.narrow(result, dtype, Rounding::NearestEven)
    }

    fn compare(&self, comparison: Comparison, dtype: DType, a: V<'e>, b: V<'e>) -> V<'e> {
        use {FloatPredicate as F, IntPredicate as I};
        let (signed, unsigned, float) = match comparison {
            Comparison::Eq => (I::EQ, I::EQ, F::OEQ),
            Comparison::Ne => (I::NE, I::NE, F::UNE),
            Comparison::Lt => (I::SLT, I::ULT, F::OLT),
            Comparison::Le => (I::SLE, I::ULE, F::OLE),
            Comparison::Gt => (I::SGT, I::UGT, F::OGT),
            Comparison::Ge => (I::SGE, I::UGE, F::OGE),
        };
        let [a, b] = [a, b].map(|x| if dtype.is_float() { self.widen(x, dtype) } else { x });
        a.compare(if dtype.is_signed() { signed } else { unsigned }, float, b)
    }

    fn fma(&self, dtype: DType, args: [V<'e>; 3]) -> V<'e> {
        if dtype.bits() >= 32 {
            return args[0].apply("fma", &args[1..]);
        }
        // The product is exact in `f64`. Knuth's TwoSum then shows how to round the sum to odd.
        let [a, b, c] = args.map(|x| self.widen(x, dtype).refloat(64));
        let (product, sum) = (a * b, a * b + c);
        let c_part = sum - product;
        let error = (product - (sum - c_part)) + (c - c_part);
        let rounded_away = error.less(0.0) ^ sum.less(0.0);
        let odd = ((sum.to_bits() - rounded_away.resize(64, false)) | 1).to_float();
        let sum = error.apply("fabs", &[]).above(0.0).select(odd, sum);
        self.narrow(to_odd(sum), dtype, Rounding::NearestEven)
    }
}

fn integer_binary<'e>(op: BinaryOp, dtype: DType, a: V<'e>, b: V<'e>) -> V<'e> {
    use BinaryOp::*;
    let (bits, signed) = (dtype.bits(), dtype.is_signed());
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        // The divisors that could trap are replaced by 1.
        Div | Rem if signed => {
            let divisor = (b + 1).above(1).select(b, 1);
            match op {
                Div => b.equals(-1).select(a.like(0) - a, a.binary(Code::LLVMSDiv, divisor)),
                _ => a.binary(Code::LLVMSRem, divisor),
            }
        }
        Div => a / b.differs(0).select(b, 1),
        Rem => a.binary(Code::LLVMURem, b.differs(0).select(b, 1)),
        MulHigh => {
            let product = a.resize(2 * bits, false) * b.resize(2 * bits, false);
            (product >> a.like(bits).resize(2 * bits, false)).resize(bits, false)
        }
        Shr if signed => a.binary(Code::LLVMAShr, b.apply("umin", &[b.like(bits - 1)])),
        Shl => b.below(bits).select(a << b, 0),
        Shr => b.below(bits).select(a >> b, 0),
        Min => a.apply(if signed { "smin" } else { "umin" }, &[b]),
        Max => a.apply(if signed { "smax" } else { "umax" }, &[b]),
        DivExact | MinNan | MaxNan => unreachable!("{op:?} takes floats"),
    }
}
