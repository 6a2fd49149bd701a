"""What a library's host code may do under `tc.from_torch`, and what is refused."""

import copy
import dataclasses
import functools
import math
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from axpy_host import axpy, launch, seeded  # noqa: F401
from both_ways import assert_close, compare, in_jax, in_torch, to_jax
from numpy.testing import assert_array_equal

import tilecall as tc
import tilecall.language as tl

pytestmark = pytest.mark.torch


def test_a_dataclass_is_returned_as_one(torch):
    @dataclasses.dataclass(frozen=True)
    class Result:
        loss: object
        more: object = None

    ours = tc.from_torch(lambda x: Result(x.square().sum(), Result("text")))
    assert ours(jnp.ones(2)).more == Result("text")
    assert_array_equal(jax.grad(lambda x: ours(x).loss)(jnp.ones(2)), [2, 2])


@pytest.mark.parametrize("size", [8, 1 << 19])
def test_a_table_or_a_workspace_that_the_library_keeps(torch, size):
    """Only the first run fills the table, though the gradient and each shape need another."""

    def library():
        @functools.cache
        def kept():
            steps, table = torch.arange(size) / 8, torch.empty(size)
            launch(steps, steps.sqrt(), table[:8])
            return table, torch.empty(size)

        def host(x):
            table, workspace = (each[: len(x)] for each in kept())
            return x * launch(x.detach(), table, workspace)

        return host

    shared = library()
    for x in (torch.randn(8), torch.randn(5)):
        ours = functools.partial(in_jax, tc.from_torch(shared), has_gradient=True)
        assert_close(jax.jit(ours)([to_jax(x)]), in_torch(library(), [x], True))


@pytest.mark.parametrize("new", ["empty", "zeros"])
def test_pytorch_cannot_read_a_table_that_only_jax_filled(torch, new):
    @functools.cache
    def kept():
        steps, table = torch.arange(8.0), getattr(torch, new)(16)
        launch(steps, steps, table[:8])
        return table[:8], steps

    def host(x):
        return x * kept()[0]

    in_jax_first = jax.jit(tc.from_torch(host))(jnp.ones(8))
    for use in (host, lambda x: launch(x, kept()[0], x)):
        with pytest.raises(RuntimeError, match="clear the cache that kept it"):
            use(torch.ones(8))
    assert kept()[1].tolist() == [*range(8)]
    kept.cache_clear()
    assert_array_equal(host(torch.ones(8)), in_jax_first)


def test_a_result_that_the_library_keeps_is_refused(torch):
    kept = {}

    def host(x):
        if not kept:
            kept["y"] = launch(x.detach(), x.detach(), torch.empty(8))
        return x * kept["y"]

    with pytest.raises(NotImplementedError, match=r"return x \* kept.*an earlier call's arguments"):
        jax.grad(lambda x: tc.from_torch(host)(x).sum())(jnp.ones(8))


def test_what_the_caller_and_the_library_hold_never_changes(torch):
    kept, given = torch.ones(3), np.array([1, 2])

    def host(x, given):
        kept.add_(1), given.mul_(2)
        return launch(x, kept, kept)[: int(given[0])]

    ours = tc.from_torch(host)
    for _ in range(2):
        with pytest.raises(NotImplementedError):
            jax.jit(ours)(jnp.ones(3), given)
        assert_array_equal(ours(jnp.ones(3), given), [4, 4])
    assert (kept.tolist(), given.tolist()) == ([1, 1, 1], [1, 2])


@pytest.mark.parametrize("front", ["tilecall", "triton"])
def test_tuning_is_left_to_the_program(torch, compat, front, platform):
    library = tc if front == "tilecall" else compat
    zero = {"pre_hook": lambda named: named["y"].zero_()}
    configs = [library.Config({"BLOCK": size}, **zero) for size in (2, 4)]
    step = library.heuristics({"STEP": lambda named: named["x"].stride(0)})
    kernel = step(library.autotune(configs, key=["n"])(library.jit(axpy.fn)))

    def host(x):
        # Each launch must have the grid that its own turn of the loop gave.
        return [launch(x[::2], x + 1, x.new_empty(n), kernel=kernel) for n in (5, 2)]

    compare(host, torch.randn(10), has_gradient=False, device=platform)
    assert jax.jit(tc.from_torch(host)).lower(jnp.ones(10)).as_text().count("@tilecall_tune") == 2


