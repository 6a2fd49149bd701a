//! Values that the forward pass saves, because the backward pass cannot find them again cheaply.
//!
//! A tape holds one tile for each program and each iteration of the loops around its value. The
//! backward pass asks for a tape wherever it might need one. Only those that outlive the removal of
//! dead code are recorded.
//!
//! What a loop carries is saved only as often as a budget allows, which follows the size of the
//! launch's arrays. So its memory cannot grow faster than they do.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, Block, Comparison, DType, Definition, Inst, Kernel, Value};

use crate::draft::Draft;
use crate::footprint::Footprint;
use crate::launch::Subject;
use crate::plan::{Plan, Recording, Size, Source, line_of};
use crate::rewrite::{Copier, Rewrite};
use crate::structure::for_loop;

const MOST_BYTES: u64 = 1 << 33;
/// Fewer checkpoints would not repay the forward pass that saves them.
const LEAST_CHECKPOINTS: u64 = 8;

struct Tape {
    value: Value,
    buffer: usize,
    /// The loops around the value, outermost first, each with the most iterations that are saved.
    loops: Vec<(Inst, u64)>,
    /// The innermost loop saves one in so many iterations.
    interval: u64,
}

pub(crate) struct Tapes<'a> {
    /// The kernel that records. Later forms of it keep its values' numbers.
    recorded: &'a Subject<'a>,
    footprint: &'a Footprint,
    tapes: Vec<Tape>,
}

impl<'a> Tapes<'a> {
    pub fn new(recorded: &'a Subject<'a>, footprint: &'a Footprint) -> Self {
        Self { recorded, footprint, tapes: Vec::new() }
    }

    /// One in how many iterations of a loop can save these carried values.
    pub fn interval(&self, inst: Inst, values: &[Value]) -> Option<u64> {
        let Some(&first) = values.first() else { return Some(1) };
        let Subject { kernel, launch, .. } = self.recorded;
        let loops = self.loops_around(first)?;
        let (&(_, trips), outer) = loops.split_last().filter(|(it, _)| it.0 == inst)?;
        let bytes = values.iter().map(|&value| {
            let ty = kernel.ty(value);
            Some(ty.size() as u64 * u64::from(ty.element.number()?.bytes()))
        });
        let each = bytes.sum::<Option<u64>>()?.checked_mul(launch.programs()?)?;
        let each = outer.iter().try_fold(each, |bytes, &(_, trips)| bytes.checked_mul(trips))?;
        let room = launch.budget().min(MOST_BYTES).checked_div(each)?;
        (room >= trips.min(LEAST_CHECKPOINTS)).then(|| trips.div_ceil(room))
    }

    /// Loads what `value` was in this program and iteration, unless no tape can hold it.
    pub fn load(&mut self, copier: &mut Copier, plan: &mut Plan, value: Value) -> Option<Value> {
        self.load_checkpoint(copier, plan, value, 1)
    }

    /// The same for a value that is saved at intervals, in an iteration that saves it.
    pub fn load_checkpoint(
        &mut self,
        copier: &mut Copier,
        plan: &mut Plan,
        value: Value,
        interval: u64,
    ) -> Option<Value> {
        if self.tapes.iter().all(|tape| tape.value != value) {
            let tape = self.reserve(plan, value, interval)?;
            self.tapes.push(tape);
        }
        let tape = self.tapes.iter().find(|tape| tape.value == value)?;
        let pointers = self.pointers(copier, plan, tape);
        let mask = copier.out.all_lanes(pointers);
        Some(copier.out.load(pointers, mask))
    }

    /// Outermost first, each with its most iterations. Absent if the forward pass lacks the value.
    fn loops_around(&self, value: Value) -> Option<Vec<(Inst, u64)>> {
        let Subject { kernel, structure, .. } = self.recorded;
        (value.index() < kernel.value_count()).then_some(())?;
        let mut loops = Vec::new();
        for inst in structure.loops_around(kernel, structure.block_of(kernel, value)) {
            loops.insert(0, (inst, self.footprint.most_trips(inst)?.max(1)));
        }
        Some(loops)
    }

    fn reserve(&self, plan: &mut Plan, value: Value, interval: u64) -> Option<Tape> {
        let Subject { kernel, launch, .. } = self.recorded;
        let mut loops = self.loops_around(value)?;
        if let Some((_, trips)) = loops.last_mut() {
            *trips = trips.div_ceil(interval);
        }
        let ty = kernel.ty(value);
        let dtype = ty.element.number()?;
        let each = launch.programs()?.checked_mul(ty.size() as u64)?;
        let elements =
            loops.iter().try_fold(each, |count, &(_, trips)| count.checked_mul(trips))?;
        (elements <= MOST_BYTES / u64::from(dtype.bytes())).then_some(())?;
        let name = format!("tape.{}", self.tapes.len());
        let buffer = plan.add(name, dtype, Size::Elements(elements), Source::Tape);
        Some(Tape { value, buffer, loops, interval })
    }

