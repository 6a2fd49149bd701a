"""What host code gets in place of a tensor's value or address, which do not exist yet."""

import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .recorder import Recorder

_BUFFER_ALIGNMENT = 256
"""What a buffer's address seems a multiple of. Each launch checks the real one for itself."""
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_BITWISE = (operator.and_, operator.or_, operator.xor)


class Number:
    """The result of `.item()`. It computes as Python's numbers do, and kernels get its value."""

    def __init__(self, recorder: Recorder, tensor: Any) -> None:
        self._recorder = recorder
        self.tensor = tensor.detach().reshape(()).clone()
        if tensor.dtype == torch.bool:
            recorder.truths[id(self)] = self

    @property
    def example(self) -> bool | int | float:
        """A Python number of the same type."""
        if self.tensor.dtype == torch.bool:
            return True
        return 1.0 if self.tensor.is_floating_point() else 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Host code may ask `isinstance(n, int)`."""
        return type(self.example)

    def for_kernel(self) -> Any:
        """Typed as a launch types Python's numbers, but by dtype rather than by value."""
        dtype = self.tensor.dtype
        if dtype.is_floating_point:
            return self.tensor.to(torch.float32)
        is_narrow = dtype != torch.bool and dtype.itemsize < 4
        return self.tensor.to(torch.int32) if is_narrow else self.tensor

    def _wide(self, is_float: bool) -> Any:
        is_float |= self.tensor.is_floating_point()
        return self.tensor.to(torch.float64 if is_float else torch.int64)

    def _apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        if not all(isinstance(each, Number | numbers.Real) for each in operands):
            return NotImplemented
        is_float = function is operator.truediv or any(isinstance(it, float) for it in operands)
        if function is operator.pow and not is_float:
            is_float = bool(operands[1] < 0)
        values = [it._wide(is_float) if isinstance(it, Number) else it for it in operands]
        if function in _DIVISIONS:
            if isinstance(operands[1], Number):
                self._recorder.require(values[1] != 0, "ZeroDivisionError: division by zero")
            elif not operands[1]:
                raise ZeroDivisionError("division by zero")
        result = function(*values)
        is_logic = function in _BITWISE and all(isinstance(it, bool) for it in operands)
        return Number(self._recorder, result.bool() if is_logic else result)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def converted(self, kind: type) -> "Number":
        """What `int` or `float` makes of it."""
        if self.__class__ is kind:
            return self
        dtype = torch.float64 if kind is float else torch.int64
        return Number(self._recorder, self.tensor.to(dtype))

    def _whole(self, rounding: Callable[[Any], Any]) -> "Number":
        return Number(self._recorder, rounding(self._wide(False))).converted(int)

    def __round__(self, digits: int | None = None) -> "Number":
        return self._whole(torch.round) if digits is None else self._refuse()

    def __floor__(self) -> "Number":
        return self._whole(torch.floor)

    def __ceil__(self) -> "Number":
        return self._whole(torch.ceil)

    def __trunc__(self) -> "Number":
        return self._whole(torch.trunc)

    def _refuse(self, *_: object) -> NoReturn:
        self._recorder.refuse_value("using a traced number as a size, or in a function of C,")

    __index__ = __int__ = __float__ = bit_length = _refuse

    def __hash__(self) -> int:
        self._recorder.refuse_value("looking up the result of `.item()` in a dictionary or a set")

    def __format__(self, spec: str = "") -> str:
        return self._recorder.text()

    __repr__ = __format__

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        """Having this lets PyTorch's functions take a number. `methods` gets the call first."""
        return NotImplemented


def _define_arithmetic() -> None:
    def method(function: Callable[..., Any], order: int) -> Callable[..., Any]:
        return lambda *operands: operands[0]._apply(function, *operands[::order])

    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
        setattr(Number, f"__{name}__", method(getattr(operator, f"__{name}__"), 1))
        setattr(Number, f"__r{name}__", method(getattr(operator, f"__{name}__"), -1))
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
        setattr(Number, f"__{name}__", method(getattr(operator, name), 1))


_define_arithmetic()


class Address:
    """The result of `.data_ptr()`. It can be moved, compared, and tested for alignment."""

    def __init__(self, recorder: Recorder, tensor: Any, distance: int = 0) -> None:
        """`distance` is from the tensor's first element, in bytes."""
        self._recorder, self.tensor, self.distance = recorder, tensor, distance
        with torch._C.DisableTorchFunction():
            self._storage: int = tensor.untyped_storage()._cdata
            self._offset: int = tensor.storage_offset() * tensor.itemsize + distance

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __format__(self, spec: str = "") -> str:
        return self._recorder.text()

    __repr__ = __format__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and (self._storage, self._offset) == (
            other._storage,
            other._offset,
        )

    def __hash__(self) -> int:
        return hash((self._storage, self._offset))

    def __add__(self, distance: int) -> "Address":
        if type(distance) is not int:
            self.refuse()
        return Address(self._recorder, self.tensor, self.distance + distance)

    __radd__ = __add__

    def __mod__(self, alignment: int) -> int:
        return self.refuse() if _BUFFER_ALIGNMENT % alignment else self._offset % alignment

    def __and__(self, mask: int) -> int:
        return self._offset & mask if 0 <= mask < _BUFFER_ALIGNMENT else self.refuse()

    def refuse(self, *_: object) -> NoReturn:
        self._recorder.refuse(
            "a tensor has no address while JAX traces; give the kernel the tensor itself, or a "
            "tuple of tensors in place of a table of pointers"
        )

    __index__ = __int__ = __sub__ = __rsub__ = __floordiv__ = refuse
    __lt__ = __le__ = __gt__ = __ge__ = refuse
