"""The short form of `./dev stress`."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "route", ["numpy", "xla-cpu", pytest.param("xla-gpu", marks=pytest.mark.cuda)]
)
def test_the_runtime_holds_under_load(route, monkeypatch):
    monkeypatch.delenv("TILECALL_DUMP_DIR")
    command = [sys.executable, Path(__file__).with_name("stress"), "--short", "--route", route]
    result = subprocess.run([*command, "--jobs", "1"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
