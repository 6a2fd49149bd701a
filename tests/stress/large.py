"""An array with more elements than a 32-bit offset reaches."""

import numpy as np
from harness import Run, Scenario
from kernels import tuned
from routes import ROUTES, Step

import tilecall as tc
import tilecall.language as tl

CHUNK = 1 << 24
ELEMENTS = (1 << 31) + CHUNK + 77


@tc.jit
def stamp(x_ptr, n, BLOCK: tl.constexpr):
    """No two chunks get the same numbers."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mark = (at + at // CHUNK).to(tl.int8)
    tl.store(x_ptr + at, tl.load(x_ptr + at, at < n) * 2 + mark, at < n)


def large(run: Run) -> None:
    """Kernels are launched and tuned on more than 2³¹ elements."""
    route, zeros = ROUTES[run.route](), np.zeros(ELEMENTS, np.int8)
    steps = [Step(stamp, {"BLOCK": 4096}), Step(tuned(stamp, (2048, 8192)), {})]
    result = route.get(route.chain(steps, zeros)(route.put(zeros)))
    pattern = np.arange(CHUNK).astype(np.uint8)
    for chunk, start in enumerate(range(0, ELEMENTS, CHUNK)):
        found = result[start : start + CHUNK].view(np.uint8)
        assert np.array_equal(found, (pattern[: found.size] + chunk) * 3), f"chunk {chunk} is wrong"
    print(f"{result.size:,} elements")


SCENARIOS = [Scenario(large, short_routes=())]
