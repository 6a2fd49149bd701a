//! What GPUs there are.

use std::ffi::CStr;

use tilecall_codegen::Target;

use super::api::{CUdevice, SUCCESS};
use super::driver::{cu, start, status};
use super::queue::Queue;
use crate::{Buffer, Error};

/// Values of `CUdevice_attribute`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceAttribute {
    WarpSize = 10,
    RegistersPerBlock = 12,
    ClockKilohertz = 13,
    Multiprocessors = 16,
    MemoryClockKilohertz = 36,
    MemoryBusBits = 37,
    L2Bytes = 38,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
    SharedBytesPerBlock = 97,
}

// Values of `CUpointer_attribute`.
const DEVICE_POINTER: u32 = 3;
const DEVICE_ORDINAL: u32 = 9;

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
    pub l2_bytes: u32,
}

/// The number of GPUs, or [`Error::NoGpu`] with the reason that there is none.
pub fn device_count() -> Result<u32, Error> {
    start()?;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
    if count > 0 { Ok(count as u32) } else { Err(Error::NoGpu("the driver sees no device".into())) }
}

/// The GPUs on which something in this process has started the primary context.
pub fn devices_in_use() -> Result<Vec<u32>, Error> {
    let mut devices = Vec::new();
    for ordinal in 0..device_count()? {
        let (device, mut flags, mut active) = (with_ordinal(ordinal)?, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { cu!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)) }?;
        devices.extend((active != 0).then_some(ordinal));
    }
    Ok(devices)
}

/// The CUDA release that the driver is for, such as 12,080.
pub fn driver_version() -> Result<i32, Error> {
    start().and_then(|()| super::driver::version())
}

pub fn device_info(device: u32) -> Result<DeviceInfo, Error> {
    describe(with_ordinal(device)?)
}

/// One of a GPU's attributes, even if the GPU is too old to launch on.
pub fn device_attribute(device: u32, attribute: DeviceAttribute) -> Result<u32, Error> {
    read_attribute(with_ordinal(device)?, attribute)
}

fn read_attribute(device: CUdevice, attribute: DeviceAttribute) -> Result<u32, Error> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, attribute as u32, device)) }?;
    Ok(value as u32)
}

/// A host buffer at the addresses by which a GPU reaches it, if its memory is pinned.
pub fn pinned_on(device: u32, buffer: Buffer) -> Option<Buffer> {
    let _current = Queue::default_of(device).ok()?;
    let mapped = |address: u64| {
        let mut mapped = 0_u64;
        // SAFETY: this attribute is a device address, and the host's address is only looked up.
        let status = unsafe {
            status!(cuPointerGetAttribute((&raw mut mapped).cast(), DEVICE_POINTER, address))
        };
        (status == SUCCESS).then_some(mapped)
    };
    let (start, end) = (mapped(buffer.start)?, mapped(buffer.end - 1)? + 1);
    let address = start.wrapping_add(buffer.address.wrapping_sub(buffer.start));
    let is_whole = end.wrapping_sub(start) == buffer.bytes() as u64;
    is_whole.then_some(Buffer { address, start, end, ..buffer })
}

/// The ordinal of the GPU that holds this address.
pub fn device_of(address: u64) -> Result<u32, Error> {
    start()?;
    let mut ordinal: i32 = -1;
    // SAFETY: this attribute is an `int`, and the address is only looked up.
    let status =
        unsafe { cu!(cuPointerGetAttribute((&raw mut ordinal).cast(), DEVICE_ORDINAL, address)) };
    (status.ok().and_then(|()| u32::try_from(ordinal).ok()))
        .ok_or_else(|| Error::Invalid(format!("the address {address:#x} is not in a GPU's memory")))
}

pub(super) fn with_ordinal(ordinal: u32) -> Result<CUdevice, Error> {
    let count = device_count()?;
    if ordinal >= count {
        return Err(Error::Invalid(format!("there is no GPU {ordinal}; the driver sees {count}")));
    }
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDeviceGet(&mut device, ordinal as i32)) }?;
    Ok(device)
}

pub(super) fn describe(device: CUdevice) -> Result<DeviceInfo, Error> {
    use DeviceAttribute::*;
    let attribute = |attribute| read_attribute(device, attribute);
    let mut name = [0u8; 256];
    // SAFETY: the driver writes no more than the length given, which spares the last zero.
    unsafe { cu!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)) }?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();

    let major = attribute(CapabilityMajor)?;
    let minor = attribute(CapabilityMinor)?;
    let capability = 10 * major + minor;
    let target = Target::for_capability(capability).ok_or_else(|| {
        Error::NoGpu(format!("{name} has compute capability {major}.{minor}, and 8.0 is needed"))
    })?;
    Ok(DeviceInfo {
        name,
        capability,
        target,
        shared_limit: attribute(SharedBytesPerBlock)?,
        multiprocessors: attribute(Multiprocessors)?,
        l2_bytes: attribute(L2Bytes)?,
    })
}
