"""Loads and stores: alignment, strides, masks, order, block pointers and descriptors."""

import numpy as np
from support import (
    BF16,
    BOOL,
    DTYPES,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U32,
    WARPS,
    assert_rows,
    assert_same,
    cases,
    count,
    placed,
    positions,
    random_values,
    sampled,
    small_values,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


@tc.jit
def copy(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < n), at < n)


@sampled(
    24,
    dtype=DTYPES,
    block=[1, 16, 128, 1024, 4096],
    offsets=[(0, 0), (0, 0), (1, 0), (0, 3), (2, 4)],
    n=[1, 16, 333, 1040],
    warps=WARPS,
)
def test_masked_copy_at_any_alignment(dtype, block, offsets, n, warps):
    n = min(n, 20 * block)
    x = placed(random_values(n, dtype), offsets[0])
    out = placed(unwritten(n + 40, dtype), offsets[1])
    copy[(tc.cdiv(n, block),)](x, out, n, block, num_warps=warps)
    assert_same(out, np.concatenate([x, unwritten(40, dtype)]))


@tc.jit
def strided_copy(
    x_ptr, out_ptr, rows, columns, x_row, x_column, out_row, out_column, TILE: tl.constexpr
):
    r = tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0])[:, None]
    c = tl.program_id(1) * TILE[1] + tl.arange(0, TILE[1])[None, :]
    inside = (r < rows) & (c < columns)
    x = tl.load(x_ptr + r * x_row + c * x_column, inside)
    tl.store(out_ptr + r * out_row + c * out_column, x, inside)


VIEWS = {
    "dense": lambda x: x[:32, :48],
    "transposed": lambda x: x.T[:32, :48],
    "shifted": lambda x: x[1:33, 3:51],
    "stepped": lambda x: x[:96:3, :96:2],
    "reversed": lambda x: x[::-1, ::-1][:32, :48],
}


