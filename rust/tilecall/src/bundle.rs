//! Compiled kernels in a file, for programs that are built without the compiler.

use std::path::Path;

use tilecall_runtime::{
    self as runtime, Binding, BufferType, CallBuffer, Digest, Invocation, Recipe,
};

use crate::error::list;
use crate::resolved::NamedShape;
use crate::{DType, Error, Resolved, Result, Shape};

/// Compiled variants of some kernels for chosen GPUs and CPUs, with their winners and the calls that
/// they were made from. Running one needs neither the feature `llvm` nor libdevice.
#[derive(Clone, Debug)]
pub struct Bundle {
    calls: Vec<Resolved>,
}

/// Says what goes into a [`Bundle`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BundleBuilder {
    recipe: Recipe,
    calls: Vec<Resolved>,
    /// The first.
    error: Option<Error>,
}

impl Bundle {
    /// Starts to make one, which needs the feature `llvm` and no GPU.
    pub fn builder() -> BundleBuilder {
        BundleBuilder::default()
    }

    /// Has the bundle's code serve every launch of its kernels in this process, for as long as that lasts,
    /// and pins its winners. It serves XLA's custom calls too.
    ///
    /// # Safety
    /// A bundle holds machine code, so it must come from a source that you trust. Damage is detected.
    pub unsafe fn load(bytes: &[u8]) -> Result<Self> {
        // SAFETY: the caller vouches for the bundle.
        Ok(Self { calls: unsafe { runtime::load_bundle(bytes) }.map_err(Error::from_runtime)? })
    }

    /// [`Bundle::load`], from a file.
    ///
    /// # Safety
    /// As for [`Bundle::load`].
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| Error::unreadable(path, &error))?;
        // SAFETY: the caller vouches for the bundle.
        unsafe { Self::load(&bytes) }.map_err(|error| error.about(path.display()))
    }

    /// The calls that it was made from, in order. They need no source.
    pub fn calls(&self) -> &[Resolved] {
        &self.calls
    }

    /// The one call that has this [name](crate::Call::name).
    pub fn call(&self, name: &str) -> Result<&Resolved> {
        match Vec::from_iter(self.calls.iter().filter(|call| call.name() == name))[..] {
            [call] => Ok(call),
            [] => {
                let known = list(self.calls.iter().map(Resolved::name));
                Err(Error::invalid(format!("the bundle has no call `{name}`, only {known}")))
            }
            ref several => Err(Error::invalid(format!(
                "the bundle has {} calls named `{name}`; take one by its position",
                several.len()
            ))),
        }
    }
}

impl BundleBuilder {
    /// Adds a GPU, such as `sm_90`, or a level of CPU: `x86-64`, `x86-64-v2`, `x86-64-v3` (AVX2) or
    /// `x86-64-v4` (AVX-512).
    pub fn target(self, name: &str) -> Self {
        self.change(|it| {
            it.recipe.targets.push(name.parse().map_err(Error::from_runtime)?);
            Ok(())
        })
    }

    /// Adds a call, with the code that it would run on arrays that are aligned and do not overlap. That
    /// code also serves other lengths with the same alignment.
    pub fn call(self, call: &Resolved) -> Self {
        self.change(|it| {
            let dims = |arrays: &[NamedShape]| {
                let dims =
                    |array: &NamedShape| array.shape.dims().iter().map(|&it| it as u64).collect();
                arrays.iter().map(dims).collect::<Vec<_>>()
            };
            let (inputs, outputs) = (dims(&call.0.inputs), dims(&call.0.outputs));
            it.add_example(&call.0.call, call.description().as_bytes(), &inputs, &outputs)?;
            it.save(call.clone());
            Ok(())
        })
    }

    /// Adds variants for every alignment of the integer parameter with this name, and for any grid.
    pub fn varying(mut self, name: &str) -> Self {
        self.recipe.varying.push(name.to_owned());
        self
    }

