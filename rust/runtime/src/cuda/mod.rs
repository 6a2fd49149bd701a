//! The CUDA driver.

use tilecall_codegen::Target;

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The model, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// The compute capability, such as 90.
    pub capability: u32,
    pub target: Target,
    /// The most shared memory that one program can have, in bytes.
    pub shared_limit: u32,
    pub multiprocessors: u32,
}

/// The number of GPUs, or [`Error::NoGpu`] with the reason that there is none.
pub fn device_count() -> Result<u32, Error> {
    Err(Error::Internal("CUDA is not implemented".into()))
}

pub fn device_info(_device: u32) -> Result<DeviceInfo, Error> {
    Err(Error::Internal("CUDA is not implemented".into()))
}

/// The ordinal of the GPU that holds this address.
pub fn device_of(_address: u64) -> Result<u32, Error> {
    Err(Error::Internal("CUDA is not implemented".into()))
}
