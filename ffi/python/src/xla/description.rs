//! What JAX needs to run a kernel: the handlers to register, and each call's attributes.

use std::ffi::c_void;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::FxHashSet;
use tilecall_ir::{Kernel, Op, Param, Value};
use tilecall_runtime::{
    Alias, Binding, BufferType, CallDescription, CallTemplate, Candidate, Error, Placeholder,
    PlaceholderTarget,
};
use tilecall_xla::{CustomCall, Platform};

use crate::boundary::errors::{detached, from_runtime};
use crate::kernel::plan::Leaf;
use crate::launch::prepared::Prepared;
use crate::values::arrays::{binding_of, element_type};

type Stages = Vec<(&'static str, usize)>;

/// Each handler's target, its platform as JAX names it, and the address of each of its stages.
#[pyfunction]
pub fn xla_handlers() -> Vec<(&'static str, &'static str, Stages)> {
    let address = |stage, handler: *mut c_void| (stage, handler.expose_provenance());
    let handlers = tilecall_xla::handlers().into_iter().map(|handler| {
        let platform = match handler.platform {
            Platform::Cpu => "cpu",
            Platform::Cuda => "CUDA",
        };
        let mut stages = vec![address("execute", handler.execute)];
        stages.extend(handler.instantiate.map(|instantiate| address("instantiate", instantiate)));
        stages.extend(handler.initialize.map(|initialize| address("initialize", initialize)));
        (handler.target, platform, stages)
    });
    handlers.collect()
}

/// A configuration's name, its launch, and the results that it zeroes first.
type CandidateFields<'py> = (String, Bound<'py, Prepared>, Vec<usize>);

fn candidate(
    (config, prepared, zeroed): CandidateFields<'_>,
    operands: &[BufferType],
    views: &[(Binding, u64)],
) -> PyResult<Candidate> {
    let plan = &prepared.get().plan;
    let bindings = plan.leaves.iter().map(|leaf| match *leaf {
        Leaf::Scalar(bits) => Ok(Binding::Scalar(bits)),
        Leaf::Slot(binding) => Ok(binding),
        Leaf::Buffer(_) => Err(PyTypeError::new_err("the launch was not prepared for XLA")),
    });
    let mut candidate = Candidate {
        config,
        program: plan.specialization.program.clone(),
        options: plan.settings.options,
        grid: plan.grid,
        bindings: bindings.collect::<PyResult<_>>()?,
        zeroed,
    };
    candidate.bind_views(views).map_err(from_runtime)?;
    candidate.load_numbers(operands).map_err(from_runtime)?;
    Ok(candidate)
}

