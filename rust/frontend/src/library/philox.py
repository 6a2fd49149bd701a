"""Random numbers: Philox 4x32 and 4x64 (Salmon and others, SC 2011), with Triton's seeding."""

import tilecall
import tilecall.language as tl

ROUNDS = 10

# The two multipliers, and the two steps of the key.
CONSTANTS_32 = (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85)
CONSTANTS_64 = (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)

# The largest fp32 that keeps every product with a non-negative int32 below 1.
UNIT_32 = 2.0**-31 * (1 - 2.0**-24)
UNIT_64 = 2.0**-63 * (1 - 2.0**-23)


@tilecall.jit
def philox_impl(c0, c1, c2, c3, k0, k1, n_rounds=ROUNDS):
    tl.static_assert(c0.dtype in (tl.uint32, tl.uint64), "Philox takes uint32 or uint64 counters")
    constants: tl.constexpr = CONSTANTS_32 if c0.dtype == tl.uint32 else CONSTANTS_64
    even, odd, step0, step1 = [tl.full((), constant, c0.dtype) for constant in constants]
    for _ in tl.static_range(n_rounds):
        c0, c1, c2, c3 = (
            tl.umulhi(odd, c2) ^ c1 ^ k0,
            odd * c2,
            tl.umulhi(even, c0) ^ c3 ^ k1,
            even * c0,
        )
        k0, k1 = k0 + step0, k1 + step1
    return c0, c1, c2, c3


@tilecall.jit
def philox(seed, c0, c1, c2, c3, n_rounds=ROUNDS):
    key, counters = seed, (c0, c1, c2, c3)
    width: tl.constexpr = counters[0].dtype.primitive_bitwidth
    tl.static_assert(key.dtype.is_int(), "the seed must be an integer")
    tl.static_assert(width in (32, 64), "Philox takes 32- or 64-bit counters")
    word: tl.constexpr = tl.uint32 if width == 32 else tl.uint64
    key = key.to(tl.uint64)
    upper = key >> 32 if width == 32 else tl.zeros((1,), word)
    words = [counter.to(word, bitcast=True) for counter in counters]
    return philox_impl(*words, key.to(word), upper.to(word), n_rounds)


@tilecall.jit
def randint4x(seed, offset, n_rounds=ROUNDS):
    position = offset
    zero = tl.zeros(position.shape, tl.uint32)
    upper = (position >> 32).to(tl.uint32) if position.dtype.primitive_bitwidth == 64 else zero
    return philox(seed, position.to(tl.uint32), upper, zero, zero, n_rounds)


@tilecall.jit
def randint(seed, offset, n_rounds=ROUNDS):
    return randint4x(seed, offset, n_rounds)[0]


@tilecall.jit
def uint_to_uniform_float(x):
    width: tl.constexpr = x.dtype.primitive_bitwidth
    tl.static_assert(x.dtype.is_int() and width >= 32, "random bits must be 32- or 64-bit integers")
    signed = x.to(tl.int32 if width == 32 else tl.int64)
    return (signed ^ (signed >> (width - 1))) * (UNIT_32 if width == 32 else UNIT_64)


@tilecall.jit
def rand(seed, offset, n_rounds=ROUNDS):
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@tilecall.jit
def rand4x(seed, offsets, n_rounds=ROUNDS):
    return [uint_to_uniform_float(word) for word in randint4x(seed, offsets, n_rounds)]


@tilecall.jit
def pair_uniform_to_normal(u1, u2):
    """The Box-Muller transform, kept away from the logarithm of zero."""
    radius = tl.sqrt(tl.log(tl.maximum(u1, 1e-7)) * -2.0)
    angle = u2 * 6.283185307179586
    return radius * tl.cos(angle), radius * tl.sin(angle)


@tilecall.jit
def randn(seed, offset, n_rounds=ROUNDS):
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]


@tilecall.jit
def randn4x(seed, offset, n_rounds=ROUNDS):
    uniform = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:])
