from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from ._jit import JITFunction
from ._objects import Slot
from ._source import Namespaces, Parameter

VERSION: str
MAX_TILE_ELEMENTS: int

class Function:
    OPTIONS: ClassVar[list[str]]
    def __new__(
        cls,
        name: str,
        source: tuple[str, str, int],
        parameters: Sequence[Parameter],
        positional: int,
        namespaces: Namespaces,
    ) -> Function: ...
    def name_arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]: ...
    def unknown_keyword(self, name: str) -> Exception: ...

class Prepared:
    @property
    def digest(self) -> str: ...
    @property
    def is_empty(self) -> bool: ...
    @property
    def ir(self) -> str: ...
    @property
    def key(self) -> bytes: ...
    def compile(self) -> tuple[str, str, int, int]: ...

def launch(kernel: JITFunction, grid: object, /, *args: object, **keywords: object) -> None: ...
def prepare(
    kernel: JITFunction,
    grid: object,
    named: dict[str, Any],
    *,
    target: str | None = None,
    for_xla: bool = False,
    capability: int | None = None,
) -> Prepared: ...
def tune(key: str, candidates: Sequence[tuple[str, Prepared]], zeroed: Sequence[str]) -> int: ...
def placement(values: Iterable[object]) -> bytes: ...
def describe(
    name: str,
    metadata: bytes,
    operands: Sequence[Slot],
    results: Sequence[Slot],
    aliases: Sequence[tuple[int, int]],
    candidates: Sequence[tuple[str, Prepared, Sequence[int]]],
    tuning_key: str | None,
    /,
) -> tuple[str, bytes, str]: ...
def xla_handlers() -> list[tuple[str, str, list[tuple[str, int]]]]: ...
def member_names(module: str) -> list[str]: ...
def cache_info() -> tuple[int, int, int]: ...
def add_libdevice_root(directory: str) -> None: ...
