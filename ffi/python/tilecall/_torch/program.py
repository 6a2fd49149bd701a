"""One call of host code, as a function of its traced arrays with a gradient."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from .._jax import primitive
from .._jax.varying import axes_of, varying_along
from . import host, ordering, paths, replay, tape
from .errors import Untraceable
from .replay import Replay
from .tape import Branch, Gradients, Outputs, Tape

Pass = Callable[..., Any]


class _Split(NamedTuple):
    forward: Tape
    backward: Tape

    @property
    def starts_anew(self) -> bool:
        """Each side of a branch has residuals of its own, so the backward pass repeats it."""
        return self.backward is self.forward


class Program:
    def __init__(self, request: host.Request) -> None:
        self._request, self._is_for_gpu = request, request.gpu is not None
        self._inputs = [leaf for leaf in request.leaves if isinstance(leaf, host.Traced)]
        self._name = request.name
        self._passes: dict[tuple[bool, ...], tuple[Pass, Pass]] = {}

        steps = host.record(request, [False] * len(self._inputs))
        self._returned = next(step for step in tape.walk(steps) if isinstance(step, Outputs))
        self._check_results(steps)
        function = jax.custom_vjp(lambda *arrays: self._start(arrays).outputs(steps))
        function.defvjp(self._forward, lambda backward, seeds: backward(seeds), symbolic_zeros=True)
        self._function = self._jit(lambda *arrays: function(*arrays))

    def __call__(self, arrays: Sequence[Any]) -> Any:
        leaves = self._function(*arrays)
        for at, leaf in self._returned.others:
            leaves.insert(at, leaf)
        return self._returned.structure.unflatten(leaves)

    def _jit(self, function: Pass) -> Pass:
        function.__name__ = self._name
        return primitive.inlined(function)

    def _start(self, arrays: Sequence[Any]) -> Replay:
        return Replay(dict(enumerate(arrays)), self._is_for_gpu, axes_of(arrays))

    def _check_results(self, steps: Tape) -> None:
        def kind(returned: Outputs) -> object:
            types = [(view.shape, view.dtype) for view in returned.views]
            return types, returned.structure, repr(returned.others)

        found = [kind(step) for step in tape.walk(steps) if isinstance(step, Outputs)]
        if any(each != kind(self._returned) for each in found):
            raise Untraceable(
                f"`{self._name}` returns other shapes, dtypes or Python values as a traced value "
                "changes, or when it is differentiated; have it return only arrays of one type"
            )

    def _forward(self, *primals: CustomVJPPrimal) -> tuple[list[Any], Any]:
        flags = tuple(
            it.perturbed and jnp.issubdtype(it.value.dtype, jnp.inexact) for it in primals
        )
        for flag, each in zip(flags, self._inputs, strict=True):
            if flag and each.dtype.kind == "c":
                raise Untraceable(
                    f"`{self._name}` cannot be differentiated by a complex array; pass its real "
                    "and imaginary parts"
                )
        arrays = [primal.value for primal in primals]
        if not any(flags):
            return self._function(*arrays), jax.tree_util.Partial(lambda _: (None,) * len(flags))
        if flags not in self._passes:
            self._passes[flags] = self._differentiate(flags)
        forward, backward = self._passes[flags]
        outputs, residuals = forward(*arrays)
        return outputs, jax.tree_util.Partial(backward, residuals)

    def _differentiate(self, flags: tuple[bool, ...]) -> tuple[Pass, Pass]:
        """The forward pass, and a function of its residuals and the cotangents."""

        @functools.cache
        def split(unused: frozenset[int]) -> _Split:
            steps = host.record(self._request, flags, unused)
            self._check_results(steps)
            return _split(self._with_every_gradient(steps, flags))

        whole = split(frozenset())
        order = ordering.Order(whole.forward, () if whole.starts_anew else whole.backward)
        needed = tape.storages(order.backward(whole.backward))
        earlier = tape.storages(whole.forward[:-1]) | {*range(len(flags))}

        def forward(*arrays: Any) -> tuple[list[Any], Any]:
            first = self._start(arrays)
            outputs = first.outputs(order.forward)
            kept = dict(enumerate(arrays)) if whole.starts_anew else first.memory.contents
            # An array that is both a result and a residual stays one, so that JAX keeps it once.
            final = {id(it): _final(it) for it in outputs if all(it is not at for at in arrays)}
            outputs, kept = jax.tree.map(lambda it: final.get(id(it), it), (outputs, kept))
            return outputs, replay.packed({key: it for key, it in kept.items() if key in needed})

        @functools.cache
        def without(unused: frozenset[int]) -> Pass:
            # Zeros are a cotangent too, but they cost work, and make a NaN of an infinite slope.
            found = split(unused)
            fits = paths.are_alike(found.forward[:-1], whole.forward[:-1])
            fits &= whole.starts_anew or earlier & tape.storages(found.backward) <= needed
            steps = order.backward(found.backward if fits else whole.backward)

            def backward(residuals: Any, cotangents: list[Any]) -> tuple[Any, ...]:
                varying = axes_of(jax.tree.leaves((residuals, cotangents)))
                second = Replay(replay.unpacked(residuals), self._is_for_gpu, varying)
                return tuple(jax.tree.map(_final, second.gradients(steps, cotangents)))

            return self._jit(backward)

        def backward(residuals: Any, cotangents: list[Any]) -> Any:
            floats = [(at, it) for at, it in enumerate(cotangents) if it.dtype != jax.dtypes.float0]
            unused = frozenset(at for at, it in floats if isinstance(it, SymbolicZero))
            return without(unused)(residuals, [*map(_instantiated, cotangents)])

        return self._jit(forward), backward

    def _with_every_gradient(self, steps: Tape, flags: tuple[bool, ...]) -> Tape:
        """Both sides of a branch must give the same arrays, so a missing gradient becomes zeros."""
        *body, last = steps
        if isinstance(last, Branch):
            sides = (self._with_every_gradient(it, flags) for it in (last.if_true, last.if_false))
            return (*body, Branch(last.condition, *sides))
        assert isinstance(last, Gradients)
        views = list(last.views)
        for at, (view, flag, each) in enumerate(zip(views, flags, self._inputs, strict=True)):
            if flag and view is None:
                zeros = tape.Storage(-1, tape.Constant(each.dtype, bytes(each.dtype.itemsize)))
                strides = (0,) * len(each.shape)
                views[at] = tape.View(
                    zeros, each.dtype.itemsize, each.dtype, each.shape, strides, 0
                )
        return (*body, Gradients(tuple(views)))


@jax.custom_vjp
def _final(array: Any) -> Any:
    """JAX would differentiate a pass by its steps, which have lost each `detach` and `backward`."""
    return array


def _refuse_second_derivative(_: None, cotangent: Any) -> tuple[None]:
    if isinstance(cotangent, SymbolicZero):
        return (None,)
    raise Untraceable(
        "`tilecall.from_torch` has no second derivative; pass the first through "
        "`jax.lax.stop_gradient`"
    )


_final.defvjp(lambda it: (it.value, None), _refuse_second_derivative, symbolic_zeros=True)


def _split(steps: Tape) -> _Split:
    at = next(at for at, step in enumerate(steps) if isinstance(step, Outputs | Branch))
    if isinstance(returned := steps[at], Outputs):
        return _Split(steps[: at + 1], (dataclasses.replace(returned, views=()), *steps[at + 1 :]))
    return _Split(steps, steps)


def _instantiated(cotangent: Any) -> Any:
    if cotangent.dtype == jax.dtypes.float0:
        return None
    if not isinstance(cotangent, SymbolicZero):
        # JAX's cotangent of a complex number is the conjugate of PyTorch's.
        return jnp.conj(cotangent) if cotangent.dtype.kind == "c" else cotangent
    aval: Any = cotangent.aval
    return varying_along(jnp.zeros(aval.shape, aval.dtype), aval.manual_axis_type.varying)
