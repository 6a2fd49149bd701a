"""Functions from `tc.from_torch` under JAX's transformations, and their arguments."""

import os
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from axpy_host import axpy, launch, seeded  # noqa: F401
from both_ways import assert_close, compare, gradient, sharded
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal
from processes import run as run_program

import tilecall as tc
import tilecall.language as tl

pytestmark = pytest.mark.torch


@pytest.fixture
def weighted(torch):
    """`2 * x * w + x` for rows `x`, whose backward pass overwrites its cotangent."""

    class Weighted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w, labels=None):
            ctx.save_for_backward(x, w, (x > 0).long() << 40)
            return launch(x * w, x, torch.empty_like(x))

        @staticmethod
        def backward(ctx, dy):
            (x, w, wide), dy = ctx.saved_tensors, dy.contiguous()
            dw = 2 * (dy * x).sum(0) if ctx.needs_input_grad[1] else None
            return launch(dy * w, dy, dy) + ((wide >> 40) - (x > 0).long()), dw, None

    return tc.from_torch(Weighted.apply)


def twin(x, w):
    return 2 * x * w + x


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda x, w: (f(x, w), None), x, jnp.stack([w, w / 2]))[0]


TRANSFORMATIONS = {
    "eager": lambda f: f,
    "grad": gradient,
    "jit of grad": lambda f: jax.jit(gradient(f)),
    "grad of jit": lambda f: gradient(jax.jit(f)),
    "grad of one": lambda f: jax.grad(lambda x, w: f(x, w).sum()),
    "jacobian": lambda f: jax.jit(jax.jacrev(f, 1)),
    "vmap": lambda f: jax.jit(gradient(lambda x, w: jax.vmap(f, (0, None))(x[:, None], w))),
    "scan": lambda f: jax.jit(gradient(scanned(f))),
    "remat": lambda f: jax.jit(gradient(jax.checkpoint(f))),
    "shard_map": lambda f: jax.jit(gradient(sharded(scanned(f)))),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations(name, weighted):
    x, w = jnp.arange(-6.0, 6).reshape(4, 3) / 4, jnp.array([1.0, -2.0, 0.5])
    assert_close(TRANSFORMATIONS[name](weighted)(x, w), TRANSFORMATIONS[name](twin)(x, w))
    assert_array_equal(x, np.arange(-6.0, 6).reshape(4, 3) / 4)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_partitioned(weighted, kind):
    x, w = np.arange(-6, 6, dtype=np.float32).reshape(4, 3), np.float32([1, -2, 0.5])
    types, devices = (jax.sharding.AxisType[kind],), jax.devices("cpu")[:2]
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), types, devices=devices)):
        inputs = jax.device_put((x, w), (P("rows"), P()))
        step = jax.jit(gradient(scanned(tc.partitioned(weighted, "n d, d -> n d"))))
        assert "all-gather" not in step.lower(*inputs).compile().as_text()
        assert_close(step(*inputs), gradient(scanned(twin))(x, w))
        if kind == "Explicit":
            with pytest.warns(UserWarning, match="axis 0 of an argument.*'rows'.*partitioned"):
                assert_close(jax.jit(gradient(weighted))(*inputs), gradient(twin)(x, w))


def test_with_64_bit_types(torch):
    with jax.enable_x64():
        compare(
            lambda x, n: (x.cumsum(0) * (n << 40), n.sum()),
            torch.randn(3).double(),
            torch.arange(3),
        )


def test_a_result_that_is_not_used_has_no_cotangent(torch):
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, first, second):
            return 2 * first + (0 if second is None else 3 * second)

    ours = tc.from_torch(lambda x: (*Pair.apply(x), x.sqrt()))
    assert jax.grad(lambda x: ours(x)[0])(0.0) == 2
    assert jax.grad(lambda x: sum(ours(x)))(4.0) == 5.25


def test_a_second_derivative_is_refused(torch):
    """JAX's own would not stop at the `detach`."""
    both = jax.value_and_grad(tc.from_torch(lambda x: x * x.detach()))
    for at in (0, 1):
        with pytest.raises(NotImplementedError, match="no second derivative"):
            jax.grad(lambda x, at=at: jax.jit(both)(x)[at])(3.0)
    assert jax.grad(lambda x: x * jax.lax.stop_gradient(both(x)[1]))(3.0) == 3


def test_host_code_that_calls_another_function_from_torch(torch, weighted):
    x, w = jnp.arange(6.0).reshape(2, 3), jnp.ones(3)
    assert_close(gradient(tc.from_torch(weighted))(x, w), gradient(twin)(x, w))


def test_a_traced_scalar_and_plain_arguments(torch):
    def host(x, *, options, a):
        return {
            "y": launch(x, x, torch.empty_like(x), a).to(options["dtype"]),
            "n": len(x),
            "z": None,
        }

    ours = tc.from_torch(host)
    f = jax.jit(lambda a: ours(jnp.ones(3), options={"dtype": jnp.int8}, a=tc.scalar(a))["y"])
    assert_close(f(4.0), jnp.full(3, 5, jnp.int8))
    got = ours(np.ones(2, np.float32), options={"dtype": torch.float16}, a=np.float32(1))
    assert (got["y"].tolist(), got["n"], got["z"]) == ([2, 2], 2, None)


def test_python_numbers_that_jit_has_traced(torch):
    @tc.jit
    def pick(out, flag, value):
        if flag:
            tl.store(out, value)

    def host(x, flag, value):
        pick[(1,)](x, flag, value)
        return x

    assert jax.jit(tc.from_torch(host))(jnp.zeros(1), True, 3.0) == 3
    assert jax.jit(lambda flag: tc.from_torch(host)(jnp.zeros(1), flag, 3.0))(False) == 0


def test_it_pickles_once_it_has_run(torch):
    square = tc.from_torch(torch.square)
    assert square(jnp.float32(3)) == pickle.loads(pickle.dumps(square))(jnp.float32(3)) == 9


def test_autocast_is_honoured_or_refused(torch):
    def host(x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return x @ x

    x = jnp.eye(2)
    with jax.default_device(jax.devices("cpu")[0]), torch.autocast("cpu"):
        assert tc.from_torch(host)(x).dtype == jnp.bfloat16
        assert tc.from_torch(torch.mm)(x, x).dtype == jnp.float32
    with pytest.raises(NotImplementedError, match=r"x @ x.*autocast"):
        tc.from_torch(host, compute_capability=90)(x)


def test_an_exported_gradient_runs_without_pytorch(weighted, tmp_path):
    x, w = np.ones((2, 3), np.float32), np.arange(3, dtype=np.float32)
    (tmp_path / "step").write_bytes(tc.export(jax.jit(gradient(weighted)))(x, w).serialize())
    script = f"""
import sys, jax, numpy as np, tilecall
sys.modules["torch"] = None
step = jax.export.deserialize(bytearray(open({str(tmp_path / "step")!r}, "rb").read()))
print(step.call(np.ones((2, 3), np.float32), np.arange(3, dtype=np.float32))[1].tolist())
"""
    printed = run_program(sys.executable, "-c", script, env=os.environ).stdout
    assert printed.strip() == str(gradient(twin)(x, w)[1].tolist())
