//! Deletes synchronisation from generated code, one instruction at a time.

use half::f16;
use tilecall_codegen::{GpuKernel, GpuOptions, Target};
use tilecall_emulator::{Fault, FaultKind};
use tilecall_frontend::Constant;

use crate::{compile, matmul, run};

const SIDE: usize = 128;
const DEPTH: usize = 160;

/// The kernel without each of its lines that hold `instruction`, in turn.
fn without_each(kernel: &GpuKernel, instruction: &str) -> Vec<GpuKernel> {
    let lines: Vec<&str> = kernel.ptx.lines().collect();
    let without = |at: usize| GpuKernel {
        ptx: [&lines[..at], &lines[at + 1..]].concat().join("\n"),
        ..kernel.clone()
    };
    let broken: Vec<GpuKernel> =
        (0..lines.len()).filter(|&at| lines[at].contains(instruction)).map(without).collect();
    assert!(!broken.is_empty(), "the kernel has no {instruction}");
    broken
}

fn assert_each_is_needed(
    kernel: &GpuKernel,
    instruction: &str,
    kinds: &[FaultKind],
    check: impl Fn(&GpuKernel) -> Result<(), Fault>,
) {
    check(kernel).unwrap();
    for (at, broken) in without_each(kernel, instruction).iter().enumerate() {
        let fault = check(broken).expect_err(&format!("{instruction} number {at} was not missed"));
        assert!(kinds.contains(&fault.kind), "without {instruction} number {at}: {fault}");
    }
}

fn check_matmul(kernel: &GpuKernel) -> Result<(), Fault> {
    let small = |period: usize| {
        (0..SIDE * DEPTH).map(|at| f16::from_f32((at % period) as f32 - 2.0)).collect::<Vec<_>>()
    };
    let (a, b) = (small(7), small(5));
    let c = run(kernel, &[&a, &b, &[f16::NAN; SIDE * SIDE]], &[DEPTH as i32])?;
    for (at, got) in c.iter().enumerate() {
        let products = (0..DEPTH)
            .map(|k| a[at / SIDE * DEPTH + k].to_f32() * b[k * SIDE + at % SIDE].to_f32());
        assert_eq!(got.to_f32(), products.sum::<f32>());
    }
    Ok(())
}

#[test]
fn a_pipelined_matmul_needs_every_barrier_and_wait() {
    let late =
        [FaultKind::Race, FaultKind::Unfinished, FaultKind::Uninitialized, FaultKind::MissingFence];
    let cases = [
        (Target::Sm80, &["bar.sync", "cp.async.wait_group"][..]),
        (
            Target::Sm90,
            &["bar.sync", "cp.async.wait_group", "wgmma.wait_group", "wgmma.fence", "fence.proxy"],
        ),
    ];
    for (target, instructions) in cases {
        let kernel =
            matmul(SIDE as i32, 32, &GpuOptions { num_warps: 8, ..GpuOptions::new(target) })
                .unwrap();
        for instruction in instructions {
            assert_each_is_needed(&kernel, instruction, &late, check_matmul);
        }
    }
}

#[test]
fn a_reduction_across_warps_needs_its_barrier() {
    let kernel = compile(
        "centre",
        "*i32,*i32",
        &[("N", Constant::Int(512))],
        &GpuOptions::new(Target::Sm80),
    );
    let x: Vec<i32> = (0..512).map(|at| at * 37 % 501).collect();
    assert_each_is_needed(&kernel.unwrap(), "bar.sync", &[FaultKind::Race], |kernel| {
        let centred = run(kernel, &[&x, &[0; 512]], &[])?;
        assert_eq!(centred, x.iter().map(|x| x - 500).collect::<Vec<_>>());
        Ok(())
    });
}

#[test]
fn a_store_waits_for_other_threads_loads_of_the_same_array() {
    let kernel =
        compile("reverse", "*i32", &[("N", Constant::Int(512))], &GpuOptions::new(Target::Sm80));
    let x: Vec<i32> = (0..512).collect();
    assert_each_is_needed(&kernel.unwrap(), "bar.sync", &[FaultKind::Race], |kernel| {
        assert_eq!(run(kernel, &[&x], &[])?, (0..512).rev().collect::<Vec<_>>());
        Ok(())
    });
}

#[test]
fn an_acquire_orders_later_loads_even_if_its_result_is_unused() {
    let ptx = compile("receive", "*i32,*i32", &[], &GpuOptions::new(Target::Sm90)).unwrap().ptx;
    let mut rest = ptx.as_str();
    for instruction in ["atom.", "fence.acq_rel.gpu", "bar.sync", "ld.global.v4"] {
        rest = rest.split_once(instruction).unwrap_or_else(|| panic!("no {instruction} follows")).1;
    }
}
