//! Launches on a GPU.

use std::ffi::c_void;
use std::time::Duration;

#[cfg(feature = "cudarc")]
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
use tilecall_runtime::{Backend, Stream};

#[cfg(feature = "cudarc")]
use crate::Element;
use crate::launch::{Buffers, Given};
use crate::{Error, Resolved, Result, Tuning};

/// How many NVIDIA GPUs there are, or why none can be used. Ask before using `cudarc`, which
/// panics where there is no driver.
pub fn gpu_count() -> Result<usize> {
    tilecall_runtime::device_count().map(|count| count as usize).map_err(Error::from_runtime)
}

/// A launch on a CUDA stream, which is given its inputs in order, and its outputs in order.
///
/// The buffers are checked against the call, but on a GPU nothing keeps a kernel inside them.
///
/// ```no_run
/// # #[cfg(feature = "cudarc")]
/// # fn launch(resolved: tilecall::Resolved) -> Result<(), Box<dyn std::error::Error>> {
/// let stream = tilecall::cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let (x, mut out) = (stream.clone_htod(&[1.0_f32; 1000])?, stream.alloc_zeros::<f32>(1000)?);
/// // SAFETY: the kernel masks its accesses by the arrays' length.
/// unsafe { resolved.on_stream(&stream).input(&x).output(&mut out).run() }?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct CudaLaunch<'a> {
    buffers: Buffers<'a>,
    stream: Stream,
    #[cfg(feature = "cudarc")]
    tracking: Option<Tracking<'a>>,
}

/// What lets `cudarc` order the uses of a buffer across streams.
#[cfg(feature = "cudarc")]
struct Tracking<'a> {
    stream: &'a CudaStream,
    /// Each records its use when it is dropped, after the launch.
    uses: Vec<SyncOnDrop<'a>>,
}

impl Resolved {
    /// Starts a launch on one of `cudarc`'s streams.
    #[cfg(feature = "cudarc")]
    pub fn on_stream<'a>(&'a self, stream: &'a CudaStream) -> CudaLaunch<'a> {
        let (context, handle) = (stream.context(), stream.cu_stream() as usize);
        let device = context.is_primary().then(|| context.ordinal() as u32);
        if device.is_none() {
            // A default stream is that of the thread's context.
            context.record_err(context.bind_to_thread());
        }
        let tracking = Some(Tracking { stream, uses: Vec::new() });
        CudaLaunch { buffers: Buffers::new(self), stream: Stream { handle, device }, tracking }
    }

    /// Starts a launch on a `CUstream` or a `cudaStream_t`. Null is the default stream of the
    /// calling thread's context.
    pub fn on_raw_stream(&self, stream: *mut c_void) -> CudaLaunch<'_> {
        CudaLaunch {
            buffers: Buffers::new(self),
            stream: Stream { handle: stream.expose_provenance(), device: None },
            #[cfg(feature = "cudarc")]
            tracking: None,
        }
    }
}

#[cfg(feature = "cudarc")]
impl<'a> CudaLaunch<'a> {
    /// Gives the next input that is not updated in place.
    pub fn input<T: Element>(mut self, buffer: &'a impl DevicePtr<T>) -> Self {
        let (bytes, stream) = (Some(buffer.num_bytes()), self.stream_or(buffer.stream()));
        let address = self.track(buffer.device_ptr(stream));
        self.buffers.inputs.push(Given { address, dtype: Some(T::DTYPE), bytes });
        self
    }

    /// Gives the next output.
    pub fn output<T: Element>(mut self, buffer: &'a mut impl DevicePtrMut<T>) -> Self {
        let bytes = Some(buffer.num_bytes());
        let address = match &self.tracking {
            Some(tracking) => self.track(buffer.device_ptr_mut(tracking.stream)),
            None => {
                let own = buffer.stream().clone();
                buffer.device_ptr_mut(&own).0
            }
        };
        self.buffers.outputs.push(Given { address, dtype: Some(T::DTYPE), bytes });
        self
    }

    fn stream_or(&self, own: &'a CudaStream) -> &'a CudaStream {
        self.tracking.as_ref().map_or(own, |tracking| tracking.stream)
    }

    fn track(&mut self, (address, used): (u64, SyncOnDrop<'a>)) -> u64 {
        let is_needed = |it: &&mut Tracking| {
            it.stream.context().is_managing_stream_synchronization()
                || matches!(used, SyncOnDrop::Sync(_))
        };
        if let Some(tracking) = self.tracking.as_mut().filter(is_needed) {
            tracking.uses.push(used);
        }
        address
    }
}

impl CudaLaunch<'_> {
    /// Gives the next input that is not updated in place, by its address.
    pub fn input_at(mut self, address: u64) -> Self {
        self.buffers.inputs.push(Given { address, dtype: None, bytes: None });
        self
    }

    /// Gives the next output, by its address.
    pub fn output_at(mut self, address: u64) -> Self {
        self.buffers.outputs.push(Given { address, dtype: None, bytes: None });
        self
    }

    /// Queues the kernel, and does not wait. The first launch compiles it, and tunes it if need be.
    ///
    /// A CUDA graph can capture it, unless it still has to tune.
    ///
    /// # Safety
    /// The kernel must stay inside its buffers, and must not write its inputs. The stream must be
    /// alive. Each buffer must be memory that the stream's GPU can use, as large as its shape says,
    /// and nothing else may write it, or read an output, until the kernel ends.
    pub unsafe fn run(self) -> Result<()> {
        // SAFETY: the caller vouches for it all.
        unsafe { self.buffers.queue(self.stream) }
    }

    /// Finds the fastest configuration, unless it is known, and leaves the buffers as they were.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn tune(self) -> Result<Tuning> {
        // SAFETY: the caller vouches for it all.
        unsafe { self.buffers.tune(Backend::Cuda(self.stream)) }
    }

    /// The total time, between device events, of that many launches of a call with one
    /// configuration. Each starts with a cold L2 cache, from the buffers as they are now, and they
    /// are left so.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn time(self, launches: u64) -> Result<Duration> {
        // SAFETY: the caller vouches for it all.
        unsafe { self.buffers.time(launches, Backend::Cuda(self.stream)) }
    }
}
