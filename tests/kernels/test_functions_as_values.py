"""Functions as arguments, closures, locals and tuple items: eagerly and under `jax.jit`."""

import jax
import numpy as np
import pytest
from support import F32, assert_same, small_values, unwritten

import tilecall as tc
import tilecall.language as tl

X, Y = small_values(64, F32, 1), small_values(64, F32, 2)


@tc.jit
def add(a, b):
    return a + b


@tc.jit
def subtract(a, b):
    return a - b


@tc.jit
def apply(x_ptr, y_ptr, out_ptr, op: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(out_ptr + at, op(tl.load(x_ptr + at), tl.load(y_ptr + at)))


def make_kernel(op):
    @tc.jit
    def captured(x_ptr, y_ptr, out_ptr):
        apply(x_ptr, y_ptr, out_ptr, op)

    return captured


@tc.jit
def by_name(x_ptr, y_ptr, out_ptr, name: tl.constexpr):
    if name == "add":
        FN: tl.constexpr = add
    elif name == "subtract":
        FN: tl.constexpr = subtract
    else:
        tl.static_assert(False, f"Invalid {name=}")
    apply(x_ptr, y_ptr, out_ptr, FN)


@tc.jit
def in_turn(x_ptr, y_ptr, out_ptr, ops: tl.constexpr):
    apply(x_ptr, y_ptr, out_ptr, lambda a, b: ops[1](ops[0](a, b), ops[2](a, b)))


CASES = {
    "argument": (apply, {"op": subtract}, X - Y),
    "builtin": (apply, {"op": tl.maximum}, np.maximum(X, Y)),
    "lambda": (apply, {"op": lambda a, b: add(a, b) + 2 * b}, X + 3 * Y),
    "closure": (make_kernel(add), {}, X + Y),
    "other closure": (make_kernel(subtract), {}, X - Y),
    "name": (by_name, {"name": "subtract"}, X - Y),
    "tuple": (in_turn, {"ops": (add, subtract, tl.minimum)}, X + Y - np.minimum(X, Y)),
}


@pytest.mark.parametrize("case", CASES)
def test_function_values(case):
    kernel, constants, expected = CASES[case]
    out = unwritten(64, F32)
    kernel[(1,)](X, Y, out, **constants)
    assert_same(out, expected)
    call = jax.jit(lambda x, y: tc.call(x, y, kernel=kernel, grid=1, out_shape=x, **constants))
    assert_same(np.asarray(call(X, Y)), expected)


@tc.jit
def misspelled(a, b):
    return subtrakt(a, b)  # noqa: F821


def test_a_wrong_name_is_explained():
    with pytest.raises(tc.CompilationError, match="Invalid name='divide'"):
        by_name[(1,)](X, Y, unwritten(64, F32), "divide")
    with pytest.raises(tc.CompilationError, match="did you mean `subtract`"):
        apply[(1,)](X, Y, unwritten(64, F32), misspelled)
