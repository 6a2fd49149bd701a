"""Functions that only NVIDIA GPUs have."""

from typing import TYPE_CHECKING, Any

from .. import _members
from . import libdevice as libdevice

_members.add_builtins(globals(), "tl.extra.cuda")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
