"""Keeps PyTorch from reading a tensor that host code kept, and whose values are only on a tape."""

from typing import Any

import torch

from .._kernels import recording


class Unfilled(torch.Tensor):  # type: ignore[misc]
    """What such a tensor becomes when its run ends. Later runs know how it was filled."""

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.Tensor.__repr__:
            return "<a tensor that was filled under tilecall.from_torch>"
        if recording.active.get() is None:
            raise RuntimeError(
                "this tensor was filled under `tilecall.from_torch`, so only JAX's program has its "
                "values; clear the cache that kept it"
            )
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})
