"""Programs with dots that are split into parts, because they ask to be or are too large."""

import numpy as np
from support import F16, F32, I32, assert_close, assert_same, cases, placed, small_values, unwritten

import tilecall as tc
import tilecall.language as tl


def compiled(kernel, *args, target="sm_90", **options):
    return kernel.warmup(*args, grid=1, target=target, **options)


def operands(*shapes):
    return [placed(small_values(shape, F16, seed)) for seed, shape in enumerate(shapes)]


@tc.jit
def matmul(a_ptr, b_ptr, out_ptr, grid_ptr, m, n, k, BM: tl.constexpr, BN: tl.constexpr):
    program, batch, across = tl.program_id(0), tl.program_id(1), tl.cdiv(n, BN)
    rows = program // across * BM + tl.arange(0, BM)
    columns = program % across * BN + tl.arange(0, BN)
    depth = tl.arange(0, 16)
    a_ptrs = a_ptr + (batch * m + rows[:, None]) * k + depth
    b_ptrs = b_ptr + (batch * k + depth[:, None]) * n + columns
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(k // 16):
        acc += tl.dot(tl.load(a_ptrs, rows[:, None] < m), tl.load(b_ptrs, columns < n))
        a_ptrs += 16
        b_ptrs += 16 * n
    at = (batch * m + rows[:, None]) * n + columns
    tl.store(out_ptr + at, acc, (rows[:, None] < m) & (columns < n))
    tl.atomic_add(grid_ptr + program, tl.num_programs(0), sem="relaxed")


@cases(
    ["block", "asked", "blocks"],
    [((128, 16), 2, 2), ((16, 128), 2, 2), ((128, 128), 4, 4), ((128, 32), 8, 2)],
)
def test_each_part_makes_its_share_of_a_product(block, asked, blocks):
    m, n = block[0] + 8, block[1] - 8
    a, b = operands((2, m, 32), (2, 32, n))
    out, grid = placed(unwritten((2, m, n), F32)), placed(np.zeros(3, I32))
    args = a, b, out, grid, m, n, 32, *block
    matmul[2, 2](*args, num_ctas=asked)
    assert_same(out, a.astype(F32) @ b.astype(F32))
    assert_same(grid, [4, 4, 0])
    assert compiled(matmul, *args, num_ctas=asked).blocks == blocks


@cases(["target", "options", "blocks"], [("sm_80", {}, 2), ("sm_90", {"maxnreg": 255}, 1)])
def test_a_tile_that_fills_the_registers_is_split_unasked(target, options, blocks):
    args = *operands(16, 16), placed(np.zeros(16, F32)), placed(np.zeros(1, I32)), 256, 256, 16
    code = compiled(matmul, *args, 256, 256, target=target, num_warps=16, **options)
    assert code.blocks == blocks


@tc.jit
def described_matmul(a_ptr, b_ptr, out_ptr, m, k):
    a = tl.make_tensor_descriptor(a_ptr, [m, k], [k, 1], [128, 32])
    b = tl.make_tensor_descriptor(b_ptr, [32, k], [k, 1], [32, 32])
    out = tl.make_tensor_descriptor(out_ptr, [m, 32], [32, 1], [128, 32])
    acc = tl.zeros((128, 32), tl.float32)
    for step in range(0, k, 32):
        acc = tl.dot(a.load([tl.program_id(0) * 128, step]), b.load([0, step]).T, acc)
    out.store([tl.program_id(0) * 128, 0], acc)


def test_parts_load_and_store_through_descriptors():
    a, b = operands((200, 80), (32, 80))
    args = a, b, placed(unwritten((200, 32), F32)), 200, 80
    described_matmul[2](*args, num_ctas=2)
    assert_same(args[2], a.astype(F32) @ b.astype(F32).T)
    whole, parts = [compiled(described_matmul, *args, num_ctas=blocks) for blocks in (1, 2)]
    assert parts.blocks == 2
    assert parts.remarks == whole.remarks


@tc.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, peak_ptr):
    rows, head = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 16)
    q = tl.load(q_ptr + rows[:, None] * 16 + head)
    peak, total = tl.full((128,), -float("inf"), tl.float32), tl.zeros((128,), tl.float32)
    acc = tl.zeros((128, 16), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * 128, 128):
        keys = start + tl.arange(0, 128)
        scores = tl.dot(q, tl.load(k_ptr + keys[:, None] * 16 + head).T) / 16
        scores = tl.where(rows[:, None] >= keys, scores, -float("inf"))
        highest = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - highest[:, None]), tl.exp(peak - highest)
        v = tl.load(v_ptr + keys[:, None] * 16 + head)
        acc = tl.dot(weights.to(tl.float16), v, acc * decay[:, None])
        peak, total = highest, total * decay + tl.sum(weights, 1)
    tl.store(out_ptr + rows[:, None] * 16 + head, acc / total[:, None])
    tl.store(peak_ptr + rows, peak)


