//! A checking PTX emulator, for tests.
//!
//! It runs the PTX that tilecall emits as the PTX manual defines it, and knows nothing of the
//! compiler. [`Module::parse`] refuses what it does not know. [`Module::launch`] runs the clusters
//! one after another, a warp at a time, and stops at the first [`Fault`]: a race, a missing wait
//! or fence, an undefined value, a bad address, a divergent barrier, a deadlock.
//!
//! ```
//! use tilecall_emulator::{Launch, Module, Region};
//!
//! let module = Module::parse(
//!     ".version 8.3 .target sm_80 .address_size 64
//!      .entry answer(.param .u64 out) {
//!          .reg .b64 %out;
//!          ld.param.u64 %out, [out];
//!          st.global.u8 [%out], 42;
//!      }",
//! )?;
//! let mut out = [0];
//! let region = Region::writable(&mut out);
//! module.launch(&Launch {
//!     params: &[&region.address().to_le_bytes()],
//!     memory: &[region],
//!     ..Launch::new("answer", [1, 1, 1], 32)
//! })?;
//! assert_eq!(out, [42]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What only hardware or `ptxas` can check
//!
//! - The error of `.approx` instructions and of tensor cores, which round correctly here but for
//!   Hopper's short sums of fp8, and the fusing of a `mul` and an `add` that name no rounding.
//! - Races between clusters, and the scopes of atomics and fences.
//! - That registers have the types that their instructions need, and that they fit.
//!
//! # Where it departs from the manual
//!
//! - The lanes of a warp must meet at the *same* barrier, shuffle or vote instruction.
//! - A warp may exit instead of reaching a `bar.sync` of the whole block, or the cluster's barrier, only
//!   in a module that has mbarriers, counted barriers, `setmaxnreg` or a `barrier.cluster` without
//!   `.aligned`. Its exit releases nothing.
//! - Recursion, a descriptor's base offset and a box whose rows are narrower than its swizzle are
//!   refused. So is any access to another block's shared memory but `st`, `st.async`,
//!   `mbarrier.arrive` and a multicast tensor copy, and an `st.async` after its mbarrier's first phase.
//! - Only `barrier.cluster` orders ordinary accesses between the blocks of a cluster. An mbarrier
//!   orders another block's arrivals and multicast copies, whatever scopes are named.
//! - A bulk store may not be clipped within 16 bytes, because an H100 writes all of them.
//! - A `wgmma.wait_group` finishes only its own warp's reads, so each warp must release a buffer.
//! - A copy that signals an mbarrier also releases what its thread did before it.
//! - Threads that store one value to one address do not race, and neither does the plain load that
//!   starts a loop around `atom.cas`.
//! - A `mov` may copy the result of an unfinished `wgmma`.

mod decode;
mod error;
mod lanes;
mod launch;
mod machine;
mod parse;
mod program;
mod softfloat;
mod tensor_map;
mod types;

use std::fmt;

pub use error::{Fault, FaultKind, Location, ParseError};
pub use launch::{Completion, Launch, Region, Schedule};
pub use tensor_map::{DataType, Swizzle, TensorMap, TensorMapError};

/// A parsed PTX module. It can be shared between threads and launched many times.
pub struct Module(program::Program);

impl Module {
    /// Parses and decodes `ptx`, refusing whatever the emulator or the `.target` does not have.
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        parse::parse(ptx).map(Self)
    }

    /// Runs the clusters of the grid one after another, up to the first fault. The module's
    /// `.global` variables start from their initialisers at every launch.
    pub fn launch(&self, launch: &Launch<'_>) -> Result<(), Fault> {
        machine::launch(&self.0, launch)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.0.entries.iter().map(|entry| &entry.name).collect();
        f.debug_struct("Module").field("entries", &entries).finish_non_exhaustive()
    }
}
