"""A kernel that takes as long as it is told to."""

from kernels import mix
from routes import Step

import tilecall as tc
import tilecall.language as tl


@tc.jit
def slow_mix(x_ptr, n, nanoseconds: tl.int64, SALT: tl.constexpr, BLOCK: tl.constexpr):
    mix(x_ptr, n, SALT, BLOCK)
    end = tl.extra.cuda.globaltimer() + nanoseconds
    now = end - nanoseconds
    while now < end:
        now = tl.extra.cuda.globaltimer()
    tl.store(x_ptr, 0, now == 0)


def slow_step(seconds: float) -> Step:
    meta = {"nanoseconds": int(seconds * 1e9), "SALT": 1, "BLOCK": 1024, "num_warps": 1}
    return Step(slow_mix, meta)
