//! Tensor descriptors made on the host.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;
use tilecall_frontend::Padding;
use tilecall_ir::DType;

/// What the base and every stride but the last must be multiples of, in bytes.
const ALIGNMENT: u64 = 16;
const MAX_AXES: usize = 5;
/// Descriptors of ragged arrays give an axis this length to mean that it has no end.
const ENDLESS: i64 = 1 << 30;

pub type Axes = SmallVec<[i64; MAX_AXES]>;

/// A descriptor's fields as they are at this launch; hooks change them between launches.
pub struct Descriptor<'py> {
    pub base: Bound<'py, PyAny>,
    pub shape: Axes,
    pub strides: Axes,
    pub block_shape: Vec<u32>,
    pub padding: Padding,
}

impl<'py> Descriptor<'py> {
    pub fn read(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let axes = |field: &Bound<'py, PyString>| -> PyResult<Axes> {
            let value = object.getattr(field)?;
            let axes = value.try_iter().and_then(|it| it.map(|n| n?.extract::<i64>()).collect());
            axes.map_err(|_| {
                PyTypeError::new_err(format!("its `{field}` must be integers, not {value:?}"))
            })
        };
        let (shape, strides) = (axes(intern!(py, "shape"))?, axes(intern!(py, "strides"))?);
        let block = axes(intern!(py, "block_shape"))?;
        let rank = shape.len();
        if !(1..=MAX_AXES).contains(&rank) || strides.len() != rank || block.len() != rank {
            return Err(PyValueError::new_err(format!(
                "its shape {shape:?}, strides {strides:?} and block shape {block:?} need the same \
                 number of axes, from 1 to {MAX_AXES}"
            )));
        }
        if !shape.iter().chain(&block).all(|length| (0..=i32::MAX.into()).contains(length)) {
            return Err(PyValueError::new_err(format!(
                "its shape {shape:?} and block shape {block:?} need lengths from 0 to {}",
                i32::MAX
            )));
        }
        let padding = object.getattr(intern!(py, "padding"))?;
        let padding = match padding.extract::<&str>() {
            Ok("zero") => Padding::Zero,
            Ok("nan") => Padding::Nan,
            _ => {
                let reason = format!("its padding must be 'zero' or 'nan', not {padding:?}");
                return Err(PyValueError::new_err(reason));
            }
        };
        // `tilecall.call` rounds the base itself, and passes on a descriptor without this.
        let rounds = object.getattr_opt(intern!(py, "round_f32_to_tf32"))?;
        if rounds.map_or(Ok(false), |rounds| rounds.is_truthy())? {
            return Err(PyValueError::new_err("only `tilecall.call` has `round_f32_to_tf32`"));
        }
        let block_shape = block.iter().map(|&length| length as u32).collect();
        let base = object.getattr(intern!(py, "base"))?;
        Ok(Self { base, shape, strides, block_shape, padding })
    }

    /// The compiled code relies on all of this. XLA's buffers have no `address` yet, and are aligned.
    pub fn check_layout(&self, dtype: DType, address: Option<u64>) -> PyResult<()> {
        let strides = &self.strides;
        let elements = (ALIGNMENT / u64::from(dtype.bytes())) as i64;
        let (outer, last) = strides.split_at(strides.len() - 1);
        let problem = if last != [1] {
            format!("its strides {strides:?} must end with 1")
        } else if outer.iter().any(|stride| stride % elements != 0) {
            format!(
                "its strides {strides:?}, but for the last, must be multiples of {ALIGNMENT} bytes"
            )
        } else if address.is_some_and(|address| address % ALIGNMENT != 0) {
            format!("its base must be aligned to {ALIGNMENT} bytes")
        } else {
            return Ok(());
        };
        Err(PyValueError::new_err(problem))
    }

    /// `vmap` and `shard_map` shrink the base of a descriptor that crosses them, and not its shape.
    pub fn check_extent(&self, elements: u64) -> PyResult<()> {
        let Self { shape, strides, .. } = self;
        let reach = |(&length, &stride): (&i64, &i64)| i128::from(length - 1) * i128::from(stride);
        let reaches = || shape.iter().zip(strides).map(reach);
        let is_inside = reaches().all(|it| it >= 0) && reaches().sum::<i128>() < elements.into();
        if is_inside || shape.iter().any(|&length| length == 0 || length >= ENDLESS) {
            return Ok(());
        }
        Err(PyValueError::new_err(format!(
            "its shape {shape:?} and strides {strides:?} reach past the {elements} elements of its \
             base; under `vmap` or `shard_map`, make the descriptor inside"
        )))
    }
}
