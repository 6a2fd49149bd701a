//! Launches through `cudarc`, on the runtime's simulated driver.

use tilecall::ErrorKind;
use tilecall::cudarc::driver::CudaContext;
use tilecall::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use crate::{accumulate, assert_refused, execute, graph, plan, rig, vectors};

#[test]
fn buffers_are_tracked_checked_tuned_and_timed() {
    let _turn = rig::take_turn();
    let context = CudaContext::new(0).unwrap();
    let resolved = accumulate().resolve(&vectors(300)).unwrap();
    for stream in [context.default_stream(), context.new_stream().unwrap()] {
        let [x, mut y] = [2.0_f32, 5.0].map(|value| stream.clone_htod(&[value; 300]).unwrap());
        let mut total = stream.clone_htod(&[f32::NAN]).unwrap();
        // SAFETY: the kernel masks its accesses by the arrays' length.
        unsafe {
            let short = x.slice(..299);
            let launch =
                resolved.on_stream(&stream).input(&short).output(&mut y).output(&mut total);
            assert_refused(launch.run(), ErrorKind::Invalid, "got 299 elements");
            resolved.on_stream(&stream).input(&x).output(&mut y).output(&mut total).run().unwrap();

            // On this driver each program takes a microsecond.
            let launch = resolved.on_stream(&stream).input(&x).output(&mut y).output(&mut total);
            let tuning = launch.tune().unwrap();
            assert!(tuning.config.starts_with("BLOCK=256"));
            let launch =
                tuning.winner.on_stream(&stream).input(&x).output(&mut y).output(&mut total);
            assert_eq!((launch.time(5).unwrap().as_secs_f64() * 1e6).round(), 10.0);
        }
        assert_eq!(stream.clone_dtoh(&y).unwrap(), [6.0; 300]);
        assert_eq!(stream.clone_dtoh(&total).unwrap(), [600.0]);
    }
}

#[test]
fn a_call_that_has_yet_to_tune_cannot_be_captured() {
    let _turn = rig::take_turn();
    let context = CudaContext::new(0).unwrap();
    // SAFETY: there is only one stream.
    unsafe { context.disable_event_tracking() };
    let (stream, resolved) =
        (context.new_stream().unwrap(), accumulate().resolve(&vectors(8)).unwrap());
    let [x, mut y, mut total] =
        [8, 8, 1].map(|length| stream.clone_htod(&vec![1.0_f32; length]).unwrap());
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    let mut run = |call: &tilecall::Resolved| {
        let launch = call.on_raw_stream(stream.cu_stream().cast());
        // SAFETY: the kernel masks its accesses by the arrays' length.
        unsafe { launch.input(&x).output(&mut y).output(&mut total).run() }
    };
    assert_refused(run(&resolved), ErrorKind::Capture, "launch it once before");
    run(&resolved.candidates().next().unwrap().1).unwrap();
    let captured = stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
    (0..2).for_each(|_| captured.launch().unwrap());
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [2.0; 8]);
    assert_eq!(stream.clone_dtoh(&total).unwrap(), [8.0]);
}

#[test]
fn the_example_runs_in_a_cuda_graph() {
    let _turn = rig::take_turn();
    let graph = graph::Graph::mlp(5, [7, 20, 3]);
    let steps = plan::plan(&graph).unwrap();
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| step.call.name())),
        ["matmul", "fused", "matmul", "fused", "fused", "total"]
    );
    execute::check(&graph, &execute::on_gpu(&graph, &steps).unwrap()).unwrap();
}
