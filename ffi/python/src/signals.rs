//! Runs Python's signal handlers during a long launch on the host, so that Ctrl-C stops it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// Taking the GIL can mean waiting for another thread, so it is not done more often than this.
const INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Does `work` without the GIL. If a handler raises an exception meanwhile, that is the result.
pub fn watched<T>(work: impl FnOnce() -> T) -> PyResult<T> {
    LAST_CHECK.set(None);
    let result = tilecall_runtime::interruptible(handler_raised, work);
    RAISED.take().map_or(Ok(result), Err)
}

fn handler_raised() -> bool {
    let now = Instant::now();
    let last = LAST_CHECK.get().unwrap_or(now);
    let is_due = now - last >= INTERVAL;
    LAST_CHECK.set(Some(if is_due { now } else { last }));
    // Attaching fails while Python shuts down, when no handler is left to run.
    let raised = is_due.then(|| Python::try_attach(|py| py.check_signals().err())).flatten();
    raised.flatten().map(|error| RAISED.set(Some(error))).is_some()
}
