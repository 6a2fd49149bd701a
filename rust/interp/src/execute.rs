//! Runs an instruction that has no blocks.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::take;
use std::sync::LazyLock;
use std::time::Instant;

use smallvec::SmallVec;
use tilecall_ir::{
    AccessOperands, CacheModifier, DType, DotOperands, HistogramOperands, Inst, Kernel,
    LookupOperands, OffsetOperands, Op, Value,
};

use crate::float::float_value;
use crate::lanes::{Lanes, NO_ORIGIN, Register, coordinates};
use crate::machine::Machine;
use crate::memory::{Outcome, Request};
use crate::shape::Around;
use crate::{Event, FaultKind, RunError, arithmetic, assumptions, cast, dot, shape};

impl Machine<'_, '_> {
    pub fn execute(&mut self, id: Inst) -> Outcome {
        let inst = &self.kernel[id];
        let Some(&result) = inst.results.first() else { return self.perform(id) };
        let mut out = take(&mut self.registers[result.index()]);
        out.marks.clear();
        let outcome = self.compute(id, &mut out);
        if self.debugger.checks.overflow || self.debugger.checks.hints {
            self.mark(id, &mut out);
        }
        self.registers[result.index()] = out;
        outcome
    }

    fn compute(&mut self, id: Inst, out: &mut Register) -> Outcome {
        let kernel = self.kernel;
        let registers = &self.registers;
        let inst = &kernel[id];
        let args = &inst.args[..];
        let result = kernel.ty(inst.results[0]);
        let arg = |value: Value| &registers[value.index()];
        let data = |value: Value| &arg(value).data;
        let ty = |value: Value| kernel.ty(value);
        let dtype = |value: Value| ty(value).element.storage();
        let around = |value: Value, axis: u8| Around::new(&ty(value).shape, axis);
        let storage = result.element.storage();
        let lanes = &mut out.data;
        match inst.op {
            Op::Const(bits) => lanes.set_scalar(storage.bytes() as usize, bits),
            Op::ProgramId(axis) => lanes.reset(1)[0] = self.program[usize::from(axis)],
            Op::NumPrograms(axis) => lanes.reset(1)[0] = self.grid[usize::from(axis)],
            Op::Arange { start } => lanes.fill(result.size(), |at| start.wrapping_add(at as i32)),

            Op::Unary(op) => arithmetic::unary(lanes, op, storage, data(inst.operand())),
            Op::Binary(op) => {
                let [a, b] = inst.sides();
                arithmetic::binary(lanes, op, storage, data(a), data(b));
            }
            Op::Compare(op) => {
                let [a, b] = inst.sides();
                arithmetic::compare(lanes, op, dtype(a), data(a), data(b));
            }
            Op::Fma => arithmetic::fma(lanes, storage, std::array::from_fn(|at| data(args[at]))),
            Op::Select => {
                let [a, b] = inst.sides();
                out.moved([arg(a), arg(b)], |out, [a, b]| {
                    arithmetic::select(out, data(inst.condition()), a, b)
                });
            }
            Op::Cast(rounding) => {
                cast::cast(
                    lanes,
                    data(inst.operand()),
                    (dtype(inst.operand()), storage),
                    rounding,
                    &mut self.cast_scratch,
                );
            }
            Op::Bitcast => {
                lanes.copy(data(inst.operand()));
                match (ty(inst.operand()).element.pointee(), result.element.pointee()) {
                    (Some(_), Some(_)) => out.origin.copy(&arg(inst.operand()).origin),
                    (None, Some(_)) => out.origin.reset(1)[0] = NO_ORIGIN,
                    (_, None) => {}
                }
            }
            Op::AddPtr => {
                let OffsetOperands { pointer, offset } = inst.offset();
                let pointee = result.element.pointee().expect("AddPtr gives a pointer");
                arithmetic::add_ptr(lanes, data(pointer), pointee, data(offset), dtype(offset));
                out.origin.copy(&arg(pointer).origin);
            }
            Op::Libdevice(_) => {
                let function = self.plans[id.index()].function.expect("planning found it");
                let operands: SmallVec<[&Lanes; 4]> = args.iter().copied().map(data).collect();
                function.apply(lanes, &operands);
            }

            Op::Reshape | Op::Hint(..) => out.copy(arg(inst.operand())),
            Op::Broadcast => {
                out.moved([arg(inst.operand())], |out, [x]| {
                    shape::broadcast(out, x, &ty(inst.operand()).shape, &result.shape)
                });
            }
            Op::Permute(ref order) => {
                out.moved([arg(inst.operand())], |out, [x]| {
                    shape::permute(out, x, &ty(inst.operand()).shape, order)
                });
            }
            Op::Slice { axis, start } => {
                let start = start as usize;
                let length = result.shape[usize::from(axis)] as usize;
                out.moved([arg(inst.operand())], |out, [x]| {
                    shape::slice(out, x, around(inst.operand(), axis), start, length)
                });
            }
            Op::Concat { axis } => {
                let [a, b] = inst.sides();
                let around = around(a, axis);
                out.moved([arg(a), arg(b)], |out, [a, b]| shape::concat(out, a, b, around));
            }
            Op::Gather { axis } => {
                let LookupOperands { table, index, .. } = inst.lookup();
                out.moved([arg(table)], |out, [source]| {
                    shape::gather(
                        out,
                        source,
                        around(table, axis),
                        data(index),
                        around(index, axis).length,
                    );
                });
            }
            Op::Scatter { axis } => {
                let LookupOperands { table, index, values } = inst.lookup();
                let values = values.expect("a scatter has values");
                out.moved([arg(table), arg(values)], |out, sources| {
                    shape::scatter(
                        out,
                        sources,
                        around(table, axis),
                        data(index),
                        around(index, axis).length,
                    );
                });
            }
            Op::Sort { descending } => {
                let row = result.shape.last().map_or(1, |&length| length as usize);
                shape::sort(lanes, data(inst.operand()), storage, row, descending);
            }
            Op::Histogram => {
                let HistogramOperands { values, mask } = inst.histogram();
                shape::histogram(lanes, data(values), data(mask), ty(values).size(), result.size());
            }
            Op::Dot(_) => {
                let DotOperands { a, b, acc } = inst.dot();
                dot::dot(lanes, [a, b, acc].map(|it| (data(it), ty(it))), &mut self.dot_scratch);
            }

            Op::Load(hints) => {
                let request = request(kernel, registers, inst.access());
                let acquires = hints.volatile
                    || hints.cache == Some(CacheModifier::Cv)
                    || self.waiting > 0
                    || self.plans[id.index()].steers;
                self.memory.load(lanes, request, data(inst.access().value), acquires)?;
            }
            Op::Atomic { op, .. } => {
                let request = request(kernel, registers, inst.access());
                self.memory.atomic(
                    lanes,
                    op,
                    request,
                    data(inst.access().value),
                    inst.access().expected.map(data),
                )?;
            }
            // Both clocks count nanoseconds.
            Op::Clock(_) => {
                static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
                lanes.reset(1)[0] = EPOCH.elapsed().as_nanos() as u64;
            }

            Op::InlineAsm(_) => unreachable!("inline assembly has been expanded"),
            Op::Store(_)
            | Op::Barrier
            | Op::Fence(_)
            | Op::Assume
            | Op::Assert(_)
            | Op::Print { .. }
            | Op::Probe(_) => {
                unreachable!("{} has no result", inst.op)
            }
            Op::Reduce { .. } | Op::Scan { .. } | Op::For { .. } | Op::While | Op::If => {
                unreachable!("{} has blocks", inst.op)
            }
        }
        Ok(())
    }

