//! Triton-language source to tile IR.
//!
//! The front end is a partial evaluator over Python's syntax tree: it folds constants, compiles
//! only the branch that a constant condition takes, and inlines calls. A [`Function`] is a source
//! string with a [`Scope`] that resolves its globals; [`compile`] turns one, with an [`Argument`]
//! for each parameter, into a kernel. It does no I/O and never sees a run-time argument's value.
//!
//! [`Script`] is a scope over a whole `.py` file, and [`compile_source`] the shortest way in.
//!
//! | module | owns |
//! | --- | --- |
//! | `syntax` | parsing, and questions about the tree |
//! | `object` | the values of expressions: constants, IR values and tuples of both |
//! | `eval` | scoping, control flow and calls |
//! | `fold`, `format` | Python's operators and text on constants |
//! | `typing` | promotion and shape rules |
//! | `emit` | operations on run-time values, with their implicit casts and broadcasts |
//! | `builtins`, `library/` | the functions of the language, in Rust and in the language itself |

mod builtins;
mod constant;
mod emit;
mod entry;
mod error;
mod eval;
mod fold;
mod format;
mod function;
mod names;
mod number;
mod object;
mod script;
mod syntax;
mod typing;

pub use builtins::{ReferenceEntry, reference};
pub use constant::{
    Aggregate, AggregateClass, AggregateField, Constant, Fields, HostObject, Sequence,
};
pub use entry::{Argument, Options, Padding, compile, compile_with};
pub use error::{Error, ErrorKind, Frame};
pub use fold::divmod;
pub use function::{Function, HostError, Parameter, Scope, Source};
pub use names::{Builtin, Module};
pub use number::Number;
pub use script::{
    Autotune, Context, Decorated, Definitions, Files, Reason, Remedy, Script, Target,
    compile_source, dictionary, evaluate, method,
};
use tilecall_ir::limits;
