//! A tile's elements by the bits of their row-major index: where instructions move them, and along
//! which bits a value is constant or counts up.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, InstData, Kernel, Op, Value};

use crate::IndexAnalysis;
use crate::bits::{BitMatrix, each_bit, lowest_bits};

/// The width of the index of a tile of this shape.
pub fn index_bits(shape: &[u32]) -> u32 {
    shape.iter().map(|length| length.ilog2()).sum()
}

/// The index bits that make up the coordinate along `axis`.
pub fn axis_bits(shape: &[u32], axis: usize) -> u32 {
    (shape[axis] - 1) << index_bits(&shape[axis + 1..])
}

/// How much of a chain's length an instruction takes. Each permutation can double the orders in
/// which its operands are evaluated, so a chain has room for only a few.
pub fn depth_of(inst: &InstData) -> u32 {
    if matches!(inst.op, Op::Permute(_)) { 8 } else { 1 }
}

pub fn bits_of(kernel: &Kernel, value: Value) -> u32 {
    index_bits(&kernel.ty(value).shape)
}

/// For an instruction that only moves elements: from its result's index to its operands'. A
/// slice's start is to be added, and a concatenation's choice of operand maps to 0.
pub fn operand_map(kernel: &Kernel, inst: &InstData) -> Option<BitMatrix> {
    let from = &kernel.ty(*inst.args.first()?).shape;
    let to = &kernel.ty(*inst.results.first()?).shape;
    let along = |source_axis: &dyn Fn(usize) -> usize| {
        let axes = (0..to.len()).rev().flat_map(|axis| {
            let bits = if from.is_empty() { 0 } else { axis_bits(from, source_axis(axis)) };
            each_bit(bits).chain(std::iter::repeat(0)).take(to[axis].ilog2() as usize)
        });
        Some(axes.collect())
    };
    match &inst.op {
        Op::Reshape | Op::Hint(..) => Some(BitMatrix::identity(index_bits(to))),
        Op::Broadcast | Op::Slice { .. } | Op::Concat { .. } => along(&|axis| axis),
        Op::Permute(order) => along(&|axis| usize::from(order[axis])),
        _ => None,
    }
}

/// The index bits along which a value is proven not to change.
pub fn constant_bits(kernel: &Kernel, index: &IndexAnalysis, value: Value) -> u32 {
    let shape = &kernel.ty(value).shape;
    let run = |axis| lowest_bits(axis_bits(shape, axis), index.axis(value, axis).constancy.ilog2());
    (0..shape.len()).map(run).sum()
}

/// For each value, the index bits along which a range was added into it unscaled. The index
/// analysis cannot prove such addresses adjacent when a 32-bit offset might wrap between them.
pub struct UnitSteps(FxHashMap<Value, u32>);

impl UnitSteps {
    pub fn new(kernel: &Kernel) -> Self {
        use BinaryOp::{Add, Max, Min, Rem, Sub};
        let mut steps = Self(FxHashMap::default());
        for inst in kernel.walk(Kernel::BODY) {
            let inst = &kernel[inst];
            let inherited = inst.args.iter().fold(0, |all, &arg| all | steps.of(arg));
            let bits = match (&inst.op, operand_map(kernel, inst)) {
                (_, Some(map)) => map
                    .iter()
                    .zip(0..)
                    .map(|(&to, bit)| u32::from(to & inherited != 0) << bit)
                    .sum(),
                (Op::Arange { .. }, _) => kernel.ty(inst.result()).shape[0] - 1,
                (Op::AddPtr | Op::Cast(_) | Op::Select, _) => inherited,
                (Op::Binary(Add | Sub | Rem | Min | Max), _) => inherited,
                _ => continue,
            };
            steps.0.insert(inst.result(), bits);
        }
        steps
    }

    pub fn of(&self, value: Value) -> u32 {
        self.0.get(&value).copied().unwrap_or(0)
    }
}

/// For a change of shape that keeps its result's `axis` whole, which of the operand's that was.
pub fn source_axis(kernel: &Kernel, inst: &InstData, axis: usize) -> Option<usize> {
    let [from, to] = [inst.args.first()?, &inst.results[0]].map(|&it| &kernel.ty(it).shape);
    let inside = |shape: &[u32], axis: usize| shape[axis..].iter().product::<u32>();
    let is_whole = |&source: &usize| from.get(source) == Some(&to[axis]);
    match &inst.op {
        Op::Broadcast => Some(axis).filter(is_whole),
        Op::Permute(order) => Some(order[axis].into()),
        Op::Reshape => {
            (0..from.len()).filter(is_whole).find(|&it| inside(from, it) == inside(to, axis))
        }
        _ => None,
    }
}
