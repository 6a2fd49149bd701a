//! A resolved call as a `stablehlo.custom_call`.

use std::fmt::{self, Write};

use tilecall_runtime::{self as runtime, Alias};

use crate::resolved::NamedShape;
use crate::{DType, Error, Resolved, Result, Shape};

/// A `stablehlo.custom_call`, as text or in parts.
///
/// Its operands are the call's inputs and its results are the outputs, all row-major. It uses the
/// typed FFI (`api_version = 4`).
#[derive(Clone, Debug)]
pub struct CustomCall {
    name: String,
    target: &'static str,
    attributes: [(&'static str, String); 2],
    aliases: Vec<Alias>,
    pub(super) operands: Vec<TensorType>,
    pub(super) results: Vec<TensorType>,
}

/// A dynamic length is `None`. It prints as MLIR writes it.
#[derive(Clone, Debug)]
pub(super) struct TensorType {
    pub dtype: DType,
    pub dims: Vec<Option<usize>>,
}

impl Resolved {
    /// The call, for an XLA program. One with a single configuration can be in a CUDA graph.
    pub fn custom_call(&self) -> Result<CustomCall> {
        let described = tilecall_xla::CustomCall::new(&self.0.call).map_err(Error::from_runtime)?;
        let types =
            |arrays: &[NamedShape]| arrays.iter().map(|it| TensorType::of(&it.shape)).collect();
        Ok(CustomCall::new(&self.0.call, described, types(&self.0.inputs), types(&self.0.outputs)))
    }
}

impl CustomCall {
    pub(super) fn new(
        call: &runtime::CallDescription,
        tilecall_xla::CustomCall { target, description, digest }: tilecall_xla::CustomCall,
        operands: Vec<TensorType>,
        results: Vec<TensorType>,
    ) -> Self {
        let description = String::from_utf8(description).expect("a description is JSON");
        let attributes = [("description", description), ("digest", digest)];
        let (name, aliases) = (call.name.clone(), call.aliases.clone());
        Self { name, target, attributes, aliases, operands, results }
    }

    /// Its `call_target_name`.
    pub fn target(&self) -> &str {
        self.target
    }

    /// The names and values of the string attributes in its `backend_config`.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attributes.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// Its `backend_config`, as the text of an MLIR dictionary.
    pub fn backend_config(&self) -> String {
        let entries = self.attributes().map(|(name, value)| format!("{name} = {}", quoted(value)));
        format!("{{{}}}", joined(entries))
    }

    /// The positions of each operand and result that share memory.
    pub fn aliases(&self) -> impl Iterator<Item = (usize, usize)> {
        self.aliases.iter().map(|alias| (alias.operand, alias.result))
    }

    /// The operation on the values that have these names, such as `%arg0`. It is one line, to go
    /// after the names of its results and `=`.
    pub fn stablehlo(&self, operands: &[&str]) -> Result<String> {
        if operands.len() != self.operands.len() {
            let name = &self.name;
            let wanted = self.operands.len();
            let given = operands.len();
            let message = format!("call `{name}`: it takes {wanted} operands, and got {given}");
            return Err(Error::invalid(message));
        }
        Ok(self.operation(&operands.join(", "), false))
    }

    /// A whole StableHLO module, whose `main` is this call alone.
    pub fn module(&self) -> String {
        let operands = joined((0..self.operands.len()).map(|at| format!("%in{at}")));
        let operation = self.operation(&operands, false);
        module(&function("main", &self.operands, &[], &operation, &self.results))
    }

    /// If it `has_shapes`, its own operands are followed by the shape of each result.
    pub(super) fn operation(&self, operands: &str, has_shapes: bool) -> String {
        let aliases = self.aliases().map(|(operand, result)| {
            // Several results are a tuple to XLA, and one is not.
            let result = if self.results.len() > 1 { result.to_string() } else { String::new() };
            format!(
                "#stablehlo.output_operand_alias<output_tuple_indices = [{result}], \
                 operand_index = {operand}, operand_tuple_indices = []>"
            )
        });
        let (mut types, mut shapes) = (self.operands.clone(), String::new());
        if has_shapes {
            types.extend(self.results.iter().map(|it| TensorType::of_shape(it.dims.len())));
            let positions = joined((self.operands.len()..types.len()).map(|it| it.to_string()));
            let count = self.results.len();
            shapes =
                format!("indices_of_shape_operands = dense<[{positions}]> : tensor<{count}xi64>, ");
        }
        format!(
            "stablehlo.custom_call @{}({operands}) {{api_version = 4 : i32, backend_config = {}, \
             {shapes}operand_layouts = [{}], output_operand_aliases = [{}], result_layouts = [{}]}} \
             : ({}) -> ({})",
            self.target,
            self.backend_config(),
            each(&types, TensorType::row_major),
            joined(aliases),
            each(&self.results, TensorType::row_major),
            each(&types, TensorType::to_string),
            each(&self.results, TensorType::to_string),
        )
    }
}

/// A function of `%in0`, `%in1` and so on, which returns what `operation` gives after the `steps`.
pub(super) fn function(
    name: &str,
    parameters: &[TensorType],
    steps: &[String],
    operation: &str,
    results: &[TensorType],
) -> String {
    let parameters = joined(parameters.iter().enumerate().map(|(at, it)| format!("%in{at}: {it}")));
    let steps = String::from_iter(steps.iter().map(|step| format!("{step}\n    ")));
    let names = joined((0..results.len()).map(|at| format!("%out{at}")));
    let types = each(results, TensorType::to_string);
    let end = match results.len() {
        0 => format!("{operation}\n    return"),
        _ => format!("{names} = {operation}\n    return {names} : {types}"),
    };
    format!("  func.func @{name}({parameters}) -> ({types}) {{\n    {steps}{end}\n  }}\n")
}

pub(super) fn module(function: &str) -> String {
    format!("module {{\n{function}}}\n")
}

/// MLIR's type for an array, such as `tensor<2x3xf32>`.
pub fn tensor_type(shape: &Shape) -> String {
    TensorType::of(shape).to_string()
}

impl TensorType {
    fn of(shape: &Shape) -> Self {
        Self { dtype: shape.dtype(), dims: shape.dims().iter().copied().map(Some).collect() }
    }

    /// The type of the lengths of an array with so many axes.
    pub fn of_shape(rank: usize) -> Self {
        Self { dtype: DType::I64, dims: vec![Some(rank)] }
    }

    /// A layout lists the axes from the fastest to the slowest.
    fn row_major(&self) -> String {
        match self.dims.len() {
            0 => "dense<> : tensor<0xindex>".into(),
            rank => format!(
                "dense<[{}]> : tensor<{rank}xindex>",
                joined((0..rank).rev().map(|it| it.to_string()))
            ),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.dtype.bytes();
        let element = match self.dtype {
            DType::Bool => "i1".into(),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => format!("i{bits}"),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => format!("ui{bits}"),
            DType::F16 | DType::F32 | DType::F64 => format!("f{bits}"),
            DType::BF16 => "bf16".into(),
            DType::F8E4M3 => "f8E4M3FN".into(),
            DType::F8E5M2 => "f8E5M2".into(),
        };
        let dims = self.dims.iter().map(|length| length.map_or("?x".into(), |it| format!("{it}x")));
        write!(out, "tensor<{}{element}>", String::from_iter(dims))
    }
}

/// MLIR escapes bytes, in hexadecimal.
pub(super) fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for byte in text.bytes() {
        match byte {
            b' '..=b'~' if !matches!(byte, b'"' | b'\\') => quoted.push(byte.into()),
            _ => write!(quoted, "\\{byte:02X}").expect("a string takes any text"),
        }
    }
    quoted + "\""
}

fn each(types: &[TensorType], text: fn(&TensorType) -> String) -> String {
    joined(types.iter().map(text))
}

pub(super) fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
