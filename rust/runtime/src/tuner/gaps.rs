//! Keeps the trials that a user's code launches out of the gaps of strided arguments.
//!
//! A kernel may write there, and so may another thread, so the gaps can be neither left nor put back.
//! Such a launch therefore runs on a copy, from which only the arguments' own elements return. The
//! copying adds the same time to each configuration, and arguments without gaps are spared it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::device::Workspace;
use super::elements::Elements;
use super::host::HostCopy;
use super::{foreign, snapshot};
use crate::args::covered;
use crate::cuda::{Queue, Relaxed, Source};
use crate::relocation::Layout;
use crate::{Backend, Buffer, Error, Launch};

thread_local!(static CURRENT: RefCell<Option<Rc<Diversion>>> = const { RefCell::new(None) });

/// Where this thread's launches work in place of the memory that has gaps.
pub struct Diversion {
    arrays: Vec<Elements>,
    layout: Layout,
    base: u64,
    is_on_gpu: bool,
}

/// Does `work`, in which this thread's launches write no gap of these arrays.
///
/// # Safety
/// As for [`with_elements_kept`](super::with_elements_kept).
pub unsafe fn with_gaps_untouched<T>(
    arrays: &[Elements],
    backend: Backend,
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    let mut ranges = covered(arrays.iter().map(|array| &array.reach));
    let has_gaps = |it: &&Elements| it.has_gaps() && it.buffer.access.is_writable();
    ranges.retain(|range| arrays.iter().filter(has_gaps).any(|it| holds(range, &it.buffer)));
    if ranges.is_empty() {
        return Ok(work());
    }
    let layout = Layout::new(ranges);
    let Backend::Cuda(stream) = backend else {
        let copy = HostCopy::room_for(&layout)?;
        return Ok(Diversion::around(arrays, layout, copy.base, false, work));
    };
    // SAFETY: the caller vouches for the stream.
    let queue = unsafe { Queue::enter(stream) }?;
    // No trial runs under capture.
    if queue.is_capturing()? {
        return Ok(work());
    }
    let _relaxed = Relaxed::new()?;
    let copy = Workspace::new(&queue, &layout)?;
    // The trials may be on another stream.
    queue.wait()?;
    Ok(Diversion::around(arrays, layout, copy.base, true, work))
}

fn holds(range: &Range<u64>, buffer: &Buffer) -> bool {
    !buffer.is_empty() && range.contains(&buffer.address)
}

impl Diversion {
    fn around<T>(
        arrays: &[Elements],
        layout: Layout,
        base: u64,
        is_on_gpu: bool,
        work: impl FnOnce() -> T,
    ) -> T {
        struct Restore(Option<Rc<Diversion>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        let diversion = Self { arrays: arrays.to_vec(), layout, base, is_on_gpu };
        let _outer = Restore(CURRENT.replace(Some(Rc::new(diversion))));
        work()
    }

    /// This thread's, if the launch writes any of its memory.
    #[inline]
    pub fn of(launch: &Launch, backend: Backend) -> Option<Rc<Self>> {
        let diversion = CURRENT.try_with(|it| it.borrow().clone()).ok()??;
        let is_on_gpu = matches!(backend, Backend::Cuda(_));
        let applies = diversion.is_on_gpu == is_on_gpu && diversion.pieces(launch).next().is_some();
        applies.then_some(diversion)
    }

    /// The pieces of the layout that the launch writes, and that none of its buffers straddles.
    fn pieces(&self, launch: &Launch) -> impl Iterator<Item = &(Range<u64>, u64)> {
        self.layout.pieces.iter().filter(|(range, _)| {
            let is_inside = |it: &Buffer| range.start <= it.start && it.end <= range.end;
            let is_outside = |it: &Buffer| it.end <= range.start || range.end <= it.start;
            launch.written().any(|it| holds(range, it))
                && launch.buffers().all(|it| is_inside(it) || is_outside(it))
        })
    }

    /// The arrays whose elements return from the copy of a piece.
    fn arrays_in(&self, range: &Range<u64>) -> impl Iterator<Item = &Elements> {
        self.arrays.iter().filter(|it| holds(range, &it.buffer) && it.buffer.access.is_writable())
    }

    /// # Safety
    /// As for [`Launch::run`], and the launch must have been checked.
    #[cold]
    pub unsafe fn run(&self, launch: &Launch, backend: Backend) -> Result<(), Error> {
        foreign::refuse_a_copy(launch)?;
        let layout = Layout { pieces: self.pieces(launch).cloned().collect(), ..self.layout };
        let moved = layout.relocate(launch, self.base);
        // SAFETY: the caller vouches for the stream and the buffers, and the layout fits the copy.
        unsafe {
            let queue = match backend {
                Backend::Cuda(stream) => Some(Queue::enter(stream)?),
                _ => None,
            };
            for (range, offset) in &layout.pieces {
                let (copy, bytes) = (self.base + offset, (range.end - range.start) as usize);
                match &queue {
                    Some(queue) => queue.copy(range.start, copy, bytes)?,
                    None => (copy as *mut u8).copy_from_nonoverlapping(range.start as _, bytes),
                }
            }
            moved.launch(launch).run(backend)?;
            for (range, offset) in &layout.pieces {
                let copy = self.base + offset;
                for array in self.arrays_in(range) {
                    match &queue {
                        Some(queue) => array.rows().try_for_each(|rows| {
                            queue.copy_rows(Source::Gpu(copy + (rows.start - range.start)), rows)
                        })?,
                        None => snapshot::put_back(array, copy as *const u8, range.start),
                    }
                }
            }
        }
        Ok(())
    }
}

/// What a launch from this thread may change.
pub fn written_by(launch: &Launch, backend: Backend) -> Vec<Elements> {
    let mut written = Vec::from_iter(launch.written().copied().map(Elements::dense));
    if let Some(diversion) = Diversion::of(launch, backend) {
        for (range, _) in diversion.pieces(launch) {
            written.retain(|it| !holds(range, &it.buffer));
            written.extend(diversion.arrays_in(range).cloned());
        }
    }
    written
}
