"""Random numbers are Philox 4x32 with ten rounds (Salmon and others, SC 2011)."""

import numpy as np
from support import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    assert_close,
    assert_same,
    cases,
    store_rows,
    unwritten,
)

import tilecall as tc
import tilecall.language as tl


def philox(seed, offsets):
    low, offsets = 0xFFFFFFFF, offsets.astype(f"u{offsets.itemsize}").astype(U64)
    words = [offsets & low, offsets >> 32, offsets * 0, offsets * 0]
    key = [seed & low, seed >> 32 & low]
    for _ in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [
            second >> 32 ^ words[1] ^ key[0],
            second & low,
            first >> 32 ^ words[3] ^ key[1],
            first & low,
        ]
        key = [(key[0] + 0x9E3779B9) & low, (key[1] + 0xBB67AE85) & low]
    return np.array(words).astype(U32)


def uniform(words):
    signed = words.view(I32)
    return np.where(signed < 0, ~signed, signed).astype(F32) * np.nextafter(
        np.float32(2**-31), 0, dtype=F32
    )


@tc.jit
def draw(offsets_ptr, words_ptr, uniform_ptr, normal_ptr, seed):
    at = tl.arange(0, 256)
    offsets = tl.load(offsets_ptr + at)
    words = (*tl.randint4x(seed, offsets), tl.randint(seed, offsets))
    for k in tl.static_range(5):
        tl.store(words_ptr + k * 256 + at, words[k])
    store_rows(uniform_ptr, (*tl.rand4x(seed, offsets), tl.rand(seed, offsets)))
    store_rows(normal_ptr, (tl.randn(seed, offsets),))


@cases(["seed", "dtype"], [(0, I32), (1, I32), (123456789, I64), (2**63 + 2**40 + 5, I64)])
def test_random_numbers(seed, dtype):
    offsets = np.arange(256, dtype=dtype) * (np.iinfo(dtype).max // 300)
    words, floats, normal = unwritten((5, 256), U32), unwritten((5, 256), F32), unwritten(256, F32)
    draw[(1,)](offsets, words, floats, normal, seed)
    expected = philox(seed, offsets)[[0, 1, 2, 3, 0]]
    assert_same(words, expected)
    assert_same(floats, uniform(expected))
    radius, turn = uniform(expected[:2]).astype(F64)
    box_muller = np.sqrt(-2 * np.log(np.maximum(radius, 1e-7))) * np.cos(2 * np.pi * turn)
    assert_close(normal, box_muller, 1e-5, 1e-5)
