//! What launches on the host and on a GPU share.

use std::path::Path;
use std::time::Duration;

use smallvec::SmallVec;
use tilecall_runtime::{self as runtime, Backend, CallBuffer, Invocation};

use crate::resolve::list;
use crate::resolved::Array;
use crate::{DType, Error, Resolved, Result};

/// What the tuner found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The call, with only its fastest configuration. It never tunes, so CUDA graphs can capture it.
    pub winner: Resolved,
    /// The name of that configuration.
    pub config: String,
    /// Every configuration that was tried.
    pub trials: Vec<Trial>,
}

/// How one configuration did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The configuration's name.
    pub config: String,
    /// The time of one launch, or why the configuration was skipped.
    pub time: Result<Duration, String>,
}

/// Pins the winners in a file from `tilecall tune --save` or from Python's `save_winners`, and
/// counts them. Calls that they apply to then run no trials.
pub fn load_winners(path: impl AsRef<Path>) -> Result<usize> {
    runtime::load_winners(path.as_ref(), None).map_err(Error::from_runtime)
}

/// Writes the winners that this process has found or pinned to a file, and counts them.
pub fn save_winners(path: impl AsRef<Path>) -> Result<usize> {
    runtime::save_winners(path.as_ref()).map_err(Error::from_runtime)
}

/// A buffer, with as much as its giver knows about it.
#[derive(Clone, Copy)]
pub(crate) struct Given {
    pub address: u64,
    pub dtype: Option<DType>,
    pub bytes: Option<usize>,
}

/// A call, and the buffers that it has been given so far.
pub(crate) struct Buffers<'a> {
    pub resolved: &'a Resolved,
    pub inputs: SmallVec<[Given; 8]>,
    pub outputs: SmallVec<[Given; 4]>,
}

impl<'a> Buffers<'a> {
    pub fn new(resolved: &'a Resolved) -> Self {
        Self { resolved, inputs: SmallVec::new(), outputs: SmallVec::new() }
    }

    /// # Safety
    /// As for [`Invocation::run`].
    pub unsafe fn run(&self, backend: Backend) -> Result<()> {
        // SAFETY: the caller vouches for the buffers.
        self.invoke(|invocation| unsafe { invocation.run(backend) })
    }

    /// # Safety
    /// As for [`Invocation::run`].
    pub unsafe fn tune(&self, backend: Backend) -> Result<Tuning> {
        let key = self.resolved.0.call.tuning_key.as_deref().unwrap_or_default();
        let (position, tuning) = self.invoke(|invocation| {
            // SAFETY: the caller vouches for the buffers.
            invocation
                .with_contenders(|contenders| unsafe { runtime::tune(key, contenders, backend) })
        })?;
        let trials = tuning.trials.iter();
        Ok(Tuning {
            winner: self.resolved.only(position),
            config: self.resolved.0.call.candidates[position].config.clone(),
            trials: trials
                .map(|it| Trial { config: it.config.clone(), time: it.outcome.clone() })
                .collect(),
        })
    }

    /// # Safety
    /// As for [`Invocation::run`].
    pub unsafe fn time(&self, launches: u64, backend: Backend) -> Result<Duration> {
        if self.resolved.0.call.candidates.len() > 1 {
            let problem = "it has several configurations; time one of its `candidates`";
            return Err(self.refuse(problem.into()));
        }
        self.invoke(|invocation| {
            // SAFETY: the caller vouches for the buffers.
            invocation.with_contenders(|it| unsafe {
                runtime::total_time(it[0].launch, launches, backend)
            })
        })
    }

    pub fn refuse(&self, problem: String) -> Error {
        Error::invalid(format!("call `{}`: {problem}", self.resolved.name()))
    }

    fn invoke<T>(&self, work: impl FnOnce(Invocation) -> Result<T, runtime::Error>) -> Result<T> {
        let shared = &*self.resolved.0;
        let call = &shared.call;
        let alias_of = |operand| call.aliases.iter().find(|alias| alias.operand == operand);
        if self.outputs.len() != call.results.len() {
            return Err(self.miscount("outputs", shared.outputs.iter(), self.outputs.len()));
        }
        if self.inputs.len() != call.operands.len() - call.aliases.len() {
            let separate =
                shared.inputs.iter().enumerate().filter(|(at, _)| alias_of(*at).is_none());
            return Err(self.miscount("inputs", separate.map(|(_, it)| it), self.inputs.len()));
        }
        let mut results = SmallVec::<[CallBuffer; 4]>::new();
        for ((given, array), &ty) in self.outputs.iter().zip(&shared.outputs).zip(&call.results) {
            results.push(CallBuffer {
                address: self.check(given, array, ty.elements)?,
                ty,
                dims: &[],
            });
        }
        let (mut operands, mut next) = (SmallVec::<[CallBuffer; 8]>::new(), 0);
        for (operand, (array, &ty)) in shared.inputs.iter().zip(&call.operands).enumerate() {
            operands.push(match alias_of(operand) {
                Some(alias) => results[alias.result],
                None => {
                    next += 1;
                    CallBuffer {
                        address: self.check(&self.inputs[next - 1], array, ty.elements)?,
                        ty,
                        dims: &[],
                    }
                }
            });
        }
        let (description, digest) = (shared.description.as_bytes(), shared.digest.as_bytes());
        let (operands, results) = (&operands[..], &results[..]);
        work(Invocation { description, digest, operands, results, may_tune: true })
            .map_err(Error::from_runtime)
    }

    fn check(&self, given: &Given, Array { name, shape }: &Array, elements: u64) -> Result<u64> {
        let wanted = elements as usize * shape.dtype().bytes();
        let got = match *given {
            Given { dtype: Some(dtype), .. } if dtype != shape.dtype() => {
                format!("elements of {dtype}")
            }
            Given { dtype: Some(dtype), bytes: Some(bytes), .. } if bytes != wanted => {
                format!("{} elements", bytes / dtype.bytes())
            }
            Given { bytes: Some(bytes), .. } if bytes != wanted => format!("{bytes} bytes"),
            Given { address: 0, .. } if wanted > 0 => "a null pointer".into(),
            _ => return Ok(given.address),
        };
        Err(self.refuse(format!("`{name}` is {shape}, and got {got}")))
    }

    fn miscount<'b>(
        &self,
        kind: &str,
        wanted: impl Iterator<Item = &'b Array>,
        given: usize,
    ) -> Error {
        let names = list(wanted.map(|array| &array.name));
        self.refuse(format!("its {kind} are {names}, and it got {given}"))
    }
}
