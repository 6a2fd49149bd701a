//! The derivative of a call's description, in the plain values that `tilecall._jax.derivative` reads.

use pyo3::prelude::*;
use tilecall_runtime::{Binding, CallTemplate, DerivedArray, Error, Mode, Origin};

use crate::boundary::errors::detached;
use crate::xla::description::{Described, described};

/// A kind, with a position in the call's operands or results.
type BufferPosition = (&'static str, usize);
/// Where its values come from, a table's values, its dtype, its elements, and whose shape it has.
type ArrayFields = (BufferPosition, Vec<i32>, &'static str, u64, Option<BufferPosition>);
/// A name, a description, its aliases, and the arrays that are its operands and its results.
type StepFields = (String, Described, Vec<(usize, usize)>, Vec<usize>, Vec<usize>);
/// As the fields of `tilecall_runtime::Derivative`.
type Derivative =
    (Option<Described>, bool, Vec<ArrayFields>, Vec<StepFields>, Vec<Option<usize>>, Vec<String>);

fn one_example(description: &[u8]) -> Result<CallTemplate, Error> {
    let mut template = CallTemplate::decode(description)?;
    template.call.batch.clear();
    Ok(template)
}

/// The custom call for one example, with the configurations that a derivative may go with.
#[pyfunction]
pub fn differentiable(py: Python<'_>, description: &[u8]) -> PyResult<Described> {
    detached(py, || {
        let template = one_example(description)?;
        described(&template.settled().unwrap_or(template))
    })
}

/// The float results that may depend on these operands.
#[pyfunction]
pub fn varied_results(
    py: Python<'_>,
    description: &[u8],
    operands: Vec<usize>,
) -> PyResult<Vec<usize>> {
    detached(py, || Ok(one_example(description)?.varied_results(&operands)))
}

#[pyfunction]
pub fn derivative(
    py: Python<'_>,
    description: &[u8],
    is_reverse: bool,
    operands: Vec<usize>,
    results: Vec<usize>,
) -> PyResult<Derivative> {
    let mode = if is_reverse { Mode::Reverse } else { Mode::Forward };
    detached(py, || {
        let it = one_example(description)?.derivative(mode, &operands, &results)?;
        let steps = it.steps.into_iter().map(|step| {
            let call = &step.call.call;
            let aliases = call.aliases.iter().map(|it| (it.operand, it.result)).collect();
            Ok((call.name.clone(), described(&step.call)?, aliases, step.operands, step.results))
        });
        let (steps, forward) =
            (steps.collect::<Result<_, Error>>()?, it.forward.as_ref().map(described));
        let arrays = it.arrays.into_iter().map(array).collect();
        Ok((forward.transpose()?, it.saves_little, arrays, steps, it.outputs, it.remarks))
    })
}

fn array(DerivedArray { ty, like, origin, .. }: DerivedArray) -> ArrayFields {
    let (origin, table) = match origin {
        Origin::Operand(index) => (("operand", index), Vec::new()),
        Origin::Seed(index) => (("seed", index), Vec::new()),
        Origin::Tape(index) => (("tape", index), Vec::new()),
        Origin::Table(numbers) => (("table", 0), numbers),
        Origin::Step => (("step", 0), Vec::new()),
    };
    let like = like.and_then(|like| match like {
        Binding::Operand(index) => Some(("operand", index)),
        Binding::Result(index) => Some(("result", index)),
        Binding::Scalar(_) => None,
    });
    (origin, table, ty.dtype.name(), ty.elements, like)
}
