//! The mbarriers of a ring that tensor copies fill, and the warps that look after them.

use tilecall_ir::{DType, Inst};

use super::Lowering;
use crate::llvm::{Effects, IntPredicate, Val};

const MBARRIER_BYTES: u32 = 8;
/// Channels are shared out among the last warp group's warps.
const ISSUING_WARPS: u32 = 4;

/// A ring's mbarriers, whose memory is put to no other use.
#[derive(Clone, Copy)]
pub struct Barriers {
    start: u32,
    stages: u32,
    channels: usize,
    /// The loop may run again, so each run initialises them, and invalidates them at its end.
    pub is_repeated: bool,
}

#[derive(Clone, Copy)]
pub enum Signal {
    Full,
    Empty,
}

impl<'c> Lowering<'_, 'c> {
    /// Call this at the kernel's start: later, the fence after initialising would wait for loads.
    pub(super) fn reserve_barriers(&mut self, looped: Inst) {
        let (pipeline, structure) = (&self.plan.pipelines[&looped], &self.cx.structure);
        let (stages, channels) = (pipeline.stages, pipeline.channels.len());
        let start = self.allocate(2 * channels as u32 * stages * MBARRIER_BYTES).start;
        let is_repeated = !structure.loops_around(structure.block_of(looped)).is_empty();
        let barriers = Barriers { start, stages, channels, is_repeated };
        if !is_repeated {
            self.initialise_barriers(barriers);
        }
        self.mbarriers.insert(looped, barriers);
    }

    pub(super) fn in_one_lane(&mut self, mut work: impl FnMut(&mut Self)) {
        let truth = [self.f.ty(DType::Bool)];
        let is_elected = self.f.asm("elect.sync _|$0, -1;", Effects::Ordered, &truth, &[])[0];
        self.only_if(is_elected, &mut work);
    }

    pub(super) fn is_issuer(&self, channel: usize) -> Val<'c> {
        let warp = self.options.num_warps - 1 - channel as u32 % ISSUING_WARPS;
        self.f.compare(IntPredicate::EQ, self.warp, self.f.u32(warp))
    }

    pub(super) fn mbarrier(
        &self,
        barriers: Barriers,
        channel: usize,
        signal: Signal,
        slot: Val<'c>,
    ) -> Val<'c> {
        let (f, first) = (&self.f, (2 * channel as u32 + signal as u32) * barriers.stages);
        let start = f.add(self.shared_base, f.mul(slot, f.u32(MBARRIER_BYTES)));
        f.add_const(start, barriers.start + first * MBARRIER_BYTES)
    }

    pub(super) fn await_phase(&self, mbarrier: Val<'c>, phase: Val<'c>) {
        let text = "{\n\t.reg .pred done;\nwait_${:uid}:\n\
            \tmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n\
            \t@!done bra wait_${:uid};\n\t}";
        self.f.effect(text, &[mbarrier, phase]);
    }

    pub(super) fn initialise_barriers(&mut self, barriers: Barriers) {
        let warps = self.options.num_warps;
        self.for_each_barrier(barriers, |signal| {
            let arrivals = if matches!(signal, Signal::Full) { 1 } else { warps };
            format!("mbarrier.init.shared::cta.b64 [$0], {arrivals};")
        });
    }

    pub(super) fn invalidate_barriers(&mut self, barriers: Barriers) {
        self.for_each_barrier(barriers, |_| "mbarrier.inval.shared::cta.b64 [$0];".into());
    }

    /// Has each channel's issuer run an instruction on its mbarriers, and show that to the copy engine.
    fn for_each_barrier(&mut self, barriers: Barriers, text: impl Fn(Signal) -> String) {
        for channel in 0..barriers.channels {
            let all = |this: &mut Self| {
                for signal in [Signal::Full, Signal::Empty] {
                    for slot in (0..barriers.stages).map(|slot| this.f.u32(slot)) {
                        this.f.effect(
                            &text(signal),
                            &[this.mbarrier(barriers, channel, signal, slot)],
                        );
                    }
                }
                this.fence_for_wgmma();
            };
            self.only_if(self.is_issuer(channel), |this| this.in_one_lane(all));
        }
    }
}
