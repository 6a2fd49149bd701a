//! A short seeded run, the regressions, and the fuzzer's own machinery.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tilecall_fuzz::{
    Campaign, Case, Checks, Coverage, Report, Stage, check_gradients, gradient_source, shrink,
};
use tilecall_ir::{Kernel, Op};

fn campaign(stages: &[Stage]) -> Campaign<'static> {
    Campaign {
        executable: Path::new(env!("CARGO_BIN_EXE_tilecall-fuzz")),
        checks: Checks { stages: stages.to_vec(), ptxas: None },
        jobs: 0,
        examples: 1,
        shrink_time: Duration::from_secs(20),
    }
}

#[track_caller]
fn assert_clean(report: &Report) {
    println!("{report}");
    assert!(report.failures.is_empty(), "some cases failed: see the report");
}

#[test]
fn the_passes_agree_with_the_interpreter() {
    let report = campaign(&[Stage::Passes]).run_seeds(0..2000, Duration::MAX).unwrap();
    assert_clean(&report);
    assert_eq!(report.notes["agrees: simplified"], 2000);
    assert!(report.notes["the launch proves a range"] >= 500);
    assert!(report.notes["agrees: split"] >= 200);
}

#[test]
fn emulated_code_agrees_with_the_interpreter() {
    let report = campaign(&[Stage::Emulator]).run_seeds(0..300, Duration::MAX).unwrap();
    assert_clean(&report);
    for target in ["sm_80", "sm_90"] {
        assert!(
            report.notes[&format!("agrees: emulated {target}")] >= 270,
            "too many were skipped"
        );
    }
    let dots = ["wgmma.mma_async", "mma.sync", "ldmatrix", "stmatrix", "cp.async"];
    for landmark in dots.into_iter().chain(["shfl.sync", ".reqnctapercluster"]) {
        let count = report.notes.get(&format!("PTX has {landmark}"));
        assert!(count >= Some(&10), "few kernels reach {landmark}");
    }
    assert!(report.notes["a program with dots is split"] >= 10);
}

#[test]
fn native_code_agrees_with_the_interpreter() {
    let report =
        campaign(&[Stage::Cpu, Stage::LesserCpus]).run_seeds(0..150, Duration::MAX).unwrap();
    assert_clean(&report);
    assert_eq!(report.notes["agrees: CPU (Baseline)"], 150);
}

#[test]
fn derivatives_agree_with_finite_differences_and_each_other() {
    let mut notes = Vec::new();
    for seed in 0..300 {
        let verdict = check_gradients(seed);
        assert!(verdict.failure.is_none(), "{}{:?}", gradient_source(seed), verdict.failure);
        notes.extend(verdict.notes);
    }
    let count = |note: &str| notes.iter().filter(|it| *it == note).count();
    assert!(count("agrees: forward mode") >= 200 && count("agrees: reverse mode") >= 250);
    for landmark in [
        "tape",
        "checkpoints",
        "may overlap",
        ".partial",
        "members",
        "stash",
        "_strays",
        "atomics take",
    ] {
        assert!(count(&format!("the plan has {landmark}")) >= 3, "few plans have {landmark}");
    }
}

#[test]
fn regressions_stay_fixed() {
    let lines = include_str!("../regressions.txt").lines().filter(|line| !line.starts_with('#'));
    let tokens = lines.filter_map(|line| line.split_whitespace().next()).map(String::from);
    let stages = [Stage::Passes, Stage::Cpu, Stage::LesserCpus, Stage::Emulator];
    assert_clean(&campaign(&stages).run(tokens).unwrap());
}

#[test]
fn every_operation_occurs() {
    let mut coverage = Coverage::default();
    (0..2000).for_each(|seed| coverage.add(&Case::from_seed(seed).kernel));
    assert!(coverage.missing().is_empty(), "{coverage}");
}

#[test]
fn a_token_gives_its_case_back_or_is_refused() {
    for case in (0..200).map(Case::from_seed) {
        let again: Case = case.token().parse().unwrap();
        assert_eq!((again.to_string(), &again.targets), (case.to_string(), &case.targets));
        assert!(again.buffers.iter().zip(&case.buffers).all(|(a, b)| a.bytes == b.bytes));
        let stale = format!("1{}", case.token()).parse::<Case>().unwrap_err();
        assert!(stale.starts_with("the generator has changed"), "{stale}");
    }
    for word in ["", "x", "3-_", "3-.", "3-B", "3-ZZZZZZZZZa", "3-a!"] {
        assert!(word.parse::<Case>().unwrap_err().ends_with("neither a seed nor a token"));
    }
}

#[test]
fn shrinking_keeps_the_fault_and_little_else() {
    let has_gather = |case: &Case| {
        let insts = case.kernel.walk(Kernel::BODY);
        insts.into_iter().any(|inst| matches!(case.kernel[inst].op, Op::Gather { .. }))
    };
    let large = (0..).map(Case::from_seed).filter(|case| case.size() > 200 && has_gather(case));
    for case in large.take(5) {
        let small = shrink(case, Instant::now() + Duration::from_secs(3600), has_gather);
        assert!(has_gather(&small) && small.size() < 40, "{small}");
    }
}

#[test]
fn a_worker_that_dies_is_a_failure_and_the_run_goes_on() {
    let script = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dying-worker");
    // A shell writes it: if this process did, a child forked meanwhile would keep the file busy.
    let write =
        r#"printf '#!/bin/sh\nread request\necho out of luck\nexit 3\n' > "$0"; chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(&script).status().unwrap().success());
    let dying = Campaign { executable: &script, examples: 0, ..campaign(&[Stage::Passes]) };
    let report = dying.run_seeds(0..5, Duration::MAX).unwrap();
    let kinds: Vec<_> =
        report.failures.iter().map(|(kind, all)| (&kind.1[..], all.len())).collect();
    assert_eq!(kinds, [("the process died (exit status: 3): out of luck", 5)]);
}
