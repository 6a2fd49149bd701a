"""Names the operand behind a fault that the compiler or JAX would miss, or report without it."""

from collections.abc import Iterable
from typing import Any

import jax

from . import _native
from ._binding import Binding

_ADVICE = (
    "a traced scalar arrives as a pointer, unless its parameter is annotated with a dtype such as "
    "`tl.int32`"
)


def remark_on_scalars(binding: Binding) -> str:
    """What may explain a failure to compile, if anything."""
    plain = {each.name for each in binding.kernel._jit._parameters if not each.dtype}
    pairs = zip(binding.names, binding.operands, strict=True)
    names = ", ".join(f"`{name}`" for name, slot in pairs if name in plain and not slot.shape)
    return names and f"About {names}: {_ADVICE}."


def refuse_tested_scalars(binding: Binding, launches: Iterable[_native.Prepared]) -> None:
    """A kernel that uses only a scalar's address takes it for a condition, which is always true."""
    for launch in launches:
        for index in _native.tested_operands(launch):
            if not binding.operands[index].shape:
                subject = binding.about(f"argument `{binding.names[index]}`")
                raise TypeError(f"{subject} is tested and never loaded: {_ADVICE}")


def blame(binding: Binding, arrays: list[Any]) -> Exception | None:
    """The error for an array that JAX has refused."""
    first = None
    for name, array in zip(binding.names, arrays, strict=True):
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
            continue
        subject = binding.about(f"argument `{name}`")
        if array.is_deleted():
            return RuntimeError(f"{subject} has been deleted, or donated to an earlier call")
        if array.committed:
            first = first or (name, array.devices())
            if array.devices() != first[1]:
                return ValueError(
                    f"{subject} is on {array.devices()}, and `{first[0]}` is on {first[1]}; move "
                    "one with `jax.device_put`"
                )
    return None
