//! A kernel that is ready to launch.

use std::sync::Arc;

use tilecall_ir::Kernel;

use crate::{Digest, Error};

/// A verified kernel. Clones share it. Make it once and keep it: launches do not look at the IR.
#[derive(Clone, Debug)]
pub struct Program(Arc<(Kernel, Digest)>);

impl Program {
    pub fn new(kernel: Kernel) -> Result<Self, Error> {
        tilecall_ir::verify(&kernel).map_err(|error| Error::Invalid(error.to_string()))?;
        let digest = Digest::of(kernel.to_string().as_bytes());
        Ok(Self(Arc::new((kernel, digest))))
    }

    pub fn kernel(&self) -> &Kernel {
        &self.0.0
    }

    /// A hash of the kernel's structure. Source locations do not count.
    pub fn digest(&self) -> Digest {
        self.0.1
    }
}
