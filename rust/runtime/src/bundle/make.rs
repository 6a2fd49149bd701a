//! Compiles examples of calls into a bundle.

use std::str::FromStr;

use serde::Serialize;
use tilecall_codegen::{CpuLevel, GpuOptions, Optimisation, Target, compile_image};
use tilecall_formats::PortableKernel;
use tilecall_formats::bundle::{self, Contents, StoredCode, StoredVariant};
use tilecall_ir::LaunchFacts;
use tilecall_passes::Speculations;

use super::format::{write_image, write_ptx};
use super::loaded::{cpu_variant_options, gpu_variant_options, subject};
use super::{guard, variation};
use crate::compile::{self, locate};
use crate::pool::map_in_parallel;
use crate::process::begin_making;
use crate::threads::on_large_stack;
use crate::tuner::{Probe, all_winners, find_among, has_key};
use crate::{Arg, Error, Invocation, Launch, Options, Program, Winner, kernels, parse_target};

/// What a bundle has code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BundleTarget {
    Gpu(Target),
    Cpu(CpuLevel),
}

impl FromStr for BundleTarget {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let level = CpuLevel::ALL.into_iter().find(|level| level.name() == name);
        let gpu = || parse_target(name.strip_suffix('a').unwrap_or(name)).ok();
        level.map(Self::Cpu).or_else(|| gpu().map(Self::Gpu)).ok_or_else(|| {
            let levels = CpuLevel::ALL.map(CpuLevel::name).join(", ");
            Error::Invalid(format!(
                "unknown target `{name}`; use sm_80 or a later GPU, or {levels}"
            ))
        })
    }
}

/// What goes into a bundle.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub targets: Vec<BundleTarget>,
    /// The names of the integer parameters whose values in the examples are not to be relied on.
    pub varying: Vec<String>,
    /// Whether to leave out the variants that assume nothing.
    pub omits_fallback: bool,
    examples: Vec<Example>,
}

#[derive(Clone, Debug)]
struct Example {
    tuning_key: Option<String>,
    candidates: Vec<ExampleLaunch>,
}

#[derive(Clone, Debug)]
struct ExampleLaunch {
    config: String,
    program: Program,
    options: Options,
    grid: [u32; 3],
    args: Vec<Arg>,
}

/// One compilation.
#[derive(PartialEq)]
struct Job {
    kernel: usize,
    widened: Option<usize>,
    long_arrays: bool,
    target: BundleTarget,
    options: Options,
    facts: LaunchFacts,
    is_fallback: bool,
}

/// A bundle in the making.
#[derive(Default)]
struct Draft {
    kernels: Vec<PortableKernel>,
    /// As a reader gets them, so that their values and locations have the stored numbers.
    programs: Vec<Program>,
    done: Vec<(Job, Result<(), Error>)>,
    variants: Vec<StoredVariant>,
}

impl Recipe {
    /// Adds a call's launches on buffers of these types that are aligned and apart.
    pub fn add(&mut self, invocation: &Invocation) -> Result<(), Error> {
        invocation.with_stand_ins(|call, candidates| {
            let candidates = candidates.iter().map(|candidate| {
                let Launch { program, options, grid, args, .. } = candidate.launch;
                let config = candidate.config.to_owned();
                let program = program.clone();
                ExampleLaunch { config, program, options, grid, args: args.into() }
            });
            let tuning_key = call.tuning_key.clone();
            self.examples.push(Example { tuning_key, candidates: candidates.collect() });
        })
    }

    /// The bytes of a bundle that also holds `calls`, and this process's winners for its kernels.
    pub fn make<C: Serialize>(&self, calls: Vec<C>) -> Result<Vec<u8>, Error> {
        self.check()?;
        let mut winners = all_winners();
        winners.retain(|winner| {
            self.targets.iter().any(|&target| holds_on(winner, target))
                && self.examples.iter().any(|example| example.candidate_of(winner).is_some())
        });
        let mut draft = Draft::default();
        for &target in &self.targets {
            let winners = Vec::from_iter(winners.iter().filter(|it| holds_on(it, target)));
            for example in &self.examples {
                let chosen = example.winning_candidates(&winners);
                match draft.add(self, target, &chosen) {
                    // The winners may be those of a larger GPU.
                    Err(error) if error.is_out_of_resources() => {
                        draft.add(self, target, &Vec::from_iter(&example.candidates))?;
                    }
                    outcome => outcome?,
                }
            }
        }
        let Draft { kernels, variants, .. } = draft;
        bundle::write(&Contents { kernels, variants, winners, calls })
            .map_err(|error| Error::Internal(error.to_string()))
    }

    fn check(&self) -> Result<(), Error> {
        let is_unknown = |name: &&String| {
            let mut launches = self.examples.iter().flat_map(|example| &example.candidates);
            launches
                .all(|it| variation::positions(&it.launch(), std::slice::from_ref(name)).is_empty())
        };
        Err(Error::Invalid(match self.varying.iter().find(is_unknown) {
            _ if self.examples.is_empty() => "a bundle needs at least one call".into(),
            _ if self.targets.is_empty() => {
                "a bundle needs at least one target, such as sm_90 or x86-64-v3".into()
            }
            Some(name) => {
                format!("`{name}` cannot vary: no kernel takes such an integer at run time")
            }
            None => return Ok(()),
        }))
    }
}

