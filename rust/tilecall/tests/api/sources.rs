//! What is read from a Python file.

use std::fs;
use std::path::{Path, PathBuf};

use tilecall::{Call, DType, ErrorKind, Kernel, Shape, Source};

use crate::{IMPORTS, assert_refused, kernel};

pub const STORE_X: &str = "@triton.jit\ndef k(out):\n    tl.store(out, X)\n";

pub fn stored(kernel: &Kernel) -> tilecall::Result<i32> {
    let call = Call::new(kernel).output("out", |_| Ok(Shape::of::<i32>([]))).grid(|_| Ok([1]));
    let mut out = [0];
    call.resolve(&[])?.on_host().output(&mut out).run()?;
    Ok(out[0])
}

pub fn folder(name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sources").join(name);
    let _ = fs::remove_dir_all(&folder);
    for (path, text) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{IMPORTS}{text}")).unwrap();
    }
    folder
}

#[test]
fn host_code_on_constants_means_what_it_does_in_python() {
    for (code, expected) in [
        ("X = -7 // 2", "-4"),
        ("X = 1\nif __name__ == '__main__':\n    X = 2", "1"),
        ("if 0:\n    X = 1\nelif 2 > 1:\n    print('hi')\n    X = 2\nelse:\n    X = 3", "2"),
        (
            "X = []\nfor i in range(9):\n    if i % 2: continue\n    if i > 4: break\n    X.append(i)",
            "(0, 2, 4)",
        ),
        ("X = [1]\nX += [2]\nX.extend((3,))", "(1, 2, 3)"),
        (
            "def f(a, b=2):\n    'Doc.'\n    c = a * b\n    return c + 1\nX = f(3), f(b=1, a=5)",
            "(7, 6)",
        ),
        ("def f(n):\n    return 1 if n < 2 else n * f(n - 1)\nX = f(10)", "3628800"),
        ("@triton.constexpr_function\ndef f(n):\n    return n + 1\nX = f(1)", "2"),
        (
            "D = {'a': 1, 'b': dict(c=5), 'a': 2}\nX = D['a'], D['b']['c'], D.get('z'), 'b' in D",
            "(2, 5, None, True)",
        ),
        (
            "from itertools import product\nX = [a * b for a, b in product([1, 2], [3, 4])]",
            "(3, 4, 6, 8)",
        ),
        ("A = []\nX = []\nA.append(1)\nX.append(2)", "(2,)"),
        ("X = [1]\nA = list(X)\nA.append(2)", "(1,)"),
        ("X = {'a': 1}\nprint(X.items())\nY = unknown(X.get('a'))\nX = X['a']", "1"),
        ("X = [1]\ndef host():\n    out = []\n    out.append(X[0])\nhost()", "(1,)"),
        ("X = []\nfor i in (1, 2):\n    Y = unknown(i)\n    X.append(i)", "(1, 2)"),
        (
            "def f():\n    out = []\n    for i in (1, 1, 2):\n        if i not in out:\n            \
             out.append(i)\n    return out\nX = f()",
            "(1, 2)",
        ),
        ("Y = 1\ndef f(a=Y):\n    return a\nY = 2\nX = f()", "1"),
        (
            "F = []\nfor b in (1, 2):\n    F.append(lambda a=b: a)\nX = F[0](), F[0] == F[1]",
            "(1, False)",
        ),
        (
            "X = [*{**{'a': 1, 'b': 2}, 'b': 3}.values()], [*dict({'a': 1}, b=2).values()]",
            "((1, 3), (1, 2))",
        ),
        ("[A, X] = list(enumerate(zip((1, 2), (3, 4, 5))))", "(1, (2, 4))"),
        (
            "C = triton.Config({'B': 1}, num_warps=2)\n\
             X = triton.Config(C.kwargs, num_warps=8).num_warps, [*C.kwargs.keys()], C.maxnreg",
            "(8, ('B',), None)",
        ),
        ("X = (lambda n: triton.cdiv(n, 4))(9)", "3"),
        ("try:\n    import math\n    X = 1\nexcept ImportError:\n    X = 2", "1"),
        ("try:\n    import torch, math\nexcept ImportError:\n    pass\nX = math.floor(2.5)", "2"),
    ] {
        let value = kernel(&format!("{code}\n{STORE_X}")).evaluate("X");
        assert_eq!(value.map(|it| it.to_string()).unwrap(), expected, "{code}");
    }
}

