"""`triton.testing.do_bench` and its kin."""

import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._arrays.libraries import current_gpu
from .._kernels import recording

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}
_GRAPH_REPLAYS = 10


def larger_than_l2(device: Any) -> Any:
    """A tensor that empties any L2 cache when it is written."""
    torch = importlib.import_module("torch")
    return torch.empty(256 << 20, dtype=torch.int8, device=device)


def _summarize(times: list[float], quantiles: Sequence[float] | None, mode: str) -> Any:
    if quantiles is None:
        return _SUMMARIES[mode](times)
    ordered, values = sorted(times), []
    for quantile in quantiles:
        below, share = divmod(quantile * (len(ordered) - 1), 1)
        low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
        values.append(low + share * (high - low))
    return values[0] if len(values) == 1 else values


def _check(quantiles: Sequence[float] | None, mode: str) -> None:
    if mode not in _SUMMARIES:
        raise ValueError(f"`return_mode` must be one of {', '.join(_SUMMARIES)}, not {mode!r}")
    if not all(0 <= quantile <= 1 for quantile in quantiles or ()):
        raise ValueError(f"`quantiles` must lie from 0 to 1, not {quantiles}")


def _clear_gradients(tensors: Iterable[Any] | None) -> None:
    for tensor in () if tensors is None else tensors:
        tensor.grad = None


def _time_on_host(fn: Callable[[], Any], count: int, before: Callable[[], None]) -> list[float]:
    times = []
    for _ in range(count):
        before()
        started = time.perf_counter()
        result = fn()
        if jax := sys.modules.get("jax"):
            jax.block_until_ready(result)
        if (cupy := sys.modules.get("cupy")) and current_gpu() is not None:
            cupy.cuda.get_current_stream().synchronize()
        times.append(1000 * (time.perf_counter() - started))
    return times


def _time_on_gpu(fn: Callable[[], Any], count: int, before: Callable[[], None]) -> list[float]:
    cuda = sys.modules["torch"].cuda
    events = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        before()
        start.record()
        fn()
        end.record()
    cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes, from `rep` milliseconds of calls after `warmup` of them.

    It times PyTorch's GPU, with a cold L2 cache, or without one goes by the clock.
    """
    _check(quantiles, return_mode)
    if launches := recording.active.get():
        launches.refuse("nothing runs while JAX traces, so `do_bench` has nothing to time")
    on_gpu = "torch" in sys.modules and current_gpu() is not None
    cache = larger_than_l2("cuda") if on_gpu else None
    measure = _time_on_gpu if on_gpu else _time_on_host

    def before() -> None:
        _clear_gradients(grad_to_none)
        if cache is not None:
            cache.zero_()

    measure(fn, 1, before)  # It may compile.
    started = time.perf_counter()
    measure(fn, 1, before)
    each = 1000 * (time.perf_counter() - started)
    measure(fn, int(warmup / each), before)
    return _summarize(measure(fn, max(1, int(rep / each)), before), quantiles, return_mode)


def cuda_graph_without_gc(*args: Any, **kwargs: Any) -> Any:
    """Collecting a kernel unloads nothing in tilecall, so PyTorch's own capture serves."""
    return importlib.import_module("torch").cuda.graph(*args, **kwargs)


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """As `do_bench`, but from replays of a CUDA graph of `rep` milliseconds, on a warm cache."""
    _check(quantiles, return_mode)
    cuda = importlib.import_module("torch").cuda
    stream, graph = cuda.Stream(), cuda.CUDAGraph()
    stream.wait_stream(cuda.current_stream())
    with cuda.stream(stream):
        each = min(_time_on_gpu(fn, 5, lambda: _clear_gradients(grad_to_none)))
        count = max(1, int(rep / max(each, 0.002)))
        with cuda.graph(graph):
            for _ in range(count):
                _clear_gradients(grad_to_none)
                fn()
        times = _time_on_gpu(graph.replay, _GRAPH_REPLAYS, lambda: None)
    return _summarize([total / count for total in times], quantiles, return_mode)
