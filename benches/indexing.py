"""Times a repeated gather within a tile under tilecall, beside Triton's ways around indexing."""

from functools import partial

import torch

import measure
import report
from sources import load_kernels

ELEMENTS, ROUNDS = 1 << 22, 64
# Each block size, with the warp counts to try.
BLOCKS = {32: [1], 128: [1, 2, 4], 1024: [2, 4, 8], 4096: [4, 8, 16]}
# Selecting and summing takes a tile of BLOCK * BLOCK elements.
LARGEST_SUMMED = 128
WAYS = [
    ("tilecall", "permute_on_chip"),
    ("triton", "permute_through_memory"),
    ("triton", "permute_by_sums"),
]


def best_microseconds(compiler: str, name: str, block: int) -> float:
    shape = (ELEMENTS // block, block)
    x = torch.randint(1 << 20, shape, device="cuda", dtype=torch.int32)
    order = torch.rand(shape, device="cuda").argsort(1)
    expected = x
    for _ in range(ROUNDS):
        expected = expected.gather(1, order) + 1
    kernel, times = load_kernels(compiler)[name][shape[:1]], []
    for warps in BLOCKS[block]:
        out, scratch = torch.full_like(x, -1), x.new_empty(2 * ELEMENTS)
        launch = partial(kernel, x, order.int(), scratch, out, ROUNDS, block, num_warps=warps)
        times.append(measure.microseconds(measure.capture(launch)))
        torch.testing.assert_close(out, expected)
    return min(times)


def main() -> None:
    print(measure.start(["triton", "tilecall"]), end="\n\n")
    columns = ["tile", "indexing µs", "store and reload µs", "ratio", "`where` and `sum` µs"]
    print(report.heading(columns))
    for block in BLOCKS:
        ways = WAYS if block <= LARGEST_SUMMED else WAYS[:2]
        ours, reloaded, *summed = (best_microseconds(*way, block) for way in ways)
        sums = f"{summed[0]:.0f}" if summed else ""
        print(f"| {block} | {ours:.0f} | {reloaded:.0f} | {reloaded / ours:.2f} | {sums} |")


if __name__ == "__main__":
    main()
