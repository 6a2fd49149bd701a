//! One entry for each configuration of a matmul, and then the autotuner's pick beside the best.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use tilecall::cudarc::driver::{CudaStream, DevicePtr};
use tilecall::{Config, DType, Resolved, Tuning, f16};

use crate::{matmul, median, resolve_square};

/// `BM`, `BN`, `BK`, `num_warps` and `num_stages`.
type Blocks = [u32; 5];

const CPU_CONFIGS: [Blocks; 3] = [[32, 32, 32, 4, 3], [64, 64, 32, 4, 3], [128, 128, 64, 4, 3]];
const GPU_CONFIGS: [Blocks; 7] = [
    [64, 64, 64, 4, 4],
    [64, 256, 64, 4, 4],
    [128, 128, 32, 4, 4],
    [128, 128, 64, 4, 3],
    [128, 256, 64, 8, 3],
    [128, 256, 64, 8, 4],
    [256, 128, 64, 8, 4],
];

/// Without rests a GPU reaches its power limit, and each entry then runs on a slower clock than the
/// one before.
const REST: Duration = Duration::from_millis(10);
const BURST: u64 = 8;

fn resolve(configs: &[Blocks], dtype: DType, length: usize) -> Resolved {
    let config = |blocks: &Blocks| {
        Config::from_iter(["BM", "BN", "BK", "num_warps", "num_stages"].into_iter().zip(*blocks))
    };
    resolve_square(&matmul().configs(configs.iter().map(config)), dtype, length)
}

fn noise(length: usize) -> impl Iterator<Item = f32> {
    (0..length * length).map(|at| (at.wrapping_mul(2_654_435_761) % 2001) as f32 / 1000.0 - 1.0)
}

pub fn on_cpu(criterion: &mut Criterion) {
    const LENGTH: usize = 512;
    let resolved = resolve(&CPU_CONFIGS, DType::F32, LENGTH);
    let (a, mut out) = (Vec::from_iter(noise(LENGTH)), vec![0.0_f32; LENGTH * LENGTH]);
    let times = measure(criterion, "cpu sweep", &resolved, |candidate, launches| {
        candidate.on_host().input(&a).input(&a).output(&mut out).time(launches).unwrap()
    });
    compare(&times, || resolved.on_host().input(&a).input(&a).output(&mut out).tune().unwrap());
}

pub fn on_gpu(criterion: &mut Criterion, stream: &Arc<CudaStream>) {
    const LENGTH: usize = 4096;
    let resolved = resolve(&GPU_CONFIGS, DType::F16, LENGTH);
    let bits = Vec::from_iter(noise(LENGTH).map(|value| f16::from_f32(value).to_bits()));
    let arrays = [(); 4].map(|()| stream.clone_htod(&bits).unwrap());
    let [a, b, out, spare] = arrays.each_ref().map(|array| array.device_ptr(stream).0);
    let times = measure(criterion, "gpu sweep", &resolved, |candidate, launches| {
        let burst = |done: u64| {
            std::thread::sleep(REST);
            let launch = candidate.on_stream(stream).input_at(a).input_at(b).output_at(out);
            // SAFETY: the kernel masks its accesses, and the arrays have its sizes.
            unsafe { launch.time(BURST.min(launches - done)) }.unwrap()
        };
        (0..launches).step_by(BURST as usize).map(burst).sum()
    });
    // SAFETY: as above.
    let tune =
        || unsafe { resolved.on_stream(stream).input_at(a).input_at(b).output_at(out).tune() };
    compare(&times, || tune().unwrap());
    if times.is_none() {
        return;
    }

    // The second launch repeats the first on other buffers, which hold the same numbers.
    for [a, b, out] in [[a, b, out], [b, a, spare]] {
        // SAFETY: as above.
        unsafe { resolved.on_stream(stream).input_at(a).input_at(b).output_at(out).run() }.unwrap();
    }
    let [first, second] = [2, 3].map(|at| stream.clone_dtoh(&arrays[at]).unwrap());
    assert!(first == second && first != bits, "a repeated launch gave another product");
}

/// Gives each configuration's median over criterion's samples, unless a filter left one out.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    resolved: &Resolved,
    mut time: impl FnMut(&Resolved, u64) -> Duration,
) -> Option<Vec<(String, f64)>> {
    const SAMPLES: usize = 20;
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(SAMPLES);
    let medians = resolved.candidates().map(|(config, candidate)| {
        let mut samples = Vec::new();
        group.bench_function(config, |bencher| {
            if samples.is_empty() {
                // Compiling must not count as warming up.
                time(&candidate, 1);
            }
            bencher.iter_custom(|launches| {
                let total = time(&candidate, launches);
                samples.push(total.as_secs_f64() / launches as f64);
                total
            });
        });
        let after_warming_up = samples.split_off(samples.len().saturating_sub(SAMPLES));
        Some((config.to_owned(), median(after_warming_up)?))
    });
    Vec::from_iter(medians).into_iter().collect()
}

fn compare(times: &Option<Vec<(String, f64)>>, tune: impl FnOnce() -> Tuning) {
    let Some(times) = times else { return };
    let tuning = tune();
    let best = times.iter().map(|(_, time)| *time).fold(f64::INFINITY, f64::min);
    println!("{:>12} {:>12}", "criterion", "autotuner");
    for ((config, time), trial) in times.iter().zip(&tuning.trials) {
        let tried = trial.time.as_ref().map_or(f64::NAN, Duration::as_secs_f64);
        println!("{:9.1} us {:9.1} us  {config}", time * 1e6, tried * 1e6);
    }
    let (_, picked) = times.iter().find(|(config, _)| *config == tuning.config).unwrap();
    let excess = (picked / best - 1.0) * 100.0;
    println!(
        "The autotuner's pick is {excess:.2}% slower than criterion's best: {}\n",
        tuning.config
    );
}
