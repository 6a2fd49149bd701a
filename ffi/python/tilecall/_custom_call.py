"""What the JAX primitive knows of a call: plain data, so that equal calls share JAX's caches."""

import dataclasses
import functools
from typing import Any, NamedTuple

from . import _native


class Result(NamedTuple):
    """The type of one example's result."""

    shape: tuple[int, ...]
    dtype: Any
    varying: frozenset[Any]
    """The axes of a `shard_map` that the caller's type varies along."""


@dataclasses.dataclass(frozen=True, repr=False)
class CustomCall:
    name: str
    target: str
    description: bytes = dataclasses.field(compare=False)
    digest: str
    results: tuple[Result, ...]
    aliases: tuple[tuple[int, int], ...]
    """Pairs of an operand and a result."""
    has_side_effect: bool
    cost: tuple[tuple[str, int], ...]
    """The estimate for one example."""
    batch: tuple[tuple[int, ...], ...] = ()
    """For each batch axis, outermost first, the operands that differ along it.

    The results begin with every axis. So does an operand that differs along any, with a length of 1
    where it does not differ.
    """

    def __repr__(self) -> str:
        return f"{self.name}#{self.digest[:12]}"

    @property
    def batched_operands(self) -> frozenset[int]:
        return frozenset().union(*self.batch)


@functools.lru_cache(256)
def batched(call: CustomCall, operands: frozenset[int]) -> CustomCall:
    """The call with a new first axis for the results and these operands, aliased ones included."""
    axis = tuple(sorted(operands))
    target, description, digest = _native.batch(call.description, axis)
    return dataclasses.replace(
        call, target=target, description=description, digest=digest, batch=(axis, *call.batch)
    )