#[test]
fn a_name_that_host_code_may_have_changed_has_no_value() {
    for (code, reason) in [
        ("import torch\nX = torch.size", "`torch` is not in a file beside this one"),
        ("X = 1\nif unknown():\n    X = 2", "`unknown` is not defined"),
        ("X = 1\nwhile True:\n    X = 2", "line 4 is host code"),
        ("X = [1]\ndef grow():\n    X.append(2)\ngrow()", "line 6 is host code"),
        ("X = {}\ndef fill(d):\n    d['a'] = 2\nfill(X)", "line 6 is host code"),
        ("X = [2, 1]\nX.sort()", "line 4 is host code"),
        ("X = {'a': 1}\ndel X['a']", "line 4 is host code"),
        ("X = 1\ndef set_up():\n    global X\n    X = 2", "declares it `global`"),
        (
            "try:\n    import torch\n    X = 1\nexcept ImportError:\n    X = 2",
            "`torch` is not in a file beside this one",
        ),
        ("X = 0\nfor i in (1, 2):\n    if unknown: break\n    X = i", "`unknown` is not defined"),
        ("X = [1]\nA = X\nA.append(2)", "line 5 changes a list that another name may have"),
        ("X = A = []\nA += [2]", "another name may have"),
        ("X = [1]\ndef get():\n    return X\nA = get()\nA.append(2)", "another name may have"),
        (
            "def add(l):\n    l.append(1)\ndef f():\n    c = []\n    n = add(c)\n    return c\nX = f()",
            "another name",
        ),
        ("A = [2, 1]\nX = [A]\nA.sort()", "line 5 is host code"),
        ("X = [1]\nD = {'a': X}\nD['a'].append(2)", "line 5 is host code"),
        ("X = [1, 2]\nY = X.pop()", "`pop`"),
        ("X = []\nY = [X.append(i) for i in (1, 2)]", "`append`"),
        ("X = [1]\ndef g():\n    X.append(2)\ndef h():\n    g()\nY = h()", "host code"),
        ("X = [1]\nfor i in X:\n    if i < 3: X.append(i + 1)", "the loop on line 4 changes"),
        ("Y = 1\ndef set_up():\n    global Y\n    Y = 2\nset_up()\nX = Y", "line 7 is host code"),
        (
            "X = [triton.Config({'B': 1})]\nfor c in X:\n    c.kwargs['B'] = 2",
            "line 5 is host code",
        ),
        ("X = [triton.Config({})]\nfor c in unknown(X):\n    c.num_warps = 8", "`unknown`"),
        ("X = {}\ndef note(f):\n    X['a'] = f\n@note\ndef g(): pass", "the decorator on line 6"),
        ("X = 1\nY = (X := 2)", "line 4 is host code"),
        ("X = 1\nmatch 5:\n    case X: pass", "line 4 is host code"),
        ("X = 1\nglobals()['X'] = 2", "line 4 is host code"),
        (
            "try:\n    assert 0\n    X = 1\nexcept AssertionError:\n    X = 2",
            "the assertion on line 4",
        ),
        ("X = 1\nfor i in range(60000):\n    for j in range(60000):\n        X = j", "more than"),
        ("X = 1\nfor i in range(16):\n    X = lambda a=X, b=X: 0", "a tuple may hold"),
        ("A = [0] * 60000\nfor i in range(30000):\n    X = Y = [1]\n    Y.append(i)", "more than"),
        ("def f():\n    return f()\nX = f()", "nested more than 100 deep"),
        ("f = lambda n: n if n < 2 else f(n - 1) + f(n - 2)\nX = f(60)", "more than"),
        ("f = lambda n: f(n + 1)\nX = f(0)", "more than"),
        ("X = (lambda f: f(f))(lambda f: f(f))", "more than"),
        ("def f(n):\n    a = f(n)\n    b = f(n)\n    return a\nX = f(1)", "more than"),
        ("X = {}\nfor i in range(100):\n    X = {'a': X, 'b': X}", "a tuple may hold"),
    ] {
        assert_refused(stored(&kernel(&format!("{code}\n{STORE_X}"))), ErrorKind::Compile, reason);
    }
}

