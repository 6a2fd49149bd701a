"""Turns a call whose arguments are bound into a jitted function of its arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from . import _jax, _native, _symbolic, _winners
from ._arrays import Slot
from ._autotune import Autotuner, labels
from ._binding import Binding
from ._conventions import Reading
from ._custom_call import CustomCall, Result
from ._errors import CompilationError
from ._jit import JITFunction
from ._kernel import Candidate, Grid, Kernel, Named
from ._lru import Lru

Zeroed = Sequence[int] | Callable[[Named], Sequence[int]]
Function = Callable[..., Any]
_Symbols = dict[int | str, Any]

_functions: Lru[Function] = Lru(1024)


class _Resolved(NamedTuple):
    """A function, and what it was made from."""

    function: Function
    source: _native.Function
    state: bytes | None
    launches: list[tuple[Named, _native.Prepared]]


def _decorator_state(kernel: Kernel) -> bytes | None:
    """All that the decorators' choices rest on, unless they run functions of the user's."""
    if isinstance(kernel, JITFunction):
        return b""
    if not (isinstance(kernel, Autotuner) and isinstance(kernel.fn, JITFunction)):
        return None
    pins = _winners.epoch and (_winners.epoch, _winners.jax_device())
    configs = list(map(vars, kernel.configs))
    return _native.plain_key((configs, kernel.keys, kernel.reset_to_zero, kernel._pruning, pins))


@dataclasses.dataclass
class Resolver:
    """What follows from a call's arguments alone, so that it serves every call like it.

    All else can change between two calls, and is asked again: the kernel's source and scope, its
    decorators, and the caller's functions.
    """

    binding: Binding
    reading: Reading
    structure: Any
    """The outputs' pytree."""
    varying: tuple[frozenset[Any], ...]
    name: str
    metadata: bytes
    capability: int | None
    has_side_effect: bool
    cost: tuple[tuple[str, int], ...]
    _latest: _Resolved | None = None

    def function(self, kernel: Kernel, grid: Grid, zeroed: Zeroed) -> Function:
        """`zeroed` must be the same each time."""
        source, state, latest = kernel._jit._function, _decorator_state(kernel), self._latest
        if (
            latest
            and state is not None
            and latest.state == state
            and latest.source is source
            and _native.are_current(source, grid, latest.launches)
        ):
            return latest.function

        jit, tuner = self.reading.apply(kernel._jit), kernel._tuner
        launches: list[tuple[Named, _native.Prepared]] = []
        symbols: dict[_native.Prepared, _Symbols] = {}
        attempts = 0

        def prepare(named: Named) -> _native.Prepared:
            nonlocal attempts
            attempts += 1
            lengths, masked, found = _symbolic.mask_launch(jit, grid, named)
            prepared = _native.prepare(
                jit, lengths, masked, for_xla=True, capability=self.capability
            )
            launches.append((named, prepared))
            symbols[prepared] = found
            return prepared

        try:
            candidates = kernel._candidates(self.binding.named, prepare)
        except CompilationError as error:
            if self.reading.remark:
                error.add_note(self.reading.remark)
            raise
        except TypeError as error:
            if Slot.__name__ in str(error):
                error.add_note(
                    "Of an array or a traced scalar, only the shape and dtype are known."
                )
            raise
        zeroes = [self._zeroed(kernel, candidate.named, zeroed) for candidate in candidates]
        tuning_key = tuner._tuning_key(candidates) if tuner and len(candidates) > 1 else None
        chosen = [symbols[each.prepared] for each in candidates]
        codes = [(each.prepared.key, *symbols[each.prepared].items()) for each in candidates]
        key = (*codes, *labels(candidates), *zeroes, tuning_key, self._identity())
        function = _functions.get(key)
        if function is None:
            function = self._make_function(candidates, zeroes, chosen, tuning_key)
            _functions.put(key, function)
        # A failed assertion leaves no launch to check, and a symbol leaves only part of one.
        is_whole = attempts == len(launches) and not any(symbols.values())
        self._latest = _Resolved(function, source, state, launches) if is_whole else None
        return function

    def _zeroed(self, kernel: Kernel, named: Named, indices: Zeroed) -> tuple[int, ...]:
        tuner = kernel._tuner
        if callable(indices):
            indices = indices(kernel._jit._namespaces.defaults | named)
        reset = [named.get(name) for name in tuner.reset_to_zero] if tuner else []
        reset = [getattr(argument, "base", argument) for argument in reset]  # For descriptors.
        results = [slot.index for slot in reset if isinstance(slot, Slot) and slot.is_result]
        return self.binding.zeroed(indices, results)

    def _identity(self) -> tuple[Any, ...]:
        binding = self.binding
        types = [(slot.shape, slot.dtype) for slot in binding.operands + binding.results]
        buffers = (*types, binding.aliases, *binding.refs, self.structure, self.varying)
        return (buffers, self.name, self.metadata, self.has_side_effect, self.cost)

    def _make_function(
        self,
        candidates: list[Candidate],
        zeroes: list[tuple[int, ...]],
        symbols: list[_Symbols],
        tuning_key: str | None,
    ) -> Function:
        binding, outputs = self.binding, len(self.binding.results)
        prepared = [candidate.prepared for candidate in candidates]
        # A Ref that may change is an aliased operand, whose result comes after the outputs.
        zeroed_refs = {binding.refs[i - outputs] for each in zeroes for i in each if i >= outputs}
        written = zeroed_refs.union(*map(_native.written_operands, prepared))
        updated = [ref for ref in binding.refs if ref in written]
        updates = tuple((ref, outputs + position) for position, ref in enumerate(updated))
        zeroes = [
            tuple(i if i < outputs else dict(updates)[binding.refs[i - outputs]] for i in each)
            for each in zeroes
        ]
        slots = binding.results + [binding.operands[ref] for ref in updated]
        aliases = binding.aliases + updates
        buffers = _symbolic.mask_buffers(binding.operands, slots, symbols)
        described = _native.describe(
            self.name,
            self.metadata,
            buffers.operands,
            buffers.results,
            aliases,
            list(zip(labels(candidates), prepared, zeroes, strict=True)),
            tuning_key,
            buffers.blanks,
        )
        if binding.named.get("debug") is True:
            print(*dict.fromkeys(each.ir for each in prepared), sep="\n")
        varying = self.varying + (frozenset(),) * len(updated)
        results = [Result(s.shape, s.dtype, axes) for s, axes in zip(slots, varying, strict=True)]
        # A call with no results can only be meant for its effects.
        has_side_effect = self.has_side_effect or not results
        call = CustomCall(
            self.name, *described, tuple(results), aliases, has_side_effect, self.cost
        )
        return _jitted(call, self.structure, binding.refs, updates, buffers.carrier)


def _jitted(
    call: CustomCall,
    structure: Any,
    refs: list[int],
    updates: Sequence[tuple[int, int]],
    carrier: tuple[Any, ...],
) -> Function:
    """It dispatches fast alone, and leaves no call of its own in a trace."""

    def tilecall(*arrays: Any) -> Any:
        operands = [array[...] if index in refs else array for index, array in enumerate(arrays)]
        if carrier:
            operands.append(jax.numpy.zeros(carrier, bool))
        results = _jax.primitive.bind(*operands, call=call)
        for operand, result in updates:
            arrays[operand][...] = results[result]
        return structure.unflatten(results[: structure.num_leaves])

    return jax.jit(tilecall, inline=True)
