//! What launches on the host and on a GPU share.

use std::time::Duration;

use smallvec::SmallVec;
use tilecall_runtime::policy::DescriptorLayout;
use tilecall_runtime::{
    self as runtime, Backend, Binding, BufferType, CallBuffer, Invocation, Stream,
};

use crate::error::list;
use crate::resolved::NamedShape;
use crate::{DType, Error, Resolved, Result, Trial, Tuning, descriptor};

/// The addresses of a launch's inputs, and then of its outputs.
type Addresses = SmallVec<[u64; 16]>;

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

    /// As [`Self::run`], and quicker from the second time on.
    ///
    /// # Safety
    /// As for [`Invocation::run`].
    pub unsafe fn queue(&self, stream: Stream) -> Result<()> {
        let (recordings, mut addresses) = (&self.resolved.0.recordings, Addresses::new());
        self.check(&mut addresses)?;
        // SAFETY: the caller vouches for the stream and the buffers, which are as the call expects.
        unsafe {
            if recordings.replay(stream, &addresses).map_err(Error::from_runtime)? {
                return Ok(());
            }
            self.invoke(|invocation| {
                let run = recordings.recorder(stream, &addresses);
                invocation.with_winner(Backend::Cuda(stream), run)
            })
        }
    }

    /// # Safety
    /// The stream must be alive.
    pub unsafe fn compile(&self, backend: Backend) -> Result<()> {
        if !self.inputs.is_empty() || !self.outputs.is_empty() {
            return Err(self.refuse("`compile` takes no buffers".into()));
        }
        let shared = &*self.resolved.0;
        let [operands, results] = &[&shared.call.operands, &shared.call.results].map(|types| {
            Vec::from_iter(types.iter().map(|&ty| CallBuffer { address: 0, ty, dims: &[] }))
        });
        let (description, digest) = (shared.description.as_bytes(), shared.digest.as_bytes());
        let invocation = Invocation { description, digest, operands, results, may_tune: true };
        // SAFETY: the caller vouches for the stream.
        unsafe { invocation.load_for(backend) }.map_err(Error::from_runtime)
    }

    /// # Safety
    /// As for [`Invocation::run`].
    pub unsafe fn tune(&self, backend: Backend) -> Result<Tuning> {
        let key = self.resolved.0.call.tuning_key.as_deref().unwrap_or_default();
        let (position, tuning) = self.invoke(|invocation| {
            // SAFETY: the caller vouches for the buffers.
            invocation
                .with_candidates(|candidates| unsafe { runtime::tune(key, candidates, backend) })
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
            invocation.with_candidates(|it| unsafe {
                runtime::total_time(it[0].launch, launches, backend)
            })
        })
    }

    pub fn refuse(&self, problem: String) -> Error {
        Error::invalid(format!("call `{}`: {problem}", self.resolved.name()))
    }

    fn invoke<T>(&self, work: impl FnOnce(Invocation) -> Result<T, runtime::Error>) -> Result<T> {
        let (shared, mut addresses) = (&*self.resolved.0, Addresses::new());
        self.check(&mut addresses)?;
        let (call, (inputs, outputs)) = (&shared.call, addresses.split_at(self.inputs.len()));
        let buffer = |(&address, &ty): (&u64, &BufferType)| CallBuffer { address, ty, dims: &[] };
        let results: SmallVec<[_; 4]> = outputs.iter().zip(&call.results).map(buffer).collect();
        let mut operands: SmallVec<[_; 8]> =
            call.operands.iter().map(|ty| buffer((&0, ty))).collect();
        shared.separate.iter().zip(inputs).for_each(|(&at, &it)| operands[at].address = it);
        call.aliases.iter().for_each(|alias| operands[alias.operand] = results[alias.result]);
        let (operands, results) = (&operands[..], &results[..]);
        self.check_descriptors(operands, results)?;
        let (description, digest) = (shared.description.as_bytes(), shared.digest.as_bytes());
        work(Invocation { description, digest, operands, results, may_tune: true })
            .map_err(Error::from_runtime)
    }

    /// Holds the buffers against the call, and fills in their addresses.
    fn check(&self, addresses: &mut Addresses) -> Result<()> {
        let shared = &*self.resolved.0;
        if self.outputs.len() != shared.outputs.len() {
            return Err(self.miscount("outputs", shared.outputs.iter(), self.outputs.len()));
        }
        if self.inputs.len() != shared.separate.len() {
            let separate = shared.separate.iter().map(|&at| &shared.inputs[at]);
            return Err(self.miscount("inputs", separate, self.inputs.len()));
        }
        for (given, &at) in self.inputs.iter().zip(&shared.separate) {
            addresses.push(self.address(given, &shared.inputs[at])?);
        }
        for (given, array) in self.outputs.iter().zip(&shared.outputs) {
            addresses.push(self.address(given, array)?);
        }
        Ok(())
    }

    fn check_descriptors(&self, operands: &[CallBuffer], results: &[CallBuffer]) -> Result<()> {
        let shared = &*self.resolved.0;
        for base in descriptor::bases(&shared.call.candidates[0]) {
            let (buffer, NamedShape { name, .. }) = match base {
                Binding::Operand(at) => (operands[at], &shared.inputs[at]),
                Binding::Result(at) => (results[at], &shared.outputs[at]),
                Binding::Scalar(_) => continue,
            };
            if buffer.ty.elements > 0
                && let Err(problem) = DescriptorLayout::check_base(buffer.address)
            {
                return Err(self.refuse(format!("`{name}` has a descriptor, so {problem}")));
            }
        }
        Ok(())
    }

    fn address(&self, given: &Given, NamedShape { name, shape }: &NamedShape) -> Result<u64> {
        let wanted = shape.elements() * shape.dtype().bytes();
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
        wanted: impl Iterator<Item = &'b NamedShape>,
        given: usize,
    ) -> Error {
        let names = list(wanted.map(|array| &array.name));
        self.refuse(format!("its {kind} are {names}, and it got {given}"))
    }
}
