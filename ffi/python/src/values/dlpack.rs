//! Reads arrays through DLPack, in the layouts of its major version 1.
//!
//! A PyTorch tensor takes one C call, through the exchange table. Asking for the same facts as
//! Python attributes takes six calls, and longer than the rest of a launch.

use std::ffi::{c_int, c_void};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyType};
use tilecall_ir::DType;
use tilecall_runtime::{Access, Buffer};

use crate::values::place::Place;

const MAJOR_VERSION: u32 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

type ImportedArray = (DType, Buffer, Place);

#[derive(Default)]
#[repr(C)]
struct Tensor {
    data: usize,
    device_kind: i32,
    device: i32,
    rank: i32,
    number_kind: u8,
    bits: u8,
    lanes: u16,
    shape: Option<std::ptr::NonNull<i64>>,
    /// In elements. Without strides the tensor is row-major.
    strides: Option<std::ptr::NonNull<i64>>,
    byte_offset: u64,
}

/// What `__dlpack__` gives.
#[repr(C)]
struct Export {
    version: [u32; 2],
    owner: [*const c_void; 2],
    flags: u64,
    tensor: Tensor,
}

type Describe = unsafe extern "C" fn(*mut PyObject, *mut Tensor) -> c_int;

/// The start of the table.
#[repr(C)]
struct Table {
    version: [u32; 2],
    older_table: *const c_void,
    owning_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

struct Exchange {
    /// `Tensor` and `Parameter`. Other subclasses may answer in Python for memory that they wrap.
    classes: [Py<PyType>; 2],
    describe: Describe,
}

impl Exchange {
    fn find(py: Python<'_>) -> PyResult<Option<Self>> {
        let torch = py.import("torch")?;
        let tensor = torch.getattr("Tensor")?;
        let parameter = torch.getattr("nn")?.getattr("Parameter")?;
        let capsule = tensor.getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<Table>();
        let classes = [tensor.cast_into()?.unbind(), parameter.cast_into()?.unbind()];
        // SAFETY: a capsule of that name holds a table that lives as long as the process. Every
        // version starts with its number, and one major version has one layout.
        let describe = unsafe {
            if table.cast::<u32>().read() == MAJOR_VERSION { table.as_ref().describe } else { None }
        };
        Ok(describe.map(|describe| Self { classes, describe }))
    }
}

/// A tensor's memory. With an older PyTorch or an unusual tensor, its attributes must say instead.
#[inline(always)]
pub fn read_torch(tensor: &Bound<'_, PyAny>) -> Option<ImportedArray> {
    static EXCHANGE: PyOnceLock<Option<Exchange>> = PyOnceLock::new();
    let py = tensor.py();
    let Exchange { classes: [plain, parameter], describe } =
        EXCHANGE.get_or_init(py, || Exchange::find(py).ok().flatten()).as_ref()?;
    let class = tensor.get_type_ptr().cast();
    if class != plain.as_ptr() && class != parameter.as_ptr() {
        return None;
    }
    let mut view = Tensor::default();
    // SAFETY: the object has the class that the function is for, and this thread is attached.
    if unsafe { describe(tensor.as_ptr(), &mut view) } != 0 {
        drop(PyErr::take(py));
        return None;
    }
    let (dtype, place) = (view.dtype()?, view.place()?);
    // SAFETY: the lists stay as they are until Python runs again.
    let (shape, strides) = unsafe { (view.list(view.shape)?, view.list(view.strides)?) };
    Some((dtype, view.extent(dtype, shape, strides, Access::ReadWrite), place))
}

/// An array's own memory. On a GPU, its library orders its work before the default stream's.
///
/// It comes with the length of each axis, and its stride in bytes.
pub fn read_exported(array: &Bound<'_, PyAny>) -> PyResult<(ImportedArray, Vec<(u64, i64)>)> {
    let py = array.py();
    let too_old = || PyTypeError::new_err("it does not support DLPack 1");
    let request = PyDict::new(py);
    request.set_item("max_version", (MAJOR_VERSION, 0))?;
    request.set_item("copy", false)?;
    request.set_item("stream", py.None())?;
    let capsule = array
        .call_method("__dlpack__", (), Some(&request))
        .map_err(|error| if error.is_instance_of::<PyTypeError>(py) { too_old() } else { error })?;
    let capsule = capsule.cast_into::<PyCapsule>()?;
    let export = capsule.pointer_checked(Some(c"dltensor_versioned")).map_err(|_| too_old())?;
    // SAFETY: a capsule of that name starts with its version, and one major version has one layout.
    // It owns the export and its lists, and outlives these references.
    let (flags, view, shape, strides) = unsafe {
        if export.cast::<u32>().read() != MAJOR_VERSION {
            return Err(too_old());
        }
        let Export { flags, tensor, .. } = export.cast::<Export>().as_ref();
        (flags, tensor, tensor.list(tensor.shape).unwrap_or_default(), tensor.list(tensor.strides))
    };
    if flags & COPIED != 0 {
        return Err(PyValueError::new_err("it gave a copy of itself, and a launch works in place"));
    }
    let dtype = view.dtype().ok_or_else(|| {
        let Tensor { number_kind, bits, .. } = view;
        PyTypeError::new_err(format!(
            "kernels do not support DLPack's type {number_kind} of {bits} bits"
        ))
    })?;
    let place = view.place().ok_or_else(|| {
        let kind = view.device_kind;
        PyValueError::new_err(format!("kernels do not run on DLPack's device type {kind}"))
    })?;
    let access = if flags & READ_ONLY != 0 { Access::ReadOnly } else { Access::ReadWrite };
    let flat = [shape.iter().product()];
    let (shape, strides) = strides.map_or((&flat[..], &[1][..]), |strides| (shape, strides));
    let buffer = view.extent(dtype, shape, strides, access);
    Ok(((dtype, buffer, place), axes(dtype, shape, strides).collect()))
}

#[inline(always)]
fn axes(dtype: DType, shape: &[i64], strides: &[i64]) -> impl Iterator<Item = (u64, i64)> {
    let bytes = dtype.bytes().into();
    shape.iter().zip(strides).map(move |(&n, stride)| (n as u64, stride.saturating_mul(bytes)))
}

impl Tensor {
    /// # Safety
    /// `list` must be the shape or the strides, and outlive the result.
    unsafe fn list(&self, list: Option<std::ptr::NonNull<i64>>) -> Option<&[i64]> {
        // SAFETY: either has `rank` items.
        Some(unsafe { std::slice::from_raw_parts(list?.as_ptr(), self.rank.try_into().ok()?) })
    }

