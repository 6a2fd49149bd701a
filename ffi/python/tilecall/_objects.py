"""Tells the native module what Python objects are, the first time that it meets each kind.

NumPy, PyTorch, CuPy and JAX are looked for only among the modules already imported: nobody can pass
their objects otherwise.
"""

import builtins
import enum
import functools
import math
import sys
import types
from collections.abc import Callable
from typing import Any

from . import _native, language
from ._jit import JITFunction
from ._source import ir_name
from .language import block_type, constexpr, dtype, pointer_type


class Slot:
    """An array of which only the shape and dtype are known: an operand or a result under XLA."""

    __slots__ = ("dtype", "index", "is_result", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: Any, index: int, is_result: bool) -> None:
        self.shape, self.dtype, self.index, self.is_result = shape, dtype, index, is_result

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


_FOREIGN_FAMILIES = [
    ("numpy", "ndarray", "numpy"),
    ("numpy", "generic", "numpy scalar"),
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax"),
    ("jax.core", "Tracer", "jax"),
]
_ARRAY_FAMILIES = ("numpy", "torch", "cupy", "jax", "slot")
# An enum comes first: its members keep their names and their identity, whatever they derive from.
_FAMILIES: list[tuple[type, str]] = [
    (enum.Enum, "object"),
    (int, "int"),
    (float, "float"),
    (str, "str"),
    (tuple, "tuple"),
    (list, "list"),
    (constexpr, "constexpr"),
    (Slot, "slot"),
    (types.MethodType, "method"),
]


def family(cls: type) -> str:
    """How instances of a class are read."""
    if _is_named_tuple(cls):
        return "named tuple"
    foreign = [
        (getattr(sys.modules.get(module), name, None), kind)
        for module, name, kind in _FOREIGN_FAMILIES
    ]
    return next((kind for base, kind in _FAMILIES + foreign if base in cls.__mro__), "object")


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and family(type(value)) in _ARRAY_FAMILIES


def _is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


# From the names of NumPy, ml_dtypes and PyTorch to those of the tile IR.
_ELEMENT_TYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
}


def element_type(array_dtype: Any) -> str:
    if not getattr(array_dtype, "isnative", True):
        raise TypeError(
            "its bytes are swapped; convert it with `x.astype(x.dtype.newbyteorder('='))`"
        )
    name = str(array_dtype).removeprefix("torch.")
    if name not in _ELEMENT_TYPES:
        raise TypeError(f"kernels do not support {name}, only {', '.join(_ELEMENT_TYPES)}")
    return _ELEMENT_TYPES[name]


def stream_getter(library: str) -> Callable[[int], int]:
    """A function from a GPU's ordinal to the library's current `CUstream` there."""
    module = sys.modules[library]
    if library == "cupy":
        return lambda device: int(module.cuda.get_current_stream(device).ptr)
    # The public way builds a Stream object, which takes longer than the rest of a launch.
    raw: Callable[[int], int] | None = getattr(module._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda device: int(module.cuda.current_stream(device).cuda_stream))


@functools.cache
def _members() -> dict[str, Any]:
    """The objects that the front end provides itself, by its paths for them."""
    modules = {
        "tilecall": sys.modules[__package__],
        "tl": language,
        "tl.math": language.math,
        "tl.extra": language.extra,
        "tl.extra.libdevice": language.extra.libdevice,
        "tl.extra.cuda": language.extra.cuda,
        "tl.target_info": language.target_info,
        "tl.PropagateNan": language.PropagateNan,
        "math": math,
        "builtins": builtins,
    }
    members = {
        f"{path}.{name}": getattr(module, name)
        for path, module in modules.items()
        for name in _native.member_names(path)
        if hasattr(module, name)
    }
    return members | modules


@functools.cache
def _paths() -> dict[int, str]:
    return {id(value): path for path, value in _members().items()}


def member(path: str) -> Any:
    return _members()[path]


def identify(value: Any) -> tuple[str, Any]:
    """What the front end should take an object for, and the detail that it needs."""
    if id(value) in _paths():
        return "member", _paths()[id(value)]
    if isinstance(value, JITFunction):
        return "jit function", None
    if isinstance(value, dtype):
        element, shape = value.scalar, value.shape if isinstance(value, block_type) else ()
        number = element.element_ty if isinstance(element, pointer_type) else element
        return "type", (ir_name(number), element.is_ptr(), shape)
    return ("named tuple class" if _is_named_tuple(value) else "object"), None


def is_constant(value: Any) -> bool:
    """Whether an object is a constant even for a parameter that is not a `tl.constexpr`."""
    return isinstance(value, enum.Enum) or identify(value)[0] != "object"


def make_type(name: str, is_pointer: bool, shape: list[int]) -> dtype:
    number = dtype({"i": "int", "u": "uint"}.get(name[0], name[0]) + name[1:])
    element = pointer_type(number) if is_pointer else number
    return block_type(element, shape) if shape else element


def suggest(name: str, known: list[str]) -> str:
    """The end of a message about a misspelled name."""
    import difflib  # Slow to import, and only errors need it.

    lowered = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    return f"; did you mean `{lowered[close[0]]}`?" if close else ""
