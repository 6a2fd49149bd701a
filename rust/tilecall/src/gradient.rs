//! The backward pass of a call.

use tilecall_runtime::{Binding, CallTemplate, DerivedArray, Mode, Origin};

use crate::error::list;
use crate::resolved::{NamedShape, ResolvedData};
use crate::{DType, Error, Resolved, Result, Shape};

/// The calls that find the gradients of another call's inputs.
///
/// They pass arrays by name. An input of a backward call is one of these:
///
/// - an input of the original call, with the values that it had before that ran;
/// - `NAME.cotangent`, which the caller supplies for the output `NAME`;
/// - one of the [`tables`](Self::tables);
/// - a tape that the [forward call](Self::forward) gives, or an output of an earlier backward call.
///
/// An array that is both an input and an output of a call is updated in place.
#[derive(Clone, Debug)]
pub struct Gradient {
    forward: Resolved,
    backward: Vec<Resolved>,
    tables: Vec<(String, Vec<i32>)>,
    /// Each input that has a gradient, and the array that ends with it.
    gradients: Vec<(String, String)>,
    remarks: Vec<String>,
}

impl Gradient {
    /// What to run in place of the original call. It has the same inputs and outputs, and after
    /// those outputs any tapes.
    pub fn forward(&self) -> &Resolved {
        &self.forward
    }

    /// What to run, in order, once the cotangents are known.
    pub fn backward(&self) -> &[Resolved] {
        &self.backward
    }

    /// The name and the values of each constant array that the backward calls read.
    pub fn tables(&self) -> impl ExactSizeIterator<Item = (&str, &[i32])> {
        self.tables.iter().map(|(name, values)| (name.as_str(), &values[..]))
    }

    /// The name of the array that ends with an input's gradient, unless that is zero or was not
    /// asked for.
    pub fn of(&self, input: &str) -> Option<&str> {
        self.gradients.iter().find(|(name, _)| name == input).map(|(_, array)| array.as_str())
    }

    /// Sentences on where atomics or tapes remain.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }
}

impl Resolved {
    /// Derives the gradients of these inputs, given a cotangent for each of these outputs. All must
    /// hold floats. A kernel that has no derivative is an error of the kind
    /// [`Compile`](crate::ErrorKind::Compile).
    pub fn gradient(&self, inputs: &[&str], outputs: &[&str]) -> Result<Gradient> {
        let ResolvedData { call, inputs: operands, outputs: results, .. } = &*self.0;
        let wanted = find(inputs, operands, "input")?;
        let seeded = find(outputs, results, "output")?;
        let template = CallTemplate::from(call.clone());
        let template = template.settled().unwrap_or(template);
        let derived =
            template.derivative(Mode::Reverse, &wanted, &seeded).map_err(Error::from_runtime)?;

        let array = |it: &DerivedArray| NamedShape {
            name: match it.origin {
                Origin::Operand(index) => operands[index].name.clone(),
                Origin::Seed(index) => format!("{}.cotangent", results[index].name),
                _ => it.name.clone(),
            },
            shape: Shape::new(
                DType::from_ir(it.ty.dtype),
                match it.like {
                    Some(Binding::Operand(index)) => operands[index].shape.dims().to_vec(),
                    Some(Binding::Result(index)) => results[index].shape.dims().to_vec(),
                    _ => vec![it.ty.elements as usize],
                },
            ),
        };
        let arrays =
            |positions: &[usize]| positions.iter().map(|&it| array(&derived.arrays[it])).collect();
        let backward = derived.steps.iter().map(|step| {
            Self::new(step.call.call.clone(), arrays(&step.operands), arrays(&step.results))
        });
        let tapes = derived.arrays.iter().filter(|it| matches!(it.origin, Origin::Tape(_)));
        let with_tapes = results.iter().cloned().chain(tapes.map(array)).collect();
        let tables = derived.arrays.iter().filter_map(|it| match &it.origin {
            Origin::Table(values) => Some((it.name.clone(), values.clone())),
            _ => None,
        });
        let gradients = inputs.iter().zip(&derived.outputs).filter_map(|(&input, &position)| {
            Some((input.to_owned(), array(&derived.arrays[position?]).name))
        });
        Ok(Gradient {
            backward: backward.collect::<Result<_>>()?,
            tables: tables.collect(),
            gradients: gradients.collect(),
            forward: Self::new(
                derived.forward.unwrap_or(template).call,
                operands.clone(),
                with_tapes,
            )?,
            remarks: derived.remarks,
        })
    }
}

/// The position of each name.
fn find(names: &[&str], arrays: &[NamedShape], kind: &str) -> Result<Vec<usize>> {
    let is_float = |array: &&NamedShape| array.shape.buffer_type().dtype.is_float();
    let position = |(at, &name): (usize, &&str)| {
        if names[..at].contains(&name) {
            return Err(Error::invalid(format!("the {kind} `{name}` is named twice")));
        }
        arrays.iter().position(|it| it.name == name && is_float(&it)).ok_or_else(|| {
            let floats = list(arrays.iter().filter(is_float).map(|it| &it.name));
            Error::invalid(format!("`{name}` is no {kind} of floats; the call has {floats}"))
        })
    };
    names.iter().enumerate().map(position).collect()
}
