"""Answers host code's calls of the builtins that a stand-in cannot answer for itself.

`int`, `float` and `len` insist on a real number, and `type` asks nobody. So a trace function
watches the library's frames, and just as one loads such a builtin to call it, a global of that name
covers it. Replacing the builtin itself would change its other uses: `type(n) is int` needs the real
`int`, and so does a kernel that is compiled meanwhile. `x.__class__` is answered likewise, and
`n is True`, which nothing can answer, is refused.
"""

import collections
import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor

from .errors import is_host_code
from .recorder import Recorder, unrecorded
from .selections import Selections
from .stand_ins import Address, Number

_NAMES = ("float", "int", "isinstance", "len", "type")


class _Builtins:
    """Each takes the builtin itself, and then its arguments."""

    def __init__(self, recorder: Recorder, selections: Selections) -> None:
        self._recorder, self._selections = recorder, selections

    def _number(self, builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
        value = args[0] if len(args) == 1 and not kwargs else None
        if isinstance(value, torch.Tensor) and not self._recorder.is_known(value):
            value = value.item() if value.numel() == 1 else value
        return value.converted(builtin) if isinstance(value, Number) else builtin(*args, **kwargs)

    def _isinstance(self, builtin: Any, value: Any, classes: Any, /) -> Any:
        if type(value) is not FakeTensor:
            return builtin(value, classes)
        with unrecorded():
            real = torch.empty(0, device="cpu")
            is_parameter = builtin(value, torch.nn.Parameter)
            return builtin(torch.nn.Parameter(real) if is_parameter else real, classes)

    def _len(self, builtin: Any, value: Any, /) -> Any:
        return value.size(0) if value in self._selections else builtin(value)

    def _type(self, builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 3 and isinstance(args[2], dict):  # A new class is its caller's.
            args = (*args[:2], {"__module__": sys._getframe(2).f_globals.get("__name__")} | args[2])
        found = builtin(*args, **kwargs)
        if found is Number or found is Address:
            return args[0].__class__
        return torch.Tensor if found is FakeTensor else found

    _int = _float = _number


class _Cover:
    """Another thread may come upon one, so it also stands for its builtin as a class."""

    def __init__(self, builtin: Any, answer: Callable[..., Any]) -> None:
        self._builtin, self._answer = builtin, answer

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._answer(self._builtin, *args, **kwargs)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._builtin)


class _Question(NamedTuple):
    """What an instruction asks that a stand-in cannot answer."""

    kind: Literal["call", "class", "identity"]
    name: str | None = None
    """The builtin that is called, or the variable that is compared, if it is one."""


def _question(*instructions: dis.Instruction) -> _Question | None:
    """Of the last of three instructions."""
    operand, constant, last = instructions
    if last.opname == "LOAD_GLOBAL" and last.argval in _NAMES and (last.arg or 0) & 1:
        return _Question("call", last.argval)
    if last.opname == "LOAD_ATTR" and last.argval == "__class__":
        return _Question("class")
    if last.opname == "IS_OP" and constant.opname == "LOAD_CONST" and type(constant.argval) is bool:
        is_variable = operand.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
        # One instruction may load two variables.
        names = operand.argval if isinstance(operand.argval, tuple) else [operand.argval]
        return _Question("identity", names[-1] if is_variable else None)
    return None


@functools.lru_cache(4096)
def _questions(code: CodeType) -> dict[int, _Question]:
    """By offset. Python may report an instruction at the offset of a prefix."""
    found: dict[int, _Question] = {}
    offsets, recent = [], collections.deque[dis.Instruction](maxlen=3)
    for each in dis.get_instructions(code):
        offsets.append(each.offset)
        if each.opname != "EXTENDED_ARG":
            recent.extend([each] if recent else [each] * 3)
            found |= dict.fromkeys(offsets, question) if (question := _question(*recent)) else {}
            offsets = []
    return found


def _attribute_of_plain_tensor(tensor: Any, name: str) -> Any:
    return torch.Tensor if name == "__class__" else object.__getattribute__(tensor, name)


def _check_identity(recorder: Recorder, frame: FrameType, name: str | None) -> None:
    """For `is True` and `is False`. A trace function cannot see an operand that has no name."""
    for value in [frame.f_locals.get(name)] if name else recorder.truths.values():
        # `jax.jit` makes an array of an argument that is True.
        tensor = value.tensor if isinstance(value, Number) else value
        if isinstance(tensor, FakeTensor) and tensor.dtype == torch.bool and not tensor.ndim:
            recorder.refuse("`is` cannot compare a traced `bool`; test it by `if` alone")


@contextlib.contextmanager
def answered(recorder: Recorder, selections: Selections) -> Iterator[None]:
    answers, covers = _Builtins(recorder, selections), contextlib.ExitStack()

    def on_step(frame: FrameType, event: str, _: Any) -> Any:
        covers.close()
        match _questions(frame.f_code).get(frame.f_lasti) if event == "opcode" else None:
            case _Question("call", str(name)) if name not in frame.f_globals:
                frame.f_globals[name] = _Cover(frame.f_builtins[name], getattr(answers, f"_{name}"))
                covers.callback(frame.f_globals.pop, name)
            case _Question("class"):
                FakeTensor.__getattribute__ = _attribute_of_plain_tensor
                covers.callback(delattr, FakeTensor, "__getattribute__")
            case _Question("identity", variable):
                _check_identity(recorder, frame, variable)
        return on_step

    def on_call(frame: FrameType, *_: Any) -> Any:
        if not (is_host_code(frame) and _questions(frame.f_code)):
            return None
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = on_step, False, True
        return on_step

    # Python 3.12 reports opcodes only if some frame has asked for them before `settrace`.
    sys._getframe().f_trace_opcodes = True
    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)
        covers.close()
