"""NVIDIA's assembler, as the judge of PTX."""

import functools
import os
import re
import shutil

import pytest
from processes import in_package, run


@functools.cache
def find_ptxas():
    found = os.environ.get("TILECALL_PTXAS") or shutil.which("ptxas")
    found = found or in_package("nvidia", "*/bin/ptxas")
    return found or pytest.fail("ptxas was not found; run `pip install nvidia-cuda-nvcc`")


def assemble(path):
    ptx = path.read_text()
    target = re.search(r"^\.target\s+(\w+)", ptx, re.MULTILINE)[1]
    # Optimising takes most of the time, and bears on the verdict only where registers are pinned.
    level = 3 if re.search("wgmma|maxnreg", ptx) else 0
    command = [find_ptxas(), f"--gpu-name={target}", f"-O{level}", "-o", os.devnull, path]
    result = run(*command, check=False)
    if result.returncode:
        pytest.fail(f"ptxas refused {path}:\n{result.stderr}", pytrace=False)
