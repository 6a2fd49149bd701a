"""What a child of `python -m tilecall` finds as `triton`."""

import tilecall.compat

tilecall.compat.install()  # It replaces this module.
