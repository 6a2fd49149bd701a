"""Tells the native module what Python objects are, the first time that it meets each kind."""

import builtins
import enum
import functools
import math
import sys
import types
from typing import Any

from . import _native, language
from ._arrays.libraries import any_stream as any_stream
from ._arrays.libraries import array_dtype as array_dtype
from ._arrays.libraries import axes_of as axes_of
from ._arrays.libraries import element_type as element_type
from ._arrays.libraries import exported_stream as exported_stream
from ._arrays.libraries import is_descriptor_class, library
from ._arrays.libraries import locate as locate
from ._arrays.libraries import owner as owner
from ._arrays.libraries import read_cuda_interface as read_cuda_interface
from ._arrays.libraries import stream_getter as stream_getter
from ._kernels import foreign
from ._kernels.jit import JITFunction
from .language import _aggregate, block_type, constexpr, dtype, pointer_type
from .language._members import Builtin
from .language._types import ir_name

# An enum comes first: its members keep their names and their identity, whatever they derive from.
_FAMILIES: list[tuple[type, str]] = [
    (enum.Enum, "object"),
    (int, "int"),
    (float, "float"),
    (str, "str"),
    (tuple, "tuple"),
    (list, "list"),
    (constexpr, "constexpr"),
    (types.MethodType, "method"),
]


def family(cls: type) -> str:
    """How instances of a class are read."""
    if _is_named_tuple(cls):
        return "named tuple"
    if is_descriptor_class(cls):
        return "descriptor"
    if "constexpr" in foreign.class_names(cls):
        return "constexpr"
    own = (kind for base, kind in _FAMILIES if base in cls.__mro__)
    return next(own, None) or library(cls) or "object"


def _is_named_tuple(cls: object) -> bool:
    """Structures of Python's own, such as `sys.float_info`, count too."""
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "__match_args__")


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
    # Python runs the functions of `math` that the front end lacks.
    return {id(value): path for path, value in _members().items() if value is not math}


def member(path: str) -> Any:
    return _members()[path] if path in _members() else Builtin(path)


def identify(value: Any) -> tuple[str, Any]:
    """What the front end should take an object for, and the detail that it needs."""
    if id(value) in _paths():
        return "member", _paths()[id(value)]
    if isinstance(value, JITFunction):
        return "jit function", None
    path = repr(value) if isinstance(value, Builtin) else foreign.member_path(value)
    if path and _native.is_member(path):
        return "member", path
    if converter := foreign.converter(value):
        return "stands for", converter
    if isinstance(value, dtype):
        element, shape = value.scalar, value.shape if isinstance(value, block_type) else ()
        number = element.element_ty if isinstance(element, pointer_type) else element
        return "type", (ir_name(number), element.is_ptr(), shape)
    if _aggregate.is_class(value):
        return "aggregate class", _describe_aggregate(value)
    if _aggregate.is_class(cls := type(value)):
        return "aggregate", (cls, [getattr(value, name) for name in cls.__annotations__])
    return ("named tuple class" if _is_named_tuple(value) else "object"), None


def _describe_aggregate(cls: Any) -> tuple[Any, ...]:
    """The name, fields, defaults, `__init__`, methods and properties of ours or Triton's."""
    members = {name: it for base in reversed(cls.__mro__) for name, it in vars(base).items()}

    def is_function(member: Any) -> bool:
        return isinstance(member, types.FunctionType | JITFunction) or bool(
            foreign.converter(member)
        )

    written = cls.hash_attrs[0]
    return (
        cls.__name__,
        list(cls.__annotations__.items()),
        getattr(cls, "__aggregate_defaults__", {}),
        written if written.__name__ == "__init__" else None,
        [name for name, member in members.items() if is_function(member)],
        [name for name, member in members.items() if isinstance(member, property)],
    )


def is_instance(value: Any, cls: Any) -> bool | None:
    """None if `cls` is no class. An adopted jit function counts as Triton's own, too."""
    forms = value, getattr(value, "_theirs", value)
    return any(isinstance(form, cls) for form in forms) if isinstance(cls, type) else None


def is_constant(value: Any) -> bool:
    """Whether an object is a constant even for a parameter that is not a `tl.constexpr`."""
    return isinstance(value, enum.Enum) or _is_lambda(value) or identify(value)[0] != "object"


def _is_lambda(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__code__.co_name == "<lambda>"


class _PlainPython(JITFunction):
    _is_plain_python = True


def compilable(value: Any, has_raised: bool, as_plain_python: bool) -> JITFunction | None:
    """What to compile in place of a function that Python could not call, or that raised."""
    if not isinstance(value, types.FunctionType):
        return None
    takes_tiles = as_plain_python or hasattr(value, "_is_constexpr_function")
    is_plain = hasattr(value, "__triton_builtin__") or (takes_tiles and not has_raised)
    if not is_plain and not _is_lambda(value):
        return None
    kind = _PlainPython if is_plain else JITFunction
    if type(vars(value).get("_tilecall")) is not kind:
        vars(value)["_tilecall"] = kind(value)
    jit: JITFunction = vars(value)["_tilecall"]
    return jit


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
