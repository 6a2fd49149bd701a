"""The benchmarks' kernels compile to the kind of code that their speed depends on."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
from ptxas import find_ptxas
from sources import load_kernels
from workloads import Array, groups

import tilecall as tc
import tilecall.language as tl

WORKLOADS = {name: workload for group in groups().values() for name, workload in group.items()}
TARGETS = ["sm_80", "sm_90"]
ALIGNED = (
    "add swiglu softmax_4096 layer_norm cross_entropy_128256 transpose cumsum gather sort "
    "layer_norm_backward"
).split()
MATRIX = [name for name in WORKLOADS if re.search("matmul|attention|decode", name)]
# Sixteen rows are too few for wgmma, which takes 64.
NARROW = ["matmul_decode", "matmul_int4", "paged_decode"]
# These products are transposed, so that the weights become the rows.
TRANSPOSED = ["matmul_decode", "matmul_int4"]
# Labels, losses and a row's statistics: the source reads or writes these many lone numbers.
SCALAR_ACCESSES = {"cross_entropy_128256": 3, "layer_norm_backward": 2}

DOT = r"\b(?:wgmma\.mma_async|mma\.sync)"
COPY = r"\bcp\.async\.(c[ag]|bulk)\.(?:tensor\.\dd\.)?shared"
SHARED_STORE = r"\b(?:st\.shared|stmatrix)"


def compile_ptx(name, target, choice=0):
    workload = WORKLOADS[name]
    config = workload.configs[choice]
    args = {
        key: np.empty(16, getattr(ml_dtypes, arg.dtype, arg.dtype))
        if isinstance(arg, Array)
        else arg
        for key, arg in workload.args.items()
    }
    kernel = load_kernels("tilecall")[workload.kernel]
    return kernel.warmup(**args, **config, grid=workload.grid(config), target=target).asm["ptx"]


def assembler_logs(ptx, folder):
    path, gpu = folder / "kernel.ptx", re.search(r"(?m)^\.target\s+(\w+)", ptx)[1]
    command = [find_ptxas(), "-v", f"--gpu-name={gpu}", "-o", folder / "kernel.cubin", path]
    # The driver's linker assembles relocatable code, mostly without knowing the block's size.
    # It never gets code with `setmaxnreg`.
    linked = ptx if ".minnctapersm" in ptx else re.sub(r"\.reqntid.*", "", ptx)
    for text, flags in [(ptx, [])] + [(linked, ["-c"])] * ("setmaxnreg" not in ptx):
        path.write_text(text)
        yield subprocess.run(command + flags, capture_output=True, text=True, check=True).stderr


def narrow_accesses(ptx):
    """The instructions that move fewer than 16 bytes to or from global memory."""
    accesses = re.findall(r"\b((?:ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+))\s", ptx)
    assert len(accesses) == len(re.findall(r"\b(?:ld|st)\.global", ptx)) > 0
    return [text for text, count, bits in accesses if int(count or 1) * int(bits) < 128]


def code_in_loops(ptx):
    """For each innermost loop, the text of its basic blocks, which need not be neighbours."""
    # A block starts at a label, and after a branch.
    blocks = re.sub(r"(?m)(?=^\$\w+:)|(\bbra\b.*\n)", r"\1\f", ptx).split("\f")
    labels = {found[1]: i for i, b in enumerate(blocks) if (found := re.match(r"(\$\w+):", b))}

    def successors(i):
        jumps = [labels[label] for label in re.findall(r"\bbra\S*\s+(\$\w+)", blocks[i])]
        leaves = re.search(r"(?m)^\s*(bra|ret)\b", blocks[i]) or i + 1 == len(blocks)
        return jumps if leaves else [*jumps, i + 1]

    def reachable(start, among):
        seen, waiting = set(), successors(start)
        while waiting:
            if (i := waiting.pop()) in among and i not in seen:
                seen.add(i)
                waiting += successors(i)
        return seen

    live = reachable(0, range(len(blocks))) | {0}

    def innermost(among):
        reach = {i: reachable(i, among) for i in among}
        for loop in {frozenset(j for j in reach[i] if i in reach[j]) for i in among} - {
            frozenset()
        }:
            entries = {j for i in live - loop for j in successors(i)}
            yield from list(innermost(loop - entries)) or [sorted(loop)]

    loops = sorted(innermost(live))
    return ["\n".join(blocks[i] for i in loop) for loop in loops]


def copies_for(loop, ptx):
    """The kinds of copy that fill a loop's ring: its own, or else those of a producer's loops."""
    fillers = [loop] if re.search(COPY, loop) or "try_wait" not in loop else code_in_loops(ptx)
    return set(re.findall(COPY, "".join(fillers)))


def loops_with_dots(ptx):
    loops = [loop for loop in code_in_loops(ptx) if re.search(DOT, loop)]
    assert loops
    return loops


@pytest.mark.parametrize(
    ("name", "target", "choice"),
    [(name, "sm_90", i) for name, work in WORKLOADS.items() for i in range(len(work.configs))]
    # Only a cluster has registers enough for the long rows.
    + [(name, "sm_80", 0) for name in WORKLOADS if name not in groups()["long"]],
)
def test_nothing_spills_and_no_wgmma_is_serialized(name, target, choice, tmp_path, monkeypatch):
    monkeypatch.delenv("TILECALL_DUMP_DIR")  # It is assembled here, so the fixture need not.
    for log in assembler_logs(compile_ptx(name, target, choice), tmp_path):
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log
        assert "serialized" not in log, log


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ALIGNED)
def test_aligned_rows_move_16_bytes_at_a_time(name, target):
    narrow = narrow_accesses(compile_ptx(name, target))
    assert len(narrow) == SCALAR_ACCESSES.get(name, 0), narrow


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MATRIX)
def test_dots_run_on_tensor_cores_behind_asynchronous_copies(name, target):
    has_rows = name in TRANSPOSED or name not in NARROW
    expected = "wgmma.mma_async" if target == "sm_90" and has_rows else "mma.sync"
    for loop in loops_with_dots(ptx := compile_ptx(name, target)):
        assert set(re.findall(DOT, loop)) == {expected}
        assert copies_for(loop, ptx)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in MATRIX if "matmul" in name])
def test_a_matmul_waits_for_no_load_of_its_own(name, target):
    (loop,) = loops_with_dots(compile_ptx(name, target))
    assert "ld.global" not in loop
    assert not re.findall(r"\bdiv\.[su]", loop)


@pytest.mark.parametrize("name", [name for name in MATRIX if name not in NARROW])
def test_blocks_are_fetched_by_the_copy_engine(name):
    for loop in loops_with_dots(ptx := compile_ptx(name, "sm_90")):
        # Rows that wrap round are no block, and small tiles gain nothing in a loop with a barrier.
        is_block = name not in ("matmul_wrapped", "linear_attention")
        assert ("bulk" in copies_for(loop, ptx)) == is_block


def test_whole_tiles_of_an_odd_row_are_loaded_without_masks():
    (loop,) = code_in_loops(compile_ptx("cross_entropy_50257", "sm_90", 1))
    guards = re.findall(r"(@%p\d+)?\s*ld\.global", loop)
    assert sorted(map(bool, guards)) == [False] * 16 + [True] * 16


@pytest.mark.parametrize("name", ["cross_entropy_50257", "cross_entropy_128256"])
def test_a_loop_prefetches_odd_rows_always_and_aligned_ones_in_small_grids(name):
    ptx = compile_ptx(name, "sm_90")
    (loop,) = code_in_loops(ptx)
    assert "prefetch.global.L2" in loop
    assert ("%nctaid" in ptx) == (name in ALIGNED)


def test_weights_are_dequantised_without_slow_conversions():
    (loop,) = loops_with_dots(compile_ptx("matmul_int4", "sm_90"))
    assert not re.findall(r"\bcvt\.r[nz]\.b?f\d+\.[su]\d+", loop)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in MATRIX if name.startswith("attention")])
def test_attention_keeps_its_weights_in_registers(name, target):
    for loop in loops_with_dots(compile_ptx(name, target)):
        assert "ex2" in loop
        assert not re.findall(SHARED_STORE, loop)


def test_the_checks_see_slow_code():
    # Rows of odd width are not aligned, and a state that a dot reads must pass through memory.
    assert narrow_accesses(compile_ptx("softmax_1001", "sm_90"))
    (loop,) = loops_with_dots(compile_ptx("linear_attention", "sm_90"))
    assert re.search(SHARED_STORE, loop)


@pytest.mark.parametrize(("block", "way"), [(32, "shfl.sync"), (1024, "ld.shared")])
def test_a_tile_is_indexed_on_chip(block, way):
    arrays = [np.empty(16, np.int32) for _ in range(4)]
    kernel = load_kernels("tilecall")["permute_on_chip"]
    ptx = kernel.warmup(*arrays, 64, block, grid=(1,), target="sm_90").asm["ptx"]
    (loop,) = code_in_loops(ptx)
    assert way in loop
    assert ".global" not in loop
    assert ".local" not in ptx


@tc.jit
def add_if_asked(a_ptr, b_ptr, start_ptr, out_ptr, depth, adds):
    rows, columns, ks = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 64)
    total = tl.zeros((128, 128), tl.float32)
    if adds > 2:
        total = tl.load(start_ptr + rows * 128 + columns)
    for k in range(0, depth, 64):
        a = tl.load(a_ptr + rows * depth + k + ks[None, :])
        total = tl.dot(a, tl.load(b_ptr + (k + ks[:, None]) * 128 + columns), total)
    tl.store(out_ptr + rows * 128 + columns, total)


def test_a_sum_that_starts_from_a_branch_is_not_serialized(tmp_path):
    arrays = [np.zeros((128, 128), dtype) for dtype in ("float16",) * 2 + ("float32",) * 2]
    code = add_if_asked.warmup(*arrays, 128, 3, grid=1, num_warps=8, target="sm_90")
    assert "serialized" not in "".join(assembler_logs(code.asm["ptx"], tmp_path))
