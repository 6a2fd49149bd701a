//! A scope over a whole `.py` file, with no Python.

use tilecall_ir::Kernel;

use crate::{Constant, Error, Function};

/// A Python file: its imports of the language, its functions and its simple constants.
#[derive(Clone)]
pub struct Script;

impl Script {
    /// `file` is only a name for diagnostics.
    pub fn new(_file: &str, _source: &str) -> Result<Self, Error> {
        Err(Error::pending())
    }

    /// The function that the file defines under this name.
    pub fn function(&self, _name: &str) -> Result<Function, Error> {
        Err(Error::pending())
    }
}

/// Compiles the function `kernel` of a Python file.
///
/// `constants` binds parameters by name. `signature` gives the types of the others in order, such as
/// `"*fp32,i32"`, leaving out those annotated `tl.constexpr`, which may have defaults.
pub fn compile_source(
    _source: &str,
    _kernel: &str,
    _signature: &str,
    _constants: &[(&str, Constant)],
) -> Result<Kernel, Error> {
    Err(Error::pending())
}
