"""Fills the language's modules with the names that the front end compiles."""

from typing import Any, NoReturn

from .. import _native


class Builtin:
    """A function of the language. It has a meaning only in a kernel."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.__name__ = path.rpartition(".")[2]

    def __repr__(self) -> str:
        return self._path

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"`{self._path}` works only inside a kernel; decorate the function that calls it with "
            "`@tilecall.jit`"
        )


def add_builtins(namespace: dict[str, Any], module: str) -> None:
    """Adds each member of the front end's `module` that `namespace` does not define itself."""
    names = namespace["__all__"] = _native.member_names(module)
    for name in names:
        namespace.setdefault(name, Builtin(f"{module}.{name}"))
