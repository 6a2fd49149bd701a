//! Emits a pipelined loop: see [`crate::plan::Pipeline`] for the two roles.
//!
//! Iteration `i` waits for its slot, and refills the slot of iteration `i - 1` once every warp is
//! done with that. With `wgmma` the refill follows the first dot's issue, so that the tensor cores
//! work through it, and a dot whose result is only carried stays in flight into the next iteration:
//!
//! ```text
//! wait for slot i; barrier; issue dot i; wait for dot i - 1; barrier; fill slot i - 1
//! ```

use tilecall_ir::{Block, Inst, Value};

use super::Lowering;
use super::control::Steps;
use super::shared::{Buffer, SharedTile, alignment_for};
use super::sync::Kind;
use crate::layout::{VECTOR_BYTES, each_bit};
use crate::llvm::{IntPredicate, Val};
use crate::plan::{Dot, Pipeline, Side, Unit, producers};

struct Ring<'a> {
    pipeline: &'a Pipeline,
    body: Block,
    buffer: Buffer,
    /// Where each load's part starts within a slot.
    parts: Vec<u32>,
    slot_bytes: u32,
    /// The parameters and yields of the carried values that the producer needs.
    params: Vec<Value>,
    yields: Vec<Value>,
}

/// A `wgmma` that is still running when its iteration ends.
#[derive(Clone, Copy)]
struct Overlapping {
    dot: Inst,
    /// Its result's position among the carried values.
    position: usize,
    /// Whether the next iteration only accumulates onto it, which needs no wait.
    accumulates: bool,
}

impl<'a, 'c> Lowering<'a, 'c> {
    pub(super) fn pipelined(
        &mut self,
        inst: Inst,
        pipeline: &'a Pipeline,
        steps: Steps<'c>,
        state: &[Val<'c>],
    ) -> Vec<Val<'c>> {
        let data = &self.kernel[inst];
        let ring = self.ring(pipeline, data.blocks[0]);
        let inits: Vec<Value> = pipeline.carried.iter().map(|&at| data.args[3 + at]).collect();
        let ahead = self.read_all(&inits, &ring.params);
        let ahead = self.fill_ring(&ring, steps, &ahead);
        let overlapping = self.overlapping_dots(inst, pipeline);
        let slots = [0, (pipeline.stages - 1) * ring.slot_bytes].map(|offset| self.f.u32(offset));
        let all =
            self.repeat(steps, &[&slots, state, &ahead].concat(), |this, index, left, all| {
                let (slot, spent, (state, ahead)) =
                    (all[0], all[1], all[2..].split_at(state.len()));
                this.define_all(&this.kernel[ring.body].params, &[&[index], state].concat());
                this.acquire(&ring, slot);
                let mut next_ahead = Vec::new();
                this.consume(&ring, &overlapping, |this| {
                    let (f, lead) = (&this.f, this.f.like(left, i64::from(pipeline.stages - 1)));
                    let exists = f.compare(IntPredicate::UGT, left, lead);
                    let index = f.add(index, f.mul(steps.step, lead));
                    // The producer must not see this iteration's values, only its own.
                    let consumer = this.scopes.pop();
                    next_ahead = this.produce(&ring, exists, index, spent, ahead);
                    this.scopes.extend(consumer);
                });
                let state = this.read_all(&this.kernel[ring.body].yields, &data.results);
                [&[this.next_slot(&ring, slot), slot], &state[..], &next_ahead].concat()
            });
        let mut state = all[2..][..state.len()].to_vec();
        for dot in &overlapping {
            let sizes =
                data.results.iter().map(|&result| self.plan.layout(self.kernel, result).len());
            let sizes: Vec<usize> = sizes.take(dot.position + 1).collect();
            let end: usize = sizes.iter().sum();
            let regs = &mut state[end - sizes[dot.position]..end];
            regs.copy_from_slice(&self.await_wgmma(0, regs));
        }
        self.release(ring.buffer);
        state
    }

