//! Runs `tilecall.autotune` and `tilecall.heuristics`, for a launch or for a trace.

use pyo3::exceptions::PyKeyError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFrozenSet, PyInt, PyTuple};
use tilecall_runtime::policy::{self, Arguments, Heuristics, Passing, Rules};

use super::arrays::{with_arrays_kept, write_placement};
use super::field::{Field, is_unfit};
use super::front::{Launching, keywords_of, label, term};
use crate::boundary::Object;
use crate::boundary::errors::{OutOfResources, StaticAssertionError};
use crate::boundary::shutdown::Visit;
use crate::kernel::function::JitState;
use crate::launch::prepared::Prepared;
use crate::tuning::lru::Lru;
use crate::values::objects::check_sizes;
use crate::values::short_bytes::ShortBytes;

type Named<'py> = Bound<'py, PyDict>;
/// A name, and the function that computes it.
type Heuristic<'py> = (Object<'py>, Object<'py>);

/// A kernel's decorators, and a launch's arguments once they have reached the tuner.
struct Decorated<'py> {
    rules: Rules,
    jit: Object<'py>,
    function: Bound<'py, JitState>,
    tuner: Option<Object<'py>>,
    heuristics: Heuristics<Heuristic<'py>>,
    named: Named<'py>,
}

/// The arguments, as heuristics add to them.
struct Computing<'a, 'py> {
    function: &'a JitState,
    named: &'a Named<'py>,
    /// What heuristics see, made for the first of them: the defaults too, but nothing that is `later`.
    known: Option<Named<'py>>,
    /// The names that only get their values with a configuration.
    later: Vec<Object<'py>>,
}

impl<'py> Computing<'_, 'py> {
    fn with_defaults(&self) -> PyResult<Named<'py>> {
        let all = self.function.namespaces.defaults.bind(self.named.py()).copy()?;
        all.update(self.named.as_mapping())?;
        self.later.iter().try_for_each(|name| remove(&all, name))?;
        Ok(all)
    }
}

fn remove(named: &Named<'_>, name: &Object<'_>) -> PyResult<()> {
    if named.contains(name)? { named.del_item(name) } else { Ok(()) }
}

impl<'py> Arguments for Computing<'_, 'py> {
    type Heuristic = Heuristic<'py>;
    type Error = PyErr;

    fn compute(&mut self, (name, heuristic): &Heuristic<'py>) -> PyResult<()> {
        let py = name.py();
        let known = self.known.take().map_or_else(|| self.with_defaults(), Ok)?;
        let value = heuristic.call1((&known,)).inspect_err(|error| {
            let kernel = &self.function.signature.kernel;
            let _ =
                error.add_note(py, format!("in the heuristic for `{name}` of kernel `{kernel}`"));
        })?;
        self.known.insert(known).set_item(name, &value)?;
        self.named.set_item(name, value)
    }

    fn postpone(&mut self, (name, _): &Heuristic<'py>, error: &PyErr) -> bool {
        let py = name.py();
        let missing =
            error.value(py).getattr(intern!(py, "args")).and_then(|args| args.get_item(0));
        let is_later =
            |missing: Object<'py>| self.later.iter().any(|it| it.eq(&missing).unwrap_or(false));
        let waits = error.is_instance_of::<PyKeyError>(py) && missing.is_ok_and(is_later);
        self.later.extend(waits.then(|| name.clone()));
        waits
    }
}

impl<'py> Decorated<'py> {
    /// Runs the heuristics that come before the tuner, on `named`.
    fn new(
        rules: Rules,
        kernel: &Object<'py>,
        named: impl FnOnce(&JitState) -> PyResult<Named<'py>>,
    ) -> PyResult<Self> {
        let py = kernel.py();
        let jit = kernel.getattr(intern!(py, "_jit"))?;
        let tuner = Some(kernel.getattr(intern!(py, "_tuner"))?).filter(|tuner| !tuner.is_none());
        let mut heuristics = Heuristics { outer: Vec::new(), inner: Vec::new() };
        let (mut layer, mut side) = (kernel.clone(), &mut heuristics.outer);
        while !layer.is(&jit) {
            if tuner.as_ref().is_some_and(|tuner| layer.is(tuner)) {
                side = &mut heuristics.inner;
            } else {
                side.extend(layer.getattr(intern!(py, "values"))?.cast::<PyDict>()?);
            }
            layer = layer.getattr(intern!(py, "fn"))?;
        }

        let function = JitState::of(&jit)?;
        let (named, mut later) = (named(function.get())?, Vec::new());
        if let Some(tuner) = &tuner {
            let options = Rules::OPTIONS_OF_EVERY_CONFIG.into_iter();
            for option in options.filter(|name| rules.passing(name) == Passing::Overridden) {
                remove(&named, &option.into_pyobject(py)?.into_any())?;
            }
            if !heuristics.outer.is_empty() {
                later.extend(tuner.getattr(intern!(py, "_supplied"))?.cast::<PyFrozenSet>()?);
                later.retain(|name| !named.contains(name).unwrap_or(false));
            }
        }
        let mut arguments =
            Computing { function: function.get(), named: &named, known: None, later };
        heuristics.before_tuner(&mut arguments)?;
        Ok(Self { rules, jit, function, tuner, heuristics, named })
    }

