//! A resolved call as a `stablehlo.custom_call`.

use std::fmt::Write;

use crate::{DType, Error, Resolved, Result, Shape};

/// A `stablehlo.custom_call`, as text or in parts.
///
/// Its operands are the call's inputs and its results are the outputs, all row-major. It uses the
/// typed FFI (`api_version = 4`).
#[derive(Clone, Debug)]
pub struct CustomCall {
    resolved: Resolved,
    target: &'static str,
    attributes: [(&'static str, String); 2],
}

impl Resolved {
    /// The call, for an XLA program. One with a single configuration can be in a CUDA graph.
    pub fn custom_call(&self) -> Result<CustomCall> {
        let tilecall_xla::CustomCall { target, description, digest, .. } =
            tilecall_xla::CustomCall::new(&self.0.call).map_err(Error::from_runtime)?;
        let description = String::from_utf8(description).expect("a description is JSON");
        let attributes = [("description", description), ("digest", digest)];
        Ok(CustomCall { resolved: self.clone(), target, attributes })
    }
}

impl CustomCall {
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
        self.resolved.0.call.aliases.iter().map(|alias| (alias.operand, alias.result))
    }

    /// The operation on the values that have these names, such as `%arg0`. It is one line, to go
    /// after the names of its results and `=`.
    pub fn stablehlo(&self, operands: &[&str]) -> Result<String> {
        let (inputs, outputs) = self.shapes();
        if operands.len() != inputs.len() {
            let (name, wanted, given) = (self.resolved.name(), inputs.len(), operands.len());
            let message = format!("call `{name}`: it takes {wanted} operands, and got {given}");
            return Err(Error::invalid(message));
        }
        let aliases = self.aliases().map(|(operand, result)| {
            // Several results are a tuple to XLA, and one is not.
            let result = if outputs.len() > 1 { result.to_string() } else { String::new() };
            format!(
                "#stablehlo.output_operand_alias<output_tuple_indices = [{result}], \
                 operand_index = {operand}, operand_tuple_indices = []>"
            )
        });
        Ok(format!(
            "stablehlo.custom_call @{}({}) {{api_version = 4 : i32, backend_config = {}, \
             operand_layouts = [{}], output_operand_aliases = [{}], result_layouts = [{}]}} \
             : ({}) -> ({})",
            self.target,
            operands.join(", "),
            self.backend_config(),
            each(&inputs, row_major),
            joined(aliases),
            each(&outputs, row_major),
            each(&inputs, tensor_type),
            each(&outputs, tensor_type),
        ))
    }

    /// A whole StableHLO module, whose `main` is this call alone.
    pub fn module(&self) -> String {
        let (inputs, outputs) = self.shapes();
        let [operands, results] = [("in", &inputs), ("out", &outputs)].map(|(kind, shapes)| {
            Vec::from_iter((0..shapes.len()).map(|at| format!("%{kind}{at}")))
        });
        let parameters =
            operands.iter().zip(&inputs).map(|(name, it)| format!("{name}: {}", tensor_type(it)));
        let operation = self.stablehlo(&Vec::from_iter(operands.iter().map(String::as_str)));
        let operation = operation.expect("there is a name for each operand");
        let (results, types) = (results.join(", "), each(&outputs, tensor_type));
        let body = match outputs.len() {
            0 => format!("{operation}\n    return"),
            _ => format!("{results} = {operation}\n    return {results} : {types}"),
        };
        let parameters = joined(parameters);
        format!(
            "module {{\n  func.func @main({parameters}) -> ({types}) {{\n    {body}\n  }}\n}}\n"
        )
    }

    fn shapes(&self) -> (Vec<&Shape>, Vec<&Shape>) {
        let (inputs, outputs) = (self.resolved.inputs(), self.resolved.outputs());
        (inputs.map(|(_, shape)| shape).collect(), outputs.map(|(_, shape)| shape).collect())
    }
}

/// MLIR's type for an array, such as `tensor<2x3xf32>`.
pub fn tensor_type(shape: &Shape) -> String {
    let bits = 8 * shape.dtype().bytes();
    let element = match shape.dtype() {
        DType::Bool => "i1".into(),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => format!("i{bits}"),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => format!("ui{bits}"),
        DType::F16 | DType::F32 | DType::F64 => format!("f{bits}"),
        DType::BF16 => "bf16".into(),
        DType::F8E4M3 => "f8E4M3FN".into(),
        DType::F8E5M2 => "f8E5M2".into(),
    };
    format!(
        "tensor<{}{element}>",
        String::from_iter(shape.dims().iter().map(|it| format!("{it}x")))
    )
}

/// A layout lists the axes from the fastest to the slowest.
fn row_major(shape: &Shape) -> String {
    match shape.dims().len() {
        0 => "dense<> : tensor<0xindex>".into(),
        rank => format!(
            "dense<[{}]> : tensor<{rank}xindex>",
            joined((0..rank).rev().map(|it| it.to_string()))
        ),
    }
}

/// MLIR escapes bytes, in hexadecimal.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for byte in text.bytes() {
        match byte {
            b' '..=b'~' if !matches!(byte, b'"' | b'\\') => quoted.push(byte.into()),
            _ => write!(quoted, "\\{byte:02X}").expect("a string takes any text"),
        }
    }
    quoted + "\""
}

fn each(shapes: &[&Shape], text: fn(&Shape) -> String) -> String {
    joined(shapes.iter().map(|shape| text(shape)))
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
