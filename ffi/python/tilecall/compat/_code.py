"""The native side of a `CompiledKernel`: what a launch prepared, or what a signature declares."""

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _native
from .._arrays.libraries import element_type
from .._kernels import recording
from .._kernels.kernel import Grid, Named
from ..language._types import ir_name
from . import _driver
from ._requests import Request
from ._signatures import DTYPES, Path, leaves, like, pointee, stand_in
from ._tensors import Address, reinterpret

if TYPE_CHECKING:
    from ._jit import JITFunction

Arguments = tuple[Any, ...]
# What a number in a tuple is, where no annotation can reach it.
_USUAL_NUMBERS = ("i1", "u1", "i32", "fp32")


class Code:
    is_for_cpu = False
    """Whether nobody wants PTX of it. `warmup` gives PTX even where there is no GPU."""

    def __init__(self, request: Request, function: "JITFunction", prepared: _native.Prepared):
        self.request, self.function, self.prepared = request, function, prepared.without_arrays()
        self.gpu = prepared.gpu

    def load(self) -> tuple[int, int] | None:
        """Each thread's registers and bytes of local memory, if the code is for a GPU."""
        return self.prepared.load()

    @functools.cached_property
    def launch(self) -> Callable[[Grid, Arguments], None]:
        """Takes a value for each parameter. Constants at the end may be left out."""
        function, names = self.function, self.function.arg_names
        # A parameter such as `num_warps` sets the option too, but only as a keyword.
        both = {name: value for name, value in self.prepared.options.items() if name in names}
        options = self.request.options | both
        is_positional = function._positional == len(names) and options.keys().isdisjoint(names)
        count = len(names) if is_positional else None
        constants = self.request.src.constants
        known = {names[path[0]]: value for path, value in constants.items() if len(path) == 1}

        def launch(grid: Grid, args: Arguments) -> None:
            launcher: Any = recording.active.get() or _native
            if len(args) == count:
                launcher.launch(function, grid, *args, **options)
            else:
                launcher.launch(
                    function, grid, **known | options | function._name_arguments(args, {})
                )

        return launch


class DeclaredCode(Code):
    """The code for a signature. It pickles, and is then compiled again from the caches."""

    def __init__(self, request: Request, target: _driver.GPUTarget) -> None:
        self.request, self._target, self.is_for_cpu = request, target, target.backend == "cpu"
        self.gpu = None

    def __reduce__(self) -> tuple[Any, ...]:
        return DeclaredCode, (self.request, self._target)

    @functools.cached_property
    def function(self) -> "JITFunction":  # type: ignore[override]
        """The declared types must hold for later launches too, as annotations do."""
        src, parameters = self.request.src, []
        for at, parameter in enumerate(src.fn._parameters):
            number = DTYPES.get(str(src.signature.get(parameter.name)))
            if (at,) in src.constants:
                parameter = parameter._replace(is_constexpr=True)
            elif number:
                parameter = parameter._replace(dtype=ir_name(number), is_plain_float=False)
            parameters.append(parameter)
        twin = src.fn._twin(src.entry, parameters)
        if self.is_for_cpu:
            vars(twin)["_stream_without_arrays"] = lambda: None
        return twin

    def _stand_in(self, kind: Any, path: Path) -> Any:
        src = self.request.src
        if path in src.constants:
            return src.constants[path]
        if isinstance(kind, tuple | list):
            return like(kind, (self._stand_in(it, (*path, at)) for at, it in enumerate(kind)))
        is_aligned = isinstance(src.attrs, dict) and bool(src.attrs.get(path))
        value = stand_in(kind, is_aligned) if isinstance(kind, str) else None
        if value is None:
            name = src.fn.arg_names[path[0]]
            raise NotImplementedError(
                f"`triton.compile` does not support {kind!r} as the type of `{name}`"
            )
        return value

    def _prepare(self, **place: Any) -> _native.Prepared:
        src, named = self.request.src, dict(self.request.options)
        for at, name in enumerate(src.fn.arg_names):
            # A parameter with neither a type nor a value takes its default.
            if (at,) in src.constants or src.signature.get(name) not in (None, "constexpr"):
                named[name] = self._stand_in(src.signature.get(name), (at,))
        return _native.prepare(self.function, 1, named, **place).without_arrays()

    @functools.cached_property
    def prepared(self) -> _native.Prepared:  # type: ignore[override]
        # A compile worker is a fork that must not call the driver, so no GPU is asked.
        return self._prepare(target=None if self.is_for_cpu else f"sm_{self._target.arch}")

    def load(self) -> tuple[int, int] | None:
        self.gpu = None if self.is_for_cpu else _driver.gpu_to_load_on()
        return None if self.gpu is None else self.load_on(self.gpu)

    def load_on(self, gpu: int) -> tuple[int, int] | None:
        return self._prepare(device=gpu).load()

    @functools.cached_property
    def launch(self) -> Callable[[Grid, Arguments], None]:
        """As in Triton, the signature says what a pointer points to, and not the array."""
        src, launch = self.request.src, super().launch
        kinds = [src.signature.get(name) or "constexpr" for name in src.fn.arg_names]
        for path, kind in leaves(kinds):
            if len(path) > 1 and kind in DTYPES and kind not in _USUAL_NUMBERS:
                raise NotImplementedError(
                    f"kernel `{src.name}` declares {kind!r} inside a tuple, where a launch cannot "
                    "keep to it; launch the kernel itself"
                )
        pointers = [at for at, kind in enumerate(kinds) if "*" in str(kind)]
        if not pointers:
            return launch
        # The first is named twice so that there is always a tuple.
        pick, dtype_of = operator.itemgetter(*pointers, pointers[0]), operator.attrgetter("dtype")
        right_dtypes: list[Any] = []

        def launch_as_declared(grid: Grid, args: Arguments) -> None:
            try:
                dtypes = [*map(dtype_of, pick(args))]
            except (AttributeError, IndexError):
                dtypes = [None]
            if dtypes != right_dtypes:
                given, args = args, (*map(_as_declared, args, kinds), *args[len(kinds) :])
                if None not in dtypes and all(map(operator.is_, given, args)):
                    right_dtypes[:] = dtypes
            launch(grid, args)

        return launch_as_declared


def _as_declared(value: Any, kind: Any) -> Any:
    if isinstance(kind, tuple | list):
        return like(value, map(_as_declared, value, kind))
    element = pointee(kind)
    if element is None:
        return value
    if value is None or isinstance(value, int):
        return Address(value or 0, element)
    if hasattr(value, "dtype") and element_type(value.dtype) != ir_name(element):
        return reinterpret(value, element)
    return value


def known_options(options: Named) -> Named:
    """Triton's compiler passes over options that it does not know."""
    return {name: value for name, value in options.items() if name in _native.Function.OPTIONS}