@sampled(
    16,
    source=list(VIEWS),
    target=list(VIEWS),
    dtype=[I8, F16, F32, I64],
    tile=[(1, 64), (32, 32), (16, 4), (64, 16)],
    warps=WARPS,
)
def test_strided_views(source, target, dtype, tile, warps):
    x = VIEWS[source](placed(random_values((96, 96), dtype)))
    memory, expected = placed(unwritten((96, 96), dtype)), unwritten((96, 96), dtype)
    out = VIEWS[target](memory)
    strides = [stride // dtype.itemsize for stride in x.strides + out.strides]
    grid = (tc.cdiv(32, tile[0]), tc.cdiv(48, tile[1]))
    strided_copy[grid](x, out, 32, 48, *strides, tile, num_warps=warps)
    VIEWS[target](expected)[...] = x
    assert_same(memory, expected)


@tc.jit
def masks(x_ptr, flags_ptr, out_ptr, n):
    i = tl.arange(0, 512)
    at, flags = x_ptr + i, tl.load(flags_ptr + i)
    ordered = (tl.load(at, i < n), tl.load(at, i <= n), tl.load(at, i > n), tl.load(at, n <= i))
    patterns = (tl.load(at, i != n, 7), tl.load(at, i % 8 < 3, i), tl.load(at, flags, -1))
    store_rows(out_ptr, ordered + patterns + (tl.load(at, n < 0, 5), tl.load(at, 511 - i < n)))


@cases("dtype", [I8, I16, I32])
def test_masks_that_change_inside_a_vector(dtype):
    x, i = placed(random_values(512, dtype)), np.arange(512)
    flags = random_values(512, U8) % 4 * 64
    for n in (0, 160, 77):
        out = placed(unwritten((9, 512), dtype))
        masks[(1,)](x, flags.view(BOOL), out, n, num_warps=1)
        conditions = [
            i < n,
            i <= n,
            i > n,
            n <= i,
            i != n,
            i % 8 < 3,
            flags != 0,
            n < 0,
            511 - i < n,
        ]
        others = [0, 0, 0, 0, 7, i, -1, 5, 0]
        assert_same(
            out, [np.where(mask, x, other) for mask, other in zip(conditions, others, strict=True)]
        )


@tc.jit
def lookups(table_ptr, out_ptr, start, n):
    middle, i = table_ptr + 2048, start + tl.arange(0, 256)
    wrapped = (tl.load(middle + i % n), tl.load(middle + i // n), tl.load(middle + (i % n + n) % n))
    bits = (tl.load(middle + (i & 7)), tl.load(middle + (i >> 2)), tl.load(middle + (i ^ 1)))
    narrow = (tl.load(middle + i.to(tl.int8)), tl.load(middle + i.to(tl.uint8)))
    chosen = (tl.load(middle + tl.minimum(i, n)), tl.load(middle + tl.where(i < n, i, -i)))
    store_rows(out_ptr, wrapped + bits + narrow + chosen + (tl.load(middle - i),))


@cases(["start", "n"], [(0, 48), (-96, 48), (64, -32), (-37, 16), (100, 50), (1, 1)])
def test_offsets_that_only_look_contiguous(start, n):
    table, i = placed(count((4096,), I16)), start + np.arange(256)
    out = placed(unwritten((11, 256), I16))
    lookups[(1,)](table, out, start, n, num_warps=1)
    offsets = {
        "remainder": np.fmod(i, n),
        "quotient": np.trunc(i / n),
        "modulo": np.fmod(np.fmod(i, n) + n, n),
        "and": i & 7,
        "shift": i >> 2,
        "xor": i ^ 1,
        "int8": i.astype(I8).astype(I32),
        "uint8": i % 256,
        "minimum": np.minimum(i, n),
        "where": np.where(i < n, i, -i),
        "negated": -i,
    }
    assert_rows(out, {name: 2048 + offset for name, offset in offsets.items()})


@tc.jit
def permute_rows(x_ptr, source_ptr, target_ptr, out_ptr, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    source, target = (
        tl.load(source_ptr + positions((ROWS, 1))),
        tl.load(target_ptr + positions((ROWS, 1))),
    )
    column = tl.arange(0, WIDTH)
    x = tl.load(x_ptr + source * WIDTH + column, cache_modifier=".cg")
    x += tl.load(x_ptr + source * WIDTH, eviction_policy="evict_last")
    x += tl.load(x_ptr + column, volatile=True)
    tl.store(out_ptr + target * WIDTH + column, x, cache_modifier=".cs")


@sampled(6, shape=[(1, 1), (128, 1), (4, 256), (32, 16)], index=[I16, I32, U32, I64], warps=WARPS)
def test_rows_chosen_by_loaded_indices(shape, index, warps):
    x, out = random_values(shape, I32), unwritten(shape, I32)
    source = (random_values(shape[0], U8) % shape[0]).astype(index)
    target = np.random.default_rng(0).permutation(shape[0]).astype(index)
    permute_rows[(1,)](x, source, target, out, *shape, num_warps=warps)
    assert_same(out[target], x[source] + x[source, :1] + x[0])


@tc.jit
def reverse_in_place(x_ptr, rounds, N: tl.constexpr):
    i = tl.arange(0, N)
    for _ in range(rounds):
        tl.store(x_ptr + i, tl.load(x_ptr + (N - 1 - i)) + i)
        tl.store(x_ptr, tl.load(x_ptr + N // 2) * 3)


@sampled(5, n=[2, 64, 1024], warps=WARPS)
def test_accesses_of_one_program_keep_their_order(n, warps):
    x, expected = count((n,)), count((n,))
    reverse_in_place[(1,)](x, 3, n, num_warps=warps)
    for _ in range(3):
        expected = expected[::-1] + np.arange(n)
        expected[0] = expected[n // 2] * 3
    assert_same(x, expected)


@tc.jit
def through_addresses(table_ptr, x_ptr, out_ptr):
    i = tl.arange(0, 64)
    first = tl.load(table_ptr).to(tl.pointer_type(tl.int32))
    low_bytes = tl.load(x_ptr.to(tl.pointer_type(tl.uint8)) + 4 * i).to(tl.int32)
    moved = (x_ptr.to(tl.int64) + 8).to(x_ptr.dtype)
    either = tl.where(i % 2 == 0, x_ptr + i, table_ptr.to(x_ptr.dtype))
    store_rows(
        out_ptr,
        (low_bytes, tl.load(moved + i), tl.load(either), first.to(tl.int64).to(tl.int32) + i),
    )


def test_pointers_change_type_and_pass_through_integers():
    table, x, out = np.array([4096], I64), random_values(66, I32), unwritten((4, 64), I32)
    through_addresses[(1,)](table, x, out)
    i = np.arange(64)
    assert_same(out, [x[:64] & 255, x[2:], np.where(i % 2 == 0, x[:64], 4096), 4096 + i])


@tc.jit
def window_sum(x_ptr, out_ptr, rows, columns, top, TILE: tl.constexpr, PADDING: tl.constexpr):
    window = tl.make_block_ptr(x_ptr, (rows, columns), (columns, 1), (top, 0), TILE, (1, 0))
    out = tl.make_block_ptr(out_ptr, (rows, columns), (1, rows), (top, 0), TILE, (0, 1))
    total = tl.zeros(TILE, tl.float32)
    for _ in range(0, columns, TILE[1]):
        x = tl.load(window, boundary_check=(0, 1), padding_option=PADDING)
        tl.store(out, x, boundary_check=(0, 1))
        total += x
        window, out = tl.advance(window, (0, TILE[1])), out.advance((0, TILE[1]))
    store_rows(out_ptr + rows * columns, (total.to(out_ptr.dtype.element_ty),))


@sampled(
    8,
    size=[(32, 64), (21, 50), (16, 48)],
    tile=[(16, 32), (32, 16), (4, 8)],
    top=[0, -3, 14],
    padding=["zero", "nan"],
    dtype=[F16, F32],
    warps=WARPS,
)
def test_block_pointers(size, tile, top, padding, dtype, warps):
    rows, columns = size
    x, out = placed(count(size) % 37).astype(dtype), np.zeros(rows * columns + np.prod(tile), dtype)
    window_sum[(1,)](x, out, rows, columns, top, tile, padding, num_warps=warps)
    fill = np.nan if padding == "nan" else 0
    padded = np.pad(x, ((32, 32), (0, -columns % tile[1])), constant_values=fill)
    total = padded[32 + top :][: tile[0]].reshape(tile[0], -1, tile[1]).sum(1)
    row = np.arange(rows)[:, None]
    copied = np.where((top <= row) & (row < top + tile[0]), x, 0)
    assert_same(out, np.concatenate([copied.T.ravel(), total.ravel()]))


@tc.jit
def shifted_tiles(x_ptr, out_ptr, rows, columns, stride, down, TILE: tl.constexpr):
    x = tl.make_tensor_descriptor(x_ptr, [rows, columns], [stride, 1], TILE)
    out = tl.make_tensor_descriptor(out_ptr, [rows, columns], [stride, 1], TILE)
    row, column = tl.program_id(0) * TILE[0], tl.program_id(1) * TILE[1]
    out.store([row, column], x.load([row + down, column + 16]))


@sampled(
    6,
    size=[(32, 64), (19, 41)],
    tile=[(8, 16), (32, 64)],
    down=[0, -5, 9],
    dtype=[U8, BF16, F32, F64],
    warps=WARPS,
)
def test_descriptors_pad_loads_and_clip_stores(size, tile, down, dtype, warps):
    rows, columns = size
    x, out = placed(random_values((rows, 80), dtype)), placed(unwritten((rows + 1, 80), dtype))
    expected = out.copy()
    grid = (tc.cdiv(rows, tile[0]), tc.cdiv(columns, tile[1]))
    shifted_tiles[grid](x, out, rows, columns, 80, down, tile, num_warps=warps)
    padded = np.pad(x[:, :columns].astype(F64), ((16, 16), (0, 16)))
    expected[:rows, :columns] = padded[16 + down :][:rows, 16:]
    assert_same(out, expected)


@tc.jit
def sum_of_corner(x_ptr, out_ptr, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    total = tl.zeros((ROWS, COLUMNS), tl.int32)
    for top in range(0, height, ROWS):
        for left in range(0, width, COLUMNS):
            rows, columns = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
            total += tl.load(x_ptr + rows * width + columns, (rows < height) & (width > columns), 1)
    tl.store(out_ptr, tl.sum(total))


@cases(("height", "width"), [(16, 255), (15, 257), (7, 127), (9, 129)])
def test_tiles_inside_their_bounds_and_across_them(height, width):
    x, out = small_values((height, width), I16), unwritten(1, I32)
    sum_of_corner[(1,)](x, out, height, width, 8, 128, num_warps=2)
    assert out[0] == x.sum() + tc.cdiv(height, 8) * tc.cdiv(width, 128) * 1024 - x.size
