"""Small kernels that several test files share."""

import tilecall as tc
import tilecall.language as tl


@tc.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
    tl.store(out_ptr + at, tl.load(x_ptr + at, live) + tl.load(y_ptr + at, live), live)


@tc.jit
def triple_plus_one(x_ptr, n, BLOCK: tl.constexpr):
    """In place, and wrong if it runs twice."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, tl.load(x_ptr + at, at < n) * 3 + 1, at < n)


@tc.jit
def put(out_ptr, value):
    tl.store(out_ptr, value)


@tc.jit
def gather(x_ptr, out_ptr, stride, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride))


@tc.jit
def number_programs(out_ptr):
    row = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    at = row * tl.num_programs(0) + tl.program_id(0)
    tl.store(out_ptr + at, at + 1)


@tc.jit
def shuffle(x_ptr, index_ptr, out_ptr, N: tl.constexpr):
    """Needs all of `x` in shared memory, where no GPU can hold `TOO_MANY` 32-bit numbers."""
    at = tl.arange(0, N)
    tl.store(out_ptr + at, tl.gather(tl.load(x_ptr + at), tl.load(index_ptr + at), 0))


TOO_MANY = 1 << 16


def blocks(*sizes):
    return [tc.Config({"BLOCK": size}) for size in sizes]


def cover(meta):
    return tc.cdiv(meta["n"], meta["BLOCK"])


def plus(x, y):
    """`x + y` under JAX."""
    return tc.call(x, y, kernel=add, out_shape=x, grid=cover, n=x.size)
