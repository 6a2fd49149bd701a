//! The CUDA driver, which is loaded when first needed.
//!
//! All work goes through a [`Queue`]: the caller's stream, with its context current. Nothing here
//! ever waits for a whole context. That would break a graph capture on any other thread, and can
//! wait for ever beside a collective that another GPU has yet to join.

mod api;
mod assemble;
mod context;
mod device;
mod driver;
mod function;
mod memory;
mod queue;
mod recording;
mod retired;
mod scratch;
mod shortcuts;
mod staging;
mod tensor_map;

pub use device::{
    DeviceAttribute, DeviceInfo, device_attribute, device_count, device_info, device_of,
    devices_in_use, driver_version, pinned_on,
};
pub(crate) use driver::Relaxed;
pub(crate) use function::Loaded;
pub(crate) use memory::Memory;
pub(crate) use queue::{Event, Queue, Source};
pub use recording::Recordings;
pub(crate) use retired::Executing;
pub use shortcuts::Shortcuts;
pub(crate) use staging::Staging;
