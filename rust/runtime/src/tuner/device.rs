//! Times launches on a GPU, between events.
//!
//! Before each trial a block larger than the L2 cache is cleared. That gives every trial the same
//! cold cache. It also keeps the GPU busy while the host queues the trial, so the time between the
//! events holds none of the host's launch overhead. A slow or busy host may still come too late. That
//! shows in the GPU reaching the trial in less time than the host took to queue it, and the trial is then
//! repeated behind more clearing. A gate that the host opens would be surer, but hangs if the host must wait for
//! the GPU meanwhile, as it may to load code.
//!
//! Trials run on a copy of what the kernel writes. Putting the original back instead would undo what
//! other streams wrote meanwhile to the rest of a tensor's storage.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::race::{Bench, Patience, within};
use super::strays::leaves_the_copy;
use crate::cuda::{Event, Memory, Queue};
use crate::relocation::Layout;
use crate::{Access, Buffer, Error, Launch};

/// Clearing this much takes the fastest GPU some 40 µs, several times what queueing a trial does.
const LEAST_FLUSH_BYTES: usize = 128 << 20;

/// Some milliseconds of work. A launch that takes the host longer is probably waiting for the GPU.
const MOST_FLUSHES: u32 = 128;

/// Room on each side of the copy. Kernels that load a little past an array work on a framework's pooled
/// memory, and must not fault here.
pub const MARGIN_BYTES: u64 = 64 << 10;

/// Room for a copy of some GPU memory.
pub struct Workspace<'a> {
    /// An aligned address in `memory`.
    pub base: u64,
    memory: Memory<'a>,
}

impl<'a> Workspace<'a> {
    pub fn new(queue: &'a Queue, layout: &Layout) -> Result<Self, Error> {
        let bytes = (layout.bytes + 2 * MARGIN_BYTES) as usize;
        let memory = Memory::new(queue, bytes).map_err(|error| explain(error, bytes))?;
        Ok(Self { base: memory.address + MARGIN_BYTES, memory })
    }

    /// The start and the length of all of it, with the margins.
    pub fn range(&self) -> (u64, u64) {
        (self.memory.address, self.memory.bytes as u64)
    }
}

pub struct DeviceBench<'a> {
    queue: &'a Queue,
    originals: &'a [Launch<'a>],
    launches: &'a [Launch<'a>],
    layout: &'a Layout,
    /// What the launches work on.
    copy: &'a Workspace<'a>,
    /// Absent if the GPU has no room for it; trials then run on a warm cache.
    flush: Option<Memory<'a>>,
    /// How often it was cleared before each of the latest trials.
    flushes: Cell<u32>,
}

