//! A kernel's remarks against its source, and what its code takes of a multiprocessor.

use std::fmt::Write;

use tilecall_ir::{Kernel, Location};

use super::roles::REGISTER_GRANULE;
use super::target::resident_by_shared_memory;
use super::{REGISTER_FILE, Remark, SourceMap, Target};
use crate::GpuKernel;
use crate::layout::LANE_BITS;

/// A warp gets its registers from one of four equal files.
const REGISTER_FILES: u32 = 4;

/// What the assembler gave each thread.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    pub registers: u32,
    pub spilled_bytes: u32,
}

/// Compiled code, with the kernel that it was compiled from.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub kernel: &'a Kernel,
    pub code: &'a GpuKernel,
    pub target: Target,
}

impl<'a> Report<'a> {
    /// In the order of the source. The copies of one line in unrolled code are told once.
    fn located(&self) -> Vec<(Option<&'a Location>, Remark)> {
        let map = SourceMap::new(self.kernel);
        let place = |at: Option<&'a Location>| at.map(|at| (&at.file, at.line));
        let mut all: Vec<(Option<&Location>, Remark)> = Vec::new();
        for &remark in &self.code.remarks {
            let at = map.location(remark.site);
            let is_told = all.iter().any(|&(other_at, other)| {
                (place(other_at), other.missed, other.cause)
                    == (place(at), remark.missed, remark.cause)
            });
            all.extend((!is_told).then_some((at, remark)));
        }
        all.sort_by_key(|&(at, _)| place(at));
        all
    }

    fn place(&self, at: Option<&Location>) -> String {
        at.map_or_else(|| self.kernel.name.clone(), |at| format!("{}:{}", at.file, at.line))
    }

    /// One line each, which starts with `file:line`.
    pub fn remarks(&self) -> Vec<String> {
        let line = |(at, Remark { missed, cause, .. })| {
            format!(
                "{}: {missed}, because {}. To mend it, {}.",
                self.place(at),
                cause.why(),
                cause.remedy()
            )
        };
        self.located().into_iter().map(line).collect()
    }

    /// How many programs a multiprocessor holds at once. Without `usage`, registers do not count.
    pub fn programs_per_multiprocessor(&self, usage: Option<ResourceUsage>) -> u32 {
        let (limits, warps) = (self.target.capabilities(), self.code.threads >> LANE_BITS);
        let by_registers = usage.map_or(u32::MAX, |it| {
            let each_warp = it.registers.max(1).next_multiple_of(REGISTER_GRANULE) << LANE_BITS;
            REGISTER_FILE / REGISTER_FILES / each_warp * REGISTER_FILES / warps
        });
        let by_memory = resident_by_shared_memory(limits.shared_limit, self.code.shared_bytes);
        (limits.resident_threads / self.code.threads)
            .min(limits.resident_programs)
            .min(by_memory)
            .min(by_registers)
    }

    pub fn text(&self, usage: Option<ResourceUsage>) -> String {
        let (code, programs) = (self.code, self.programs_per_multiprocessor(usage));
        let (registers, bound) = match usage {
            Some(it) => {
                (format!("{} registers, {} bytes of spills", it.registers, it.spilled_bytes), "")
            }
            None => ("registers and spills unknown until it is assembled".into(), "at most "),
        };
        let mut text = format!(
            "kernel `{}` on {}\n  {} threads, {registers}, {} bytes of shared memory\n  \
             programs per multiprocessor: {bound}{programs}\n",
            self.kernel.name, self.target, code.threads, code.shared_bytes,
        );
        if code.blocks > 1 {
            let blocks = code.blocks;
            let _ =
                writeln!(text, "  a program has {blocks} blocks, and these figures are for each");
        }
        let all = self.located();
        for line in all.chunk_by(|(a, _), (b, _)| self.place(*a) == self.place(*b)) {
            let at = line[0].0;
            let _ = writeln!(text, "\n{}: {}", self.place(at), at.map_or("", |at| &at.text));
            for (_, Remark { missed, cause, .. }) in line {
                let _ = writeln!(
                    text,
                    "  {missed}\n    why: {}\n    fix: {}",
                    cause.why(),
                    cause.remedy()
                );
            }
        }
        if all.is_empty() {
            text.push_str("  no load, store, dot or loop missed a fast path\n");
        }
        text
    }
}
