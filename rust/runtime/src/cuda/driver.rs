//! Loading the driver, and calling it.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};

use crate::Error;
use crate::process::{generation, hold_off_forks};

/// The first that takes the version of PTX that the back end writes.
const OLDEST_DRIVER: i32 = 12_040;

/// Calls the driver, once [`start`] has succeeded, and turns its status into a `Result`.
macro_rules! cu {
    ($function:ident($($arg:expr),* $(,)?)) => {
        $crate::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($arg),*))
    };
}
pub(super) use cu;

/// Loads and initialises the driver. Before that, any call through `cudarc` may panic.
pub fn start() -> Result<(), Error> {
    static STARTED: OnceLock<Result<u32, String>> = OnceLock::new();
    let started = STARTED.get().unwrap_or_else(|| {
        let _whole = hold_off_forks();
        STARTED.get_or_init(|| load().map(|()| generation()))
    });
    match started {
        Ok(first) if *first == generation() => Ok(()),
        Ok(_) => Err(Error::NoGpu(
            "this process was forked from one that had used CUDA; start it with `spawn`".into(),
        )),
        Err(reason) => Err(Error::NoGpu(reason.clone())),
    }
}

fn load() -> Result<(), String> {
    // SAFETY: this runs the initialisers of NVIDIA's library, as any user of CUDA does.
    if !unsafe { sys::is_culib_present() } {
        return Err("the CUDA driver (libcuda.so.1) was not found".into());
    }
    // SAFETY: the library is there.
    let version =
        unsafe { cu!(cuInit(0)) }.and_then(|()| version()).map_err(|it| it.to_string())?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(format!("the driver is for CUDA {major}.{minor}, and 12.4 or later is needed"));
    }
    Ok(())
}

/// The CUDA release that the driver is for, such as 12,080.
pub fn version() -> Result<i32, Error> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDriverGetVersion(&mut version)) }.map(|()| version)
}

#[inline]
pub fn check(call: &'static str, status: CUresult) -> Result<(), Error> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(describe(call, status)) }
}

#[cold]
fn describe(call: &'static str, status: CUresult) -> Error {
    let text = |get: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = std::ptr::null();
        // SAFETY: the driver sets the pointer to a static string, or to null.
        unsafe {
            get(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let code = status as u32;
    let message = match (text(sys::cuGetErrorString), text(sys::cuGetErrorName)) {
        (Some(meaning), Some(name)) => format!("{meaning} ({name})"),
        _ => format!("CUDA error {code}"),
    };
    Error::Cuda { call: call.trim_end_matches("_v2"), code, message }
}

/// While it lives, this thread may load code, allocate and wait for its own streams even though a
/// graph is being captured, here or on another thread. Otherwise such a call would fail and spoil
/// the capture.
pub struct Relaxed {
    previous: CUstreamCaptureMode,
    on_this_thread: PhantomData<*const ()>,
}

impl Relaxed {
    /// A context must be current.
    pub fn new() -> Result<Self, Error> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Self { previous: mode, on_this_thread: PhantomData })
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a field.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.previous) };
    }
}
