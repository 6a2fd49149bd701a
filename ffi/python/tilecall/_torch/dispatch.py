"""Records the operators that reach PyTorch's dispatcher, from below autograd."""

import contextlib
import functools
import logging
import numbers
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    UnsupportedOperatorException,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from . import indices
from .dtypes import to_numpy
from .errors import brief_place
from .expansions import expansion, name_of, on_each
from .operators import ELEMENTWISE, GENERAL, PRODUCTS
from .recorder import Recorder, is_meta, is_wrapper, unrecorded
from .tape import Check, Constant, Fill, Operation

aten = torch.ops.aten
Keywords = dict[str, Any]

_LARGEST_KNOWN = 1 << 18
"""In elements. XLA computes a larger result, which would otherwise be a constant of the program."""

_ALLOCATORS = {
    "empty_permuted",
    "empty_like",
    "empty",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}
_FILLS = {
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
}
_FILLS_WITH_LAST_ARGUMENT = ("fill", "full", "full_like", "new_full", "scalar_tensor")
_KEYWORDS_OF_THE_RESULT = ("dtype", "layout", "device", "pin_memory", "memory_format")
_KERNELS = [torch._C.DispatchKey.CUDA, torch._C.DispatchKey.CPU]
_QUESTIONS = ("_has_same_storage_numel", "is_pinned", "is_same_size")


