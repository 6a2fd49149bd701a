//! Each check fires on a broken program, and not on the correct one beside it.

use tilecall_emulator::FaultKind::*;
use tilecall_emulator::Launch;

use crate::harness::{block, each_thread, edit, fault, launch, parse};

/// Two rounds of an exchange through shared memory with the thread `PARTNER` away.
const EXCHANGE: &str = "xor.b32 %r1, %t, PARTNER; mad.lo.u32 %r1, %r1, 4, %s;
    st.shared.u32 [%my_s], %t;
    bar.sync 0;
    ld.shared.u32 %r2, [%r1];
    bar.sync 1;
    add.u32 %r2, %r2, 100;
    st.shared.u32 [%my_s], %r2;
    bar.sync 2;
    ld.shared.u32 %r0, [%r1];";

#[test]
fn a_deleted_barrier() {
    let exchange = edit(EXCHANGE, "PARTNER", "32");
    each_thread(64, &exchange, |t| t + 100);
    for barrier in ["bar.sync 0;", "bar.sync 1;", "bar.sync 2;"] {
        fault(Race, 64, &edit(&exchange, barrier, ""));
        fault(Race, 64, &edit(&exchange, barrier, "bar.warp.sync -1;"));
    }
    assert_eq!(
        fault(Race, 64, &edit(&exchange, "bar.sync 0;", "")).to_string(),
        "the write of shared address 0x480 (byte 128 of the block's) races with another thread's \
         read: no barrier orders them\n  \
         in block (0, 0, 0), thread 32 (warp 1, lane 0), PTX line 19: st.shared.u32 [%my_s], %t;\n  \
         the other read: thread 0 (warp 0, lane 0), PTX line 21: ld.shared.u32 %r2, [%r1];"
    );
}

#[test]
fn lanes_of_one_warp_need_a_warp_barrier() {
    let exchange = edit(EXCHANGE, "PARTNER", "1");
    let halves = "and.b32 %r9, %t, 16; shl.b32 %r9, 0xffff, %r9; bar.warp.sync %r9;";
    for barrier in ["bar.sync 0;", "bar.sync 1;"] {
        each_thread(64, &edit(&exchange, barrier, "bar.warp.sync -1;"), |t| t + 100);
        each_thread(64, &edit(&exchange, barrier, halves), |t| t + 100);
        fault(Race, 64, &edit(&exchange, barrier, ""));
        fault(Race, 64, &edit(&edit(EXCHANGE, "PARTNER", "16"), barrier, halves));
    }
}

#[test]
fn threads_may_store_one_value_but_not_two() {
    each_thread(128, "st.shared.u32 [%s], 7; ld.shared.u32 %r0, [%s];", |_| 7);
    fault(Race, 128, "shr.u32 %r1, %t, 6; st.shared.u32 [%s], %r1;");
    fault(
        Race,
        128,
        "setp.lt.u32 %p0, %t, 64; @%p0 st.shared.u32 [%s], 7; ld.shared.u32 %r0, [%s];",
    );
}

#[test]
fn neighbouring_bytes_do_not_race() {
    let bytes =
        "add.u32 %r1, %s, %t; st.shared.u8 [%r1], %t; bar.sync 0; ld.shared.u32 %r0, [%s+4];";
    each_thread(64, bytes, |_| 0x07060504);
    fault(Race, 64, &edit(bytes, "bar.sync 0;", ""));
}

#[test]
fn races_in_global_memory() {
    let body = "st.global.u32 [%my_out+1024], %t; bar.sync 0; ld.global.u32 %r0, [%out+1028];";
    each_thread(64, body, |_| 1);
    fault(Race, 64, &edit(body, "bar.sync 0;", ""));
    fault(Race, 64, &edit(body, "ld.global", "ld.global.nc"));
    let counter = "red.global.add.u32 [%out+1024], 1; bar.sync 0; ld.global.u32 %r0, [%out+1024];";
    each_thread(64, counter, |_| 64);
    fault(Race, 64, &edit(counter, "bar.sync 0;", "bar.warp.sync -1;"));
}

const COPY: &str = "cp.async.ca.shared.global [%my_s], [%my_in], 4;
    cp.async.commit_group;
    cp.async.ca.shared.global [%my_s+256], [%my_in+256], 4;
    cp.async.commit_group;
    cp.async.wait_group 1;
    bar.sync 0;
    xor.b32 %r1, %my_s, 128;
    ld.shared.u32 %r0, [%r1];";

#[test]
fn a_deleted_wait() {
    each_thread(64, COPY, |t| 1000 + (t ^ 32));
    let early = fault(Unfinished, 64, &edit(COPY, "cp.async.wait_group 1;", ""));
    assert_eq!(early.related[0].1.text, "cp.async.ca.shared.global [%my_s], [%my_in], 4;");
    fault(Unfinished, 64, &edit(COPY, "wait_group 1", "wait_group 2"));
    fault(Unfinished, 64, &edit(COPY, "cp.async.commit_group;", ""));
    fault(Unfinished, 64, &edit(COPY, "[%r1]", "[%r1+256]"));
    fault(Unfinished, 64, &format!("{COPY} st.shared.u32 [%my_s+256], 0;"));
    // A thread's wait says nothing to the lane beside it.
    fault(Race, 64, &edit(&edit(COPY, "bar.sync 0;", ""), "%my_s, 128", "%my_s, 4"));
    let overwrite = "cp.async.ca.shared.global [%my_s], [%my_out], 4; st.global.u32 [%my_out], 1;";
    fault(Unfinished, 64, overwrite);
}

