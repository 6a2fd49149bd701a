//! One launch of a prepared kernel, as its user puts it together.

use std::ffi::c_void;

#[cfg(feature = "cudarc")]
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
use tilecall_runtime::Backend;

use super::arguments::Gathered;
use super::running::{Job, perform};
use super::{Prepared, PreparedData};
use crate::host::given;
use crate::launch::Given;
use crate::{Element, Error, OnStream, Result, Value};

/// A launch of a [`Prepared`] kernel, [`OnHost`] or [`OnStream`]. It is given its arrays and numbers
/// by name, in any order. Mistakes are reported when it runs, and then nothing is written.
#[must_use]
pub struct PreparedLaunch<'a, Where> {
    kernel: &'a PreparedData,
    gathered: Gathered<'a>,
    on: Where,
}

/// Marks a [`PreparedLaunch`] on the host's cores. It is safe, as a [`HostLaunch`](crate::HostLaunch) is.
pub struct OnHost {
    is_vouched_for: bool,
}

impl Prepared {
    /// Starts a launch on slices.
    #[inline]
    pub fn on_host(&self) -> PreparedLaunch<'_, OnHost> {
        self.on(OnHost { is_vouched_for: false })
    }

    /// Starts a launch on one of `cudarc`'s streams.
    #[cfg(feature = "cudarc")]
    #[inline]
    pub fn on_stream<'a>(&'a self, stream: &'a CudaStream) -> PreparedLaunch<'a, OnStream<'a>> {
        self.on(OnStream::tracked(stream))
    }

    /// Starts a launch on a `CUstream` or a `cudaStream_t`. Null is the default stream of the
    /// calling thread's context.
    #[inline]
    pub fn on_raw_stream(&self, stream: *mut c_void) -> PreparedLaunch<'_, OnStream<'_>> {
        self.on(OnStream::raw(stream))
    }

    #[inline]
    fn on<Where>(&self, on: Where) -> PreparedLaunch<'_, Where> {
        PreparedLaunch { kernel: &self.0, gathered: Gathered::new(&self.0.interface), on }
    }
}

impl<Where> PreparedLaunch<'_, Where> {
    /// Gives one of the [numbers](Prepared::numbers) its value.
    #[inline]
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.gathered.set(name, &value.into());
        self
    }

    /// Has an array start so many elements into its buffer.
    #[inline]
    pub fn offset(mut self, array: &str, elements: usize) -> Self {
        self.gathered.offset(array, elements);
        self
    }

    /// Gives the lengths of an array that has a [shape](crate::Signature::shape), and its strides in
    /// elements. Without a view it is dense.
    ///
    /// A stride that a dense array would not have is refused, unless the signature
    /// [passes it](crate::Signature::strides) to the kernel.
    #[inline]
    pub fn view(mut self, array: &str, dims: &[usize], strides: &[usize]) -> Self {
        self.gathered.view(array, dims, strides);
        self
    }

    /// Gives an array the buffer that `other` has been given, with an offset and a view of its own.
    #[inline]
    pub fn share(mut self, array: &str, other: &str) -> Self {
        self.gathered.share(array, other);
        self
    }

    /// Gives up to three lengths, in place of the signature's grid and for every configuration.
    #[inline]
    pub fn grid(mut self, lengths: impl AsRef<[usize]>) -> Self {
        self.gathered.set_grid(lengths.as_ref());
        self
    }

    #[inline]
    fn with(mut self, name: &str, buffer: Given, is_writable: bool) -> Self {
        self.gathered.buffer(name, buffer, is_writable);
        self
    }

    fn label(&self, config: usize) -> String {
        self.kernel.configs[config].label.clone()
    }
}

impl<'a> PreparedLaunch<'a, OnHost> {
    /// Gives an input its buffer.
    pub fn input<T: Element>(self, name: &str, slice: &'a [T]) -> Self {
        self.with(name, given(slice, Some(T::DTYPE)), false)
    }

    /// Gives any array a buffer that may be written.
    pub fn output<T: Element>(self, name: &str, slice: &'a mut [T]) -> Self {
        self.with(name, given(&raw mut *slice, Some(T::DTYPE)), true)
    }

    /// As [`Self::input`], for any dtype. The bytes must be aligned for it.
    pub fn input_bytes(self, name: &str, bytes: &'a [u8]) -> Self {
        self.with(name, given(bytes, None), false)
    }

