//! What checking a case finds.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use serde::{Deserialize, Serialize};
use tilecall_runtime as runtime;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
pub enum Stage {
    /// The analyses, and the simplified kernel in the interpreter.
    Passes,
    /// Machine code for this processor.
    Cpu,
    /// Machine code with narrower vectors and fewer instructions.
    LesserCpus,
    /// The PTX of each of the case's targets, in the emulator.
    Emulator,
    /// The first GPU.
    Gpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Absent when the interpreter refuses the case, or the process dies.
    pub stage: Option<Stage>,
    /// Failures with one summary are taken for one kind.
    pub summary: String,
    pub detail: String,
}

impl Failure {
    pub fn new(summary: impl Into<String>, detail: impl ToString) -> Self {
        Self { stage: None, summary: summary.into(), detail: detail.to_string() }
    }

    /// Sums up a message by its first line, less the numbers, which vary from case to case.
    pub fn from_message(context: &str, message: impl ToString) -> Self {
        let message = message.to_string();
        let words = message.lines().next().unwrap_or_default().split(' ');
        let words: Vec<&str> =
            words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).take(16).collect();
        Self::new(format!("{context}: {}", words.join(" ")), message)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub failure: Option<Failure>,
    /// What ran, what could not, and what the PTX held; for counting.
    pub notes: BTreeSet<String>,
}

pub type Outcome<T = ()> = Result<T, Failure>;

/// Turns a panic into a failure that is named after its place.
pub fn caught<T>(run: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    thread_local!(static PLACE: RefCell<String> = RefCell::default());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PLACE.set(info.location().map(ToString::to_string).unwrap_or_default());
            report(info);
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        Err(Failure::new(
            format!("panic at {}", PLACE.take()),
            runtime::Error::from_panic(&*payload),
        ))
    })
}
