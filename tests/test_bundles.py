"""Bundles, run as a build without the compiler runs them."""

import json
import mmap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from back_ends import CUDA
from bundled_kernels import matmul
from native_build import ROOT, built
from numpy.testing import assert_array_equal
from processes import run
from sample_kernels import add, blocks, cover, gather, plus

import tilecall as tc
import tilecall.language as tl
from tilecall import _native

GOLDEN = ROOT / "tests/golden"
TARGETS = {"cpu": "x86-64", "cuda": "sm_80"}


def on(*backends):
    return pytest.mark.parametrize("backend", backends, indirect=True)


def target_of(backend):
    return TARGETS.get(backend, backend.removeprefix("emulate-"))


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setenv("TILECALL_BUNDLES_ONLY", "1")
    yield
    _native.forget_bundles()
    tc.unpin_winners()


@pytest.fixture
def load(backend, tmp_path):
    """Bundles a function of some arrays, loads that alone, and gives its contents."""

    def make_and_load(function, *arrays, **options):
        options.setdefault("targets", [target_of(backend)])
        data = tc.make_bundle(jax.jit(function).lower(*arrays), **options)
        (tmp_path / "kernels.bundle").write_bytes(data)
        _native.forget_bundles()
        tc.unpin_winners()
        tc.load_bundle(tmp_path / "kernels.bundle")
        return contents(data)

    return make_and_load


def contents(data):
    return json.loads(data.partition(b"\n")[2])


def aligned(values, dtype="f4"):
    values = np.asarray(values, dtype)
    array = np.frombuffer(mmap.mmap(-1, values.nbytes), dtype).reshape(values.shape)
    array[...] = values
    return array


@tc.jit
def rotate(x, spare, out, stride, shift, start):
    pid, at = tl.program_id(0), tl.arange(0, 512)
    place = ((shift - pid * 16 + at) % 512 + 512) % 512
    tl.store(out + pid * 512 + at, tl.load(x + tl.multiple_of(start, 64) + place * stride))


ROTATION = {"stride": 1, "shift": 64, "start": 64}


def rotated(x):
    return tc.call(x, x, kernel=rotate, out_shape=x, grid=4, **ROTATION)


@on("cpu", "emulate-sm_90", CUDA)
@pytest.mark.parametrize("fallback", [False, True])
def test_a_variant_runs_only_what_its_guard_allows(backend, load, fallback):
    load(rotated, np.zeros(8192, "f4"), fallback=fallback)
    unaligned = "`x` to be aligned to 16 bytes" if backend != "cpu" else None
    for change, refusal in [
        ({}, None),
        ({"shift": 4096, "start": 128, "programs": 7}, None),
        ({"stride": 2}, "`stride` to be 1, and it is 2"),
        ({"shift": 65}, "`shift` to be a multiple of 16, and it is 65"),
        ({"shift": -16}, "`shift` to be 0 to 1073741823, and it is -16"),
        ({"programs": 6}, r"an index at test_bundles.py:\d+ to stay within 0 to"),
        ({"start": 16}, "`start` to be a multiple of 64, and it is 16"),
        ({"skip": 1}, unaligned),
        ({"overlaps": True}, "`out` not to overlap `x`"),
    ]:
        given = ROTATION | change
        programs, x = given.pop("programs", 4), aligned(range(8192))[given.pop("skip", 0) :]
        out = x[4096:] if given.pop("overlaps", False) else aligned([-1] * 4096)
        places = (given["shift"] - np.arange(programs)[:, None] * 16 + np.arange(512)) % 512
        expected = out.copy()
        if refusal and not fallback:
            with pytest.raises(RuntimeError, match=f"no bundled variant of .*`rotate`.*{refusal}"):
                rotate[(programs,)](x, out, out, **given)
        else:
            expected[: places.size] = x[given["start"] + places * given["stride"]].ravel()
            rotate[(programs,)](x, out, out, **given)
        assert_array_equal(out, expected, str(change))


