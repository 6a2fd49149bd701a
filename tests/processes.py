"""Finds and runs other programs."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run(*command, check=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def find_program(name):
    """A program from the Python package of that name, in this environment or on the path."""
    found = shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return found or pytest.fail(f"{name} is needed; run `pip install {name}`")


def in_package(package, pattern):
    """A file of an installed Python package, or None."""
    spec = importlib.util.find_spec(package)
    folders = spec.submodule_search_locations if spec else []
    return next((path for folder in folders for path in Path(folder).glob(pattern)), None)
