"""Tuning leaves no trace: through a table of pointers, or through a losing configuration's hook."""

import types

import jax
import numpy as np
import pytest
from back_ends import CUDA
from numpy.testing import assert_array_equal

import tilecall as tc
import tilecall.language as tl
from tilecall.compat import _autotune as tritons
from tilecall.compat import _jit as tritons_jit

SLOW = 30_000
OURS = types.SimpleNamespace(jit=tc.jit, autotune=tc.autotune, Config=tc.Config)
THEIRS = types.SimpleNamespace(
    jit=tritons_jit.jit, autotune=tritons.autotune, Config=tritons.Config
)


@pytest.fixture(params=[OURS, THEIRS], ids=["tilecall", "triton"])
def front(request):
    tc._native.clear_caches()
    return request.param


@pytest.fixture(params=["cpu", "interpret", CUDA])
def arrays(request, monkeypatch):
    """Makes arrays where they run in place, and gives their addresses."""
    if request.param == "cuda":
        torch = request.getfixturevalue("torch")
        return types.SimpleNamespace(
            of=lambda x: torch.from_numpy(x).cuda(), address=torch.Tensor.data_ptr, on_gpu=True
        )
    monkeypatch.setenv("TILECALL_BACKEND", request.param)
    return types.SimpleNamespace(of=np.array, address=lambda x: x.ctypes.data, on_gpu=False)


def step(table, DTYPE: tl.constexpr, ATOMIC: tl.constexpr, B: tl.constexpr):
    at = tl.arange(0, B)
    p = tl.load(table + tl.program_id(0)).to(tl.pointer_type(DTYPE)) + at
    if ATOMIC:
        tl.atomic_add(p, 1, at < 4)
    else:
        tl.store(p, tl.load(p, at < 4) + 1, at < 4)


def table_of(arrays, *targets):
    return arrays.of(np.array([arrays.address(each) for each in targets]))


def two_sizes(front, **options):
    return front.autotune([front.Config({"B": 4}), front.Config({"B": 8})], key=[], **options)


def was_timed():
    return all(trial.seconds for trial in tc.tunings()[-1].trials)


@pytest.mark.parametrize(
    ("dtype", "atomic"), [("float32", False), ("int32", True), ("int8", False)]
)
def test_update_through_a_table_lands_once(front, arrays, dtype, atomic):
    weights = [arrays.of(np.full(6, start, dtype)) for start in (0, 10, 20)]
    two_sizes(front)(front.jit(step))[(3,)](table_of(arrays, *weights), getattr(tl, dtype), atomic)
    assert [each.tolist() for each in weights] == [[n + 1] * 4 + [n] * 2 for n in (0, 10, 20)]
    assert was_timed()


def test_do_bench_leaves_no_trace_through_a_table(arrays):
    def do_bench(launch, quantiles):
        launch(), launch()
        return [1.0] * len(quantiles)

    weights = arrays.of(np.zeros(4, "f4"))
    tuned = two_sizes(THEIRS, do_bench=do_bench)(THEIRS.jit(step))
    tuned[(1,)](table_of(arrays, weights), tl.float32, False)
    assert weights.tolist() == [1] * 4


def test_table_of_tables_and_a_bare_address(front, arrays):
    @two_sizes(front)
    @front.jit
    def nested(outer, address, B: tl.constexpr):
        inner = tl.load(outer).to(tl.pointer_type(tl.int64))
        for p in (tl.load(inner), address):
            tl.atomic_add(p.to(tl.pointer_type(tl.float32)), 1.0)

    x, y = (arrays.of(np.zeros(1, "f4")) for _ in range(2))
    inner = table_of(arrays, x)
    nested[(5,)](table_of(arrays, inner), arrays.address(y))
    assert (x.tolist(), y.tolist(), was_timed()) == ([5], [5], True)


def test_kernel_that_needs_its_own_writes_through_a_table(front, arrays):
    @two_sizes(front)
    @front.jit
    def append(table, B: tl.constexpr):
        queue = tl.load(table).to(tl.pointer_type(tl.int32))
        slot = tl.atomic_add(queue, 1)
        tl.device_assert(slot < 3)
        tl.store(queue + 1 + slot, slot + 10)

    queue = arrays.of(np.zeros(6, "i4"))
    append[(3,)](table_of(arrays, queue), debug=True)
    assert queue.tolist() == [3, 10, 11, 12, 0, 0]
    assert was_timed() != arrays.on_gpu


def test_table_under_jax():
    weights = np.zeros(4, "f4")

    @two_sizes(OURS)
    @tc.jit
    def bump(out, ADDRESS: tl.constexpr, B: tl.constexpr):
        tl.store(
            out, tl.atomic_add(tl.full([], ADDRESS, tl.int64).to(tl.pointer_type(tl.float32)), 1)
        )

    with jax.default_device(jax.devices("cpu")[0]):
        before = tc.call(kernel=bump, out_shape=weights[0], grid=1, ADDRESS=weights.ctypes.data)
    assert (before, weights[0]) == (0, 1)


def accumulate(out, unread, SLOW: tl.constexpr):
    for _ in range(SLOW):
        tl.atomic_add(out, 0.0)
    tl.atomic_add(out, 1.0)


