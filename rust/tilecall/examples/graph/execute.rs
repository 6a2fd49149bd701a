//! Three ways to run a plan: on the CPU, in a CUDA graph, and as an XLA program.

use std::error::Error;
use std::fmt::Write;

use tilecall::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use tilecall::cudarc::driver::{CudaContext, CudaSlice};
use tilecall::xla::tensor_type;

use crate::graph::{Graph, Id, Op};
use crate::plan::{Step, shape};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The node whose array holds `id`: itself, unless it took over another's.
fn home(steps: &[Step], id: Id) -> Id {
    let reused = steps.iter().find(|step| step.output == id).and_then(|step| step.reused);
    reused.map_or(id, |reused| home(steps, reused))
}

/// An array for each node that has its own.
fn arrays(graph: &Graph, steps: &[Step]) -> Vec<Option<Vec<f32>>> {
    let nodes = graph.nodes.iter().enumerate().map(|(id, node)| match &node.op {
        Op::Input(values) => Some(values.clone()),
        _ => (steps.iter().any(|step| step.output == id && step.reused.is_none()))
            .then(|| vec![f32::NAN; node.elements()]),
    });
    nodes.collect()
}

pub fn on_cpu(graph: &Graph, steps: &[Step]) -> Result<Vec<Vec<f32>>> {
    let mut arrays =
        Vec::from_iter(arrays(graph, steps).into_iter().map(Option::unwrap_or_default));
    for step in steps {
        let mut out = std::mem::take(&mut arrays[home(steps, step.output)]);
        let inputs = step.separate_inputs().map(|id| &arrays[home(steps, id)]);
        inputs.fold(step.call.on_host(), |launch, it| launch.input(it)).output(&mut out).run()?;
        arrays[home(steps, step.output)] = out;
    }
    Ok(graph.outputs.iter().map(|&id| arrays[home(steps, id)].clone()).collect())
}

pub fn on_gpu(graph: &Graph, steps: &[Step]) -> Result<Vec<Vec<f32>>> {
    let context = CudaContext::new(0)?;
    // SAFETY: there is only one stream. A capture could not wait for cudarc's earlier events.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let upload =
        |array: Option<Vec<f32>>| array.map(|values| stream.clone_htod(&values)).transpose();
    let mut arrays: Vec<Option<CudaSlice<f32>>> =
        arrays(graph, steps).into_iter().map(upload).collect::<std::result::Result<_, _>>()?;
    let mut run_all = || -> Result<()> {
        for step in steps {
            let mut out = arrays[home(steps, step.output)].take().expect("it has an array");
            let inputs = step.separate_inputs().flat_map(|id| &arrays[home(steps, id)]);
            let launch = inputs.fold(step.call.on_stream(&stream), |launch, it| launch.input(it));
            // SAFETY: each kernel masks its accesses by its arrays' lengths.
            unsafe { launch.output(&mut out).run() }?;
            arrays[home(steps, step.output)] = Some(out);
        }
        Ok(())
    };
    // The first run compiles and tunes. After that the launches can be captured.
    run_all()?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    run_all()?;
    let captured =
        stream.end_capture(CUgraphInstantiate_flags(0))?.ok_or("nothing was captured")?;

    // What is read back is then the replay's work.
    for step in steps {
        arrays[step.output].iter_mut().try_for_each(|array| stream.memset_zeros(array))?;
    }
    captured.launch()?;
    let outputs = graph.outputs.iter().flat_map(|&id| &arrays[home(steps, id)]);
    let outputs =
        outputs.map(|array| stream.clone_dtoh(array)).collect::<std::result::Result<_, _>>()?;
    stream.synchronize()?;
    Ok(outputs)
}

/// A module whose `main` takes the graph's inputs.
pub fn to_stablehlo(graph: &Graph, steps: &[Step]) -> Result<String> {
    let (name, ty) = (|id: Id| format!("%node{id}"), |id: Id| tensor_type(&shape(graph, id)));
    let list = |ids: &[Id], text: &dyn Fn(Id) -> String| {
        Vec::from_iter(ids.iter().map(|&id| text(id))).join(", ")
    };
    let is_input = |&id: &Id| matches!(graph.nodes[id].op, Op::Input(_));
    let inputs = Vec::from_iter((0..graph.nodes.len()).filter(is_input));
    let (parameters, results) =
        (list(&inputs, &|id| format!("{}: {}", name(id), ty(id))), list(&graph.outputs, &ty));

    let mut text = format!("module {{\n  func.func @main({parameters}) -> ({results}) {{\n");
    for step in steps {
        let operands = Vec::from_iter(step.inputs.iter().map(|&id| name(id)));
        let operands = Vec::from_iter(operands.iter().map(String::as_str));
        writeln!(
            text,
            "    {} = {}",
            name(step.output),
            step.call.custom_call()?.stablehlo(&operands)?
        )?;
    }
    writeln!(text, "    return {} : {results}\n  }}\n}}", list(&graph.outputs, &name))?;
    Ok(text)
}

/// The largest error in the outputs, as a share of the largest value. It must be that of `f32`.
pub fn check(graph: &Graph, outputs: &[Vec<f32>]) -> Result<f64> {
    let (reference, mut worst) = (graph.reference(), 0.0);
    for (&id, output) in graph.outputs.iter().zip(outputs) {
        let scale = reference[id].iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        for (&got, wanted) in output.iter().zip(&reference[id]) {
            let error = (f64::from(got) - wanted).abs() / scale;
            if error.is_nan() || error > 1e-5 {
                return Err(format!("node {id} holds {got} in place of {wanted}").into());
            }
            worst = error.max(worst);
        }
    }
    Ok(worst)
}
