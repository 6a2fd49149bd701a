"""PyTorch's operators in JAX, by the names and with the arguments that its dispatcher has.

PyTorch decomposes the others into these. An operator's result is converted to the dtype that
PyTorch gave it, so none here need follow PyTorch's rules of promotion.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from .tape import Operation, View

Function = Callable[..., Any]
Dims = int | Sequence[int] | None

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_LARGEST_E4M3 = 448


def apply(step: Operation, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """The results, each with its view's shape and dtype."""
    if (dtype := step.computed_as) is not None:
        results = ELEMENTWISE[step.name](*(_cast(each, dtype) for each in args), **keywords)
    else:
        results = GENERAL[step.name](step.results[0], *args, **keywords)

    def fitted(result: Any, view: View) -> Any:
        result = jnp.asarray(_cast(_rounded(result, view.dtype), view.dtype))
        if result.size == view.size:
            return result.reshape(view.shape)
        return jnp.broadcast_to(result, view.shape)

    pairs = zip(results if isinstance(results, tuple) else [results], step.results, strict=True)
    return [view and fitted(result, view) for result, view in pairs]


def _cast(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, bool | int | float | complex):
        with np.errstate(over="ignore"):
            return np.asarray(value).astype(dtype)
    if not hasattr(value, "dtype"):
        return value
    if jnp.issubdtype(value.dtype, jnp.floating) and dtype.kind in "iu" and dtype.itemsize < 4:
        value = value.astype(np.int32)  # PyTorch wraps what does not fit, and XLA would clamp it.
    is_dropped = value.dtype.kind == "c" and dtype.kind not in "cb"
    return (value.real if is_dropped else value).astype(dtype)


def _rounded(x: Any, dtype: np.dtype[Any]) -> Any:
    """XLA may drop a conversion that a later one undoes, but host code may want the rounding."""
    if isinstance(x, jax.Array) and dtype == jnp.float8_e8m0fnu != x.dtype:
        return _exponent(x)
    if not isinstance(x, jax.Array) or dtype.itemsize >= x.dtype.itemsize:
        return x
    if x.dtype == np.float32 and dtype == jnp.bfloat16:
        return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    is_float = all(jnp.issubdtype(each, jnp.floating) for each in (x.dtype, dtype))
    return lax.optimization_barrier(x.astype(dtype)) if is_float else x


def _exponent(x: Any) -> Any:
    """PyTorch drops the sign and takes zero to the least power, where XLA makes NaN of both."""
    bits = lax.bitcast_convert_type(x.astype(np.float32), np.int32) & 0x7FFFFFFF
    half = jnp.where(bits >> 23, 1 << 22, (1 << 22) - 1)
    rounded = (jnp.minimum(bits, 0xFF << 23) + half) >> 23
    return lax.bitcast_convert_type(rounded.astype(np.uint8), jnp.float8_e8m0fnu)


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What PyTorch accumulates in."""
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if is_narrow else dtype


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return lax.div(*jnp.broadcast_arrays(a, b)) if a.dtype.kind in "iu" else jnp.trunc(a / b)
    return jnp.floor_divide(a, b) if rounding_mode else jnp.divide(a, b)


def _power(a: Any, b: Any) -> Any:
    is_whole = isinstance(b, np.ndarray) and b.dtype.kind != "c" and b in range(9)
    return jnp.power(a, int(b) if is_whole else b)


_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift ceil copysign cos cosh exp exp2 expm1 floor
    floor_divide fmax fmin fmod gcd hypot isinf isnan log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor maximum minimum nextafter reciprocal remainder signbit sin
    sinh sqrt tan tanh trunc"""

ELEMENTWISE: dict[str, Function] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    "add": lambda a, b, alpha=1: jnp.add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: jnp.subtract(a, _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: jnp.subtract(b, _scaled(a, alpha)),
    "mul": jnp.multiply,
    "div": _divide,
    "pow": _power,
    "neg": jnp.negative,
    "sign": lambda x: x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0),
    "round": jnp.round,
    "rsqrt": lax.rsqrt,
    "sigmoid": jax.nn.sigmoid,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "clamp": lambda x, low=None, high=None: jnp.clip(x, low, high),
    "clamp_min": jnp.maximum,
    "clamp_max": jnp.minimum,
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    "complex": lambda real, imaginary: lax.complex(*jnp.broadcast_arrays(real, imaginary)),
    **dict.fromkeys(("__lshift__", "__ilshift__"), jnp.left_shift),
    **dict.fromkeys(("__rshift__", "__irshift__"), jnp.right_shift),
}


