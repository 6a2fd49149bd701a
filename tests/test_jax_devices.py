"""`tilecall.call` on four CPU devices."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType
from numpy.testing import assert_array_equal
from sample_kernels import add, blocks, cover, plus, put, triple_plus_one

import tilecall as tc
import tilecall.language as tl

COLLECTIVES = re.compile(r"all-gather|all-reduce|all-to-all|collective-permute")


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def make_mesh(kind=AxisType.Auto):
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=jax.devices("cpu")[:4])


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return make_mesh(request.param)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def shard(mesh, x, *spec):
    return jax.device_put(x, jax.NamedSharding(mesh, P(*spec)))


TUNED = tc.autotune(blocks(16, 64), key=[])(triple_plus_one)


def update(x):
    return tc.call(x, x.size, kernel=TUNED, out_shape=x, grid=cover, input_output_aliases={0: 0})


def run_locally(f, *args):
    """The result of `f`, whose devices must not communicate."""
    compiled = jax.jit(f).lower(*args).compile()
    assert not COLLECTIVES.search(compiled.as_text())
    return compiled(*args)


def test_shard_map_with_a_call_in_a_scan_carry(mesh):
    @jax.shard_map(mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"))
    def f(x, step):
        return jax.lax.scan(lambda x, _: (update(plus(step, x)), None), x, length=2)[0]

    expected = 3 * (3 * (ramp(2, 5) + 1) + 2) + 1
    assert_array_equal(run_locally(f, shard(mesh, ramp(2, 5), "a"), np.ones((1, 5), "f")), expected)


def test_a_result_varies_as_its_inputs_and_its_declared_type_do():
    def f(x, y):
        fill = functools.partial(tc.call, kernel=put, grid=1, value=1.0)
        kinds = [None, jax.typeof(y).manual_axis_type]
        structs = [jax.ShapeDtypeStruct((1,), "f", manual_axis_type=kind) for kind in kinds]
        varying = [jax.typeof(fill(out_type=it)).manual_axis_type.varying for it in structs]
        assert varying == [set(), {"b"}]
        results = plus(x, y), fill(out_type=jax.typeof(y)), fill(out_shape=ramp(1))
        assert [jax.typeof(it).manual_axis_type.varying for it in results] == [
            {*"ab"},
            {"b"},
            set(),
        ]
        return sum(results)

    f = jax.shard_map(f, mesh=make_mesh(), in_specs=(P("a"), P("b")), out_specs=P(("a", "b")))
    assert_array_equal(f(ramp(2), 10 * ramp(2)), [2, 12, 3, 13])


def test_pmap_alone_and_around_vmap():
    x, devices = ramp(4, 3, 5), jax.devices("cpu")[:4]
    assert_array_equal(jax.pmap(update, devices=devices)(x), 3 * x + 1)
    f = jax.pmap(jax.vmap(plus, (0, None)), in_axes=(0, None), devices=devices)
    assert_array_equal(f(x, x[0, 0]), x + x[0, 0])


@pytest.mark.parametrize("shape", [(), (7,), (4, 4)], ids=str)
def test_a_sharded_batch_with_a_shared_input(mesh, shape):
    x, y = ramp(8, *shape), ramp(*shape)
    result = run_locally(jax.vmap(plus, (0, None)), shard(mesh, x, ("a", "b")), shard(mesh, y))
    assert_array_equal(result, x + y)
    assert result.addressable_shards[0].data.shape == (2, *shape)


def test_a_sharded_batch_on_another_axis_with_an_alias_and_tuning(mesh):
    x = shard(mesh, ramp(5, 6), None, "b")
    assert_array_equal(run_locally(jax.vmap(update, 1, 1), x), 3 * ramp(5, 6) + 1)
    assert_array_equal(x, ramp(5, 6))


def test_a_shared_input_that_is_aliased_is_copied_shard_by_shard(mesh):
    def f(x, y):
        return tc.call(x, y, kernel=add, out_shape=y, grid=1, n=3, input_output_aliases={1: 0})

    result = run_locally(jax.vmap(f, (0, None)), shard(mesh, ramp(4, 3), "a"), ramp(3))
    assert_array_equal(result, ramp(4, 3) + ramp(3))


@pytest.mark.parametrize(
    ("outer", "inner"), [("a", "b"), (("a", "b"), None), (None, ("a", "b"))], ids=str
)
@pytest.mark.parametrize(("rows", "columns"), [(8, 12), (4, 4)], ids=str)
def test_nested_batches_of_which_each_input_has_one(mesh, outer, inner, rows, columns):
    x, y = ramp(rows, 5), 100 * ramp(columns, 5)
    f = jax.vmap(jax.vmap(plus, (None, 0)), (0, None))
    with jax.set_mesh(mesh):
        result = run_locally(f, shard(mesh, x, outer), shard(mesh, y, inner))
    assert_array_equal(result, x[:, None] + y)


def test_a_batch_that_the_devices_do_not_divide():
    mesh = make_mesh()

    @jax.jit
    def f(x, y):
        x = jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, P(("a", "b"))))
        return jax.vmap(jax.vmap(plus, (None, 0)), (0, None))(x, y)

    x, y = ramp(6, 5), 100 * ramp(3, 5)
    assert_array_equal(f(shard(mesh, x), shard(mesh, y)), x[:, None] + y)


@tc.jit
def pick(table_ptr, index_ptr, out_ptr):
    tl.store(out_ptr, tl.load(table_ptr + tl.load(index_ptr)))


@pytest.mark.parametrize("backend", ["interpret", "cpu", "emulate-sm_90"], indirect=True)
@pytest.mark.parametrize(("length", "rows"), [(7, ()), (2, ()), (1, (3,)), (5, (3,))], ids=str)
def test_the_examples_that_pad_a_shard_never_run(length, rows, backend):
    """A slice of a sharded axis is sharded too, and what is cut off stays behind as padding."""

    def f(table, index):
        return tc.call(table, index, kernel=pick, out_shape=table[0], grid=1)

    batched = jax.vmap(jax.vmap(f, (None, 0)) if rows else f, (None, 0))
    mesh, table = make_mesh(), 10 * ramp(50)
    indices = ramp(8, *rows).astype(np.int32)
    indices[length:] = 1000
    sharding = jax.NamedSharding(mesh, P(("a", "b")))
    padded = [(0, 8 - length)] + [(0, 0)] * len(rows)

    def cut(table, indices):
        found = batched(table, jax.lax.with_sharding_constraint(indices[:length], sharding) - 1)
        return jnp.pad(jax.lax.with_sharding_constraint(found, sharding), padded)

    args = shard(mesh, table), shard(mesh, indices + 1, ("a", "b"))
    compiled = jax.jit(cut).lower(*args).compile()
    assert "all-gather" not in compiled.as_text()
    assert_array_equal(compiled(*args), np.pad(table[indices[:length]], padded))


def test_a_batch_sharded_along_the_axis_that_shard_map_leaves():
    mesh = make_mesh()
    f = jax.shard_map(
        jax.vmap(plus), mesh=mesh, in_specs=P(None, "a"), out_specs=P(None, "a"), axis_names={"a"}
    )
    x = shard(mesh, ramp(6, 10), "b", "a")
    assert_array_equal(run_locally(f, x, x), 2 * ramp(6, 10))


def test_an_example_that_is_sharded_is_gathered(mesh):
    x = shard(mesh, ramp(4, 6), "a", "b")
    for f in (plus, jax.vmap(plus)):
        assert_array_equal(jax.jit(f)(x, x), 2 * ramp(4, 6))


def test_a_side_effect_is_kept_under_shard_map():
    def f(x):
        tc.call(x, x, kernel=add, out_shape=x, grid=cover, n=x.size, has_side_effect=True)
        return x

    f = jax.shard_map(jax.vmap(f), mesh=make_mesh(), in_specs=P("a"), out_specs=P("a"))
    assert 'target="tilecall"' in jax.jit(f).lower(ramp(4, 6)).compile().as_text()


def test_an_aliased_result_keeps_its_explicit_sharding():
    mesh = make_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh):
        x = shard(mesh, ramp(8), "a")
        result = jax.lax.fori_loop(0, 2, lambda _, x: update(x), x)
    assert_array_equal(result, 9 * ramp(8) + 4)
    assert jax.typeof(result) == jax.typeof(x)


def test_a_result_has_the_explicit_sharding_of_its_declared_type():
    mesh = make_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh):
        x, whole = shard(mesh, ramp(4, 6), "a", "b"), shard(mesh, ramp(4, 6))
        f = functools.partial(tc.call, x, x, kernel=add, grid=1, n=24)
        struct = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding)
        for out, like in [
            (x, x),
            (whole, whole),
            (jax.typeof(x), x),
            (struct, x),
            (ramp(4, 6), whole),
        ]:
            assert jax.typeof(f(out_shape=out)) == jax.typeof(like)
        for f in (plus, jax.vmap(plus)):
            result = jax.lax.fori_loop(0, 2, lambda _, x, f=f: f(x, x), x)
            assert_array_equal(result, 4 * ramp(4, 6))


def test_partial_sums_are_refused():
    mesh = make_mesh(AxisType.Explicit)

    @jax.shard_map(mesh=mesh, in_specs=P("a"), out_specs=P())
    def f(x):
        return plus(*[jax.lax.pcast(x, "a", to="unreduced")] * 2)

    with pytest.raises(NotImplementedError, match="kernel `add` got an unreduced array"):
        jax.eval_shape(f, shard(mesh, ramp(4), "a"))


def test_an_unjitted_call_runs_where_its_inputs_are():
    for device in jax.devices("cpu")[:3]:
        x = jax.device_put(jnp.ones(4), device)
        assert plus(x, x).devices() == {device}
