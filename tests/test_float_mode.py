"""Results do not depend on whether the calling thread flushes subnormal numbers to zero."""

import contextlib
import ctypes
import platform

import jax
import numpy as np
import pytest

import tilecall as tc
import tilecall.language as tl

on_the_host = pytest.mark.parametrize(
    "backend", ["interpret", "cpu", "emulate-sm_90"], indirect=True
)
TINY = 2.0**-130


@contextlib.contextmanager
def flushing():
    """Sets the bits in glibc's `fenv_t`, where x86-64 has MXCSR and AArch64 has FPCR."""
    word, bits = (7, 0x8040) if platform.machine() == "x86_64" else (0, 1 << 24)
    libm, usual = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    changed = (ctypes.c_uint32 * 8)(*usual)
    changed[word] |= bits
    libm.fesetenv(changed)
    try:
        assert np.float32(2.0**-126) / 2 == 0
        yield
    finally:
        libm.fesetenv(usual)


@tc.jit
def halve(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr) * 0.5)


@on_the_host
def test_under_xla(backend):
    x = np.array([TINY], np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        assert np.asarray(tc.call(x, kernel=halve, out_shape=x, grid=1)).item() == TINY / 2


@on_the_host
def test_a_kernel_that_is_compiled_and_launched_while_the_thread_flushes(backend):
    @tc.jit
    def four_ways(x_ptr, number, out_ptr):
        halve(x_ptr, out_ptr)
        tl.store(out_ptr + 1, 2.0**-130)
        tl.store(out_ptr + 2, tl.full((), 2.0**-120, tl.float32) * 2.0**-10)
        tl.store(out_ptr + 3, number)

    x, out = np.array([TINY], np.float32), np.zeros(4, np.float32)
    with flushing():
        four_ways[1](x, TINY, out)
        assert np.float32(2.0**-126) / 2 == 0
    assert out.tolist() == [TINY / 2, TINY, TINY, TINY]
