"""The JAX primitive behind `tilecall.call`. All use of JAX's private API is in this module."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import jax
from jax._src import config, core, dispatch, effects
from jax._src.array import ArrayImpl as ArrayImpl
from jax._src.export import _export, shape_poly
from jax._src.interpreters.mlir import lower_per_platform, lower_with_sharding_in_types
from jax.core import ShapedArray
from jax.extend.core import Effect, Primitive
from jax.extend.mlir import ir
from jax.interpreters import batching, mlir
from jax.sharding import AxisType, ManualAxisType, NamedSharding, PartitionSpec

from .. import _native
from . import overflow, partitioning
from .custom_call import JAX_TRITON_TARGET, TARGETS, CustomCall, Declared, batched, without_lines
from .sharding import mesh_of


@dataclasses.dataclass(frozen=True)
class SideEffect(Effect):
    """Keeps a call whose results nothing uses."""

    __module__ = "tilecall"  # Exported programs hold this class's name.


for _allowed in (
    "lowerable_effects",
    "control_flow_allowed_effects",
    "remat_allowed_effects",
    "custom_derivatives_allowed_effects",
    "partial_eval_kept_effects",
):
    getattr(effects, _allowed).add_type(SideEffect)


def declared(output: Any) -> Declared:
    """How an array, or a description of one, lies on its mesh."""
    ty = getattr(output, "aval", output)
    kind, sharding = getattr(ty, "manual_axis_type", None), getattr(ty, "sharding", None)
    spec = _explicit(sharding.spec, sharding.mesh) if isinstance(sharding, NamedSharding) else ()
    return Declared(frozenset(kind.varying if kind else ()), spec)


def _explicit(spec: Any, mesh: Any, taken: Sequence[Any] = ()) -> tuple[Any, ...]:
    """The part of a spec that names the mesh's explicit axes, less those that another has taken."""

    def names(entry: Any) -> tuple[Any, ...]:
        return entry if isinstance(entry, tuple) else (entry,)

    free = set(mesh.explicit_axes).difference(*map(names, taken))
    entries = getattr(spec, "partitions", spec)
    kept = tuple(tuple(filter(free.__contains__, names(entry))) or None for entry in entries)
    return kept if any(kept) else ()


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A jitted function that leaves no call of its own in a trace."""
    # From JAX 0.12, `True` inlines only while lowering, which gives each call the primitive's name.
    early: Any = getattr(getattr(jax, "Inline", None), "JAX_EARLY", True)
    return jax.jit(function, inline=early)


def bind(call: CustomCall, operands: Sequence[Any]) -> list[Any]:
    """The call's results. Profiles show it under its own name."""
    with jax.named_scope(call.name):
        return list(call_p.bind(*operands, call=call))


def _batch_lengths(call: CustomCall, operands: Sequence[Any]) -> list[Any]:
    return [operands[members[0]].shape[axis] for axis, members in enumerate(call.batch)]


def _abstract_eval(*operands: Any, call: CustomCall) -> tuple[list[Any], set[Effect]]:
    if any(each.manual_axis_type.unreduced or each.sharding.spec.unreduced for each in operands):
        raise NotImplementedError(
            f"kernel `{call.name}` got an unreduced array, of partial sums; reduce it first"
        )
    mesh = mesh_of(operands)
    spec = [
        next(filter(None, (operands[index].sharding.spec[axis] for index in members)), None)
        for axis, members in enumerate(call.batch)
    ]
    aliased = {
        result: operands[operand].sharding.spec[len(spec) :] for operand, result in call.aliases
    }
    # Under `shard_map`, a result can differ between the devices that any operand differs between.
    varying = frozenset().union(*(operand.manual_axis_type.varying for operand in operands))
    results = []
    for index, (shape, dtype, wanted) in enumerate(call.results):
        rest = _explicit(wanted.spec, mesh, spec) or aliased.get(index, ())
        results.append(
            ShapedArray(
                (*_batch_lengths(call, operands), *shape),
                dtype,
                sharding=NamedSharding(mesh, PartitionSpec(*spec, *rest)),
                manual_axis_type=ManualAxisType(varying=varying | wanted.varying),
            )
        )
    return results, {SideEffect()} if call.has_side_effect else set()


