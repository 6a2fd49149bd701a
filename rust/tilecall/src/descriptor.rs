//! Arrays that a kernel takes as tensor descriptors.

use std::str::FromStr;

use tilecall_frontend::{self as frontend, Argument};
use tilecall_runtime::{Binding, Candidate};

use crate::call::Rule;
use crate::{Args, Error, Result, Shape};

/// What a descriptor's base and its outer strides are multiples of, in bytes.
pub(crate) const ALIGNMENT: u64 = 16;
const MAX_AXES: usize = 5;

/// What a [tensor descriptor](crate::Call::descriptor) reads outside its array. It parses from
/// `zero` and `nan`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// Zeros.
    #[default]
    Zero,
    /// NaNs, for an array of floats.
    Nan,
}

impl FromStr for Padding {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match word {
            "zero" => Ok(Self::Zero),
            "nan" => Ok(Self::Nan),
            _ => Err(Error::invalid(format!("a padding is `zero` or `nan`, not `{word}`"))),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Descriptor {
    pub array: String,
    pub padding: Padding,
    pub block: Rule<Vec<usize>>,
}

impl Descriptor {
    /// With the lengths and strides that follow its base among the kernel's parameters.
    pub fn describe(&self, args: &Args, shape: &Shape) -> Result<(Argument, Vec<usize>)> {
        let block = (self.block)(args).map_err(|error| error.about("computing its block"))?;
        let (dims, dtype) = (shape.dims(), shape.dtype());
        let problem = match dims {
            _ if block.len() != dims.len() || !(1..=MAX_AXES).contains(&dims.len()) => {
                format!("the same number of axes, from 1 to {MAX_AXES}")
            }
            _ if dims.iter().chain(&block).any(|&length| length > i32::MAX as usize) => {
                "lengths below 2^31".into()
            }
            [_, .., row] if !((row * dtype.bytes()) as u64).is_multiple_of(ALIGNMENT) => {
                format!("an array whose rows are a multiple of {ALIGNMENT} bytes")
            }
            _ => {
                let block_shape = block.iter().map(|&length| length as u32).collect();
                let padding = match self.padding {
                    Padding::Zero => frontend::Padding::Zero,
                    Padding::Nan => frontend::Padding::Nan,
                };
                let argument = Argument::Descriptor { dtype: dtype.to_ir(), block_shape, padding };
                return Ok((argument, [dims, &shape.strides()].concat()));
            }
        };
        Err(Error::invalid(format!(
            "a descriptor of {shape} in blocks of {block:?} needs {problem}"
        )))
    }
}

/// The arrays that a candidate takes as descriptors. A stored call has only the front end's names
/// to tell them by.
pub(crate) fn bases(candidate: &Candidate) -> impl Iterator<Item = Binding> {
    let params = candidate.program.kernel().params().iter().zip(&candidate.bindings);
    params.filter(|(param, _)| param.name.ends_with(".base")).map(|(_, binding)| *binding)
}