#[test]
fn host_code_that_never_ends_stops_the_reading() {
    let endless = "for i in range(60000):\n    for j in range(60000): pass\n".repeat(1000);
    assert_refused(
        Source::parse("k.py", &endless),
        ErrorKind::Compile,
        "more than 500000 statements",
    );
}

#[test]
fn only_a_dtype_is_read_as_one() {
    let kernel = kernel(&format!("X = tl.bfloat16\n{STORE_X}"));
    let dtype = |expression| kernel.evaluate(expression).unwrap().as_dtype();
    assert_eq!(dtype("X"), Some(DType::BF16));
    assert_eq!(dtype("tl.int32"), Some(DType::I32));
    for other in ["16", "'bfloat16'", "(X,)", "tl.pointer_type(X)"] {
        assert_eq!(dtype(other), None, "{other}");
    }
}

#[test]
fn deep_host_code_needs_no_large_stack() {
    let sum = " + 1".repeat(450);
    let text = format!(
        "def f(a):\n    return 0{sum}\nY = unknown(f){sum}\n@triton.heuristics({{'X': f}})\n\
         @triton.jit\ndef k(out, X):\n    tl.store(out, X)\n"
    );
    let read = move || {
        let kernel = kernel(&text);
        (stored(&kernel).unwrap(), kernel.evaluate(&format!("1{sum}")).unwrap().as_int())
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(read).unwrap();
    assert_eq!(thread.join().unwrap(), (450, Some(451)));
}

#[test]
fn autotune_lists_are_read_however_they_are_spelled() {
    let body = "def k(B: tl.constexpr): pass\n";
    let list = "[triton.Config({'B': 8}, num_warps=2), triton.Config({'B': 16}, 2)]";
    for text in [
        format!("@triton.autotune({list}, [])\n@triton.jit\n{body}"),
        format!("C = {list}\n@triton.autotune(key=[], configs=C, warmup=5)\n@triton.jit()\n{body}"),
        format!(
            "def make():\n    return {list}\n@triton.autotune(make(), [])\n@triton.jit\n{body}"
        ),
        format!("{body}k = triton.autotune({list}, key=[])(triton.jit(k))"),
        format!("if True:\n    @triton.autotune({list}, [])\n    @triton.jit\n    {body}"),
        format!(
            "from tilecall import Config as C, autotune as tune, jit as J\n\
             @tune([C(kwargs=dict(B=b), num_warps=2) for b in (8, 12, 16) if b != 12], [])\n@J\n{body}"
        ),
    ] {
        let configs = Vec::from_iter(kernel(&text).configs().iter().map(ToString::to_string));
        let expected = [8, 16].map(|it| format!("B={it}, num_warps=2, num_stages=3, num_ctas=1"));
        assert_eq!(configs, expected, "{text}");
    }
}

#[test]
fn a_decorator_that_needs_python_is_reported_and_lets_no_default_stand() {
    let rest = "@triton.jit\ndef k(out, X: tl.constexpr = 1):\n    tl.store(out, X)\n";
    for (decorator, reason) in [
        ("triton.autotune(from_disk(), [])", "`triton.autotune` on line 3 was left out"),
        ("triton.autotune([triton.Config({'X': 2}, pre_hook=lambda a: 0)], [])", "`pre_hook`"),
        ("triton.autotune([], [], {'early_config_prune': prune})", "`prune` is not defined"),
        ("triton.heuristics({'X': helpers.choose})", "`helpers` is not defined"),
        ("registered", "`registered` on line 3 was left out"),
    ] {
        let kernel = kernel(&format!("@{decorator}\n{rest}"));
        assert!(kernel.unevaluated()[0].contains(reason), "{:?}", kernel.unevaluated());
        assert_refused(stored(&kernel), ErrorKind::Invalid, reason);
        let call = Call::new(&kernel).in_place("out").set("X", 3).grid(|_| Ok([1]));
        call.resolve(&[Shape::of::<i32>([])]).unwrap();
    }
}

#[test]
fn heuristics_see_arrays_defaults_and_each_other() {
    let text = "def width(args):\n    return args['out'].shape[-1] + args['D']\n\
                @triton.heuristics({'A': width, 'B': lambda args: args['A'] * args['out'].stride(0)})\n\
                @triton.heuristics(values={'C': lambda a: a['B'] + (a['out'].dtype == tl.int32)})\n\
                @triton.jit\n\
                def k(out, A: tl.constexpr, B, C: tl.constexpr, D: tl.constexpr = 10):\n    tl.store(out, C)\n";
    let (call, mut out) = (Call::new(&kernel(text)).in_place("out").grid(|_| Ok([1])), [0; 6]);
    call.resolve(&[Shape::of::<i32>([2, 3])]).unwrap().on_host().output(&mut out).run().unwrap();
    assert_eq!(out[0], 13 * 3 + 1);
    assert_refused(
        call.resolve(&[Shape::of::<i32>([])]),
        ErrorKind::Invalid,
        "the heuristic for `A`",
    );
}

#[test]
fn a_winner_whose_key_has_an_inner_heuristics_value_is_pinned() {
    let text = "@triton.autotune([triton.Config({'B': 1}), triton.Config({'B': 2})], key=['n', 'ODD'])\n\
                @triton.heuristics({'ODD': lambda args: args['n'] % 2 == 1})\n\
                @triton.jit\n\
                def k(out, n, B: tl.constexpr, ODD: tl.constexpr):\n    tl.store(out, B)\n";
    let call = Call::new(&kernel(text)).in_place("out").grid(|_| Ok([1]));
    let pins = [(71, "True", 1), (72, "False", 2), (73, "True", 2), (74, "None", 1)];
    tilecall_runtime::pin(pins.map(|(n, odd, block)| tilecall_runtime::Winner {
        kernel: "k".into(),
        key: format!("n={n}, ODD={odd}, out=*int32"),
        device: None,
        code: None,
        config: format!("B={block}"),
    }));
    for (n, _, block) in pins {
        let (resolved, mut out) = (call.clone().set("n", n).resolve(&[Shape::of::<i32>([])]), [0]);
        resolved.unwrap().on_host().output(&mut out).run().unwrap();
        assert_eq!(out[0], block);
    }
}

#[test]
fn a_heuristic_gives_way_only_to_the_calls_final_word() {
    let text = "@triton.autotune([triton.Config({'B': 64})], [])\n\
                @triton.heuristics({'n': lambda a: a['n'] * 2, 'B': lambda a: min(a['B'], 8), 'F': lambda a: 1})\n\
                @triton.jit\ndef k(out, n, B: tl.constexpr, F: tl.constexpr):\n    \
                tl.store(out, n * 1000 + B * 10 + F)\n";
    let call = Call::new(&kernel(text)).in_place("out").grid(|_| Ok([1]));
    for (call, expected) in [
        (call.clone().set("n", 3), 6081),
        (call.clone().set("n", 3).set("F", 2), 6082),
        (call.heuristic("n", |_| Ok(3)).heuristic("B", |args| Ok(args.size("B")? / 2)), 3321),
    ] {
        let (resolved, mut out) = (call.resolve(&[Shape::of::<i32>([])]).unwrap(), [0]);
        resolved.on_host().output(&mut out).run().unwrap();
        assert_eq!(out, [expected]);
    }
}

#[test]
fn files_import_those_around_them() {
    let main = "import helpers, pack.inner.deep\nimport pack.other as other\n\
                from helpers import twice as double\nfrom pack import FROM_INIT\nfrom pack.inner.deep import *\n\
                SCALE = 1000\n@triton.jit\ndef k(out):\n    \
                tl.store(out, double(1) + helpers.twice(10) + pack.inner.deep.DEEP + other.OTHER + FROM_INIT + STAR)\n";
    let folder = folder(
        "imports",
        &[
            ("main.py", main),
            (
                "helpers.py",
                "import main\nSCALE = 2\n@triton.jit\ndef twice(x):\n    return x * SCALE\n",
            ),
            ("pack/__init__.py", "from .other import OTHER\nFROM_INIT = OTHER * 10\n"),
            ("pack/other.py", "OTHER = 100\n"),
            (
                "pack/inner/deep.py",
                "from .. import other\nDEEP = other.OTHER * 100\nSTAR = 100_000\n",
            ),
            ("pack/inner/named.py", &format!("from pack.other import OTHER as X\n{STORE_X}")),
            ("pack/inner/relative.py", &format!("from ..other import OTHER as X\n{STORE_X}")),
            ("broken.py", "def (\n"),
            ("needs_broken.py", &format!("from broken import X\n{STORE_X}")),
        ],
    );
    let run = |file: &str| stored(&Source::open(folder.join(file))?.kernel("k")?);
    assert_eq!(run("main.py").unwrap(), 2 + 20 + 10_000 + 100 + 1000 + 100_000);
    assert_eq!(run("pack/inner/named.py").unwrap(), 100);
    assert_eq!(run("pack/inner/../inner/relative.py").unwrap(), 100);
    assert_refused(run("needs_broken.py"), ErrorKind::Compile, "broken.py:3: invalid syntax");
    assert_refused(run("absent.py"), ErrorKind::Io, "cannot read");
}

#[test]
fn a_star_takes_what_all_lists() {
    let main = format!("_A, B, C = 1, 10, 100\nfrom helpers import *\nX = _A + B + C\n{STORE_X}");
    let helpers = "__all__ = ['_A', 'B']\n_A, B, C = 2, 20, 200\n";
    let folder = folder("listed", &[("helpers.py", helpers), ("main.py", &main)]);
    let kernel = Source::open(folder.join("main.py")).unwrap().kernel("k").unwrap();
    assert_eq!(stored(&kernel).unwrap(), 122);
}

#[test]
fn a_change_to_another_file_is_not_missed() {
    let helpers =
        "V, L = 1, [1]\ndef fill(l):\n    l.append(5)\ndef total():\n    return V + len(L)\n";
    for code in [
        "import helpers\nhelpers.V = 5\nX = helpers.total()",
        "import helpers\nhelpers.L.append(5)\nX = helpers.total()",
        "from helpers import L, total\nL.append(5)\nX = total()",
        "import helpers\ndef f():\n    l = helpers.L\n    l.append(5)\n    return helpers.total()\nX = f()",
        "import helpers\nA = []\nhelpers.fill(A)\nX = len(A)",
        "V = 7\nif unknown:\n    from helpers import *\nX = V",
    ] {
        let main = format!("{code}\n{STORE_X}");
        let folder = folder("changes", &[("helpers.py", helpers), ("main.py", &main)]);
        let kernel = Source::open(folder.join("main.py")).unwrap().kernel("k").unwrap();
        assert_refused(stored(&kernel), ErrorKind::Compile, "has no value without Python");
    }
}

#[test]
fn a_default_is_what_it_was_at_the_definition() {
    let rest = "@triton.jit\ndef inner(a=Y):\n    return a\n\
                @triton.jit\ndef k(out, X: tl.constexpr = Y):\n    tl.store(out, X * 10 + inner())\nY = 2\n";
    assert_eq!(stored(&kernel(&format!("Y = 1\n{rest}"))).unwrap(), 11);

    let unknown = kernel("@triton.jit\ndef k(X: tl.constexpr = unknown()): pass\n");
    let call = Call::new(&unknown).grid(|_| Ok([1]));
    assert_refused(call.resolve(&[]), ErrorKind::Invalid, "`X` has no value");
    call.set("X", 1).resolve(&[]).unwrap();
}

#[test]
fn another_librarys_jit_makes_no_kernel() {
    let text = "import jax\nfrom numba import jit\nfrom wrapper import triton\n\
                @jax.jit\ndef a(): pass\n@jit\ndef b(): pass\n@triton.jit\ndef c(): pass\n";
    assert_eq!(Source::parse("k.py", text).unwrap().kernel_names(), ["c"]);
}

#[test]
fn an_error_has_its_place() {
    let error = stored(&kernel("@triton.jit\ndef k(out):\n    tl.arange(0, 3)\n")).unwrap_err();
    assert_eq!((error.kind(), error.location()), (ErrorKind::Compile, Some(("k.py", 5))));
    let source = Source::parse("k.py", "def host(): pass").unwrap();
    assert_refused(source.kernel("host"), ErrorKind::Compile, "no jit function `host`");
}

#[test]
fn what_outside_code_is_handed_has_no_value() {
    let run = |code: &str| {
        let main = format!("import helpers\nL, T = [1], 0\nT = (1, 2)\n{code}\n{STORE_X}");
        let helpers = "V = 1\nPAIR = (1, 2)\n";
        let folder = folder("outside", &[("helpers.py", helpers), ("main.py", &main)]);
        stored(&Source::open(folder.join("main.py")).unwrap().kernel("k").unwrap())
    };
    for code in [
        "heapq.heappush(L, 0)\nX = L[0]",
        "random.shuffle(x=L)\nX = L[0]",
        "list.insert(L, 0, 0)\nX = L[0]",
        "L.__setitem__(0, 0)\nX = L[0]",
        "push = L.append\npush(0)\nX = L[-1]",
        "holder.sizes = L\nholder.grow()\nX = L[-1]",
        "other = L if unknown else []\nother.append(0)\nX = L[-1]",
        "N = ([1], 2)\nbisect.insort(N[0], 0)\nX = N[0][0]",
        "N = [[1]]\nfor row in unknown(*N):\n    pass\nX = N[0][0]",
        "def grow():\n    heapq.heappush(L, 0)\ngrow()\nX = L[0]",
        "def grow(l):\n    heapq.heappush(l, 0)\ngrow(L)\nX = L[0]",
        "class A:\n    def grow(self):\n        L.append(0)\nA().grow()\nX = L[-1]",
        "D = {'a': 1}\noperator.setitem(D, 'a', 0)\nX = D['a']",
        "setattr(helpers, 'V', 0)\nX = helpers.V",
        "X = 1\nconfigure(globals())",
        "X = 1\nsys.modules[__name__].X = 0",
    ] {
        assert_refused(run(code), ErrorKind::Compile, "has no value without Python");
    }
    for code in [
        "print(L, len(L), f'{L}')\nX = L[0]",
        "np.zeros(L[0])\nnp.zeros(*L)\nnp.zeros(tuple(L))\nX = L[0]",
        "np.zeros(T)\nX = T[0]",
        "from helpers import PAIR\nnp.zeros(PAIR)\nnp.zeros(helpers.PAIR)\nX = PAIR[0] * helpers.V",
        "def show(l):\n    print(l)\nshow(L)\nX = L[0]",
    ] {
        assert_eq!(run(code).unwrap(), 1, "{code}");
    }
}

#[test]
fn a_float_keeps_its_bits_beside_a_float64() {
    let text = "@triton.jit\ndef k(x, y, a, b: float):\n    \
                tl.store(x, a + b)\n    tl.store(y, a)\n";
    let call = Call::new(&kernel(text)).set("a", 0.1).set("b", 0.7).grid(|_| Ok([1]));
    let call =
        call.output("x", |_| Ok(Shape::of::<f64>([]))).output("y", |_| Ok(Shape::of::<f32>([])));
    let (mut x, mut y) = ([0f64], [0f32]);
    call.resolve(&[]).unwrap().on_host().output(&mut x).output(&mut y).run().unwrap();
    assert_eq!((x[0], y[0]), (0.1 + 0.7, 0.1));
}
