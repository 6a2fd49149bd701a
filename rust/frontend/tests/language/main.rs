//! Compiles kernels, verifies them, runs them in the interpreter, and compares with values that
//! were worked out without the front end.

mod arguments;
mod cases;
mod control_flow;
mod diagnostics;
mod kernels;
mod limits;
mod manual;

use tilecall_frontend::{Constant, Error, compile_source};
use tilecall_interp::{Argument, Hooks};
use tilecall_ir::Kernel;

const IMPORTS: &str = "import math\nimport tilecall as tc\nimport tilecall.language as tl\n";

/// A file whose function `kernel` has these parameters and this body.
fn file_with(parameters: &str, body: &str) -> String {
    let body: String = body.lines().map(|line| format!("    {line}\n")).collect();
    format!("{IMPORTS}@tc.jit\ndef kernel({parameters}):\n{body}")
}

fn compile(source: &str, signature: &str, constants: &[(&str, Constant)]) -> Result<Kernel, Error> {
    let kernel = compile_source(source, "kernel", signature, constants)?;
    if let Err(error) = tilecall_ir::verify(&kernel) {
        panic!("{error}\n{source}\n{kernel}");
    }
    Ok(kernel)
}

fn compiled(source: &str, signature: &str, constants: &[(&str, Constant)]) -> Kernel {
    compile(source, signature, constants).unwrap_or_else(|error| panic!("{error}\n{source}"))
}

fn run(kernel: &Kernel, programs: u32, args: &[Argument]) {
    tilecall_interp::run(kernel, [programs, 1, 1], args, Hooks::default()).unwrap();
}

fn int(value: i32) -> Argument<'static> {
    Argument::Scalar(u64::from(value as u32))
}
