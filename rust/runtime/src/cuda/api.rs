//! The entry points of NVIDIA's driver that we call, as `cuda.h` declares them.
//!
//! A table of our own leaves an application free to bind CUDA as it likes, and takes statuses and
//! enumerations as plain numbers, since a newer driver may give one that we do not know.

use std::ffi::{c_char, c_void};

use libloading::Library;

/// A `CUresult`.
pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const LAUNCH_OUT_OF_RESOURCES: Status = 701;
pub const COOPERATIVE_LAUNCH_TOO_LARGE: Status = 720;
pub const NOT_SUPPORTED: Status = 801;
pub const INVALID_CLUSTER_SIZE: Status = 912;

pub type CUdevice = i32;
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUlinkState = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub struct CUtensorMap(pub [u64; 16]);

/// One side of a [`Copy2D`].
#[derive(Default)]
#[repr(C)]
pub struct Side {
    pub x_bytes: usize,
    pub y: usize,
    /// A `CUmemorytype`.
    pub memory: u32,
    pub host: usize,
    pub device: u64,
    pub array: usize,
    pub pitch: usize,
}

pub const HOST_MEMORY: u32 = 1;
pub const DEVICE_MEMORY: u32 = 2;

/// A `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2D {
    pub from: Side,
    pub to: Side,
    pub width_bytes: usize,
    pub height: usize,
}

macro_rules! entry_points {
    ($($name:ident($($param:ty),*);)*) => {
        /// An entry is `None` if the driver is too old to have it.
        #[allow(non_snake_case, clippy::type_complexity)]
        pub struct Api {
            $(pub $name: Option<unsafe extern "C" fn($($param),*) -> Status>,)*
        }

        impl Api {
            /// # Safety
            /// The library must be a CUDA driver.
            pub unsafe fn of(driver: &'static Library) -> Self {
                // SAFETY: the types are those of the header, and the library is never unloaded.
                unsafe { Self { $($name: driver.get(stringify!($name)).ok().map(|it| *it),)* } }
            }
        }
    };
}

entry_points! {
    cuInit(u32);
    cuDriverGetVersion(*mut i32);
    cuGetErrorName(Status, *mut *const c_char);
    cuGetErrorString(Status, *mut *const c_char);

    cuDeviceGet(*mut CUdevice, i32);
    cuDeviceGetAttribute(*mut i32, u32, CUdevice);
    cuDeviceGetCount(*mut i32);
    cuDeviceGetName(*mut c_char, i32, CUdevice);
    cuDevicePrimaryCtxGetState(CUdevice, *mut u32, *mut i32);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);

    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxGetId(CUcontext, *mut u64);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);

    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamIsCapturing(CUstream, *mut u32);
    cuStreamSynchronize(CUstream);
    cuThreadExchangeStreamCaptureMode(*mut u32);

    cuEventCreate(*mut CUevent, u32);
    cuEventDestroy_v2(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventQuery(CUevent);
    cuEventRecord(CUevent, CUstream);

    cuMemAlloc_v2(*mut u64, usize);
    cuMemAllocAsync(*mut u64, usize, CUstream);
    cuMemFree_v2(u64);
    cuMemFreeAsync(u64, CUstream);
    cuMemcpy2DAsync_v2(*const Copy2D, CUstream);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, CUstream);
    cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, CUstream);
    cuMemsetD8Async(u64, u8, usize, CUstream);
    cuPointerGetAttribute(*mut c_void, u32, u64);

    cuLinkAddData_v2(CUlinkState, u32, *mut c_void, usize, *const c_char, u32, *mut u32, *mut *mut c_void);
    cuLinkComplete(CUlinkState, *mut *mut c_void, *mut usize);
    cuLinkCreate_v2(u32, *mut u32, *mut *mut c_void, *mut CUlinkState);
    cuLinkDestroy(CUlinkState);

    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleUnload(CUmodule);
    cuFuncGetAttribute(*mut i32, u32, CUfunction);
    cuFuncSetAttribute(CUfunction, u32, i32);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut i32, CUfunction, i32, usize);

    cuLaunchCooperativeKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void);
    cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void);
    cuTensorMapEncodeTiled(*mut CUtensorMap, u32, u32, *mut c_void, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32);
}
