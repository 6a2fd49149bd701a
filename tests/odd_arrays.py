"""NumPy arrays as people pass them."""

import numpy as np

import tilecall as tc
import tilecall.language as tl


@tc.jit
def copy_view(x_ptr, shape, strides, out_ptr):
    """Packs a view with two axes of up to 8 each."""
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, 8)[None, :]
    live = (row < shape[0]) & (column < shape[1])
    x = tl.load(x_ptr + row * strides[0] + column * strides[1], live)
    tl.store(out_ptr + row * shape[1] + column, x, live)


def matrix():
    return np.arange(1, 49, dtype=np.float32).reshape(6, 8)


def read_only(array):
    array.flags.writeable = False
    return array


FORWARD_VIEWS = {
    "whole": lambda x: x,
    "sliced": lambda x: x[1::2, 3:7],
    "off 16 bytes": lambda x: x.reshape(-1)[1:41].reshape(5, 8),
    "transposed": lambda x: x.T[2:],
    "empty": lambda x: x[:0],
    "0-d": lambda x: x[2, 3, ...],
}
"""Each takes `matrix()`, in any library."""

VIEWS = FORWARD_VIEWS | {"reversed": lambda x: x[::-1, ::-2]}

NUMPY_VIEWS = VIEWS | {
    "read-only": read_only,
    "broadcast": lambda x: np.broadcast_to(x[1], (3, 8)),
    "column-major": np.asfortranarray,
}


def misaligned(x):
    return np.frombuffer(bytearray(b"?" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def packed_field(x):
    """It starts aligned, and its elements are five bytes apart."""
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", np.uint8)])
    records["value"] = x
    return records["value"]


def swapped(x):
    return x.astype(x.dtype.newbyteorder())
