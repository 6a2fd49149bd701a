"""Every conversion between two types."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support import (
    BF16,
    BOOL,
    DTYPES,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    FLOATS,
    FP8,
    I32,
    INTEGERS,
    assert_same,
    cases,
    edge_values,
    is_float,
    random_values,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def nearest_bf16(value):
    """ml_dtypes goes by way of float32, which rounds twice."""
    if value == 0 or not math.isfinite(value) or abs(value) > 2.0**128:
        return value
    spacing = Fraction(2) ** (max(math.frexp(value)[1], -125) - 8)
    return math.copysign(round(Fraction(value) / spacing) * spacing, value)


def saturated(value, dtype):
    info = np.iinfo(dtype)
    return 0 if math.isnan(value) else math.trunc(min(max(value, info.min), info.max))


def converted(x, dtype):
    if x.dtype == dtype:
        return x
    if is_float(x.dtype):
        x = x.astype(F64)
        if dtype in INTEGERS:
            return np.array([saturated(value, dtype) for value in x.tolist()], dtype)
    if dtype in FP8:
        largest = float(ml_dtypes.finfo(dtype).max)
        return np.clip(x.astype(F32), -largest, largest).astype(dtype)
    if dtype == BF16:
        return np.array([float(nearest_bf16(value)) for value in x.tolist()]).astype(BF16)
    return x.astype(dtype)


def hard_values(dtype):
    """1,024 values, among them those on and beside the other types' limits and ties."""
    if dtype.itemsize == 1 and dtype != BOOL:
        return np.arange(1024).astype(np.uint8).view(dtype)
    points = [2**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64)] + [448, 464, 57344, 61440, 65520]
    points += [2**top + 2 ** (top - kept) for top in (12, 30, 62) for kept in (3, 4, 8, 11)]
    points += [2**30 + 2**6, 2**62 + 2**38, 2**62 + 2**9]
    if is_float(dtype):
        tiny = [1.5 * float(ml_dtypes.finfo(to).smallest_subnormal) for to in FLOATS[:3] + FP8]
        centres = np.array([*points, *tiny, *(value / 3 for value in tiny)], F64).astype(dtype)
        bits = centres.view(f"u{dtype.itemsize}")
        near = np.concatenate([bits - 1, bits, bits + 1]).view(dtype)
        near = np.concatenate([near, -near])
    else:
        near = [
            sign * (point + step) for point in points for step in (-1, 0, 1) for sign in (1, -1)
        ]
        near = np.array([value % 2**64 for value in near], np.uint64).astype(dtype)
    plain = random_values(1024, dtype)
    if is_float(dtype):
        plain = (plain.astype(F64) * 2.0 ** (np.arange(1024) % 48 - 24)).astype(dtype)
    return np.concatenate([edge_values(dtype), near, plain])[:1024]


@tc.jit
def to_each(x_ptr, out_ptrs, N: tl.constexpr, ROUNDING: tl.constexpr = None):
    at = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(x_ptr + at)
    for k in tl.static_range(len(out_ptrs)):
        to = out_ptrs[k].dtype.element_ty
        tl.store(out_ptrs[k] + at, x.to(to, fp_downcast_rounding=ROUNDING))


# Several elements in a thread may be converted in pairs, and a single one cannot be.
@cases("block", [128, 512])
@cases("source", DTYPES)
def test_every_cast(source, block):
    x = hard_values(source)
    outs = tuple(unwritten(1024, dtype) for dtype in DTYPES)
    to_each[(1024 // block,)](x, outs, N=block)
    for out in outs:
        assert_same(out, converted(x, out.dtype), f"to {out.dtype}")


@cases("source", [F16, BF16])
def test_every_sixteen_bit_float_to_fp8(source):
    x = np.arange(1 << 16).astype(np.uint16).view(source)
    outs = tuple(unwritten(x.shape, dtype) for dtype in FP8)
    to_each[(16,)](x, outs, N=4096)
    for out in outs:
        assert_same(out, converted(x, out.dtype), f"to {out.dtype}")


@cases(["source", "targets"], [(F32, (F16, BF16, E4M3, E5M2)), (F64, (F32,))])
def test_rounding_toward_zero(source, targets):
    x = hard_values(source)
    outs = tuple(unwritten(1024, dtype) for dtype in targets)
    to_each[(4,)](x, outs, N=256, ROUNDING="rtz")
    for out in outs:
        nearest = converted(x, out.dtype)
        overshot = np.abs(nearest.astype(F64)) > np.abs(x)
        bits = nearest.view(f"u{out.itemsize}")
        assert_same(out, np.where(overshot, bits - 1, bits).view(out.dtype), f"to {out.dtype}")


@tc.jit
def reinterpret(x_ptr, out_ptrs):
    x = tl.load(x_ptr + tl.arange(0, 1024))
    for k in tl.static_range(len(out_ptrs)):
        store_rows(out_ptrs[k], (x.to(out_ptrs[k].dtype.element_ty, bitcast=True),))


@cases("source", DTYPES[1:])
def test_bitcasts_keep_every_bit(source):
    x = random_values(1024 * source.itemsize, np.dtype(np.uint8)).view(source)
    outs = tuple(unwritten(1024, to) for to in DTYPES[1:] if to.itemsize == source.itemsize)
    reinterpret[(1,)](x, outs)
    for out in outs:
        assert out.tobytes() == x.tobytes(), out.dtype


@tc.jit
def implicit_casts(x_ptr, out_ptr, n):
    at = tl.arange(0, 32)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < n, other=2.75))


@cases(["source", "target"], [(INTEGERS[0], F16), (F32, BF16), (F16, INTEGERS[2]), (E4M3, F32)])
def test_other_and_stored_values_take_the_pointees_type(source, target):
    x, out = edge_values(source), unwritten(32, target)
    implicit_casts[(1,)](x, out, 27)
    x[27:] = converted(np.array([2.75]), source)
    assert_same(out, converted(x, target))


@tc.jit
def narrow_integers(x_ptr, out_ptr, LOW: tl.constexpr, BITS: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(
        out_ptr + at, ((tl.load(x_ptr + at) & (1 << BITS) - 1) + LOW).to(out_ptr.dtype.element_ty)
    )


@cases("dtype", [F16, BF16, F32])
@cases("low, bits", [(0, 7), (0, 8), (-128, 8), (-127, 8), (0, 16), (-32768, 16), (1, 16)])
def test_integers_that_are_known_to_be_narrow(low, bits, dtype):
    x = np.concatenate([np.arange(-512, 512), np.arange(-512, 512) + 32768]).astype(I32)
    out = unwritten(x.shape, dtype)
    narrow_integers[(2,)](x, out, low, bits)
    with np.errstate(over="ignore"):
        assert_same(out, (x % (1 << bits) + low).astype(F32))