def _batch(axis: Any, operands: Any, dims: Any, *, call: CustomCall) -> tuple[Any, list[Any]]:
    if all(dim is None for dim in dims):
        return call_p.bind(*operands, call=call), [None] * len(call.results)
    # XLA could pad an axis of length 1, and no operand could then say which example is real.
    is_single = isinstance(axis.size, int) and axis.size == 1 and axis.explicit_mesh_axis is None
    results = (
        _bind_one(operands, dims, call) if is_single else _bind_all(axis, operands, dims, call)
    )
    # A Ref can be given back only a value that is batched along its own axis.
    kept = {result: dims[operand] or 0 for operand, result in call.aliases}
    places = [kept.get(index, 0) for index in range(len(results))]
    return [jax.numpy.moveaxis(it, 0, at) for it, at in zip(results, places, strict=True)], places


def _bind_one(operands: Any, dims: Any, call: CustomCall) -> list[Any]:
    pairs = zip(operands, dims, strict=True)
    example = [each if dim is None else jax.lax.squeeze(each, [dim]) for each, dim in pairs]
    return [jax.lax.expand_dims(each, [0]) for each in call_p.bind(*example, call=call)]


def _bind_all(axis: Any, operands: Any, dims: Any, call: CustomCall) -> Any:
    members = {index for index, dim in enumerate(dims) if dim is not None}
    # Each example writes its own copy of an aliased operand.
    members.update(operand for operand, _ in call.aliases)
    inner = call.batched_operands

    def arrange(index: int, operand: Any) -> Any:
        if index not in members:
            return jax.lax.expand_dims(operand, [0]) if index in inner else operand
        operand = batching.bdim_at_front(operand, dims[index], axis.size, axis.explicit_mesh_axis)
        lacked = [] if index in inner else range(1, 1 + len(call.batch))
        return jax.lax.expand_dims(operand, lacked) if lacked else operand

    arranged = [arrange(index, operand) for index, operand in enumerate(operands)]
    return call_p.bind(*arranged, call=batched(call, frozenset(members)))


def _plan_partitioning(context: Any, call: CustomCall) -> partitioning.Plan | None:
    """How to shard the call's batch, or None where it cannot be."""
    shapes = [aval.shape for aval in context.avals_in]
    lengths = _batch_lengths(call, context.avals_in)
    # XLA would drop the side effect from the shards.
    if not lengths or call.has_side_effect:
        return None
    if not all(map(core.is_constant_shape, shapes)) or 0 in lengths:
        return None
    axis_context = context.module_context.axis_context
    devices = getattr(axis_context, "num_devices", 1)
    if mesh := getattr(axis_context, "mesh", None):
        devices = math.prod(n for a, n in mesh.shape.items() if a not in axis_context.manual_axes)
    sharding, axes = context.avals_out[0].sharding, len(lengths)
    is_explicit = not sharding.mesh.empty and AxisType.Auto not in sharding.mesh.axis_types
    if is_explicit:
        axes = max((axis + 1 for axis in range(axes) if sharding.spec[axis]), default=0)
    if not axes or devices == 1:
        return None
    return partitioning.plan(call, shapes, axes, devices, is_even=is_explicit)


def _lower(platform: str, context: Any, *operands: Any, call: CustomCall) -> Any:
    if plan := _plan_partitioning(context, call):
        typed = _with_typed_shardings(context, operands, context.avals_in)
        arranged = [partitioning.arrange(plan, *each) for each in enumerate(typed)]
        avals = list(context.avals_in)
        if plan.padded:
            arranged.append(partitioning.real_examples(plan))
            avals.append(ShapedArray((), bool))
        planned = context.replace(
            avals_in=_with_shapes(avals, plan.operands),
            avals_out=_with_shapes(context.avals_out, plan.results),
        )
        results = _emit(platform, planned, plan.call, arranged, partitioning.attributes(plan))
        results = map(partitioning.reshape, results, [aval.shape for aval in context.avals_out])
    else:
        results = _emit(platform, context, call, operands, None)
    return _with_typed_shardings(context, results, context.avals_out)


def _assert_sizes_fit(context: Any, call: CustomCall) -> None:
    """Has the program fail, once its shapes are known, where JAX would wrap a symbolic size."""
    sizes = [size for aval in context.avals_in for size in aval.shape if overflow.is_compound(size)]

    def check() -> tuple[()]:
        for size in dict.fromkeys(sizes):
            message = (
                f"the symbolic size {size} of kernel `{call.name}` overflows the integers in which "
                "JAX computes sizes; compute it in the kernel, or export with `jax_enable_x64`"
            )
            shape_poly.shape_assertion(overflow.fits(size), error_message=message)
        return ()

    if sizes:
        mlir.lower_fun(check)(context.replace(avals_in=[], avals_out=[]))


