"""The functions of NVIDIA's libdevice."""

from typing import TYPE_CHECKING

from .. import _members

_members.add_builtins(globals(), "tl.extra.libdevice")

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._tensor import tensor

    def __getattr__(name: str) -> Callable[..., tensor]: ...
else:
    del TYPE_CHECKING
