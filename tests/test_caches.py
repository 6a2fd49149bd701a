"""No cache is ever stale, none compiles twice, and threads may share them all."""

import enum
import gc
import itertools
import random
import runpy
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_kernels import add, blocks, cover, triple_plus_one

import tilecall as tc
import tilecall.language as tl


def result(kernel, *args, **meta):
    out = np.zeros(1)
    kernel[1](out, *args, **meta)
    return out[0]


@tc.jit
def double(x):
    return x * 2


@tc.jit
def halve(x):
    return x / 2


GAIN, STEP = 3, double


@tc.jit
def amplify(out_ptr, USE_STEP: tl.constexpr = True):
    tl.store(out_ptr, STEP(GAIN) if USE_STEP else abs(GAIN))


def test_rebound_globals_and_callees(monkeypatch):
    launch, out = amplify[1], np.zeros(1)
    for name, value, expected in [
        ("GAIN", 3, 6),
        ("GAIN", tl.constexpr(5), 10),
        ("STEP", halve, 2.5),
    ]:
        monkeypatch.setitem(globals(), name, value)
        launch(out)
        assert out[0] == expected
    monkeypatch.delitem(globals(), "GAIN")
    with pytest.raises(tc.CompilationError, match="GAIN"):
        launch(out)


def test_a_new_global_that_hides_a_builtin(monkeypatch):
    assert result(amplify, False) == 3
    monkeypatch.setitem(globals(), "abs", double)
    assert result(amplify, False) == 6


def test_replaced_source(monkeypatch):
    assert result(amplify) == 6
    monkeypatch.setattr(double, "src", double.src.replace("* 2", "* 7"))
    assert result(amplify) == 21
    monkeypatch.setattr(amplify, "src", amplify.src.replace("STEP(GAIN)", "STEP(GAIN) + 1"))
    assert result(amplify) == 22


def test_closures_attributes_lists_and_python_functions():
    class Mode(enum.Enum):
        ADD, SUBTRACT = 1, 2

    offset, table, hidden = 1, [10, 20], {"value": 1000}
    settings = types.SimpleNamespace(inner=types.SimpleNamespace(scale=100), mode=Mode.ADD)

    def look_up():
        return hidden["value"]

    @tc.jit
    def total(out_ptr):
        value = offset + table[1] + settings.inner.scale + look_up()
        tl.store(out_ptr, value if settings.mode == Mode.ADD else -value)

    assert result(total) == 1121
    offset = 2
    assert result(total) == 1122
    table[1] = 30
    assert result(total) == 1132
    settings.inner.scale = 200
    assert result(total) == 1232
    settings.inner = types.SimpleNamespace(scale=300)
    assert result(total) == 1332
    hidden["value"] = 2000
    assert result(total) == 2332
    settings.mode = Mode.SUBTRACT
    assert result(total) == -2332
    hidden.clear()
    with pytest.raises(tc.CompilationError, match=r"(?s)KeyError.*look_up\(\)") as caught:
        result(total)
    assert isinstance(caught.value.__cause__, KeyError)


CONSTANTS = [True, 1, 1.0, False, 0, 0.0, -0.0]


@tc.jit
def describe(out_ptr, VALUE: tl.constexpr):
    tl.store(out_ptr, f"{VALUE[0]}" == VALUE[1])


def test_equal_numbers_are_different_constants():
    for (first, second), text in itertools.product(itertools.permutations(CONSTANTS, 2), [0, 1]):
        name = str((first, second)[text])
        assert [result(describe, (value, name)) for value in (first, second)] == [1 - text, text]


def test_source_is_read_at_decoration(tmp_path):
    path = tmp_path / "edited.py"
    source = "import tilecall as tc\n@tc.jit\ndef k(p):\n    tc.language.store(p, {})\n"
    path.write_text(source.format(1))
    before = runpy.run_path(str(path))["k"]
    path.write_text(source.format(22))
    assert (result(before), result(runpy.run_path(str(path))["k"])) == (1, 22)


def test_what_changes_no_code_compiles_nothing(monkeypatch, capsys):
    @tc.jit
    def noisy(out_ptr):
        tl.static_print("compiling")
        tl.store(out_ptr, 12345 + GAIN if GAIN > 0 else STEP(1))

    start = tc.cache_info()
    result(noisy)
    monkeypatch.setitem(globals(), "STEP", halve)
    monkeypatch.setitem(globals(), "GAIN", np.int8(3))
    result(noisy)
    assert capsys.readouterr().out == "compiling\n"
    noisy.src = noisy.src.replace("\n", "\n    # A comment.\n", 1)
    assert result(noisy) == 12348
    assert tuple(np.subtract(tc.cache_info(), start)) == (2, 1, 1, 0, 0)


