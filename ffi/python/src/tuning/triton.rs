//! The decisions of `triton.runtime.Autotuner`.

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyList};
use tilecall_runtime::policy::{self, Passing, Rules};
use tilecall_runtime::{CandidateLaunch, Search, Trial, recall_own_trials, record_own_trials};

use super::arrays::{with_arrays_kept, with_descriptors_kept, with_gaps_kept};
use super::field::{Field, is_unfit};
use super::front::{Launching, Pruners, keywords_of};
use crate::boundary::Object;
use crate::boundary::errors::detached;
use crate::boundary::shutdown::Visit;
use crate::launch::prepared::Prepared;

/// A launch's keywords, with a configuration's.
#[pyfunction]
pub fn configured<'py>(
    kernel: &str,
    config: &Object<'py>,
    keywords: &Bound<'py, PyDict>,
) -> PyResult<Bound<'py, PyDict>> {
    let _visit = Visit::begin(config.py());
    let (own, all) = (keywords_of(config)?, keywords.copy()?);
    all.update(own.as_mapping())?;
    if all.len() == own.len() + keywords.len() {
        return Ok(all);
    }
    let mut twice: Vec<String> = own.keys().extract()?;
    twice.retain(|name| {
        Rules::TRITON.passing(name) == Passing::Refused && keywords.contains(name).unwrap_or(false)
    });
    if twice.is_empty() {
        return Ok(all);
    }
    let names = twice.join("`, `");
    Err(PyValueError::new_err(format!(
        "the configurations of kernel `{kernel}` already set `{names}`"
    )))
}

/// The configurations that the hooks leave.
#[pyfunction]
pub fn prune<'py>(
    py: Python<'py>,
    kernel: &str,
    configs: Vec<Object<'py>>,
    pruners: Pruners<'py>,
) -> PyResult<Vec<Object<'py>>> {
    let (_visit, named) = (Visit::begin(py), PyDict::new(py));
    let front =
        Launching { pruners: Some(pruners), ..Launching::new(Rules::TRITON, kernel, &named) };
    policy::select(&front, configs, &mut Vec::new())
}

#[pyclass(frozen, get_all, module = "tilecall._native")]
pub struct Choice {
    winner: Py<PyAny>,
    /// For each configuration, what `bench` gave or else its milliseconds at three quantiles.
    timings: Py<PyList>,
    /// Whether the winner came from a pin or a cache, without a trial.
    is_recalled: bool,
    /// Whether the winner is worth remembering.
    lasts: bool,
}

/// Chooses between configurations, and leaves the arguments as they were.
///
/// `prepare` gives a configuration's launch. `bench`, if there is one, times a configuration in place
/// of the runtime. `has_hooks` is whether either may change the arguments.
#[pyfunction]
#[pyo3(signature = (tuner, named, configs, prepare, bench, *, has_hooks))]
pub fn choose<'py>(
    tuner: &Object<'py>,
    named: &Bound<'py, PyDict>,
    configs: Vec<Object<'py>>,
    prepare: &Object<'py>,
    bench: Option<Object<'py>>,
    has_hooks: bool,
) -> PyResult<Choice> {
    let _visit = Visit::begin(tuner.py());
    let kernel: String = tuner.getattr("__name__")?.extract()?;
    let front = Launching::new(Rules::TRITON, &kernel, named);
    let choose = || {
        let prepare = |config: &Object<'py>| Ok((prepare.call1((config,))?.cast_into()?, ()));
        let field =
            Field::new(&front, front.key(tuner, &[])?, (configs.clone(), Vec::new()), prepare)?;
        Choosing { tuner, configs: &configs, field }.choose(bench.as_ref())
    };
    let choose = || if bench.is_some() { with_gaps_kept(named, choose) } else { choose() };
    if has_hooks {
        with_arrays_kept(named, || with_descriptors_kept(named, choose))
    } else {
        choose()
    }
}

/// Each configuration's label and launch, and their key if they are several.
type Candidates<'py> = (Vec<(String, Bound<'py, Prepared>)>, Option<String>);

/// The launches for JAX to choose from, which are at least one. A pin for the device that `device`
/// names leaves only its winner.
#[pyfunction]
pub fn tuner_candidates<'py>(
    tuner: &Object<'py>,
    named: &Bound<'py, PyDict>,
    configs: Vec<Object<'py>>,
    prepare: &Object<'py>,
    device: &Object<'py>,
) -> PyResult<Candidates<'py>> {
    let _visit = Visit::begin(tuner.py());
    let kernel: String = tuner.getattr("__name__")?.extract()?;
    let front = Launching::new(Rules::TRITON, &kernel, named);
    let prepare = |config: &Object<'py>| Ok((prepare.call1((config,))?.cast_into()?, ()));
    let mut field = Field::new(&front, front.key(tuner, &[])?, (configs, Vec::new()), prepare)?;
    if field.candidates.is_empty()
        && let Some((_, error)) = field.failures.pop()
    {
        return Err(error);
    }
    field.keep_settled(device)?;
    let key = (field.candidates.len() > 1).then_some(field.key);
    Ok((field.candidates.into_iter().map(|it| (it.label, it.launch.0)).collect(), key))
}

struct Choosing<'a, 'py> {
    tuner: &'a Object<'py>,
    configs: &'a [Object<'py>],
    field: Field<'py, ()>,
}

