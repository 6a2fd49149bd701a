//! Remembers a winner until a pin or a new result may have changed it.

use std::sync::atomic::{AtomicU64, Ordering};

use super::backend::OpenBackend;
use crate::process::Shared;
use crate::{Backend, Error};

/// Changes whenever a search may get another winner than it had.
static EPOCH: AtomicU64 = AtomicU64::new(0);

pub fn epoch() -> u64 {
    EPOCH.load(Ordering::Acquire)
}

pub(super) fn outdate_choices() {
    EPOCH.fetch_add(1, Ordering::Release);
}

/// The winner of one search on each device, for a caller that launches it again and again.
#[derive(Debug, Default)]
pub struct Choice(Shared<Vec<(Place, u64, usize)>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host(Backend),
    Context(u64),
}

impl Place {
    /// # Safety
    /// The stream must be alive.
    unsafe fn of(backend: Backend) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the stream.
        Ok(Self::at(&unsafe { OpenBackend::open(backend) }?))
    }

    pub fn at(opened: &OpenBackend) -> Self {
        opened.queue.as_ref().map_or(Self::Host(opened.backend), |it| Self::Context(it.context.id))
    }
}

impl Choice {
    /// The winner's position, if [`Self::get_or_tune`] has it.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn get(&self, backend: Backend) -> Result<Option<usize>, Error> {
        // SAFETY: the caller vouches for the stream.
        Ok(self.known(unsafe { Place::of(backend) }?, epoch()))
    }

    fn known(&self, place: Place, epoch: u64) -> Option<usize> {
        self.0.lock().iter().find(|it| (it.0, it.1) == (place, epoch)).map(|it| it.2)
    }

    /// `tune` gives the winner's position. It is called again once pins or results have changed.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn get_or_tune(
        &self,
        backend: Backend,
        tune: impl FnOnce() -> Result<usize, Error>,
    ) -> Result<usize, Error> {
        // SAFETY: the caller vouches for the stream.
        let place = unsafe { Place::of(backend) }?;
        let epoch = epoch();
        if let Some(winner) = self.known(place, epoch) {
            return Ok(winner);
        }
        let winner = tune()?;
        let mut known = self.0.lock();
        known.retain(|it| it.0 != place);
        known.push((place, epoch, winner));
        Ok(winner)
    }
}
