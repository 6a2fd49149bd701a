//! Device memory of our own.

use cudarc::driver::sys;

use super::driver::cu;
use super::queue::Queue;
use crate::Error;

/// Memory for use in one queue. Make and drop it under [`super::Relaxed`].
pub struct Memory<'a> {
    /// A multiple of [`crate::relocation::ALIGNMENT`].
    pub address: u64,
    pub bytes: usize,
    queue: &'a Queue,
}

impl<'a> Memory<'a> {
    pub fn new(queue: &'a Queue, bytes: usize) -> Result<Self, Error> {
        let mut address = 0;
        // SAFETY: the queue's context is current, and the pointer is to a local.
        unsafe { cu!(cuMemAlloc_v2(&mut address, bytes.max(1))) }?;
        Ok(Self { address, bytes, queue })
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        // If the wait fails the context is lost, and whatever was queued with it.
        let _ = self.queue.wait();
        // SAFETY: the memory is ours, and the only stream that used it is idle.
        unsafe { sys::cuMemFree_v2(self.address) };
    }
}
