"""The work that the GPU back end leaves out between and within two dots changes no result."""

import numpy as np
from support import (
    BF16,
    F16,
    F32,
    I8,
    I32,
    IS_HOPPERS_PLAN,
    assert_same,
    cases,
    code,
    placed,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

SIDE, STEPS = 64, 4


def scores_and_operands():
    q = placed(small_values((SIDE, 16), F16))
    k = placed(small_values((STEPS * SIDE, 16), F16, seed=1))
    return (q.astype(F32) @ k.astype(F32).T).reshape(SIDE, STEPS, SIDE), q, k


@tc.jit
def visible(rows, columns, limit, FORM: tl.constexpr):
    if FORM == "causal":
        return (rows >= columns) & (columns < limit)
    elif FORM == "window":
        return (rows // 4 - columns <= limit) | (2 * columns > rows.to(tl.int64))
    else:
        return ~(tl.minimum(rows, limit) < columns) & tl.where(columns > -9, 1, 0).to(tl.int1)


def visible_in_numpy(rows, columns, limit, form):
    if form == "causal":
        return (rows >= columns) & (columns < limit)
    if form == "window":
        return (np.trunc(rows / 4).astype(I32) - columns <= limit) | (2 * columns > rows)
    return ~(np.minimum(rows, limit) < columns) & (columns > -9)


@tc.jit(do_not_specialize=["top", "left", "limit"])
def masked_scores(q_ptr, k_ptr, out_ptr, top, left, limit, steps, FORM: tl.constexpr):
    at, d = tl.arange(0, 64), tl.arange(0, 16)
    q = tl.load(q_ptr + at[:, None] * 16 + d)
    total = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        scores = tl.dot(q, tl.load(k_ptr + (step * 64 + at) * 16 + d[:, None]))
        mask = visible(top + at[:, None], left + step * 64 + at[None, :], limit, FORM)
        if FORM == "causal":
            total += tl.where(mask, scores, -1000)
        elif FORM == "window":
            total += scores * 2 + tl.where(mask, 0, -1000.0)
        else:
            total += tl.where(~mask, -1000, scores)
    tl.store(out_ptr + at[:, None] * 64 + at, total)


@cases(["form"], [("causal",), ("window",), ("negated",)])
def test_a_mask_is_skipped_only_where_it_hides_nothing(form):
    scores, q, k = scores_and_operands()
    out, last = placed(unwritten((SIDE, SIDE), F32)), 2**31 - 1
    edges = [(127, 0, 256), (126, 0, 128), (300, -9, 118), (255, 0, 0), (-40, -200, 90)]
    # Rows, columns or their doubles wrap within a tile.
    wraps = [(last - 20, 0, 256), (last - 63, last - 100, last), (0, 2**30 - 70, -last)]
    for top, left, limit in edges + wraps:
        masked_scores[1](q, k, out, top, left, limit, STEPS, form)
        rows = np.arange(SIDE, dtype=I32)[:, None, None] + I32.type(top)
        columns = np.arange(STEPS * SIDE, dtype=I32).reshape(STEPS, SIDE) + I32.type(left)
        mask = visible_in_numpy(rows, columns, limit, form)
        masked = 2 * scores - 1000 * ~mask if form == "window" else np.where(mask, scores, -1000)
        assert_same(out, masked.sum(1), f"{top} {left} {limit}")
    assert " = if " in code(masked_scores, q, k, out, 0, 0, 0, STEPS, form).asm["schedule"]


@tc.jit
def scaled_peaks(q_ptr, k_ptr, out_ptr, scale):
    at, d = tl.arange(0, 64), tl.arange(0, 16)
    q, k = tl.load(q_ptr + at[:, None] * 16 + d), tl.load(k_ptr + at * 16 + d[:, None])
    tl.store(out_ptr + at, tl.max(tl.dot(q, k) * scale, 1))


def test_the_maximum_of_scaled_scores_at_any_scale():
    scores, q, k = scores_and_operands()
    out = placed(unwritten(SIDE, F32))
    for scale in 0.3, -0.3, 1e-42, 3e38, np.inf, -np.inf, np.nan:
        scaled_peaks[1](q, k, out, scale)
        with np.errstate(all="ignore"):
            assert_same(out, np.fmax.reduce(scores[:, 0] * F32.type(scale), 1), scale)
    assert (" = if " in code(scaled_peaks, q, k, out, 1.0).asm["schedule"]) == IS_HOPPERS_PLAN


@tc.jit
def weighted(x_ptr, v_ptr, out_ptr, sums_ptr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    weights = tl.exp(tl.load(x_ptr + at))
    tl.store(out_ptr + at, tl.dot(weights.to(tl.bfloat16), tl.load(v_ptr + at)))
    tl.store(sums_ptr + tl.arange(0, 16), tl.sum(weights, 1))


def test_a_dots_weights_from_the_subnormal_to_the_infinite():
    powers = np.array(
        [-np.inf, -104, -89, -88, -87, -40, -1, 0, 0.3, 5, 40, 80, 88, 89, 200, np.nan]
    )
    x = placed(np.where(np.eye(16), powers, -np.inf).astype(F32))
    v, out, sums = placed(np.ones((16, 16), BF16)), placed(x), placed(unwritten(16, F32))
    weighted[1](x, v, out, sums)
    with np.errstate(over="ignore"):
        expected = np.exp(powers).astype(F32)
    np.testing.assert_allclose(sums, expected, rtol=1e-5, atol=3e-45)
    np.testing.assert_allclose(out[:, 0], expected, rtol=2**-8, atol=1e-40)
    assert "ex2.approx.f32" not in code(weighted, x, v, out, sums).asm["ptx"]


@tc.jit
def times_zero(x_ptr, y_ptr, out_ptr):
    m, k = tl.arange(0, 16), tl.arange(0, 64)
    x = tl.load(x_ptr + m[:, None] * 64 + k) * (k < 16).to(tl.float16)
    tl.store(out_ptr + m[:, None] * 16 + m, tl.dot(x, tl.load(y_ptr + k[:, None] * 16 + m)))


def test_a_nan_times_zero_is_no_padding():
    x, y = placed(np.ones((16, 64), F16)), placed(np.ones((64, 16), F16))
    x[3, 40] = np.nan
    out = placed(unwritten((16, 16), F32))
    times_zero[1](x, y, out)
    assert_same(out, np.where(np.arange(16) == 3, np.nan, 16)[:, None].repeat(16, 1))


@tc.jit
def padded_heads(
    q_ptr, k_ptr, v_ptr, out_ptr, steps, M: tl.constexpr, D: tl.constexpr, PADDED: tl.constexpr
):
    m, n, d = tl.arange(0, M)[:, None], tl.arange(0, 32), tl.arange(0, PADDED)
    q = tl.load(q_ptr + m * D + d, mask=d < D, other=0)
    total = tl.load(out_ptr + m * PADDED + d)
    for step in range(steps):
        rows = step * 32 + n[:, None]
        k = tl.load(k_ptr + rows * D + d, mask=d <= D - 1, other=0)
        v = tl.load(v_ptr + rows * D + d, mask=(rows >= 0) & (D > d), other=0)
        scores = tl.dot(q, tl.trans(k), out_dtype=total.dtype)
        total = tl.dot((scores % 3).to(v.dtype), v, total, out_dtype=total.dtype)
    tl.store(out_ptr + m * PADDED + d, total, mask=d < D)


@cases(
    ["m", "d", "dtype", "warps"],
    [(64, 80, F16, 4), (64, 96, I8, 4), (64, 40, F32, 8), (16, 88, BF16, 2), (64, 192, F16, 8)],
)
def test_padding_is_not_multiplied(m, d, dtype, warps):
    padded = tc.next_power_of_2(d)
    q = placed(small_values((m, d), dtype))
    k, v = (placed(small_values((96, d), dtype, seed)) for seed in (1, 2))
    out = placed(small_values((m, padded), I32 if dtype == I8 else F32, seed=3))
    expected = out.astype(float)
    expected[:, :d] += np.fmod(q.astype(float) @ k.astype(float).T, 3) @ v.astype(float)
    args = q, k, v, out, 3, m, d, padded
    padded_heads[1](*args, num_warps=warps)
    np.testing.assert_array_equal(out, expected)
    schedule = code(padded_heads, *args, num_warps=warps).asm["schedule"]
    assert f"columns={-(-d // 16) * 16} " in schedule and f"to={padded}" not in schedule


@tc.jit
def half_padded(x_ptr, y_ptr, out_ptr, steps, USE: tl.constexpr):
    m, d = tl.arange(0, 64)[:, None], tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for _ in range(steps):
        y = tl.load(y_ptr + m * 64 + d, mask=(m if USE == "steps" else d) < 48, other=0)
        total = tl.dot(tl.load(x_ptr + m * 64 + d), y, total)
    if USE == "rows":
        total = tl.trans(total)
    elif USE == "product":
        total = tl.dot(total.to(tl.float16), tl.full((64, 64), 1, tl.float16))
    elif USE == "sum":
        total = tl.sum(tl.where(d >= 48, total, 0), 1, keep_dims=True) + 0 * d
    tl.store(out_ptr + m * 64 + d, total, mask=d < (56 if USE == "columns" else 48))


@cases(["use"], [("steps",), ("columns",), ("rows",), ("product",), ("sum",)])
def test_an_infinity_times_padding_is_a_nan(use):
    x, y = placed(np.ones((64, 64), F16)), placed(np.ones((64, 64), F16))
    x[3, 60] = np.inf
    out = placed(np.zeros((64, 64), F32))
    half_padded[1](x, y, out, 2, use)
    nans = {"columns": np.s_[3, 48:56], "rows": np.s_[48:, 3]}.get(use, np.s_[3, :48])
    expected = np.zeros((64, 64), bool)
    expected[nans] = True
    np.testing.assert_array_equal(np.isnan(out), expected)


@tc.jit
def scaled_padding(x_ptr, y_ptr, out_ptr, scale, SCALE: tl.constexpr):
    m, d = tl.arange(0, 64)[:, None], tl.arange(0, 64)
    x = tl.load(x_ptr + m * 64 + d, mask=d < 48, other=0) * (scale if SCALE is None else SCALE)
    y = tl.load(y_ptr + m * 64 + d, mask=m < 48, other=0)
    tl.store(out_ptr + m * 64 + d, tl.dot(x.to(tl.float16), y))


@cases(["scale", "is_constant"], [(2.0, True), (2.0, False), (np.inf, True), (np.inf, False)])
def test_padding_times_an_infinite_scale_is_a_nan(scale, is_constant):
    ones, out = placed(np.ones((64, 64), F16)), placed(np.zeros((64, 64), F32))
    args = ones, ones, out, scale, scale if is_constant else None
    scaled_padding[1](*args)
    assert_same(out, np.full((64, 64), 96 if scale == 2 else np.nan))
    is_skipped = "to=64" not in code(scaled_padding, *args).asm["schedule"]
    assert is_skipped == (is_constant and scale == 2)


@tc.jit(do_not_specialize=["length"])
def ragged_depth(a_ptr, b_ptr, out_ptr, length, BRANCHES: tl.constexpr):
    m, k = tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 64), tl.float32)
    for done in range(0, length, 32):
        a = tl.load(a_ptr + m[:, None] * 96 + done + k, mask=done + k < length, other=0)
        b_at = b_ptr + m * 96 + done + k[:, None]
        if not BRANCHES or done + 32 > length:
            b = tl.load(b_at, mask=k[:, None] < length - done, other=0)
        else:
            b = tl.load(b_at)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + m[:, None] * 64 + m, total)


