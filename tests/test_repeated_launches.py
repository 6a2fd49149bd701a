"""A launch with the form of a recent one skips most of its checks, and must not go stale for it."""

import enum
import gc
import random
import weakref

import numpy as np
import pytest

import tilecall as tc
import tilecall.language as tl

BACKEND = "interpret"

OFFSET = tl.constexpr(0)


class Size(enum.IntEnum):
    FIVE = 5


def mix(x_ptr, out_ptr, scale=2, extra=None, SHIFT: tl.constexpr = 0, TYPE: tl.constexpr = None):
    value = tl.load(x_ptr) * scale + OFFSET
    if extra is not None:
        value += tl.load(extra)
    if isinstance(SHIFT, tuple):
        value += SHIFT[0]
    else:
        value += SHIFT
    if TYPE is not None:
        value = value.to(TYPE)
    tl.store(out_ptr + tl.program_id(0), value)
    tl.store(out_ptr + 2, value.dtype.primitive_bitwidth + value.dtype.is_floating())
    assert scale != 3


def test_any_sequence_of_launches_matches_first_launches(monkeypatch):
    rng, veteran, shifts = random.Random(0), tc.jit(mix), [1]
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    absent = object()
    choices = {
        "x_ptr": [np.full(2, 7, dtype) for dtype in ("i4", "i4", "i1", "f4", ">i4")] + [[], 1],
        "out_ptr": [np.zeros(3), np.zeros(3), np.zeros(3, "f4"), np.zeros(2), frozen],
        "scale": [absent, 1, 3, 2**40, 2**70, True, 0.5, np.int8(4), Size.FIVE, None],
        "extra": [absent, None, np.ones(1, "i4"), np.ones(0, "i4")],
        "SHIFT": [absent, 1, True, 1.0, 1000, 1001, 2**40, shifts, (9,), tl.constexpr(2)],
        "TYPE": [absent, None, tl.int16, tl.float64],
        "debug": [absent, False, True, shifts],
        "num_warps": [absent, 4, 3],
    }
    named, positional = {name: values[0] for name, values in choices.items()}, 2

    def outcome(kernel, grid):
        given = {name: value for name, value in named.items() if value is not absent}
        args = [given.pop(name) for name in list(given)[:positional]]
        out = named["out_ptr"]
        try:
            kernel[grid](*args, **given)
            return out.tolist()
        except Exception as error:
            return type(error), str(error)
        finally:
            out.flags.writeable and out.fill(0)

    successes = 0
    for _ in range(1200):
        name = rng.choice([*choices, "positional", "global", "list"])
        if name == "positional":
            positional = rng.randrange(4)
        elif name == "global":
            monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(rng.randrange(2)))
        elif name == "list":
            shifts[:] = rng.choice([[], [1], [2]])
        else:
            before, named[name] = named[name], rng.choice(choices[name])
        grid = rng.choice([1, (2,), lambda meta: 1 + (meta["scale"] == 2)])
        expected = outcome(tc.jit(mix), grid)
        assert outcome(veteran, grid) == outcome(veteran, grid) == expected, named
        successes += isinstance(expected, list)
        if name in choices and not isinstance(expected, list):
            named[name] = before
    assert successes > 400


def test_the_back_end_is_chosen_anew(monkeypatch):
    @tc.jit
    def capability(out_ptr):
        tl.store(out_ptr, tl.target_info.cuda_capability_geq(9))

    out, seen = np.zeros(1, np.int8), []
    monkeypatch.setenv("TILECALL_BACKEND", "emulate")
    for target in "sm_80", "sm_90", "sm_80":
        monkeypatch.setenv("TILECALL_EMULATE_TARGET", target)
        capability[1](out)
        seen.append(out[0])
    assert seen == [0, 1, 0]


def test_a_grid_function_runs_once_even_if_it_outdates_the_kernel(monkeypatch):
    kernel, out, calls = tc.jit(mix), np.zeros(3), []

    def grid(meta):
        calls.append(meta["scale"])
        monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(len(calls)))
        return 1

    for count in 1, 2, 3:
        kernel[grid](np.ones(1), out, 10)
        assert (calls, out[0]) == ([10] * count, 10 + count)


@pytest.mark.parametrize("is_cyclic", [False, True])
def test_nothing_is_kept_alive(is_cyclic):
    class Constant:
        pass

    @tc.jit
    def ignore(out_ptr, WHAT: tl.constexpr):
        tl.store(out_ptr, 1)

    out, constant = np.zeros(1), Constant()
    constant.launch = ignore[1] if is_cyclic else None
    for _ in range(2):
        ignore[1](out, constant)
    references = [weakref.ref(out), weakref.ref(constant)]
    del out
    assert references[0]() is None
    del ignore, constant
    gc.collect()
    assert references[1]() is None