    /// Runs an instruction that has no result.
    fn perform(&mut self, id: Inst) -> Outcome {
        let inst = &self.kernel[id];
        let data = |value: Value| &self.registers[value.index()].data;
        match &inst.op {
            Op::Store(hints) => {
                let request = request(self.kernel, &self.registers, inst.access());
                self.memory.store(request, data(inst.access().value), hints.volatile)?;
            }
            Op::Assert(message) => {
                if let Some(lane) =
                    data(inst.condition()).slice::<u8>().iter().position(|&holds| holds == 0)
                {
                    return Err((lane, FaultKind::Assertion(message.clone())));
                }
            }
            Op::Assume if self.debugger.checks.hints && data(inst.condition()).bits(0) == 0 => {
                let matters = || assumptions::matters(self.kernel, inst.condition());
                if *self.plans[id.index()].matters.get_or_insert_with(matters) {
                    return Err((0, FaultKind::FalseAssumption));
                }
            }
            Op::Barrier | Op::Fence(_) | Op::Assume => {}
            op => unreachable!("{op} has a result"),
        }
        Ok(())
    }

    /// Lines look like `pid (0, 0, 0) idx (1, 2) prefix(operand 1) 3.000000`.
    pub fn print(&mut self, prefix: &str, hex: bool, values: &[Value]) -> Result<(), RunError> {
        if take(&mut self.has_printed) {
            return Ok(());
        }
        let mut emit = |line: &str| {
            match (&mut self.hooks.print, self.debugger.console) {
                (Some(print), _) => print(line),
                (_, Some(console)) if !console(Event::Line(line)) => {
                    return Err(RunError::Cancelled);
                }
                (_, Some(_)) => {}
                // A closed pipe is no reason to fail the kernel.
                _ => drop(std::io::stdout().write_all(format!("{line}\n").as_bytes())),
            }
            Ok(())
        };
        let [x, y, z] = self.program;
        let program = format!("pid ({x}, {y}, {z})");
        if values.is_empty() {
            emit(&format!("{program} {prefix}"))?;
        }
        for (operand, &value) in values.iter().enumerate() {
            let ty = self.kernel.ty(value);
            let lanes = &self.registers[value.index()].data;
            let hex = hex || ty.element.pointee().is_some();
            for lane in 0..ty.size() {
                let position: Vec<_> =
                    coordinates(&ty.shape, lane).iter().map(u32::to_string).collect();
                let mut line = format!("{program} idx ({}) {prefix}", position.join(", "));
                if values.len() > 1 {
                    write!(line, "(operand {operand}) ").expect("a string takes any text");
                }
                emit(&(line + &number_text(ty.element.storage(), lanes.bits(lane), hex)))?;
            }
        }
        Ok(())
    }
}

fn request<'a>(
    kernel: &Kernel,
    registers: &'a [Register],
    AccessOperands { pointer, mask, .. }: AccessOperands,
) -> Request<'a> {
    let ty = kernel.ty(pointer);
    Request {
        pointer: &registers[pointer.index()],
        mask: &registers[mask.index()].data,
        dtype: ty.element.pointee().expect("memory is reached through pointers"),
        len: ty.size(),
    }
}

pub fn number_text(dtype: DType, bits: u64, hex: bool) -> String {
    if hex {
        format!("0x{bits:0digits$x}", digits = 2 * dtype.bytes() as usize)
    } else if dtype.is_float() {
        format!("{:.6}", float_value(dtype, bits)).to_lowercase()
    } else {
        dtype.int_value(bits).to_string()
    }
}
