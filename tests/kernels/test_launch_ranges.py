"""Code rests on the ranges that a launch proves. A launch that cannot prove them gets its own."""

import re

import numpy as np
import pytest
from support import F16, F32, I32, assert_same, cases, count, placed, small_values, unwritten

import tilecall as tc
import tilecall.language as tl


@tc.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K, PERSISTENT: tl.constexpr):
    if PERSISTENT:
        for tile in range(tl.program_id(0), tl.cdiv(M, 64) * tl.cdiv(N, 64), tl.num_programs(0)):
            one_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile)
    else:
        one_tile(a_ptr, b_ptr, c_ptr, M, N, K, tl.program_id(0))


@tc.jit
def one_tile(a_ptr, b_ptr, c_ptr, M, N, K, tile):
    """Tiles are numbered in groups of two rows, and wrap around the edges. There are no hints."""
    per_group = 2 * tl.cdiv(N, 64)
    first = tile // per_group * 2
    height = min(tl.cdiv(M, 64) - first, 2)
    rows = (first + tile % per_group % height) * 64 + tl.arange(0, 64)
    columns, k = tile % per_group // height * 64 + tl.arange(0, 64), tl.arange(0, 32)
    a_at = a_ptr + ((rows % M)[:, None] * K + k[None, :])
    b_at = b_ptr + (k[:, None] * N + (columns % N)[None, :])
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(tl.cdiv(K, 32)):
        left = K - step * 32
        acc += tl.dot(tl.load(a_at, k[None, :] < left, 0.0), tl.load(b_at, k[:, None] < left, 0.0))
        a_at += 32
        b_at += 32 * N
    inside = (rows < M)[:, None] & (columns < N)[None, :]
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], acc, inside)


def matrices(m, n, k):
    a, b = small_values((m, k), F16, 1), small_values((k, n), F16, 2)
    return placed(a), placed(b), placed(unwritten((m, n), F32))


def ptx_of(size, programs, persistent, target):
    args = *matrices(*size), *size, persistent
    return matmul.warmup(*args, grid=(programs,), target=target).asm["ptx"]


@pytest.mark.parametrize("backend", ["interpret"], indirect=True)
@cases(["target", "persistent"], [("sm_80", False), ("sm_90", False), ("sm_90", True)])
def test_both_operands_are_copied_16_bytes_at_a_time_at_every_size(target, persistent):
    ptx = ptx_of((144, 80, 112), 6, persistent, target)
    assert set(re.findall(r"cp\.async\.c[ag]\S*\s+\[.*?\], \[.*?\], (\d+)", ptx)) == {"16"}
    assert "ld.global" not in ptx
    compiles = tc.cache_info().compiles
    for m, n, k in [(16, 16, 16), (64, 1024, 32), (2000, 336, 512)]:
        assert ptx_of((m, n, k), tc.cdiv(m, 64) * tc.cdiv(n, 64), persistent, target) == ptx
    assert tc.cache_info().compiles == compiles
    # The ninth program finds a negative height, unless a loop keeps it from running.
    assert (ptx_of((144, 80, 112), 9, persistent, target) == ptx) == persistent


@cases(["programs", "persistent"], [(6, False), (9, False), (4, True), (9, True)])
def test_matmul_on_exact_and_oversized_grids(programs, persistent):
    a, b, c = matrices(144, 80, 112)
    matmul[(programs,)](a, b, c, 144, 80, 112, persistent)
    np.testing.assert_array_equal(c, a.astype(F32) @ b.astype(F32))


@tc.jit
def wrapped_copy(x_ptr, out_ptr, start, n):
    i = tl.arange(0, 512)
    at = (start - tl.program_id(0) * 512 + i) % n
    tl.store(out_ptr + tl.program_id(0) * 512 + i, tl.load(x_ptr + n + at))


def test_one_more_program_makes_the_dividend_negative():
    x = placed(count((96,)))
    for programs in (2, 3, 2):
        out = placed(unwritten((programs, 512), I32))
        wrapped_copy[(programs,)](x, out, 512, 48)
        dividends = 512 - 512 * np.arange(programs)[:, None] + np.arange(512)
        assert_same(out, 48 + np.fmod(dividends, 48))


@tc.jit
def shifted_copy(x_ptr, out_ptr, start, back):
    i = tl.arange(0, 512)
    tl.store(out_ptr + i, tl.load(x_ptr + back + (start + i), (start + i < 0) == (back > 0), -1))


def test_an_offset_that_wraps_in_the_middle_of_a_tile(monkeypatch):
    monkeypatch.setenv("TILECALL_SKIP_CHECKS", "overflow")
    x, out = placed(count((512,))), placed(unwritten(512, I32))
    shifted_copy[(1,)](x, out, 2**31 - 3, np.int64(2**31))
    assert_same(out, np.maximum(np.arange(512) - 3, -1))
