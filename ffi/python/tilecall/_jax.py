"""The JAX primitive behind `tilecall.call`. All use of JAX's private API is in this module."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
from jax._src import dispatch, effects
from jax.core import ShapedArray
from jax.extend.core import Effect, Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec, get_abstract_mesh

from . import _native


@dataclasses.dataclass(frozen=True, repr=False)
class CustomCall:
    """The primitive's one parameter: plain data, so that equal calls share JAX's caches."""

    name: str
    target: str
    description: bytes = dataclasses.field(compare=False)
    digest: str
    results: tuple[tuple[tuple[int, ...], Any], ...]
    """The shape and dtype of each result."""
    aliases: tuple[tuple[int, int], ...]
    has_side_effect: bool
    cost_estimate: str | None

    def __repr__(self) -> str:
        return f"{self.name}#{self.digest[:12]}"


class SideEffect(Effect):
    """Keeps a call whose results nothing uses."""


_SIDE_EFFECT = SideEffect()
for _allowed in (
    "lowerable_effects",
    "control_flow_allowed_effects",
    "remat_allowed_effects",
    "custom_derivatives_allowed_effects",
    "partial_eval_kept_effects",
):
    getattr(effects, _allowed).add_type(SideEffect)


def _abstract_eval(*operands: Any, call: CustomCall) -> tuple[list[Any], set[Effect]]:
    # Under `shard_map`, a result can differ between the devices that any operand differs between.
    axes = frozenset().union(*(operand.manual_axis_type.varying for operand in operands))
    varying = ManualAxisType(varying=axes)
    whole = NamedSharding(get_abstract_mesh(), PartitionSpec())
    results = [ShapedArray(*r, sharding=whole, manual_axis_type=varying) for r in call.results]
    return results, {_SIDE_EFFECT} if call.has_side_effect else set()


def _lower(context: Any, *operands: Any, call: CustomCall) -> Any:
    attributes: dict[str, Any] = {"description": call.description, "digest": call.digest}
    if call.cost_estimate is not None:
        attributes["cost_estimate_json"] = call.cost_estimate
    rule = jax.ffi.ffi_lowering(
        call.target,
        operand_output_aliases=dict(call.aliases),
        has_side_effect=call.has_side_effect,
    )
    return rule(context, *operands, **attributes)


def _refuse_platform(context: Any, *operands: Any, call: CustomCall) -> NoReturn:
    platforms = ", ".join(context.platforms or context.module_context.platforms)
    raise NotImplementedError(f"kernel `{call.name}` runs on cuda and cpu, not on {platforms}")


def _refuse_derivative(*args: Any, call: CustomCall) -> NoReturn:
    raise NotImplementedError(
        f"kernel `{call.name}` cannot be differentiated; wrap its `tilecall.call` in a "
        "`jax.custom_vjp` whose backward function calls a kernel for the gradient"
    )


def _refuse_batching(*args: Any, call: CustomCall) -> NoReturn:
    raise NotImplementedError(
        f"`jax.vmap` of kernel `{call.name}` is not supported; give the batch a grid axis, or "
        "wrap the `tilecall.call` in `jax.custom_batching.sequential_vmap`"
    )


_primitive = Primitive("tilecall")
_primitive.multiple_results = True
_primitive.def_effectful_abstract_eval(_abstract_eval)
dispatch.simple_impl(_primitive)
mlir.register_lowering(_primitive, _lower, platform="cpu")
mlir.register_lowering(_primitive, _lower, platform="cuda")
mlir.register_lowering(_primitive, _refuse_platform)
ad.primitive_jvps[_primitive] = _refuse_derivative
batching.primitive_batchers[_primitive] = _refuse_batching

# JAX holds back a platform's handlers until its plugin loads, which may be never.
for _target, _platform, _stages in _native.xla_handlers():
    _capsules = {stage: jax.ffi.pycapsule(address) for stage, address in _stages}
    jax.ffi.register_ffi_target(_target, _capsules, platform=_platform)


def as_function(call: CustomCall) -> Callable[..., Sequence[jax.Array]]:
    """A function of the operands. It dispatches fast alone, and leaves one equation in a trace."""

    def bind(*operands: Any) -> Any:
        return _primitive.bind(*operands, call=call)

    bind.__name__ = bind.__qualname__ = "tilecall"
    return jax.jit(bind, inline=True)
