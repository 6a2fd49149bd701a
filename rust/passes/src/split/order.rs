//! Whether the parts of a program may run in any order.
//!
//! Strides are not known here, so any two lanes may share an address. The parts are independent if
//! - nothing that is loaded is also written;
//! - no path writes one array twice, not even with one store in a loop, but for atomics that commute;
//! - nothing waits, and no write is released to something that might; and
//! - nothing shows how many programs there are.

use tilecall_ir::{AtomicOp, Block, Inst, InstData, Kernel, LaunchFacts, MemoryOrder, Op};

use super::{Obstacle, Refusal};
use crate::effects::of_assembly;
use crate::{Origins, PointerOrigins, Structure, with_nested};

pub fn check(kernel: &Kernel, facts: &LaunchFacts) -> Result<(), Refusal> {
    let structure = Structure::new(kernel);
    let memory = Memory { kernel, origins: PointerOrigins::new(kernel), disjoint: facts.disjoint };
    for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
        let obstacle = match &inst.op {
            Op::Print { .. } | Op::Clock(_) => Obstacle::Observable,
            Op::InlineAsm(asm) if asm.text.contains('%') => Obstacle::NamesThreads,
            Op::InlineAsm(asm) if !asm.pure || !of_assembly(&asm.text).is_none() => {
                Obstacle::Signal
            }
            Op::Load(hints) | Op::Store(hints) if hints.volatile => Obstacle::Signal,
            Op::Atomic { .. } if structure.use_count(inst.result()) > 0 => Obstacle::Signal,
            Op::Fence(_) => Obstacle::Signal,
            _ => continue,
        };
        return Err((inst.span, obstacle));
    }
    memory.check_block(Kernel::BODY, &mut Vec::new())
}

/// Whether `inst` is an atomic that tells others of what its program has done.
pub fn releases(inst: &InstData) -> bool {
    use MemoryOrder::{AcquireRelease, Release};
    matches!(inst.op, Op::Atomic { order: Release | AcquireRelease, .. })
}

struct Memory<'a> {
    kernel: &'a Kernel,
    origins: PointerOrigins,
    disjoint: bool,
}

impl Memory<'_> {
    /// `earlier` has the writes that may come before the block, and gets the block's own.
    fn check_block(&self, block: Block, earlier: &mut Vec<Inst>) -> Result<(), Refusal> {
        let kernel = self.kernel;
        let writes = |&inst: &Inst| matches!(kernel[inst].op, Op::Store(_) | Op::Atomic { .. });
        for &inst in &kernel[block].insts {
            let data = &kernel[inst];
            let is_unordered = match data.op {
                Op::Load(_) => self.may_overlap(self.reach(data), self.origins.written()),
                _ => writes(&inst) && earlier.iter().any(|&it| self.must_follow(data, &kernel[it])),
            };
            if is_unordered {
                return Err((data.span, Obstacle::MemoryOrder));
            }
            let before = earlier.len();
            earlier.extend(with_nested(kernel, inst).filter(writes));
            // A loop's writes precede its next iteration's, but a branch's arms exclude each other.
            let visible = if data.op.is_loop() { earlier.len() } else { before };
            for &inner in &data.blocks {
                self.check_block(inner, &mut earlier[..visible].to_vec())?;
            }
        }
        Ok(())
    }

    fn must_follow(&self, write: &InstData, earlier: &InstData) -> bool {
        let commuting = |inst: &InstData| match inst.op {
            Op::Atomic { op: AtomicOp::Exchange | AtomicOp::CompareExchange, .. } => None,
            Op::Atomic { op, .. } => Some((op, self.kernel.ty(inst.result()).element)),
            _ => None,
        };
        let commute = commuting(write).is_some() && commuting(write) == commuting(earlier);
        releases(write) || !commute && self.may_overlap(self.reach(write), self.reach(earlier))
    }

    fn reach(&self, access: &InstData) -> &Origins {
        self.origins.of(access.access().pointer)
    }

    fn may_overlap(&self, a: &Origins, b: &Origins) -> bool {
        a.may_overlap(b, self.disjoint)
    }
}
