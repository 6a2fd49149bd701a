//! Tensor maps, bulk copies, and a warp-specialised product made of them.

use half::f16;
use tilecall_emulator::FaultKind::{self, *};
use tilecall_emulator::{
    Completion, DataType, Fault, Launch, Module, Region, Schedule, Swizzle, TensorMap,
};

use crate::harness::{block, edit, module};
use crate::mbarriers::wait;

const INPUT: usize = 1 << 16;
const OUTPUT: usize = 1 << 12;

#[repr(C, align(16))]
struct Buffer<const N: usize>([u8; N]);

/// A map of 16-bit elements. Its address is an offset into the input or the output.
pub fn map(dim: &[u64], strides: &[u64], box_dim: &[u32], swizzle: Swizzle) -> TensorMap {
    TensorMap {
        data_type: DataType::U16,
        global_address: 0,
        global_dim: dim.into(),
        global_strides: strides.into(),
        box_dim: box_dim.into(),
        element_strides: vec![1; dim.len()],
        swizzle,
    }
}

/// A kernel that finds a map of the input in `%d10`, and one of the output in `%d11`.
#[derive(Clone)]
pub struct Kernel {
    /// They make one cluster.
    pub blocks: u32,
    pub threads: u32,
    pub body: String,
    pub maps: [TensorMap; 2],
    pub input: fn(usize) -> u16,
}

impl Kernel {
    fn ptx(&self) -> String {
        let body = format!(
            "mov.b64 %d10, from; cvta.param.u64 %d10, %d10; mov.b64 %d11, to;
            cvta.param.u64 %d11, %d11; prefetch.tensormap [%d10]; griddepcontrol.wait;
            setp.eq.u32 %p0, %t, 0; {} griddepcontrol.launch_dependents;",
            self.body
        );
        let params = format!(
            "output, .param .align 64 .b8 from[128], .param .align 64 .b8 to[128]) \
             .maxnreg 168 .reqnctapercluster {} {{",
            self.blocks
        );
        edit(&module("sm_90a", "", &body), "output) {", &params)
    }

    fn outcomes(&self, ptx: &str) -> Vec<Result<Vec<u16>, Fault>> {
        let module = Module::parse(ptx).unwrap_or_else(|error| panic!("{error}"));
        let byte = |at: usize| (self.input)(at / 2).to_le_bytes()[at % 2];
        let input = Box::new(Buffer::<{ 2 * INPUT }>(std::array::from_fn(byte)));
        let outcome = |seed| {
            let mut output = Buffer([0xff; 2 * OUTPUT]);
            let memory = [Region::read_only(&input.0), Region::writable(&mut output.0)];
            let [first, second] = memory.map(|region| region.address().to_le_bytes());
            let [from, to] = [0, 1].map(|index| {
                let global_address = memory[index].address() + self.maps[index].global_address;
                TensorMap { global_address, ..self.maps[index].clone() }.encode().unwrap()
            });
            let completion = if seed % 2 == 0 { Completion::Late } else { Completion::Early };
            module.launch(&Launch {
                params: &[&first, &second, &from, &to],
                memory: &memory,
                shared_bytes: 64 << 10,
                schedule: Schedule { seed, completion },
                grid: [self.blocks, 1, 1],
                ..block(self.threads)
            })?;
            Ok(output.0.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)).collect())
        };
        (0..6).map(outcome).collect()
    }

    /// Checks the first `count` elements of the output under every schedule.
    #[track_caller]
    pub fn gives(&self, count: usize, expected: impl Fn(usize) -> u16) {
        for outcome in self.outcomes(&self.ptx()) {
            let output = outcome.unwrap_or_else(|fault| panic!("{fault}"));
            assert_eq!(output[..count], Vec::from_iter((0..count).map(&expected)));
        }
    }

    /// Checks that every schedule ends in one of these faults.
    #[track_caller]
    pub fn fails(&self, kinds: &[FaultKind], from: &str, to: &str) {
        for outcome in self.outcomes(&edit(&self.ptx(), from, to)) {
            let Err(fault) = outcome else { panic!("no fault with `{to}` for `{from}`") };
            assert!(kinds.contains(&fault.kind), "with `{to}` for `{from}`: {fault}");
        }
    }
}

const LOAD: &str = "shared::cluster.global.tile.mbarrier::complete_tx::bytes";
const PROXY_FENCE: &str = "fence.proxy.async.shared::cta;";

