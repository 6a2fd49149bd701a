//! Arguments that are not arrays.

use std::fmt;
use std::sync::Arc;

use half::{bf16, f16};
use tilecall_frontend::Constant;

use crate::build::{self, Closure};
use crate::{DType, Kernel, Result};

/// A number, a string, a dtype, a function, `None`, or a tuple of those.
///
/// For a `tl.constexpr` parameter it is a compile-time constant. For any other, a number is passed
/// at run time, with the type that it would have from Python: that of the parameter's annotation,
/// or else `fp32` for a float, and the first of `i32`, `i64` and `u64` that holds an integer.
/// [`Value::to`] chooses another.
///
/// ```
/// use tilecall::{DType, Value};
///
/// assert_eq!(Value::from(128).as_int(), Some(128));
/// assert_eq!(Value::tuple([Value::NONE, true.into(), 0.5.into()]).to_string(), "(None, True, 0.5)");
/// let exact = Value::from(0.1).to(DType::F64);
/// ```
#[derive(Clone)]
pub struct Value {
    pub(crate) constant: Constant,
    pub(crate) dtype: Option<DType>,
    /// The items that [`Value::tuple`] was given, if any has a dtype to keep.
    typed_items: Vec<Self>,
}

impl Value {
    /// Python's `None`.
    pub const NONE: Self = Self::new(Constant::None);

    pub(crate) const fn new(constant: Constant) -> Self {
        Self { constant, dtype: None, typed_items: Vec::new() }
    }

    /// A tuple.
    pub fn tuple(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        let items = Vec::from_iter(items.into_iter().map(Into::into));
        let whole =
            Self::new(Constant::Tuple(items.iter().map(|it| it.constant.clone()).collect()));
        let is_typed = |item: &Self| item.dtype.is_some() || !item.typed_items.is_empty();
        if items.iter().any(is_typed) { Self { typed_items: items, ..whole } } else { whole }
    }

    /// A function that a kernel can call, from a closure of up to four tiles.
    ///
    /// The closure runs once, now, as for [`Kernel::build`]. The function takes tiles of any shape,
    /// of the dtypes that the closure names.
    ///
    /// ```
    /// use tilecall::Value;
    /// use tilecall::build::Tile;
    ///
    /// let slope = 0.01;
    /// let leaky_relu = Value::closure(|x: Tile<f32>| x.max(x * slope))?;
    /// # Ok::<(), tilecall::Error>(())
    /// ```
    pub fn closure<Tiles>(closure: impl Closure<Tiles>) -> Result<Self> {
        Ok(Self::new(build::trace_closure(closure)?.into()))
    }

    /// The same number, or tuple of them, to be passed at run time as `dtype`.
    #[must_use]
    pub fn to(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..Self::new(self.constant) }
    }

    /// The integer, if it is one. As in Python, a bool is.
    pub fn as_int(&self) -> Option<i128> {
        match self.constant {
            Constant::Int(value) => Some(value),
            Constant::Bool(value) => Some(value.into()),
            _ => None,
        }
    }

    /// The number, if it is one.
    pub fn as_float(&self) -> Option<f64> {
        match self.constant {
            Constant::Float(value) => Some(value),
            _ => self.as_int().map(|value| value as f64),
        }
    }

    /// The string, if it is one.
    pub fn as_str(&self) -> Option<&str> {
        if let Constant::Str(text) = &self.constant { Some(text) } else { None }
    }

    /// The dtype, if it is one.
    pub fn as_dtype(&self) -> Option<DType> {
        let Constant::Type(ty) = &self.constant else { return None };
        ty.element.number().filter(|_| ty.is_scalar()).map(DType::from_ir)
    }

    /// The items, if it is a tuple.
    pub fn as_tuple(&self) -> Option<Vec<Self>> {
        let items = self.constant.items()?;
        if !self.typed_items.is_empty() {
            return Some(self.typed_items.clone());
        }
        Some(items.iter().map(|it| Self { dtype: self.dtype, ..Self::new(it.clone()) }).collect())
    }

    pub(crate) fn as_size(&self) -> Option<usize> {
        self.as_int()?.try_into().ok()
    }
}

/// Whether a kernel cannot tell them apart.
pub(crate) fn is_same(a: &Constant, b: &Constant) -> bool {
    use Constant::*;
    match (a, b) {
        (None, None) => true,
        (Bool(a), Bool(b)) => a == b,
        (Int(a), Int(b)) => a == b,
        (Float(a), Float(b)) => a.to_bits() == b.to_bits(),
        (Str(a), Str(b)) => a == b,
        (Type(a), Type(b)) => a == b,
        (Tuple(a) | Sequence(_, a), Tuple(b) | Sequence(_, b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Builtin(a), Builtin(b)) => a == b,
        (Function(a), Function(b)) => a == b,
        (Host(a), Host(b)) => Arc::ptr_eq(a, b),
        _ => false,
    }
}

/// Values are equal if a kernel cannot tell them apart, so `1` is neither `1.0` nor `true`.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.typed_items) == (other.dtype, &other.typed_items)
            && is_same(&self.constant, &other.constant)
    }
}

/// As Python writes it.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.constant {
            Constant::None => out.write_str("None"),
            Constant::Bool(value) => out.write_str(if *value { "True" } else { "False" }),
            Constant::Int(value) => write!(out, "{value}"),
            Constant::Float(value) => write!(out, "{value:?}"),
            Constant::Str(text) => write!(out, "'{}'", text.escape_debug()),
            Constant::Type(ty) => write!(out, "{ty}"),
            Constant::Tuple(items) | Constant::Sequence(_, items) => {
                let items =
                    Vec::from_iter(items.iter().map(|it| Self::new(it.clone()).to_string()));
                write!(out, "({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
            }
            Constant::Builtin(builtin) => write!(out, "{builtin}"),
            Constant::Function(function) => out.write_str(&function.name()),
            Constant::Host(object) => out.write_str(&object.describe()),
            other => write!(out, "{other:?}"),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

macro_rules! value_from {
    ($($($ty:ty),+ => |$value:ident| $constant:expr;)*) => {$($(
        impl From<$ty> for Value {
            fn from($value: $ty) -> Self {
                Self::new($constant)
            }
        }
    )+)*};
}

value_from! {
    bool => |value| Constant::Bool(value);
    i8, i16, i32, i64, isize, u8, u16, u32, u64, usize => |value| Constant::Int(value as i128);
    f16, bf16, f32 => |value| Constant::Float(value.into());
    f64 => |value| Constant::Float(value);
    &str => |value| Constant::Str(value.into());
    String => |value| Constant::Str(value);
    DType => |value| value.to_ir().into();
    &Kernel => |value| value.definition().function.clone().into();
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NONE, Into::into)
    }
}
