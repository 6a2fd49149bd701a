"""`tilecall.call` on each of JAX's platforms."""

import collections
import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_kernels import (
    TOO_MANY,
    add,
    blocks,
    cover,
    gather,
    number_programs,
    put,
    shuffle,
    triple_plus_one,
)

import tilecall as tc
import tilecall.language as tl

pytestmark = pytest.mark.usefixtures("platform")


def ramp(n=100):
    return np.arange(n, dtype=np.float32)


@tc.jit
def total(x_ptr, n, out_ptr, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at) if EVEN else tl.load(x_ptr + at, mask=at < n, other=0.0)
    tl.atomic_add(out_ptr, tl.sum(x))


@pytest.mark.parametrize("heuristics_outside", [False, True])
def test_a_tuned_sum_into_a_zeroed_output(run, heuristics_outside):
    tune = tc.autotune(configs=blocks(256, 1024), key=["n"])
    derive = tc.heuristics({"EVEN": lambda a: a["n"] % a["BLOCK"] == 0})
    kernel = derive(tune(total)) if heuristics_outside else tune(derive(total))

    def f(x):
        out = jax.ShapeDtypeStruct((), x.dtype)
        return tc.call(x, x.size, kernel=kernel, out_shape=out, grid=cover, zeroed_outputs=(0,))

    for n in (1280, 1280, 3000, 0):
        assert run(f, jnp.asarray(ramp(n))) == n * (n - 1) // 2


