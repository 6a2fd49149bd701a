"""Mathematical functions, also found directly in `tl`."""

from . import _members

_members.add_builtins(globals(), "tl.math")
