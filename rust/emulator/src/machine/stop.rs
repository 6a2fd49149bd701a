//! A fault on its way out, before its instructions are looked up.

use super::order::Stamp;
use crate::program::{Program, quote};
use crate::{Fault, FaultKind, Location};

pub type Result<T> = std::result::Result<T, Stop>;

pub struct Stop(Box<Details>);

struct Details {
    kind: FaultKind,
    message: String,
    lane: Option<usize>,
    /// The program counter and the warp.
    at: Option<(u32, usize)>,
    related: Vec<(String, u32, Option<u32>)>,
}

impl Stop {
    #[cold]
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, lane: None, at: None, related: Vec::new() }))
    }

    pub fn lane(mut self, lane: usize) -> Self {
        self.0.lane = Some(lane);
        self
    }

    /// Blames an instruction. Unless a lane was named, it is the first of `lanes`.
    pub fn at(mut self, pc: u32, warp: usize, lanes: u32) -> Self {
        self.0.at = Some((pc, warp));
        self.0.lane.get_or_insert(lanes.trailing_zeros() as usize);
        self
    }

    pub fn blame(self, stamp: Stamp) -> Self {
        self.at(stamp.pc(), stamp.warp(), 1 << stamp.lane())
    }

    pub fn related(mut self, role: impl Into<String>, pc: u32, thread: Option<usize>) -> Self {
        self.0.related.push((role.into(), pc, thread.map(|thread| thread as u32)));
        self
    }

    pub fn involving(self, role: &str, stamp: Stamp) -> Self {
        self.related(role, stamp.pc(), Some(stamp.thread()))
    }

    /// Says that the blamed instruction ran in another block than the one that found the fault.
    pub fn sent_by(mut self, rank: usize) -> Self {
        self.0.message += &format!(" (the thread is in block {rank} of the cluster)");
        self
    }

    pub fn into_fault(self, program: &Program, block: [u32; 3]) -> Fault {
        let location = |pc: u32, thread| {
            let line = program.code[pc as usize].line;
            Location { line, text: quote(&program.source, line), thread }
        };
        let Details { kind, message, lane, at, related } = *self.0;
        let thread = |warp: usize| lane.map(|lane| (32 * warp + lane) as u32);
        Fault {
            kind,
            message,
            block,
            location: at.map(|(pc, warp)| Box::new(location(pc, thread(warp)))),
            related: related
                .into_iter()
                .map(|(role, pc, thread)| (role, location(pc, thread)))
                .collect(),
        }
    }
}
