"""Causal flash attention for one head, forward and backward. `jax.vmap` adds heads and batches."""

import jax
import jax.numpy as jnp
import numpy as np

import tilecall as tc
import tilecall.language as tl

BLOCK = 64


@tc.jit
def dot(a, b):
    return tl.dot(a.to(b.dtype), b, input_precision="ieee")


@tc.jit
def rows_of(ptr, rows, length, D: tl.constexpr):
    at = rows[:, None] * D + tl.arange(0, D)[None, :]
    return tl.load(ptr + at, mask=rows[:, None] < length, other=0.0)


@tc.jit
def store_rows(ptr, rows, length, values):
    at = rows[:, None] * values.shape[1] + tl.arange(0, values.shape[1])[None, :]
    tl.store(ptr + at, values, mask=rows[:, None] < length)


@tc.jit
def forward_kernel(
    q_ptr, k_ptr, v_ptr, length, scale, y_ptr, log_mass_ptr, D: tl.constexpr, BLOCK: tl.constexpr
):
    """Keeps a running maximum and sum for each query, so the scores never reach memory."""
    first = tl.program_id(0) * BLOCK
    queries = first + tl.arange(0, BLOCK)
    q = rows_of(q_ptr, queries, length, D)
    peak = tl.full([BLOCK], float("-inf"), tl.float32)
    mass = tl.zeros([BLOCK], tl.float32)
    y = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, first + BLOCK, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        scores = dot(q, tl.trans(rows_of(k_ptr, keys, length, D))) * scale
        scores = tl.where(keys[None, :] <= queries[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        weights, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        y = y * fade[:, None] + dot(weights, rows_of(v_ptr, keys, length, D))
        peak, mass = higher, mass * fade + tl.sum(weights, axis=1)
    store_rows(y_ptr, queries, length, y / mass[:, None])
    tl.store(log_mass_ptr + queries, peak + tl.log(mass), mask=queries < length)


@tc.jit
def backward_kernel(
    q_ptr, k_ptr, v_ptr, dy_ptr, log_mass_ptr, delta_ptr, length, scale, dq_ptr, dk_ptr, dv_ptr,
    D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A program owns a block of keys, and adds its share of `dq` to every later query."""
    first = tl.program_id(0) * BLOCK
    keys = first + tl.arange(0, BLOCK)
    k, v = rows_of(k_ptr, keys, length, D), rows_of(v_ptr, keys, length, D)
    dk = tl.zeros([BLOCK, D], tl.float32)
    dv = tl.zeros([BLOCK, D], tl.float32)
    for start in range(first, length, BLOCK):
        queries = start + tl.arange(0, BLOCK)
        live = queries < length
        q, dy = rows_of(q_ptr, queries, length, D), rows_of(dy_ptr, queries, length, D)
        log_mass = tl.load(log_mass_ptr + queries, mask=live, other=0.0)
        delta = tl.load(delta_ptr + queries, mask=live, other=0.0)
        weights = tl.exp(dot(k, tl.trans(q)) * scale - log_mass[None, :])
        weights = tl.where((keys[:, None] <= queries[None, :]) & live[None, :], weights, 0.0)
        slopes = weights * (dot(v, tl.trans(dy)) - delta[None, :]) * scale
        dv += dot(weights, dy)
        dk += dot(slopes, q)
        at = queries[:, None] * D + tl.arange(0, D)[None, :]
        tl.atomic_add(dq_ptr + at, dot(tl.trans(slopes), k), mask=live[:, None], sem="relaxed")
    store_rows(dk_ptr, keys, length, dk)
    store_rows(dv_ptr, keys, length, dv)


def launch(kernel, q, *arrays, **outputs):
    length, depth = q.shape
    return tc.call(
        *(q, *arrays, length, depth**-0.5),
        kernel=kernel,
        grid=tc.cdiv(length, BLOCK),
        D=depth,
        BLOCK=BLOCK,
        **outputs,
    )


@jax.custom_vjp
def attention(q, k, v):
    """Each argument is `[length, depth]`, and `depth` is a power of two from 16 up."""
    return forward(q, k, v)[0]


def forward(q, k, v):
    per_query = jax.ShapeDtypeStruct(q.shape[:1], jnp.float32)
    y, log_mass = launch(forward_kernel, q, k, v, out_shape=(q, per_query))
    return y, (q, k, v, y, log_mass)


def backward(saved, dy):
    q, k, v, y, log_mass = saved
    delta = jnp.sum(dy.astype(jnp.float32) * y, axis=1)
    outputs = {"out_shape": (jax.ShapeDtypeStruct(q.shape, jnp.float32), k, v)}
    dq, dk, dv = launch(
        backward_kernel, q, k, v, dy, log_mass, delta, zeroed_outputs=[0], **outputs
    )
    return dq.astype(q.dtype), dk, dv


attention.defvjp(forward, backward)


def plain_attention(q, k, v):
    scores = jnp.matmul(q, k.T, precision="highest") * q.shape[1] ** -0.5
    weights = jax.nn.softmax(scores, where=jnp.tri(len(q), dtype=bool))
    return jnp.matmul(weights, v, precision="highest")


def main():
    # Two sequences of 100 tokens, with three heads of depth 32.
    q, k, v, dy = np.random.default_rng(0).normal(size=(4, 2, 100, 3, 32)).astype(np.float32)

    def value_and_gradients(one_head):
        y, pull_back = jax.vjp(jax.vmap(jax.vmap(one_head, in_axes=1, out_axes=1)), q, k, v)
        return y, *pull_back(dy)

    run = jax.jit(value_and_gradients, static_argnums=0)
    np.testing.assert_allclose(run(attention), run(plain_attention), rtol=1e-4, atol=1e-5)
    print("attention and its gradients match plain JAX")


if __name__ == "__main__":
    main()
