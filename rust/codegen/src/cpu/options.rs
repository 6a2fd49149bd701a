//! What goes into a compilation for the CPU.

use crate::CompileError;
use crate::llvm::jit;

/// Everything that LLVM makes a kernel's object code from.
#[derive(Clone, Copy, Hash)]
pub struct ObjectSource<'a> {
    pub bitcode: &'a [u8],
    pub processor: &'a str,
    pub features: &'a str,
}

pub type Object = Result<Vec<u8>, CompileError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CpuOptions {
    pub processor: Processor,
    /// Whether a multiplication may be fused into an addition.
    pub fp_fusion: bool,
}

/// The instructions that code may use. This machine can run all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Processor {
    Host,
    /// The host's, less AVX-512.
    Narrow,
    /// Those that every processor of this architecture has.
    Baseline,
}

/// What lowering needs to know about a processor.
pub struct Machine {
    pub name: String,
    pub features: String,
    /// The 32-bit lanes of a vector register.
    pub lanes: u32,
    pub registers: u32,
    /// Whether it converts between `f16` and `f32`.
    pub converts_halves: bool,
    pub has_avx512: bool,
}

impl Machine {
    /// The lanes that a loop over a tile takes at a time. With two registers' worth, two chains of
    /// arithmetic overlap, and one check of an access serves both.
    pub fn loop_lanes(&self) -> u32 {
        if self.has_avx512 { self.lanes } else { 2 * self.lanes }
    }
}

impl Processor {
    /// LLVM's names for it and for its features.
    pub fn names(self) -> (String, String) {
        let Machine { name, features, .. } = self.machine();
        (name, features)
    }

    pub(super) fn machine(self) -> Machine {
        let (is_x86, is_arm) = (cfg!(target_arch = "x86_64"), cfg!(target_arch = "aarch64"));
        let (name, features) = match (self, jit::host()) {
            (Self::Baseline, _) => {
                (if is_x86 { "x86-64" } else { "generic" }.into(), String::new())
            }
            (Self::Narrow, (name, features)) if is_x86 => (name, features + ",-avx512f"),
            (_, host) => host,
        };
        let has = |wanted: &str| features.split(',').any(|feature| feature == wanted);
        let has_avx512 = self == Self::Host && has("+avx512vl") && has("+avx512bw");
        Machine {
            lanes: match () {
                () if has_avx512 => 16,
                () if has("+avx2") => 8,
                () => 4,
            },
            registers: if has_avx512 || is_arm { 32 } else { 16 },
            converts_halves: is_arm || has("+f16c"),
            has_avx512,
            name,
            features,
        }
    }
}
