"""What a kernel can ask about the device that it is compiled for."""

from typing import TYPE_CHECKING, Any

from . import _members

_members.add_builtins(globals(), "tl.target_info")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
