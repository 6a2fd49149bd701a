"""What the JAX primitive knows of a call: plain data, so that equal calls share JAX's caches."""

import dataclasses
import functools
from typing import Any, NamedTuple

from . import _native


class Declared(NamedTuple):
    """How the caller's type for an output lies on a mesh."""

    varying: frozenset[Any] = frozenset()
    """The axes of a `shard_map` that it varies along."""
    spec: tuple[Any, ...] = ()
    """Its explicit sharding, if it has one."""


class Result(NamedTuple):
    """The type of one example's result."""

    shape: tuple[int, ...]
    dtype: Any
    declared: Declared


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
    written_inputs: tuple[str, ...]
    """The parameters that the kernel stores through, though their operands have no alias."""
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
    return _rewritten(call, _native.batch(call.description, axis), (axis, *call.batch))


@functools.lru_cache(256)
def guarded(call: CustomCall, index: int) -> CustomCall:
    """The call with one more operand, at this index: for each example, whether to run it."""
    batch = tuple((*axis, index) for axis in call.batch)
    return _rewritten(call, _native.guard(call.description), batch)


def _rewritten(
    call: CustomCall, described: tuple[str, bytes, str], batch: tuple[tuple[int, ...], ...]
) -> CustomCall:
    target, description, digest = described
    return dataclasses.replace(
        call, target=target, description=description, digest=digest, batch=batch
    )
