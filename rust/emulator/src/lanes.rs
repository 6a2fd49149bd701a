//! Masks of bits and of lanes, and loops over the lanes of a warp.

/// The lowest `bits` bits set.
#[inline]
pub fn low_bits(bits: u32) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

/// The positions of the set bits of a mask of lanes or warps, ascending.
#[inline]
pub fn ones(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (position < 32).then_some(position)
    })
}

/// Runs `f`, compiled for wide vectors if the processor has them. No result depends on that.
#[inline(always)]
pub fn vectorised<T>(f: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide<T>(f: impl FnOnce() -> T) -> T {
            f()
        }
        // SAFETY: the processor has both features.
        return unsafe { wide(f) };
    }
    f()
}
