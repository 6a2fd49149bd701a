//! Makes each program of a kernel with dots several programs, each with a part of the tiles.
//!
//! One step halves a program. It finds an axis along which nothing interacts, such as the rows of a
//! matrix product or of attention, and gives each half of it to a program of its own:
//!
//! ```text
//! rows = program_id(0) * 256 + arange(0, 256)
//! rows = program_id(0) / 2 * 256 + program_id(0) % 2 * 128 + arange(0, 128)
//! ```
//!
//! [`cuts`] works backwards from the stores, and asks of each value the half that its user needs.
//! Unifying axes instead would fail on one `arange` that serves both rows and columns, which here
//! is simply made twice. The halves never synchronise, so [`order`] must show that they need not.

mod cuts;
mod halve;
mod order;

use std::cmp::Reverse;

use tilecall_ir::{Inst, Kernel, LaunchFacts, Span};

use self::cuts::Cuts;

/// Why a program stays whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Along every axis, some result needs elements from both halves.
    Interaction,
    /// A dot would be left with too few rows or columns.
    ShortAxis,
    /// Two accesses may meet, and could come in another order from two programs.
    MemoryOrder,
    /// It may wait for another program, or let one wait for it.
    Signal,
    NamesThreads,
    /// It prints, or reads a clock.
    Observable,
    LongGrid,
}

/// An obstacle, and the place of the instruction that has it.
pub type Refusal = (Option<Span>, Obstacle);

pub struct Split {
    pub kernel: Kernel,
    pub facts: LaunchFacts,
    /// The grid's first axis must be this many times longer. A program's parts are adjacent on it.
    pub parts: u32,
}

/// Halves the programs of a simplified kernel until each has `most` parts, or as near that as it can.
/// No dot's rows or columns are cut to fewer than `least`.
pub fn split(
    kernel: &Kernel,
    facts: &LaunchFacts,
    most: u32,
    least: u32,
) -> Result<Split, Refusal> {
    order::check(kernel, facts)?;
    let mut split = halved(kernel, facts, least)?;
    while split.parts < most
        && let Ok(finer) = halved(&split.kernel, &split.facts, least)
    {
        split = Split { parts: 2 * split.parts, ..finer };
    }
    Ok(split)
}

fn halved(kernel: &Kernel, facts: &LaunchFacts, least: u32) -> Result<Split, Refusal> {
    let dots = kernel.walk(Kernel::BODY).into_iter().filter(|&it| kernel[it].as_dot().is_some());
    let ty = |dot: Inst| kernel.ty(kernel[dot].result());
    let dot =
        dots.min_by_key(|&dot| Reverse(ty(dot).size())).ok_or((None, Obstacle::Interaction))?;
    if facts.grid_limit > i32::MAX as u32 / 2 {
        return Err((kernel[dot].span, Obstacle::LongGrid));
    }
    // Halves of a batch share no operand. Otherwise the squarer a tile is, the less it loads.
    let shape = &ty(dot).shape;
    let mut axes = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] > 1));
    axes.sort_by_key(|&axis| (axis + 2 >= shape.len(), Reverse(shape[axis])));
    let mut refusal = None;
    for axis in axes {
        match Cuts::find(kernel, dot, axis, least) {
            Ok(cuts) => {
                let kernel = halve::halve(kernel, &cuts, facts.grid_limit);
                let facts = LaunchFacts { grid_limit: 2 * facts.grid_limit, ..facts.clone() };
                return Ok(Split { kernel, facts, parts: 2 });
            }
            // A longer block is the easiest remedy, if it is one.
            Err(short @ (_, Obstacle::ShortAxis)) => match Cuts::find(kernel, dot, axis, 1) {
                Ok(_) => refusal = Some(short),
                Err(other) => refusal = refusal.or(Some(other)),
            },
            Err(other) => refusal = refusal.or(Some(other)),
        }
    }
    Err(refusal.unwrap_or((kernel[dot].span, Obstacle::ShortAxis)))
}
