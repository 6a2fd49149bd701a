"""The disk cache, as separate processes use and abuse it."""

import importlib.util
import json
import os
import pty
import select
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from back_ends import CUDA
from sample_kernels import add

import tilecall as tc

PRELUDE = """
import json, os, sys
import numpy as np
import tilecall as tc, tilecall.language as tl
from sample_kernels import blocks, cover, triple_plus_one

kernel = tc.autotune(blocks(16, 64), key=["n"])(triple_plus_one)

def launch(n=100, kernel=kernel, **meta):
    x = np.arange(n, dtype=np.int32)
    kernel[cover](x, n, **meta)
    assert x.tolist() == list(range(1, 3 * n, 3))

def report():
    print(json.dumps([*tc.cache_info()[2:], [each.trials for each in tc.tunings()]]))
"""

UNDER_JAX = """
import jax
x = jax.numpy.arange(100)
f = lambda x: tc.call(x, 100, kernel=kernel, grid=cover, out_shape=x, input_output_aliases={0: 0})
assert jax.jit(f)(x).tolist() == list(range(1, 300, 3))
"""

# Compiles, loads and tunings.
COLD, WARM = [2, 0, 1], [0, 1, 0]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "made/on/demand"
    monkeypatch.setenv("TILECALL_CACHE_DIR", str(folder))
    monkeypatch.delenv("TILECALL_CACHE_SIZE")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return folder


@pytest.fixture
def start(tmp_path):
    def start(code, **options):
        script = tmp_path / f"script{abs(hash(code))}.py"
        if not script.exists():
            script.write_text(f"{PRELUDE}\n{code}\nreport()")
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen([sys.executable, script], **options)

    return start


def finish(process):
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    *counts, trials = json.loads(out.splitlines()[-1])
    return counts, trials


@pytest.fixture
def work(start):
    return lambda code="launch()": finish(start(code))[0]


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def entries(folder):
    return [path for path in files(folder) if path.name != "ledger"]


@pytest.mark.parametrize("backend", ["cpu", "emulate-sm_90", CUDA], indirect=True)
def test_a_second_process_compiles_and_tunes_nothing(backend, cache, start):
    (first, measured), (second, recalled) = [finish(start("launch()")) for _ in range(2)]
    assert (first, second) == (COLD, WARM)
    assert recalled == measured and len(measured[0]) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in [cache, *cache.rglob("*")]} == {
        0o700,
        0o600,
    }


