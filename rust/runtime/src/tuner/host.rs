//! Times launches on host memory, by the clock.
//!
//! Trials run on a copy of what the kernel writes. Putting the original back instead would undo
//! what other threads wrote meanwhile between the elements of a view, such as a matrix's other
//! columns.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::foreign::{Journal, refuse_a_copy};
use super::race::{Bench, within};
use crate::relocation::{ALIGNMENT, Layout};
use crate::{Access, Backend, Buffer, Error, Launch};

/// Room for a copy of some memory.
pub struct HostCopy {
    /// An aligned address in `_memory`.
    pub base: u64,
    _memory: Vec<u8>,
}

impl HostCopy {
    pub fn room_for(layout: &Layout) -> Result<Self, Error> {
        let mut memory = reserve((layout.bytes + ALIGNMENT) as usize)?;
        let base = (memory.as_mut_ptr() as u64).next_multiple_of(ALIGNMENT);
        Ok(Self { base, _memory: memory })
    }
}

pub fn reserve(bytes: usize) -> Result<Vec<u8>, Error> {
    let mut memory = Vec::new();
    memory.try_reserve_exact(bytes).map(|()| memory).map_err(|_| {
        Error::Invalid(format!(
            "tuning needs {bytes} bytes of memory to copy what the kernel writes; pin a winner, or \
             give the kernel one configuration"
        ))
    })
}

pub struct HostBench<'a> {
    launches: &'a [Launch<'a>],
    backend: Backend,
    reset: &'a dyn Fn(),
}

impl HostBench<'_> {
    /// Does `work` on a bench for these launches. It never writes their buffers.
    ///
    /// # Safety
    /// As for [`Launch::run`], for each launch.
    pub unsafe fn with<T>(
        launches: &[Launch],
        backend: Backend,
        journal: &Journal,
        work: impl FnOnce(&dyn Bench) -> Result<T, Error>,
    ) -> Result<T, Error> {
        launches.iter().try_for_each(refuse_a_copy)?;
        // The host's back ends refuse a write to any other buffer.
        let layout = Layout::of_written(launches, Access::is_writable);
        let copy = HostCopy::room_for(&layout)?;
        let moved: Vec<_> = launches.iter().map(|it| layout.relocate(it, copy.base)).collect();
        let launches: Vec<_> = moved.iter().zip(launches).map(|(it, own)| it.launch(own)).collect();
        let reset = &|| {
            journal.put_back();
            for (Range { start, end }, offset) in &layout.pieces {
                let to = (copy.base + offset) as *mut u8;
                // SAFETY: the caller vouches for the originals, and the layout fits the copy.
                unsafe { to.copy_from_nonoverlapping(*start as *const u8, (end - start) as usize) };
            }
        };
        reset();
        work(&HostBench { launches: &launches, backend, reset })
    }
}

impl Bench for HostBench<'_> {
    fn rounds(&self, round: Duration) -> u32 {
        match self.backend {
            // Noise is a small part of a round that takes a second.
            Backend::Cpu(_) => within(10, round).max(within(1000, round).min(2)),
            // The others are for checking, and their speed is nobody's concern.
            _ => within(2, round),
        }
    }

    fn launches(&self) -> &[Launch<'_>] {
        self.launches
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<u8>, Error> {
        let mut bytes = reserve(buffer.bytes())?;
        // SAFETY: the caller of `with` vouched for the launches' buffers.
        bytes.extend(unsafe {
            std::slice::from_raw_parts(buffer.start as *const u8, buffer.bytes())
        });
        Ok(bytes)
    }

    fn time(&self, order: &[usize]) -> Result<Vec<Duration>, Error> {
        let trial = |&position: &usize| {
            self.restore()?;
            let start = Instant::now();
            // SAFETY: the caller of `with` vouched for the launches.
            unsafe { self.launches[position].run(self.backend) }.map(|()| start.elapsed())
        };
        order.iter().map(trial).collect()
    }

    fn restore(&self) -> Result<(), Error> {
        (self.reset)();
        Ok(())
    }
}