impl DeviceBench<'_> {
    /// What is copied for these launches.
    pub fn layout(launches: &[Launch]) -> Layout {
        // Nothing here keeps a kernel from writing to an input.
        Layout::of_written(launches, |access| access != Access::ReadOnly)
    }

    /// Does `work` on a bench for these launches, whose buffers it never writes.
    ///
    /// # Safety
    /// As for [`Queue::run`], for each launch.
    pub unsafe fn with<T>(
        queue: &Queue,
        launches: &[Launch],
        work: impl FnOnce(&dyn Bench) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (originals, layout) = (launches, &Self::layout(launches));
        let copy = &Workspace::new(queue, layout)?;
        let base = copy.base;
        let moved = Vec::from_iter(launches.iter().map(|launch| layout.relocate(launch, base)));
        let launches = &Vec::from_iter(moved.iter().zip(launches).map(|(it, own)| it.launch(own)));
        let flush_bytes = LEAST_FLUSH_BYTES.max(2 * queue.context.device.l2_bytes as usize);
        let sizes = [flush_bytes, queue.context.device.l2_bytes as usize];
        let flush = sizes.into_iter().find_map(|bytes| Memory::new(queue, bytes).ok());
        work(&DeviceBench {
            queue,
            originals,
            launches,
            layout,
            copy,
            flush,
            flushes: Cell::new(1),
        })
    }

    /// Runs each launch once, and gives its time and whether the host was late with it.
    fn try_each(&self, order: &[usize]) -> Result<Vec<(Duration, bool)>, Error> {
        let queue = self.queue;
        let events = order.iter().map(|_| Ok((Event::new(queue)?, Event::new(queue)?)));
        let events = events.collect::<Result<Vec<_>, Error>>()?;
        let (origin, mut queued) = (Event::new(queue)?, Vec::new());
        let host_origin = Instant::now();
        origin.record()?;
        for (&position, (start, end)) in order.iter().zip(&events) {
            self.queue_restore()?;
            if let Some(flush) = &self.flush {
                for _ in 0..self.flushes.get() {
                    // SAFETY: the memory is ours.
                    unsafe { queue.zero(flush.address, flush.bytes) }?;
                }
            }
            // Zeroing is timed too, since only some candidates may need it.
            start.record()?;
            // SAFETY: the caller of `with` vouched for the launches.
            unsafe { queue.run(&self.launches[position]) }?;
            end.record()?;
            queued.push(host_origin.elapsed());
        }
        queue.wait()?;
        let trial = |((start, end), queued): (&(Event, Event), Duration)| {
            Ok((end.since(start)?, start.since(&origin)? < queued))
        };
        events.iter().zip(queued).map(trial).collect()
    }

    fn queue_restore(&self) -> Result<(), Error> {
        self.layout.pieces.iter().try_for_each(|(original, offset)| {
            let bytes = (original.end - original.start) as usize;
            // SAFETY: the caller of `with` vouched for the originals, and the layout fits the copy.
            unsafe { self.queue.copy(original.start, self.copy.base + offset, bytes) }
        })
    }
}

impl Bench for DeviceBench<'_> {
    fn patience(&self) -> Option<&Patience> {
        static PATIENCE: Patience = Patience::new(Duration::from_secs(4));
        Some(&PATIENCE)
    }

    fn goes_astray(&self) -> Result<bool, Error> {
        let Self { queue, originals, launches, layout, copy, .. } = *self;
        // SAFETY: the caller of `with` vouched for the launches.
        unsafe {
            leaves_the_copy(queue, [originals, launches], layout, copy, || self.queue_restore())
        }
    }

    fn rounds(&self, round: Duration) -> u32 {
        within(20, round).max(3)
    }

    fn launches(&self) -> &[Launch<'_>] {
        self.launches
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; buffer.bytes()];
        // SAFETY: the caller of `with` vouched for the launches' buffers.
        unsafe { self.queue.download(buffer.start, &mut bytes) }.map(|()| bytes)
    }

    fn time(&self, order: &[usize]) -> Result<Vec<Duration>, Error> {
        // One stall must not slow all later trials.
        self.flushes.set((self.flushes.get() / 2).max(1));
        let mut times = vec![Duration::MAX; order.len()];
        let mut open = Vec::from_iter(0..order.len());
        loop {
            let trials = self.try_each(&Vec::from_iter(open.iter().map(|&at| order[at])))?;
            let mut late = Vec::new();
            for (at, (time, is_late)) in open.into_iter().zip(trials) {
                times[at] = if is_late { times[at].min(time) } else { time };
                late.extend(is_late.then_some(at));
            }
            if late.is_empty() || self.flush.is_none() || self.flushes.get() >= MOST_FLUSHES {
                return Ok(times);
            }
            self.flushes.set(MOST_FLUSHES.min(4 * self.flushes.get()));
            open = late;
        }
    }

    fn restore(&self) -> Result<(), Error> {
        self.queue_restore().and_then(|()| self.queue.wait())
    }
}

fn explain(mut error: Error, bytes: usize) -> Error {
    if let Error::Cuda { message, .. } = &mut error {
        *message += &format!(
            "; tuning needs {bytes} bytes to copy what the kernel writes. Leave the GPU \
             more free memory, pin a winner, or give the kernel one configuration"
        );
    }
    error
}
