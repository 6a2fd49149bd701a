"""Runs one function of PyTorch tensors in PyTorch, and through `from_torch` in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

import tilecall as tc

# The largest error of a result, as a share of its largest element.
TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def gradient(f):
    return jax.grad(lambda x, w: jnp.sum(f(x, w) ** 2), (0, 1))


def sharded(f):
    mesh = jax.make_mesh(
        (2,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2]
    )
    return jax.shard_map(f, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))


def to_jax(tensor):
    tensor = tensor.detach().cpu()
    name = str(tensor.dtype).removeprefix("torch.")
    wide = tensor.double() if tensor.is_floating_point() else tensor
    return jnp.asarray(wide.numpy().astype(jax.dtypes.canonicalize_dtype(jnp.dtype(name))))


def cotangent(shape):
    """Every dtype holds these exactly."""
    return np.random.default_rng(1).integers(1, 9, shape) - np.float32(4.5)


def in_torch(function, inputs, has_gradient):
    import torch

    leaves = [x.clone().requires_grad_(has_gradient and x.is_floating_point()) for x in inputs]
    # Operators overwrite their inputs, so they get copies.
    results = function(*(leaf.clone() for leaf in leaves))
    results = jax.tree.leaves(tuple(results) if isinstance(results, tuple) else results)
    found = [*map(to_jax, results)]
    if has_gradient:
        roots = [x for x in results if x.requires_grad]
        seeds = [torch.tensor(cotangent(x.shape)).to(x) for x in roots]
        wanted = [x for x in leaves if x.requires_grad]
        found += map(to_jax, torch.autograd.grad(roots, wanted, seeds, materialize_grads=True))
    return found


def in_jax(function, arrays, has_gradient):
    if not has_gradient:
        return jax.tree.leaves(function(*arrays))

    def seed(x):
        if jnp.issubdtype(x.dtype, jnp.floating):
            return jnp.asarray(cotangent(x.shape), x.dtype)
        return np.zeros(x.shape, jax.dtypes.float0)

    results, backward = jax.vjp(lambda *arrays: jax.tree.leaves(function(*arrays)), *arrays)
    return results + [x for x in backward([*map(seed, results)]) if x.dtype != jax.dtypes.float0]


def assert_close(found, wanted, precision="float32"):
    found, wanted = jax.tree.leaves(found), jax.tree.leaves(wanted)
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in wanted]
    for at, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        is_float = jnp.issubdtype(theirs.dtype, jnp.floating)
        ours, theirs = (np.asarray(x).astype(np.float64) for x in (ours, theirs))
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        room = TOLERANCES[precision] * largest * is_float
        np.testing.assert_allclose(ours, theirs, 0, room, err_msg=f"array {at}")


def torch_device(platform):
    import torch

    return platform if torch.cuda.is_available() else "cpu"


def compare(function, *inputs, has_gradient=True, precision="float32", device="cpu", **options):
    """The results and the gradients agree. PyTorch runs on `device`, and JAX on its default one."""
    wanted = in_torch(function, [x.to(torch_device(device)) for x in inputs], has_gradient)
    ours = tc.from_torch(function, **options)
    found = jax.jit(lambda *arrays: in_jax(ours, arrays, has_gradient))(*map(to_jax, inputs))
    assert_close(found, wanted, precision)
