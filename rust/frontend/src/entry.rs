//! The way in: from a function and its arguments to a kernel.

use std::sync::Arc;

use tilecall_ir::{DType, DotPrecision, Element, Kernel};

use crate::{Constant, Error, Fields, Function};

/// What a kernel is given for one parameter. The run-time leaves of all arguments become the
/// kernel's parameters, depth first and in order, with names such as `x`, `x[0]` and `x.field`.
#[derive(Clone, Debug)]
pub enum Argument {
    /// Becomes no parameter. `None` and functions are passed this way.
    Constant(Constant),
    /// A run-time number or pointer. The caller chooses the type, annotations considered.
    /// `specialize` is passed on to [`tilecall_ir::Param`].
    Scalar {
        element: Element,
        specialize: bool,
    },
    Tuple(Vec<Argument>),
    NamedTuple(Arc<Fields>, Vec<Argument>),
    /// A tensor descriptor made on the host. With `n` axes in `block_shape`, it becomes `1 + 2n`
    /// parameters: the base pointer, `n` lengths (`i32`) and `n` strides in elements (`i64`).
    /// The caller checks that the last stride is 1, and that the base and the other strides are
    /// multiples of 16 bytes.
    Descriptor {
        dtype: DType,
        block_shape: Vec<u32>,
        padding: Padding,
    },
}

/// What a descriptor reads outside its tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Padding {
    #[default]
    Zero,
    Nan,
}

/// Choices that change the IR.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whether `assert` and `tl.device_assert` are compiled.
    pub debug: bool,
    /// For a `tl.dot` of `float32` tiles that chooses none.
    pub dot_precision: DotPrecision,
    /// What `tl.target_info` reports: a CUDA compute capability such as 90, or `None` off the GPU.
    pub capability: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self { debug: false, dot_precision: DotPrecision::Tf32, capability: None }
    }
}

/// Compiles `function` with the default [`Options`].
///
/// `arguments` has one entry for each parameter, in the order that they are declared: keyword-only
/// ones count, and `*args` takes a tuple. Trailing parameters with defaults may be left out.
pub fn compile(function: &Function, arguments: &[Argument]) -> Result<Kernel, Error> {
    compile_with(function, arguments, &Options::default())
}

/// As [`compile`], with options.
pub fn compile_with(
    _function: &Function,
    _arguments: &[Argument],
    _options: &Options,
) -> Result<Kernel, Error> {
    Err(Error::pending())
}
