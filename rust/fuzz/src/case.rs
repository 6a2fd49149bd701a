//! A kernel with everything that it takes to launch it and to judge the outcome.

use std::fmt;
use std::str::FromStr;

use tilecall_codegen::{GpuOptions, Optimisations, Target};
use tilecall_emulator::Schedule;
use tilecall_ir::{ArgFacts, DType, Kernel, LaunchFacts, Value};
use tilecall_passes::Speculations;

use crate::choices::{Choices, Chooser};
use crate::generate::generate;

#[derive(Clone, Copy, Debug)]
pub enum Arg {
    Scalar(u64),
    /// A position in [`Case::buffers`].
    Pointer(usize),
}

/// When two outcomes count as the same. Any two NaNs do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agreement {
    Bits,
    /// The outcomes differ by at most `absolute + relative * |expected|`.
    Within {
        absolute: f64,
        relative: f64,
    },
}

impl Agreement {
    /// The two zeros are not told apart.
    pub const EQUAL: Self = Self::Within { absolute: 0.0, relative: 0.0 };
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    /// The contents before the launch.
    pub bytes: Vec<u8>,
    /// The element that the kernel's pointer points to.
    pub origin: usize,
    /// That pointer modulo 16.
    pub misalignment: usize,
    /// Absent if the kernel only reads the buffer.
    pub agreement: Option<Agreement>,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kernel: Kernel,
    pub grid: [u32; 3],
    pub args: Vec<Arg>,
    pub buffers: Vec<Buffer>,
    pub num_warps: u32,
    pub num_ctas: u32,
    pub num_stages: u32,
    pub fp_fusion: bool,
    /// Switched off in the emulated code.
    pub disabled: Optimisations,
    /// What to emulate.
    pub targets: Vec<(Target, Schedule)>,
    /// Floats that must be whole numbers of at most this magnitude, for the outcome to be exact.
    pub wholes: Vec<(Value, u32)>,
    pub(crate) choices: Choices,
}

impl Case {
    pub fn from_seed(seed: u64) -> Self {
        generate(Chooser::seeded(seed))
    }

    pub(crate) fn from_choices(choices: Choices) -> Self {
        generate(Chooser::replaying(choices))
    }

    /// The number of instructions.
    pub fn size(&self) -> usize {
        self.kernel.walk(Kernel::BODY).len()
    }

    /// A word that parses to this case. It starts with the size, so that a token which the
    /// generator has come to read differently is noticed.
    pub fn token(&self) -> String {
        format!("{}-{}", self.size(), self.choices)
    }

    pub fn options(&self, target: Target) -> GpuOptions {
        let Self { num_warps, num_ctas, num_stages, fp_fusion, disabled, .. } = *self;
        GpuOptions {
            num_warps,
            num_ctas,
            num_stages,
            fp_fusion,
            disabled,
            ..GpuOptions::new(target)
        }
    }

    /// A number, or the address of a pointer's buffer.
    pub fn argument(&self, position: usize, address: impl Fn(usize) -> u64) -> i128 {
        let dtype = self.kernel.ty(self.kernel.params()[position].value).element.storage();
        match self.args[position] {
            Arg::Scalar(bits) => dtype.int_value(bits),
            Arg::Pointer(buffer) => address(buffer).into(),
        }
    }

    pub fn facts(&self) -> LaunchFacts {
        let bits = |position: usize| match self.args[position] {
            Arg::Scalar(bits) => bits,
            Arg::Pointer(buffer) => self.buffers[buffer].misalignment as u64,
        };
        let speculations = Speculations::new(&self.kernel);
        let args = self.kernel.params().iter().enumerate().map(|(position, param)| {
            let facts = ArgFacts::of(self.kernel.ty(param.value).element, bits(position));
            let facts = if param.specialize { facts } else { ArgFacts::default() };
            speculations.refine(position, facts, bits(position))
        });
        LaunchFacts {
            args: args.collect(),
            grid_limit: LaunchFacts::grid_limit_of(self.grid),
            disjoint: (0..self.buffers.len()).all(|buffer| self.params_of(buffer).count() == 1),
            proven: speculations.prove(self.grid, bits),
        }
    }

    /// The positions of the parameters that point to a buffer.
    pub fn params_of(&self, buffer: usize) -> impl Iterator<Item = usize> {
        (0..self.args.len())
            .filter(move |&at| matches!(self.args[at], Arg::Pointer(to) if to == buffer))
    }
}

/// A seed or a token.
impl FromStr for Case {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        if let Ok(seed) = word.parse() {
            return Ok(Self::from_seed(seed));
        }
        let parts = word.split_once('-').and_then(|(size, choices)| {
            Some((size.parse::<usize>().ok()?, Choices::parse(choices)?))
        });
        let (size, choices) =
            parts.ok_or_else(|| format!("`{word}` is neither a seed nor a token"))?;
        let case = Self::from_choices(choices);
        match case.size() {
            now if now == size => Ok(case),
            now => Err(format!(
                "the generator has changed: `{word}` gave {size} instructions and now gives {now}"
            )),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, grid, num_warps, num_ctas, num_stages, fp_fusion, disabled, .. } = self;
        write!(out, "{kernel}")?;
        writeln!(
            out,
            "grid {grid:?}, {num_ctas} blocks of {num_warps} warps, {num_stages} stages, fp_fusion {fp_fusion}, without {disabled:?}"
        )?;
        for (param, &arg) in kernel.params().iter().zip(&self.args) {
            write!(out, "{} = ", param.name)?;
            match (arg, kernel.ty(param.value).element.storage()) {
                (Arg::Scalar(bits), dtype) if dtype.is_float() => write!(out, "{bits:#x}")?,
                (Arg::Scalar(bits), dtype) => write!(out, "{}", dtype.int_value(bits))?,
                (Arg::Pointer(position), _) => {
                    let Buffer { dtype, bytes, origin, misalignment, .. } = &self.buffers[position];
                    let (low, len) = (-(*origin as i64), bytes.len() / dtype.bytes() as usize);
                    let high = low + len as i64;
                    write!(
                        out,
                        "buffer {position}, offsets {low}..{high}, at 16n + {misalignment}"
                    )?;
                }
            }
            writeln!(out, "{}", if param.specialize { "" } else { " (not specialised)" })?;
        }
        Ok(())
    }
}
