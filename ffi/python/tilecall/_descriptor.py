"""Tensor descriptors made on the host."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from ._sizes import strides_from_shape


@dataclasses.dataclass
class TensorDescriptor:
    """An array that a kernel reads and writes in blocks, as after `tl.make_tensor_descriptor`.

    The fields may be changed between launches, and each launch checks them.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    """In elements. The last is 1, and the others are multiples of 16 bytes."""
    block_shape: Sequence[int]
    padding: str = "zero"
    """What is read outside `shape`: `"zero"` or `"nan"`."""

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


def is_descriptor_class(cls: type) -> bool:
    """Whether a class is this one or Triton's, which has the same fields."""
    modules = (__name__, "triton.tools.tensor_descriptor")
    return any(c.__name__ == "TensorDescriptor" and c.__module__ in modules for c in cls.__mro__)


def is_descriptor(value: object) -> bool:
    return hasattr(value, "block_shape") and is_descriptor_class(type(value))


def with_base(descriptor: Any, base: Any) -> TensorDescriptor:
    shape, strides, block = map(
        list, (descriptor.shape, descriptor.strides, descriptor.block_shape)
    )
    return TensorDescriptor(base, shape, strides, block, descriptor.padding)
