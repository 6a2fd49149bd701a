//! Puts work on a stream.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use tilecall_codegen::LaunchParam;

use tilecall_codegen::ResourceUsage;

use super::api::{
    COOPERATIVE_LAUNCH_TOO_LARGE, CUevent, CUstream, CUtensorMap, Copy2D, DEVICE_MEMORY,
    HOST_MEMORY, INVALID_CLUSTER_SIZE, LAUNCH_OUT_OF_RESOURCES, Side,
};
use super::context::{self, Context, Current};
use super::device::DeviceInfo;
use super::driver::{cu, start, status};
use super::function::LoadedFunction;
use super::retired::stream_id;
use super::scratch::Scratch;
use super::tensor_map;
use crate::kernels::GpuCode;
use crate::parts::{Part, parts, tensor_maps};
use crate::tuner::{Rows, foreign};
use crate::{Error, Launch, Stream, kernels};

/// A live stream, whose context is current on this thread for as long as this exists.
pub struct Queue {
    pub context: &'static Context,
    pub(super) stream: CUstream,
    _current: Current,
}

impl Queue {
    /// # Safety
    /// The stream must stay alive while the queue does.
    pub unsafe fn enter(stream: Stream) -> Result<Self, Error> {
        start()?;
        let mut owner = null_mut();
        match stream.device {
            Some(ordinal) => owner = context::primary(ordinal)?,
            // SAFETY: the caller vouches for the stream, and the pointer is to a local.
            None => unsafe { cu!(cuStreamGetCtx(stream.handle as CUstream, &mut owner)) }?,
        }
        // SAFETY: a primary context is never released, and a live stream's context is alive.
        let (context, _current) = unsafe { Context::enter(owner) }?;
        Ok(Self { context, stream: stream.handle as CUstream, _current })
    }

    pub fn default_of(device: u32) -> Result<Self, Error> {
        // SAFETY: the default stream is always alive.
        unsafe { Self::enter(Stream { handle: 0, device: Some(device) }) }
    }

