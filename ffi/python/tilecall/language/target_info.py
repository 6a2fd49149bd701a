"""What a kernel can ask about the device that it is compiled for."""

from . import _members

_members.add_builtins(globals(), "tl.target_info")
