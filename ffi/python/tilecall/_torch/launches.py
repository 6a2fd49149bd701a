"""Records launches. Grids, heuristics and hooks run now, while host code's variables hold."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._arrays.libraries import Slot, arrays_in, is_descriptor
from .._jax import pins
from .._jax.descriptors import with_base
from .._kernels.jit import JITFunction
from .._kernels.kernel import Grid, Kernel, Named
from ..compat._tensors import MockTensor, TensorWrapper
from . import dtypes
from .device import Gpu
from .recorder import Recorder
from .stand_ins import Address, Number
from .tape import Launch, Pointer, Step, Variant, View
from .winner import Winner

Candidates = tuple[list[tuple[str, _native.Prepared]], str | None]


class _Pending:
    """A launch whose configurations are being prepared."""

    def __init__(self, first_step: int) -> None:
        self.first_step = first_step
        self.name = ""
        self.positions: dict[Pointer, int] = {}
        self.tensors: list[Any] = []
        self.preludes: dict[_native.Prepared, list[Step]] = {}
        """What each configuration's hook and heuristics did to tensors."""
        self.grids: dict[_native.Prepared, tuple[list[Any], Callable[[], object]]] = {}
        """What each one's grid function left in the host code's variables, and that call."""


class Launches:
    """What `recording.active` holds."""

    def __init__(self, recorder: Recorder, gpu: Gpu | None, precision: str | None) -> None:
        self._recorder, self.gpu, self._precision = recorder, gpu, precision
        self._pending: _Pending | None = None
        self._last_winners: dict[int, tuple[Any, Any]] = {}
        """Each tuner, and the `best_config` that it had."""

    def close(self) -> None:
        for tuner, config in self._last_winners.values():
            tuner.best_config = config

    def launch(self, kernel: Kernel, grid: Grid, /, *args: Any, **keywords: Any) -> None:
        jit, named = kernel._jit, kernel._jit._name_arguments(args, keywords)
        if self._pending:
            self._prepare(self._pending, jit, grid, named)
            return
        with self._preparing(is_tuning=kernel._tuner is not None) as pending:
            found, key = _native.candidates(
                kernel, named, lambda it: self._prepare(pending, jit, grid, it), pins.jax_device
            )
        reset = [named.get(name) for name in kernel._tuner.reset_to_zero] if kernel._tuner else []
        self._add(pending, ([(label, prepared) for label, _, prepared in found], key), reset)
        if tuner := kernel._tuner:
            self._leave_winner(tuner, {_native.label(each): each for each in tuner.configs})

    def tune(
        self, tuner: Any, named: Named, configs: list[Any], run: Callable[[Any], object]
    ) -> object:
        """For Triton's tuner. `run` launches with a configuration, through any wrappers.

        Returns what it did for the first one, whose values `best_config` has too.
        """
        if self._pending:
            self._recorder.refuse(f"kernel `{tuner.__name__}` has two tuners; merge them")

        def prepare(config: Any) -> _native.Prepared:
            before = len(pending.preludes)
            returned = run(config)
            if len(pending.preludes) != before + 1:
                self._recorder.refuse(
                    f"a configuration of kernel `{tuner.__name__}` must make exactly one launch; "
                    "launch from its hook or wrapper outside the tuner"
                )
            tried[prepared := list(pending.preludes)[-1]] = config, returned
            return prepared

        tried: dict[_native.Prepared, tuple[Any, object]] = {}
        with self._preparing(is_tuning=True) as pending:
            candidates = _native.tuner_candidates(tuner, named, configs, prepare, pins.jax_device)
        self._add(pending, candidates, [named.get(name) for name in tuner.reset_to_zero])
        self._leave_winner(tuner, {label: tried[it][0] for label, it in candidates[0]})
        return tried[candidates[0][0][1]][1]

    def _leave_winner(self, tuner: Any, configs: dict[str, Any]) -> None:
        self._last_winners.setdefault(id(tuner), (tuner, tuner.best_config))
        tuner.best_config = Winner(self._recorder.steps, configs)

    def refuse(self, problem: str) -> None:
        self._recorder.refuse(problem)

    def for_warmup(self, value: Any) -> Any:
        """An argument, with a stand-in for each tensor."""
        if isinstance(value, Number):
            return value.example
        if isinstance(value, tuple | list):
            items = map(self.for_warmup, value)
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if is_descriptor(value):
            return with_base(value, self.for_warmup(value.base))
        return MockTensor(value.dtype) if hasattr(value, "data_ptr") else value

    @contextlib.contextmanager
    def _preparing(self, is_tuning: bool) -> Iterator[_Pending]:
        pins.is_traced |= is_tuning
        self._pending, self._recorder.is_tuning = _Pending(len(self._recorder.steps)), is_tuning
        try:
            yield self._pending
        finally:
            del self._recorder.steps[self._pending.first_step :]
            self._pending, self._recorder.is_tuning = None, False

    def _prepare(
        self, pending: _Pending, jit: JITFunction, grid: Grid, named: Named
    ) -> _native.Prepared:
        def find_lengths() -> Any:
            return grid(jit._namespaces.defaults | named) if callable(grid) else grid

        lengths = find_lengths()
        if isinstance(lengths, tuple | list):
            lengths = [n.__index__() if isinstance(n, Tensor | Number) else n for n in lengths]
        constants = {each.name for each in jit._parameters if each.is_constexpr}
        slots = {}
        for name, value in named.items():
            is_constant = name in constants or name not in jit.arg_names
            if is_constant and isinstance(value, Number):
                self._recorder.refuse_value(f"the constant `{name}` of kernel `{jit.__name__}`")
            slots[name] = value if is_constant else self._with_slots(pending, value)
        if self._precision:
            slots.setdefault("default_dot_input_precision", self._precision)
        capability = self.gpu.capability if self.gpu else None
        steps = self._recorder.steps
        try:
            prepared = _native.prepare(jit, lengths, slots, for_xla=True, capability=capability)
            pending.name, pending.preludes[prepared] = jit.__name__, steps[pending.first_step :]
            pending.grids[prepared] = _variables(grid), find_lengths
        finally:
            del steps[pending.first_step :]
        return prepared

    def _with_slots(self, pending: _Pending, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._slot(pending, value, value.dtype)
        if isinstance(value, TensorWrapper):
            return self._slot(pending, value.base, value.dtype)
        if isinstance(value, Number):
            tensor = value.for_kernel()
            return self._slot(pending, tensor, tensor.dtype, is_number=True)
        if isinstance(value, tuple | list):
            items = [self._with_slots(pending, item) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if is_descriptor(value):
            return with_base(value, self._with_slots(pending, value.base))
        if hasattr(value, "data_ptr") and isinstance(address := value.data_ptr(), Address):
            return self._slot(pending, address.tensor, value.dtype, distance=address.distance)
        if isinstance(value, Address):
            value.refuse()
        if isinstance(value, jax.Array | np.ndarray):
            self._recorder.refuse(
                "it gives a kernel an array of JAX or NumPy; pass that to the function as an "
                "argument, which makes it a tensor"
            )
        return value

    def _slot(
        self, pending: _Pending, tensor: Any, dtype: Any, is_number: bool = False, distance: int = 0
    ) -> Slot:
        tensor = self._recorder.on_host(tensor)
        own, dtype = self._recorder.view(tensor), dtypes.to_numpy(dtype)
        start = own.offset * own.dtype.itemsize + distance
        if distance and not 0 <= start <= own.storage_bytes:
            self._recorder.refuse("it moves an address out of its tensor's memory")
        offset, rest = divmod(start, dtype.itemsize)
        if rest:
            raise ValueError(f"a tensor's address is not aligned to its elements of type {dtype}")
        # As on a GPU, a pointer leads to all of its storage.
        shape = () if is_number else (max(own.storage_bytes // dtype.itemsize - offset, 0),)
        view = View(own.storage, own.storage_bytes, dtype, shape, (1,) * len(shape), offset)
        position = pending.positions.setdefault(Pointer(view, is_number), len(pending.tensors))
        if position == len(pending.tensors):
            pending.tensors.append(tensor)
        slot = Slot(shape, dtype, position, False)
        slot.is_number = is_number
        return slot

    def _add(self, pending: _Pending, candidates: Candidates, reset: list[Any]) -> None:
        # JAX's program does one thing before the launch, whichever configuration wins.
        (found, key), pointers = candidates, tuple(pending.positions)
        prelude = pending.preludes[found[0][1]]
        found = [each for each in found if pending.preludes[each[1]] == prelude]
        # A grid function may tell the host code of the configuration, through a variable.
        variables, find_lengths = pending.grids[found[0][1]]
        if any(others != variables for others, _ in pending.grids.values()):
            found = [each for each in found if pending.grids[each[1]][0] == variables]
            find_lengths()
        uses = [use for _, prepared in found for use in _native.operand_uses(prepared)]
        written = frozenset(position for position, _, is_written, _ in uses if is_written)
        self._check(pending, written)
        for _, prepared in found:
            if any(not pending.tensors[at].shape for at in _native.tested_operands(prepared)):
                self._recorder.refuse(
                    f"kernel `{pending.name}` tests the address of a scalar that it never loads, "
                    "which is always true; pass the scalar as `tilecall.scalar(x)`"
                )
        for position in written:
            self._recorder.target(pending.tensors[position])
        named = {id(tensor) for tensor in arrays_in(reset)}
        launch = Launch(
            pending.name,
            pointers,
            written,
            frozenset(at for at, tensor in enumerate(pending.tensors) if id(tensor) in named),
            tuple(Variant(label, prepared.key, prepared) for label, prepared in found),
            key if len(found) > 1 else None,
        )
        self._recorder.steps += [*prelude, launch]

    def _check(self, pending: _Pending, written: frozenset[int]) -> None:
        views = [pointer.view for pointer in pending.positions]
        for view in map(views.__getitem__, written):
            if any(it.storage == view.storage and it.dtype != view.dtype for it in views):
                self._recorder.refuse(
                    f"kernel `{pending.name}` writes to memory that it is given under two dtypes; "
                    "pass it once, and cast the pointer in the kernel"
                )
        if (
            torch.is_grad_enabled()
            and any(tensor.requires_grad for tensor in pending.tensors)
            and any(pending.tensors[position].is_floating_point() for position in written)
        ):
            self._recorder.refuse(
                f"kernel `{pending.name}` is launched outside any `torch.autograd.Function`, so it "
                "has no gradient; give it one, or pass its inputs through `jax.lax.stop_gradient`"
            )


def _variables(grid: Grid) -> list[Any]:
    """The integers in a function's closure, and in the lists, dictionaries and objects there."""
    found: list[Any] = []
    for cell in grid.__closure__ or () if inspect.isfunction(grid) else ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            value = cell.cell_contents
            items = value if isinstance(value, dict | list) else getattr(value, "__dict__", ())
            found += [value, *(items.values() if isinstance(items, dict) else items)]
    return [each for each in found if type(each) is int]
