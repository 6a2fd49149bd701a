//! The IR's arithmetic is IEEE's, whatever the caller's thread does. XLA's threads flush subnormal
//! numbers to zero, and PyTorch's do on request.

/// While this lives, the thread keeps subnormal numbers and rounds to nearest.
pub struct ExactFloats {
    /// The thread's own mode, if it is another.
    replaced: Option<u64>,
}

impl ExactFloats {
    #[inline]
    pub fn enter() -> Self {
        let (mode, departures) = float_mode();
        let replaced = (mode & departures != 0).then_some(mode);
        Self { replaced: replaced.inspect(|mode| set_float_mode(mode & !departures)) }
    }
}

impl Drop for ExactFloats {
    #[inline]
    fn drop(&mut self) {
        self.replaced.inspect(|&mode| set_float_mode(mode));
    }
}

/// The control register, and its bits that ask for flushing or for another rounding.
fn float_mode() -> (u64, u64) {
    let mut mode = 0_u64;
    // SAFETY: the instruction writes four bytes of `mode`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack));
    }
    // SAFETY: the instruction only reads a register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("mrs {}, fpcr", inout(reg) mode, options(nostack));
    }
    (mode, if cfg!(target_arch = "x86_64") { 0xe040 } else { 0x7 << 22 })
}

fn set_float_mode(mode: u64) {
    // SAFETY: the mode is the one that the thread had, or that with IEEE's defaults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("msr fpcr, {}", in(reg) mode, options(nostack));
    }
}
