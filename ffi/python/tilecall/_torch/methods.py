"""Answers what host code asks of a tensor without going through PyTorch's dispatcher.

To PyTorch every tensor is on the CPU, so that its CPU build is enough. Only host code is told that
they are on the device that JAX runs on.
"""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import indices
from .recorder import Recorder, is_meta, is_wrapper
from .selections import Selections
from .stand_ins import Address, Number

_HOST = torch.device("cpu")
_NEED_DATA = (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.__reduce_ex__)
_TO_NUMBERS = (Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.__complex__)
_READ_UNSEEN = (torch.tensor_split, Tensor.tensor_split)
"""Functions that read a tensor's memory without going through the dispatcher."""
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_MOVES = (*_FROM_DATA, Tensor.to)


class Methods(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder, is_gpu: bool) -> None:
        super().__init__()
        self._recorder, self._is_gpu = recorder, is_gpu
        self.selections = Selections(recorder, self._call)
        self._answers: dict[Any, Callable[..., Any]] = {
            Tensor.device.__get__: lambda _: torch.device("cuda", 0) if is_gpu else _HOST,
            Tensor.is_cuda.__get__: lambda _: is_gpu,
            Tensor.is_cpu.__get__: lambda _: not is_gpu,
            Tensor.get_device: lambda _: 0 if is_gpu else -1,
            Tensor.cuda: lambda tensor, *_, **__: self._moved(tensor),
            Tensor.cpu: lambda tensor, **_: tensor.clone() if is_gpu else tensor,
            Tensor.pin_memory: lambda tensor: tensor.clone(),
            Tensor.record_stream: lambda *_: None,
            Tensor.data_ptr: lambda tensor: Address(recorder, tensor),
            Tensor.untyped_storage: self._storage,
            Tensor.storage: lambda tensor: Address(recorder, tensor).refuse(),
        }
        self._answers_if_traced: dict[Any, Callable[..., Any]] = {
            Tensor.item: self._item,
            Tensor.__bool__: lambda tensor: bool(tensor.to(torch.bool)),
            Tensor.tolist: self._list,
            Tensor.__deepcopy__: lambda tensor, _: tensor.detach().clone(),
            Tensor.__repr__: lambda *_, **__: recorder.text(),
            Tensor.__format__: lambda *_: recorder.text(),
            **dict.fromkeys(_NEED_DATA, lambda *_, **__: recorder.refuse_value("reading a tensor")),
            **dict.fromkeys(_TO_NUMBERS, lambda _: recorder.refuse_value("a Python number")),
        }

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = self._call(function, args, dict(kwargs or {}))
        for each in result if isinstance(result, tuple | list) else [result]:
            self._recorder.hand_out(each)
        return result

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        leaves = tree_leaves((args, kwargs))
        if any(isinstance(it, Tensor) and recorder.on_host(it) is not it for it in leaves):
            args, kwargs = tree_map_only(Tensor, recorder.on_host, (args, kwargs))
        if (selected := self.selections.answer(function, args, kwargs)) is not NotImplemented:
            return selected
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                recorder.check_shape(leaf)
                recorder.keep_gradient(leaf)
        if any(map(is_meta, leaves)):
            return function(*args, **kwargs)
        if answer := self._answers.get(function):
            return answer(*args, **kwargs)
        if (answer := self._answers_if_traced.get(function)) and self._is_traced(args[0]):
            return answer(*args, **kwargs)

        if function in _NEED_DATA:
            recorder.share(args[0])
        if function == Tensor.data.__set__:
            recorder.check_swap(*args)
        # To PyTorch the tensors are on the CPU, so a GPU's would get the wrong device's autocast.
        if self._is_gpu and any(map(torch.is_autocast_enabled, ("cuda", "cpu"))):
            recorder.refuse(
                "`torch.autocast` cannot be traced for a GPU; convert the arrays instead"
            )
        device = kwargs.get("device")
        if device is not None:
            kwargs["device"] = _HOST
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if (
            function is Tensor.to
            and len(args) > 1
            and isinstance(args[1], str | int | torch.device)
        ):
            device, args = args[1], (args[0], _HOST, *args[2:])
        if function is Tensor.new_tensor:
            function, kwargs, args = torch.tensor, {"dtype": args[0].dtype} | kwargs, args[1:]
        if function in _FROM_DATA and args and any(map(self._is_traced, tree_leaves(args[0]))):
            return self._from_traced_data(function, *args, **kwargs)
        if function in _READ_UNSEEN and any(map(self._is_traced, leaves[1:])):
            recorder.refuse_value("a split at traced positions")
        if function is torch.nn.functional.one_hot:
            indices.check_classes(recorder, *args, **kwargs)
        for leaf in leaves:
            if isinstance(leaf, Address):
                leaf.refuse()
        if any(isinstance(leaf, Number) for leaf in leaves):
            return _with_numbers(function, args, kwargs)
        result = function(*args, **kwargs)
        if function in _MOVES and device is not None and "cpu" not in str(device):
            return self._moved(result)
        return result

    def _moved(self, tensor: Any) -> Any:
        """To the GPU, where NumPy no longer shares it."""
        is_shared = not is_wrapper(tensor) and self._recorder.is_shared(tensor)
        return tensor.clone() if is_shared else tensor

    def _is_traced(self, value: Any) -> bool:
        is_tensor = isinstance(value, Tensor) and not is_wrapper(value)
        return isinstance(value, Number) or (is_tensor and not self._recorder.is_known(value))

    def _from_traced_data(self, function: Any, data: Any, dtype: Any = None, **more: Any) -> Any:
        """PyTorch reads the items of a list where no mode can see it."""
        if isinstance(data, Tensor):
            return function(data, dtype=dtype, **more)

        def example(item: Any) -> Any:
            return item.example if isinstance(item, Number) else torch.ones((), dtype=item.dtype)

        dtype = dtype or torch.tensor(tree_map_only((Number, Tensor), example, data)).dtype

        def build(item: Any) -> Any:
            if isinstance(item, list | tuple):
                return torch.stack([*map(build, item)])
            item = item.tensor if isinstance(item, Number) else item
            return torch.as_tensor(item, dtype=dtype).detach().reshape(()).clone()

        return build(data)

    def _item(self, tensor: Any) -> Any:
        """Host code is about to test a `bool`, and may do so by `is`."""
        return bool(tensor) if tensor.dtype == torch.bool else Number(self._recorder, tensor)

    def _list(self, tensor: Any) -> Any:
        return [*map(self._list, tensor)] if tensor.ndim else Number(self._recorder, tensor)

    def _storage(self, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        start = Address(self._recorder, tensor.as_strided((0,), (1,), 0))
        return types.SimpleNamespace(
            data_ptr=lambda: start, nbytes=storage.nbytes, size=storage.size
        )


def _with_numbers(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Passes each number as a tensor with no axes, which must not widen the result."""
    if function in (torch.full, torch.full_like, Tensor.new_full) and isinstance(args[-1], Number):
        return function(*args[:-1], args[-1].example, **kwargs).fill_(args[-1].tensor)
    if function in (Tensor.__getitem__, Tensor.__setitem__):
        return function(*tree_map_only(Number, lambda number: number.tensor, args))
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    # A `where`'s condition has no say in its dtype.
    partner = max(tensors, key=lambda it: it.dtype != torch.bool, default=torch.tensor(True))
    halves = []

    def convert(number: Number) -> Any:
        dtype = torch.result_type(partner, number.example)
        if dtype.is_floating_point and dtype.itemsize < 4:
            halves.append(dtype)
            dtype = torch.float32
        return number.tensor.to(dtype)

    args, kwargs = tree_map_only(Number, convert, (args, kwargs))
    result = function(*args, **kwargs)
    is_widened = halves and all(it.dtype != torch.float32 for it in tensors)
    return result.to(halves[0]) if is_widened and result.dtype == torch.float32 else result
