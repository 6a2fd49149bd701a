"""Has JAX trace a tape."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.varying import varying_along
from . import accumulation, checks, operators
from .calls import replay_launch
from .memory import Content, Memory, reinterpret
from .tape import (
    Branch,
    Check,
    Fill,
    Gradients,
    Launch,
    Operation,
    Outputs,
    Tape,
    View,
    walk,
    written,
)


@contextlib.contextmanager
def _exact_types() -> Iterator[None]:
    """Host code's 64-bit tensors stay 64-bit, since kernels and packed integers count on that."""
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        with jax.numpy_rank_promotion("allow"):
            yield


class Replay:
    """One pass along a tape."""

    def __init__(self, contents: dict[int, Content], is_for_gpu: bool, varying: Any) -> None:
        """`varying` has the axes of a `shard_map` that the results are to vary along."""
        self.memory = Memory(contents, (), self._recall)
        self._is_for_gpu, self._varying = is_for_gpu, varying
        self._is_taken: Any = True
        """False in a branch that runs only because `vmap` runs both."""
        self._checks: list[tuple[Any, str]] = []
        """The checks that nothing waits for yet."""
        self._last_product: set[int] = set()
        """The storage that the last matrix product was written to."""

    def outputs(self, tape: Tape) -> list[Any]:
        return self._narrowed(lambda: self._run(tape, None))

    def gradients(self, tape: Tape, cotangents: Sequence[Any]) -> list[Any]:
        """The tape starts at the function's return, or before."""
        return self._narrowed(lambda: self._run(tape, cotangents))

    def _recall(self, tape: Tape) -> Any:
        return Replay({}, self._is_for_gpu, frozenset())._run(tape, None)[0]

    def _narrowed(self, run: Callable[[], list[Any]]) -> list[Any]:
        with _exact_types():
            results = run()
        dtypes = [it is None or jax.dtypes.canonicalize_dtype(it.dtype) for it in results]
        with _exact_types():
            return [
                it if it is None else it.astype(to) for it, to in zip(results, dtypes, strict=True)
            ]

    def _run(self, tape: Tape, cotangents: Sequence[Any] | None) -> list[Any]:
        ends = [step.views for step in walk(tape) if isinstance(step, Outputs | Gradients)]
        results = [view for views in ends for view in views if view]
        self.memory = Memory(self.memory.contents, results, self._recall)
        for step in tape:
            match step:
                case Fill(result, value):
                    self.memory.fill(result, value)
                case Operation():
                    self._operate(step)
                case Launch():
                    tokens = [checks.token(*each) for each in self._checks]
                    self._checks = []
                    replay_launch(step, self.memory, tokens, self._is_for_gpu)
                case Check(condition, wanted, message):
                    holds = self.memory.read(condition).reshape(()) == wanted
                    self._checks = [*self._checks, (holds | ~jnp.bool_(self._is_taken), message)]
                case Branch():
                    return self._branch(step, cotangents)
                case Outputs() if cotangents is None:
                    return self._results(step.views)
                case Outputs() if cotangents is not None:
                    for view, value in zip(step.cotangents, cotangents, strict=True):
                        if view is not None:
                            self.memory.write(view, value.astype(view.dtype))
                case Gradients(views):
                    return self._results(views)
        raise AssertionError("a tape ends with its results")

    def _operate(self, step: Operation) -> None:
        def value(leaf: Any) -> Any:
            return self.memory.read(leaf) if isinstance(leaf, View) else leaf

        if step.name in operators.PRODUCTS:
            self._after_the_last_product(step)
        if self._is_for_gpu and accumulation.is_large(step, self.memory):
            accumulation.accumulate(step, self.memory, self._varying)
            return
        args, keywords = jax.tree.map(value, (step.args, step.keywords))
        for view, result in zip(step.results, operators.apply(step, args, keywords), strict=True):
            if view is not None:
                self.memory.write(view, result)

    def _after_the_last_product(self, step: Operation) -> None:
        """Host code multiplies in chunks to save memory. XLA would merge the chunks' products, with
        copies, or put some off while all that they read stays alive.
        """
        last, self._last_product = self._last_product, written(step)
        factor = [each for each in step.args if isinstance(each, View)][-2].storage.number
        contents = self.memory.contents
        arrays = {n: contents[n] for n in {*last, factor} if isinstance(contents.get(n), jax.Array)}
        if len(arrays) > 1:
            contents |= lax.optimization_barrier(arrays)

    def _branch(self, step: Branch, cotangents: Sequence[Any] | None) -> list[Any]:
        condition = self.memory.read(step.condition).reshape(())

        def run(tape: Tape, is_taken: Any) -> list[Any]:
            side = copy.copy(self)
            side._is_taken = self._is_taken & is_taken
            return side._run(tape, cotangents)

        def overwritten(tape: Tape) -> int:
            numbers = {number for each in walk(tape) for number in written(each)}
            arrays = jax.tree.leaves([self.memory.contents.get(number) for number in numbers])
            return sum(array.size for array in arrays)

        # XLA copies an array that the false side overwrites, but not one that the true side does.
        taken, other = step.if_true, step.if_false
        if overwritten(other) > overwritten(taken):
            condition, taken, other = ~condition, other, taken
        results: list[Any] = lax.cond(
            condition, lambda: run(taken, condition), lambda: run(other, ~condition)
        )
        return results

    def _results(self, views: Sequence[View | None]) -> list[Any]:
        results = [None if view is None else self.memory.read(view) for view in views]
        sizes = [(view.size, at) for at, view in enumerate(views) if view and view.size]
        for check in self._checks if sizes else ():
            at = min(sizes)[1]
            results[at] = checks.checked(results[at], *check)
        return [it if it is None else varying_along(it, self._varying) for it in results]


@jax.tree_util.register_pytree_node_class
class _Wide:
    """An array of 64-bit elements, as words: JAX may narrow what it carries between two passes."""

    def __init__(self, words: Any, dtype: np.dtype[Any]) -> None:
        self.words, self.dtype = words, dtype

    def tree_flatten(self) -> tuple[list[Any], np.dtype[Any]]:
        return [self.words], self.dtype

    @classmethod
    def tree_unflatten(cls, dtype: np.dtype[Any], leaves: Sequence[Any]) -> "_Wide":
        return cls(leaves[0], dtype)


def packed(contents: dict[int, Content]) -> dict[int, Any]:
    """Storages as the residuals of a `custom_vjp`."""

    def pack(array: Any) -> Any:
        if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
            return array
        with _exact_types():
            return _Wide(reinterpret(array, np.dtype(np.uint32)), array.dtype)

    found: dict[int, Any] = jax.tree.map(pack, contents)
    return found


def unpacked(residuals: dict[int, Any]) -> dict[int, Content]:
    with _exact_types():
        return {
            number: reinterpret(it.words, it.dtype) if isinstance(it, _Wide) else it
            for number, it in residuals.items()
        }
