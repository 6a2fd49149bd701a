//! Appends instructions to a list, working out result types where they follow from operands.

use tilecall_ir::{BinaryOp, Comparison, DType, Rounding};

use super::{Block, Inst, Op, Renaming, Type, Types, Value, Values};
use crate::Site;
use crate::layout::Layout;

pub struct Builder<'a> {
    pub types: &'a mut Types,
    pub insts: Vec<Inst>,
    /// What new instructions are said to serve.
    pub site: Option<Site>,
}

impl<'a> Builder<'a> {
    pub fn new(types: &'a mut Types, site: Option<Site>) -> Self {
        Self { types, insts: Vec::new(), site }
    }

    pub fn inst(&mut self, op: Op, args: &[Value], blocks: Vec<Block>, results: &[Type]) -> Values {
        let results: Values = results.iter().map(|&ty| self.types.add(ty)).collect();
        let (args, site) = (args.into(), self.site);
        self.insts.push(Inst { op, args, results: results.clone(), blocks, site });
        results
    }

    pub fn value(&mut self, op: Op, args: &[Value], result: Type) -> Value {
        self.inst(op, args, Vec::new(), &[result])[0]
    }

    pub fn effect(&mut self, op: Op, args: &[Value]) {
        self.inst(op, args, Vec::new(), &[]);
    }

    pub fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.types[value]).collect()
    }

    /// Makes a block. `fill` gets its parameters and returns what it yields.
    pub fn block(
        &mut self,
        params: &[Type],
        fill: impl FnOnce(&mut Self, &[Value]) -> Values,
    ) -> Block {
        let params: Values = params.iter().map(|&ty| self.types.add(ty)).collect();
        let outer = std::mem::take(&mut self.insts);
        let yields = fill(self, &params);
        Block { params, insts: std::mem::replace(&mut self.insts, outer), yields }
    }

    /// What `fill` returns where `condition` holds, and elsewhere `otherwise`.
    pub fn when(
        &mut self,
        condition: Value,
        otherwise: &[Value],
        fill: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let (block, types) = (self.block(&[], |b, _| fill(b)), self.types_of(otherwise));
        let args = [&[condition], otherwise].concat();
        self.inst(Op::When { warps: None }, &args, vec![block], &types)
    }

    /// Has only the warps from the first to before the second run what `fill` appends.
    pub fn in_warps(&mut self, warps: [u32; 2], fill: impl FnOnce(&mut Self)) {
        let always = self.bool(true);
        let block = self.block(&[], |b, _| {
            fill(b);
            Values::new()
        });
        self.inst(Op::When { warps: Some(warps) }, &[always], vec![block], &[]);
    }

    /// A `For` from `[start, step, trips]`. `fill` gets the index and the carried values.
    pub fn repeat(
        &mut self,
        control: [Value; 3],
        inits: &[Value],
        fill: impl FnOnce(&mut Self, Value, &[Value]) -> Values,
    ) -> Values {
        let ([start, _, trips], types) = (control, self.types_of(inits));
        let params = [&self.types_of(&[start, trips]), &types[..]].concat();
        let body = self.block(&params, |b, params| fill(b, params[0], &params[2..]));
        self.inst(
            Op::For { stages: None, short: false },
            &[&control, inits].concat(),
            vec![body],
            &types,
        )
    }

    /// Appends a copy of `inst` with new results, which `renaming` then leads to.
    pub fn repeat_inst(&mut self, inst: &Inst, renaming: &mut Renaming) {
        let copy = duplicate(self.types, inst, renaming);
        self.insts.push(copy);
    }

    pub fn constant(&mut self, dtype: DType, bits: u64) -> Value {
        self.value(Op::Const(bits & dtype.mask()), &[], self.types.scalar(dtype))
    }

    pub fn u32(&mut self, value: u32) -> Value {
        self.constant(DType::U32, value.into())
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.constant(DType::Bool, value.into())
    }

    /// A scalar of the type of `like`.
    pub fn like(&mut self, like: Value, value: u32) -> Value {
        self.constant(self.types.dtype(like), value.into())
    }

    /// The result has the type of `a`.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.value(Op::Binary { op, fuse: false, pair: None }, &[a, b], self.types[a])
    }

    /// Of a scalar and a constant.
    pub fn binary_with(&mut self, op: BinaryOp, a: Value, b: u32) -> Value {
        let b = self.like(a, b);
        self.binary(op, a, b)
    }

    /// Of scalars.
    pub fn compare(&mut self, comparison: Comparison, a: Value, b: Value) -> Value {
        self.value(Op::Compare(comparison), &[a, b], self.types.scalar(DType::Bool))
    }

    pub fn compare_with(&mut self, comparison: Comparison, a: Value, b: u32) -> Value {
        let b = self.like(a, b);
        self.compare(comparison, a, b)
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.value(Op::Select, &[condition, a, b], self.types[a])
    }

    pub fn cast(&mut self, x: Value, to: DType) -> Value {
        if self.types.dtype(x) == to {
            return x;
        }
        let op = Op::Cast { rounding: Rounding::NearestEven, pair: None, range: None };
        self.value(op, &[x], Type::Registers(to, self.types.layout(x)))
    }

    /// An operation on tiles of the type of `like`, whose result is in `layout`.
    pub fn moved(&mut self, op: Op, args: &[Value], layout: Layout) -> Value {
        self.value(op, args, Type::Registers(self.types.dtype(args[0]), layout))
    }
}

fn duplicate(types: &mut Types, inst: &Inst, renaming: &mut Renaming) -> Inst {
    let args = renaming.all(&inst.args);
    let blocks = inst.blocks.iter().map(|block| {
        let params = fresh(types, &block.params, renaming);
        let insts = block.insts.iter().map(|inst| duplicate(types, inst, renaming)).collect();
        Block { params, insts, yields: renaming.all(&block.yields) }
    });
    let blocks = blocks.collect();
    let results = fresh(types, &inst.results, renaming);
    Inst { op: inst.op.clone(), args, results, blocks, site: inst.site }
}

fn fresh(types: &mut Types, old: &[Value], renaming: &mut Renaming) -> Values {
    let new: Values = old.iter().map(|&value| types.add_like(value)).collect();
    renaming.bind(old, &new);
    new
}
