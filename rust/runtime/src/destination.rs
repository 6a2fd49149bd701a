//! Launches one kernel again and again, on arguments that keep changing.

use std::sync::{PoisonError, RwLock};

use rustc_hash::FxHashMap;

use crate::tuner::{OpenBackend, Place, epoch};
use crate::{Backend, Error, Launch, Shortcuts};

/// The tuner remembers more, so past this many keys a table simply starts again.
const KEYS: usize = 4096;

/// A back end, entered once for a launch and for the choice of its configuration.
pub struct Destination(OpenBackend);

impl Destination {
    /// # Safety
    /// The stream must outlive the destination.
    #[inline]
    pub unsafe fn enter(backend: Backend) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the stream.
        unsafe { OpenBackend::open(backend) }.map(Self)
    }

    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// As [`Launch::run`].
    ///
    /// # Safety
    /// As for [`Launch::run`].
    #[inline]
    pub unsafe fn run(&self, launch: &Launch, shortcuts: &Shortcuts) -> Result<(), Error> {
        // SAFETY: the caller vouches for the buffers.
        unsafe {
            match &self.0 {
                OpenBackend { backend: Backend::Cuda(_), queue: Some(queue) } => {
                    launch.check()?;
                    shortcuts.run(queue, launch)
                }
                opened => launch.run(opened.backend),
            }
        }
    }
}

/// As [`crate::Choice`], for many keys. Each is some numbers that decide the key's text.
#[derive(Default)]
pub struct Choices(RwLock<Vec<Table>>);

struct Table {
    place: Place,
    epoch: u64,
    winners: FxHashMap<Box<[i128]>, usize>,
}

impl Choices {
    /// The winner's position, unless pins or results have changed since it was found.
    pub fn get(&self, at: &Destination, key: &[i128]) -> Option<usize> {
        let place = Place::at(&at.0);
        let tables = self.0.read();
        let tables = tables.unwrap_or_else(PoisonError::into_inner);
        let table = tables.iter().find(|it| it.place == place && it.epoch == epoch())?;
        table.winners.get(key).copied()
    }

    /// `epoch` is the [`epoch`] from before the winner was sought.
    pub fn insert(&self, at: &Destination, epoch: u64, key: &[i128], winner: usize) {
        let place = Place::at(&at.0);
        let tables = self.0.write();
        let mut tables = tables.unwrap_or_else(PoisonError::into_inner);
        tables.retain(|it| it.place != place || (it.epoch == epoch && it.winners.len() < KEYS));
        let position = tables.iter().position(|it| it.place == place).unwrap_or_else(|| {
            tables.push(Table { place, epoch, winners: FxHashMap::default() });
            tables.len() - 1
        });
        tables[position].winners.insert(key.into(), winner);
    }
}
