//! Tensor cores. Operands are laid out here from the manual's tables, element by element.

use half::f16;
use tilecall_emulator::FaultKind::*;

use crate::harness::{block, each_thread, edit, fault, launch, parse, run};

fn a(row: usize, k: usize) -> f32 {
    ((row * 7 + k * k + row * k) % 11) as f32 - 5.0
}

fn b(k: usize, column: usize) -> f32 {
    ((k * 5 + column * column + 3 * k * column) % 13) as f32 - 6.0
}

fn product(row: usize, column: usize, depth: usize) -> f32 {
    (0..depth).map(|k| a(row, k) * b(k, column)).sum()
}

fn halves(low: f32, high: f32) -> u32 {
    u32::from(f16::from_f32(low).to_bits()) | u32::from(f16::from_f32(high).to_bits()) << 16
}

/// Runs an m16n8 `mma` on the four registers of A and two of B that `operands` gives for a group
/// and a place in it.
fn check_mma(
    suffix: &str,
    depth: usize,
    result: fn(f32) -> u32,
    operands: impl Fn(usize, usize) -> [u32; 6],
) {
    let input: Vec<_> = (0..32).flat_map(|lane| operands(lane / 4, lane % 4)).collect();
    let body = format!(
        "mad.wide.u32 %d0, %t, 24, %in; ld.global.v2.u32 {{%r0, %r1}}, [%d0];
        ld.global.v2.u32 {{%r2, %r3}}, [%d0+8]; ld.global.v2.u32 {{%r4, %r5}}, [%d0+16];
        mov.b32 %r6, {};
        mma.sync.aligned.m16n8k{depth}.row.col.{suffix} {{%r10, %r11, %r12, %r13}},
            {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r6, %r6, %r6, %r6}};
        mad.wide.u32 %d0, %t, 16, %out; st.global.v4.u32 [%d0], {{%r10, %r11, %r12, %r13}};",
        result(100.0)
    );
    let expected = (0..32).flat_map(|lane| {
        let at =
            |(down, right): (usize, usize)| product(lane / 4 + down, lane % 4 * 2 + right, depth);
        [(0, 0), (0, 1), (8, 0), (8, 1)].map(|offset| result(100.0 + at(offset)))
    });
    assert_eq!(run(32, &input, &body)[..128], Vec::from_iter(expected), "{suffix}");
}

#[test]
fn mma() {
    check_mma("f32.f16.f16.f32", 16, f32::to_bits, |g, t| {
        let (a, b) = (|m, k| halves(a(m, k), a(m, k + 1)), |k| halves(b(k, g), b(k + 1, g)));
        let k = 2 * t;
        [a(g, k), a(g + 8, k), a(g, k + 8), a(g + 8, k + 8), b(k), b(k + 8)]
    });
    // The low 13 bits of a tf32 are ignored.
    check_mma("f32.tf32.tf32.f32", 8, f32::to_bits, |g, t| {
        [a(g, t), a(g + 8, t), a(g, t + 4), a(g + 8, t + 4), b(t, g), b(t + 4, g)]
            .map(|value| value.to_bits() | 0x1fff)
    });
    check_mma(
        "s32.s8.s8.s32",
        32,
        |value| value as i32 as u32,
        |g, t| {
            let bytes =
                |values: [f32; 4]| u32::from_le_bytes(values.map(|value| value as i8 as u8));
            let a = |m, k: usize| bytes([0, 1, 2, 3].map(|i| a(m, k + i)));
            let b = |k: usize| bytes([0, 1, 2, 3].map(|i| b(k + i, g)));
            let k = 4 * t;
            [a(g, k), a(g + 8, k), a(g, k + 16), a(g + 8, k + 16), b(k), b(k + 16)]
        },
    );
}

#[test]
fn ldmatrix_and_stmatrix() {
    // Element `i` of shared memory is `i`, and lane `l` points at row `l`.
    let rows = "mad.lo.u32 %r1, %t, 0x20002, 0x10000; st.shared.u32 [%my_s], %r1;
        add.u32 %r1, %r1, 0x400040; st.shared.u32 [%my_s+128], %r1;
        bar.warp.sync -1; mad.lo.u32 %r2, %t, 16, %s;
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r3, %r0}, [%r2];";
    each_thread(32, rows, |t| (64 + 2 * t) | (65 + 2 * t) << 16);
    let transposed = |t: u32| (64 + t % 4 * 16 + t / 4) * 0x10001 + (8 << 16);
    each_thread(32, &edit(rows, ".x2", ".x2.trans"), transposed);
    let store = "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r2+512], {%r0};
        bar.warp.sync -1; ld.shared.u32 %r0, [%my_s+512];";
    each_thread(32, &format!("{rows} {store}"), transposed);
    fault(Race, 32, &edit(rows, "bar.warp.sync -1;", ""));
}

