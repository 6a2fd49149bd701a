//! What the back ends that work in host memory share.

use std::ops::Range;

use crate::Launch;

/// # Safety
/// The zeroed buffers must be writable host memory.
pub unsafe fn zero(launch: &Launch) {
    for buffer in launch.zeroed.iter().filter(|buffer| !buffer.is_empty()) {
        // SAFETY: the caller vouches for the extent.
        unsafe { std::ptr::write_bytes(buffer.start as *mut u8, 0, buffer.bytes()) };
    }
}

/// The addresses around `address` that this process can read, and whether it can write them.
pub fn mapping(address: u64) -> Option<(Range<u64>, bool)> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (range, rights) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let readable = range.contains(&address) && rights.starts_with('r');
        readable.then(|| (range, rights.starts_with("rw")))
    })
}
