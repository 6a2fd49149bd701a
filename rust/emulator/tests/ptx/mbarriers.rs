//! Mbarriers, named barriers and `setmaxnreg`.

use tilecall_emulator::FaultKind::*;
use tilecall_emulator::{FaultKind, Launch, Module, Schedule};

use crate::harness::{SCHEDULES, block, each_thread, edit, fault, launch, module, parse};

/// A loop until the phase of this parity has completed.
pub fn wait(address: &str, parity: &str) -> String {
    format!(
        "{{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [{address}], \
         {parity}; @!done bra again; }}"
    )
}

/// Makes an mbarrier at `%s+1024`, and sets `%p0` in thread 0 and `%p1` in warp 0.
fn with_mbarrier(count: u32, body: &str) -> String {
    let body = body.replace("WAIT0", &wait("BAR", "0")).replace("WAIT1", &wait("BAR", "1"));
    format!(
        "setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32; mov.u32 %r0, 0;
        @%p0 mbarrier.init.shared.b64 [BAR], {count};
        bar.sync 0;
        {body}"
    )
    .replace("ARRIVE", "mbarrier.arrive.shared.b64 _, [BAR]")
    .replace("BAR", "%s+1024")
}

const EXCHANGE: &str = "st.shared.u32 [%my_s], %t; ARRIVE; WAIT0
    xor.b32 %r1, %my_s, 132; ld.shared.u32 %r0, [%r1];";

#[test]
fn a_phase_orders_what_came_before_its_arrivals() {
    each_thread(64, &with_mbarrier(64, EXCHANGE), |t| t ^ 33);
    fault(Race, 64, &with_mbarrier(64, &edit(EXCHANGE, "WAIT0", "")));
    fault(Deadlock, 64, &with_mbarrier(65, EXCHANGE));
    fault(BarrierMisuse, 64, &with_mbarrier(31, EXCHANGE));
    let by_state = "mbarrier.arrive.release.cta.shared.b64 %d0, [BAR], 2;
        spin: mbarrier.test_wait.shared.b64 %p2, [BAR], %d0; @!%p2 bra spin;";
    each_thread(64, &with_mbarrier(128, &edit(EXCHANGE, "ARRIVE; WAIT0", by_state)), |t| t ^ 33);
}

#[test]
fn one_lane_releases_only_what_it_follows() {
    let elected = edit(EXCHANGE, "ARRIVE;", "bar.warp.sync -1; elect.sync _|%p2, -1; @%p2 ARRIVE;");
    each_thread(64, &with_mbarrier(2, &elected), |t| t ^ 33);
    fault(Race, 64, &with_mbarrier(2, &edit(&elected, "bar.warp.sync -1;", "")));
}

#[test]
fn every_reader_is_remembered() {
    let body = "@%p0 st.shared.u32 [%s], 5; bar.sync 0; ld.shared.u32 %r0, [%s];
        shr.u32 %r1, %t, 5; setp.ne.u32 %p2, %r1, ABSENT; @%p2 ARRIVE;
        @!%p0 bra end; WAIT0 st.shared.u32 [%s], 6; end:";
    each_thread(256, &with_mbarrier(256, &edit(body, "ABSENT", "8")), |_| 5);
    for absent in 1..8 {
        fault(Race, 256, &with_mbarrier(224, &edit(body, "ABSENT", &absent.to_string())));
    }
}

#[test]
fn a_wait_reports_an_incomplete_phase() {
    let test = |parity| format!("mbarrier.test_wait.parity.shared.b64 %p2, [BAR], {parity};");
    for parity in [0, 1] {
        let body = format!("{} selp.u32 %r0, 1, 0, %p2;", test(parity));
        each_thread(64, &with_mbarrier(1, &body), |_| parity);
    }
    fault(BadOperand, 32, &with_mbarrier(1, &test(2)));
    // Lanes of one warp may wait for each other.
    each_thread(32, &with_mbarrier(1, "@%p0 bra other; WAIT0 bra end; other: ARRIVE; end:"), |_| 0);
}

#[test]
fn bytes_hold_a_phase_open() {
    let body = "@%p0 mbarrier.expect_tx.relaxed.cta.shared.b64 [BAR], 48; @%p0 ARRIVE; WAIT0";
    let stuck = fault(Deadlock, 64, &with_mbarrier(1, body));
    assert!(stuck.message.contains("expects 48 bytes more"), "{stuck}");
    fault(BadOperand, 32, &with_mbarrier(1, &edit(body, "48", "1048576")));
    fault(BadOperand, 32, &with_mbarrier(0, ""));
}

#[test]
fn an_mbarrier_has_a_lifetime() {
    let reuse = "ARRIVE; WAIT0 bar.sync 1; @%p0 mbarrier.inval.shared.b64 [BAR];
        @%p0 st.shared.u32 [BAR], 0;";
    each_thread(64, &with_mbarrier(64, reuse), |_| 0);
    let broken = |kind, from, to| fault(kind, 64, &with_mbarrier(64, &edit(reuse, from, to)));
    broken(BarrierMisuse, "@%p0 mbarrier.inval.shared.b64 [BAR];", "");
    broken(Uninitialized, "st.shared.u32 [BAR], 0", "ARRIVE");
    fault(Race, 32, &with_mbarrier(32, &edit(reuse, "WAIT0 bar.sync 1;", "")));
    fault(Race, 32, &edit(&with_mbarrier(32, "ARRIVE;"), "bar.sync 0;", ""));
    fault(BarrierMisuse, 32, "mbarrier.init.shared.b64 [%s], 1;");
    fault(Misaligned, 1, "mbarrier.init.shared.b64 [%s+4], 1;");
}

