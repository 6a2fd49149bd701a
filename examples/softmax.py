"""Softmax of one row, with its gradient. `jax.vmap` turns it into one launch for any batch."""

import jax
import jax.numpy as jnp
import numpy as np

import tilecall as tc
import tilecall.language as tl


@tc.jit
def softmax_kernel(x_ptr, width, y_ptr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < width, other=float("-inf"))
    weight = tl.exp(x - tl.max(x))
    tl.store(y_ptr + at, weight / tl.sum(weight), mask=at < width)


@tc.jit
def softmax_backward_kernel(y_ptr, dy_ptr, width, dx_ptr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    y = tl.load(y_ptr + at, mask=at < width, other=0.0)
    dy = tl.load(dy_ptr + at, mask=at < width, other=0.0)
    tl.store(dx_ptr + at, y * (dy - tl.sum(y * dy)), mask=at < width)


def on_rows(kernel, *rows):
    width = rows[0].size
    block = tc.next_power_of_2(width)
    return tc.call(*rows, width, kernel=kernel, out_shape=rows[0], grid=1, BLOCK=block)


@jax.custom_vjp
def softmax_row(x):
    return on_rows(softmax_kernel, x)


def forward(x):
    y = softmax_row(x)
    return y, y


def backward(y, dy):
    return (on_rows(softmax_backward_kernel, y, dy),)


softmax_row.defvjp(forward, backward)
softmax = jnp.vectorize(softmax_row, signature="(n)->(n)")


def main():
    x, target = np.random.default_rng(0).normal(size=(2, 5, 33, 781)).astype(np.float32)

    def value_and_gradient(function):
        y, pull_back = jax.vjp(function, x)
        return y, *pull_back(target)

    run = jax.jit(value_and_gradient, static_argnums=0)
    np.testing.assert_allclose(run(softmax), run(jax.nn.softmax), rtol=1e-4, atol=1e-7)
    print("softmax and its gradient match jax.nn.softmax")


if __name__ == "__main__":
    main()
