"""A user can see which fast paths a kernel missed, where, and why."""

import inspect
import re
import sys

import numpy as np
import pytest
from back_ends import CUDA
from processes import run

import tilecall as tc
import tilecall.language as tl


@tc.jit
def product(a, b, out, stride, depth, ROWS: tl.constexpr, PRECISION: tl.constexpr):
    rows, line = tl.arange(0, ROWS)[:, None], tl.arange(0, 64)
    total = tl.zeros([ROWS, 64], tl.float32)
    for k in range(0, depth, 64):
        x = tl.load(a + rows * stride + k + line)
        y = tl.load(b + line[:, None] * depth + k + line)
        total = tl.dot(x, y.T, total, input_precision=PRECISION)
    tl.store(out + rows * stride + line, total)


def line_of(text):
    lines, first = inspect.getsourcelines(product.fn)
    (number,) = [first + at for at, line in enumerate(lines) if text in line]
    return number


def compiled(dtype="f2", stride=512, rows=64, precision=None, target="sm_90", **options):
    x = np.dtype(dtype)
    args = x, x, np.dtype("f4"), stride, 512, rows, precision
    return product.warmup(*args, grid=1, target=target, **options)


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120"])
def test_a_plain_matmul_misses_nothing(target):
    assert compiled(target=target).remarks == []


@pytest.mark.parametrize(
    ("change", "line", "missed", "why", "remedy"),
    [
        ({"stride": 513}, "x = ", "load is not pipelined", "multiples of 16 bytes", "pad the"),
        ({"stride": 513}, "tl.store", "store moves 4 bytes", "multiples of 16 bytes", "pad the"),
        ({"stride": -512}, "x = ", "load uses cp.async", "no tensor map holds", "positive row"),
        ({"num_stages": 1}, "y = ", "load is not pipelined", "single stage", "num_stages"),
        ({"num_stages": 16}, "for k", "loop has 14 of its 16 stages", "shared memory", "smaller"),
        ({"rows": 4}, "tl.dot", "dot uses mma.sync", "fewer than 64 rows", "64 rows or more"),
        ({"num_warps": 2}, "tl.dot", "dot uses mma.sync", "fewer than 4 warps", "num_warps"),
        ({"dtype": "f4", "precision": "ieee"}, "tl.dot", "dot does not use tensor", "IEEE", "tf32"),
    ],
)
def test_a_remark_has_its_place_its_cause_and_a_remedy(change, line, missed, why, remedy):
    start = f"{__file__}:{line_of(line)}: this {missed}"
    (remark,) = [text for text in compiled(**change).remarks if text.startswith(start)]
    assert re.search(f"because .*{why}.*To mend it, .*{remedy}", remark)


@tc.jit
def window(a, b, total, k, depth, PERIOD: tl.constexpr):
    line = tl.arange(0, 64)
    rows = (k + line)[:, None]
    x = tl.load(a + (rows % PERIOD if PERIOD else rows) * 64 + line)
    return tl.dot(x, tl.load(b + line[:, None] * 64 + line, rows < depth, 0.0), total)


@tc.jit
def sliding(a, b, out, depth, LOOP: tl.constexpr, PERIOD: tl.constexpr):
    total, start = tl.zeros([64, 64], tl.float32), 0
    if LOOP == "for":
        for k in range(0, depth, 65):
            total = window(a, b, total, k, depth, PERIOD)
    else:
        while start < depth:
            total = window(a, b, total, start, depth, PERIOD)
            start += 65
    tl.store(out, tl.max(total))


@pytest.mark.parametrize(
    ("loop", "period", "causes"),
    [
        ("while", 0, ["clear of overflow", "clear of overflow"]),
        ("while", 100, ["not a fixed stride apart", "clear of overflow"]),
        ("for", 0, []),
    ],
)
def test_indices_that_may_wrap_are_told_from_an_odd_stride_or_mask(loop, period, causes):
    args = np.dtype("f2"), np.dtype("f2"), np.dtype("f4"), 512, loop, period
    remarks = sliding.warmup(*args, grid=1, target="sm_90").remarks
    assert all(cause in remark for cause, remark in zip(causes, remarks, strict=True))


@tc.jit
def large(a, b, out, flag, depth, FLAW: tl.constexpr):
    rows, columns, line = tl.arange(0, 128)[:, None], tl.arange(0, 256), tl.arange(0, 64)
    tl.device_assert(depth > 0)
    if FLAW == "volatile":
        depth = tl.load(b, volatile=True).to(tl.int32)
    total = tl.zeros([128, 256], tl.float32)
    for k in range(0, depth, 64):
        x, y = tl.load(a + rows * 512 + k + line), tl.load(b + columns[:, None] * 512 + k + line)
        total = tl.dot(x, y.T, total)
    at = (a if FLAW == "written" else out) + rows * 256 + columns
    if FLAW == "loaded start":
        at += tl.load(flag)
    if FLAW == "read":
        total += tl.load(at)
    tl.store(at, total, cache_modifier=".cs" if FLAW == "hint" else "")
    if FLAW == "signal":
        tl.atomic_add(flag, 1)


