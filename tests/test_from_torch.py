"""Host code gives from JAX what it gives in PyTorch, or is refused with its line."""

import copy
import dataclasses
import functools
import math
import os
import pickle
import random
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from axpy_host import axpy, launch, seeded  # noqa: F401
from both_ways import assert_close, compare, in_jax, in_torch, to_jax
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


def gradient(f):
    return jax.grad(lambda x, w: jnp.sum(f(x, w) ** 2), (0, 1))


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda x, w: (f(x, w), None), x, jnp.stack([w, w / 2]))[0]


def sharded(f):
    mesh = jax.make_mesh(
        (2,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2]
    )
    return jax.shard_map(f, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))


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


def test_kernels_see_views_and_each_other_s_writes(torch, platform):
    def host(x, y):
        out = torch.zeros(3, 8, device=x.device)
        launch(x[1], y[2], out[1])
        launch(x[:, 3], out[1, 2:], out[2, 1:4], STEP=x.stride(0))
        launch(out[1], out[1], out[1])
        launch(out[2], x[0], x[0])
        bits = x.view(torch.int32)
        launch(bits[1], bits[2], bits[2], 0)
        return out, x.t(), launch(y.t().contiguous(), y, torch.empty_like(y.t()))

    compare(host, *torch.randn(2, 3, 8), has_gradient=False, device=platform)


def test_random_views_read_and_write_as_in_pytorch(torch):
    def view(x, random):
        for _ in range(3):
            axis = int(random.integers(x.ndim))
            start, step = int(random.integers(x.shape[axis])), int(random.integers(1, 3))
            x = [
                x.transpose(0, axis),
                x[(slice(None),) * axis + (slice(start, None, step),)],
                x.narrow(axis, 0, start + 1).unsqueeze(axis),
                x.diagonal(0, 0, axis) if axis else x,
                x.select(axis, start) if x.ndim > 1 else x,
            ][random.integers(5)]
        return x

    def host(x):
        random, read = np.random.default_rng(0), []
        for turn in range(25):
            read.append(view(x, random) + 0)
            view(x, random).mul_(-1).add_(turn)
            view(x.view(torch.int16), random).bitwise_xor_(1)
        return [*read, x, x.unfold(2, 3, 2), x[:, :1].expand(4, 2, 5)]

    compare(host, torch.randn(4, 6, 5), has_gradient=False)


