//! Runs launches on a GPU when their buffers are in host memory.
//!
//! The copy must look to the kernel as the original does. Buffers that overlap are copied as one
//! piece, and every address keeps its low bits, so the same code is chosen as for device buffers.

use std::ffi::c_void;
use std::ops::Range;

use super::driver::{Relaxed, cu};
use super::memory::Memory;
use super::queue::Queue;
use crate::args::covered;
use crate::{Arg, Buffer, Error, Launch};

/// A device copy of some launches' buffers.
pub struct Staging<'a> {
    queue: &'a Queue,
    layout: Layout,
    memory: Memory<'a>,
}

/// A launch's buffers at their addresses in the copy.
pub struct Staged {
    args: Vec<Arg>,
    zeroed: Vec<Buffer>,
}

impl Staged {
    pub fn launch<'a>(&'a self, original: &Launch<'a>) -> Launch<'a> {
        Launch { args: &self.args, zeroed: &self.zeroed, ..*original }
    }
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
        let layout = Layout::new(launches.iter().flat_map(|launch| launch.buffers()));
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
    pub fn stage(&self, launch: &Launch) -> Staged {
        let moved = |buffer: &Buffer| self.layout.place(buffer, self.memory.address);
        let args = launch.args.iter().map(|arg| arg.buffer().map(moved).map_or(*arg, Arg::Buffer));
        Staged { args: args.collect(), zeroed: launch.zeroed.iter().map(moved).collect() }
    }

    /// # Safety
    /// The launch must have been uploaded, and its buffers be usable as their access says.
    unsafe fn download(&self, launch: &Launch) -> Result<(), Error> {
        for host in covered(launch.written().filter(|buffer| buffer.access.is_writable())) {
            let from = self.memory.address + self.layout.offset_of(host.start);
            let (to, bytes) = (host.start as *mut c_void, (host.end - host.start) as usize);
            // SAFETY: the caller vouches for the host memory, and the range lies in one piece.
            unsafe { cu!(cuMemcpyDtoHAsync_v2(to, from, bytes, self.queue.stream)) }?;
        }
        self.queue.wait()
    }
}

/// Where each piece of host memory lies in one aligned allocation.
struct Layout {
    /// Ascending, each with its offset.
    pieces: Vec<(Range<u64>, u64)>,
    bytes: u64,
}

impl Layout {
    fn new<'b>(buffers: impl Iterator<Item = &'b Buffer>) -> Self {
        // The first bytes are what empty buffers point at.
        let mut layout = Self { pieces: Vec::new(), bytes: Memory::ALIGNMENT };
        for host in covered(buffers) {
            let offset = layout.bytes + host.start % Memory::ALIGNMENT;
            layout.bytes = (offset + (host.end - host.start)).next_multiple_of(Memory::ALIGNMENT);
            layout.pieces.push((host, offset));
        }
        layout
    }

    /// For an address in some piece.
    fn offset_of(&self, address: u64) -> u64 {
        let (host, offset) =
            &self.pieces[self.pieces.partition_point(|(host, _)| host.end <= address)];
        offset + (address - host.start)
    }

    fn place(&self, buffer: &Buffer, base: u64) -> Buffer {
        if buffer.is_empty() {
            return Buffer::contiguous(base + buffer.address % Memory::ALIGNMENT, 0, buffer.access);
        }
        let start = base + self.offset_of(buffer.start);
        let address = start.wrapping_add(buffer.address.wrapping_sub(buffer.start));
        Buffer { address, start, end: start + buffer.bytes() as u64, access: buffer.access }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_keeps_alignment_and_overlaps() {
        let (access, base) = (crate::Access::ReadWrite, 1 << 40);
        let host = [
            Buffer::contiguous(0x9004, 600, access),
            Buffer::strided(0x9400, 4, [(200, -4)], access),
            Buffer::contiguous(0x9404, 3, access),
            Buffer::contiguous(0x5002, 14, access),
            Buffer::contiguous(0x7008, 0, access),
        ];
        let layout = Layout::new(host.iter());
        let device = host.map(|buffer| layout.place(&buffer, base));
        for (host_a, device_a) in host.iter().zip(&device) {
            assert_eq!(host_a.address % 256, device_a.address % 256);
            assert_eq!(host_a.address - host_a.start, device_a.address - device_a.start);
            assert_eq!(host_a.bytes(), device_a.bytes());
            assert!(base <= device_a.start && device_a.end <= base + layout.bytes);
            for (host_b, device_b) in host.iter().zip(&device) {
                assert_eq!(host_a.overlaps(host_b), device_a.overlaps(device_b));
            }
        }
        assert_eq!(device[1].address - device[0].address, 0x3fc);
    }
}
