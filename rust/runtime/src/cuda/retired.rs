//! Unloads evicted modules, once none of their kernels can still be running.
//!
//! Waiting for the context would break any capture in progress, an event after every launch would
//! cost as much as the launch, and a stream that we saw once may have been destroyed since. So a
//! retired module lists the streams that it was launched on. When a caller next brings one of them
//! with a new kernel, an event is put on it, and the module goes when all its events have passed.
//! A module whose stream never comes back stays loaded.

use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUmodule, CUresult, CUstream};

use super::driver::{Relaxed, cu};
use crate::Error;
use crate::threads::lock;

/// Tells streams apart. It is not always a handle.
pub type StreamId = usize;

pub fn stream_id(stream: CUstream) -> StreamId {
    const LEGACY: usize = 1;
    const PER_THREAD: usize = 2;
    thread_local!(static THIS_THREAD: u8 = const { 0 });
    match stream as usize {
        0 => LEGACY,
        PER_THREAD => THIS_THREAD.with(|local| std::ptr::from_ref(local).addr()),
        handle => handle,
    }
}

/// The retired modules of one context.
#[derive(Default)]
pub struct Retired(Mutex<Vec<Module>>);

struct Module {
    handle: usize,
    /// The streams that have had no event put on them yet.
    streams: Vec<StreamId>,
    events: Vec<usize>,
}

impl Retired {
    /// Makes no call to the driver, so any thread may do it at any time.
    pub fn add(&self, module: usize, streams: Vec<StreamId>) {
        lock(&self.0).push(Module { handle: module, streams, events: Vec::new() });
    }

    /// # Safety
    /// The context must be current, and the stream alive and not being captured.
    pub unsafe fn sweep(&self, stream: CUstream) -> Result<(), Error> {
        if lock(&self.0).is_empty() {
            return Ok(());
        }
        let _relaxed = Relaxed::new()?;
        let mut modules = std::mem::take(&mut *lock(&self.0));
        // SAFETY: the caller vouches for the context and the stream.
        unsafe {
            let marked = modules.iter_mut().try_for_each(|module| module.mark(stream));
            modules.retain_mut(|module| !module.unload_if_idle());
            lock(&self.0).append(&mut modules);
            marked
        }
    }
}

impl Module {
    /// # Safety
    /// As for [`Retired::sweep`].
    unsafe fn mark(&mut self, stream: CUstream) -> Result<(), Error> {
        let id = stream_id(stream);
        if self.streams.contains(&id) {
            let mut event = null_mut();
            // SAFETY: the pointer is to a local, and the caller vouches for the stream.
            unsafe {
                cu!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
                self.events.push(event as usize);
                cu!(cuEventRecord(event, stream))?;
            }
            self.streams.retain(|&other| other != id);
        }
        Ok(())
    }

    /// # Safety
    /// The context must be current.
    unsafe fn unload_if_idle(&mut self) -> bool {
        // SAFETY: the events are ours, and each is forgotten as it is destroyed.
        self.events.retain(|&event| unsafe {
            let passed = sys::cuEventQuery(event as CUevent) == CUresult::CUDA_SUCCESS;
            if passed {
                sys::cuEventDestroy_v2(event as CUevent);
            }
            !passed
        });
        let idle = self.streams.is_empty() && self.events.is_empty();
        if idle {
            // SAFETY: nothing refers to the module, and its last launch has ended.
            unsafe { sys::cuModuleUnload(self.handle as CUmodule) };
        }
        idle
    }
}
