"""One run of host code: its steps so far, and what each tensor is on the tape.

A tensor is *known* if it has real data that no traced value went into, as `cu_seqlens` has when it
is a constant. PyTorch itself computes on those, so host code can read them. Every other tensor is a
fake one, or a real one whose data went stale when a step wrote to it.
"""

import contextlib
import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from .dtypes import tensor_of, to_numpy, to_torch
from .errors import UnknownValue, Untraceable, brief_place, place
from .kept import History
from .messages import is_for_people
from .tape import Check, Constant, Decision, Earlier, Step, Storage, View
from .unfilled import Unfilled

_MOST_DECISIONS = 64
_HISTORY = "_tilecall_history"
"""An attribute of a storage that steps have written to, which lasts as long as that does."""
_FAKE_MODE = FakeTensorMode(allow_fallback_kernels=False)
"""One for all runs, since host code may keep a tensor."""


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def is_wrapper(tensor: Any) -> bool:
    """Whether its class answers operators itself, as a quantised tensor's does from its parts."""
    own = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return own and not isinstance(tensor, FakeTensor)


def is_meta(value: Any) -> bool:
    """Whether it is the `meta` device, or a tensor there."""
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return not isinstance(value, FakeTensor) and bool(value.is_meta)
    return isinstance(value, str | torch.device) and str(value) == "meta"


@dataclasses.dataclass
class _Memory:
    """What the recorder knows of one of PyTorch's storages."""

    held: Any
    """The storage, so that no other gets its address."""
    is_own: bool
    """Whether this run made it. Any other is the caller's or the library's, and never changes."""
    is_known: bool
    is_uninitialised: bool = False
    taped: Storage | None = None
    earlier: Earlier | None = None
    is_shared: bool = False
    """Whether NumPy has it too, and may write to it unseen."""
    may_be_out_of_range: bool = False
    """Whether it holds indices of ours that are meant to miss."""