/// Loads a box to byte `start` of shared memory, and copies the box's place to the output.
fn load(from: TensorMap, corner: &[i64], start: usize, bytes: usize) -> Kernel {
    let (rank, corner) = (corner.len(), format!("{corner:?}").replace('[', "{").replace(']', "}"));
    let body = format!(
        "@%p0 mbarrier.init.shared.b64 [%s+8192], 1; @%p0 fence.mbarrier_init.release.cluster;
        bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], {bytes};
        @%p0 cp.async.bulk.tensor.{rank}d.{LOAD} [%s+{start}], [%d10, {corner}], [%s+8192];
        {}
        ld.shared.u32 %r0, [%my_s+{start}]; st.global.u32 [%my_out], %r0;",
        wait("%s+8192", "0")
    );
    let maps = [from, map(&[8], &[], &[8], Swizzle::None)];
    Kernel { blocks: 1, threads: bytes as u32 / 4, body, maps, input: |index| (index + 1) as u16 }
}

#[test]
fn a_box_is_filled_with_zeros_outside_its_tensor() {
    let (sizes, strides, counts) = ([13, 3, 4, 2, 3], [1, 16, 64, 512, 2048], [32, 4, 2, 2, 2]);
    let corner = [-8, -1, 1, 1, 0];
    for rank in 1..=5 {
        let bytes = strides.map(|stride| 2 * stride);
        let mut from = map(&sizes[..rank], &bytes[1..rank], &counts[..rank], Swizzle::None);
        let steps = [1, 1, 2, 1, 1];
        if rank > 2 {
            (from.box_dim[2], from.element_strides[2]) = (3, 2);
        }
        let count = counts[..rank].iter().product::<u32>() as usize;
        load(from, &corner[..rank], 0, 2 * count).gives(count, |mut rest| {
            let mut value = 1;
            for axis in 0..rank {
                let index = corner[axis] + (rest % counts[axis] as usize) as i64 * steps[axis];
                if index < 0 || index >= sizes[axis] as i64 {
                    return 0;
                }
                value += index as u64 * strides[axis];
                rest /= counts[axis] as usize;
            }
            value as u16
        });
    }
}

#[test]
fn a_swizzle_follows_the_shared_address() {
    for (swizzle, span) in
        [(Swizzle::Bytes32, 32), (Swizzle::Bytes64, 64), (Swizzle::Bytes128, 128)]
    {
        for start in [0, 384] {
            let from = map(&[64, 64], &[128], &[span as u32 / 2, 16], swizzle);
            load(from, &[0, 2], start, 16 * span).gives(8 * span, |index| {
                // In line `n` of 128 bytes, piece `p` lies at `p` xor `n` modulo the span's pieces.
                let byte = 2 * index;
                let piece = (byte % span / 16) ^ ((start + byte) / 128 % (span / 16));
                (1 + 64 * (2 + byte / span) + 8 * piece + index % 8) as u16
            });
        }
    }
}

#[test]
fn a_load_is_checked() {
    let kernel = load(map(&[64, 2048], &[128], &[16, 8], Swizzle::None), &[8, 3], 0, 256);
    let wait = wait("%s+8192", "0");
    kernel.fails(&[Unfinished], &wait, "bar.sync 1;");
    kernel.fails(&[Unfinished], &wait, "exit;");
    kernel.fails(&[MissingFence], "@%p0 fence.mbarrier_init.release.cluster;", "");
    kernel.fails(&[Deadlock], "], 256;", "], 272;");
    kernel.fails(&[Deadlock], "], 256;", "], 128;");
    kernel.fails(&[BarrierMisuse], "], 256;", "], 0;");
    kernel.fails(&[Misaligned], "{8, 3}", "{4, 3}");
    kernel.fails(&[Misaligned], "[%s+0]", "[%s+64]");
    kernel.fails(&[Misaligned], ".align 64 .b8 from", ".align 16 .b8 from");
    kernel.fails(&[OutOfBounds], "{8, 3}", "{8, 1020}");
    kernel.fails(&[OutOfBounds], "[%s+0]", "[%s+65408]");
    kernel.fails(
        &[BadOperand],
        &format!("2d.{LOAD} [%s+0], [%d10, {{8, 3}}"),
        &format!("1d.{LOAD} [%s], [%d10, {{8}}"),
    );
    // An ordinary read or write must be fenced from the copy that overwrites it.
    for access in ["ld.shared.u32 %r1, [%my_s];", "st.shared.u32 [%my_s], 0;"] {
        kernel.fails(&[MissingFence], "bar.sync 0;", &format!("{access} bar.sync 0;"));
        let body =
            edit(&kernel.body, "bar.sync 0;", &format!("{access} {PROXY_FENCE} bar.sync 0;"));
        Kernel { body, ..kernel.clone() }.gives(16, |index| 201 + index as u16);
    }
}

