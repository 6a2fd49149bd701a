"""The arrays of other libraries, and what stands for them.

NumPy, PyTorch, CuPy and JAX are looked for only among the modules already imported: nobody can pass
their objects otherwise.
"""

import math
import numbers
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

from .. import _native
from ..language import dtype
from ..language._types import ir_name
from .sizes import strides_from_shape


class Marker:
    """An argument that only a launch on JAX arrays takes."""


class _Size(int):
    _shape: tuple[int, ...]

    def __new__(cls, count: int, shape: tuple[int, ...]) -> "_Size":
        size = super().__new__(cls, count)
        size._shape = shape
        return size

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]


class Slot:
    """An array of which only the shape and dtype are known: an operand or a result under XLA."""

    __slots__ = ("dtype", "index", "is_number", "is_result", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: Any, index: int, is_result: bool) -> None:
        self.shape, self.dtype, self.index, self.is_result = shape, dtype, index, is_result
        self.is_number = False
        """Whether the kernel gets its one element, rather than a pointer."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """A count, as in NumPy. It can also be called, as in PyTorch."""
        count = math.prod(self.shape)
        return _Size(count, self.shape) if isinstance(count, int) else count

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    # Heuristics and grids that were written for PyTorch ask these.
    def stride(self, dim: int | None = None) -> Any:
        strides = strides_from_shape(self.shape)
        return strides if dim is None else strides[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def dim(self) -> int:
        return self.ndim

    def element_size(self) -> int:
        return self.itemsize

    def is_contiguous(self) -> bool:
        return True

    def __bool__(self) -> bool:
        self._refuse_value()
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, numbers.Number):
            self._refuse_value()
        return self is other

    __hash__ = object.__hash__

    def _refuse_value(self) -> None:
        if not self.shape:
            raise TypeError(f"the value of a '{type(self).__name__}' is not known while tracing")

    def zero_(self) -> NoReturn:
        raise NotImplementedError(
            "a hook cannot write to a buffer of `tilecall.call`; use `zeroed_outputs`"
        )

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


_LIBRARIES = [
    ("numpy.ma", "MaskedArray", "masked"),
    ("torch.masked", "MaskedTensor", "masked"),
    ("numpy", "ndarray", "numpy"),
    ("numpy", "generic", "numpy scalar"),
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax"),
    ("jax.core", "Tracer", "jax"),
    ("jax", "Ref", "jax"),
]


def library(cls: type) -> str | None:
    """Whose arrays the instances of a class are."""
    for module, name, kind in _LIBRARIES:
        if getattr(sys.modules.get(module), name, None) in cls.__mro__:
            return kind
    if issubclass(cls, Slot):
        return "slot"
    if hasattr(cls, "__cuda_array_interface__") or hasattr(cls, "__dlpack__"):
        return "jax" if hasattr(cls, "__jax_array__") else "exported"
    return "wrapper" if hasattr(cls, "data_ptr") else None


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and library(type(value)) not in (None, "numpy scalar")


def array_dtype(value: Any) -> Any:
    """The dtype that an object of NumPy's, JAX's or PyTorch's names, if any."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(value, type):
        value = numpy.dtype(value) if issubclass(value, numpy.generic) else vars(value).get("dtype")
    return value if any(isinstance(value, it.dtype) for it in (numpy, torch) if it) else None


def mock_arrays(names: Collection[str], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments, with a slot for each of `names` that is a library's dtype."""

    def mock(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(mock, value))
        found = array_dtype(value)
        return value if found is None else Slot((1,), found, 0, False)

    return {name: mock(value) if name in names else value for name, value in named.items()}


def owner(wrapper: Any) -> Any:
    """For an object with a `data_ptr()`: what has the storage that it points into, if anything."""
    found = wrapper if hasattr(wrapper, "untyped_storage") else getattr(wrapper, "base", None)
    return found if hasattr(found, "untyped_storage") else None


def locate(wrapper: Any) -> tuple[int, int, int, int | None]:
    """For an object with a `data_ptr()`: that address, the extent behind it, and its GPU."""
    if owner(wrapper) is None:
        raise TypeError(
            f"the extent of a `{type(wrapper).__name__}` is unknown; give it the "
            "`untyped_storage` method of the tensor behind it, or that tensor as `base`"
        )
    storage = owner(wrapper).untyped_storage()
    start, device = storage.data_ptr(), storage.device
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"kernels do not run on the device `{device}`")
    gpu = device.index if device.type == "cuda" else None
    return wrapper.data_ptr(), start, start + storage.nbytes(), gpu