def operators(torch):
    functional, index = torch.nn.functional, torch.tensor([[2, 0, 1], [1, 1, 3]])

    def stepped(x, y):
        weights = [x.detach().clone(), y.detach()[0].clone()]
        weights[0].grad, weights[1].grad = y.detach(), x.detach()[0]
        torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        torch.optim.AdamW(weights, 0.1, amsgrad=True, foreach=True).step()
        return [x * it for it in weights]

    def assigned(x, y):
        x[x > 0], x[0, 1:], x[[1, 2], [0, 3]] = 3.0, y[1, :4], y[0, :2]
        x[torch.tensor([True, False, True, False])] += 1
        return x.index_add(0, index[1], y[:3]), x.masked_fill(y < 0, -torch.inf).exp()

    def into(x, y):
        out, grown = torch.empty(5, 4).t(), torch.empty(0)
        if not x.requires_grad:
            torch.add(x, y, alpha=3, out=out), torch.mm(x, y.t(), out=grown)
            return out.lerp_(y, 0.25).addcmul_(x, y).tril_(), grown
        return x

    return [
        lambda x, y: (x - 2 * y, 3 - x, x / y, x**3, 2**x, x % 0.3, x.clamp(y, y.abs())),
        lambda x, y: (functional.silu(x), functional.gelu(y), functional.logsigmoid(x), x.relu()),
        lambda x, y: (functional.softplus(x), x.softmax(0), y.log_softmax(-1), x.logsumexp(1)),
        lambda x, y: (x.sum(), x.mean(1), x.amax((0, 1)), *x.max(0), x.argmin(), x.var(1), y.std()),
        lambda x, y: (
            x.cumsum(1),
            x.norm(dim=1),
            functional.normalize(y),
            (x > y).any(0),
            x.prod(),
        ),
        lambda x, y: (x @ y.t(), functional.linear(x, y, y[:, 0]), torch.einsum("ij,ij->i", x, y)),
        lambda x, y: (
            torch.cat([x, y], 1),
            torch.stack(x.chunk(2)),
            functional.pad(x, (1, -1, 2, 0)),
        ),
        lambda x, y: (x.flip(0), x.roll(2, 1), x.repeat(2, 1, 2), x.repeat_interleave(2, 0)),
        lambda x, y: (
            x.gather(1, index),
            x[index],
            x[:, index[0]],
            y.scatter_add(1, index, x[:2, :3]),
        ),
        lambda x, y: (*x.sort(descending=True), *y.topk(2), *y.topk(1, 0, False), x.argsort(0)),
        lambda x, y: (functional.layer_norm(x, [5], y[0], y[1]), functional.rms_norm(x, [5], y[2])),
        lambda x, y: (functional.cross_entropy(x, (y[:, 0] > 0).long()), functional.mse_loss(x, y)),
        lambda x, y: (functional.embedding(index, x), functional.one_hot(y.argmax(1), 5) * x),
        lambda x, y: functional.conv1d(x[None], y[:, None, :3], y[:, 4], padding=2, groups=4),
        lambda x, y: functional.conv_transpose1d(x[None], y[:, None, :3], stride=2, groups=2),
        lambda x, y: (x * (9 * y).int().div(2, rounding_mode="trunc"), (9 * y).long() // -2 & 5),
        lambda x, y: x.sum() + torch.searchsorted(y[0].sort()[0].detach(), x.detach(), right=True),
        lambda x, y: torch.view_as_real(torch.complex(x, y).detach() * 1j) * x[..., None],
        lambda x, y: (x.half() * 0.1 + y.half()).float().where(x > 0, torch.arange(5) / 2),
        lambda x, y: (*x.cummax(1), *y.round().cummin(0), x.logcumsumexp(1), x.flatten().roll(3)),
        lambda x, y: [
            x.scatter_reduce(1, index, y[:2, :3], how, include_self=own)
            for how in ("sum", "mean", "amax", "amin")
            for own in (False, True)
        ],
        lambda x, y: torch.linalg.solve_triangular(x[:, :4], y, upper=False, unitriangular=True),
        lambda x, y: functional.scaled_dot_product_attention(
            x[None, None], y[None, None], x[None, None], is_causal=True
        ),
        lambda x, y: x.sum() * torch.bincount(y.argmax(1), minlength=7),
        lambda x, y: (x[y > 0].sum(), x[y[:, 0] > 0].mean(), y[0][x.argsort()[y < 0]].sum()),
        lambda x, y: (x * y.detach().frexp()[1], (y > 1).nonzero_static(size=9, fill_value=7)),
        lambda x, y: (
            *x.median(0),
            x.median(),
            *y.kthvalue(2, keepdim=True),
            x.sqrt().median(1)[0],
        ),
        lambda x, y: (
            x.masked_scatter(y[0] > 0, y),
            x.take(index),
            x.put(index[0], y[0, :3], True),
        ),
        lambda x, y: (
            functional.pad(x, (2, 1), "replicate"),
            *torch._foreach_norm([x, y], 1, dtype=torch.float64),
            torch.distributions.Categorical(logits=x).entropy(),
        ),
        lambda x, y: [
            torch.fft.irfft2(
                torch.fft.rfft2(x, (4, 8), norm=it) * torch.fft.fft(y, norm=it), norm=it
            )
            for it in ("backward", "ortho", "forward")
        ],
        lambda x, y: (torch.fft.ifft(torch.complex(x, y), dim=0).conj().imag, torch.fft.hfft(x)),
        lambda x, y: torch.view_as_real(torch.complex(x, y) * torch.polar(y.abs(), x)),
        stepped,
        assigned,
        into,
    ]


@pytest.mark.parametrize("number", range(35))
def test_operators(torch, number):
    assert len(operators(torch)) == 35
    host = operators(torch)[number]
    options = {"compute_capability": 90} if host.__name__ == "stepped" else {}
    compare(host, *torch.randn(2, 4, 5), has_gradient=host.__name__ != "into", **options)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn"])
def test_a_conversion_rounds_even_if_it_is_undone(torch, name, platform):
    def host(x):
        return x - x.to(getattr(torch, name)).float(), (900 * x).to(getattr(torch, name)).float()

    compare(host, torch.randn(40), has_gradient=False)


def test_conversions_and_ranks_at_the_edges(torch):
    def host(x):
        scales, whole = x.to(torch.float8_e8m0fnu).view(torch.uint8), x[:8].to(torch.uint8)
        narrow = x[:5].to(torch.float8_e5m2).to(torch.float8_e8m0fnu).view(torch.uint8)
        return scales, narrow, whole, x.topk(2).values

    edges = [0, -0.0, -3, 1.5, 3, 300, 2**-127, 1.5 * 2**-127, 3e38, math.inf, -math.nan]
    compare(host, torch.tensor(edges), has_gradient=False)


@pytest.mark.parametrize("by_row", [False, True])
def test_a_product_of_eight_bit_floats(torch, by_row):
    def host(a, b, a_scale, b_scale, bias):
        a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).t()
        return torch._scaled_mm(a, b, a_scale, b_scale, bias, out_dtype=torch.bfloat16)

    a, b = np.random.default_rng(0).integers(-4, 5, (2, 16, 32)).astype(np.float32)
    scales = np.arange(1, 17, dtype=np.float32)[: 16 if by_row else 1, None]
    found = tc.from_torch(host)(a, b, scales, scales.T / 8, jnp.full(16, 3, jnp.bfloat16))
    assert_close(found, jnp.bfloat16(a @ b.T * scales * scales.T / 8 + 3))