#[test]
fn a_store_is_clipped_and_owns_its_source() {
    let body = "st.shared.u32 [%my_s], %t; fence.proxy.async.shared::cta; bar.sync 0;
        @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d11, {8, 1}], [%s];
        @%p0 cp.async.bulk.commit_group; @%p0 cp.async.bulk.wait_group.read 0;
        bar.sync 1; st.shared.u32 [%my_s], 0;";
    let to = map(&[16, 4], &[64], &[16, 8], Swizzle::None);
    let mut kernel =
        Kernel { blocks: 1, threads: 64, body: body.into(), maps: [to.clone(), to], input: |_| 0 };
    let expected = |index: usize| match (index / 32, index % 32) {
        (row @ 1..4, column @ 8..16) => {
            ((1 - column % 2) * (8 * (row - 1) + column / 2 - 4)) as u16
        }
        _ => 0xffff,
    };
    kernel.gives(512, expected);
    kernel.fails(&[MissingFence], PROXY_FENCE, "");
    kernel.fails(&[MissingFence], PROXY_FENCE, "@%p0 fence.proxy.async;");
    kernel.fails(&[MissingFence], PROXY_FENCE, "fence.proxy.async.global;");
    kernel.fails(&[Unfinished], "@%p0 cp.async.bulk.commit_group;", "");
    kernel.fails(&[Unfinished], "read 0", "read 1");
    kernel.fails(&[Unfinished], "@%p0 cp.async.bulk.wait_group.read 0;", "exit;");
    kernel.fails(&[Race, Unfinished], "bar.sync 1;", "");
    kernel.fails(&[Uninitialized], "st.shared.u32 [%my_s], %t;", "");
    kernel.fails(&[BadOperand], "{8, 1}", "{8, -1}");
    kernel.fails(&[ReadOnly], "[%d11, ", "[%d10, ");
    let read_back = "bar.sync 1; ld.global.u32 %r0, [%out+80];";
    kernel.fails(&[Unfinished], "bar.sync 1;", read_back);
    kernel.body = edit(&edit(body, ".read", ""), "bar.sync 1;", read_back);
    kernel.gives(512, expected);
    kernel.maps[1].global_dim[0] = 15;
    kernel.fails(&[Misaligned], "", "");
}

#[test]
fn a_map_obeys_the_driver() {
    let good = map(&[64, 64], &[128], &[32, 256], Swizzle::Bytes64);
    assert!(good.encode().is_ok());
    let edits: [fn(&mut TensorMap); 12] = [
        |it| *it = map(&[1; 6], &[16; 5], &[8; 6], Swizzle::None),
        |it| it.global_strides.clear(),
        |it| it.global_address = 8,
        |it| it.global_dim[1] = 0,
        |it| it.global_dim[1] = (1 << 31) + 1,
        |it| it.global_strides[0] = 136,
        |it| it.global_strides[0] = 1 << 40,
        |it| it.box_dim[1] = 257,
        |it| it.box_dim[0] = 12,
        |it| it.data_type = DataType::F32,
        |it| it.element_strides[1] = 0,
        |it| it.element_strides[1] = 9,
    ];
    for edit in edits {
        let mut bad = good.clone();
        edit(&mut bad);
        assert!(bad.encode().is_err(), "{bad:?}");
    }
}

