//! What an autotuner's remembered winner depends on, besides its key.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tilecall_runtime::Backend;

use crate::arrays::{self, Memory, Place};
use crate::errors::from_runtime;
use crate::objects::{View, check_sizes, deeper};
use crate::short_bytes::ShortBytes;
use crate::shutdown::Visit;

/// Bytes that are equal for arguments whose arrays have the same dtypes and run in the same
/// place. Values that are not usable arrays add nothing; launching them reports why.
#[pyfunction]
pub fn placement<'py>(kernel: &str, named: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyBytes>> {
    let py = named.py();
    let _visit = Visit::begin(py);
    // This comes first in a tuned launch, whose key would take for ever to make.
    check_sizes(kernel, named)?;
    let mut found = Found::default();
    named.iter().try_for_each(|(_, value)| found.add(value, 0))?;
    Ok(PyBytes::new(py, found.bytes.as_slice()))
}

#[derive(Default)]
struct Found {
    bytes: ShortBytes,
    host: Option<u32>,
}

impl Found {
    fn add(&mut self, mut value: Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        let mut view = View::of(&value);
        if let Ok(View::Descriptor) = view {
            value = value.getattr(intern!(value.py(), "base"))?;
            view = View::of(&value);
        }
        match view {
            Ok(View::Tuple(items, _)) => {
                items.iter().try_for_each(|item| self.add(item, deeper(depth)?))?;
            }
            Ok(View::Array(library)) => {
                if let Ok((dtype, Memory::Real(_, place))) = arrays::read(&value, library) {
                    let place = match (place, self.host) {
                        (Place::Gpu(ordinal), _) => 4 + ordinal,
                        (Place::Host, Some(host)) => host,
                        (Place::Host, None) => *self.host.insert(host_backend()?),
                    };
                    self.bytes.write(dtype as u8, &place.to_ne_bytes());
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn host_backend() -> PyResult<u32> {
    Ok(match Backend::from_env().map_err(from_runtime)? {
        Backend::Interpret => u32::MAX,
        Backend::Cpu(processor) => u32::MAX - 2 - processor as u32,
        Backend::Emulate(target) => target as u32,
        Backend::Cuda(_) | Backend::CudaOnHost { .. } => u32::MAX - 1,
    })
}
