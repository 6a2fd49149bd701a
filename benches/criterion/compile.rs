//! Each stage of compiling a matmul, and finding it in the caches afterwards.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use tilecall::{Call, DType, Source};
use tilecall_runtime::{
    self as runtime, Access, Arg, Backend, Binding, Buffer, Launch, Processor, Target,
};
use tracing::span::{Attributes, Id, Record};

use crate::{MATMUL, matmul, resolve_square};

const LENGTH: usize = 4096;

/// The stage that is being timed, with when it began and how long it has taken.
static STAGE: Mutex<(&str, Option<Instant>, Duration)> = Mutex::new(("", None, Duration::ZERO));

/// Times one of the compiler's `tracing` spans, on whatever thread it runs.
struct Stopwatch;

impl Stopwatch {
    const WANTED: u64 = 1;

    /// The time that `work` spends in the stage.
    fn time(stage: &'static str, work: impl FnOnce()) -> Duration {
        *STAGE.lock().unwrap() = (stage, None, Duration::ZERO);
        work();
        STAGE.lock().unwrap().2
    }
}

impl tracing::Subscriber for Stopwatch {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.is_span()
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let is_wanted = span.metadata().name() == STAGE.lock().unwrap().0;
        Id::from_u64(if is_wanted { Self::WANTED } else { Self::WANTED + 1 })
    }

    fn enter(&self, span: &Id) {
        if span.into_u64() == Self::WANTED {
            STAGE.lock().unwrap().1 = Some(Instant::now());
        }
    }

    fn exit(&self, span: &Id) {
        if let (Self::WANTED, (_, Some(start), total)) =
            (span.into_u64(), &mut *STAGE.lock().unwrap())
        {
            *total += start.elapsed();
        }
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &tracing::Event<'_>) {}
}

fn configured() -> Call {
    matmul().set("BM", 128).set("BN", 128).set("BK", 64)
}

/// Gives `work` a launch whose buffers are aligned and apart, and are never to be touched.
fn with_launch(dtype: DType, work: impl FnOnce(Launch)) {
    let resolved = resolve_square(&configured(), dtype, LENGTH);
    let call = runtime::Call::decode(resolved.description().as_bytes()).unwrap();
    let runtime::Candidate { program, options, grid, bindings, .. } = &call.candidates[0];
    let args = Vec::from_iter(bindings.iter().map(|binding| match *binding {
        Binding::Scalar(bits) => Arg::Scalar(bits),
        _ => Arg::Buffer(Buffer::contiguous(256, 0, Access::ReadWrite)),
    }));
    work(Launch { program, options: *options, grid: *grid, args: &args, zeroed: &[] });
}

pub fn stages(criterion: &mut Criterion, has_gpu: bool) {
    tracing::subscriber::set_global_default(Stopwatch).unwrap();
    let mut group = criterion.benchmark_group("compile");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function("read the file", |bencher| {
        bencher.iter(|| Source::parse("matmul.py", MATMUL).unwrap());
    });
    let mut stage = |name: String, stage: &'static str, compile: &dyn Fn()| {
        group.bench_function(name, |bencher| {
            let once = |_| {
                runtime::clear_caches();
                let time = Stopwatch::time(stage, compile);
                assert!(!time.is_zero(), "the compiler has no stage `{stage}`");
                time
            };
            bencher.iter_custom(|times| (0..times).map(once).sum());
        });
    };
    stage("front end".into(), "front end", &|| {
        drop(resolve_square(&configured(), DType::F16, LENGTH))
    });
    with_launch(DType::F16, |launch| {
        let compile = || drop(launch.compile(Target::Sm90).unwrap());
        for name in ["simplify", "analyse", "plan", "lower", "llvm_passes", "llvm_codegen"] {
            stage(format!("sm_90/{name}"), name, &compile);
        }
        if has_gpu {
            // SAFETY: this back end takes no stream.
            let load = || unsafe { launch.load(Backend::CudaOnHost { device: 0 }) }.unwrap();
            stage("gpu/assemble".into(), "assemble", &load);
        }
    });
    with_launch(DType::F32, |launch| {
        // SAFETY: this back end takes no stream.
        let compile = || unsafe { launch.load(Backend::Cpu(Processor::Host)) }.unwrap();
        for name in ["plan", "lower", "llvm_passes", "llvm_codegen"] {
            stage(format!("cpu/{name}"), name, &compile);
        }
    });
}

pub fn cache_hits(criterion: &mut Criterion) {
    let (mut group, call) = (criterion.benchmark_group("cache hit"), configured());
    group.bench_function("resolve", |bencher| {
        bencher.iter(|| resolve_square(&call, DType::F16, LENGTH));
    });
    with_launch(DType::F16, |launch| {
        group.bench_function("code", |bencher| {
            bencher.iter(|| launch.compile(Target::Sm90).unwrap())
        });
    });
}
