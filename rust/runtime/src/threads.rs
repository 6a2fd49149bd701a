//! Threads, locks and panics.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, LocalKey};

use crate::Error;

/// LLVM and the driver's assembler recurse deeply. Untouched pages cost nothing.
const COMPILER_STACK_BYTES: usize = 128 << 20;

/// No lock in this crate guards data that a panic can leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn catch_panic<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

/// Does `work` while a variable of this thread has the value.
pub fn with_local<V: Copy, T>(
    local: &'static LocalKey<Cell<V>>,
    value: V,
    work: impl FnOnce() -> T,
) -> T {
    struct Restore<V: Copy + 'static>(&'static LocalKey<Cell<V>>, V);

    impl<V: Copy> Drop for Restore<V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(local, local.replace(value));
    work()
}

/// Runs `work` on a new thread, since the caller's stack may be small, and waits for it.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("tilecall".into());
        let worker = (builder.stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, work))
            .map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?;
        worker.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
    })
}

/// Applies `work` to each item, on all cores. It keeps no pool, so a forked process can use it.
pub fn map_in_parallel<T: Sync, R: Send + Sync>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, Error> + Sync,
) -> Vec<Result<R, Error>> {
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            results[index].get_or_init(|| catch_panic(|| work(item)));
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 1..cores.min(items.len()) {
            // This thread takes whatever work is left by one that cannot be started.
            let _ = thread::Builder::new().spawn_scoped(scope, take_work);
        }
        take_work();
    });
    results.into_iter().map(|result| result.into_inner().expect("every item was taken")).collect()
}
