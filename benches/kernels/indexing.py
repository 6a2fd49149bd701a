"""Permuting a tile over and over: by indexing it, and in the two ways that need no indexing."""

import triton
import triton.language as tl


@triton.jit
def permute_on_chip(x, order, scratch, out, rounds, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile, index = tl.load(x + at), tl.load(order + at)
    for _ in range(rounds):
        tile = tile[index] + 1
    tl.store(out + at, tile)


@triton.jit
def permute_through_memory(x, order, scratch, out, rounds, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    at = tl.program_id(0) * BLOCK + lane
    tile, index = tl.load(x + at), tl.load(order + at)
    for turn in range(rounds):
        # Taking turns with two copies needs one barrier a round instead of two.
        copy = scratch + (2 * tl.program_id(0) + turn % 2) * BLOCK
        tl.store(copy + lane, tile)
        tl.debug_barrier()
        tile = tl.load(copy + index) + 1
    tl.store(out + at, tile)


@triton.jit
def permute_by_sums(x, order, scratch, out, rounds, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    at = tl.program_id(0) * BLOCK + lane
    tile, index = tl.load(x + at), tl.load(order + at)
    for _ in range(rounds):
        tile = tl.sum(tl.where(index[:, None] == lane[None, :], tile[None, :], 0), 1) + 1
    tl.store(out + at, tile)
