"""Reports of tuning, pins, files of winners, and comparisons of the candidates' outputs."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from back_ends import GPU_BACKENDS
from sample_kernels import TOO_MANY, blocks, cover, shuffle, triple_plus_one

import tilecall as tc
import tilecall.language as tl

GOLDEN = Path(__file__).parent / "golden/winners.json"
SLOW = 1_000_000


@tc.jit
def spin(n, out_ptr, STEPS: tl.constexpr, SALT: tl.constexpr = 0):
    """Says which configuration ran, and takes that long."""
    tl.static_assert(STEPS > 0, "no steps")
    state = n + SALT
    for _ in range(STEPS):
        state = state * state + 1
    tl.store(out_ptr, STEPS)
    tl.store(out_ptr + 1, state)


def tuned(*steps, **options):
    return tc.autotune([tc.Config({"STEPS": each}) for each in steps], ["n"], **options)(spin)


def eagerly(kernel, n, **meta):
    out = np.zeros(2, np.int32)
    kernel[1](n, out, **meta)
    return out[0]


def jitted(kernel, n):
    out = jax.ShapeDtypeStruct((2,), jnp.int32)
    return jax.jit(lambda: tc.call(n, kernel=kernel, grid=1, out_shape=out)[0])


def under_jax(kernel, n):
    with jax.default_device(jax.devices("cpu")[0]):
        return int(jitted(kernel, n)())


def is_capturable(function):
    return "tilecall_tune" not in function.lower().as_text()


@pytest.fixture(autouse=True)
def no_pins():
    yield
    tc.unpin_winners()


@pytest.mark.parametrize(("run", "n"), [(eagerly, 101), (under_jax, 102)])
def test_every_candidate_has_a_time_or_a_reason(run, n):
    def not_three(configs, named):
        return [config for config in configs if config.kwargs["STEPS"] != 3]

    hooks = {"early_config_prune": not_three, "perf_model": lambda STEPS: STEPS, "top_k": 3}
    assert run(tuned(SLOW, 2, 0, 3, SLOW + 1, prune_configs_by=hooks), n) == 2
    tuning = tc.tunings()[-1]
    assert tuning[:3] == ("spin", f"n={n}, out_ptr=*int32", "cpu")
    trials = {int(each.config.split(",")[0].removeprefix("STEPS=")): each for each in tuning.trials}
    assert tuning.winner == trials[2].config
    assert 0 < trials[2].seconds < trials[SLOW].seconds
    for steps, reason in (0, "no steps"), (3, "early_config_prune"), (SLOW + 1, "perf_model"):
        assert trials[steps].seconds is None and reason in trials[steps].rejection
    title, first, *others = str(tuning).splitlines()
    assert title == f"spin(n={n}, out_ptr=*int32) on cpu"
    assert first.startswith("*") and first.endswith(f"µs  {tuning.winner}")
    assert ["rejected" in line for line in others] == [False, True, True, True]


@pytest.mark.parametrize(("run", "n"), [(eagerly, 98), (under_jax, 99)])
def test_the_last_candidate_left_is_reported_without_a_trial(run, n):
    assert run(tuned(0, 2), n) == 2
    title, winner, loser = str(tc.tunings()[-1]).splitlines()
    assert title == f"spin(n={n}, out_ptr=*int32) on cpu"
    assert "not timed  STEPS=2," in winner
    assert "rejected  STEPS=0," in loser and "no steps" in loser


@pytest.mark.parametrize("backend", GPU_BACKENDS, indirect=True)
def test_a_misfit_is_reported_and_cannot_be_pinned(backend):
    x, configs = np.zeros(TOO_MANY, np.int32), [tc.Config({"N": n}) for n in (TOO_MANY, 32)]
    tc.autotune(configs, key=[])(shuffle)[1](x, x, x.copy())
    tuning = tc.tunings()[-1]
    assert "bytes of shared memory" in tuning.trials[0].rejection
    with pytest.raises(ValueError, match=r"did not run with `N=65536.*`, only:\n  N=32,"):
        tuning.pin(configs[0])


@pytest.mark.parametrize(("run", "n"), [(eagerly, 103), (under_jax, 104)])
def test_a_pin_holds_eagerly_and_under_jax_for_its_key_alone(run, n):
    kernel = tuned(SLOW, 2)
    assert run(kernel, n) == 2
    tc.tunings()[-1].pin(kernel.configs[0])
    timed = tc.cache_info().tunings
    assert [eagerly(kernel, n), under_jax(kernel, n), eagerly(tuned(5, SLOW), n)] == [SLOW] * 3
    assert tc.cache_info().tunings == timed
    assert run(kernel, n + 10) == 2
    tc.unpin_winners()
    assert [eagerly(kernel, n), under_jax(kernel, n)] == [2, 2]


def test_only_a_pin_makes_a_call_capturable(platform):
    function = jitted(tuned(SLOW, 2), 105)
    assert function() == 2
    assert not is_capturable(function) and not is_capturable(jitted(tuned(SLOW, 2), 105))
    tc.tunings()[-1].pin()
    assert is_capturable(function) and function() == 2
    tc.unpin_winners()
    assert not is_capturable(function)


def test_a_batched_call_is_reported_and_pinned_as_one_example(platform):
    kernel, x = tc.autotune(blocks(16, 64), ["n"])(triple_plus_one), jnp.arange(123).reshape(3, 41)

    def one(x):
        return tc.call(x, 41, kernel=kernel, grid=cover, out_shape=x, input_output_aliases={0: 0})

    function = jax.jit(lambda: jax.vmap(one)(x))
    assert (function() == 3 * x + 1).all() and not is_capturable(function)
    tuning = tc.tunings()[-1]
    assert tuning[:2] == ("triple_plus_one", "n=41, x_ptr=*int32")
    tuning.pin()
    assert (function() == 3 * x + 1).all() and is_capturable(function)


def test_a_pin_reaches_a_program_that_is_already_compiled(platform):
    kernel = tuned(SLOW, 2)
    compiled = jitted(kernel, 106).lower().compile()
    assert compiled() == 2
    tc.tunings()[-1].pin(kernel.configs[0])
    assert compiled() == SLOW


def test_saved_winners_are_readable_and_come_back(tmp_path):
    kernel, path = tuned(SLOW, 2), tmp_path / "winners.json"
    assert [eagerly(kernel, n) for n in (107, 108)] == [2, 2]
    tc.tunings()[-1].pin(kernel.configs[0])
    count = tc.save_winners(path)
    saved = json.loads(path.read_text())
    assert (saved["format"], len(saved["winners"])) == (1, count)
    for n, config in (107, kernel.configs[1]), (108, kernel.configs[0]):
        key = f"n={n}, out_ptr=*int32"
        entries = [entry for entry in saved["winners"] if entry["key"] == key]
        assert entries == [{"kernel": "spin", "key": key, "device": "cpu", "config": str(config)}]
    tc.unpin_winners()
    assert tc.load_winners(path) == count
    assert [eagerly(tuned(1, 2, SLOW), n) for n in (107, 108)] == [2, SLOW]
    assert list(tmp_path.iterdir()) == [path]


def test_specialisations_with_one_key_keep_their_own_winners(tmp_path):
    assert [eagerly(tuned(SLOW, 2), 109, SALT=salt) for salt in (1, 2)] == [2, 2]
    for tuning, steps in zip(tc.tunings()[-2:], (2, SLOW), strict=True):
        tuning.pin(tc.Config({"STEPS": steps}))
    tc.save_winners(tmp_path / "winners.json")
    tc.unpin_winners()
    tc.load_winners(tmp_path / "winners.json")
    assert [eagerly(tuned(SLOW, 2), 109, SALT=salt) for salt in (1, 2)] == [2, SLOW]


def test_a_saved_file_gives_the_winners_that_were_in_force(tmp_path):
    """A pin for any device overrules an earlier result. A pin that was ignored does not."""
    path = tmp_path / "winners.json"
    assert eagerly(tuned(SLOW, 2), 111) == 2
    config = str(tc.Config({"STEPS": SLOW}))
    pins = [
        {"kernel": "spin", "key": "n=111, out_ptr=*int32", "config": config},
        {"kernel": "spin", "key": "n=112, out_ptr=*int32", "config": "gone", "device": "cpu"},
    ]
    path.write_text(json.dumps({"format": 1, "winners": pins}))
    path.chmod(0o600)
    tc.load_winners(path)
    with pytest.warns(UserWarning, match="`gone` is pinned"):
        assert [eagerly(tuned(SLOW, 2), n) for n in (111, 112)] == [SLOW, 2]
    tc.save_winners(path)
    tc.unpin_winners()
    tc.load_winners(path)
    assert eagerly(tuned(SLOW, 2), 111) == SLOW
    with jax.default_device(jax.devices("cpu")[0]):
        assert is_capturable(jitted(tuned(SLOW, 2), 112))
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_empty_batch_does_not_choose_for_later_ones(platform):
    kernel = tuned(SLOW, 2)

    def one(x):
        options = {"input_output_aliases": {1: 0}, "has_side_effect": True}
        return tc.call(113, x, kernel=kernel, grid=1, out_shape=x, **options)[0]

    timed = tc.cache_info().tunings
    found = [jax.vmap(one)(jnp.zeros((size, 2), jnp.int32)).tolist() for size in (0, 3)]
    assert found == [[], [2, 2, 2]] and tc.cache_info().tunings == timed + 1


def test_the_first_format_loads(monkeypatch):
    kernel = tuned(SLOW, 2)
    assert tc.load_winners(GOLDEN) == 3
    assert [eagerly(kernel, 7), under_jax(kernel, 7), eagerly(kernel, 8)] == [SLOW] * 3
    tc.unpin_winners()
    assert tc.load_winners(GOLDEN, device="NVIDIA H100 80GB HBM3") == 2
    assert is_capturable(jitted(kernel, 7))
    assert [eagerly(tuned(1, 2, SLOW), n) for n in (7, 8)] == [2, SLOW]
    with pytest.raises(ValueError, match=r'none for "A100", only for .*H100.*"cpu"'):
        tc.load_winners(GOLDEN, device="A100")


def test_a_file_may_be_edited_by_hand(tmp_path):
    path, text = tmp_path / "edited.json", GOLDEN.read_text().replace("=", " = ").replace(", ", ",")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    tc.load_winners(path)
    assert eagerly(tuned(SLOW, 2), 7) == SLOW


def test_a_pin_of_a_configuration_that_is_gone_warns():
    tc.load_winners(GOLDEN)
    with pytest.warns(UserWarning, match="`STEPS=1000000, .* is pinned for kernel `spin` with n=7"):
        assert eagerly(tuned(SLOW + 1, 3), 7) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2, "more": 0', "has format 2, and this tilecall reads only"),
        ('"code"', '"cod"', "unknown field `cod`.* line 19"),
        ("  ]\n}", "", "EOF while parsing"),
    ],
)
def test_a_bad_file_is_refused_whole(tmp_path, old, new, message):
    path = tmp_path / "bad.json"
    path.write_text(GOLDEN.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"bad.json: .*{message}"):
        tc.load_winners(path)
    assert eagerly(tuned(SLOW, 2), 7) == 2


def test_a_missing_file_or_folder_is_named(tmp_path):
    for action in tc.load_winners, tc.save_winners:
        with pytest.raises(ValueError, match=r"absent/winners\.json: .*No such file"):
            action(tmp_path / "absent/winners.json")


@tc.jit
def row_sum(x_ptr, out_ptr, N: tl.constexpr, BLOCK: tl.constexpr):
    """Wrong unless BLOCK divides N."""
    total = tl.zeros([BLOCK], tl.float32)
    for step in range(N // BLOCK):
        total += tl.load(x_ptr + step * BLOCK + tl.arange(0, BLOCK))
    tl.store(out_ptr, tl.sum(total))


def test_outputs_are_compared_on_request(backend, monkeypatch):
    x, out = np.random.default_rng(0).random(96, np.float32), np.full(1, -1, np.float32)
    tc.autotune(blocks(32, 64), [])(row_sum)[1](x, out.copy(), N=96)
    monkeypatch.setenv("TILECALL_COMPARE_TOLERANCE", "1e-5")
    wanted = r"(?s)`row_sum` disagree .* `out_ptr` at offset 0:.*with BLOCK=32.*with BLOCK=64"
    with pytest.raises(tc.KernelError, match=wanted):
        tc.autotune(blocks(32, 64), [])(row_sum)[1](x, out, N=96)
    assert out[0] == -1
    tc.autotune(blocks(2, 32), [])(row_sum)[1](x, out, N=96)
    assert out[0] == pytest.approx(x.sum(), rel=1e-6)


def test_outputs_are_compared_under_jax(platform, monkeypatch):
    def call(kernel, x, grid, *args, **options):
        return jax.jit(lambda x: tc.call(x, *args, kernel=kernel, grid=grid, **options))(x)

    monkeypatch.setenv("TILECALL_COMPARE_TOLERANCE", "0")
    kernel, x = tc.autotune(blocks(16, 64), [])(triple_plus_one), jnp.arange(50)
    result = call(kernel, x, cover, 50, out_shape=x, input_output_aliases={0: 0})
    assert result.tolist() == list(range(1, 150, 3))
    kernel, x = tc.autotune(blocks(16, 32), [])(row_sum), jnp.ones(48)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"48\.0+ with BLOCK=16.*\n.*32\.0+ with"):
        call(kernel, x, 1, out_shape=x[0], N=48).block_until_ready()


def test_a_bad_tolerance_is_named(monkeypatch):
    monkeypatch.setenv("TILECALL_COMPARE_TOLERANCE", "1")
    with pytest.raises(ValueError, match="TILECALL_COMPARE_TOLERANCE is `1`; use a share below 1"):
        eagerly(tuned(1, 2), 110)
