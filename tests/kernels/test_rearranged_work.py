"""Results stay the same where the GPU back end does other work than the source spells out."""

import numpy as np
from support import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    U8,
    U32,
    assert_same,
    cases,
    code,
    placed,
    random_values,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


@tc.jit
def packed_matmul(a_ptr, w_ptr, bias_ptr, out_ptr, steps, M: tl.constexpr, N: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 32)
    total = tl.load(bias_ptr + m * N + n)
    for step in range(steps):
        packed = tl.load(w_ptr + n * 64 + step * 16 + k[:, None] // 2)
        weights = (packed >> (k[:, None] % 2 * 4) & 15).to(tl.float16) - 8
        total = tl.dot(tl.load(a_ptr + m * 128 + step * 32 + k), weights, total)
    tl.store(out_ptr + m * N + n, total)


@cases(
    ["m", "n", "warps", "steps"],
    [(64, 128, 4, 4), (128, 128, 8, 3), (64, 64, 4, 0), (16, 64, 4, 4)],
)
def test_computed_weights_stay_in_registers(m, n, warps, steps):
    a, bias = placed(small_values((m, 128), F16)), placed(small_values((m, n), F32, seed=1))
    packed = placed(small_values((n, 64), U8, limit=255))
    args = a, packed, bias, placed(unwritten((m, n), F32)), steps, m, n
    packed_matmul[1](*args, num_warps=warps)
    weights = np.stack([packed & 15, packed >> 4], -1).reshape(n, 128).T.astype(F32) - 8
    assert_same(args[3], a[:, : 32 * steps].astype(F32) @ weights[: 32 * steps] + bias)
    remarks = code(packed_matmul, *args, num_warps=warps).remarks
    assert not [it for it in remarks if "writes an operand" in it or "mma.sync" in it]


@tc.jit
def unpack(words_ptr, eye_ptr, out_ptr, PER_WORD: tl.constexpr, ZERO: tl.constexpr):
    k, n = tl.arange(0, 32)[:, None], tl.arange(0, 32)
    words = tl.load(words_ptr + k // PER_WORD * 32 + n)
    levels = (words >> (k % PER_WORD * 4).to(words.dtype) & 15) - ZERO
    eye = tl.load(eye_ptr + k * 32 + n)
    tl.store(out_ptr + k * 32 + n, tl.dot(eye, levels.to(eye.dtype)))


@cases(["word", "half", "zero"], [(I32, F16, 8), (I32, BF16, 7), (U32, F16, 0), (I16, BF16, 0)])
def test_both_nibbles_of_a_byte_are_converted_at_once(word, half, zero):
    per_word = 2 * word.itemsize
    words = placed(random_values((32 // per_word, 32), word))
    args = words, placed(np.eye(32, dtype=half)), placed(unwritten((32, 32), F32)), per_word, zero
    unpack[1](*args)
    shifts = np.arange(32)[:, None] % per_word * 4
    np.testing.assert_array_equal(args[2], (words.repeat(per_word, 0) >> shifts & 15) - zero)
    assert " nibbles " in code(unpack, *args).asm["schedule"]


@tc.jit
def scaled_bytes(a_ptr, w_ptr, scale_ptr, out_ptr, steps, N: tl.constexpr):
    m, n, k = tl.arange(0, 16)[:, None], tl.arange(0, N), tl.arange(0, 32)
    total = tl.load(out_ptr + m * N + n)
    for step in range(steps):
        weights = tl.load(w_ptr + (step * 32 + k[:, None]) * N + n) * tl.load(scale_ptr + n)
        total = tl.dot(tl.load(a_ptr + m * 96 + step * 32 + k), weights.to(tl.float16), total)
    tl.store(out_ptr + m * N + n, total)


@cases(["n", "warps"], [(32, 1), (128, 4), (128, 2)])
def test_bytes_along_a_dots_columns_are_read_by_the_word(n, warps):
    a, weights = placed(small_values((16, 96), F16)), placed(small_values((96, n), I8, seed=1))
    scales, out = placed(small_values(n, F32, seed=2)), placed(small_values((16, n), F32, seed=3))
    expected = out + a.astype(F32) @ (weights * scales)
    scaled_bytes[1](a, weights, scales, out, 3, n, num_warps=warps)
    np.testing.assert_array_equal(out, expected)
    ptx = code(scaled_bytes, a, weights, scales, out, 3, n, num_warps=warps).asm["ptx"]
    assert "cp.async" in ptx and "ld.shared.b8" not in ptx


@tc.jit
def centre(x_ptr, out_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    tl.store(out_ptr + tl.arange(0, BLOCK), x - tl.max(x))


@cases(["block", "warps"], [(4096, 1), (8192, 2)])
def test_a_tile_that_would_spill_gets_more_warps(block, warps):
    x, out = placed(small_values(block, F32, limit=999)), placed(unwritten(block, F32))
    centre[1](x, out, block, num_warps=1)
    assert_same(out, x - x.max())
    assert code(centre, x, out, block, num_warps=1).threads == 32 * warps
    assert code(centre, x, out, block, num_warps=1, maxnreg=255).threads == 32


@tc.jit
def scaled_sum(x_ptr, scale_ptr, out_ptr, spare_ptr, steps, at):
    total = tl.zeros([128], tl.float32)
    for step in range(steps):
        total += tl.load(x_ptr + step * 128 + tl.arange(0, 128)) * tl.load(scale_ptr + at)
    tl.store(out_ptr + tl.arange(0, 128), total)


@cases(["steps", "at"], [(3, 2), (0, 2**30)])
def test_a_scale_is_loaded_once_and_only_if_the_loop_runs(steps, at):
    x, scales, out = small_values((3, 128), F32), np.array([1, 2, 3], F32), unwritten(128, F32)
    args = x, scales, out, out, steps, at
    scaled_sum[1](*args)
    assert_same(out, x[:steps].sum(0) * 3 + 0)
    _, _, loop = code(scaled_sum, *args).asm["schedule"].partition(" = for ")
    assert loop.count(" = load ") == 1


@tc.jit
def update(x_ptr, TO: tl.constexpr, FROM: tl.constexpr):
    at = tl.arange(0, 1024)
    tl.store(x_ptr + TO(at), tl.load(x_ptr + FROM(at)) + 1)


@tc.jit
def same(at):
    return at


@tc.jit
def halved(at):
    return at // 2


@tc.jit
def mirrored(at):
    return 1023 - at


@cases(["how"], [("same",), ("halved",), ("mirrored",)])
def test_an_update_in_place_needs_a_barrier_only_if_threads_share_addresses(how):
    to, source = {"same": (same, same), "halved": (halved, halved), "mirrored": (same, mirrored)}[
        how
    ]
    x = placed(small_values(1024, F32, limit=999))
    expected = x.copy()
    expected[to.fn(np.arange(1024))] = x[source.fn(np.arange(1024))] + 1
    update[1](x, to, source)
    assert_same(x, expected)
    assert ("bar.sync" in code(update, x, to, source).asm["ptx"]) == (how != "same")


@tc.jit
def half_products(a_ptr, b_ptr, out_ptr, steps):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    total = tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        a, b = tl.load(a_ptr + step * 4096 + at), tl.load(b_ptr + step * 4096 + at)
        total += tl.dot(a, b, out_dtype=tl.float16)
    tl.store(out_ptr + at, total)


def test_half_precision_products_go_straight_into_a_float32_sum():
    a, b = (placed(small_values((3, 64, 64), F16, seed)) for seed in (1, 2))
    out = placed(unwritten((64, 64), F32))
    half_products[1](a, b, out, 3)
    assert_same(out, (a.astype(F32) @ b.astype(F32)).sum(0))
    assert "cvt.rn.f16" not in code(half_products, a, b, out, 3).asm["ptx"]


@tc.jit
def product(a_ptr, b_ptr, out_ptr, steps, M: tl.constexpr, N: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N), tl.arange(0, 16)
    total = tl.zeros((M, N), tl.float64)
    for done in range(0, 16 * steps, 16):
        a, b = tl.load(a_ptr + m * 48 + done + k), tl.load(b_ptr + (done + k[:, None]) * N + n)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + m * N + n, total)


@cases(["m", "n", "warps"], [(64, 64, 4), (8, 32, 2)])
def test_float64_keeps_all_its_bits_on_tensor_cores(m, n, warps):
    a, b = placed(random_values((m, 48), F64)), placed(random_values((48, n), F64, seed=1))
    args = a, b, placed(unwritten((m, n), F64)), 3, m, n
    product[1](*args, num_warps=warps)
    np.testing.assert_allclose(args[2], a @ b, rtol=0, atol=1e-13)
    assert "m16n8k4.row.col.f64" in code(product, *args, num_warps=warps).asm["ptx"]


@tc.jit
def widened(a_ptr, b_ptr, out_ptr, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    a, b = tl.load(a_ptr + at).to(tl.float32), tl.load(b_ptr + at).to(tl.float32)
    tl.store(out_ptr + at, tl.dot(a, b.T, input_precision=PRECISION))


@cases(
    ["left", "right", "precision", "unit"],
    [
        (BF16, BF16, "tf32", "bf16.bf16"),
        (F16, F16, "tf32x3", "f16.f16"),
        (F16, BF16, "tf32", "tf32.tf32"),
        (BF16, BF16, "ieee", "fma.rn.f32"),
    ],
)
def test_widened_halves_are_multiplied_as_they_were(left, right, precision, unit):
    a, b = small_values((32, 32), left, limit=100), small_values((32, 32), right, 1, limit=100)
    out = unwritten((32, 32), F32)
    widened[1](a, b, out, precision)
    assert_same(out, (a.astype(F64) @ b.astype(F64).T).astype(F32))
    assert unit in code(widened, a, b, out, precision).asm["ptx"]


@tc.jit
def delayed(x_ptr, out_ptr, n):
    at = tl.arange(0, 128)
    older, newer = tl.load(x_ptr + at), tl.load(x_ptr + 128 + at)
    for i in tl.static_range(4):
        if i < n:
            tl.store(out_ptr + i * 128 + at, older)
            older, newer = newer, tl.load(x_ptr + (i + 2) * 128 + at)
    tl.store(out_ptr + 4 * 128 + at, older)


@cases("n", [-1, 0, 2, 3, 7])
def test_an_unrolled_branch_on_a_count_is_nested(n):
    x, out = random_values((6, 128), I32), unwritten((5, 128), I32)
    expected, done = out.copy(), np.clip(n, 0, 4)
    expected[:done], expected[4] = x[:done], x[done]
    delayed[1](x, out, n)
    assert_same(out, expected)
    lines = code(delayed, x, out, n).asm["schedule"].splitlines()
    assert len({line.index("%") for line in lines if " = if " in line}) == 4


@tc.jit
def shifted_rows(x_ptr, starts_ptr, out_ptr, stride):
    rows, columns = tl.arange(0, 128)[:, None], tl.arange(0, 16)[None, :]
    at = x_ptr + rows + columns * stride + tl.load(starts_ptr + rows) + rows // 3
    tl.store(out_ptr + columns * 128 + rows, tl.load(at))


def test_offsets_along_one_axis_are_added_before_the_others():
    x, out = random_values(17 * 201, I32), unwritten((16, 128), I32)
    rows, starts = np.arange(128), (np.arange(128) * 7 % 5).astype(I32)
    shifted_rows[1](x, starts, out, 201)
    assert_same(out, x[np.arange(16)[:, None] * 201 + rows + starts + rows // 3])
    # A thread has 16 elements.
    assert code(shifted_rows, x, starts, out, 201).asm["ptx"].count("add.s64") < 2 * 16
