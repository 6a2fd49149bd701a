//! The CUDA contexts that launches have been made in.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Mutex;

use super::api::CUcontext;
use super::device::{self, DeviceInfo};
use super::driver::{cu, status};
use super::retired::Retired;
use crate::Error;
use crate::threads::lock;

/// Our record of a CUDA context. It is never freed: the driver does not say when a context goes.
pub struct Context {
    handle: usize,
    /// Unlike the handle, never reused for a later context.
    pub id: u64,
    pub device: DeviceInfo,
    /// Held while kernels are timed here, so that two tunings do not disturb each other.
    pub timing: Mutex<()>,
    pub(super) retired: Retired,
}

/// Keeps a context current on this thread, and then puts back the one that was.
pub struct Current {
    /// The context, if it was not current already.
    pushed: Option<CUcontext>,
}

impl Current {
    /// # Safety
    /// The driver must have been started, and the context must be alive.
    pub unsafe fn new(context: CUcontext) -> Result<Self, Error> {
        let mut current = null_mut();
        // SAFETY: the pointer is to a local, and the caller vouches for the context.
        unsafe {
            cu!(cuCtxGetCurrent(&mut current))?;
            if current == context {
                return Ok(Self { pushed: None });
            }
            cu!(cuCtxPushCurrent_v2(context))?;
        }
        Ok(Self { pushed: Some(context) })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(popped) = &mut self.pushed {
            // SAFETY: this undoes the push in `new`, on the same thread.
            unsafe { status!(cuCtxPopCurrent_v2(popped)) };
        }
    }
}

impl Context {
    /// Makes a context current, and finds what is known about it.
    ///
    /// # Safety
    /// As for [`Current::new`].
    #[inline]
    pub unsafe fn enter(handle: CUcontext) -> Result<(&'static Self, Current), Error> {
        thread_local!(static LAST: Cell<Option<&'static Context>> = const { Cell::new(None) });
        let mut id = 0;
        // SAFETY: the caller vouches for the context, and the pointer is to a local.
        let current = unsafe {
            let current = Current::new(handle)?;
            cu!(cuCtxGetId(handle, &mut id))?;
            current
        };
        let context = match LAST.get() {
            Some(last) if last.id == id => last,
            _ => Self::find_current(handle, id)?,
        };
        LAST.set(Some(context));
        Ok((context, current))
    }

    pub fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }

    fn find_current(handle: CUcontext, id: u64) -> Result<&'static Self, Error> {
        static KNOWN: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
        let mut known = lock(&KNOWN);
        if let Some(context) = known.iter().find(|context| context.id == id) {
            return Ok(context);
        }
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuCtxGetDevice(&mut device)) }?;
        let device = device::describe(device)?;
        let handle = handle as usize;
        let timing = Mutex::default();
        let retired = Retired::default();
        let context = Box::leak(Box::new(Self { handle, id, device, timing, retired }));
        known.push(context);
        Ok(context)
    }
}

/// The context that CUDA's runtime, and so PyTorch, CuPy and XLA, use on a GPU. It is retained for
/// the life of the process.
pub fn primary(ordinal: u32) -> Result<CUcontext, Error> {
    static RETAINED: Mutex<Vec<(u32, usize)>> = Mutex::new(Vec::new());
    if let Some(&(_, handle)) = lock(&RETAINED).iter().find(|(known, _)| *known == ordinal) {
        return Ok(handle as CUcontext);
    }
    // This can take a second, so launches on other GPUs are not held up for it. Threads that race
    // here retain the same context twice, which is harmless.
    let device = device::with_ordinal(ordinal)?;
    let mut handle = null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
    lock(&RETAINED).push((ordinal, handle as usize));
    Ok(handle)
}
