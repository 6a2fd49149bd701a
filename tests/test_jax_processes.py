"""Programs with kernels in them that are exported, cached, or run by several processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_kernels import add, blocks, cover, triple_plus_one

import tilecall as tc
import tilecall.language as tl

PROGRAM = """
import sys
import jax, numpy as np, tilecall as tc
from sample_kernels import blocks, cover, triple_plus_one

kernel = tc.autotune(blocks(16, 64), key=["n"])(triple_plus_one)

def update(x):
    return tc.call(x, x.size, kernel=kernel, out_shape=x, grid=cover, input_output_aliases={0: 0})

x = np.arange(40, dtype=np.float32).reshape(8, 5)
"""


def start(script, *args, cwd=Path(__file__).parent, **environment):
    command = [sys.executable, "-c", script, *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=os.environ | environment, **pipes)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [output.splitlines()[-1] for output, _ in outputs]


def model(x, scale):
    kernel = tc.autotune(blocks(16, 64), key=["n"])(triple_plus_one)
    meta = {"out_shape": x, "grid": cover, "n": x.size}
    x = tc.call(x, kernel=kernel, input_output_aliases={0: 0}, **meta)
    return scale * tc.call(x, x, kernel=add, has_side_effect=True, **meta)


def test_an_export_runs_where_the_source_has_never_been(platform, tmp_path):
    """It has a symbolic batch, and is for both platforms, whichever this machine has."""
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 5"), jnp.float32)
    exported = tc.export(jax.jit(jax.vmap(model, (0, None))), platforms=["cuda", "cpu"])(x, 1.0)
    (tmp_path / "model").write_bytes(exported.serialize())
    script = """
import sys
for name in sys.argv[2:]:
    __import__(name)
import jax, numpy as np
assert "tilecall._jax.call" not in sys.modules
model = jax.export.deserialize(bytearray(open("model", "rb").read()))
with jax.default_device(jax.devices(sys.argv[1])[0]):
    print([float(model.call(np.ones((n, 5), np.float32), 0.5).sum()) for n in (3, 1)])
"""
    orders = [("tilecall", "jax"), ("jax", "tilecall")]
    processes = [start(script, platform, *order, cwd=tmp_path) for order in orders]
    assert finish(*processes) == ["[60.0, 20.0]"] * 2


def test_symbolic_sizes_set_scalars_grids_and_buffers(platform):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3 * n"), jnp.float32)
    exported = tc.export(jax.jit(jax.vmap(model, (0, None))), platforms=[platform])(x, 1.0)
    for shape in [(2, 96), (3, 3), (1, 201)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        assert_array_equal(exported.call(x, 0.5), 3 * x + 1)


def test_a_symbolic_size_must_fit_its_parameter(platform):
    @tc.jit
    def narrow(value: tl.int8, out_ptr):
        tl.store(out_ptr, value)

    def f(x):
        return tc.call(x.size, kernel=narrow, out_shape=x[0], grid=1)

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.int32)
    exported = tc.export(jax.jit(f), platforms=[platform])(x)
    assert exported.call(np.zeros(127, "i")) == 127
    with pytest.raises(Exception, match="`value` is i8, and cannot hold the size 128"):
        exported.call(np.zeros(128, "i")).block_until_ready()


@pytest.mark.parametrize(
    ("size", "last"),
    [
        (lambda n: n * n, 46340),
        (lambda n: n**3 // 4096 % 1000, 1290),
        (lambda n: jax.core.max_dim(n * 32768 - n // 2, 0), 65535),
    ],
)
def test_a_symbolic_size_that_jax_would_wrap_is_an_error(platform, size, last):
    @tc.jit
    def store(value, out_ptr):
        tl.store(out_ptr, value)

    def f(x):
        return tc.call(size(x.size), kernel=store, out_shape=jnp.int32(0), grid=1)

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("in"), jnp.int8)
    stored = tc.export(jax.jit(f), platforms=[platform])(x).serialize()
    exported = jax.export.deserialize(stored)
    assert exported.call(np.zeros(last, "i1")) == size(last)
    with pytest.raises(ValueError, match=r"Error refining shapes|overflows") as caught:
        exported.call(np.zeros(2**17 + 8, "i1"))
    assert "of kernel `store` overflows" in str(caught.getrepr(style="short"))


def test_an_export_for_cuda_needs_no_gpu():
    exported = tc.export(jax.jit(model), platforms=["cuda"])(np.ones(5, np.float32), 1.0)
    assert exported.platforms == ("cuda",) and "@tilecall_tune(" in exported.mlir_module()
    with pytest.raises(TypeError, match="`platforms` must be a list"):
        tc.export(jax.jit(model), platforms="cuda")


def test_an_exported_batch_still_runs_in_shards():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ["batch"])
    sharding, x = jax.NamedSharding(mesh, jax.P("batch")), np.arange(40.0, dtype="f").reshape(8, 5)

    def double(x):
        return tc.call(x, x, kernel=add, out_shape=x, grid=cover, n=x.size)

    spec = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
    exported = tc.export(jax.jit(jax.vmap(double)), platforms=["cpu"])(spec)
    compiled = jax.jit(jax.export.deserialize(exported.serialize()).call).lower(spec).compile()
    assert "all-gather" not in compiled.as_text()
    assert_array_equal(compiled(jax.device_put(x, sharding)), 2 * x)


def test_the_persistent_cache_hits_in_a_second_process(platform, tmp_path):
    script = f"""{PROGRAM}
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
mesh = jax.sharding.Mesh(jax.devices(sys.argv[1]), ["batch"])
sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))
events.clear()
assert (np.asarray(jax.jit(jax.vmap(update))(sharded)) == 3 * x + 1).all()
print(events.count("cache_hits"), events.count("cache_misses"))
"""
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert [finish(start(script, platform, **settings)) for _ in "12"] == [["0 1"], ["1 0"]]


def test_two_processes_on_loopback():
    script = f"""{PROGRAM}
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
mesh, spec = jax.sharding.Mesh(jax.devices(), ["batch"]), jax.P("batch")
sharded = jax.make_array_from_callback(x.shape, jax.NamedSharding(mesh, spec), x.__getitem__)

