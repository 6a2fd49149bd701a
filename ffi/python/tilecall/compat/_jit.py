"""`triton.jit`, with the attributes that libraries read."""

import ast
import contextlib
import copy
import functools
import inspect
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from .. import _native, _routes
from .._arrays.libraries import current_gpu
from .._errors import CompilationError
from .._kernels import recording
from .._kernels.jit import JITFunction as BaseJITFunction
from .._kernels.jit import Parameters
from .._kernels.kernel import Grid, Named, is_torch_tracing, untraced
from .._kernels.source import Parameter
from . import _driver, _knobs, _references, _standalone
from ._background import FutureKernel
from ._code import Arguments, Code
from ._compile import compile_request, generate
from ._compiled import CompiledKernel, DeferredKernel
from ._requests import FUNCTIONS, Request
from ._signatures import DTYPES, type_name
from ._tensors import MockTensor
from ._variants import Variants, are_compiles_watched


class KernelInterface:
    """Anything that is launched as `kernel[grid](...)`. A subclass defines `run`."""

    def __class_getitem__(cls, _: object) -> type:
        return cls

    def run(self, *args: Any, grid: Grid, warmup: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"`{type(self).__name__}` does not define `run`")

    def warmup(self, /, *args: Any, grid: Grid, **kwargs: Any) -> Any:
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def __getitem__(self, grid: Grid) -> Callable[..., Any]:
        if is_torch_tracing():
            return untraced(self.run, grid=grid, warmup=False)
        return _routes.route(self, grid, functools.partial(self.run, grid=grid, warmup=False))

    def _add_settings(self, options: Named) -> None:
        """For a launch under JAX, which does not go through `run`. There `debug` would print."""
        _knobs.add_options(options, ["debug"])


class Trial:
    """Passed down as `warmup`, through any wrappers, to get the launch that they would make."""

    prepared: _native.Prepared | None = None


class KernelParam(NamedTuple):
    num: int
    name: str
    annotation: str
    default: Any
    is_constexpr: bool
    do_not_specialize: bool
    do_not_specialize_on_alignment: bool

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty

    @property
    def annotation_type(self) -> str:
        return self.annotation if self.annotation in DTYPES else ""

    @property
    def is_const(self) -> bool:
        return not self.is_constexpr and "const" in self.annotation


