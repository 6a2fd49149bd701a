"""Operations that move elements between threads."""

import itertools

import numpy as np
from support import (
    BOOL,
    E4M3,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    WARPS,
    assert_rows,
    assert_same,
    count,
    positions,
    random_values,
    sampled,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

# Moving an element depends only on its width.
WIDTHS = [BOOL, I8, E4M3, F16, F32, I64, F64]
MATRICES = [(1, 1), (1, 32), (64, 1), (2, 2), (4, 16), (32, 8), (16, 128), (64, 64), (256, 2)]
ORDERS = [(shape, (1, 0)) for shape in MATRICES]
ORDERS += itertools.product([(2, 4, 8), (16, 4, 32)], list(itertools.permutations(range(3)))[1:])
ORDERS += [((2, 8, 4, 16), (2, 0, 3, 1)), ((4, 1, 32, 2), (3, 2, 1, 0))]


@tc.jit
def permutes(x_ptr, out_ptr, flat_ptr, SHAPE: tl.constexpr, ORDER: tl.constexpr):
    x = tl.permute(tl.load(x_ptr + positions(SHAPE)), ORDER)
    store_rows(out_ptr, (x,))
    store_rows(flat_ptr, (tl.ravel(x),))


@sampled(28, case=ORDERS, dtype=WIDTHS, warps=WARPS)
def test_permute(case, dtype, warps):
    shape, order = case
    x = random_values(shape, dtype)
    out, flat = unwritten(x.transpose(order).shape, dtype), unwritten(x.size, dtype)
    permutes[(1,)](x, out, flat, SHAPE=shape, ORDER=order, num_warps=warps)
    assert_same(out, x.transpose(order))
    assert_same(flat, x.transpose(order).ravel())


@tc.jit
def reshapes(x_ptr, y_ptr, out_ptr, sum_ptr, FROM: tl.constexpr, TO: tl.constexpr):
    x = tl.reshape(tl.load(x_ptr + positions(FROM)).T, TO) + tl.load(y_ptr + positions(TO))
    store_rows(out_ptr, (x,))
    store_rows(sum_ptr, (tl.sum(x, 0),))


@sampled(
    14,
    case=[
        ((1, 1), (1,)), ((1, 1), (1, 1, 1)), ((2, 4), (8,)), ((8, 4), (2, 16)), ((64, 1), (8, 8)),
        ((16, 64), (4, 8, 32)), ((32, 32), (512, 2)), ((2, 512), (64, 16)),
        ((64, 64), (2, 4, 128, 4)),
    ],
    dtype=[I32, I64],
    warps=WARPS,
)  # fmt: skip
def test_reshape(case, dtype, warps):
    before, after = case
    x, y = random_values(before, dtype), random_values(after, dtype, 1)
    out, sums = unwritten(after, dtype), unwritten(after[1:], dtype)
    reshapes[(1,)](x, y, out, sums, FROM=before, TO=after, num_warps=warps)
    assert_same(out, x.T.reshape(after) + y)
    assert_same(sums, (x.T.reshape(after) + y).sum(0))


@tc.jit
def broadcasts(x_ptr, y_ptr, out_ptr, cube_ptr, M: tl.constexpr, N: tl.constexpr):
    x, y = tl.load(x_ptr + tl.arange(0, M)), tl.load(y_ptr + tl.arange(0, N))
    rows, columns = tl.broadcast(tl.expand_dims(x, 1), y[None, :])
    store_rows(out_ptr, (rows, columns, x[:, None] - y, tl.full((M, N), tl.load(y_ptr), y.dtype)))
    store_rows(cube_ptr, (tl.broadcast_to((x[:, None] * y)[:, None, :], (M, 2, N)),))


@sampled(10, shape=MATRICES, dtype=[I8, I32, I64], warps=WARPS)
def test_broadcast(shape, dtype, warps):
    m, n = shape
    x, y = random_values((m, 1), dtype), random_values(n, dtype, 1)
    out, cube = unwritten((4, m, n), dtype), unwritten((m, 2, n), dtype)
    broadcasts[(1,)](x, y, out, cube, M=m, N=n, num_warps=warps)
    assert_same(out, np.broadcast_arrays(x, y, x - y, y[0]))
    assert_same(cube, np.stack([x * y] * 2, 1))


@tc.jit
def pairs(x_ptr, y_ptr, joined_ptr, woven_ptr, parts_ptr, SHAPE: tl.constexpr):
    x, y = tl.load(x_ptr + positions(SHAPE)), tl.load(y_ptr + positions(SHAPE))
    store_rows(joined_ptr, (tl.join(x, y),))
    store_rows(woven_ptr, (tl.interleave(y, x),))
    halves = tl.reshape(tl.cat(tl.ravel(x), tl.ravel(y), can_reorder=False), (*SHAPE, 2))
    even, odd = tl.split(halves)
    store_rows(parts_ptr, (even, odd, tl.flip(x, 0), tl.flip(y, len(SHAPE) - 1)))


@sampled(14, shape=[(1,), (8,), (512,), *MATRICES, (4, 2, 16)], dtype=WIDTHS, warps=WARPS)
def test_join_split_and_flip(shape, dtype, warps):
    x, y = random_values(shape, dtype), random_values(shape, dtype, 1)
    joined, woven = unwritten((2, *shape, 2), dtype)
    parts = unwritten((4, *shape), dtype)
    pairs[(1,)](x, y, joined, woven, parts, SHAPE=shape, num_warps=warps)
    assert_same(joined, np.stack([x, y], -1))
    assert_same(woven, np.stack([y, x], -1))
    even, odd = np.moveaxis(np.stack([x, y]).reshape(*shape, 2), -1, 0)
    assert_rows(parts, {"even": even, "odd": odd, "flip": x[::-1], "flip last": y[..., ::-1]})


@tc.jit
def gathers(x_ptr, index_ptr, out_ptr, FROM: tl.constexpr, TO: tl.constexpr, AXIS: tl.constexpr):
    x, index = tl.load(x_ptr + positions(FROM)), tl.load(index_ptr + positions(TO))
    store_rows(out_ptr, (tl.gather(x, index, AXIS),))


@sampled(
    24,
    case=[
        ((1,), 0, 1), ((1,), 0, 64), ((4,), 0, 4), ((32,), 0, 32), ((128,), 0, 2),
        ((4, 4), 0, 8), ((8, 32), 1, 32), ((64, 16), 0, 64), ((16, 128), 1, 4), ((128, 4), 1, 16),
        ((2048,), 0, 2048), ((4, 16, 8), 1, 2),
    ],
    dtype=WIDTHS,
    warps=WARPS,
)  # fmt: skip
def test_gather(case, dtype, warps):
    shape, axis, length = case
    taken = (*shape[:axis], length, *shape[axis + 1 :])
    x, index = random_values(shape, dtype), random_values(taken, I32, 1) % shape[axis]
    out = unwritten(taken, dtype)
    gathers[(1,)](x, index, out, FROM=shape, TO=taken, AXIS=axis, num_warps=warps)
    assert_same(out, np.take_along_axis(x, index, axis))


@tc.jit
def moved_pointers(x_ptr, out_ptr, n, SHAPE: tl.constexpr):
    at = positions(SHAPE)
    store_rows(out_ptr, (tl.load(tl.trans(x_ptr + at), tl.trans(at < n), other=-1),))


@sampled(5, shape=MATRICES[-5:], warps=WARPS)
def test_pointers_and_masks_move_like_numbers(shape, warps):
    x, out = count(shape), unwritten(shape[::-1], I32)
    moved_pointers[(1,)](x, out, 48, SHAPE=shape, num_warps=warps)
    assert_same(out, np.where(x < 48, x, -1).T)
