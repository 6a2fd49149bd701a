//! An array, as heuristics and other Python expressions see it.

use std::sync::Arc;

use tilecall_frontend::{Constant, HostError, HostObject, method};

use crate::{DType, Shape, Value};

/// The numbers that describe an array. Each is an integer, or stands for one.
pub(crate) trait Layout: Send + Sync + 'static {
    fn describe(&self) -> String;
    fn dtype(&self) -> DType;
    /// An error says why the array has no shape.
    fn lengths(&self) -> Result<Vec<Constant>, String>;
    fn size(&self) -> Result<Constant, String>;
    /// In elements, for one of its axes.
    fn stride(&self, axis: usize) -> Result<Constant, String>;
}

impl Layout for Shape {
    fn describe(&self) -> String {
        self.to_string()
    }

    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn lengths(&self) -> Result<Vec<Constant>, String> {
        Ok(self.dims().iter().copied().map(int).collect())
    }

    fn size(&self) -> Result<Constant, String> {
        Ok(int(self.elements()))
    }

    fn stride(&self, axis: usize) -> Result<Constant, String> {
        Ok(int(self.strides()[axis]))
    }
}

pub(crate) fn array_object(layout: impl Layout) -> Constant {
    Constant::Host(Arc::new(ArrayObject(Arc::new(layout))))
}

struct ArrayObject(Arc<dyn Layout>);

impl HostObject for ArrayObject {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let layout = self.0.clone();
        let returning = |value: Constant| method(name, move |_| Ok(value.clone()));
        Ok(Some(match name {
            "shape" => Constant::Tuple(layout.lengths()?),
            "ndim" => int(layout.lengths()?.len()),
            "size" => layout.size()?,
            "dtype" => Value::from(layout.dtype()).constant,
            "numel" => returning(layout.size()?),
            "element_size" => returning(int(layout.dtype().bytes())),
            "stride" => method(name, move |args| Ok(stride(&*layout, args)?)),
            _ => return Ok(None),
        }))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        match other {
            Constant::None => Ok(false),
            _ => Err("an array's values are not known yet".into()),
        }
    }
}

fn stride(layout: &dyn Layout, args: &[Constant]) -> Result<Constant, String> {
    let rank = layout.lengths()?.len();
    match *args {
        [] => (0..rank).map(|it| layout.stride(it)).collect::<Result<_, _>>().map(Constant::Tuple),
        [Constant::Int(axis)] => {
            let position = if axis < 0 { axis + rank as i128 } else { axis };
            let position = usize::try_from(position).ok().filter(|&at| at < rank);
            layout.stride(position.ok_or_else(|| format!("there is no axis {axis}"))?)
        }
        _ => Err("`stride` takes one axis".into()),
    }
}

fn int(value: usize) -> Constant {
    Value::from(value).constant
}
