//! Turns code on scalars into code on tiles, where each element may go its own way.
//!
//! Both arms of an `If` run, and a `Select` chooses. A `While` runs until no element wants to go
//! on, and those that have finished keep their values. That is only right for code without effects,
//! so anything else but an assertion is refused.
//! With an empty shape, this just removes the branches.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, Block, DType, InstData, Op, Type, Value};

use super::Emitter;
use crate::Error;
use crate::error::Result;

struct Lifter<'a> {
    ir: &'a mut Emitter,
    shape: &'a [u32],
    lifted: FxHashMap<Value, Value>,
}

impl Emitter {
    /// Appends a copy of `block` that works on `args`, which have `shape`. Returns what it yields.
    pub fn lift(&mut self, block: Block, args: &[Value], shape: &[u32]) -> Result<Vec<Value>> {
        Lifter { ir: self, shape, lifted: FxHashMap::default() }.block(block, args, None)
    }
}

impl Lifter<'_> {
    fn tiles(&mut self, scalars: &[Value]) -> Result<Vec<Value>> {
        let tile = |&scalar: &Value| match self.lifted.get(&scalar) {
            Some(&tile) => Ok(tile),
            None if self.ir.ty(scalar).is_scalar() => Ok(self.ir.broadcast(scalar, self.shape)),
            None => Err(not_elementwise()),
        };
        scalars.iter().map(tile).collect()
    }

    /// `active` says which elements really run the block. `None` is all of them.
    fn block(&mut self, block: Block, args: &[Value], active: Option<Value>) -> Result<Vec<Value>> {
        let block = self.ir.kernel[block].clone();
        self.ir.reserve(block.insts.len())?;
        self.lifted.extend(block.params.iter().copied().zip(args.iter().copied()));
        for &inst in &block.insts {
            let inst = self.ir.kernel[inst].clone();
            let results = self.inst(&inst, active)?;
            self.lifted.extend(inst.results.iter().copied().zip(results));
        }
        self.tiles(&block.yields)
    }

    fn inst(&mut self, inst: &InstData, active: Option<Value>) -> Result<Vec<Value>> {
        let args = self.tiles(&inst.args)?;
        self.ir.span = inst.span;
        let types: Vec<Type> =
            inst.results.iter().map(|&result| self.ir.ty(result).clone()).collect();
        match &inst.op {
            Op::Const(_) | Op::ProgramId(_) | Op::NumPrograms(_) => {
                let scalar = self.ir.inst(inst.op.clone(), &[], &[], &types)[0];
                Ok(vec![self.ir.broadcast(scalar, self.shape)])
            }
            // A promise made on one path need not hold for the elements that take another.
            Op::Hint(..) => Ok(args),
            Op::Assume => Ok(Vec::new()),
            Op::Assert(_) if let [condition] = args[..] => {
                let idle = active.map(|active| self.ir.invert(active)).transpose()?;
                let holds =
                    idle.map_or(condition, |idle| self.ir.binary(BinaryOp::Or, condition, idle));
                Ok(self.ir.inst(inst.op.clone(), &[holds], &[], &[]).to_vec())
            }
            Op::If if let [condition] = args[..] => {
                let otherwise = self.ir.invert(condition)?;
                let [first, second] = [condition, otherwise].map(|taken| self.among(active, taken));
                let first = self.block(inst.blocks[0], &[], Some(first))?;
                let second = self.block(inst.blocks[1], &[], Some(second))?;
                Ok(self.choose(condition, &first, &second))
            }
            Op::While if !self.shape.is_empty() => self.repeat(inst, &args, active),
            op if op.is_elementwise() => {
                let types: Vec<_> = types.iter().map(|ty| ty.with_shape(self.shape)).collect();
                Ok(self.ir.inst(op.clone(), &args, &[], &types).to_vec())
            }
            _ => Err(not_elementwise()),
        }
    }

    fn among(&mut self, active: Option<Value>, taken: Value) -> Value {
        active.map_or(taken, |active| self.ir.binary(BinaryOp::And, active, taken))
    }

    fn choose(&mut self, condition: Value, first: &[Value], second: &[Value]) -> Vec<Value> {
        first.iter().zip(second).map(|(&a, &b)| self.ir.select(condition, a, b)).collect()
    }

    fn repeat(
        &mut self,
        inst: &InstData,
        start: &[Value],
        active: Option<Value>,
    ) -> Result<Vec<Value>> {
        let types: Vec<Type> = start.iter().map(|&value| self.ir.ty(value).clone()).collect();
        let outer = self.ir.block;
        let blocks = [(); 2].map(|()| self.ir.kernel.add_block());
        for (block, is_test) in blocks.into_iter().zip([true, false]) {
            let kernel = &mut self.ir.kernel;
            let carried: Vec<_> =
                types.iter().map(|ty| kernel.add_block_param(block, ty.clone())).collect();
            self.ir.block = block;
            let going = self.block(inst.blocks[0], &carried, active)?[0];
            let going = self.among(active, going);
            let yields = if is_test {
                let going = self.ir.reshape(going, &[self.shape.iter().product()]);
                let any = self.ir.combiner(BinaryOp::Or, DType::Bool);
                self.ir.reduce(&[going], 0, any)
            } else {
                let next = self.block(inst.blocks[1], &carried, Some(going))?;
                self.choose(going, &next, &carried)
            };
            self.ir.kernel[block].yields = yields.into();
        }
        self.ir.block = outer;
        Ok(self.ir.inst(Op::While, start, &blocks, &types).to_vec())
    }
}

pub fn not_elementwise() -> Error {
    Error::invalid(
        "a function that is applied to single elements may only compute on scalars",
        "move memory accesses, tiles and printing out of it",
    )
}
