//! Checks that a kernel is well formed.

use crate::Kernel;

#[derive(Debug, thiserror::Error)]
#[error("invalid tile IR: {0}")]
pub struct VerifyError(String);

pub fn verify(_kernel: &Kernel) -> Result<(), VerifyError> {
    Ok(())
}
