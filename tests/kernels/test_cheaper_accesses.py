"""Results stay the same where the GPU back end saves barriers, addresses and narrow accesses."""

import re

import numpy as np
from support import (
    F16,
    F32,
    I8,
    I32,
    I64,
    IS_HOPPERS_PLAN,
    assert_same,
    cases,
    code,
    count,
    placed,
    random_values,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


@tc.jit
def slide(x_ptr, start, STEP: tl.constexpr, SHIFT: tl.constexpr):
    x_ptr += start
    for first in range(0, 3 * STEP, STEP):
        at = first + tl.arange(0, 512)
        tl.store(x_ptr + at + SHIFT, tl.load(x_ptr + at) * 3 + at)


@cases(
    ["step", "shift", "meets"],
    [(512, 0, False), (1024, 512, False), (256, 0, True), (512, 4, True), (512, 256, True)],
)
def test_an_update_in_place_has_barriers_only_if_addresses_change_threads(step, shift, meets):
    x, expected = placed(count((4096,))), count((4096,))
    slide[1](x, 48, step, shift)
    for first in range(0, 3 * step, step):
        at = first + np.arange(512)
        expected[48 + at + shift] = expected[48 + at] * 3 + at
    assert_same(x, expected)
    assert ("barrier" in code(slide, x, 48, step, shift).asm["schedule"]) == meets


@tc.jit
def wander(x_ptr, starts_ptr):
    for step in range(3):
        at = tl.load(starts_ptr + step) * 4 + tl.arange(0, 512)
        tl.store(x_ptr + at, tl.load(x_ptr + at) * 3 + step)


def test_a_start_that_changes_in_a_loop_keeps_its_barrier():
    x, expected, starts = placed(count((1024,))), count((1024,)), np.array([0, 33, 70], I32)
    wander[1](x, starts)
    for step, start in enumerate(4 * starts):
        expected[start : start + 512] = expected[start : start + 512] * 3 + step
    assert_same(x, expected)
    assert "barrier" in code(wander, x, starts).asm["schedule"]


@tc.jit
def swap_columns(x_ptr, GAP: tl.constexpr):
    left = x_ptr + tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 32)
    first, second = tl.load(left), tl.load(left + GAP)
    tl.store(left, second)
    tl.store(left + GAP, first)


@cases(["gap", "meets"], [(32, False), (16, True), (64, True)])
def test_tiles_that_interleave_need_no_barrier(gap, meets):
    x, expected = placed(count((2200,))), count((2200,))
    swap_columns[1](x, gap)
    left = np.arange(32)[:, None] * 64 + np.arange(32)
    expected[left] = left + gap
    expected[left + gap] = left
    assert_same(x, expected)
    asm = code(swap_columns, x, gap).asm
    assert ("barrier" in asm["schedule"]) == meets
    # A thread's second row is a constant away from its first.
    assert re.search(r"ld\.global.*\+4096\]", asm["ptx"])


@tc.jit
def add_rows(x_ptr, y_ptr, out_ptr, n):
    columns = tl.arange(0, 256)
    at, inside = tl.arange(0, 8)[:, None] * 256 + columns, columns < n
    x = tl.load(x_ptr + at, inside, 5) * 2
    total = x + tl.load(y_ptr + at, inside, columns)
    tl.store(out_ptr + at, total, inside)
    tl.store(out_ptr + 2048 + at, total)


@cases("dtype", [I8, F16, I64])
def test_a_mask_that_ends_inside_a_vector_keeps_the_others_whole(dtype):
    x, y = (small_values((8, 256), dtype, seed) for seed in (0, 1))
    for n in 3, 77, 255:
        inside, out = np.arange(256) < n, placed(unwritten((2, 8, 256), dtype))
        # The arrays end with their last row, so a vector that went past it would be a stray access.
        args = *(placed(it.reshape(-1)[: 7 * 256 + n]) for it in (x, y)), out, n
        add_rows[1](*args)
        total = np.where(inside, 2 * x + y, 10 + np.arange(256)).astype(dtype)
        assert_same(out, [np.where(inside, total, unwritten((8, 256), dtype)), total])
    asm = code(add_rows, *args).asm
    assert re.search(r"@\S+ ld\.global\S*\.v[24]", asm["ptx"])
    assert re.search(r"@\S+ st\.global\S*\.v[24]", asm["ptx"])
    assert asm["schedule"].rindex("= load ") < asm["schedule"].rindex("op=mul")