    fn ring(&mut self, pipeline: &'a Pipeline, body: Block) -> Ring<'a> {
        let (mut parts, mut end, mut alignment) = (Vec::new(), 0u32, VECTOR_BYTES);
        for (_, layout) in &pipeline.loads {
            parts.push(end.next_multiple_of(alignment_for(layout.bytes())));
            end = parts[parts.len() - 1] + layout.bytes();
            alignment = alignment.max(alignment_for(layout.bytes()));
        }
        let (slot_bytes, block) = (end.next_multiple_of(alignment), &self.kernel[body]);
        Ring {
            pipeline,
            body,
            buffer: self.allocate(slot_bytes.saturating_mul(pipeline.stages)),
            parts,
            slot_bytes,
            params: pipeline.carried.iter().map(|&at| block.params[1 + at]).collect(),
            yields: pipeline.carried.iter().map(|&at| block.yields[at]).collect(),
        }
    }

    fn next_slot(&self, ring: &Ring, slot: Val<'c>) -> Val<'c> {
        let (f, next) = (&self.f, self.f.add_const(slot, ring.slot_bytes));
        f.select(f.compare(IntPredicate::EQ, next, f.u32(ring.buffer.bytes)), f.u32(0), next)
    }

    fn slot_tiles(&self, ring: &Ring, slot: Val<'c>) -> Vec<(Inst, SharedTile<'c>)> {
        let start = self.f.add(self.shared_base, slot);
        (ring.pipeline.loads.iter().zip(&ring.parts))
            .map(|(&(load, layout), part)| {
                let address = self.f.add_const(start, ring.buffer.start + part);
                (load, SharedTile { address, layout, buffer: None })
            })
            .collect()
    }

    /// Starts the first `stages - 1` iterations' copies, and returns the producer's state after them.
    fn fill_ring(&mut self, ring: &Ring, steps: Steps<'c>, ahead: &[Val<'c>]) -> Vec<Val<'c>> {
        self.before_shared(ring.buffer.range(), Kind::Write);
        let lead = self.f.like(steps.trips, i64::from(ring.pipeline.stages - 1));
        let state = [&[self.f.u32(0)], ahead].concat();
        let state =
            self.repeat(Steps { trips: lead, ..steps }, &state, |this, index, left, state| {
                let exists = this.f.compare(IntPredicate::UGT, steps.trips, this.f.sub(lead, left));
                let ahead = this.produce(ring, exists, index, state[0], &state[1..]);
                [&[this.f.add_const(state[0], ring.slot_bytes)], &ahead[..]].concat()
            });
        state[1..].to_vec()
    }

