"""Products of few rows, which Hopper transposes, reads in another order and gives a producer."""

import numpy as np
from support import (
    BF16,
    F16,
    F32,
    I16,
    I32,
    U8,
    U32,
    cases,
    code,
    placed,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


@tc.jit
def few_rows(a_ptr, b_ptr, out_ptr, steps, M: tl.constexpr, N: tl.constexpr, B_STEPS: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 32)
    total = tl.zeros([M, N], tl.float32)
    for step in range(steps):
        b = tl.load(b_ptr + (step * 32 + k[:, None]) * B_STEPS[0] + n * B_STEPS[1])
        total = tl.dot(tl.load(a_ptr + m * 128 + step * 32 + k), b, total)
    tl.store(out_ptr + m * N + n, total)


@cases(["m", "n", "warps", "order"], [(16, 256, 4, "F"), (16, 64, 8, "C"), (32, 128, 4, "C")])
def test_a_product_of_few_rows_uses_wgmma(m, n, warps, order):
    a, b = placed(small_values((m, 128), BF16)), small_values((128, n), BF16, seed=1)
    stored, steps = (b, (n, 1)) if order == "C" else (b.T, (1, 128))
    args = a, placed(stored), placed(unwritten((m, n), F32)), 4, m, n, steps
    few_rows[1](*args, num_warps=warps)
    np.testing.assert_array_equal(args[2], a.astype(F32) @ b.astype(F32))
    assert not [it for it in code(few_rows, *args, num_warps=warps).remarks if "mma.sync" in it]


@tc.jit
def words_along_columns(
    a_ptr, w_ptr, bias_ptr, out_ptr, steps, M: tl.constexpr, N: tl.constexpr, LEVELS: tl.constexpr
):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 64)
    n += tl.program_id(0) * N
    total = tl.load(bias_ptr + m * 512 + n)
    for step in range(steps):
        words = tl.load(w_ptr + (step * (64 // LEVELS) + k[:, None] // LEVELS) * 512 + n)
        weights = (words >> (k[:, None] % LEVELS * 4) & 15).to(tl.float16) - 8
        total = tl.dot(tl.load(a_ptr + m * 640 + step * 64 + k), weights, total)
    tl.store(out_ptr + m * 512 + n, total)


def launch_on_words(m, n, word, steps):
    """The arguments of `words_along_columns`, and the product that it must give."""
    levels = 2 * np.dtype(word).itemsize
    weights = np.random.default_rng(0).integers(0, 16, (640 // levels, levels, 512))
    words = placed((weights << 4 * np.arange(levels)[:, None]).sum(1).astype(word))
    a, bias = placed(small_values((m, 640), F16)), placed(small_values((m, 512), F32, seed=1))
    product = a[:, : 64 * steps].astype(F32) @ (weights.reshape(640, 512)[: 64 * steps] - 8)
    return (a, words, bias, placed(unwritten((m, 512), F32)), steps, m, n, levels), product + bias


@cases(
    ["m", "n", "word", "steps"],
    [(16, 64, I32, 10), (32, 128, U32, 2), (16, 64, U8, 7), (16, 64, I16, 4), (16, 64, I32, 0)],
)
def test_a_narrow_product_of_packed_weights(m, n, word, steps):
    args, expected = launch_on_words(m, n, word, steps)
    words_along_columns[512 // n](*args)
    np.testing.assert_array_equal(args[3], expected)


def test_a_narrow_product_reads_two_words_at_once_and_has_a_producer():
    args = launch_on_words(16, 64, I32, 10)[0]
    compiled = code(words_along_columns, *args)
    # A thread has two columns in each of a step's 8 rows of words.
    assert compiled.asm["ptx"].count("ld.shared.v2.b32") == 8
    assert ".reqntid 160" in compiled.asm["ptx"]
    assert "stages=4" in compiled.asm["schedule"] and "refresh" not in compiled.asm["schedule"]


@tc.jit
def counted_words(count_ptr, a_ptr, w_ptr, bias_ptr, out_ptr, steps, WAITS: tl.constexpr):
    words_along_columns(a_ptr, w_ptr, bias_ptr, out_ptr, steps, 16, 64, 8)
    tl.atomic_add(count_ptr, 1)
    while WAITS and tl.atomic_add(count_ptr, 0) < tl.num_programs(0):
        pass


@cases(["waits", "threads"], [(False, 160), (True, 128)])
def test_programs_that_wait_for_each_other_lose_no_room_to_a_producer(waits, threads):
    args = np.zeros(1, I32), *launch_on_words(16, 64, I32, 10)[0][:5], waits
    assert f".reqntid {threads}" in code(counted_words, *args).asm["ptx"]


@tc.jit
def words_and_then_scratch(a_ptr, w_ptr, scratch_ptr, v_ptr, out_ptr, steps):
    m, n, r = tl.arange(0, 16)[:, None], tl.arange(0, 64), tl.arange(0, 16)
    total = tl.zeros((16, 64), tl.float32)
    for i in tl.range(steps, num_stages=3):
        words = tl.load(w_ptr + (i * 8 + n[:, None] // 8) * 64 + n)
        bits = (words >> (n[:, None] % 8 * 4) & 1).to(tl.float16)
        total = tl.dot(tl.load(a_ptr + m * 256 + i * 64 + n), bits, total)
    tl.store(scratch_ptr + m * 64 + n, total)
    tl.debug_barrier()
    out = tl.zeros((16, 16), tl.float32)
    for j in range(4):
        x = tl.load(scratch_ptr + m * 64 + j * 16 + r)
        out = tl.dot(x, tl.load(v_ptr + (j * 16 + m) * 16 + r), out)
    tl.store(out_ptr + m * 16 + r, out)


@cases(["stages"], [(1,), (2,)])
def test_a_producer_gets_no_fetch_of_written_memory_with_more_stages(stages):
    bits = np.random.default_rng(0).integers(0, 2, (32, 8, 64))
    words = placed((bits << 4 * np.arange(8)[:, None]).sum(1).astype(I32))
    a, v = placed(small_values((16, 256), F16)), placed(small_values((64, 16), F16, seed=1))
    scratch, out = placed(unwritten((16, 64), F16)), placed(unwritten((16, 16), F32))
    words_and_then_scratch[1](a, words, scratch, v, out, 4, num_stages=stages)
    np.testing.assert_array_equal(out, a.astype(F32) @ bits.reshape(256, 64) @ v.astype(F32))


@tc.jit
def steps_of_two_depths(a_ptr, w_ptr, out_ptr, steps):
    m, n = tl.arange(0, 32)[:, None], tl.arange(0, 64)
    total = tl.zeros((32, 64), tl.float32)
    for halvings in tl.static_range(2):
        k = tl.arange(0, 256 >> halvings)
        for i in range(steps):
            packed = tl.load(w_ptr + (i * 128 + k[:, None] // 2) * 64 + n)
            weights = (packed >> (k[:, None] % 2 * 4) & 15).to(tl.float16)
            total = tl.dot(tl.load(a_ptr + m * 1024 + i * 256 + k), weights, total)
    tl.store(out_ptr + m * 64 + n, total)


def test_a_narrow_product_gets_no_producer_whose_rings_would_cost_a_program():
    arrays = np.zeros((32, 1024), F16), np.zeros((512, 64), U8), np.zeros((32, 64), F32)
    compiled = code(steps_of_two_depths, *map(placed, arrays), 4)
    assert ".reqntid 128" in compiled.asm["ptx"]
    assert [it for it in compiled.remarks if "extra warps" in it and "shared memory" in it]