def test_attention_is_split_by_its_queries():
    q, k, v = operands(*[(256, 16)] * 3)
    args = q, k, v, placed(unwritten((256, 16), F32)), placed(unwritten(256, F32))
    attention[2](*args, num_ctas=2)
    scores = np.where(np.tri(256), q.astype(float) @ k.astype(float).T / 16, -np.inf)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    assert_close(args[3], weights @ v / weights.sum(1, keepdims=True), 0, 4 * 2.0**-10)
    assert_same(args[4], scores.max(1))
    assert compiled(attention, *args, num_ctas=2).blocks == 2


@tc.jit
def product_then(x_ptr, out_ptr, times, THEN: tl.constexpr):
    at = tl.arange(0, 128)[:, None] * 16 + tl.arange(0, 16)
    x = tl.load(x_ptr + at)
    y = tl.dot(x, tl.load(x_ptr + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)))
    if THEN == "centre":
        tl.store(out_ptr + at, y - tl.max(y))
    elif THEN == "accumulate":
        tl.store(out_ptr + at, y + tl.load(out_ptr + 2047 - at))
    elif THEN == "overwrite":
        tl.store(out_ptr + at, y)
        tl.store(out_ptr + 2047 - at, y)
    elif THEN == "slide":
        for step in range(times):
            tl.store(out_ptr + 1024 * step + at, y)
    elif THEN == "take_turns":
        tl.store(out_ptr + at, y + tl.load(x_ptr, volatile=True))
    elif THEN == "add":
        tl.atomic_add(out_ptr + at, y)
    elif times == 2:
        tl.store(out_ptr + at, y)
    else:
        tl.store(out_ptr + at, 0)


EXPECTED = {
    "centre": lambda y, old: y - y.max(),
    "accumulate": lambda y, old: y + old[::-1],
    "overwrite": lambda y, old: y[::-1],
    "slide": lambda y, old: np.concatenate([y[:1024], y]),
    "take_turns": lambda y, old: y + 1,
    "add": lambda y, old: y + old,
    "branch": lambda y, old: y,
}


@cases(
    ["then", "reason"],
    [
        ("centre", "neither its dots' rows nor their columns"),
        ("accumulate", "an access that must follow or precede"),
        ("overwrite", "an access that must follow or precede"),
        ("slide", "an access that must follow or precede"),
        ("take_turns", "may wait for another program"),
        ("add", None),
        ("branch", None),
    ],
)
def test_a_program_is_split_only_where_that_changes_nothing(then, reason):
    (x,), out = operands((128, 16)), placed(small_values(3072, F32))
    x[0, 0] = 1
    expected = EXPECTED[then]((x.astype(F32) @ x[:16].astype(F32)).ravel(), out[:2048].copy())
    product_then[1](x, out, 2, then, num_ctas=2)
    assert_same(out[: len(expected)], expected)
    code = compiled(product_then, x, out, 2, then, num_ctas=2)
    remarks = [it for it in code.remarks if "is not spread over several blocks" in it]
    assert code.blocks == (1 if reason else 2)
    assert [reason in it for it in remarks] == ([True] if reason else [])
