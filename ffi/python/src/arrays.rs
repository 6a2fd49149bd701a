//! Reads the arrays of NumPy, PyTorch and CuPy through Python's protocols and attributes, so
//! that none of them is a dependency.

use std::fmt;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use tilecall_ir::DType;
use tilecall_runtime::{Access, Backend, Binding, Buffer};

use crate::dlpack;
use crate::objects::{Library, helpers};

/// Where an array's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Gpu(u32),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the CPU"),
            Self::Gpu(ordinal) => write!(f, "GPU {ordinal}"),
        }
    }
}

pub enum Memory {
    Real(Buffer, Place),
    /// XLA supplies it.
    Slot(Binding),
}

pub fn read(array: &Bound<'_, PyAny>, library: Library) -> PyResult<(DType, Memory)> {
    let read_memory = match library {
        Library::NumPy => numpy,
        Library::Torch => return torch(array),
        Library::CuPy => cupy,
        Library::Slot => slot,
        Library::Wrapper => wrapper,
        Library::Jax => {
            return Err(PyTypeError::new_err(
                "a JAX array is immutable, and a launch works in place; use `tilecall.call`",
            ));
        }
    };
    let dtype = dtype_of(array)?;
    Ok((dtype, read_memory(array, dtype)?))
}

fn dtype_of(array: &Bound<'_, PyAny>) -> PyResult<DType> {
    element_type(&array.getattr(intern!(array.py(), "dtype"))?)
}

/// The element type for a dtype of any of the libraries.
pub fn element_type(dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    // Maps each dtype seen to a position in `DType::ALL`.
    static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = dtype.py();
    let known = KNOWN.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    if let Some(position) = known.get_item(dtype)? {
        return Ok(DType::ALL[position.extract::<usize>()?]);
    }
    let name: String = helpers(py)?.call_method1("element_type", (dtype,))?.extract()?;
    let position = DType::ALL.iter().position(|known| known.name() == name);
    let position = position.ok_or_else(|| PyTypeError::new_err(format!("no dtype is `{name}`")))?;
    known.set_item(dtype, position)?;
    Ok(DType::ALL[position])
}

