"""`fork`, in a process whose other threads are at work."""

import gc
import itertools
import os
import signal
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import numpy as np
from harness import Run, Scenario
from kernels import check, plain_step, tuned_step
from numpy.testing import assert_raises_regex
from routes import ROUTES, NumPy, Route, Step

LARGE = np.arange(1 << 20, dtype=np.int32)


def be_the_child(route: Route, in_progress: list[Step]) -> NoReturn:
    """Neither XLA nor CUDA works after a fork, but launches on the CPU must."""
    try:
        gc.disable()
        signal.alarm(30)
        check(NumPy(), in_progress)
        check(NumPy(), [plain_step(0)], LARGE)
        if route.is_on_gpu:
            os.environ["TILECALL_BACKEND"] = "cuda"
            with assert_raises_regex(RuntimeError, "forked"):
                check(NumPy(), [plain_step(0)])
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def fork(run: Run) -> None:
    """Children launch the very kernels that their parent was compiling and tuning."""
    warnings.filterwarnings("ignore", ".*fork")
    route, done, salts = ROUTES[run.route](), threading.Event(), itertools.count(1)
    check(route, [plain_step(0), tuned_step(0)], LARGE)
    check(NumPy(), [plain_step(0), tuned_step(0)], LARGE)
    in_progress = [plain_step(0), tuned_step(0), plain_step(0)]

    def work(thread: int) -> None:
        while not done.is_set():
            if thread < 2:
                in_progress[thread] = (plain_step, tuned_step)[thread](next(salts))
            check(NumPy() if thread else route, [in_progress[thread]] * 20)

    forks, longest = 6 if run.short else 30, 0.0
    with ThreadPoolExecutor(3) as pool:
        workers = pool.map(work, range(3))
        try:
            for _ in range(forks):
                started = time.monotonic()
                child = os.fork() or be_the_child(route, in_progress)
                longest = max(longest, time.monotonic() - started)
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                assert status != -signal.SIGALRM, "a child hung"
                assert status == 0, f"a child ended with {status}"
        finally:
            done.set()
        list(workers)
    print(f"{forks} forks, the slowest in {longest:.2f} s")


SCENARIOS = [Scenario(fork)]