/// A winner's device is a model's name, which tells only a GPU from a CPU.
fn holds_on(winner: &Winner, target: BundleTarget) -> bool {
    match winner.device.as_deref().map(|device| device.trim().to_lowercase()).as_deref() {
        None => true,
        Some("interpreter") => false,
        Some(device) => (device == "cpu") == matches!(target, BundleTarget::Cpu(_)),
    }
}

impl Example {
    fn candidate_of(&self, winner: &Winner) -> Option<usize> {
        (winner.kernel.trim() == self.candidates[0].program.name()).then_some(())?;
        find_among(winner, self.candidates.iter().map(|candidate| candidate.config.as_str()))
    }

    /// All of them, unless this call's own key has a winner. Then those that won for any key.
    fn winning_candidates(&self, winners: &[&Winner]) -> Vec<&ExampleLaunch> {
        let found = winners.iter().filter_map(|winner| Some((winner, self.candidate_of(winner)?)));
        let found = Vec::from_iter(found);
        let is_own =
            |winner: &Winner| self.tuning_key.as_ref().is_some_and(|it| has_key(winner, it));
        let is_tuned = found.iter().any(|(winner, _)| is_own(winner));
        let is_wanted = |at: usize| !is_tuned || found.iter().any(|&(_, won)| won == at);
        self.candidates.iter().enumerate().filter(|&(at, _)| is_wanted(at)).map(|it| it.1).collect()
    }
}

impl ExampleLaunch {
    fn launch(&self) -> Launch<'_> {
        let Self { ref program, options, grid, ref args, .. } = *self;
        Launch { program, options, grid, args, zeroed: &[] }
    }
}

