"""`tilecall.call`: resolves a kernel and its arguments into a custom call, while JAX traces."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from . import _jax, _native
from ._arrays import Slot
from ._autotune import labels
from ._binding import Binding
from ._foreign import adopt
from ._kernel import Grid, Named
from ._lru import Lru

_functions: Lru[Callable[..., Sequence[jax.Array]]] = Lru(1024)


def call(
    *args: Any,
    kernel: Any,
    grid: Grid,
    out_shape: Any = None,
    out_type: Any = None,
    input_output_aliases: Mapping[int, int] | None = None,
    zeroed_outputs: Sequence[int] | Callable[[Named], Sequence[int]] = (),
    name: str = "",
    compute_capability: int | None = None,
    has_side_effect: bool = False,
    cost_estimate: Mapping[str, int] | None = None,
    serialized_metadata: bytes = b"",
    **meta: Any,
) -> Any:
    """Runs a kernel on JAX arrays, as an XLA custom call, and returns its outputs.

    Args:
      *args: the kernel's inputs: arrays, Python numbers, None and tuples of them. The parameters
        that get no value receive the outputs, in order.
      kernel: a `tilecall.jit` function, perhaps inside `autotune` and `heuristics`. Triton's
        decorators serve too.
      grid: up to three lengths, or a function from the arguments by name to them.
      out_shape: an object with a shape and a dtype, or a pytree of them. The result has the same
        structure. `out_type` is another name for it.
      input_output_aliases: maps an input's position, scalars counted, to the output that starts as
        that input and is written through its parameter.
      zeroed_outputs: the outputs that start as zeros, or a function from the arguments to them.
      name: the call's name in jaxprs and messages; by default the kernel's. A parameter called
        `name` that has no other value gets it too.
      compute_capability: what `tl.target_info` reports, such as 90; by default that of JAX's GPU.
      has_side_effect: whether to run the call even if its results are unused.
      cost_estimate: `flops` and `bytes_accessed`, for XLA's scheduler.
      serialized_metadata: bytes to carry in the call's description.
      **meta: more of the kernel's arguments, and options such as `num_warps` and `num_stages`.
    """
    kernel = adopt(kernel)
    if (out_shape is None) == (out_type is None):
        raise TypeError("`tilecall.call` needs either `out_shape` or `out_type`, and not both")
    if not isinstance(name, str) or not isinstance(serialized_metadata, bytes):
        raise TypeError("`name` must be a string, and `serialized_metadata` must be bytes")
    if not isinstance(compute_capability, int | None):
        raise TypeError(f"`compute_capability` must be like 90, not {compute_capability!r}")
    jit, tuner = kernel._jit, kernel._tuner
    if tuner:  # As in jax-triton, the configurations' options win over the caller's.
        for option in ("num_warps", "num_stages", "num_ctas"):
            meta.pop(option, None)
    outputs, structure = jax.tree_util.tree_flatten(out_type if out_shape is None else out_shape)
    given = jit._name_arguments(args, meta)
    if name and "name" in jit.arg_names and "name" not in {*jit._namespaces.defaults, *given}:
        given["name"] = name
    binding = Binding(kernel, given, outputs, input_output_aliases or {})
    capability = compute_capability or _default_capability()

    def prepare(named: Named) -> _native.Prepared:
        return _native.prepare(jit, grid, named, for_xla=True, capability=capability)

    def zeroed(named: Named) -> tuple[int, ...]:
        indices = zeroed_outputs
        if callable(indices):
            indices = indices(jit._namespaces.defaults | named)
        reset = [named.get(name) for name in tuner.reset_to_zero] if tuner else []
        reset = [getattr(argument, "base", argument) for argument in reset]  # For descriptors.
        results = [slot.index for slot in reset if isinstance(slot, Slot) and slot.is_result]
        return binding.zeroed(indices, results)

    candidates = kernel._candidates(binding.named, prepare)
    zeroes = [zeroed(candidate.named) for candidate in candidates]
    tuning_key = tuner._tuning_key(candidates) if tuner and len(candidates) > 1 else None
    cost = json.dumps(dict(cost_estimate), sort_keys=True) if cost_estimate else None
    name, aliases = name or kernel.__name__, binding.aliases
    results = tuple([(slot.shape, slot.dtype) for slot in binding.results])
    key = (
        *[candidate.prepared.key for candidate in candidates],
        *zeroes,
        *[(slot.shape, slot.dtype) for slot in binding.operands],
        *(results, aliases, tuning_key, name, serialized_metadata, has_side_effect, cost),
    )
    function = _functions.get(key)
    if function is None:
        prepared = [candidate.prepared for candidate in candidates]
        target, description, digest = _native.describe(
            name,
            serialized_metadata,
            binding.operands,
            binding.results,
            aliases,
            list(zip(labels(candidates), prepared, zeroes, strict=True)),
            tuning_key,
        )
        function = _jax.as_function(
            _jax.CustomCall(
                name, target, description, digest, results, aliases, bool(has_side_effect), cost
            )
        )
        _functions.put(key, function)
    return jax.tree_util.tree_unflatten(structure, function(*binding.arrays))


@functools.cache
def _default_capability() -> int | None:
    device = jax.local_devices()[0]
    major, _, minor = str(getattr(device, "compute_capability", "")).partition(".")
    return int(major) * 10 + int(minor[0]) if major.isdigit() and minor[:1].isdigit() else None
