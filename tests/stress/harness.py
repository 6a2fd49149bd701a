"""What a scenario is, and how a function of one is run in a new process."""

import concurrent.futures
import faulthandler
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from routes import ROUTES

Item = TypeVar("Item")

ENVIRONMENT = {
    "TILECALL_BACKEND": "cpu",
    # Nothing is left in the user's cache folders, or found done in them.
    "TILECALL_CACHE_SIZE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "OPENBLAS_NUM_THREADS": "1",
}


class Run(NamedTuple):
    route: str
    short: bool
    folder: Path
    """Empty at first, and deleted afterwards."""
    timeout: float


class Scenario(NamedTuple):
    work: Callable[[Run], None]
    """Prints its figures, and raises if anything is wrong."""
    routes: Collection[str] = tuple(ROUTES)
    short_routes: Collection[str] = ("numpy",)
    reads_memory: bool = False

    @property
    def name(self) -> str:
        return self.work.__name__.replace("_", "-")


def spawn(work: Callable[..., None], run: Run, *args: Any, **options: Any) -> subprocess.Popen[str]:
    """Starts a process that calls `work(run, *args)`."""
    message = pickle.dumps((work, run, args)).hex()
    command = [sys.executable, "-u", Path(__file__).with_name("child.py"), message]
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | ENVIRONMENT, **pipes, **options)


def serve(message: str) -> None:
    """The other end of `spawn`."""
    work, run, args = pickle.loads(bytes.fromhex(message))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.dump_traceback_later(run.timeout, exit=True)
    work(run, *args)


def finish(process: subprocess.Popen[str], status: int = 0) -> str:
    """Waits for it to end with that status, and gives its output."""
    output, errors = process.communicate()
    assert process.returncode == status, f"{errors}\na child ended with {process.returncode}"
    return output


def in_threads(count: int, work: Callable[[Item], object], items: Iterable[Item]) -> None:
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(work, items))


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"nothing happened for {seconds} s"
        time.sleep(0.002)