impl<'py> Choosing<'_, 'py> {
    /// If nothing can run the first configuration wins, and its launch then says why.
    fn choose(&self, bench: Option<&Object<'py>>) -> PyResult<Choice> {
        let (py, field) = (self.tuner.py(), &self.field);
        if field.candidates.is_empty() {
            return bench
                .map_or_else(|| self.reported(None, &[], false), |bench| self.by_bench(bench));
        }
        // A user's hooks and `do_bench` still see a configuration that has no rival.
        let settled = field.settle(|| field.device_name())?;
        if settled.is_some() && (field.candidates.len() > 1 || bench.is_none()) {
            return self.reported(settled, &[], true);
        }
        if let Some(bench) = bench {
            return self.by_bench(bench);
        }
        let timed = tilecall_runtime::cache_info().tunings;
        match field.tune(self.tuner) {
            Ok((winner, tuning)) => self.reported(
                Some(winner),
                &tuning.trials,
                tilecall_runtime::cache_info().tunings == timed,
            ),
            Err(error) if is_unfit(py, &error) => self.reported(None, &[], false),
            Err(error) => Err(error),
        }
    }

    /// A configuration's position among the candidates.
    fn candidate(&self, config: &Object<'py>) -> Option<usize> {
        self.field.candidates.iter().position(|it| it.config.is(config))
    }

    fn reported(
        &self,
        winner: Option<usize>,
        trials: &[Trial],
        is_recalled: bool,
    ) -> PyResult<Choice> {
        let candidates = &self.field.candidates;
        let milliseconds = |config| {
            let label = &candidates[self.candidate(config)?].label;
            let time = trials.iter().find(|trial| trial.config == *label)?.outcome.as_ref().ok()?;
            Some(1e3 * time.as_secs_f64())
        };
        let timings =
            self.configs.iter().map(|config| [milliseconds(config).unwrap_or(f64::INFINITY); 3]);
        let winner = winner.map_or(&self.configs[0], |at| &candidates[at].config);
        Ok(self.choice(winner, PyList::new(winner.py(), timings)?, is_recalled))
    }

    fn choice(
        &self,
        winner: &Object<'py>,
        timings: Bound<'py, PyList>,
        is_recalled: bool,
    ) -> Choice {
        let lasts = !self.field.has_empty_grid();
        Choice { winner: winner.clone().unbind(), timings: timings.unbind(), is_recalled, lasts }
    }

    fn by_bench(&self, bench: &Object<'py>) -> PyResult<Choice> {
        let (py, field) = (bench.py(), &self.field);
        let backend = (!field.candidates.is_empty()).then(|| field.backend()).transpose()?;
        let lasts = self.tuner.getattr(intern!(py, "cache_results"))?.is_truthy()?;
        let mut representatives = Vec::from_iter(0..field.candidates.len());
        if let Some(backend) = backend {
            // SAFETY: the stream is its library's current one.
            let recall = |search: &Search| unsafe { recall_own_trials(search, backend) };
            if lasts && let Some((winner, tuning)) = field.with_search(recall)? {
                return self.reported(Some(winner), &tuning.trials, true);
            }
            field.load()?;
            if self.tuner.getattr("_do_bench")?.is_none() {
                representatives =
                    field.with_search(|search| Ok(search.representatives(backend)))?;
            }
        }

        let (mut timings, mut of_candidates) = (Vec::<Object>::new(), Vec::<Object>::new());
        for config in self.configs {
            let candidate = self.candidate(config);
            let known = candidate.and_then(|at| of_candidates.get(representatives[at]).cloned());
            timings.push(known.map_or_else(|| bench.call1((config,)), Ok)?);
            of_candidates.extend(candidate.and(timings.last().cloned()));
        }
        let mut best = 0;
        for at in 1..timings.len() {
            best = if timings[at].lt(&timings[best])? { at } else { best };
        }
        let outcomes = Vec::from_iter(of_candidates.iter().map(outcome));
        if let Some(backend) = backend.filter(|_| outcomes.iter().any(Result::is_ok)) {
            // SAFETY: as above.
            field.with_search(|it| unsafe { record_own_trials(it, backend, outcomes, lasts) })?;
        }
        Ok(self.choice(&self.configs[best], PyList::new(py, timings)?, false))
    }
}

/// A trial's time, from milliseconds or from a list that starts with their median.
fn outcome(timing: &Object<'_>) -> Result<Duration, String> {
    let first = if timing.is_instance_of::<PyFloat>() { None } else { timing.get_item(0).ok() };
    let milliseconds = first.as_ref().unwrap_or(timing).extract::<f64>().ok();
    let time = milliseconds.and_then(|it| Duration::try_from_secs_f64(it / 1e3).ok());
    time.ok_or_else(|| "the tuner's own trial gave it no time".into())
}

/// The seconds that one launch takes.
#[pyfunction]
pub fn time(py: Python<'_>, config: &str, prepared: &Prepared) -> PyResult<f64> {
    let (backend, args) = (prepared.runnable()?, prepared.plan.args());
    let candidate = CandidateLaunch { config, launch: prepared.plan.launch(&args, &[]) };
    // SAFETY: as for an eager launch; a runnable `Prepared` keeps its arrays alive.
    let time = detached(py, || unsafe { tilecall_runtime::time(candidate, backend) })?;
    Ok(time.as_secs_f64())
}

/// Calls `work`, and then puts back whatever the launch can write.
#[pyfunction]
pub fn undoing(py: Python<'_>, prepared: &Prepared, work: Py<PyAny>) -> PyResult<Py<PyAny>> {
    let (backend, args) = (prepared.runnable()?, prepared.plan.args());
    let launch = prepared.plan.launch(&args, &[]);
    let work = || Python::attach(|py| work.call0(py));
    // SAFETY: as in `time`.
    detached(py, || unsafe { tilecall_runtime::undoing(launch, backend, work) })?
}
