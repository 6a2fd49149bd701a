//! Built kernels, against Rust's own arithmetic.

use tilecall::build::{self, Const, Parameters, Tile, arange, branch, fold, full, when};
use tilecall::{Call, Element, ErrorKind, Kernel, Shape, Value, bf16, f16};

use crate::{assert_refused, kernel};

/// Runs one program of a kernel whose parameters are `x` and `out`.
fn run<T: Element, U: Element>(
    kernel: &Kernel,
    x: &[T],
    length: usize,
) -> tilecall::Result<Vec<U>> {
    let call = Call::new(kernel).input("x").output("out", move |_| Ok(Shape::of::<U>([length])));
    let resolved = call.grid(|_| Ok([1])).resolve(&[Shape::of::<T>([x.len()])])?;
    let mut out = vec![U::zeroed(); length];
    resolved.on_host().input(x).output(&mut out).run()?;
    Ok(out)
}

/// One row for each tile that `body` makes from `x`.
fn rows<T: Element, U: Element, const N: usize, const R: usize>(
    x: [T; N],
    body: impl FnOnce(Tile<T>) -> [Tile<U>; R],
) -> Vec<Vec<U>> {
    let kernel = Kernel::build("rows", |parameters| {
        let (x, out, at) =
            (parameters.pointer("x"), parameters.pointer::<U>("out"), arange(N as u32));
        for (row, tile) in (0..).zip(body((x + at).load())) {
            (out + row * N as i32 + at).store(tile);
        }
    });
    run(&kernel.unwrap(), &x, N * R).unwrap().chunks(N).map(<[U]>::to_vec).collect()
}

#[test]
fn integer_operators_are_rusts() {
    let x = [-128_i8, -7, 9, 127];
    let got = rows(x, |x| {
        [
            x + 100,
            3 - x,
            x * x,
            x / 2,
            x % 4,
            -x,
            !x,
            x & 5,
            x | 5,
            5 ^ x,
            x << 1,
            x >> 1,
            x.abs(),
            x.max(0),
            x.min(0),
        ]
    });
    let wanted: [fn(i8) -> i8; 15] = [
        |x| x.wrapping_add(100),
        |x| 3_i8.wrapping_sub(x),
        |x| x.wrapping_mul(x),
        |x| x / 2,
        |x| x % 4,
        i8::wrapping_neg,
        |x| !x,
        |x| x & 5,
        |x| x | 5,
        |x| 5 ^ x,
        |x| x << 1,
        |x| x >> 1,
        i8::wrapping_abs,
        |x| x.max(0),
        |x| x.min(0),
    ];
    assert_eq!(got, wanted.map(|op| x.map(op)));

    let x = [0, 1, 1 << 63, u64::MAX];
    let got = rows(x, |x| {
        [x / 3, x >> 4, x.gt(1 << 62).select(u64::MAX, x), (x.ne(1) & !x.eq(0)).cast()]
    });
    assert_eq!(
        got,
        [x.map(|x| x / 3), x.map(|x| x >> 4), [0, 1, u64::MAX, u64::MAX], [0, 0, 1, 1]]
    );
}

#[test]
fn float_functions_are_rusts() {
    let x = [0.25_f64, 0.5, 1.5, 7.0];
    let got = rows(x, |x| {
        [
            x.exp(),
            x.exp2(),
            x.ln(),
            x.log2(),
            x.sqrt(),
            x.rsqrt(),
            x.sin(),
            x.cos(),
            x.tanh(),
            x.sigmoid(),
            x.floor(),
            x.ceil(),
            0.1 / x,
            x % 0.3,
        ]
    });
    let wanted: [fn(f64) -> f64; 14] = [
        f64::exp,
        f64::exp2,
        f64::ln,
        f64::log2,
        f64::sqrt,
        |x| 1.0 / x.sqrt(),
        f64::sin,
        f64::cos,
        f64::tanh,
        |x| 1.0 / (1.0 + (-x).exp()),
        f64::floor,
        f64::ceil,
        |x| 0.1 / x,
        |x| x % 0.3,
    ];
    for (row, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert!(
            got.iter().zip(x).all(|(got, x)| (got - wanted(x)).abs() < 1e-12),
            "{row}: {got:?}"
        );
    }
}