    pub fn is_capturing(&self) -> Result<bool, Error> {
        // The default stream cannot be captured.
        if self.stream.is_null() {
            return Ok(false);
        }
        let mut status = 0;
        // SAFETY: the stream is alive, and the pointer is to a local.
        unsafe { cu!(cuStreamIsCapturing(self.stream, &mut status)) }?;
        Ok(status != 0)
    }

    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        unsafe { cu!(cuStreamSynchronize(self.stream)) }
    }

    /// The loaded code for a checked launch.
    pub fn function(&self, launch: &Launch) -> Result<Arc<LoadedFunction>, Error> {
        // SAFETY: the context is current here, so it is alive.
        unsafe { function_in(self.context, launch) }
    }

    /// Unloads the evicted modules that are no longer running, unless XLA is executing.
    pub fn unload_idle(&self) -> Result<(), Error> {
        // SAFETY: the context is current.
        unsafe { self.context.retired.unload_idle() }
    }

    /// [`Self::function`], for other threads to call while this one waits for them.
    pub fn loader(&self) -> impl Fn(&Launch) -> Result<Arc<LoadedFunction>, Error> + Sync {
        let context = self.context;
        // SAFETY: the closure borrows the queue, which keeps the context alive.
        move |launch| unsafe { function_in(context, launch) }
    }

    /// # Safety
    /// As for [`Launch::run`], and the launch must have been checked.
    pub unsafe fn run(&self, launch: &Launch) -> Result<(), Error> {
        // SAFETY: the caller vouches for the buffers, of which a predicated launch writes no more.
        let run = |launch: &Launch| unsafe { self.run_as_it_is(launch) };
        if foreign::needs_predication(launch) {
            foreign::predicated(launch, run)
        } else {
            run(launch)
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_as_it_is(&self, launch: &Launch) -> Result<(), Error> {
        // Whatever may be refused comes first, so that nothing is written then.
        let mut maps = tensor_map::Encoded::new();
        let function = if launch.is_empty() { None } else { Some(self.ready(launch, &mut maps)?) };
        // SAFETY: the caller vouches for the buffers, and the function and the maps are the launch's.
        unsafe { self.run_with(function.as_deref(), launch, &mut maps) }
    }

    /// # Safety
    /// As for [`Self::run`]. `function` and `maps` must be the launch's, unless its grid is empty.
    #[inline]
    pub(super) unsafe fn run_with(
        &self,
        function: Option<&LoadedFunction>,
        launch: &Launch,
        maps: &mut [CUtensorMap],
    ) -> Result<(), Error> {
        for buffer in launch.zeroed.iter().filter(|buffer| !buffer.is_empty()) {
            // SAFETY: the caller vouches for the buffers.
            unsafe { self.zero(buffer.start, buffer.bytes()) }?;
        }
        let Some(function) = function else { return Ok(()) };
        self.note_use(function)?;
        // SAFETY: the caller vouches for the buffers.
        unsafe { self.launch(function, launch, maps) }.map_err(|error| {
            let reason = match error {
                Error::Cuda { code: LAUNCH_OUT_OF_RESOURCES, message, .. } => message,
                Error::Cuda { code: COOPERATIVE_LAUNCH_TOO_LARGE, message, .. } => {
                    format!("with `launch_cooperative_grid`, {message}")
                }
                Error::Cuda { code: INVALID_CLUSTER_SIZE, message, .. } => {
                    format!("{message}; set TILECALL_DISABLE=cluster on so small a share of a GPU")
                }
                other => return other,
            };
            Error::Resources { kernel: launch.program.name().to_owned(), reason }
        })
    }

    /// The code that can run a launch here. Its tensor maps are put in `maps`.
    fn ready(
        &self,
        launch: &Launch,
        maps: &mut tensor_map::Encoded,
    ) -> Result<Arc<LoadedFunction>, Error> {
        let mut function = self.function(launch)?;
        let wanted = tensor_maps(launch, &function.kernel).flatten();
        if let Err(refusal) = tensor_map::encode_all(wanted, maps) {
            tracing::warn!(kernel = launch.program.name(), "{refusal}; using no tensor copies");
            function.refuse_maps();
            function = self.function(launch)?;
        }
        if launch.options.cooperative && function.may_wait() {
            function.check_resident(launch.program.name(), launch.grid)?;
        }
        Ok(function)
    }

    /// Keeps the function's module loaded for as long as a launch on this stream may need it.
    pub(super) fn note_use(&self, function: &LoadedFunction) -> Result<(), Error> {
        if self.is_capturing()? {
            function.keep_for_ever();
        } else if function.note_stream(stream_id(self.stream)) {
            // SAFETY: the context is current, and the stream is alive and not being captured.
            unsafe { self.context.retired.mark(self.stream) }?;
            self.unload_idle()?;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::run`], and `function` and `maps` must be the launch's.
    unsafe fn launch(
        &self,
        function: &LoadedFunction,
        launch: &Launch,
        maps: &mut [CUtensorMap],
    ) -> Result<(), Error> {
        let params = &function.kernel.params;
        let (mut values, mut pointers) = (Scratch::new(0_u64), Scratch::new(null_mut::<c_void>()));
        let (values, pointers) = (values.take(params.len()), pointers.take(params.len()));
        let (first_map, map_count) = (maps.as_mut_ptr(), maps.len());
        let mut start = |part: Part| {
            for ((&param, value), pointer) in params.iter().zip(&mut *values).zip(&mut *pointers) {
                *pointer = if let LaunchParam::TensorMap(at) = param {
                    assert!(at < map_count);
                    first_map.wrapping_add(at).cast()
                } else {
                    *value = part.param(launch, param).0;
                    std::ptr::from_mut(value).cast()
                };
            }
            // SAFETY: there is a pointer for each parameter, and the caller vouches for the buffers.
            unsafe { self.start(function, part.grid, launch.options.cooperative, pointers) }
        };
        match Part::whole(launch.grid) {
            Some(whole) => start(whole),
            None => parts(launch.grid).try_for_each(start),
        }
    }

    /// # Safety
    /// As for [`Self::run`]. `params` must point to each parameter's bytes.
    pub(super) unsafe fn start(
        &self,
        function: &LoadedFunction,
        grid: [u32; 3],
        is_cooperative: bool,
        params: &mut [*mut c_void],
    ) -> Result<(), Error> {
        let (threads, shared) = (function.kernel.threads, function.kernel.shared_bytes);
        let [x, y, z] = function.kernel.grid_of_blocks(grid, self.context.device.multiprocessors);
        let handle = function.handle();
        let stream = self.stream;
        let params = params.as_mut_ptr();
        // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
        unsafe {
            if is_cooperative && function.may_wait() {
                cu!(cuLaunchCooperativeKernel(
                    handle, x, y, z, threads, 1, 1, shared, stream, params
                ))
            } else {
                cu!(cuLaunchKernel(
                    handle,
                    x,
                    y,
                    z,
                    threads,
                    1,
                    1,
                    shared,
                    stream,
                    params,
                    null_mut()
                ))
            }
        }
    }

    /// # Safety
    /// The bytes must be writable device memory.
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        unsafe { cu!(cuMemsetD8Async(address, 0, bytes, self.stream)) }
    }

    /// Waits for the copy.
    ///
    /// # Safety
    /// There must be as much device memory at `from`.
    pub unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        unsafe { cu!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), self.stream)) }?;
        self.wait()
    }

    /// Waits for the copy.
    ///
    /// # Safety
    /// There must be as much device memory at `to`.
    pub unsafe fn upload(&self, from: &[u8], to: u64) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        unsafe { cu!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.stream)) }?;
        self.wait()
    }

    /// # Safety
    /// Both ranges must be device memory, and must not overlap.
    pub unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        unsafe { cu!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream)) }
    }

    /// Copies rows that lie as far apart in the source as they do in `to`. It waits for a copy from
    /// the host.
    ///
    /// # Safety
    /// The rows must be device memory, and the source must have as many and not overlap them.
    pub(crate) unsafe fn copy_rows(&self, from: Source, to: Rows) -> Result<(), Error> {
        /// Of every GPU, as `CU_DEVICE_ATTRIBUTE_MAX_PITCH` gives it.
        const MOST_PITCH: u64 = i32::MAX as u64;
        let (width_bytes, pitch) = (to.bytes as usize, to.pitch as usize);
        if to.count == 1 || to.pitch > MOST_PITCH {
            return to.starts().try_for_each(|start| {
                let offset = start - to.start;
                // SAFETY: the caller vouches for both.
                unsafe {
                    match from {
                        Source::Gpu(address) => self.copy(address + offset, start, width_bytes),
                        Source::Host(all) => {
                            self.upload(&all[offset as usize..][..width_bytes], start)
                        }
                    }
                }
            });
        }
        let on_gpu = |device| Side { memory: DEVICE_MEMORY, device, pitch, ..Side::default() };
        let source = match from {
            Source::Gpu(address) => on_gpu(address),
            Source::Host(all) => {
                Side { memory: HOST_MEMORY, host: all.as_ptr() as usize, ..on_gpu(0) }
            }
        };
        let copy =
            Copy2D { from: source, to: on_gpu(to.start), width_bytes, height: to.count as usize };
        // SAFETY: the stream is alive, and the caller vouches for the memory.
        unsafe { cu!(cuMemcpy2DAsync_v2(&copy, self.stream)) }?;
        if let Source::Host(_) = from { self.wait() } else { Ok(()) }
    }
}

/// Where a copy's first byte is.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Gpu(u64),
    Host(&'a [u8]),
}

/// # Safety
/// The context must be alive.
unsafe fn function_in(
    context: &'static Context,
    launch: &Launch,
) -> Result<Arc<LoadedFunction>, Error> {
    let loaded = |code: Arc<GpuCode>| match code.loaded.find(context) {
        Some(function) => Ok(function),
        None => {
            // SAFETY: the caller vouches for the context.
            let function =
                unsafe { code.loaded.load(launch.program.name(), &code.kernel, context) }?;
            let (registers, spilled_bytes) = function.thread_resources()?;
            code.explain(
                launch.with_fitting_offsets().program,
                Some(ResourceUsage { registers, spilled_bytes }),
            );
            Ok::<_, Error>(function)
        }
    };
    let DeviceInfo { target, shared_limit, .. } = context.device;
    let function = loaded(kernels::gpu_code(launch, target, shared_limit)?)?;
    if function.are_maps_refused() {
        return loaded(kernels::gpu_code_without_maps(launch, target, shared_limit)?);
    }
    Ok(function)
}

/// A timestamp in a queue.
pub struct Event<'a> {
    handle: CUevent,
    queue: &'a Queue,
}

impl<'a> Event<'a> {
    pub fn new(queue: &'a Queue) -> Result<Self, Error> {
        let mut handle = null_mut();
        // SAFETY: the queue's context is current, and the pointer is to a local.
        unsafe { cu!(cuEventCreate(&mut handle, 0)) }?;
        Ok(Self { handle, queue })
    }

    pub fn record(&self) -> Result<(), Error> {
        // SAFETY: the event and the stream are alive.
        unsafe { cu!(cuEventRecord(self.handle, self.queue.stream)) }
    }

    /// Both must have been recorded and waited for.
    pub fn since(&self, start: &Self) -> Result<Duration, Error> {
        let mut milliseconds = 0.0;
        // SAFETY: the events are alive, and the pointer is to a local.
        unsafe { cu!(cuEventElapsedTime(&mut milliseconds, start.handle, self.handle)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the driver allows this while it is pending.
        unsafe { status!(cuEventDestroy_v2(self.handle)) };
    }
}
