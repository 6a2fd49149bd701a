"""Where launches go while `tilecall.from_torch` records host code."""

import contextvars
from typing import Any, Protocol


class Gpu(Protocol):
    @property
    def capability(self) -> int: ...

    @property
    def ordinal(self) -> int | None: ...

    def properties(self) -> dict[str, int]: ...


class Recorder(Protocol):
    @property
    def gpu(self) -> Gpu | None:
        """The GPU that the host code is traced for, or None for the CPU."""

    def launch(self, kernel: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        """Records a launch in place of running it."""

    def refuse(self, problem: str) -> None:
        """Raises an error that names the host code's line."""


active: contextvars.ContextVar[Recorder | None] = contextvars.ContextVar("active", default=None)
