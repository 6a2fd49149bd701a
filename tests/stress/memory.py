"""Host and device memory, which must stay flat once the caches are full."""

import ctypes
import gc
import os
import resource
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gpu
from harness import Run, Scenario, in_threads
from kernels import START, check, expected, mix, plain_step, tuned, tuned_step
from numpy.testing import assert_array_equal
from routes import ROUTES, Route, Step

import tilecall as tc
from tilecall import _native

MIB = 1 << 20
# The driver takes memory for code 2 MiB at a time.
DEVICE_SLACK = 4 * MIB
M_TRIM_THRESHOLD = -1


class HeapInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in _NAMES.split())


def used_bytes(route: Route) -> dict[str, int]:
    """Less what is only waiting to be given back."""
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = HeapInfo
    gc.collect()
    libc.malloc_trim(0)
    heap, pages = libc.mallinfo2(), int(Path("/proc/self/statm").read_text().split()[1])
    used = {"RSS": pages * resource.getpagesize(), "heap": heap.uordblks + heap.hblkhd}
    return used | ({"GPU": gpu.used_bytes()} if route.is_on_gpu else {})


def require_flat(route: Route, what: str, work: Callable[[], None], heap: int, rss: int) -> None:
    """`heap` and `rss` are the bytes that each may grow by."""
    before = used_bytes(route)
    work()
    growth = {kind: used - before[kind] for kind, used in used_bytes(route).items()}
    figures = [f"{kind} {before[kind] / MIB:.0f}{growth[kind] / MIB:+.1f}" for kind in growth]
    print(f"{what}: {', '.join(figures)} MiB")
    slack = {"RSS": rss, "heap": heap, "GPU": DEVICE_SLACK}
    assert all(growth[kind] <= slack[kind] for kind in growth), f"memory grew over {what}"


def launches(run: Run, route: Route) -> None:
    steps = [plain_step(1), tuned_step(2), plain_step(3), plain_step(4)]

    # On a GPU, XLA's own heap swings by 4 MiB as executions come and go, so it gets few of them.
    chain = route.chain if route.is_on_gpu else partial(Route.chain, route)
    thousand = chain(steps * 250, START)

    def launch(count: int) -> None:
        for _ in range(count // 1000):
            assert_array_equal(route.get(thousand(route.put(START))), after_1000)

    after_1000, count = expected(steps * 250), 20_000 if run.short else 100_000
    launch(5000)
    slack = MIB + 10 * count
    require_flat(route, f"{count:,} launches", lambda: launch(count), heap=slack, rss=slack)


def kernels(run: Run, route: Route) -> None:
    # Long chains keep what XLA spends on each program out of the figures.
    # The heap's gaps settle only once each entry of the full caches has been replaced.
    filling, total, length = (60, 200, 20) if run.short else (5000, 10_000, 100)
    if run.short:
        _native.limit_caches(16)
    cores, compiles, batch = len(os.sched_getaffinity(0)), tc.cache_info().compiles, 12 * length
    jax = sys.modules.get("jax")

    def chain(first: int) -> None:
        salts = range(100 + first, 100 + first + length)
        # Half are specialisations of one function, and half are functions that are then dropped.
        check(route, [plain_step(salt, mix if salt % 2 else tc.jit(mix.fn)) for salt in salts])

    def compile_kernels(first: int, end: int) -> None:
        for start in range(first, end, batch):
            in_threads(min(cores, 12), chain, range(start, min(start + batch, end), length))
            if jax:
                jax.clear_caches()  # They are bounded too, but far from full.
        # Under XLA, evicted code stays on the GPU until more is loaded.
        check(route, [plain_step(100 + total + end)])

    compile_kernels(0, filling)
    what = f"kernels {filling:,} to {total:,}"
    # The heap's gaps count as resident. XLA's compiles move both figures, up and down.
    slack = {"heap": 2 * MIB, "rss": 20 * MIB} if jax else {"heap": MIB, "rss": 10 * MIB}
    require_flat(route, what, lambda: compile_kernels(filling, total), **slack)
    assert tc.cache_info().compiles - compiles == total + 2, "the kernels were not all distinct"


def tunings(run: Run, route: Route) -> None:
    steps = [Step(tuned(mix, (32, 64, 128, 256, 512, 1024)), {"SALT": 5})]
    apply, count = route.chain(steps, START), 5 if run.short else 400

    def tune(times: int) -> None:
        for _ in range(times):
            _native.clear_caches()
            tc.unpin_winners()  # It makes an autotuned kernel ask the runtime again.
            assert_array_equal(route.get(apply(route.put(START))), expected(steps))
            assert tc.cache_info().tunings == 1

    tune(count // 2)
    require_flat(route, f"{count} tunings", lambda: tune(count), heap=MIB, rss=10 * MIB)


def memory(run: Run) -> None:
    """Memory stays flat over 100,000 launches, 400 tunings and 10,000 distinct kernels."""
    # Code that a CUDA graph has captured is never unloaded.
    os.environ["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer="
    # Or each thread's arena keeps up to 64 MiB free at its end, out of `malloc_trim`'s reach.
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 128 << 10)
    route = ROUTES[run.route]()
    launches(run, route)
    tunings(run, route)
    kernels(run, route)


SCENARIOS = [Scenario(memory, reads_memory=True)]
