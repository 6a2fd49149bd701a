//! Times the compiler's stages, which are its `tracing` spans, on whatever thread they run.

use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use tracing::span::{Attributes, Id, Record};

/// A span's id is one more than its position here.
static STAGES: Mutex<Vec<Stage>> = Mutex::new(Vec::new());

struct Stage {
    name: &'static str,
    entered: Instant,
    total: Duration,
}

/// The time that `work` spends in each of these stages.
pub fn time_stages(names: &[&'static str], work: impl FnOnce()) -> Vec<Duration> {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| tracing::subscriber::set_global_default(Stopwatch).unwrap());
    let stage = |&name| Stage { name, entered: Instant::now(), total: Duration::ZERO };
    *STAGES.lock().unwrap() = names.iter().map(stage).collect();
    work();
    STAGES.lock().unwrap().drain(..).map(|stage| stage.total).collect()
}

struct Stopwatch;

fn with_stage(span: &Id, change: impl FnOnce(&mut Stage)) {
    STAGES.lock().unwrap().get_mut(span.into_u64() as usize - 1).map(change);
}

impl tracing::Subscriber for Stopwatch {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.is_span()
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let name = span.metadata().name();
        let position = STAGES.lock().unwrap().iter().position(|stage| stage.name == name);
        Id::from_u64(position.map_or(u32::MAX.into(), |position| position as u64 + 1))
    }

    fn enter(&self, span: &Id) {
        with_stage(span, |stage| stage.entered = Instant::now());
    }

    fn exit(&self, span: &Id) {
        with_stage(span, |stage| stage.total += stage.entered.elapsed());
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &tracing::Event<'_>) {}
}
