"""Sums that a loop keeps in parts, and sums that only look like those."""

import numpy as np
from support import F32, assert_close, assert_same, cases, placed, random_values, unwritten

import tilecall as tc
import tilecall.language as tl


@tc.jit
def log_sum_exp(x_ptr, out_ptr, width, SHAPE: tl.constexpr, GUARDED: tl.constexpr):
    rows, columns = tl.arange(0, SHAPE[0]), tl.arange(0, SHAPE[1])[None, :]
    # It starts as if there had been an element of 1.
    peak, total = tl.full((SHAPE[0],), 1.0, tl.float32), tl.full((SHAPE[0],), 1.0, tl.float32)
    for start in range(0, width, SHAPE[1]):
        at = start + columns
        x = tl.load(x_ptr + rows[:, None] * width + at, at < width, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(x, 1))
        if GUARDED:
            new_peak = tl.where(new_peak > float("-inf"), new_peak, 0.0)
        total = tl.exp(peak - new_peak) * total + tl.sum(tl.exp(x - new_peak[:, None]), 1)
        peak = new_peak
    tl.store(out_ptr + rows, peak + tl.log(total))


@cases(
    ["shape", "width", "guarded"],
    [((1, 1024), 2500, False), ((16, 32), 100, True), ((4, 8), 20, False), ((2, 256), 0, False)],
)
def test_an_online_softmax_adds_up_its_parts_once(shape, width, guarded):
    x = placed(4 * random_values((shape[0], max(width, 1)), F32))
    out = placed(unwritten(shape[0], F32))
    args = x, out, width, shape, guarded
    log_sum_exp[1](*args)
    assert_close(out, np.log(np.e + np.exp(x[:, :width], dtype=float).sum(1)), 1e-5)
    text = log_sum_exp.warmup(*args, grid=1, target="sm_90").asm["schedule"]
    assert "\n  }\n" in text and " reduce " in text.split(" = for ")[1].split("\n  }\n", 1)[1]


@tc.jit
def cancel(x_ptr, out_ptr, times):
    total = 0.0
    for time in range(times):
        total += tl.sum(tl.load(x_ptr + time * 128 + tl.arange(0, 128)))
    tl.store(out_ptr, total)


def test_terms_that_may_cancel_are_summed_in_their_own_iteration():
    x, out = placed(np.zeros((2, 128), F32)), placed(unwritten(1, F32))
    x[0, 0], x[0, 64], x[1, 0] = 2**30, -(2**30), 1
    cancel[1](x, out, 2)
    assert_same(out, np.ones(1, F32))


@tc.jit
def grow(x_ptr, out_ptr, times, rate):
    total = 1.0
    for _ in range(times):
        total = total * tl.exp(rate) + tl.sum(tl.exp(tl.load(x_ptr + tl.arange(0, 128))))
    tl.store(out_ptr, total)


def test_a_factor_that_may_overflow_gives_no_nan():
    out = placed(unwritten(1, F32))
    grow[1](placed(np.zeros(128, F32)), out, 2, 100.0)
    assert_same(out, np.full(1, np.inf, F32))
