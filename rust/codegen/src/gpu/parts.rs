//! Splits a program with dots into parts, if it asks for several blocks or would not fit in one.
//!
//! Each part is an ordinary program with smaller tiles, so nothing later knows of the split.

use tilecall_ir::{Kernel, LaunchFacts};
use tilecall_passes::{Obstacle, Split, split};

use super::remarks::{Cause, Missed, Remark};
use super::select::plan::{Analyses, peak_words};
use super::sites::Numbering;
use super::{MOST_BLOCKS, REGISTER_FILE};
use crate::layout::WGMMA_ROWS;
use crate::{GpuOptions, Optimisation};

/// What became of a program that may have needed several blocks.
#[derive(Clone, Copy)]
pub struct Spread {
    /// How many programs each was split into.
    pub parts: u32,
    /// Why it has only one block, if it should have had more.
    pub refusal: Option<Remark>,
}

/// The simplified kernel in its parts, and why it has only one, if it should have had more.
pub fn in_parts(
    kernel: Kernel,
    facts: &LaunchFacts,
    asked: &GpuOptions,
    numbering: Numbering,
) -> (Split, Option<Remark>) {
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    let dots = Vec::from_iter(insts.filter(|inst| inst.as_dot().is_some()));
    let sizes = Vec::from_iter(dots.iter().map(|dot| kernel.ty(dot.result()).size() as u64));
    let refusal = match wanted(&kernel, facts, asked, &sizes) {
        1 => None,
        _ if asked.disabled.contains(Optimisation::Cluster) => {
            Some((dots[0].span, Cause::Disabled))
        }
        most => match split(&kernel, facts, most, WGMMA_ROWS) {
            Ok(split) => return (split, None),
            Err((span, obstacle)) => Some((span, cause(obstacle))),
        },
    };
    let remark = refusal.and_then(|(span, cause)| {
        Some(Remark { site: numbering.site(span)?, missed: Missed::Cluster, cause })
    });
    (Split { kernel, facts: facts.clone(), parts: 1 }, remark)
}

/// `sizes` has the elements of each dot's result.
fn wanted(kernel: &Kernel, facts: &LaunchFacts, asked: &GpuOptions, sizes: &[u64]) -> u32 {
    let (Some(&largest), file) = (sizes.iter().max(), u64::from(REGISTER_FILE)) else { return 1 };
    // Most kernels are far too small to be worth the analyses.
    if asked.num_ctas > 1 || asked.max_registers.is_some() || sizes.iter().sum::<u64>() < file {
        return asked.num_ctas;
    }
    let words = peak_words(&Analyses::new(kernel, facts, asked)).max(largest);
    (words / file + 1).next_power_of_two().min(MOST_BLOCKS.into()) as u32
}

fn cause(obstacle: Obstacle) -> Cause {
    match obstacle {
        Obstacle::Interaction => Cause::Interaction,
        Obstacle::ShortAxis => Cause::SmallParts,
        Obstacle::MemoryOrder => Cause::OrderedAccesses,
        Obstacle::Signal => Cause::Signals,
        Obstacle::NamesThreads => Cause::NamesThreads,
        Obstacle::Observable => Cause::Observable,
        Obstacle::LongGrid => Cause::LongGrid,
    }
}
