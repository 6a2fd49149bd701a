//! Times launches on host memory, by the clock.

use std::time::{Duration, Instant};

use super::race::Bench;
use crate::args::covered;
use crate::{Backend, Error, Launch};

pub struct HostBench<'a> {
    launches: &'a [Launch<'a>],
    backend: Backend,
    /// Addresses, with the bytes that they first held.
    saved: Vec<(u64, Vec<u8>)>,
}

impl<'a> HostBench<'a> {
    /// # Safety
    /// As for [`Launch::run`], for each launch, while the bench lives.
    pub unsafe fn new(launches: &'a [Launch<'a>], backend: Backend) -> Self {
        // These back ends refuse a write to any other buffer.
        let written = launches.iter().flat_map(|launch| launch.written());
        let ranges = covered(written.filter(|buffer| buffer.access.is_writable()));
        let saved = ranges.into_iter().map(|range| {
            let (start, bytes) = (range.start as *const u8, (range.end - range.start) as usize);
            // SAFETY: the caller vouches for the extents, which cover the range.
            (range.start, unsafe { std::slice::from_raw_parts(start, bytes) }.to_vec())
        });
        Self { launches, backend, saved: saved.collect() }
    }
}

impl Bench for HostBench<'_> {
    const LEAST_ROUNDS: u32 = 0;
    const BUDGET: Duration = Duration::from_millis(2);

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
