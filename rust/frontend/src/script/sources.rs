//! What a value was computed from, to tell later whether Python would have computed another.
//!
//! Python makes an iterator's items as they are asked for, and a cached function's result at its first
//! call. Here both are made at once, which is the same unless something that they read changes meanwhile.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// A point in the reading. The default is before all others.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    pub fn now() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A scope, or the environment.
pub trait Variables: Send + Sync {
    /// When the name last came to stand for something else, or what it stands for changed.
    fn changed(&self, name: &str) -> Time;
}

/// The variables that some code has read, by their owner's address and their name.
#[derive(Clone, Default)]
pub struct Sources(BTreeMap<(usize, String), Weak<dyn Variables>>);

thread_local!(static READ: RefCell<Option<Sources>> = const { RefCell::new(None) });

impl Sources {
    /// Does `work`, and gives what it read that outlives it.
    pub fn of<T>(work: impl FnOnce() -> T) -> (T, Self) {
        struct Restore(Option<Sources>);

        impl Drop for Restore {
            fn drop(&mut self) {
                READ.set(self.0.take());
            }
        }

        let outer = Restore(READ.replace(Some(Self::default())));
        let result = work();
        let mut read = READ.take().unwrap_or_default();
        drop(outer);
        read.0.retain(|_, owner| owner.strong_count() > 0);
        read.note_all();
        (result, read)
    }

    pub fn note(owner: &Arc<impl Variables + 'static>, name: &str) {
        READ.with_borrow_mut(|read| {
            let Some(Self(read)) = read else { return };
            let key = (Arc::as_ptr(owner) as usize, name.to_owned());
            read.insert(key, Arc::<_>::downgrade(owner) as Weak<_>);
        });
    }

    /// Counts these as read again.
    pub fn note_all(&self) {
        READ.with_borrow_mut(|read| read.iter_mut().for_each(|it| it.0.extend(self.0.clone())));
    }

    pub fn have_changed_since(&self, time: Time) -> bool {
        super::calls::count_items(self.0.len());
        let mut all = self.0.iter();
        all.any(|((_, name), owner)| owner.upgrade().is_some_and(|it| it.changed(name) > time))
    }
}
