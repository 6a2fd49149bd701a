"""Has `torch.cuda` describe JAX's GPU to host code that is being recorded, even in a CPU build."""

import contextlib
import contextvars
import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import torch
from torch._subclasses.fake_tensor import FakeTensor

from .. import _native
from .._jax import platforms
from ..compat import _driver

_H100_MULTIPROCESSORS = 132
_PUSH_HOOKS = torch._C._autograd._push_saved_tensors_default_hooks
_WAITS = "record record_event synchronize wait wait_event wait_stream".split()
_STREAM: Any = types.SimpleNamespace(
    cuda_stream=0, is_capturing=lambda: False, **dict.fromkeys(_WAITS, lambda *_, **__: _STREAM)
)
"""Every stream and event. The tape has one order, which is right whatever waits for what."""
_ACCELERATOR = {
    "is_available": True,
    "current_accelerator": torch.device("cuda"),
    "current_device_index": 0,
    "device_count": 1,
    "current_stream": _STREAM,
    "device_index": contextlib.nullcontext(),
    **dict.fromkeys(("empty_cache", "set_device_index", "set_stream", "synchronize")),
}
"""What each function of `torch.accelerator` returns."""


class Gpu(NamedTuple):
    capability: int
    name: str
    ordinal: int | None
    """None if it is not on this machine."""

    def properties(self) -> dict[str, int]:
        """As Triton's driver gives them."""
        if self.ordinal is not None:
            return _native.gpu_properties(self.ordinal)
        return _driver.absent_gpu_properties(_H100_MULTIPROCESSORS)


def target(capability: int | None) -> Gpu | None:
    """The GPU that the caller names, or else JAX's default device, if that is one."""
    device = platforms.default_device()
    if device.platform != "cpu":
        local = Gpu(platforms.capability_of(device), device.device_kind, device.local_hardware_id)
        if capability in (None, local.capability):
            return local
    return None if capability is None else Gpu(capability, f"NVIDIA sm_{capability}", None)


def _answers(gpu: Gpu) -> dict[str, Any]:
    """What each function of `torch.cuda` returns."""
    facts, (major, minor) = gpu.properties(), divmod(gpu.capability, 10)
    memory = None if gpu.ordinal is None else jax.local_devices(backend="cuda")[0].memory_stats()
    properties = types.SimpleNamespace(
        name=gpu.name,
        major=major,
        minor=minor,
        multi_processor_count=facts["multiprocessor_count"],
        max_threads_per_multi_processor=2048 if minor == 0 and major < 12 else 1536,
        regs_per_multiprocessor=_driver.REGISTERS,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=facts["max_shared_mem"],
        shared_memory_per_multiprocessor=facts["max_shared_mem"] + 1024,
        total_memory=(memory or {}).get("bytes_limit", 80 << 30),
        warp_size=facts["warpSize"],
    )
    return {
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("set_device", "set_stream", "synchronize", "empty_cache"), None),
        "current_device": 0,
        "device_count": 1,
        **dict.fromkeys(("current_stream", "default_stream"), _STREAM),
        "stream": contextlib.nullcontext(),
        "is_current_stream_capturing": False,
        "get_device_capability": (major, minor),
        "get_device_name": gpu.name,
        "get_device_properties": properties,
    }


def _all_answers(gpu: Gpu) -> dict[Any, dict[str, Any]]:
    """By the module or the class that has the function."""
    guard = dict.fromkeys(("__init__", "__enter__", "__exit__"))
    return {
        torch.cuda: _answers(gpu),
        torch.accelerator: _ACCELERATOR,
        torch.cuda.nvtx: dict.fromkeys(("mark", "range_pop", "range_push"), 0),
        torch._C: {"_cuda_getCurrentRawStream": 0},
        **dict.fromkeys((torch.cuda.device, torch.cuda._DeviceGuard), guard),
        **{cls: {"__new__": _STREAM} for cls in (torch.cuda.Stream, torch.cuda.Event)},
    }


def _absent(*_: Any) -> NoReturn:
    raise RuntimeError("this build of PyTorch has no CUDA")


Replacements = dict[tuple[Any, str], Callable[..., Any]]

_replacements: contextvars.ContextVar[Replacements] = contextvars.ContextVar("replacements")
_lock = threading.RLock()


def _unless_recording(place: tuple[Any, str], original: Any) -> Callable[..., Any]:
    """Other threads get the original, and so does a module that keeps this function."""

    @functools.wraps(original, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return _replacements.get({}).get(place, original)(*args, **kwargs)

    return function


@contextlib.contextmanager
def seen_by_host_code(gpu: Gpu | None, methods: Any) -> Iterator[None]:
    """`methods` is the mode that answers for tensors."""

    def as_host_code(function: Callable[..., Any]) -> Callable[..., Any]:
        """PyTorch leaves a mode as it hands a call over to it, but that call may run host code."""

        @functools.wraps(function)
        def with_methods(*args: Any, **kwargs: Any) -> Any:
            is_on = methods in torch.overrides._get_current_function_mode_stack()
            with contextlib.nullcontext() if is_on else methods:
                return function(*args, **kwargs)

        return with_methods

    def push_hooks(*hooks: Any) -> None:
        """Those that pack and unpack saved tensors, as a checkpoint's do."""
        _PUSH_HOOKS(*map(as_host_code, hooks))

    run_backward = as_host_code(torch.autograd.graph._engine_run_backward)
    replacements: Replacements = {
        (torch.Tensor, "_make_wrapper_subclass"): _make_wrapper,
        (torch.autograd, "_engine_run_backward"): run_backward,
        (torch._C._autograd, "_push_saved_tensors_default_hooks"): push_hooks,
        # What a reentrant checkpoint adds to `grad` is collected.
        (torch.autograd, "_is_checkpoint_valid"): lambda *_: True,
    }
    for owner, answers in _all_answers(gpu).items() if gpu else ():
        for name, answer in answers.items():
            replacements[owner, name] = functools.partial(lambda it, /, *_, **__: it, answer)
    with _lock, contextlib.ExitStack() as stack:
        stack.callback(_replacements.reset, _replacements.set(replacements))
        for place in replacements:
            if own := vars(place[0]).get(place[1]):
                stack.callback(setattr, *place, own)
            else:
                stack.callback(delattr, *place)
            setattr(*place, _unless_recording(place, getattr(*place, _absent)))
        stack.callback(setattr, FakeTensor, "device", own := vars(FakeTensor)["device"])
        FakeTensor.device = property(functools.partial(_device, own), own.fset)
        yield


def _make_wrapper(*args: Any, **kwargs: Any) -> Any:
    """No mode sees this call, which names the device that host code was told of."""

    def on_host(value: Any) -> Any:
        return "cpu" if isinstance(value, str | torch.device) and "cuda" in str(value) else value

    kwargs = {name: on_host(value) for name, value in kwargs.items()}
    return torch._C.TensorBase._make_wrapper_subclass(*map(on_host, args), **kwargs)


def _device(own: property, tensor: Any) -> Any:
    """A fake tensor would answer for itself, where no mode can see it."""
    is_host_code = _replacements.get(None) and torch._C._is_torch_function_mode_enabled()
    return (torch.Tensor.device if is_host_code else own).__get__(tensor)
