//! The mbarriers of a ring that the copy engine fills.

use tilecall_ir::DType;

use super::threads::Thread;
use crate::gpu::ir::Space;
use crate::layout::LANE_BITS;
use crate::llvm::{Effects, IntPredicate, Val};

const MBARRIER_BYTES: u32 = 8;

/// A slot's two mbarriers lie side by side.
#[derive(Clone, Copy)]
pub enum Signal {
    Full,
    Empty,
}

/// The address in `slot` of what lies at the constant `offset` in the first. The constant comes
/// last, so that all that has one pitch shares a register.
pub fn address<'c>(f: &Thread<'c>, offset: Val<'c>, slot: Val<'c>, pitch: u32) -> Val<'c> {
    f.add(f.add(f.shared_base, f.mul(slot, f.u32(pitch))), offset)
}

pub fn mbarrier<'c>(f: &Thread<'c>, signals: Val<'c>, slot: Val<'c>, signal: Signal) -> Val<'c> {
    address(f, f.add_const(signals, signal as u32 * MBARRIER_BYTES), slot, 2 * MBARRIER_BYTES)
}

pub fn proxy_fence(f: &Thread, space: Space) {
    let name = if space == Space::Shared { "shared::cta" } else { "global" };
    f.effect(&format!("fence.proxy.async.{name};"), &[]);
}

pub fn in_one_lane(f: &Thread, work: impl FnOnce()) {
    let is_elected = f.asm("elect.sync _|$0, -1;", Effects::Ordered, &[f.ty(DType::Bool)], &[]);
    f.only_if(is_elected[0], work);
}

pub fn await_phase<'c>(f: &Thread<'c>, mbarrier: Val<'c>, phase: Val<'c>) {
    await_phase_with(f, "", mbarrier, phase);
}

/// `order` is the instruction's order and scope, unless they are the default.
pub fn await_phase_with<'c>(f: &Thread<'c>, order: &str, mbarrier: Val<'c>, phase: Val<'c>) {
    let text = format!(
        "{{\n\t.reg .pred done;\nwait_${{:uid}}:\n\
        \tmbarrier.try_wait.parity{order}.shared::cta.b64 done, [$0], $1;\n\
        \t@!done bra wait_${{:uid}};\n\t}}"
    );
    f.effect(&text, &[mbarrier, phase]);
}

/// One lane of each warp arrives, if `condition` holds.
pub fn arrive<'c>(f: &Thread<'c>, mbarrier: Val<'c>, condition: Val<'c>) {
    let lane = f.and_const(f.id(), (1 << LANE_BITS) - 1);
    let speaks = f.both(condition, f.compare(IntPredicate::EQ, lane, f.u32(0)));
    f.effect("bar.warp.sync -1;", &[]);
    f.guarded(speaks, "mbarrier.arrive.shared::cta.b64 _, [$0];", &[], &[mbarrier]);
}

/// Initialises the mbarriers for this many arrivals on `full` and on `empty`, or else invalidates
/// them. It then shows that to the copy engine.
pub fn set_signals<'c>(f: &Thread<'c>, signals: Val<'c>, stages: u32, arrivals: Option<[u32; 2]>) {
    in_one_lane(f, || {
        for slot in 0..stages {
            for signal in [Signal::Full, Signal::Empty] {
                let count = arrivals.map(|counts| counts[signal as usize]);
                let text = match count {
                    Some(count) => format!("mbarrier.init.shared::cta.b64 [$0], {count};"),
                    None => "mbarrier.inval.shared::cta.b64 [$0];".into(),
                };
                f.effect(&text, &[mbarrier(f, signals, f.u32(slot), signal)]);
            }
        }
        proxy_fence(f, Space::Shared);
    });
}
