"""Triton's stand-ins for tensors."""

from typing import Any, NamedTuple

from .._arrays.libraries import Slot
from ..language import dtype as number_type

_MAKE_TENSORS = ("clone", "cpu", "new_empty", "to")
"""The methods whose results are reinterpreted in turn."""


class MockTensor(Slot):
    """Stands for an aligned array in `warmup`."""

    def __init__(self, dtype: Any, shape: Any = None) -> None:
        super().__init__(tuple(shape or (1,)), dtype, 0, False)

    @staticmethod
    def wrap_dtype(value: Any) -> Any:
        is_dtype = (type(value).__module__, type(value).__name__) == ("torch", "dtype")
        return MockTensor(value) if is_dtype else value

    def data_ptr(self) -> int:
        return 0

    ptr_range = data_ptr


class TensorWrapper:
    """A PyTorch tensor whose bytes a kernel reads as another dtype."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    def data_ptr(self) -> int:
        address: int = self.base.data_ptr()
        return address

    def __getattr__(self, name: str) -> Any:
        if name in _MAKE_TENSORS:
            method = getattr(self.base, name)
            return lambda *args, **kwargs: TensorWrapper(method(*args, **kwargs), self.dtype)
        if name in ("data", "device", "element_size", "numel", "shape", "stride", "zero_"):
            return getattr(self.base, name)
        raise AttributeError(f"a reinterpreted tensor has no attribute `{name}`")

    def copy_(self, other: "TensorWrapper") -> None:
        self.base.copy_(other.base)


class Address:
    """A pointer that came as an integer."""

    def __init__(self, address: int, dtype: number_type) -> None:
        self.data_ptr, self.dtype = lambda: address, dtype


class Float8E4B15(NamedTuple):
    """A tensor of a dtype that no array has. The front end knows it by the name of its field."""

    float8e4b15: TensorWrapper

    @property
    def dtype(self) -> number_type:
        return number_type("fp8e4b15")

    def __getattr__(self, name: str) -> Any:
        if name in _MAKE_TENSORS:
            method = getattr(self.float8e4b15, name)
            return lambda *args, **kwargs: Float8E4B15(method(*args, **kwargs))
        return getattr(self.float8e4b15, name)


def reinterpret(tensor: Any, dtype: Any) -> Any:
    base = tensor.base if isinstance(tensor, TensorWrapper | Float8E4B15) else tensor
    if not hasattr(base, "data_ptr"):
        raise TypeError(f"`reinterpret` needs a PyTorch tensor, not a `{type(tensor).__name__}`")
    if dtype is number_type("fp8e4b15"):
        return Float8E4B15(TensorWrapper(base, number_type("uint8")))
    return base if dtype == base.dtype else TensorWrapper(base, dtype)