def test_zeroed_outputs_may_depend_on_the_configuration(run):
    @tc.autotune([tc.Config({"SPLIT": split}) for split in (1, 4)], key=[])
    @tc.jit
    def split_sum(x_ptr, out_ptr, SPLIT: tl.constexpr):
        part = tl.sum(tl.load(x_ptr + tl.program_id(0) + SPLIT * tl.arange(0, 64 // SPLIT)))
        if SPLIT == 1:
            tl.store(out_ptr, part)
        else:
            tl.atomic_add(out_ptr, part)

    def f(x, **pinned):
        zeroed, grid = lambda meta: [0] * (meta["SPLIT"] > 1), lambda meta: meta["SPLIT"]
        return tc.call(
            x, kernel=split_sum, out_shape=x[0], grid=grid, zeroed_outputs=zeroed, **pinned
        )

    for pinned in ({"SPLIT": 4}, {"SPLIT": 1}, {}, {"SPLIT": 4}):
        assert run(functools.partial(f, **pinned), ramp(64)) == 2016


def test_outputs_are_zeroed_on_every_pass_of_a_loop():
    def step(_, x):
        meta = {"BLOCK": 32, "EVEN": False, "zeroed_outputs": [0]}
        return None, tc.call(x, x.size, kernel=total, out_shape=x[0], grid=cover, **meta)

    x = ramp(600).reshape(6, 100)
    assert_array_equal(jax.jit(lambda x: jax.lax.scan(step, None, x)[1])(x), x.sum(1))


def update(x, kernel=triple_plus_one, **meta):
    aliases = {0: 0}
    return tc.call(
        x, x.size, kernel=kernel, out_shape=x, grid=cover, input_output_aliases=aliases, **meta
    )


@pytest.mark.parametrize("tuned", [False, True])
def test_an_aliased_input_that_is_still_needed_is_kept(run, tuned):
    meta = (
        {"kernel": tc.autotune(blocks(16, 64), ["n"])(triple_plus_one)} if tuned else {"BLOCK": 32}
    )
    x = jnp.asarray(ramp())
    assert_array_equal(run(lambda x: update(x, **meta) - x, x), 2 * ramp() + 1)
    assert_array_equal(x, ramp())


def test_an_aliased_input_may_also_be_another_input(run):
    @tc.jit
    def reverse(x_ptr, out_ptr):
        for at in range(8):
            tl.store(out_ptr + at, tl.load(x_ptr + 7 - at))

    def f(x):
        x = 2 * x
        return tc.call(x, x, kernel=reverse, out_shape=x, grid=1, input_output_aliases={1: 0})

    assert_array_equal(run(f, jnp.asarray(ramp(8))), 2 * ramp(8)[::-1])


@pytest.mark.parametrize("sizes", [(32,), (32, 128)], ids=["settled", "tuned"])
def test_a_donated_input_is_updated_in_place(sizes):
    kernel = tc.autotune(blocks(*sizes), key=["n"])(triple_plus_one)
    f = jax.jit(lambda x: update(x, kernel), donate_argnums=0)
    x = jnp.arange(1000, dtype=jnp.float32) + 0
    address = x.block_until_ready().unsafe_buffer_pointer()
    assert "copy(" not in f.lower(x).compile().as_text()
    y = f(x)
    assert y.unsafe_buffer_pointer() == address
    assert_array_equal(y, 3 * ramp(1000) + 1)


# Bindings that "all inputs, then all outputs" gets wrong


@tc.jit
def subtract(x_ptr, out_ptr, y_ptr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out_ptr + at, tl.load(x_ptr + at) - tl.load(y_ptr + at))


def test_an_output_before_an_input(run):
    def f(x, y):
        return tc.call(y_ptr=y, x_ptr=x, kernel=subtract, out_type=x, grid=1, N=8)

    assert_array_equal(run(f, ramp(8) * 5, ramp(8)), ramp(8) * 4)


@tc.jit
def advance(step, step_ptr, state_ptr, old_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    old = tl.load(state_ptr + at)
    tl.store(old_ptr + at, old)
    tl.store(state_ptr + at, old + step * tl.load(step_ptr + at))


@pytest.mark.parametrize("aliased", [0, 1])
@pytest.mark.parametrize("sizes", [(16,), (16, 32)], ids=["settled", "tuned"])
def test_alias_keys_count_scalars_and_the_output_has_no_parameter(run, sizes, aliased):
    kernel = tc.autotune(blocks(*sizes), key=[])(advance)

    def f(steps, state):
        meta = {"grid": lambda meta: 64 // meta["BLOCK"], "input_output_aliases": {2: aliased}}
        return tc.call(10, steps, state, kernel=kernel, out_shape=[state, state], **meta)

    outputs = run(f, ramp(64), np.ones(64, np.float32))
    assert_array_equal(outputs[aliased], 10 * ramp(64) + 1)
    assert_array_equal(outputs[1 - aliased], np.ones(64))


def test_pytrees_of_outputs_and_tuples_of_inputs(run):
    Scaled = collections.namedtuple("Scaled", ["ptr", "scale"])

    @tc.jit
    def spread(inputs, nothing, a_ptr, b_ptr, c_ptr, offset=7):
        tl.static_assert(nothing is None)
        tl.store(a_ptr, tl.load(inputs[0].ptr + 1) * inputs[0].scale)
        tl.store(b_ptr, tl.load(inputs[1]) + offset)
        tl.store(c_ptr, tl.load(inputs[1]) > 0)

    def f(x, count):
        a, b, c = (jax.ShapeDtypeStruct((), dtype) for dtype in (jnp.bfloat16, "int32", bool))
        shapes = {"second": (b, [c]), "first": a}
        return tc.call((Scaled(x, 2.5), count), None, kernel=spread, out_shape=shapes, grid=())

    result = run(f, ramp(), jnp.int32(3))
    assert result == {"first": 2.5, "second": (10, [True])}
    assert (result["first"].dtype, result["second"][1][0].dtype) == (jnp.bfloat16, bool)


@pytest.mark.parametrize("value", [True, 1, 1.0, -0.0, np.int8(-3), 2**31, 2**63, 1e-300], ids=repr)
def test_scalars_keep_their_values(value):
    expected = np.asarray(value)
    with jax.enable_x64(True):
        out = tc.call(value=value, kernel=put, out_shape=expected, grid=1)
        assert np.asarray(out).tobytes() == expected.tobytes()


def test_one_array_as_two_inputs_and_a_transposed_input(run):
    def f(x):
        return tc.triton_call(x.T, x.T, kernel=add, out_type=x.T, grid=cover, n=x.size)

    x = ramp(96).reshape(8, 12)
    assert_array_equal(run(f, x), 2 * x.T)


def test_an_empty_grid_only_zeroes(run):
    def f():
        out = jax.ShapeDtypeStruct((5,), jnp.int32)
        return tc.call(kernel=number_programs, out_shape=out, grid=(4, 0), zeroed_outputs=[0])

    assert_array_equal(run(f), np.zeros(5))


def test_grid_axes_pass_65535():
    out = jax.ShapeDtypeStruct((140_000,), jnp.int32)
    numbered = tc.call(kernel=number_programs, out_shape=out, grid=[2, 70_000])
    assert_array_equal(numbered, np.arange(1, 140_001))


def test_a_chain_long_enough_for_a_command_buffer():
    @jax.jit
    def chain(x):
        for _ in range(20):
            x = tc.call(x, x, kernel=add, out_shape=x, grid=cover, n=x.size, zeroed_outputs=[0])
        return x

    for scale in (1, 3, 1):
        assert_array_equal(chain(ramp() * scale), ramp() * scale * 2**20)


def test_a_pinned_winner_is_replayed_from_a_cuda_graph_with_its_zeroing(platform):
    kernel = tc.autotune(blocks(128, 512), key=["n"])(total)

    def add_up(x):
        meta = {"grid": cover, "zeroed_outputs": [0], "EVEN": False}
        return tc.call(x, x.size, kernel=kernel, out_shape=x[0], **meta)

    def step(_, state):
        x, sums = state
        found = [add_up(x), add_up(update(x, BLOCK=256)), *jax.vmap(add_up)(jnp.stack([x, -x]))]
        return x + 1, sums + jnp.stack(found).astype(jnp.int32)

    def launches_in_20_steps():
        """A replay does not come through the kernel cache, and each step has new values."""
        forced = {"xla_gpu_graph_min_graph_size": 1}
        loop = jax.jit(lambda x: jax.lax.fori_loop(0, 20, step, x)[1], compiler_options=forced)
        plain = int((ramp(1234) + ramp(20)[:, None]).astype(int).sum())
        for _ in range(2):
            before = tc.cache_info().hits
            sums = loop((ramp(1234), np.zeros(4, np.int32)))
            assert_array_equal(sums, [plain, 3 * plain + 20 * 1234, plain, -plain])
        return tc.cache_info().hits - before

    assert launches_in_20_steps() >= 3 * 20
    try:
        next(it for it in reversed(tc.tunings()) if it.key.startswith("n=1234,")).pin()
        assert launches_in_20_steps() in (range(20) if platform == "cuda" else [4 * 20])
    finally:
        tc.unpin_winners()


def test_errors_while_running_leave_jax_usable(platform):
    def f(x, n):
        return tc.call(x, x, kernel=shuffle, out_shape=x, grid=1, N=n)

    x = jnp.arange(TOO_MANY if platform == "cuda" else 256, dtype=jnp.int32)
    message = "shared memory" if platform == "cuda" else "out-of-bounds load: `x_ptr`"
    with pytest.raises(Exception, match=message):
        f(x, TOO_MANY).block_until_ready()
    assert_array_equal(f(x[:256], 256), np.arange(256))


# Composition


def test_custom_vjp_gives_a_call_a_gradient():
    @jax.custom_vjp
    def twice(x):
        return tc.call(x, x, kernel=add, out_shape=x, grid=cover, n=x.size)

    twice.defvjp(lambda x: (twice(x), None), lambda _, g: (twice(g),))
    assert_array_equal(jax.jit(jax.grad(lambda x: (twice(x) * ramp()).sum()))(ramp()), 2 * ramp())


def test_sequential_vmap_and_disable_jit():
    f = functools.partial(update, BLOCK=32)
    x = ramp(300).reshape(3, 100)
    assert_array_equal(jax.vmap(jax.custom_batching.sequential_vmap(f))(x), 3 * x + 1)
    with jax.disable_jit():
        assert_array_equal(f(x), 3 * x + 1)


def test_shard_map_sees_that_results_vary(platform):
    mesh, spec = jax.sharding.Mesh(jax.devices(platform)[:1], ["i"]), jax.P("i")
    f = functools.partial(jax.shard_map, lambda x: update(x, BLOCK=32), mesh=mesh, in_specs=spec)
    assert_array_equal(jax.jit(f(out_specs=spec))(ramp()), 3 * ramp() + 1)
    with pytest.raises(ValueError, match="replicat"):
        jax.jit(f(out_specs=jax.P()))(ramp())


def test_threads_trace_and_run_at_once(platform):
    kernel = tc.autotune(blocks(16, 64), key=["n"])(triple_plus_one)

    def work(n):
        x = jax.device_put(ramp(n), jax.devices(platform)[0])
        assert_array_equal(jax.jit(lambda x: update(x, kernel))(x), 3 * ramp(n) + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [50, 51] * 4))


# The custom call


def lowered(**meta):
    return jax.jit(lambda x: update(x, **meta)).lower(ramp()).as_text()


def test_only_a_call_with_several_candidates_has_the_tuning_target():
    kernel = tc.autotune(blocks(16, 64), key=[])(triple_plus_one)
    assert "custom_call @tilecall_tune(" in lowered(kernel=kernel)
    assert "custom_call @tilecall(" in lowered(kernel=kernel, BLOCK=64)
    assert "custom_call @tilecall(" in lowered(BLOCK=64)


def test_labels_and_costs_reach_the_custom_call():
    meta = {"BLOCK": 32, "name": 'my "name"', "serialized_metadata": b"\0\xff"}
    meta["cost_estimate"] = {"flops": 200, "bytes_accessed": 800}
    assert "cost_estimate_json" in lowered(**meta)
    assert lowered(**meta) != lowered(**meta | {"serialized_metadata": b""})
    assert 'my "name"' in str(jax.make_jaxpr(lambda x: update(x, **meta))(ramp()))
    assert_array_equal(update(ramp(), **meta), 3 * ramp() + 1)


@pytest.mark.parametrize("has_side_effect", [False, True])
def test_only_a_call_with_a_side_effect_outlives_its_results(has_side_effect):
    def f(x):
        meta = {"has_side_effect": has_side_effect, "N": 8, "stride": 1}
        tc.call(x, kernel=gather, out_shape=x, grid=1, **meta)
        return x + 1

    compiled = jax.jit(f).lower(ramp(8)).compile()
    assert ("tilecall" in compiled.as_text().partition("ENTRY")[2]) == has_side_effect
    assert_array_equal(compiled(ramp(8)), ramp(8) + 1)


def test_an_unjitted_call_compiles_once_even_with_a_fresh_grid(caplog):
    def f(n):
        return tc.call(x, x, kernel=add, out_shape=x, grid=lambda m: tc.cdiv(n, m["BLOCK"]), n=n)

    def compilations(n):
        caplog.clear()
        with jax.log_compiles():
            f(n)
        return sum("Compiling" in record.getMessage() for record in caplog.records)

    x = jnp.ones(321)
    assert [compilations(n) for n in (321, 321, 320, 321)] == [1, 0, 1, 0]


def test_each_trace_sees_the_scope_as_it_is_then(run):
    @tc.jit
    def constant(out_ptr):
        tl.store(out_ptr, value)

    for value in (1, 2, 1):
        out = jax.ShapeDtypeStruct((), jnp.int32)
        assert run(lambda out=out: tc.call(kernel=constant, out_shape=out, grid=1)) == value


def test_the_description_is_the_same_in_another_process_and_folder(platform, tmp_path):
    script = """
import jax, tilecall as tc
from sample_kernels import TOO_MANY
from sample_kernels import blocks, cover, triple_plus_one
kernel = tc.autotune(blocks(16, 64), key=["n", "x_ptr"])(triple_plus_one)
def f(x):
    return tc.call(x, 9, kernel=kernel, out_shape=x, grid=cover, input_output_aliases={0: 0})
traced = jax.jit(f).trace(jax.ShapeDtypeStruct((9,), "float32"))
print(traced.lower(lowering_platforms=("cuda",)).as_text())
"""
    here = Path(__file__).parent
    (tmp_path / "sample_kernels.py").write_text((here / "sample_kernels.py").read_text())
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], cwd=folder)
        for folder in (here, tmp_path)
    )
    assert first == second and b"@tilecall_tune(" in first
