"""A new process that shares the disk cache sees every edit, and recompiles for no other."""

import subprocess
import sys

FILES = {
    "settings.py": "import tilecall.language as tl\nSCALE = tl.constexpr(2)\nMODE = 'plain'\n",
    "helpers.py": """
import settings, tilecall as tc

def offset():
    return 10

@tc.jit
def inner(x, bias=100):
    return x * settings.SCALE + bias  # a remark

@tc.jit
def unused(x):
    return x - 1

def adding(amount):
    @tc.jit
    def add(x):
        return x + amount
    return add

STEPS = (inner, adding(1000), lambda x: x + 10000)
""",
    "program.py": """
import helpers, numpy as np, settings, tilecall as tc, tilecall.language as tl

@tc.jit
def kernel(x_ptr, STEPS: tl.constexpr):
    x = tl.load(x_ptr) + helpers.offset()
    if settings.MODE != "plain":
        x = helpers.unused(x)
    for step in STEPS:
        x = step(x)
    tl.store(x_ptr, x)

x = np.ones(1, np.int32)
kernel[1](x, helpers.STEPS)
print(x[0], tc.cache_info().compiles)
""",
}

# Each edit stays, and is followed by the result and the number of compilations.
EDITS = [
    ("program.py", "", "", 11122, 1),
    ("helpers.py", "a remark", "another\n\n", 11122, 0),
    ("helpers.py", "x - 1", "x - 2", 11122, 0),
    ("settings.py", "(2)", "(3)", 11133, 1),
    ("helpers.py", "return 10", "return 20", 11163, 1),
    ("helpers.py", "bias=100", "bias=200", 11263, 1),
    ("helpers.py", "adding(1000)", "adding(2000)", 12263, 1),
    ("helpers.py", "x + 10000", "x + 20000", 22263, 1),
    ("settings.py", "plain", "other", 22257, 1),
    ("settings.py", "other", "plain", 22263, 0),
]


def test_edits(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECALL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TILECALL_CACHE_SIZE", raising=False)
    files = dict(FILES)
    for name, old, new, result, compiles in EDITS:
        files[name] = files[name].replace(old, new)
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        # Python's own cache goes by size and time, and would miss these edits.
        printed = subprocess.check_output([sys.executable, "-B", tmp_path / "program.py"])
        assert list(map(int, printed.split())) == [result, compiles], new
