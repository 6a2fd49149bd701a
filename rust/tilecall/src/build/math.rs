//! Functions of numbers, reductions and matrix products.

use super::trace;
use super::{Float, Operand, Scalar, Tile};
use crate::{DType, Element};

macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident = $path:literal),* $(,)?) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Self {
            let wide = if T::DTYPE == DType::F64 { "tl.float64" } else { "tl.float32" };
            Self::narrowed(format!("{}({}.to({wide}))", $path, self.var))
        }
    )*};
}

/// These functions are computed in `f32` at least.
impl<T: Float> Tile<T> {
    functions! {
        /// e to the power of each element.
        exp = "tl.exp",
        /// 2 to the power of each element.
        exp2 = "tl.exp2",
        /// The natural logarithm.
        ln = "tl.log",
        /// The logarithm to base 2.
        log2 = "tl.log2",
        /// The square root.
        sqrt = "tl.sqrt",
        /// 1 over the square root.
        rsqrt = "tl.rsqrt",
        /// The sine.
        sin = "tl.sin",
        /// The cosine.
        cos = "tl.cos",
        /// The hyperbolic tangent.
        tanh = "tl.extra.libdevice.tanh",
        /// The error function.
        erf = "tl.erf",
        /// The logistic function.
        sigmoid = "tl.sigmoid",
        /// Each element, rounded down.
        floor = "tl.floor",
        /// Each element, rounded up.
        ceil = "tl.ceil",
    }
}

impl<T: Element> Tile<T> {
    /// The absolute value.
    #[track_caller]
    pub fn abs(self) -> Self {
        Self::narrowed(format!("tl.abs({})", self.var))
    }

    /// The greater of each pair of elements. A NaN loses.
    #[track_caller]
    pub fn max(self, other: impl Operand<T>) -> Self {
        Self::narrowed(format!("tl.maximum({}, {})", self.var, other.typed_text()))
    }

    /// The lesser of each pair of elements. A NaN loses.
    #[track_caller]
    pub fn min(self, other: impl Operand<T>) -> Self {
        Self::narrowed(format!("tl.minimum({}, {})", self.var, other.typed_text()))
    }

    /// The sums along an axis, which the result lacks.
    #[track_caller]
    pub fn sum(self, axis: usize) -> Self {
        Self::narrowed(format!("tl.sum({}, {axis})", self.var))
    }

    /// The greatest elements along an axis, which the result lacks.
    #[track_caller]
    pub fn reduce_max(self, axis: usize) -> Self {
        Self::narrowed(format!("tl.max({}, {axis})", self.var))
    }

    /// The least elements along an axis, which the result lacks.
    #[track_caller]
    pub fn reduce_min(self, axis: usize) -> Self {
        Self::narrowed(format!("tl.min({}, {axis})", self.var))
    }

    /// `sum` plus the matrix product. The option `default_dot_input_precision` applies to `f32`.
    #[track_caller]
    pub fn dot<S: Element>(self, other: Self, sum: Tile<S>) -> Tile<S> {
        let ty = S::type_text();
        Tile::new(format!("tl.dot({}, {}, {}, out_dtype={ty})", self.var, other.var, sum.var))
    }
}

impl<T: Scalar> Tile<T> {
    /// Combines the elements along an axis, which the result lacks. `combine` takes scalars, and
    /// must be associative and commutative.
    #[track_caller]
    pub fn reduce(self, axis: usize, combine: impl FnOnce(Self, Self) -> Self) -> Self {
        self.combined("tl.reduce", axis, combine)
    }

    /// Combines each element with those before it along an axis. `combine` takes scalars, and must
    /// be associative.
    #[track_caller]
    pub fn scan(self, axis: usize, combine: impl FnOnce(Self, Self) -> Self) -> Self {
        self.combined("tl.associative_scan", axis, combine)
    }

    #[track_caller]
    fn combined(self, path: &str, axis: usize, combine: impl FnOnce(Self, Self) -> Self) -> Self {
        let name = trace::variable();
        trace::block(
            2,
            |pair| format!("def {name}({}, {}):", pair[0], pair[1]),
            |pair| {
                let result = combine(Self::of(pair[0]), Self::of(pair[1]));
                trace::statement(format_args!("return {}", result.var));
            },
        );
        Self::new(format!("{path}({}, {axis}, {name})", self.var))
    }

    #[track_caller]
    fn narrowed(expression: String) -> Self {
        Self::new(format!("{expression}.to({})", T::type_text()))
    }
}
