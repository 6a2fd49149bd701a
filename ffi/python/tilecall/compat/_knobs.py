"""`triton.knobs`: Triton's settings, which follow its environment variables until assigned to."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from .. import _native


class Setting:
    """A flag if its default is one, and otherwise a string. An assigned value hides it."""

    def __init__(self, variable: str, default: Any = False) -> None:
        self._variable, self._default = variable, default

    def __get__(self, group: object, owner: type) -> Any:
        text = _native.getenv(self._variable)
        if not text:
            return self._default
        is_flag = isinstance(self._default, bool)
        return text.lower() in ("1", "true", "on", "yes", "y") if is_flag else text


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


class Compilation(Group):
    allow_non_constexpr_globals = Setting("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS")
    always_compile = Setting("TRITON_ALWAYS_COMPILE")
    disable_line_info = Setting("TRITON_DISABLE_LINE_INFO")
    front_end_debugging = Setting("TRITON_FRONT_END_DEBUGGING")


class Nvidia(Group):
    libdevice_path = Setting("TRITON_LIBDEVICE_PATH", None)


class Language(Group):
    default_fp_fusion = Setting("TRITON_DEFAULT_FP_FUSION", True)
    fp32_default = Setting("TRITON_F32_DEFAULT", None)


class Runtime(Group):
    debug = Setting("TRITON_DEBUG")
    interpret = Setting("TRITON_INTERPRET")
    # Libraries ask whether a profiler has set these. They are never called.
    launch_enter_hook = launch_exit_hook = jit_cache_hook = jit_post_compile_hook = None


autotuning, cache, language, runtime = Autotuning(), Cache(), Language(), Runtime()
compilation, nvidia = Compilation(), Nvidia()
