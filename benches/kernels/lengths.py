"""Kernels in several styles, whose length grows with `COPIES`. At 1 each is of a usual length."""

import triton
import triton.language as tl


@triton.jit
def arithmetic(x_ptr, out_ptr, n, COPIES: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + at, at < n)
    y = x
    for step in tl.static_range(20 * COPIES):
        y = tl.maximum(y * x + step, y - x)
    tl.store(out_ptr + at, y, at < n)


@triton.jit
def accesses(x_ptr, out_ptr, n, COPIES: tl.constexpr):
    for row in tl.static_range(4 * COPIES):
        at = row * n + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out_ptr + at, tl.load(x_ptr + at, at < n * n) + 1, at < n * n)


@triton.jit
def reductions(x_ptr, out_ptr, n, COPIES: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + at, at < n)
    for _ in tl.static_range(2 * COPIES):
        x = tl.exp(x - tl.max(x))
        x /= tl.sum(x)
    tl.store(out_ptr + at, x, at < n)


@triton.jit
def dots(x_ptr, out_ptr, n, COPIES: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * n + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for step in tl.static_range(2 * COPIES):
        a, b = tl.load(x_ptr + at + 64 * step), tl.load(x_ptr + at + 64 * step * n)
        total += tl.dot(a.to(tl.float16), b.to(tl.float16))
    tl.store(out_ptr + at, total)


@triton.jit
def branches(x_ptr, out_ptr, n, COPIES: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + at, at < n)
    for step in tl.static_range(4 * COPIES):
        if tl.load(x_ptr + step) > 0:
            x = x * x + step
        else:
            tl.store(out_ptr + step, 0)
    tl.store(out_ptr + at, x, at < n)


@triton.jit
def loops(x_ptr, out_ptr, n, COPIES: tl.constexpr):
    total = tl.zeros((1024,), tl.float32)
    for row in tl.static_range(2 * COPIES):
        for start in range(0, n, 1024):
            at = start + tl.arange(0, 1024)
            total += tl.load(x_ptr + row * n + at, at < n)
    tl.store(out_ptr + tl.arange(0, 1024), total)