    /// As [`Self::output`], for any dtype. The bytes must be aligned for it.
    pub fn output_bytes(self, name: &str, bytes: &'a mut [u8]) -> Self {
        self.with(name, given(&raw mut *bytes, None), true)
    }

    /// Gives any array its buffer, by its address and size.
    ///
    /// # Safety
    /// Until the launch ends, nothing else may write those bytes, or read an output's.
    #[inline]
    pub unsafe fn buffer_at(self, name: &str, start: *mut c_void, bytes: usize) -> Self {
        self.with(
            name,
            given(std::ptr::slice_from_raw_parts(start.cast::<u8>(), bytes), None),
            true,
        )
    }

    /// As [`HostLaunch::unchecked`](crate::HostLaunch::unchecked).
    ///
    /// # Safety
    /// As there.
    pub unsafe fn unchecked(self) -> Self {
        Self { on: OnHost { is_vouched_for: true }, ..self }
    }

    /// Runs the kernel to its end. It compiles and tunes first if need be.
    #[inline]
    pub fn run(mut self) -> Result<()> {
        self.perform(Job::Run).map(drop)
    }

    /// Finds the fastest configuration for this launch's key, unless it is known, and gives its name.
    /// The slices are left as they were.
    pub fn tune(mut self) -> Result<String> {
        self.perform(Job::Tune).map(|config| self.label(config))
    }

    /// Compiles what this launch would run: the winner if that is known, and otherwise every
    /// configuration. No slice is touched.
    pub fn compile(mut self) -> Result<()> {
        self.perform(Job::Compile).map(drop)
    }

    fn perform(&mut self, job: Job) -> Result<usize> {
        let backend = Backend::from_env().map_err(Error::from_runtime)?;
        // SAFETY: the slices are borrowed, and the kernel is kept inside them or is vouched for.
        unsafe { perform(job, self.kernel, &mut self.gathered, backend, !self.on.is_vouched_for) }
    }
}

#[cfg(feature = "cudarc")]
impl<'a> PreparedLaunch<'a, OnStream<'a>> {
    /// Gives an input its buffer.
    pub fn input<T: Element>(mut self, name: &str, buffer: &'a impl DevicePtr<T>) -> Self {
        let buffer = self.on.read(buffer);
        self.with(name, buffer, false)
    }

    /// Gives any array a buffer that may be written.
    pub fn output<T: Element>(mut self, name: &str, buffer: &'a mut impl DevicePtrMut<T>) -> Self {
        let buffer = self.on.write(buffer);
        self.with(name, buffer, true)
    }
}

impl PreparedLaunch<'_, OnStream<'_>> {
    /// Gives any array its buffer, by its address and size. The size must cover all that the kernel
    /// reaches through it: code is specialised on which buffers overlap, and tuning restores it.
    #[inline]
    pub fn buffer_at(self, name: &str, address: u64, bytes: usize) -> Self {
        self.with(name, Given { address, dtype: None, bytes: Some(bytes) }, true)
    }

    /// Queues the kernel, and does not wait. It compiles and tunes first if need be.
    ///
    /// A CUDA graph can capture it, unless it still has to tune.
    ///
    /// # Safety
    /// The kernel must stay inside its arrays, and must not write its inputs. The stream must be
    /// alive. Each buffer must be memory that the stream's GPU can use. Until the kernel ends nothing
    /// else may write an array, or the gaps between an output's elements, or read an output.
    #[inline]
    pub unsafe fn run(mut self) -> Result<()> {
        // SAFETY: the caller vouches for it all.
        unsafe { self.perform(Job::Run) }.map(drop)
    }

    /// Finds the fastest configuration for this launch's key, unless it is known, and gives its name.
    /// The buffers are left as they were.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn tune(mut self) -> Result<String> {
        // SAFETY: the caller vouches for it all.
        unsafe { self.perform(Job::Tune) }.map(|config| self.label(config))
    }

    /// Compiles and loads what this launch would run: the winner if that is known, and otherwise
    /// every configuration. No buffer is touched, so their addresses may be made up.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn compile(mut self) -> Result<()> {
        // SAFETY: the caller vouches for the stream, and the job touches no buffer.
        unsafe { self.perform(Job::Compile) }.map(drop)
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn perform(&mut self, job: Job) -> Result<usize> {
        // SAFETY: the caller vouches for it all.
        unsafe {
            perform(job, self.kernel, &mut self.gathered, Backend::Cuda(self.on.stream), false)
        }
    }
}