def _lower_for_each_platform(context: Any, *operands: Any, call: CustomCall) -> Any:
    _assert_sizes_fit(context, call)
    rules: Any = {name: functools.partial(_lower, name) for name in ("cpu", "cuda")}
    # JAX 0.10 gives an uncached lowering a tuple here, and then needs a list.
    context = context.replace(avals_out=list(context.avals_out))
    refuse: Any = _refuse_platform
    return lower_per_platform(
        context, call.name, rules, refuse, core.no_effects, *operands, call=call
    )


def _with_typed_shardings(context: Any, values: Iterable[Any], avals: Sequence[Any]) -> list[Any]:
    return [
        lower_with_sharding_in_types(context, *pair) for pair in zip(values, avals, strict=True)
    ]


def _with_shapes(avals: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    return [ShapedArray(shape, aval.dtype) for aval, shape in zip(avals, shapes, strict=True)]


def _emit(
    platform: str, context: Any, call: CustomCall, operands: Sequence[Any], extra: Any
) -> Any:
    description = call.description(platform, context.module_context.platforms)
    # The description is in the key of JAX's persistent cache, which leaves out its own lines too.
    if (
        config.compilation_cache_dir.value
        and not context.module_context.lowering_parameters.for_export
    ):
        description = without_lines(description)
    attributes: dict[str, Any] = {"description": description.text, "digest": description.digest}
    examples = math.prod(_batch_lengths(call, context.avals_in))
    if call.cost and isinstance(examples, int):
        attributes["cost_estimate_json"] = json.dumps({k: n * examples for k, n in call.cost})
    rule = jax.ffi.ffi_lowering(
        # Some versions of XLA refuse to capture a call that queues no work.
        _native.XLA_TUNING_TARGET if examples == 0 else description.target,
        operand_output_aliases=dict(call.aliases),
        has_side_effect=call.has_side_effect,
        extra_attributes=extra,
    )
    with _location(str(context.name_stack) or call.name):
        return rule(context, *operands, **attributes)


def _location(name: str) -> Any:
    """XLA names an instruction, and so what profiles show, after the end of its location's name.

    JAX's own names end with the primitive's, and would win where it inlines a loop or a branch.
    """
    location: Any = ir.Location.current
    while hasattr(location, "child_loc"):
        location = location.child_loc
    return ir.Location.name(f"{call_p.name}:", ir.Location.name(name, location))


def _run(*operands: Any, call: CustomCall) -> Any:
    try:
        return dispatch.apply_primitive(call_p, *operands, call=call)
    except FloatingPointError as error:  # Under `jax.debug_nans`.
        raise FloatingPointError(str(error).replace(call_p.name, f"kernel `{call.name}`")) from None


def _refuse_platform(context: Any, *operands: Any, call: CustomCall) -> NoReturn:
    platforms = ", ".join(context.platforms or context.module_context.platforms)
    raise NotImplementedError(f"kernel `{call.name}` runs on cuda and cpu, not on {platforms}")


def with_batch_axis(ty: Any, axis: Any) -> Any:
    """The type of a batch of arrays, along a new first axis."""
    return core.unmapped_aval(axis.size, 0, ty, axis.explicit_mesh_axis)


def export_where_jax_triton_may() -> None:
    """Has an export that allows jax-triton's target allow tilecall's, since libraries spell out the
    name. A call cannot simply have that name: JAX's CUDA plugin registers its own handler under it.
    """
    allow, check = jax.export.DisabledSafetyCheck.custom_call, _export._check_module

    def check_module(module: Any, *, disabled_checks: Sequence[Any], **more: Any) -> Any:
        if allow(JAX_TRITON_TARGET) in disabled_checks:
            disabled_checks = [*disabled_checks, *map(allow, TARGETS)]
        return check(module, disabled_checks=disabled_checks, **more)

    _export._check_module = check_module  # type: ignore[assignment]


call_p = Primitive("tilecall")
call_p.multiple_results = True
call_p.def_effectful_abstract_eval(_abstract_eval)
call_p.def_impl(_run)
# A cached lowering would lose its location.
mlir.register_lowering(call_p, _lower_for_each_platform, cacheable=False)
batching.fancy_primitive_batchers[call_p] = _batch

# JAX holds back a platform's handlers until its plugin loads, which may be never.
for _target, _platform, _stages in _native.xla_handlers():
    _capsules = {stage: jax.ffi.pycapsule(address) for stage, address in _stages}
    jax.ffi.register_ffi_target(_target, _capsules, platform=_platform)
for _target in TARGETS:
    jax.ffi.register_ffi_target_as_batch_partitionable(_target)
