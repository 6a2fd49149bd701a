//! Decides how often each candidate runs.
//!
//! Each runs once to warm up. Then all run in turn for a few rounds, and those close to the best
//! for many more. Taking turns spreads a drifting clock rate over all of them, and the median
//! discards a trial that something else disturbed. Another process can disturb several in a row, so
//! one trial that is close to the best is enough to stay in.
//!
//! A process that starts or exits on the same GPU adds 0.1 ms or more to most trials, for seconds.
//! That shows as scatter among each candidate's times, and the heat is then run again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::progress::Progress;
use crate::interrupt::should_stop;
use crate::{Buffer, Error, Launch};

/// The time of one launch, or why there is none.
pub type Outcome = Result<Duration, String>;

/// How much slower than the best a candidate may be to take part, and the most rounds.
const HEATS: [(f64, u32); 2] = [(f64::INFINITY, 3), (1.25, 30)];

/// Trials that are queued together cannot be interrupted.
const LONGEST_BATCH: Duration = Duration::from_millis(100);

/// A candidate's times scatter if their median is more than this factor and this time above the least.
const SCATTER: (f64, Duration) = (1.2, Duration::from_micros(10));

/// How long a race may repeat its heats, for a disturbance to pass.
pub struct Patience {
    limit: Duration,
    /// Set while the disturbance seems to be lasting, so that not every tuning waits in vain.
    is_spent: AtomicBool,
}

impl Patience {
    pub const fn new(limit: Duration) -> Self {
        Self { limit, is_spent: AtomicBool::new(false) }
    }

    /// Says whether to run a heat again, after a pause.
    fn tries_again(&self, is_disturbed: bool, start: Instant) -> bool {
        let waits =
            is_disturbed && start.elapsed() < self.limit && !self.is_spent.load(Ordering::Relaxed);
        self.is_spent.store(is_disturbed && !waits, Ordering::Relaxed);
        waits.then(|| std::thread::sleep(self.limit / 50)).is_some()
    }
}

/// Somewhere to time launches.
pub trait Bench {
    /// Present if times are steady unless something disturbs them.
    fn patience(&self) -> Option<&Patience> {
        None
    }

    /// Whether the launches reach memory that the bench lacks, so that no trial may run.
    fn goes_astray(&self) -> Result<bool, Error> {
        Ok(false)
    }

    /// How many rounds a heat can afford, if each takes this long.
    fn rounds(&self, round: Duration) -> u32;

