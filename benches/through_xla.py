"""Times a chain of kernels under `jax.jit` and eagerly, to show what an execution under XLA costs.

Each run follows a pause, as in a program that waits for input. XLA's own negation, beside
PyTorch's, shows how much of the difference has nothing to do with custom calls.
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

ROWS, WIDTH, CHAIN = 16384, 4096, 20
ROUNDS, PAUSE_SECONDS = 5, 0.25

Run = Callable[[], Any]


def jitted(operation: Callable[[jax.Array], jax.Array], x: jax.Array) -> Run:
    @jax.jit
    def chain(x: jax.Array) -> list[jax.Array]:
        results = []
        for _ in range(CHAIN):
            # The barrier keeps XLA from merging equal operations.
            x, result = jax.lax.optimization_barrier((x, operation(x)))
            results.append(result)
        return results

    return lambda: jax.block_until_ready(chain(x))


def eager(launch: Run) -> Run:
    def chain() -> None:
        for _ in range(CHAIN):
            launch()
        torch.cuda.synchronize()

    return chain


def microseconds(run: Run) -> float:
    run()
    times = []
    for _ in range(ROUNDS):
        time.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def main() -> None:
    softmax, meta = load_kernels("tilecall")["softmax"], dict(width=WIDTH, BLOCK=WIDTH)
    x = torch.randn(ROWS, WIDTH, device="cuda").bfloat16()
    out, shared = torch.empty_like(x), jnp.from_dlpack(x)
    call = partial(tc.call, kernel=softmax, out_shape=shared, grid=ROWS, **meta)
    pairs = {
        "tilecall's softmax": (partial(softmax[(ROWS,)], x, out, **meta), call),
        "PyTorch's and XLA's own negation": (partial(torch.neg, x, out=out), jnp.negative),
    }
    print(f"{torch.cuda.get_device_name()}, JAX {jax.__version__}\n")
    print(report.heading([f"{CHAIN} of", "eager, µs", "jitted, µs", "ratio"]))
    for name, (launch, operation) in pairs.items():
        plain, traced = microseconds(eager(launch)), microseconds(jitted(operation, shared))
        print(report.line([name, f"{plain:.0f}", f"{traced:.0f}", f"{traced / plain:.2f}"]))


if __name__ == "__main__":
    main()
