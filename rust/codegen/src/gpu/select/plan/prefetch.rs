//! Chooses the loads whose tiles a loop asks L2 for an iteration early.
//!
//! A loop that loads a tile and then works on it has nothing in flight meanwhile. A prefetch holds
//! no register, and cannot change a result. A load can have one if
//! - it is in the body proper of an innermost `for`, and is not copied ahead anyway;
//! - it reads runs of adjacent elements that move with the loop; and
//! - its pointers and masks come from scalar arithmetic alone.
//!
//! Where vector loads keep memory busy already, prefetching costs up to 15%. So it is for small
//! grids, and for loads of single elements. Those that feed a dot are mostly in L2 already.

use tilecall_ir::{Inst, Op, Value};
use tilecall_passes::{bits_of, has_inner_loop};

use super::loops::Loop;
use super::{Analyses, Fetched};
use crate::Optimisation;
use crate::layout::{Layout, lowest_bits, order_from};

/// An unrolled body has loads enough in flight already.
const MOST_LOADS: usize = 8;
/// What one instruction is sure to fetch.
const PIECE_BYTES: u32 = 64;
/// Loads of this much in all programs together cover the latency of an H100's memory.
const SATURATING_BYTES: u64 = 4 << 20;

pub struct Prefetch {
    /// Each load, and the first elements of its pieces, shared out among the threads.
    pub loads: Vec<(Inst, Layout)>,
    /// The largest grid that it is done for, unless it is done for all.
    pub most_programs: Option<u64>,
}

impl Prefetch {
    pub fn new(cx: &Analyses, looped: &Loop, fetched: &Fetched) -> Option<Self> {
        let (kernel, inside) = (cx.kernel, &looped.inside);
        let body = kernel.as_for(looped.inst)?.body;
        let is_innermost = !has_inner_loop(kernel, looped.inst);
        // An operand's addresses would cost too many registers beside a ring, and too many
        // instructions where it is gathered.
        let has_ring = fetched.values().any(|fetch| inside.contains(&fetch.load));
        let dots = inside.iter().filter_map(|&inst| kernel[inst].as_dot());
        let operands = dots.flat_map(|dot| [dot.a, dot.b]);
        let operands = Vec::from_iter(operands.filter_map(|it| cx.views.rearranged(kernel, it)));
        let is_candidate = |&inst: &Inst| {
            let data = &kernel[inst];
            matches!(data.op, Op::Load(hints) if !hints.volatile)
                && !fetched.contains_key(&data.result())
                && (operands.iter().all(|operand| operand.value != data.result())
                    || (!has_ring && cx.accesses[&inst].contiguous != 0))
                && cx.structure.defining_block(kernel, data.access().pointer) == body
        };
        let mut loads: Vec<(Inst, Layout)> = (kernel[body].insts.iter().copied())
            .filter(is_candidate)
            .filter_map(|load| Some((load, pieces(cx, load)?)))
            .collect();
        if !is_innermost || loads.len() > MOST_LOADS || !cx.allows(Optimisation::Prefetch) {
            return None;
        }
        loads.retain(|&(load, _)| comes_from_scalars(cx, looped, load));
        let chosen: Vec<Inst> = loads.iter().map(|&(load, _)| load).collect();
        let bytes = |load: &Inst| {
            u64::from(cx.accesses[load].element_bytes) << bits_of(kernel, kernel[*load].result())
        };
        let most_programs = SATURATING_BYTES.checked_div(chosen.iter().map(bytes).sum())?;
        let is_starved = chosen.iter().any(|load| cx.accesses[load].vector == 0)
            && !inside.iter().any(|&inst| matches!(kernel[inst].op, Op::Dot(_)));
        let most_programs = (!is_starved).then_some(most_programs);
        Some(Self { loads, most_programs })
    }
}

/// Whether working out a load's addresses and mask a second time costs next to nothing.
fn comes_from_scalars(cx: &Analyses, looped: &Loop, load: Inst) -> bool {
    let (kernel, access) = (cx.kernel, cx.kernel[load].access());
    let inputs = looped.inputs(cx, [access.pointer, access.mask]);
    let is_scalar = |&value: &Value| bits_of(kernel, value) == 0;
    let is_cheap = |&inst: &Inst| {
        cx.makes_view(inst)
            || (kernel[inst].op.is_elementwise() && kernel[inst].results.iter().all(is_scalar))
    };
    cx.holds_nothing(access.pointer)
        && cx.holds_nothing(access.mask)
        && inputs.insts.iter().all(is_cheap)
        && inputs.carried.iter().all(is_scalar)
}

fn pieces(cx: &Analyses, load: Inst) -> Option<Layout> {
    let (access, bits) = (cx.accesses[&load], bits_of(cx.kernel, cx.kernel[load].result()));
    let within = lowest_bits(access.inner, (PIECE_BYTES / access.element_bytes).ilog2());
    let apart = order_from(access.inner, bits).into_iter().filter(|bit| bit & within == 0);
    let fills_pieces = access.element_bytes << within.count_ones() == PIECE_BYTES;
    (access.spacing == Some(access.element_bytes) && fills_pieces)
        .then(|| Layout::distributed(apart, bits, cx.thread_bits).without(within))
}
