"""libdevice's arithmetic that rounds up, down or toward zero, against exact fractions."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from support import F32, F64, assert_same, cases, random_values, unwritten

import tilecall as tc
import tilecall.language as tl

OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


@tc.jit
def each_way(a_ptr, b_ptr, out_ptr, NAME: tl.constexpr):
    at = tl.arange(0, 128)
    a, b = tl.load(a_ptr + at), tl.load(b_ptr + at)
    for way in ("_rd", "_ru", "_rz"):
        function = getattr(tl.extra.libdevice, NAME + way)
        tl.store(out_ptr + at, function(tl.abs(a)) if NAME == "sqrt" else function(a, b))
        out_ptr += 128


def neighbours(guess, excess):
    """The floats at and below, and at and above, where an increasing function crosses zero."""
    low = high = guess
    if np.isinf(guess):
        return sorted([guess, np.nextafter(guess, 0)])
    if excess(Fraction(float(guess))) > 0:
        low = np.nextafter(guess, -np.inf)
    if excess(Fraction(float(guess))) < 0:
        high = np.nextafter(guess, np.inf)
    return [low, high]


@pytest.mark.parametrize("backend", ["interpret", "cpu"], indirect=True)
@cases(["name", "dtype"], [(name, dtype) for name in [*OPERATIONS, "sqrt"] for dtype in (F32, F64)])
@np.errstate(all="ignore")
def test_arithmetic(name, dtype):
    a, b = random_values((2, 128), dtype)
    info = np.finfo(dtype)
    a[:6] = 6, info.max, info.max, 7 * info.smallest_subnormal, -info.smallest_normal, 1
    b[:6] = 3, info.max / 4, -0.3, 0.3, 3e5, info.smallest_subnormal
    out = unwritten((3, 128), dtype)
    each_way[1](a, b, out, name)

    def bounds(x, y):
        p, q = Fraction(float(x)), Fraction(float(y))
        if name == "sqrt":
            return neighbours(np.sqrt(abs(x)), lambda root: root * root - abs(p))
        return neighbours(OPERATIONS[name](x, y), lambda value: value - OPERATIONS[name](p, q))

    low, high = np.array(list(map(bounds, a, b))).T
    assert_same(out, [low, high, np.where(abs(low) < abs(high), low, high)])
