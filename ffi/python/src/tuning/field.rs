//! The launches that a tuner chooses between, and their pins and trials.

use pyo3::exceptions::{PyUserWarning, PyValueError};
use pyo3::prelude::*;
use tilecall_runtime::policy::{self, Candidate};
use tilecall_runtime::{Backend, CandidateLaunch, Error, Pinned, Search, Trial, Tuning};

use super::arrays::with_descriptors_kept;
use super::front::{Launching, strings};
use crate::boundary::Object;
use crate::boundary::errors::{OutOfResources, StaticAssertionError, detached, warn};
use crate::launch::prepared::Prepared;

/// A launch, with whatever its front keeps beside it.
pub type Entry<'py, T> = (Bound<'py, Prepared>, T);

pub struct Field<'py, T> {
    py: Python<'py>,
    pub key: String,
    pub candidates: Vec<Candidate<Object<'py>, Entry<'py, T>>>,
    rejections: Vec<Trial>,
    /// Each configuration that has no launch, with the reason.
    pub failures: Vec<(Object<'py>, PyErr)>,
}

/// Whether an error rules out only one configuration.
pub fn is_unfit(py: Python<'_>, error: &PyErr) -> bool {
    error.is_instance_of::<OutOfResources>(py) || error.is_instance_of::<StaticAssertionError>(py)
}

impl<'py, T> Field<'py, T> {
    pub fn new(
        front: &Launching<'_, 'py>,
        key: String,
        (configs, rejections): (Vec<Object<'py>>, Vec<Trial>),
        mut prepare: impl FnMut(&Object<'py>) -> PyResult<Entry<'py, T>>,
    ) -> PyResult<Self> {
        let py = front.named.py();
        let mut field = policy::Field::new(rejections);
        let mut failures = Vec::new();
        for config in configs {
            let launch = match with_descriptors_kept(front.named, || prepare(&config)) {
                Err(error) if is_unfit(py, &error) => {
                    let reason = error.value(py).to_string();
                    failures.push((config.clone(), error));
                    Err(reason)
                }
                launch => Ok(launch?),
            };
            field.add(front, config, launch)?;
        }
        let policy::Field { candidates, rejections } = field;
        Ok(Self { py, key, candidates, rejections, failures })
    }

    fn launches(&self) -> impl Iterator<Item = &Prepared> {
        self.candidates.iter().map(|it| it.launch.0.get())
    }

    /// An empty grid says nothing about speed.
    pub fn has_empty_grid(&self) -> bool {
        self.launches().any(|it| it.plan.grid.contains(&0))
    }

    /// Does `work` without the GIL. The arguments at the `zeroed` positions are zero in each trial.
    fn with_candidates<R: Send>(
        &self,
        zeroed: &[usize],
        work: impl Send + FnOnce(&str, &[CandidateLaunch]) -> Result<R, Error>,
    ) -> PyResult<R> {
        let plans = || self.launches().map(|it| &it.plan);
        let buffers =
            Vec::from_iter(plans().map(|plan| (plan.args(), plan.buffers_to_zero(zeroed))));
        let candidates = (self.candidates.iter().zip(plans()).zip(&buffers)).map(
            |((it, plan), (args, zeroed))| CandidateLaunch {
                config: &it.label,
                launch: plan.launch(args, zeroed),
            },
        );
        let (key, candidates) = (&self.key, Vec::from_iter(candidates));
        detached(self.py, || work(key, &candidates))
    }

    /// There must be a candidate.
    pub fn with_search<R: Send>(
        &self,
        work: impl Send + FnOnce(&Search) -> Result<R, Error>,
    ) -> PyResult<R> {
        self.with_candidates(&[], |key, candidates| work(&Search::new(key, candidates)?))
    }

    pub fn backend(&self) -> PyResult<Backend> {
        let backends = self.launches().map(Prepared::runnable).collect::<PyResult<Vec<_>>>()?;
        let shared = backends.first().filter(|&first| backends.iter().all(|other| other == first));
        shared
            .copied()
            .ok_or_else(|| PyValueError::new_err("tuning needs launches that share one device"))
    }

    pub fn device_name(&self) -> PyResult<String> {
        let backend = self.backend()?;
        // SAFETY: the stream is its library's current one.
        detached(self.py, || unsafe { tilecall_runtime::device_name(backend) })
    }

    /// The winner's position, if that needs no trial: it is pinned, or has no rival. No cache has a say.
    /// The rejections go into the reports. `device` is only asked if it matters.
    pub fn settle(&self, device: impl FnOnce() -> PyResult<String>) -> PyResult<Option<usize>> {
        let (is_alone, rejections) = (self.candidates.len() == 1, self.rejections.clone());
        if is_alone && rejections.is_empty() {
            return Ok(Some(0));
        }
        let device = (is_alone || tilecall_runtime::has_pins()).then(device).transpose()?;
        let pinned = self.with_search(|search| {
            search.note_rejections(rejections);
            device.iter().filter(|_| is_alone).for_each(|device| search.note_unopposed(device));
            Ok(device.map_or(Pinned::Nothing, |device| search.pinned(&device)))
        })?;
        match pinned {
            Pinned::At(winner) => return Ok(Some(winner)),
            Pinned::Ignored(warning) => warn::<PyUserWarning>(self.py, &warning)?,
            Pinned::Nothing => {}
        }
        Ok(is_alone.then_some(0))
    }

    /// Keeps only the winner, if that needs no trial on the device whose name `device` gives.
    pub fn keep_settled(&mut self, device: &Object<'py>) -> PyResult<()> {
        if let Some(winner) = self.settle(|| device.call0()?.extract())? {
            self.candidates = vec![self.candidates.swap_remove(winner)];
        }
        Ok(())
    }

    /// The winner's position and its report, by the runtime's trials or its caches.
    pub fn tune(&self, tuner: &Object<'py>) -> PyResult<(usize, std::sync::Arc<Tuning>)> {
        let backend = self.backend()?;
        let zeroed = strings(&tuner.getattr("reset_to_zero")?)?;
        let parameters = strings(&tuner.getattr("arg_names")?)?;
        let zeroed =
            Vec::from_iter((0..parameters.len()).filter(|&at| zeroed.contains(&parameters[at])));
        // SAFETY: as for an eager launch; each runnable `Prepared` keeps its arrays alive.
        self.with_candidates(&zeroed, |key, all| unsafe {
            tilecall_runtime::tune(key, all, backend)
        })
    }

    /// Compiles and loads the launches, on all cores. What is wrong with one is left for its trial.
    pub fn load(&self) -> PyResult<()> {
        let backend = self.backend()?;
        self.with_candidates(&[], |_, candidates| {
            let launches = Vec::from_iter(candidates.iter().map(|candidate| candidate.launch));
            // SAFETY: the stream is its library's current one.
            unsafe { tilecall_runtime::load_all(&launches, backend) }
        })
    }
}
