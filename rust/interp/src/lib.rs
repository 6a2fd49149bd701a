//! The reference interpreter of the tile IR.

mod error;
mod launch;

pub use error::{Access, Fault, FaultKind, RunError, Trace};
pub use launch::{Argument, Buffer, Hooks, Observer};
use tilecall_ir::Kernel;

/// Runs a verified kernel's programs in order on this thread, with axis 0 changing fastest.
pub fn run(
    _kernel: &Kernel,
    _grid: [u32; 3],
    _args: &[Argument<'_>],
    _hooks: Hooks<'_>,
) -> Result<(), RunError> {
    Err(RunError::Unsupported { what: "running kernels".into(), trace: Trace::default() })
}
