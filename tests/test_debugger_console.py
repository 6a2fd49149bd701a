"""`print` and `breakpoint()` in an interpreted kernel."""

import inspect
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilecall as tc
import tilecall.language as tl

BACKEND = "interpret"


def test_print_shows_tiles_as_numpy_does(capsys):
    @tc.jit
    def kernel(N: tl.constexpr):
        m = tl.arange(0, N).reshape(2, N // 2) + tl.program_id(0)
        print("m's\n", m, N, (m > 1).dtype, tl.sum(m).to(tl.bfloat16), m > 1)

    kernel[(2,)](4)
    shown = capsys.readouterr().out
    for m in np.arange(4).reshape(2, 2) + np.arange(2)[:, None, None]:
        print("m's\n", m, 4, "int1", float(m.sum()), m > 1)
    assert shown == capsys.readouterr().out


@tc.jit
def halve(x, LIMITS: tl.constexpr):
    half = x / 2
    breakpoint()
    return half


@tc.jit
def halves(x_ptr, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(x_ptr + at, halve(tl.load(x_ptr + at), (N, float("inf"), None)))


def test_breakpoint_has_the_functions_variables_and_place(monkeypatch):
    stops = []

    def hook():
        frame = sys._getframe(1)
        stops.append((inspect.getframeinfo(frame), dict(frame.f_locals)))

    monkeypatch.setattr(sys, "breakpointhook", hook)
    x = np.arange(8, dtype=np.float16)
    halves[(2,)](x, 4)
    assert_array_equal(x, np.arange(8) / 2)
    for (place, variables), part in zip(stops, np.arange(8).reshape(2, 4), strict=True):
        assert (place.function, place.code_context) == ("halve", ["    breakpoint()\n"])
        assert variables.keys() == {"x", "half", "LIMITS"}
        assert_array_equal(variables["x"], part.astype(np.float16), strict=True)
        assert_array_equal(variables["half"], part.astype(np.float32) / 2, strict=True)
        assert variables["LIMITS"] == (4, np.inf, None)


def test_an_exception_at_a_breakpoint_ends_the_launch(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: 1 / 0)
    x = np.ones(8, np.float32)
    with pytest.raises(ZeroDivisionError):
        halves[(2,)](x, 4)
    assert_array_equal(x, 1)


def test_inside_xla_print_gives_lines_and_breakpoint_does_nothing(monkeypatch, capfd):
    @tc.jit
    def kernel(x_ptr, out_ptr):
        print("x: ", tl.load(x_ptr))
        tl.store(out_ptr, halve(tl.load(x_ptr), ()))

    monkeypatch.setattr(sys, "breakpointhook", lambda: 1 / 0)
    x = jax.device_put(np.float32(3), jax.devices("cpu")[0])
    assert tc.call(x, kernel=kernel, grid=1, out_shape=x) == 1.5
    assert capfd.readouterr().out == "pid (0, 0, 0) idx () x: 3.000000\n"


@pytest.mark.parametrize("backend", ["cpu", "emulate-sm_90"], indirect=True)
def test_compilers_refuse_breakpoint(backend):
    with pytest.raises(tc.CompilationError, match=r"`breakpoint`.* works only in the interpreter"):
        halves[(2,)](np.ones(8, np.float32), 4)


SCRIPT = """
import tilecall as tc
import tilecall.language as tl

@tc.jit
def kernel():
    squares = tl.arange(0, 4) * tl.arange(0, 4)
    breakpoint()
    total = tl.sum(squares)

kernel[(1,)]()
print("finished")
"""


def test_breakpoint_opens_pdb(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    commands = "p squares[1:]\ncontinue\n"
    result = subprocess.run(
        [sys.executable, script], input=commands, capture_output=True, text=True, check=True
    )
    for text in (f"> {script}(", ")kernel()", "array([1, 4, 9], dtype=int32)", "finished"):
        assert text in result.stdout