def test_a_product_of_constants_that_only_a_gpu_has(torch):
    def host(x):
        return x + torch.mm(*torch.ones(2, 3, 3).half(), out_dtype=torch.float32)

    assert_array_equal(tc.from_torch(host)(jnp.ones(1)), np.full((3, 3), 4))


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_each_operation_rounds_its_result(torch, name, platform):
    def host(x):
        x = x.to(getattr(torch, name))
        return (x * x).float() - x.float() ** 2, x.sum().float() - x.float().sum()

    compare(host, torch.randint(200, [40]) / 8, has_gradient=False)


def test_a_large_product_is_accumulated_in_place(torch, platform, monkeypatch):
    """On a GPU it is in a loop of its own, which XLA fuses the sum into."""

    def host(x, w):
        total = w.new_zeros(2, 3, 3)
        for rows in x.split(1):
            total[0].addmm_(rows.t(), rows * w, beta=0.5, alpha=2)
            total.baddbmm_(*[w.expand(2, 3, 3)] * 2)
        return total[0] * x[:1] + total[1].sum(0)

    monkeypatch.setattr("tilecall._torch.accumulation._LEAST_ELEMENTS", 1)
    ours, x, w = tc.from_torch(host, compute_capability=90), torch.randn(4, 3), torch.randn(3)
    compare(host, x, w, compute_capability=90)
    arrays = x.numpy(), w.numpy()
    assert jax.jit(ours).lower(*arrays).as_text().count("stablehlo.while") == 7
    for transform in (sharded, lambda f: jax.vmap(lambda x, w: f(x[None], w), (0, None))):
        both = [jax.jit(gradient(transform(f))) for f in (ours, tc.from_torch(host))]
        assert_close(*(f(*arrays) for f in both))
    assert_close(tc.export(jax.jit(ours))(*arrays).call(*arrays), to_jax(host(x, w)))


def test_a_dataclass_is_returned_as_one(torch):
    @dataclasses.dataclass(frozen=True)
    class Result:
        loss: object
        more: object = None

    ours = tc.from_torch(lambda x: Result(x.square().sum(), Result("text")))
    assert ours(jnp.ones(2)).more == Result("text")
    assert_array_equal(jax.grad(lambda x: ours(x).loss)(jnp.ones(2)), [2, 2])


@pytest.mark.parametrize("size", [8, 1 << 19])
def test_a_table_or_a_workspace_that_the_library_keeps(torch, size):
    """Only the first run fills the table, though the gradient and each shape need another."""

    def library():
        @functools.cache
        def kept():
            steps, table = torch.arange(size) / 8, torch.empty(size)
            launch(steps, steps.sqrt(), table[:8])
            return table, torch.empty(size)

        def host(x):
            table, workspace = (each[: len(x)] for each in kept())
            return x * launch(x.detach(), table, workspace)

        return host

    shared = library()
    for x in (torch.randn(8), torch.randn(5)):
        ours = functools.partial(in_jax, tc.from_torch(shared), has_gradient=True)
        assert_close(jax.jit(ours)([to_jax(x)]), in_torch(library(), [x], True))


