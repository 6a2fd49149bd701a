//! What tiles hold, and what their operations take.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::Tile;
use super::trace::{self, Var};
use crate::{DType, Element};

/// These traits cannot be named outside, so only this crate implements those built on them.
pub(super) mod sealed {
    pub trait Typed {
        /// The type in the kernel language.
        fn type_text() -> String;
    }

    pub trait Written {
        /// An expression of the kernel language.
        fn text(&self) -> String;
    }

    pub trait Converted<T> {
        /// An expression of the kernel language whose elements are `T`s.
        #[track_caller]
        fn typed_text(&self) -> String;
    }
}

use sealed::{Converted, Typed, Written};

/// What a tile can hold: a [`Scalar`] or a [`Ptr`].
pub trait Item: Typed + 'static {}

/// A number or a `bool`.
pub trait Scalar: Item + Written + Copy {
    /// The dtype of an array of these.
    const DTYPE: DType;
}

/// An integer or a `bool`.
pub trait Bits: Scalar {}

/// A signed or unsigned integer.
pub trait Integer: Element + Bits {}

/// `f16`, `bf16`, `f32` or `f64`.
pub trait Float: Element {}

/// The address of a `T` in an array.
pub struct Ptr<T>(PhantomData<T>);

/// A `T` or a tile of them. Where `T` is an integer, also a [`Const`].
pub trait Operand<T>: Converted<T> + Copy {}

/// What moves a pointer: an integer, a tile of them or a [`Const`]. It counts elements.
pub trait Offset: Written + Copy {}

/// An integer that is known when compiling: a `u32`, or a [parameter](super::Parameters::constant).
#[derive(Clone, Copy)]
pub struct Const(Result<u32, Var>);

impl Const {
    #[track_caller]
    pub(super) fn named(name: &str) -> Self {
        let var = trace::variable();
        trace::statement(format_args!("{var}: tl.constexpr = {name}"));
        Self(Err(var))
    }
}

impl From<u32> for Const {
    fn from(value: u32) -> Self {
        Self(Ok(value))
    }
}

impl std::fmt::Debug for Const {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Const").field(&self.0.ok()).finish()
    }
}

macro_rules! scalars {
    ($([$($class:ident),*] |$value:ident| $text:expr => $($ty:ty: $dtype:ident $name:literal),*;)*) => {$(
        scalars!(@classes [$($class),*] [$($ty),*]);
        $(
            impl Item for $ty {}

            impl Typed for $ty {
                fn type_text() -> String {
                    concat!("tl.", $name).into()
                }
            }

            impl Scalar for $ty {
                const DTYPE: DType = DType::$dtype;
            }

            impl Written for $ty {
                fn text(&self) -> String {
                    let $value = *self;
                    format!("tl.full((), {}, tl.{})", $text, $name)
                }
            }
        )*
    )*};
    (@classes [$($class:ident),*] $types:tt) => {$(scalars!(@class $class $types);)*};
    (@class $class:ident [$($ty:ty),*]) => {$(impl $class for $ty {})*};
}

scalars! {
    [Bits] |value| u8::from(value) => bool: Bool "int1";
    [Bits, Integer, Offset] |value| value =>
        i8: I8 "int8", i16: I16 "int16", i32: I32 "int32", i64: I64 "int64",
        u8: U8 "uint8", u16: U16 "uint16", u32: U32 "uint32", u64: U64 "uint64";
    [Float] |value| float_text(value) =>
        f16: F16 "float16", bf16: BF16 "bfloat16", f32: F32 "float32", f64: F64 "float64";
}

/// Python has no literal for an infinity or a NaN.
fn float_text(value: impl Into<f64>) -> String {
    match value.into() {
        finite if finite.is_finite() => format!("{finite:?}"),
        other => trace::constant(other.into()),
    }
}

impl<T: Scalar> Item for Ptr<T> {}

impl<T: Scalar> Typed for Ptr<T> {
    fn type_text() -> String {
        format!("tl.pointer_type({})", T::type_text())
    }
}

impl<T> Written for Tile<T> {
    fn text(&self) -> String {
        self.var.to_string()
    }
}

impl Written for Const {
    fn text(&self) -> String {
        self.0.map_or_else(|var| var.to_string(), |value| value.to_string())
    }
}

impl<T: Scalar> Converted<T> for T {
    fn typed_text(&self) -> String {
        self.text()
    }
}

impl<T: Item> Converted<T> for Tile<T> {
    fn typed_text(&self) -> String {
        self.text()
    }
}

impl<T: Integer> Converted<T> for Const {
    fn typed_text(&self) -> String {
        let (dtype, constant) = (T::DTYPE.to_ir(), self.text());
        let most = i128::from(dtype.mask() >> u32::from(dtype.is_signed()));
        let least = if dtype.is_signed() { !most } else { 0 };
        let message = format!("f\"{{{constant}}} does not fit in {dtype}\"");
        trace::statement(format!("tl.static_assert({least} <= {constant} <= {most}, {message})"));
        format!("tl.full((), {constant}, {})", T::type_text())
    }
}

impl<T: Scalar> Operand<T> for T {}
impl<T: Item> Operand<T> for Tile<T> {}
impl<T: Integer> Operand<T> for Const {}
impl<T: Integer> Offset for Tile<T> {}
impl Offset for Const {}
