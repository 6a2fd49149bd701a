"""Loops that differ from a plain matmul in one way each stay right, and keep their pipeline."""

import itertools
import re

import numpy as np
import pytest
from support import (
    F16,
    F32,
    I8,
    I32,
    I64,
    assert_same,
    cases,
    code,
    placed,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

STEP, STEPS, ROWS, COLUMNS = 64, 7, 64, 128
DEPTH = STEP * STEPS
LIVE = np.array([1, 0, 1, 1, 0, 0, 1], I32)


@tc.jit
def step_product(left, right, total, rows, limit, HOW: tl.constexpr):
    if HOW == "filler":
        x = tl.load(left, rows < limit, 2.0)
    elif HOW == "lower bound":
        x = tl.load(left, rows >= limit, 0.0)
    else:
        x = tl.load(left)
    if HOW == "computed left":
        x += x
    return tl.dot(x, tl.load(right).to(tl.float16), total)


@tc.jit
def varied(a, b, out, numbers, counter, stride, steps, limit, HOW: tl.constexpr):
    line = tl.arange(0, 64)
    rows, columns = line[:, None], tl.arange(0, 128)
    block = rows * 128 + columns
    if HOW == "gathered rows":
        rows = tl.load(numbers + rows)
    elif HOW == "loaded stride":
        stride = tl.multiple_of(tl.load(numbers), 16)
    elif HOW == "table":
        b = tl.multiple_of(tl.load(numbers).to(tl.pointer_type(tl.float16)), 16)
    elif HOW == "ticket":
        out += tl.atomic_add(counter, 1, sem="relaxed") * 8192
    left, total = a + rows * stride + line, tl.zeros([64, 128], tl.float32)
    if HOW == "while":
        i = 0
        while i < steps:
            total = step_product(left + i * 64, b + i * 8192 + block, total, rows, limit, HOW)
            i += 1
    else:
        for i in range(steps):
            right = b + i * 8192 + block
            if HOW == "paged":
                right = b + tl.load(numbers + i * 64 + line)[:, None] * 128 + columns
            if HOW == "barrier":
                tl.debug_barrier()
            if HOW == "if":
                if tl.load(numbers + i) != 0:
                    total = step_product(left + i * 64, right, total, rows, limit, HOW)
            elif HOW == "scaled":
                total += tl.dot(tl.load(left + i * 64), tl.load(right)) * tl.load(numbers + i)
            else:
                total = step_product(left + i * 64, right, total, rows, limit, HOW)
            if HOW == "inner loop":
                seen = 0
                for j in range(i):
                    seen += tl.load(numbers + j)
                tl.store(counter, seen)
            if HOW == "break":
                if i * 8 >= limit:
                    break
    tl.store(out + block, total)


def launch_of(how):
    """The arguments of `varied`, and the product that it must give."""
    stride = DEPTH + (8 if how == "stride of 8" else 0)
    a = placed(small_values((ROWS, stride), F16, seed=1))
    b = placed(small_values((DEPTH, COLUMNS), I8 if how == "computed right" else F16, seed=2))
    x, y, limit = a[:, :DEPTH].astype(F32), b.astype(F32), 32
    numbers, shuffled = LIVE, np.random.default_rng(3).permutation
    match how:
        case "gathered rows":
            numbers = shuffled(ROWS).astype(I32)
            x = x[numbers]
        case "paged":
            numbers = shuffled(DEPTH).astype(I32)
            y = y[numbers]
        case "loaded stride":
            numbers = np.array([stride], I32)
        case "table":
            numbers = np.array([b.ctypes.data], I64)
        case "if" | "scaled":
            x *= LIVE.repeat(STEP)
        case "break":
            x[:, 5 * STEP :] = 0
        case "filler":
            x[limit:] = 2
        case "lower bound":
            x[:limit] = 0
        case "computed left":
            x *= 2
    out, counter = placed(unwritten((ROWS, COLUMNS), F32)), np.zeros(1, I32)
    return (a, b, out, placed(numbers), counter, stride, STEPS, limit, how), x @ y


# How many operands come by tensor copy on sm_90. Beside `cp.async`, a small tile does not.
TENSOR_COPIES = {
    "plain": 2,
    "while": 2,
    "break": 2,
    "if": 2,
    "barrier": 2,
    "inner loop": 2,
    "ticket": 2,
    "table": 2,
    "filler": 2,
    "scaled": 2,
    "stride of 8": 2,
    "computed left": 2,
    "gathered rows": 1,
    "loaded stride": 1,
    "lower bound": 1,
    "computed right": 2,
    "paged": 0,
}


# A host address in a table would mean nothing on a GPU.
@cases(["how", "stages"], [(how, n) for how in TENSOR_COPIES if how != "table" for n in (2, 4)])
def test_the_product_is_right(how, stages):
    args, expected = launch_of(how)
    varied[1](*args, num_stages=stages)
    assert_same(args[2], expected)


@pytest.mark.parametrize("backend", ["interpret"], indirect=True)
@cases(["how", "target"], itertools.product(TENSOR_COPIES, ["sm_80", "sm_90", "sm_120"]))
def test_both_operands_are_fetched_ahead(how, target):
    compiled = varied.warmup(*launch_of(how)[0], grid=1, target=target)
    schedule, ptx = compiled.asm["schedule"], compiled.asm["ptx"]
    assert len(re.findall(r"= slot ", schedule)) >= 4
    assert not re.search(r"(fp16|i8) #\d+ = load ", schedule)
    sizes = re.findall(r"cp\.async\.c[ag]\.shared\.global .*?\], .*?\], (\d+)", ptx)
    scales = re.findall(r"copy_async .*element_bytes=4 ", schedule)
    assert [size for size in sizes if size != "16"] == ["4"] * len(scales)
    if target == "sm_90":
        assert len(re.findall(r"\.param \.align \d+ \.b8 \w+\[128\]", ptx)) == TENSOR_COPIES[how]


@pytest.mark.parametrize("backend", ["interpret"], indirect=True)
def test_an_index_is_loaded_an_iteration_before_the_copy_that_needs_it():
    schedule = varied.warmup(*launch_of("paged")[0], grid=1, target="sm_90").asm["schedule"]
    loop = schedule[schedule.index("await_copies") :]
    assert loop.rindex("copy_async") < loop.index("= load ")


@tc.jit
def deep_while(a, b, out, steps):
    rows, total, i = tl.arange(0, 128)[:, None], tl.zeros([128, 128], tl.float32), 0
    while i < steps:
        at = i * 16384 + rows * 128 + tl.arange(0, 128)
        total = tl.dot(tl.load(a + at), tl.load(b + at), total)
        i += 1
    tl.store(out + rows * 128 + tl.arange(0, 128), total)


@pytest.mark.parametrize("backend", ["emulate-sm_120"], indirect=True)
def test_a_while_loop_with_no_room_for_two_stages_runs_with_one():
    a, b = (placed(small_values((2, 128, 128), F16, seed)) for seed in (1, 2))
    out = unwritten((128, 128), F32)
    deep_while[1](a, b, out, 2)
    assert_same(out, (a.astype(F32) @ b.astype(F32)).sum(0) + 0.0)


@tc.jit
def nearest_codes(points, codes, labels, out, steps):
    line = tl.arange(0, 64)
    block = line[:, None] * 64 + line
    book = tl.load(codes + block)
    for i in range(steps):
        scores = tl.dot(tl.load(points + i * 4096 + block), book.T)
        tl.store(out + i * 64 + line, tl.load(labels + tl.argmax(scores, 1)))


def test_a_load_whose_address_comes_from_a_dot_with_a_resident_tile():
    points, codes = placed(small_values((192, 64), F16, 1)), placed(small_values((64, 64), F16, 2))
    labels, out = small_values(64, I32, 3, limit=1000), unwritten(192, I32)
    nearest_codes[1](points, codes, labels, out, 3)
    assert_same(out, labels[(points.astype(F32) @ codes.astype(F32).T).argmax(1)])


@tc.jit
def scaled_steps(a, b, scales, out, steps, M: tl.constexpr):
    m, n = tl.arange(0, M)[:, None], tl.arange(0, 64)
    total = tl.zeros((M, 64), tl.float32)
    for i in range(steps):
        x, y = tl.load(a + (i * M + m) * 64 + n), tl.load(b + (i * 64 + n[:, None]) * 64 + n)
        total += tl.dot(x, y) * tl.load(scales + i * M + m)
    tl.store(out + m * 64 + n, total)


def test_without_wgmma_a_slots_scales_take_one_row_of_the_banks():
    a, b = placed(small_values((5, 16, 64), F16)), placed(small_values((5, 64, 64), F16, seed=1))
    scales, out = placed(small_values((5, 16, 1), F32, seed=2)), placed(unwritten((16, 64), F32))
    args = a, b, scales, out, 5, 16
    scaled_steps[1](*args, num_stages=3)
    np.testing.assert_array_equal(out, (a.astype(F32) @ b.astype(F32) * scales).sum(0))
    schedule = code(scaled_steps, *args, num_stages=3).asm["schedule"]
    assert f"slot_bytes={a[0].nbytes + b[0].nbytes + 128} " in schedule
