"""PyTorch's side of each kernel: its results in float64, and the call that a user would make.

Each function takes the kernel's arguments by name. A reference gets its floating-point arrays as
float64, and returns the results, and any `derived` argument, by name.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Named = dict[str, Tensor]
Call = Callable[[], Any]


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float = 1e-5, **_: Any) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias, epsilon)


def backward(forward: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> Call:
    """Runs `forward` now, and returns a call that finds its inputs' gradients."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    return partial(torch.autograd.grad, forward(*leaves), leaves, dy, retain_graph=True)


def layer_norm_backward(x: Tensor, gain: Tensor, dy: Tensor, share: int, **_: Any) -> Named:
    dx = backward(layer_norm, dy, x, gain, gain)()[0]
    dgain = (dy * F.layer_norm(x, gain.shape)).unflatten(0, (-1, share)).sum(1)
    dbias = dy.unflatten(0, (-1, share)).sum(1)
    rstd = (x.var(1, correction=0) + 1e-5).rsqrt()
    return dict(mean=x.mean(1), rstd=rstd, dx=dx, dgain=dgain, dbias=dbias)


def matmul_int4(a: Tensor, packed: Tensor, scales: Tensor, GROUP: int, **_: Any) -> Tensor:
    levels = torch.stack([(packed >> shift) & 15 for shift in range(0, 32, 4)], 1).flatten(0, 1)
    return a @ ((levels - 8) * scales.repeat_interleave(GROUP, 0))


def scores(q: Tensor, k: Tensor, scale: float, causal: bool) -> Tensor:
    products = q @ k.mT * scale
    return products + torch.full_like(products, -torch.inf).triu(1) if causal else products


def attend(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> Tensor:
    return scores(q, k, scale, causal).softmax(-1) @ v


def by_head(function: Callable[..., Named], *arrays: Tensor) -> Named:
    """One head at a time, since the scores of all of them might not fit in memory."""
    heads = [function(*head) for head in zip(*arrays, strict=True)]
    return {name: torch.stack([head[name] for head in heads]) for name in heads[0]}


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float, CAUSAL: bool, **_: Any) -> Named:
    return by_head(lambda q, k, v: {"out": attend(q, k, v, scale, CAUSAL)}, q, k, v)


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, dy: Tensor, scale: float, **_: Any
) -> Named:
    def head(q: Tensor, k: Tensor, v: Tensor, dy: Tensor) -> Named:
        forward = partial(attend, scale=scale, causal=True)
        dq, dk, dv = backward(forward, dy, q, k, v)()
        log_mass, delta = scores(q, k, scale, True).logsumexp(1), (dy * forward(q, k, v)).sum(1)
        return dict(log_mass=log_mass, delta=delta, dq=dq, dk=dk, dv=dv)

    return by_head(head, q, k, v, dy)


def linear_attention(
    q: Tensor, k: Tensor, v: Tensor, decay: Tensor, scale: float, **_: Any
) -> Named:
    def head(q: Tensor, k: Tensor, v: Tensor, age: Tensor) -> Named:
        return {"out": (q @ k.T * (age - age[:, None]).exp()).tril() @ v * scale}

    return by_head(head, q, k, v, decay.cumsum(1))


def paged_decode(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, scale: float, **_: Any
) -> Named:
    def sequence(q: Tensor, pages: Tensor, length: Tensor) -> Named:
        keys, values = (x[pages].flatten(0, 1)[: int(length)].transpose(0, 1) for x in (k, v))
        return {"out": attend(q, keys, values, scale, causal=False)}

    return by_head(sequence, q, table.long(), lengths)


def fused_attention(q: Tensor, k: Tensor, v: Tensor, CAUSAL: bool = True, **_: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
        return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=CAUSAL)[0]


def library_matmul(a: Tensor, b: Tensor, **_: Any) -> Call:
    if a.dtype != torch.float8_e4m3fn:
        return lambda: a @ b
    one = torch.ones((), device=a.device)
    return partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)


# One expression serves as the reference and, in the kernel's own types, as the library call.
EXPRESSIONS: dict[str, Callable[..., Tensor]] = {
    "add": lambda x, y, **_: x + y,
    "swiglu": lambda x, y, **_: F.silu(x) * y,
    "softmax": lambda x, **_: x.softmax(1),
    "layer_norm": layer_norm,
    "cross_entropy": lambda x, label, **_: F.cross_entropy(x, label, reduction="none"),
    "transpose": lambda x, **_: x.T.contiguous(),
    "cumsum": lambda x, **_: x.cumsum(1),
    "sort": lambda x, **_: x.sort(1).values,
}
MATMULS = ["matmul", "matmul_wrapped", "matmul_descriptors", "matmul_persistent", "matmul_split_k"]

REFERENCES: dict[str, Callable[..., Tensor | Named]] = {
    **EXPRESSIONS,
    **dict.fromkeys(MATMULS, lambda a, b, **_: a @ b),
    "gather": lambda x, index, **_: x.gather(1, index.long()),
    "layer_norm_backward": layer_norm_backward,
    "matmul_int4": matmul_int4,
    "attention": attention,
    "attention_backward": attention_backward,
    "linear_attention": linear_attention,
    "paged_decode": paged_decode,
}

# Each does what need not be timed, and returns the call to time.
LIBRARY: dict[str, Callable[..., Call]] = {
    **{kernel: partial(partial, expression) for kernel, expression in EXPRESSIONS.items()},
    **dict.fromkeys(MATMULS, library_matmul),
    "gather": lambda x, index, **_: partial(x.gather, 1, index.long()),
    "layer_norm_backward": lambda x, gain, dy, **_: backward(layer_norm, dy, x, gain, gain),
    "attention": partial(partial, fused_attention),
    "attention_backward": lambda q, k, v, dy, **_: backward(fused_attention, dy, q, k, v),
}
