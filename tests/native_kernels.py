"""Kernels for the native tests, one with an alias, a zeroed output and several configurations."""

import tilecall as tc
import tilecall.language as tl

BLOCKS = (128, 256)


@tc.jit
def scaled(x, scale):
    return x * scale


@tc.autotune([tc.Config({"BLOCK": block}) for block in BLOCKS], key=["n"])
@tc.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@tc.jit
def accumulate(x_ptr, y_ptr, total_ptr, n, scale, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = None if EVEN else at < n
    x = tl.load(x_ptr + at, live)
    tl.store(y_ptr + at, tl.load(y_ptr + at, live) + scaled(x, scale), live)
    tl.atomic_add(total_ptr, tl.sum(x))


@tc.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
    tl.store(out_ptr + at, tl.load(x_ptr + at, live) + tl.load(y_ptr + at, live), live)


@tc.jit
def product(a, b, out, TILE: tl.constexpr):
    """Its arrays are tensor descriptors."""
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros([TILE, TILE], tl.float32)
    for depth in range(0, a.shape[1], TILE):
        left, right = a.load([row, depth]), b.load([depth, column])
        total = tl.dot(left, right, total, input_precision="ieee")
    out.store([row, column], total)
