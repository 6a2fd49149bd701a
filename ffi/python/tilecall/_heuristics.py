"""`tilecall.heuristics`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ._kernel import Candidate, Decorated, Grid, Kernel, Named, Prepare

Heuristic = Callable[[Named], Any]


class Deferred(NamedTuple):
    """A heuristic outside `autotune` that needs a configuration's values, and waits for them."""

    heuristic: Heuristic


def resolve_deferred(named: Named, defaults: Named) -> None:
    for name, value in named.items():
        if isinstance(value, Deferred):
            named[name] = value.heuristic(defaults | named)


class Heuristics(Decorated):
    """A kernel with parameters that are computed from its other arguments."""

    def __init__(self, fn: Kernel, values: Mapping[str, Heuristic]) -> None:
        super().__init__(fn, "heuristics", set(values))
        self.values = dict(values)

    def _launch(self, grid: Grid, named: Named) -> None:
        self.fn._launch(grid, self._apply(named))

    def _candidates(self, named: Named, prepare: Prepare, hooks: bool = True) -> list[Candidate]:
        return self.fn._candidates(self._apply(named), prepare, hooks)

    def _apply(self, given: Named) -> Named:
        named, known = dict(given), self._jit._namespaces.defaults | given
        later: set[str] = set()
        if self._tuner:
            later.update(self._tuner._supplied.difference(given))
            later.update(name for name, value in given.items() if isinstance(value, Deferred))
            known = {name: value for name, value in known.items() if name not in later}
        for name, heuristic in self.values.items():
            try:
                named[name] = known[name] = heuristic(known)
            except KeyError as error:
                if not error.args or error.args[0] not in later:
                    error.add_note(f"in the heuristic for `{name}` of kernel `{self.__name__}`")
                    raise
                later.add(name)
                known.pop(name, None)
                named.pop(name, None)  # Deferred heuristics run in the dictionary's order.
                named[name] = Deferred(heuristic)
        return named


def heuristics(values: Mapping[str, Heuristic]) -> Callable[[Kernel], Heuristics]:
    """Computes parameters from a launch's other arguments.

    Each function gets a dictionary of the arguments, with the results of the functions before it.
    On either side of `autotune`, it can read the configuration's values.
    """
    return lambda fn: Heuristics(fn, values)
