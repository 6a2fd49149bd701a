//! The generations of GPU, and what each can do.

use std::fmt;

use crate::{Optimisation, Optimisations};

/// The instruction set to generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    Sm80,
    Sm86,
    Sm87,
    Sm89,
    Sm90,
    Sm100,
    Sm103,
    Sm110,
    Sm120,
    Sm121,
    /// Any GPU that is newer than those. Its driver translates plain sm_120 code.
    Later,
}

/// Which tensor maps the copy engine can be trusted with: see [`crate::tensor_map`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maps {
    /// Axes may cover the same addresses.
    Overlapping,
    /// Each stride includes the axis before it, as `cuda.h` asks.
    Dense,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The compute capability, such as 90.
    pub number: u32,
    /// Whether code uses the instructions of this one chip, as `sm_90a` does.
    pub is_specific: bool,
    /// The version of PTX that is written, such as 84.
    pub ptx: u32,
    /// The most shared memory that one program can have.
    pub shared_limit: u32,
    /// The most threads that a multiprocessor holds.
    pub resident_threads: u32,
    pub resident_programs: u32,
    /// Conversions to and from fp8, and `mma.sync` on it.
    pub fp8: bool,
    /// Whether `mma.sync` may sum fp8 products in fewer bits than `f32` has, as `wgmma` does.
    pub short_fp8_sums: bool,
    /// Whether one `mma.sync` takes 16 rows of `f64`, and not only 8.
    pub tall_f64_products: bool,
    pub stmatrix: bool,
    /// Atomic additions of `bf16`, and of vectors of `f32`.
    pub wide_atomics: bool,
    pub tensor_copies: Option<Maps>,
    pub wgmma: bool,
    /// Whether programs may be spread over clusters. Newer GPUs have them, but none has run ours.
    pub clusters: bool,
}

// PTX 8.4 is the first with fp8 `mma`, and needs a CUDA 12.4 driver. The sizes are those of
// "Technical Specifications per Compute Capability" in CUDA's programming guide.
const AMPERE: Capabilities = Capabilities {
    number: 80,
    is_specific: false,
    ptx: 84,
    shared_limit: 163 << 10,
    resident_threads: 2048,
    resident_programs: 32,
    fp8: false,
    short_fp8_sums: false,
    tall_f64_products: false,
    stmatrix: false,
    wide_atomics: false,
    tensor_copies: None,
    wgmma: false,
    clusters: false,
};
const SMALL_AMPERE: Capabilities = Capabilities {
    number: 86,
    shared_limit: 99 << 10,
    resident_threads: 1536,
    resident_programs: 16,
    ..AMPERE
};
const HOPPER: Capabilities = Capabilities {
    number: 90,
    is_specific: true,
    shared_limit: 227 << 10,
    fp8: true,
    tall_f64_products: true,
    stmatrix: true,
    wide_atomics: true,
    tensor_copies: Some(Maps::Overlapping),
    wgmma: true,
    clusters: true,
    ..AMPERE
};
/// Hopper without what only it has. Every newer GPU gets this plan.
const PORTABLE: Capabilities = Capabilities {
    short_fp8_sums: true,
    tensor_copies: Some(Maps::Dense),
    wgmma: false,
    clusters: false,
    ..HOPPER
};
const SMALL_BLACKWELL: Capabilities = Capabilities {
    number: 120,
    ptx: 87,
    shared_limit: 99 << 10,
    resident_threads: 1536,
    resident_programs: 24,
    ..PORTABLE
};

impl Target {
    /// The targets that have a name of their own.
    pub const ALL: [Self; 10] = {
        use Target::*;
        [Sm80, Sm86, Sm87, Sm89, Sm90, Sm100, Sm103, Sm110, Sm120, Sm121]
    };

    pub const fn capabilities(self) -> Capabilities {
        match self {
            Self::Sm80 => AMPERE,
            Self::Sm86 => SMALL_AMPERE,
            Self::Sm87 => {
                Capabilities { number: 87, resident_threads: 1536, resident_programs: 16, ..AMPERE }
            }
            Self::Sm89 => Capabilities {
                number: 89,
                resident_programs: 24,
                fp8: true,
                short_fp8_sums: true,
                ..SMALL_AMPERE
            },
            Self::Sm90 => HOPPER,
            Self::Sm100 => Capabilities { number: 100, ptx: 86, ..PORTABLE },
            Self::Sm103 => Capabilities { number: 103, ptx: 88, ..PORTABLE },
            Self::Sm110 => Capabilities {
                number: 110,
                ptx: 90,
                resident_threads: 1536,
                resident_programs: 24,
                ..PORTABLE
            },
            Self::Sm120 => SMALL_BLACKWELL,
            Self::Sm121 => Capabilities { number: 121, ptx: 88, ..SMALL_BLACKWELL },
            Self::Later => Capabilities { is_specific: false, ..SMALL_BLACKWELL },
        }
    }

    /// The target for a compute capability such as 86. One with no target of its own gets code
    /// that its driver can translate.
    pub fn for_capability(capability: u32) -> Option<Self> {
        let own = Self::ALL.into_iter().find(|target| target.capability() == capability);
        own.or(match capability {
            ..80 => None,
            86..90 => Some(Self::Sm86),
            120.. => Some(Self::Later),
            _ => Some(Self::Sm80),
        })
    }

    pub fn capability(self) -> u32 {
        self.capabilities().number
    }

    pub fn shared_limit(self) -> u32 {
        self.capabilities().shared_limit
    }

    /// Its name in PTX and to `ptxas`, such as `sm_90a`.
    pub fn architecture(self) -> String {
        format!("{self}{}", if self.capabilities().is_specific { "a" } else { "" })
    }
}

impl Capabilities {
    /// What is left of them once some optimisations are switched off.
    pub(crate) fn without(mut self, disabled: Optimisations) -> Self {
        if self.wgmma && disabled.contains(Optimisation::Hopper) {
            self = PORTABLE;
        }
        self.wgmma &= !disabled.contains(Optimisation::Wgmma);
        self.tensor_copies.take_if(|_| disabled.contains(Optimisation::Tma));
        self
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.capability())
    }
}

/// How many programs with so much shared memory a multiprocessor has room for.
pub fn resident_by_shared_memory(shared_limit: u32, bytes: u32) -> u32 {
    /// What the driver keeps for each program.
    const RESERVED_BYTES: u32 = 1024;
    (shared_limit + RESERVED_BYTES) / bytes.saturating_add(RESERVED_BYTES)
}
