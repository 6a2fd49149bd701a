"""Tensor descriptors made on the host."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any, Self

from ._sizes import strides_from_shape


@dataclasses.dataclass(init=False)
class TensorDescriptor:
    """An array that a kernel reads and writes in blocks, as after `tl.make_tensor_descriptor`.

    The fields may be changed between launches, and each launch checks them.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    """In elements. The last is 1, and the others are multiples of 16 bytes."""
    block_shape: Sequence[int]
    padding: str
    """What is read outside `shape`: `"zero"` or `"nan"`."""
    round_f32_to_tf32: bool
    """Whether the kernel gets a copy that is rounded to 10 fraction bits. Only under JAX."""

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        *more: Any,
        **named: Any,
    ) -> None:
        """Triton's fifth argument is `padding`. jax-triton has `layout` before that."""
        self.base, self.shape, self.strides, self.block_shape = base, shape, strides, block_shape
        if more and isinstance(more[0], str):
            more = (None, *more)
        self._finish(*more, **named)

    def _finish(
        self, layout: None = None, padding: str = "zero", round_f32_to_tf32: bool = False
    ) -> None:
        if layout is not None:
            raise NotImplementedError("a `layout` is for Gluon, which tilecall does not compile")
        self.padding, self.round_f32_to_tf32 = padding, round_f32_to_tf32

    @classmethod
    def from_array(cls, array: Any, block_shape: Sequence[int], *more: Any, **named: Any) -> Self:
        """A descriptor of a whole row-major array, such as JAX's."""
        return cls(array, array.shape, strides_from_shape(array.shape), block_shape, *more, **named)

    @classmethod
    def from_tensor(cls, tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> Self:
        """A descriptor of a whole array."""
        if hasattr(tensor, "stride"):
            strides = tensor.stride()
        elif getattr(tensor, "strides", None) is None:
            strides = strides_from_shape(tensor.shape)
        elif any(step % tensor.itemsize for step in tensor.strides):
            raise ValueError(f"the strides {tensor.strides} are not whole elements")
        else:
            strides = tuple(step // tensor.itemsize for step in tensor.strides)
        return cls(tensor, tensor.shape, strides, block_shape, padding)


@functools.cache
def register_pytree() -> None:
    """Lets a descriptor cross JAX's transformations, with its base as the one leaf."""

    def flatten(it: TensorDescriptor) -> tuple[list[Any], tuple[Any, ...]]:
        lengths = map(tuple, (it.shape, it.strides, it.block_shape))
        return [it.base], (*lengths, it.padding, it.round_f32_to_tf32)

    sys.modules["jax"].tree_util.register_pytree_node(
        TensorDescriptor, flatten, lambda fields, leaves: TensorDescriptor(*leaves, *fields)
    )


def with_base(descriptor: Any, base: Any) -> TensorDescriptor:
    shape, strides, block = map(
        list, (descriptor.shape, descriptor.strides, descriptor.block_shape)
    )
    return TensorDescriptor(base, shape, strides, block, descriptor.padding)
