"""`triton.autotune` and `triton.heuristics`, with the methods that libraries override and call.

Each decorator's `run` calls the next one's, so wrappers of any kind may sit between them. Trials
are still the runtime's, and leave no trace, unless the caller brings a `do_bench`.
"""

import contextlib
import functools
import inspect
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from .. import _autotune, _native
from .._arrays import arrays_in
from .._errors import Error, OutOfResources, StaticAssertionError
from .._kernel import Candidate, Named
from . import _driver, _knobs
from ._jit import KernelInterface, Trial

Hook = Callable[..., object]

_QUANTILES = (0.5, 0.2, 0.8)
_UNFIT = (OutOfResources, StaticAssertionError)


class AutotunerError(Error):
    """Pruning left no configuration."""


class Config(_autotune.Config):
    def __init__(
        self,
        kwargs: Mapping[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Hook | None = None,
        ir_override: str | None = None,
    ) -> None:
        if ir_override is not None:
            raise NotImplementedError("`ir_override` is not supported")
        super().__init__(kwargs, num_warps, num_stages, num_ctas, maxnreg, pre_hook)
        self.ir_override = ir_override


class _Decorator(KernelInterface):
    def __init__(self, fn: Any, arg_names: list[str]) -> None:
        self.fn, self.arg_names = fn, arg_names
        self.base_fn = fn
        while not inspect.isfunction(self.base_fn) and hasattr(self.base_fn, "fn"):
            self.base_fn = self.base_fn.fn
        self.__name__ = getattr(self.base_fn, "__name__", repr(fn))

    def _by_name(self, args: tuple[Any, ...]) -> Named:
        return dict(zip(self.arg_names, args, strict=False))


class Heuristics(_Decorator):
    def __init__(self, fn: Any, arg_names: list[str], values: Mapping[str, Hook]) -> None:
        super().__init__(fn, arg_names)
        self.values = values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = self._by_name(args) | kwargs
        for name, heuristic in self.values.items():
            named[name] = kwargs[name] = heuristic(named)
        return self.fn.run(*args, **kwargs)


class Autotuner(_Decorator):
    nargs: Any = None
    """The positional arguments by name, for `prune_configs` and `_bench`."""

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: list[Config],
        key: list[str],
        reset_to_zero: list[str] | None,
        restore_value: list[str] | None,
        pre_hook: Hook | None = None,
        post_hook: Hook | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: int | None = None,
        rep: int | None = None,
        use_cuda_graph: bool = False,
        do_bench: Hook | None = None,
        cache_results: bool = False,
    ) -> None:
        super().__init__(fn, arg_names)
        self.configs, self.keys = configs or [Config({})], key
        self.cache: Any = {}
        self.reset_to_zero = list(reset_to_zero or ())
        self.restore_value = list(restore_value or ())
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.pre_hook: Hook = pre_hook or self._reset
        self.post_hook: Hook = post_hook or (lambda named, exception: None)
        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self._do_bench, self.cache_results = do_bench, cache_results
        # By process, since the thread that holds one is not in a forked child.
        self._tuning: dict[int, threading.RLock] = {}

    def _reset(self, named: Named, reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            for array in arrays_in(named.get(name)):
                try:
                    array.zero_() if hasattr(array, "zero_") else array.fill(0)
                except (AttributeError, ValueError) as error:
                    subject = f"argument `{name}` of kernel `{self.__name__}`"
                    raise ValueError(f"{subject} cannot be zeroed: {error}") from None

    @property
    def do_bench(self) -> Any:
        return self._do_bench or _driver.driver.active.get_benchmarker()

    @do_bench.setter
    def do_bench(self, function: Hook) -> None:
        self._do_bench = function

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) == 1:
            return self._run_with(self.configs[0], args, kwargs)
        named = self._by_name(args)
        named.update([item for item in kwargs.items() if item[0] in self.arg_names])
        _native.check_sizes(self.__name__, named)
        dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
        key = (*[named[name] for name in self.keys if name in named], *dtypes)
        if key in self.cache:
            try:
                return self._run_with(self.cache[key], args, kwargs)
            except _UNFIT:
                pass  # An argument outside the key has changed the code. Nothing has run yet.
        with self._looking_at(args):
            config = self._choose(key, args, kwargs)
        return self._run_with(config, args, kwargs)

    @contextlib.contextmanager
    def _looking_at(self, args: tuple[Any, ...]) -> Iterator[None]:
        with self._tuning.setdefault(os.getpid(), threading.RLock()):
            self.nargs = self._by_name(args)
            try:
                yield
            finally:
                self.nargs = None

    def _run_with(self, config: Config, args: tuple[Any, ...], kwargs: Named) -> Any:
        self.best_config, kwargs = config, self._configured(config, kwargs)
        if config.pre_hook:
            config.pre_hook(self._by_name(args) | kwargs)
        return self.fn.run(*args, **kwargs)

    def _configured(self, config: Config, kwargs: Named) -> Named:
        if not kwargs.keys().isdisjoint(config.kwargs):
            names = ", ".join(f"`{name}`" for name in config.kwargs if name in kwargs)
            raise ValueError(f"the configurations of kernel `{self.__name__}` already set {names}")
        return kwargs | config.all_kwargs()

    def _choose(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: Named) -> Config:
        started, configs = time.perf_counter(), self.prune_configs(kwargs)
        launches: list[_native.Prepared | None] = [None] * len(configs)
        for at, config in enumerate(configs):
            with contextlib.suppress(*_UNFIT):
                launches[at] = self._prepare(config, args, kwargs)
        winner = self._tune_in_runtime(configs, launches, kwargs) if self._is_plain() else None
        winner = winner or self._tune_by_hooks(configs, launches, args, kwargs)
        self.bench_time = time.perf_counter() - started
        self.pre_hook(self.nargs | self._configured(winner, kwargs), reset_only=True)
        # An empty grid says nothing about speed.
        if not any(launch and launch.is_empty for launch in launches):
            self.cache[key] = winner
        if _knobs.autotuning.print:
            print(f"Tuned `{self.__name__}` for {key} in {self.bench_time:.2f} s: {winner}")
        return winner

    def _is_plain(self) -> bool:
        """Whether nobody has a part in the trials, or would miss them."""
        has_hooks = self.user_defined_pre_hook or self.user_defined_post_hook or self._do_bench
        methods = [getattr(each, "__func__", None) for each in (self._bench, self.pre_hook)]
        return not has_hooks and methods == [Autotuner._bench, Autotuner._reset]

    def _code(self, config: Config, launch: _native.Prepared | None) -> object:
        """Warps and stages mean nothing to a CPU, so it tries each program only once."""
        return launch.digest if launch and launch.is_on_cpu and not self._do_bench else config

    def _tune_in_runtime(
        self, configs: list[Config], launches: list[_native.Prepared | None], kwargs: Named
    ) -> Config | None:
        """As `tilecall.autotune` does, so that the result lasts. Gives None if nothing can run."""
        field: dict[object, Candidate] = {}
        for config, launch in zip(configs, launches, strict=True):
            if launch:
                field.setdefault(self._code(config, launch), Candidate(config, {}, launch))
        if not field:
            return None
        named, candidates = self.nargs | kwargs, list(field.values())
        values = {name: _autotune.stable_text(named[name]) for name in self.keys if name in named}
        key = _autotune.key_text(values, self.arg_names, named)
        self._reset(named)  # The runtime does not zero memory that other arguments share.
        try:
            winner, seconds = _native.tune(
                key, _autotune.contenders(candidates), self.reset_to_zero
            )
        except OutOfResources:
            return None
        times = dict(zip(field, seconds, strict=True))
        self.configs_timings = {
            config: [1000 * (times.get(self._code(config, launch)) or math.inf)] * len(_QUANTILES)
            for config, launch in zip(configs, launches, strict=True)
        }
        return cast(Config, candidates[winner].config)

    def _tune_by_hooks(
        self,
        configs: list[Config],
        launches: list[_native.Prepared | None],
        args: tuple[Any, ...],
        kwargs: Named,
    ) -> Config:
        if ready := [("", prepared) for prepared in launches if prepared]:
            _native.load_all(ready)
        timed: dict[object, Any] = {}
        self.configs_timings = {}
        for config, launch in zip(configs, launches, strict=True):
            code = self._code(config, launch)
            if code not in timed:
                timed[code] = self._bench(*args, config=config, **kwargs)
            self.configs_timings[config] = timed[code]
        return min(configs, key=self.configs_timings.__getitem__)

    def _prepare(self, config: Config, args: tuple[Any, ...], kwargs: Named) -> _native.Prepared:
        trial, kwargs = Trial(), self._configured(config, kwargs)
        if config.pre_hook:
            config.pre_hook(self.nargs | kwargs)
        self.fn.run(*args, **kwargs | {"warmup": trial})
        if trial.prepared is None:
            raise NotImplementedError(
                f"kernel `{self.__name__}` cannot be tuned through {self.fn!r}, whose `run` does "
                "not pass `warmup` on"
            )
        return trial.prepared

    @contextlib.contextmanager
    def _hooked(self, named: Named) -> Iterator[None]:
        self.pre_hook(named)
        try:
            yield
        except Exception as error:
            self.post_hook(named, exception=error)
            raise
        self.post_hook(named, exception=None)

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        """A configuration's milliseconds at three quantiles, or infinities if it cannot run."""
        kwargs = self._configured(config, meta)
        named = self.nargs | kwargs

        def launch() -> None:
            if config.pre_hook:
                config.pre_hook(named)
            with self._hooked(named):
                self.fn.run(*args, **kwargs)

        try:
            if self._do_bench:
                timed = functools.partial(self._do_bench, launch, quantiles=_QUANTILES)
                return _native.undoing(self._prepare(config, args, meta), timed)
            with self._hooked(named):
                seconds = _native.time(str(config), self._prepare(config, args, meta))
            return [1000 * seconds] * len(_QUANTILES)
        except _UNFIT:
            return [math.inf] * len(_QUANTILES)

    def prune_configs(self, kwargs: Named) -> list[Config]:
        configs = list(self.configs)
        if self.early_config_prune:
            configs = list(self.early_config_prune(self.configs, self.nargs, **kwargs) or ())
            if not configs:
                raise AutotunerError(
                    f"`early_config_prune` left `{self.__name__}` no configuration"
                )
        if model := self.perf_model:
            count = _autotune.kept_count(self.configs_top_k, len(self.configs))
            if len(configs) > count:
                configs.sort(key=lambda each: model(**self.nargs | self._configured(each, kwargs)))
                del configs[count:]
        return configs

    def warmup(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        with self._looking_at(args):
            configs = self.prune_configs(kwargs)
        return [self.fn.warmup(*args, **self._configured(config, kwargs)) for config in configs]


def autotune(
    configs: list[Config],
    key: list[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: list[str] | None = None,
    restore_value: list[str] | None = None,
    pre_hook: Hook | None = None,
    post_hook: Hook | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Hook | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    arguments = (configs, key, reset_to_zero, restore_value, pre_hook, post_hook, prune_configs_by)
    timing = (warmup, rep, use_cuda_graph, do_bench, cache_results)
    return lambda fn: Autotuner(fn, fn.arg_names, *arguments, *timing)


def heuristics(values: Mapping[str, Hook]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, fn.arg_names, values)
