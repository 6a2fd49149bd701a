"""`tilecall.call`, and a launch on JAX arrays: they run a kernel as a custom call."""

import inspect
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from .. import _native
from .._arrays.libraries import is_descriptor
from .._kernels.foreign import adopt
from .._kernels.kernel import Grid, Kernel, Named
from . import conventions, outputs, platforms, primitive
from .binding import Binding
from .jitted import Frame, Function
from .keywords import (
    check_capability,
    check_spelling,
    check_target,
    missing_kernel,
    read_cost,
    with_backend_options,
)
from .markers import outlined
from .operand_faults import blame
from .resolver import Resolver, Zeroed

_SHAPED = (primitive.ArrayImpl, np.ndarray, jax.ShapeDtypeStruct, jax.core.ShapedArray, jax.Ref)


class _Options(NamedTuple):
    input_output_aliases: Mapping[Any, Any] | None
    zeroed_outputs: object
    name: str
    compute_capability: int | None
    backend_options: Mapping[str, Any] | None
    has_side_effect: bool
    cost_estimate: Any
    serialized_metadata: bytes
    convention: str | None
    custom_call_target_name: str | None
    is_x64: bool
    matmul_precision: str | None


class _Known(NamedTuple):
    resolver: Resolver
    order: list[int]
    """Each operand's position among the outline's arrays."""
    held: tuple[Any, ...]
    """Kept because the outline holds their addresses."""


# Emptied when full, because keeping the order of use would cost more than the lookup.
_known: dict[bytes, _Known] = {}
_CAPACITY = 1024


def call(
    *args: Any,
    kernel: Any = None,
    grid: Grid | None = None,
    out_shape: Any = None,
    out_type: Any = None,
    input_output_aliases: Mapping[Any, Any] | None = None,
    zeroed_outputs: Zeroed = (),
    name: str = "",
    compute_capability: int | None = None,
    backend_options: Mapping[str, Any] | None = None,
    has_side_effect: bool = False,
    cost_estimate: Any = None,
    serialized_metadata: bytes = b"",
    convention: Literal["0.3", "0.4"] | None = None,
    custom_call_target_name: str | None = None,
    **meta: Any,
) -> Any:
    """Runs a kernel on JAX arrays, as an XLA custom call, and returns its outputs.

    Args:
      *args: the kernel's inputs: arrays, Refs, numbers, None, descriptors and tuples of them. The
        parameters that get no value receive the outputs, in order.
      kernel: a `tilecall.jit` function, perhaps inside `autotune` and `heuristics`. Triton's
        decorators serve too. Required.
      grid: up to three lengths, or a function from the arguments by name to them. Required.
      out_shape: an object with a shape and a dtype, or a pytree of them. The result has the same
        structure. A dictionary's keys may name the parameters, and a None stands for an output that
        is left out. `out_type` is another name for it.
      input_output_aliases: maps an input, by its parameter's name or its position with scalars
        counted, to the output that starts as that input and is written through its parameter.
      zeroed_outputs: the outputs that start as zeros, by name or position, or a function from the
        arguments to them. One that atomics update does anyway.
      name: the call's name in jaxprs and messages; by default the kernel's. A parameter called
        `name` that has no other value gets it too.
      compute_capability: what `tl.target_info` reports, for a GPU; by default that of JAX's, or 90.
      backend_options: options such as `maxnreg`, as a dictionary.
      has_side_effect: whether to run the call even if its results are unused.
      cost_estimate: `flops`, `bytes_accessed` and `transcendentals`, for XLA's scheduler, as a
        dictionary or Pallas's `CostEstimate`.
      serialized_metadata: bytes to carry in the call's description.
      convention: the version of jax-triton to bind arguments as. By default it is 0.4, unless the
        arguments fit only 0.3.
      custom_call_target_name: accepted if it names jax-triton's own target.
      **meta: more of the kernel's arguments, and options such as `num_warps` and `num_stages`.
    """
    options = (
        input_output_aliases,
        callable(zeroed_outputs) or zeroed_outputs,
        name,
        compute_capability,
        backend_options,
        has_side_effect,
        cost_estimate,
        serialized_metadata,
        convention,
        custom_call_target_name,
        jax.enable_x64.value,
        jax.default_matmul_precision.value,
    )
    # Outside `jax.jit` this runs at every call, and binding takes longer than JAX's dispatch.
    outline = _native.outline(kernel, args, meta, (out_shape, out_type), options, _SHAPED)
    if outline and (known := _known.get(outline[0])) and grid is not None:
        resolver, ours = known.resolver, adopt(kernel)
        arrays = [*map(outline[1].__getitem__, known.order)]
    else:
        if kernel is None:
            raise missing_kernel(meta)
        ours = adopt(kernel)
        check_spelling(ours._jit, meta, _KEYWORDS)
        if grid is None:
            raise TypeError("`tilecall.call` needs a `grid`")
        if (out_shape is None) == (out_type is None):
            raise TypeError("`tilecall.call` needs either `out_shape` or `out_type`, and not both")
        out = out_type if out_shape is None else out_shape
        resolver, arrays = _bind(ours, args, meta, out, _Options(*options))
        if outline and not (resolver.reading.is_old and conventions.has_containers(args)):
            _remember(*outline, resolver, arrays)
    return _run(resolver, resolver.function(ours, grid, zeroed_outputs), arrays)


