//! Keeps memory busy while a kernel without dots computes.
//!
//! A softmax reads a row, computes on it and writes it, and the processor's own prefetcher rests in
//! between. So the loop with the most arithmetic also asks for the lines that each access will want
//! next time, in the next iteration or the next program. The loop that makes the access asks for
//! them once more, shortly before, to have them in the first cache.
//!
//! Where that will be is learnt: each access keeps its last address and its usual step in scratch
//! memory, which a thread keeps from one program to the next. A wrong guess never faults.

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use tilecall_ir::{BinaryOp, Block, DType, Inst, InstData, Kernel, Op, UnaryOp, Value};

use super::cursor::Cursor;
use super::lower::{CACHE_LINE, Lowering};
use super::plan::CpuPlan;
use super::rows::row_bits;
use crate::llvm::simd::{Cache, Kind, V};

/// A smaller tile is over too soon, and a few larger ones would not stay in the second cache.
const TILE_BYTES: RangeInclusive<u32> = 1 << 11..=1 << 17;
/// Each takes a register.
const MAX_STREAMS_PER_LOOP: usize = 4;
/// An access is given to a loop among this many on either side of it.
const REACH: usize = 8;
/// How far a loop runs ahead of its own accesses, along a row at least twice as long.
const BYTES_AHEAD: u32 = 2 << 10;
/// A lone loop that takes fewer for a vector never lets memory rest.
const LEAST_CYCLES: u32 = 10;

#[derive(Default)]
pub struct Streams {
    /// For an instruction that is a loop over a tile, the pointers that it prefetches.
    prefetched: FxHashMap<Inst, Vec<Value>>,
    /// The accesses that keep the histories of those.
    recorded: FxHashSet<Inst>,
    /// The pointers that their own loop prefetches, a little way along the row.
    followed: FxHashSet<Value>,
}

impl Streams {
    pub fn new(plan: &CpuPlan<'_>) -> Self {
        let (kernel, mut streams) = (plan.kernel, Self::default());
        let insts = kernel.walk(Kernel::BODY);
        if insts.iter().any(|&inst| matches!(kernel[inst].op, Op::Dot(_))) {
            return streams;
        }
        let mut moves = vec![true; kernel.value_count()];
        kernel.params().iter().for_each(|param| moves[param.value.index()] = false);
        // The cycles for a vector of a value, where that is worked out inside another's loop.
        let mut inlined = vec![0_u32; kernel.value_count()];
        let mut costs = FxHashMap::default();
        for &id in &insts {
            let inst = &kernel[id];
            let operands = inst.args.iter().map(|arg| inlined[arg.index()]);
            let cost = operands.fold(cycles(kernel, inst), u32::saturating_add);
            let is_source = matches!(inst.op, Op::ProgramId(_)) || inst.op.is_control();
            let is_moving = is_source || inst.args.iter().any(|arg| moves[arg.index()]);
            inst.results.iter().for_each(|result| moves[result.index()] = is_moving);
            match inst.results.first() {
                Some(&result) if plan.is_deferred(result) || plan.is_fused(result) => {
                    inlined[result.index()] = cost;
                }
                _ => _ = costs.insert(id, cost),
            }
            plan.fusion.tiles_of(id).iter().for_each(|tile| inlined[tile.index()] = 0);
        }
        let inner = insts.iter().map(|&inst| &kernel[inst]).filter(|inst| inst.op.is_control());
        for block in inner.flat_map(|inst| inst.blocks.clone()).chain([Kernel::BODY]) {
            streams.share_out(plan, block, &moves, &costs);
        }
        streams
    }

    fn share_out(
        &mut self,
        plan: &CpuPlan<'_>,
        block: Block,
        moves: &[bool],
        costs: &FxHashMap<Inst, u32>,
    ) {
        let kernel = plan.kernel;
        let (mut loops, mut accesses) = (Vec::new(), Vec::new());
        for &id in &kernel[block].insts {
            let inst = &kernel[id];
            if let Op::Load(_) | Op::Store(_) = inst.op {
                accesses.push((id, loops.len()));
            }
            let tile = match inst.op {
                Op::Store(_) => inst.access().pointer,
                Op::Reduce { .. } => inst.combined(),
                _ if inst.op.is_elementwise() || matches!(inst.op, Op::Load(_)) => inst.results[0],
                _ => continue,
            };
            let shape = &kernel.ty(tile).shape;
            loops.extend(costs.get(&id).filter(|_| row_bits(shape) > 0).map(|&it| (id, shape, it)));
        }
        let only_moves_memory = matches!(loops[..], [(_, _, cost)] if cost < LEAST_CYCLES);
        let mut seen = FxHashSet::default();
        for (access, position) in accesses {
            let pointer = kernel[access].access().pointer;
            if !(seen.insert(pointer) && moves[pointer.index()] && is_stream(plan, pointer)) {
                continue;
            }
            let length = row_bits(&kernel.ty(pointer).shape) + 1;
            if length * element_bytes(kernel, pointer) >= 2 * BYTES_AHEAD {
                self.followed.insert(pointer);
            }
            let taken = |inst: &Inst| self.prefetched.get(inst).map_or(0, Vec::len);
            let near = loops.iter().take(position + REACH).skip(position.saturating_sub(REACH));
            let idlest = near
                .filter(|(_, shape, _)| **shape == kernel.ty(pointer).shape)
                .filter(|(inst, ..)| taken(inst) < MAX_STREAMS_PER_LOOP)
                .max_by_key(|(inst, _, cost)| *cost as usize * 8 / (1 + taken(inst)));
            if let Some(&(inst, ..)) = idlest.filter(|_| !only_moves_memory) {
                self.prefetched.entry(inst).or_default().push(pointer);
                self.recorded.insert(access);
            }
        }
    }
}

