"""Describes a call to XLA, and wraps it in a jitted function of the call's arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from . import _jax, _native, _symbolic
from ._autotune import labels
from ._binding import Binding
from ._custom_call import CustomCall, Declared, Result
from ._kernel import Candidate
from ._lru import Lru
from ._operand_faults import refuse_tested_scalars

Function = Callable[..., Any]

_functions: Lru[Function] = Lru(1024)


class Frame(NamedTuple):
    """What a call says of itself, apart from its kernel and its arguments."""

    name: str
    structure: Any
    """The outputs' pytree."""
    declared: tuple[Declared, ...]
    metadata: bytes
    has_side_effect: bool
    cost: tuple[tuple[str, int], ...]


class Choice(NamedTuple):
    candidate: Candidate
    zeroed: tuple[int, ...]
    """The Refs are counted after the outputs."""
    symbols: _symbolic.Symbols


def find(frame: Frame, binding: Binding, choices: list[Choice], tuning_key: str | None) -> Function:
    """Equal calls get one function, so that JAX compiles it once."""
    names = labels([choice.candidate for choice in choices])
    codes = [(each.candidate.prepared.key, each.zeroed, *each.symbols.items()) for each in choices]
    types = [(slot.shape, slot.dtype) for slot in binding.operands + binding.results]
    key = (frame, *codes, *names, tuning_key, *types, binding.aliases, *binding.refs)
    function = _functions.get(key)
    if function is None:
        function = _make(frame, binding, list(zip(names, choices, strict=True)), tuning_key)
        _functions.put(key, function)
    return function


def _make(
    frame: Frame, binding: Binding, named: list[tuple[str, Choice]], tuning_key: str | None
) -> Function:
    choices, outputs = [choice for _, choice in named], len(binding.results)
    prepared = [choice.candidate.prepared for choice in choices]
    refuse_tested_scalars(binding, prepared)
    writes = [write for each in prepared for write in _native.written_operands(each)]

    # A Ref that may change is an aliased operand, whose result comes after the outputs.
    refs = dict(enumerate(binding.refs, outputs))
    changed = {refs[index] for choice in choices for index in choice.zeroed if index in refs}
    changed.update(operand for operand, _ in writes)
    updated = [ref for ref in binding.refs if ref in changed]
    updates = {ref: result for result, ref in enumerate(updated, outputs)}
    slots = binding.results + [binding.operands[ref] for ref in updated]
    aliases = (*binding.aliases, *updates.items())

    buffers = _symbolic.mask_buffers(binding.operands, slots, [each.symbols for each in choices])
    candidates = [
        (name, each.candidate.prepared, [updates[refs[i]] if i in refs else i for i in each.zeroed])
        for name, each in named
    ]
    described = _native.describe(
        frame.name,
        frame.metadata,
        buffers.operands,
        buffers.results,
        aliases,
        candidates,
        tuning_key,
        buffers.blanks,
    )
    if binding.named.get("debug") is True:
        print(*dict.fromkeys(each.ir for each in prepared), sep="\n")

    declared = frame.declared + (Declared(),) * len(updated)
    results = [Result(s.shape, s.dtype, each) for s, each in zip(slots, declared, strict=True)]
    stored = {operand for operand, is_direct in writes if is_direct}.difference(dict(aliases))
    call = CustomCall(
        frame.name,
        *described,
        tuple(results),
        aliases,
        frame.has_side_effect or not results,  # With no results, it can only be meant for that.
        frame.cost,
        tuple(binding.names[operand] for operand in sorted(stored)),
    )
    return _jit(call, frame.structure, binding.refs, updates, buffers.carrier)


def _jit(
    call: CustomCall,
    structure: Any,
    refs: Sequence[int],
    updates: dict[int, int],
    carrier: tuple[Any, ...],
) -> Function:
    """It dispatches fast alone, and leaves no call of its own in a trace."""

    def tilecall(*arrays: Any) -> Any:
        operands = [array[...] if index in refs else array for index, array in enumerate(arrays)]
        if carrier:
            operands.append(jax.numpy.zeros(carrier, bool))
        results = _jax.primitive.bind(*operands, call=call)
        for operand, result in updates.items():
            arrays[operand][...] = results[result]
        return structure.unflatten(results[: structure.num_leaves])

    return jax.jit(tilecall, inline=True)
