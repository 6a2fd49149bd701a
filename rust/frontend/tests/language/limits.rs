//! Past a limit there is an error, and never a stack overflow or a hang.

use tilecall_frontend::ErrorKind;

use crate::{compile, file_with};

/// Compiles on a stack as small as any that a host gives a thread.
fn on_a_small_stack(body: String) -> Result<(), (ErrorKind, String)> {
    let compile = move || compile(&file_with("n", &body), "i32", &[]).map(drop);
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(compile).unwrap();
    thread.join().unwrap().map_err(|error| (error.kind(), error.message().into()))
}

#[test]
fn each_limit_has_its_error() {
    let nested =
        |open: &str, close: &str, depth| format!("{}n{}", open.repeat(depth), close.repeat(depth));
    let too_deep = "the source is nested more than 500 levels deep";
    for (body, message) in [
        (nested("[", "]", 10_000), too_deep),
        (nested("-", "", 40_000), too_deep),
        (nested("", "+1", 20_000), too_deep),
        (nested("", ".T", 20_000), too_deep),
        (nested("(", ")", 100_000), "a statement has more than 50000 tokens"),
        ("a".repeat(1001), "a name or a number has more than 1000 bytes"),
        ("pass\n".repeat(1 << 20), "the source is longer than 4194304 bytes"),
        (
            "if n:\n    return\n".repeat(200),
            "run-time branches and loops are nested more than 128 deep",
        ),
        (
            format!("def f():\n    return {}f()\nf()", "-".repeat(400)),
            "calls are nested more than 100 deep",
        ),
        (
            "for _ in tl.static_range(99):\n    n = (n, n)".into(),
            "a tuple may hold 65536 items, nested 64 deep",
        ),
        (
            "for _ in tl.static_range(99):\n    n = (n,)".into(),
            "a tuple may hold 65536 items, nested 64 deep",
        ),
        (
            "n = (n,)\nfor _ in tl.static_range(99):\n    n = (n.__add__,)".into(),
            "a tuple may hold 65536 items, nested 64 deep",
        ),
        (
            "tl.static_print(*range(60000), sep='a' * 60000)".into(),
            "the kernel takes more than 10000000 steps to compile",
        ),
        (
            "tl.map_elementwise(tl.add, *[tl.arange(0, 2**20)] * 999, pack=2**20)".into(),
            "the kernel has more than 500000 instructions",
        ),
        // On tiles, each loop's test is copied twice.
        (
            "def f(x, k=40):\n    while k and f(x, k - 1) > x:\n        x += 1\n    return x\n\
             tl.map_elementwise(f, tl.arange(0, 2))"
                .into(),
            "the kernel has more than 500000 instructions",
        ),
        (
            "for _ in tl.static_range(65536):\n    for _ in tl.static_range(65536):\n        pass"
                .into(),
            "the kernel takes more than 10000000 steps to compile",
        ),
        (
            format!("for _ in tl.static_range(65536):\n    n = n{}", " + 1".repeat(20)),
            "the kernel has more than 500000 instructions",
        ),
    ] {
        assert_eq!(on_a_small_stack(body), Err((ErrorKind::Limit, message.into())));
    }
}

#[test]
fn an_error_quotes_only_part_of_a_long_line() {
    let line = format!("{}unknown  # {}", "n; ".repeat(9000), "é".repeat(99_999));
    let error = compile(&file_with("n", &line), "i32", &[]).unwrap_err();
    let frame = &error.frames()[0];
    assert!(frame.text.len() <= 1000 && frame.text[frame.columns.clone()] == *"unknown");
}

#[test]
fn large_kernels_within_the_limits_compile() {
    for body in [
        format!("n{}", " + 1".repeat(450)),
        "n = n * 3 + 1\n".repeat(10_000),
        "for k in tl.static_range(2000):\n    if n == k:\n        break\n    n += k".into(),
        "def f(k):\n    return n if k == 0 else f(k - 1) + 1\nf(90)".into(),
    ] {
        assert_eq!(on_a_small_stack(body), Ok(()));
    }
}
