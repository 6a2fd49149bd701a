//! Trial runs of prepared launches, which leave no trace.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tilecall_runtime::{Backend, Contender, Contest, Error, Pinned};

use crate::errors::{detached, from_runtime};
use crate::prepared::Prepared;

/// Launches, each with the name of its configuration.
type Candidates<'py> = [(String, Bound<'py, Prepared>)];

/// Does `work` without the GIL. The arguments named in `zeroed` are zero at the start of each trial.
fn with_contenders<T: Send>(
    py: Python<'_>,
    candidates: &Candidates<'_>,
    zeroed: &[String],
    work: impl Send + FnOnce(&[Contender]) -> Result<T, Error>,
) -> PyResult<T> {
    let plans: Vec<_> = candidates.iter().map(|(_, prepared)| &prepared.get().plan).collect();
    let buffers: Vec<_> =
        plans.iter().map(|plan| (plan.args(), plan.buffers_to_zero(zeroed))).collect();
    let contenders: Vec<_> = (candidates.iter().zip(&plans).zip(&buffers))
        .map(|(((config, _), plan), (args, zeroed))| Contender {
            config,
            launch: plan.launch(args, zeroed),
        })
        .collect();
    detached(py, || work(&contenders))
}

fn shared_backend(candidates: &Candidates<'_>) -> PyResult<Backend> {
    let backends = candidates.iter().map(|(_, prepared)| prepared.get().runnable());
    let backends = backends.collect::<PyResult<Vec<_>>>()?;
    let shared = backends.first().filter(|&first| backends.iter().all(|other| other == first));
    shared
        .copied()
        .ok_or_else(|| PyValueError::new_err("tuning needs launches that share one device"))
}

/// The position of the winner, and the seconds of each candidate that has a time.
#[pyfunction]
pub fn tune(
    py: Python<'_>,
    key: &str,
    candidates: Vec<(String, Bound<'_, Prepared>)>,
    zeroed: Vec<String>,
) -> PyResult<(usize, Vec<Option<f64>>)> {
    let backend = shared_backend(&candidates)?;
    with_contenders(py, &candidates, &zeroed, |contenders| {
        // SAFETY: as in `launch`; each runnable `Prepared` keeps its arrays alive.
        let (winner, tuning) = unsafe { tilecall_runtime::tune(key, contenders, backend) }?;
        let seconds = |contender: &Contender| {
            let trial = tuning.trials.iter().find(|trial| trial.config == contender.config)?;
            Some(trial.outcome.as_ref().ok()?.as_secs_f64())
        };
        Ok((winner, contenders.iter().map(seconds).collect()))
    })
}

/// Compiles and loads the candidates, on all cores. What is wrong with one is left for its trial.
#[pyfunction]
pub fn load_all(py: Python<'_>, candidates: Vec<(String, Bound<'_, Prepared>)>) -> PyResult<()> {
    let Ok(backend) = shared_backend(&candidates) else { return Ok(()) };
    with_contenders(py, &candidates, &[], |contenders| {
        let launches: Vec<_> = contenders.iter().map(|contender| contender.launch).collect();
        // SAFETY: the stream is its library's current one.
        unsafe { tilecall_runtime::load_all(&launches, backend) }
    })
}

/// The position of the pinned winner, or the name of one that is not among the candidates.
#[pyfunction]
pub fn pinned(
    py: Python<'_>,
    key: &str,
    candidates: Vec<(String, Bound<'_, Prepared>)>,
    device: &str,
) -> PyResult<(Option<usize>, Option<String>)> {
    with_contenders(py, &candidates, &[], |contenders| {
        Ok(match Contest::new(key, contenders)?.pinned(device) {
            Pinned::Nothing => (None, None),
            Pinned::At(position) => (Some(position), None),
            Pinned::Absent(config) => (None, Some(config)),
        })
    })
}

/// What reports and pins call the device that a launch runs on, or else the host's back end.
#[pyfunction]
pub fn device_name(py: Python<'_>, prepared: Option<&Prepared>) -> PyResult<String> {
    let backend = match prepared {
        Some(prepared) => prepared.runnable()?,
        None => Backend::from_env().map_err(from_runtime)?,
    };
    // SAFETY: the stream is its library's current one.
    detached(py, || unsafe { tilecall_runtime::device_name(backend) })
}

/// Adds to the reports that this launch won without a trial.
#[pyfunction]
pub fn note_unopposed(
    py: Python<'_>,
    key: &str,
    candidate: (String, Bound<'_, Prepared>),
    device: &str,
) -> PyResult<()> {
    with_contenders(py, &[candidate], &[], |contenders| {
        Contest::new(key, contenders).map(|contest| contest.note_unopposed(device))
    })
}

/// The seconds that one launch takes.
#[pyfunction]
pub fn time(py: Python<'_>, config: &str, prepared: &Prepared) -> PyResult<f64> {
    let (backend, args) = (prepared.runnable()?, prepared.plan.args());
    let contender = Contender { config, launch: prepared.plan.launch(&args, &[]) };
    // SAFETY: as in `tune`.
    let time = detached(py, || unsafe { tilecall_runtime::time(contender, backend) })?;
    Ok(time.as_secs_f64())
}

/// Calls `work`, and then puts back whatever the launch can write.
#[pyfunction]
pub fn undoing(py: Python<'_>, prepared: &Prepared, work: Py<PyAny>) -> PyResult<Py<PyAny>> {
    let (backend, args) = (prepared.runnable()?, prepared.plan.args());
    let launch = prepared.plan.launch(&args, &[]);
    let work = || Python::attach(|py| work.call0(py));
    // SAFETY: as in `tune`.
    detached(py, || unsafe { tilecall_runtime::undoing(launch, backend, work) })?
}
