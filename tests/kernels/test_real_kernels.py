"""Small versions of the kernels that people write, in the styles that they write them."""

import numpy as np
from support import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    I64,
    U8,
    WARPS,
    assert_close,
    assert_same,
    cases,
    placed,
    random_values,
    sampled,
    small_values,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl

# A few roundings of the result's type, or of float32 arithmetic.
TOLERANCE = {F32: 2e-5, F16: 2e-3, BF16: 1.6e-2}


def assert_near(actual, expected, dtype=None):
    tolerance = TOLERANCE[dtype or actual.dtype]
    assert_close(actual, expected, tolerance, tolerance * np.abs(expected).mean())


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@tc.jit
def softmax_rows(x_ptr, out_ptr, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < width)
    x = tl.load(x_ptr + row * width + column, inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
    tl.store(out_ptr + row * width + column, weights / tl.sum(weights, axis=1)[:, None], inside)


@sampled(6, width=[1, 37, 256, 1000], block_rows=[1, 4], dtype=list(TOLERANCE), warps=WARPS)
def test_softmax(width, block_rows, dtype, warps):
    x, out = random_values((5, width), dtype), unwritten((5, width), dtype)
    grid, block = (tc.cdiv(5, block_rows),), tc.next_power_of_2(width)
    softmax_rows[grid](x, out, 5, width, block_rows, block, num_warps=warps)
    assert_near(out, softmax(x.astype(F64)))


@tc.jit
def cross_entropy(logits_ptr, label_ptr, loss_ptr, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits_ptr += row * classes
    label = tl.load(label_ptr + row)
    if label == -100:
        tl.store(loss_ptr + row, 0.0)
        return
    peak, total = -float("inf"), 0.0
    for start in range(0, classes, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + column, column < classes, -float("inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(x - higher))
        peak = higher
    tl.store(loss_ptr + row, peak + tl.log(total) - tl.load(logits_ptr + label))
    # The gradient replaces the logits.
    for start in range(0, classes, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(logits_ptr + column, column < classes).to(tl.float32)
        tl.store(
            logits_ptr + column, tl.exp(x - peak) / total - (column == label), column < classes
        )


@cases(["classes", "dtype"], [(1008, BF16), (777, F32)])
def test_cross_entropy_with_its_gradient_in_place(classes, dtype):
    logits, labels = random_values((4, classes), dtype), np.array([0, -100, classes - 1, 300], I64)
    x, loss = logits.astype(F64), unwritten(4, F32)
    cross_entropy[(4,)](logits, labels, loss, classes, 256)
    chosen, counted = np.arange(classes) == labels[:, None], labels[:, None] >= 0
    assert_near(loss, -(np.log(softmax(x)) * chosen).sum(1))
    assert_close(logits, np.where(counted, softmax(x) - chosen, x), TOLERANCE[dtype])


@tc.jit
def norm_forward(
    x_ptr, gain_ptr, bias_ptr, y_ptr, mean_ptr, scale_ptr, width, eps, BLOCK: tl.constexpr
):
    row = tl.program_id(0)
    x_ptr += row * width
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + column, mask=column < width, other=0.0).to(tl.float32)
        sums += x
        squares += x * x
    mean = tl.sum(sums) / width
    scale = 1 / tl.sqrt(tl.sum(squares) / width - mean * mean + eps)
    tl.store(mean_ptr + row, mean)
    tl.store(scale_ptr + row, scale)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        live = column < width
        y = (tl.load(x_ptr + column, live) - mean) * scale * tl.load(gain_ptr + column, live)
        tl.store(y_ptr + row * width + column, y + tl.load(bias_ptr + column, live), live)


@tc.jit
def norm_backward(
    x_ptr,
    gain_ptr,
    dy_ptr,
    mean_ptr,
    scale_ptr,
    dx_ptr,
    dgain_ptr,
    rows,
    width,
    BLOCK: tl.constexpr,
):
    column = tl.arange(0, BLOCK)
    live = column < width
    gain = tl.load(gain_ptr + column, live).to(tl.float32)
    dgain = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at, scale = row * width + column, tl.load(scale_ptr + row)
        normal = tl.where(live, (tl.load(x_ptr + at, live) - tl.load(mean_ptr + row)) * scale, 0.0)
        dy = tl.load(dy_ptr + at, live).to(tl.float32)
        dgain += dy * normal
        dy *= gain
        tl.store(
            dx_ptr + at, (dy - (normal * tl.sum(dy * normal) + tl.sum(dy)) / width) * scale, live
        )
    tl.atomic_add(dgain_ptr + column, dgain, live)


@sampled(4, width=[48, 301, 1024], dtype=list(TOLERANCE), warps=[1, 4, 8])
def test_layer_norm_forward_and_backward(width, dtype, warps):
    x, dy = random_values((2, 7, width), dtype)
    gain, bias = random_values((2, width), dtype, 1)
    (y, dx), (mean, scale) = unwritten((2, 7, width), dtype), unwritten((2, 7), F32)
    dgain, block = np.zeros(width, F32), tc.next_power_of_2(width)
    norm_forward[(7,)](x, gain, bias, y, mean, scale, width, 1e-5, 128, num_warps=warps)
    norm_backward[(3,)](x, gain, dy, mean, scale, dx, dgain, 7, width, block, num_warps=warps)
    x, dy, gain, bias = (array.astype(F64) for array in (x, dy, gain, bias))
    deviation = np.sqrt(x.var(1, keepdims=True) + 1e-5)
    normal, scaled = (x - x.mean(1, keepdims=True)) / deviation, dy * gain
    assert_near(y, normal * gain + bias)
    assert_near(dgain, (dy * normal).sum(0))
    along = normal * (scaled * normal).mean(1, keepdims=True) + scaled.mean(1, keepdims=True)
    assert_near(dx, (scaled - along) / deviation)


@tc.jit
def grouped_matmul(
    a_ptr, b_ptr, bias_ptr, c_ptr, M, N, K, stride_bk, stride_bn,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr, HINTS: tl.constexpr,
):  # fmt: skip
    pid, part = tl.program_id(0), tl.program_id(1)
    per_group = 2 * tl.cdiv(N, BN)
    first = pid // per_group * 2
    height = min(tl.cdiv(M, BM) - first, 2)
    rows = (first + pid % per_group % height) * BM + tl.arange(0, BM)
    columns = pid % per_group // height * BN + tl.arange(0, BN)
    m, n, k = rows % M, columns % N, part * BK + tl.arange(0, BK)
    if HINTS:
        m = tl.max_contiguous(tl.multiple_of(m, 16), 16)
        n = tl.max_contiguous(tl.multiple_of(n, 16), 16)
    a_at = a_ptr + (m[:, None] * K + k[None, :])
    b_at = b_ptr + (k[:, None] * stride_bk + n[None, :] * stride_bn)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range(tl.cdiv(K, BK * SPLIT)):
        left = K - step * BK * SPLIT
        acc += tl.dot(tl.load(a_at, k[None, :] < left, 0.0), tl.load(b_at, k[:, None] < left, 0.0))
        a_at += BK * SPLIT
        b_at += BK * SPLIT * stride_bk
    c_at = c_ptr + rows[:, None] * N + columns[None, :]
    inside = (rows < M)[:, None] & (columns < N)[None, :]
    if SPLIT == 1:
        acc += tl.load(bias_ptr + n)[None, :]
        tl.store(c_at, tl.where(acc > 0, acc, acc * 0.25).to(c_ptr.dtype.element_ty), inside)
    else:
        tl.atomic_add(c_at, acc, inside)


@sampled(
    10,
    size=[(144, 80, 112), (130, 70, 90), (16, 160, 208)],
    tile=[(64, 64, 32), (32, 32, 16), (128, 32, 32)],
    split=[1, 1, 3],
    transposed=[False, True],
    hints=[False, True],
    dtype=[F16, BF16, F32],
)
def test_matmul_that_wraps_its_rows(size, tile, split, transposed, hints, dtype):
    m, n, k = size
    a, b, bias = map(small_values, [(m, k), (k, n), n], [dtype] * 3, range(3))
    out = placed(np.zeros((m, n), dtype if split == 1 else F32))
    b_stored, strides = (b.T, (1, k)) if transposed else (b, (n, 1))
    grid = (tc.cdiv(m, tile[0]) * tc.cdiv(n, tile[1]), split)
    arrays = placed(a), placed(b_stored), bias, out
    grouped_matmul[grid](*arrays, *size, *strides, *tile, split, hints and m % 16 == 0)
    expected = a.astype(F64) @ b.astype(F64)
    if split == 1:
        expected += bias.astype(F64)
        expected = np.maximum(expected, expected / 4)
    assert_close(out, expected.astype(out.dtype), rtol=0)


@tc.jit
def four_bit_matmul(a_ptr, packed_ptr, scale_ptr, out_ptr, K, M: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, 32)[None, :], tl.arange(0, 32)
    acc = tl.zeros((M, 32), tl.float32)
    for start in range(0, K, 32):
        packed = tl.load(packed_ptr + (start + k[:, None]) // 2 * 32 + n)
        weight = ((packed >> (k[:, None] % 2 * 4)) & 15) - 8
        weight = weight.to(tl.float16) * tl.load(scale_ptr + start // 32 * 32 + n)
        acc = tl.dot(tl.load(a_ptr + m * K + start + k[None, :]), weight, acc)
    tl.store(out_ptr + m * 32 + n, acc)


@cases("m", [16, 64])
def test_matmul_that_unpacks_its_weights(m):
    a, scale = small_values((m, 128), F16), small_values((4, 32), F16, 1)
    packed, out = random_values((64, 32), U8), unwritten((m, 32), F32)
    four_bit_matmul[(1,)](a, packed, scale, out, 128, m)
    weights = np.stack([packed & 15, packed >> 4], 1).reshape(128, 32).astype(F64) - 8
    assert_close(out, a.astype(F64) @ (weights * np.repeat(scale, 32, 0)), rtol=0)


@tc.jit
def attention(
    q_ptr, k_ptr, v_ptr, out_ptr, lse_ptr, length, scale,
    D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    head, first = tl.program_id(1) * length, tl.program_id(0) * BM
    row, d = first + tl.arange(0, BM), tl.arange(0, D)
    q_at = (head + row[:, None]) * D + d[None, :]
    q = tl.load(q_ptr + q_at, row[:, None] < length)
    keys = tl.make_block_ptr(k_ptr + head * D, (D, length), (1, D), (0, 0), (D, BN), (0, 1))
    peak, total = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, min(first + BM, length) if CAUSAL else length, BN):
        column = start + tl.arange(0, BN)
        seen = column[None, :] < length
        if CAUSAL:
            seen &= column[None, :] <= row[:, None]
        score = tl.dot(q, tl.load(keys, boundary_check=(1,), padding_option="zero")) * scale
        score = tl.where(seen, score, -float("inf"))
        higher = tl.maximum(peak, tl.max(score, 1))
        weight, decay = tl.exp(score - higher[:, None]), tl.exp(peak - higher)
        v = tl.load(v_ptr + (head + column[:, None]) * D + d[None, :], column[:, None] < length)
        acc = acc * decay[:, None] + tl.dot(weight.to(v.dtype), v)
        peak, total = higher, total * decay + tl.sum(weight, 1)
        keys = tl.advance(keys, (0, BN))
    tl.store(out_ptr + q_at, acc / total[:, None], row[:, None] < length)
    tl.store(lse_ptr + head + row, peak + tl.log(total), row < length)


def scores(q, k, scale, causal):
    score = q.astype(F64) @ k.astype(F64).swapaxes(-1, -2) * scale
    return np.where(np.tri(q.shape[-2], dtype=bool) | (not causal), score, -np.inf)


@sampled(
    8,
    length=[128, 75],
    tile=[(16, 16, 16), (32, 64, 32), (64, 64, 64), (64, 128, 32)],
    causal=[False, True],
    dtype=[F16, BF16],
    warps=[2, 4, 4, 8],
    stages=[1, 2, 3],
)
def test_flash_attention(length, tile, causal, dtype, warps, stages):
    q, k, v = map(placed, random_values((3, 2, length, tile[0]), dtype))
    out, lse, scale = (
        placed(unwritten(q.shape, dtype)),
        unwritten((2, length), F32),
        tile[0] ** -0.5,
    )
    launch = attention[(tc.cdiv(length, tile[1]), 2)]
    launch(q, k, v, out, lse, length, scale, *tile, causal, num_warps=warps, num_stages=stages)
    score = scores(q, k, scale, causal)
    assert_close(out, softmax(score) @ v.astype(F64), TOLERANCE[dtype], TOLERANCE[dtype] / 2)
    assert_near(lse, np.log(np.exp(score).sum(-1)))


@tc.jit
def attention_backward(
    q_ptr, k_ptr, v_ptr, do_ptr, lse_ptr, delta_ptr, dq_ptr, dk_ptr, dv_ptr, length, scale,
    D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    first, i = tl.program_id(0) * BLOCK, tl.arange(0, BLOCK)
    at = i[:, None] * D + tl.arange(0, D)[None, :]
    k, v = tl.load(k_ptr + first * D + at), tl.load(v_ptr + first * D + at)
    dk, dv = tl.zeros((BLOCK, D), tl.float32), tl.zeros((BLOCK, D), tl.float32)
    for start in range(first, length, BLOCK):
        q, do = tl.load(q_ptr + start * D + at), tl.load(do_ptr + start * D + at)
        weight = tl.exp(tl.dot(q, k.T) * scale - tl.load(lse_ptr + start + i)[:, None])
        weight = tl.where(start + i[:, None] >= first + i[None, :], weight, 0.0)
        dv += tl.dot(weight.to(do.dtype).T, do)
        dscore = weight * (tl.dot(do, v.T) - tl.load(delta_ptr + start + i)[:, None]) * scale
        dk += tl.dot(tl.trans(dscore.to(q.dtype)), q)
        tl.atomic_add(dq_ptr + start * D + at, tl.dot(dscore.to(k.dtype), k))
    tl.store(dk_ptr + first * D + at, dk)
    tl.store(dv_ptr + first * D + at, dv)


@cases(["block", "warps"], [(16, 1), (32, 8), (64, 4)])
def test_flash_attention_backward(block, warps):
    inputs, grads = placed(random_values((4, 128, 32), F16)), placed(np.zeros((3, 128, 32), F32))
    q, k, v, do = inputs.astype(F64)
    score = scores(q, k, 0.25, causal=True)
    weight, lse = softmax(score), np.log(np.exp(score).sum(-1))
    delta = (weight @ v * do).sum(-1)
    rows = lse.astype(F32), delta.astype(F32)
    attention_backward[(128 // block,)](
        *inputs, *rows, *grads, 128, 0.25, 32, block, num_warps=warps
    )
    dscore = weight * (do @ v.T - delta[:, None]) * 0.25
    assert_close(grads, [dscore @ k, dscore.T @ q, weight.T @ do], TOLERANCE[F16], TOLERANCE[F16])


@tc.jit
def linear_attention(q_ptr, k_ptr, v_ptr, out_ptr, length, CHUNK: tl.constexpr):
    i = tl.arange(0, CHUNK)
    at = i[:, None] * 32 + tl.arange(0, 32)[None, :]
    state = tl.zeros((32, 32), tl.float32)
    for _ in range(length // CHUNK):
        q, k, v = tl.load(q_ptr + at), tl.load(k_ptr + at), tl.load(v_ptr + at)
        within = tl.where(i[:, None] >= i[None, :], tl.dot(q, k.T), 0).to(v.dtype)
        tl.store(out_ptr + at, tl.dot(q, state.to(q.dtype)) + tl.dot(within, v))
        state += tl.dot(k.T, v)
        at += CHUNK * 32


@cases(["chunk", "dtype"], [(16, F32), (64, F16)])
def test_chunked_linear_attention_carries_an_operand(chunk, dtype):
    inputs, out = placed(small_values((3, 192, 32), dtype, limit=1)), unwritten((192, 32), F32)
    linear_attention[(1,)](*inputs, out, 192, chunk)
    q, k, v = inputs.astype(F64)
    assert_close(out, np.tril(q @ k.T) @ v, rtol=0)


@tc.jit
def compact(x_ptr, out_ptr, count_ptr, n, BLOCK: tl.constexpr):
    kept = 0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, at < n, other=0)
        keep = (x > 0).to(tl.int32)
        tl.store(out_ptr + kept + tl.cumsum(keep) - 1, x, x > 0)
        kept += tl.sum(keep)
    tl.store(count_ptr, kept)


def test_stream_compaction():
    x, out, kept = random_values(1000, I32), np.zeros(1000, I32), unwritten(1, I32)
    compact[(1,)](x, out, kept, 1000, 256)
    assert_same(kept, [(x > 0).sum()])
    assert_same(out, np.pad(x[x > 0], (0, (x <= 0).sum())))
