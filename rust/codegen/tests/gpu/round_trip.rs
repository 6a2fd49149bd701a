//! Whole kernels print as text that reads back the same, whichever operations they have.

use std::collections::BTreeSet;

use tilecall_codegen::{GpuOptions, Target, run_passes, schedule_text, selection_text};
use tilecall_frontend::compile_source;

use crate::aligned_and_disjoint;

const KERNELS: [(&str, &str); 6] = [
    ("persistent", "*fp16,*fp16,*fp32,i32"),
    ("gathered", "*fp16,*fp16,*fp32,*i32,i32"),
    ("eight_bits", "*fp8e4nv,*fp32"),
    ("collectives", "*fp32,*i32"),
    ("shapes", "*fp32,i32"),
    ("effects", "*fp32,*i32,i32"),
];

/// The parser lists them when it meets another.
fn all_operations() -> BTreeSet<String> {
    let options = GpuOptions::new(Target::Sm90);
    let refusal = run_passes("kernel k warps=1 {\nnothing\n}", &[], &options).unwrap_err();
    let (_, list) = refusal.split_once("expected one of").unwrap();
    list.split('`').skip(1).step_by(2).map(String::from).collect()
}

fn operation(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let rest = if line.starts_with('%') { line.split_once(" = ")?.1 } else { line };
    rest.split(' ').next()
}

#[test]
fn every_operation_reads_back() {
    let mut unseen = all_operations();
    assert!(unseen.contains("await_full"));
    let mut see = |text: &str| {
        unseen.retain(|op| !text.lines().any(|line| operation(line) == Some(op)));
    };
    see(include_str!("parse/rarer_operations.case"));
    see(include_str!("barriers/cluster_exchange.case"));
    see(include_str!("inboxes/once.case"));
    see(include_str!("producer/async_copies.case"));
    see(include_str!("pairs/common_tile.case"));
    see(include_str!("schedule/scalars_beside_the_last_dot.case"));
    see(include_str!("turns/exponentials.case"));
    for (name, signature) in KERNELS {
        let kernel = compile_source(include_str!("kernels.py"), name, signature, &[]).unwrap();
        let facts = aligned_and_disjoint(&kernel);
        for options in [Target::Sm80, Target::Sm90, Target::Sm120].map(GpuOptions::new) {
            let selected = selection_text(&kernel, &facts, &options).unwrap();
            let scheduled = schedule_text(&kernel, &facts, &options).unwrap();
            for (text, passes) in [(selected, &[][..]), (scheduled, &["verify"])] {
                assert_eq!(run_passes(&text, passes, &options).unwrap(), text, "in {name}");
                see(&text);
            }
        }
    }
    assert!(unseen.is_empty(), "no kernel of kernels.py has {unseen:?}");
}
