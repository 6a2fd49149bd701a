//! Which tiles are held in scratch memory, and which are worked out where they are used.
//!
//! Changes of shape and integer arithmetic are cheaper to repeat than to store. Anything else that
//! is elementwise moves into its consumer if each element is wanted once, and so does a load from
//! memory that the kernel never writes. A long row of such memory is read again by each of a few
//! consumers, with a few casts and sums on it, since a copy would crowd it out of the first cache.

use rustc_hash::FxHashMap;
use tilecall_interp::LibdeviceFunction;
use tilecall_ir::{BinaryOp, Block, Inst, InstData, Kernel, LaunchFacts, Op, Value};
use tilecall_passes::{
    IndexAnalysis, PointerOrigins, Structure, UnitSteps, Waits, depth_of, operand_map,
};

use super::fusion::Fusion;
use super::rows::row_bits;
use super::streams::Streams;
use crate::CompileError;
use crate::layout::{BitMatrix, axis_bits, lowest_bits};

/// Deferred values are evaluated recursively and per use, so long chains are cut by holding one.
const MAX_DEPTH: u32 = 32;
/// A row of this many elements pays for the checks that come before each loop that loads it.
const LONG_ROW: u32 = 256;
/// How many instructions on floats may be repeated with the load of a long row.
const MAX_REPEATED_STEPS: u32 = 3;

pub struct CpuPlan<'k> {
    pub kernel: &'k Kernel,
    pub index: IndexAnalysis,
    pub origins: PointerOrigins,
    pub structure: Structure,
    pub waits: Waits,
    pub functions: FxHashMap<Value, LibdeviceFunction>,
    steps: UnitSteps,
    deferred: Vec<bool>,
    pub fusion: Fusion,
    pub streams: Streams,
}

impl<'k> CpuPlan<'k> {
    pub fn new(kernel: &'k Kernel, facts: &LaunchFacts) -> Result<Self, CompileError> {
        let mut plan = Self {
            kernel,
            index: IndexAnalysis::without_hints(kernel, facts),
            origins: PointerOrigins::new(kernel),
            structure: Structure::new(kernel),
            waits: Waits::new(kernel, facts.disjoint),
            functions: find_functions(kernel)?,
            steps: UnitSteps::new(kernel),
            deferred: vec![false; kernel.value_count()],
            fusion: Fusion::default(),
            streams: Streams::default(),
        };
        let insts = kernel.walk(Kernel::BODY);
        let mut depths = vec![0; kernel.value_count()];
        for inst in insts.iter().map(|&inst| &kernel[inst]) {
            let depth =
                depth_of(inst) + inst.args.iter().map(|arg| depths[arg.index()]).max().unwrap_or(0);
            if plan.can_defer(inst, facts) && depth <= MAX_DEPTH {
                depths[inst.results[0].index()] = depth;
                plan.deferred[inst.results[0].index()] = true;
            }
        }
        plan.hold_what_is_reused(&insts);
        plan.fusion = Fusion::new(&plan);
        plan.streams = Streams::new(&plan);
        Ok(plan)
    }

    fn can_defer(&self, inst: &InstData, facts: &LaunchFacts) -> bool {
        let [result] = inst.results[..] else { return false };
        let can_move = match &inst.op {
            Op::Load(hints) => {
                let written = self.origins.written();
                let apart =
                    facts.disjoint && !written.meets(self.origins.of(inst.access().pointer));
                !hints.volatile && (written.is_empty() || apart)
            }
            _ => self.is_computed(inst),
        };
        can_move && self.kernel.ty(result).size() > 1
    }

    /// Whether any element of the result can be had without the others, and without memory.
    pub fn is_computed(&self, inst: &InstData) -> bool {
        inst.op.is_elementwise()
            || matches!(inst.op, Op::Arange { .. } | Op::Const(_))
            || operand_map(self.kernel, inst).is_some()
    }

