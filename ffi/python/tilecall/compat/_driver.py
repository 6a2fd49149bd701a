"""`triton.runtime.driver`: the current GPU, or the CPU where there is none."""

import contextlib
import functools
import importlib
import os
import platform
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _native
from .._arrays.libraries import current_gpu, stream_getter
from .._kernels import recording
from .._kernels.target import ask_target
from . import _timing

WARP_SIZE = 32
REGISTERS = 65536
"""The registers of one multiprocessor, on every GPU that tilecall supports."""

_SM_90_SHARED_BYTES = 227 << 10


class GPUTarget(NamedTuple):
    backend: str
    arch: int | str
    warp_size: int


HOST = GPUTarget("cpu", platform.machine(), WARP_SIZE)
capability = functools.cache(_native.gpu_capability)


def compile_target() -> GPUTarget:
    """What PTX is made for when nobody says: the current GPU, or without one sm_90."""
    target: GPUTarget = driver.active.get_current_target()
    return GPUTarget("cuda", 90, WARP_SIZE) if target == HOST else target


def gpu_to_load_on() -> int | None:
    """Under `tilecall.from_torch`, PyTorch tells of a GPU that need not be on this machine."""
    launches = recording.active.get()
    return launches.gpu.ordinal if launches and launches.gpu else current_gpu()


def current_stream(gpu: int | None) -> int:
    """PyTorch's on that GPU. Without either there is only the default one."""
    if recording.active.get():
        return 0
    return 0 if gpu is None or "torch" not in sys.modules else _torch_stream()(gpu)


@functools.cache
def _torch_stream() -> Callable[[int], int]:
    return stream_getter("torch")


def using_stream(gpu: int | None, stream: int) -> Any:
    """A context in which launches on PyTorch's tensors are queued on that `CUstream`."""
    if gpu is None:
        return contextlib.nullcontext()  # A launch on the host has ended when it returns.
    if "torch" not in sys.modules:
        raise NotImplementedError("only a launch on PyTorch's tensors can be given a `stream`")
    cuda = sys.modules["torch"].cuda
    return cuda.stream(cuda.ExternalStream(stream, gpu) if stream else cuda.default_stream(gpu))


def get_device_properties(device: int | None = None) -> dict[str, int]:
    if launches := recording.active.get():
        if launches.gpu:
            return launches.gpu.properties()
    elif (gpu := current_gpu()) is not None:
        return _native.gpu_properties(gpu if device is None else device)
    return absent_gpu_properties(len(os.sched_getaffinity(0)))


def absent_gpu_properties(multiprocessors: int) -> dict[str, int]:
    """The limits are those of the code that `warmup` generates when there is no GPU."""
    return {
        "max_shared_mem": _SM_90_SHARED_BYTES,
        "max_num_regs": REGISTERS,
        "multiprocessor_count": multiprocessors,
        "warpSize": WARP_SIZE,
    }


class Driver:
    utils = types.SimpleNamespace(get_device_properties=get_device_properties)

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        if traced := ask_target():
            arch = traced.capability
        else:
            arch = None if (gpu := current_gpu()) is None else capability(gpu)
        if arch is None:
            return HOST
        return GPUTarget("cuda", arch, WARP_SIZE)

    def get_current_device(self) -> int:
        return current_gpu() or 0

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        if (launches := recording.active.get()) and launches.gpu:
            return divmod(launches.gpu.capability, 10)
        return divmod(capability(self.get_current_device() if device is None else device), 10)

    def get_current_stream(self, device: int | None = None) -> int:
        gpu = current_gpu()
        return current_stream(gpu if gpu is None or device is None else device)

    def get_active_torch_device(self) -> Any:
        torch = importlib.import_module("torch")
        gpu = current_gpu()
        return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)

    def get_device_interface(self) -> Any:
        return getattr(importlib.import_module("torch"), self.get_active_torch_device().type)

    def get_benchmarker(self) -> Callable[..., Any]:
        """`do_bench`, with about as much time for each configuration as tilecall's tuner takes."""
        return functools.partial(_timing.do_bench, warmup=1, rep=5)

    def get_empty_cache_for_benchmark(self) -> Any:
        return _timing.larger_than_l2(self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


class DriverConfig:
    """The active driver answers the host's questions. Launches go where their arrays are."""

    def __init__(self) -> None:
        self.default = Driver()
        self.active: Any = self.default

    def set_active(self, driver: Any) -> None:
        self.active = driver

    def reset_active(self) -> None:
        self.active = self.default


driver = DriverConfig()