/// The extent of a view. `strides` counts in units of `stride_bytes`.
fn strided(
    array: &Bound<'_, PyAny>,
    (address, access): (u64, Access),
    dtype: DType,
    (strides, stride_bytes): (Bound<'_, PyAny>, u32),
) -> PyResult<Buffer> {
    let shape = array.getattr(intern!(array.py(), "shape"))?;
    let axes = shape.cast::<PyTuple>()?.iter().zip(strides.cast::<PyTuple>()?).map(|(n, step)| {
        Ok((n.extract()?, step.extract::<i64>()?.saturating_mul(stride_bytes.into())))
    });
    let axes: SmallVec<[(u64, i64); 6]> = axes.collect::<PyResult<_>>()?;
    Ok(Buffer::strided(address, dtype.bytes().into(), axes, access))
}

fn numpy(array: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Memory> {
    let mut view = ffi::Py_buffer::new();
    // SAFETY: the view is read before it is released. It has strides, since they were asked for.
    // The format is not, because the dtypes of `ml_dtypes` have none.
    unsafe {
        if ffi::PyObject_GetBuffer(array.as_ptr(), &mut view, ffi::PyBUF_STRIDES) != 0 {
            return Err(PyErr::fetch(array.py()));
        }
        let access = if view.readonly != 0 { Access::ReadOnly } else { Access::ReadWrite };
        let axis = |at| (*view.shape.add(at) as u64, *view.strides.add(at) as i64);
        let axes = (0..view.ndim as usize).map(axis);
        let buffer = Buffer::strided(view.buf as u64, dtype.bytes().into(), axes, access);
        ffi::PyBuffer_Release(&mut view);
        Ok(Memory::Real(buffer, Place::Host))
    }
}

fn torch(tensor: &Bound<'_, PyAny>) -> PyResult<(DType, Memory)> {
    let (dtype, buffer, place) = match dlpack::read(tensor) {
        Some(found) => found,
        None => torch_attributes(tensor)?,
    };
    Ok((dtype, torch_memory(tensor, buffer, place)?))
}

fn torch_attributes(tensor: &Bound<'_, PyAny>) -> PyResult<(DType, Buffer, Place)> {
    let (py, dtype) = (tensor.py(), dtype_of(tensor)?);
    let place = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
        Place::Gpu(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
    } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        Place::Host
    } else {
        let device = tensor.getattr("device")?;
        return Err(PyValueError::new_err(format!("kernels do not run on the device `{device}`")));
    };
    let address = tensor.call_method0(intern!(py, "data_ptr"))?.extract()?;
    let buffer = if tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()? {
        let bytes = tensor.getattr(intern!(py, "nbytes"))?.extract()?;
        Buffer::contiguous(address, bytes, Access::ReadWrite)
    } else {
        let strides = tensor.call_method0(intern!(py, "stride"))?;
        strided(tensor, (address, Access::ReadWrite), dtype, (strides, dtype.bytes()))?
    };
    Ok((dtype, buffer, place))
}

fn torch_memory(tensor: &Bound<'_, PyAny>, buffer: Buffer, place: Place) -> PyResult<Memory> {
    if buffer.address == 0 && !buffer.is_empty() {
        return Err(PyValueError::new_err("the tensor has no memory behind it"));
    }
    if place == Place::Host
        && !buffer.is_empty()
        && Backend::from_env().ok() != Some(Backend::Interpret)
    {
        let py = tensor.py();
        // As on a GPU, a view leads to all of its storage. Only the debugger holds it to less.
        let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
        let start: u64 = storage.call_method0(intern!(py, "data_ptr"))?.extract()?;
        let bytes: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
        return Ok(Memory::Real(Buffer { start, end: start + bytes, ..buffer }, place));
    }
    Ok(Memory::Real(buffer, place))
}

fn cupy(array: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Memory> {
    let py = array.py();
    let data = array.getattr(intern!(py, "data"))?;
    let address = data.getattr(intern!(py, "ptr"))?.extract()?;
    let place = Place::Gpu(data.getattr(intern!(py, "device_id"))?.extract()?);
    let strides = array.getattr(intern!(py, "strides"))?;
    Ok(Memory::Real(strided(array, (address, Access::ReadWrite), dtype, (strides, 1))?, place))
}

fn wrapper(object: &Bound<'_, PyAny>, _: DType) -> PyResult<Memory> {
    let located = helpers(object.py())?.call_method1("locate", (object,))?;
    let (address, start, end, gpu): (u64, u64, u64, Option<u32>) = located.extract()?;
    let buffer = Buffer { address, start, end, access: Access::ReadWrite };
    Ok(Memory::Real(buffer, gpu.map_or(Place::Host, Place::Gpu)))
}

fn slot(slot: &Bound<'_, PyAny>, _: DType) -> PyResult<Memory> {
    let py = slot.py();
    let index = slot.getattr(intern!(py, "index"))?.extract()?;
    let is_result = slot.getattr(intern!(py, "is_result"))?.is_truthy()?;
    Ok(Memory::Slot(if is_result { Binding::Result(index) } else { Binding::Operand(index) }))
}

/// The `CUstream` that the library is now queueing its own work on, for that GPU.
pub fn current_stream(py: Python<'_>, library: Library, device: u32) -> PyResult<usize> {
    static TORCH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static CUPY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (getter, name) = match library {
        Library::CuPy => (&CUPY, "cupy"),
        _ => (&TORCH, "torch"),
    };
    let find = || helpers(py)?.call_method1("stream_getter", (name,)).map(Bound::unbind);
    getter.get_or_try_init(py, find)?.bind(py).call1((device,))?.extract()
}
