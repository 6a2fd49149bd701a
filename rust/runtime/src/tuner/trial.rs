//! Single trials, for a caller that makes its own choice between launches.

use std::time::Duration;

use super::device::DeviceBench;
use super::host::HostBench;
use super::race::Bench;
use super::{judge, measure, open};
use crate::cuda::Queue;
use crate::threads::lock;
use crate::{Backend, Contender, Error, Launch};

/// How long a launch takes. Every buffer is left as it was.
///
/// # Safety
/// As for [`Launch::run`].
pub unsafe fn time(contender: Contender<'_>, backend: Backend) -> Result<Duration, Error> {
    let launch = contender.launch;
    // SAFETY: the caller vouches for the stream.
    let queue = unsafe { open_for_trial(&launch, backend) }?;
    // SAFETY: as above.
    unsafe { launch.load(backend) }?;
    let _alone = queue.as_ref().map(|queue| lock(&queue.context.timing));
    // A contender without a rival runs only once, which on a GPU is just its warm-up.
    let launches = vec![launch; if queue.is_some() { 2 } else { 1 }];
    let loaded = launches.iter().map(|_| Ok(())).collect();
    // SAFETY: the caller vouches for the buffers, and the launch was checked.
    let mut outcomes = unsafe { measure(&launches, loaded, backend, queue.as_ref()) }?;
    outcomes.truncate(1);
    let (_, tuning) = judge(launch.program.name().to_owned(), &[contender], outcomes)?;
    tuning.trials[0].outcome.clone().map_err(Error::Internal)
}

/// Does `work`, and then puts back whatever the launch can write.
///
/// # Safety
/// As for [`Launch::run`], until `work` returns.
pub unsafe fn undoing<T>(
    launch: Launch<'_>,
    backend: Backend,
    work: impl FnOnce() -> T,
) -> Result<T, Error> {
    fn around<T>(bench: impl Bench, work: impl FnOnce() -> T) -> Result<T, Error> {
        let result = work();
        bench.restore().map(|()| result)
    }
    let launches = [launch];
    // SAFETY: the caller vouches for the stream and the buffers, which are on the host unless the
    // back end is `Cuda`.
    unsafe {
        match (open_for_trial(&launch, backend)?, backend) {
            (Some(queue), Backend::Cuda(_)) => around(DeviceBench::new(&queue, &launches)?, work),
            _ => around(HostBench::new(&launches, backend), work),
        }
    }
}

/// # Safety
/// The stream must outlive the queue.
unsafe fn open_for_trial(launch: &Launch, backend: Backend) -> Result<Option<Queue>, Error> {
    launch.check()?;
    // SAFETY: the caller vouches for the stream.
    let (_, queue) = unsafe { open(backend) }?;
    if queue.as_ref().map_or(Ok(false), Queue::is_capturing)? {
        return Err(Error::TuningUnderCapture { kernel: launch.program.name().to_owned() });
    }
    Ok(queue)
}
