"""`TILECALL_EMULATE_SEED` reaches the emulator."""

import numpy as np
import pytest

import tilecall as tc
import tilecall.language as tl

BACKEND = "emulate-sm_90"


@tc.jit
def take_tickets(counter_ptr, out_ptr):
    at = tl.arange(0, 256)
    tl.store(out_ptr + at, tl.atomic_add(counter_ptr + 0 * at, 1, sem="relaxed"))


def tickets(monkeypatch, seed):
    monkeypatch.setenv("TILECALL_EMULATE_SEED", str(seed))
    out = np.zeros(256, np.int32)
    take_tickets[(1,)](np.zeros(1, np.int32), out, num_warps=8)
    assert sorted(out) == list(range(256))
    return tuple(out)


def test_a_seed_fixes_the_order_of_the_warps(monkeypatch):
    orders = [tickets(monkeypatch, seed) for seed in (0, 1, 2, 3, 1)]
    assert len(set(orders)) == 4
    assert orders[1] == orders[4]


def test_a_seed_must_be_a_number(monkeypatch):
    with pytest.raises(ValueError, match="TILECALL_EMULATE_SEED must be a whole number"):
        tickets(monkeypatch, "soon")