    /// With their buffers where the bench has them.
    fn launches(&self) -> &[Launch<'_>];

    /// What one of those buffers holds now.
    fn read(&self, buffer: &Buffer) -> Result<Vec<u8>, Error>;

    /// Runs the candidates at these positions, each on the buffers as they first were.
    fn time(&self, order: &[usize]) -> Result<Vec<Duration>, Error>;

    /// Puts the buffers back as they first were.
    fn restore(&self) -> Result<(), Error>;
}

/// How many rounds fit in some milliseconds.
pub fn within(milliseconds: u64, round: Duration) -> u32 {
    Duration::from_millis(milliseconds).div_duration_f64(round) as u32
}

pub fn time_unless_stopped(bench: &dyn Bench, order: &[usize]) -> Result<Vec<Duration>, Error> {
    if should_stop() { Err(Error::Interrupted) } else { bench.time(order) }
}

/// Times the candidates that loaded and that fit, but for those that are `None`. The buffers are left
/// to be restored.
pub fn race(
    bench: &dyn Bench,
    loaded: Vec<Option<Result<(), Error>>>,
    progress: &Progress,
) -> Result<Vec<Outcome>, Error> {
    let run = |order: &[usize]| time_unless_stopped(bench, order).inspect(|_| progress.advance());
    progress.begin("warming up", loaded.len());
    let mut outcomes = Vec::new();
    for (position, loaded) in loaded.into_iter().enumerate() {
        outcomes.push(match loaded.map(|loaded| loaded.and_then(|()| run(&[position]))) {
            Some(Ok(times)) => Ok(times[0]),
            Some(Err(error)) if error.is_out_of_resources() => Err(error.to_string()),
            Some(Err(error @ Error::NoVariant { .. })) => Err(error.to_string()),
            Some(Err(error)) => return Err(error),
            None => Err("it did not take part".into()),
        });
    }
    let mut samples: Vec<Vec<Duration>> = vec![Vec::new(); outcomes.len()];
    let mut least = vec![Duration::MAX; outcomes.len()];
    for (margin, most_rounds) in HEATS {
        let Some(&best) = outcomes.iter().flatten().min() else { break };
        let is_close = |time: &Duration| time.as_secs_f64() / margin <= best.as_secs_f64();
        let (field, times): (Vec<usize>, Vec<Duration>) = (outcomes.iter().enumerate())
            .filter_map(|(position, outcome)| Some((position, *outcome.as_ref().ok()?)))
            .filter(|(position, time)| is_close(&least[*position].min(*time)))
            .unzip();
        if field.len() < 2 {
            break;
        }
        let round: Duration = times.iter().sum();
        let rounds = bench.rounds(round).min(most_rounds) as usize;
        let batches = field.chunks(if round > LONGEST_BATCH { 1 } else { field.len() });
        let start = Instant::now();
        let is_disturbed = loop {
            progress.begin("timing", rounds * batches.len());
            let mut all = samples.clone();
            for batch in std::iter::repeat_n(batches.clone(), rounds).flatten() {
                for (&position, time) in batch.iter().zip(run(batch)?) {
                    all[position].push(time);
                    least[position] = least[position].min(time);
                }
            }
            all.iter_mut().for_each(|times| times.sort());
            let scattered = field.iter().filter(|&&at| scatters(&all[at], least[at])).count();
            let is_disturbed = bench.patience().is_some() && 8 * scattered >= field.len();
            if !bench.patience().is_some_and(|patience| patience.tries_again(is_disturbed, start)) {
                samples = all;
                break is_disturbed;
            }
        };
        for position in field {
            // A disturbance only ever adds time.
            let time = median(&samples[position])
                .map(|it| if is_disturbed { least[position] } else { it });
            time.inspect(|&time| outcomes[position] = Ok(time));
        }
    }
    Ok(outcomes)
}

fn median(sorted: &[Duration]) -> Option<Duration> {
    sorted.get(sorted.len().checked_sub(1)? / 2).copied()
}

fn scatters(sorted: &[Duration], least: Duration) -> bool {
    median(sorted).is_some_and(|time| time.saturating_sub(SCATTER.1).div_f64(SCATTER.0) > least)
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// Answers with microseconds, given a candidate's position and how often it has run.
    struct Scripted {
        script: fn(usize, usize) -> Result<u64, Error>,
        runs: RefCell<Vec<usize>>,
        patience: Option<Patience>,
    }

    impl Scripted {
        fn new(script: fn(usize, usize) -> Result<u64, Error>) -> Self {
            Self { script, runs: RefCell::default(), patience: None }
        }

        fn count(&self, position: usize) -> usize {
            self.runs.borrow().iter().filter(|&&run| run == position).count()
        }
    }

    impl Bench for Scripted {
        fn patience(&self) -> Option<&Patience> {
            self.patience.as_ref()
        }

        fn rounds(&self, round: Duration) -> u32 {
            within(10, round).max(3)
        }

        fn launches(&self) -> &[Launch<'_>] {
            &[]
        }

        fn read(&self, _: &Buffer) -> Result<Vec<u8>, Error> {
            Ok(Vec::new())
        }

        fn time(&self, order: &[usize]) -> Result<Vec<Duration>, Error> {
            let run = |&position| {
                let time = (self.script)(position, self.count(position));
                self.runs.borrow_mut().push(position);
                time.map(Duration::from_micros)
            };
            order.iter().map(run).collect()
        }

        fn restore(&self) -> Result<(), Error> {
            Ok(())
        }
    }

    fn race(bench: &Scripted, loaded: Vec<Result<(), Error>>) -> Result<Vec<Outcome>, Error> {
        super::race(bench, loaded.into_iter().map(Some).collect(), &Progress::default())
    }

    fn too_large(reason: &str) -> Error {
        Error::Resources { kernel: "k".into(), reason: reason.into() }
    }

    #[test]
    fn a_cold_start_and_outliers_do_not_count() {
        let bench = Scripted::new(|position, run| match (position, run) {
            (0, 0 | 2 | 9) => Ok(900),
            (1, 5) => Ok(1),
            _ => Ok([10, 11, 50][position]),
        });
        let outcomes = race(&bench, vec![Ok(()); 3]).unwrap();
        assert_eq!(outcomes, [10, 11, 50].map(|time| Ok(Duration::from_micros(time))));
        assert_eq!([0, 1, 2].map(|position| bench.count(position)), [34, 34, 4]);
        assert_eq!(bench.runs.borrow()[3..9], [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn a_candidate_that_was_disturbed_twice_can_still_win() {
        let bench =
            Scripted::new(|at, run| Ok(if at == 0 && run < 3 { 900 } else { [10, 14][at] }));
        let outcomes = race(&bench, vec![Ok(()); 2]).unwrap();
        assert_eq!(outcomes, [10, 14].map(|time| Ok(Duration::from_micros(time))));
    }

    #[test]
    fn a_disturbance_that_passes_is_waited_out() {
        let mut bench = Scripted::new(|at, run| {
            Ok([10, 14, 20][at] + if run < 8 { [300, 100, 200][(at + run) % 3] } else { 0 })
        });
        bench.patience = Some(Patience::new(Duration::from_secs(5)));
        let outcomes = race(&bench, vec![Ok(()); 3]).unwrap();
        assert_eq!(outcomes, [10, 14, 20].map(|time| Ok(Duration::from_micros(time))));
    }

    #[test]
    fn a_lasting_disturbance_is_waited_for_once_and_the_least_times_count() {
        let mut bench =
            Scripted::new(|at, run| Ok([10, 14][at] + [0, [300, 100][at], 400][run % 3]));
        bench.patience = Some(Patience::new(Duration::from_millis(20)));
        for _ in 0..2 {
            bench.runs.take();
            let outcomes = race(&bench, vec![Ok(()); 2]).unwrap();
            assert_eq!(outcomes, [10, 14].map(|time| Ok(Duration::from_micros(time))));
        }
        assert_eq!(bench.count(0), 4);
    }

    #[test]
    fn what_does_not_fit_is_skipped_with_its_reason() {
        let bench =
            Scripted::new(|at, _| if at == 1 { Err(too_large("registers")) } else { Ok(7) });
        let outcomes = race(&bench, vec![Err(too_large("shared memory")), Ok(()), Ok(())]).unwrap();
        assert!(outcomes[0].as_ref().unwrap_err().ends_with("shared memory"));
        assert!(outcomes[1].as_ref().unwrap_err().ends_with("registers"));
        assert_eq!(outcomes[2], Ok(Duration::from_micros(7)));
        assert_eq!(bench.count(0), 0);
    }

    #[test]
    fn any_other_error_ends_the_race() {
        let bench =
            Scripted::new(|_, run| if run < 2 { Ok(7) } else { Err(Error::Internal("x".into())) });
        assert!(matches!(race(&bench, vec![Ok(()); 2]), Err(Error::Internal(_))));
        assert_eq!(bench.runs.borrow().len(), 5);
    }

    #[test]
    fn a_slow_round_can_be_interrupted_after_any_trial() {
        thread_local!(static TRIALS: Cell<usize> = const { Cell::new(0) });
        let bench = Scripted::new(|_, _| Ok(TRIALS.replace(TRIALS.get() + 1) as u64 + 50_000));
        let outcome = crate::interruptible(|| TRIALS.get() > 10, || race(&bench, vec![Ok(()); 10]));
        assert!(matches!(outcome, Err(Error::Interrupted)));
        assert_eq!(bench.runs.borrow().len(), 11);
    }

    #[test]
    fn an_interruption_ends_the_race() {
        let bench = Scripted::new(|_, _| Ok(7));
        let outcome = crate::interruptible(|| true, || race(&bench, vec![Ok(()); 2]));
        assert!(matches!(outcome, Err(Error::Interrupted)) && bench.runs.borrow().is_empty());
    }
}
