//! Gives a program more warps than it asked for, if its tiles would not fit in their registers.
//!
//! Eight warps can use a multiprocessor's whole register file. Beyond those, more warps spill no
//! less, but they hide the latency of it, and each has less code.

use rustc_hash::FxHashSet;
use tilecall_ir::{Block, Inst, Kernel, Op, Value, limits};
use tilecall_passes::{known_trips, with_nested};

use super::{Analyses, Dot};
use crate::gpu::{REGISTER_FILE, SPARE_REGISTERS, THREADS_WITH_ALL_REGISTERS};
use crate::layout::{LANE_BITS, ROWS_OF_A_WARP};
use crate::{GpuOptions, Optimisation};

/// A shorter loop does not repay the filling of a ring.
const LEAST_TRIPS: u64 = 8;
/// So many programs hide each other's starts and ends.
const STREAMING_PROGRAMS: u32 = 3;

pub fn warps_that_fit(cx: &Analyses, options: &GpuOptions) -> u32 {
    let (kernel, insts) = (cx.kernel, cx.kernel.walk(Kernel::BODY));
    // Assembly may count threads, and programs that wait for each other must all stay resident.
    let is_fixed =
        options.max_registers.is_some() || insts.iter().any(|&it| names_threads(&kernel[it].op));
    if is_fixed || cx.awaits_others || !cx.allows(Optimisation::Warps) {
        return options.num_warps;
    }
    // Warps that shared a dot's rows would have to exchange whatever is made of them.
    let rows = insts.iter().filter_map(|&inst| Some(Dot::new(cx, inst)?.shape.m)).min();
    let most = rows.map_or(limits::WARPS, |rows| {
        (rows / ROWS_OF_A_WARP).min(THREADS_WITH_ALL_REGISTERS >> LANE_BITS)
    });
    let words = peak_words(cx) / u64::from(options.num_ctas);
    // On eight warps, tiles that only just spill are better left so.
    let fits = |warps: u32| match warps << LANE_BITS {
        threads @ ..THREADS_WITH_ALL_REGISTERS => {
            let registers = REGISTER_FILE / THREADS_WITH_ALL_REGISTERS - SPARE_REGISTERS;
            words <= u64::from(threads * registers)
        }
        _ => words < 2 * u64::from(REGISTER_FILE),
    };
    let mut warps = options.num_warps;
    while warps < most && !fits(warps) {
        warps *= 2;
    }
    warps
}

/// If the kernel has a loop that would gain by more stages, how many programs must stay resident:
/// at most as many as a multiprocessor's registers hold.
pub fn programs_to_keep(cx: &Analyses, options: &GpuOptions) -> Option<u32> {
    let (kernel, insts) = (cx.kernel, cx.kernel.walk(Kernel::BODY));
    let gains = |&inst: &Inst| {
        kernel[inst].op == Op::For { num_stages: None }
            && known_trips(kernel, inst).is_none_or(|trips| trips >= LEAST_TRIPS)
            && with_nested(kernel, inst).any(|inner| kernel[inner].as_dot().is_some())
    };
    // Programs that wait for each other must all stay resident, and this is only an estimate.
    (cx.allows(Optimisation::Stages) && !cx.awaits_others && insts.iter().any(gains)).then(|| {
        let threads = 1 << cx.thread_bits;
        let tiles = Pressure::peak_bytes(cx, &insts) / 4 / u64::from(threads);
        let registers = (tiles + u64::from(SPARE_REGISTERS)).min(options.registers().into());
        let programs = (REGISTER_FILE / threads / registers as u32)
            .min(cx.capabilities.resident_threads / threads);
        // A narrow product only waits for memory, and a third stage doubles its bytes in flight.
        let dots = Vec::from_iter(insts.iter().filter_map(|&inst| Dot::new(cx, inst)));
        let streams = matches!(dots[..], [dot] if dot.shape.m.min(dot.shape.n) <= ROWS_OF_A_WARP);
        if streams && options.num_stages == 2 { programs.min(STREAMING_PROGRAMS) } else { programs }
    })
}

pub fn names_threads(op: &Op) -> bool {
    matches!(op, Op::InlineAsm(asm) if asm.text.contains('%'))
}

/// The most 32-bit words that a program's tiles take at once.
pub fn peak_words(cx: &Analyses) -> u64 {
    Pressure::peak_bytes(cx, &cx.kernel.walk(Kernel::BODY)) / 4
}

/// Finds the most bytes of held tiles that are live after a load, or after an instruction in which
/// threads work together. Between such points `ptxas` takes a few elements at a time.
struct Pressure<'a> {
    cx: &'a Analyses<'a>,
    /// Loaded operands of dots wait in shared memory.
    operands: FxHashSet<Value>,
    peak: u64,
}

impl<'a> Pressure<'a> {
    fn peak_bytes(cx: &'a Analyses, insts: &[Inst]) -> u64 {
        let kernel = cx.kernel;
        let operands = (insts.iter().filter_map(|&inst| kernel[inst].as_dot()))
            .flat_map(|dot| [dot.a, dot.b])
            .filter_map(|operand| Some(cx.views.rearranged(kernel, operand)?.value))
            .filter(|&tile| kernel.producer(tile).is_some_and(|it| it.as_access().is_some()));
        let mut pressure = Self { cx, operands: operands.collect(), peak: 0 };
        pressure.block(Kernel::BODY, FxHashSet::default());
        pressure.peak
    }

    /// `live` has what is needed after the block.
    fn block(&mut self, block: Block, mut live: FxHashSet<Value>) {
        let (cx, kernel) = (self.cx, self.cx.kernel);
        let yields = kernel[block].yields.iter().flat_map(|&it| cx.views.sources(kernel, it));
        live.extend(yields.map(|source| source.value));
        for &inst in kernel[block].insts.iter().rev().filter(|&&inst| !cx.makes_view(inst)) {
            let data = &kernel[inst];
            if !data.op.is_elementwise() {
                self.peak = self.peak.max(live.iter().map(|&tile| self.bytes(tile)).sum());
            }
            live.retain(|tile| !data.results.contains(tile));
            let inner: FxHashSet<Block> =
                with_nested(kernel, inst).flat_map(|it| kernel[it].blocks.clone()).collect();
            let is_outer =
                |&tile: &Value| !inner.contains(&cx.structure.defining_block(kernel, tile));
            let used = Vec::from_iter(cx.held_uses(inst).filter(is_outer));
            for &body in data.blocks.iter().filter(|_| data.op.is_control()) {
                // A loop needs what it reads until its end, but not what it starts from.
                let kept =
                    used.iter().filter(|tile| data.op.is_loop() && !data.args.contains(tile));
                self.block(body, live.iter().chain(kept).copied().collect());
            }
            live.extend(used);
        }
    }

    fn bytes(&self, tile: Value) -> u64 {
        let ty = self.cx.kernel.ty(tile);
        let bytes = ty.size() as u64 * u64::from(ty.element.storage().bytes());
        if self.operands.contains(&tile) { 0 } else { bytes }
    }
}
