//! Reads a PyTorch tensor with one C call, through DLPack's exchange table. Asking for the same
//! facts as Python attributes takes six calls, and longer than the rest of a launch.
//!
//! The layouts are those of DLPack 1.2 and later.

use std::ffi::{c_int, c_void};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};
use tilecall_ir::DType;
use tilecall_runtime::{Access, Buffer};

use crate::arrays::Place;

const MAJOR_VERSION: u32 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;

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
    /// In elements.
    strides: Option<std::ptr::NonNull<i64>>,
    byte_offset: u64,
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
        let (tensor, parameter) =
            (torch.getattr("Tensor")?, torch.getattr("nn")?.getattr("Parameter")?);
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

/// Nothing for an older PyTorch or an unusual tensor, whose attributes then say what it is.
pub fn read(tensor: &Bound<'_, PyAny>) -> Option<(DType, Buffer, Place)> {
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
    let dtype = view.dtype()?;
    let place = match view.device_kind {
        CPU => Place::Host,
        CUDA => Place::Gpu(u32::try_from(view.device).ok()?),
        _ => return None,
    };
    let (shape, strides, bytes) = (view.shape?, view.strides?, i64::from(dtype.bytes()));
    let axes = (0..view.rank as usize).map(|axis| {
        // SAFETY: both lists have `rank` items, and stay as they are until Python runs again.
        let (length, stride) = unsafe { (shape.add(axis).read(), strides.add(axis).read()) };
        (length as u64, stride.saturating_mul(bytes))
    });
    let address = view.data as u64 + view.byte_offset;
    Some((dtype, Buffer::strided(address, bytes as u64, axes, Access::ReadWrite), place))
}

impl Tensor {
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
