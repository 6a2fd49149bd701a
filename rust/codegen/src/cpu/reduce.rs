//! Reductions.

use tilecall_ir::{BinaryOp, DType, Inst, InstData, Op, Value};
use tilecall_passes::bits_of;

use super::cursor::Cursor;
use super::lower::{Lowering, kind_of};
use super::rows::{Walk, row_bits};
use super::streams::Forecast;
use crate::layout::{BitMatrix, axis_bits};
use crate::llvm::simd::{Code, Kind, V};

/// Registers of independent partial results, to hide the latency of combining.
const ACCUMULATORS: u32 = 4;

/// How partial results are held and combined.
#[derive(Clone, Copy)]
enum Rule {
    /// By the combining block.
    Any,
    /// By the combining block of a sum of floats, which can start from -0.0.
    Sum(DType),
    Extreme(Ranking),
}

/// Floats as signed integers, of which the greatest stands for the minimum or maximum that is wanted.
///
/// Heeding NaN and the sign of zero takes a chain of five instructions on floats, and one on these.
/// In IEEE's total order the NaNs lie at both ends. Adding their number carries one lot round to
/// the other, so that all lose; subtracting it, so that all win.
#[derive(Clone, Copy)]
struct Ranking {
    dtype: DType,
    is_minimum: bool,
    nan_wins: bool,
}

impl Ranking {
    fn shift(self) -> u64 {
        let fraction_bits = match self.dtype {
            DType::BF16 => 7,
            DType::F16 => 10,
            DType::F32 => 23,
            _ => 52,
        };
        let nans: u64 = (1 << fraction_bits) - 1;
        if self.nan_wins { nans.wrapping_neg() } else { nans }
    }