@pytest.mark.parametrize("new", ["empty", "zeros"])
def test_pytorch_cannot_read_a_table_that_only_jax_filled(torch, new):
    @functools.cache
    def kept():
        steps, table = torch.arange(8.0), getattr(torch, new)(16)
        launch(steps, steps, table[:8])
        return table[:8], steps

    def host(x):
        return x * kept()[0]

    in_jax_first = jax.jit(tc.from_torch(host))(jnp.ones(8))
    for use in (host, lambda x: launch(x, kept()[0], x)):
        with pytest.raises(RuntimeError, match="clear the cache that kept it"):
            use(torch.ones(8))
    assert kept()[1].tolist() == [*range(8)]
    kept.cache_clear()
    assert_array_equal(host(torch.ones(8)), in_jax_first)


def test_a_result_that_the_library_keeps_is_refused(torch):
    kept = {}

    def host(x):
        if not kept:
            kept["y"] = launch(x.detach(), x.detach(), torch.empty(8))
        return x * kept["y"]

    with pytest.raises(NotImplementedError, match=r"return x \* kept.*an earlier call's arguments"):
        jax.grad(lambda x: tc.from_torch(host)(x).sum())(jnp.ones(8))


def test_what_the_caller_and_the_library_hold_never_changes(torch):
    kept, given = torch.ones(3), np.array([1, 2])

    def host(x, given):
        kept.add_(1), given.mul_(2)
        return launch(x, kept, kept)[: int(given[0])]

    ours = tc.from_torch(host)
    for _ in range(2):
        with pytest.raises(NotImplementedError):
            jax.jit(ours)(jnp.ones(3), given)
        assert_array_equal(ours(jnp.ones(3), given), [4, 4])
    assert (kept.tolist(), given.tolist()) == ([1, 1, 1], [1, 2])


@pytest.mark.parametrize("front", ["tilecall", "triton"])
def test_tuning_is_left_to_the_program(torch, compat, front, platform):
    library = tc if front == "tilecall" else compat
    zero = {"pre_hook": lambda named: named["y"].zero_()}
    configs = [library.Config({"BLOCK": size}, **zero) for size in (2, 4)]
    step = library.heuristics({"STEP": lambda named: named["x"].stride(0)})
    kernel = step(library.autotune(configs, key=["n"])(library.jit(axpy.fn)))

    def host(x):
        # Each launch must have the grid that its own turn of the loop gave.
        return [launch(x[::2], x + 1, x.new_empty(n), kernel=kernel) for n in (5, 2)]

    compare(host, torch.randn(10), has_gradient=False, device=platform)
    assert jax.jit(tc.from_torch(host)).lower(jnp.ones(10)).as_text().count("@tilecall_tune") == 2


