//! The type and bits of a Python number that a kernel receives at run time.

use half::{bf16, f16};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use tilecall_ir::DType;

pub type Scalar = (DType, u64);

pub fn from_bool(value: bool, annotation: Option<DType>) -> PyResult<Scalar> {
    from_int(value.into(), annotation.or(Some(DType::Bool)))
}

pub fn from_int(value: i128, annotation: Option<DType>) -> PyResult<Scalar> {
    let fits = |dtype: &DType| dtype.int_value(value as u64) == value;
    let dtype = match annotation {
        Some(dtype) if dtype.is_float() => return from_float(value as f64, annotation, false),
        Some(dtype) => Some(dtype).filter(fits),
        None => [DType::I32, DType::I64, DType::U64].into_iter().find(fits),
    };
    dtype.map(|dtype| (dtype, value as u64 & dtype.mask())).ok_or_else(|| {
        let room = annotation.map_or("64 bits", DType::name);
        PyOverflowError::new_err(format!("{value} does not fit in {room}"))
    })
}

/// With `widen`, a number outside `float32`'s normal range stays a `float64`, as in jax-triton.
pub fn from_float(value: f64, annotation: Option<DType>, widen: bool) -> PyResult<Scalar> {
    let is_wide = widen && value.is_finite() && value != 0.0 && !(value as f32).is_normal();
    let dtype = annotation.unwrap_or(if is_wide { DType::F64 } else { DType::F32 });
    let bits = match dtype {
        DType::F64 => value.to_bits(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
        DType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
        _ => {
            let reason =
                format!("{value:?} cannot be passed as {dtype}, which it is annotated with");
            return Err(PyTypeError::new_err(reason));
        }
    };
    Ok((dtype, bits))
}

/// Narrows so that rounding again, to a 16-bit float, gives what rounding once would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}