    /// Turns a float's bits into an integer that sorts as the float does, and back again.
    fn ordered(self, bits: V<'_>) -> V<'_> {
        bits ^ (bits.binary(Code::LLVMAShr, self.dtype.bits() - 1) & (self.dtype.mask() >> 1))
    }

    fn rank(self, x: V<'_>) -> V<'_> {
        let ordered = self.ordered(x.to_bits());
        (if self.is_minimum { !ordered } else { ordered }) + self.shift()
    }

    fn float(self, rank: V<'_>) -> V<'_> {
        let ordered = rank - self.shift();
        let bits = self.ordered(if self.is_minimum { !ordered } else { ordered });
        bits.bitcast(kind_of(self.dtype))
    }
}

/// One reduction, while it is emitted.
struct Reduction<'e> {
    inst: &'e InstData,
    rule: Rule,
    /// The held tiles that its loop computes too, with their buffers.
    fused: Vec<(Value, V<'e>)>,
}

impl<'e> Lowering<'e> {
    pub fn reduce(&mut self, id: Inst, axis: usize, forecasts: &[Forecast<'e>]) {
        let (inst, plan) = (&self.kernel[id], self.plan);
        let (shape, arity) = (self.shape(inst.combined()), inst.args.len());
        let along = axis_bits(shape, axis);
        let lanes = self.combining_lanes(inst);
        let (steps, kept) = (along & !lanes, (self.size(inst.combined()) - 1) & !along & !lanes);
        let to_result = BitMatrix::dropping(bits_of(self.kernel, inst.combined()), along);
        let buffers: Vec<V> = inst.results.iter().map(|&it| self.destination(it)).collect();
        let fused = plan.fusion.tiles_of(id).iter().map(|&it| (it, self.destination(it))).collect();
        let reduction = Reduction { inst, rule: self.rule(inst), fused };

        self.sweep(shape, kept, &Cursor::across(lanes), &mut |this, at| {
            let walk = Walk { first: at.clone(), steps, forecasts };
            let is_along_row = lanes != 0 && along == row_bits(shape);
            let mut partial = this.fold_vectors(&reduction, &walk, is_along_row);
            while along & lanes != 0 && partial[0].lanes() > 1 {
                let half = partial[0].lanes() / 2;
                let [low, high] = [0, half].map(|start| {
                    let part = |&x: &V<'e>| match half {
                        1 => x.lane(start),
                        _ => x.shuffle(x, start..start + half),
                    };
                    partial.iter().map(part).collect::<Vec<_>>()
                });
                partial = this.merge(&reduction, &low, &high);
            }
            if let Rule::Extreme(ranking) = reduction.rule {
                partial[0] = ranking.float(partial[0]);
            }
            for (&buffer, &result) in buffers.iter().zip(&partial[..arity]) {
                this.write(buffer, &at.mapped(&to_result), result);
            }
        });
        reduction.fused.iter().for_each(|&(tile, buffer)| self.bind_buffer(tile, buffer));
        self.bind_buffers(&inst.results, &buffers);
    }

    fn rule(&self, inst: &InstData) -> Rule {
        use BinaryOp::*;
        let (block, dtype) = (&self.kernel[inst.blocks[0]], self.dtype(inst.combined()));
        let (&[only], &[a, b]) = (&block.insts[..], &block.params[..]) else { return Rule::Any };
        let only = &self.kernel[only];
        let joins_both = only.args[..] == [a, b] && only.results[..] == block.yields[..];
        match only.op {
            _ if !joins_both || !dtype.is_float() => Rule::Any,
            Op::Binary(Add) => Rule::Sum(dtype),
            Op::Binary(op @ (Min | Max | MinNan | MaxNan)) => Rule::Extreme(Ranking {
                dtype,
                is_minimum: matches!(op, Min | MinNan),
                nan_wins: matches!(op, MinNan | MaxNan),
            }),
            _ => Rule::Any,
        }
    }

    fn merge(&mut self, reduction: &Reduction<'e>, a: &[V<'e>], b: &[V<'e>]) -> Vec<V<'e>> {
        match reduction.rule {
            Rule::Extreme(_) => vec![a[0].apply("smax", &[b[0]])],
            _ => self.combine(reduction.inst, a, b),
        }
    }

    /// The operands at `at` as the rule holds them, and then the fused tiles, which are written.
    fn terms(&mut self, reduction: &Reduction<'e>, at: &Cursor<'e>) -> Vec<V<'e>> {
        let mut tiles = Vec::new();
        for &(tile, buffer) in &reduction.fused {
            tiles.push(self.value(tile, at).spread(at.width()));
            self.write(buffer, at, tiles[tiles.len() - 1]);
        }
        let mut operands = self.operands(reduction.inst, at);
        if let Rule::Extreme(ranking) = reduction.rule {
            operands[0] = ranking.rank(operands[0]);
        }
        [operands, tiles].concat()
    }

    /// Combines the vectors of a walk, lane by lane.
    fn fold_vectors(
        &mut self,
        reduction: &Reduction<'e>,
        walk: &Walk<'_, 'e>,
        is_along_row: bool,
    ) -> Vec<V<'e>> {
        let (e, args, width) = (self.e, &reduction.inst.args, walk.first.width());
        let (arity, count) = (args.len(), walk.vectors());
        let number = |it: u32| e.int(64, it.into());
        let tiles = reduction.fused.iter().map(|&(tile, _)| tile);
        let values: Vec<Value> = args.iter().copied().chain(tiles).collect();
        let mut zeros: Vec<V> =
            values.iter().map(|&it| e.zero(kind_of(self.dtype(it)), width)).collect();

        // The partial results form a queue, so that one copy of the code serves them all.
        let partials = (ACCUMULATORS / width.div_ceil(self.machine.lanes)).min(count);
        let sign_bit = |dtype: DType| e.int(dtype.bits(), 1 << (dtype.bits() - 1)).spread(width);
        let (queue, done) = match reduction.rule {
            Rule::Extreme(Ranking { dtype, .. }) => {
                zeros[0] = e.zero(Kind::Int(dtype.bits()), width);
                (vec![sign_bit(dtype); partials.min(2) as usize], 0)
            }
            Rule::Sum(dtype) if count > partials => {
                (vec![sign_bit(dtype).bitcast(kind_of(dtype)); partials as usize], 0)
            }
            _ => {
                let empty = zeros[..arity].repeat(partials as usize);
                let first = number(0)..number(partials);
                let queue = self.walk(walk, first, &empty, &mut |this, at, queue| {
                    [&queue[arity..], &this.terms(reduction, at)[..arity]].concat()
                });
                (queue, partials)
            }
        };

        let distinct = is_along_row.then(|| self.distinct_vectors(walk, &values)).flatten();
        let distinct = distinct.map(|distinct| distinct.at_least(done + 1));
        let length = queue.len();
        let rest = number(done)..distinct.unwrap_or(number(count));
        let mut queue = self.walk(walk, rest, &[queue, zeros].concat(), &mut |this, at, state| {
            let terms = this.terms(reduction, at);
            let merged = this.merge(reduction, &state[..arity], &terms[..arity]);
            [&state[arity..length], &merged, &terms].concat()
        });
        let last = queue.split_off(length);
        while queue.len() > arity {
            let pair: Vec<V> = queue.drain(..2 * arity).collect();
            queue.extend(self.merge(reduction, &pair[..arity], &pair[arity..]));
        }
        let Some(distinct) = distinct else { return queue };
        for (&(_, buffer), &elements) in reduction.fused.iter().zip(&last[arity..]) {
            self.write_tail(walk, distinct, &|this, at| this.write(buffer, at, elements));
        }
        match reduction.rule {
            Rule::Extreme(_) => queue,
            _ => self.merge_copies(reduction, &queue, &last[..arity], number(count) - distinct),
        }
    }

    /// Combines `total` with a number of `copies` of `term`, by doubling.
    fn merge_copies(
        &mut self,
        reduction: &Reduction<'e>,
        total: &[V<'e>],
        term: &[V<'e>],
        copies: V<'e>,
    ) -> Vec<V<'e>> {
        let (e, arity) = (self.e, total.len());
        let digits = copies.like(64) - e.intrinsic("ctlz", &[copies], &[copies, e.int(1, 0)]);
        let state = [total, term].concat();
        let mut state =
            self.repeat_between(copies.like(0)..digits, &state, &mut |this, digit, state| {
                let (total, term) = state.split_at(arity);
                let is_set = ((copies >> digit) & 1).differs(0);
                let more = this.merge(reduction, total, term);
                let total =
                    more.into_iter().zip(total).map(|(more, &same)| is_set.select(more, same));
                total.chain(this.merge(reduction, term, term)).collect()
            });
        state.truncate(arity);
        state
    }
}
