//! Cheaper arithmetic between two dots, which is what bounds attention.
//!
//! - `max(x * s)` becomes `max(x) * s`. Rounding keeps order, so the bits are the same if `s` is positive
//!   and finite. Any other `s` is first multiplied into `x`, under a branch, and then counts as 1.
//!   The product is left only in the sums that it is fused into.
//! - `exp(x)` becomes `exp(x / 2)²` where it is only summed, and rounded into dots' operands. That
//!   loses one bit of 22, and gives subnormal results in three instructions where PTX takes five.

use std::f32::consts::LOG2_E;

use rustc_hash::FxHashSet;
use tilecall_ir::{
    BinaryOp, Builder, Comparison, DType, Definition, DotPrecision, Inst, Kernel, Op, UnaryOp,
    Value,
};
use tilecall_passes::{Structure, Users, users};

use super::insert_before;
use crate::GpuOptions;

pub fn cheapen_scores(builder: &mut Builder, options: &GpuOptions) {
    let (structure, insts) = (Structure::new(&builder.kernel), builder.kernel.walk(Kernel::BODY));
    let users = users(&builder.kernel);
    let uses = Uses { kernel: &builder.kernel, structure: &structure, users };
    let weights = Vec::from_iter(insts.iter().copied().filter(|&inst| uses.makes_weights(inst)));
    let maxima = insts.iter().filter_map(|&inst| Some((inst, uses.scaled_operand(inst)?)));
    // Behind `mma.sync`, the branch on the scale costs more registers than a large tile leaves.
    let pays = options.fp_fusion && options.capabilities().wgmma;
    let maxima = Vec::from_iter(maxima.filter(|_| pays));
    for inst in weights {
        insert_before(builder, structure.block_of(inst), inst, |builder| {
            square_root_first(builder, inst)
        });
    }
    for (inst, factors) in maxima {
        scale_afterwards(builder, &structure, inst, factors);
    }
}

struct Uses<'a> {
    kernel: &'a Kernel,
    structure: &'a Structure,
    users: Users,
}

impl Uses<'_> {
    /// The instructions that use a value, unless a block yields it.
    fn of(&self, value: Value) -> Option<&[Inst]> {
        let users = self.users.get(&value)?;
        (users.len() == self.structure.use_count(value) as usize).then_some(users)
    }

    /// For `max(x * s)` of a dot's result, `x` and the scalar `s`, if the product is needed no more.
    fn scaled_operand(&self, inst: Inst) -> Option<[Value; 2]> {
        let kernel = self.kernel;
        let tile = self.kernel.reduces_by(inst, BinaryOp::Max).then(|| kernel[inst].args[0])?;
        let product = kernel.producer(tile).filter(|it| it.op == Op::Binary(BinaryOp::Mul))?;
        let fuses = |&user: &Inst| {
            let is_sum = matches!(kernel[user].op, Op::Binary(BinaryOp::Add | BinaryOp::Sub));
            self.structure.block_of(user) == self.structure.defining_block(kernel, tile)
                && (user == inst || is_sum)
        };
        let is_f32 = self.dtype(tile) == DType::F32;
        (is_f32 && self.of(tile)?.iter().all(fuses) && super::is_product(kernel, tile))
            .then_some(())?;
        (0..2).find_map(|side| {
            let repeated =
                kernel.producer(product.args[side]).filter(|it| it.op == Op::Broadcast)?;
            let scale = Some(repeated.operand()).filter(|&it| kernel.ty(it).is_scalar())?;
            Some([product.args[1 - side], scale])
        })
    }

    fn makes_weights(&self, inst: Inst) -> bool {
        let data = &self.kernel[inst];
        data.op == Op::Unary(UnaryOp::Exp)
            && self.dtype(data.result()) == DType::F32
            && self.count_dots(data.result()).is_some_and(|dots| dots > 0)
    }

    /// How many dots round the tile into an operand, if nothing else but sums takes it.
    fn count_dots(&self, tile: Value) -> Option<u32> {
        let (mut pending, mut seen, mut dots) = (vec![tile], FxHashSet::default(), 0);
        while let Some(tile) = pending.pop() {
            for &user in self.of(tile)?.iter().filter(|&&user| seen.insert((tile, user))) {
                let data = &self.kernel[user];
                match data.op {
                    Op::Select | Op::Cast(_) | Op::Permute(_) | Op::Binary(BinaryOp::Mul)
                        if self.dtype(data.result()).is_float() =>
                    {
                        pending.push(data.result());
                    }
                    Op::Dot(precision)
                        if data.dot().acc != tile
                            && (self.dtype(tile).bytes() <= 2
                                || precision == DotPrecision::Tf32) =>
                    {
                        dots += 1;
                    }
                    _ if self.kernel.reduces_by(user, BinaryOp::Add) => {}
                    _ => return None,
                }
            }
        }
        Some(dots)
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).element.storage()
    }
}

fn square_root_first(builder: &mut Builder, exp: Inst) {
    let x = builder.kernel[exp].operand();
    let (half, shape) = (LOG2_E / 2.0, builder.ty(x).shape.clone());
    let factor = builder.full(DType::F32, half.to_bits().into(), &shape);
    let power = builder.binary(BinaryOp::Mul, x, factor);
    let root = builder.unary(UnaryOp::Exp2, power);
    let data = &mut builder.kernel[exp];
    (data.op, data.args) = (Op::Binary(BinaryOp::Mul), [root, root][..].into());
}

/// Turns the reduction of a product into the product of a reduction.
fn scale_afterwards(builder: &mut Builder, structure: &Structure, max: Inst, factors: [Value; 2]) {
    let (block, data) = (structure.block_of(max), builder.kernel[max].clone());
    let Definition::Result(product, _) = builder.kernel.definition(data.operand()) else {
        unreachable!("a product is an instruction's result")
    };
    let [mut x, mut scale] = factors;
    // `ptxas` mixes no instructions across a branch, so this one comes before all the arithmetic.
    insert_before(builder, block, product, |builder| {
        let ty = builder.ty(x).clone();
        let [zero, one, infinity] =
            [0.0, 1.0, f32::INFINITY].map(|it| builder.constant(DType::F32, it.to_bits().into()));
        let is_positive = builder.compare(Comparison::Gt, scale, zero);
        let is_finite = builder.compare(Comparison::Lt, scale, infinity);
        let keeps_order = builder.binary(BinaryOp::And, is_positive, is_finite);
        let as_it_is = builder.nested(&[], |_, _| [x][..].into());
        let scaled = builder.nested(&[], |builder, _| {
            let scales = builder.broadcast(scale, &ty.shape);
            [builder.binary(BinaryOp::Mul, x, scales)][..].into()
        });
        x = builder.inst(Op::If, &[keeps_order], &[as_it_is, scaled], std::slice::from_ref(&ty))[0];
        scale = builder.select(keeps_order, scale, one);
        let scales = builder.broadcast(scale, &ty.shape);
        builder.kernel[product].args = [x, scales][..].into();
    });
    insert_before(builder, block, max, |builder| {
        let ty = builder.ty(data.result()).clone();
        let unscaled = builder.inst(data.op, &[x], &data.blocks, std::slice::from_ref(&ty))[0];
        let scales = builder.broadcast(scale, &ty.shape);
        let data = &mut builder.kernel[max];
        (data.op, data.args) = (Op::Binary(BinaryOp::Mul), [unscaled, scales][..].into());
        data.blocks.clear();
    });
}
