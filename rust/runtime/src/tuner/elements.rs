//! The bytes that are an array's own. Those between them may be another thread's or stream's.

use crate::Buffer;

/// A buffer, with where its elements are.
#[derive(Clone, Debug)]
pub struct Elements {
    /// What a kernel may reach through it.
    pub(super) reach: Buffer,
    /// From the lowest element to the highest.
    pub(super) buffer: Buffer,
    /// The length of each stretch of adjacent bytes.
    run: u64,
    /// How those repeat: lengths, and strides that are longer than a run.
    axes: Vec<(u64, u64)>,
}

/// Stretches of `bytes`, each `pitch` after the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub start: u64,
    pub bytes: u64,
    pub count: u64,
    pub pitch: u64,
}

impl Elements {
    /// Every byte of the buffer.
    pub fn dense(buffer: Buffer) -> Self {
        Self { reach: buffer, buffer, run: buffer.bytes() as u64, axes: Vec::new() }
    }

    /// Of a view at the buffer's address. Each axis is a length and a stride in bytes.
    pub fn strided(reach: Buffer, element_bytes: u64, axes: &[(u64, i64)]) -> Self {
        let buffer =
            Buffer::strided(reach.address, element_bytes, axes.iter().copied(), reach.access);
        if buffer.is_empty() {
            return Self::dense(buffer);
        }
        let long = axes.iter().filter(|(length, _)| *length > 1);
        let mut sorted = Vec::from_iter(long.map(|&(length, it)| (length, it.unsigned_abs())));
        sorted.sort_by_key(|&(_, stride)| stride);
        let mut elements = Self { reach, buffer, run: element_bytes, axes: Vec::new() };
        for (length, stride) in sorted {
            match elements.axes.last_mut() {
                None if stride <= elements.run => elements.run += (length - 1) * stride,
                Some((inner, step)) if stride == *inner * *step => *inner *= length,
                _ => elements.axes.push((length, stride)),
            }
        }
        elements
    }

    /// Whether a kernel may reach bytes that are not the array's own.
    pub(super) fn has_gaps(&self) -> bool {
        self.run < self.reach.bytes() as u64
    }

    /// All of them, in as few groups as one stride each allows.
    pub(super) fn rows(&self) -> impl Iterator<Item = Rows> {
        let mut outer = self.axes.clone();
        outer.sort_unstable();
        let (count, pitch) = outer.pop().unwrap_or((1, self.run));
        let groups = outer.iter().map(|(length, _)| length).product();
        (0..groups).map(move |mut group: u64| {
            let mut start = self.buffer.start;
            for &(length, stride) in &outer {
                start += group % length * stride;
                group /= length;
            }
            Rows { start, bytes: self.run, count, pitch }
        })
    }
}

impl Rows {
    /// The address of each.
    pub fn starts(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |row| self.start + row * self.pitch)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Access;

    #[test]
    fn rows_hold_the_bytes_of_every_element_and_no_others() {
        const ADDRESS: i64 = 10_000;
        let strides = [-24, -2, 0, 2, 4, 6, 12, 50];
        for code in 0..strides.len().pow(3) {
            let stride = |axis: u32| strides[code / strides.len().pow(axis) % strides.len()];
            let axes = [(3, stride(0)), (2, stride(1)), (1, 14), (4, stride(2))];
            let mut expected = vec![ADDRESS, ADDRESS + 1];
            for (length, stride) in axes {
                let along = |&at: &i64| (0..length as i64).map(move |step| at + step * stride);
                expected = expected.iter().flat_map(along).collect();
            }
            let buffer = Buffer::contiguous(ADDRESS as u64, 0, Access::ReadWrite);
            let elements = Elements::strided(buffer, 2, &axes);
            let bytes = |rows: Rows| rows.starts().flat_map(move |at| at..at + rows.bytes);
            let found = BTreeSet::from_iter(elements.rows().flat_map(bytes).map(|it| it as i64));
            assert_eq!(found, BTreeSet::from_iter(expected), "{axes:?}");
        }
    }
}
