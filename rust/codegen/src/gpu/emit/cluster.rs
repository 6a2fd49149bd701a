//! What the blocks of a cluster do together.

use tilecall_ir::DType;

use super::control::is_among;
use super::ring::{Signal, await_phase_with, in_one_lane, mbarrier};
use super::shared::{self, SharedTile};
use super::threads::Thread;
use super::tile::Tile;
use crate::layout::{LANE_BITS, Layout, subsets};
use crate::llvm::{Effects, Val};

pub fn announce(f: &Thread) {
    f.effect("barrier.cluster.arrive.relaxed.aligned;", &[]);
}

pub fn wait(f: &Thread) {
    f.effect("barrier.cluster.wait.aligned;", &[]);
}

pub fn barrier(f: &Thread) {
    f.effect("barrier.cluster.arrive.aligned;", &[]);
    wait(f);
}

/// The same address in the block of the thread whose id is `id`.
pub fn in_block_of<'c>(f: &Thread<'c>, address: Val<'c>, id: Val<'c>) -> Val<'c> {
    in_block(f, address, f.shift(id, -(f.block_threads().ilog2() as i32)))
}

fn in_block<'c>(f: &Thread<'c>, address: Val<'c>, rank: Val<'c>) -> Val<'c> {
    let (text, word) = ("mapa.shared::cluster.u32 $0, $1, $2;", [f.ty(DType::U32)]);
    f.asm(text, Effects::None, &word, &[address, rank])[0]
}

const ARRIVE: &str = "mbarrier.arrive.shared::cluster.b64 _, [$0];";

/// The rank that differs from this block's in the bits of `flip`.
fn flipped_rank<'c>(f: &Thread<'c>, flip: Val<'c>) -> Val<'c> {
    f.xor(f.special("cluster.ctarank"), flip)
}

pub fn arrive_in_partner<'c>(f: &Thread<'c>, mbarrier: Val<'c>) {
    in_one_lane(f, || f.effect(ARRIVE, &[in_block(f, mbarrier, flipped_rank(f, f.u32(1)))]));
}

/// If `condition` holds, two lanes of each warp arrive, one in each block of a pair.
pub fn arrive_in_pair<'c>(f: &Thread<'c>, mbarrier: Val<'c>, condition: Val<'c>) {
    let speaks = f.both(condition, f.is_first((1 << LANE_BITS) - 2));
    let there = in_block(f, mbarrier, flipped_rank(f, f.and_const(f.id(), 1)));
    f.effect("bar.warp.sync -1;", &[]);
    f.guarded(speaks, ARRIVE, &[], &[there]);
}

fn inbox<'c>(f: &Thread<'c>, signals: Val<'c>) -> Val<'c> {
    mbarrier(f, signals, f.u32(0), Signal::Full)
}

pub fn open_inbox<'c>(f: &Thread<'c>, signals: Val<'c>, bytes: u32) {
    let inbox = [inbox(f, signals)];
    f.only_if(is_among(f, [0, 1]), || {
        in_one_lane(f, || f.effect("mbarrier.init.shared::cta.b64 [$0], 1;", &inbox));
        // `ptxas` makes that an instruction of the whole warp, and so of no lane in particular.
        f.effect("bar.warp.sync -1;", &[]);
        in_one_lane(f, || {
            let expect = format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {bytes};");
            f.effect(&expect, &inbox);
            f.effect("fence.mbarrier_init.release.cluster;", &[]);
        });
    });
}

pub fn receive<'c>(f: &Thread<'c>, signals: Val<'c>) {
    await_phase_with(f, ".acquire.cluster", inbox(f, signals), f.u32(0));
}

/// With `signals`, the bytes are counted on each block's inbox.
pub fn multicast<'c>(
    f: &Thread<'c>,
    to: &SharedTile<'c>,
    tile: &Tile<'c>,
    layout: &Layout,
    peers: u32,
    signals: Option<Val<'c>>,
) {
    let first = f.and_const(f.id(), f.rank_mask & !peers);
    f.only_if(f.is_first(layout.replicas() & (peers | !f.rank_mask)), || {
        for peer in subsets(peers) {
            let there = |address| in_block_of(f, address, f.add_const(first, peer));
            let to = SharedTile { address: there(to.address), ..*to };
            shared::store_in_cluster(f, &to, tile, layout, signals.map(|it| there(inbox(f, it))));
        }
    });
}
