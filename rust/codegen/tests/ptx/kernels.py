"""The kernels of the back end's own tests."""

import tilecall as tc
import tilecall.language as tl


@tc.jit
def matmul(a_ptr, b_ptr, c_ptr, depth, SIDE: tl.constexpr, STEP: tl.constexpr):
    side, k = tl.arange(0, SIDE), tl.arange(0, STEP)
    acc = tl.zeros((SIDE, SIDE), tl.float32)
    for done in range(0, depth, STEP):
        a = tl.load(a_ptr + side[:, None] * depth + (done + k)[None, :])
        b = tl.load(b_ptr + (done + k)[:, None] * SIDE + side[None, :])
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + side[:, None] * SIDE + side[None, :], acc.to(tl.float16))


@tc.jit
def centre(x_ptr, out_ptr, N: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, N))
    tl.store(out_ptr + tl.arange(0, N), x - tl.max(x))


@tc.jit
def reverse(x_ptr, N: tl.constexpr):
    tl.store(x_ptr + tl.arange(0, N), tl.load(x_ptr + N - 1 - tl.arange(0, N)))


@tc.jit
def logarithm(x_ptr):
    tl.store(x_ptr, tl.log(tl.load(x_ptr)))


@tc.jit
def assembled(x_ptr, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr):
    at = x_ptr + tl.arange(0, 256)
    tl.store(at, tl.inline_asm_elementwise(TEXT, CONSTRAINTS, [tl.load(at)], tl.uint8, True, 4))


@tc.jit
def receive(flag_ptr, x_ptr):
    while tl.load(flag_ptr, volatile=True) == 0:
        pass
    tl.atomic_add(flag_ptr, 0, sem="acquire")
    tl.store(x_ptr + 512 + tl.arange(0, 512), tl.load(x_ptr + tl.arange(0, 512)))
