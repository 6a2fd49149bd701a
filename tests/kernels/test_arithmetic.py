"""Every operator on every type, with every pairing of edge values."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support import (
    BF16,
    BOOL,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    FLOATS,
    FP8,
    I8,
    I16,
    I32,
    I64,
    INTEGERS,
    U8,
    U16,
    U32,
    U64,
    assert_close,
    assert_rows,
    assert_same,
    cases,
    edge_pairs,
    edge_values,
    elementwise,
    random_values,
    small_values,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl
from tilecall.language.extra import libdevice

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@tc.jit
def load_pair(a_ptr, b_ptr, N: tl.constexpr = 1024):
    return tl.load(a_ptr + tl.arange(0, N)), tl.load(b_ptr + tl.arange(0, N))


def quotient(a, b):
    return math.trunc(Fraction(a, b))


@tc.jit
def integer_operators(a_ptr, b_ptr, divisor_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    divisor = tl.load(divisor_ptr + tl.arange(0, 1024))
    arithmetic = (a + b, a - b, a * b, -a, tl.abs(a), a // divisor, a % divisor)
    bits = (a & b, a | b, a ^ b, ~a, a << b, a >> b)
    constants = (a * 3, a // 7, a % 7, a // 16, a % 16, 100 - a, a << 3, a >> 3)
    store_rows(out_ptr, arithmetic + bits + constants + (tl.minimum(a, b), tl.maximum(a, b)))


@cases("dtype", INTEGERS)
def test_integer_operators(dtype):
    a, b = edge_pairs(dtype)
    unspecified = (b == 0) | ((a == np.iinfo(dtype).min) & (b.astype(F64) == -1))
    divisor = np.where(unspecified, 5, b)
    out = unwritten((23, 1024), dtype)
    integer_operators[(1,)](a, b, divisor, out)
    amount = np.minimum(b.view(f"u{dtype.itemsize}"), 64)
    expected = {
        "add": a + b,
        "subtract": a - b,
        "multiply": a * b,
        "negate": -a,
        "abs": np.abs(a),
        "divide": elementwise(quotient, a, divisor),
        "remainder": np.fmod(a, divisor),
        "and": a & b,
        "or": a | b,
        "xor": a ^ b,
        "not": ~a,
        "shift left": elementwise(int.__lshift__, a, amount),
        "shift right": elementwise(int.__rshift__, a, amount),
        "times 3": a * 3,
        "over 7": elementwise(lambda x: quotient(x, 7), a),
        "modulo 7": np.fmod(a, 7),
        "over 16": elementwise(lambda x: quotient(x, 16), a),
        "modulo 16": np.fmod(a, 16),
        "from 100": 100 - a,
        "left by 3": a << 3,
        "right by 3": a >> 3,
        "minimum": np.minimum(a, b),
        "maximum": np.maximum(a, b),
    }
    assert_rows(out, expected)


@tc.jit
def high_product(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    store_rows(out_ptr, (tl.umulhi(a, b),))


@cases("dtype", [U32, U64])
def test_upper_half_of_a_product(dtype):
    a, b = edge_pairs(dtype)
    out = unwritten(1024, dtype)
    high_product[(1,)](a, b, out)
    assert_same(out, elementwise(lambda x, y: x * y >> 8 * dtype.itemsize, a, b))


@tc.jit
def comparisons(a_ptr, b_ptr, out_ptr, picked_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    store_rows(out_ptr, (a == b, a != b, a < b, a <= b, a > b, a >= b))
    store_rows(picked_ptr, (tl.where(a < b, a, b),))


@cases("dtype", [BOOL, *INTEGERS, *FLOATS, *FP8])
def test_comparisons_and_where(dtype):
    a, b = edge_pairs(dtype)
    out, picked = unwritten((6, 1024), BOOL), unwritten(1024, dtype)
    comparisons[(1,)](a, b, out, picked)
    assert_rows(
        out, {"==": a == b, "!=": a != b, "<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}
    )
    assert_same(picked, np.where(a < b, a, b))


@tc.jit
def logic(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    numbers = (a + b, a * b, a - b, tl.minimum(a, b), tl.maximum(a, b))
    store_rows(out_ptr, (a & b, a | b, a ^ b, ~a, a and b, a or b, not a, *numbers))


def test_bools():
    a, b = edge_pairs(BOOL)
    out = unwritten((12, 1024), BOOL)
    logic[(1,)](a, b, out)
    assert_same(out, [a & b, a | b, a ^ b, ~a, a & b, a | b, ~a, a ^ b, a & b, a ^ b, a & b, a | b])


@tc.jit
def float_operators(a_ptr, b_ptr, out_ptr, extremes_ptr, ratios_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    store_rows(out_ptr, (a + b, a - b, a * b, -a, tl.abs(a), a * 0.5, a + 0.0))
    ALL: tl.constexpr = tl.PropagateNan.ALL
    numbers = (tl.minimum(a, b), tl.maximum(a, b))
    store_rows(extremes_ptr, (*numbers, tl.minimum(a, b, ALL), tl.maximum(a, b, ALL)))
    store_rows(ratios_ptr, (a / b, a % b))


@cases("dtype", FLOATS)
def test_float_operators(dtype):
    a, b = edge_pairs(dtype)
    out = unwritten((7, 1024), dtype)
    extremes = unwritten((4, 1024), dtype)
    ratios = unwritten((2, 1024), F64 if dtype == F64 else F32)
    float_operators[(1,)](a, b, out, extremes, ratios)
    zero, half = dtype.type(0), dtype.type(0.5)
    exact = {"+": a + b, "-": a - b, "*": a * b, "negate": -a, "abs": np.abs(a)}
    assert_rows(out, exact | {"halve": a * half, "plus zero": a + zero})

    a, b = a.astype(ratios.dtype), b.astype(ratios.dtype)
    # NumPy does not order the two zeros.
    least = np.where(a == b, np.where(np.signbit(a), a, b), np.fmin(a, b))
    most = np.where(a == b, np.where(np.signbit(a), b, a), np.fmax(a, b))
    poison = np.where(np.isnan(a) | np.isnan(b), np.nan, 1)
    ordered = {"minimum": least, "maximum": most}
    assert_rows(extremes, ordered | {"min or NaN": least * poison, "max or NaN": most * poison})

    info, ulps = np.finfo(ratios.dtype), 0 if dtype == F64 else 2
    # Infinity is the value after the largest, so a quotient near there may be an ulp off across it.
    got, quotients = ratios[0].astype(F64), (a / b).astype(F64)
    if ulps:
        borderline = np.abs(np.abs(a.astype(F64) / b) / 2.0**info.maxexp - 1) <= ulps * info.eps
        for values in (got, quotients):
            values[borderline] = values[borderline].clip(-(2.0**info.maxexp), 2.0**info.maxexp)
    assert_close(got, quotients, ulps * info.eps, ulps * info.smallest_subnormal)
    assert_same(ratios[1], np.fmod(a, b), "%")


@tc.jit
def fp8_operators(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    store_rows(out_ptr, (a + b, a - b, a * b, tl.fma(a, b, a), -a, tl.abs(a)))


@cases("dtype", FP8)
def test_fp8_operators_round_once_and_saturate(dtype):
    a, b = edge_pairs(dtype)
    out = unwritten((6, 1024), dtype)
    fp8_operators[(1,)](a, b, out)
    a, b, most = a.astype(F64), b.astype(F64), float(ml_dtypes.finfo(dtype).max)
    exact = {"+": a + b, "-": a - b, "*": a * b, "fma": a * b + a}
    saturated = {name: values.clip(-most, most) for name, values in exact.items()}
    assert_rows(out, saturated | {"negate": -a, "abs": np.abs(a)})


@tc.jit
def exact_functions(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    store_rows(out_ptr, (tl.div_rn(a, b), tl.sqrt_rn(a), tl.floor(a), tl.ceil(a)))


def test_exactly_rounded_functions():
    for a, b in (edge_pairs(F32), random_values((2, 1024), F32) * 10):
        out = unwritten((4, 1024), F32)
        exact_functions[(1,)](a, b, out)
        assert_rows(out, {"/": a / b, "sqrt": np.sqrt(a), "floor": np.floor(a), "ceil": np.ceil(a)})


@tc.jit
def fused(a_ptr, b_ptr, c_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    c = tl.load(c_ptr + tl.arange(0, 1024))
    tl.store(out_ptr + tl.arange(0, 1024), tl.fma(a, b, c))
    tl.store(out_ptr + 1024 + tl.arange(0, 1024), a * b + c)
    tl.store(out_ptr + 2048 + tl.arange(0, 1024), tl.clamp(a, -0.5, 1.0))


@cases("dtype", FLOATS)
def test_fma_rounds_once_and_fusion_can_be_turned_off(dtype):
    a, b = random_values((2, 1024), dtype)
    c = -(a * b)
    out = unwritten((3, 1024), dtype)
    fused[(1,)](a, b, c, out, enable_fp_fusion=False)
    triples = zip(*(map(Fraction, x.astype(F64)) for x in (a, b, c)), strict=True)
    residue = [float(x * y + z) for x, y, z in triples]
    clamped = np.clip(a.astype(F64), -0.5, 1)
    assert_rows(out, {"fma": residue, "apart": np.zeros(1024), "clamp": clamped})


@cases("dtype", FLOATS)
def test_fma_and_clamp_of_edge_values(dtype):
    a, b = edge_pairs(dtype)
    # With these addends a result is infinite, NaN or the product, so float64 rounds it once.
    for addend in (-0.0, 0.0, np.inf, np.nan):
        out = unwritten((3, 1024), dtype)
        fused[(1,)](a, b, np.full(1024, addend, dtype), out, enable_fp_fusion=False)
        x, y = a.astype(F64), b.astype(F64)
        exact = np.isfinite(x) & np.isfinite(y) & (x != 0) & (y != 0)
        once = np.where(exact, x * y if addend == 0 else addend, x * y + addend)
        apart, clamped = a * b + dtype.type(addend), np.fmin(np.fmax(x, -0.5), 1)
        assert_rows(out, {"fma": once, "apart": apart, "clamp": clamped})


def each(function):
    return np.vectorize(function, otypes=[F64])


MATH = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "erf": each(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "floor": np.floor,
    "ceil": np.ceil,
}


@tc.jit
def mathematics(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 128))
    powers = (tl.exp(x), tl.exp2(x), tl.log(x), tl.log2(x), tl.sqrt(x), tl.rsqrt(x))
    others = (tl.sin(x), tl.cos(x), tl.erf(x), tl.sigmoid(x), tl.floor(x), tl.ceil(x))
    store_rows(out_ptr, powers + others)


@cases("dtype", [F32, F64])
def test_mathematical_functions(dtype):
    info = np.finfo(dtype)
    x = np.concatenate([edge_values(dtype), random_values(96, dtype) * 3])
    if dtype == F32:
        # The approximate instructions may read a subnormal as zero.
        x[np.abs(x) < info.smallest_normal] *= 0
    out = unwritten((len(MATH), 128), dtype)
    mathematics[(1,)](x, out)
    for row, (name, function) in zip(out, MATH.items(), strict=True):
        # `exp` rounds its argument's product with log2(e), which costs about |x| / 2 ulp.
        ulps = 12 if name in ("exp", "sigmoid") else 4
        expected = function(x.astype(F64)).astype(dtype)
        assert_close(row, expected, ulps * info.eps, info.smallest_normal, name)


@tc.jit
def library_functions(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr, 128)
    single = (libdevice.tanh(a), libdevice.atan(a), libdevice.expm1(a), libdevice.log1p(a * a))
    rounded = (libdevice.rint(a), libdevice.round(a), libdevice.trunc(a))
    double = (libdevice.pow(tl.abs(a), b), libdevice.atan2(a, b), libdevice.copysign(a, b))
    store_rows(out_ptr, single + rounded + double)


@cases("dtype", [F32, F64])
def test_libdevice(dtype):
    a, b = random_values((2, 128), dtype) * 2
    a[:4] = [0.5, 1.5, -2.5, 0]
    out = unwritten((10, 128), dtype)
    library_functions[(1,)](a, b, out)
    a, b = a.astype(F64), b.astype(F64)
    single = [np.tanh(a), np.arctan(a), np.expm1(a), np.log1p(a * a)]
    rounded = [np.rint(a), np.trunc(a + np.copysign(0.5, a)), np.trunc(a)]
    double = [np.abs(a) ** b, np.arctan2(a, b), np.copysign(a, b)]
    assert_close(out, single + rounded + double, 8 * np.finfo(dtype).eps)


@tc.jit
def fast_functions(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr, 128)
    powers = (libdevice.fast_expf(b), libdevice.fast_exp10f(b), libdevice.fast_powf(a, b))
    logarithms = (libdevice.fast_logf(a), libdevice.fast_log2f(a), libdevice.fast_log10f(a))
    store_rows(out_ptr, (*powers, *logarithms, libdevice.fast_dividef(b, a)))


def test_libdevices_fast_functions():
    a, b = np.geomspace(2, 1e6, 128, dtype=F32), np.linspace(-3, 3, 128, dtype=F32)
    out = unwritten((7, 128), F32)
    fast_functions[(1,)](a, b, out)
    a, b = a.astype(F64), b.astype(F64)
    assert_close(out, [np.exp(b), 10**b, a**b, np.log(a), np.log2(a), np.log10(a), b / a], 2e-5)


@tc.jit
def mixed(a_ptr, b_ptr, out_ptr):
    a, b = load_pair(a_ptr, b_ptr)
    store_rows(out_ptr, (a + b, b - a, a * b))


@cases(
    ["left", "right", "common"],
    [
        (BOOL, I8, I8), (I8, I16, I16), (I8, U8, U8), (U8, I16, I16), (I16, U32, U32),
        (U16, I64, I64), (I32, U32, U32), (U32, I64, I64), (I32, U64, U64), (I16, F16, F16),
        (I32, BF16, F32), (U64, F32, F32), (I64, F64, F64), (BF16, F16, F16), (F16, F32, F32),
        (BF16, F64, F64), (E4M3, E5M2, F16),
    ],
)  # fmt: skip
def test_operands_are_promoted_first(left, right, common):
    a, b = edge_pairs(left, right)
    out = unwritten((3, 1024), common)
    mixed[(1,)](a, b, out)
    a, b = (x.astype(F32 if x.dtype.kind == "V" else x.dtype).astype(common) for x in (a, b))
    assert_rows(out, {"+": a + b, "-": b - a, "*": a * b})


@tc.jit
def with_constants(half_ptr, byte_ptr, halves_ptr, singles_ptr, bytes_ptr):
    half, byte = load_pair(half_ptr, byte_ptr, 32)
    variable = 0.1
    store_rows(halves_ptr, (half * 0.1, tl.where(byte > 0, half, 0.1)))
    store_rows(singles_ptr, (half * variable, tl.maximum(half, variable), byte * 0.1, byte / 4))
    store_rows(bytes_ptr, (byte * 100,))


def test_a_constant_adopts_the_tiles_type_but_a_variable_does_not():
    half, byte = random_values(32, F16), small_values(32, I8)
    halves, singles, wrapped = unwritten((2, 32), F16), unwritten((4, 32), F32), unwritten(32, I8)
    with_constants[(1,)](half, byte, halves, singles, wrapped)
    tenth = np.float32(0.1)
    assert_same(halves, [half * np.float16(0.1), np.where(byte > 0, half, np.float16(0.1))])
    assert_same(singles, [half * tenth, np.maximum(half, tenth), byte * tenth, byte / 4])
    assert_same(wrapped, byte * 100)


@tc.jit
def scalar_arguments(out_ptr, a, b):
    results = (a + b, a * b, a // b, a % b, a >> 2, min(a, b), max(a, b), tl.cdiv(abs(a), abs(b)))
    store_rows(out_ptr, results)


def test_scalars_compute_alike_whatever_they_are_specialised_on():
    for a, b in [(1, 1), (-37, 16), (48, -5), (0, 1), (2**30 + 7, 2**29), (-(2**30), 3)]:
        out = unwritten(8, I32)
        scalar_arguments[(1,)](out, a, b)
        whole = quotient(a, b)
        results = [a + b, a * b, whole, a - whole * b, a >> 2, min(a, b), max(a, b)]
        assert_same(out, [*results, -(-abs(a) // abs(b))], f"{a}, {b}")
