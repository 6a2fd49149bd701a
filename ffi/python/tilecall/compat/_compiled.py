"""What a launch, `warmup` and `triton.compile` return."""

import functools
import hashlib
import types
from collections.abc import Callable
from typing import Any

from .._kernels.kernel import Grid, Named, is_torch_tracing, untraced
from . import _driver, _knobs
from ._code import Arguments, Code

_MOST_REGISTERS = 255


class LazyDict:
    """A launch's metadata. What the kernel's own function adds is computed only when asked for."""

    def __init__(self, data: Named) -> None:
        self.data = data
        self.extras: list[tuple[Callable[..., Named], Arguments]] = []

    def add(self, func: Callable[..., Named], args: Arguments) -> None:
        self.extras.append((func, args))

    def get(self) -> Named:
        while self.extras:
            func, args = self.extras.pop(0)
            self.data = self.data | func(*args)
        return self.data


class _Metadata(types.SimpleNamespace):
    def _asdict(self) -> Named:
        return dict(vars(self))


class _Assembly(dict[str, str]):
    def __missing__(self, stage: str) -> str:
        raise KeyError(
            f"tilecall's code has the forms {list(self)}, and no {stage!r}. So it cannot be handed "
            "to another launcher, such as AOTInductor's or that of Inductor's `cpp_wrapper`"
        )


class CompiledKernel:
    """For a launch off the GPU, the code is generated only when it is asked for.

    Inductor pickles the attributes, and resets `module` and `function`.
    """

    # Triton's handles. Here they only show whether the code has been loaded.
    module: int | None = None
    function: int | None = None
    packed_metadata = ()

    def __init__(self, code: Code) -> None:
        self._code, self.src, self.name = code, code.request.src, code.request.src.entry
        self.metadata_group: dict[str, str] = {}

    @functools.cached_property
    def hash(self) -> str:
        return hashlib.sha256(self._code.request.key.encode()).hexdigest()

    @functools.cached_property
    def _facts(self) -> tuple[int, int, int]:
        """The compute capability, the threads, and the bytes of shared memory."""
        if self._code.is_for_cpu:
            return 0, 1, 0
        target, _, threads, shared = self._code.prepared.compile()
        return int(target.removeprefix("sm_")), threads, shared

    @property
    def _target(self) -> _driver.GPUTarget:
        if self._code.is_for_cpu:
            return _driver.HOST
        return _driver.GPUTarget("cuda", self._facts[0], _driver.WARP_SIZE)

    @property
    def asm(self) -> dict[str, str]:
        forms = _Assembly(tileir=self._code.prepared.ir)
        if not self._code.is_for_cpu:
            forms["ptx"] = self._code.prepared.compile()[1]
            forms["schedule"] = self._code.prepared.inspect()[0]
        return forms

    @property
    def remarks(self) -> list[str]:
        return [] if self._code.is_for_cpu else self._code.prepared.inspect()[1]

    @functools.cached_property
    def metadata(self) -> _Metadata:
        return _Metadata(
            **self._code.request.options | self._code.prepared.options | {"warp_size": 32},
            name=self.name,
            hash=self.hash,
            target=self._target,
            shared=self._facts[2],
            global_scratch_size=0,
            profile_scratch_size=0,
        )

    def _init_handles(self) -> None:
        if self.module is not None:
            return
        self._tell(_knobs.runtime.kernel_load_start_hook)
        # Only a GPU's driver knows these.
        self._resources = self._code.load()
        self.module = self.function = id(self)
        self._tell(_knobs.runtime.kernel_load_end_hook)

    def __del__(self, knobs: Any = _knobs) -> None:
        if self.module is not None and knobs.runtime:
            self._tell(knobs.runtime.kernel_unload_hook)
            self.module = None

    def _tell(self, hook: Callable[..., object] | None) -> None:
        if hook:
            hook(self.module, self.function, self.name, self.metadata_group, self.hash)

    @property
    def n_regs(self) -> int:
        """Without a GPU, the most that could be used."""
        self._init_handles()
        most = min(_MOST_REGISTERS, _driver.REGISTERS // self._facts[1])
        return self._resources[0] if self._resources else min(most, self.metadata.maxnreg or most)

    @property
    def n_spills(self) -> int:
        self._init_handles()
        return self._resources[1] // 4 if self._resources else 0

    def launch_metadata(self, grid: Any, stream: int | None, *args: Any) -> LazyDict:
        self._init_handles()
        found = LazyDict({"name": self.name, "function": self.function, "stream": stream})
        if more := self.src.fn.launch_metadata:
            named = dict(zip(self.src.fn.arg_names, args, strict=False))
            found.add(more, (grid, self.metadata, named))
        return found

    @property
    def run(self) -> Callable[..., None]:
        """Takes three lengths, the stream, two handles, the metadata, two hooks and arguments."""
        self._init_handles()
        return self._run

    def _run(self, x: int, y: int, z: int, stream: int | None, *rest: Any) -> None:
        metadata, enter, leave = rest[2:5]
        self._launch((x, y, z), stream, rest[5:], metadata, enter, leave)

    def _launch(
        self, grid: Grid, stream: int | None, args: Arguments, metadata: Any, enter: Any, leave: Any
    ) -> None:
        if enter or leave:
            metadata = metadata or self.launch_metadata(grid, stream, *args)
        if enter:
            enter(metadata)
        if stream is None or stream == _driver.current_stream(self._code.gpu):
            self._code.launch(grid, args)
        else:
            with _driver.using_stream(self._code.gpu, stream):
                self._code.launch(grid, args)
        if leave:
            leave(metadata)

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        """Launches with the same options. Every parameter is passed, constants included."""
        return (untraced if is_torch_tracing() else functools.partial)(self._start, grid)

    def _start(self, grid: Grid, *args: Any, stream: int | None = None) -> None:
        self._init_handles()
        enter, leave = _knobs.runtime.launch_enter_hook, _knobs.runtime.launch_exit_hook
        if stream is None and (enter or leave):
            stream = _driver.current_stream(self._code.gpu)
        self._launch(grid, stream, args, None, enter, leave)


class DeferredKernel(CompiledKernel):
    """What a launch returns under `tilecall.from_torch`. Few libraries keep it, to launch again."""

    def __init__(self, describe: Callable[[], CompiledKernel]) -> None:
        self._describe = describe

    def __getattr__(self, name: str) -> Any:
        if "_describe" in vars(self) and "_code" not in vars(self):
            super().__init__(self._describe()._code)
        return object.__getattribute__(self, name)
