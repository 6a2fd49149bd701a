//! Reads the arrays of other libraries through Python's protocols and attributes, so that none of
//! them is a dependency.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use tilecall_ir::DType;
use tilecall_runtime::{Access, Backend, Binding, Buffer};

use crate::boundary::errors::detached;
use crate::values::dlpack;
use crate::values::objects::{Library, helpers};
use crate::values::place::Place;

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
        Library::Exported => return exported(array),
        Library::Masked => {
            return Err(PyTypeError::new_err(
                "it has a mask, which a kernel cannot see; fill in the masked elements, or pass \
                 the data and the mask apart",
            ));
        }
        Library::Jax => {
            return Err(PyTypeError::new_err(
                "a JAX array is immutable, and a launch works in place; use `tilecall.call`",
            ));
        }
    };
    let dtype = dtype_of(array)?;
    Ok((dtype, read_memory(array, dtype)?))
}

/// The lengths and strides of an array's bytes. A wrapper may not tell.
pub fn axes_of_bytes(
    array: &Bound<'_, PyAny>,
    library: Library,
) -> PyResult<Option<Vec<(u64, i64)>>> {
    if matches!(library, Library::Exported) && !array.hasattr("__cuda_array_interface__")? {
        let ((dtype, ..), axes) = dlpack::read_exported(array)?;
        return Ok(Some([axes, vec![(dtype.bytes().into(), 1)]].concat()));
    }
    helpers(array.py())?.call_method1("axes_of", (array,))?.extract()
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

/// The extent of a view. Each axis is a length and a stride in bytes.
fn extent(
    (address, access): (u64, Access),
    dtype: DType,
    axes: impl Iterator<Item = (u64, i64)> + Clone,
) -> PyResult<Buffer> {
    let bytes = dtype.bytes();
    let buffer = Buffer::strided(address, bytes.into(), axes.clone(), access);
    let is_odd = |&(length, stride): &(u64, i64)| length > 1 && stride & i64::from(bytes - 1) != 0;
    match axes.into_iter().find(is_odd) {
        Some((_, stride)) if !buffer.is_empty() => Err(PyValueError::new_err(format!(
            "its stride of {stride} bytes is not aligned to its {bytes}-byte elements; pass an \
             aligned copy"
        ))),
        _ => Ok(buffer),
    }
}

/// The extent of a writable array with a `shape`. `strides` counts in units of `stride_bytes`.
fn strided(
    array: &Bound<'_, PyAny>,
    address: u64,
    dtype: DType,
    (strides, stride_bytes): (Bound<'_, PyAny>, u32),
) -> PyResult<Buffer> {
    let shape = array.getattr(intern!(array.py(), "shape"))?;
    let axes = shape.cast::<PyTuple>()?.iter().zip(strides.cast::<PyTuple>()?).map(|(n, step)| {
        Ok((n.extract()?, step.extract::<i64>()?.saturating_mul(stride_bytes.into())))
    });
    let axes: SmallVec<[(u64, i64); 6]> = axes.collect::<PyResult<_>>()?;
    extent((address, Access::ReadWrite), dtype, axes.iter().copied())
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
        let buffer = extent((view.buf as u64, access), dtype, axes);
        ffi::PyBuffer_Release(&mut view);
        Ok(Memory::Real(buffer?, Place::Host))
    }
}

/// The commonest kind, which runs no Python code: a tensor of PyTorch's on a GPU.
///
/// It is inlined because returning a buffer through memory stalls for as long as reading it takes.
#[inline(always)]
pub fn read_gpu_tensor(tensor: &Bound<'_, PyAny>) -> Option<(DType, Buffer, Place)> {
    let found @ (_, buffer, place) = dlpack::read_torch(tensor)?;
    (buffer.address != 0 && place != Place::Host && !is_negated(tensor).ok()?).then_some(found)
}

/// Whether PyTorch negates the tensor's memory whenever it reads it. DLPack does not say.
#[inline(always)]
fn is_negated(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    tensor.call_method0(intern!(tensor.py(), "is_neg"))?.is_truthy()
}

fn torch(tensor: &Bound<'_, PyAny>) -> PyResult<(DType, Memory)> {
    let py = tensor.py();
    let (dtype, mut buffer, place) =
        dlpack::read_torch(tensor).map_or_else(|| torch_attributes(tensor), Ok)?;
    if is_negated(tensor)? {
        return Err(PyValueError::new_err("its memory holds its negation; pass `x.resolve_neg()`"));
    }
    if buffer.address == 0 && !buffer.is_empty() {
        return Err(PyValueError::new_err("the tensor has no memory behind it"));
    }
    // As on a GPU, a view leads to all of its storage. Only the debugger holds it to less.
    if place == Place::Host
        && !buffer.is_empty()
        && Backend::from_env().ok() != Some(Backend::Interpret)
    {
        let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
        let bytes: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
        buffer.start = storage.call_method0(intern!(py, "data_ptr"))?.extract()?;
        buffer.end = buffer.start + bytes;
    }
    Ok((dtype, Memory::Real(buffer, place)))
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
        strided(tensor, address, dtype, (strides, dtype.bytes()))?
    };
    Ok((dtype, buffer, place))
}

fn cupy(array: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Memory> {
    let py = array.py();
    let data = array.getattr(intern!(py, "data"))?;
    let address = data.getattr(intern!(py, "ptr"))?.extract()?;
    let place = Place::Gpu(data.getattr(intern!(py, "device_id"))?.extract()?);
    let strides = array.getattr(intern!(py, "strides"))?;
    Ok(Memory::Real(strided(array, address, dtype, (strides, 1))?, place))
}

fn exported(array: &Bound<'_, PyAny>) -> PyResult<(DType, Memory)> {
    let py = array.py();
    let Some(interface) = array.getattr_opt(intern!(py, "__cuda_array_interface__"))? else {
        let ((dtype, buffer, place), _) = dlpack::read_exported(array)?;
        return Ok((dtype, Memory::Real(buffer, place)));
    };
    let found = helpers(py)?.call_method1("read_cuda_interface", (interface,))?;
    let (dtype, address, is_read_only, axes): (Bound<PyAny>, u64, bool, Vec<_>) =
        found.extract()?;
    let dtype = element_type(&dtype)?;
    let access = if is_read_only { Access::ReadOnly } else { Access::ReadWrite };
    let buffer = extent((address, access), dtype, axes.iter().copied())?;
    let place = match buffer.is_empty() {
        true => Place::Host,
        false => Place::Gpu(detached(py, || tilecall_runtime::device_of(address))?),
    };
    Ok((dtype, Memory::Real(buffer, place)))
}

fn wrapper(object: &Bound<'_, PyAny>, _: DType) -> PyResult<Memory> {
    let located = helpers(object.py())?.call_method1("locate", (object,))?;
    let (address, start, end, gpu): (u64, u64, u64, Option<u32>) = located.extract()?;
    let buffer = Buffer { address, start, end, access: Access::ReadWrite };
    Ok(Memory::Real(buffer, gpu.map_or(Place::Host, Place::Gpu)))
}

fn slot(slot: &Bound<'_, PyAny>, _: DType) -> PyResult<Memory> {
    binding_of(slot).map(Memory::Slot)
}

pub fn binding_of(slot: &Bound<'_, PyAny>) -> PyResult<Binding> {
    let py = slot.py();
    let index = slot.getattr(intern!(py, "index"))?.extract()?;
    let is_result = slot.getattr(intern!(py, "is_result"))?.is_truthy()?;
    Ok(if is_result { Binding::Result(index) } else { Binding::Operand(index) })
}
