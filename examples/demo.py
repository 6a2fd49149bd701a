"""Runs three kernels under `jax.jit`, checks them against `jax.numpy` and prints their times."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import tilecall as tc
import tilecall.language as tl


@tc.autotune(configs=[tc.Config({"BLOCK": size}) for size in (1024, 4096)], key=["n"])
@tc.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@tc.jit
def sum_kernel(x_ptr, n, out_ptr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at) if EVEN else tl.load(x_ptr + at, mask=at < n, other=0.0)
    tl.atomic_add(out_ptr, tl.sum(x))


def total(x):
    return tc.call(
        x,
        x.size,
        kernel=sum_kernel,
        out_shape=jax.ShapeDtypeStruct((), x.dtype),
        grid=lambda meta: tc.cdiv(x.size, meta["BLOCK"]),
        zeroed_outputs=(0,),
    )


@tc.jit
def softmax_kernel(x_ptr, width, out_ptr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    x = tl.load(x_ptr + at, mask=column < width, other=float("-inf"))
    weight = tl.exp(x - tl.max(x))
    tl.store(out_ptr + at, weight / tl.sum(weight), mask=column < width)


def softmax(x):
    rows, width = x.shape
    block = tc.next_power_of_2(width)
    return tc.call(x, width, kernel=softmax_kernel, out_shape=x, grid=rows, BLOCK=block)


@tc.autotune(
    configs=[
        tc.Config({"TILE": 64, "STEP": 64}, num_warps=4),
        tc.Config({"TILE": 128, "STEP": 64}, num_warps=8),
    ],
    key=["M", "N", "K"],
)
@tc.jit
def matmul_kernel(a_ptr, b_ptr, M, N, K, out_ptr, TILE: tl.constexpr, STEP: tl.constexpr):
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(out_ptr + m * N + n, acc, mask=(m < M) & (n < N))


def matmul(a, b):
    (m, k), (_, n) = a.shape, b.shape
    return tc.call(
        *(a, b, m, n, k),
        kernel=matmul_kernel,
        out_shape=jax.ShapeDtypeStruct((m, n), jnp.float32),
        grid=lambda meta: (tc.cdiv(m, meta["TILE"]), tc.cdiv(n, meta["TILE"])),
    )


def reference_matmul(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def milliseconds(function, *args):
    start = time.perf_counter()
    function(*args).block_until_ready()
    return 1e3 * (time.perf_counter() - start)


def compare(name, ours, reference, *args):
    ours, reference = jax.jit(ours), jax.jit(reference)
    first = milliseconds(ours, *args)
    np.testing.assert_allclose(ours(*args), reference(*args), rtol=1e-4)
    times = [min(milliseconds(f, *args) for _ in range(5)) for f in (ours, reference)]
    shape = "x".join(map(str, args[0].shape))
    print(
        f"{name:8} {shape:10} matches jax.numpy   first call {first:5.0f} ms   "
        f"then {times[0]:7.3f} ms   jax.numpy {times[1]:7.3f} ms"
    )


def main():
    (device,) = jnp.zeros(()).devices()
    if device.platform == "cpu":
        side = 200
        print("On the CPU. With an NVIDIA GPU, the same kernels run there.")
    else:
        side = 4096
        print(f"On {device.device_kind}.")
    x, y = jax.random.uniform(jax.random.key(0), (2, side, side))
    compare("sum", total, jnp.sum, x)
    compare("softmax", softmax, jax.nn.softmax, x)
    compare("matmul", matmul, reference_matmul, x.astype(jnp.float16), y.astype(jnp.float16))


if __name__ == "__main__":
    main()
