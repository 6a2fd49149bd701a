"""A user's code, which `mypy --strict` checks. Each `type: ignore` is a mistake it must see."""

import numpy as np

import tilecall as tc
import tilecall.language as tl

HALF = tl.constexpr(0.5)


@tc.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@tc.autotune([tc.Config({"BLOCK": 8}, num_warps=1)], key=["n"])
@tc.jit
def summarise(
    x_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.int32, BLOCK: tl.constexpr, ROWS: tl.constexpr = 2
) -> None:
    total, peak = 0.0, -float("inf")
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    for start in tl.range(0, n, BLOCK, num_stages=2):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + rows[:, None] * n + columns, columns < n, 0, cache_modifier=".cg")
        total += tl.sum(x.to(tl.float32))
        values, _ = tl.max(x, axis=1, return_indices=True)
        peak = larger(peak, tl.reduce(values, 0, larger))
    tl.store(out_ptr, HALF * total)
    tl.atomic_max(out_ptr + 1, tl.extra.libdevice.floor(peak), sem="relaxed")


def run() -> list[float]:
    x, out = np.arange(20, dtype=np.float32), np.zeros(2, np.float32)
    summarise[lambda meta: (tc.cdiv(meta["n"], 16),)](x, out, 10)
    return [float(value) for value in out]


def mistakes(x: tl.tensor) -> None:
    tl.arrange(0, 4)  # type: ignore[attr-defined]
    tl.load(x, maks=x)  # type: ignore[call-arg]
    tl.store(x)  # type: ignore[call-arg]
    tl.atomic_add(x, 1, sem="relax")  # type: ignore[arg-type]
    tl.zeros(16, tl.float32)  # type: ignore[arg-type]
    tc.Config({}, num_warps="4")  # type: ignore[arg-type]
    tc.jit(do_not_specialise=["n"])  # type: ignore[call-overload]
    summarise[1.5]  # type: ignore[index]
    tc.call(x, kernel=summarise, grid=1, zeroed_outputs=0)  # type: ignore[arg-type]