    fn pointers(&self, copier: &mut Copier, plan: &Plan, tape: &Tape) -> Value {
        let kernel = &self.recorded.kernel;
        let grid = self.recorded.launch.grid.expect("a tape has a size");
        let mut slot = copier.out.program_number(grid);
        for (depth, &(inst, trips)) in (1..).zip(&tape.loops) {
            let mut trip = trip(copier, inst);
            if depth == tape.loops.len() && tape.interval > 1 {
                trip = copier.out.with(BinaryOp::Div, trip, tape.interval as i64);
            }
            let outer = copier.out.with(BinaryOp::Mul, slot, trips as i64);
            slot = copier.out.add(outer, trip);
        }
        let base = copier.out.pointer_to(plan, tape.buffer);
        copier.out.tile_pointers(base, slot, &kernel.ty(tape.value).shape)
    }

    /// Gives the plan the recording that its steps need, if any.
    pub fn record(mut self, plan: &mut Plan) {
        self.tapes.retain(|tape| plan.uses(tape.buffer));
        if self.tapes.is_empty() {
            return;
        }
        let Subject { kernel, structure, .. } = self.recorded;
        let mut copier = Copier::new(kernel, Draft::of(self.recorded));
        for tape in &self.tapes {
            copier.out.pointer_to(plan, tape.buffer);
            let (what, inst) = match kernel.definition(tape.value) {
                Definition::Result(inst, _) => ("a result of", Some(inst)),
                Definition::Param(block, _) => ("a value carried by", structure.owner(block)),
            };
            let line = inst.map(|it| line_of(kernel, &kernel[it]));
            let buffer = &plan.buffers[tape.buffer];
            if let (Some(line), Size::Elements(elements)) = (line, buffer.size) {
                let bytes = elements * u64::from(buffer.dtype.bytes());
                plan.remarks.push(format!("a tape of {bytes} bytes holds {what} {line}"));
            }
        }
        let by_value = self.tapes.iter().map(|tape| (tape.value, tape)).collect();
        let mut recorder = Recorder { tapes: &self, by_value, plan, copier };
        recorder.inline(Kernel::BODY);
        let mut kernel = tilecall_passes::remove_dead(&recorder.copier.out.kernel);
        kernel.name += "_recording";
        let is_small = self.tapes.iter().all(|tape| tape.loops.is_empty());
        let tapes = self.tapes.iter().map(|tape| tape.buffer).collect();
        plan.recording = Some(Recording { kernel, grid: None, tapes, is_small });
    }
}

/// How many iterations of a loop come before the current one, as an `i64`.
fn trip(copier: &mut Copier, inst: Inst) -> Value {
    let it = for_loop(copier.source, inst);
    let [index, start, step] = [it.index, it.start, it.step].map(|it| copier.get(it));
    let trip = copier.out.trip(index, start, step);
    copier.out.cast(trip, DType::I64)
}

struct Recorder<'a> {
    tapes: &'a Tapes<'a>,
    by_value: FxHashMap<Value, &'a Tape>,
    plan: &'a Plan,
    copier: Copier<'a>,
}

impl Recorder<'_> {
    fn save(&mut self, values: &[Value]) {
        for tape in values.iter().filter_map(|value| self.by_value.get(value)) {
            let pointers = self.tapes.pointers(&mut self.copier, self.plan, tape);
            let mut mask = self.copier.out.all_lanes(pointers);
            if let Some(&(inst, _)) = tape.loops.last().filter(|_| tape.interval > 1) {
                let trip = trip(&mut self.copier, inst);
                let out = &mut self.copier.out;
                let since = out.with(BinaryOp::Rem, trip, tape.interval as i64);
                let is_due = out.is(Comparison::Eq, since, 0);
                let shape = out.shape(mask);
                mask = out.broadcast(is_due, &shape);
            }
            let value = self.copier.get(tape.value);
            self.copier.out.store(pointers, value, mask);
        }
    }
}

impl<'a> Rewrite<'a> for Recorder<'a> {
    fn copier(&mut self) -> &mut Copier<'a> {
        &mut self.copier
    }

    fn inst(&mut self, inst: Inst) {
        self.copy(inst);
        self.save(&self.copier.source[inst].results);
    }

    fn enter(&mut self, block: Block) {
        self.save(&self.copier.source[block].params);
    }
}
