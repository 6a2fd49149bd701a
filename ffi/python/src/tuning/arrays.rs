//! The arrays among a tuned launch's arguments: where they are, and what hooks do to them.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use tilecall_ir::DType;
use tilecall_runtime::{
    Backend, Buffer, Elements, Stream, pinned_on, with_elements_kept, with_gaps_untouched,
};

use crate::boundary::Object;
use crate::boundary::errors::from_runtime;
use crate::values::arrays::{self, Memory};
use crate::values::objects::{Library, View, deeper};
use crate::values::place::Place;
use crate::values::short_bytes::ShortBytes;
use crate::values::streams::Order;

enum Part<'a, 'py> {
    Descriptor(&'a Object<'py>),
    Array(&'a Object<'py>, Library),
}

impl<'a, 'py> Part<'a, 'py> {
    /// Values that are not usable arrays are passed over; launching them reports why.
    fn array(&self) -> Option<(&'a Object<'py>, Library, (DType, Buffer, Place))> {
        let Self::Array(array, library) = *self else { return None };
        let Ok((dtype, Memory::Real(buffer, place))) = arrays::read(array, library) else {
            return None;
        };
        Some((array, library, (dtype, buffer, place)))
    }
}

fn walk<'py>(
    value: &Object<'py>,
    depth: usize,
    visit: &mut impl FnMut(Part<'_, 'py>) -> PyResult<()>,
) -> PyResult<()> {
    match View::of(value) {
        Ok(View::Descriptor) => {
            visit(Part::Descriptor(value))?;
            walk(&value.getattr(intern!(value.py(), "base"))?, deeper(depth)?, visit)
        }
        Ok(View::Tuple(items, _)) => {
            items.iter().try_for_each(|item| walk(&item, deeper(depth)?, visit))
        }
        Ok(View::Array(library)) => visit(Part::Array(value, library)),
        _ => Ok(()),
    }
}

fn walk_all<'py>(
    named: &Bound<'py, PyDict>,
    mut visit: impl FnMut(Part<'_, 'py>) -> PyResult<()>,
) -> PyResult<()> {
    named.iter().try_for_each(|(_, value)| walk(&value, 0, &mut visit))
}

/// Writes bytes that are equal for arguments whose arrays have the same dtypes and run in the same place.
pub fn write_placement(named: &Bound<'_, PyDict>, bytes: &mut ShortBytes) -> PyResult<()> {
    let mut host = None;
    walk_all(named, |part| {
        if let Some((_, _, (dtype, _, place))) = part.array() {
            let place = match (place, host) {
                (Place::Gpu(ordinal), _) => 4 + ordinal,
                (Place::Host, Some(host)) => host,
                (Place::Host, None) => *host.insert(host_backend()?),
            };
            bytes.write(dtype as u8, &place.to_ne_bytes());
        }
        Ok(())
    })
}

fn host_backend() -> PyResult<u32> {
    Ok(match Backend::from_env().map_err(from_runtime)? {
        Backend::Interpret => u32::MAX,
        Backend::Cpu(processor) => u32::MAX - 2 - processor as u32,
        Backend::Emulate(target) => target as u32,
        Backend::Cuda(_) | Backend::CudaOnHost { .. } => u32::MAX - 1,
    })
}

/// Does `work`, and then undoes what it wrote to the arrays' elements.
pub fn with_arrays_kept<T>(
    named: &Bound<'_, PyDict>,
    work: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let (arrays, backend) = locate(named)?;
    // SAFETY: the caller holds the arrays, which are where the back end works, and the stream is their
    // library's current one.
    unsafe { with_elements_kept(&arrays, backend, work) }.map_err(from_runtime)?
}

/// Does `work`, whose launches write nothing between the arrays' elements.
pub fn with_gaps_kept<T>(
    named: &Bound<'_, PyDict>,
    work: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let (arrays, backend) = locate(named)?;
    // SAFETY: as in `with_arrays_kept`.
    unsafe { with_gaps_untouched(&arrays, backend, work) }.map_err(from_runtime)?
}

/// The arrays that a launch can reach, and a back end that works where they are.
fn locate(named: &Bound<'_, PyDict>) -> PyResult<(Vec<Elements>, Backend)> {
    let (mut buffers, mut stream) = (Vec::new(), None);
    walk_all(named, |part| {
        let Some((array, library, (_, buffer, place))) = part.array() else { return Ok(()) };
        if let (Place::Gpu(device), None) = (place, stream) {
            let handle =
                Order::of(array, library)?.map(|it| it.stream(array.py(), device)).transpose()?;
            stream = Some(Stream { handle: handle.unwrap_or(0), device: Some(device) });
        }
        if !buffer.is_empty() {
            buffers.push((buffer, place, arrays::axes_of_bytes(array, library)?));
        }
        Ok(())
    })?;
    let reached = |buffer, place| match (stream.and_then(|it| it.device), place) {
        (Some(device), Place::Host) => pinned_on(device, buffer),
        (device, Place::Gpu(own)) => (device == Some(own)).then_some(buffer),
        (None, Place::Host) => Some(buffer),
    };
    let arrays = buffers.into_iter().filter_map(|(buffer, place, axes)| {
        let buffer = reached(buffer, place)?;
        Some(axes.map_or(Elements::dense(buffer), |axes| Elements::strided(buffer, 1, &axes)))
    });
    Ok((arrays.collect(), stream.map_or(Backend::Interpret, Backend::Cuda)))
}

/// Does `work`, and then undoes what it did to the descriptors' fields.
pub fn with_descriptors_kept<T>(
    named: &Bound<'_, PyDict>,
    work: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let mut saved = Vec::new();
    walk_all(named, |part| {
        let Part::Descriptor(descriptor) = part else { return Ok(()) };
        for name in ["base", "shape", "strides", "block_shape", "padding"] {
            let value = descriptor.getattr(name)?;
            let items = value.cast::<PyList>().ok().map(PyListMethods::to_tuple);
            saved.push((descriptor.clone(), PyString::intern(named.py(), name), value, items));
        }
        Ok(())
    })?;
    let result = work();
    for (descriptor, name, value, items) in saved {
        if let (Ok(list), Some(items)) = (value.cast::<PyList>(), items) {
            list.set_slice(0, list.len(), &items)?;
        }
        if !descriptor.getattr(&name)?.is(&value) {
            descriptor.setattr(name, value)?;
        }
    }
    result
}