/// Copies 16 KiB to shared memory, and multiplies 64 by 16 (at byte 0) by 16 by 16 (at 8192) twice.
const WGMMA: &str = "mad.lo.u32 %r20, %t, 128, %s; mad.wide.u32 %d0, %t, 128, %in; mov.u32 %r21, 0;
    copy: cp.async.cg.shared.global [%r20], [%d0], 16;
    add.u32 %r20, %r20, 16; add.u64 %d0, %d0, 16; add.u32 %r21, %r21, 1;
    setp.lt.u32 %p0, %r21, 8; @%p0 bra copy;
    cp.async.wait_all;
    fence.proxy.async;
    bar.sync 0;
    shr.u32 %r20, %s, 4; cvt.u64.u32 %d1, %r20; or.b64 %d1, %d1, FIELDS; add.u64 %d2, %d1, 512;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7},
        %d1, %d2, 0, 1, 1, MAJOR, MAJOR;
    mov.b32 %r8, %r7;
    wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r8},
        %d1, %d2, 1, 1, 1, MAJOR, MAJOR;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    bar.sync 1;
    st.shared.u32 [%my_s], 0;
    mad.wide.u32 %d0, %t, 32, %out;
    st.global.v4.u32 [%d0], {%r0, %r1, %r2, %r3}; st.global.v4.u32 [%d0+16], {%r4, %r5, %r6, %r8};";

fn wgmma(mode: u64, leading: usize, stride: usize, transposed: bool) -> String {
    let fields = mode << 62 | (stride as u64 / 16) << 32 | (leading as u64 / 16) << 16;
    WGMMA
        .replace("FIELDS", &format!("{fields:#x}"))
        .replace("MAJOR", if transposed { "1" } else { "0" })
}

#[test]
fn wgmma_reads_every_canonical_layout() {
    for (mode, width) in [(0, 16), (3, 32), (2, 64), (1, 128)] {
        for transposed in [false, true] {
            // The manual's canonical layouts, in bytes, for an element at `outer` along M or N.
            let (leading, stride) = match (transposed, width) {
                (_, 16) => (128, 256),
                (false, _) => (16, 8 * width),
                (true, _) => (16 * width, 8 * width),
            };
            let plain = |outer: usize, k: usize| match (transposed, width) {
                (false, 16) => outer % 8 * 16 + outer / 8 * stride + k % 8 * 2 + k / 8 * leading,
                (false, _) => outer % 8 * width + outer / 8 * stride + k * 2,
                (true, 16) => outer % 8 * 2 + outer / 8 * stride + k % 8 * 16 + k / 8 * leading,
                (true, _) => {
                    outer * 2 % width + outer * 2 / width * leading + k % 8 * width + k / 8 * stride
                }
            };
            let mut elements = [f32::NAN; 8192];
            for (outer, k) in (0..1024).map(|index| (index / 16, index % 16)) {
                let at = plain(outer, k) ^ (plain(outer, k) / 128 % (width / 16) * 16);
                (elements[at / 2], elements[4096 + at / 2]) = (a(outer, k), b(k, outer));
            }
            let input: Vec<_> = elements.chunks(2).map(|pair| halves(pair[0], pair[1])).collect();
            let output = run(128, &input, &wgmma(mode, leading, stride, transposed));
            for (t, i) in (0..1024).map(|index| (index / 8, index % 8)) {
                let row = t / 32 * 16 + t % 32 / 4 + i % 4 / 2 * 8;
                let expected = 2.0 * product(row, i / 4 * 8 + t % 4 * 2 + i % 2, 16);
                assert_eq!(f32::from_bits(output[8 * t + i]), expected, "{width} {transposed}");
            }
        }
    }
}