    fn is_cheap(&self, inst: &InstData) -> bool {
        let is_float = |value: &Value| self.kernel.ty(*value).element.storage().is_float();
        match inst.op {
            Op::Load(_) | Op::Libdevice(_) | Op::Concat { .. } => false,
            Op::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::MulHigh) => false,
            _ if operand_map(self.kernel, inst).is_some() => true,
            _ => !inst.args.iter().chain(&inst.results).any(is_float),
        }
    }

    /// The values that each consumer may compute again, with their number of steps: one load of
    /// long rows, followed by a few casts, selects, sums or differences.
    ///
    /// A product is left out: it could be fused into one consumer's sum and rounded for another.
    fn repeatable_values(&self, insts: &[Inst]) -> FxHashMap<Value, u32> {
        use BinaryOp::{Add, Sub};
        let (kernel, mut repeatable) = (self.kernel, FxHashMap::default());
        // Free tiles are made from scalars and ranges alone.
        let mut is_free = vec![false; kernel.value_count()];
        for inst in insts.iter().map(|&inst| &kernel[inst]) {
            let Some(&result) = inst.results.first().filter(|&&it| self.is_deferred(it)) else {
                continue;
            };
            let mut tiles =
                inst.args.iter().filter(|&&it| kernel.ty(it).size() > 1 && !is_free[it.index()]);
            let steps = match (&inst.op, tiles.next(), tiles.next()) {
                (Op::Load(_), None, _) => {
                    let is_long = row_bits(&kernel.ty(result).shape) + 1 >= LONG_ROW;
                    (is_long && self.is_row_contiguous(inst.access().pointer)).then_some(0)
                }
                (_, None, _) => {
                    is_free[result.index()] = self.is_cheap(inst);
                    None
                }
                (Op::Cast(_), Some(&from), _) if self.is_slow_cast(from, result) => None,
                (Op::Cast(_) | Op::Select | Op::Binary(Add | Sub), Some(from), None) => {
                    repeatable.get(from).map(|steps| steps + 1)
                }
                _ => None,
            };
            repeatable.extend(steps.filter(|&it| it <= MAX_REPEATED_STEPS).map(|it| (result, it)));
        }
        repeatable
    }

    fn is_slow_cast(&self, from: Value, to: Value) -> bool {
        let [from, to] = [from, to].map(|value| self.kernel.ty(value).element.storage());
        from.is_fp8() || to.bits() <= from.bits()
    }

    /// Whether a vector of the value takes so little code that a dot can have a copy for each register.
    pub fn is_at_hand(&self, value: Value) -> bool {
        use BinaryOp::{Add, Mul, Sub};
        let kernel = self.kernel;
        let is_stored = |mut value: Value| loop {
            match kernel.producer(value).filter(|_| self.is_deferred(value)) {
                Some(inst) if matches!(inst.op, Op::Broadcast | Op::Reshape) => {
                    value = inst.operand()
                }
                other => return other.is_none(),
            }
        };
        let is_one_step = |inst: &InstData| {
            matches!(inst.op, Op::Binary(Add | Sub | Mul))
                && inst.sides().into_iter().all(is_stored)
        };
        is_stored(value) || kernel.producer(value).is_some_and(is_one_step)
    }

    /// Goes from uses to definitions, counting how often each element is asked for.
    fn hold_what_is_reused(&mut self, insts: &[Inst]) {
        const OFTEN: u32 = 5;
        let repeatable = self.repeatable_values(insts);
        let (kernel, structure) = (self.kernel, &self.structure);
        let mut demands = vec![0; kernel.value_count()];
        // The operand through which a value was last asked for. What is asked for through one
        // operand, by way of elementwise instructions alone, is worked out once.
        let mut askers: Vec<Option<(Inst, usize)>> = vec![None; kernel.value_count()];
        let repeats = |value: Value, user: Block| {
            let home = structure.defining_block(kernel, value);
            structure.loops_around(user).len() > structure.loops_around(home).len()
        };
        for &block in insts.iter().flat_map(|&inst| &kernel[inst].blocks) {
            for &value in &kernel[block].yields {
                demands[value.index()] += if repeats(value, block) { OFTEN } else { 1 };
            }
        }
        for &id in insts.iter().rev() {
            let (inst, mut passed_on, mut inherited) = (&kernel[id], 1, None);
            if let Some(result) = inst.results.first().filter(|it| self.deferred[it.index()]) {
                let most = if repeatable.contains_key(result) { OFTEN - 1 } else { 1 };
                match demands[result.index()] {
                    demand if demand > most && !self.is_cheap(inst) => {
                        self.deferred[result.index()] = false;
                    }
                    demand => (passed_on, inherited) = (demand.min(OFTEN), askers[result.index()]),
                }
            }
            // A concatenation evaluates both sides for each element.
            let spreads = matches!(inst.op, Op::Broadcast | Op::Concat { .. });
            for (position, &arg) in inst.args.iter().enumerate() {
                let asker = match inst.op.is_elementwise() {
                    true => inherited.unwrap_or((id, 0)),
                    false => (id, position),
                };
                if spreads || passed_on == OFTEN || repeats(arg, structure.block_of(id)) {
                    demands[arg.index()] += OFTEN;
                } else if askers[arg.index()].replace(asker) != Some(asker) || passed_on > 1 {
                    demands[arg.index()] += passed_on;
                }
            }
        }
    }

    pub fn is_deferred(&self, value: Value) -> bool {
        self.deferred[value.index()]
    }

    /// Whether a held tile is computed in the loop of a later reduction.
    pub fn is_fused(&self, value: Value) -> bool {
        self.fusion.has(value)
    }

    /// Whether the pointers are proven adjacent along all of the innermost axis.
    pub fn is_row_contiguous(&self, pointer: Value) -> bool {
        let bits = row_bits(&self.kernel.ty(pointer).shape).count_ones();
        self.is_contiguous(pointer, &BitMatrix::identity(bits))
    }

    /// Whether a combining block holds nothing but arithmetic, and so can run on vectors.
    pub fn is_arithmetic(&self, block: Block) -> bool {
        let kernel = self.kernel;
        kernel[block].insts.iter().map(|&inst| &kernel[inst]).all(|inst| {
            (self.is_computed(inst) || matches!(inst.op, Op::ProgramId(_)))
                && inst.args.iter().chain(&inst.results).all(|&x| kernel.ty(x).size() == 1)
        })
    }

    /// Whether the pointers, or integers, are proven adjacent along these index bits, taken in order.
    pub fn is_contiguous(&self, pointer: Value, lanes: &[u32]) -> bool {
        let shape = &self.kernel.ty(pointer).shape;
        (0..shape.len()).any(|axis| {
            let length = self.index.axis(pointer, axis).contiguity;
            let run = lowest_bits(axis_bits(shape, axis), length.ilog2());
            crate::layout::each_bit(run).take(lanes.len()).eq(lanes.iter().copied())
        })
    }

    /// The index bits of the axis along which the pointers seem to be adjacent.
    pub fn adjacent_axis(&self, pointer: Value) -> u32 {
        let shape = &self.kernel.ty(pointer).shape;
        let evidence = |&axis: &usize| {
            let seems_adjacent = self.steps.of(pointer) & axis_bits(shape, axis) != 0;
            (self.index.axis(pointer, axis).contiguity, seems_adjacent, shape[axis] > 1)
        };
        (0..shape.len()).max_by_key(evidence).map_or(0, |axis| axis_bits(shape, axis))
    }

    /// The index bit along which `value` reads adjacent memory, if it reads any.
    pub fn grain(&self, value: Value) -> Option<u32> {
        let Some(inst) = self.kernel.producer(value).filter(|_| self.is_deferred(value)) else {
            return (self.kernel.ty(value).size() > 1).then_some(1);
        };
        self.grain_of_result(inst)
    }

    /// The grain of the result of an instruction that is being computed.
    pub fn grain_of_result(&self, inst: &InstData) -> Option<u32> {
        match (&inst.op, operand_map(self.kernel, inst)) {
            (Op::Load(_), _) => Some(lowest_bits(self.adjacent_axis(inst.access().pointer), 1)),
            (Op::Broadcast, _) => None,
            (_, Some(map)) => Some(map.source_of(self.grain(inst.args[0])?)),
            // Following one operand keeps this linear.
            (Op::Select, _) => self.grain(inst.sides()[0]),
            _ => self.grain(*inst.args.first()?),
        }
    }

    /// Roughly the element operations in one pass through `block`, with each loop run once.
    pub fn work(&self, block: Block) -> u64 {
        const PER_INSTRUCTION: u64 = 16;
        let of = |inst: &InstData| {
            let sizes = inst.args.iter().chain(&inst.results).map(|&x| self.kernel.ty(x).size());
            let depth = match inst.op {
                Op::Dot(_) => self.kernel.ty(inst.dot().a).shape.last().map_or(1, |&k| k.into()),
                _ => 1,
            };
            PER_INSTRUCTION + depth * sizes.max().unwrap_or(0) as u64
        };
        self.kernel.walk(block).into_iter().map(|inst| of(&self.kernel[inst])).sum::<u64>()
            + PER_INSTRUCTION
    }
}

/// Also refuses what cannot run.
fn find_functions(kernel: &Kernel) -> Result<FxHashMap<Value, LibdeviceFunction>, CompileError> {
    let mut functions = FxHashMap::default();
    for inst in kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]) {
        let refuse = |what| CompileError::UnsupportedOnCpu { what, span: inst.span };
        if let Op::Libdevice(symbol) = &inst.op {
            let function = LibdeviceFunction::of(kernel, inst, symbol).map_err(refuse)?;
            functions.insert(inst.result(), function);
        }
    }
    Ok(functions)
}
