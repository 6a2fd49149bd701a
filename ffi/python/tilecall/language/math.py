"""Mathematical functions, also found directly in `tl`."""

from typing import TYPE_CHECKING, Any

from . import _members

_members.add_builtins(globals(), "tl.math")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