impl Draft {
    /// Compiles these candidates of one example. At least one must fit the target.
    fn add(
        &mut self,
        recipe: &Recipe,
        target: BundleTarget,
        candidates: &[&ExampleLaunch],
    ) -> Result<(), Error> {
        let (mut jobs, mut examples_own) = (Vec::new(), Vec::new());
        for candidate in candidates {
            for (position, job) in self.jobs(recipe, target, candidate)?.into_iter().enumerate() {
                let known =
                    self.done.iter().map(|(job, _)| job).chain(&jobs).position(|it| *it == job);
                examples_own
                    .extend((position == 0).then(|| known.unwrap_or(self.done.len() + jobs.len())));
                jobs.extend(known.is_none().then_some(job));
            }
        }
        let outcomes = map_in_parallel(&jobs, |job| job.compile(self.program(job)));
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            self.finish(job, outcome)?;
        }
        let outcomes = Vec::from_iter(examples_own.into_iter().map(|at| self.done[at].1.clone()));
        let fitting = candidates.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        if let (BundleTarget::Gpu(_), [first, _, ..]) = (target, &Vec::from_iter(fitting)[..]) {
            self.add_probe(target, &first.0.launch())?;
        }
        let outcomes = outcomes.into_iter();
        outcomes.reduce(|first, next| if next.is_ok() { next } else { first }).unwrap_or(Ok(()))
    }

    /// Compiles the check that comes before a GPU's trials. It is not timed, so one variant that assumes
    /// nothing will do.
    fn add_probe(&mut self, target: BundleTarget, candidate: &Launch) -> Result<(), Error> {
        let probe = Probe::to_bundle(candidate)?;
        let probe = probe.launch(candidate);
        let fitting = probe.with_fitting_offsets();
        let job = Job {
            kernel: self.store(probe.program)?,
            widened: self.store_widened(fitting.program)?,
            long_arrays: subject(&fitting).1,
            target,
            options: gpu_variant_options(probe.options),
            facts: no_facts(&probe),
            is_fallback: false,
        };
        if self.done.iter().all(|(known, _)| *known != job) {
            let outcome = job.compile(self.program(&job));
            self.finish(job, outcome)?;
        }
        Ok(())
    }

    /// A job that does not fit its target is no error here.
    fn finish(&mut self, job: Job, outcome: Result<Vec<StoredCode>, Error>) -> Result<(), Error> {
        let outcome = match outcome {
            Err(error) if !error.is_out_of_resources() => return Err(error),
            outcome => outcome.map(|all| all.into_iter().for_each(|code| self.keep(&job, code))),
        };
        self.done.push((job, outcome));
        Ok(())
    }

    /// The first is for the launch as it is.
    fn jobs(
        &mut self,
        recipe: &Recipe,
        target: BundleTarget,
        candidate: &ExampleLaunch,
    ) -> Result<Vec<Job>, Error> {
        let launch = candidate.launch();
        let kernel = self.store(&candidate.program)?;
        let options = match target {
            BundleTarget::Gpu(_) => gpu_variant_options(launch.options),
            BundleTarget::Cpu(_) => cpu_variant_options(launch.options.fp_fusion),
        };
        let job = |widened, long_arrays, facts, is_fallback| Job {
            long_arrays,
            kernel,
            widened,
            target,
            options,
            facts,
            is_fallback,
        };
        let fitting = launch.with_fitting_offsets();
        let widened = self.store_widened(fitting.program)?;
        let all = variation::facts(&fitting, &recipe.varying, |launch| facts(launch, target))?;
        let mut jobs = Vec::from_iter(
            all.into_iter().map(|facts| job(widened, subject(&fitting).1, facts, false)),
        );
        if !recipe.omits_fallback {
            let facts = no_facts(&launch);
            let for_short = self.store_widened(launch.program.with_fitting_offsets(&[]))?;
            jobs.push(job(for_short, false, facts.clone(), true));
            let for_long = self.store_widened(launch.program.with_wide_offsets())?;
            jobs.extend(for_long.map(|_| job(for_long, true, facts, true)));
        }
        Ok(jobs)
    }

    /// Gives the program's position among the kernels.
    fn store(&mut self, program: &Program) -> Result<usize, Error> {
        if let Some(known) = self.programs.iter().position(|it| it.digest() == program.digest()) {
            return Ok(known);
        }
        let read = PortableKernel::new(program.kernel()).into_kernel().map_err(Error::Internal)?;
        let read = Program::new(read)?;
        if read.digest() != program.digest() {
            return Err(Error::Internal(format!("storing changed kernel `{}`", program.name())));
        }
        self.kernels.push(PortableKernel::new(program.kernel()));
        self.programs.push(read);
        Ok(self.programs.len() - 1)
    }

    /// The same, for a form with 64-bit offsets and no other.
    fn store_widened(&mut self, program: &Program) -> Result<Option<usize>, Error> {
        program.narrow_digest().map(|_| self.store(program)).transpose()
    }

    fn program(&self, job: &Job) -> &Program {
        &self.programs[job.widened.unwrap_or(job.kernel)]
    }

    /// Facts that differ often give the same code, which is then stored once.
    fn keep(&mut self, job: &Job, code: StoredCode) {
        let Job { kernel, widened, long_arrays, is_fallback: fallback, .. } = *job;
        let guard = guard::describe(self.program(job), &job.facts);
        let fp_fusion = job.options.fp_fusion;
        let equal = self.variants.iter_mut().find(|it| {
            (it.kernel, it.widened, it.fp_fusion, it.fallback)
                == (kernel, widened, fp_fusion, fallback)
                && it.long_arrays == long_arrays
                && it.code == code
        });
        match equal {
            Some(equal) if equal.guards.contains(&guard) => {}
            Some(equal) => equal.guards.push(guard),
            None => {
                let guards = vec![guard];
                self.variants.push(StoredVariant {
                    long_arrays,
                    kernel,
                    widened,
                    fp_fusion,
                    fallback,
                    guards,
                    code,
                });
            }
        }
    }
}

fn no_facts(launch: &Launch) -> LaunchFacts {
    LaunchFacts { proven: Speculations::NOTHING_PROVEN, ..LaunchFacts::unknown(launch.args.len()) }
}

fn facts(launch: &Launch, target: BundleTarget) -> LaunchFacts {
    let mut facts = kernels::facts(launch, matches!(target, BundleTarget::Gpu(_)));
    if let BundleTarget::Cpu(_) = target {
        // A CPU's accesses need no alignment, and slices often have none.
        let args = facts.args.iter_mut().zip(launch.args);
        args.filter(|(_, arg)| arg.buffer().is_some()).for_each(|(known, _)| known.zeros = 0);
    }
    facts
}

impl Job {
    /// Code with tensor copies is followed by code without, for strides that no map can hold.
    fn compile(&self, program: &Program) -> Result<Vec<StoredCode>, Error> {
        let _making = begin_making()?;
        let target = match self.target {
            BundleTarget::Gpu(target) => target,
            BundleTarget::Cpu(level) => {
                let (kernel, fp_fusion) = (program.kernel(), self.options.fp_fusion);
                let image = on_large_stack(|| {
                    compile_image(kernel, &self.facts, level, fp_fusion)
                        .map_err(|it| locate(kernel, it))
                })?;
                return Ok(vec![StoredCode::Cpu(write_image(image, level))]);
            }
        };
        let options = kernels::gpu_options(self.options, target, target.shared_limit());
        let mut options = GpuOptions { disabled: kernels::disabled_by_user()?, ..options };
        let mut all = Vec::new();
        loop {
            let kernel = compile::for_gpu(program, &self.facts, &options)?;
            let has_maps = !kernel.windows.is_empty();
            all.push(StoredCode::Gpu(write_ptx(kernel, &options)));
            if !has_maps {
                return Ok(all);
            }
            options.disabled = options.disabled.with(Optimisation::Tma);
        }
    }
}
