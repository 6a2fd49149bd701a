"""Loads the files in kernels/, which are plain Triton source, under either compiler."""

import builtins
import functools
from pathlib import Path
from typing import Any


@functools.cache
def load_kernels(compiler: str) -> dict[str, Any]:
    """Every name that the files define, when `import triton` in them gives `compiler`."""

    def redirect(name: str, *rest: Any) -> Any:
        package, dot, module = name.partition(".")
        return __import__(compiler + dot + module if package == "triton" else name, *rest)

    names: dict[str, Any] = {}
    for path in sorted(Path(__file__).with_name("kernels").glob("*.py")):
        scope = {"__name__": path.stem, "__builtins__": vars(builtins) | {"__import__": redirect}}
        exec(compile(path.read_text(), path, "exec"), scope)
        names |= scope
    return names
