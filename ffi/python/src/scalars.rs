//! The type and bits of a Python number that a kernel receives at run time.

use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use tilecall_frontend::Number;
use tilecall_ir::DType;

pub type Scalar = (DType, u64);

pub fn from_bool(value: bool, annotation: Option<DType>) -> PyResult<Scalar> {
    from_int(value.into(), annotation.or(Some(DType::Bool)))
}

pub fn from_int(value: i128, annotation: Option<DType>) -> PyResult<Scalar> {
    let raise = match annotation {
        Some(dtype) if dtype.is_float() => PyTypeError::new_err::<String>,
        _ => PyOverflowError::new_err::<String>,
    };
    Number::from_int(value, annotation).map(|it| (it.dtype, it.bits)).map_err(raise)
}

/// With `widen`, a number outside `float32`'s normal range stays a `float64`, as in jax-triton.
pub fn from_float(value: f64, annotation: Option<DType>, widen: bool) -> PyResult<Scalar> {
    let is_wide = widen && value.is_finite() && value != 0.0 && !(value as f32).is_normal();
    let number = Number::from_float(value, annotation.or(is_wide.then_some(DType::F64)));
    number.map(|it| (it.dtype, it.bits)).map_err(PyTypeError::new_err)
}
