"""Runs host code, and its backward pass, under a recorder."""

import contextlib
import dataclasses
import enum
import numbers
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor
from torch._library.triton import set_wrap_triton_enabled
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._kernels import recording, target
from . import builtin_calls, device, generators, paths
from .dispatch import Dispatch
from .errors import Untraceable
from .launches import Launches
from .methods import Methods
from .recorder import Recorder
from .stand_ins import Address, Number
from .tape import Gradients, Outputs, Step, Tape, View

PLAIN = (type(None), numbers.Number, str, enum.Enum, torch.dtype, torch.device)
"""The values that cannot change, and can hold no tensor."""


@dataclasses.dataclass(frozen=True)
class Traced:
    """An argument that is an input of JAX's program."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_number: bool


class Request(NamedTuple):
    """A call of host code."""

    function: Callable[..., Any]
    structure: Any
    """The pytree of its positional and named arguments."""
    leaves: Sequence[Any]
    gpu: device.Gpu | None
    precision: str | None
    """Of the kernels' dots that choose none."""

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "from_torch")


def record(request: Request, differentiated: Sequence[bool], unused: Collection[int] = ()) -> Tape:
    """The traced inputs are the tape's first storages. With no flag it has no backward pass.

    The outputs at the `unused` positions get no cotangent.
    """

    def attempt(choices: Sequence[bool]) -> tuple[list[Step], Exception | None]:
        recorder, error = Recorder(choices), None
        try:
            with _recording_into(recorder, request), torch.set_grad_enabled(any(differentiated)):
                _run(recorder, request, differentiated, unused)
                recorder.finish()
        except Exception as raised:
            error = raised
        return recorder.steps, recorder.refusal or error

    return paths.explore(generators.refusing_draws(attempt, request.name))


@contextlib.contextmanager
def _recording_into(recorder: Recorder, request: Request) -> Iterator[None]:
    gpu = request.gpu
    methods = Methods(recorder, gpu is not None)
    with contextlib.closing(recorder), contextlib.ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(set_wrap_triton_enabled(False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        launches = stack.enter_context(
            contextlib.closing(Launches(recorder, gpu, request.precision))
        )
        stack.callback(recording.active.reset, recording.active.set(launches))
        traced_for = target.Target(gpu.capability if gpu else None)
        stack.callback(target.traced.reset, target.traced.set(traced_for))
        stack.enter_context(device.seen_by_host_code(gpu, methods))
        stack.enter_context(torch.inference_mode(False))
        for kind in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            torch.set_autocast_enabled(kind, False)
        with methods, Dispatch(recorder, methods, gpu is not None):
            with builtin_calls.answered(recorder, methods.selections):
                yield


def _run(
    recorder: Recorder, request: Request, differentiated: Sequence[bool], unused: Collection[int]
) -> None:
    inputs = [recorder.traced(it.shape, it.dtype) for it in request.leaves if type(it) is Traced]
    for tensor, flag in zip(inputs, differentiated, strict=True):
        tensor.requires_grad_(flag)
    remaining = iter(inputs)

    def argument(leaf: Any) -> Any:
        if isinstance(leaf, Traced):
            tensor = next(remaining)
            if leaf.is_number and tensor.requires_grad:
                raise Untraceable(
                    "a `tilecall.scalar` has no gradient; pass it through `jax.lax.stop_gradient`"
                )
            # Host code may write to its arguments, and autograd lets nothing write to a leaf.
            return Number(recorder, tensor) if leaf.is_number else tensor.clone()
        return recorder.known(leaf) if isinstance(leaf, np.ndarray) else leaf

    args, kwargs = request.structure.unflatten(map(argument, request.leaves))
    leaves, structure = _flatten(request.function(*args, **kwargs))
    outputs = [_plain(recorder.on_host(leaf)) for leaf in leaves if isinstance(leaf, Tensor)]
    views = tuple(map(recorder.view, outputs))
    seeds = {
        at: recorder.traced(view.shape, view.dtype)
        for at, view in enumerate(views)
        if any(differentiated) and outputs[at].requires_grad and at not in unused
    }
    cotangents = tuple(
        recorder.view(seeds[at]) if at in seeds else None for at in range(len(views))
    )
    others = tuple((at, leaf) for at, leaf in enumerate(leaves) if not isinstance(leaf, Tensor))
    recorder.steps.append(Outputs(views, cotangents, structure, others))
    if any(differentiated):
        recorder.steps.append(_backward(recorder, inputs, outputs, seeds))


def _backward(
    recorder: Recorder, inputs: list[Any], outputs: list[Any], seeds: dict[int, Any]
) -> Gradients:
    views: list[View | None] = [None] * len(inputs)
    if seeds:
        wanted = {at: tensor for at, tensor in enumerate(inputs) if tensor.requires_grad}
        roots = [outputs[at] for at in seeds]
        for tensor in wanted.values():
            tensor.grad = None
        found = torch.autograd.grad(roots, [*wanted.values()], [*seeds.values()], allow_unused=True)
        for (at, tensor), gradient in zip(wanted.items(), found, strict=True):
            # A backward pass that recomputes may call `backward()`, which adds to `grad` instead.
            if tensor.grad is not None:
                gradient = tensor.grad if gradient is None else gradient + tensor.grad
            views[at] = None if gradient is None else recorder.view(_plain(gradient))
    return Gradients(tuple(views))


def _plain(tensor: Any) -> Any:
    """With the elements themselves conjugated or negated, where PyTorch has only set a flag."""
    return tensor.resolve_conj().resolve_neg()


@jax.tree_util.register_pytree_node_class
class _Fields:
    """An instance of a dataclass that JAX does not know, which unflattens as that class."""

    def __init__(self, cls: type, fields: dict[str, Any]) -> None:
        self._cls, self._fields = cls, fields

    def tree_flatten(self) -> tuple[list[Any], type]:
        return [self._fields], self._cls

    @staticmethod
    def tree_unflatten(cls: type, children: Sequence[Any]) -> Any:
        instance: Any = object.__new__(cls)
        for name, value in children[0].items():
            object.__setattr__(instance, name, value)
        return instance


def _flatten(result: Any) -> tuple[list[Any], Any]:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, tuple):  # A shape, or what `torch.max` returns.
            return tuple(leaf)
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            fields = {it.name: getattr(leaf, it.name) for it in dataclasses.fields(leaf)}
            return _Fields(type(leaf), jax.tree.map(plain, fields))
        if isinstance(leaf, Address):
            leaf.refuse()
        if not isinstance(leaf, (Tensor, Number, *PLAIN)):
            raise TypeError(
                f"the function returned a `{type(leaf).__name__}`; return tensors, numbers and "
                "None, in tuples, lists, dictionaries or dataclasses"
            )
        return leaf.for_kernel() if isinstance(leaf, Number) else leaf

    return jax.tree.flatten(jax.tree.map(plain, result))
