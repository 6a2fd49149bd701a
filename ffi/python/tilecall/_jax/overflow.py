"""Tells whether JAX can compute a symbolic size without wrapping round.

JAX computes sizes in 32 bits unless it has 64-bit types, and checks none. The same steps are taken
here, each with a test, in the integer operations that JAX folds once it knows the shapes.
"""

import ast
import functools
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def is_compound(size: Any) -> bool:
    """Whether the size is symbolic, and more than a variable."""
    return jax.export.is_symbolic_dim(size) and not str(size).isidentifier()


def fits(size: Any) -> jax.Array:
    """Whether every step to a symbolic size is within the range of JAX's sizes."""
    dtype = jax.dtypes.canonicalize_dtype(int)
    zero, one, most = (jnp.asarray(n, dtype) for n in (0, 1, np.iinfo(dtype).max))
    tests = [zero == zero]

    def add(a: Any, b: Any) -> Any:
        tests.append(lax.max(a, zero) <= most - lax.max(b, zero))
        tests.append(lax.min(a, zero) >= zero - most - lax.min(b, zero))
        return a + b

    def multiply(a: Any, b: Any) -> Any:
        tests.append(lax.max(a, zero - a) <= lax.div(most, lax.max(lax.max(b, zero - b), one)))
        return a * b

    def compute(node: ast.expr) -> Any:
        match node:
            case ast.Constant(number):
                return jnp.asarray(number, dtype)
            case ast.Name(name):
                return jnp.asarray(jax.export.symbolic_shape(name[1:], scope=size.scope)[0], dtype)
            case ast.UnaryOp(ast.USub(), operand):
                return zero - compute(operand)
            case ast.BinOp(a, ast.Add(), b):
                return add(compute(a), compute(b))
            case ast.BinOp(a, ast.Sub(), b):
                return add(compute(a), zero - compute(b))
            case ast.BinOp(a, ast.Mult(), b):
                return multiply(compute(a), compute(b))
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))):
                return functools.reduce(multiply, [compute(base)] * power)
            case ast.Call(ast.Name(name), operands) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(compute, operands))
        raise NotImplementedError(f"the symbolic size {size} cannot be checked for overflow")

    # A variable may be named as one of Python's keywords.
    source = re.sub(r"\b(?=[^\W\d])", "_", str(size)).replace("^", "**")
    compute(ast.parse(source, mode="eval").body)
    return functools.reduce(lax.bitwise_and, tests)


_FUNCTIONS: dict[str, Any] = {
    "_floordiv": lambda a, b: divmod(a, b)[0],
    "_mod": lambda a, b: divmod(a, b)[1],
    "_max": lax.max,
    "_min": lax.min,
}