@tc.jit
def recur(w_ptr, gates_ptr, states_ptr, steps):
    rows, inner, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64), tl.arange(0, 32)
    state = tl.full([64, 32], 1, tl.float32) * (rows % 3 == columns % 3)
    for step in range(steps):
        rounded = (state * tl.load(gates_ptr + step)).to(tl.float16)
        tl.store(states_ptr + step * 2048 + rows * 32 + columns, rounded)
        w = w_ptr + step * 8192 + rows * 64 + inner
        state = tl.dot(tl.load(w + 4096), rounded, tl.dot(tl.load(w), rounded))


@cases("stages", [2, 4])
def test_a_recurrence_stages_its_state_once_and_fetches_its_gate(stages):
    order = np.argsort(random_values((5, 2, 64), F32))
    w, gates = placed(np.eye(64, dtype=F16)[order]), placed(np.array([1, 2, 0.5, 3, 1], F32))
    args = w, gates, placed(unwritten((5, 64, 32), F16)), 5
    recur[1](*args, num_stages=stages)
    state = (np.arange(64)[:, None] % 3 == np.arange(32) % 3).astype(F32)
    for step in range(5):
        assert_same(args[2][step], state * gates[step])
        state = w[step].sum(0) @ (state * gates[step])
    schedule = code(recur, *args, num_stages=stages).asm["schedule"]
    if IS_HOPPERS_PLAN:
        assert schedule.count("shared_store") == 1
        assert "= load " not in schedule


@tc.jit
def share_right(a_ptr, b_ptr, scales_ptr, out_ptr, steps):
    rows, inner, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32), tl.arange(0, 64)
    a, scales = tl.load(a_ptr + rows * 32 + inner), tl.load(scales_ptr + rows)
    square = tl.dot(a, a).to(tl.float16)
    for step in range(steps):
        at = step * 2048 + rows * 64 + columns
        b = tl.load(b_ptr + at) * scales
        tl.store(out_ptr + 2 * at, tl.dot(a, b))
        tl.store(out_ptr + 2 * at + 1, tl.dot(square, b))


def test_dots_that_share_a_computed_operand_compute_it_once():
    a, b = placed(small_values((32, 32), F16)), placed(small_values((3, 32, 64), F16, seed=1))
    scales = placed(small_values((32, 1), F16, seed=2))
    args = a, b, scales, placed(unwritten((3, 32, 64, 2), F32)), 3
    share_right[1](*args, num_warps=2)
    left, right = a.astype(F32), b.astype(F32) * scales
    np.testing.assert_array_equal(args[3], np.stack([left @ right, left @ left @ right], -1))
    # Each of 64 threads has 32 elements, in pairs.
    assert len(re.findall(r"mul\S*\.f16x2", code(share_right, *args, num_warps=2).asm["ptx"])) == 16


@tc.jit
def tally(bins_ptr, counts_ptr):
    bins = tl.load(bins_ptr + tl.arange(0, 128)[:, None] * 16 + tl.arange(0, 16))
    tl.atomic_add(counts_ptr + bins, 1)


def test_neighbouring_lanes_scatter_neighbouring_elements():
    bins, counts = placed(small_values(2048, I32, limit=20) + 20), np.zeros(41, I32)
    tally[1](bins, counts)
    assert_same(counts, np.bincount(bins, minlength=41))
    schedule = code(tally, bins, counts).asm["schedule"]
    layout = re.search(r"atomic .*layout=(#\d+)", schedule)[1]
    assert f"{layout} = lanes 1 2 4 8 16 " in schedule


@tc.jit
def one_hot(labels_ptr, out_ptr, first: tl.constexpr):
    rows, columns = tl.arange(0, 8)[:, None], tl.arange(0, 128)
    labels = tl.load(labels_ptr + rows)
    hits = (first + columns == labels).to(tl.int8) + 2 * (labels != first + columns).to(tl.int8)
    tl.store(out_ptr + rows * 128 + columns, hits)


