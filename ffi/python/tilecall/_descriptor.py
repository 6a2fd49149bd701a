"""Tensor descriptors made on the host."""

import copy
import dataclasses
import functools
import operator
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
        """A descriptor of a whole array, by jax-triton's name."""
        return cls(array, array.shape, _strides_of(array), block_shape, *more, **named)

    @classmethod
    def from_tensor(cls, tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> Self:
        """A descriptor of a whole array, by Triton's name."""
        return cls.from_array(tensor, block_shape, padding)


def _strides_of(array: Any) -> Sequence[int]:
    """In elements."""
    if hasattr(array, "stride"):
        return tuple(array.stride())
    if not _is_scattered(array):
        return strides_from_shape(array.shape)
    if any(step % array.itemsize for step in array.strides):
        raise ValueError(f"the strides {array.strides} are not whole elements")
    return tuple(step // array.itemsize for step in array.strides)


def _is_scattered(array: Any) -> bool:
    """Whether it is an array of NumPy's or CuPy's that is not row-major."""
    return not getattr(getattr(array, "flags", None), "c_contiguous", True)


def for_jax(descriptor: Any) -> Any:
    """JAX makes a row-major copy of a NumPy view, which the view's own strides would misread."""
    base = descriptor.base
    if not _is_scattered(base):
        return descriptor
    if [step * base.itemsize for step in descriptor.strides] != list(base.strides):
        return descriptor
    if any(map(operator.gt, descriptor.shape, base.shape)):
        raise ValueError(
            f"a descriptor of shape {list(descriptor.shape)} reaches outside its base, a view of "
            f"shape {list(base.shape)}, and JAX copies only the view"
        )
    dense = copy.copy(descriptor)
    dense.base, dense.strides = base.copy("C"), strides_from_shape(base.shape)
    return dense


@functools.cache
def register_pytree() -> None:
    """Lets a descriptor cross JAX's transformations, with its base as the one leaf."""

    def flatten(it: TensorDescriptor) -> tuple[list[Any], tuple[Any, ...]]:
        it = for_jax(it)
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
