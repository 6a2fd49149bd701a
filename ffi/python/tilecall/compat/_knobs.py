"""`triton.knobs`: Triton's settings, which follow its environment variables until assigned to."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any


class Group:
    def __init__(self, **variables: tuple[str, Any]) -> None:
        """Each setting has its variable and its default."""
        self._variables = variables

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._variables:
            raise AttributeError(f"tilecall does not have Triton's setting `{name}`")
        variable, default = self._variables[name]
        text = os.environ.get(variable)
        if not text:
            return default
        return text.lower() in ("1", "true", "on", "yes", "y") if default is False else text

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes the assignments that are made inside."""
        before = dict(vars(self))
        try:
            yield
        finally:
            self.__dict__ = before


autotuning = Group(
    cache=("TRITON_CACHE_AUTOTUNING", False), print=("TRITON_PRINT_AUTOTUNING", False)
)
cache = Group(dir=("TRITON_CACHE_DIR", os.path.expanduser("~/.triton/cache")))
language = Group(fp32_default=("TRITON_F32_DEFAULT", None))
runtime = Group(debug=("TRITON_DEBUG", False), interpret=("TRITON_INTERPRET", False))
