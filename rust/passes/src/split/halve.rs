//! Copies a kernel, with each instruction in every cut that is needed of it.

use rustc_hash::FxHashMap;
use tilecall_ir::{
    BinaryOp, Block, Builder, Comparison, DType, Hint, InstData, Kernel, Op, Type, Value, Values,
};

use super::cuts::{Cut, Cuts, operand_cuts};
use crate::index::WIDEST_ACCESS;
use crate::remove_dead;

/// The kernel for a grid whose first axis is twice as long. The old one had at most `grid_limit`.
pub fn halve(kernel: &Kernel, cuts: &Cuts, grid_limit: u32) -> Kernel {
    let mut out = Builder::new(kernel.clone());
    out.kernel[Kernel::BODY].insts.clear();
    let word = Type::scalar(DType::I32);
    let [id, width] =
        [Op::ProgramId(0), Op::NumPrograms(0)].map(|op| out.value(op, &[], word.clone()));
    let [program, programs] = [id, width].map(|whole| {
        let (natural, two) = (out.cast(whole, DType::U32), out.constant(DType::U32, 2));
        let halved = out.binary(BinaryOp::Div, natural, two);
        out.cast(halved, DType::I32)
    });
    let positive = Hint::Within { low: 1, high: grid_limit.into() };
    let programs = out.value(Op::Hint(positive, Default::default()), &[programs], word);
    let [zero, one] = [0, 1].map(|bits| out.constant(DType::I32, bits));
    let half = out.binary(BinaryOp::And, id, one);
    let is_first = out.compare(Comparison::Eq, half, zero);
    let params = kernel.params().iter().map(|param| ((param.value, Cut::Whole), param.value));
    let values = params.collect();
    let mut halver = Halver { kernel, cuts, out, values, program, programs, half, is_first };
    halver.inline(Kernel::BODY);
    remove_dead(&halver.out.kernel)
}

struct Halver<'a> {
    kernel: &'a Kernel,
    cuts: &'a Cuts<'a>,
    out: Builder,
    values: FxHashMap<(Value, Cut), Value>,
    /// What `program_id(0)` and `num_programs(0)` were.
    program: Value,
    programs: Value,
    /// 0 or 1.
    half: Value,
    is_first: Value,
}

impl Halver<'_> {
    fn ty(&self, (value, cut): (Value, Cut)) -> Type {
        let mut ty = self.kernel.ty(value).clone();
        if let Cut::Along(axis) = cut {
            ty.shape[axis] /= 2;
        }
        ty
    }

    fn get(&self, old: &[(Value, Cut)]) -> Values {
        old.iter().map(|key| self.values[key]).collect()
    }

    fn inline(&mut self, block: Block) {
        let kernel = self.kernel;
        for &inst in &kernel[block].insts {
            if kernel[inst].op.is_control() {
                self.control(&kernel[inst]);
            } else {
                self.cuts.of_inst(inst).iter().for_each(|&cut| self.plain(&kernel[inst], cut));
            }
        }
    }

    /// `values`, which end with one for each of `slots`. The others are scalars.
    fn in_cuts(&self, values: &[Value], slots: &[Value]) -> Vec<(Value, Cut)> {
        let (scalars, carried) = values.split_at(values.len() - slots.len());
        let carried = carried.iter().zip(slots).flat_map(|(&value, &slot)| {
            self.cuts.of_value(slot).iter().map(move |&cut| (value, cut))
        });
        scalars.iter().map(|&value| (value, Cut::Whole)).chain(carried).collect()
    }

    /// Copies a block that takes the values of the slots `taken`, and yields those of `given`.
    fn block(&mut self, old: Block, taken: &[Value], given: &[Value]) -> Block {
        let block = self.out.kernel.add_block();
        for key in self.in_cuts(&self.kernel[old].params, taken) {
            let ty = self.ty(key);
            self.values.insert(key, self.out.kernel.add_block_param(block, ty));
        }
        let outer = std::mem::replace(&mut self.out.block, block);
        self.inline(old);
        self.out.kernel[block].yields = self.get(&self.in_cuts(&self.kernel[old].yields, given));
        self.out.block = outer;
        block
    }

    fn control(&mut self, inst: &InstData) {
        let carried = if inst.op.is_loop() { &inst.results[..] } else { &[] };
        let args = self.get(&self.in_cuts(&inst.args, carried));
        let blocks = Vec::from_iter(inst.blocks.iter().enumerate().map(|(position, &block)| {
            let is_test = inst.op == Op::While && position == 0;
            self.block(block, carried, if is_test { &[] } else { &inst.results })
        }));
        self.out.span = inst.span;
        self.emit(inst.op.clone(), &args, &blocks, self.in_cuts(&inst.results, &inst.results));
    }

    fn emit(&mut self, op: Op, args: &[Value], blocks: &[Block], results: Vec<(Value, Cut)>) {
        let types = Vec::from_iter(results.iter().map(|&key| self.ty(key)));
        self.values.extend(results.into_iter().zip(self.out.inst(op, args, blocks, &types)));
    }

    fn plain(&mut self, inst: &InstData, cut: Cut) {
        let cuts = operand_cuts(self.kernel, inst, cut).expect("every cut was found by this rule");
        let mut args = self.get(&Vec::from_iter(inst.args.iter().copied().zip(cuts)));
        let blocks = Vec::from_iter(inst.blocks.iter().map(|&block| self.block(block, &[], &[])));
        let results = Vec::from_iter(inst.results.iter().map(|&result| (result, cut)));
        let mut op = inst.op.clone();
        self.out.span = inst.span;
        let value = match (&mut op, cut) {
            (Op::ProgramId(0), _) => Some(self.program),
            (Op::NumPrograms(0), _) => Some(self.programs),
            (&mut Op::Arange { start }, Cut::Along(_)) => {
                Some(self.own_range(start, self.ty(results[0]).shape[0]))
            }
            (Op::Hint(hint, figures), Cut::Along(axis)) if !figures.is_empty() => {
                // A run may now end at the cut, and the next is only as aligned as the cut is.
                let length = self.ty(results[0]).shape[axis];
                let limited =
                    if *hint == Hint::MultipleOf { 0..figures.len() } else { axis..axis + 1 };
                figures[limited].iter_mut().for_each(|figure| *figure = length.min(*figure));
                (length < WIDEST_ACCESS).then_some(args[0])
            }
            (Op::Store(_) | Op::Atomic { .. }, Cut::Whole) => {
                let mut access = inst.access().map(|old| self.values[&(old, cut)]);
                let shape = self.out.ty(access.mask).shape.clone();
                let is_first = self.out.broadcast(self.is_first, &shape);
                access.mask = self.out.binary(BinaryOp::And, access.mask, is_first);
                args = access.args(&inst.op);
                None
            }
            _ => None,
        };
        match value {
            Some(value) => drop(self.values.insert(results[0], value)),
            None => self.emit(op, &args, &blocks, results),
        }
    }

    /// This half's `length` numbers, of twice as many from `start`.
    fn own_range(&mut self, start: i32, length: u32) -> Value {
        let first = self.out.arange(start, length);
        let step = self.out.constant(DType::I32, length.into());
        let offset = self.out.binary(BinaryOp::Mul, self.half, step);
        let offsets = self.out.broadcast(offset, &[length]);
        self.out.binary(BinaryOp::Add, first, offsets)
    }
}
