//! A key for everything in the arguments of `tilecall.call` but the contents of its arrays.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::arrays::element_type;
use crate::objects::{Fingerprint, Tag, View, deeper};

/// The key, and each distinct array among the `arguments`. There is none if a tracer, a descriptor
/// or anything unusual in the `options` would make it unsound.
///
/// Instances of the classes in `shaped` count by shape and dtype, and the first of those classes
/// keeps both in its `aval`. Other objects among the `arguments` count by address, so whoever keeps
/// the key must keep them too.
#[pyfunction]
pub fn outline<'py>(
    arguments: &Bound<'py, PyAny>,
    options: &Bound<'py, PyAny>,
    shaped: &Bound<'py, PyTuple>,
) -> Option<(Bound<'py, PyBytes>, Vec<Bound<'py, PyAny>>)> {
    let mut outline = Outline { shaped, key: Fingerprint::default(), arrays: Vec::new() };
    // What fails here fails again, with a better message, when the call is resolved in full.
    outline.write(arguments, true, 0)?;
    outline.write(options, false, 0)?;
    Some((PyBytes::new(shaped.py(), outline.key.bytes()), outline.arrays))
}

struct Outline<'a, 'py> {
    shaped: &'a Bound<'py, PyTuple>,
    key: Fingerprint<'py>,
    arrays: Vec<Bound<'py, PyAny>>,
}

impl<'py> Outline<'_, 'py> {
    fn write(&mut self, value: &Bound<'py, PyAny>, is_argument: bool, depth: usize) -> Option<()> {
        let is_plain = value.is_none()
            || value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyString>()
            || value.is_exact_instance_of::<PyBool>()
            || value.is_exact_instance_of::<PyFloat>();
        if is_plain {
            return self.key.write_constant(value, depth).ok();
        }
        let class = value.get_type();
        if let Some(kind) = self.shaped.iter_borrowed().position(|known| known.is(&class)) {
            return self.write_array(value, kind, is_argument);
        }
        let depth = deeper(depth).ok()?;
        if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.key.write_tuple_start(Tag::RunTimeTuple, dict.len(), None);
            let mut items = dict.iter().flat_map(|(name, item)| [name, item]);
            return items.try_for_each(|item| self.write(&item, is_argument, depth));
        }
        if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.key.write(Tag::Options, &bytes.as_bytes().len().to_ne_bytes());
            self.key.write(Tag::Options, bytes.as_bytes());
            return Some(());
        }
        let is_builtin =
            value.is_exact_instance_of::<PyTuple>() || value.is_exact_instance_of::<PyList>();
        match View::of(value).ok()? {
            View::Tuple(items, _) if is_builtin || is_argument => {
                self.key.write_tuple_start(Tag::Tuple, items.len(), Some(&class));
                items.iter().try_for_each(|item| self.write(&item, is_argument, depth))
            }
            View::Array(_) | View::Descriptor => None,
            _ if is_argument => self.key.write_constant(value, depth).ok(),
            _ => None,
        }
    }

    fn write_array(&mut self, array: &Bound<'py, PyAny>, kind: usize, keep: bool) -> Option<()> {
        let py = array.py();
        if keep {
            let known = self.arrays.iter().position(|known| known.is(array));
            let position = known.unwrap_or(self.arrays.len());
            self.key.write(Tag::Descriptor, &(position as u32).to_ne_bytes());
            if known.is_some() {
                return Some(());
            }
            self.arrays.push(array.clone());
        }
        let ty = if kind == 0 { array.getattr(intern!(py, "aval")).ok()? } else { array.clone() };
        let dtype = element_type(&ty.getattr(intern!(py, "dtype")).ok()?).ok()?;
        let shape = ty.getattr(intern!(py, "shape")).ok()?.cast_into::<PyTuple>().ok()?;
        self.key.write(Tag::RunTimePointer, &[kind as u8, dtype as u8, shape.len() as u8]);
        shape.iter_borrowed().try_for_each(|length| {
            let length = length.cast_exact::<PyInt>().ok()?.extract::<u64>().ok()?;
            self.key.write(Tag::Int, &length.to_ne_bytes());
            Some(())
        })
    }
}