def read_cuda_interface(interface: Mapping[str, Any]) -> tuple[str, int, bool, list[Any]]:
    """A dtype's name, an address, whether it is read-only, and each axis's length and stride."""
    if interface.get("mask") is not None:
        raise TypeError("it has a mask, which a kernel cannot see")
    shape, code = interface["shape"], interface["typestr"]
    order, kind, size = code[0], code[1], int(code[2:] or 0)
    if order == ">" and size > 1:
        raise TypeError("its bytes are swapped")
    name = "bool" if kind == "b" else f"{_KINDS[kind]}{8 * size}" if kind in _KINDS else code
    strides = interface.get("strides") or [size * step for step in strides_from_shape(shape)]
    address, is_read_only = interface["data"]
    return name, address or 0, bool(is_read_only), list(zip(shape, strides, strict=True))


def axes_of(array: Any) -> list[tuple[int, int]] | None:
    """The lengths and strides of the array's bytes, unless it is a wrapper that hides them."""
    if hasattr(array, "data_ptr"):
        tensor = array if hasattr(array, "stride") else owner(array)
        needed = ("shape", "stride", "element_size")
        if not all(hasattr(tensor, it) for it in needed) or tensor.data_ptr() != array.data_ptr():
            return None
        size = tensor.element_size()
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        return [(length, stride * size) for length, stride in axes] + [(size, 1)]
    if hasattr(array, "__cuda_array_interface__"):
        interface = array.__cuda_array_interface__
        return read_cuda_interface(interface)[3] + [(int(interface["typestr"][2:]), 1)]
    return [*zip(array.shape, array.strides, strict=True), (array.itemsize, 1)]


def exported_stream(array: Any) -> int | None:
    """The `CUstream` that an exported array's work is on, if any. DLPack's is the default one."""
    interface = getattr(array, "__cuda_array_interface__", {"stream": _DEFAULT_STREAM})
    stream: int | None = interface.get("stream")
    return 0 if stream == _DEFAULT_STREAM else stream


_DEFAULT_STREAM = 1
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}

# From the names of NumPy, ml_dtypes and PyTorch to those of the tile IR.
_ELEMENT_TYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
}


def element_type(array_dtype: Any) -> str:
    if type(array_dtype) is dtype:
        return ir_name(array_dtype)
    if not getattr(array_dtype, "isnative", True):
        raise TypeError(
            "its bytes are swapped; convert it with `x.astype(x.dtype.newbyteorder('='))`"
        )
    name = str(array_dtype).removeprefix("torch.")
    if name not in _ELEMENT_TYPES:
        raise TypeError(f"kernels do not support {name}, only {', '.join(_ELEMENT_TYPES)}")
    return _ELEMENT_TYPES[name]


def current_gpu() -> int | None:
    """PyTorch's current GPU, or without PyTorch the first."""
    if torch := sys.modules.get("torch"):
        return int(torch.cuda.current_device()) if torch.cuda.is_available() else None
    return 0 if _native.gpu_count() else None


def stream_getter(name: str) -> Callable[[int], int]:
    """A function from a GPU's ordinal to the library's current `CUstream` there."""
    module = sys.modules[name]
    if name == "cupy":
        return lambda device: int(module.cuda.get_current_stream(device).ptr)
    # The public way builds a Stream object, which takes longer than the rest of a launch.
    raw: Callable[[int], int] | None = getattr(module._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda device: int(module.cuda.current_stream(device).cuda_stream))


def any_stream(device: int) -> int:
    """For memory of no known library: PyTorch's current stream, or without PyTorch the default."""
    return stream_getter("torch")(device) if "torch" in sys.modules else 0


def is_descriptor_class(cls: type) -> bool:
    """Whether a class is tilecall's `TensorDescriptor` or Triton's, which has the same fields."""
    modules = ("tilecall._arrays.descriptor", "triton.tools.tensor_descriptor")
    return any(c.__name__ == "TensorDescriptor" and c.__module__ in modules for c in cls.__mro__)


def is_descriptor(value: object) -> bool:
    return hasattr(value, "block_shape") and is_descriptor_class(type(value))


def arrays_in(value: Any) -> list[Any]:
    """The arrays of an argument, which may be a tuple or a descriptor."""
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays_in(item)]
    if is_descriptor(value):
        return [value.base]
    return [] if value is None or isinstance(value, numbers.Number) else [value]
