"""Compiles Triton-language kernels, and runs them on JAX, NumPy, PyTorch and CuPy arrays."""

from typing import TYPE_CHECKING, Any

from . import _native, language
from ._autotune import Autotuner, Config, autotune
from ._descriptor import TensorDescriptor
from ._errors import CompilationError, KernelError, OutOfResources
from ._heuristics import Heuristics, heuristics
from ._jit import JITFunction, jit
from ._runtime import cache_info
from ._sizes import cdiv, next_power_of_2, strides_from_shape
from ._winners import Tuning, load_winners, save_winners, tunings, unpin_winners

__version__ = _native.VERSION

# `call` and `triton_call` are left out, so that `import *` does not need JAX.
__all__ = [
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
    "heuristics",
    "jit",
    "language",
    "load_winners",
    "next_power_of_2",
    "save_winners",
    "strides_from_shape",
    "tunings",
    "unpin_winners",
]

if TYPE_CHECKING:
    from ._call import call as call

    triton_call = call
else:

    def __getattr__(name: str) -> Any:
        if name not in ("call", "triton_call"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from ._call import call
        except ModuleNotFoundError as error:
            raise ImportError(f"`tilecall.{name}` needs JAX; run `pip install jax`") from error
        globals().update(call=call, triton_call=call)
        return call
