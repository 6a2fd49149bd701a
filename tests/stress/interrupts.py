"""Ctrl-C, which must be prompt and leave everything usable."""

import faulthandler
import os
import signal
import threading
import time
from collections.abc import Callable

from harness import Run, Scenario, wait_until
from kernels import START, check, plain_step, tuned_step
from numpy.testing import assert_array_equal, assert_raises
from routes import ROUTES, Route, Step
from slow_kernels import slow_mix, slow_step

import tilecall as tc

# What is interrupted would go on for at least three times as long.
PATIENCE = 10.0


def interrupt(route: Route, what: str, step: Step, is_due: Callable[[], bool]) -> None:
    """Presses Ctrl-C a little after `is_due` holds. The next launch must end soon after."""
    pressed = []

    def press() -> None:
        wait_until(is_due)
        time.sleep(0.2)
        pressed.append(time.monotonic())
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    chain, x = route.chain([step], START), route.put(START)
    threading.Thread(target=press, daemon=True).start()
    with assert_raises(KeyboardInterrupt):
        try:
            route.get(chain(x))
        except RuntimeError as error:
            # XLA fails the call, and Python raises at its next look for signals.
            assert "interrupted" in str(error)
    raised = time.monotonic() - pressed[0]
    if isinstance(step.kernel, tc.Autotuner):
        assert_array_equal(route.get(x), START, "the trials left a trace")
    check(route, [plain_step(1), tuned_step(2)])
    faulthandler.cancel_dump_traceback_later()
    print(f"{what} stopped in {raised:.2f} s")


def has_compiled(count: int) -> Callable[[], bool]:
    goal = tc.cache_info().compiles + count
    return lambda: tc.cache_info().compiles >= goal


def ctrl_c(run: Run) -> None:
    """Ctrl-C stops a long tuning, and on the CPU a long launch or interpretation."""
    route = ROUTES[run.route]()
    check(route, [plain_step(1), tuned_step(2)])
    # The configurations share their code, so the trials begin at once.
    configs = [tc.Config({"nanoseconds": 320_000_000 + extra}, 1) for extra in range(2, 1600, 16)]
    tuner = tc.autotune(configs, key=[])(slow_mix)
    interrupt(route, "tuning", Step(tuner, {"SALT": 2, "BLOCK": 1024}), has_compiled(1))
    if not route.is_on_gpu:
        interrupt(route, "a launch", slow_step(60), has_compiled(1))
        os.environ["TILECALL_BACKEND"] = "interpret"
        interrupt(route, "interpreting", slow_step(60), has_compiled(1))


SCENARIOS = [Scenario(ctrl_c, short_routes=("numpy", "xla-cpu"))]
