//! Converts a GPU's code to and from its stored form.

use std::fmt;

use tilecall_codegen::{
    Condition, GpuKernel, GpuOptions, LaunchParam, MOST_BLOCKS, Polynomial, Target, Window,
};
use tilecall_formats::bundle::{StoredCondition, StoredParam, StoredPtx, StoredTerm, StoredWindow};

use super::{item, unknown};
use crate::{Error, Options, Program};

/// What PTX names as its target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    capability: u32,
    /// Whether only that one capability runs it.
    is_specific: bool,
}

impl Architecture {
    pub fn of(target: Target) -> Self {
        Self { capability: target.capability(), is_specific: target.capabilities().is_specific }
    }

    fn parse(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("sm_")?;
        let plain = digits.strip_suffix('a');
        Some(Self {
            capability: plain.unwrap_or(digits).parse().ok()?,
            is_specific: plain.is_some(),
        })
    }

    pub fn runs_on(self, gpu: Self) -> bool {
        if self.is_specific { self == gpu } else { self.capability <= gpu.capability }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sm_{}", self.capability)
    }
}

pub fn write_ptx(kernel: GpuKernel, options: &GpuOptions) -> StoredPtx {
    let GpuKernel { ptx, entry, params, windows, threads, blocks, shared_bytes, remarks: _ } =
        kernel;
    let params = params.into_iter().map(|param| match param {
        LaunchParam::Argument(position) => StoredParam::Argument(position),
        LaunchParam::GridOffset(axis) => StoredParam::GridOffset(axis),
        LaunchParam::GridLength(axis) => StoredParam::GridLength(axis),
        LaunchParam::PartLength(axis) => StoredParam::PartLength(axis),
        LaunchParam::TensorMap(window) => StoredParam::TensorMap(window),
        LaunchParam::Anchor => StoredParam::Anchor,
    });
    StoredPtx {
        architecture: options.target.architecture(),
        num_warps: options.num_warps,
        num_ctas: Some(options.num_ctas).filter(|&blocks| blocks > 1),
        num_stages: options.num_stages,
        max_registers: options.max_registers,
        entry,
        threads,
        blocks: (blocks > 1).then_some(blocks),
        shared_bytes,
        params: params.collect(),
        windows: windows.into_iter().map(write_window).collect(),
        ptx,
    }
}

pub fn read_ptx(
    stored: StoredPtx,
    program: &Program,
    fp_fusion: bool,
) -> Result<(Architecture, Options, GpuKernel), Error> {
    let StoredPtx { num_warps, num_stages, max_registers, entry, threads, shared_bytes, .. } =
        stored;
    let architecture = Architecture::parse(&stored.architecture)
        .ok_or_else(|| unknown(format!("unknown architecture `{}`", stored.architecture)))?;
    let windows = stored.windows.into_iter().map(|window| read_window(window, program));
    let windows = windows.collect::<Result<Vec<_>, _>>()?;
    let axis = |axis: u8| item(&[0, 1, 2], axis.into(), "axis").copied();
    let params = stored.params.into_iter().map(|param| match param {
        StoredParam::Argument(position) => parameter(program, position).map(LaunchParam::Argument),
        StoredParam::GridOffset(at) => axis(at).map(LaunchParam::GridOffset),
        StoredParam::GridLength(at) => axis(at).map(LaunchParam::GridLength),
        StoredParam::PartLength(at) => axis(at).map(LaunchParam::PartLength),
        StoredParam::TensorMap(at) => {
            item(&windows, at, "window").map(|_| LaunchParam::TensorMap(at))
        }
        StoredParam::Anchor => Ok(LaunchParam::Anchor),
    });
    let params = params.collect::<Result<_, _>>()?;
    let (blocks, remarks) = (stored.blocks.unwrap_or(1), Vec::new());
    if !blocks.is_power_of_two() || blocks > MOST_BLOCKS {
        return Err(unknown(format!("a program has {blocks} blocks")));
    }
    Ok((
        architecture,
        Options {
            num_warps,
            num_ctas: stored.num_ctas.unwrap_or(1),
            num_stages,
            fp_fusion,
            max_registers,
            cooperative: false,
        },
        GpuKernel {
            ptx: stored.ptx,
            entry,
            params,
            windows,
            threads,
            blocks,
            shared_bytes,
            remarks,
        },
    ))
}

fn write_window(window: Window) -> StoredWindow {
    let Window { array, element_bytes, columns, rows, swizzle_bytes, row_stride, conditions } =
        window;
    let conditions = conditions.into_iter().map(|Condition { number, low, high }| {
        StoredCondition { number: write_terms(&number), low, high }
    });
    let row_stride = write_terms(&row_stride);
    let conditions = conditions.collect();
    StoredWindow { array, element_bytes, columns, rows, swizzle_bytes, row_stride, conditions }
}

fn read_window(stored: StoredWindow, program: &Program) -> Result<Window, Error> {
    let StoredWindow { element_bytes, columns, rows, swizzle_bytes, .. } = stored;
    if ![1, 2, 4, 8].contains(&element_bytes) || ![0, 32, 64, 128].contains(&swizzle_bytes) {
        let kind = format!("elements of {element_bytes} and a swizzle of {swizzle_bytes} bytes");
        return Err(unknown(format!("a window has {kind}")));
    }
    let conditions = stored.conditions.into_iter().map(|StoredCondition { number, low, high }| {
        Ok(Condition { number: read_terms(&number, program)?, low, high })
    });
    Ok(Window {
        array: stored.array.map(|position| parameter(program, position)).transpose()?,
        element_bytes,
        columns,
        rows,
        swizzle_bytes,
        row_stride: read_terms(&stored.row_stride, program)?,
        conditions: conditions.collect::<Result<_, Error>>()?,
    })
}

fn parameter(program: &Program, position: usize) -> Result<usize, Error> {
    item(program.params(), position, "parameter").map(|_| position)
}

fn write_terms(polynomial: &Polynomial) -> Vec<StoredTerm> {
    let term =
        |(coefficient, params): (i64, &[usize])| StoredTerm { coefficient, params: params.into() };
    polynomial.terms().map(term).collect()
}

fn read_terms(terms: &[StoredTerm], program: &Program) -> Result<Polynomial, Error> {
    let too_long = || unknown("a stride has too many terms");
    let mut sum = Polynomial::default();
    for term in terms {
        let mut product = Polynomial::constant(term.coefficient);
        for &position in &term.params {
            let factor = Polynomial::argument(parameter(program, position)?);
            product = product.times(&factor).ok_or_else(too_long)?;
        }
        sum = sum.plus(&product).ok_or_else(too_long)?;
    }
    Ok(sum)
}
