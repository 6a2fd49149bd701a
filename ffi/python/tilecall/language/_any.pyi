# A name imported from here passes both as a type and as a value, under mypy and under pyright.
# `n: tl.int32 = 0` and `x.to(tl.int32)` need that, and no declaration gives it.

from typing import Any

def __getattr__(name: str) -> Any: ...
