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
def square(a_ptr, out_ptr, SIDE: tl.constexpr, DEPTH: tl.constexpr):
    """A matrix times its transpose. A large DEPTH needs more shared memory than any GPU has."""
    i, k = tl.arange(0, SIDE), tl.arange(0, DEPTH)
    a = tl.load(a_ptr + i[:, None] * DEPTH + k[None, :])
    b = tl.load(a_ptr + k[:, None] + i[None, :] * DEPTH)
    tl.store(out_ptr + i[:, None] * SIDE + i[None, :], tl.dot(a, b))


def blocks(*sizes):
    return [tc.Config({"BLOCK": size}) for size in sizes]


def cover(meta):
    return tc.cdiv(meta["n"], meta["BLOCK"])
