//! Lets a caller end a long launch on host memory early.

use std::cell::Cell;

thread_local! {
    static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Does `work`. Such launches on this thread ask `should_stop` now and then meanwhile, and end
/// with [`crate::Error::Interrupted`] once it says so.
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<fn() -> bool>);

    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0);
        }
    }

    let _restore = Restore(SHOULD_STOP.replace(Some(should_stop)));
    work()
}

pub(crate) fn should_stop() -> bool {
    SHOULD_STOP.get().is_some_and(|should_stop| should_stop())
}
