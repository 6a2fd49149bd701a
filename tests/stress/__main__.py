"""Puts tilecall under load. Each scenario runs in its own process, once for each route."""

import argparse
import concurrent.futures
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import caches
import exits
import forks
import gpu
import interrupts
import large
import memory
import threads
from harness import Run, Scenario, spawn
from routes import ROUTES

FAMILIES = (memory, caches, threads, interrupts, exits, large, forks)
SCENARIOS = {each.name: each for family in FAMILIES for each in family.SCENARIOS}


class Job(NamedTuple):
    scenario: Scenario
    route: str

    @property
    def is_on_gpu(self) -> bool:
        return ROUTES[self.route].is_on_gpu


def parse_arguments() -> argparse.Namespace:
    listed = "\n".join(f"  {name:12}{each.work.__doc__}" for name, each in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        "./dev stress",
        description=__doc__,
        epilog=f"scenarios:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument(
        "--route", action="append", choices=ROUTES, help="default: all that can run"
    )
    parser.add_argument("--short", action="store_true", help="the form that the tests run")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=cores, help="processes at once on each device")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each process")
    arguments = parser.parse_args()
    for name in set(arguments.scenarios).difference(SCENARIOS):
        parser.error(f"there is no scenario `{name}`; choose from {', '.join(SCENARIOS)}")
    return arguments


def usable_routes() -> list[str]:
    usable = []
    for name, route in ROUTES.items():
        if route.is_on_gpu and not gpu.is_present():
            print(f"skip {name}: there is no GPU")
        elif not route.is_installed():
            print(f"skip {name}: its library is not installed")
        else:
            usable.append(name)
    return usable


class Runner:
    def __init__(self, short: bool, timeout: float) -> None:
        self.short, self.timeout = short, timeout
        self.running: set[subprocess.Popen[str]] = set()

    def run(self, job: Job) -> bool:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="tilecall-stress-") as folder:
            run = Run(job.route, self.short, Path(folder), self.timeout)
            process = spawn(job.scenario.work, run, start_new_session=True)
            self.running.add(process)
            try:
                # By then it has printed its threads' stacks.
                figures, errors = process.communicate(timeout=self.timeout + 2)
            except subprocess.TimeoutExpired:
                stop(process)
                figures, errors = process.communicate()
            self.running.remove(process)
        passed, seconds = process.returncode == 0, time.monotonic() - started
        report = (
            f"{'ok' if passed else 'FAIL':5}{job.scenario.name:12}{job.route:9}{seconds:5.1f} s"
        )
        report += "  " + "; ".join(figures.splitlines())
        if not passed:
            report += f"\n{errors[-3000:]}\nexit status {process.returncode}"
        print(report, flush=True)
        return passed

    def run_all(self, jobs: list[Job], width: int) -> list[bool]:
        """A GPU's free memory is the same for all processes, so those that read it run alone."""
        alone = [job for job in jobs if job.is_on_gpu and job.scenario.reads_memory]
        on_gpu = [job for job in jobs if job.is_on_gpu and job not in alone]
        pools = [concurrent.futures.ThreadPoolExecutor(size) for size in (width, width, 1)]
        try:
            on_cpu = pools[0].map(self.run, [job for job in jobs if not job.is_on_gpu])
            return [*pools[1].map(self.run, on_gpu), *pools[2].map(self.run, alone), *on_cpu]
        finally:
            for pool in pools:
                pool.shutdown(wait=False, cancel_futures=True)
            for process in self.running.copy():
                stop(process)


def stop(process: subprocess.Popen[str]) -> None:
    """Kills it with the processes that it started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    arguments, started = parse_arguments(), time.monotonic()
    routes = arguments.route or usable_routes()
    scenarios = [SCENARIOS[name] for name in arguments.scenarios or SCENARIOS]
    jobs = [
        Job(scenario, route)
        for scenario in scenarios
        for route in routes
        if route in (scenario.short_routes if arguments.short else scenario.routes)
    ]
    passed = Runner(arguments.short, arguments.timeout).run_all(jobs, arguments.jobs)
    print(f"{sum(passed)} of {len(jobs)} passed in {time.monotonic() - started:.0f} s")
    return 0 if jobs and all(passed) else 1


sys.exit(main())