fn buffer_types(slots: &[Bound<'_, PyAny>]) -> PyResult<Vec<BufferType>> {
    let types = slots.iter().map(|slot| {
        let dtype = element_type(&slot.getattr("dtype")?)?;
        Ok(BufferType { dtype, elements: slot.getattr("size")?.extract()? })
    });
    types.collect()
}

/// Refuses a call's launches so far, if no description could hold them.
#[pyfunction]
pub fn check_room(name: &str, launches: Vec<Bound<'_, Prepared>>) -> PyResult<()> {
    let programs = launches.iter().map(|launch| &launch.get().plan.specialization.program);
    CallDescription::check_room(programs)
        .map_err(|error| PyValueError::new_err(format!("call `{name}`: {error}")))
}

/// The target, the description and the digest of a custom call.
pub type Described = (&'static str, Vec<u8>, String);

/// As `tilecall._jax.symbolic.Place` describes it.
type PlaceholderFields<'py> = (String, usize, Bound<'py, PyAny>);

fn placeholder_place(
    call: &CallDescription,
    (kind, index, detail): PlaceholderFields<'_>,
) -> PyResult<PlaceholderTarget> {
    Ok(match kind.as_str() {
        "operand" => PlaceholderTarget::Operand(index),
        "result" => PlaceholderTarget::Result(index),
        "grid" => PlaceholderTarget::Grid { candidate: index, axis: detail.extract()? },
        _ => {
            let name: &str = detail.extract()?;
            let params = call.candidates.get(index).map(|it| it.program.kernel().params());
            let param = params.and_then(|params| params.iter().position(|it| it.name == name));
            let absent = || PyTypeError::new_err(format!("`{name}` cannot be a symbolic size"));
            PlaceholderTarget::Scalar { candidate: index, param: param.ok_or_else(absent)? }
        }
    })
}

/// `aliases` pairs operands with results. `placeholders` pairs places with axes of the last operand.
/// `views`, if there are any, are what the launches' operands stand for: each a slot and an offset.
#[pyfunction]
#[expect(clippy::too_many_arguments)]
pub fn describe<'py>(
    name: Bound<'py, PyString>,
    metadata: Vec<u8>,
    operands: Vec<Bound<'py, PyAny>>,
    results: Vec<Bound<'py, PyAny>>,
    aliases: Vec<(usize, usize)>,
    candidates: Vec<CandidateFields<'py>>,
    tuning_key: Option<&str>,
    placeholders: Vec<(PlaceholderFields<'py>, usize)>,
    views: Vec<(Bound<'py, PyAny>, u64)>,
) -> PyResult<Described> {
    let operands = buffer_types(&operands)?;
    let views = views.iter().map(|(slot, offset)| Ok((binding_of(slot)?, *offset)));
    let views = views.collect::<PyResult<Vec<_>>>()?;
    let candidates = candidates.into_iter().map(|choice| candidate(choice, &operands, &views));
    let mut call = CallDescription {
        name: name.to_str()?.to_owned(),
        metadata,
        tuning_key: tuning_key.map(str::to_owned),
        results: buffer_types(&results)?,
        aliases: aliases.into_iter().map(|(operand, result)| Alias { operand, result }).collect(),
        batch: Vec::new(),
        candidates: candidates.collect::<PyResult<_>>()?,
        operands,
    };
    call.zero_accumulated_results();
    let operand = call.operands.len().saturating_sub(1);
    let placeholder =
        |(place, axis)| Ok(Placeholder { place: placeholder_place(&call, place)?, operand, axis });
    let placeholders = placeholders.into_iter().map(placeholder).collect::<PyResult<_>>()?;
    detached(name.py(), || described(&CallTemplate { call, placeholders }))
}

/// The custom call for a batch of examples of another, along a new first axis of these operands.
#[pyfunction]
pub fn batch(py: Python<'_>, description: &[u8], operands: Vec<usize>) -> PyResult<Described> {
    rewritten(py, description, |call| call.batched(&operands))
}

/// The custom call that takes one more operand, which says for each example whether to run it.
#[pyfunction]
pub fn guard(py: Python<'_>, description: &[u8]) -> PyResult<Described> {
    rewritten(py, description, CallDescription::guarded)
}

/// The custom call with no line numbers.
#[pyfunction]
pub fn without_lines(py: Python<'_>, description: &[u8]) -> PyResult<Described> {
    rewritten(py, description, CallDescription::without_lines)
}

fn rewritten(
    py: Python<'_>,
    description: &[u8],
    rewrite: impl Send + FnOnce(CallDescription) -> Result<CallDescription, Error>,
) -> PyResult<Described> {
    detached(py, || {
        let CallTemplate { call, placeholders } = CallTemplate::decode(description)?;
        described(&CallTemplate { call: rewrite(call)?, placeholders })
    })
}

/// The user's bytes in a description.
#[pyfunction]
pub fn metadata(py: Python<'_>, description: &[u8]) -> PyResult<Vec<u8>> {
    detached(py, || Ok(CallTemplate::decode(description)?.call.metadata))
}

/// What a launch does to each operand: its position, whether it is accessed, whether it is written,
/// and whether it may be written by a kernel that is told its address in some other way.
#[pyfunction]
pub fn operand_uses(prepared: &Prepared) -> Vec<(usize, bool, bool, bool)> {
    let program = &prepared.plan.specialization.program;
    let operand = |(position, leaf): (usize, &Leaf)| {
        let Leaf::Slot(Binding::Operand(index)) = *leaf else { return None };
        let access = program.effects().of(position);
        Some((index, !access.is_none(), access.writes(), program.may_write(position)))
    };
    prepared.plan.leaves.iter().enumerate().filter_map(operand).collect()
}

/// The operands of which a launch uses the address, as in `if x:`, and nothing else.
#[pyfunction]
pub fn tested_operands(prepared: &Prepared) -> Vec<usize> {
    let kernel = prepared.plan.specialization.program.kernel();
    let (mut tested, mut used) = (FxHashSet::default(), FxHashSet::<Value>::default());
    for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
        if inst.op == Op::Bitcast && kernel.ty(inst.results[0]).element.pointee().is_none() {
            tested.insert(inst.operand());
        } else {
            used.extend(&inst.args);
            used.extend(inst.blocks.iter().flat_map(|&block| &kernel[block].yields));
        }
    }
    let is_address =
        |value| kernel.ty(value).element.pointee().is_some() && tested.contains(&value);
    let operand = |(param, leaf): (&Param, &Leaf)| match *leaf {
        Leaf::Slot(Binding::Operand(index)) => {
            (is_address(param.value) && !used.contains(&param.value)).then_some(index)
        }
        _ => None,
    };
    kernel.params().iter().zip(&prepared.plan.leaves).filter_map(operand).collect()
}

pub fn described(template: &CallTemplate) -> Result<Described, Error> {
    let CustomCall { target, description, digest } = CustomCall::from_template(template)?;
    Ok((target, description, digest))
}
