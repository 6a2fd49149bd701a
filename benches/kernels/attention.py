"""Attention: forward, backward, linear, and decoding from a paged cache."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def absorb(scores, values, peak, mass, total):
    """One step of the online softmax, whose `scores` are in base 2."""
    higher = tl.maximum(peak, tl.max(scores, axis=1))
    weights = tl.exp2(scores - higher[:, None])
    fade = tl.exp2(peak - higher)
    total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
    return higher, mass * fade + tl.sum(weights, axis=1), total


@triton.jit
def attention(
    q, k, v, out, length, scale,
    CAUSAL: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    top = tl.program_id(0) * BM
    head = tl.program_id(1) * length * D + tl.arange(0, D)[None, :]
    rows = top + tl.arange(0, BM)[:, None]
    queries = tl.load(q + head + rows * D)
    peak = tl.full([BM], -float("inf"), tl.float32)
    mass = tl.zeros([BM], tl.float32)
    total = tl.zeros([BM, D], tl.float32)
    scale *= LOG2_E
    for start in range(0, top if CAUSAL else length, BN):
        at = head + (start + tl.arange(0, BN))[:, None] * D
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale
        peak, mass, total = absorb(scores, tl.load(v + at), peak, mass, total)
    if CAUSAL:
        for start in range(top, top + BM, BN):
            columns = start + tl.arange(0, BN)
            at = head + columns[:, None] * D
            scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale
            scores = tl.where(columns[None, :] <= rows, scores, -float("inf"))
            peak, mass, total = absorb(scores, tl.load(v + at), peak, mass, total)
    tl.store(out + head + rows * D, total / mass[:, None])


@triton.jit
def attention_backward(
    q, k, v, dy, log_mass, delta, dq, dk, dv, length, scale,
    D: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Causal. A program finds `dk` and `dv` at its `OWN` positions, and then `dq` there.

    The forward pass left `log_mass`, each row's log-sum-exp. `delta` sums each row of `dy * y`.
    """
    first = tl.program_id(0) * OWN
    own = first + tl.arange(0, OWN)
    log_mass += tl.program_id(1) * length
    delta += tl.program_id(1) * length
    head = tl.program_id(1) * length * D + tl.arange(0, D)[None, :]
    here = head + own[:, None] * D

    own_k, own_v = tl.load(k + here), tl.load(v + here)
    k_sum = tl.zeros([OWN, D], tl.float32)
    v_sum = tl.zeros([OWN, D], tl.float32)
    for start in range(first, length, STEP):
        later = start + tl.arange(0, STEP)
        queries = tl.load(q + head + later[:, None] * D)
        incoming = tl.load(dy + head + later[:, None] * D)
        scores = tl.dot(own_k, tl.trans(queries)) * scale - tl.load(log_mass + later)[None, :]
        weights = tl.where(own[:, None] <= later[None, :], tl.exp2(scores * LOG2_E), 0.0)
        v_sum += tl.dot(weights.to(incoming.dtype), incoming)
        slopes = weights * (tl.dot(own_v, tl.trans(incoming)) - tl.load(delta + later)[None, :])
        k_sum += tl.dot(slopes.to(queries.dtype), queries)
    tl.store(dk + here, k_sum * scale)
    tl.store(dv + here, v_sum)

    own_q, own_dy = tl.load(q + here), tl.load(dy + here)
    own_log_mass, own_delta = tl.load(log_mass + own)[:, None], tl.load(delta + own)[:, None]
    q_sum = tl.zeros([OWN, D], tl.float32)
    for start in range(0, first + OWN, STEP):
        earlier = start + tl.arange(0, STEP)
        keys = tl.load(k + head + earlier[:, None] * D)
        values = tl.load(v + head + earlier[:, None] * D)
        scores = tl.dot(own_q, tl.trans(keys)) * scale - own_log_mass
        weights = tl.where(earlier[None, :] <= own[:, None], tl.exp2(scores * LOG2_E), 0.0)
        slopes = weights * (tl.dot(own_dy, tl.trans(values)) - own_delta)
        q_sum += tl.dot(slopes.to(keys.dtype), keys)
    tl.store(dq + here, q_sum * scale)


@triton.jit
def linear_attention(q, k, v, decay, out, length, scale, D: tl.constexpr, CHUNK: tl.constexpr):
    """Carries a state from chunk to chunk, which each position first fades by `exp(-decay)`."""
    head = tl.program_id(0) * length
    steps = tl.arange(0, CHUNK)
    state = tl.zeros([D, D], tl.float32)
    for start in range(0, length, CHUNK):
        window = tl.make_block_ptr(
            q + head * D, (length, D), (D, 1), (start, 0), (CHUNK, D), (1, 0)
        )
        queries = tl.load(window, boundary_check=(0,))
        at = (head + start + steps)[:, None] * D + tl.arange(0, D)[None, :]
        keys, values = tl.load(k + at), tl.load(v + at)
        rates = tl.load(decay + head + start + steps)
        age, span = tl.cumsum(rates, axis=0), tl.sum(rates, axis=0)

        fades = tl.where(steps[:, None] >= steps[None, :], tl.exp(age[None, :] - age[:, None]), 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * fades
        result = tl.dot(queries, state.to(queries.dtype)) * tl.exp(-age)[:, None]
        result += tl.dot(scores.to(values.dtype), values)
        tl.store(out + at, result * scale)

        faded = (values * tl.exp(age - span)[:, None]).to(values.dtype)
        state = state * tl.exp(-span) + tl.dot(tl.trans(keys), faded)


@triton.jit
def paged_decode(
    q, k, v, table, lengths, out, table_width, scale,
    GROUP: tl.constexpr, PAGE: tl.constexpr, D: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """One new token for each sequence. `GROUP` query heads, padded to 16, share a cached head."""
    sequence, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    members, features = tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    here = ((sequence * heads + head) * GROUP + members) * D + features
    queries = tl.load(q + here, mask=members < GROUP, other=0.0)
    length = tl.load(lengths + sequence)
    peak = tl.full([16], -float("inf"), tl.float32)
    mass = tl.zeros([16], tl.float32)
    total = tl.zeros([16, D], tl.float32)
    for start in range(0, length, BN):
        tokens = start + tl.arange(0, BN)
        live = tokens < length
        pages = tl.load(table + sequence * table_width + tokens // PAGE, mask=live, other=0)
        slots = pages.to(tl.int64) * PAGE + tokens % PAGE
        at = (slots[:, None] * heads + head) * D + features
        keys = tl.load(k + at, mask=live[:, None], other=0.0)
        values = tl.load(v + at, mask=live[:, None], other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * (scale * LOG2_E)
        scores = tl.where(live[None, :], scores, -float("inf"))
        peak, mass, total = absorb(scores, values, peak, mass, total)
    tl.store(out + here, total / mass[:, None], mask=members < GROUP)
