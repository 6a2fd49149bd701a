"""Addresses that come from memory, which get a version of the code for when they are aligned."""

import numpy as np
from support import (
    F16,
    F32,
    I32,
    I64,
    assert_same,
    cases,
    code,
    count,
    placed,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


@tc.jit
def grouped(a_ptr, b_ptr, out_ptr, table_ptr, groups, steps):
    """Each group has a start in `a`, a stride in `b`, and a start in `out` that comes late."""
    line, done = tl.arange(0, 64), 0
    for group in range(groups):
        a_at = a_ptr + tl.load(table_ptr + 3 * group) + line[:, None] * 256 + line
        b_at = b_ptr + line[:, None] + line * tl.load(table_ptr + 3 * group + 1)
        total = tl.zeros((64, 64), tl.float32)
        for _ in range(steps):
            total = tl.dot(tl.load(a_at), tl.load(b_at), total)
            a_at += 64
            b_at += 64
        out_at = out_ptr + tl.load(table_ptr + 3 * group + 2) + line[:, None] * 64 + line
        tl.store(out_at, total + done)
        done += tl.load(table_ptr + 3 * group).to(tl.int32)


@cases("dtype", [I32, I64])
def test_each_group_takes_the_version_that_its_numbers_allow(dtype):
    table = np.array([[8, 200, 4], [3, 192, 4200], [16, 196, 8400], [0, 208, 12601]], dtype)
    a, b = placed(small_values(65 * 256, F16)), placed(small_values(64 * 208, F16, 1))
    out, expected = placed(unwritten(16800, F32)), unwritten(16800, F32)
    grouped[1](a, b, out, table, 4, 3)
    done = 0
    for first, stride, start in table:
        left = a[first : first + 64 * 256].reshape(64, 256)[:, :192].astype(F32)
        right = b[: 64 * stride].reshape(64, stride)[:, :192].astype(F32)
        expected[start : start + 4096] = (left @ right.T).ravel() + done
        done += first
    assert_same(out, expected)
    ptx = code(grouped, a, b, out, table, 4, 3).asm["ptx"]
    assert "cp.async" in ptx and "st.global.v4" in ptx


@tc.jit
def through_an_address(x_ptr, table_ptr, out_ptr):
    at = tl.arange(0, 1024)
    source = (x_ptr.to(tl.int64) + tl.load(table_ptr)).to(x_ptr.dtype)
    tl.store(out_ptr + at, tl.load(source + at))


@cases("shift", [0, 1, 2, 4])
def test_a_pointer_made_from_a_loaded_integer(shift):
    x, table, out = placed(count((1100,))), np.array([4 * shift], I64), placed(unwritten(1024, I32))
    through_an_address[1](x, table, out)
    assert_same(out, x[shift : shift + 1024])
    assert ".v4" in code(through_an_address, x, table, out).asm["ptx"].partition("st.global")[0]


@tc.jit
def falsely_contiguous(x_ptr, start_ptr, order_ptr, out_ptr):
    at = tl.arange(0, 1024)
    order = tl.max_contiguous(tl.multiple_of(tl.load(order_ptr + at), 16), 16)
    x_ptr += tl.load(start_ptr)
    tl.store(out_ptr + at, tl.load(x_ptr + at) + tl.load(x_ptr + order))


def test_a_false_hint_that_triton_cannot_use_stays_harmless():
    x, order = placed(count((16400,))), placed(16 * np.arange(1024, dtype=I32))
    out = placed(unwritten(1024, I32))
    falsely_contiguous[1](x, np.array([16], I32), order, out)
    assert_same(out, x[16 + order] + x[16:1040])


@tc.jit
def row_of(x_ptr, index_ptr, out_ptr, stride):
    at = tl.arange(0, 1024)
    tl.store(out_ptr + at, tl.load(x_ptr + tl.load(index_ptr) * stride + at))


def test_a_loaded_index_gets_no_version():
    x, index, out = placed(count((3, 1025))), np.array([2], I32), placed(unwritten(1024, I32))
    row_of[1](x, index, out, 1025)
    assert_same(out, x[2, :1024])
    assert "bra" not in code(row_of, x, index, out, 1025).asm["ptx"]


@tc.jit
def sum_of_slices(x_ptr, starts_ptr, out_ptr, COUNT: tl.constexpr):
    at, total = tl.arange(0, 1024), 0
    for i in tl.static_range(COUNT):
        total += tl.load(x_ptr + tl.load(starts_ptr + i) + at)
    tl.store(out_ptr + at, total)


@cases(["slices", "has_versions"], [(2, True), (3, False)])
def test_starts_that_would_take_many_tests_get_none(slices, has_versions):
    x, starts = placed(count((1100,))), np.array([16, 5, 32], I32)
    out = placed(unwritten(1024, I32))
    sum_of_slices[1](x, starts, out, slices)
    assert_same(out, sum(x[start : start + 1024] for start in starts[:slices]))
    assert ("bra" in code(sum_of_slices, x, starts, out, slices).asm["ptx"]) == has_versions