    fn front(&self) -> Launching<'_, 'py> {
        Launching::of_function(self.rules, self.function.get(), &self.named)
    }

    /// The arguments of a launch with this configuration.
    fn configure(&self, config: &Object<'py>, with_hook: bool) -> PyResult<Named<'py>> {
        let named = self.named.copy()?;
        named.update(keywords_of(config)?.as_mapping())?;
        let hook = hook_of(config)?.filter(|_| with_hook);
        let function = self.function.get();
        let mut arguments = Computing { function, named: &named, known: None, later: Vec::new() };
        self.heuristics.after_tuner(&mut arguments, |arguments| match hook {
            Some(hook) => hook.call1((arguments.with_defaults()?,)).map(drop),
            None => Ok(()),
        })?;
        Ok(named)
    }

    /// The names that the launch passes and the configurations set too.
    fn passed_and_tuned(&self, tuner: &Object<'py>) -> PyResult<Vec<String>> {
        let tuned = tuner.getattr(intern!(tuner.py(), "_tuned"))?.cast_into::<PyFrozenSet>()?;
        let passed = tuned.iter().filter(|name| self.named.contains(name).unwrap_or(false));
        passed.map(|name| name.extract()).collect()
    }

    /// The configurations to try, and why others are out.
    fn select(
        &self,
        tuner: &Object<'py>,
    ) -> PyResult<(Vec<Object<'py>>, Vec<tilecall_runtime::Trial>)> {
        let pruners = Some(tuner.call_method1("_pruners", (&self.named,))?.extract()?);
        let front = Launching { pruners, ..self.front() };
        let mut rejections = Vec::new();
        let configs = tuner.getattr("configs")?.try_iter()?.collect::<PyResult<_>>()?;
        Ok((policy::select(&front, configs, &mut rejections)?, rejections))
    }

    /// The launches to choose from, which are at least one.
    fn field(
        &self,
        tuner: &Object<'py>,
        selection: (Vec<Object<'py>>, Vec<tilecall_runtime::Trial>),
        with_hooks: bool,
        prepare: impl Fn(&Named<'py>) -> PyResult<Bound<'py, Prepared>>,
    ) -> PyResult<Field<'py, Named<'py>>> {
        let (py, front) = (tuner.py(), self.front());
        let key = front.key(tuner, &self.passed_and_tuned(tuner)?)?;
        let field = Field::new(&front, key, selection, |config| {
            self.configure(config, with_hooks).and_then(|named| Ok((prepare(&named)?, named)))
        })?;
        if !field.candidates.is_empty() {
            return Ok(field);
        }
        let mut message = format!("no configuration of kernel `{}` can run", front.kernel);
        for (config, error) in &field.failures {
            message += &format!("\n\nWith {}: {}", label(config)?, error.value(py));
        }
        Err(
            match field.failures.iter().all(|(_, it)| it.is_instance_of::<StaticAssertionError>(py))
            {
                true => StaticAssertionError::new_err(message),
                false => OutOfResources::new_err(message),
            },
        )
    }

    /// What an eager launch's winner is remembered under. It is finer than the key, and quicker to make.
    fn memo(&self, tuner: &Object<'py>, passed: &[String]) -> PyResult<Bound<'py, PyBytes>> {
        /// These tags differ from those that stand for dtypes.
        const TAGS: [u8; 3] = [253, 254, 255];
        let ([number, text, other], py, mut bytes) = (TAGS, tuner.py(), ShortBytes::default());
        // This comes first, since the rest could take for ever.
        check_sizes(&self.function.get().signature.kernel, &self.named)?;
        write_placement(&self.named, &mut bytes)?;
        bytes.write(other, &tilecall_runtime::epoch().to_ne_bytes());
        let passed = passed.iter().map(|name| Ok(name.into_pyobject(py)?.into_any()));
        for name in tuner.getattr(intern!(py, "keys"))?.try_iter()?.chain(passed) {
            let name = name?;
            let default = || self.function.get().namespaces.defaults.bind(py).get_item(&name);
            bytes.write(other, &name.hash()?.to_ne_bytes());
            let Some(value) =
                self.named.get_item(&name)?.map_or_else(default, |it| Ok(Some(it)))?
            else {
                continue;
            };
            match value.cast_exact::<PyInt>().ok().and_then(|it| it.extract::<i64>().ok()) {
                Some(integer) => bytes.write(number, &integer.to_ne_bytes()),
                None => bytes.write(text, term(&value, 0)?.to_string().as_bytes()),
            }
        }
        Ok(PyBytes::new(py, bytes.as_slice()))
    }

    /// The winner, and whether it is worth remembering.
    fn choose(&self, tuner: &Object<'py>, grid: &Object<'py>) -> PyResult<(Object<'py>, bool)> {
        let selection = self.select(tuner)?;
        if let ([only], []) = (&selection.0[..], &selection.1[..]) {
            return Ok((only.clone(), true));
        }
        let has_hooks = selection.0.iter().any(|config| !matches!(hook_of(config), Ok(None)));
        let choose = || {
            let prepare = |named: &Named<'py>| {
                Bound::new(grid.py(), Prepared::to_run(&self.jit, grid, named)?)
            };
            let field = self.field(tuner, selection, true, prepare)?;
            let winner = match field.settle(|| field.device_name())? {
                Some(winner) => winner,
                None => field.tune(tuner)?.0,
            };
            Ok((field.candidates[winner].config.clone(), !field.has_empty_grid()))
        };
        if has_hooks { with_arrays_kept(&self.named, choose) } else { choose() }
    }

    fn launch(&self, grid: &Object<'py>) -> PyResult<()> {
        let py = grid.py();
        let run = |named: &Named<'py>| {
            crate::launch::eager::launch(&self.jit, grid, &PyTuple::empty(py), Some(named))
        };
        let Some(tuner) = &self.tuner else { return run(&self.named) };
        let run_with = |config: &Object<'py>| {
            run(&self.configure(config, true)?)?;
            tuner.setattr(intern!(py, "best_config"), config)
        };
        let passed = self.passed_and_tuned(tuner)?;
        let memo = self.memo(tuner, &passed)?.into_any();
        let winners = tuner.getattr(intern!(py, "_winners"))?.cast_into::<Lru>()?;
        // Values that differ, such as two lambdas, can have one text in the memo.
        if let Some(config) = winners.get().get(&memo)?
            && (passed.is_empty() || policy::agrees(&self.front(), &config)?)
        {
            match run_with(&config) {
                // An argument outside the key has changed the code. Nothing has run yet.
                Err(error) if is_unfit(py, &error) => {}
                outcome => return outcome,
            }
        }
        let (config, lasts) = self.choose(tuner, grid)?;
        if lasts {
            winners.get().put(memo, config.clone())?;
        }
        run_with(&config)
    }
}

fn hook_of<'py>(config: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    Ok(Some(config.getattr(intern!(config.py(), "pre_hook"))?).filter(|hook| !hook.is_none()))
}

