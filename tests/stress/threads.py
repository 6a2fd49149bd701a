"""Many threads in one process."""

import random
import threading

import numpy as np
from harness import Run, Scenario, in_threads
from kernels import START, check, expected, mix, plain_step, tuned
from numpy.testing import assert_array_equal
from routes import ROUTES, Step

import tilecall as tc

THREADS = 16


def threads(run: Run) -> None:
    """16 threads trace, compile, tune and launch at once."""
    route, rounds, tuner = ROUTES[run.route](), 2 if run.short else 8, tuned(mix)
    together = threading.Barrier(THREADS)
    # Large enough for a launch on the CPU to call for helpers.
    large = np.arange(1 << 20, dtype=np.int32)

    def work(thread: int) -> None:
        order = random.Random(thread)
        together.wait()
        for turn in range(rounds):
            shared, own = plain_step(turn), plain_step(1000 + turn * THREADS + thread)
            steps = [shared, own, Step(tuner, {"SALT": -1}), shared, shared, shared]
            order.shuffle(steps)
            check(route, steps, START[: 993 - 16 * turn])
            x = route.put(large)
            for _ in range(5):
                x = route.apply(shared, x)
            assert_array_equal(route.get(x), expected([shared] * 5, large))

    in_threads(THREADS, work, range(THREADS))
    info = tc.cache_info()
    print(f"{info.compiles} compiles, {info.hits} hits, {len(tc.tunings())} keys tuned")
    assert len(tc.tunings()) == rounds
    # Each thread's own, the shared one for two kinds of size, and the two configurations.
    assert info.compiles == rounds * (THREADS + 2) + 2, "some kernel was not compiled just once"


SCENARIOS = [Scenario(threads, short_routes=ROUTES)]
