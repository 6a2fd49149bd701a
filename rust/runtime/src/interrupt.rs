//! Lets a caller end a tuning, or a long launch on host memory, early.

use std::cell::Cell;
use std::sync::OnceLock;

use crate::process::generation;
use crate::threads::with_local;

static DEFAULT: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Does `work`. Tunings and such launches on this thread ask `should_stop` now and then meanwhile, and end
/// with [`crate::Error::Interrupted`] once it says so.
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    with_local(&SHOULD_STOP, Some(should_stop), work)
}

/// What is asked outside [`interruptible`], as in a call that XLA makes. The first one set stays.
pub fn set_default_interruption(should_stop: fn() -> bool) {
    DEFAULT.get_or_init(|| should_stop);
}

pub(crate) fn should_stop() -> bool {
    let Some(ask) = SHOULD_STOP.get().or_else(|| DEFAULT.get().copied()) else { return false };
    // Asking can run a signal handler. If that forks, the child has lost its helpers' work.
    let process = generation();
    ask() || generation() != process
}
