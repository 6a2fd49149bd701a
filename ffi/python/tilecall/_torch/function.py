"""Sorts a call's arguments, and finds the program for them."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
import torch

from .. import _native
from .._jax import platforms
from .._jax.keywords import check_capability
from .._jax.markers import Scalar, as_array, is_wrapper
from .._jax.sharding import gathered
from .._jax.varying import vary_alike
from .._kernels import recording, winners
from . import device, dtypes, host
from .errors import UnknownValue, Untraceable
from .program import Program

_REMEMBERED_CALLS = 256
_LARGEST_CONSTANT = 1 << 20
"""In elements. No larger array is made a constant unasked."""
_TRITON_ITSELF = (
    "Triton itself has been imported, and its kernels cannot be traced. Call "
    "`tilecall.compat.install()` before importing the library."
)


class HostFunction:
    """What `tilecall.from_torch` returns."""

    def __init__(self, function: Callable[..., Any], compute_capability: int | None) -> None:
        if isinstance(function, type) and issubclass(function, torch.autograd.Function):
            function = cast(Any, function).apply
        if not callable(function):
            raise TypeError(f"`tilecall.from_torch` needs a function, not {function!r}")
        check_capability(compute_capability)
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._function, self._capability = function, compute_capability
        self._programs: _native.Lru[Program | UnknownValue] = _native.Lru(_REMEMBERED_CALLS)

    def __reduce__(self) -> tuple[Any, ...]:
        return HostFunction, (self._function, self._capability)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if recording.active.get():  # Other host code calls it, with tensors.
            return self._function(*args, **kwargs)
        leaves, structure = jax.tree.flatten((args, kwargs), is_leaf=is_wrapper)
        leaves = [*map(_plain, leaves)]
        try:
            program, arrays = self._choose(structure, leaves)
        except Exception as error:
            # `jax.jit` makes an array of a Python number, where host code may need the number.
            if not any(map(_was_number, leaves)):
                raise
            try:
                numbers = [Scalar(leaf) if _was_number(leaf) else leaf for leaf in leaves]
                program, arrays = self._choose(structure, numbers)
            except Exception as other:
                raise (other if isinstance(other, Untraceable) else error) from None
        return program(vary_alike(*gathered(f"`{self.__name__}`", arrays)) if arrays else ())

    def _choose(self, structure: Any, leaves: list[Any]) -> tuple[Program, list[Any]]:
        """The program for a call, and the arrays that it takes."""
        # A new constant costs a compilation, so an array is one only if the host code must read it.
        for kinds in ("", "biu", "biufV"):
            chosen = [_described(leaf, kinds) for leaf in leaves]
            if isinstance(found := self._find(structure, chosen), Program):
                pairs = zip(leaves, chosen, strict=True)
                return found, [_array(leaf) for leaf, it in pairs if isinstance(it, host.Traced)]
        raise cast(UnknownValue, found)

    def _find(self, structure: Any, leaves: list[Any]) -> Program | UnknownValue:
        precision = jax.default_matmul_precision.value
        gpu = device.target(self._capability)
        keys = tuple(map(_key, leaves))
        key = structure, keys, gpu, precision, jax.enable_x64.value, winners.epoch
        if (found := self._programs.get(key)) is None:
            dots = platforms.dot_precision(precision)
            try:
                found = Program(host.Request(self._function, structure, leaves, gpu, dots))
            except UnknownValue as error:
                found = error
            except Exception as error:
                if "triton._C.libtriton" in sys.modules:
                    error.add_note(_TRITON_ITSELF)
                raise
            if None not in keys:
                self._programs.put(key, found)
        return found


def _was_number(leaf: Any) -> bool:
    if not isinstance(leaf, jax.core.Tracer) or leaf.shape:
        return False
    return bool(leaf.weak_type or leaf.dtype == bool)


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, jax.Ref):
        raise TypeError(
            "`tilecall.from_torch` takes no Ref; pass its value, and return the new one"
        )
    if isinstance(leaf, np.ma.MaskedArray):
        raise TypeError("`tilecall.from_torch` takes no masked array; fill in the masked elements")
    if isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        raise TypeError("PyTorch has no tensor of PRNG keys; pass `jax.random.key_data(key)`")
    if isinstance(leaf, np.generic):
        return leaf.item()
    if isinstance(leaf, np.dtype | type) and isinstance(getattr(leaf, "dtype", leaf), np.dtype):
        return dtypes.to_torch(np.dtype(leaf))
    return as_array(leaf)


def _array(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, Scalar) else leaf


def _described(leaf: Any, constant_kinds: Sequence[str]) -> Any:
    """What the recorder is told of an argument."""
    array = _array(leaf)
    if not isinstance(array, jax.Array | np.ndarray):
        return array
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise NotImplementedError(
            f"host code cannot run on the symbolic shape {array.shape}; export each size apart, or "
            "`jax.vmap` over the symbolic axis"
        )
    is_concrete = not isinstance(array, jax.core.Tracer) and array.size <= _LARGEST_CONSTANT
    if is_concrete and array.dtype.kind in constant_kinds:
        return array.item() if isinstance(leaf, Scalar) else np.array(array)
    return host.Traced(array.shape, jax.typeof(array).dtype, isinstance(leaf, Scalar))


def _key(leaf: Any) -> object:
    """None for what can change unseen."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype, leaf.tobytes()
    if isinstance(leaf, host.Traced):
        return leaf
    return (type(leaf), repr(leaf)) if isinstance(leaf, host.PLAIN) else None
