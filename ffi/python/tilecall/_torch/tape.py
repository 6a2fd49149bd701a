"""What host code did, as plain data."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import _native


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Constant:
    """Elements that are known while tracing. A single one stands for any number of its like."""

    dtype: np.dtype[Any]
    data: bytes

    @property
    def is_zero(self) -> bool:
        return self.data == bytes(self.dtype.itemsize)


@dataclasses.dataclass(frozen=True, eq=False)
class Earlier:
    """Elements that an earlier run of the host code computed, and kept."""

    steps: "Tape"
    """A tape that has no inputs, and returns the elements."""


@dataclasses.dataclass(frozen=True)
class Storage:
    number: int
    initial: Constant | Earlier | None = None
    """Without it, the storage starts uninitialised."""


@dataclasses.dataclass(frozen=True)
class View:
    """A tensor. Its strides and offset count elements of its own dtype."""

    storage: Storage
    storage_bytes: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage_size(self) -> int:
        return -(-self.storage_bytes // self.dtype.itemsize)


@dataclasses.dataclass(frozen=True)
class Fill:
    result: View
    value: Constant


@dataclasses.dataclass(frozen=True)
class Operation:
    """One of `operators`, with a view in place of each tensor."""

    name: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    results: tuple[View | None, ...]
    computed_as: np.dtype[Any] | None
    """What the operands are converted to, if the operator is elementwise."""


class Pointer(NamedTuple):
    """What a kernel is given of a tensor."""

    view: View
    is_number: bool
    """Whether the kernel gets the view's one element, rather than its address."""


@dataclasses.dataclass(frozen=True)
class Variant:
    """One configuration's launch, whose operands are positions among `Launch.pointers`."""

    label: str
    key: bytes
    prepared: _native.Prepared = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Launch:
    name: str
    pointers: tuple[Pointer, ...]
    written: frozenset[int]
    """Positions among the pointers."""
    reset: frozenset[int]
    """The positions of the pointers that the tuner's `reset_to_zero` names."""
    variants: tuple[Variant, ...]
    tuning_key: str | None


@dataclasses.dataclass(frozen=True)
class Decision:
    """Host code tested a traced value. `paths` turns this into a check or a branch."""

    condition: View
    place: str


@dataclasses.dataclass(frozen=True)
class Check:
    """The host code raises unless the condition has this value."""

    condition: View
    wanted: bool
    message: str


@dataclasses.dataclass(frozen=True)
class Branch:
    """The last step of a tape that goes on in one of two ways."""

    condition: View
    if_true: "Tape"
    if_false: "Tape"


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Where the function returns. Any later steps are its backward pass."""

    views: tuple[View, ...]
    cotangents: tuple[View | None, ...]
    """Where the backward pass expects each output's."""
    structure: Any
    others: tuple[tuple[int, Any], ...]
    """The leaves that are not tensors, each after its position."""


@dataclasses.dataclass(frozen=True)
class Gradients:
    views: tuple[View | None, ...]
    """One for each traced input."""


Step = Fill | Operation | Launch | Decision | Check | Branch | Outputs | Gradients
Tape = tuple[Step, ...]


def walk(tape: Tape) -> Iterator[Step]:
    """The steps of every path."""
    for step in tape:
        yield step
        if isinstance(step, Branch):
            yield from walk(step.if_true + step.if_false)


def storages(tape: Tape) -> set[int]:
    """The numbers of those that some step names."""
    leaves = jax.tree.leaves([list(vars(step).values()) for step in walk(tape)])
    return {leaf.storage.number for leaf in leaves if isinstance(leaf, View)}


def written(step: Step) -> set[int]:
    """The numbers of the storages that a step writes to."""
    match step:
        case Fill(result):
            return {result.storage.number}
        case Operation(results=results):
            return {view.storage.number for view in results if view}
        case Launch(pointers=pointers, written=positions):
            return {pointers[position].view.storage.number for position in positions}
    return set()
