//! `setmaxnreg`, and the block's pool of registers.
//!
//! The pool starts empty. The manual does not say that a warp's exit refills it, so it does not.

use super::barrier::Awaited;
use super::order::Stamp;
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind::{BadOperand, Divergence};
use crate::program::Entry;

/// The registers of a multiprocessor.
const REGISTER_FILE: u32 = 1 << 16;

#[derive(Default)]
pub struct Pool {
    /// What each thread starts with, if the entry says.
    initial: Option<u32>,
    /// In registers for each thread of one warp.
    free: u32,
    /// For each warp, every `setmaxnreg` that it has executed, and its count.
    changes: Vec<Vec<(Stamp, u32)>>,
}

impl Pool {
    pub fn new(entry: &Entry, warps: usize) -> Self {
        let bound = entry.required_threads.or(entry.max_threads).map(|extents| {
            let threads =
                extents.iter().fold(1, |count: u32, &extent| count.saturating_mul(extent));
            let warps = threads.div_ceil(32).next_multiple_of(4).max(4);
            REGISTER_FILE / 32 / warps / entry.min_blocks.unwrap_or(1).max(1) / 8 * 8
        });
        // As ptxas chooses it.
        let limits = [entry.max_registers, entry.min_blocks.and(bound)];
        let initial = limits.into_iter().flatten().min().map(|it| it.min(256).next_multiple_of(8));
        Self { initial, free: 0, changes: vec![Vec::new(); warps] }
    }

    /// Checks, at the end of a block, that no warp left out a `setmaxnreg` of its warpgroup.
    pub fn check_finished(&self) -> Result<()> {
        for (warp, own) in self.changes.iter().enumerate() {
            let mut group = self.changes.iter().skip(warp / 4 * 4).take(4);
            if let Some(&(missed, _)) = group.find_map(|other| other.get(own.len())) {
                let message =
                    format!("warp {warp} never executed this setmaxnreg of its warpgroup");
                return Err(Stop::new(Divergence, message).blame(missed));
            }
        }
        Ok(())
    }
}

impl Step<'_, '_> {
    /// Returns false if the warp must wait for registers.
    pub fn set_registers(&mut self, count: u32, increases: bool) -> Result<bool> {
        let (warp, pool) = (self.warp.index, &mut self.block.pool);
        let Some(initial) = pool.initial else {
            let message = "setmaxnreg needs a known count at entry: `.maxnreg`, or `.minnctapersm` \
                           with `.reqntid` or `.maxntid`";
            return Err(Stop::new(BadOperand, message));
        };
        if initial * 32 * pool.changes.len() as u32 > REGISTER_FILE {
            let message =
                format!("the block cannot start with {initial} registers for each thread");
            return Err(Stop::new(BadOperand, message));
        }
        let Some(group) = pool.changes.get(warp / 4 * 4..warp / 4 * 4 + 4) else {
            return Err(Stop::new(Divergence, "a setmaxnreg needs all four warps of a warpgroup"));
        };
        let (actor, own) = (self.block.order.whole_warp(self.pc, warp, 0), &pool.changes[warp]);
        for other in group {
            if let Some(&(stamp, _)) = other.get(own.len()).filter(|(it, _)| it.pc() != self.pc) {
                let message = "the warps of a warpgroup execute different setmaxnregs";
                return Err(Stop::new(Divergence, message).involving("the other warp", stamp));
            }
            let follows = |last: usize| other.get(last).is_some_and(|&(it, _)| actor.follows(it));
            if !own.len().checked_sub(1).is_none_or(follows) {
                let message = "a warpgroup must synchronise between one setmaxnreg and the next";
                return Err(Stop::new(Divergence, message));
            }
        }
        let held = own.last().map_or(initial, |&(_, count)| count);
        if count != held && increases != (count > held) {
            let verb = if increases { "increase" } else { "decrease" };
            let message =
                format!("the warp has {held} registers, and cannot {verb} them to {count}");
            return Err(Stop::new(BadOperand, message));
        }
        let Some(free) = (pool.free + held).checked_sub(count) else {
            self.block.barriers.note_wait(warp, self.pc, Awaited::Registers(count - held));
            return Ok(false);
        };
        pool.free = free;
        pool.changes[warp].push((actor.stamp, count));
        self.block.barriers.progress();
        Ok(true)
    }
}