def launch(kernel: Any, grid: Grid, args: tuple[Any, ...], keywords: Named) -> Any:
    """`kernel[grid](*args, **keywords)` on JAX arrays: its outputs in order, or the only one."""
    ours, precision = adopt(kernel), jax.default_matmul_precision.value
    plain = {name: outlined(value) for name, value in keywords.items()}
    options = "launch", jax.enable_x64.value, precision
    outline = _native.outline(kernel, tuple(map(outlined, args)), plain, None, options, _SHAPED)
    if outline and (known := _known.get(outline[0])):
        resolver, arrays = known.resolver, [*map(outline[1].__getitem__, known.order)]
    else:
        check_spelling(ours._jit, keywords, ())
        given, arrays = ours._jit._name_arguments(args, keywords), []
        _native.check_sizes(ours.__name__, given)
        binding = Binding(ours, given, None, {}, False, False, arrays)
        count = len(binding.results)
        frame = Frame(
            name=ours.__name__,
            structure=jax.tree.structure(0 if count == 1 else (0,) * count or None),
            declared=tuple(map(primitive.declared, binding.outputs)),
            precision=platforms.dot_precision(precision),
        )
        resolver = Resolver(binding, conventions.Reading(is_old=False), frame)
        if outline:
            _remember(*outline, resolver, arrays)
    return _run(resolver, resolver.function(ours, grid, ()), arrays)


def _run(resolver: Resolver, function: Function, arrays: list[Any]) -> Any:
    try:
        return function(*arrays)
    except (RuntimeError, ValueError) as error:
        if clearer := blame(resolver.binding, arrays):
            raise clearer from error
        raise


def _remember(
    key: bytes, found: tuple[Any, ...], held: tuple[Any, ...], resolver: Resolver, arrays: list[Any]
) -> None:
    positions = {id(array): position for position, array in enumerate(found)}
    if all(id(array) in positions for array in arrays):
        if len(_known) >= _CAPACITY:
            _known.clear()
        _known[key] = _Known(resolver, [positions[id(array)] for array in arrays], held)


_KEYWORDS = inspect.getfullargspec(call).kwonlyargs


def _bind(
    kernel: Kernel, args: tuple[Any, ...], meta: Named, out: Any, options: _Options
) -> tuple[Resolver, list[Any]]:
    """Checks a call's arguments, and takes the arrays out of them."""
    jit, name, capability = kernel._jit, options.name, options.compute_capability
    if not isinstance(name, str) or not isinstance(options.serialized_metadata, bytes):
        raise TypeError("`name` must be a string, and `serialized_metadata` must be bytes")
    check_capability(capability)
    aliases = {} if options.input_output_aliases is None else options.input_output_aliases
    if not isinstance(aliases, Mapping):
        raise TypeError(f"`input_output_aliases` must be a dictionary, not {aliases!r}")
    check_target(options.custom_call_target_name)
    # Binding depends on what the arguments hold, so the names in this check are approximate.
    loose = dict(zip(jit.arg_names, args, strict=False)) | {"*": args[len(jit.arg_names) :]}
    _native.check_sizes(kernel.__name__, loose | meta | {"out_shape": out})

    meta = with_backend_options(meta, options.backend_options)
    is_free = "name" in jit.arg_names[len(args) :] and "name" not in jit._namespaces.defaults
    if name and is_free:
        meta = meta | {"name": name}
    entries = outputs.flatten(out)
    given, reading = conventions.read(kernel, args, meta, entries, aliases, options.convention)
    arrays: list[Any] = []
    binding = Binding(kernel, given, entries, aliases, reading.is_old, reading.is_guess, arrays)
    frame = Frame(
        name or kernel.__name__,
        jax.tree.structure(out, is_leaf=is_descriptor),
        tuple(map(primitive.declared, binding.outputs)),
        options.serialized_metadata,
        bool(options.has_side_effect),
        read_cost(options.cost_estimate),
        capability,
        platforms.dot_precision(options.matmul_precision),
    )
    return Resolver(binding, reading, frame), arrays
