"""A process that ends with work outstanding."""

import itertools
import os
import random
import threading
import time
import traceback
from collections.abc import Callable

from harness import Run, Scenario, finish, in_threads, spawn
from kernels import START, check, plain_step, tuned_step
from routes import ROUTES, NumPy, Route, Step
from slow_kernels import slow_step


def keep_launching(route: Route, make_step: Callable[[int], Step], busy: threading.Barrier) -> None:
    try:
        check(route, [make_step(0)])
        busy.wait()
        for salt in itertools.count(1):
            check(route, [make_step(salt)] * 5)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def leaver(run: Run, seed: int) -> None:
    route = ROUTES[run.route]()
    check(route, [plain_step(0), tuned_step(0)])
    makers = (plain_step, tuned_step, lambda _: plain_step(0))
    busy = threading.Barrier(len(makers) + 1)
    # JAX and PyTorch themselves do not survive an exit while another thread is inside them.
    for make_step in makers:
        threading.Thread(
            target=keep_launching, args=(NumPy(), make_step, busy), daemon=True
        ).start()
    busy.wait()
    time.sleep(random.Random(seed).random() / 20)
    # Nothing waits for these. Under XLA, most have yet to be compiled.
    steps = [slow_step(0.05), *map(plain_step, range(-5, 0)), tuned_step(-1)]
    route.chain(steps, START)(route.put_slowly(START))
    print(time.monotonic())


def exit(run: Run) -> None:
    """Processes exit with launches queued, and with daemon threads compiling and tuning."""
    count = 12 if run.route == "numpy" and not run.short else 4
    delays = []

    def watch(seed: int) -> None:
        returned = float(finish(spawn(leaver, run, seed)))
        delays.append(time.monotonic() - returned)

    in_threads(4, watch, range(count))
    print(f"{count} clean exits, the slowest in {max(delays):.1f} s")


SCENARIOS = [Scenario(exit)]
