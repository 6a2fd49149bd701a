//! Runs launches on a GPU when their buffers are in host memory.

use std::ffi::c_void;

use super::driver::{Relaxed, cu};
use super::memory::Memory;
use super::queue::Queue;
use crate::args::covered;
use crate::relocation::{Layout, Relocated};
use crate::{Error, Launch};

/// A device copy of some launches' buffers.
pub struct Staging<'a> {
    queue: &'a Queue,
    layout: Layout,
    memory: Memory<'a>,
}

impl<'a> Staging<'a> {
    /// Copies there, runs, and copies back what may have changed.
    ///
    /// # Safety
    /// As for [`Launch::run`], and the launch must have been checked.
    pub unsafe fn run(device: u32, launch: &Launch) -> Result<(), Error> {
        let queue = Queue::default_of(device)?;
        let _relaxed = Relaxed::new()?;
        // SAFETY: the caller vouches for the host memory, and the staged launch names its copy.
        unsafe {
            let staging = Staging::upload(&queue, &[*launch])?;
            queue.run(&staging.stage(launch).launch(launch))?;
            // A kernel that failed must not reach the caller's arrays.
            queue.wait()?;
            staging.download(launch)
        }
    }

    /// # Safety
    /// Every buffer's extent must be readable host memory.
    pub unsafe fn upload(queue: &'a Queue, launches: &[Launch]) -> Result<Self, Error> {
        if let Some(launch) = launches.iter().find(|it| it.program.follows_foreign_addresses()) {
            return Err(Error::Invalid(format!(
                "kernel `{}` makes pointers from integers, which cannot follow host arrays to the \
                 GPU; pass device arrays, or use the interpreter",
                launch.program.name()
            )));
        }
        let layout = Layout::new(covered(launches.iter().flat_map(|launch| launch.buffers())));
        let memory = Memory::new(queue, layout.bytes as usize)?;
        for (host, offset) in &layout.pieces {
            let (from, bytes) = (host.start as *const c_void, (host.end - host.start) as usize);
            // SAFETY: the caller vouches for the host memory, and the layout fits the allocation.
            unsafe {
                cu!(cuMemcpyHtoDAsync_v2(memory.address + offset, from, bytes, queue.stream))
            }?;
        }
        Ok(Self { queue, layout, memory })
    }

    /// For one of the launches that were uploaded.
    pub fn stage(&self, launch: &Launch) -> Relocated {
        self.layout.relocate(launch, self.memory.address)
    }

    /// # Safety
    /// The launch must have been uploaded, and its buffers be usable as their access says.
    unsafe fn download(&self, launch: &Launch) -> Result<(), Error> {
        for host in covered(launch.written().filter(|buffer| buffer.access.is_writable())) {
            let from = self.memory.address
                + self.layout.offset_of(host.start).expect("an uploaded buffer");
            let (to, bytes) = (host.start as *mut c_void, (host.end - host.start) as usize);
            // SAFETY: the caller vouches for the host memory, and the range lies in one piece.
            unsafe { cu!(cuMemcpyDtoHAsync_v2(to, from, bytes, self.queue.stream)) }?;
        }
        self.queue.wait()
    }
}
