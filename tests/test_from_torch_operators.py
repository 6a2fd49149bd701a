"""PyTorch's views and operators under `tc.from_torch`, against PyTorch itself."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from axpy_host import axpy, launch, seeded  # noqa: F401
from both_ways import assert_close, compare, gradient, sharded, to_jax
from numpy.testing import assert_array_equal

import tilecall as tc

pytestmark = pytest.mark.torch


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