#[test]
fn a_parity_must_name_one_phase() {
    // Warp 0 completes two phases, and warp 1 watches.
    let body = "@!%p1 bra watch; ARRIVE; WAIT0 bar.sync 1, 64; ARRIVE; bra end;
        watch: WAIT0 bar.arrive 1, 64; WAIT1 end:";
    each_thread(64, &with_mbarrier(32, body), |_| 0);
    // Where the second phase does overtake the wait, that is a deadlock.
    let late = "@%p1 bra lead; WAIT0 exit;
        lead: ARRIVE; WAIT0 WAIT0 WAIT0 WAIT0 WAIT0 ARRIVE;";
    let late = parse("", &with_mbarrier(32, late));
    let mut kinds = Vec::from_iter((0..64).map(|seed| {
        let schedule = Schedule { seed, ..Schedule::default() };
        launch(&late, &[], Launch { schedule, ..block(64) }).unwrap_err().kind
    }));
    kinds.retain(|&kind| kind != Deadlock);
    assert!(!kinds.is_empty() && kinds.iter().all(|&kind| kind == BarrierMisuse), "{kinds:?}");
    let early = "@!%p1 bra watch; ARRIVE; WAIT0 ARRIVE; bra end;
        watch: add.u32 %r0, %r0, 1; setp.lt.u32 %p2, %r0, 10000; @%p2 bra watch; WAIT1 end:";
    let early = fault(BarrierMisuse, 64, &with_mbarrier(32, early));
    assert!(early.message.contains("two earlier"), "{early}");
    fault(BarrierMisuse, 32, &with_mbarrier(32, "ARRIVE; ARRIVE;"));
}

#[test]
fn an_mbarrier_tracks_cp_async() {
    let body = "cp.async.ca.shared.global [%my_s], [%my_in], 4;
        cp.async.mbarrier.arrive.noinc.shared.b64 [BAR]; WAIT0
        xor.b32 %r1, %my_s, 132; ld.shared.u32 %r0, [%r1];";
    let counted = edit(&edit(body, ".noinc", ""), "WAIT0", "ARRIVE; WAIT0");
    for body in [body, &counted] {
        each_thread(64, &with_mbarrier(64, body), |t| 1000 + (t ^ 33));
        fault(Unfinished, 64, &with_mbarrier(64, &edit(body, "WAIT0", "bar.sync 1;")));
        let waited = edit(body, "WAIT0", "cp.async.wait_all; bar.sync 1;");
        each_thread(64, &with_mbarrier(64, &waited), |t| 1000 + (t ^ 33));
    }
    fault(Deadlock, 64, &with_mbarrier(64, &edit(body, ".noinc", "")));
}

#[test]
fn named_barriers_order_only_their_own_warps() {
    // Warp 2 leaves at once. Warp 0 hands two values to warp 1.
    let body = "mov.u32 %r0, 9; setp.ge.u32 %p0, %t, 64; @%p0 bra end;
        setp.lt.u32 %p1, %t, 32; @!%p1 bra take;
        st.shared.u32 [%my_s], 8; bar.arrive 1, 64; bar.sync 2, 64;
        st.shared.u32 [%my_s], 1; bar.arrive 1, 64; bra end;
        take: bar.sync 1, 64; ld.shared.u32 %r1, [%my_s+-128]; bar.arrive 2, 64;
        bar.sync 1, 64; ld.shared.u32 %r2, [%my_s+-128]; add.u32 %r0, %r1, %r2; end:";
    each_thread(96, body, |_| 9);
    fault(Deadlock, 96, &edit(body, "bar.arrive 2, 64;", ""));
    fault(BarrierMisuse, 64, "bar.arrive 1, 64; bar.arrive 1, 64;");
    // Two pairs of warps share a barrier, and could be paired otherwise.
    fault(BarrierMisuse, 128, "bar.sync 1, 64;");
}

/// The kind of fault that three warpgroups meet under every schedule, if any.
fn with_registers(directives: &str, body: &str) -> Option<FaultKind> {
    let ptx = edit(&module("sm_90a", "", body), "output) {", &format!("output) {directives} {{"));
    let module = Module::parse(&ptx).unwrap();
    let kinds = SCHEDULES.map(|schedule| {
        launch(&module, &[], Launch { schedule, ..block(384) }).err().map(|fault| fault.kind)
    });
    assert_eq!(kinds, [kinds[0]; 4]);
    kinds[0]
}

#[test]
fn setmaxnreg_draws_on_a_pool() {
    let body = "setp.ge.u32 %p0, %t, 256; @%p0 bra give;
        setmaxnreg.inc.sync.aligned.u32 232; exit; give: setmaxnreg.dec.sync.aligned.u32 40;";
    // What ptxas gives 384 threads is 168 registers: 2 * 232 + 40 = 3 * 168.
    for (directives, kind) in [
        (".maxnreg 168", None),
        (".reqntid 384 .minnctapersm 1", None),
        (".maxnreg 160", Some(Deadlock)),
        (".reqntid 384 .maxnreg 176", Some(BadOperand)),
        (".reqntid 384", Some(BadOperand)),
    ] {
        assert_eq!(with_registers(directives, body), kind, "{directives}");
    }
    for (from, to, kind) in [
        ("232", "240", Some(Deadlock)),
        ("232", "160", Some(BadOperand)),
        ("256", "224", Some(Divergence)),
        ("40;", "40; setmaxnreg.dec.sync.aligned.u32 24;", Some(Divergence)),
        ("40;", "40; bar.sync 1, 128; setmaxnreg.dec.sync.aligned.u32 24;", None),
    ] {
        assert_eq!(with_registers(".maxnreg 168", &edit(body, from, to)), kind, "{to}");
    }
}
