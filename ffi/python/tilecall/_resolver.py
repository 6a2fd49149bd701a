"""Turns a call whose arguments are bound into a jitted function of its arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import _jitted, _native, _symbolic, _winners
from ._arrays import Slot, arrays_in
from ._autotune import Autotuner
from ._binding import Binding
from ._conventions import Reading
from ._errors import CompilationError
from ._jit import JITFunction
from ._jitted import Choice, Frame, Function
from ._kernel import Grid, Kernel, Named
from ._operand_faults import remark_on_scalars

Zeroed = Sequence[int] | Callable[[Named], Sequence[int]]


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
    frame: Frame
    capability: int | None
    _latest: _Resolved | None = None

    def function(self, kernel: Kernel, grid: Grid, zeroed: Zeroed) -> Function:
        """`zeroed` must be the same each time, unless it is a function."""
        source, latest = kernel._jit._function, self._latest
        state = None if callable(zeroed) else _decorator_state(kernel)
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
        symbols: dict[_native.Prepared, _symbolic.Symbols] = {}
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
            if not _winners.are_pinned:  # A pin keeps one launch, and so needs no room for all.
                _native.check_room(self.frame.name, list(symbols))
            return prepared

        try:
            candidates = kernel._candidates(self.binding.named, prepare)
        except CompilationError as error:
            for remark in filter(None, (remark_on_scalars(self.binding), self.reading.remark)):
                error.add_note(remark)
            raise
        except TypeError as error:
            if Slot.__name__ in str(error):
                error.add_note(
                    "Of an array or a traced scalar, only the shape and dtype are known."
                )
            raise
        choices = [
            Choice(each, self._zeroed(kernel, each.named, zeroed), symbols[each.prepared])
            for each in candidates
        ]
        tuning_key = tuner._tuning_key(candidates) if tuner and len(candidates) > 1 else None
        function = _jitted.find(self.frame, self.binding, choices, tuning_key)
        # A failed assertion leaves no launch to check, and a symbol leaves only part of one.
        is_whole = attempts == len(launches) and not any(symbols.values())
        self._latest = _Resolved(function, source, state, launches) if is_whole else None
        return function

    def _zeroed(self, kernel: Kernel, named: Named, indices: Zeroed) -> tuple[int, ...]:
        tuner = kernel._tuner
        if callable(indices):
            indices = indices(kernel._jit._namespaces.defaults | named)
        reset = [named.get(name) for name in tuner.reset_to_zero] if tuner else []
        results = [
            slot.index for slot in arrays_in(reset) if isinstance(slot, Slot) and slot.is_result
        ]
        aliased = {result for _, result in self.binding.aliases}  # These start as their inputs.
        return self.binding.zeroed(indices, [index for index in results if index not in aliased])