    #[inline(always)]
    fn extent(&self, dtype: DType, shape: &[i64], strides: &[i64], access: Access) -> Buffer {
        let address = self.data as u64 + self.byte_offset;
        Buffer::strided(address, dtype.bytes().into(), axes(dtype, shape, strides), access)
    }

    fn place(&self) -> Option<Place> {
        match self.device_kind {
            CPU | CUDA_PINNED => Some(Place::Host),
            CUDA | CUDA_MANAGED => self.device.try_into().ok().map(Place::Gpu),
            _ => None,
        }
    }

    #[inline(always)]
    fn dtype(&self) -> Option<DType> {
        Some(match (self.number_kind, self.bits, self.lanes) {
            (0, 8, 1) => DType::I8,
            (0, 16, 1) => DType::I16,
            (0, 32, 1) => DType::I32,
            (0, 64, 1) => DType::I64,
            (1, 8, 1) => DType::U8,
            (1, 16, 1) => DType::U16,
            (1, 32, 1) => DType::U32,
            (1, 64, 1) => DType::U64,
            (2, 16, 1) => DType::F16,
            (2, 32, 1) => DType::F32,
            (2, 64, 1) => DType::F64,
            (4, 16, 1) => DType::BF16,
            (6, 8, 1) => DType::Bool,
            (10, 8, 1) => DType::F8E4M3,
            (12, 8, 1) => DType::F8E5M2,
            _ => return None,
        })
    }
}