    /// Leaves out the slow variants that fit any launch. One that would need them then fails with
    /// [`ErrorKind::NoVariant`](crate::ErrorKind::NoVariant).
    pub fn without_fallback(mut self) -> Self {
        self.recipe.omits_fallback = true;
        self
    }

    /// Compiles the bundle, and gives its bytes.
    ///
    /// It gets the winners that [`save_winners`](crate::save_winners) would write for its kernels. A
    /// call that has one is compiled only in configurations that have won.
    pub fn build(self) -> Result<Vec<u8>> {
        match self.error {
            Some(error) => Err(error),
            None => self.recipe.make(self.calls).map_err(Error::from_runtime),
        }
    }

    /// Adds a custom call of an XLA program, for the Python package. It is no part of the public surface.
    #[doc(hidden)]
    pub fn __custom_call(
        self,
        description: &[u8],
        inputs: &[Vec<u64>],
        outputs: &[Vec<u64>],
    ) -> Self {
        self.change(|it| {
            let call =
                runtime::CallDescription::decode(description).map_err(Error::from_runtime)?;
            it.add_example(&call, description, inputs, outputs)?;
            // A saved call has no batch.
            if call.batch.is_empty() {
                let inputs = arrays(&call, Binding::Operand, &call.operands, inputs);
                let outputs = arrays(&call, Binding::Result, &call.results, outputs);
                it.save(Resolved::new(call, inputs, outputs)?);
            }
            Ok(())
        })
    }

    fn change(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if self.error.is_none() {
            self.error = change(&mut self).err();
        }
        self
    }

    fn save(&mut self, call: Resolved) {
        let (own, mut saved) = (&*call.0, self.calls.iter().map(|it| &*it.0));
        if !saved.any(|it| {
            (&it.digest, &it.inputs, &it.outputs) == (&own.digest, &own.inputs, &own.outputs)
        }) {
            self.calls.push(call);
        }
    }

    /// `inputs` and `outputs` are the lengths of the call's buffers.
    fn add_example(
        &mut self,
        call: &runtime::CallDescription,
        description: &[u8],
        inputs: &[Vec<u64>],
        outputs: &[Vec<u64>],
    ) -> Result<()> {
        let operands = &buffers(&call.operands, inputs);
        let results = &buffers(&call.results, outputs);
        let digest = Digest::of(description).to_string();
        let digest = digest.as_bytes();
        let invocation = Invocation { description, digest, operands, results, may_tune: true };
        self.recipe.add(&invocation).map_err(Error::from_runtime)
    }
}

fn buffers<'a>(types: &[BufferType], dims: &'a [Vec<u64>]) -> Vec<CallBuffer<'a>> {
    let buffer = |(ty, dims): (&BufferType, &'a Vec<u64>)| {
        let elements = dims.iter().fold(1, |product: u64, &length| product.saturating_mul(length));
        CallBuffer { address: 0, ty: BufferType { elements, ..*ty }, dims }
    };
    types.iter().zip(dims).map(buffer).collect()
}

/// Each is named after a parameter that it is bound to.
fn arrays(
    call: &runtime::CallDescription,
    binding: fn(usize) -> Binding,
    types: &[BufferType],
    dims: &[Vec<u64>],
) -> Vec<NamedShape> {
    let candidate = &call.candidates[0];
    let array = |(index, (ty, dims)): (usize, (&BufferType, &Vec<u64>))| {
        let own = binding(index);
        let pairs = call
            .aliases
            .iter()
            .map(|it| [Binding::Operand(it.operand), Binding::Result(it.result)]);
        let alike = pairs.into_iter().find(|pair| pair.contains(&own)).unwrap_or([own; 2]);
        let param = candidate.bindings.iter().position(|it| alike.contains(it));
        let name = param.map_or("unused", |at| &candidate.program.kernel().params()[at].name);
        let dims = Vec::from_iter(dims.iter().map(|&length| length as usize));
        NamedShape { name: name.to_owned(), shape: Shape::new(DType::from_ir(ty.dtype), dims) }
    };
    types.iter().zip(dims).enumerate().map(array).collect()
}
