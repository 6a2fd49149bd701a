//! The adjoints of reductions and scans.
//!
//! Sums and extremes have rules of their own. Any other scan is `y[i] = f(y[i - 1], x[i])`, so the
//! whole adjoint of each prefix obeys `t[i] = adjoint[i] + A[i + 1]ᵀ t[i + 1]`, where `A` is the
//! Jacobian of `f` along its first operands. That is a scan of affine maps in the other direction.
//! A reduction is the last prefix of a scan.

use rustc_hash::FxHashMap;
use tilecall_ir::{BinaryOp, Block, Comparison, InstData, Op, Shape, Value, Values};

use super::Reverse;
use crate::Result;
use crate::draft::{Draft, wide_type};
use crate::plan::Refusal;
use crate::rewrite::Rewrite;
use crate::slopes::{Direction, Elementwise};
use crate::structure::{combining_op, is_extreme};

/// A value and its tangent.
type Dual = (Value, Option<Value>);

impl Reverse<'_> {
    pub(super) fn combiner(&mut self, inst: &InstData, axis: usize) -> Result {
        let op = combining_op(self.copier.source, inst);
        let is_reduction = matches!(inst.op, Op::Reduce { .. });
        if !op.is_some_and(|op| op == BinaryOp::Add || (is_reduction && is_extreme(op))) {
            return self.any_combiner(inst, axis);
        }
        let (x, result) = (self.copier.get(inst.combined()), self.copier.get(inst.result()));
        let (adjoint, out) = (self.take_or_zeros(inst.result()), &mut self.copier.out);
        let shape = out.shape(x);
        let term = match inst.op {
            Op::Scan { axis, reverse } => out.sums(Op::Scan { axis, reverse: !reverse }, adjoint),
            _ if op == Some(BinaryOp::Add) => out.spread(adjoint, &shape, axis),
            _ => {
                let (is_extreme, share) = out.ties(x, result, axis);
                let each = out.mul(adjoint, share);
                let each = out.spread(each, &shape, axis);
                out.only_where(is_extreme, each)
            }
        };
        self.add_adjoint(inst.combined(), term);
        Ok(())
    }

    fn any_combiner(&mut self, inst: &InstData, axis: usize) -> Result {
        let tiles = self.copier.get_all(&inst.args);
        let active =
            Vec::from_iter((0..tiles.len()).filter(|&it| self.is_active(inst.results[it])));
        let reverse = matches!(inst.op, Op::Scan { reverse: true, .. });
        let block = self.copy_block(inst.blocks[0]);
        let mut seeds =
            Vec::from_iter(active.iter().map(|&it| self.take_or_zeros(inst.results[it])));

        let out = &mut self.copier.out;
        let (shape, types) = (out.shape(tiles[0]), out.types(&tiles));
        let prefixes = out.inst(Op::Scan { axis: axis as u8, reverse }, &tiles, &[block], &types);
        let positions = out.positions(&shape, axis);
        let end = i64::from(shape[axis]) - 1;
        let (first, last, onward) = if reverse { (end, 0, -1) } else { (0, end, 1) };
        let [is_first, is_last] = [first, last].map(|it| out.is(Comparison::Eq, positions, it));
        let is_double = seeds.iter().any(|&it| out.dtype(it).bits() == 64);
        for seed in &mut seeds {
            if is_double {
                *seed = out.cast(*seed, tilecall_ir::DType::F64);
            }
            if matches!(inst.op, Op::Reduce { .. }) {
                let everywhere = out.spread(*seed, &shape, axis);
                *seed = out.only_where(is_last, everywhere);
            }
        }
        let mut operands =
            Vec::from_iter(prefixes.iter().map(|&it| out.neighbours(it, axis, -onward)));
        operands.extend(&tiles);

        let like = seeds[0];
        let mut links = Vec::new();
        for &slot in &active {
            for slope in self.slopes(inst, &operands, slot, &active, like)? {
                let next = self.copier.out.neighbours(slope, axis, onward);
                links.push(self.copier.out.except_where(is_last, next));
            }
        }
        let backwards = Op::Scan { axis: axis as u8, reverse: !reverse };
        let totals = scan_affine(&mut self.copier.out, backwards, &links, &seeds);
        for (&slot, &total) in active.iter().zip(&totals) {
            let slopes = self.slopes(inst, &operands, tiles.len() + slot, &active, like)?;
            let term = inner_product(&mut self.copier.out, &slopes, totals.iter().copied());
            let term = self.copier.out.select(is_first, total, term);
            self.add_adjoint(inst.args[slot], term);
        }
        Ok(())
    }

    /// The slopes of the combining block's active results along one of its parameters, for whole
    /// tiles of `operands`. They have the type of `like`.
    fn slopes(
        &mut self,
        inst: &InstData,
        operands: &[Value],
        along: usize,
        active: &[usize],
        like: Value,
    ) -> Result<Vec<Value>> {
        let (params, out) = (&self.copier.source[inst.blocks[0]].params, &mut self.copier.out);
        let ty = wide_type(out.ty(operands[along]));
        let one = out.float(&ty, 1.0);
        let duals = operands.iter().enumerate().map(|(at, &it)| (it, (at == along).then_some(one)));
        let mut duals = params.iter().copied().zip(duals).collect();
        let results = self.lift(inst.blocks[0], &ty.shape, &mut duals)?;
        let out = &mut self.copier.out;
        let dtype = out.dtype(like);
        let slope = |&slot: &usize| match results[slot].1 {
            Some(slope) => out.cast(slope, dtype),
            None => out.zeros_like(like),
        };
        Ok(active.iter().map(slope).collect())
    }

    /// Runs a block of scalars on tiles, with tangents. Both arms of a branch run.
    fn lift(
        &mut self,
        block: Block,
        shape: &Shape,
        duals: &mut FxHashMap<Value, Dual>,
    ) -> Result<Vec<Dual>> {
        let subject = self.problem.subject;
        let kernel = &subject.kernel;
        for inst in kernel[block].insts.iter().map(|&inst| &kernel[inst]) {
            let (operands, tangents): (Values, Vec<_>) =
                self.duals(&inst.args, block, shape, duals)?.into_iter().unzip();
            if let (Op::If, &[condition]) = (&inst.op, &operands[..]) {
                let then = self.lift(inst.blocks[0], shape, duals)?;
                let otherwise = self.lift(inst.blocks[1], shape, duals)?;
                let out = &mut self.copier.out;
                for ((&result, a), b) in inst.results.iter().zip(then).zip(otherwise) {
                    let of_then = a.1.map(|it| out.only_where(condition, it));
                    let of_otherwise = b.1.map(|it| out.except_where(condition, it));
                    let value = out.select(condition, a.0, b.0);
                    duals.insert(result, (value, out.add_some(of_then, of_otherwise)));
                }
                continue;
            }
            let is_uniform = inst.args.is_empty() || matches!(inst.op, Op::Hint(..));
            if inst.results.len() != 1 || !(is_uniform || inst.op.is_elementwise()) {
                let reason =
                    "a combining function may hold only elementwise operations and branches";
                return Err(Refusal::at(kernel, inst, reason));
            }
            let (ty, is_active) = (kernel.ty(inst.result()), self.is_active(inst.result()));
            let out = &mut self.copier.out;
            let result = match operands.first() {
                Some(&hinted) if is_uniform => hinted,
                Some(_) => out.value(inst.op.clone(), &operands, ty.with_shape(shape)),
                None => {
                    let scalar = out.value(inst.op.clone(), &[], ty.clone());
                    out.broadcast(scalar, shape)
                }
            };
            let elementwise = Elementwise {
                subject,
                inst,
                operands: &operands,
                result,
                direction: Direction::Forward,
            };
            let tangent = if is_active { elementwise.tangent(out, &tangents)? } else { None };
            duals.insert(inst.result(), (result, tangent));
        }
        self.duals(&kernel[block].yields, block, shape, duals)
    }

    fn duals(
        &mut self,
        values: &[Value],
        block: Block,
        shape: &Shape,
        duals: &FxHashMap<Value, Dual>,
    ) -> Result<Vec<Dual>> {
        let subject = self.problem.subject;
        let dual = |value: &Value| match (duals.get(value), subject.structure.owner(block)) {
            (Some(&dual), _) => Ok(dual),
            (None, Some(owner)) if self.is_active(*value) => {
                let reason =
                    "its combining function uses a value from outside that has a derivative";
                Err(Refusal::at(&subject.kernel, &subject.kernel[owner], reason))
            }
            _ => {
                let outer = self.copier.get(*value);
                Ok((self.copier.out.broadcast(outer, shape), None))
            }
        };
        values.iter().map(dual).collect()
    }
}

fn inner_product(out: &mut Draft, row: &[Value], column: impl Iterator<Item = Value>) -> Value {
    let terms = Vec::from_iter(row.iter().zip(column).map(|(&a, b)| out.mul_absorbing(a, b)));
    terms.into_iter().reduce(|sum, term| out.add(sum, term)).expect("some slot is active")
}

/// Solves `t = offset + matrix @ (the t before it)` along a scan. The matrix is in row-major order.
fn scan_affine(out: &mut Draft, scan: Op, matrix: &[Value], offset: &[Value]) -> Values {
    let size = offset.len();
    let maps = out.combine(scan, &[matrix, offset].concat(), |out, earlier, later| {
        let rows = later[..size * size].chunks(size);
        let mut composed = Values::new();
        for (row, column) in rows.clone().flat_map(|row| (0..size).map(move |it| (row, it))) {
            composed.push(inner_product(out, row, earlier[column..].iter().copied().step_by(size)));
        }
        for (row, &own) in rows.zip(&later[size * size..]) {
            let carried = inner_product(out, row, earlier[size * size..].iter().copied());
            composed.push(out.add(carried, own));
        }
        composed
    });
    maps[size * size..].into()
}
