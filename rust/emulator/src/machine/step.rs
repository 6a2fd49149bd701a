//! Runs one warp for a turn, an instruction at a time.

use super::paths::{Path, Status};
use super::registers::Taint;
use super::stop::{Result, Stop};
use super::{Block, Warp};
use crate::FaultKind;
use crate::lanes::ones;
use crate::program::{Instruction, Label, Lanes, Op, Reg};

/// A path of a split warp lets the others run after this many backward branches.
const LAPS_BEFORE_YIELDING: u32 = 64;

/// One instruction, as one warp executes it.
pub struct Step<'s, 'a> {
    pub block: &'s mut Block<'a>,
    pub warp: &'s mut Warp<'a>,
    pub pc: u32,
    /// The lanes that execute it: those of the path whose guard holds.
    pub lanes: u32,
}

/// Where the executing lanes go.
enum Flow {
    Next,
    Jump(u32),
    /// The lanes have exited, or are among the warp's paths already.
    Gone,
    /// The lanes must wait here for other lanes.
    Park,
    /// The lanes go on from here once something else has had the chance to happen.
    Wait(u32),
}

pub fn run<'a>(block: &mut Block<'a>, warp: &mut Warp<'a>, turn: u64) -> Result<()> {
    let (code, index, end) = (&block.program.code, warp.index, block.steps + turn);
    let mut step = Step { block, warp, pc: 0, lanes: 0 };
    while step.block.steps < end && step.block.barriers.is_ready(index) {
        let Some(Path { mut pc, lanes, .. }) = step.warp.paths.take() else {
            if !step.warp.paths.has(Status::Waiting) {
                return Err(never_meets(step.warp));
            }
            step.warp.paths.wake(Status::Waiting);
            step.block.barriers.sleep(index);
            break;
        };
        loop {
            step.block.steps += 1;
            (step.pc, step.lanes) = (pc, lanes);
            let flow =
                step.execute(&code[pc as usize]).map_err(|stop| stop.at(pc, index, step.lanes))?;
            let undisturbed = step.warp.paths.is_empty()
                && step.block.steps < end
                && step.block.barriers.is_ready(index);
            match flow {
                Flow::Next if undisturbed => pc += 1,
                Flow::Jump(target) if undisturbed && step.lanes == lanes => pc = target,
                flow => break step.file(flow, lanes),
            }
        }
    }
    Ok(())
}

#[cold]
fn never_meets(warp: &Warp<'_>) -> Stop {
    let message =
        "the lanes of a warp wait at different instructions, each of which needs them all";
    let (first, others) = (warp.paths.all()[0], &warp.paths.all()[1..]);
    let stop = Stop::new(FaultKind::Divergence, message).at(first.pc, warp.index, first.lanes);
    others.iter().fold(stop, |stop, path| {
        let thread = 32 * warp.index + path.lanes.trailing_zeros() as usize;
        stop.related(format!("lanes {:#010x} wait at", path.lanes), path.pc, Some(thread))
    })
}

impl Step<'_, '_> {
    /// Puts the lanes of the path that has run back among the warp's paths.
    fn file(&mut self, flow: Flow, path: u32) {
        let (pc, skipped) = (self.pc, path & !self.lanes);
        match flow {
            Flow::Park => return self.warp.paths.add(pc, path, Status::Parked),
            Flow::Wait(target) => return self.warp.paths.add(target, path, Status::Waiting),
            Flow::Next => self.go_to(pc + 1, self.lanes),
            Flow::Jump(target) => self.go_to(target, self.lanes),
            Flow::Gone => {}
        }
        self.go_to(pc + 1, skipped);
    }

    fn go_to(&mut self, target: u32, lanes: u32) {
        let loops = target <= self.pc && lanes != self.warp.live;
        self.warp.laps = (self.warp.laps + u32::from(loops)) % LAPS_BEFORE_YIELDING;
        let status = if loops && self.warp.laps == 0 { Status::Yielded } else { Status::Ready };
        self.warp.paths.add(target, lanes, status);
    }

    pub fn thread(&self, lane: usize) -> usize {
        32 * self.warp.index + lane
    }

    #[inline]
    pub fn write(&mut self, dst: Reg, values: &Lanes, taint: Option<&Taint>) -> Result<()> {
        self.warp.registers.write(self.pc, dst, self.lanes, values, taint)
    }

