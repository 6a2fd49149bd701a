"""Splits the time of a jitted chain of calls into a cost per call and a cost per execution.

Chains of two lengths are timed under `jax.jit` and eagerly, each time after a pause, as a program
that waits for input runs them. XLA's own negation, beside PyTorch's, shows what is XLA's alone.
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import tilecall as tc
import torch

import report
from sources import load_kernels

ROWS, WIDTH = 16384, 4096
SHORT, LONG = 20, 100
ROUNDS, PAUSE_SECONDS = 7, 0.25

Run = Callable[[], Any]


def jitted(operation: Callable[[jax.Array], jax.Array], x: jax.Array, length: int) -> Run:
    def chain(x: jax.Array) -> jax.Array:
        for _ in range(length):
            # The barrier keeps XLA from fusing its own operations.
            x = jax.lax.optimization_barrier(operation(x))
        return x

    compiled = jax.jit(chain)
    return lambda: compiled(x).block_until_ready()


def eager(launch: Run, length: int) -> Run:
    def chain() -> None:
        for _ in range(length):
            launch()
        torch.cuda.synchronize()

    return chain


def microseconds(runs: list[Run]) -> list[float]:
    times: list[list[float]] = [[] for _ in runs]
    for run in runs:
        run()
    for _ in range(ROUNDS):
        for run, own in zip(runs, times, strict=True):
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            run()
            own.append((time.perf_counter() - began) * 1e6)
    return [statistics.median(own) for own in times]


def main() -> None:
    softmax, meta = load_kernels("tilecall")["softmax"], dict(width=WIDTH, BLOCK=WIDTH)
    x = torch.randn(ROWS, WIDTH, device="cuda").bfloat16()
    out, shared = torch.empty_like(x), jnp.from_dlpack(x)
    call = partial(tc.call, kernel=softmax, out_shape=shared, grid=ROWS, **meta)
    ways = {
        "tilecall's softmax, eager": partial(eager, partial(softmax[(ROWS,)], x, out, **meta)),
        "tilecall's softmax, jitted": partial(jitted, call, shared),
        "PyTorch's negation": partial(eager, partial(torch.neg, x, out=out)),
        "XLA's negation, jitted": partial(jitted, jnp.negative, shared),
    }
    times = microseconds([way(length) for way in ways.values() for length in (SHORT, LONG)])
    print(f"{torch.cuda.get_device_name()}, JAX {jax.__version__}\n")
    print(report.heading(["chain", f"{SHORT} calls, µs", "per call, µs", "per execution, µs"]))
    for name, short, long in zip(ways, times[::2], times[1::2], strict=True):
        each = (long - short) / (LONG - SHORT)
        print(report.line([name, f"{short:.0f}", f"{each:.1f}", f"{short - SHORT * each:.0f}"]))


if __name__ == "__main__":
    main()