#[test]
fn literals_and_narrow_floats_keep_their_types() {
    let special = [-0.0, f32::MIN_POSITIVE / 8.0, f32::MAX, f32::NEG_INFINITY, 0.1];
    let got = rows([0.0_f32], |_| special.map(|value| Tile::from(value).bitcast::<u32>()));
    assert_eq!(got, special.map(|value| [value.to_bits()]));

    let (x, three) = ([1.0, 2.0].map(f16::from_f32), f16::from_f32(3.0));
    let got = rows(x, |x| {
        [x / three * three, x.sqrt(), x.cast::<bf16>().max(bf16::ONE).cast(), x.sum(0) + x]
    });
    let sqrt = |x: f16| f16::from_f32(x.to_f32().sqrt());
    assert_eq!(got, [x.map(|x| x / three * three), x.map(sqrt), x, x.map(|x| x + three)]);
}

#[test]
fn reductions_shapes_and_control_flow() {
    let got = rows([3, 1, 4, 2], |x| {
        let square = x.reshape([2, 2]);
        let (a, b) = fold(0, x.sum(0), 3, (x, full([4], 0)), |i, (a, b)| (b + i, a));
        let (small, ()) = branch(x.reduce_max(0).lt(4), || (x, ()), || (x * 10, ()));
        let nested = fold(0, 2, 1, x, |_, outer| fold(0, 2, 1, outer, |_, inner| inner + outer));
        [
            x.scan(0, |a, b| a * b),
            x.reduce(0, |a, b| a ^ b) + x.reduce_min(0) * x,
            square.permute([1, 0]).reshape([4]),
            square.sum(1).expand_dims(0).broadcast_to([2, 2]).reshape([4]),
            a - b,
            small,
            nested,
        ]
    });
    // The loop visits 0, 3, 6 and 9, and ends with x + 12 and 6.
    let wanted = [
        [3, 3, 12, 24],
        [7, 5, 8, 6],
        [3, 4, 1, 2],
        [4, 6, 4, 6],
        [9, 7, 10, 8],
        [30, 10, 40, 20],
        [27, 9, 36, 18],
    ];
    assert_eq!(got, wanted);
}

#[test]
fn a_masked_atomic_adds_only_where_its_mask_is_true() {
    let kernel = Kernel::build("masked", |parameters| {
        let (x, out) = (parameters.pointer::<i32>("x"), parameters.pointer::<i32>("out"));
        let at = arange(4);
        let x = (x + at).load();
        (out + at).store(100);
        let before = (out + at).atomic_add_if(x.gt(0), x);
        (out + 4 + at).store_if(x.gt(0), before);
        (out + 4 + at).store_if(x.lt(0), 0);
    });
    let got: Vec<i32> = run(&kernel.unwrap(), &[3, -4, -5, 6], 8).unwrap();
    assert_eq!(got, [103, 100, 100, 106, 100, 0, 0, 100]);
}

#[test]
fn a_built_matmul_takes_its_blocks_from_configurations() {
    let matmul = Kernel::build("matmul", |parameters| {
        let [a, b, out] = ["a", "b", "out"].map(|name| parameters.pointer::<f32>(name));
        let (n, block) = (parameters.scalar::<i32>("n"), parameters.constant("BLOCK"));
        let along = |axis| (build::program_id(axis) * block + arange(block)).expand_dims(1 - axis);
        let (rows, columns, depth) = (along(0), along(1), arange(block));
        let product = fold(0, n, block, full([block, block], 0.0), |start, sum| {
            let left = (a + rows * n + (start + depth).expand_dims(0)).load();
            left.dot((b + (start + depth).expand_dims(1) * n + columns).load(), sum)
        });
        when(n.gt(0), || _ = (out + rows * n + columns).atomic_add(product));
    });
    let call = Call::new(&matmul.unwrap()).input("a").input("b").in_place("out").set("n", 32);
    let call = call.configs([16, 32].map(|block| tilecall::Config::new().set("BLOCK", block)));
    let resolved = call
        .grid(|args| Ok([args.blocks("n", "BLOCK")?; 2]))
        .resolve(&[0; 3].map(|_| Shape::of::<f32>([32, 32])));

    let [a, b] = [5, 7].map(|modulus| Vec::from_iter((0..1024).map(|at| (at % modulus) as f32)));
    let element =
        |at: usize| 1.0 + (0..32).map(|k| a[at / 32 * 32 + k] * b[k * 32 + at % 32]).sum::<f32>();
    for (_, candidate) in resolved.unwrap().candidates() {
        let mut out = vec![1.0_f32; 1024];
        candidate.on_host().input(&a).input(&b).output(&mut out).run().unwrap();
        assert_eq!(out, Vec::from_iter((0..1024).map(element)));
    }
}