batched = jax.jit(jax.vmap(update)).lower(sharded).compile()
assert "all-gather" not in batched.as_text()
shards = batched(sharded).addressable_shards
assert all((shard.data == 3 * x[shard.index] + 1).all() for shard in shards)

@jax.custom_vjp
def weighted(x, w):
    return update(x) * w

weighted.defvjp(lambda x, w: (weighted(x, w), x), lambda x, dy: (None, (update(x) * dy).sum(0)))
step = jax.grad(lambda x, w: tc.partitioned(weighted, "b d, d -> b d")(x, w).sum(), 1)
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    with jax.set_mesh(jax.make_mesh((4,), ("batch",), (kind,))):
        inputs = jax.jit(lambda: (x + 0, x[0] + 0), out_shardings=(spec, jax.P()))()
        compiled = jax.jit(step).lower(*inputs).compile()
        assert "all-gather" not in compiled.as_text()
        assert (np.asarray(compiled(*inputs)) == (3 * x + 1).sum(0)).all()

total = jax.shard_map(
    lambda x: jax.lax.psum(update(x).sum(), "batch"), mesh=mesh, in_specs=spec, out_specs=jax.P()
)
print(jax.device_count(), len(shards), float(jax.jit(total)(sharded)), flush=True)
jax.distributed.shutdown()
"""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "no_proxy": "127.0.0.1"}
    processes = [start(script, address, rank, **settings) for rank in range(2)]
    assert finish(*processes) == [f"4 2 {3.0 * 780 + 40}"] * 2


CACHED = """
import sys, jax, numpy as np, tilecall as tc, tilecall.language as tl
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
events = []
@tc.jit
def one(x, out):
    tl.store(out + 1, tl.load(x))
try:
    jax.jit(lambda x: one[(1,)](x, tc.out(x)))(np.float32(1)).block_until_ready()
except Exception as error:
    assert "train.py, in one" in str(error) and "tl.store(out + 1" in str(error), error
    print(events.count("cache_hits"), events.count("cache_misses"))
"""


def test_moving_a_kernel_keeps_jax_s_persistent_cache(tmp_path):
    counts = []
    for text in (CACHED, "# A comment.\n" + CACHED):
        (tmp_path / "train.py").write_text(text)
        script = "import runpy; runpy.run_path('train.py')"
        counts += finish(start(script, tmp_path / "cache", cwd=tmp_path, JAX_PLATFORMS="cpu"))
    assert counts == ["0 1", "1 0"]
