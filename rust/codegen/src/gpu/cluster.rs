//! Spreads a program whose tiles are too large for one multiprocessor over a cluster of blocks.
//!
//! A cluster is just more warps: a block's rank is the top of each thread's id, and layouts deal
//! elements to those bits as to any others. So each block holds a slice of every large tile, all
//! hold the scalars, and whatever one thread does for its program is still done once.
//!
//! ```text
//! index bit   16 15 14 13 | 12 11 10 | 9  8  7 | 6 5 4 3 2 | 1  0
//! held by     registers   | rank     | warp    | lane      | registers
//! ```
//!
//! Only shared memory differs, since each block has its own. What stays in its block goes through a
//! buffer that is the smaller for it. Anything else is *multicast* to every block's copy of the
//! buffer, and the barrier after that is the cluster's, unless it gets an inbox.
//!
//! Slicing the tile IR, as [`super::parts`] does for programs with dots, cannot reduce along the
//! sliced axis, and contiguous slices would leave whole blocks idle under a mask.

use tilecall_ir::{Inst, Kernel, Op, limits};

use super::ir::ScheduledKernel;
use super::passes::dead;
use super::remarks::{Cause, Missed, Remark};
use super::select::plan::{Analyses, Plan, names_threads, peak_words, warps_that_fit};
use super::select::select;
use super::sites::Numbering;
use super::{Budget, REGISTER_FILE, THREADS_WITH_ALL_REGISTERS};
use crate::layout::LANE_BITS;
use crate::{GpuOptions, Optimisation, size};

/// The most blocks that every GPU with clusters lets one have.
pub const MOST_BLOCKS: u32 = 8;
/// With so many words of tiles in each thread, a multiprocessor holds two or three blocks, and the
/// loads of one overlap the arithmetic and the stores of another.
const WORDS_OF_A_THREAD: u64 = 64;
/// A block may be sent this much by the others, unless the author asked for the cluster.
const MOST_RECEIVED_BYTES: u32 = 32 << 10;

/// The options for a cluster, if the program should have one. `cx` is for a single block. An error
/// says why the program cannot.
pub fn wanted(
    cx: &Analyses,
    asked: &GpuOptions,
    numbering: Numbering,
) -> Result<Option<GpuOptions>, Option<Remark>> {
    let (kernel, insts) = (cx.kernel, cx.kernel.walk(Kernel::BODY));
    if !cx.capabilities.clusters || insts.iter().any(|&inst| kernel[inst].as_dot().is_some()) {
        return Ok(None);
    }
    let size = |&inst: &Inst| kernel[inst].as_access().map(|it| kernel.ty(it.pointer).size());
    let largest = insts.iter().rev().copied().max_by_key(size);
    // However narrow its elements are, each has code of its own.
    let elements = largest.as_ref().and_then(size).unwrap_or(0) as u64;
    let words = peak_words(cx).max(elements);
    let options = match asked.num_ctas {
        2.. => GpuOptions { num_warps: warps_that_fit(cx, asked), ..asked.clone() },
        _ if words >= REGISTER_FILE.into() && asked.max_registers.is_none() => {
            let threads = 1 << (words / WORDS_OF_A_THREAD).min(u32::MAX.into()).ilog2();
            let num_ctas = (threads / THREADS_WITH_ALL_REGISTERS).min(MOST_BLOCKS);
            let num_warps = ((threads / num_ctas) >> LANE_BITS).min(limits::WARPS);
            GpuOptions { num_ctas, num_warps, ..asked.clone() }
        }
        _ => return Ok(None),
    };
    let obstacle = |&inst: &Inst| {
        let cause = match kernel[inst].op {
            Op::Scatter { .. } | Op::Histogram => Cause::SharedUpdate,
            _ if names_threads(&kernel[inst].op) => Cause::NamesThreads,
            _ if cx.observes_others(inst) => Cause::AwaitsOthers,
            _ => return None,
        };
        Some((Some(inst), cause))
    };
    let (inst, cause) = match insts.iter().find_map(obstacle) {
        _ if !cx.allows(Optimisation::Cluster) => (largest, Cause::Disabled),
        Some(found) => found,
        None if cx.grid_limit > i32::MAX as u32 / options.num_ctas => (largest, Cause::LongGrid),
        None => return Ok(Some(options)),
    };
    let site = inst.and_then(|inst| numbering.site(kernel[inst].span));
    Err(site.map(|site| Remark { site, missed: Missed::Cluster, cause }))
}

/// Refuses a cluster whose blocks would spend their time sending tiles to each other, or have no
/// room for them. `cx` is for the cluster's `options`.
pub fn check(
    cx: &Analyses,
    asked: &GpuOptions,
    options: &GpuOptions,
    numbering: Numbering,
) -> Result<(), Option<Remark>> {
    // Selection's work grows with the code, and what is too long is refused in the end anyway.
    size::check_for_gpu(cx.kernel, options).map_err(|_| None)?;
    let (mut function, _) = select(cx, &Plan::new(cx, 1, Budget::FULL), numbering, false);
    dead::run(&mut function);
    let ScheduledKernel { types, body, .. } = &function;
    let most = if asked.num_ctas > 1 { options.shared_limit / 2 } else { MOST_RECEIVED_BYTES };
    let (mut received, mut refusal) = (0, None);
    body.walk(&mut |inst| {
        received += u64::from(types.received_bytes(inst));
        let remark = |site| Remark { site, missed: Missed::Cluster, cause: Cause::Traffic };
        refusal = refusal.or((received > most.into()).then(|| inst.site.map(remark)));
    });
    refusal.map_or(Ok(()), Err)
}
