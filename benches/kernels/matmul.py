"""Matrix products, each written in another of the styles that are in common use."""

import triton
import triton.language as tl


@triton.jit
def place_tile(tile, M, N, BM: tl.constexpr, BN: tl.constexpr):
    """A tile's first row and column. Neighbours share operands, which stay in L2."""
    across = tl.cdiv(N, BN)
    band, within = tile // (8 * across), tile % (8 * across)
    height = tl.minimum(tl.cdiv(M, BM) - 8 * band, 8)
    return (8 * band + within % height) * BM, within // height * BN


@triton.jit
def matmul(
    a, b, out, M, N, K, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Masks every edge, so it takes any sizes and strides."""
    top, left = place_tile(tl.program_id(0), M, N, BM, BN)
    rows, columns = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :]
    depth = tl.arange(0, BK)
    a += rows * a_row + depth[None, :] * a_column
    b += depth[:, None] * b_row + columns * b_column
    total = tl.zeros([BM, BN], tl.float32)
    for done in range(0, K, BK):
        live = depth < K - done
        a_tile = tl.load(a, mask=(rows < M) & live[None, :], other=0.0)
        b_tile = tl.load(b, mask=live[:, None] & (columns < N), other=0.0)
        total = tl.dot(a_tile, b_tile, total)
        a += BK * a_column
        b += BK * b_row
    tl.store(out + rows * N + columns, total, mask=(rows < M) & (columns < N))


@triton.jit
def matmul_wrapped(
    a, b, out, M, N, K, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Rows and columns past the edge wrap round, so that only the depth needs a mask."""
    top, left = place_tile(tl.program_id(0), M, N, BM, BN)
    rows, columns, depth = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    a += (rows % M)[:, None] * a_row + depth[None, :] * a_column
    b += depth[:, None] * b_row + (columns % N)[None, :] * b_column
    total = tl.zeros([BM, BN], tl.float32)
    for step in range(tl.cdiv(K, BK)):
        a_tile = tl.load(a, mask=depth[None, :] < K - step * BK, other=0.0)
        b_tile = tl.load(b, mask=depth[:, None] < K - step * BK, other=0.0)
        total += tl.dot(a_tile, b_tile)
        a += BK * a_column
        b += BK * b_row
    live = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(out + rows[:, None] * N + columns[None, :], total, mask=live)


@triton.jit
def matmul_descriptors(
    a, b, out, M, N, K, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    a_tiles = tl.make_tensor_descriptor(a, [M, K], [a_row, a_column], [BM, BK])
    b_tiles = tl.make_tensor_descriptor(b, [K, N], [b_row, b_column], [BK, BN])
    out_tiles = tl.make_tensor_descriptor(out, [M, N], [N, 1], [BM, BN])
    top, left = place_tile(tl.program_id(0), M, N, BM, BN)
    total = tl.zeros([BM, BN], tl.float32)
    for done in range(0, K, BK):
        total = tl.dot(a_tiles.load([top, done]), b_tiles.load([done, left]), total)
    out_tiles.store([top, left], total.to(out.dtype.element_ty))


@triton.jit
def matmul_persistent(
    a, b, out, M, N, K, a_row, a_column, b_row, b_column,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """One program for each multiprocessor takes tile after tile. Tiles must fit exactly."""
    for tile in range(tl.program_id(0), M // BM * (N // BN), tl.num_programs(0)):
        top, left = place_tile(tile, M, N, BM, BN)
        rows, columns = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :]
        total = tl.zeros([BM, BN], tl.float32)
        for done in range(0, K, BK):
            depth = done + tl.arange(0, BK)
            a_tile = tl.load(a + rows * a_row + depth[None, :] * a_column)
            total = tl.dot(a_tile, tl.load(b + depth[:, None] * b_row + columns * b_column), total)
        tl.store(out + rows * N + columns, total)


@triton.jit
def matmul_split_k(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The programs along the grid's second axis share the depth, and add into a zeroed `out`."""
    top, left = place_tile(tl.program_id(0), M, N, BM, BN)
    rows, columns = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for start in range(tl.program_id(1) * BK, K, tl.num_programs(1) * BK):
        depth = start + tl.arange(0, BK)
        a_tile = tl.load(a + rows * K + depth[None, :], mask=rows < M, other=0.0)
        b_tile = tl.load(b + depth[:, None] * N + columns, mask=columns < N, other=0.0)
        total = tl.dot(a_tile, b_tile, total)
    tl.atomic_add(out + rows * N + columns, total, mask=(rows < M) & (columns < N), sem="relaxed")


@triton.jit
def matmul_int4(
    a, packed, scales, out, M, N, K,
    GROUP: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """A word of `packed` holds eight rows of a column, offset by 8. `GROUP` rows share a scale."""
    top, left = place_tile(tl.program_id(0), M, N, BM, BN)
    rows, columns = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :]
    depth = tl.arange(0, BK)
    a += rows * K + depth[None, :]
    packed += depth[:, None] // 8 * N + columns
    shifts = depth[:, None] % 8 * 4
    total = tl.zeros([BM, BN], tl.float32)
    for done in range(0, K, BK):
        a_tile = tl.load(a, mask=rows < M, other=0.0)
        levels = ((tl.load(packed) >> shifts) & 15) - 8
        scale = tl.load(scales + done // GROUP * N + columns)
        total = tl.dot(a_tile, levels.to(scale.dtype) * scale, total)
        a += BK
        packed += BK // 8 * N
    tl.store(out + rows * N + columns, total, mask=rows < M)
