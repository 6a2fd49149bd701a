"""Times tilecall's debugger, with every check on, against Triton's interpreter.

Both add the same two PyTorch tensors of 2**20 floats on the CPU, in blocks of 128. Each is credited
with its best of several launches, taken in turns, and every result is checked.
"""

import os
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

SIZE, BLOCK, ROUNDS = 2**20, 128, 5


def make_add(jit: Callable[..., Any], language: ModuleType) -> Any:
    # Triton's interpreter looks for the language among the kernel's globals.
    global tl
    tl = language

    @jit
    def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x, y = tl.load(x_ptr + at, mask=at < n), tl.load(y_ptr + at, mask=at < n)
        tl.store(out_ptr + at, x + y, mask=at < n)

    return add


def seconds(library: ModuleType) -> float:
    add = make_add(library.jit, library.language)
    x, y, out = torch.rand(SIZE), torch.rand(SIZE), torch.zeros(SIZE)
    add[(1,)](x, y, out, SIZE, BLOCK=BLOCK)
    start = time.perf_counter()
    add[(SIZE // BLOCK,)](x, y, out, SIZE, BLOCK=BLOCK)
    elapsed = time.perf_counter() - start
    assert torch.equal(out, x + y)
    return elapsed


def main() -> None:
    os.environ.update(TRITON_INTERPRET="1", TILECALL_BACKEND="interpret", TILECALL_SKIP_CHECKS="")
    import tilecall
    import triton

    rounds = [(seconds(triton), seconds(tilecall)) for _ in range(ROUNDS)]
    theirs, ours = map(min, zip(*rounds, strict=True))
    print(f"Triton {triton.__version__}: {theirs * 1e3:.0f} ms")
    print(f"tilecall: {ours * 1e3:.1f} ms, {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    main()