@cases(["branches", "stages"], [(False, 3), (True, 1)])
def test_a_mask_that_ends_within_a_vector_is_still_copied_ahead(branches, stages):
    out = placed(unwritten((64, 64), F32))
    for length in 1, 37, 64, 95:
        a, b = (placed(small_values((64, 96), F16, seed)) for seed in (0, 1))
        a[:, length:] = b[:, length:] = np.nan
        ragged_depth[1](a, b, out, length, branches, num_stages=stages)
        expected = a[:, :length].astype(F32) @ b[:, :length].astype(F32).T
        np.testing.assert_array_equal(out, expected)
    ptx = code(ragged_depth, a, b, out, 1, branches, num_stages=stages).asm["ptx"]
    assert "cp.async.cg" in ptx and "ld.global" not in ptx


@tc.jit
def over_rows(x_ptr, divisor_ptr, out_ptr):
    rows = tl.arange(0, 16)[:, None]
    at = rows * 256 + tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(x_ptr + at) / tl.load(divisor_ptr + rows))


def test_a_shared_divisor_of_any_size():
    sizes = [3, 0, 1e-45, 1e-39, 1.2e-38, 1e38, 3.3e38, np.inf]
    divisors = placed(np.array([*sizes, *np.negative(sizes[:-1]), np.nan], F32))
    x = np.geomspace(1e-44, 3e38, 253)
    x = placed(np.tile(np.array([0, np.inf, -7, *x], F32), (16, 1)))
    out = placed(unwritten((16, 256), F32))
    over_rows[1](x, divisors, out, num_warps=1)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, x / divisors[:, None], rtol=2**-22, atol=3e-45)
    assert code(over_rows, x, divisors, out, num_warps=1).asm["ptx"].count("div.full") <= 16
