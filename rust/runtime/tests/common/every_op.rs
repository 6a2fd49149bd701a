//! A kernel with every operation and every value of every attribute that format 1 has.

use tilecall_ir::*;

pub fn every_op() -> Kernel {
    let mut kernel = Kernel::new("every \"op\" \u{3c0}");
    for dtype in DType::ALL {
        kernel.add_param(dtype.name(), Type::scalar(dtype), dtype.is_int());
    }
    let pointer = kernel.add_param("p", Type::scalar(Element::Pointer(DType::U32)), true);
    let mut locate = |file: &str, line, caller| {
        let (file, function, text) = (file.into(), format!("f{line}"), "x = \"y\"".into());
        Some(kernel.add_location(Location { file, function, line, text, caller }))
    };
    let outer = locate("/home/someone/outer.py", 3, None);
    let inner = locate("C:\\Users\\someone\\inner.py", 9, outer);

    let mut b = Builder::new(kernel);
    b.span = inner;
    elementwise(&mut b);
    b.span = None;
    tiles(&mut b);
    b.span = outer;
    effects(&mut b, pointer);
    control(&mut b);
    b.kernel
}

fn elementwise(b: &mut Builder) {
    use {BinaryOp::*, Comparison::*, UnaryOp::*};
    let (real, whole) = (b.constant(DType::F32, 0x3f80_0000), b.constant(DType::U64, u64::MAX));
    b.unary(Not, whole);
    for op in [Abs, Floor, Ceil, Sqrt, SqrtExact, Rsqrt, Exp, Exp2, Log, Log2, Sin, Cos, Erf] {
        b.unary(op, real);
    }
    for op in [Add, Sub, Mul, Div, DivExact, Rem, Min, Max, MinNan, MaxNan] {
        b.binary(op, real, real);
    }
    for op in [MulHigh, And, Or, Xor, Shl, Shr] {
        b.binary(op, whole, whole);
    }
    let [truth, ..] = [Eq, Ne, Lt, Le, Gt, Ge].map(|op| b.compare(op, real, real));
    b.select(truth, real, real);
    b.value(Op::Fma, &[real; 3], Type::scalar(DType::F32));
    b.cast(real, DType::BF16);
    b.value(Op::Cast(Rounding::TowardZero), &[real], Type::scalar(DType::F16));
    b.bitcast(real, DType::I32);
    b.value(Op::Libdevice("__nv_tanhf".into()), &[real], Type::scalar(DType::F32));
    let (text, constraints) = ("mov.b32 $0, $1;\n".into(), "=r,r".into());
    let asm = InlineAsm { text, constraints, pack: 1, pure: true };
    b.value(Op::InlineAsm(asm), &[real], Type::scalar(DType::F32));
}

fn tiles(b: &mut Builder) {
    let ints = |shape: &[u32]| Type::tile(DType::I32, shape);
    let row = b.arange(-3, 8);
    let matrix = b.reshape(row, &[2, 4]);
    b.permute(matrix, &[1, 0]);
    b.value(Op::Slice { axis: 1, start: 2 }, &[matrix], ints(&[2, 2]));
    b.value(Op::Concat { axis: 1 }, &[matrix; 2], ints(&[2, 8]));
    b.value(Op::Gather { axis: 1 }, &[matrix; 2], ints(&[2, 4]));
    b.value(Op::Scatter { axis: 0 }, &[matrix; 3], ints(&[2, 4]));
    for (op, shape) in
        [(Op::Reduce { axis: 1 }, &[2][..]), (Op::Scan { axis: 1, reverse: true }, &[2, 4])]
    {
        let sum = b.nested(&[ints(&[]), ints(&[])], |b, pair| {
            [b.binary(BinaryOp::Add, pair[0], pair[1])][..].into()
        });
        b.inst(op, &[matrix], &[sum], &[ints(shape)]);
    }
    b.value(Op::Sort { descending: true }, &[row], ints(&[8]));
    let mask = b.full(DType::Bool, 1, &[8]);
    b.value(Op::Histogram, &[row, mask], ints(&[4]));
    let square = b.full(DType::F32, 0, &[16, 16]);
    for precision in [DotPrecision::Ieee, DotPrecision::Tf32, DotPrecision::Tf32x3] {
        b.value(Op::Dot(precision), &[square; 3], b.ty(square).clone());
    }
    for hint in [Hint::MultipleOf, Hint::Contiguous, Hint::Constant] {
        b.value(Op::Hint(hint, [1, 2][..].into()), &[matrix], ints(&[2, 4]));
    }
}

fn effects(b: &mut Builder, base: Value) {
    use {AtomicOp::*, CacheModifier::*, MemoryOrder::*, MemoryScope::*};
    let (x, mask) = (b.constant(DType::U32, 1), b.constant(DType::Bool, 1));
    let (pointer, ty) = (b.add_ptr(base, x), Type::scalar(DType::U32));
    for (cache, eviction) in [(Ca, Eviction::First), (Cv, Eviction::Last)] {
        let hints = MemoryHints { cache: Some(cache), eviction: Some(eviction), volatile: true };
        b.value(Op::Load(hints), &[pointer, mask, x], ty.clone());
    }
    for cache in [None, Some(Wb), Some(Cg), Some(Cs), Some(Wt)] {
        b.inst(
            Op::Store(MemoryHints { cache, ..Default::default() }),
            &[pointer, x, mask],
            &[],
            &[],
        );
    }
    let kinds = [Add, Min, Max, And, Or, Xor, Exchange, CompareExchange];
    for (turn, op) in kinds.into_iter().enumerate() {
        let order = [Relaxed, Acquire, Release, AcquireRelease][turn % 4];
        let scope = [Program, Device, System][turn % 3];
        let args = &[pointer, x, mask, x][..if op == CompareExchange { 4 } else { 3 }];
        b.value(Op::Atomic { op, order, scope }, args, ty.clone());
    }
    b.inst(Op::Barrier, &[], &[], &[]);
    b.inst(Op::Assume, &[mask], &[], &[]);
    b.inst(Op::Assert("it\0holds".into()), &[mask], &[], &[]);
    b.inst(Op::Print { prefix: "x: %d".into(), hex: true }, &[x], &[], &[]);
    for clock in [Clock::Nanoseconds, Clock::Cycles] {
        b.value(Op::Clock(clock), &[], Type::scalar(DType::I64));
    }
}

fn control(b: &mut Builder) {
    let int = [Type::scalar(DType::I32)];
    let start = b.value(Op::ProgramId(1), &[], int[0].clone());
    let stop = b.value(Op::NumPrograms(2), &[], int[0].clone());
    for num_stages in [None, Some(5)] {
        let body = b.nested(&[int[0].clone(), int[0].clone()], |b, params| {
            let is_less = b.compare(Comparison::Lt, params[0], params[1]);
            let arms = [params[0], stop].map(|value| b.nested(&[], |_, _| [value][..].into()));
            b.inst(Op::If, &[is_less], &arms, &int)
        });
        b.inst(Op::For { num_stages }, &[start, stop, stop, start], &[body], &int);
    }
    let test = b.nested(&int, |b, x| [b.compare(Comparison::Ne, x[0], stop)][..].into());
    let step = b.nested(&int, |_, _| [stop][..].into());
    b.inst(Op::While, &[start], &[test, step], &int);
}
