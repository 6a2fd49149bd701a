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
from sample_kernels import add, blocks, cover, put, triple_plus_one

import tilecall as tc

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


def plus(x, y):
    return tc.call(x, y, kernel=add, out_shape=x, grid=cover, n=x.size)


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


def test_an_unjitted_call_runs_where_its_inputs_are():
    for device in jax.devices("cpu")[:3]:
        x = jax.device_put(jnp.ones(4), device)
        assert plus(x, x).devices() == {device}
