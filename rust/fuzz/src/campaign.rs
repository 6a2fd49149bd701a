//! Checks many seeds in parallel, then shrinks some failures of each kind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::case::Case;
use crate::check::Checks;
use crate::coverage::Coverage;
use crate::shrink::shrink;
use crate::verdict::{Failure, Stage};
use crate::worker::Worker;

pub struct Campaign<'a> {
    /// The `tilecall-fuzz` binary.
    pub executable: &'a Path,
    pub checks: Checks,
    /// 0 means one per core.
    pub jobs: usize,
    /// How many failures of each kind are shrunk and shown.
    pub examples: usize,
    /// For all the shrinking together.
    pub shrink_time: Duration,
}

#[derive(Default)]
pub struct Report {
    pub cases: u64,
    pub coverage: Coverage,
    /// How many verdicts had each note.
    pub notes: BTreeMap<String, u64>,
    /// The failures of each kind, smallest first.
    pub failures: BTreeMap<(Option<Stage>, String), Vec<Finding>>,
}

pub struct Finding {
    /// The seed or token that first showed it.
    pub origin: String,
    size: usize,
    failure: Failure,
    /// The shrunken case, for those that are shown.
    example: Option<Case>,
}

const POISONED: &str = "another thread panicked";

impl Campaign<'_> {
    /// No seed is started after `time`.
    pub fn run_seeds(&self, seeds: Range<u64>, time: Duration) -> io::Result<Report> {
        let start = Instant::now();
        self.run(seeds.take_while(|_| start.elapsed() < time).map(|seed| seed.to_string()))
    }

    /// Checks the cases that these seeds and tokens stand for.
    pub fn run(&self, words: impl Iterator<Item = String> + Send) -> io::Result<Report> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.jobs)
            .build()
            .map_err(io::Error::other)?;
        let report = Mutex::new(Report::default());
        self.share(&pool, words, |worker, origin| {
            let case: Case = origin.parse().map_err(io::Error::other)?;
            let verdict = worker.check(&case, &self.checks)?;
            let mut report = report.lock().expect(POISONED);
            report.cases += 1;
            report.coverage.add(&case.kernel);
            for note in verdict.notes {
                *report.notes.entry(note).or_default() += 1;
            }
            if let Some(failure) = verdict.failure {
                let kind =
                    report.failures.entry((failure.stage, failure.summary.clone())).or_default();
                if kind.is_empty() {
                    eprintln!("{origin} fails: {}", failure.summary);
                }
                kind.push(Finding { origin, size: case.size(), failure, example: None });
            }
            Ok(())
        })?;

        let mut report = report.into_inner().expect(POISONED);
        let mut chosen = Vec::new();
        for findings in report.failures.values_mut() {
            findings.sort_by(|a, b| (a.size, &a.origin).cmp(&(b.size, &b.origin)));
            chosen.extend(findings.iter_mut().take(self.examples));
        }
        let time =
            self.shrink_time / chosen.len().div_ceil(pool.current_num_threads()).max(1) as u32;
        self.share(&pool, chosen.into_iter(), |worker, finding| {
            self.shrink(worker, finding, time)
        })?;
        Ok(report)
    }

    /// Deals out `items` to threads that each have a worker.
    fn share<T>(
        &self,
        pool: &rayon::ThreadPool,
        items: impl Iterator<Item = T> + Send,
        handle: impl Fn(&mut Worker<'_>, T) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        let items = Mutex::new(items);
        let outcomes = pool.broadcast(|_| {
            let mut worker = Worker::new(self.executable);
            let mut mine = std::iter::from_fn(|| items.lock().expect(POISONED).next());
            mine.try_for_each(|item| handle(&mut worker, item))
        });
        outcomes.into_iter().collect()
    }

    fn shrink(
        &self,
        worker: &mut Worker<'_>,
        finding: &mut Finding,
        time: Duration,
    ) -> io::Result<()> {
        let stages = finding.failure.stage.map_or(self.checks.stages.clone(), |stage| vec![stage]);
        let (checks, mut outcome) = (Checks { stages, ..self.checks.clone() }, Ok(()));
        let case = finding.origin.parse().map_err(io::Error::other)?;
        finding.example = Some(shrink(case, Instant::now() + time, |case| {
            match worker.check(case, &checks).map(|verdict| verdict.failure) {
                Ok(Some(failure)) if failure.summary == finding.failure.summary => {
                    finding.failure = failure;
                    return true;
                }
                Ok(_) => {}
                Err(error) => outcome = Err(error),
            }
            false
        }));
        outcome
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = |(stage, summary): &(Option<Stage>, String)| match stage {
            Some(stage) => format!("{stage:?}: {summary}"),
            None => summary.clone(),
        };
        for (kind, findings) in &self.failures {
            for Finding { origin, failure, example, .. } in findings {
                let Some(case) = example else { continue };
                writeln!(out, "==== {}, from {origin}\n{case}{}", title(kind), failure.detail)?;
                writeln!(out, "token: {}\n", case.token())?;
            }
        }
        if self.cases > 1 {
            writeln!(out, "cases with each operation:\n{}", self.coverage)?;
        }
        self.notes.iter().try_for_each(|(note, count)| writeln!(out, "{count:>7} {note}"))?;
        let failed: usize = self.failures.values().map(Vec::len).sum();
        writeln!(out, "{} cases, {failed} failed", self.cases)?;
        self.failures.iter().try_for_each(|(kind, findings)| {
            let origins: Vec<&str> =
                findings.iter().take(8).map(|finding| &finding.origin[..]).collect();
            writeln!(
                out,
                "{:>7} {}\n        such as {}",
                findings.len(),
                title(kind),
                origins.join(" ")
            )
        })
    }
}
