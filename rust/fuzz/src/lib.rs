//! Differential fuzzing of the compiler.
//!
//! A [`Case`] is a random kernel with one right outcome, which the interpreter supplies. [`check`]
//! holds the analyses, the simplifier, the emulated PTX and a GPU to it. A [`Campaign`] does that
//! for many seeds, and shrinks failures to tokens that can be replayed or kept as regressions.

mod campaign;
mod case;
mod check;
mod choices;
mod claims;
mod coverage;
mod generate;
mod interpret;
mod memory;
mod shrink;
mod worker;

pub use campaign::{Campaign, Finding, Report};
pub use case::{Agreement, Arg, Buffer, Case};
pub use check::{Checks, Failure, Stage, Verdict, check, compile};
pub use coverage::Coverage;
pub use shrink::shrink;
pub use worker::serve;
