//! The host code of published libraries, and the definitions that it takes.

use std::fs;

use tilecall::{Call, Config, DType, Definitions, ErrorKind, Missing, Shape, Source};

use crate::sources::{STORE_X, folder, stored};
use crate::{IMPORTS, assert_refused};

fn read(text: &str, definitions: &Definitions) -> Source {
    Source::parse_with("k.py", &format!("{IMPORTS}{text}"), definitions).unwrap()
}

fn value_of_x(code: &str, definitions: &Definitions) -> tilecall::Result<String> {
    let kernel = read(&format!("{code}\n{STORE_X}"), definitions).kernel("k")?;
    Ok(kernel.evaluate("X")?.to_string())
}

/// What each problem of `k` lacks.
fn missing(source: &Source) -> Vec<Option<Missing>> {
    let verdict = source.verdicts().into_iter().find(|verdict| verdict.name == "k").unwrap();
    verdict.problems.into_iter().map(|problem| problem.missing).collect()
}

fn name(name: &str) -> Option<Missing> {
    Some(Missing::Name(name.into()))
}

/// The cases are run by Python too, in `tests/test_host_code.py`.
#[test]
fn the_subset_means_what_it_does_in_python() {
    let cases = include_str!("host_code.txt").split("\n\n").filter(|it| !it.starts_with('#'));
    let mut wrong = Vec::new();
    for case in cases {
        let (code, expected) = case.trim_end().rsplit_once("\n=> ").unwrap();
        let found = value_of_x(code, &Definitions::new().variable("DEFINED", "7"));
        let agrees = match (&found, expected.strip_prefix("unknown: ")) {
            (Err(error), Some(reason)) => error.to_string().contains(reason),
            (Ok(value), None) => value == expected,
            _ => false,
        };
        wrong.extend((!agrees).then(|| format!("{case}\nbut {found:?}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn probes_answer_for_the_target_and_guess_nothing() {
    let driver = "triton.runtime.driver.active";
    let shared = format!("{driver}.utils.get_device_properties(0)['max_shared_mem']");
    // The sizes are those of CUDA's programming guide: 227, 163 and 99 KiB.
    for (probe, target, expected) in [
        (&*shared, "sm_90", "232448"),
        (&shared, "sm_80", "166912"),
        ("torch.cuda.get_device_properties().shared_memory_per_block_optin", "sm_120", "101376"),
        ("torch.cuda.get_device_capability()", "sm_103", "(10, 3)"),
        (&format!("tuple({driver}.get_current_target())"), "sm_89", "('cuda', 89, 32)"),
        (&format!("{driver}.get_current_target().backend"), "cpu", "'cpu'"),
        ("torch.cuda.is_available(), torch.version.hip", "sm_90", "(True, None)"),
        ("torch.cuda.is_available()", "cpu", "False"),
        ("tl.target_info.cuda_capability_geq(9, 0)", "sm_90", "True"),
        ("tl.target_info.cuda_capability_geq(9, 0)", "sm_80", "False"),
    ] {
        let code = format!("import torch\nX = {probe}");
        assert_eq!(value_of_x(&code, &Definitions::new().target(target)).unwrap(), expected);
        let blind = read(&format!("{code}\n{STORE_X}"), &Definitions::new());
        assert_eq!(missing(&blind), [Some(Missing::Target)], "{probe}");
    }
    for probe in [
        "torch.cuda.get_device_name(0)",
        "torch.cuda.get_device_properties(0).multi_processor_count",
        "getattr(torch.cuda.get_device_properties(0), 'name', None)",
        &format!("{driver}.utils.get_device_properties(0).get('multiprocessor_count', 1)"),
    ] {
        let found =
            value_of_x(&format!("import torch\nX = {probe}"), &Definitions::new().target("sm_90"));
        assert_refused(found, ErrorKind::Invalid, "has no value without Python");
    }
}

#[test]
fn a_kernel_and_its_constexpr_functions_hear_of_the_calls_target() {
    let text = "@triton.constexpr_function\ndef is_new():\n    return tl.target_info.cuda_capability_geq(9)\n\
                @triton.jit\ndef k(out):\n    tl.store(out, 10 * is_new() + tl.target_info.is_cuda())\n";
    let run = |definitions: Definitions, capability: Option<u32>| {
        let call = Call::new(&read(text, &definitions).kernel("k").unwrap());
        let call = capability.iter().fold(call, |call, &it| call.set("compute_capability", it));
        let resolved = call.in_place("out").grid(|_| Ok([1])).resolve(&[Shape::of::<i32>([])]);
        let mut out = [-1];
        resolved.unwrap().on_host().output(&mut out).run().unwrap();
        out[0]
    };
    assert_eq!(run(Definitions::new(), None), 0);
    assert_eq!(run(Definitions::new(), Some(90)), 11);
    assert_eq!(run(Definitions::new().target("sm_90"), None), 11);
    assert_eq!(run(Definitions::new().target("sm_90"), Some(80)), 1);
}

#[test]
fn following_a_remedy_loads_the_kernel() {
    for (code, wanted, expression) in [
        ("X = compute()", "k.X", "5"),
        (
            "import torch\nX = torch.cuda.get_device_name().count('a')",
            "torch.cuda.get_device_name",
            "lambda: 'aaaaa'",
        ),
        ("from engine.limits import X", "engine.limits.X", "5"),
        ("import engine.limits as it\nX = it.A + 1", "engine.limits.A", "4"),
        ("from triton.language.math import X", "triton.language.math.X", "5"),
        ("from engine import *", "X", "5"),
        ("X = 1\nfrom engine import *", "k.X", "5"),
        ("try:\n    import extra\n    X = 5\nexcept ImportError:\n    X = 1", "extra", "True"),
        (
            "try:\n    import extra.part\n    X = 1\nexcept ImportError:\n    X = 5",
            "extra.part",
            "None",
        ),
        ("def f():\n    from engine import A\n    return A\nX = f()", "engine.A", "5"),
        (
            "import torch\nX = 5 if torch.__version__ >= '2.4' else 1",
            "torch.__version__",
            "'2.13.0'",
        ),
    ] {
        let text = format!("{code}\n{STORE_X}");
        assert_eq!(missing(&read(&text, &Definitions::new())), [name(wanted)], "{code}");
        let source = read(&text, &Definitions::new().name(wanted, expression));
        assert_eq!(stored(&source.kernel("k").unwrap()).unwrap(), 5, "{code}");
        assert_eq!((missing(&source), source.unused_definitions()), (vec![], vec![]));
    }
    let text = format!("import os\nX = int(os.environ['SIZE_OF_X'])\n{STORE_X}");
    let wanted = Missing::Variable("SIZE_OF_X".into());
    assert_eq!(missing(&read(&text, &Definitions::new())), [Some(wanted)]);
    let source = read(&text, &Definitions::new().variable("SIZE_OF_X", "5"));
    assert_eq!(stored(&source.kernel("k").unwrap()).unwrap(), 5);
    assert_eq!(source.variables_read(), ["SIZE_OF_X"]);
}

#[test]
fn a_verdict_looks_through_calls_heuristics_and_skipped_branches() {
    let rest = "@triton.jit\ndef k(out, B: tl.constexpr = 1): pass\n";
    for (text, expected) in [
        ("A = f()\n@triton.jit\ndef g(): return A\n@triton.jit\ndef k(): g()".into(), name("k.A")),
        ("A = f()\n@triton.jit\ndef k(B: tl.constexpr = A): pass".into(), name("k.A")),
        (format!("A = f()\n@triton.heuristics({{'B': lambda _: A}})\n{rest}"), name("k.A")),
        ("from a import B\nif B:\n    @triton.jit\n    def k(): pass".into(), name("a.B")),
        (
            format!("from a import tune\n@tune([], [])\n{rest}"),
            Some(Missing::Wrapper("tune".into())),
        ),
        (format!("@triton.autotune([], [], pre_hook=lambda _: 0)\n{rest}"), None),
    ] {
        assert_eq!(missing(&read(&text, &Definitions::new())), [expected], "{text}");
    }
    let shadowed = "A = f()\n@triton.jit\ndef k(x):\n    y = [A for A in (1, 2)]\n";
    assert_eq!(missing(&read(shadowed, &Definitions::new())), []);
}

#[test]
fn definitions_reach_the_modules_that_they_name() {
    let main = format!(
        "from pack import a, b\nfrom far.away import C\nfrom one import D\nX = a.N * 1000 + b.N * 100 + C * 10 + D\n{STORE_X}"
    );
    let folder = folder(
        "definitions",
        &[
            ("here/main.py", &main),
            ("here/pack/a.py", "N = 1\nif unknown:\n    N = 2\n"),
            ("here/pack/b.py", "N = 3\n"),
            ("elsewhere/away.py", "from .near import C\n"),
            ("elsewhere/near.py", "C = 4\n"),
            ("stand_in.py", "D = 5\n"),
        ],
    );
    let modules = Definitions::new()
        .module("far", folder.join("elsewhere"))
        .module("one", folder.join("stand_in.py"));
    let open = |definitions| Source::open_with(folder.join("here/main.py"), &definitions);
    let run = |definitions| stored(&open(definitions)?.kernel("k")?);
    assert_refused(run(modules.clone()), ErrorKind::Compile, "define the name `pack.a.N`");
    assert_eq!(run(modules.clone().name("pack.a.N", "7")).unwrap(), 7345);
    assert_eq!(run(modules.clone().name("N", "7")).unwrap(), 7745);
    assert_eq!(run(modules.clone().name("b.N", "8").name("N", "7")).unwrap(), 7845);
    assert_eq!(
        open(modules.clone().name("pack.a.M", "7")).unwrap().unused_definitions(),
        ["pack.a.M"]
    );

    assert_refused(run(modules.clone().name("N", "2 +")), ErrorKind::Invalid, "cannot define `N`");
    assert_refused(run(modules.clone().name("a b", "1")), ErrorKind::Invalid, "not a Python name");
    assert_refused(run(modules.clone().target("h100")), ErrorKind::Invalid, "unknown target");
    assert_refused(run(modules.module("m", "absent.py")), ErrorKind::Io, "absent.py");
}

#[test]
fn what_a_file_that_is_not_read_does_is_seen() {
    let variable = "import os\nX = int(os.environ.get('SCALE_OF_X', '1'))";
    let open = |init: &str, code: &str| {
        let kernel = format!("{code}\n{STORE_X}");
        let files = [
            ("pack/__init__.py", init),
            ("pack/k.py", &kernel),
            ("pack/other.py", "Y = 1"),
            ("pack/settings.py", "import os\nos.environ['SCALE_OF_X'] = '2'"),
            ("pack/tools.py", "from . import k\ndef set_up():\n    k.X = 2"),
            ("pack/patch.py", "from pack import k as module\nmodule.X = 2"),
            ("pack/change.py", "def grow(x):\n    x.insert(0, 2)\ndef put(m):\n    m.X = 2"),
            ("pack/renamed.py", "from . import k\nfrom .k import X as SIZES"),
        ];
        Source::open(folder("unread", &files).join("pack/k.py")).unwrap()
    };
    let late = |first: &str| format!("import importlib, torch\n{first}\n{variable}");
    // In Python each of these gives 2, and not 1.
    for (init, code) in [
        ("", &*late("if torch.rand(1) < 2:\n    from . import settings")),
        ("", &late("def set_up():\n    import pack.settings\nset_up()")),
        ("", &late("importlib.import_module('pack.settings')")),
        ("", &late("importlib.import_module('pack.' + 'SETTINGS'.lower())")),
        ("__import__('pack.settings')", variable),
        ("from . import k\nk.X = 2", "X = 1"),
        ("import pack.k\nsetattr(pack.k, 'X', 2)", "X = 1"),
        ("from . import patch", "X = 1"),
        ("from . import tools\ntools.set_up()", "X = 1"),
        ("from .k import (\n    X,\n)\nX[0] += 1", "X = [1]"),
        ("from .k import SAME\nSAME.insert(0, 2)", "X = [1]\nSAME = X"),
        ("from . import k\nif 1 == 1: k.X = 2", "X = 1"),
        ("from .k import X\nfrom .change import grow\ngrow(X)", "X = [1]"),
        ("from . import k, change\nchange.grow(x=k.ALL[0])", "X = [1]\nALL = (X,)"),
        ("from . import k, change\nchange.put(k)", "X = 1"),
        ("from .k import X\nsame = X\nsame[0] = 2", "X = [1]"),
        ("from .k import grow\ngrow()", "def grow():\n    X.insert(0, 2)\nX = [1]"),
        ("from .renamed import SIZES\nSIZES[0] = 2", "X = [1]"),
        ("from . import k\nsame = k if k else None\nsame.X = 2", "X = 1"),
        ("from .k import X\nboth = [X, X]\nboth[0][0] = 2", "X = [1]"),
        ("from .renamed import k\nk.X = 2", "X = 1"),
        ("import math\nmath.floor = math.ceil", "import math\nX = math.floor(1.5)"),
    ] {
        let lost = open(init, code).unevaluated();
        assert!(lost.iter().any(|(name, _)| name == "X"), "{init}\n{code}");
    }
    for (init, code) in [
        ("from . import other\nother.Y = 2\nX = [2]\nX.append(2)", "X = 1"),
        ("", &late("if torch.rand(1) < 2:\n    from . import other")),
        ("", &late("importlib.import_module('pack.other')")),
        ("from . import tools", "X = 1"),
        ("from . import k, change\nchange.grow([k.X])", "X = 1"),
    ] {
        assert_eq!(stored(&open(init, code).kernel("k").unwrap()).unwrap(), 1, "{init}\n{code}");
    }
    let reader = "import triton\nfrom .k import X\nprint(len(X), X['a'] + 1)\nmore = {**X}\nsame = X\ntriton.autotune(X, [])";
    assert!(open(reader, "X = {'a': 1}").unevaluated().is_empty());
}

#[test]
fn what_a_package_does_to_the_environment_is_seen() {
    let kernel = format!("import os\nX = int(os.environ.get('SCALE_OF_X', '1'))\n{STORE_X}");
    let late = format!("from pack import OTHER\n{kernel}");
    let set = "import os\nos.environ.setdefault('SCALE_OF_X', '2')\n";
    let aliased = "from os import environ as e\nfrom . import other\ne.update(SCALE_OF_X='2')\n";
    let after = "import os\nOTHER = 0\nfrom .inner import late\nos.environ['SCALE_OF_X'] = '2'\n";
    // What Python gives, and whether that is known without it.
    for (init, python, is_known) in [
        (set, 2, true),
        ("import os\nfrom . import other\nos.environ['UNRELATED'] = os.getenv('A', '')\n", 1, true),
        ("import os\nfrom . import other\nCOPY = dict(os.environ)\n", 1, true),
        ("from . import (  # (in order)\n    other,\n    settings as _,\n)\n", 2, false),
        ("try: import pack.settings\nexcept ImportError: pass\n", 2, false),
        ("from .tools import set_up\nset_up()\n", 2, false),
        ("import dotenv\ndotenv.load_dotenv()\n", 1, false),
        (aliased, 2, false),
        (after, 1, false),
    ] {
        let folder = folder(
            "packages",
            &[
                ("main.py", "from pack.inner.k import k\n"),
                ("pack/__init__.py", init),
                ("pack/other.py", ""),
                ("pack/settings.py", set),
                (
                    "pack/tools.py",
                    "def set_up():\n    import os\n    os.environ['SCALE_OF_X'] = '2'",
                ),
                ("pack/inner/__init__.py", ""),
                ("pack/inner/k.py", &kernel),
                ("pack/inner/late.py", &late),
            ],
        );
        let own = if init == after { "pack/inner/late.py" } else { "pack/inner/k.py" };
        for file in ["main.py", own] {
            let open = |definitions| Source::open_with(folder.join(file), &definitions).unwrap();
            let mut source = open(Definitions::new());
            if !is_known {
                let wanted = Missing::Variable("SCALE_OF_X".into());
                assert_eq!(missing(&source), [Some(wanted)], "{file}: {init}");
                if init == after {
                    continue;
                }
                source = open(Definitions::new().variable("SCALE_OF_X", &python.to_string()));
            }
            assert_eq!(stored(&source.kernel("k").unwrap()).unwrap(), python, "{file}: {init}");
        }
    }
}

#[test]
fn a_librarys_own_wrapper_is_followed() {
    let list = "[triton.Config({'B': b}, **{'num_warps': 2}) for b in (8, 16)]";
    for (code, decorator) in [
        (
            "KW = {'cache_results': True}\nKW['do_bench'] = unknown()",
            format!("triton.autotune({list}, [], **KW)"),
        ),
        ("", format!("triton.autotune(*({list}, []), **{{'do_bench': unknown()}})")),
        (
            "import functools\ntune = functools.partial(triton.autotune, key=[])",
            format!("tune({list})"),
        ),
        (
            "def tune(configs, **others):\n    others.setdefault('key', [])\n    return triton.autotune(configs, **others)",
            format!("tune({list}, do_bench=unknown())"),
        ),
        (
            "def tune(configs, key=None):\n    if key is None:\n        key = []\n    def decorator(fn):\n        \
             return triton.autotune(configs=configs, key=key)(fn)\n    return decorator",
            format!("tune({list})"),
        ),
    ] {
        let text = format!("{code}\n@{decorator}\n@triton.jit\ndef k(B: tl.constexpr): pass\n");
        let kernel = read(&text, &Definitions::new()).kernel("k").unwrap();
        let expected = [8, 16].map(|it| format!("B={it}, num_warps=2, num_stages=3, num_ctas=1"));
        let configs = Vec::from_iter(kernel.configs().iter().map(ToString::to_string));
        assert_eq!((&configs[..], kernel.unevaluated()), (&expected[..], &[][..]), "{text}");
    }
    for keyword in ["pre_hook", "reset_to_zero", "prune_configs_by"] {
        let text = format!(
            "@triton.autotune({list}, [], {keyword}=unknown())\n@triton.jit\ndef k(B): pass"
        );
        assert_eq!(missing(&read(&text, &Definitions::new())).len(), 1, "{keyword}");
    }
}

#[test]
fn early_config_prune_sees_what_the_tuner_would() {
    let text = "import torch\n\
        def prune(configs, named, **keywords):\n    \
            args = {**named, **keywords}\n    \
            assert 'B' not in args and 'INNER' not in args\n    \
            most = args['OUTER'] if args['x'].dtype == torch.float32 else 8\n    \
            return [it for it in configs if it.kwargs['B'] <= most]\n\
        @triton.heuristics({'OUTER': lambda args: args['n'] * isinstance(args['x'], torch.Tensor)})\n\
        @triton.autotune([triton.Config({'B': b}) for b in (8, 16, 32)], [], {'early_config_prune': prune})\n\
        @triton.heuristics({'INNER': lambda args: args['B']})\n\
        @triton.jit\ndef k(x, n, B: tl.constexpr, OUTER: tl.constexpr, INNER: tl.constexpr): pass\n";
    let kernel = read(text, &Definitions::new()).kernel("k").unwrap();
    let call = Call::new(&kernel).input("x").grid(|_| Ok([1]));
    let blocks = |call: Call, dtype| -> tilecall::Result<Vec<String>> {
        let resolved = call.resolve(&[Shape::new(dtype, [4])])?;
        let first = |label: &str| label.split(',').next().unwrap().to_owned();
        Ok(resolved.candidates().map(|(label, _)| first(label)).collect())
    };
    assert_eq!(blocks(call.clone().set("n", 20), DType::F32).unwrap(), ["B=8", "B=16"]);
    assert_eq!(blocks(call.clone().set("n", 20), DType::F16).unwrap(), ["B=8"]);
    assert_refused(
        blocks(call.clone().set("n", 1), DType::F32),
        ErrorKind::Invalid,
        "no configuration",
    );
    let own = call.set("n", 1).configs([Config::new().set("B", 64)]);
    assert_eq!(blocks(own, DType::F32).unwrap(), ["B=64"]);
}

#[test]
fn a_file_that_is_not_utf_8_is_refused() {
    let folder = folder("encodings", &[("main.py", &format!("from latin import X\n{STORE_X}"))]);
    fs::write(folder.join("latin.py"), b"X = len('\xe9\xe8')\n").unwrap();
    let run = |file: &str| stored(&Source::open(folder.join(file))?.kernel("k")?);
    assert_refused(run("latin.py"), ErrorKind::Io, "UTF-8");
    assert_refused(run("main.py"), ErrorKind::Compile, "UTF-8");
}
