//! Room for one item for each of a kernel's parameters.

const INLINE: usize = 48;

/// On the stack for most kernels. Unlike a `SmallVec` it is filled with no check for each item.
pub struct Scratch<T> {
    inline: [T; INLINE],
    spilled: Vec<T>,
}

impl<T: Copy> Scratch<T> {
    #[inline]
    pub fn new(filler: T) -> Self {
        Self { inline: [filler; INLINE], spilled: Vec::new() }
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> &mut [T] {
        if length <= INLINE {
            return &mut self.inline[..length];
        }
        self.spilled = vec![self.inline[0]; length];
        &mut self.spilled
    }
}