def test_losing_configurations_hook_leaves_no_trace(front, arrays):
    def spoil(args):
        args["out"][:] = 0
        args["unread"][1][:] = 0

    steps = SLOW if arrays.on_gpu else SLOW // 10
    configs = [front.Config({"SLOW": 0}), front.Config({"SLOW": steps}, pre_hook=spoil)]
    out, unread = (arrays.of(np.full(1, 100, "f4")) for _ in range(2))
    front.autotune(configs, key=[])(front.jit(accumulate))[(1,)](out, (None, unread))
    assert (out.tolist(), unread.tolist()) == ([101], [100])


def test_winners_hook_takes_effect_once(front, arrays):
    def double(args):
        args["out"][:] *= 2

    configs = [front.Config({"SLOW": n}, pre_hook=double) for n in (0, 1)]
    out = arrays.of(np.full(1, 100, "f4"))
    front.autotune(configs, key=[])(front.jit(accumulate))[(1,)](out, None)
    assert out.tolist() == [201]


def bump_columns(x, stride, WIDTH: tl.constexpr, B: tl.constexpr):
    at = x + tl.program_id(0) * stride + tl.arange(0, WIDTH)
    tl.store(at, tl.load(at) + 1)


def test_undoing_a_hook_keeps_what_others_wrote_beside_a_view(front, arrays):
    whole, calls = arrays.of(np.zeros((3, 4, 6), "f4")), []

    def hook(args):
        args["x"][...] += 10
        whole[:, :, 3] += 1
        whole[:, 1, 0] += 1
        calls.append(None)

    configs = [front.Config({"B": n}, pre_hook=hook) for n in (1, 2)]
    front.autotune(configs, key=[])(front.jit(bump_columns))[(3,)](whole[:, ::2, :2], 24, 2)
    expected = np.zeros((3, 4, 6))
    expected[:, ::2, :2] = 10
    expected[:, 0, :2] = 11
    expected[:, :, 3] = expected[:, 1, 0] = len(calls)
    assert len(calls) > 1 and whole.tolist() == expected.tolist()


@pytest.mark.parametrize("width", [2, 4], ids=["own", "gaps_too"])
def test_do_bench_keeps_what_others_wrote_beside_a_view(arrays, width):
    whole, seen = arrays.of(np.zeros((3, 6), "f4")), []

    def do_bench(launch, quantiles):
        launch(), launch()
        whole[:, 5] += 1
        seen.append(whole[:, :2].tolist())
        return [1.0] * len(quantiles)

    two_sizes(THEIRS, do_bench=do_bench)(THEIRS.jit(bump_columns))[(2,)](whole[:, :2], 6, width)
    written = [1] * width + [0] * (5 - width) + [2]
    assert whole.tolist() == [written, written, [0] * 5 + [2]]
    assert seen == [[[2, 2], [2, 2], [0, 0]]] * 2


def test_kernel_that_rereads_an_argument_through_a_table_has_no_trials(front, arrays):
    @two_sizes(front)
    @front.jit
    def count(table, counter, out, B: tl.constexpr):
        tl.store(counter, 1)
        tl.debug_barrier()
        tl.store(out + tl.load(tl.load(table).to(tl.pointer_type(tl.int32))), 7.0)

    counter, out = arrays.of(np.full(1, 1 << 30, "i4")), arrays.of(np.zeros(2, "f4"))
    count[(1,)](table_of(arrays, counter), counter, out)
    assert (out.tolist(), was_timed()) == ([0, 7], False)


@pytest.mark.parametrize("device", [CUDA])
@pytest.mark.parametrize("is_other", [True, False], ids=["another_array", "its_own"])
def test_trials_follow_no_offset_out_of_an_argument(front, torch, device, is_other):
    @two_sizes(front)
    @front.jit
    def bump(x, offsets, B: tl.constexpr):
        at = tl.arange(0, B)
        tl.atomic_add(x + tl.load(offsets) + at, 1.0, at < 4)

    x, other = torch.zeros(8, device=device), torch.zeros(1 << 22, device=device)[-4:]
    offset = (other.data_ptr() - x.data_ptr()) // 4 if is_other else 4
    bump[(1,)](x, torch.tensor([offset], device=device))
    assert (x.tolist(), other.tolist()) == ([0] * 4 + [not is_other] * 4, [is_other] * 4)
    assert was_timed() != is_other


def test_tuners_own_hooks_leave_no_trace():
    def spoil(args, reset_only=False, exception=None):
        args["unread"][:] += not reset_only

    configs, (out, unread) = [THEIRS.Config({"SLOW": n}) for n in (0, 1)], np.zeros((2, 1), "f4")
    THEIRS.autotune(configs, [], pre_hook=spoil, post_hook=spoil)(THEIRS.jit(accumulate))[(1,)](
        out, unread
    )
    assert (out[0], unread[0]) == (1, 0)


@pytest.mark.parametrize("in_place", [False, True])
def test_losing_hook_leaves_a_descriptors_block(front, in_place):
    def widen(args):
        if in_place:
            args["x"].block_shape[0] = 8
        else:
            args["x"].block_shape = [8]

    @front.autotune([front.Config({"STEPS": SLOW}, pre_hook=widen), front.Config({"STEPS": 1})], [])
    @front.jit
    def fill(x, STEPS: tl.constexpr):
        for _ in range(STEPS):
            x.store([0], x.load([0]) + 1)

    x = np.zeros(8, "f4")
    descriptor = tc.TensorDescriptor.from_tensor(x, [4])
    fill[(1,)](descriptor)
    assert_array_equal(x, [1] * 4 + [0] * 4)
    assert descriptor.block_shape == [4]
