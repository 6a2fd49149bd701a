"""Atomics act once for each live lane, however many threads hold a copy of it."""

import numpy as np
from support import (
    BF16,
    F16,
    F32,
    F64,
    I16,
    I32,
    I64,
    U32,
    U64,
    WARPS,
    assert_rows,
    assert_same,
    cases,
    edge_pairs,
    positions,
    random_values,
    sampled,
    small_values,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

SHAPES = [(1,), (4,), (64,), (1024,), (2, 8), (32, 16)]


@tc.jit
def each_operation(cells_ptr, x_ptr, old_ptr, n, SHAPE: tl.constexpr):
    at = positions(SHAPE)
    cell, x, live, size = cells_ptr + at, tl.load(x_ptr + at), at < n, at.numel
    old = (
        tl.atomic_add(cell, x, live),
        tl.atomic_min(cell + size, x, live, sem="relaxed"),
        tl.atomic_max(cell + 2 * size, x, live, sem="acquire"),
        tl.atomic_and(cell + 3 * size, x, live, sem="release"),
        tl.atomic_or(cell + 4 * size, x, live, scope="cta"),
        tl.atomic_xor(cell + 5 * size, x, live, scope="sys"),
        tl.atomic_xchg(cell + 6 * size, x, live),
    )
    store_rows(old_ptr, old)


@sampled(12, shape=SHAPES, dtype=[I32, U32, I64, U64], warps=WARPS)
def test_integer_atomics_return_the_old_value(shape, dtype, warps):
    before, x = random_values(shape, dtype), random_values(shape, dtype, 1)
    cells, old = np.stack([before] * 7), unwritten((7, *shape), dtype)
    n = x.size - x.size // 3
    each_operation[(1,)](cells, x, old, n, shape, num_warps=warps)
    live = np.arange(x.size).reshape(shape) < n
    functions = [np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]
    after = {function.__name__: function(before, x) for function in functions} | {"exchange": x}
    assert_rows(cells, {name: np.where(live, new, before) for name, new in after.items()})
    assert_same(old, [np.where(live, before, 0)] * 7)


@tc.jit
def contended(bins_ptr, index_ptr, x_ptr, total_ptr, row_ptr, SHAPE: tl.constexpr):
    at = positions(SHAPE)
    x = tl.load(x_ptr + at)
    tl.atomic_add(bins_ptr + tl.load(index_ptr + at), x)
    tl.atomic_add(total_ptr, tl.sum(x))
    tl.atomic_add(row_ptr + at, x, at != 1, sem="relaxed")


@sampled(12, shape=SHAPES, dtype=[F16, BF16, F32, F64, I32, U64], warps=WARPS)
def test_programs_and_lanes_add_into_the_same_cells(shape, dtype, warps):
    x = small_values(shape, dtype, limit=1)
    x.reshape(-1)[80:] = 0
    x.reshape(-1)[[0, -1]] = 1
    index = random_values(shape, I32) % 5
    bins, total, row = np.zeros(5, dtype), np.zeros(1, dtype), np.zeros(shape, dtype)
    contended[(3,)](bins, index, x, total, row, shape, num_warps=warps)
    x = 3 * x.astype(F64).ravel()
    assert_same(bins, np.bincount(index.ravel(), x, 5))
    assert_same(total, [x.sum()])
    assert_same(row.ravel(), np.where(np.arange(x.size) != 1, x, 0))


@tc.jit
def float_extremes(least_ptr, most_ptr, x_ptr):
    at = tl.arange(0, 1024)
    tl.atomic_min(least_ptr + at, tl.load(x_ptr + at))
    tl.atomic_max(most_ptr + at, tl.load(x_ptr + at))


@cases("dtype", [F32, F64])
def test_float_min_and_max(dtype):
    a, b = (np.where(np.isnan(x), 9, x) for x in edge_pairs(dtype))
    least, most = a.copy(), a.copy()
    float_extremes[(1,)](least, most, b)
    a_first = (a < b) | ((a == b) & np.signbit(a))
    assert_same(least, np.where(a_first, a, b))
    assert_same(most, np.where(a_first, b, a))


@tc.jit
def swap_if_equal(cells_ptr, expected_ptr, new_ptr, old_ptr, N: tl.constexpr):
    at = tl.arange(0, N)
    old = tl.atomic_cas(cells_ptr + at, tl.load(expected_ptr + at), tl.load(new_ptr + at))
    store_rows(old_ptr, (old,))


@sampled(6, n=[1, 16, 512], dtype=[I16, I32, U64, F32], warps=WARPS)
def test_compare_and_swap(n, dtype, warps):
    before, guess = (small_values(n, dtype, seed, 1) for seed in (0, 1))
    cells, new, old = before.copy(), random_values(n, dtype), unwritten(n, dtype)
    swap_if_equal[(1,)](cells, guess, new, old, n, num_warps=warps)
    assert_same(cells, np.where(before == guess, new, before))
    assert_same(old, before)


@tc.jit
def take_tickets(counter_ptr, out_ptr):
    ticket = tl.atomic_add(counter_ptr, 1)
    tl.store(out_ptr + ticket * 512 + tl.arange(0, 512), ticket)


@cases("warps", [1, 4, 16])
def test_every_thread_sees_the_result_of_a_scalar_atomic(warps):
    counter, out = np.zeros(1, I32), unwritten((6, 512), I32)
    take_tickets[(6,)](counter, out, num_warps=warps)
    assert_same(counter, [6])
    assert_same(out, np.indices(out.shape)[0])


@tc.jit
def add_under_lock(lock_ptr, total_ptr, x_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + tl.program_id(0) * 256 + at)
    while tl.atomic_cas(lock_ptr, 0, 1) == 1:
        pass
    tl.store(total_ptr + at, tl.load(total_ptr + at) + x)
    tl.debug_barrier()
    tl.atomic_xchg(lock_ptr, 0)


@cases("warps", [1, 8])
def test_spin_lock(warps):
    lock, total, x = np.zeros(1, I32), np.zeros(256, I32), random_values((12, 256), I32)
    add_under_lock[(12,)](lock, total, x, num_warps=warps)
    assert_same(total, x.sum(0))
    assert_same(lock, [0])
