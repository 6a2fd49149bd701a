"""The caches in memory and on disk, when they are too small, shared or unwritable."""

import concurrent.futures
import os
import random
import resource
import signal
import threading
from pathlib import Path

import gpu
import numpy as np
from harness import Run, Scenario, finish, in_threads, spawn, wait_until
from kernels import START, check, expected, mix, plain_step, tuned_step
from numpy.testing import assert_array_equal, assert_raises_regex
from routes import ROUTES, NumPy, Step

import tilecall as tc
import tilecall.language as tl
from tilecall import _native

BLOCK = 4096


@tc.jit
def held(x_ptr, n, address: tl.int64, SALT: tl.constexpr, BLOCK: tl.constexpr):
    """Raises the first flag at the address, and mixes once the host raises the second."""
    flags = address.to(tl.pointer_type(tl.int32))
    tl.atomic_xchg(flags, 1, scope="sys")
    while tl.load(flags + 32, volatile=True) == 0:
        pass
    mix(x_ptr, n, SALT, BLOCK)


def eviction(run: Run) -> None:
    """Kernels are evicted while they run."""
    route = ROUTES[run.route]()
    _native.limit_caches(2)
    flags = np.frombuffer(gpu.shared_bytes(256) if route.is_on_gpu else bytearray(256), np.int32)
    flags[:] = 0
    step = Step(held, {"address": flags.ctypes.data, "SALT": 5, "BLOCK": 1024, "num_warps": 1})
    others = [plain_step(salt) for salt in range(10, 14)]
    held_chain, other_chain = route.chain([step], START), route.chain(others, START)
    x, y = route.put(START), route.put(START)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            result = pool.submit(lambda: route.get(held_chain(x)))
            wait_until(lambda: flags[0] or result.done())
            # Loading code on a GPU can wait for the held kernel, so these are only compiled.
            for salt in range(4):
                check(NumPy(), [plain_step(salt)])
                mix.warmup(np.int32, 7, SALT=salt, BLOCK=128, grid=1, target="sm_90")
            assert not result.done(), f"the kernel did not wait: {result.result()}"
            # These would unload it, if anything did too early.
            threading.Timer(0.3, flags.fill, [1]).start()
            assert_array_equal(route.get(other_chain(y)), expected(others))
        finally:
            flags.fill(1)
        assert_array_equal(result.result(), expected([step]))
    misses = tc.cache_info().misses
    check(route, [step])
    assert tc.cache_info().misses > misses, "the kernel was never evicted"

    def churn(thread: int) -> None:
        choices = random.Random(thread)
        check(route, [choices.choice(others) for _ in range(4 if run.short else 30)])

    in_threads(8, churn, range(8))
    print(f"{tc.cache_info().misses} misses with room for 2 kernels")


def use_folder(run: Run, size: str) -> None:
    os.environ.update(TILECALL_CACHE_DIR=str(run.folder / "cache"), TILECALL_CACHE_SIZE=size)


def entries(run: Run) -> list[Path]:
    return [path for path in run.folder.glob("cache/*/*") if path.name != "ledger"]


def limit_files(size: int) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def shared_steps(run: Run) -> list[Step]:
    count = 12 if run.short else 32
    return [plain_step(salt) if salt % 2 else tuned_step(salt) for salt in range(count)]


def folder_blocks(run: Run) -> int:
    return 10 if run.short else 32


def sharer(run: Run, seed: int, fate: signal.Signals | None) -> None:
    use_folder(run, str(folder_blocks(run) * BLOCK))
    route, steps = ROUTES[run.route](), shared_steps(run)
    random.Random(seed // 4).shuffle(steps)
    check(route, steps[:4])
    if fate == signal.SIGXFSZ:
        doomed = route.chain([tuned_step(1000 + seed)], START)
        x = route.put(START)
        # The system kills it as a write passes the limit, which leaves half a file.
        signal.signal(fate, signal.SIG_DFL)
        limit_files(300)
        route.get(doomed(x))
    print("under way")
    check(route, steps[4:])
    _native.limit_caches(1)
    while fate == signal.SIGKILL:
        check(route, steps)  # They fit neither in memory nor in the folder.


def one_folder(run: Run) -> None:
    """Eight processes share a small cache folder, and four are killed as they write."""
    fates = [None, signal.SIGKILL, None, signal.SIGXFSZ] * 2
    processes = [(spawn(sharer, run, seed, fate), fate) for seed, fate in enumerate(fates)]
    use_folder(run, "1G")
    route = ROUTES[run.route]()
    for process, fate in processes:
        if fate == signal.SIGKILL and process.stdout:
            process.stdout.readline()
            process.kill()
    for process, fate in processes:
        finish(process, -fate if fate else 0)
    blocks = sum(-(-path.stat().st_size // BLOCK) for path in entries(run))
    print(f"{blocks * BLOCK >> 10} KiB left")
    # Each process can have been in the middle of a write when another counted.
    assert blocks <= folder_blocks(run) + len(fates) * (2 if route.is_on_gpu else 1)
    check(route, shared_steps(run))
    print(f"a ninth process loaded {tc.cache_info().loads} kernels")
    assert tc.cache_info().loads > 0


def full_disk(run: Run) -> None:
    """The disk has no room for the cache, or for a file of winners."""
    use_folder(run, "1G")
    route, winners = ROUTES[run.route](), run.folder / "winners.json"
    check(route, [tuned_step(0)])
    tc.save_winners(winners)
    saved = winners.read_bytes()
    for room in (0, 100):
        steps = [plain_step(1 + room), tuned_step(2 + room), tuned_step(0)]
        # XLA's own compiler may need the disk.
        chain, x = route.chain(steps, START), route.put(START)
        kept = set(entries(run))
        limit_files(room)
        assert_array_equal(route.get(chain(x)), expected(steps))
        with assert_raises_regex(ValueError, "cannot be written"):
            tc.save_winners(winners)
        limit_files(resource.getrlimit(resource.RLIMIT_FSIZE)[1])
        assert winners.read_bytes() == saved and set(entries(run)) == kept
        assert {path.name for path in run.folder.iterdir()} == {"cache", winners.name}
    check(route, [plain_step(3)])
    assert set(entries(run)) > kept, "the cache did not recover"
    print(f"{tc.cache_info().compiles} compiles, nothing lost or left behind")


SCENARIOS = [
    Scenario(one_folder),
    Scenario(eviction, short_routes=ROUTES),
    Scenario(full_disk),
]
