//! A ring of shared slots, and the producer that fills it some iterations ahead.
//!
//! With `cp.async`, every thread copies its share, and the program meets at a barrier. With tensor
//! copies, one warp asks for whole tiles, and each slot has two mbarriers: `full` completes when
//! its bytes have landed, and `empty` when every warp has released it. Warps then drift freely.

use tilecall_ir::{Block, Inst, Value};

use super::Lowering;
use super::control::Steps;
use super::mbarrier::{Barriers, Signal};
use super::shared::{Buffer, SharedTile, alignment_for};
use super::sync::Kind;
use crate::layout::{BANK_ROW_BYTES, LANE_BITS, VECTOR_BYTES, each_bit};
use crate::llvm::{IntPredicate, Val};
use crate::plan::{Channel, Fetch, Pipeline};

#[derive(Clone)]
pub struct Ring<'a> {
    pub pipeline: &'a Pipeline,
    pub body: Block,
    pub buffer: Buffer,
    /// Where each load's part starts within a slot.
    parts: Vec<(Inst, u32)>,
    slot_bytes: u32,
    /// Present for tensor copies.
    barriers: Option<Barriers>,
    /// Whether the buffer may have held something else before.
    is_reused: bool,
}

#[derive(Clone, Copy)]
pub struct Position<'c> {
    pub slot: Val<'c>,
    /// The parity of the number of times that the ring has gone round.
    pub phase: Val<'c>,
}

/// The iteration that a refill is for.
#[derive(Clone, Copy)]
pub struct Upcoming<'c> {
    pub exists: Val<'c>,
    pub index: Val<'c>,
}

