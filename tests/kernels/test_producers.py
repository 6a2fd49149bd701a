"""Programs that fill a Hopper multiprocessor, and so get a producer warp, persist, and pair up."""

import numpy as np
from support import (
    F16,
    F32,
    I32,
    IS_HOPPERS_PLAN,
    assert_close,
    assert_same,
    cases,
    placed,
    random_values,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

MARKS = {"producer": "producer ", "persistent": "part_length", "paired": "pair_barrier"}
PERSISTENT = {"producer", "persistent"}


def roles_of(kernel, grid, *args, **options):
    text = kernel.warmup(*args, grid=grid, target="sm_90", **options).asm["schedule"]
    return {role for role in MARKS if MARKS[role] in text}


def check_roles(expected, kernel, grid, *args, **options):
    """Launches the kernel, and checks what Hopper makes of it."""
    kernel[grid](*args, **options)
    assert not IS_HOPPERS_PLAN or roles_of(kernel, grid, *args, **options) == expected


@tc.jit
def product(a_ptr, b_ptr, rows, columns, first, depth, total):
    for done in tl.range(first, depth, 16, num_stages=16):
        ks = done + tl.arange(0, 16)
        a, b = a_ptr + rows * depth + ks[None, :], b_ptr + columns * depth + ks[:, None]
        total = tl.dot(tl.load(a), tl.load(b), total)
    return total


@tc.jit
def batched(a_ptr, b_ptr, out_ptr, depth, M: tl.constexpr, N: tl.constexpr):
    row, column, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows = (batch * tl.num_programs(0) + row) * M + tl.arange(0, M)[:, None]
    columns = column * N + tl.arange(0, N)[None, :]
    total = product(a_ptr, b_ptr, rows, columns, 0, depth, tl.zeros((M, N), tl.float32))
    tl.store(out_ptr + rows * tl.num_programs(1) * N + columns, total)


def operands(m, n, depth):
    a, b = placed(small_values((m, depth), F16, 0, 1)), placed(small_values((n, depth), F16, 1, 1))
    return a, b, a.astype(F32) @ b.astype(F32).T


# With `num_ctas`, the parts of a program share its second operand, its first, or by turns either.
@cases(
    ["grid", "m", "n", "warps", "blocks", "depth"],
    [
        ((2, 1, 2), 128, 128, 8, 1, 48),
        ((1, 3, 1), 128, 128, 4, 1, 32),
        ((3, 1, 1), 256, 128, 8, 2, 16),
        ((1, 2, 1), 128, 256, 4, 2, 48),
        ((1, 1, 2), 256, 256, 8, 4, 32),
    ],
)
def test_each_program_runs_once_with_its_own_tiles(backend, grid, m, n, warps, blocks, depth):
    if backend == "cuda":  # More programs than multiprocessors, and many times round the ring.
        grid, depth = (grid[0], grid[1], grid[2] * 101), depth * 7
    a, b, whole = operands(grid[0] * grid[2] * m, grid[1] * n, depth)
    out, roles = placed(unwritten(whole.shape, F16)), set(MARKS) if blocks > 1 else PERSISTENT
    check_roles(roles, batched, grid, a, b, out, depth, m, n, num_warps=warps, num_ctas=blocks)
    assert_same(out + 0, whole.astype(F16) + 0)


@tc.jit
def some_tiles(a_ptr, b_ptr, starts_ptr, out_ptr, tiles, depth):
    columns = tl.arange(0, 128)[None, :]
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        rows, first = tile * 128 + tl.arange(0, 128)[:, None], tl.load(starts_ptr + tile)
        total = tl.zeros((128, 128), tl.float32)
        if first >= 0:
            total = product(a_ptr, b_ptr, rows, columns, first * 16, depth, total)
        tl.store(out_ptr + rows * 128 + columns, total)


def test_a_ring_keeps_its_place_through_branches_and_empty_loops():
    starts, depth = [0, -1, 10, 9, 1], 160
    (a, b, _), out = operands(128 * 5, 128, depth), placed(unwritten((5, 128, 128), F32))
    args = a, b, placed(np.array(starts, I32)), out, 5, depth
    check_roles({"producer"}, some_tiles, 1, *args, num_warps=8)
    for tile, rows, start in zip(out, a.reshape(5, 128, depth), starts, strict=True):
        part = slice(16 * start if start >= 0 else depth, None)
        assert_same(tile + 0, rows[:, part].astype(F32) @ b[:, part].astype(F32).T + 0)


@tc.jit
def gathered(a_ptr, b_ptr, order_ptr, out_ptr, depth):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 128)[None, :]
    picked = tl.load(order_ptr + rows) // 2
    total = tl.zeros((128, 128), tl.float32)
    total = product(a_ptr, b_ptr, picked[:, None], columns, 0, depth, total)
    tl.store(out_ptr + rows[:, None] * 128 + columns, total)


