"""Compiles Triton-language kernels, and runs them on JAX, NumPy, PyTorch and CuPy arrays."""

from typing import TYPE_CHECKING, Any

from . import _jax_hook, _native, language, utils
from ._autotune import Autotuner, Config, autotune
from ._errors import CompilationError, KernelError, OutOfResources
from ._heuristics import Heuristics, heuristics
from ._jit import JITFunction, jit
from ._runtime import cache_info
from ._sizes import cdiv, next_power_of_2, strides_from_shape
from ._winners import Tuning, load_winners, save_winners, tunings, unpin_winners
from .utils import get_compute_capability, get_serialized_metadata

__version__ = _native.VERSION
__version_info__ = tuple(map(int, __version__.partition("-")[0].split(".")))
CUSTOM_CALL_TARGET_NAME = _native.XLA_TARGET

# `call`, `export` and `triton_call` are left out, so that `import *` does not need JAX.
__all__ = [
    "CUSTOM_CALL_TARGET_NAME",
    "Autotuner",
    "CompilationError",
    "Config",
    "Heuristics",
    "JITFunction",
    "KernelError",
    "OutOfResources",
    "TensorDescriptor",
    "Tuning",
    "autotune",
    "cache_info",
    "cdiv",
    "get_compute_capability",
    "get_serialized_metadata",
    "heuristics",
    "jit",
    "language",
    "load_winners",
    "next_power_of_2",
    "save_winners",
    "strides_from_shape",
    "tunings",
    "unpin_winners",
    "utils",
]

if TYPE_CHECKING:
    from ._call import call as call
    from ._descriptor import TensorDescriptor
    from ._export import export as export

    triton_call = call
else:

    def __getattr__(name: str) -> Any:
        if name == "TensorDescriptor":  # A dataclass, which is slow to import.
            from ._descriptor import TensorDescriptor

            return globals().setdefault(name, TensorDescriptor)
        if name not in ("call", "export", "triton_call"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from ._call import call
            from ._export import export
        except ModuleNotFoundError as error:
            raise ImportError(f"`tilecall.{name}` needs JAX; run `pip install jax`") from error
        globals().update(call=call, export=export, triton_call=call)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    del TYPE_CHECKING, Any


_jax_hook.install()