impl<'a, 'c> Lowering<'a, 'c> {
    pub(super) fn ring(&mut self, looped: Inst) -> Ring<'a> {
        let pipeline = &self.plan.pipelines[&looped];
        let least = if pipeline.is_bulk() { BANK_ROW_BYTES } else { VECTOR_BYTES };
        let mut fetches: Vec<&Fetch> = pipeline.fetches().collect();
        fetches.sort_by_key(|fetch| std::cmp::Reverse(fetch.layout.bytes()));
        let (mut parts, mut end) = (Vec::new(), 0);
        for fetch in &fetches {
            parts.push((fetch.load, end));
            end += fetch.layout.bytes().max(least);
        }
        let slot_bytes = end.next_multiple_of(alignment_for(fetches[0].layout.bytes().max(least)));
        let used = self.allocator.peak;
        let buffer = self.allocate(slot_bytes.saturating_mul(pipeline.stages));
        let (body, barriers) =
            (self.kernel[looped].blocks[0], self.mbarriers.get(&looped).copied());
        Ring { pipeline, body, buffer, parts, slot_bytes, barriers, is_reused: buffer.start < used }
    }

    /// The first iteration's position, and the one before it.
    pub(super) fn first_positions(&self, ring: &Ring) -> [Position<'c>; 2] {
        [(0, 0), (ring.pipeline.stages - 1, 1)]
            .map(|(slot, phase)| Position { slot: self.f.u32(slot), phase: self.f.u32(phase) })
    }

    pub(super) fn next_position(&self, ring: &Ring, at: Position<'c>) -> Position<'c> {
        let (f, next) = (&self.f, self.f.add_const(at.slot, 1));
        let wraps = f.compare(IntPredicate::EQ, next, f.u32(ring.pipeline.stages));
        let flipped = f.xor(at.phase, f.u32(1));
        Position {
            slot: f.select(wraps, f.u32(0), next),
            phase: f.select(wraps, flipped, at.phase),
        }
    }

    fn slot_tile(&self, ring: &Ring, slot: Val<'c>, fetch: &Fetch) -> SharedTile<'c> {
        let (f, part) = (&self.f, ring.parts.iter().find(|(load, _)| *load == fetch.load));
        let start = f.add(self.shared_base, f.mul(slot, f.u32(ring.slot_bytes)));
        let address = f.add_const(start, ring.buffer.start + part.expect("a part per load").1);
        SharedTile { address, layout: fetch.layout, buffer: None }
    }

    /// Makes the tiles in `slot` the loads' results.
    pub(super) fn show_slot(&mut self, ring: &Ring, slot: Val<'c>) {
        for fetch in ring.pipeline.fetches() {
            let (result, tile) =
                (self.kernel[fetch.load].results[0], self.slot_tile(ring, slot, fetch));
            self.scope().shared.insert(result, tile);
        }
    }

    /// Starts the first `stages - 1` iterations' copies, and returns each producer's state after them.
    /// The ring counts as written, and no warp may use it or its mbarriers before a barrier.
    pub(super) fn open_ring(
        &mut self,
        ring: &Ring,
        steps: Steps<'c>,
        inits: &[Value],
    ) -> Vec<Vec<Val<'c>>> {
        self.before_shared(ring.buffer.range(), Kind::Write);
        match ring.barriers {
            Some(barriers) if barriers.is_repeated => self.initialise_barriers(barriers),
            Some(_) if ring.is_reused => self.fence_for_wgmma(),
            _ => {}
        }
        self.prepare_addresses(ring);
        let lead = self.f.like(steps.trips, i64::from(ring.pipeline.stages - 1));
        let open = |(at, channel): (usize, &Channel)| {
            let inits = channel.producer.pick(inits);
            let state =
                self.read_all(&inits, &channel.producer.pick(&self.kernel[ring.body].params[1..]));
            let state = [&[self.f.u32(0)], &state[..]].concat();
            let state =
                self.repeat(Steps { trips: lead, ..steps }, &state, |this, index, left, state| {
                    let exists =
                        this.f.compare(IntPredicate::UGT, steps.trips, this.f.sub(lead, left));
                    let ahead = this.fill(
                        ring,
                        at,
                        Upcoming { exists, index },
                        (state[0], None),
                        &state[1..],
                    );
                    [&[this.f.add_const(state[0], 1)], &ahead[..]].concat()
                });
            state[1..].to_vec()
        };
        ring.pipeline.channels.iter().enumerate().map(open).collect()
    }

    /// Works out before the loop what `cp.async` needs in every iteration.
    pub(super) fn prepare_addresses(&mut self, ring: &Ring) {
        for fetch in ring.pipeline.fetches().filter(|fetch| fetch.block.is_none()) {
            let (args, access) = (&self.kernel[fetch.load].args, self.cx.accesses[&fetch.load]);
            let layout = self.plan.working_layout(fetch.load);
            self.evaluate_outside(ring.body, args[0], layout.without(access.contiguous));
            self.evaluate_outside(ring.body, args[1], layout.without(access.same_mask));
        }
    }

    pub(super) fn close_ring(&mut self, ring: &Ring) {
        match ring.barriers.filter(|barriers| barriers.is_repeated) {
            Some(barriers) => {
                self.barrier();
                self.invalidate_barriers(barriers);
            }
            None => self.after_shared_reads(ring.buffer.range()),
        }
    }

    /// Waits until a channel's part of a slot is full.
    pub(super) fn acquire(&mut self, ring: &Ring, channel: usize, at: Position<'c>) {
        if let Some(barriers) = ring.barriers {
            return self
                .await_phase(self.mbarrier(barriers, channel, Signal::Full, at.slot), at.phase);
        }
        self.f.effect(&format!("cp.async.wait_group {};", ring.pipeline.stages - 2), &[]);
        self.fence_for_wgmma();
        self.barrier();
    }

    /// Says, if `condition` holds, that this warp has done with a channel's part of a slot.
    pub(super) fn release_slot(
        &self,
        ring: &Ring,
        channel: usize,
        slot: Val<'c>,
        condition: Val<'c>,
    ) {
        let Some(barriers) = ring.barriers else { return };
        let (f, empty) = (&self.f, self.mbarrier(barriers, channel, Signal::Empty, slot));
        let lane = f.and_const(self.thread, (1 << LANE_BITS) - 1);
        let speaks = f.both(condition, f.compare(IntPredicate::EQ, lane, f.u32(0)));
        f.effect("bar.warp.sync -1;", &[]);
        f.guarded(speaks, "mbarrier.arrive.shared::cta.b64 _, [$0];", &[], &[empty]);
    }

    /// Copies one iteration's tiles into a slot, once that has been released in the given phase.
    /// A `cp.async` group is committed even past the last trip, so that groups can be counted.
    pub(super) fn fill(
        &mut self,
        ring: &Ring,
        at: usize,
        upcoming: Upcoming<'c>,
        (slot, phase): (Val<'c>, Option<Val<'c>>),
        state: &[Val<'c>],
    ) -> Vec<Val<'c>> {
        let (channel, is_bulk) = (&ring.pipeline.channels[at], ring.pipeline.is_bulk());
        let takes_part = if is_bulk { self.is_issuer(at) } else { self.f.bool(true) };
        let next = self.branch(self.f.both(upcoming.exists, takes_part), |this, taken| {
            if !taken {
                return state.to_vec();
            }
            this.enter_slice(&channel.producer, ring.body, upcoming.index, state);
            if is_bulk {
                this.fetch_blocks(ring, at, slot, phase);
            } else {
                for fetch in &channel.fetches {
                    this.copy_async(fetch.load, &this.slot_tile(ring, slot, fetch));
                }
            }
            this.slice_yields(&channel.producer, ring.body)
        });
        if !is_bulk {
            self.f.effect("cp.async.commit_group;", &[]);
        }
        next
    }

    fn copy_async(&mut self, load: Inst, to: &SharedTile<'c>) {
        let (access, layout) = (self.cx.accesses[&load], self.plan.working_layout(load));
        self.before_global(self.kernel[load].args[0], Kind::Read);
        let vectors = self.vectors(load, layout, access.vector);
        let (f, bytes) = (&self.f, access.element_bytes << each_bit(access.vector).count());
        let level = if bytes == VECTOR_BYTES { "cg" } else { "ca" };
        let (owns, address_of) = (self.owns(&layout), self.addresses(to, &layout.threads, None));
        for vector in vectors {
            let ((target, at), (source, from)) = (address_of(vector.index), vector.address);
            let copy = format!("cp.async.{level}.shared.global [$0+{at}], [$1+{from}], {bytes}");
            if f.known(vector.mask) == Some(1) {
                f.guarded(owns, &format!("{copy};"), &[], &[target, source]);
            } else {
                // What is not read is filled with zeros.
                let read = f.select(vector.mask, f.u32(bytes), f.u32(0));
                f.guarded(owns, &format!("{copy}, $2;"), &[], &[target, source, read]);
            }
        }
    }

    fn fetch_blocks(&mut self, ring: &Ring, at: usize, slot: Val<'c>, phase: Option<Val<'c>>) {
        let (fetches, barriers) =
            (&ring.pipeline.channels[at].fetches, ring.barriers.expect("mbarriers"));
        let requests: Vec<_> = fetches.iter().map(|fetch| self.locate_block(fetch)).collect();
        if let Some(phase) = phase {
            self.await_phase(self.mbarrier(barriers, at, Signal::Empty, slot), phase);
        }
        let full = self.mbarrier(barriers, at, Signal::Full, slot);
        let bytes: u32 = fetches.iter().map(|fetch| fetch.layout.bytes()).sum();
        self.in_one_lane(|this| {
            let expect = format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {bytes};");
            this.f.effect(&expect, &[full]);
            for (fetch, request) in fetches.iter().zip(&requests) {
                this.copy_block(request, &this.slot_tile(ring, slot, fetch), full);
            }
        });
    }
}