#[test]
fn closures_and_kernel_functions_are_compile_time_arguments() {
    let apply = kernel(
        "@triton.jit\ndef k(x, out, F: tl.constexpr):\n    at = tl.arange(0, 2)\n    \
         low, high = F(tl.load(x + at), 10)\n    tl.store(out + at, low * 100 + high)\n",
    );
    let run = |function: Value| {
        let call =
            Call::new(&apply).input("x").in_place("out").set("F", function).grid(|_| Ok([1]));
        let (resolved, mut out) = (call.resolve(&[0, 1].map(|_| Shape::of::<i32>([2])))?, [0; 2]);
        resolved.on_host().input(&[3, 20]).output(&mut out).run().map(|()| out)
    };
    let from_source = kernel("@triton.jit\ndef k(a, b):\n    return a, a + b\n");
    assert_eq!(run((&from_source).into()).unwrap(), [313, 2030]);
    for extra in [0, 1] {
        let sorted = Value::closure(|a: Tile<i32>, b: Tile<i32>| (a.min(b), a.max(b) + extra));
        assert_eq!(run(sorted.unwrap()).unwrap(), [310 + extra, 1020 + extra]);
    }
    let calling = Value::closure(|a: Tile<i32>, _: Tile<i32>| -> (Tile<i32>, Tile<i32>) {
        build::call(&from_source, &[&a, &Const::from(1)])
    });
    assert_eq!(run(calling.unwrap()).unwrap(), [304, 2021]);
    let three = kernel("@triton.jit\ndef k(a):\n    return a, a, a\n");
    let miscounted = Value::closure(|a: Tile<i32>, _: Tile<i32>| -> (Tile<i32>, Tile<i32>) {
        build::call(&three, &[&a])
    });
    assert_refused(
        run(miscounted.unwrap()),
        ErrorKind::Compile,
        "2 tiles are wanted, and there are 3",
    );
    let mistyped = Value::closure(|a: Tile<f32>, b: Tile<i32>| (a, b)).unwrap();
    assert_refused(run(mistyped), ErrorKind::Compile, "must be fp32, and is int32");
}

#[test]
fn mistakes_name_their_line_of_rust() {
    let built = |body: &dyn Fn(&mut Parameters)| Kernel::build("wrong", body);
    let escaping = built(&|parameters| {
        let (out, mut inner) = (parameters.pointer::<i32>("out"), None);
        when(true.into(), || inner = Some(arange(2)));
        out.store(inner.unwrap());
    });
    let place = format!("at builder.rs:{}, a tile is used outside", line!() - 2);
    assert_refused(escaping, ErrorKind::Invalid, &place);
    let stray = arange(2);
    assert_refused(built(&|_| _ = stray + 1), ErrorKind::Invalid, "a tile is used outside");
    for name in ["tl", "_1", "a b", "x):\n    pass #"] {
        assert_refused(
            built(&|it| _ = it.scalar::<i32>(name)),
            ErrorKind::Invalid,
            "parameter name",
        );
    }

    let narrow = built(&|parameters| {
        let (x, out) = (parameters.pointer::<i8>("x"), parameters.pointer::<i8>("out"));
        out.store(x.load() + Const::from(127) + Const::from(128));
    });
    assert_refused(
        run::<i8, i8>(&narrow.unwrap(), &[1], 1),
        ErrorKind::Compile,
        "128 does not fit in i8",
    );

    let shapes = built(&|parameters| {
        let (x, out) = (parameters.pointer::<i32>("x"), parameters.pointer::<i32>("out"));
        out.store(x.load() + arange(2) + arange(4));
    });
    let (shapes, place) = (shapes.unwrap(), format!("# builder.rs:{}", line!() - 2));
    assert_refused(run::<i32, i32>(&shapes, &[1], 1), ErrorKind::Compile, &place);
    assert_refused(
        run::<f32, i32>(&shapes, &[1.0], 1),
        ErrorKind::Compile,
        "`x` must be pointer<int32>",
    );
}
