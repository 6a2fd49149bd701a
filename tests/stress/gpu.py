"""The little of the CUDA driver that scenarios ask directly."""

import ctypes
import functools


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_present() -> bool:
    try:
        return bool(_driver().cuInit(0) == 0)
    except OSError:
        return False


def _call(name: str, *args: object) -> None:
    status = getattr(_driver(), name)(*args)
    assert status == 0, f"{name} failed with {status}"


def _call_in_context(name: str, *args: object) -> None:
    context = ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    _call("cuCtxPushCurrent_v2", context)
    _call(name, *args)
    _call("cuCtxPopCurrent_v2", ctypes.byref(context))


def used_bytes() -> int:
    """By all processes."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _call_in_context("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value


def shared_bytes(count: int) -> ctypes.Array[ctypes.c_char]:
    """Host memory that kernels can reach at the same address."""
    address = ctypes.c_void_p()
    _call_in_context("cuMemAllocHost_v2", ctypes.byref(address), ctypes.c_size_t(count))
    assert address.value
    return (ctypes.c_char * count).from_address(address.value)
