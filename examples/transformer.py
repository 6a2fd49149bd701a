"""Trains a small transformer with the other examples' kernels, data-parallel on every device.

The same model in plain JAX takes the same steps, and the losses are compared. To try several
devices without a GPU, set `JAX_NUM_CPU_DEVICES=4`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from attention import attention, plain_attention
from matmul import matmul
from softmax import softmax

VOCABULARY, WIDTH, HEADS, LAYERS = 64, 64, 2, 2
BATCH, LENGTH, STEPS, RATE = 8, 32, 8, 0.5


class Operations(NamedTuple):
    matmul: Callable
    attention: Callable
    softmax: Callable


KERNELS = Operations(matmul, attention, softmax)
PLAIN = Operations(
    functools.partial(jnp.matmul, precision="highest"), plain_attention, jax.nn.softmax
)


def initial_weights(random):
    def normal(*shape):
        return (random.normal(size=shape) * WIDTH**-0.5).astype(np.float32)

    names = ("query", "key", "value", "mix", "up", "down")
    return {
        "tokens": normal(VOCABULARY, WIDTH) * WIDTH**0.5,
        "layers": {name: normal(LAYERS, WIDTH, WIDTH) for name in names},
        "head": normal(WIDTH, VOCABULARY),
    }


def normalize(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def loss(ops, weights, tokens):
    """The mean surprise at each next token."""
    heads = jax.vmap(jax.vmap(ops.attention, in_axes=1, out_axes=1))

    @jax.checkpoint
    def layer(x, w):
        q, k, v = (
            ops.matmul(normalize(x), w[name]).reshape(-1, LENGTH, HEADS, WIDTH // HEADS)
            for name in ("query", "key", "value")
        )
        x += ops.matmul(heads(q, k, v).reshape(x.shape), w["mix"])
        return x + ops.matmul(jax.nn.gelu(ops.matmul(normalize(x), w["up"])), w["down"]), None

    x, _ = jax.lax.scan(layer, weights["tokens"][tokens[:, :-1].ravel()], weights["layers"])
    odds = ops.softmax(ops.matmul(normalize(x), weights["head"]))
    return -jnp.mean(jnp.log(jnp.take_along_axis(odds, tokens[:, 1:].reshape(-1, 1), axis=1)))


def train(ops, mesh, weights, batches):
    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("data")), out_specs=jax.P())
    def step(weights, tokens):
        # Each device finds its own gradient, so its weights must count as its own.
        own = jax.lax.pcast(weights, "data", to="varying")
        found = jax.value_and_grad(functools.partial(loss, ops))(own, tokens)
        value, slopes = jax.lax.pmean(found, "data")
        return jax.tree.map(lambda w, slope: w - RATE * slope, weights, slopes), value

    weights, losses = jax.device_put(weights, jax.NamedSharding(mesh, jax.P())), []
    for tokens in batches:
        weights, value = step(weights, tokens)
        losses.append(float(value))
    return losses


def main():
    random = np.random.default_rng(0)
    weights = initial_weights(random)
    # Each sequence counts in threes from a random start.
    starts = random.integers(VOCABULARY, size=(STEPS, BATCH, 1))
    batches = ((starts + 3 * np.arange(LENGTH + 1)) % VOCABULARY).astype(np.int32)

    (default,) = jnp.zeros(()).devices()
    devices = jax.devices(default.platform)
    mesh = jax.sharding.Mesh(devices[: np.gcd(len(devices), BATCH)], ["data"])
    ours, plain = (train(ops, mesh, weights, batches) for ops in (KERNELS, PLAIN))
    for step, losses in enumerate(zip(ours, plain, strict=True)):
        print("step {}: loss {:.5f}, in plain JAX {:.5f}".format(step, *losses))
    np.testing.assert_allclose(ours, plain, rtol=1e-4)
    assert ours[-1] < ours[0] / 2
    print(f"the losses match, on {mesh.size} {default.platform} device(s)")


if __name__ == "__main__":
    main()
