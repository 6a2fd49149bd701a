//! Keeps `fork` and the process's end from catching another thread in the middle of its work.
//!
//! A forked child has only the thread that forked. A lock that another thread held, ours or LLVM's,
//! would stay locked in it, and code that was being made would be awaited for ever. So a fork first
//! waits until no thread is making code, and then until none holds a [`Shared`] value.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{
    Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError,
};
use std::time::{Duration, Instant};

use crate::Error;
use crate::threads::lock;

/// Loading code can wait for a kernel on the GPU, which may never end.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(10);

/// Read while code is made. A fork that waits for it keeps new work from starting.
static MAKING: RwLock<()> = RwLock::new(());
/// Read while a shared value is held. A fork only ever tries it, so readers may nest.
static HOLDING: RwLock<()> = RwLock::new(());
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicU32 = AtomicU32::new(0);

type Guard = RwLockReadGuard<'static, ()>;

thread_local! {
    static FORKING: Cell<Option<[RwLockWriteGuard<'static, ()>; 2]>> = const { Cell::new(None) };
}

/// A mutex that is never locked in a forked child. Hold it briefly, and call no user's code.
#[derive(Debug, Default)]
pub struct Shared<T>(Mutex<T>);

pub struct Held<'a, T> {
    value: MutexGuard<'a, T>,
    _no_fork: Guard,
}

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> Held<'_, T> {
        let _no_fork = hold_off_forks();
        Held { value: lock(&self.0), _no_fork }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Held<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// For brief work.
pub fn hold_off_forks() -> Guard {
    read(&HOLDING)
}

/// Keep the result while code is made or loaded. The thread must hold no other guard of this module.
pub fn begin_making() -> Result<Guard, Error> {
    let making = read(&MAKING);
    match IS_ENDING.load(Ordering::SeqCst) {
        true => Err(Error::Interrupted),
        false => Ok(making),
    }
}

/// Waits for the code that other threads are making, and lets no more begin. LLVM and the driver's
/// assembler crash if `exit` destroys their globals under them.
pub fn prepare_for_exit() {
    IS_ENDING.store(true, Ordering::SeqCst);
    let start = Instant::now();
    while try_write(&MAKING).is_none() && start.elapsed() < PATIENCE_AT_EXIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A number that is higher in a forked child than it ever was in its parent.
pub fn generation() -> u32 {
    watch_forks();
    FORKS.load(Ordering::Relaxed)
}

fn read(lock: &'static RwLock<()>) -> Guard {
    watch_forks();
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

fn try_write(lock: &'static RwLock<()>) -> Option<RwLockWriteGuard<'static, ()>> {
    match lock.try_write() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

fn watch_forks() {
    extern "C" fn before() {
        let making = MAKING.write().unwrap_or_else(PoisonError::into_inner);
        loop {
            match try_write(&HOLDING) {
                Some(holding) => return FORKING.set(Some([holding, making])),
                None => std::thread::yield_now(),
            }
        }
    }

    extern "C" fn in_parent() {
        FORKING.take();
    }

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        FORKING.take();
    }

    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers take nothing, and do not panic.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}