class Holder:
    def __init__(self, number):
        self.number = number


@tc.jit
def read_holder(out_ptr, HOLDER: tl.constexpr):
    tl.store(out_ptr, HOLDER.number)


def test_the_cache_is_bounded_and_never_mistakes_a_new_object_for_a_freed_one():
    holder = Holder(0)
    first = weakref.ref(holder)
    for value in range(600):
        assert result(read_holder, holder) == value % 3
        holder = Holder((value + 1) % 3)
    assert first() is None


def test_a_kernel_in_a_cycle_is_freed():
    def make():
        holder = Holder(4)

        @tc.jit
        def kernel(out_ptr):
            tl.store(out_ptr, holder.number)

        holder.kernel = kernel
        assert result(kernel) == 4
        return weakref.ref(holder)

    holder = make()
    gc.collect()
    assert holder() is None


PROGRAM = """
import types
import tilecall as tc
import tilecall.language as tl

settings = types.SimpleNamespace()

@tc.jit
def add(a, b):
    return a + b

@tc.jit
def multiply(a, b):
    return a * b

@tc.jit
def biased(a, b):
    return a - b + BIAS

def make():
    captured = None

    def rebind(value):
        nonlocal captured
        captured = value

    @tc.jit
    def kernel(out_ptr, ARGUMENT: tl.constexpr):
        x = tl.arange(0, 4) - 1
        value = COMBINE(x, SCALE) if settings.use_global else settings.combine(x, captured)
        # The type of a constant shows in the rounding, and the sign of a zero in the reciprocal.
        tl.store(out_ptr + tl.arange(0, 4), value)
        tl.store(out_ptr + 4 + tl.arange(0, 4), (x + 2**24 + 1) * ARGUMENT)
        tl.store(out_ptr + 8 + tl.arange(0, 4), (x < 1) + ARGUMENT + SCALE)

    return kernel, rebind

kernel, rebind = make()
"""
NUMBERS = [*CONSTANTS, 2, 2.5]
FUNCTIONS = ["add", "multiply", "biased"]
CHOICES = {
    **dict.fromkeys(["SCALE", "BIAS", "captured", "ARGUMENT"], NUMBERS),
    **dict.fromkeys(["COMBINE", "combine"], FUNCTIONS),
    "use_global": [True, False],
    "operator": ["a + b", "b - a", "a + b + b"],
}


class Program:
    """A kernel that reaches constants and functions by every route."""

    def __init__(self, path, state):
        self.names = {}
        exec(compile(PROGRAM, path, "exec"), self.names)
        for name, value in state.items():
            self.change(name, value)

    def change(self, name, value):
        value = self.names[value] if value in FUNCTIONS else value
        if name == "captured":
            self.names["rebind"](value)
        elif name == "operator":
            self.names["add"].src = f"def add(a, b):\n    return {value}\n"
        elif name.islower():
            setattr(self.names["settings"], name, value)
        else:
            self.names[name] = value

    def run(self):
        out = np.zeros(12)
        self.names["kernel"][1](out, self.names["ARGUMENT"])
        return out.tobytes()


@pytest.mark.parametrize("seed", range(4))
def test_after_any_one_change_a_launch_matches_a_fresh_build(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(PROGRAM)
    rng = random.Random(seed)
    state = {name: rng.choice(values) for name, values in CHOICES.items()}
    program, results = Program(path, state), set()
    for _ in range(100):
        name = rng.choice(list(CHOICES))
        state[name] = rng.choice(CHOICES[name])
        program.change(name, state[name])
        assert program.run() == Program(path, state).run(), (name, state)
        results.add(program.run())
    assert len(results) > 20


def in_threads(work, count=8):
    barrier = threading.Barrier(count)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def test_threads_compile_each_kernel_once(backend):
    @tc.jit
    def fill(out_ptr, VALUE: tl.constexpr):
        tl.store(out_ptr, VALUE)

    values = [hash(backend) % 10**6 + step for step in (0, 1)]
    before = tc.cache_info().compiles
    assert in_threads(lambda index: result(fill, values[index % 2])) == values * 4
    assert tc.cache_info().compiles == before + 2


def test_threads_tune_and_launch_at_once(backend):
    tuned = tc.autotune(blocks(32, 128), key=["n"])(triple_plus_one)

    def work(index):
        n = 100 + index % 2
        x = np.arange(n, dtype=np.int32)
        for _ in range(3):
            tuned[cover](x, n)
            add[cover](x, x, x, n)
        assert_array_equal(x, 216 * np.arange(n) + 86)

    in_threads(work)