@on("emulate-sm_90")
def test_what_a_bundle_lacks_is_named(load, monkeypatch):
    x = aligned(range(8192))
    load(rotated, x, fallback=False, targets=["sm_90", "x86-64-v2"])
    with pytest.raises(RuntimeError, match=r"longer than 65536, and it is \[1, 70000, 1\]"):
        rotate[1, 70000](x, x, aligned(x), **ROTATION)
    with pytest.raises(RuntimeError, match="none has num_warps=8, num_stages=3"):
        rotate[(1,)](x, x, aligned(x), **ROTATION, num_warps=8)
    with pytest.raises(RuntimeError, match="enable_fp_fusion=False"):
        rotate[(1,)](x, x, aligned(x), **ROTATION, enable_fp_fusion=False)
    with pytest.raises(RuntimeError, match="other dtypes or constants"):
        rotate[(1,)](x, x, aligned(x, "i4"), **ROTATION)
    with pytest.raises(RuntimeError, match="no bundle that is loaded has that kernel"):
        gather[(1,)](x, aligned(x), 1, 8)
    monkeypatch.setenv("TILECALL_EMULATE_TARGET", "sm_100")
    with pytest.raises(RuntimeError, match="compiled for sm_90, x86-64-v2, and this is sm_100"):
        rotate[(1,)](x, x, aligned(x), **ROTATION)
    monkeypatch.setenv("TILECALL_BACKEND", "cpu")
    monkeypatch.setenv("TILECALL_CPU_FEATURES", "baseline")
    with pytest.raises(RuntimeError, match="and this is x86-64;"):
        rotate[(1,)](x, x, aligned(x), **ROTATION)


def test_with_a_compiler_what_a_bundle_lacks_is_compiled(load, monkeypatch):
    monkeypatch.delenv("TILECALL_BUNDLES_ONLY")
    monkeypatch.setenv("TILECALL_CPU_FEATURES", "baseline")
    x, out = aligned(range(64)), aligned([0] * 8)
    load(lambda x: tc.call(x, kernel=gather, out_shape=out, grid=1, stride=1, N=8), x)
    _native.clear_caches()
    for stride, compiles in (1, 0), (3, 1):
        gather[(1,)](x, out, stride, 8)
        assert_array_equal(out, x[::stride][:8])
        assert tc.cache_info().compiles == compiles


@on("cpu", "emulate-sm_80")
def test_an_integer_that_varies_needs_no_fallback(load):
    x = aligned(range(4096))
    load(plus, x, x, varying=["n"], fallback=False)
    for n in 0, 1, 37, 40, 64, 1002:
        out = aligned([-1] * 1024)
        add[cover](x, x, out, n)
        assert_array_equal(out, np.where(np.arange(1024) < n, 2 * x[:1024], -1))


@on("cpu", "emulate-sm_90")
def test_offsets_into_a_long_array_do_not_wrap(load):
    x = np.frombuffer(mmap.mmap(-1, 2**32, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000), "u1")
    x[:: 2**30], out = [1, 2, 3, 4], aligned([0] * 4, "u1")

    def spread(x):
        return tc.call(x, kernel=gather, out_shape=out, grid=1, stride=2**30, N=4)

    load(spread, x[:16], fallback=False)
    with pytest.raises(RuntimeError, match="none is for arrays this long"):
        gather[(1,)](x, out, 2**30, 4)
    for example, fallback in (x[:16], True), (jax.ShapeDtypeStruct(x.shape, x.dtype), False):
        load(spread, example, fallback=fallback)
        out[:] = 0
        gather[(1,)](x, out, 2**30, 4)
        assert_array_equal(out, [1, 2, 3, 4])


@pytest.mark.parametrize("fallback", [False, True])
def test_a_kernel_that_is_widened_for_any_array(load, fallback):
    @tc.jit
    def follow(table, out, stride):
        row = tl.load(table.to(tl.pointer_type(tl.int64))).to(tl.pointer_type(tl.float32))
        tl.store(out + tl.arange(0, 4), tl.load(row + tl.arange(0, 4) * stride))

    x, out, stride = aligned(range(64)), aligned([0] * 4), 16 if fallback else 3
    table = aligned([x.ctypes.data], "i8").view("i4")
    load(lambda t: tc.call(t, kernel=follow, out_shape=out, grid=1, stride=stride), table,
         fallback=fallback)  # fmt: skip
    follow[(1,)](table, out, 5)
    assert_array_equal(out, [0, 5, 10, 15])


def factors(m, k=128):
    random = np.random.default_rng(m)
    return [aligned(random.integers(-3, 4, shape), "f2") for shape in [(m, k), (k, 64)]]