class JITFunction(KernelInterface, BaseJITFunction):
    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Parameters | None = None,
        do_not_specialize_on_alignment: Parameters | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.signature = inspect.signature(fn)
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise TypeError(f"a jit function cannot take **{name}; name each parameter")

        def known(chosen: list[str | int]) -> list[str]:
            """Triton says nothing of names that the kernel does not have."""
            names = enumerate(self.signature.parameters)
            return [name for at, name in names if at in chosen or name in chosen]

        on_value, on_alignment = map(
            known, (self.do_not_specialize, self.do_not_specialize_on_alignment)
        )
        super().__init__(
            fn,
            do_not_specialize=on_value,
            do_not_specialize_on_alignment=on_alignment,
            debug=_knobs.runtime.debug or debug,
            noinline=noinline,
        )
        self.version, self.launch_metadata = version, launch_metadata
        self.module, self.__globals__ = fn.__module__, self._namespaces.globals
        self.starting_line_number = self.def_file_line_number = self._line
        self.file_name, self.raw_src = self._file, self.src.splitlines(keepends=True)
        self._repr, self._fn_name = repr, f"{fn.__module__}.{fn.__qualname__}"
        # Triton's memory of its digest and of the globals in it. tilecall checks each launch.
        self.hash = None
        self.used_global_vals: Named = {}
        self._variants = Variants()
        self.device_caches = self._variants.by_device
        FUNCTIONS[self._fn_name] = self
        self.pre_run_hooks: list[Callable[..., object]] = []
        self.params = [
            KernelParam(
                at,
                name,
                _annotation(ours, parameter),
                parameter.default,
                ours.is_constexpr,
                name in on_value,
                name in on_alignment,
            )
            for at, (ours, (name, parameter)) in enumerate(
                zip(self._parameters, self.signature.parameters.items(), strict=True)
            )
        ]
        self.constexprs = [param.num for param in self.params if param.is_constexpr]

    @property
    def cache_key(self) -> str:
        """A digest of the source, and of the functions and constants that it names.

        Libraries name their own files after it. tilecall's caches do not use it.
        """
        return _references.digest(self)

    def repr(self, specialization: Any) -> str:
        return self._fn_name if self._repr is None else self._repr(specialization)

    def is_gluon(self) -> bool:
        return False

    def get_capture_scope(self) -> Named:
        scope, cells = self._namespaces.globals, self._namespaces.cells
        scope = dict(scope) if cells else scope
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                scope[name] = cell.cell_contents
        return scope

    def parse(self) -> ast.Module:
        return ast.parse(self.src)

    def add_pre_run_hook(self, hook: Callable[..., object]) -> None:
        self.pre_run_hooks.append(hook)

    def run(self, *args: Any, grid: Grid, warmup: Any, **kwargs: Any) -> Any:
        _knobs.add_options(kwargs, self.arg_names)
        if launches := recording.active.get():
            return self._record(launches, args, kwargs, grid, warmup)
        if isinstance(warmup, Trial):
            named = self._name_arguments(args, kwargs)
            warmup.prepared = _native.prepare(self, grid, named)
            return CompiledKernel(Code(Request.of_launch(self, named), self, warmup.prepared))
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        hooks = _knobs.runtime
        is_watched = hooks.launch_enter_hook or hooks.launch_exit_hook or are_compiles_watched()
        # The first launch goes the long way too, where settings that cannot be met are refused.
        if warmup or is_watched or self._repr or not self.device_caches:
            return self._run_in_steps(args, kwargs, grid, bool(warmup))
        prepared = _native.run(self, grid, args, kwargs)
        if (compiled := self._variants.find(prepared)) is None:
            compiled = self._describe(prepared, self._name_arguments(args, kwargs))
            self._variants.add(prepared, compiled)
        return compiled

    def _record(
        self, launches: Any, args: Arguments, kwargs: Named, grid: Grid, warmup: Any
    ) -> Any:
        """Under `tilecall.from_torch`."""
        if isinstance(warmup, Trial):
            launches.refuse(
                f"kernel `{self.__name__}` cannot be timed while JAX traces; tune it first by a "
                "call in PyTorch, or leave its tuning to `Autotuner.run`"
            )
        positional = launches.for_warmup(args)
        keywords = {name: launches.for_warmup(value) for name, value in kwargs.items()}

        def describe() -> CompiledKernel:
            named = self._name_for_warmup(positional, keywords)
            return self._describe(_native.prepare(self, 1, named), named)

        if warmup:
            return describe()
        for hook in self.pre_run_hooks:
            hook(*args, **kwargs)
        launches.launch(self, grid, *args, **kwargs)
        return DeferredKernel(describe)

    def _run_in_steps(self, args: Arguments, kwargs: Named, grid: Grid, is_warmup: bool) -> Any:
        """Compiles and then launches, with the hooks of each step."""
        named = (self._name_for_warmup if is_warmup else self._name_arguments)(args, kwargs)
        gpu = current_gpu() if is_warmup else None

        def build() -> CompiledKernel:
            _knobs.refuse_other_code()
            self._refuse_unspecialized_constants()
            started = time.perf_counter_ns()
            prepared = _native.prepare(self, 1, named, device=gpu)
            if (compiled := self._variants.find(prepared)) is None:
                compiled = self._describe(prepared, named, gpu)
                generate(compiled, started, is_wanted=is_warmup)
                self._variants.add(prepared, compiled)
            return compiled

        compiled: Any
        if are_compiles_watched():
            compiled = self._variants.watched(Request.of_launch(self, named), build, is_warmup)
        else:
            compiled = build()
        if is_warmup or compiled is None:
            return compiled
        if isinstance(compiled, FutureKernel):
            compiled.result()
            compiled = build()
        self._launch_with_hooks(compiled, args, kwargs, grid)
        return compiled

    def _refuse_unspecialized_constants(self) -> None:
        for it in self.params:
            if it.is_constexpr and (it.do_not_specialize or it.do_not_specialize_on_alignment):
                raise CompilationError(
                    f"kernel `{self.__name__}` has {it.name} marked as constexpr and listed in "
                    "do_not_specialize; each value of a constant has its own code, so drop one"
                )

    def _launch_with_hooks(
        self, compiled: CompiledKernel, args: Arguments, kwargs: Named, grid: Any
    ) -> None:
        hooks, metadata = _knobs.runtime, None
        if hooks.kernel_load_start_hook or hooks.kernel_load_end_hook:
            compiled._init_handles()
        if hooks.launch_enter_hook or hooks.launch_exit_hook:
            values = self._bound(self._name_arguments(args, kwargs))
            grid = grid(values) if callable(grid) else grid
            stream = _driver.current_stream(compiled._code.gpu)
            metadata = compiled.launch_metadata(grid, stream, *map(values.get, self.arg_names))
        if hooks.launch_enter_hook:
            hooks.launch_enter_hook(metadata)
        _native.launch(compiled._code.function, grid, *args, **kwargs)
        if hooks.launch_exit_hook:
            hooks.launch_exit_hook(metadata)

    def _describe(
        self, prepared: _native.Prepared, named: Named, gpu: int | None = None
    ) -> CompiledKernel:
        request = Request.of_launch(self, named)
        if request.src.entry == self.__name__:
            return CompiledKernel(Code(request, self, prepared))
        # Tuning and JAX keep to the function's own name, which stored winners are under.
        twin = self._twin(request.src.entry, self._parameters)
        return CompiledKernel(Code(request, twin, _native.prepare(twin, 1, named, device=gpu)))

    def preload(self, specialization_data: str) -> Any:
        """Compiles what a compile hook was once told of."""
        target = _driver.driver.active.get_current_target()
        request = Request.from_json(self, specialization_data, target)
        return self._variants.watched(request, lambda: compile_request(request), True)

    def _bound(self, named: Named) -> Named:
        """The arguments with the defaults. The launch reports one that is still missing."""
        rest = {parameter.name: () for parameter in self._parameters if parameter.is_variadic}
        return rest | self._namespaces.defaults | named

    def _twin(self, name: str, parameters: list[Parameter]) -> Self:
        """The same function, compiled under another name or with other annotations."""
        twin = copy.copy(self)
        twin._parameters = parameters
        twin.src = re.sub(r"def\s+[^\s(]+", f"def {name}", self.src, count=1)
        return twin

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _variants=(variants := Variants()))
        twin.device_caches = variants.by_device
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by value, since a compile worker's kernels are in no importable module."""
        names = "do_not_specialize", "do_not_specialize_on_alignment", "debug"
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        source = f"{_standalone.surroundings(self)}\n@_triton.jit({options})\n{self.src}"
        state = {"_repr": self._repr, "launch_metadata": self.launch_metadata}
        return _standalone.load, (source, self.__name__), state

    def _stream_without_arrays(self) -> tuple[int, int] | None:
        if (_native.getenv("TILECALL_BACKEND") or "cuda") != "cuda":
            return None
        gpu = _driver.gpu_to_load_on()
        return None if gpu is None else (gpu, _driver.driver.active.get_current_stream())


def _annotation(ours: Parameter, parameter: inspect.Parameter) -> str:
    if ours.is_constexpr or ours.dtype:
        return "constexpr" if ours.is_constexpr else type_name(DTYPES[str(ours.dtype)])
    return "" if parameter.annotation is parameter.empty else str(parameter.annotation)


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    return functools.partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)
