"""Gives each of a kernel's run-time parameters a scalar, an operand or a result of the custom call.

The rules are those of jax-triton 0.4. Buffers are not simply "the inputs, then the outputs": an
output can come before an input, and an aliased output has no parameter of its own.
"""

import operator
from collections.abc import Mapping
from itertools import islice
from typing import Any

import jax
import numpy as np

from ._arrays import Slot
from ._descriptor import is_descriptor, with_base
from ._kernel import Kernel, Named
from ._source import Parameter

_ARRAYS = (jax.Array, np.ndarray)


class Binding:
    def __init__(
        self, kernel: Kernel, given: Named, outputs: list[Any], aliases: Mapping[int, int]
    ) -> None:
        self._kernel = kernel
        self.named = dict(given)
        """The arguments, with a slot in place of each array and for each output."""
        self.arrays: list[Any] = []
        self.operands: list[Slot] = []
        self._outputs = outputs
        self.results = [self._result(index, output) for index, output in enumerate(outputs)]
        # What the keys of `input_output_aliases` count: each one's parameter, and its slot if any.
        self._leaves: list[tuple[str, Slot | None]] = []

        unbound = []
        for parameter in kernel._jit._parameters:
            name = parameter.name
            if parameter.is_constexpr:
                continue
            if name in given:
                self.named[name] = self._place(name, given[name])
            if parameter.is_variadic or not (name in given or name in kernel._supplied):
                unbound.append(parameter)
        self.aliases = self._check_aliases(aliases) if aliases else ()
        """Pairs of an operand and a result."""
        self._bind_results(unbound)

    def _about(self, subject: str) -> str:
        return f"{subject} of kernel `{self._kernel.__name__}`"

    def _slot(self, name: str, array: Any, index: int, is_result: bool) -> Slot:
        try:
            shape = tuple(map(operator.index, array.shape))
        except TypeError as error:
            subject = self._about(f"argument `{name}`")
            reason = f"its shape {array.shape} is not made of constant integers"
            raise NotImplementedError(f"{subject}: {reason}") from error
        dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
        return Slot(shape, dtype, index, is_result)

    def _result(self, index: int, output: Any) -> Slot:
        if is_descriptor(output):
            output = output.base
        try:
            slot = self._slot("out_shape", output, index, True)
        except AttributeError:
            raise TypeError(
                f"{self._about('`out_shape`')} must hold objects with a shape and a dtype, such "
                f"as `jax.ShapeDtypeStruct`, not {output!r}"
            ) from None
        if slot.shape and min(slot.shape) < 0:
            raise ValueError(f"{self._about('`out_shape`')} has a negative length: {slot}")
        return slot

    def _place(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        slot = None
        if type(value) is int:
            pass  # The commonest, and the checks below are slow.
        elif isinstance(value, _ARRAYS):
            slot = self._slot(name, value, len(self.operands), False)
            self.arrays.append(value)
            self.operands.append(slot)
        elif isinstance(value, tuple | list):
            items = [self._place(name, item) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        elif is_descriptor(value):
            return with_base(value, self._place(name, value.base))
        elif isinstance(value, jax.Ref):
            raise NotImplementedError(
                f"{self._about(f'argument `{name}`')}: Refs are not supported; pass an array, and "
                "name it in `input_output_aliases`"
            )
        self._leaves.append((name, slot))
        return slot or value

    def _check_aliases(self, aliases: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
        subject = self._about("`input_output_aliases`")
        if not isinstance(aliases, Mapping):
            raise TypeError(f"{subject} must be a dictionary, not {aliases!r}")
        names = ", ".join(f"{index} is `{name}`" for index, (name, _) in enumerate(self._leaves))
        pairs: list[tuple[int, int]] = []
        for key, value in aliases.items():
            hint = f" (scalars count: {names})" if names else ""
            name, operand = self._leaves[_index(subject, key, "input", len(self._leaves), hint)]
            result = self.results[_index(subject, value, "output", len(self.results))]
            if operand is None:
                raise ValueError(f"{subject} names input {key}, which is not an array{hint}")
            if (operand.shape, operand.dtype) != (result.shape, result.dtype):
                raise ValueError(
                    f"{subject} pairs `{name}`, which is {operand}, with output {value}, which is "
                    f"{result}; they need one shape and dtype"
                )
            if any(result.index == taken for _, taken in pairs):
                raise ValueError(f"{subject} gives output {value} more than one input")
            pairs.append((operand.index, result.index))
        return tuple(sorted(pairs))

    def _bind_results(self, parameters: list[Parameter]) -> None:
        """Outputs go to the parameters left over, and to those with defaults only as needed."""
        aliased = {result for _, result in self.aliases}
        fresh = [result for result in self.results if result.index not in aliased]
        unbound = [parameter.name for parameter in parameters if not parameter.is_variadic]
        optional = [name for name in unbound if name in self._kernel._jit._namespaces.defaults]
        spare = len(unbound) - len(fresh)
        variadic = next((p.name for p in parameters if p.is_variadic), None)
        if spare > len(optional) or (spare < 0 and not variadic):
            raise self._miscount([name for name in unbound if name not in optional], len(fresh))
        defaulted = optional[len(optional) - spare :] if spare > 0 else []
        values = map(self._argument, fresh)
        for name in [parameter.name for parameter in parameters]:
            if name == variadic:
                self.named[name] = (*self.named.get(name, ()), *islice(values, max(0, -spare)))
            elif name not in defaulted:
                self.named[name] = next(values)

    def _argument(self, result: Slot) -> Any:
        output = self._outputs[result.index]
        return with_base(output, result) if is_descriptor(output) else result

    def _miscount(self, required: list[str], fresh: int) -> Exception:
        left = ", ".join(f"`{name}`" for name in required) or "no parameter"
        outputs = f"{fresh} output{'s' * (fresh != 1)}{' without an alias' * bool(self.aliases)}"
        remedy = "pass each input, and list each output in `out_shape`"
        if self.aliases and len(required) == len(self.results):
            remedy = (
                "an aliased output has no parameter of its own, as it had in jax-triton 0.3: "
                "the kernel writes through the input's"
            )
        return TypeError(f"{self._about('the arguments')} leave {left} for {outputs}; {remedy}")

    def zeroed(self, indices: Any, more: list[int]) -> tuple[int, ...]:
        """The results to zero: the caller's `indices`, checked, and some `more`."""
        if type(indices) is tuple and not indices and not more:
            return ()
        subject = self._about("`zeroed_outputs`")
        if not hasattr(indices, "__iter__"):
            raise TypeError(f"{subject} must be a sequence of indices, not {indices!r}")
        checked = [_index(subject, index, "output", len(self.results)) for index in indices]
        return tuple(sorted({*checked, *more}))


def _index(subject: str, index: Any, noun: str, count: int, hint: str = "") -> int:
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise TypeError(f"{subject} must hold integers, not {index!r}")
    if not 0 <= index < count:
        have = f"there {'is' if count == 1 else 'are'} {count}"
        raise ValueError(f"{subject} names {noun} {index}, and {have}{hint}")
    return operator.index(index)
