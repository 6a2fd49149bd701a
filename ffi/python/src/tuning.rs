//! Trial runs of prepared launches, which leave no trace.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tilecall_runtime::{Contender, Digest};

use crate::errors::detached;
use crate::launch::Prepared;

/// The position of the fastest of some named launches. The arguments named in `zeroed` are zero at
/// the start of each trial.
#[pyfunction]
pub fn tune(
    py: Python<'_>,
    key: &str,
    candidates: Vec<(String, Bound<'_, Prepared>)>,
    zeroed: Vec<String>,
) -> PyResult<usize> {
    let backends = candidates.iter().map(|(_, prepared)| prepared.get().runnable());
    let backends = backends.collect::<PyResult<Vec<_>>>()?;
    let Some(&backend) = backends.first().filter(|&first| backends.iter().all(|b| b == first))
    else {
        return Err(PyValueError::new_err("tuning needs launches that share one device"));
    };
    let plans: Vec<_> = candidates.iter().map(|(_, prepared)| &prepared.get().plan).collect();
    let buffers: Vec<_> = plans.iter().map(|plan| (plan.args(), plan.buffers(&zeroed))).collect();
    let contenders: Vec<_> = (candidates.iter().zip(&plans).zip(&buffers))
        .map(|(((config, _), plan), (args, zeroed))| Contender {
            config,
            launch: plan.launch(args, zeroed),
        })
        .collect();
    let key = Digest::of(key.as_bytes());
    // SAFETY: as in `launch`; each runnable `Prepared` keeps its arrays alive.
    let (winner, _) =
        detached(py, || unsafe { tilecall_runtime::tune(key, &contenders, backend) })?;
    Ok(winner)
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
