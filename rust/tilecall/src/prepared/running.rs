//! Chooses a launch's configuration, and runs it.

use smallvec::SmallVec;
use tilecall_runtime::{
    self as runtime, Backend, Buffer, CandidateLaunch, Destination, Launch, Tuner,
};

use super::PreparedData;
use super::arguments::{BufferList, Gathered};
use super::plan::{Arguments, KeyNumbers, Plan, Recipe};
use super::plans::Held;
use crate::host::check_safety;
use crate::{Error, Result, resolve};

/// What is asked of a launch.
#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Run,
    Tune,
    Compile,
}

/// A launch whose arguments have been checked.
struct Running<'a> {
    kernel: &'a PreparedData,
    gathered: &'a Gathered<'a>,
    buffers: &'a [Buffer],
    zeroed: &'a [Buffer],
    at: Destination,
    must_be_checked: bool,
}

/// Gives the position of the configuration that was chosen. `must_be_checked` refuses a kernel whose
/// accesses would not be.
///
/// # Safety
/// As for [`Launch::run`].
pub unsafe fn perform(
    job: Job,
    kernel: &PreparedData,
    gathered: &mut Gathered,
    backend: Backend,
    must_be_checked: bool,
) -> Result<usize> {
    let (mut buffers, mut zeroed) = (BufferList::new(), SmallVec::<[Buffer; 4]>::new());
    gathered.settle(&mut buffers).map_err(|error| kernel.about(error))?;
    let arrays = kernel.interface.arrays.iter().zip(&buffers);
    arrays.filter(|(array, _)| array.is_zeroed).for_each(|(_, buffer)| zeroed.push(*buffer));
    // SAFETY: the caller vouches for the stream and the buffers.
    unsafe {
        let at = Destination::enter(backend).map_err(Error::from_runtime)?;
        Running { kernel, gathered, buffers: &buffers, zeroed: &zeroed, at, must_be_checked }
            .perform(job)
    }
}

impl Running<'_> {
    /// # Safety
    /// As for [`Launch::run`].
    unsafe fn perform(&self, job: Job) -> Result<usize> {
        let (slots, mut args) = (self.gathered.slots(), Arguments::new());
        let (config, plan) = if self.kernel.configs.len() == 1 {
            (0, self.bind(0, &mut args)?)
        } else {
            let first = self.kernel.plan(0, slots, |it| it.passes_guards(slots))?;
            let mut key = KeyNumbers::new();
            first.key.numbers(slots, &mut key);
            let known = self.kernel.winners.get(&self.at, &key);
            let known = known.map(|config| self.bind(config, &mut args).map(|plan| (config, plan)));
            // A constant that varies within the key's bucket may rule the winner out.
            match known.transpose()?.filter(|(_, plan)| plan.recipe.is_ok()) {
                Some(known) => known,
                None => {
                    // SAFETY: the caller vouches for the buffers.
                    let config = unsafe { self.choose(job, &first, &key) }?;
                    let Some(config) = config else { return Ok(0) };
                    (config, self.bind(config, &mut args)?)
                }
            }
        };
        let recipe = plan.recipe.as_ref().map_err(|reason| self.kernel.about(reason.clone()))?;
        let launch = self.launch(recipe, &args)?;
        // SAFETY: the caller vouches for the stream and the buffers.
        let outcome = unsafe {
            match job {
                Job::Run => self.at.run(&launch, &recipe.shortcuts),
                Job::Compile if !launch.grid.contains(&0) => launch.load(self.at.backend()),
                Job::Compile | Job::Tune => Ok(()),
            }
        };
        outcome.map(|()| config).map_err(Error::from_runtime)
    }

    /// Finds the winner among the configurations that this launch can have. If the job is to compile,
    /// it compiles what that would need instead.
    ///
    /// # Safety
    /// As for [`Launch::run`].
    #[cold]
    unsafe fn choose(&self, job: Job, first: &Plan, key: &[i128]) -> Result<Option<usize>> {
        let (epoch, mut bound) = (runtime::epoch(), Vec::new());
        for config in 0..self.kernel.configs.len() {
            let mut args = Arguments::new();
            bound.push((self.bind(config, &mut args)?, args));
        }
        let (mut positions, mut candidates) = (Vec::new(), Vec::new());
        for (position, (plan, args)) in bound.iter().enumerate() {
            if let Ok(recipe) = &plan.recipe {
                let config = &self.kernel.configs[position].label;
                candidates.push(CandidateLaunch { config, launch: self.launch(recipe, args)? });
                positions.push(position);
            }
        }
        // An empty grid says nothing about speed. With no candidate, the first says why it is out.
        let empty = candidates.iter().position(|it| it.launch.grid.contains(&0));
        if let Some(only) = empty.or((candidates.len() < 2).then_some(0)) {
            let only = positions.get(only).copied().unwrap_or(0);
            if empty.is_none() {
                self.kernel.winners.insert(&self.at, epoch, key, only);
            }
            return Ok(Some(only));
        }
        let text = first.key.text(self.gathered.slots());
        let backend = self.at.backend();
        let tuner = Tuner::from_env().map_err(Error::from_runtime)?;
        // SAFETY: the caller vouches for the stream and the buffers.
        let (winner, _) = unsafe {
            if job == Job::Compile {
                let loaded = tuner.load_ahead(&text, &candidates, backend);
                return loaded.map(|()| None).map_err(Error::from_runtime);
            }
            tuner.tune(&text, &candidates, backend).map_err(Error::from_runtime)?
        };
        self.kernel.winners.insert(&self.at, epoch, key, positions[winner]);
        Ok(Some(positions[winner]))
    }

    #[inline]
    fn bind(&self, config: usize, args: &mut Arguments) -> Result<Held<'_>> {
        let slots = self.gathered.slots();
        self.kernel.plan(config, slots, |plan| plan.bind(slots, self.buffers, args))
    }

    #[inline]
    fn launch<'b>(&'b self, recipe: &'b Recipe, args: &'b Arguments) -> Result<Launch<'b>> {
        let (program, options) = (&recipe.candidate.program, recipe.candidate.options);
        let checked = self.gathered.check_strides(&recipe.strides).and_then(|()| {
            if self.must_be_checked {
                let safety = check_safety(self.at.backend(), program.keeps_to_its_arguments());
                safety.map_err(Error::invalid)?;
            }
            self.gathered.grid().map_or_else(|| self.grid(recipe), Ok)
        });
        let grid = checked.map_err(|error| self.kernel.about(error))?;
        Ok(Launch { program, options, grid, args, zeroed: self.zeroed })
    }

    #[inline]
    fn grid(&self, recipe: &Recipe) -> Result<[u32; 3]> {
        let absent =
            || Error::invalid("it has no grid; give one to the launch or to the signature");
        let mut lengths = SmallVec::<[usize; 3]>::new();
        for formula in recipe.grid.as_ref().ok_or_else(absent)? {
            let length = formula.evaluate(self.gathered.slots()).and_then(|it| it.try_into().ok());
            lengths.push(length.ok_or_else(|| {
                let text = self.kernel.interface.text(formula);
                Error::invalid(format!("the grid's `{text}` is negative, or divides by zero"))
            })?);
        }
        resolve::grid_of(&lengths)
    }
}
