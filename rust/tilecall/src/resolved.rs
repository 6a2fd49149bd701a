//! A call with its shapes fixed.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tilecall_formats::saved_call::{FORMAT, SavedCall, StoredArray};
use tilecall_runtime::{self as runtime, BufferType, Digest, Recordings};

use crate::{DType, Error, ErrorKind, Result, Shape};

/// A [`Call`](crate::Call) with its shapes fixed: plain data that needs no source and suits any
/// device.
///
/// It can be stored with `serde`, and every later tilecall reads what this one wrote. What is
/// stored is code, so load it only from a place that you trust.
///
/// ```
/// # use tilecall::{Call, Kernel, Resolved, Shape};
/// # let kernel = Kernel::build("seven", |it| it.pointer::<i32>("out").store(7))?;
/// # let call = Call::new(&kernel).output("out", |_| Ok(Shape::of::<i32>([]))).grid(|_| Ok([1]));
/// let stored = serde_json::to_string(&call.resolve(&[])?)?;
///
/// let (loaded, mut out) = (serde_json::from_str::<Resolved>(&stored)?, [0]);
/// loaded.on_host().output(&mut out).run()?;
/// assert_eq!(out, [7]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Resolved(pub(crate) Arc<ResolvedData>);

pub(crate) struct ResolvedData {
    pub call: runtime::CallDescription,
    pub description: String,
    pub digest: String,
    pub inputs: Vec<NamedShape>,
    pub outputs: Vec<NamedShape>,
    /// The positions of the inputs that are not updated in place.
    pub separate: Vec<usize>,
    pub recordings: Recordings,
}

#[derive(Clone, PartialEq)]
pub(crate) struct NamedShape {
    pub name: String,
    pub shape: Shape,
}

impl Resolved {
    pub(crate) fn new(
        call: runtime::CallDescription,
        inputs: Vec<NamedShape>,
        outputs: Vec<NamedShape>,
    ) -> Result<Self> {
        // What is wrong with a call that was never stored is its arguments.
        let description = call.encode().map_err(|error| match error {
            runtime::Error::Description(problem) => Error::invalid(problem),
            other => Error::from_runtime(other),
        })?;
        let digest = Digest::of(&description).to_string();
        let description = String::from_utf8(description).expect("a description is JSON");
        let is_separate = |at: &usize| call.aliases.iter().all(|alias| alias.operand != *at);
        Ok(Self(Arc::new(ResolvedData {
            separate: (0..inputs.len()).filter(is_separate).collect(),
            call,
            description,
            digest,
            inputs,
            outputs,
            recordings: Recordings::default(),
        })))
    }

    /// The call's name.
    pub fn name(&self) -> &str {
        &self.0.call.name
    }

    /// The name and shape of each input. One that is updated in place is an output too.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Shape)> {
        self.0.inputs.iter().map(|array| (array.name.as_str(), &array.shape))
    }

    /// The name and shape of each output, in the order that they were added.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Shape)> {
        self.0.outputs.iter().map(|array| (array.name.as_str(), &array.shape))
    }

    /// Each configuration's name, with a call that has only that one and so never tunes.
    pub fn candidates(&self) -> impl ExactSizeIterator<Item = (&str, Self)> {
        self.0
            .call
            .candidates
            .iter()
            .enumerate()
            .map(|(at, it)| (it.config.as_str(), self.only(at)))
    }

    /// The call description, which is how XLA's programs carry the call.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// For the `tilecall` command, which is built with this crate. It is no part of the public surface.
    #[doc(hidden)]
    pub fn __call(&self) -> &runtime::CallDescription {
        &self.0.call
    }

    pub(crate) fn only(&self, position: usize) -> Self {
        let ResolvedData { call, inputs, outputs, .. } = &*self.0;
        let candidates = vec![call.candidates[position].clone()];
        let call = runtime::CallDescription { candidates, tuning_key: None, ..call.clone() };
        Self::new(call, inputs.clone(), outputs.clone()).expect("a part of a sound call is sound")
    }

    /// Whether every pointer comes from an argument, so that the host can check each access.
    pub(crate) fn stays_in_arguments(&self) -> bool {
        self.0.call.candidates.iter().all(|candidate| candidate.program.keeps_to_its_arguments())
    }
}

impl fmt::Debug for Resolved {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (out.debug_struct("Resolved").field("name", &self.name()))
            .field("inputs", &Vec::from_iter(self.inputs()))
            .field("outputs", &Vec::from_iter(self.outputs()))
            .finish_non_exhaustive()
    }
}

fn read(saved: SavedCall) -> Result<Resolved> {
    let damaged = |what| Error::new(ErrorKind::Description, format!("the call is damaged: {what}"));
    if Digest::of(saved.description.as_bytes()).to_string() != saved.digest {
        return Err(damaged("its description does not match its digest"));
    }
    let call = runtime::CallDescription::decode(saved.description.as_bytes())
        .map_err(Error::from_runtime)?;
    let arrays = |stored: Vec<StoredArray>, types: &[BufferType]| {
        let (count, pairs) = (stored.len(), stored.into_iter().zip(types));
        let arrays = Vec::from_iter(pairs.map(|(StoredArray { name, dims }, ty)| NamedShape {
            name,
            shape: Shape::new(DType::from_ir(ty.dtype), dims),
        }));
        let agree = arrays.iter().map(|it| it.shape.buffer_type()).eq(types.iter().copied());
        (agree && count == types.len() && call.batch.is_empty())
            .then_some(arrays)
            .ok_or_else(|| damaged("its shapes do not match its description"))
    };
    let inputs = arrays(saved.inputs, &call.operands)?;
    let outputs = arrays(saved.outputs, &call.results)?;
    Resolved::new(call, inputs, outputs)
}

impl Serialize for Resolved {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let stored =
            |it: &NamedShape| StoredArray { name: it.name.clone(), dims: it.shape.dims().into() };
        let ResolvedData { inputs, outputs, description, digest, .. } = &*self.0;
        let [inputs, outputs] = [inputs, outputs].map(|arrays| arrays.iter().map(stored).collect());
        let (description, digest) = (description.clone(), digest.clone());
        SavedCall { format: FORMAT, inputs, outputs, description, digest }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Resolved {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        read(SavedCall::deserialize(from)?).map_err(de::Error::custom)
    }
}