    #[inline]
    fn execute(&mut self, instruction: &Instruction) -> Result<Flow> {
        let (path, warp) = (self.lanes, self.warp.index);
        if let Some(guard) = instruction.guard {
            let values = self.warp.registers.read_defined(guard.predicate, path, 1, "the guard")?;
            let holds = (0..32).fold(0, |mask, lane| mask | (values[lane] as u32 & 1) << lane);
            self.lanes &= if guard.negated { !holds } else { holds };
            if self.lanes == 0 {
                return Ok(Flow::Next);
            }
        }
        if !self.has_met(&instruction.op, path)? {
            return Ok(Flow::Park);
        }
        let (lanes, program) = (self.lanes, self.block.program);
        match &instruction.op {
            Op::Compute { dst, srcs, spread, kernel } => {
                self.warp.registers.compute(self.pc, *dst, *srcs, lanes, (*spread, kernel))?;
            }
            Op::Move { dst, src } => self.warp.registers.rename(*dst, *src, lanes),
            Op::Clock { dst } => self.write(*dst, &[self.block.steps; 32], None)?,
            Op::Load(transfer) => self.load(transfer)?,
            Op::Store(transfer) => self.store(transfer)?,
            Op::ClusterStore(transfer, mbarrier) => self.store_in_cluster(transfer, *mbarrier)?,
            Op::Atomic(atomic) => self.atomic(atomic)?,
            &Op::Pass { from, to, bytes } => {
                ones(lanes)
                    .for_each(|lane| self.block.memory.pass(32 * warp + lane, from, to, bytes));
            }
            Op::Fence => self.block.order.fence(warp, lanes),
            &Op::ProxyFence { shared, global } => {
                self.block.order.proxy_fence(warp, lanes, self.warp.present, [shared, global]);
            }
            Op::MbarrierInitFence => {
                let fence = self.who(0, false).actor(&self.block.order).stamp;
                let phase = self.block.next_cluster_phase(warp);
                self.block.mbarriers.fence_inits(fence, lanes, phase);
            }
            &Op::Mbarrier(address, action) => {
                if !self.mbarrier(address, action)? {
                    return Ok(Flow::Wait(self.pc + 1));
                }
            }
            &Op::ArriveInCluster { address, count, bytes, state } => {
                self.arrive_in_cluster(address, count, bytes, state)?;
            }
            &Op::SetRegisters { count, increases } => {
                if !self.set_registers(count, increases)? {
                    return Ok(Flow::Wait(self.pc));
                }
            }
            Op::CopyTensor(copy) => self.copy_tensor(copy)?,
            Op::PrefetchTensorMap(map) => self.prefetch_tensor_map(*map)?,
            Op::BulkCommit => self.block.bulk_stores.commit(warp, lanes),
            &Op::BulkWait { pending, only_reads } => {
                self.wait_for_bulk_stores(pending, only_reads)?
            }
            Op::Copy(copy) => self.begin_copy(copy)?,
            Op::CopyCommit => self.block.copies[warp].commit(lanes),
            Op::CopyWait { pending } => self.wait_for_copies(*pending)?,
            Op::Branch(label) => return Ok(Flow::Jump(program.labels[label.0 as usize])),
            Op::BranchIndexed { index, labels } => {
                return self.scatter(*index, |index| labels.get(index as usize).copied());
            }
            Op::Return { link } => return self.scatter(*link, |label| Some(Label(label))),
            Op::Exit => return Ok(self.exit()),
            Op::Trap => return Err(Stop::new(FaultKind::Trap, "the kernel trapped")),
            &Op::Print { format, arguments, result } => self.print(format, arguments, result)?,
            &Op::AssertFail { message, file, line, function } => {
                self.fail_assertion([message, file, function], line)?;
            }
            Op::Barrier(barrier) => self.barrier(*barrier)?,
            &Op::ClusterArrive { releases, .. } => self.arrive_at_cluster(releases)?,
            Op::ClusterWait { .. } => {
                if !self.wait_for_cluster()? {
                    return Ok(Flow::Jump(self.pc));
                }
            }
            Op::WarpSync { members } => self.synchronise_warp(*members),
            Op::ActiveMask { dst } => self.write(*dst, &[lanes.into(); 32], None)?,
            Op::Shuffle(shuffle) => self.shuffle(*shuffle)?,
            &Op::Reduce { dst, src, members, reduction } => {
                self.reduce(dst, src, members, reduction)?;
            }
            Op::LoadMatrix(transfer) => self.load_matrix(transfer)?,
            Op::StoreMatrix(transfer) => self.store_matrix(transfer)?,
            Op::Mma(mma) => self.mma(mma)?,
            Op::Wgmma(wgmma) => self.wgmma(wgmma)?,
            Op::WgmmaFence => self.warp.registers.epoch += 1,
            Op::WgmmaCommit => self.block.products.commit(warp),
            Op::WgmmaWait { pending } => self.wait_for_products(*pending)?,
            Op::Nothing => {}
        }
        Ok(Flow::Next)
    }

    /// Sends each lane to the label that its value of `selector` picks.
    fn scatter(&mut self, selector: Reg, label: impl Fn(u32) -> Option<Label>) -> Result<Flow> {
        let values = *self.warp.registers.read_defined(selector, self.lanes, 32, "the index")?;
        for lane in ones(self.lanes) {
            let index = values[lane] as u32;
            let Some(label) = label(index) else {
                let message = format!("there is no branch target {index}");
                return Err(Stop::new(FaultKind::BadOperand, message).lane(lane));
            };
            self.warp.paths.add(
                self.block.program.labels[label.0 as usize],
                1 << lane,
                Status::Ready,
            );
        }
        Ok(Flow::Gone)
    }

    fn exit(&mut self) -> Flow {
        self.warp.live &= !self.lanes;
        self.warp.paths.wake(Status::Parked);
        if self.warp.live == 0 {
            self.block.barriers.exit(self.warp.index, &mut self.block.order);
            self.block.leave_cluster(self.warp.index);
        }
        Flow::Gone
    }
}
