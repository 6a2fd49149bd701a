//! Machine code that is stored, and run by a process that has no LLVM.
//!
//! An image is linked when it is made, so loading it is one mapping and a few addresses. What passes
//! between the code and Rust is therefore a stored format: `docs/bundle-format.md` specifies it.

use std::ffi::c_void;
use std::mem::offset_of;
use std::{fmt, io, ptr};

use super::Processor;
use super::run::{CpuArgument, CpuKernel, FUEL, Frame, Needs};

// Stored code has these numbers in it.
const _: () = assert!(
    offset_of!(Frame, program) == 0
        && offset_of!(Frame, grid) == 12
        && offset_of!(Frame, fuel) == 24
        && offset_of!(Frame, fault_address) == 32
        && offset_of!(Frame, fault_index) == 40
        && offset_of!(Frame, stray_site) == 44
        && offset_of!(Frame, tolerates_strays) == 48
        && offset_of!(Frame, has_advanced) == 49
        && offset_of!(Frame, signature) == 56
        && offset_of!(Frame, serve) == 64
        && offset_of!(CpuArgument, start) == 8
        && offset_of!(CpuArgument, readable) == 16
        && offset_of!(CpuArgument, writable) == 24
        && size_of::<CpuArgument>() == 32
        && FUEL == 1 << 20
        && tilecall_interp::LibdeviceFunction::MAX_ARITY == 4
);

/// A microarchitecture level of the x86-64 psABI. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CpuLevel {
    V1,
    V2,
    /// AVX2.
    V3,
    /// AVX-512.
    V4,
}

impl CpuLevel {
    pub const ALL: [Self; 4] = [Self::V1, Self::V2, Self::V3, Self::V4];

    /// What compilers call it.
    pub fn name(self) -> &'static str {
        ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"][self as usize]
    }

    /// The highest that this machine runs, and that `processor` allows.
    pub fn highest(processor: Processor) -> Option<Self> {
        static HOST: std::sync::LazyLock<Option<CpuLevel>> = std::sync::LazyLock::new(of_host);
        let limit = match processor {
            Processor::Host => Self::V4,
            Processor::Narrow => Self::V3,
            Processor::Baseline => Self::V1,
        };
        HOST.map(|level| level.min(limit))
    }
}

#[cfg(target_arch = "x86_64")]
fn of_host() -> Option<CpuLevel> {
    macro_rules! has {
        ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let steps = [
        has!("cmpxchg16b" "popcnt" "sse3" "sse4.1" "sse4.2" "ssse3"),
        has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe" "xsave"),
        has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
    ];
    Some(CpuLevel::ALL[steps.into_iter().take_while(|&has_step| has_step).count()])
}

#[cfg(not(target_arch = "x86_64"))]
fn of_host() -> Option<CpuLevel> {
    None
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A function of the C library that an image calls.
#[derive(Clone, Copy, Debug)]
pub struct Import {
    pub name: &'static str,
    address: usize,
}

impl Import {
    /// Finds one of the C functions that LLVM calls in place of an instruction that a level lacks.
    pub fn named(name: &str) -> Option<Self> {
        macro_rules! find {
            ($($function:ident($($param:ty),*) -> $result:ty;)*) => {{
                unsafe extern "C" {
                    $(fn $function($(_: $param),*) -> $result;)*
                }
                [$(Self { name: stringify!($function), address: $function as *const () as usize }),*]
            }};
        }
        let all = find! {
            memcpy(*mut c_void, *const c_void, usize) -> *mut c_void;
            memmove(*mut c_void, *const c_void, usize) -> *mut c_void;
            memset(*mut c_void, i32, usize) -> *mut c_void;
            ceil(f64) -> f64;
            ceilf(f32) -> f32;
            floor(f64) -> f64;
            floorf(f32) -> f32;
            fma(f64, f64, f64) -> f64;
            fmaf(f32, f32, f32) -> f32;
            rint(f64) -> f64;
            rintf(f32) -> f32;
            trunc(f64) -> f64;
            truncf(f32) -> f32;
        };
        all.into_iter().find(|import| import.name == name)
    }
}

/// Code and constants that run at any address that is a multiple of a page.
#[derive(Clone, Debug, Default)]
pub struct Linked {
    pub bytes: Vec<u8>,
    pub entry: usize,
    /// Each with the offset of the 8 bytes that get its address.
    pub imports: Vec<(usize, Import)>,
}

pub struct CpuImage {
    pub code: Linked,
    pub needs: Needs,
}

impl CpuImage {
    /// The offsets must be inside the code.
    ///
    /// # Safety
    /// The image must have been made by [`crate::compile_image`], of any release, for a level that this
    /// machine runs.
    pub unsafe fn load(self) -> io::Result<CpuKernel> {
        let Linked { mut bytes, entry, imports } = self.code;
        for (offset, import) in imports {
            bytes[offset..offset + 8].copy_from_slice(&(import.address as u64).to_le_bytes());
        }
        let mapping = Mapping::executable(&bytes)?;
        Ok(CpuKernel::new(mapping.start + entry, mapping, self.needs))
    }
}

struct Mapping {
    start: usize,
    bytes: usize,
}

impl Mapping {
    /// Maps a copy of `code`. The mapping is never writable and executable at once.
    fn executable(code: &[u8]) -> io::Result<Self> {
        use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
        let (bytes, flags) = (code.len(), MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and as long as the code.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
            if start == MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let mapping = Self { start: start as usize, bytes };
            ptr::copy_nonoverlapping(code.as_ptr(), start.cast(), bytes);
            match libc::mprotect(start, bytes, PROT_READ | PROT_EXEC) {
                0 => Ok(mapping),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the kernel that owns it is gone, so its code is not running.
        unsafe { libc::munmap(self.start as *mut c_void, self.bytes) };
    }
}