class Recorder:
    def __init__(self, choices: Sequence[bool]) -> None:
        """`choices` answers the first tests of traced values. The later ones come out true."""
        self.steps: list[Step] = []
        self.fake_mode = _FAKE_MODE
        self.is_tuning = False
        """Whether the steps are for only one configuration of a launch."""
        self.refusal: Untraceable | None = None
        """The first, kept since host code may catch it and go on."""
        self.truths: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """The traced numbers of type `bool` that host code still holds."""
        self._choices, self._decided, self._storages = choices, 0, 0
        self._memories: dict[int, _Memory] = {}
        self._host_copies: dict[int, tuple[Any, Any]] = {}
        self._inputs: set[int] = set()
        self._stale: dict[int, str] = {}
        """Where the run first used each kept storage that holds an earlier call's values."""
        self._shapeless: dict[int, tuple[Any, str]] = {}
        """The storages of the tensors of unknown shape, and where each was made."""
        self._handed_out: list[weakref.ref[Any]] = []
        """The real tensors that host code got, and may keep."""
        self._gradients: dict[int, tuple[Any, Any]] = {}
        """The parameters that the run has used, each with the `grad` that it had."""
        self._first_text: str | None = None
        """Where the run first made text of a traced value, other than to print it."""

    def refuse(
        self, problem: str, kind: type[Untraceable] = Untraceable, where: str | None = None
    ) -> NoReturn:
        error = kind(f"{where or place()}: {problem}")
        self.refusal = self.refusal or error
        raise error

    def refuse_value(self, use: str, where: str | None = None) -> NoReturn:
        self.refuse(
            f"{use} needs values that are not known while JAX traces. Pass the arrays that they "
            "come from as constants, such as NumPy arrays made outside `jax.jit`, or compute with "
            "tensors of fixed shape there",
            UnknownValue,
            where,
        )

    def text(self) -> str:
        """In place of a traced value's. A run that raises has made it for its error."""
        if not (self._first_text or is_for_people()):
            self._first_text = place()
        return "<traced>"

    def finish(self) -> None:
        """For a run that did not raise."""
        if self._first_text:
            self.refuse_value("text that is not printed, logged or raised", self._first_text)
        # A kept tensor that the run writes to is a workspace. Any other is a remembered result.
        for where in self._stale.values():
            self.refuse(
                "it reads a tensor that it computed from an earlier call's arguments, and kept; "
                "switch that cache off",
                where=where,
            )

    def hand_out(self, tensor: Any) -> None:
        with torch._C.DisableTorchFunction():
            if type(tensor) is torch.Tensor and torch._C._has_storage(tensor):
                self._handed_out.append(weakref.ref(tensor))

    def keep_gradient(self, tensor: Any) -> None:
        """A `backward()` in the host code would leave a traced value in a module's parameter."""
        with torch._C.DisableTorchFunction():
            if not isinstance(tensor, FakeTensor) and tensor.requires_grad and tensor.is_leaf:
                self._gradients.setdefault(id(tensor), (tensor, tensor.grad))

    def close(self) -> None:
        """Marks the real tensors that outlive the run, and that lack what its steps wrote."""
        for parameter, gradient in self._gradients.values():
            if parameter.grad is not gradient:
                parameter.grad = gradient
        for tensor in (each() for each in self._handed_out):
            with torch._C.DisableTorchFunction():
                if tensor is not None and hasattr(tensor.untyped_storage(), _HISTORY):
                    tensor.__class__ = Unfilled

    def traced(self, shape: Sequence[int], dtype: Any) -> Any:
        """A new row-major tensor, whose elements JAX's program is given."""
        with unrecorded(), self.fake_mode:
            tensor = self.own(torch.empty(shape, dtype=to_torch(dtype), device="cpu"))
        self._inputs.add(self.target(tensor).storage.number)
        return tensor

    def of_unknown_shape(self, shape: Sequence[int], dtype: Any) -> Any:
        """A tensor that no step may use."""
        with unrecorded(), self.fake_mode:
            tensor = torch.empty(shape, dtype=dtype, device="cpu")
            self._shapeless[tensor.untyped_storage()._cdata] = tensor, place()
        return tensor

    def check_shape(self, tensor: Any) -> None:
        if not (self._shapeless and isinstance(tensor, FakeTensor)):
            return
        with torch._C.DisableTorchFunction():
            found = self._shapeless.get(tensor.untyped_storage()._cdata)
        if found:
            self.refuse_value(f"this use of what was selected by a mask, at {found[1]},")

    def check_swap(self, *tensors: Any) -> None:
        """For a tensor that is to take another's memory."""
        if len({isinstance(it, FakeTensor) for it in tensors}) > 1:
            self.refuse("it swaps a tensor's memory for a traced one's; use `copy_`")

    def known(self, array: np.ndarray[Any, Any]) -> Any:
        with unrecorded():
            return self.own(tensor_of(array))

    def on_host(self, tensor: Any) -> Any:
        """The tensor, or a copy if it is a constant that lies on a real GPU."""
        with torch._C.DisableTorchFunction():
            if tensor.is_cpu or tensor.is_meta:
                return tensor
        if id(tensor) not in self._host_copies:
            with unrecorded():
                self._host_copies[id(tensor)] = tensor, tensor.detach().cpu()
        return self._host_copies[id(tensor)][1]

    def own(self, tensor: Any, is_uninitialised: bool = False) -> Any:
        """Notes a tensor that this run has made."""
        storage, is_known = self._storage(tensor), not isinstance(tensor, FakeTensor)
        self._memories.setdefault(
            storage._cdata, _Memory(storage, True, is_known, is_uninitialised)
        )
        return tensor

    def _storage(self, tensor: Any) -> Any:
        if is_wrapper(tensor):
            self.refuse(
                f"a `{type(tensor).__name__}` has no elements of its own for a kernel or a result; "
                "use the plain tensors that it holds"
            )
        with torch._C.DisableTorchFunction():
            if is_meta(tensor) or tensor.layout != torch.strided:
                kind = "on the `meta` device" if is_meta(tensor) else f"of {tensor.layout}"
                self.refuse(f"a tensor {kind} has no equal in JAX; use a dense one, with elements")
            return tensor.untyped_storage()

    def _memory(self, tensor: Any) -> _Memory:
        self.check_shape(tensor)
        storage = self._storage(tensor)
        if storage._cdata not in self._memories:
            history: History | None = getattr(storage, _HISTORY, None)
            is_known = not (history or isinstance(tensor, FakeTensor))
            earlier = history.content if history else None
            self._memories[storage._cdata] = _Memory(storage, False, is_known, earlier=earlier)
            if history and history.holds_traced_values:
                self._stale[storage._cdata] = place()
        return self._memories[storage._cdata]

    def is_known(self, tensor: Any) -> bool:
        return self._memory(tensor).is_known

    def may_change_data(self, tensor: Any) -> bool:
        return self._memory(tensor).is_own and not self.is_tuning

    def data_changed(self, tensor: Any) -> None:
        """Notes that PyTorch wrote to a known tensor."""
        memory = self._memory(tensor)
        memory.is_uninitialised, memory.taped = False, None

    def share(self, tensor: Any) -> None:
        """Notes that NumPy has a known tensor's memory."""
        self._memory(tensor).is_shared = True

    def is_shared(self, tensor: Any) -> bool:
        memory = self._memory(tensor)
        return memory.is_shared and not memory.held.resizable()

    def allow_out_of_range(self, index: Any) -> Any:
        """Where such an index misses, JAX writes nothing and reads NaN."""
        self._memory(index).may_be_out_of_range = True
        return index

    def may_be_out_of_range(self, index: Any) -> bool:
        return self._memory(index).may_be_out_of_range

    def require(self, holds: Any, problem: str) -> None:
        """Has the program fail unless a `bool` tensor is true."""
        self.steps.append(Check(self.view(holds), True, f"{brief_place()}: {problem}"))

    def view(self, tensor: Any) -> View:
        """For a step that reads the tensor."""
        memory = self._memory(tensor)
        with torch._C.DisableTorchFunction():
            if tensor.is_conj() or tensor.is_neg():
                self.refuse("a tensor that is lazily conjugated or negated cannot be traced")
            dtype = to_numpy(tensor.dtype)
            if memory.is_shared and memory.is_known:
                if not memory.taped or memory.taped.initial != _snapshot(memory.held, dtype):
                    self.data_changed(tensor)
            if memory.taped is None:
                has_data = memory.is_known and not memory.is_uninitialised
                initial = _snapshot(memory.held, dtype) if has_data else memory.earlier
                memory.taped = Storage(self._storages, initial)
                self._storages += 1
            layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
            return View(memory.taped, memory.held.nbytes(), dtype, *layout)

    def target(self, tensor: Any) -> View:
        """For a step that writes to the tensor."""
        view, memory = self.view(tensor), self._memory(tensor)
        if memory.is_own and self.is_shared(tensor):
            self.refuse(
                "it writes traced values to a tensor that shares its memory with an array of "
                "NumPy, which cannot hold them; write to a `clone()`"
            )
        if memory.is_own:
            setattr(memory.held, _HISTORY, History(view, self.steps, self._inputs))
        if memory.is_own and memory.is_known and memory.is_uninitialised:
            with unrecorded():  # If PyTorch itself is later given it, NaNs show where zeros hide.
                memory.held.fill_(0xFF)
        memory.is_known = False
        self._stale.pop(memory.held._cdata, None)
        return view

    def decide(self, condition: Any) -> bool:
        """Answers a test of a traced `bool`. `paths` has the other answer tried in another run."""
        if self.is_tuning:
            self.refuse_value("a test in a heuristic or a hook")
        if self._decided == _MOST_DECISIONS:
            self.refuse_value("a loop on a tensor's value")
        self.steps.append(Decision(self.view(condition), place()))
        self._decided += 1
        return self._decided > len(self._choices) or self._choices[self._decided - 1]


def _snapshot(storage: Any, dtype: np.dtype[Any]) -> Constant:
    with unrecorded():
        data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy().tobytes()
    data += bytes(-len(data) % dtype.itemsize)
    first = data[: dtype.itemsize]
    return Constant(dtype, first if data == first * (len(data) // dtype.itemsize) else data)
