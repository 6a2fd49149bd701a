"""The `tilecall` script, which is the Rust command in the package's native library."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would only be heard once the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(sys.argv, sys.path)
