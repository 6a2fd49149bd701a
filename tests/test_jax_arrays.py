"""`tilecall.call` on arrays as people pass them: the right result, or an error that names them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_array_equal
from odd_arrays import NUMPY_VIEWS, VIEWS, matrix, misaligned, packed_field, swapped
from sample_kernels import cover, plus, triple_plus_one

import tilecall as tc

pytestmark = pytest.mark.usefixtures("platform")


def update(x):
    meta = {"input_output_aliases": {0: 0}, "BLOCK": 64}
    return tc.call(x, x.size, kernel=triple_plus_one, out_shape=x, grid=cover, **meta)


def test_numpy_arrays_arrive_packed_and_are_never_written(run):
    for name, view in (NUMPY_VIEWS | {"odd": misaligned, "field": packed_field}).items():
        x = view(matrix())
        assert_array_equal(run(update, x), 3 * view(matrix()) + 1, name)
        assert_array_equal(x, view(matrix()), name)


def test_jax_views(run):
    for name, view in VIEWS.items():
        found = run(lambda x, view=view: update(view(x)), jnp.asarray(matrix()))
        assert_array_equal(found, 3 * view(matrix()) + 1, name)


def test_a_column_major_layout(run):
    x = jnp.asarray(matrix())
    columns = jax.device_put(x, Format(Layout((1, 0)), x.sharding))
    assert_array_equal(run(plus, x, columns), 2 * matrix())
    assert_array_equal(jax.jit(update, out_shardings=columns.format)(columns), 3 * matrix() + 1)


def test_a_double_that_outlives_enable_x64():
    with jax.enable_x64(True):
        wide = jnp.asarray(matrix(), jnp.float64)
    assert_array_equal(plus(matrix(), wide), 2 * matrix())


def deleted(x):
    x = jnp.array(x)
    x.delete()
    return x


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (swapped, TypeError, "its bytes are swapped"),
        (np.ma.array, TypeError, "a masked array"),
        (deleted, RuntimeError, "has been deleted"),
        (lambda x: jax.device_put(x, jax.devices("cpu")[1]), ValueError, "and `x_ptr` is on"),
        (lambda _: type("Other", (), {"__dlpack__": None})(), TypeError, "from_dlpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(spoil, error, message, platform):
    x = jax.device_put(matrix(), jax.devices(platform)[0])
    plus(x, x + 1)  # So that the next call may be recognised.
    with pytest.raises(error, match=f"argument `y_ptr`.*{message}"):
        plus(x, spoil(matrix()))
