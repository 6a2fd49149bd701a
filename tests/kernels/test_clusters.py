"""Programs that are spread over a cluster of blocks, because they ask to be or are too large."""

import numpy as np
from support import (
    F16,
    F32,
    I32,
    IS_HOPPERS_PLAN,
    assert_close,
    assert_same,
    cases,
    count,
    placed,
    positions,
    random_values,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

SPREADS = [(2, 1), (4, 2), (8, 1)]


def check_spread(kernel, *args, blocks, **options):
    code = kernel.warmup(*args, grid=1, target="sm_90", **options)
    assert not IS_HOPPERS_PLAN or code.blocks == blocks


@tc.jit
def softmax(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < width
    x = tl.load(x_ptr + at, inside, -float("inf"))
    weights = tl.exp(x - tl.max(x))
    tl.store(out_ptr + at, weights / tl.sum(weights), inside)


def test_a_row_too_long_for_one_multiprocessor_gets_a_cluster():
    x = placed(random_values((2, 40000), F32))
    weights = np.exp(x - x.max(1, keepdims=True), dtype=np.float64)
    args = x, placed(unwritten(x.shape, F32)), 40000, 65536
    softmax[2](*args)
    assert_close(args[1], weights / weights.sum(1, keepdims=True), 1e-5)
    check_spread(softmax, *args, blocks=4)


@tc.jit
def sum_of_products(x_ptr, out_ptr, ROWS: tl.constexpr):
    at = tl.arange(0, 32768)
    rows = [tl.load(x_ptr + row * 32768 + at) for row in range(ROWS)]
    total = tl.sum(rows[0] * rows[1])
    for row in tl.static_range(ROWS):
        tl.store(out_ptr + row * 32768 + at, rows[row] - total)


@cases(["rows", "blocks"], [(2, 4), (4, 8)])
def test_smaller_tiles_that_fill_the_registers_together_get_a_cluster(rows, blocks):
    x = placed(np.zeros(16, F32))
    check_spread(sum_of_products, x, placed(x), rows, blocks=blocks, num_warps=32)


@tc.jit
def reduce_all_ways(x_ptr, out_ptr, SHAPE: tl.constexpr):
    x = tl.load(x_ptr + positions(SHAPE))
    centred = x - tl.max(x, 0)[None, :] + tl.sum(x, 1)[:, None] + tl.argmax(tl.ravel(x), 0)
    tl.store(out_ptr + positions(SHAPE), centred)


@cases(["blocks", "warps", "shape"], [(2, 1, (4, 256)), (4, 2, (64, 32)), (8, 1, (2, 16))])
def test_reductions_finish_across_blocks(blocks, warps, shape):
    x, out = placed(small_values(shape, I32, limit=9999)), placed(unwritten(shape, I32))
    reduce_all_ways[1](x, out, shape, num_ctas=blocks, num_warps=warps)
    assert_same(out, x - x.max(0) + x.sum(1, keepdims=True) + x.argmax())
    check_spread(reduce_all_ways, x, out, shape, blocks=blocks, num_ctas=blocks, num_warps=warps)


@tc.jit
def rearrange(x_ptr, out_ptr):
    at = tl.arange(0, 1024)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, tl.cumsum(x))
    tl.store(out_ptr + 1024 + at, tl.sort(x))
    tl.store(out_ptr + 2048 + at, tl.gather(x, at * 37 % 1024, 0))
    tl.store(out_ptr + 3072 + at, x + tl.ravel(tl.trans(tl.reshape(x, (32, 32)))))


@cases(["blocks", "warps"], SPREADS)
def test_elements_move_between_blocks(blocks, warps):
    x, out = placed(small_values(1024, I32, limit=9999)), placed(unwritten((4, 1024), I32))
    rearrange[1](x, out, num_ctas=blocks, num_warps=warps)
    shuffled = x[np.arange(1024) * 37 % 1024]
    assert_same(out, [x.cumsum(), np.sort(x), shuffled, x + x.reshape(32, 32).T.ravel()])
    check_spread(rearrange, x, out, blocks=blocks, num_ctas=blocks, num_warps=warps)


@tc.jit
def reverse_and_count(x_ptr, tally_ptr, times):
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    row, at = x_ptr + program * 1024, tl.arange(0, 1024)
    for _ in range(times):
        tl.store(row + at, tl.load(row + 1023 - at) + 1)
    tl.atomic_add(tally_ptr + program, tl.load(row + 1000))


@cases(["blocks", "warps"], SPREADS)
def test_a_program_keeps_its_place_its_order_and_its_single_effects(blocks, warps):
    x, tally = placed(count((6, 1024))), placed(count((6,)))
    expected = x[:, ::-1] + 3
    reverse_and_count[3, 2](x, tally, 3, num_ctas=blocks, num_warps=warps)
    assert_same(x, expected)
    assert_same(tally, count((6,)) + expected[:, 1000])
    check_spread(reverse_and_count, x, tally, 3, blocks=blocks, num_ctas=blocks, num_warps=warps)


@tc.jit
def square(x_ptr, out_ptr):
    x = tl.load(x_ptr + positions((16, 16)))
    tl.store(out_ptr + positions((16, 16)), tl.dot(x, x))


@tc.jit
def take_a_ticket(next_ptr, out_ptr):
    tl.store(out_ptr, tl.atomic_add(next_ptr, 1))


@tc.jit
def transpose(x_ptr, out_ptr):
    tl.store(out_ptr + positions((256, 256)), tl.trans(tl.load(x_ptr + positions((256, 256)))))


@cases(
    ["kernel", "dtype", "blocks", "reason"],
    [
        ("square", F16, 2, "fewer than 64 of a dot's rows"),
        ("take_a_ticket", I32, 2, "it may wait for another program"),
        ("transpose", F16, 1, "its blocks would have to send each other large tiles"),
    ],
)
def test_a_program_that_cannot_be_spread_says_why(kernel, dtype, blocks, reason):
    x = placed(np.zeros(65536, dtype))
    code = globals()[kernel].warmup(x, placed(x), grid=1, target="sm_90", num_ctas=blocks)
    assert code.blocks == 1
    remarks = [it for it in code.remarks if "is not spread over several blocks" in it]
    assert not IS_HOPPERS_PLAN or (len(remarks) == 1 and reason in remarks[0])
