"""What a launch returns under Triton's API."""

import functools
import hashlib
import types
from collections.abc import Callable
from typing import Any

from .. import _native
from .._jit import JITFunction
from .._kernel import Grid, is_torch_tracing, untraced
from . import _driver

_MOST_REGISTERS = 255


class CompiledKernel:
    """The code of one launch. For a launch off the GPU, it is generated only when asked for."""

    def __init__(self, function: JITFunction, prepared: _native.Prepared) -> None:
        self._function, self._prepared = function, prepared

    @property
    def name(self) -> str:
        return self._function.__name__

    @property
    def hash(self) -> str:
        return hashlib.sha256(
            f"{self._prepared.digest}{self._prepared.options}".encode()
        ).hexdigest()

    @functools.cached_property
    def _code(self) -> tuple[str, str, int, int]:
        return self._prepared.compile()

    @functools.cached_property
    def asm(self) -> dict[str, str]:
        return {"tileir": self._prepared.ir, "ptx": self._code[1]}

    @functools.cached_property
    def metadata(self) -> types.SimpleNamespace:
        target, _, _, shared = self._code
        capability = int(target.removeprefix("sm_"))
        return types.SimpleNamespace(
            **self._prepared.options,
            name=self.name,
            hash=self.hash,
            shared=shared,
            target=_driver.GPUTarget("cuda", capability, _driver.WARP_SIZE),
        )

    @functools.cached_property
    def _resources(self) -> tuple[int, int]:
        """Only a GPU's driver knows these. Without one, the most registers that could be used."""
        most = min(_MOST_REGISTERS, _driver.REGISTERS // self._code[2])
        return self._prepared.load() or (min(most, self.metadata.maxnreg or most), 0)

    @property
    def n_regs(self) -> int:
        return self._resources[0]

    @property
    def n_spills(self) -> int:
        return self._resources[1] // 4

    def _init_handles(self) -> None:
        self._prepared.load()

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        """Launches with the same options. Every parameter is passed, constants included."""
        return (untraced if is_torch_tracing() else functools.partial)(self._start, grid)

    def _start(self, grid: Grid, *args: Any, stream: int | None = None) -> None:
        if stream is not None and stream != _driver.driver.active.get_current_stream():
            raise NotImplementedError(f"kernel `{self.name}` can only use the current stream")
        named = self._prepared.options | self._function._name_arguments(args, {})
        _native.launch(self._function, grid, **named)
