"""Inputs and comparisons for the kernel tests, each of which runs on every back end.

Expected values come from NumPy, ml_dtypes or Python's integers. A GPU compile costs far more than a
launch, so kernels do many things at once, and large products of cases are sampled.
"""

import itertools
import math
import os
import random

import ml_dtypes
import numpy as np
import pytest

import tilecall as tc
import tilecall.language as tl

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BF16 = np.dtype(ml_dtypes.bfloat16)
E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)

INTEGERS = [I8, I16, I32, I64, U8, U16, U32, U64]
FLOATS = [F16, BF16, F32, F64]
FP8 = [E4M3, E5M2]
DTYPES = [BOOL, *INTEGERS, *FLOATS, *FP8]
WARPS = [1, 2, 4, 8, 16]
# Otherwise sm_90 gets the plan of newer GPUs, to which checks of Hopper's own code do not apply.
IS_HOPPERS_PLAN = "hopper" not in os.environ.get("TILECALL_DISABLE", "")


def _name(value):
    return "x".join(map(_name, value)) if isinstance(value, tuple) else str(value)


def cases(names, rows):
    """`parametrize`, with readable names."""
    return pytest.mark.parametrize(names, list(rows), ids=_name)


def sampled(count, **choices):
    """Parametrises over `count` fixed combinations, in which every choice occurs."""
    assert count >= max(map(len, choices.values()))
    generator, columns = random.Random(count), []
    for values in choices.values():
        rounds = (generator.sample(values, len(values)) for _ in range(count))
        columns.append(list(itertools.chain.from_iterable(rounds))[:count])
    return cases(list(choices), dict.fromkeys(zip(*columns, strict=True)))


def is_float(dtype):
    return dtype in FLOATS or dtype in FP8


def edge_values(dtype):
    """32 values: the limits, both zeros, subnormals, infinities, NaN and some plain numbers."""
    if dtype == BOOL:
        return np.arange(32) % 3 == 0
    if dtype in INTEGERS:
        bits = 8 * dtype.itemsize
        middle, half = 1 << (bits - 1), 1 << (bits // 2)
        values = [0, 1, 2, 3, 7, 16, 100, bits - 1, bits, half - 1, half, half + 1, middle // 3]
        values += [middle - 2, middle - 1]
        values += [-value for value in values[1:]] + [middle, middle + 1, 0x9E3779B97F4A7C15]
        return np.array([value % (1 << bits) for value in values], f"u{bits // 8}").view(dtype)
    info = ml_dtypes.finfo(dtype)
    tiny, normal, eps = map(float, (info.smallest_subnormal, info.smallest_normal, info.eps))
    values = [0, tiny, normal - tiny, normal, eps, 0.3, 0.5, 1 - eps / 2, 1, 1 + eps, 1.5, 2.5]
    values = np.array([*values, 200, float(info.max), np.inf, np.nan])
    return np.concatenate([values, -values]).astype(dtype)


def edge_pairs(left, right=None):
    """Every pairing of edge values, as two arrays of 1,024."""
    return np.repeat(edge_values(left), 32), np.tile(edge_values(right or left), 32)


def random_values(shape, dtype, seed=0):
    """Integers from the whole range, or normally distributed floats."""
    generator = np.random.default_rng(seed)
    if is_float(dtype):
        return generator.standard_normal(shape).astype(dtype)
    if dtype == BOOL:
        return generator.random(shape) < 0.5
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)


def small_values(shape, dtype, seed=0, limit=4):
    """Whole numbers that every type holds, so that sums of products are exact in any order."""
    low = 0 if dtype.kind in "ub" else -limit
    return np.random.default_rng(seed).integers(low, limit + 1, shape).astype(dtype)


def unwritten(shape, dtype):
    """An output whose bytes are no likely result."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 1 if dtype == BOOL else 0x5B
    return array


def placed(array, offset=0):
    """A copy that starts `offset` elements after a 128-byte boundary."""
    memory = np.empty(array.nbytes + 128 + offset * array.itemsize, np.uint8)
    start = -memory.ctypes.data % 128 + offset * array.itemsize
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def code(kernel, *args, **options):
    """The kernel as it is compiled for Hopper, whichever back end runs the test."""
    return kernel.warmup(*args, grid=1, target="sm_90", **options)


def assert_same(actual, expected, what=""):
    """Equal values of `actual`'s type. Zeros must agree in sign; all NaNs are alike."""
    expected = np.asarray(expected).astype(actual.dtype)
    assert actual.shape == expected.shape, what
    if is_float(actual.dtype):
        actual, expected = actual.astype(F64), expected.astype(F64)
    np.testing.assert_array_equal(actual, expected, err_msg=what)
    zeros = expected == 0
    signs = np.signbit(actual[zeros]), np.signbit(expected[zeros])
    np.testing.assert_array_equal(*signs, err_msg=f"{what}: signs of zeros")


def assert_close(actual, expected, rtol, atol=0.0, what=""):
    expected = np.asarray(expected).astype(F64)
    assert actual.shape == expected.shape, what
    np.testing.assert_allclose(actual.astype(F64), expected, rtol, atol, err_msg=what)


def assert_rows(actual, expected):
    """Compares the rows that `store_rows` wrote with a dictionary of named results."""
    for row, (what, values) in zip(actual, expected.items(), strict=True):
        assert_same(row, values, what)


def elementwise(function, *arrays):
    """Applies a function of Python integers, and wraps the results into the first array's type."""
    dtype = arrays[0].dtype
    exact = map(function, *(array.reshape(-1).tolist() for array in arrays))
    wrapped = [int(value) % (1 << 8 * dtype.itemsize) for value in exact]
    return np.array(wrapped, f"u{dtype.itemsize}").view(dtype).reshape(arrays[0].shape)


def count(shape, dtype=I32):
    """0, 1, 2, ... in row-major order."""
    return np.arange(math.prod(shape)).reshape(shape).astype(dtype)


@tc.jit
def positions(SHAPE: tl.constexpr):
    """The row-major position of each element of a tile with up to four axes."""
    at = tl.arange(0, SHAPE[0])
    if len(SHAPE) > 1:
        at = at[:, None] * SHAPE[1] + tl.arange(0, SHAPE[1])
    if len(SHAPE) > 2:
        at = at[:, :, None] * SHAPE[2] + tl.arange(0, SHAPE[2])
    if len(SHAPE) > 3:
        at = at[:, :, :, None] * SHAPE[3] + tl.arange(0, SHAPE[3])
    return at


@tc.jit
def store_rows(out_ptr, results):
    """Stores tiles or scalars one after another. Each must have the output's type already."""
    for row in tl.static_range(len(results)):
        tl.static_assert(results[row].dtype == out_ptr.dtype.element_ty)
        if len(results[row].shape) == 0:
            tl.store(out_ptr, results[row])
            out_ptr += 1
        else:
            tl.store(out_ptr + positions(results[row].shape), results[row])
            out_ptr += results[row].numel