def test_nor_does_it_under_jax(platform, cache, work, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", platform)
    assert [work(UNDER_JAX), work(UNDER_JAX)] == [COLD, WARM]


def test_nor_does_code_written_for_triton(cache, work):
    code = """
import tilecall.compat
tilecall.compat.install()
import triton
configs = [triton.Config({"BLOCK": size}) for size in (16, 64)]
theirs = triton.autotune(configs, key=["n"])(triton.jit(triple_plus_one.fn))
launch(kernel=theirs)
assert theirs.best_config == min(configs, key=theirs.configs_timings.get)
assert tc.tunings()[0].key == "n=100, x_ptr=*int32"
"""
    assert [work(code), work(code)] == [COLD, WARM]


def test_other_code_keys_and_processors_are_kept_apart(cache, work, monkeypatch):
    assert work() == COLD
    assert work("launch(101)")[::2] == [0, 1]
    assert work("launch(enable_fp_fusion=False)") == COLD
    edit = "triple_plus_one.src = triple_plus_one.src.replace('* 3 + 1', '* 3 + 2 - 1')\nlaunch()"
    assert work(edit) == COLD
    monkeypatch.setenv("TILECALL_CPU_FEATURES", "baseline")
    assert work() == COLD


@pytest.mark.parametrize("backend", ["emulate-sm_80"], indirect=True)
def test_code_is_tied_to_the_libdevice_that_went_into_it(
    backend, cache, work, tmp_path, monkeypatch
):
    code = """
@tc.jit
def sine(x_ptr):
    tl.store(x_ptr, tl.sin(tl.load(x_ptr)))
sine.warmup(np.float32, grid=1)
launch(kernel=triple_plus_one, BLOCK=64)
"""
    assert [work(code), work(code)] == [[2, 0, 0], [0, 2, 0]]
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    real = next(path for folder in folders for path in Path(folder).rglob("libdevice.10.bc"))
    (tmp_path / "other.bc").write_bytes(real.read_bytes() + bytes(4))
    monkeypatch.setenv("TILECALL_LIBDEVICE", str(tmp_path / "other.bc"))
    assert work(code) == [1, 1, 0]


def test_a_fault_in_loaded_code_names_todays_line(cache, work):
    code = """
@tc.jit
def stray(x_ptr):
    tl.store(x_ptr + 9, 1)
try:
    stray[1](np.zeros(2, np.int32))
except tc.KernelError as error:
    assert f"{os.path.basename(__file__)}:{sys._getframe().f_lineno - 4}" in str(error), error
"""
    assert [work(code), work("\n\n" + code)] == [[1, 0, 0], [0, 1, 0]]


def swap(paths):
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(content)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-len(content) // 4] ^= 4
    path.write_bytes(content)


def test_damage_costs_a_recompile_and_is_repaired(cache, work):
    assert work() == COLD
    swap(entries(cache))
    assert work() == COLD
    for damage in (
        flip_a_bit,
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: path.write_text('{"format": 99}\n'),
        lambda path: path.chmod(0o666),
        lambda path: path.unlink() or os.mkfifo(path),
    ):
        for path in entries(cache):
            damage(path)
        assert work() == COLD
    assert work() == WARM


def test_a_folder_that_cannot_be_used_costs_a_recompile(cache, work, monkeypatch):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    monkeypatch.delenv("TILECALL_DUMP_DIR")
    assert [work(full + "launch()"), entries(cache)] == [COLD, []]
    assert work() == COLD
    assert work(full + "launch()") == WARM

    (own,) = cache.iterdir()
    own.chmod(0o777)
    assert work() == COLD
    own.chmod(0o500)
    assert work("launch(); launch(7, triple_plus_one, BLOCK=8)") == [1, 1, 0]
    own.chmod(0o700)
    monkeypatch.setenv("TILECALL_CACHE_DIR", str(entries(cache)[0] / "under a file"))
    assert work() == COLD


def test_the_settings(cache, work, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("TILECALL_CACHE_DIR")
    assert work() == COLD and len(entries(tmp_path / ".cache/tilecall")) == 3
    monkeypatch.setenv("TILECALL_CACHE_SIZE", "0")
    assert work("launch(48)") == work() == COLD and len(entries(tmp_path / ".cache/tilecall")) == 3
    monkeypatch.setenv("TILECALL_CACHE_SIZE", "lots")
    x = np.ones(3, np.int8)
    with pytest.raises(ValueError, match="TILECALL_CACHE_SIZE is `lots`; use a size such as"):
        add[1](x, x, x, 3, BLOCK=1 << 13)


def test_the_size_is_bounded_and_the_least_recently_used_go(cache, work, monkeypatch):
    monkeypatch.setenv("TILECALL_CACHE_SIZE", "64K")
    assert work() == COLD
    others = [cache / "notes.txt", entries(cache)[0].with_name("notes.txt")]
    for path in others:
        path.write_text("")
    for first in range(200, 224, 6):
        work(f"for n in range({first}, {first} + 6): n % 16 and launch(n)")
        assert sum(-(-path.stat().st_size // 4096) for path in entries(cache)) <= 16
        assert work("launch(201)")[::2] == [0, 0]
    assert work()[2] == 1
    assert all(path.exists() for path in others)


def test_processes_share_a_folder_while_some_are_killed(cache, start, work, monkeypatch):
    monkeypatch.setenv("TILECALL_CACHE_SIZE", "100K")
    code = "for n in range(17, 60): launch(n)"
    # This one dies in the middle of writing its first entry.
    dying = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
launch(kernel=triple_plus_one, BLOCK=512)
"""
    killed = start(dying)
    killed.communicate(timeout=300)
    assert killed.returncode == -signal.SIGXFSZ
    assert [path.suffix for path in entries(cache)] == [".partial"]
    for process in [start(code) for _ in range(4)]:
        finish(process)
    assert work("launch(kernel=triple_plus_one, BLOCK=512)") == [1, 0, 0]
    assert not list(cache.rglob("*.partial"))


def test_a_long_tuning_shows_progress_on_a_terminal_and_can_be_stopped(cache, start):
    code = """
@tc.autotune(blocks(1, 2), key=[])
@tc.jit
def endless(x_ptr, BLOCK: tl.constexpr):
    while tl.atomic_add(x_ptr, 0) < BLOCK:
        tl.store(x_ptr + 1, 5)
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.zeros(2, np.int32)
try:
    endless[1](x)
except KeyboardInterrupt:
    assert not x.any()
"""
    screen, terminal = pty.openpty()
    process, shown = start(code, stderr=terminal), b""
    try:
        while b"warming up 0/2" not in shown:
            assert select.select([screen], [], [], 120)[0], shown
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert finish(process) == ([2, 0, 0], [])
        while select.select([screen], [], [], 0)[0]:
            shown += os.read(screen, 4096)
    finally:
        process.kill()
        os.close(screen)
        os.close(terminal)
    assert shown.startswith(b"\rTuning endless [") and shown.endswith(b"\r\x1b[K")
    assert b", 0 s" not in shown


def test_the_suite_itself_keeps_nothing():
    assert os.environ["TILECALL_CACHE_SIZE"] == "0" and tc.cache_info().loads == 0
