//! Branches, calls, lanes, atomics and system calls, in programs that are correct.

use std::cell::RefCell;

use tilecall_emulator::{FaultKind, Launch};

use crate::harness::{block, counting, each_thread, fault, launch, parse, run};

#[test]
fn lanes_leave_a_loop_apart_and_meet_at_a_shuffle() {
    // The arm after the join makes some lanes reach the shuffle first.
    let body = "mov.u32 %r1, 0; mov.u32 %r2, %t;
        again: setp.eq.u32 %p0, %r2, 0; @%p0 bra done;
        add.u32 %r1, %r1, %r2; sub.u32 %r2, %r2, 1; bra again;
        done: setp.lt.u32 %p0, %t, 7; @%p0 bra cold;
        join: shfl.sync.bfly.b32 %r0, %r1, 31, 31, -1; bra end;
        cold: add.u32 %r1, %r1, 5000; bra join;
        end:";
    each_thread(64, body, |t| (0..=t ^ 31).sum::<u32>() + if t ^ 31 < 7 { 5000 } else { 0 });
}

#[test]
fn indexed_branches() {
    let body = "rem.u32 %r1, %t, 3; table: .branchtargets a, b, c; brx.idx %r1, table;
        c: mov.u32 %r0, 30; bra end; a: mov.u32 %r0, 10; bra end; b: mov.u32 %r0, 20; end:";
    each_thread(32, body, |t| 10 + t % 3 * 10);
}

#[test]
fn shuffles_votes_and_reductions() {
    each_thread(32, "shfl.sync.up.b32 %r0, %t, 3, 0, -1;", |t| if t < 3 { t } else { t - 3 });
    each_thread(32, "shfl.sync.down.b32 %r0, %t, 2, 0x181f, -1;", |t| t + 2 * u32::from(t % 8 < 6));
    each_thread(32, "shfl.sync.idx.b32 %r0, %t, 5, 0x101f, -1;", |t| t / 16 * 16 + 5);
    each_thread(32, "shfl.sync.up.b32 %r1|%p0, %t, 1, 0, -1; selp.u32 %r0, 1, 0, %p0;", |t| {
        t.min(1)
    });
    each_thread(32, "setp.lt.u32 %p0, %t, 4; vote.sync.ballot.b32 %r0, !%p0, -1;", |_| !15);
    let any = "setp.eq.u32 %p0, %t, 40; vote.sync.any.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1;";
    each_thread(64, any, |t| t / 32);
    each_thread(32, "redux.sync.add.u32 %r0, %t, -1;", |_| 496);
    each_thread(32, "sub.s32 %r1, %t, 3; redux.sync.min.s32 %r0, %r1, -1;", |_| -3i32 as u32);
    each_thread(64, "elect.sync _|%p0, -1; selp.u32 %r0, 1, 0, %p0;", |t| (t % 32 == 0).into());
    each_thread(32, "mov.u32 %r0, %lanemask_lt;", |t| (1 << t) - 1);
}

#[test]
fn calls_tables_and_generic_addresses() {
    let declarations = ".const .align 4 .u32 squares[4] = {0, 1, 4, 9};
        .func (.param .b32 result) pick(.param .b64 list, .param .b32 index) {
            .reg .b32 i; .reg .b64 at;
            ld.param.b64 at, [list]; ld.param.b32 i, [index];
            mad.wide.u32 at, i, 4, at; ld.u32 i, [at]; st.param.b32 [result], i; ret;
        }";
    let body = ".local .align 8 .b8 depot[8];
        st.local.v2.u32 [depot], {7, %t}; st.shared.u32 [%my_s], 100;
        cvta.local.u64 %d0, depot; cvta.const.u64 %d1, squares;
        cvt.u64.u32 %d2, %my_s; cvta.shared.u64 %d2, %d2; and.b32 %r9, %t, 3;"
        .to_owned();
    let call = |list: &str, index: &str, result: &str| {
        format!(
            "{{ .param .b64 a; .param .b32 b; .param .b32 c;
            st.param.b64 [a], {list}; st.param.b32 [b], {index};
            call.uni (c), pick, (a, b); ld.param.b32 {result}, [c]; }}"
        )
    };
    let body = body
        + &call("%d0", "1", "%r1")
        + &call("%d1", "%r9", "%r2")
        + &call("%d2", "0", "%r3")
        + "mad.lo.u32 %r0, %r2, %r3, %r1; st.global.u32 [%my_out], %r0;";
    let output = launch(&parse(declarations, &body), &[], block(40)).unwrap();
    assert_eq!(output[..40], Vec::from_iter((0..40).map(|t| t + (t % 4) * (t % 4) * 100)));
}

#[test]
fn every_block_and_thread_of_three_dimensions_runs_once() {
    let body = "mov.u32 %r0, %ctaid.z; mov.u32 %r1, %nctaid.y; mov.u32 %r2, %ctaid.y;
        mad.lo.u32 %r0, %r0, %r1, %r2; mov.u32 %r2, %ctaid.x; mad.lo.u32 %r0, %r0, 2, %r2;
        mov.u32 %r2, %tid.z; mad.lo.u32 %r0, %r0, 3, %r2; mov.u32 %r2, %tid.y;
        mad.lo.u32 %r0, %r0, 4, %r2; mad.lo.u32 %r0, %r0, 5, %t;
        mad.wide.u32 %d0, %r0, 4, %out; red.global.add.u32 [%d0], 1;";
    let settings = Launch { grid: [2, 3, 4], threads: [5, 4, 3], ..block(1) };
    let output = launch(&parse("", body), &[], settings).unwrap();
    assert_eq!(output[..1440], [1; 1440]);
    assert_eq!(output[1440], 0);
}