def test_indices_meet_wide_labels_in_32_bits():
    labels = np.array([5, -3, 2**32 + 5, 2**32 - 3, -(2**31), 0, 2**63 - 1, 117], I64)
    args = labels, placed(unwritten((8, 128), I8)), -10
    one_hot[1](*args)
    assert_same(args[1], np.where(np.arange(-10, 118) == labels[:, None], 1, 2))
    # A thread has eight columns of one row.
    assert len(re.findall(r"setp\.\w+\.[bsu]64", code(one_hot, *args).asm["ptx"])) <= 2


@tc.jit
def half_fetched(a_ptr, b_ptr, out_ptr, steps):
    at, total = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32), tl.zeros([32, 32], tl.float32)
    for step in range(steps):
        a, b = tl.load(a_ptr + step * 1024 + at), tl.load(b_ptr + step * 1024 + at)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + at, total)


def test_a_load_that_is_not_fetched_goes_before_the_refill():
    a, b = small_values((4, 32, 32), F16), small_values((4, 32, 32), F16, seed=1)
    args = placed(a), placed(b, 1), placed(unwritten((32, 32), F32)), 4
    half_fetched[1](*args)
    np.testing.assert_array_equal(args[2], (a.astype(F32) @ b.astype(F32)).sum(0))
    # sm_80 has no tensor copies, whatever is switched off.
    schedule = half_fetched.warmup(*args, grid=1, target="sm_80").asm["schedule"]
    loop = schedule.partition("await_copies")[2]
    assert loop.index("= load ") < loop.index("copy_async")
    assert "prefetch" not in schedule + code(half_fetched, *args).asm["schedule"]


@tc.jit
def stream(a_ptr, b_ptr, out_ptr, steps, M: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, 64), tl.arange(0, 128)
    total = tl.zeros([M, 64], tl.float32)
    for step in range(steps):
        b = tl.load(b_ptr + (step * 128 + k[:, None]) * 64 + n)
        total = tl.dot(tl.load(a_ptr + m * 512 + step * 128 + k), b, total)
    tl.store(out_ptr + m * 64 + n, total)


@cases(["m", "stages"], [(16, 3), (32, 2)])
def test_only_a_narrow_product_trades_programs_for_a_third_stage(m, stages):
    a, b = placed(small_values((m, 512), F16)), placed(small_values((512, 64), F16, seed=1))
    args, options = (a, b, placed(unwritten((m, 64), F32)), 4, m), {"num_warps": 8, "num_stages": 2}
    stream[1](*args, **options)
    np.testing.assert_array_equal(args[2], a.astype(F32) @ b.astype(F32))
    assert re.search(rf"= ring .*stages={stages}", code(stream, *args, **options).asm["schedule"])


@tc.jit
def block_scaled(a_ptr, b_ptr, rows_ptr, scales_ptr, out_ptr, steps):
    i, total = tl.arange(0, 32), tl.zeros([32, 32], tl.float32)
    rows, at = tl.load(rows_ptr + i), i[:, None] * 32 + i
    for step in range(steps):
        a = tl.load(a_ptr + step * 1024 + rows[:, None] * 32 + i)
        scales = tl.load(scales_ptr + rows * 4 + step, rows < 30)
        total += tl.dot(a, tl.load(b_ptr + step * 1024 + at)) * scales[:, None]
    tl.store(out_ptr + at, total)


def test_scales_are_fetched_with_the_operands():
    a, b = (placed(small_values((4, 32, 32), F16, seed)) for seed in (0, 1))
    rows, scales = np.argsort(random_values(32, F32)).astype(I32), small_values((30, 4), F32)
    args = a, b, rows, scales, placed(unwritten((32, 32), F32)), 4
    block_scaled[1](*args)
    factors = np.pad(scales, ((0, 2), (0, 0)))[rows].T[:, :, None]
    products = a[:, rows].astype(F32) @ b.astype(F32)
    np.testing.assert_array_equal(args[4], (products * factors).sum(0))
    assert "= load " not in code(block_scaled, *args).asm["schedule"].partition("await_copies")[2]
