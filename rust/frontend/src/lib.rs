//! Triton-language source to tile IR.
//!
//! The front end is a partial evaluator over Python's syntax tree: it folds constants, compiles only
//! the branch that a constant condition takes, and inlines calls. A [`Function`] is a source string
//! with a [`Scope`] that resolves its globals; [`compile`] turns one, with an [`Argument`] for each
//! parameter, into a kernel. It does no I/O and never sees the value of a run-time argument.
//!
//! [`Script`] is a scope over a whole `.py` file, and [`compile_source`] the shortest way in.

mod constant;
mod entry;
mod error;
mod function;
mod names;
mod script;

pub use constant::{Constant, Fields, HostObject};
pub use entry::{Argument, Options, Padding, compile, compile_with};
pub use error::{Error, ErrorKind, Frame};
pub use function::{Function, HostError, Parameter, Scope, Source};
pub use names::{Builtin, Module};
pub use script::{Script, compile_source};