#[test]
fn narrow_and_vector_accesses() {
    each_thread(1, "ld.global.nc.L1::evict_last.s8 %r0, [%in];", |_| -24i32 as u32);
    each_thread(1, "ld.global.cg.L2::128B.v4.b32 {%r1, %r2, %r0, %r3}, [%in+16];", |_| 1006);
    each_thread(32, "mov.u32 %r0, 5; setp.lt.u32 %p0, %t, 9; @%p0 ld.u32 %r0, [%my_in];", |t| {
        if t < 9 { 1000 + t } else { 5 }
    });
}

#[test]
fn atomics() {
    let body = "atom.global.add.u32 %r0, [%out], %t;
        sub.s32 %r1, %t, 9; red.relaxed.gpu.global.min.s32 [%out+4], %r1;
        atom.acq_rel.gpu.global.add.f32 %r0, [%out+8], 0.5;
        mov.b32 %r1, 0x3c004000; red.global.add.noftz.f16x2 [%out+12], %r1;
        mov.b32 %r1, 1.0; mov.b32 %r2, 0f00000001; red.global.add.v2.f32 [%out+16], {%r1, %r2};
        atom.global.cas.b16 %h0, [%out+26], 0, 7;
        atom.global.inc.u32 %r0, [%out+28], 9;";
    let (half, whole) = (32f32.to_bits(), 64f32.to_bits());
    assert_eq!(
        run(64, &[], body)[..8],
        [2016, -9i32 as u32, half, 0x54005800, whole, 0, 7 << 16, 4]
    );
}

#[test]
fn a_compare_and_swap_loop_may_start_from_a_plain_load() {
    let body = "ld.global.u32 %r1, [%out];
        retry: add.u32 %r2, %r1, %t; atom.global.cas.b32 %r0, [%out], %r1, %r2;
        setp.ne.u32 %p0, %r0, %r1; mov.u32 %r1, %r0; @%p0 bra retry;";
    assert_eq!(run(64, &[], body)[0], 2016);
}

#[test]
fn a_spin_lock_orders_its_holders() {
    let body = "spin: atom.acquire.gpu.global.cas.b32 %r0, [%out], 0, 1;
        setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
        ld.global.u32 %r1, [%out+4]; add.u32 %r1, %r1, 1; st.global.u32 [%out+4], %r1;
        atom.release.gpu.global.exch.b32 %r0, [%out], 0;";
    assert_eq!(run(64, &[], body)[1], 64);
    fault(FaultKind::Race, 64, &body.replace("release", "relaxed"));
}

#[test]
fn named_barriers_hand_data_from_producer_to_consumer() {
    let body = "setp.ge.u32 %p0, %t, 32; @%p0 bra consume;
        st.shared.u32 [%my_s], %t; bar.arrive 3, 64; exit;
        consume: bar.sync 3, 64; ld.shared.u32 %r0, [%my_s+-128]; st.global.u32 [%my_out], %r0;";
    assert_eq!(run(64, &counting(), body)[32..64], Vec::from_iter(0..32));
}

fn string(name: &str, text: &str) -> String {
    let bytes: Vec<_> = text.bytes().map(|byte| byte.to_string()).collect();
    format!(".global .b8 {name}[{}] = {{{}}};", text.len() + 1, bytes.join(", "))
}

#[test]
fn printing() {
    let declarations = string("text", "%03d|%-5s|%.2f|%e|%g|%#llx|100%%\n")
        + &string("word", "ab")
        + ".extern .func (.param .b32 n) vprintf(.param .b64 a, .param .b64 b);";
    let body = ".local .align 8 .b8 list[48];
        sub.s32 %r0, %t, 1; st.local.u32 [list], %r0;
        cvta.global.u64 %d0, word; st.local.u64 [list+8], %d0;
        st.local.f64 [list+16], -1.255; st.local.f64 [list+24], 1234.5;
        st.local.f64 [list+32], 0.00025; st.local.u64 [list+40], 0x100000000;
        cvta.global.u64 %d0, text; cvta.local.u64 %d1, list;
        { .param .b64 a; .param .b64 b; .param .b32 n; st.param.b64 [a], %d0; st.param.b64 [b], %d1;
        call.uni (n), vprintf, (a, b); }";
    let lines = RefCell::new(Vec::new());
    let print = |text: &str| lines.borrow_mut().push(text.to_owned());
    launch(&parse(&declarations, body), &[], Launch { print: Some(&print), ..block(2) }).unwrap();
    let rest = "|ab   |-1.25|1.234500e+03|0.00025|0x100000000|100%\n";
    assert_eq!(lines.into_inner(), [format!("-01{rest}"), format!("000{rest}")]);
}

#[test]
fn a_failed_assertion_gives_its_message() {
    let declarations = string("text", "x > 0")
        + &string("file", "k.py")
        + ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d,
            .param .b64 e) .noreturn;";
    let body = "setp.ne.u32 %p0, %t, 35; @%p0 ret;
        cvta.global.u64 %d0, text; cvta.global.u64 %d1, file;
        { .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 e;
        st.param.b64 [a], %d0; st.param.b64 [b], %d1; st.param.b32 [c], 12; st.param.b64 [d], %d1;
        st.param.b64 [e], 1; call.uni __assertfail, (a, b, c, d, e); }";
    let fault = launch(&parse(&declarations, body), &[], block(64)).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Assertion);
    assert_eq!(fault.message, "k.py:12: k.py: assertion `x > 0` failed");
    assert_eq!(fault.location.unwrap().thread, Some(35));
}
