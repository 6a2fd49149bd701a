//! Rust's operators on tiles, and comparisons.

use std::ops;

use half::{bf16, f16};

use super::{Bits, Integer, Item, Offset, Operand, Ptr, Scalar, Tile};
use crate::Element;

/// The language widens some operations on narrow numbers, and here each keeps its type.
#[track_caller]
fn binary<T: Scalar>(a: impl Operand<T>, symbol: &str, b: impl Operand<T>) -> Tile<T> {
    let symbol = if symbol == "/" && !T::DTYPE.to_ir().is_float() { "//" } else { symbol };
    Tile::new(format!("({} {symbol} {}).to({})", a.typed_text(), b.typed_text(), T::type_text()))
}

macro_rules! operators {
    ($class:ident $types:tt: $($name:ident $method:ident $assign:ident $assign_method:ident $symbol:literal),*) => {$(
        impl<T: $class, R: Operand<T>> ops::$name<R> for Tile<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                binary(self, $symbol, other)
            }
        }

        impl<T: $class, R: Operand<T>> ops::$assign<R> for Tile<T> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                *self = binary(*self, $symbol, other);
            }
        }

        operators!(@on_the_left $types $name $method $symbol);
    )*};
    (@on_the_left [$($ty:ty),*] $name:ident $method:ident $symbol:literal) => {$(
        impl ops::$name<Tile<$ty>> for $ty {
            type Output = Tile<$ty>;

            #[track_caller]
            fn $method(self, other: Tile<$ty>) -> Tile<$ty> {
                binary(self, $symbol, other)
            }
        }
    )*};
}

operators! {
    Element [i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64]:
    Add add AddAssign add_assign "+", Sub sub SubAssign sub_assign "-",
    Mul mul MulAssign mul_assign "*", Div div DivAssign div_assign "/",
    Rem rem RemAssign rem_assign "%"
}

operators! {
    Bits [bool, i8, i16, i32, i64, u8, u16, u32, u64]:
    BitAnd bitand BitAndAssign bitand_assign "&", BitOr bitor BitOrAssign bitor_assign "|",
    BitXor bitxor BitXorAssign bitxor_assign "^"
}

operators! {
    Integer [i8, i16, i32, i64, u8, u16, u32, u64]:
    Shl shl ShlAssign shl_assign "<<", Shr shr ShrAssign shr_assign ">>"
}

impl<T: Element> ops::Neg for Tile<T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        Self::new(format!("-{}", self.var))
    }
}

impl<T: Bits> ops::Not for Tile<T> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        Self::new(format!("~{}", self.var))
    }
}

impl<T: Scalar, R: Offset> ops::Add<R> for Tile<Ptr<T>> {
    type Output = Self;

    #[track_caller]
    fn add(self, offset: R) -> Self {
        Self::new(format!("{} + {}", self.var, offset.text()))
    }
}

macro_rules! comparisons {
    ($($method:ident $symbol:literal),*) => {$(
        #[doc = concat!("`self ", $symbol, " other`, for each element.")]
        #[track_caller]
        pub fn $method(self, other: impl Operand<T>) -> Tile<bool> {
            Tile::new(format!("{} {} {}", self.var, $symbol, other.typed_text()))
        }
    )*};
}

impl<T: Scalar> Tile<T> {
    comparisons!(eq "==", ne "!=", lt "<", le "<=", gt ">", ge ">=");

    /// Each element, converted. A float is rounded to the nearest, or toward zero for an integer.
    #[track_caller]
    pub fn cast<U: Scalar>(self) -> Tile<U> {
        Tile::new(format!("{}.to({})", self.var, U::type_text()))
    }

    /// The same bits, as a type of the same width.
    #[track_caller]
    pub fn bitcast<U: Scalar>(self) -> Tile<U> {
        Tile::new(format!("{}.to({}, bitcast=True)", self.var, U::type_text()))
    }
}

impl Tile<bool> {
    /// `yes` where this is true, and `no` elsewhere.
    #[track_caller]
    pub fn select<T: Item>(self, yes: impl Operand<T>, no: impl Operand<T>) -> Tile<T> {
        Tile::new(format!("tl.where({}, {}, {})", self.var, yes.typed_text(), no.typed_text()))
    }
}
