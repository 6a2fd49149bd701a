"""`triton.knobs`: Triton's settings, which follow its environment variables until assigned to."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from .. import _native


class Setting:
    """A flag if its default is `False`, and otherwise a string. An assigned value hides it."""

    def __init__(self, variable: str, default: Any = False) -> None:
        self._variable, self._default = variable, default

    def __get__(self, group: object, owner: type) -> Any:
        text = _native.getenv(self._variable)
        if not text:
            return self._default
        return text.lower() in ("1", "true", "on", "yes", "y") if self._default is False else text


class Group:
    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes the assignments that are made inside."""
        before = dict(vars(self))
        try:
            yield
        finally:
            self.__dict__ = before


class Autotuning(Group):
    cache = Setting("TRITON_CACHE_AUTOTUNING")
    print = Setting("TRITON_PRINT_AUTOTUNING")


class Cache(Group):
    dir = Setting("TRITON_CACHE_DIR", os.path.expanduser("~/.triton/cache"))


class Language(Group):
    fp32_default = Setting("TRITON_F32_DEFAULT", None)


class Runtime(Group):
    debug = Setting("TRITON_DEBUG")
    interpret = Setting("TRITON_INTERPRET")


autotuning, cache, language, runtime = Autotuning(), Cache(), Language(), Runtime()