/// Rows 0 to 127 of a 144 by 384 matrix times its last 16 rows, through a ring of three stages.
///
/// A stage is 18 KiB. The mbarriers `full[3]` and `empty[3]` lie at 61440, and the result at 57344.
/// A consumer keeps one product in flight, and releases the stage of the one before.
const PRODUCT: &str = "@!%p0 bra ready; mov.u32 %r1, %s;
    init: mbarrier.init.shared.b64 [%r1+61440], 1; mbarrier.init.shared.b64 [%r1+61464], 8;
    add.u32 %r1, %r1, 8; sub.u32 %r2, %r1, %s; setp.lt.u32 %p1, %r2, 24; @%p1 bra init;
    fence.proxy.async.shared::cta;
    ready: bar.sync 0;
    mov.u32 %r10, 0; shr.u32 %r20, %t, 7; setp.ne.u32 %p1, %r20, 0; @%p1 bra consumer;

    setmaxnreg.dec.sync.aligned.u32 40; @!%p0 exit;
    produce: STAGE xor.b32 %r12, %r12, 1;
    WAIT_EMPTY
    mbarrier.arrive.expect_tx.shared.b64 _, [%r13+61440], 18432;
    shl.b32 %r15, %r10, 6;
    cp.async.bulk.tensor.2d.LOAD [%r14], [%d10, {%r15, 0}], [%r13+61440];
    cp.async.bulk.tensor.2d.LOAD [%r14+9216], [%d10, {%r15, 72}], [%r13+61440];
    add.u32 %r10, %r10, 1; setp.lt.u32 %p1, %r10, 6; @%p1 bra produce;
    exit;

    consumer: setmaxnreg.inc.sync.aligned.u32 232; sub.u32 %r21, %r20, 1;
    consume: STAGE
    WAIT_FULL
    shr.u32 %r15, %r14, 4; cvt.u64.u32 %d0, %r15; or.b64 %d0, %d0, 0x4000004000010000;
    mad.wide.u32 %d1, %r21, 512, %d0; add.u64 %d2, %d0, 1024; setp.ne.u32 %p2, %r10, 0;
    wgmma.fence.sync.aligned;
    WGMMA %p2, 1, 1, 0, 0; NEXT WGMMA 1, 1, 1, 0, 0; NEXT WGMMA 1, 1, 1, 0, 0; NEXT WGMMA 1, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 1;
    elect.sync _|%p3, -1; and.pred %p3, %p3, %p2;
    @%p3 mbarrier.arrive.shared.b64 _, [%r16+61464];
    mov.u32 %r16, %r13; add.u32 %r10, %r10, 1; setp.lt.u32 %p1, %r10, 6; @%p1 bra consume;
    wgmma.wait_group.sync.aligned 0;

    cvt.rn.f16x2.f32 %r30, %r1, %r0; cvt.rn.f16x2.f32 %r31, %r3, %r2;
    cvt.rn.f16x2.f32 %r32, %r5, %r4; cvt.rn.f16x2.f32 %r33, %r7, %r6;
    sub.u32 %r22, %t, 128; shr.u32 %r23, %r22, 5; mad.lo.u32 %r23, %r23, 512, %s;
    and.b32 %r24, %t, 15; mad.lo.u32 %r23, %r24, 32, %r23; and.b32 %r24, %t, 16; add.u32 %r23, %r23, %r24;
    stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r23+57344], {%r30, %r31, %r32, %r33};
    fence.proxy.async;
    bar.sync %r20, 128;
    and.b32 %r24, %t, 127; setp.ne.u32 %p1, %r24, 0; @%p1 exit;
    shl.b32 %r24, %r21, 6;
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d11, {0, %r24}], [%r23+57344];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group.read 0;";

#[test]
fn a_warp_specialised_product() {
    fn element(index: usize) -> f32 {
        ((index * index / 7 + index / 384) % 5) as f32 - 2.0
    }
    let (empty, full) = (wait("%r13+61464", "%r12"), wait("%r13+61440", "%r12"));
    let body = [
        (
            "STAGE",
            "rem.u32 %r11, %r10, 3; div.u32 %r12, %r10, 3; mad.lo.u32 %r13, %r11, 8, %s; mad.lo.u32 %r14, %r11, 18432, %s;",
        ),
        ("WAIT_EMPTY", &empty),
        ("WAIT_FULL", &full),
        ("LOAD", LOAD),
        ("NEXT", "add.u64 %d1, %d1, 2; add.u64 %d2, %d2, 2;"),
        (
            "WGMMA",
            "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}, %d1, %d2,",
        ),
    ];
    let kernel = Kernel {
        blocks: 1,
        threads: 384,
        body: body.iter().fold(PRODUCT.to_owned(), |body, (from, to)| body.replace(from, to)),
        maps: [
            map(&[384, 144], &[768], &[64, 72], Swizzle::Bytes128),
            map(&[16, 128], &[32], &[16, 64], Swizzle::None),
        ],
        input: |index| f16::from_f32(element(index)).to_bits(),
    };
    kernel.gives(128 * 16, |index| {
        let term = |k| element(index / 16 * 384 + k) * element((128 + index % 16) * 384 + k);
        f16::from_f32((0..384).map(term).fold(0.0, |sum, term| sum + term)).to_bits()
    });
    let unordered = [Race, Unfinished, BarrierMisuse, Deadlock];
    kernel.fails(&unordered, &empty, "");
    kernel.fails(&unordered, &full, "");
    kernel.fails(&unordered, "[%r1+61464], 8", "[%r1+61464], 7");
    kernel.fails(&unordered, "wait_group.sync.aligned 1", "wait_group.sync.aligned 2");
    kernel.fails(&unordered, "[%r16+61464]", "[%r13+61464]");
    kernel.fails(&[BarrierMisuse], "61440], 18432", "61440], 9216");
    kernel.fails(&[Deadlock], "@%p3 mbarrier.arrive.shared.b64 _, [%r16+61464];", "");
    kernel.fails(&[Deadlock], "xor.b32 %r12, %r12, 1;", "");
    kernel.fails(&[Race, Uninitialized], "ready: bar.sync 0;", "ready:");
    kernel.fails(&[Race, Uninitialized], "bar.sync %r20, 128;", "");
    kernel.fails(&[MissingFence], "fence.proxy.async;", "");
    kernel.fails(&[Unfinished], "wgmma.wait_group.sync.aligned 0;", "");
    kernel.fails(&[Unfinished], "cp.async.bulk.wait_group.read 0;", "");
}