@pytest.mark.parametrize("front", ["tilecall", "triton"])
def test_host_code_that_reads_the_best_configuration(torch, compat, front, platform):
    library = tc if front == "tilecall" else compat
    pairs = [(4096, 2), (4096, 4), (1, 4)]
    configs = [library.Config({"BLOCK": size}, num_warps=warps) for size, warps in pairs]

    @library.autotune(configs, key=[])
    @library.jit
    def partial_sums(x, sums, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at)))

    def host(x):
        sums = torch.full_like(x, torch.nan)
        partial_sums[lambda meta: (len(x) // meta["BLOCK"],)](x, sums)
        return sums[: len(x) // partial_sums.best_config.kwargs["BLOCK"]].sum()

    def told_by_the_grid(x):
        sums, count = torch.full_like(x, torch.nan), None

        def grid(meta):
            nonlocal count
            count = len(x) // meta["BLOCK"]
            return (count,)

        partial_sums[grid](x, sums)
        return sums[:count].sum()

    for function in (host, told_by_the_grid):
        ours, x = jax.jit(tc.from_torch(function)), jnp.ones(1 << 14)
        assert ours(x) == len(x)
        assert "@tilecall_tune" in ours.lower(x).as_text()


def test_host_code_cannot_time_anything(torch, compat):
    with pytest.raises(NotImplementedError, match="nothing to time"):
        tc.from_torch(lambda x: x * compat.testing.do_bench(x.sin))(jnp.ones(2))


def test_a_tuning_key_that_is_traced(torch, compat):
    configs = [compat.Config({"BLOCK": size}) for size in (2, 4)]
    kernel = compat.autotune(configs, key=["a"])(compat.jit(axpy.fn))

    def host(x):
        return launch(x, x, torch.empty_like(x), x.argmax().item(), kernel)

    compare(host, torch.randn(8), has_gradient=False)


def test_what_numpy_writes_to_a_tensor_is_seen(torch):
    def host(x):
        staged, array = torch.empty(3), np.ones(3, np.float32)
        staged.numpy()[:], shared = 5, torch.from_numpy(array)
        before = x * staged + shared
        array += 1
        return copy.deepcopy(before), x + shared

    compare(host, torch.randn(3), has_gradient=False)


def test_a_tensor_that_is_moved_to_the_gpu_leaves_numpys_memory(torch):
    def host(x):
        array = np.ones(3, np.float32)
        shared = torch.from_numpy(array)
        moved = [shared.cuda(), shared.to(x.device), torch.as_tensor(array, device="cuda")]
        array += 1
        return sum(each.add_(x) for each in moved) + array.sum().item()

    assert_array_equal(tc.from_torch(host, compute_capability=90)(jnp.arange(3.0)), [9, 12, 15])


def test_compiled_kernels_descriptors_and_custom_operators(torch, compat, platform):
    @compat.jit
    def negate(described):
        described.store([0], -described.load([0]))

    @torch.library.custom_op(f"tilecall_tests::{platform}", mutates_args=())
    def custom(x: torch.Tensor) -> torch.Tensor:
        compiled = compat.jit(axpy.fn).warmup(x, x, x, 1.0, 8, grid=(1,))
        out = torch.empty_like(x)
        compiled[1, 1, 1](x, x, out, 5.0, 8, 1, 8)
        negate[(1,)](tc.TensorDescriptor.from_tensor(out[4:], [4]))
        return out

    def host(x):
        wrapped = torch.library.wrap_triton(compat.jit(axpy.fn))
        return launch(custom(x), x, torch.empty_like(x), kernel=wrapped, BLOCK=8)

    compare(host, torch.randn(8), has_gradient=False, device=platform)


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize("capability", [None, 90])
def test_a_launch_returns_a_kernel_to_launch_again(torch, compat, is_tuned, capability):
    configs = [compat.Config({"BLOCK": size}) for size in (8, 16)]
    kernel, kept = compat.jit(axpy.fn), []
    kernel = compat.autotune(configs, key=[])(kernel) if is_tuned else kernel

    def host(x):
        out = torch.empty_like(x)
        kept.append(kernel[(1,)](x, x, out, 2.0, 4, **({} if is_tuned else {"BLOCK": 8})))
        kept[0][1, 1, 1](out, x, out, 5.0, 4, 1, 8)
        return out

    assert_array_equal(tc.from_torch(host, compute_capability=capability)(jnp.ones(4)), [16] * 4)
    x = torch.ones(4)
    kept[0][1, 1, 1](x, x, x, 3.0, 4, 1, 8)
    assert x.tolist() == [4] * 4


def test_a_descriptor_that_rounds(torch, compat, platform):
    @compat.jit
    def rewrite(described):
        described.store([0], described.load([0]))

    def host(x):
        rewrite[(1,)](tc.TensorDescriptor.from_tensor(out := x.clone(), [8], "zero", True))
        return out

    assert (tc.from_torch(host)(np.full(8, 1 + 3 * 2**-12, np.float32)) == 1 + 2**-10).all()


def test_objects_that_stand_for_pointers(torch, compat, platform):
    class Wrapped:
        def __init__(self, tensor):
            self.dtype, self.data_ptr, self.base = tensor.dtype, tensor.data_ptr, tensor

    def host(x):
        out, bits = torch.zeros_like(x), torch.zeros_like(x)
        moved = types.SimpleNamespace(dtype=x.dtype, data_ptr=lambda: out[1:].data_ptr() + 20)
        axpy[(1,)](x, x, moved, 7.0, 2)
        axpy[(1,)](Wrapped(x[2:]), x, Wrapped(out[1:]), 3.0, 4)
        axpy[(1,)](*(compat.reinterpret(it, tl.int32) for it in (x, x, bits)), 0, 8)
        return out, bits

    compare(host, torch.randn(8), has_gradient=False, device=platform)


def test_host_code_is_told_of_the_gpu_that_it_is_traced_for(torch, compat):
    def host(x):
        assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
        assert x.data_ptr() % 16 == 0 and x[1:].data_ptr() % 16 == 4 and x.data_ptr() != 0
        assert compat.runtime.driver.active.get_current_target().arch == 86
        assert torch.accelerator.current_accelerator().type == "cuda"
        properties, side = torch.cuda.get_device_properties(x.device), torch.cuda.Stream()
        side.wait_event(torch.cuda.default_stream().record_event(torch.cuda.Event()))
        with torch.cuda.device(x.device), torch.cuda.stream(side), torch.cuda.nvtx.range("sum"):
            facts = [*torch.cuda.get_device_capability(), properties.multi_processor_count > 1]
            return x + torch.tensor(facts, device="cuda").to(x.device) + torch.ones(3).cuda()

    before = [dict(vars(it)) for it in (torch.cuda, torch.cuda.Stream, torch.Tensor, torch._C)]
    assert_array_equal(tc.from_torch(host, compute_capability=86)(jnp.zeros(3)), [9, 7, 2])
    for had, it in zip(
        before, (torch.cuda, torch.cuda.Stream, torch.Tensor, torch._C), strict=True
    ):
        assert [name for name, value in vars(it).items() if value is not had.get(name)] == []


def scaled_class(torch):
    class Scaled(torch.Tensor):
        """Holds its elements in another form, as a quantised tensor does."""

        def __new__(cls, parts, scale):
            layout = parts.shape, None, None, None, parts.dtype, parts.layout
            self = torch.Tensor._make_wrapper_subclass(cls, *layout, parts.device)
            self.parts, self.scale = parts, scale
            return self

        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, op, types, args, kwargs):
            def plain(it):
                return launch(it.parts, it.parts * 0, torch.empty_like(it.parts), it.scale.item())

            return op(*[plain(it) if type(it) is cls else it for it in args], **kwargs)

    return Scaled


@pytest.mark.parametrize("capability", [None, 90])
def test_a_subclass_that_answers_operators_itself(torch, capability):
    scaled = scaled_class(torch)
    weight = scaled(torch.tensor([1.0, 2]), torch.tensor(10.0))

    def host(x):
        return x * scaled(x.detach(), x.detach().sum()) + weight

    ours = tc.from_torch(host, compute_capability=capability)
    found, backward = jax.vjp(ours, jnp.array([2.0, 3]))
    assert (found.tolist(), backward(jnp.ones(2))[0].tolist()) == ([30, 65], [10, 15])


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_backward_pass_that_calls_backward(torch):
    """As a reentrant checkpoint does, which reaches `w` and the module's weight by closure."""
    from torch.utils.checkpoint import checkpoint

    own = torch.nn.Parameter(torch.tensor(3.0))

    def host(x, w):
        class Recomputed(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * w)

            @staticmethod
            def backward(ctx, dy):
                with torch.enable_grad():
                    ((again := x.detach().requires_grad_()) * w).backward(dy)
                return again.grad

        return Recomputed.apply(x) + checkpoint(lambda x: own * x * w, x, use_reentrant=True) + w

    assert jax.grad(tc.from_torch(host), (0, 1))(2.0, 5.0) == (20, 9)
    assert own.grad is None


def test_a_checkpoint_recomputes_on_the_same_gpu(torch):
    from torch.utils.checkpoint import checkpoint

    def host(x):
        return checkpoint(lambda x: x * doubled(torch)(x * x), x, use_reentrant=False)

    assert jax.grad(tc.from_torch(host, compute_capability=90))(3.0) == 54


def test_a_module_that_is_made_on_the_meta_device(torch):
    def host(x, w):
        with torch.device("meta"):
            layer = torch.nn.Linear(3, 2, bias=False)
        assert layer.weight.device.type == "meta" and torch.empty_like(x, device="meta").is_meta
        assert isinstance(torch.nn.Parameter(w), torch.nn.Parameter)
        return torch.func.functional_call(layer, {"weight": w}, x)

    compare(host, torch.randn(3), torch.randn(2, 3))


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_draw_that_the_program_would_repeat_is_refused(torch, draw):
    with pytest.raises(NotImplementedError, match="repeat that draw"):
        tc.from_torch(lambda x: launch(x, x, torch.empty_like(x), draw()))(jnp.ones(2))
    assert tc.from_torch(lambda x: (draw(), x + 1)[1])(jnp.ones(1)) == 2


def swallowing(torch, x):
    try:
        return x * complex(x[0]).real
    except Exception:
        return x


def doubled(torch, before=lambda x: x):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * before(x))
        backward = staticmethod(lambda ctx, dy: 2 * dy)

    return Doubled.apply


def looping(torch, x):
    while x.sum() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("host", "message"),
    [
        (lambda torch, x: x[: x.argmax().item()], "as a size.*constants"),
        (lambda torch, x: x[x > 0].t(), "by a mask"),
        (lambda torch, x: x[x > 0].cumsum(0).sum(), "by a mask"),
        (lambda torch, x: (x[x > 0] + x).sum(), "by a mask"),
        (lambda torch, x: x.new_ones(len(x[x > 0])), "as a size"),
        (lambda torch, x: x * {"0": 1}.get(str(x.argmax().item()), 2), "text that is not printed"),
        (lambda torch, x: x * len(f"at {x[0]}"), "text that is not printed"),
        (lambda torch, x: x * math.sqrt(x[0].item()), "a function of C"),
        (lambda torch, x: torch.from_numpy(np.ones(8, "f")).add_(x), "with an array of NumPy"),
        (lambda torch, x: doubled(torch)(x[x > 0]).sum(), "by a mask"),
        (lambda torch, x: doubled(torch, lambda x: x[x > 0])(x).sum(), "by a mask"),
        (lambda torch, x: torch.cond(x[0] > 0, torch.sin, torch.cos, [x]), "`cond` has no"),
        (lambda torch, x: x.unique(), "shape of the result of `aten._unique"),
        (lambda torch, x: x.detach().numpy(), "reading a tensor"),
        (lambda torch, x: torch.zeros(8).add_(x).detach().numpy(), "reading a tensor"),
        (lambda torch, x: x + torch.rand(8), "jax.random"),
        (lambda torch, x: torch.tensor([x.data_ptr()]), "no address"),
        (lambda torch, x: torch.linalg.eigvalsh(x[:4].view(2, 2)), "no translation to JAX"),
        (lambda torch, x: axpy[(1,)](x, x, x, 1, 8, STEP=x[0].item()), "constant `STEP`"),
        (lambda torch, x: axpy[(1,)](x, x, x * 0, 1, 8) or x, "outside any.*stop_gradient"),
        (lambda torch, x: x.tensor_split(torch.zeros(1).long().add_(x.argmax())), "a split"),
        (lambda torch, x: x * {0: 1}.get(x.argmax().item(), 2), "in a dictionary"),
        (lambda torch, x: setattr(torch.ones(8), "data", x), "use `copy_`"),
        (lambda torch, x: x * ((x[0].item() > 0) is True), "`is` cannot"),
        (lambda torch, x: x if (flag := x[0].item() > 0) and flag is not False else -x, "`is` can"),
        (lambda torch, x: torch.empty(0).set_(x), "use `copy_`"),
        (lambda torch, x: torch.eye(8).to_sparse() @ x, "sparse_coo has no equal"),
        (
            lambda torch, x: axpy[(1,)](scaled_class(torch)(x, x), x, x, 1, 8),
            "no elements of its own",
        ),
        (lambda torch, x: axpy[(1,)](np.ones(8, "f"), x, x, 1, 8), "array of JAX or NumPy"),
        (swallowing, "a Python number"),
        (looping, "a loop"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line(torch, host, message):
    ours = tc.from_torch(lambda x: host(torch, x))
    with pytest.raises(NotImplementedError, match=rf"test_from_torch.py:\d+ \(`.*{message}"):
        jax.jit(jax.grad(lambda x: ours(x).sum()))(jnp.ones(8))
