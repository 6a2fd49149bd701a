"""The functions of NVIDIA's libdevice."""

from typing import TYPE_CHECKING, Any

from .. import _members

_members.add_builtins(globals(), "tl.extra.libdevice")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
