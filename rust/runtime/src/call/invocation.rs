//! Runs a described call on XLA's buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::{Binding, BufferType, Call, Candidate};
use crate::cache::Cache;
use crate::{Access, Arg, Backend, Buffer, Choice, Contender, Digest, Error, Launch, tune};

/// XLA does not say when it frees a program, so decoded calls are kept by recency.
const CAPACITY: usize = 2048;

/// By the digest as it arrives, in hexadecimal, and the description's length.
static DECODED: Cache<([u8; 64], usize), Decoded> = Cache::new(CAPACITY);

struct Decoded {
    call: Call,
    /// The stream that the code was last loaded for.
    loaded_for: AtomicUsize,
    choice: Choice,
}

/// A dense array that XLA hands to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallBuffer {
    pub address: u64,
    pub ty: BufferType,
}

/// One execution of a custom call.
#[derive(Clone, Copy, Debug)]
pub struct Invocation<'a> {
    /// What [`Call::encode`] wrote. It is read only if `digest` has not been seen lately.
    pub description: &'a [u8],
    /// The description's [`Digest`], as it prints.
    pub digest: &'a [u8],
    pub operands: &'a [CallBuffer],
    pub results: &'a [CallBuffer],
    /// If not, a call with several candidates is refused.
    pub may_tune: bool,
}

/// One candidate's view of the buffers.
#[derive(Default)]
struct Bound {
    args: SmallVec<[Arg; 32]>,
    zeroed: SmallVec<[Buffer; 4]>,
}

impl Invocation<'_> {
    /// Checks the buffers against the description, tunes if need be, and launches.
    ///
    /// # Safety
    /// Each buffer must be as large as its type says, and otherwise as for [`Launch::run`]. The
    /// results, and the operands that they alias, must be writable.
    pub unsafe fn run(&self, backend: Backend) -> Result<(), Error> {
        let Decoded { call, choice, .. } = &*self.decoded()?;
        self.check(call)?;
        // SAFETY: the caller vouches for the buffers, which are as the description expects.
        unsafe {
            let candidate = self.choose(call, choice, backend)?;
            self.bind(call, candidate).launch(candidate).run(backend)
        }
    }

    /// Loads the code of a call with one candidate, so that [`Self::run`] need not do so under
    /// capture. No buffer is touched.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn load(&self, backend: Backend) -> Result<(), Error> {
        let Decoded { call, loaded_for, .. } = &*self.decoded()?;
        let stream = if let Backend::Cuda(stream) = backend { Some(stream.handle) } else { None };
        // XLA asks before every execution. If the answer is stale, `run` loads the code itself.
        if stream == Some(loaded_for.load(Ordering::Relaxed)) {
            return Ok(());
        }
        self.check(call)?;
        if let [candidate] = &call.candidates[..]
            && !candidate.grid.contains(&0)
        {
            // SAFETY: the caller vouches for the stream.
            unsafe { self.bind(call, candidate).launch(candidate).load(backend) }?;
        }
        loaded_for.store(stream.unwrap_or(usize::MAX), Ordering::Relaxed);
        Ok(())
    }

    fn decoded(&self) -> Result<Arc<Decoded>, Error> {
        let mismatch = || Error::Description("it does not match its digest".into());
        let key = (self.digest.try_into().map_err(|_| mismatch())?, self.description.len());
        DECODED.get_or_make(&key, || {
            if Digest::from_hex(self.digest) != Some(Digest::of(self.description)) {
                return Err(mismatch());
            }
            let call = Call::decode(self.description)?;
            Ok(Decoded {
                call,
                loaded_for: AtomicUsize::new(usize::MAX),
                choice: Choice::default(),
            })
        })
    }

    fn check(&self, call: &Call) -> Result<(), Error> {
        let refuse = |problem| Error::Invalid(format!("call `{}`: {problem}", call.name));
        if call.candidates.len() > 1 && !self.may_tune {
            return Err(refuse("it has several candidates, and its target cannot tune".into()));
        }
        check_buffers("operand", &call.operands, self.operands).map_err(refuse)?;
        check_buffers("result", &call.results, self.results).map_err(refuse)?;
        for alias in &call.aliases {
            let (operand, result) = (self.operands[alias.operand], self.results[alias.result]);
            if operand.address != result.address && result.ty.elements > 0 {
                return Err(refuse(format!(
                    "result {} must share operand {}'s memory; declare the alias to XLA as well",
                    alias.result, alias.operand
                )));
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::run`], and the buffers must have been checked.
    unsafe fn choose<'c>(
        &self,
        call: &'c Call,
        choice: &Choice,
        backend: Backend,
    ) -> Result<&'c Candidate, Error> {
        let candidates = &call.candidates;
        let Some(key) = call.tuning_key.as_ref().filter(|_| candidates.len() > 1) else {
            return Ok(&candidates[0]);
        };
        let tune = || {
            let bound: Vec<Bound> = candidates.iter().map(|it| self.bind(call, it)).collect();
            let contenders: Vec<Contender> = (candidates.iter().zip(&bound))
                .map(|(it, bound)| Contender { config: &it.config, launch: bound.launch(it) })
                .collect();
            // SAFETY: the caller vouches for the buffers.
            Ok(unsafe { tune(key, &contenders, backend) }?.0)
        };
        // SAFETY: the caller vouches for the stream.
        Ok(&candidates[unsafe { choice.get_or_tune(backend, tune) }?])
    }

    fn bind(&self, call: &Call, candidate: &Candidate) -> Bound {
        let result = |index: usize| {
            let has_values = candidate.zeroed.contains(&index)
                || call.aliases.iter().any(|alias| alias.result == index);
            let access = if has_values { Access::ReadWrite } else { Access::Output };
            self.results[index].with_access(access)
        };
        let operand = |index: usize| match call.aliases.iter().find(|it| it.operand == index) {
            Some(alias) => result(alias.result),
            None => self.operands[index].with_access(Access::Input),
        };
        let mut bound = Bound::default();
        bound.args.extend(candidate.bindings.iter().map(|binding| match *binding {
            Binding::Scalar(bits) => Arg::Scalar(bits),
            Binding::Operand(index) => Arg::Buffer(operand(index)),
            Binding::Result(index) => Arg::Buffer(result(index)),
        }));
        bound.zeroed.extend(candidate.zeroed.iter().map(|&index| result(index)));
        bound
    }
}

impl Bound {
    fn launch<'a>(&'a self, candidate: &'a Candidate) -> Launch<'a> {
        let Candidate { ref program, options, grid, .. } = *candidate;
        Launch { program, options, grid, args: &self.args, zeroed: &self.zeroed }
    }
}

impl CallBuffer {
    fn with_access(&self, access: Access) -> Buffer {
        Buffer::contiguous(
            self.address,
            self.ty.elements * u64::from(self.ty.dtype.bytes()),
            access,
        )
    }
}

fn check_buffers(kind: &str, expected: &[BufferType], given: &[CallBuffer]) -> Result<(), String> {
    if expected.len() != given.len() {
        return Err(format!("it takes {} {kind}s and got {}", expected.len(), given.len()));
    }
    for (index, (expected, CallBuffer { address, ty })) in expected.iter().zip(given).enumerate() {
        if expected != ty {
            return Err(format!(
                "{kind} {index} must hold {} elements of {}, and holds {} of {}",
                expected.elements, expected.dtype, ty.elements, ty.dtype
            ));
        }
        if *address == 0 && ty.elements > 0 {
            return Err(format!("{kind} {index} is a null pointer"));
        }
    }
    Ok(())
}