fn element_bytes(kernel: &Kernel, pointer: Value) -> u32 {
    kernel.ty(pointer).element.pointee().map_or(0, DType::bytes)
}

/// Whether the pointers are a row, or a matrix of rows, of a size that is worth prefetching.
fn is_stream(plan: &CpuPlan<'_>, pointer: Value) -> bool {
    let ty = plan.kernel.ty(pointer);
    let bytes = element_bytes(plan.kernel, pointer);
    let row = row_bits(&ty.shape);
    TILE_BYTES.contains(&(ty.size() as u32 * bytes))
        && ty.shape.iter().filter(|&&length| length > 1).count() <= 2
        && (row + 1) * bytes >= CACHE_LINE as u32
        && plan.is_row_contiguous(pointer)
}

/// Roughly, for one vector.
fn cycles(kernel: &Kernel, inst: &InstData) -> u32 {
    use UnaryOp::{Abs, Ceil, Floor, Not};
    let is_float = |&value: &Value| kernel.ty(value).element.storage().is_float();
    match inst.op {
        Op::Load(_) | Op::Store(_) | Op::Reduce { .. } => 1,
        _ if !inst.op.is_elementwise() || !inst.results.iter().any(is_float) => 0,
        Op::Unary(Not | Abs | Floor | Ceil) => 1,
        Op::Unary(_) | Op::Libdevice(_) => 14,
        Op::Binary(BinaryOp::Div | BinaryOp::DivExact) => 4,
        _ => 1,
    }
}

/// What an access remembers, in 64 bits each.
#[derive(Clone, Copy)]
pub struct History<'e> {
    address: V<'e>,
    latest_step: V<'e>,
    usual_step: V<'e>,
    /// From one row to the next.
    pitch: V<'e>,
}

/// Where a tile of pointers is expected to be next time.
pub struct Forecast<'e> {
    first: V<'e>,
    pitch: V<'e>,
    row_bits: u32,
    bytes: u32,
}

impl<'e> Lowering<'e> {
    fn history(&mut self, pointer: Value) -> History<'e> {
        if !self.histories.contains_key(&pointer) {
            let cells = self.allocate(DType::U64, 4);
            let [address, latest_step, usual_step, pitch] =
                [0, 8, 16, 24].map(|at| cells.offset(at));
            self.histories.insert(pointer, History { address, latest_step, usual_step, pitch });
        }
        self.histories[&pointer]
    }

    /// Notes where an access is this time, if it is prefetched.
    pub fn record_access(&mut self, id: Inst) {
        if !self.plan.streams.recorded.contains(&id) {
            return;
        }
        let pointer = self.kernel[id].access().pointer;
        let (history, now) = (self.history(pointer), self.scalar(pointer));
        let [address, latest, usual] = [history.address, history.latest_step, history.usual_step]
            .map(|cell| cell.load(Kind::Int(64), 1));
        // A step that is taken twice in a row becomes usual, and stays so through one jump.
        let step = now - address;
        let holds = step.equals(usual) | latest.equals(usual);
        history.usual_step.store(step.equals(latest).select(step, holds.select(usual, 0)));
        history.latest_step.store(step);
        history.address.store(now);
        let length = row_bits(self.shape(pointer)) + 1;
        if length < self.size(pointer) {
            history.pitch.store(self.value(pointer, &Cursor::default().plus(length)) - now);
        }
    }

    /// What the loop of this instruction is to prefetch.
    pub fn forecasts(&mut self, id: Inst) -> Vec<Forecast<'e>> {
        let plan = self.plan;
        let forecast = |&pointer: &Value| {
            let history = self.history(pointer);
            let [address, step, pitch] = [history.address, history.usual_step, history.pitch]
                .map(|cell| cell.load(Kind::Int(64), 1));
            let (row_bits, bytes) = (row_bits(self.shape(pointer)), self.element_bytes(pointer));
            Forecast { first: address + step, pitch, row_bits, bytes }
        };
        plan.streams.prefetched.get(&id).into_iter().flatten().map(forecast).collect()
    }

    /// Runs ahead of a vector of so many `bytes` at `first`, if these pointers are followed.
    pub fn prefetch_along_row(&self, pointer: Value, first: V<'e>, bytes: u32) {
        if self.plan.streams.followed.contains(&pointer) {
            for line in (0..bytes).step_by(CACHE_LINE) {
                (first + (BYTES_AHEAD + line)).to_pointer().prefetch(Cache::First);
            }
        }
    }

    /// Asks for the lines of the elements at `at`.
    pub fn prefetch_forecast(&self, forecast: &Forecast<'e>, at: &Cursor<'e>) {
        let &Forecast { first, pitch, row_bits, bytes } = forecast;
        let [row, column] = [!row_bits, row_bits].map(|bits| at.within(bits).start(self.e, 64));
        let start = first + row / (row_bits + 1) * pitch + column * bytes;
        for line in (0..at.width() * bytes).step_by(CACHE_LINE) {
            (start + line).to_pointer().prefetch(Cache::Second);
        }
    }
}
