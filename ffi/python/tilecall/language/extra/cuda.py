"""Functions that only NVIDIA GPUs have."""

from .. import _members
from . import libdevice as libdevice

_members.add_builtins(globals(), "tl.extra.cuda")
