//! The CUDA driver, which is loaded when first needed.
//!
//! All work goes through a [`Queue`]: the caller's stream, with its context current. Nothing here
//! ever waits for a whole context, because that would break a graph capture on any other thread.

mod assemble;
mod context;
mod device;
mod driver;
mod function;
mod memory;
mod queue;
mod recording;
mod retired;
mod staging;
mod tensor_map;

pub use device::{
    DeviceInfo, device_count, device_info, device_of, devices_in_use, driver_version,
};
pub(crate) use driver::Relaxed;
pub(crate) use function::Loaded;
pub(crate) use memory::Memory;
pub(crate) use queue::{Event, Queue};
pub use recording::Recordings;
pub(crate) use staging::Staging;
