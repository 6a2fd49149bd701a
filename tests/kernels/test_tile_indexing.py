"""Subscripts of tiles. Each function is run twice: as a kernel, and by Python on NumPy arrays."""

import numpy as np
import pytest
from support import (
    F16,
    F32,
    I8,
    I32,
    I64,
    assert_same,
    positions,
    random_values,
    sampled,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

ROWS, COLUMNS = 8, 64


@tc.jit
def scalars(m, i, j, rows, columns):
    x = m[3]
    return x[5], x[-1], x[j], m[i, j], m[-2, 7], m[i - ROWS][j]


@tc.jit
def lines_and_slices(m, i, j, rows, columns):
    return m[i], m[:, j], m[:, -3], m[2:6, 16:32], m[::2, 3:11], m[1, ::-1], m[..., None][4:]


@tc.jit
def tiles(m, i, j, rows, columns):
    return m[1][columns], m[rows], m[:, columns], m[rows[:, None], columns], m[rows, j]


@tc.jit
def assignments(m, i, j, rows, columns):
    x = m[6] * 1
    x[0] = m[i, j]
    x[j] += x[1]
    x[32:48] = x[columns]
    m[:, j] = x[:ROWS]
    m[i] -= x
    return x, m


@tc.jit
def scatters(m, i, j, rows, columns):
    x = m[0] * 1
    x[columns] = m[1, :16]
    m[rows[:, None], columns] = m[4:, 48:] * 1
    m[:, columns] += m[2, 3]
    return x, m


@tc.jit
def in_a_loop(m, i, j, rows, columns):
    x, out = m[0], m[1] * 1
    for k in range(i + 6):
        out[k] = x[columns[k]]
    return (out,)


@tc.jit
def run(m_ptr, index_ptr, out_ptr, i, j, FUNCTION: tl.constexpr):
    rows, columns = tl.load(index_ptr + tl.arange(0, 4)), tl.load(index_ptr + tl.arange(4, 20))
    m = tl.load(m_ptr + positions((ROWS, COLUMNS)))
    store_rows(out_ptr, FUNCTION(m, i, j, rows, columns))
    # Tiles are values, so the function has not changed this one.
    tl.store(m_ptr + positions((ROWS, COLUMNS)), m)


FUNCTIONS = {f.__name__: f for f in (scalars, lines_and_slices, tiles, assignments, scatters)}
FUNCTIONS["in_a_loop"] = in_a_loop


@sampled(12, name=list(FUNCTIONS), dtype=[I8, F16, F32, I64], warps=[1, 4, 8])
def test_subscripts_mean_what_numpys_do(name, dtype, warps):
    m, generator = random_values((ROWS, COLUMNS), dtype), np.random.default_rng(0)
    rows, columns = generator.permutation(ROWS)[:4], generator.permutation(COLUMNS)[:16]
    rows[1] -= ROWS
    columns[::3] -= COLUMNS
    with np.errstate(over="ignore"):
        results = FUNCTIONS[name].fn(m.copy(), 5, 37, rows, columns)
    expected = np.concatenate([np.ravel(result) for result in results])
    out, given = unwritten(expected.shape, dtype), m.copy()
    index = np.concatenate([rows, columns]).astype(I32)
    run[(1,)](given, index, out, 5, 37, FUNCTIONS[name], num_warps=warps)
    assert_same(out, expected)
    assert_same(given, m)


@pytest.mark.parametrize("backend", ["emulate-sm_90"], indirect=True)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_subscripts_need_no_memory_off_the_chip(name):
    args = np.empty(16, F32), np.empty(16, I32), np.empty(16, F32), 5, 37, FUNCTIONS[name]
    ptx = run.warmup(*args, grid=(1,), target="sm_90").asm["ptx"]
    assert ".local" not in ptx
    assert ptx.rindex("ld.global") < ptx.index("st.global")


@tc.jit
def pick(x_ptr, out_ptr, i, INDEX: tl.constexpr):
    m = tl.load(x_ptr + positions((4, 8)))
    tl.store(out_ptr, m[i, i] + m[0, INDEX])


def test_out_of_range_a_constant_is_refused_and_a_run_time_index_wraps(monkeypatch):
    x, out = np.arange(32, dtype=I32), unwritten(1, I32)
    with pytest.raises(tc.CompilationError, match="index 8 is out of range"):
        pick[(1,)](x, out, 0, 8)
    monkeypatch.setenv("TILECALL_SKIP_CHECKS", "indices")
    pick[(1,)](x, out, 13, 0)
    assert_same(out, [13 % 4 * 8 + 13 % 8])


@tc.jit
def assigned(x, index, value):
    x[index] = value
    return x


@tc.jit
def on_chip(x_ptr, i, op: tl.constexpr, N: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, N))
    tl.store(x_ptr + tl.arange(0, N), op(x, i))


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("op", "warps", "means"),
    [
        (lambda x, i: assigned(x, 3, 7), 4, set()),
        (lambda x, i: x + x[i], 1, {"shfl"}),
        (lambda x, i: x[x], 1, {"shfl"}),
        (lambda x, i: x[x], 4, {"st.shared"}),
        (lambda x, i: assigned(x, x, x), 4, {"st.shared"}),
    ],
    ids=["constant", "scalar", "within-a-warp", "between-warps", "scatter"],
)
def test_subscripts_stay_on_the_chip(op, warps, means):
    options = {"grid": 1, "num_warps": warps, "target": "sm_90"}
    ptx = on_chip.warmup(np.int32, 5, op, 32 * warps, **options).asm["ptx"]
    assert {word for word in ("shfl", "st.shared", ".local") if word in ptx} == means
    assert ptx.count("ld.global") == ptx.count("st.global") == 1
