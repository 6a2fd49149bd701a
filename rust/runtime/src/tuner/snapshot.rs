//! Undoes what a user's hooks write to a launch's arguments while it is tuned.

use std::ops::Range;

use super::elements::Elements;
use super::host::reserve;
use crate::args::covered;
use crate::cuda::{Memory, Queue, Relaxed, Source};
use crate::{Backend, Error};

/// Does `work`, and then puts back what the elements of the writable arrays held.
///
/// # Safety
/// Until `work` returns the stream must be alive, and the arrays usable as their access says: on
/// the GPU if the back end is `Cuda`, and otherwise on the host.
pub unsafe fn with_elements_kept<T>(
    arrays: &[Elements],
    backend: Backend,
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    let arrays = Vec::from_iter(arrays.iter().filter(|it| it.buffer.access.is_writable()));
    // SAFETY: the caller vouches for the stream and the arrays.
    unsafe {
        match backend {
            Backend::Cuda(stream) => on_gpu(&Queue::enter(stream)?, &arrays, work),
            _ => on_host(&arrays, work),
        }
    }
}

/// What a range of GPU memory held.
enum Saved<'a> {
    OnGpu(Memory<'a>),
    /// The GPU had no room for it.
    OnHost(Vec<u8>),
}

fn extents(arrays: &[&Elements]) -> Vec<Range<u64>> {
    covered(arrays.iter().map(|array| &array.buffer))
}

fn within<'a>(arrays: &[&'a Elements], range: &Range<u64>) -> impl Iterator<Item = &'a Elements> {
    arrays.iter().copied().filter(|it| !it.buffer.is_empty() && range.contains(&it.buffer.start))
}

/// # Safety
/// The arrays must be memory that the queue's GPU can write.
pub(super) unsafe fn on_gpu<T>(
    queue: &Queue,
    arrays: &[&Elements],
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    // No trial runs under capture, and the graph must not hold these copies.
    if queue.is_capturing()? {
        return Ok(work());
    }
    let _relaxed = Relaxed::new()?;
    let mut saved = Vec::new();
    let mut ranges = extents(arrays);
    ranges.sort_by_key(|range| range.end - range.start);
    for range in ranges {
        let bytes = (range.end - range.start) as usize;
        let copy = if let Ok(copy) = Memory::new(queue, bytes) {
            // SAFETY: the caller vouches for the range, and the copy is new.
            unsafe { queue.copy(range.start, copy.address, bytes) }?;
            Saved::OnGpu(copy)
        } else {
            let mut copy = reserve(bytes)?;
            copy.resize(bytes, 0);
            // SAFETY: the caller vouches for the range.
            unsafe { queue.download(range.start, &mut copy) }?;
            Saved::OnHost(copy)
        };
        saved.push((range, copy));
    }
    let result = work();
    for (range, copy) in &saved {
        for rows in within(arrays, range).flat_map(Elements::rows) {
            let offset = rows.start - range.start;
            let from = match copy {
                Saved::OnGpu(copy) => Source::Gpu(copy.address + offset),
                Saved::OnHost(copy) => Source::Host(&copy[offset as usize..]),
            };
            // SAFETY: as above, and the copy holds the whole range.
            unsafe { queue.copy_rows(from, rows) }?;
        }
    }
    Ok(result)
}

/// # Safety
/// The arrays' extents must be readable, and their elements writable wherever `work` changes them.
pub(super) unsafe fn on_host<T>(
    arrays: &[&Elements],
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    let mut saved = Vec::new();
    for range in extents(arrays) {
        let bytes = (range.end - range.start) as usize;
        let mut copy = reserve(bytes)?;
        // SAFETY: the caller vouches for the range.
        copy.extend(unsafe { std::slice::from_raw_parts(range.start as *const u8, bytes) });
        saved.push((range, copy));
    }
    let result = work();
    for (range, copy) in &saved {
        // SAFETY: as above, and the copy holds the whole range.
        within(arrays, range).for_each(|it| unsafe { put_back(it, copy.as_ptr(), range.start) });
    }
    Ok(result)
}

/// Gives a host array the elements of `copy`, which stands for the memory from `original` on.
///
/// # Safety
/// The copy must hold the array's extent, and the elements must be writable wherever they differ.
pub(super) unsafe fn put_back(array: &Elements, copy: *const u8, original: u64) {
    /// What has not changed is not written, since it may be a mapped file.
    const CHUNK: usize = 64;
    for rows in array.rows() {
        for start in rows.starts() {
            // SAFETY: the caller vouches for both, and no slice of the array outlives a statement.
            unsafe {
                let old = copy.add((start - original) as usize);
                let old = std::slice::from_raw_parts(old, rows.bytes as usize);
                for (address, old) in (start..).step_by(CHUNK).zip(old.chunks(CHUNK)) {
                    if std::slice::from_raw_parts(address as *const u8, old.len()) != old {
                        (address as *mut u8).copy_from_nonoverlapping(old.as_ptr(), old.len());
                    }
                }
            }
        }
    }
}
