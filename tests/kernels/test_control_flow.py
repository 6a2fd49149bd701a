"""Loops, branches and the grid. Python's own loops give the expected values."""

import itertools

import numpy as np
from support import (
    I32,
    I64,
    WARPS,
    assert_same,
    cases,
    count,
    positions,
    random_values,
    sampled,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


@tc.jit(do_not_specialize=["start", "stop", "step"])
def digest_of_range(out_ptr, start, stop, step):
    trips, digest = 0, tl.zeros((), tl.int64)
    for i in range(start, stop, step):
        trips += 1
        digest = digest * 3 + i
    store_rows(out_ptr, (trips.to(tl.int64), digest))


def test_range_visits_what_pythons_does_without_overflow():
    top = 2**31 - 1
    bounds = [(0, 0, 1), (0, 1, 1), (3, 20, 4), (9, -9, -5), (5, 2, 1), (2, 5, -1)]
    bounds += [(top - 5, top, 4), (-top + 4, -top - 1, -3), (-top, top, top), (top, -top, -top - 1)]
    bounds += [(2**40, 2**40 + 9, 2), (0, -(2**35), -(2**33))]
    for start, stop, step in bounds:
        out, digest = unwritten(2, I64), 0
        digest_of_range[(1,)](out, start, stop, step)
        for i in range(start, stop, step):
            digest = digest * 3 + i
        assert_same(out, [len(range(start, stop, step)), digest], f"{start, stop, step}")


@tc.jit
def carried_tiles(x_ptr, out_ptr, n, S: tl.constexpr):
    a = tl.load(x_ptr + positions((S, S)))
    b, row = tl.zeros_like(a), tl.arange(0, S)
    for i in range(n):
        a, b = b + row[None, :], a.T * 3
        if i % 2 == 1:
            row = tl.sum(b, 1)
        else:
            a += tl.max(b)
    store_rows(out_ptr, (a, b, row))


@sampled(6, side=[1, 4, 32, 64], warps=WARPS)
def test_carried_tiles_swap_and_change_layout(side, warps):
    x = random_values((side, side), I32)
    for n in (2, 5, -3):
        out = unwritten((2 * side + 1, side), I32)
        carried_tiles[(1,)](x, out, n, side, num_warps=warps)
        a, b, row = x, np.zeros_like(x), count((side,))
        for i in range(n):
            a, b = b + row, a.T * 3
            if i % 2 == 1:
                row = b.sum(1, I32)
            else:
                a = a + b.max()
        assert_same(out, np.vstack([a, b, row]))


@tc.jit
def wandering(x_ptr, y_ptr, out_ptr, outer, inner):
    i = tl.arange(0, 64)
    steady, spreading, first, second = x_ptr + 512 + i, x_ptr + i, x_ptr + i, y_ptr + i
    total = tl.zeros((64,), tl.int32)
    for step in range(outer):
        for _ in range(inner):
            total = total * 5 + tl.load(steady)
            steady += 16
        if step % 2 == 0:
            steady -= 35
        total += tl.load(spreading) - tl.load(first)
        spreading += i
        first, second = second + 4, first
    store_rows(out_ptr, (total, tl.load(steady), tl.load(second)))


@cases(["outer", "inner"], [(0, 3), (1, 1), (5, 0), (4, 3)])
def test_carried_pointers(outer, inner):
    (x, y), out = random_values((2, 1024), I32), unwritten((3, 64), I32)
    wandering[(1,)](x, y, out, outer, inner, num_warps=1)
    i, steady, first, second, total = np.arange(64), 512, x, y, np.zeros(64, I32)
    for step in range(outer):
        for _ in range(inner):
            total, steady = total * 5 + x[steady + i], steady + 16
        steady -= 35 * (step % 2 == 0)
        total += x[i * (step + 1)] - first[i]
        first, second = second[4:], first
    assert_same(out, [total, x[steady + i], second[i]])


@tc.jit
def collatz(x_ptr, out_ptr, N: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, N))
    steps = tl.zeros_like(x)
    while tl.max(x) > 1:
        steps += x > 1
        x = tl.where(x == 1, 1, tl.where(x % 2 == 0, x // 2, 3 * x + 1))
    store_rows(out_ptr, (steps,))


@sampled(5, n=[1, 16, 256], warps=WARPS)
def test_while_on_a_reduction(n, warps):
    def steps(x):
        return 0 if x == 1 else 1 + steps(3 * x + 1 if x % 2 else x // 2)

    x, out = random_values(n, I32) % 16 + 1, unwritten(n, I32)
    collatz[(1,)](x, out, n, num_warps=warps)
    assert_same(out, [steps(value) for value in x])


@tc.jit
def classify(x_ptr, out_ptr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + at)
    kind = tl.load(x_ptr + tl.program_id(0) * 128)
    if kind == 0:
        return
    if kind == 1:
        y = tl.cumsum(x)
    elif kind == 2 or kind == 3:
        y = x - tl.sum(x) if kind == 2 else tl.flip(x, 0)
    else:
        if kind > 4 and tl.min(x) < 0:
            return
        y = x
        for k in tl.static_range(1, 4):
            y = y * k + 1
    tl.store(out_ptr + at, y)


@cases("warps", [1, 4, 16])
def test_programs_take_different_branches(warps):
    x, out = random_values((6, 128), I32), np.zeros((6, 128), I32)
    x[:, 0] = range(6)
    classify[(6,)](x, out, num_warps=warps)
    nothing = np.zeros(128, I32)
    rows = [nothing, x[1].cumsum(), x[2] - x[2].sum(), x[3, ::-1], x[4] * 6 + 10, nothing]
    assert_same(out, rows)


@tc.jit
def coordinates(out_ptr):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    width, height, depth = tl.num_programs(0), tl.num_programs(1), tl.num_programs(2)
    store_rows(out_ptr + ((x * height + y) * depth + z) * 4, (x, y, z, width))


def test_every_program_of_a_grid_runs_once():
    for grid in [(1, 1, 1), (5, 1, 1), (2, 3, 4), (1, 1, 7)]:
        out = unwritten((np.prod(grid), 4), I32)
        coordinates[grid](out, num_warps=1)
        assert_same(out, [(*at, grid[0]) for at in itertools.product(*map(range, grid))])


@tc.jit
def persistent_sums(x_ptr, out_ptr, rows, width, STAGES: tl.constexpr):
    column = tl.arange(0, 128)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=STAGES):
        tl.store(out_ptr + row, tl.sum(tl.load(x_ptr + row * width + column, column < width)))


@cases(["width", "stages"], [(112, 1), (112, 4), (99, 3)])
def test_grid_stride_loop(width, stages):
    x = random_values((11, width), I32)
    for programs in (2, 5, 13):
        out = unwritten(11, I32)
        persistent_sums[(programs,)](x, out, 11, width, stages)
        assert_same(out, x.sum(1))