def product(a, b):
    (m, k), kind = a.shape, jax.ShapeDtypeStruct((len(a), 64), "f4")
    return tc.call(a, b, kernel=matmul.fn, out_shape=kind, grid=tc.cdiv(m, 64), m=m, k=k, stride=k,
                   DEPTH=64)  # fmt: skip


@on("emulate-sm_90", "emulate-sm_120")
def test_tensor_copies_and_strides_that_no_map_holds(load):
    a, b = factors(128)
    variants = load(product, a, b, fallback=False)["variants"]
    assert ["cp.async.bulk.tensor" in it["code"]["gpu"]["ptx"] for it in variants] == [True, False]
    for stride in 128, 0:
        out = aligned(np.zeros((80, 64)))
        matmul.fn[(2,)](a, b, out, 80, 128, stride, 64)
        assert_array_equal(out, a[np.arange(80) * stride // 128].astype("f4") @ b.astype("f4"))


def test_custom_calls_and_their_batches(load):
    x = np.arange(300, dtype="f4").reshape(3, 100)

    def both(x):
        return jax.lax.cond(x[0, 1] > 0, jax.vmap(plus), jnp.add, x, x), plus(x[0], x[1])

    with jax.default_device(jax.devices("cpu")[0]):
        (call,) = load(both, x, fallback=False)["calls"]
        assert [array["name"] for array in call["inputs"]] == ["x_ptr", "y_ptr"]
        doubled, summed = jax.jit(both)(x)
        assert_array_equal(doubled, 2 * x)
        assert_array_equal(summed, x[0] + x[1])
        with pytest.raises(jax.errors.JaxRuntimeError, match="FAILED_PRECONDITION: no bundled"):
            jax.jit(plus)(*x[:2].astype("i4")).block_until_ready()


def test_only_winners_are_compiled_and_other_keys_choose_among_them(load):
    tuned = tc.autotune(blocks(32, 64, 128), key=["n"])(add)
    x, out = aligned(range(256)), aligned([0] * 256)

    def twice(x):
        return tc.call(x, x, kernel=tuned, out_shape=x, grid=cover, n=x.size)

    _native.clear_caches()
    lowered = jax.jit(twice).lower(x)
    assert len(load(twice, x, fallback=False)["variants"]) == 3
    tuned[cover](x, x, out, 256)
    tc.tunings()[-1].pin("BLOCK=128, num_warps=4, num_stages=3, num_ctas=1")
    bundle = contents(tc.make_bundle(lowered, targets=["x86-64", "sm_80"], fallback=False))
    # A GPU has no winner, and so also gets the check that comes before its trials.
    assert [next(iter(it["code"])) for it in bundle["variants"]] == ["cpu"] + 4 * ["gpu"]

    (winner,) = load(twice, x, fallback=False)["winners"]
    assert (winner["key"].split(",")[0], winner["device"]) == ("n=256", "cpu")
    _native.clear_caches()
    for n, tunings in (256, 0), (128, 1):
        out[:] = 0
        tuned[cover](x, x, out, n)
        assert_array_equal(out[:n], 2 * x[:n])
        assert (tuned.best_config.kwargs, tc.cache_info().tunings) == ({"BLOCK": 128}, tunings)
    with pytest.raises(RuntimeError, match="no bundled variant"):
        tuned[cover](x, x, out, 7)


def test_a_fault_names_its_line(load):
    x = aligned(range(8192))
    load(rotated, x)
    with pytest.raises(tc.KernelError, match=r"(?s)`out`.*test_bundles.py:\d+.*tl.store"):
        rotate[(4,)](x, x, aligned([0] * 2047), **ROTATION)


def test_mistakes_in_making_one():
    x = np.ones(8, "f4")
    lowered = jax.jit(plus).lower(x, x)
    for programs, options, error, words in [
        ([lowered], {"targets": []}, ValueError, "at least one target"),
        ([lowered], {"targets": ["arm"]}, ValueError, "unknown target `arm`.*x86-64-v3"),
        ([lowered], {"targets": "sm_90"}, TypeError, "list of names"),
        ([lowered], {"varying": ["BLOCK"]}, ValueError, "`BLOCK` cannot vary"),
        ([jax.jit(jnp.sin).lower(x)], {}, ValueError, "at least one call"),
        ([plus], {}, TypeError, "not from a function"),
    ]:
        with pytest.raises(error, match=words):
            tc.make_bundle(*programs, **{"targets": ["sm_90"]} | options)
    with pytest.raises(OSError, match="cannot read absent"):
        tc.load_bundle("absent.bundle")


def test_the_command_makes_the_same_bytes_each_time(tmp_path):
    signature = "-s", "*fp32[64],*fp32[64],*fp32[64],i32=64", "-g", "cdiv(n, BLOCK)"
    command = (
        built("tilecall"),
        "compile",
        ROOT / "tests/sample_kernels.py",
        "-k",
        "add",
        *signature,
    )
    flags = "--emit", "bundle", "--target", "sm_80,x86-64", "--varying", "n", "--no-fallback"
    run(*command, *flags, "-o", tmp_path / "add.bundle")
    assert run(*command, *flags).stdout == (tmp_path / "add.bundle").read_text()
    tc.load_bundle(tmp_path / "add.bundle")
    x, out = aligned(range(99)), aligned([0] * 99)
    add[cover](x, x, out, 99)
    assert_array_equal(out, 2 * x)
    for flags, words in [
        (["--emit", "bundle"], "at least one target"),
        (["--target", "x86-64"], "only --emit bundle takes"),
        (["--varying", "n"], "are for --emit bundle"),
    ]:
        assert words in run(*command, *flags, check=False).stderr


def run_golden(name, *arrays):
    """Runs a golden bundle's call, with neither its source nor today's front end."""
    tc.load_bundle(GOLDEN / name)
    (call,) = contents((GOLDEN / name).read_bytes())["calls"]
    description = json.loads(call["description"])
    custom_call = jax.ffi.ffi_call(
        "tilecall_tune" if len(description["candidates"]) > 1 else "tilecall",
        [
            jax.ShapeDtypeStruct(output["dims"], {"f32": "f4", "i32": "i4"}[result["dtype"]])
            for output, result in zip(call["outputs"], description["results"], strict=True)
        ],
        input_output_aliases={it["operand"]: it["result"] for it in description.get("aliases", [])},
    )
    with jax.default_device(jax.devices("cpu")[0]):
        results = custom_call(*arrays, description=call["description"], digest=call["digest"])
    return np.asarray(results[[output["name"] for output in call["outputs"]].index("out")])


@on("emulate-sm_90", "emulate-sm_120", CUDA)
def test_the_golden_bundle_for_gpus(backend):
    if backend == "cuda" and tc.get_compute_capability(0) not in (90, 120):
        pytest.skip("it has no code for this GPU")
    a, b = factors(100)
    _native.clear_caches()
    assert_array_equal(run_golden("matmul.bundle", a, b), a.astype("f4") @ b.astype("f4"))
    assert tc.cache_info().tunings == 0


@pytest.mark.parametrize("features", ["baseline", "host"])
def test_the_golden_bundle_for_cpus(features, monkeypatch, capfd):
    monkeypatch.setenv("TILECALL_CPU_FEATURES", features)
    x = np.random.default_rng(0).uniform(0, 1000, (3, 32)).astype("f4")
    expected = np.sort(np.floor(x[:, :16]) % 10)
    assert_array_equal(run_golden("digits.bundle", x), expected)
    assert f"largest: {expected[2, -1]}" in capfd.readouterr().out
    with pytest.raises(Exception, match=r"(?s)a digit is negative.*bundled_kernels.py"):
        run_golden("digits.bundle", -x)


@tc.jit
def centre_rows(x, out):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + at, tl.load(x + at) - tl.max(tl.load(x + at)))


@on("emulate-sm_90")
def test_a_bundled_cluster_is_launched_on_a_wider_grid(backend, load):
    x, out = aligned(range(768)), aligned([1] * 768)
    options = {"num_ctas": 2, "num_warps": 1}
    bundle = load(lambda x: tc.call(x, kernel=centre_rows, out_shape=x, grid=3, **options), x)
    assert '"blocks": 2' in json.dumps(bundle)
    centre_rows[3](x, out, **options)
    assert_array_equal(out, np.tile(np.arange(-255, 1), 3))
    with pytest.raises(RuntimeError, match="none has num_warps=1, num_stages=3, num_ctas=4"):
        centre_rows[3](x, out, num_ctas=4, num_warps=1)
