//! A small graph framework on tilecall. It fuses chains of elementwise nodes with the builder, takes
//! its other kernels from Triton source, and runs a perceptron.
//!
//! `cargo run --release --example graph` runs it on the CPU, and on a GPU if there is one. With
//! `-- --stablehlo` it prints the XLA program instead.

mod execute;
mod graph;
mod plan;

use crate::execute::{Result, check, on_cpu, on_gpu, to_stablehlo};
use crate::graph::Graph;

fn main() -> Result<()> {
    let graph = Graph::mlp(100, [48, 200, 10]);
    let steps = plan::plan(&graph)?;
    if std::env::args().any(|argument| argument == "--stablehlo") {
        print!("{}", to_stablehlo(&graph, &steps)?);
        return Ok(());
    }
    let operations = graph.nodes.iter().filter(|node| !node.operands.is_empty()).count();
    println!("{operations} operations in {} launches", steps.len());
    let report = |place: &str, outputs: Vec<Vec<f32>>| -> Result<()> {
        let (loss, error) = (outputs[1][0], check(&graph, &outputs)?);
        println!("{place}: loss {loss:.5}, within {error:.1e} of plain loops");
        Ok(())
    };
    report("CPU", on_cpu(&graph, &steps)?)?;
    match tilecall::gpu_count() {
        Ok(_) => report("GPU, in a CUDA graph", on_gpu(&graph, &steps)?)?,
        Err(reason) => println!("GPU: {reason}"),
    }
    Ok(())
}
