"""The ways to reach a kernel: eagerly or through XLA, on the CPU or on a GPU."""

import importlib.util
import os
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tilecall as tc


class Step(NamedTuple):
    """A launch that updates one array in place. The kernel takes the array, then its size."""

    kernel: Any
    meta: dict[str, Any]


def _grid(meta: dict[str, Any]) -> int:
    return tc.cdiv(meta["n"], meta["BLOCK"])


class NumPy:
    is_on_gpu = False

    @staticmethod
    def is_installed() -> bool:
        return True

    def put(self, array: np.ndarray) -> Any:
        return array.copy()

    def get(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def put_slowly(self, array: np.ndarray) -> Any:
        """As `put`, but where the CPU can queue work, what uses the result is queued."""
        return self.put(array)

    def apply(self, step: Step, x: Any) -> Any:
        """Does not wait. `x` is not to be used again."""
        step.kernel[_grid](x, len(x), **step.meta)
        return x

    def chain(self, steps: Sequence[Step], like: np.ndarray) -> Callable[[Any], Any]:
        """A function that applies the steps. XLA compiles it now. Tuning waits until it runs."""

        def apply_all(x: Any) -> Any:
            for step in steps:
                x = self.apply(step, x)
            return x

        return apply_all


class Torch(NumPy):
    is_on_gpu = True

    def __init__(self) -> None:
        import torch

        self.torch = torch

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("torch") is not None

    def put(self, array: np.ndarray) -> Any:
        return self.torch.from_numpy(array).cuda()

    def get(self, x: Any) -> np.ndarray:
        return np.asarray(x.cpu().numpy())


class XlaCpu(NumPy):
    def __init__(self) -> None:
        os.environ["JAX_PLATFORMS"] = "cuda" if self.is_on_gpu else "cpu"
        import jax

        self.jax = jax

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("jax") is not None

    def put(self, array: np.ndarray) -> Any:
        return self.jax.device_put(array)

    def put_slowly(self, array: np.ndarray) -> Any:
        ones = np.ones((1500, 1500), np.float32)
        return self.jax.jit(lambda x, ones: x * ((ones @ ones).min() > 0))(array, ones)

    def apply(self, step: Step, x: Any) -> Any:
        in_place: dict[str, Any] = {"out_shape": x, "input_output_aliases": {0: 0}}
        return tc.call(x, len(x), kernel=step.kernel, grid=_grid, **in_place, **step.meta)

    def chain(self, steps: Sequence[Step], like: np.ndarray) -> Callable[[Any], Any]:
        return self.jax.jit(super().chain(steps, like)).lower(like).compile()


class XlaGpu(XlaCpu):
    is_on_gpu = True

    @staticmethod
    def is_installed() -> bool:
        plugins = importlib.util.find_spec("jax_plugins")
        folders = plugins.submodule_search_locations if plugins else []
        return any("cuda" in module.name for module in pkgutil.iter_modules(folders))


Route = NumPy
ROUTES: dict[str, type[Route]] = {
    "numpy": NumPy,
    "xla-cpu": XlaCpu,
    "torch": Torch,
    "xla-gpu": XlaGpu,
}
