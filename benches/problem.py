"""A workload with real tensors: launches it, and judges what it wrote."""

import math
from typing import Any

import torch

from references import REFERENCES
from workloads import Array, Config, Workload


class WrongResult(Exception):
    pass


def allocate(array: Array, device: str) -> torch.Tensor:
    dtype, shape = getattr(torch, array.dtype), array.shape
    low, high = array.bounds
    if array.holds == "shuffled":
        values = torch.randperm(math.prod(shape), device=device).view(shape)
    elif array.holds != "uniform":
        values = torch.randn(shape, device=device)
    elif dtype.is_floating_point:
        values = low + (high - low) * torch.rand(shape, device=device)
    else:
        values = low + torch.rand(shape, device=device, dtype=torch.float64) * (high - low) // 1
    return (values.mT.contiguous().mT if array.column_major else values).to(dtype)


def widen(value: Any) -> Any:
    return value.float().double() if torch.is_tensor(value) and value.is_floating_point() else value


class Problem:
    def __init__(self, workload: Workload, device: str) -> None:
        torch.manual_seed(0)
        arrays = {name: arg for name, arg in workload.args.items() if isinstance(arg, Array)}
        self.workload = workload
        self.args = workload.args | {name: allocate(arrays[name], device) for name in arrays}
        self.bytes = sum(self.args[name].nbytes for name in arrays)
        self._sums = [self.args[name] for name in arrays if arrays[name].holds == "sum"]

        known = REFERENCES[workload.kernel](**{name: widen(x) for name, x in self.args.items()})
        known = known if isinstance(known, dict) else {"out": known}
        self._expected = {name: known[name] for name in arrays if arrays[name].is_result}
        for name in arrays:
            if arrays[name].holds == "derived":
                self.args[name].copy_(known[name])

    def launch(self, kernel: Any, config: Config) -> None:
        for total in self._sums:
            total.zero_()
        kernel[self.workload.grid(config)](**self.args, **config)

    def poison(self) -> None:
        for name in self._expected:
            self.args[name].fill_(torch.nan)

    def check(self) -> None:
        for name, expected in self._expected.items():
            result = self.args[name]
            if self.workload.tolerance:
                # A row of larger values, such as an early one of causal attention, errs by more.
                squares = expected.square()
                typical = squares.mean(-1, keepdim=True).maximum(squares.mean()).sqrt()
                rounding = torch.finfo(result.dtype).eps * expected.abs()
                right = (result - expected).abs() <= rounding + self.workload.tolerance * typical
            else:
                right = result == expected.to(result.dtype)
            if not right.all():
                at = tuple((~right).nonzero()[0].tolist())
                raise WrongResult(
                    f"{int((~right).sum())} of {right.numel()} elements are wrong: "
                    f"{name}{list(at)} is {float(result[at]):.7g}, not {float(expected[at]):.7g}"
                )
