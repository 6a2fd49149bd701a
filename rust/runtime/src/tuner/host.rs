//! Times launches on host memory, by the clock.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::race::{Bench, within};
use crate::args::covered;
use crate::{Backend, Buffer, Error, Launch};

pub struct HostBench<'a> {
    launches: &'a [Launch<'a>],
    backend: Backend,
    /// Addresses, with the bytes that they first held.
    saved: Vec<(u64, Vec<u8>)>,
}

impl<'a> HostBench<'a> {
    /// # Safety
    /// As for [`Launch::run`], for each launch, while the bench lives.
    pub unsafe fn new(launches: &'a [Launch<'a>], backend: Backend) -> Result<Self, Error> {
        // These back ends refuse a write to any other buffer.
        let written = launches.iter().flat_map(|launch| launch.written());
        let ranges = covered(written.filter(|buffer| buffer.access.is_writable()));
        let saved = ranges.into_iter().map(|range| {
            // SAFETY: the caller vouches for the extents, which cover the range.
            Ok((range.start, unsafe { copy(range) }?))
        });
        Ok(Self { launches, backend, saved: saved.collect::<Result<_, Error>>()? })
    }
}

/// # Safety
/// The range must be readable.
unsafe fn copy(range: Range<u64>) -> Result<Vec<u8>, Error> {
    let (mut copy, bytes) = (Vec::new(), (range.end - range.start) as usize);
    copy.try_reserve_exact(bytes).map_err(|_| {
        Error::Invalid(format!(
            "tuning needs {bytes} bytes of memory to save a buffer that the kernel writes; pin a \
             winner, or give the kernel one configuration"
        ))
    })?;
    // SAFETY: the caller vouches for the range.
    copy.extend_from_slice(unsafe { std::slice::from_raw_parts(range.start as *const u8, bytes) });
    Ok(copy)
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
        // SAFETY: the caller of `new` vouched for the launches' buffers.
        unsafe { copy(buffer.extent()) }
    }

    fn time(&self, order: &[usize]) -> Result<Vec<Duration>, Error> {
        let trial = |&position: &usize| {
            self.restore()?;
            let start = Instant::now();
            // SAFETY: the caller of `new` vouched for the launches.
            unsafe { self.launches[position].run(self.backend) }.map(|()| start.elapsed())
        };
        order.iter().map(trial).collect()
    }

    fn restore(&self) -> Result<(), Error> {
        for (address, bytes) in &self.saved {
            // SAFETY: the caller of `new` vouched that these are writable.
            unsafe { (*address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }
}
