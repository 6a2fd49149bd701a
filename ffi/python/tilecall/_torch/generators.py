"""Finds host code that draws from Python's or NumPy's generator, as some does for dropout's seed.

What it drew would be a constant of the program, and so the same at every step.
"""

import pickle
import random
from collections.abc import Sequence

import numpy as np

from .errors import Untraceable
from .paths import Attempt, are_alike
from .tape import Step


def refusing_draws(attempt: Attempt, name: str) -> Attempt:
    def checked(choices: Sequence[bool]) -> tuple[list[Step], Exception | None]:
        before = _states()
        steps, error = attempt(choices)
        if error or _states() == before:
            return steps, error
        # Another thread or an import may have drawn. Then further runs leave equal tapes.
        steps, error = attempt(choices)
        if not (error or are_alike(steps, attempt(choices)[0])):
            raise Untraceable(
                f"`{name}` draws from the generator of `random` or of `numpy.random`, and JAX's "
                "program would repeat that draw; draw with `jax.random`, and pass the numbers or "
                "the seed"
            )
        return steps, error

    return checked


def _states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))
