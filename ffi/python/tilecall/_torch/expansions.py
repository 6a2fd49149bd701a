"""Operators in terms of others: by PyTorch's own decomposition, or by ours where it has none."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

aten = torch.ops.aten
Function = Callable[..., Any]


def name_of(op: Any) -> str:
    """An operator's name, which its in-place form shares."""
    name: str = op.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def expansion(op: Any) -> Function | None:
    """A function that gives an operator's results from its arguments, less any `out`.

    It returns `NotImplemented` for arguments that it cannot take.
    """
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)

    def inputs(form: Any) -> list[tuple[str, str]]:
        return [(it.name, str(it.type)) for it in form._schema.arguments if not it.is_out]

    packet = getattr(aten, name_of(op), op.overloadpacket)
    forms = [getattr(packet, overload) for overload in packet.overloads()]
    pure = (form for form in forms if not form._schema.is_mutable and inputs(form) == inputs(op))
    form = next(pure, op)
    found: Function | None = _DECOMPOSITIONS.get(form, None if form is op else form)
    return found


def on_each(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A `_foreach_` operator, which optimisers use, as a call for each tensor."""
    name = op.overloadpacket.__name__.removeprefix("_foreach_")
    name = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}.get(name, name)
    name = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name)
    function: Any = _norm if name == "norm" else getattr(torch.Tensor, name, None)
    is_scaled = name.startswith("addc") and len(args) == 4
    if not function or not isinstance(args[0], list) or (is_scaled and torch.is_tensor(args[3])):
        return NotImplemented
    results = []
    for at in range(len(args[0])):
        own = [each[at] if isinstance(each, list) else each for each in args]
        more = {"value": own.pop()} if is_scaled else {}
        results.append(function(*own, **kwargs, **more))
    return None if op._schema.is_mutable else results


def _norm(x: Any, order: Any = 2, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, order, dtype=dtype)


def _scaled_product(
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    bias: Any = None,
    result_scale: Any = None,
    *_: Any,
) -> Any:
    """With one scale for each factor, or one for each row and column of the result."""
    is_whole = a_scale.numel() == b_scale.numel() == 1
    is_by_row = (a_scale.shape, b_scale.shape) == ((len(a), 1), (1, b.shape[1]))
    if a_scale.dtype != torch.float32 or not (is_whole or is_by_row) or result_scale is not None:
        return NotImplemented
    # bfloat16 holds every float of eight bits.
    product = torch.mm(a.bfloat16(), b.bfloat16(), out_dtype=torch.float32)
    product = product * a_scale.reshape(-1, 1) * b_scale.reshape(1, -1)
    return product if bias is None else product + bias


def _ranked(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    found = [it.narrow(dim, k - 1, 1) for it in torch.atleast_1d(x).sort(dim=dim, stable=True)]
    return [it if keepdim and x.ndim else it.squeeze(dim) for it in found]


def _median(x: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """A NaN, which sorts last, is the median of any row that has one."""
    count = x.shape[dim] if x.ndim else 1
    middle, last = (_ranked(x, k, dim, keepdim) for k in ((count + 1) // 2, count))
    return [torch.where(last[0].isnan(), *pair) for pair in zip(last, middle, strict=True)]


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    # Each element that the mask leaves out reads a spare zero. Too few sources are out of range.
    at = torch.where(mask, mask.flatten().cumsum(0).view(mask.shape), 0)
    return torch.where(mask, torch.cat([source.new_zeros(1), source.flatten()]).take(at), x)


def _masked_scatter_backward(dy: Any, mask: Any, shape: list[int]) -> Any:
    dy, mask = (it.flatten() for it in torch.broadcast_tensors(dy, mask))
    found = dy.new_zeros(1 + torch.Size(shape).numel())
    return found.index_put_((torch.where(mask, mask.cumsum(0), 0),), dy)[1:].view(shape)


def _put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


def _folded(like: Any, dy: Any, x: Any, *settings: Any) -> Any:
    """The gradient of an operator `like`, each of whose results is a copy of an element."""
    at = like(torch.arange(x.numel()).view(x.shape), *settings)
    return _put(torch.zeros_like(x), at, dy, accumulate=True)


_DECOMPOSITIONS = {
    **decomposition_table,
    **core_aten_decompositions(),
    aten._scaled_mm.default: _scaled_product,
    aten._is_all_true.default: torch.all,
    aten._is_any_true.default: torch.any,
    aten.kthvalue.default: _ranked,
    aten.median.default: lambda x: _median(x.flatten())[0] if x.numel() else NotImplemented,
    aten.median.dim: _median,
    aten.masked_scatter.default: _masked_scatter,
    aten.masked_scatter_backward.default: _masked_scatter_backward,
    aten.put.default: _put,
    **{
        getattr(aten, f"{name}_backward").default: functools.partial(_folded, getattr(aten, name))
        for name in ("replication_pad1d", "replication_pad2d", "replication_pad3d")
    },
}