/// `kernel[grid](*args, **keywords)`, for a kernel with decorators.
#[pyfunction]
#[pyo3(signature = (kernel, grid, /, *args, **keywords))]
pub fn launch_decorated<'py>(
    kernel: &Object<'py>,
    grid: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    keywords: Option<Named<'py>>,
) -> PyResult<()> {
    let _visit = Visit::begin(kernel.py());
    let keywords = keywords.unwrap_or_else(|| PyDict::new(kernel.py()));
    let named = |function: &JitState| function.signature.name_arguments(args, &keywords);
    Decorated::new(Rules::TILECALL, kernel, named)?.launch(grid)
}

/// A configuration's label, the arguments with it, and what `prepare` made of those.
type Candidate<'py> = (String, Named<'py>, Bound<'py, Prepared>);

/// The launches to choose from, which are at least one, and their key if they are several.
///
/// With a `device`, which gives a device's name, they are for JAX to run: hooks are called, and a pin
/// leaves only its winner. Without, they are only to be compiled.
#[pyfunction]
#[pyo3(signature = (kernel, named, prepare, device=None))]
pub fn candidates<'py>(
    kernel: &Object<'py>,
    named: &Named<'py>,
    prepare: &Object<'py>,
    device: Option<Object<'py>>,
) -> PyResult<(Vec<Candidate<'py>>, Option<String>)> {
    let _visit = Visit::begin(kernel.py());
    let rules = if device.is_some() { Rules::JAX_TRITON } else { Rules::TILECALL };
    let decorated = Decorated::new(rules, kernel, |_| named.copy())?;
    let prepare = |named: &Named<'py>| Ok(prepare.call1((named,))?.cast_into::<Prepared>()?);
    let Some(tuner) = &decorated.tuner else {
        let prepared = prepare(&decorated.named)?;
        return Ok((vec![(String::new(), decorated.named, prepared)], None));
    };
    let mut field = decorated.field(tuner, decorated.select(tuner)?, device.is_some(), prepare)?;
    device.iter().try_for_each(|device| field.keep_settled(device))?;
    let key = (field.candidates.len() > 1).then_some(field.key);
    Ok((field.candidates.into_iter().map(|it| (it.label, it.launch.1, it.launch.0)).collect(), key))
}