def _axes(x: Any, dims: Dims) -> Any:
    """None is all of them."""
    return None if not x.ndim or dims is None or dims == [] else dims


def _reduction(function: Function) -> Function:
    return lambda _, x, dims=None, keepdim=False: function(x, _axes(x, dims))


def _accumulation(function: Function) -> Function:
    def accumulate(like: View, x: Any, dims: Dims = None, keepdim: bool = False) -> Any:
        return function(_cast(x, _wide(like.dtype)), _axes(x, dims), dtype=_wide(like.dtype))

    return accumulate


def _position(find: Function) -> Function:
    def position(x: Any, axis: int | None) -> Any:
        # JAX cannot lower a 64-bit position unless 64-bit types are on throughout.
        x, axis = (x.reshape(-1), 0) if axis is None else (x, axis % x.ndim)
        return find(x, axis, np.int32 if x.shape[axis] < 2**31 else np.int64)

    return position


def _extreme(value: Function, position: Function) -> Function:
    def find(_: View, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        return value(x) if dim is None else (value(x, _axes(x, dim)), position(x, _axes(x, dim)))

    return find


def _variance(_: View, x: Any, dims: Dims = None, *, correction: Any = None, **__: Any) -> Any:
    return jnp.var(
        _cast(x, _wide(x.dtype)), _axes(x, dims), ddof=1 if correction is None else correction
    )


def _product(like: View, a: Any, b: Any, *_: Any) -> Any:
    # PyTorch keeps all of a float32's bits unless it is told otherwise, and XLA does not.
    is_exact = a.dtype == np.float32 and jax.default_matmul_precision.value is None
    precision = lax.Precision.HIGHEST if is_exact else None
    return jnp.matmul(a, b, precision=precision, preferred_element_type=like.dtype)


def _added_product(
    like: View, c: Any, a: Any, b: Any, *_: Any, beta: Any = 1, alpha: Any = 1
) -> Any:
    # In the result's own dtype, XLA leaves the sum to the matrix product, as PyTorch does.
    product = _scaled(_product(like, a, b), alpha)
    return product if beta == 0 else product + _scaled(_cast(c, like.dtype), beta)


def _arange(like: View, *bounds: Any) -> Any:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return start + step * lax.iota(np.int64 if like.dtype.kind in "iu" else np.float64, like.size)


def _concatenate(like: View, parts: Sequence[Any], dim: int = 0) -> Any:
    kept = [_cast(part, like.dtype) for part in parts if part.size]
    return jnp.concatenate(kept, dim) if kept else jnp.zeros(like.shape, like.dtype)


def _pad(like: View, x: Any, amounts: Sequence[int], value: Any = 0) -> Any:
    last = [(amounts[at], amounts[at + 1], 0) for at in range(0, len(amounts), 2)]
    return lax.pad(x, _cast(value, x.dtype), [(0, 0, 0)] * (x.ndim - len(last)) + last[::-1])


def _sort(_: View, x: Any, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    x = jnp.atleast_1d(x)
    order = jnp.argsort(x, dim, stable=True, descending=descending)
    return jnp.take_along_axis(x, order, dim), order


def _top(
    like: View, x: Any, k: int, dim: int = -1, largest: bool = True, sorted: Any = True
) -> Any:
    x = jnp.moveaxis(jnp.atleast_1d(x), dim, -1)
    if jnp.issubdtype(x.dtype, jnp.floating):
        x = jnp.where(x != x, np.nan, x)  # XLA ranks a NaN whose sign is set below every number.
    found = lax.top_k(x, k) if largest else [each[..., :k] for each in _sort(like, x)]
    return tuple(jnp.moveaxis(each, -1, dim) for each in found)


def _search(
    _: View, row: Any, x: Any, *, right: bool = False, side: Any = None, **more: Any
) -> Any:
    if more.get("sorter") is not None:
        row = jnp.take_along_axis(row, more["sorter"], -1)

    def search(row: Any, x: Any) -> Any:
        return jnp.searchsorted(
            row, x, side or ("right" if right else "left"), method="compare_all"
        )

    for _axis in range(row.ndim - 1):
        search = jax.vmap(search)
    return search(row, x)


def _first_nonzero(like: View, x: Any, size: int, fill_value: int = -1) -> Any:
    mask, found = x.reshape(-1) != 0, jnp.full(like.shape, fill_value, like.dtype)
    positions = jnp.indices(x.shape, like.dtype).reshape(x.ndim, x.size).T
    return found.at[jnp.where(mask, mask.cumsum() - 1, size)].set(positions, mode="drop")


def _index(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _along(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """The elements that `gather` and `scatter` name."""
    positions = jnp.indices(index.shape, np.int32, sparse=True)
    return tuple(index if axis == dim % x.ndim else it for axis, it in enumerate(positions))


def _gather(_: View, x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    x, index = jnp.atleast_1d(x, index)
    return x.at[_along(x, dim, index)].get(mode="fill")


def _scatter(_: View, x: Any, dim: int, index: Any, source: Any, reduce: str = "set") -> Any:
    x, index = jnp.atleast_1d(x, index)
    source = _cast(source, x.dtype)
    source = source[tuple(map(slice, index.shape))] if source.ndim else source
    return getattr(x.at[_along(x, dim, index)], reduce)(source)


def _scatter_reduce(
    like: View, x: Any, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True
) -> Any:
    def scattered(x: Any, source: Any, how: str) -> Any:
        return _scatter(like, x, dim, index, source, how)

    if not include_self:
        # Any of an element's sources can start its maximum or its minimum.
        x = scattered(x, {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source), "set")
    methods = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}
    x = scattered(x, source, methods[reduce])
    if reduce != "mean":
        return x
    counts = scattered(jnp.full(x.shape, include_self, np.int32), 1, "add").clip(1)
    return x // counts if x.dtype.kind in "iu" else x / counts


def _running_extreme(find: Function) -> Function:
    def running(_: View, x: Any, dim: int) -> Any:
        x = jnp.atleast_1d(x)
        values = find(x, dim % x.ndim)
        at = lax.broadcasted_iota(np.int32, x.shape, dim % x.ndim)
        return values, lax.cummax(jnp.where((x == values) | (x != x), at, 0), dim % x.ndim)

    return running


def _solve_triangular(
    _: View, a: Any, b: Any, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    with jax.default_matmul_precision("highest"):
        return lax.linalg.triangular_solve(
            a, b, left_side=left, lower=not upper, unit_diagonal=unitriangular
        )


def _index_put(
    _: View, x: Any, indices: Any, values: Any, accumulate: bool = False, *__: Any
) -> Any:
    values = _cast(values, x.dtype)
    masks = [(at, it) for at, it in enumerate(indices) if it is not None and it.dtype == bool]
    if not masks:
        place = x.at[_index(indices)]
        return place.add(values) if accumulate else place.set(values)
    ((at, mask),) = masks
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - at - mask.ndim))
    return jnp.where(mask, x + values if accumulate else values, x)


def _convolution(like: View | None, x: Any, w: Any, bias: Any, *settings: Any) -> Any:
    rank, (*lengths, is_transposed, extra, groups) = x.ndim - 2, settings
    stride, padding, dilation, extra = (
        np.broadcast_to(it, rank).tolist() for it in (*lengths, extra)
    )
    sides, spread = [(n, n) for n in padding], None
    if is_transposed:
        reach = [
            step * (n - 1) - less
            for step, n, less in zip(dilation, w.shape[2:], padding, strict=True)
        ]
        sides = [(n, n + more) for n, more in zip(reach, extra, strict=True)]
        w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
        w = jnp.flip(w.reshape(-1, *w.shape[2:]), range(2, x.ndim))
        stride, spread = [1] * rank, stride
    precision = None if jax.default_matmul_precision.value else lax.Precision.HIGHEST
    y = lax.conv_general_dilated(
        x, w, stride, sides, spread, dilation, feature_group_count=groups, precision=precision
    )
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _convolution_backward(_: View | None, dy: Any, x: Any, w: Any, __: Any, *settings: Any) -> Any:
    def convolve(x: Any, w: Any, bias: Any) -> Any:
        return _convolution(None, x, w, bias, *settings[:-1])

    return jax.vjp(convolve, x, w, jnp.zeros_like(dy, shape=dy.shape[1]))[1](dy)


def _norm(code: int, is_forward: bool) -> str:
    """PyTorch's codes divide by 1, by the root of the length, and by the length."""
    return ("backward", "ortho", "forward")[code if is_forward else 2 - code]


def _fourier(_: View, x: Any, dims: Sequence[int], code: int, is_forward: bool) -> Any:
    return (jnp.fft.fftn if is_forward else jnp.fft.ifftn)(x, None, dims, _norm(code, is_forward))


def _fourier_of_real(_: View, x: Any, dims: Sequence[int], code: int, is_halved: bool) -> Any:
    transform = jnp.fft.rfftn if is_halved else jnp.fft.fftn
    return transform(_cast(x, _wide(x.dtype)), None, dims, _norm(code, True))


def _fourier_to_real(like: View, x: Any, dims: Sequence[int], code: int, _: int) -> Any:
    return jnp.fft.irfftn(x, [like.shape[dim] for dim in dims], dims, _norm(code, False))


def _convert(like: View, x: Any, saturates: bool = False, **_: Any) -> Any:
    return jnp.clip(x.astype(np.float32), -_LARGEST_E4M3, _LARGEST_E4M3) if saturates else x


def _select(like: View, condition: Any, a: Any, b: Any) -> Any:
    return jnp.where(condition, _cast(a, like.dtype), _cast(b, like.dtype))


def _histogram(like: View, x: Any, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    x = _cast(x.reshape(-1), np.dtype(np.float64) if x.dtype.kind in "iu" else _wide(x.dtype))
    if low == high:
        is_flat = x.min() == x.max()
        low, high = x.min() - is_flat, x.max() + is_flat
    at = jnp.minimum((x - low) * bins / (high - low), bins - 1).astype(np.int32)
    return jnp.zeros(bins, np.int32).at[jnp.where((x >= low) & (x <= high), at, bins)].add(1)


GENERAL: dict[str, Function] = {
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), _convert),
    **dict.fromkeys(("copy", "fill"), lambda like, _, x, *__, **more: _convert(like, x, **more)),
    **dict.fromkeys(("conj_physical", "_conj_physical"), lambda _, x: jnp.conj(x)),
    "_fft_c2c": _fourier,
    "_fft_r2c": _fourier_of_real,
    "_fft_c2r": _fourier_to_real,
    "where": _select,
    "masked_fill": lambda like, x, mask, value: _select(like, mask, value, x),
    "sum": _accumulation(jnp.sum),
    "mean": _accumulation(jnp.mean),
    "prod": _accumulation(jnp.prod),
    "cumsum": _accumulation(jnp.cumsum),
    "cumprod": _accumulation(jnp.cumprod),
    "cummax": _running_extreme(lax.cummax),
    "cummin": _running_extreme(lax.cummin),
    "logcumsumexp": lambda like, x, dim: (
        lax.cumlogsumexp(_cast(x, _wide(like.dtype)), dim % x.ndim) if x.ndim else x
    ),
    "amax": _reduction(jnp.max),
    "amin": _reduction(jnp.min),
    "argmax": _reduction(_position(lax.argmax)),
    "argmin": _reduction(_position(lax.argmin)),
    "all": lambda _, x, dims=None, keepdim=False: jnp.all(x, dims if x.ndim else None),
    "any": lambda _, x, dims=None, keepdim=False: jnp.any(x, dims if x.ndim else None),
    "max": _extreme(jnp.max, _position(lax.argmax)),
    "min": _extreme(jnp.min, _position(lax.argmin)),
    "var": _variance,
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "_int_mm"), _product),
    **dict.fromkeys(("addmm", "baddbmm"), _added_product),
    "linalg_solve_triangular": _solve_triangular,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "arange": _arange,
    "cat": _concatenate,
    "constant_pad_nd": _pad,
    "flip": lambda _, x, dims: jnp.flip(x, dims) if x.ndim else x,
    "repeat": lambda _, x, times: jnp.tile(x, times),
    "repeat_interleave": lambda like, times, output_size: jnp.repeat(
        jnp.arange(times.size), times, total_repeat_length=like.size
    ),
    "sort": _sort,
    "topk": _top,
    "searchsorted": _search,
    "frexp": lambda _, x: jnp.frexp(x),
    "nonzero_static": _first_nonzero,
    "histc": _histogram,
    "index": lambda _, x, indices: x.at[_index(indices)].get(mode="fill"),
    **dict.fromkeys(("index_put", "_index_put_impl"), _index_put),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": functools.partial(_scatter, reduce="add"),
    "scatter_reduce": _scatter_reduce,
}