class Dispatch(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, methods: Any, is_gpu: bool) -> None:
        """`methods` is the mode that host code runs in."""
        super().__init__()
        self._recorder, self._methods, self._is_gpu = recorder, methods, is_gpu
        self._expanding: list[Any] = []

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch._ops.HigherOrderOperator):
            self._refuse(op)
        if op.namespace in ("prim", "profiler"):
            with torch._C.DisableTorchFunction():
                return op(*args, **kwargs)
        if wrapper := next((type(it) for it in _tensors((args, kwargs)) if is_wrapper(it)), None):
            with self, self._methods:  # Its class turns the operator into others, on what it wraps.
                return wrapper.__torch_dispatch__(op, types, args, kwargs)
        if op.namespace not in ("aten", "prims"):
            return self._run_custom(op, args, kwargs)
        with torch._C.DisableTorchFunction():
            if any(map(is_meta, tree_leaves((args, kwargs)))):
                return _run_on_meta(op, args, kwargs)
            if kwargs.get("device") is not None:
                kwargs = kwargs | {"device": torch.device("cpu")}
            return self._run(op, args, kwargs)

    def _run_custom(self, op: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        """An operator of `torch.library` is more host code, if it is written in Python."""
        if op._schema.name not in torch._library.custom_ops.OPDEFS and not any(
            entry.startswith(f"{op.namespace}/{op.name().partition('::')[2]}/")
            for entry in torch.library._impls
        ):
            self._recorder.refuse(
                f"`{op}` is not written in Python, so it cannot be traced; do that part in JAX"
            )
        keys = _KERNELS if self._is_gpu else _KERNELS[::-1]
        key = next(filter(op.has_kernel_for_dispatch_key, keys), keys[0])
        with self, self._methods:
            return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        recorder, name = self._recorder, name_of(op)
        if name == "lift_fresh":
            recorder.share(recorder.own(args[0]))  # It may be from `torch.from_numpy`.
            return args[0]
        if op._can_decompose():
            with self:
                return op.decompose(*args, **kwargs)
        if name == "set":
            recorder.check_swap(*_tensors(args))
        if op.is_view or torch.Tag.inplace_view in op.tags or name in ("_unsafe_view", *_QUESTIONS):
            return op(*args, **kwargs)
        if name.startswith("_foreach_"):
            with self:
                results = on_each(op, args, kwargs)
            return self._refuse(op) if results is NotImplemented else results
        if torch.Tag.nondeterministic_seeded in op.tags:
            recorder.refuse(
                f"`{op}` draws from PyTorch's generator, which JAX's program has not; draw with "
                "`jax.random`, and pass the numbers or the seed"
            )

        tensors, changed = _tensors((args, kwargs)), _changed(op, args, kwargs)
        if all(map(recorder.is_known, tensors)) and all(map(recorder.may_change_data, changed)):
            if not _needs_gpu(op, args) and (changed or self._is_small(op, args, kwargs)):
                return self._compute(op, args, kwargs, changed)
        if any(it.is_conj() or it.is_neg() for it in tensors):
            with self:
                args, kwargs = tree_map_only(
                    Tensor, lambda it: _resolved(it, changed), (args, kwargs)
                )
        if name in ("equal", "allclose", "_local_scalar_dense", "_assert_async"):
            return self._test(name, args, kwargs)
        if name == "bincount" and len(args) == 3 and args[2]:
            return self._count(*args)
        if name in ("index", "index_put", "_index_put_impl"):
            args = (args[0], self._with_known_masks_as_positions(args[1]), *args[2:])
            given = _tensors(args[1])
            if any(index.dtype in (torch.bool, torch.uint8) for index in given):
                is_fill = name != "index" and args[2].numel() == 1 and len(given) == 1
                if not (is_fill and given[0].dtype == torch.bool):
                    recorder.refuse_value("selecting elements by a mask")

        results = self._allocate(op, args, kwargs)
        if not self._expanding or name_of(self._expanding[-1]) not in indices.INDEXING:
            with self:
                indices.check(recorder, name, args)
        outs = {each.name for each in op._schema.arguments if each.is_out}
        kwargs = {key: value for key, value in kwargs.items() if key not in outs}
        self._record(op, args, kwargs, tree_leaves(results) if results is not None else changed)
        return results

    def _is_small(self, op: Any, args: tuple[Any, ...], kwargs: Keywords) -> bool:
        limit = max([_LARGEST_KNOWN, *(each.numel() for each in _tensors((args, kwargs)))])
        if {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {*op.tags}:
            return True
        try:
            results, _ = self._infer(op, args, kwargs)
        except RuntimeError:
            return True  # The real operator works, or has the better message.
        return all(each.numel() <= limit for each in _tensors(results))

    def _compute(self, op: Any, args: tuple[Any, ...], kwargs: Keywords, changed: list[Any]) -> Any:
        results, is_uninitialised = op(*args, **kwargs), name_of(op) in _ALLOCATORS
        for tensor in _tensors(results):
            # Equal runs must leave equal tapes.
            self._recorder.own(tensor.zero_() if is_uninitialised else tensor, is_uninitialised)
        for tensor in changed:
            self._recorder.data_changed(tensor)
        return results

    def _test(self, name: str, args: tuple[Any, ...], kwargs: Keywords) -> bool | None:
        """For the operators that give Python a value."""
        if name == "_local_scalar_dense" and args[0].dtype != torch.bool:
            self._recorder.refuse_value("making a Python number of a tensor")
        if name == "equal" and args[0].shape != args[1].shape:
            return False
        with self:
            if name == "equal":
                holds = (args[0] == args[1]).all()
            else:
                holds = (torch.isclose(*args, **kwargs) if name == "allclose" else args[0]).all()
        if name != "_assert_async":
            return self._recorder.decide(holds)
        self._recorder.steps.append(Check(self._recorder.view(holds), True, brief_place()))
        return None

    def _count(self, values: Any, weights: Any, length: int) -> Any:
        """`bincount`, for values that are below its `minlength`."""
        with self:
            fits = ((values >= 0) & (values < length)).all()
            if weights is None:
                weights = torch.ones_like(values, dtype=torch.int64)
            elif weights.dtype != torch.float32:
                weights = weights.double()
            counts = weights.new_zeros(length).index_add_(0, values.long(), weights)
        self._recorder.require(fits, "a traced `bincount` needs values from 0 to `minlength` - 1")
        return counts

    def _with_known_masks_as_positions(self, given: list[Any]) -> list[Any]:
        def positions(index: Any) -> Any:
            if index is None or index.dtype != torch.bool or not self._recorder.is_known(index):
                return [index]
            return map(self._recorder.own, index.nonzero().t().contiguous().unbind())

        return [each for index in given for each in positions(index)]

    def _infer(
        self, op: Any, args: tuple[Any, ...], kwargs: Keywords
    ) -> tuple[Any, dict[int, Any]]:
        """The results as fake tensors, and the real tensor behind each fake one that stood in."""
        real = {}

        def fake(tensor: Any) -> Any:
            if isinstance(tensor, FakeTensor):
                return tensor
            stand_in = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu"
            )
            real[id(stand_in)] = tensor
            return stand_in

        with self._recorder.fake_mode, _quiet():
            args, kwargs = tree_map_only(Tensor, fake, (args, kwargs))
            if _needs_gpu(op, args):
                shape, out = (*args[-3].shape[:-1], args[-2].shape[-1]), kwargs.get("out")
                new = torch.empty(shape, dtype=args[-1], device="cpu")
                return (new if out is None else out.resize_(shape)), real
            return op(*args, **kwargs), real

    def _allocate(self, op: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
        try:
            results, real = self._infer(op, args, kwargs)
        except (DataDependentOutputException, DynamicOutputShapeException):
            self._recorder.refuse_value(f"the shape of the result of `{op}`")
        except UnsupportedOperatorException:
            self._refuse(op)

        def result(tensor: Any) -> Any:
            if (original := real.get(id(tensor))) is None:
                return self._recorder.own(tensor)
            return original if original.shape == tensor.shape else original.resize_(tensor.shape)

        return tree_map_only(Tensor, result, results)

    def _record(self, op: Any, args: tuple[Any, ...], kwargs: Keywords, results: list[Any]) -> None:
        recorder, name = self._recorder, name_of(op)
        if name in _ALLOCATORS or (
            name == "copy" and self._taped(args[1]) == self._taped(results[0])
        ):
            return
        value = args[-1] if name in _FILLS_WITH_LAST_ARGUMENT else _FILLS.get(name)
        if isinstance(value, numbers.Number):
            view = recorder.target(results[0])
            constant = Constant(view.dtype, np.asarray(value).astype(view.dtype).tobytes())
            recorder.steps.append(Fill(view, constant))
        elif op.namespace == "aten" and (name in ELEMENTWISE or name in GENERAL):
            computed_as = to_numpy(_common_dtype(args, results[0])) if name in ELEMENTWISE else None
            kwargs = {key: it for key, it in kwargs.items() if key not in _KEYWORDS_OF_THE_RESULT}
            if name in ("copy", "_to_copy") and _saturates(results[0].dtype):
                kwargs["saturates"] = True
            args, kwargs = tree_map(self._taped, (args, kwargs))
            views = tuple(None if each is None else recorder.target(each) for each in results)
            recorder.steps.append(Operation(name, args, kwargs, views, computed_as))
        else:
            self._expand(op, args, kwargs, results)

    def _taped(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._recorder.view(value)
        return to_numpy(value) if isinstance(value, torch.dtype) else value

    def _expand(self, op: Any, args: tuple[Any, ...], kwargs: Keywords, results: list[Any]) -> None:
        """Records an operator as PyTorch's own decomposition of it."""
        function = expansion(op)
        if function is None or self._expanding.count(op) > 1:
            self._refuse(op)
        self._expanding.append(op)
        try:
            with self:
                values = function(*args, **kwargs)
                if values is NotImplemented:
                    self._refuse(op)
                # Kernels count on the strides that the operator itself would give.
                for result, value in zip(results, tree_leaves(values), strict=True):
                    if result is not None and result is not value and result.numel():
                        aten.copy_(result, value)
        finally:
            self._expanding.pop()

    def _refuse(self, op: Any) -> NoReturn:
        self._recorder.refuse(
            f"`{[*self._expanding, op][0]}` has no translation to JAX; do that part in JAX, "
            "outside `tilecall.from_torch`"
        )


def _run_on_meta(op: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    """The `meta` device has shapes and no elements, so there is nothing to record."""

    def meta(tensor: Any) -> Any:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    if any(not is_meta(it) for it in _changed(op, args, kwargs)):
        raise NotImplementedError("a tensor on the `meta` device has no elements to copy")
    args, kwargs = tree_map_only(FakeTensor, meta, (args, kwargs))
    return op(*args, **kwargs)


def _needs_gpu(op: Any, args: tuple[Any, ...]) -> bool:
    """A product with an `out_dtype`, which PyTorch has not for the CPU."""
    return name_of(op) in PRODUCTS and isinstance(args[-1], torch.dtype)


def _resolved(tensor: Any, changed: list[Any]) -> Any:
    """PyTorch conjugates or negates a tensor by a flag, which the tape's views do not have."""
    if any(tensor is each for each in changed):
        return tensor
    if tensor.is_conj():
        return aten._conj_physical(_resolved(tensor.conj(), []))
    return aten._neg_view(tensor).neg() if tensor.is_neg() else tensor


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Fake tensors log each error that they raise."""
    logger = logging.getLogger(FakeTensor.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@functools.cache
def _saturates(dtype: Any) -> bool:
    """Whether a conversion to a float gives the largest one in place of NaN. Releases differ."""
    with unrecorded():
        is_narrow = dtype == torch.float8_e4m3fn
        return is_narrow and bool(torch.tensor(1e9, device="cpu").to(dtype).float().isfinite())


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _changed(op: Any, args: tuple[Any, ...], kwargs: Keywords) -> list[Any]:
    parameters = op._schema.arguments
    named = {each.name: value for each, value in zip(parameters, args, strict=False)} | kwargs
    return _tensors([named.get(it.name) for it in parameters if it.is_write])


def _common_dtype(args: tuple[Any, ...], result: Any) -> Any:
    operands = [each for each in args if isinstance(each, Tensor | numbers.Number)]
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    common = elementwise_dtypes(*operands, type_promotion_kind=kind)[1]
    if result.dtype == torch.bool:
        return common
    if result.is_floating_point() and not (common.is_floating_point or common.is_complex):
        common = result.dtype
    return torch.float32 if common.is_floating_point and common.itemsize < 4 else common
