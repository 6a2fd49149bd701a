"""An autotuned matrix product, whose gradient is two more."""

import jax
import jax.numpy as jnp
import numpy as np

import tilecall as tc
import tilecall.language as tl


@tc.autotune(
    configs=[
        tc.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4),
        tc.Config({"BM": 128, "BN": 128, "BK": 32}, num_warps=8),
    ],
    key=["M", "N", "K"],
)
@tc.jit
def matmul_kernel(
    a_ptr, b_ptr, M, N, K, out_ptr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
    tl.store(out_ptr + m * N + n, total, mask=(m < M) & (n < N))


@jax.custom_vjp
def matmul(a, b):
    (m, k), (_, n) = a.shape, b.shape
    return tc.call(
        *(a, b, m, n, k),
        kernel=matmul_kernel,
        out_shape=jax.ShapeDtypeStruct((m, n), a.dtype),
        grid=lambda meta: (tc.cdiv(m, meta["BM"]), tc.cdiv(n, meta["BN"])),
        cost_estimate={"flops": 2 * m * n * k},
    )


def forward(a, b):
    return matmul(a, b), (a, b)


def backward(saved, slope):
    a, b = saved
    return matmul(slope, b.T), matmul(a.T, slope)


matmul.defvjp(forward, backward)


def main():
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype(np.float16) for shape in [(3, 200, 96), (96, 144)])
    # One launch, in which every matrix of `a` reads the same `b`.
    product = jax.jit(jax.vmap(matmul, in_axes=(0, None)))(a, b)
    assert product.dtype == jnp.float16
    np.testing.assert_allclose(product, a.astype(float) @ b.astype(float), rtol=1e-3, atol=1e-3)
    print("matmul matches NumPy")


if __name__ == "__main__":
    main()
