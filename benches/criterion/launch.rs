//! The host's time for a cached launch on a GPU, beside that for a bare `cuLaunchKernel`.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use tilecall::cudarc::driver::{CudaStream, DevicePtr, result, sys};

use crate::{median, trivial};

/// It has the parameters of [`trivial`].
const BARE: &std::ffi::CStr = c"
.version 8.0
.target sm_80
.address_size 64
.visible .entry bare(.param .u64 x, .param .u64 out, .param .u32 n) { ret; }
";

/// Few enough that the driver's queue never fills, and makes the host wait for the GPU.
const BURST: u64 = 200;
const ROUNDS: usize = 301;

fn time(stream: &CudaStream, launches: u64, launch: &mut dyn FnMut()) -> Duration {
    let burst = |done: u64| {
        stream.synchronize().unwrap();
        let start = Instant::now();
        (done..launches.min(done + BURST)).for_each(|_| launch());
        start.elapsed()
    };
    (0..launches).step_by(BURST as usize).map(burst).sum()
}

pub fn overhead(criterion: &mut Criterion, stream: &Arc<CudaStream>) {
    let resolved = trivial();
    let [x, mut out, spare] = [(); 3].map(|()| stream.clone_htod(&[5]).unwrap());
    // SAFETY: the text is a C string, and the module has that entry point.
    let function = unsafe {
        let module = result::module::load_data(BARE.as_ptr().cast()).unwrap();
        result::module::get_function(module, c"bare".into()).unwrap()
    };
    let mut values = [x.device_ptr(stream).0, spare.device_ptr(stream).0, 7];
    let mut parameters = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
    let mut bare = || {
        let (stream, parameters) = (stream.cu_stream(), parameters.as_mut_ptr());
        // SAFETY: there is a value for each parameter, and the kernel does nothing.
        let status = unsafe {
            sys::cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, stream, parameters, null_mut())
        };
        status.result().unwrap();
    };
    // SAFETY: the kernel reads one element of `x`, and writes one of `out`.
    let mut cached =
        || unsafe { resolved.on_stream(stream).input(&x).output(&mut out).run() }.unwrap();
    cached();

    let (mut group, mut measured) = (criterion.benchmark_group("gpu launch"), false);
    for (name, launch) in
        [("cuLaunchKernel", &mut bare as &mut dyn FnMut()), ("tilecall", &mut cached)]
    {
        group.bench_function(name, |bencher| {
            measured = true;
            bencher.iter_custom(|launches| time(stream, launches, launch));
        });
    }
    group.finish();
    if measured {
        // A difference this small needs the two to take turns.
        let each = |launch: &mut dyn FnMut()| {
            time(stream, BURST, launch).as_secs_f64() * 1e6 / BURST as f64
        };
        let (plain, ours): (Vec<f64>, Vec<f64>) =
            (0..ROUNDS).map(|_| (each(&mut bare), each(&mut cached))).unzip();
        let [plain, ours] = [plain, ours].map(|times| median(times).unwrap());
        let excess = ours - plain;
        println!(
            "A cached launch takes {ours:.3} us and cuLaunchKernel {plain:.3} us: {excess:.3} us more\n"
        );
    }
    assert_eq!(stream.clone_dtoh(&out).unwrap(), [12]);
}