#[test]
fn wgmma_needs_its_fences_waits_and_barriers() {
    let correct = wgmma(1, 16, 1024, false);
    let broken = |kind, from, to| fault(kind, 128, &edit(&correct, from, to));
    let (fence, wait) = ("wgmma.fence.sync.aligned;", "wgmma.wait_group.sync.aligned 0;");
    broken(MissingFence, "fence.proxy.async;", "");
    broken(
        MissingFence,
        "cp.async.wait_all;\n    fence.proxy.async;",
        "fence.proxy.async; cp.async.wait_all;",
    );
    broken(MissingFence, fence, "");
    broken(MissingFence, fence, "wgmma.fence.sync.aligned; add.u32 %r3, %t, 1;");
    broken(Unfinished, "cp.async.wait_all;", "");
    broken(Unfinished, "wgmma.commit_group.sync.aligned;", "");
    broken(Unfinished, "mov.b32 %r8, %r7;", "mov.b32 %r8, %r7; add.f32 %r9, %r8, %r8;");
    broken(Unfinished, "mov.b32 %r8, %r7;", "add.u32 %r0, %t, 1;");
    broken(
        Divergence,
        "add.u64 %d2, %d1, 512;",
        "shr.u32 %r9, %t, 5; mad.wide.u32 %d2, %r9, 64, %d1;",
    );
    broken(OutOfBounds, "%d1, 512;", "%d1, 1024;");
    let overwritten = broken(Unfinished, wait, "");
    assert!(overwritten.related[0].1.text.starts_with("wgmma.mma_async"), "{overwritten}");
    // Without the barrier, a warp may overwrite what another has read, or is yet to.
    let racing = parse("", &edit(&correct, "bar.sync 1;", ""));
    let outcome = launch(&racing, &[0x3c00; 4096], block(128));
    assert_eq!(outcome.unwrap_err().kind, Race);

    // The proxy fence may as well follow the barrier.
    let later = edit(
        &edit(&correct, "fence.proxy.async;", ""),
        fence,
        "fence.proxy.async; wgmma.fence.sync.aligned;",
    );
    assert_eq!(run(128, &[0x3c00_3c00; 4096], &later)[..1024], [32f32.to_bits(); 1024]);
}

#[test]
fn wgmma_takes_a_from_registers_and_owns_them() {
    let body = wgmma(1, 16, 1024, false)
        .replace("%d1, %d2, 0, 1, 1, 0, 0", "{%r30, %r30, %r30, %r30}, %d2, 0, -1, 1, 0")
        .replace("wgmma.fence", "mov.b32 %r30, 0x42004200; wgmma.fence");
    assert_eq!(run(128, &[0x3c00_3c00; 4096], &body)[..1024], [(-32f32).to_bits(); 1024]);
    fault(Unfinished, 128, &edit(&body, "wgmma.commit", "add.u32 %r30, %t, 1; wgmma.commit"));
}

#[test]
fn fp8_wgmma_takes_a_from_registers() {
    // 0, 1, 2, 3 and 4 in e4m3.
    let fp8 = |value: usize| [0u8, 0x38, 0x40, 0x44, 0x48][value];
    let (a, b) =
        (|row: usize, k: usize| (row + k * k / 3) % 5, |k: usize, n: usize| (k / 2 + n * k) % 5);
    let mut bytes = [0; 16 << 10];
    for (t, i) in (0..2048).map(|index| (index / 16, index % 16)) {
        // The manual's fragment of A for m64nNk32.
        let row = t / 32 * 16 + t % 32 / 4 + i / 4 % 2 * 8;
        bytes[16 * t + i] = fp8(a(row, t % 4 * 4 + i % 4 + i / 8 * 16));
    }
    for (n, k) in (0..512).map(|index| (index / 32, index % 32)) {
        bytes[8192 + n % 8 * 16 + n / 8 * 256 + k % 16 + k / 16 * 128] = fp8(b(k, n));
    }
    let load = "mad.wide.u32 %d0, %t, 16, %in; ld.global.v4.u32 {%r30, %r31, %r32, %r33}, [%d0];";
    let body = wgmma(0, 128, 256, false)
        .replace("k16.f32.f16.f16", "k32.f32.e4m3.e4m3")
        .replace("%d1, %d2, ", "{%r30, %r31, %r32, %r33}, %d2, ")
        .replace("1, 1, 0, 0;", "1, 1;")
        .replace("wgmma.fence", &format!("{load} wgmma.fence"));
    let input: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    for (index, &bits) in run(128, &input, &body)[..1024].iter().enumerate() {
        let (t, i) = (index / 8, index % 8);
        let (row, n) = (t / 32 * 16 + t % 32 / 4 + i % 4 / 2 * 8, i / 4 * 8 + t % 4 * 2 + i % 2);
        let expected: usize = (0..32).map(|k| 2 * a(row, k) * b(k, n)).sum();
        assert_eq!(f32::from_bits(bits), expected as f32);
    }
}