@pytest.mark.parametrize("front", ["tilecall", "triton"])
def test_host_code_that_reads_the_best_configuration(torch, compat, front, platform):
    library = tc if front == "tilecall" else compat
    pairs = [(4096, 2), (4096, 4), (1, 4)]
    configs = [library.Config({"BLOCK": size}, num_warps=warps) for size, warps in pairs]

    @library.autotune(configs, key=[])
    @library.jit
    def partial_sums(x, sums, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at)))

    def host(x):
        sums = torch.full_like(x, torch.nan)
        partial_sums[lambda meta: (len(x) // meta["BLOCK"],)](x, sums)
        return sums[: len(x) // partial_sums.best_config.kwargs["BLOCK"]].sum()

    def told_by_the_grid(x):
        sums, count = torch.full_like(x, torch.nan), None

        def grid(meta):
            nonlocal count
            count = len(x) // meta["BLOCK"]
            return (count,)

        partial_sums[grid](x, sums)
        return sums[:count].sum()

    for function in (host, told_by_the_grid):
        ours, x = jax.jit(tc.from_torch(function)), jnp.ones(1 << 14)
        assert ours(x) == len(x)
        assert "@tilecall_tune" in ours.lower(x).as_text()


def test_host_code_cannot_time_anything(torch, compat):
    with pytest.raises(NotImplementedError, match="nothing to time"):
        tc.from_torch(lambda x: x * compat.testing.do_bench(x.sin))(jnp.ones(2))


def test_a_tuning_key_that_is_traced(torch, compat):
    configs = [compat.Config({"BLOCK": size}) for size in (2, 4)]
    kernel = compat.autotune(configs, key=["a"])(compat.jit(axpy.fn))

    def host(x):
        return launch(x, x, torch.empty_like(x), x.argmax().item(), kernel)

    compare(host, torch.randn(8), has_gradient=False)


def test_what_numpy_writes_to_a_tensor_is_seen(torch):
    def host(x):
        staged, array = torch.empty(3), np.ones(3, np.float32)
        staged.numpy()[:], shared = 5, torch.from_numpy(array)
        before = x * staged + shared
        array += 1
        return copy.deepcopy(before), x + shared

    compare(host, torch.randn(3), has_gradient=False)


def test_a_tensor_that_is_moved_to_the_gpu_leaves_numpys_memory(torch):
    def host(x):
        array = np.ones(3, np.float32)
        shared = torch.from_numpy(array)
        moved = [shared.cuda(), shared.to(x.device), torch.as_tensor(array, device="cuda")]
        array += 1
        return sum(each.add_(x) for each in moved) + array.sum().item()

    assert_array_equal(tc.from_torch(host, compute_capability=90)(jnp.arange(3.0)), [9, 12, 15])


def test_compiled_kernels_descriptors_and_custom_operators(torch, compat, platform):
    @compat.jit
    def negate(described):
        described.store([0], -described.load([0]))

    @torch.library.custom_op(f"tilecall_tests::{platform}", mutates_args=())
    def custom(x: torch.Tensor) -> torch.Tensor:
        compiled = compat.jit(axpy.fn).warmup(x, x, x, 1.0, 8, grid=(1,))
        out = torch.empty_like(x)
        compiled[1, 1, 1](x, x, out, 5.0, 8, 1, 8)
        negate[(1,)](tc.TensorDescriptor.from_tensor(out[4:], [4]))
        return out

    def host(x):
        wrapped = torch.library.wrap_triton(compat.jit(axpy.fn))
        return launch(custom(x), x, torch.empty_like(x), kernel=wrapped, BLOCK=8)

    compare(host, torch.randn(8), has_gradient=False, device=platform)


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize("capability", [None, 90])
def test_a_launch_returns_a_kernel_to_launch_again(torch, compat, is_tuned, capability):
    configs = [compat.Config({"BLOCK": size}) for size in (8, 16)]
    kernel, kept = compat.jit(axpy.fn), []
    kernel = compat.autotune(configs, key=[])(kernel) if is_tuned else kernel

    def host(x):
        out = torch.empty_like(x)
        kept.append(kernel[(1,)](x, x, out, 2.0, 4, **({} if is_tuned else {"BLOCK": 8})))
        kept[0][1, 1, 1](out, x, out, 5.0, 4, 1, 8)
        return out

    assert_array_equal(tc.from_torch(host, compute_capability=capability)(jnp.ones(4)), [16] * 4)
    x = torch.ones(4)
    kept[0][1, 1, 1](x, x, x, 3.0, 4, 1, 8)
    assert x.tolist() == [4] * 4


def test_a_descriptor_that_rounds(torch, compat, platform):
    @compat.jit
    def rewrite(described):
        described.store([0], described.load([0]))

    def host(x):
        rewrite[(1,)](tc.TensorDescriptor.from_tensor(out := x.clone(), [8], "zero", True))
        return out

    assert (tc.from_torch(host)(np.full(8, 1 + 3 * 2**-12, np.float32)) == 1 + 2**-10).all()


def test_objects_that_stand_for_pointers(torch, compat, platform):
    class Wrapped:
        def __init__(self, tensor):
            self.dtype, self.data_ptr, self.base = tensor.dtype, tensor.data_ptr, tensor

    def host(x):
        out, bits = torch.zeros_like(x), torch.zeros_like(x)
        moved = types.SimpleNamespace(dtype=x.dtype, data_ptr=lambda: out[1:].data_ptr() + 20)
        axpy[(1,)](x, x, moved, 7.0, 2)
        axpy[(1,)](Wrapped(x[2:]), x, Wrapped(out[1:]), 3.0, 4)
        axpy[(1,)](*(compat.reinterpret(it, tl.int32) for it in (x, x, bits)), 0, 8)
        return out, bits

    compare(host, torch.randn(8), has_gradient=False, device=platform)


def test_host_code_is_told_of_the_gpu_that_it_is_traced_for(torch, compat):
    def host(x):
        assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
        assert x.data_ptr() % 16 == 0 and x[1:].data_ptr() % 16 == 4 and x.data_ptr() != 0
        assert compat.runtime.driver.active.get_current_target().arch == 86
        assert torch.accelerator.current_accelerator().type == "cuda"
        properties, side = torch.cuda.get_device_properties(x.device), torch.cuda.Stream()
        side.wait_event(torch.cuda.default_stream().record_event(torch.cuda.Event()))
        with torch.cuda.device(x.device), torch.cuda.stream(side), torch.cuda.nvtx.range("sum"):
            facts = [*torch.cuda.get_device_capability(), properties.multi_processor_count > 1]
            return x + torch.tensor(facts, device="cuda").to(x.device) + torch.ones(3).cuda()

    before = [dict(vars(it)) for it in (torch.cuda, torch.cuda.Stream, torch.Tensor, torch._C)]
    assert_array_equal(tc.from_torch(host, compute_capability=86)(jnp.zeros(3)), [9, 7, 2])
    for had, it in zip(
        before, (torch.cuda, torch.cuda.Stream, torch.Tensor, torch._C), strict=True
    ):
        assert [name for name, value in vars(it).items() if value is not had.get(name)] == []


def scaled_class(torch):
    class Scaled(torch.Tensor):
        """Holds its elements in another form, as a quantised tensor does."""

        def __new__(cls, parts, scale):
            layout = parts.shape, None, None, None, parts.dtype, parts.layout
            self = torch.Tensor._make_wrapper_subclass(cls, *layout, parts.device)
            self.parts, self.scale = parts, scale
            return self

        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, op, types, args, kwargs):
            def plain(it):
                return launch(it.parts, it.parts * 0, torch.empty_like(it.parts), it.scale.item())

            return op(*[plain(it) if type(it) is cls else it for it in args], **kwargs)

    return Scaled


@pytest.mark.parametrize("capability", [None, 90])
def test_a_subclass_that_answers_operators_itself(torch, capability):
    scaled = scaled_class(torch)
    weight = scaled(torch.tensor([1.0, 2]), torch.tensor(10.0))

    def host(x):
        return x * scaled(x.detach(), x.detach().sum()) + weight

    ours = tc.from_torch(host, compute_capability=capability)
    found, backward = jax.vjp(ours, jnp.array([2.0, 3]))
    assert (found.tolist(), backward(jnp.ones(2))[0].tolist()) == ([30, 65], [10, 15])


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_backward_pass_that_calls_backward(torch):
    """As a reentrant checkpoint does, which reaches `w` and the module's weight by closure."""
    from torch.utils.checkpoint import checkpoint

    own = torch.nn.Parameter(torch.tensor(3.0))

    def host(x, w):
        class Recomputed(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * w)

            @staticmethod
            def backward(ctx, dy):
                with torch.enable_grad():
                    ((again := x.detach().requires_grad_()) * w).backward(dy)
                return again.grad

        return Recomputed.apply(x) + checkpoint(lambda x: own * x * w, x, use_reentrant=True) + w

    assert jax.grad(tc.from_torch(host), (0, 1))(2.0, 5.0) == (20, 9)
    assert own.grad is None


def test_a_checkpoint_recomputes_on_the_same_gpu(torch):
    from torch.utils.checkpoint import checkpoint

    def host(x):
        return checkpoint(lambda x: x * doubled(torch)(x * x), x, use_reentrant=False)

    assert jax.grad(tc.from_torch(host, compute_capability=90))(3.0) == 54


def test_a_module_that_is_made_on_the_meta_device(torch):
    def host(x, w):
        with torch.device("meta"):
            layer = torch.nn.Linear(3, 2, bias=False)
        assert layer.weight.device.type == "meta" and torch.empty_like(x, device="meta").is_meta
        assert isinstance(torch.nn.Parameter(w), torch.nn.Parameter)
        return torch.func.functional_call(layer, {"weight": w}, x)

    compare(host, torch.randn(3), torch.randn(2, 3))


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_draw_that_the_program_would_repeat_is_refused(torch, draw):
    with pytest.raises(NotImplementedError, match="repeat that draw"):
        tc.from_torch(lambda x: launch(x, x, torch.empty_like(x), draw()))(jnp.ones(2))
    assert tc.from_torch(lambda x: (draw(), x + 1)[1])(jnp.ones(1)) == 2


def swallowing(torch, x):
    try:
        return x * complex(x[0]).real
    except Exception:
        return x


def doubled(torch, before=lambda x: x):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * before(x))
        backward = staticmethod(lambda ctx, dy: 2 * dy)

    return Doubled.apply


def looping(torch, x):
    while x.sum() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("host", "message"),
    [
        (lambda torch, x: x[: x.argmax().item()], "as a size.*constants"),
        (lambda torch, x: x[x > 0].t(), "by a mask"),
        (lambda torch, x: x[x > 0].cumsum(0).sum(), "by a mask"),
        (lambda torch, x: (x[x > 0] + x).sum(), "by a mask"),
        (lambda torch, x: x.new_ones(len(x[x > 0])), "as a size"),
        (lambda torch, x: x * {"0": 1}.get(str(x.argmax().item()), 2), "text that is not printed"),
        (lambda torch, x: x * len(f"at {x[0]}"), "text that is not printed"),
        (lambda torch, x: x * math.sqrt(x[0].item()), "a function of C"),
        (lambda torch, x: torch.from_numpy(np.ones(8, "f")).add_(x), "with an array of NumPy"),
        (lambda torch, x: doubled(torch)(x[x > 0]).sum(), "by a mask"),
        (lambda torch, x: doubled(torch, lambda x: x[x > 0])(x).sum(), "by a mask"),
        (lambda torch, x: torch.cond(x[0] > 0, torch.sin, torch.cos, [x]), "`cond` has no"),
        (lambda torch, x: x.unique(), "shape of the result of `aten._unique"),
        (lambda torch, x: x.detach().numpy(), "reading a tensor"),
        (lambda torch, x: torch.zeros(8).add_(x).detach().numpy(), "reading a tensor"),
        (lambda torch, x: x + torch.rand(8), "jax.random"),
        (lambda torch, x: torch.tensor([x.data_ptr()]), "no address"),
        (lambda torch, x: torch.linalg.eigvalsh(x[:4].view(2, 2)), "no translation to JAX"),
        (lambda torch, x: axpy[(1,)](x, x, x, 1, 8, STEP=x[0].item()), "constant `STEP`"),
        (lambda torch, x: axpy[(1,)](x, x, x * 0, 1, 8) or x, "outside any.*stop_gradient"),
        (lambda torch, x: x.tensor_split(torch.zeros(1).long().add_(x.argmax())), "a split"),
        (lambda torch, x: x * {0: 1}.get(x.argmax().item(), 2), "in a dictionary"),
        (lambda torch, x: setattr(torch.ones(8), "data", x), "use `copy_`"),
        (lambda torch, x: x * ((x[0].item() > 0) is True), "`is` cannot"),
        (lambda torch, x: x if (flag := x[0].item() > 0) and flag is not False else -x, "`is` can"),
        (lambda torch, x: torch.empty(0).set_(x), "use `copy_`"),
        (lambda torch, x: torch.eye(8).to_sparse() @ x, "sparse_coo has no equal"),
        (
            lambda torch, x: axpy[(1,)](scaled_class(torch)(x, x), x, x, 1, 8),
            "no elements of its own",
        ),
        (lambda torch, x: axpy[(1,)](np.ones(8, "f"), x, x, 1, 8), "array of JAX or NumPy"),
        (swallowing, "a Python number"),
        (looping, "a loop"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line(torch, compat, host, message):
    """`torch.cond` imports Inductor, which later tests need to have found `triton`."""
    ours = tc.from_torch(lambda x: host(torch, x))
    with pytest.raises(
        NotImplementedError, match=rf"test_from_torch_host_code.py:\d+ \(`.*{message}"
    ):
        jax.jit(jax.grad(lambda x: ours(x).sum()))(jnp.ones(8))
