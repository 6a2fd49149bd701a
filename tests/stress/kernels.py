"""The kernel that most scenarios run, and what NumPy says that it computes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal
from routes import Route, Step

import tilecall as tc
import tilecall.language as tl

START = np.arange(1000, dtype=np.int32)


@tc.jit
def mix(x_ptr, n, SALT: tl.constexpr, BLOCK: tl.constexpr):
    """Any launch that is lost, repeated, out of order or of the wrong code changes the result."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, tl.load(x_ptr + at, at < n) * 3 + SALT, at < n)


def tuned(kernel: Any, blocks: Iterable[int] = (64, 256)) -> Any:
    return tc.autotune([tc.Config({"BLOCK": block}) for block in blocks], key=["n"])(kernel)


def plain_step(salt: int, kernel: Any = mix) -> Step:
    return Step(kernel, {"SALT": salt, "BLOCK": 128})


def tuned_step(salt: int) -> Step:
    return Step(tuned(mix), {"SALT": salt})


def expected(steps: Iterable[Step], start: np.ndarray = START) -> np.ndarray:
    x = start
    for step in steps:
        x = x * 3 + step.meta["SALT"]
    return x


def check(route: Route, steps: Sequence[Step], start: np.ndarray = START) -> None:
    result = route.chain(steps, start)(route.put(start))
    assert_array_equal(route.get(result), expected(steps, start))