@cases("warps", [4, 8])
def test_a_warp_group_copies_gathered_rows_if_forced_to(monkeypatch, warps):
    (a, b, whole), out = operands(64, 128, 112), placed(unwritten((384, 128), F32))
    order = placed(np.arange(384, dtype=I32) * 37 % 128)
    args = a, b, order, out, 112
    # Warps that only issue dots have time for their own copies.
    assert roles_of(gathered, 3, *args, num_warps=warps, num_stages=2) == set()
    # The setting is read when code is made, so the launch has other options.
    monkeypatch.setenv("TILECALL_DISABLE", "sharing", prepend=",")
    check_roles(PERSISTENT, gathered, 3, *args, num_warps=warps)
    assert_same(out + 0, whole[order // 2] + 0)


@tc.jit
def attend(state, q, k_ptr, v_ptr, rows, first, last, DIAGONAL: tl.constexpr):
    acc, total, peak = state
    for start in range(first, last, 128):
        keys = start + tl.arange(0, 128)
        at = keys[:, None] * 64 + tl.arange(0, 64)[None, :]
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + at)))
        if DIAGONAL:
            scores = tl.where(rows[:, None] >= keys[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), tl.load(v_ptr + at), acc * decay[:, None])
        peak = new_peak
    return acc, total, peak


@tc.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, CAUSAL: tl.constexpr):
    top = tl.program_id(0) * 128
    rows = top + tl.arange(0, 128)
    at = rows[:, None] * 64 + tl.arange(0, 64)[None, :]
    zeros = tl.zeros((128,), tl.float32)
    q, state = tl.load(q_ptr + at), (tl.zeros((128, 64), tl.float32), zeros, zeros - float("inf"))
    state = attend(state, q, k_ptr, v_ptr, rows, 0, top if CAUSAL else length, False)
    if CAUSAL:
        state = attend(state, q, k_ptr, v_ptr, rows, top, top + 128, True)
    tl.store(out_ptr + at, state[0] / state[1][:, None])


@cases(["causal", "length"], [(False, 256), (True, 384)])
def test_only_programs_of_one_length_persist(causal, length):
    roles = {"producer"} if causal else PERSISTENT
    q, k, v = (placed((random_values((length, 64), F32, it) / 4).astype(F16)) for it in range(3))
    out = placed(unwritten((length, 64), F32))
    check_roles(roles, attention, length // 128, q, k, v, out, length, causal, num_warps=8)
    weights = np.exp(q.astype(float) @ k.astype(float).T)
    weights = np.tril(weights) if causal else weights
    assert_close(out, weights @ v / weights.sum(1, keepdims=True), 0, 1e-3)


@tc.jit
def square_twice(x_ptr, depth):
    rows, columns = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :]
    for _ in range(2):
        total = product(x_ptr, x_ptr, rows, columns, 0, depth, tl.zeros((128, 128), tl.float32))
        tl.store(x_ptr + rows * depth + columns, total % 2)


def test_what_the_kernel_writes_is_not_fetched_early():
    x = placed(np.abs(small_values((128, 128), F16, 0, 1)))
    expected = x.astype(F32)
    for _ in range(2):
        expected = expected @ expected.T % 2
    check_roles(set(), square_twice, 1, x, 128, num_warps=8)
    assert_same(x + 0, expected.astype(F16))


@tc.jit
def add_if_asked(a_ptr, b_ptr, start_ptr, out_ptr, depth, adds):
    rows, columns = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :]
    total = tl.zeros((128, 128), tl.float32)
    if adds > 2:
        total = tl.load(start_ptr + rows * 128 + columns)
    tl.store(out_ptr + rows * 128 + columns, product(a_ptr, b_ptr, rows, columns, 0, depth, total))


@cases(["depth", "adds"], [(32, 3), (0, 3), (32, 2)])
def test_a_sum_may_start_from_a_branch(depth, adds):
    (a, b, whole), start = operands(128, 128, 32), placed(small_values((128, 128), F32))
    args = a, b, start, placed(unwritten((128, 128), F32)), depth, adds
    add_if_asked[1](*args, num_warps=8)
    assert_same(args[3] + 0, (depth > 0) * whole + (adds > 2) * start + 0)
