//! Where candidates are timed.

use crate::cuda::Queue;
use crate::environment::setting;
use crate::{Backend, Digest, Error, bundle};

/// A back end that has been entered, and so can take launches.
pub struct OpenBackend {
    pub backend: Backend,
    /// Only a GPU has one.
    pub queue: Option<Queue>,
}

/// What reports and pins call the device: a GPU's model, `cpu`, `interpreter` or `emulated sm_90`.
///
/// # Safety
/// The stream must be alive.
pub unsafe fn device_name(backend: Backend) -> Result<String, Error> {
    // SAFETY: the caller vouches for the stream.
    Ok(unsafe { OpenBackend::open(backend) }?.name())
}

impl OpenBackend {
    /// # Safety
    /// The stream must outlive the result.
    pub unsafe fn open(backend: Backend) -> Result<Self, Error> {
        let queue = match backend {
            Backend::CudaOnHost { device } => Some(Queue::default_of(device)?),
            // SAFETY: the caller vouches for the stream.
            Backend::Cuda(stream) => Some(unsafe { Queue::enter(stream) }?),
            _ => None,
        };
        Ok(Self { backend, queue })
    }

    pub fn name(&self) -> String {
        match (&self.queue, self.backend) {
            (Some(queue), _) => queue.context.device.name.clone(),
            (_, Backend::Interpret) => "interpreter".into(),
            (_, Backend::Emulate(target)) => format!("emulated {target}"),
            _ => "cpu".into(),
        }
    }

    /// Equal for devices that may share their times.
    pub fn model(&self) -> Digest {
        let multiprocessors = self.queue.as_ref().map(|it| it.context.device.multiprocessors);
        let processor = match self.backend {
            Backend::Cpu(it) => Some((it.names(), std::thread::available_parallelism().ok())),
            _ => None,
        };
        // A winner among kernels that lack an optimisation says nothing about those that have it.
        let limits = (setting("TILECALL_DISABLE"), bundle::restriction());
        Digest::of_value((self.name(), multiprocessors, processor, limits))
    }

    pub fn refuse_capture(&self, kernel: &str) -> Result<(), Error> {
        match self.queue.as_ref().map_or(Ok(false), Queue::is_capturing)? {
            true => Err(Error::TuningUnderCapture { kernel: kernel.to_owned() }),
            false => Ok(()),
        }
    }
}
