"""The kernels that are not elementwise. They run under Triton as they are."""

import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BM": rows, "BN": columns, "BK": 32})
        for rows, columns in [(16, 32), (32, 64), (64, 64)]
    ],
    key=["M", "N", "K"],
)
@triton.jit
def matmul(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    product = tl.zeros([BM, BN], tl.float32)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + depth[None, :], (rows < M) & (depth[None, :] < K), 0.0)
        right = tl.load(b + depth[:, None] * N + columns, (depth[:, None] < K) & (columns < N), 0.0)
        product = tl.dot(left, right, product, input_precision="ieee")
    tl.store(out + rows * N + columns, product, (rows < M) & (columns < N))


@triton.heuristics({"n": lambda args: args["x"].numel()})
@triton.jit
def total(x, out, n, BLOCK: tl.constexpr = 1024):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0.0)))
