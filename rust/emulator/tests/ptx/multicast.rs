//! Two blocks that fill each other's rings: remote arrivals, multicast copies, and early exits.

use tilecall_emulator::FaultKind::*;
use tilecall_emulator::Swizzle;

use crate::harness::edit;
use crate::mbarriers::wait;
use crate::tensors::{Kernel, map};

const STARTED: &str = "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;";
const ENDED: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
const FENCE: &str = "fence.proxy.async.shared::cta;";
const RELEASE: &str = "@%p2 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r17+1040];";

/// Sums 12 rows of 128 elements, two at a time, through a ring of two stages of 512 bytes.
///
/// Warp 4 of each block multicasts one row of each pair. The mbarriers `full[2]` lie at 1024, and
/// `empty[2]` at 1040, where lanes 0 and 1 of each other warp arrive for blocks 0 and 1.
const RING: &str = "mov.u32 %r1, %cluster_ctarank; mov.u32 %r10, 0; mov.u32 %r0, 0;
    @%p0 mbarrier.init.shared.b64 [%s+1024], 1; @%p0 mbarrier.init.shared.b64 [%s+1032], 1;
    @%p0 mbarrier.init.shared.b64 [%s+1040], 8; @%p0 mbarrier.init.shared.b64 [%s+1048], 8;
    @%p0 fence.mbarrier_init.release.cluster; bar.sync 0; STARTED
    setp.lt.u32 %p1, %t, 128; @%p1 bra consume;

    setp.ne.u32 %p1, %t, 128; @%p1 bra end;
    produce: STAGE xor.b32 %r12, %r12, 1;
    WAIT_EMPTY
    mbarrier.arrive.expect_tx.shared.b64 _, [%r13+1024], 512;
    mad.lo.u32 %r15, %r10, 2, %r1; mad.lo.u32 %r14, %r1, 256, %r14; mov.b16 %h0, 3;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
        [%r14], [%d10, {0, %r15}], [%r13+1024], %h0;
    add.u32 %r10, %r10, 1; setp.lt.u32 %p1, %r10, 6; @%p1 bra produce;
    bra end;

    consume: STAGE
    WAIT_FULL
    mad.lo.u32 %r14, %t, 2, %r14; ld.shared.u16 %r2, [%r14]; ld.shared.u16 %r3, [%r14+256];
    add.u32 %r0, %r0, %r2; add.u32 %r0, %r0, %r3; bar.warp.sync -1; FENCE
    and.b32 %r16, %t, 31; setp.lt.u32 %p2, %r16, 2; @%p2 mapa.shared::cluster.u32 %r17, %r13, %r16;
    RELEASE
    add.u32 %r10, %r10, 1; setp.lt.u32 %p1, %r10, 6; @%p1 bra consume;
    mad.lo.u32 %r2, %r1, 128, %t; mad.wide.u32 %d0, %r2, 2, %out; st.global.u16 [%d0], %r0;
    end: ENDED";

fn waits() -> [String; 2] {
    [wait("%r13+1040", "%r12"), wait("%r13+1024", "%r12")]
}

fn ring() -> Kernel {
    let [empty, full] = waits();
    let stage = "and.b32 %r11, %r10, 1; bfe.u32 %r12, %r10, 1, 1;
        mad.lo.u32 %r13, %r11, 8, %s; mad.lo.u32 %r14, %r11, 512, %s;";
    let parts = [
        ("STAGE", stage),
        ("WAIT_EMPTY", &empty),
        ("WAIT_FULL", &full),
        ("STARTED", STARTED),
        ("ENDED", ENDED),
        ("FENCE", FENCE),
        ("RELEASE", RELEASE),
    ];
    let rows = map(&[128, 12], &[256], &[128, 1], Swizzle::None);
    Kernel {
        blocks: 2,
        threads: 160,
        body: parts.iter().fold(RING.to_owned(), |body, (from, to)| body.replace(from, to)),
        maps: [rows.clone(), rows],
        input: |index| (index * index % 1009) as u16,
    }
}

#[track_caller]
fn sums(edits: &[(&str, &str)]) {
    let mut kernel = ring();
    kernel.body = edits.iter().fold(kernel.body, |body, (from, to)| edit(&body, from, to));
    kernel.gives(256, |index| (0..12).map(|row| (kernel.input)(128 * row + index % 128)).sum());
}

#[test]
fn both_blocks_get_both_halves() {
    sums(&[]);
    sums(&[(".release.cluster.shared::cluster", ".shared::cluster")]);
    // The producer's own fence serves as well as its consumers'.
    sums(&[
        (FENCE, ""),
        ("mbarrier.arrive.expect_tx", &format!("{FENCE} mbarrier.arrive.expect_tx")),
    ]);
}

#[test]
fn a_slot_is_refilled_only_when_both_blocks_have_released_it() {
    let [empty, full] = waits();
    let unordered = [Race, Unfinished, BarrierMisuse];
    ring().fails(&unordered, &empty, "");
    ring().fails(&[Race, Unfinished, Uninitialized], &full, "");
    ring().fails(&[Race], "bar.warp.sync -1;", "");
    ring().fails(&[MissingFence], FENCE, "");
    ring().fails(&[Deadlock], RELEASE, "");
    // Each warp arrives twice at its own block, so the counts are right and the order is not.
    ring().fails(&unordered, "%r13, %r16;", "%r13, %r1;");
    // The slot is read again after its release.
    ring().fails(&unordered, RELEASE, &format!("{RELEASE} ld.shared.u16 %r2, [%r14];"));
}

#[test]
fn a_multicast_is_checked_in_each_block() {
    ring().fails(&[Deadlock], "%h0, 3;", "%h0, 1;");
    ring().fails(&[OutOfBounds], "%h0, 3;", "%h0, 7;");
    ring().fails(&[Unfinished], "%r1, 256, %r14", "%r1, 0, %r14");
    ring().fails(&[Uninitialized], STARTED, "");
    ring().fails(&[Uninitialized, MissingFence], "@%p0 fence.mbarrier_init.release.cluster;", "");
}

#[test]
fn a_block_outlives_the_arrivals_at_its_mbarriers() {
    ring().fails(&[Race], ENDED, "");
    let invalidate = "@%p0 mbarrier.inval.shared.b64 [%s+1040];";
    sums(&[(ENDED, &format!("{ENDED} {invalidate}"))]);
    ring().fails(&[Race, Uninitialized], ENDED, &format!("bar.sync 0; {invalidate} {ENDED}"));
    // The producer may wait for the last releases instead.
    let tail = format!("{} {} exit;", wait("%s+1040", "0"), wait("%s+1048", "0"));
    sums(&[(ENDED, ""), ("bra produce;", &format!("bra produce; {tail}"))]);
}

#[test]
fn threads_that_have_exited_count_as_arrived() {
    sums(&[("@%p1 bra end;", "@%p1 exit;")]);
    sums(&[("@%p1 bra end;", "@%p1 exit;"), ("bra produce;", "bra produce; exit;")]);
    // But their writes are not released.
    let read = "setp.ne.u32 %p1, %t, 128; @%p1 exit; xor.b32 %r2, %r1, 1;
        mad.wide.u32 %d0, %r2, 256, %out; ld.global.u16 %r0, [%d0];";
    let read = format!("{ENDED} {read}");
    sums(&[(ENDED, &read)]);
    ring().fails(&[Race], &format!("end: {ENDED}"), &format!("exit; end: {read}"));
}
