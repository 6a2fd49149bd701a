"""Finds what cargo built beside the Python package."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ACCUMULATE = ROOT / "tests/native_kernels.py"


def built(name):
    """A file in `TILECALL_BUILD_DIR`, or else the newest of that name under `target`."""
    folder = os.environ.get("TILECALL_BUILD_DIR")
    found = (ROOT / folder).glob(name) if folder else ROOT.glob(f"target/*/{name}")
    newest = max(found, key=lambda path: path.stat().st_mtime, default=None)
    return newest or pytest.fail(f"{name} has not been built; run `./dev test`")