    /// Copies one iteration's tiles into `slot`, as one group, which is empty past the last trip.
    fn produce(
        &mut self,
        ring: &Ring,
        exists: Val<'c>,
        index: Val<'c>,
        slot: Val<'c>,
        state: &[Val<'c>],
    ) -> Vec<Val<'c>> {
        let next = self.branch(exists, |this, taken| {
            if !taken {
                return state.to_vec();
            }
            this.define_scalar(this.kernel[ring.body].params[0], index);
            this.define_all(&ring.params, state);
            ring.pipeline.producer.iter().for_each(|&inst| this.inst(inst));
            for (load, tile) in this.slot_tiles(ring, slot) {
                this.copy_async(load, &tile);
            }
            this.read_all(&ring.yields, &ring.params)
        });
        self.f.effect("cp.async.commit_group;", &[]);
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

    /// Waits until `slot` is full, and makes its tiles the loads' results.
    fn acquire(&mut self, ring: &Ring, slot: Val<'c>) {
        self.f.effect(&format!("cp.async.wait_group {};", ring.pipeline.stages - 2), &[]);
        if std::env::var_os("TC_NOFENCE").is_none() {
            self.fence_for_wgmma();
        }
        self.barrier();
        for (load, tile) in self.slot_tiles(ring, slot) {
            let result = self.kernel[load].results[0];
            self.scope().shared.insert(result, tile);
        }
    }

    /// Lowers the consumer, calling `refill` once, as soon as the previous slot is free.
    fn consume(
        &mut self,
        ring: &Ring,
        overlapping: &[Overlapping],
        refill: impl FnOnce(&mut Self),
    ) {
        let (insts, params) = (&ring.pipeline.consumer, &self.kernel[ring.body].params);
        let mut refill = Some(refill);
        if !insts.iter().any(|&inst| self.is_wgmma(inst)) {
            refill.take().into_iter().for_each(|refill| refill(self));
        }
        let unfinished = overlapping.iter().filter(|dot| !dot.accumulates);
        let mut unfinished: Vec<Value> = unfinished.map(|dot| params[1 + dot.position]).collect();
        self.sequence(ring.body, insts, |this, inst| {
            if this.cx.held_uses(inst).any(|used| unfinished.contains(&used)) {
                this.finish_dots(&std::mem::take(&mut unfinished));
            }
            if !this.is_wgmma(inst) {
                return this.inst(inst);
            }
            let running = this.issue_wgmma(inst);
            if let Some(refill) = refill.take() {
                if !overlapping.is_empty() {
                    this.await_wgmma(u32::from(overlapping.iter().any(|dot| dot.dot == inst)), &[]);
                    this.barrier();
                }
                refill(this);
            }
            if overlapping.iter().any(|dot| dot.dot == inst) {
                this.define(this.kernel[inst].results[0], running.accumulator);
            } else {
                this.finish_wgmma(inst, running);
                this.finish_dots(&std::mem::take(&mut unfinished));
            }
        });
        self.finish_dots(&unfinished);
    }

    fn finish_dots(&mut self, values: &[Value]) {
        if !values.is_empty() {
            let regs = self.read_all(values, values);
            self.define_all(values, &self.await_wgmma(0, &regs));
        }
    }

    fn is_wgmma(&self, inst: Inst) -> bool {
        self.plan.dots.get(&inst).is_some_and(Dot::is_wgmma)
    }

    /// A dot may outlast its iteration if its result is only carried, in the dot's own layout, and
    /// nothing that it reads is rewritten before the next iteration has waited for it.
    fn overlapping_dots(&self, looped: Inst, pipeline: &Pipeline) -> Vec<Overlapping> {
        let (kernel, cx) = (self.kernel, self.cx);
        let body = &kernel[kernel[looped].blocks[0]];
        let lasts = |dot: Inst, side: Side, operand: Value| {
            let Some(source) = cx.views.rearranged(kernel, operand) else { return false };
            let in_ring =
                pipeline.loads.iter().find(|(load, _)| kernel[*load].results[0] == source.value);
            let layout = in_ring
                .map(|(_, layout)| *layout)
                .or(self.shared(source.value).map(|tile| tile.layout));
            layout
                .is_some_and(|layout| self.plan.dots[&dot].reads(side, &layout.viewed(&source.map)))
        };
        let follows_a_wait = |operand: Value| {
            let inputs = producers(kernel, [operand], |inst| body.insts.contains(&inst));
            body.insts.iter().any(|inst| inputs.contains(inst) && self.is_wgmma(*inst))
        };
        let overlap = |&dot: &Inst| {
            let (args, result) = (&kernel[dot].args, kernel[dot].results[0]);
            let position = body.yields.iter().position(|&value| value == result)?;
            let (param, layout) = (body.params[1 + position], self.plan.working_layout(dot));
            let a_lasts = match self.plan.dots[&dot].unit {
                Unit::Wgmma { a_is_shared: true } => lasts(dot, Side::A, args[0]),
                _ => follows_a_wait(args[0]),
            };
            let is_only_carried = cx.structure.use_count(result) == 1
                && self.plan.layout(kernel, result) == layout
                && !self.plan.staged.contains_key(&param);
            let accumulates = args[2] == param && cx.structure.use_count(param) == 1;
            (is_only_carried
                && (accumulates || std::env::var_os("TC_NOOVERLAP").is_none())
                && a_lasts
                && lasts(dot, Side::B, args[1]))
            .then_some(Overlapping { dot, position, accumulates })
        };
        pipeline.consumer.iter().filter(|&&inst| self.is_wgmma(inst)).filter_map(overlap).collect()
    }
}