#[test]
fn a_short_copy_fills_with_zeros_and_an_empty_one_reads_nothing() {
    let copy = "cp.async.cg.shared.global [%s], [%in], 16, 5; cp.async.wait_all;
        ld.shared.u32 %r0, [%s+4];";
    each_thread(64, copy, |_| 1001 & 0xff);
    each_thread(64, &edit(copy, "[%in], 16, 5", "[%in+-64], 16, 0"), |_| 0);
    fault(BadOperand, 1, &edit(copy, "16, 5", "16, 17"));
}

#[test]
fn undefined_values_are_reported_where_they_matter() {
    let garbage = "ld.shared.u32 %r1, [%my_s]; add.u32 %r2, %r1, 1;";
    let stored = fault(Uninitialized, 32, &format!("{garbage}\nst.global.u32 [%my_out], %r2;"));
    assert!(stored.related[0].1.text.starts_with("ld.shared"), "{stored}");
    for misuse in [
        "ld.shared.u32 %r3, [%r2];",
        "setp.eq.u32 %p0, %r2, 3; @%p0 bra end; end:",
        "shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1; st.global.u32 [%my_out], %r3;",
        "st.shared.u32 [%my_s], %r2; ld.shared.u32 %r3, [%my_s]; st.global.u32 [%my_out], %r3;",
        "mov.b32 %r3, %r9; st.global.u32 [%my_out], %r3;",
        "setp.lt.u32 %p0, %t, 31; @%p0 mov.b32 %r3, 0; st.global.u32 [%my_out], %r3;",
    ] {
        fault(Uninitialized, 32, &format!("{garbage} {misuse}"));
    }
    for harmless in [
        "setp.lt.u32 %p0, %t, 32; selp.b32 %r0, 5, %r2, %p0;",
        "mov.b16 %h0, 5; mov.b32 %r3, {%h0, %h1}; and.b32 %r0, %r3, 0xffff;",
        "prmt.b32 %r0, %r2, 5, 0x7654;",
        "st.shared.u8 [%my_s], 5; ld.shared.u32 %r3, [%my_s]; bfe.u32 %r0, %r3, 0, 8;",
    ] {
        each_thread(32, &format!("{garbage} {harmless}"), |_| 5);
    }
}

#[test]
fn shared_memory_does_not_outlive_its_block() {
    let body = "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, 0; @%p0 st.shared.u32 [%my_s], 1;
        ld.shared.u32 %r0, [%my_s]; st.global.u32 [%my_out], %r0;";
    let fault = launch(&parse("", body), &[], Launch { grid: [2, 1, 1], ..block(32) }).unwrap_err();
    assert_eq!((fault.kind, fault.block), (Uninitialized, [1, 0, 0]));
}

#[test]
fn bad_addresses() {
    let beyond = fault(OutOfBounds, 1, "ld.global.u32 %r0, [%in+16384];");
    assert!(beyond.message.contains("offset 16384 of region 0"), "{beyond}");
    fault(OutOfBounds, 1, "st.shared.u32 [%s+16384], 0;");
    fault(OutOfBounds, 1, "ld.shared.u32 %r0, [%s+-4];");
    fault(OutOfBounds, 1, ".local .b32 one; ld.local.u32 %r0, [one+4];");
    fault(OutOfBounds, 1, "cvt.u64.u32 %d0, %s; ld.u32 %r0, [%d0];");
    fault(Misaligned, 2, "ld.global.v2.u32 {%r0, %r1}, [%my_in];");
    fault(Misaligned, 1, "cp.async.cg.shared.global [%s+8], [%in], 16;");
    fault(ReadOnly, 1, "st.global.u32 [%in], 0;");
}

#[test]
fn divergence() {
    let below = |count: u32, rest: &str| format!("setp.lt.u32 %p0, %t, {count}; {rest}");
    for count in [16, 32] {
        fault(Divergence, 64, &below(count, "@%p0 bar.sync 0;"));
        fault(Divergence, 64, &below(count, "@%p0 exit; bar.sync 0;"));
        fault(
            Divergence,
            64,
            &below(count, "@%p0 bra other; bar.sync 0; exit; other: bar.sync 0;"),
        );
        each_thread(64, &below(count, "mov.u32 %r0, 0; @%p0 exit; barrier.sync 0;"), |_| 0);
    }
    each_thread(64, &below(32, "mov.u32 %r0, 0; @%p0 exit; bar.sync 1, 32; bar.sync 0;"), |_| 0);
    fault(Divergence, 32, &below(16, "@%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, -1;"));
    fault(Divergence, 32, "shfl.sync.idx.b32 %r0, %t, 0, 31, 0xffff;");
    fault(Divergence, 16, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];");
}

#[test]
fn deadlock() {
    fault(Deadlock, 64, "shr.u32 %r0, %t, 5; bar.sync %r0, 64;");
    let spin = "spin: ld.volatile.global.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;";
    fault(Deadlock, 2, spin);
}

#[test]
fn traps_limits_and_cancellation() {
    fault(Trap, 1, "trap;");
    let endless = parse("", "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; bra again;");
    let kind = |settings| launch(&endless, &[], settings).unwrap_err().kind;
    assert_eq!(kind(Launch { step_limit: 300_000, ..block(32) }), StepLimit);
    assert_eq!(kind(Launch { cancelled: Some(&|| true), ..block(32) }), Cancelled);
}
