"""Checks and times one workload on the GPU, under each compiler and as a library call."""

import importlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from problem import Problem, WrongResult
from references import LIBRARY
from report import Entry, Row
from sources import load_kernels
from workloads import Array, Config, Workload, groups

LAUNCHES, REPLAYS, ROUNDS = 8, 5, 3
# Tensor cores draw enough power to lower the clocks, at the cost of whatever is timed next.
COOLING_SECONDS = 0.1

compiled_before: set[str] = set()


@dataclass
class Contender:
    who: str
    config: Config
    graph: torch.cuda.CUDAGraph


def start(compilers: list[str]) -> str:
    """Does the one-time work that is no kernel's compile time, and names the GPU and versions."""
    # Autograd runs a backward pass on its forward pass's stream, which must be the captured one.
    torch.cuda.set_stream(torch.cuda.Stream())
    torch.set_float32_matmul_precision("high")  # Lets cuBLAS use tf32, as `tl.dot` does.
    versions = [torch.cuda.get_device_name(), f"PyTorch {torch.__version__}"]
    x = torch.zeros(32, device="cuda")
    for compiler in compilers:
        module = importlib.import_module(compiler)
        if compiler == "triton":  # Its descriptors need scratch memory.
            module.set_allocator(lambda size, *_: x.new_empty(size, dtype=torch.int8))
        load_kernels(compiler)["add"][(1,)](x, x, x, 32, BLOCK=32)
        versions.append(f"{compiler} {module.__version__}")
    return ", ".join(versions)


def capture(launch: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(LAUNCHES):
            launch()
    return graph


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    graph.replay()  # Keeps the GPU busy while the rest are queued.
    for mark in marks[:-1]:
        mark.record()
        graph.replay()
    marks[-1].record()
    torch.cuda.synchronize()
    spans = [marks[i].elapsed_time(marks[i + 1]) for i in range(REPLAYS)]
    return float(statistics.median(spans)) * 1e3 / LAUNCHES


def is_cold(compiler: str, workload: Workload, config: Config) -> bool:
    """Whether this is the process's first use of the code, which other sizes may share."""

    def specialise(name: str, arg: Any) -> Any:
        if isinstance(arg, Array):
            return arg.dtype
        is_constant = name in load_kernels(compiler)[workload.kernel].fn.__annotations__
        return arg if is_constant else (arg == 1, arg % 16 == 0)

    key = repr((compiler, workload.kernel, config, [specialise(*a) for a in workload.args.items()]))
    cold = key not in compiled_before
    compiled_before.add(key)
    return cold


def enter(compiler: str, problem: Problem, config: Config, entry: Entry) -> Contender:
    """Compiles a configuration, and checks it after a launch and after a graph's replay."""
    workload = problem.workload
    kernel = load_kernels(compiler)[workload.kernel]
    launch = partial(problem.launch, kernel, config)
    problem.poison()
    torch.cuda.synchronize()
    began = time.perf_counter()
    if compiler == "triton":  # A launch would also count the C compiler that builds its launcher.
        kernel.warmup(**problem.args, **config, grid=workload.grid(config))
    else:
        launch()
    if is_cold(compiler, workload, config):
        entry.compile_ms.append((time.perf_counter() - began) * 1e3)
    launch()
    problem.check()
    graph = capture(launch)
    problem.poison()
    graph.replay()
    problem.check()
    return Contender(compiler, config, graph)


def measure(group: str, name: str, compilers: list[str]) -> Row:
    workload = groups()[group][name]
    problem = Problem(workload, "cuda")
    row = Row(group, name, problem.bytes, workload.flops)
    contenders = []

    def fail(who: str, config: Config, error: Exception) -> None:
        row.failures.append(f"{who} {config}: {type(error).__name__}: {error}")
        row.needs_restart |= not isinstance(error, WrongResult)

    for compiler in compilers:
        entry = row.entries[compiler] = Entry()
        for config in workload.configs:
            try:
                contenders.append(enter(compiler, problem, config, entry))
            except Exception as error:
                fail(compiler, config, error)
    if workload.kernel in LIBRARY:
        row.entries["library"] = Entry()
        try:
            call = LIBRARY[workload.kernel](**problem.args)
            contenders.append(Contender("library", {}, capture(call)))
        except Exception as error:
            fail("library", {}, error)

    for turn in range(ROUNDS):
        for contender in contenders[::-1] if turn % 2 else contenders:
            time.sleep(COOLING_SECONDS if workload.flops else 0)
            try:
                row.entries[contender.who].record(contender.config, microseconds(contender.graph))
            except Exception as error:
                fail(contender.who, contender.config, error)
                return row
    return row


def check_on_host(group: str, name: str) -> Row:
    """Checks tilecall's results at a small size, on the back end that `TILECALL_BACKEND` names."""
    workload = groups(small=True)[group][name]
    problem, row = Problem(workload, "cpu"), Row(group, name)
    for config in workload.configs:
        problem.poison()
        try:
            problem.launch(load_kernels("tilecall")[workload.kernel], config)
            problem.check()
        except Exception as error:
            row.failures.append(f"tilecall {config}: {type(error).__name__}: {error}")
    return row
