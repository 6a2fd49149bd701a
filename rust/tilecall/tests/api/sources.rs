//! What is read from a Python file.

use std::fs;
use std::path::{Path, PathBuf};

use tilecall::{Call, ErrorKind, Kernel, Shape, Source};

use crate::{IMPORTS, assert_refused, kernel};

const STORE_X: &str = "@triton.jit\ndef k(out):\n    tl.store(out, X)\n";

fn stored(kernel: &Kernel) -> tilecall::Result<i32> {
    let call = Call::new(kernel).output("out", |_| Ok(Shape::of::<i32>([]))).grid(|_| Ok([1]));
    let mut out = [0];
    call.resolve(&[])?.on_host().output(&mut out).run()?;
    Ok(out[0])
}

fn folder(name: &str, files: &[(&str, &str)]) -> PathBuf {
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
        ("X = {'a': 1}\nX['a'] = 2", "line 4 is host code"),
        ("X = 1\ndef set_up():\n    global X\n    X = 2", "declares it `global`"),
        (
            "try:\n    import torch\n    X = 1\nexcept ImportError:\n    X = 2",
            "line 3 is host code",
        ),
        ("X = 0\nfor i in (1, 2):\n    if unknown: break\n    X = i", "`unknown` is not defined"),
        ("def f():\n    return f()\nX = f()", "nested more than 32 deep"),
        ("def f(n):\n    a = f(n)\n    b = f(n)\n    return a\nX = f(1)", "more than"),
        ("X = {}\nfor i in range(100):\n    X = {'a': X, 'b': X}", "a tuple may hold"),
    ] {
        assert_refused(stored(&kernel(&format!("{code}\n{STORE_X}"))), ErrorKind::Compile, reason);
    }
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
        ("triton.autotune([], [], {'early_config_prune': lambda c, a: c})", "`early_config_prune`"),
        ("triton.heuristics({'X': helpers.choose})", "`helpers` is not defined"),
        ("registered", "`registered` on line 3 was left out: it is host code"),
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
            ("broken.py", "def (\n"),
            ("needs_broken.py", &format!("from broken import X\n{STORE_X}")),
        ],
    );
    let run = |file: &str| stored(&Source::open(folder.join(file))?.kernel("k")?);
    assert_eq!(run("main.py").unwrap(), 2 + 20 + 10_000 + 100 + 1000 + 100_000);
    assert_eq!(run("pack/inner/named.py").unwrap(), 100);
    assert_refused(run("needs_broken.py"), ErrorKind::Compile, "broken.py:3: invalid syntax");
    assert_refused(run("absent.py"), ErrorKind::Io, "cannot read");
}

#[test]
fn an_error_has_its_place() {
    let error = stored(&kernel("@triton.jit\ndef k(out):\n    tl.arange(0, 3)\n")).unwrap_err();
    assert_eq!((error.kind(), error.location()), (ErrorKind::Compile, Some(("k.py", 5))));
    let source = Source::parse("k.py", "def host(): pass").unwrap();
    assert_refused(source.kernel("host"), ErrorKind::Compile, "no jit function `host`");
}