def check_cause(remarks, missed, why):
    assert [why in it for it in remarks if missed in it] == ([True] if why else [])


def check_large(flaw, options, fast_path, missed, why):
    args = *[np.dtype("f2")] * 3, np.dtype("i4"), 512, flaw
    code = large.warmup(*args, grid=1, target="sm_90", num_warps=8, **options)
    check_cause(code.remarks, missed, why)
    assert (fast_path in code.asm["schedule"]) == (not why)


@pytest.mark.parametrize(
    ("flaw", "options", "why"),
    [
        ("", {}, None),
        ("", {"maxnreg": 200}, "`maxnreg` is set"),
        ("", {"debug": True}, "has an assertion"),
        ("written", {}, "may write what the copies"),
        ("volatile", {}, "a volatile load"),
    ],
)
def test_a_loop_is_told_why_it_has_no_producer(flaw, options, why):
    check_large(flaw, options, "producer ", "this loop has no extra warps", why)


@pytest.mark.parametrize(
    ("flaw", "why"),
    [
        ("", None),
        ("hint", "cache hints"),
        ("read", "the same array"),
        ("loaded start", "tl.multiple_of"),
        ("signal", "an atomic"),
    ],
)
def test_a_persistent_kernels_store_is_told_why_it_is_no_tensor_copy(flaw, why):
    check_large(flaw, {}, "store_tensor ", "this store is not a tensor copy", why)


@tc.jit
def add_at(out, start, STEP: tl.constexpr):
    tl.atomic_add(out + start + tl.arange(0, 1024) * STEP, 1.0)


@pytest.mark.parametrize(
    ("start", "step", "target", "why"),
    [
        (16, 1, "sm_90", None),
        (3, 1, "sm_90", "multiples of 16 bytes"),
        (16, 2, "sm_90", "adjacent and rising"),
        (4096, -1, "sm_90", "adjacent and rising"),
        (3, 1, "sm_80", None),
    ],
)
def test_an_atomic_is_told_why_it_is_narrower_than_the_gpu_allows(start, step, target, why):
    remarks = add_at.warmup(np.dtype("f4"), start, step, grid=1, target=target).remarks
    check_cause(remarks, "this atomic adds 4 bytes at a time, not 16", why)


def test_the_schedule_shows_copies_dots_and_waits():
    hopper, ampere = (compiled(target=target).asm["schedule"] for target in ("sm_90", "sm_80"))
    assert all(op in hopper for op in ("copy_tensor", "await_full", "issue", "await {pending=1}"))
    assert all(op in ampere for op in ("copy_async", "await_copies", "mma"))


def test_the_ptx_names_the_line_of_each_instruction():
    ptx = compiled().asm["ptx"]
    assert f'.file 1 "{__file__}"' in ptx
    for instruction, text in ("wgmma.mma_async", "tl.dot"), ("st.global", "tl.store"):
        lines = re.findall(r"\.loc\s+1 (\d+)", ptx[: ptx.index(instruction)])
        assert int(lines[-1]) == line_of(text)


PROGRAM = """
import sys
import numpy as np
import tilecall as tc
import tilecall.language as tl

@tc.jit
def spread(x, out):
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at * 3))

x = np.zeros(3072, "f4")
for _ in range(2):
    if sys.argv[1] == "jax":
        import jax
        jax.block_until_ready(tc.call(x, kernel=spread, out_shape=x[:1024], grid=1))
    else:
        spread[1](x, np.zeros(1024, "f4"))
"""


def report_of(tmp_path, monkeypatch, front):
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("TILECALL_REMARKS", "1")
    report = run(sys.executable, tmp_path / "program.py", front).stderr
    assert report.count("kernel `spread` on sm_") == 1
    assert "program.py:10: tl.store(out + at, tl.load(x + at * 3))\n  this load moves 4" in report
    return report


@pytest.mark.parametrize("backend", ["emulate-sm_90", CUDA], indirect=True)
def test_a_running_program_explains_each_kernel_once(backend, tmp_path, monkeypatch):
    report = report_of(tmp_path, monkeypatch, "eager")
    assert bool(re.search(r"\d+ registers, 0 bytes of spills", report)) == (backend == "cuda")


@pytest.mark.cuda
def test_so_does_one_under_jax(tmp_path, monkeypatch):
    assert re.search(r"\d+ registers", report_of(tmp_path, monkeypatch, "jax"))
