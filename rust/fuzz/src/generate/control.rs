//! Loops and branches.

use std::mem::replace;

use tilecall_ir::DType::{Bool, I32, I64, U32, U64};
use tilecall_ir::{BinaryOp, Block, Comparison, Element, Op, Type, Value, Values};

use super::indices::Bounded;
use super::{Generator, Scope, Want, when};

/// A loop whose body is being made. Its instruction comes last, so until then the body can add
/// code before the loop, and more carried values.
pub struct OpenLoop {
    outer: (Block, Scope),
    body: Block,
    /// Counts the iterations from 0.
    iteration: Bounded,
    /// Carried pointers and offsets: the first value, the body's parameter and the scalar step.
    advancing: Vec<[Value; 3]>,
}

impl Generator {
    pub(super) fn can_loop(&self, size: u32) -> bool {
        self.executions() <= 24 && self.executions() * size <= 1 << 14
    }

    /// The most iterations that a loop will have.
    pub(super) fn trips(&mut self) -> u32 {
        1 + self.choose.weighted(&[1, 3, 4, 3, 3, self.streamed(3, 1), self.streamed(3, 0)]) as u32
    }

    fn open_loop(&self) -> usize {
        self.scope.innermost.expect("this is inside a loop")
    }

    pub(super) fn iteration(&self) -> Bounded {
        self.loops[self.open_loop()].iteration
    }

    /// Runs `make` just before the innermost loop.
    pub(super) fn before_loop<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let (block, scope) = self.loops[self.open_loop()].outer.clone();
        self.inside(block, scope, make)
    }

    /// A pointer or an offset that starts as `first` and advances by `step` with each iteration.
    pub(super) fn advancing(&mut self, first: Value, step: Value) -> Value {
        let (open, ty) = (self.open_loop(), self.b.ty(first).clone());
        let param = self.b.kernel.add_block_param(self.loops[open].body, ty);
        self.loops[open].advancing.push([first, param, step]);
        param
    }

    fn inside<T>(&mut self, block: Block, scope: Scope, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (replace(&mut self.b.block, block), replace(&mut self.scope, scope));
        let made = make(self);
        (self.b.block, self.scope) = outer;
        made
    }

    fn block(
        &mut self,
        params: &[Type],
        fill: impl FnOnce(&mut Self, &[Value]) -> Values,
    ) -> Block {
        let block = self.b.kernel.add_block();
        let params: Values =
            params.iter().map(|ty| self.b.kernel.add_block_param(block, ty.clone())).collect();
        self.b.kernel[block].yields =
            self.inside(block, self.scope.clone(), |g| g.node(|g| fill(g, &params)));
        block
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.b.ty(value).clone()).collect()
    }

    /// A `For` or a `While` of at most `trips` iterations.
    pub(super) fn repeat(
        &mut self,
        carried: &[Value],
        trips: u32,
        fill: impl FnOnce(&mut Self, &[Value]) -> Values,
    ) -> Values {
        let counted = !self.choose.chance(self.streamed(2, 18));
        let range = self.node(|g| g.loop_range(trips, counted));
        let outer = (self.b.block, self.scope.clone());
        let mut args: Vec<Value> = range.bounds.iter().chain(carried).copied().collect();
        let body = self.block(&self.types(&args[2..]), |g, params| {
            let iteration = g.enter_iteration(&range, params[0], trips);
            g.scope.innermost = Some(g.loops.len());
            g.loops.push(OpenLoop { outer, body: g.b.block, iteration, advancing: Vec::new() });
            let mut yields = fill(g, &params[1..]);
            for [first, param, step] in g.loops.pop().expect("it was pushed above").advancing {
                let step = g.b.broadcast(step, &g.b.ty(param).shape.clone());
                yields.push(match g.b.ty(param).element {
                    Element::Pointer(_) => g.b.add_ptr(param, step),
                    Element::Number(_) => g.b.binary(BinaryOp::Add, param, step),
                });
                args.push(first);
            }
            if !counted {
                yields.insert(0, g.b.binary(BinaryOp::Add, params[0], range.bounds[2]));
            }
            yields
        });
        if counted {
            let num_stages = self.choose.chance(20).then(|| 1 + self.choose.below(5));
            let results =
                self.b.inst(Op::For { num_stages }, &args, &[body], &self.types(&args[3..]));
            if results.len() > carried.len() && self.choose.chance(self.irregular(25)) {
                self.node(|g| g.store_travel(args[3 + carried.len()], results[carried.len()]));
            }
            return results;
        }
        args.drain(1..3);
        let test = self.block(&self.types(&args), |g, params| {
            let comparison = if range.step > 0 { Comparison::Lt } else { Comparison::Gt };
            let mut goes_on = g.b.compare(comparison, params[0], range.bounds[1]);
            if g.choose.chance(30) {
                g.scope.innermost = None;
                g.enter_iteration(&range, params[0], trips + 1);
                let also = g.shallow(2, |g| g.any(&Type::scalar(Bool)));
                goes_on = g.b.binary(BinaryOp::And, goes_on, also);
            }
            Values::from_iter([goes_on])
        });
        self.b.inst(Op::While, &args, &[test, body], &self.types(&args))[1..].into()
    }

    /// Shows where a carried pointer ended up, in a way that does not depend on its buffer's address.
    fn store_travel(&mut self, first: Value, last: Value) {
        let travel = if self.choose.chance(30) {
            self.b.compare(Comparison::Lt, first, last)
        } else {
            let [first, last] =
                [first, last].map(|x| self.b.bitcast(x, self.b.ty(x).element.storage()));
            self.b.binary(BinaryOp::Sub, last, first)
        };
        self.store_value(travel, Want::Any);
    }

    fn loop_range(&mut self, trips: u32, counted: bool) -> Range {
        let step = self.choose.among(&[(8, 1), (3, 16), (2, 32), (2, -1), (1, 3), (1, -16)]);
        let (reach, slack) = (
            step * i64::from(trips),
            step.signum() * i64::from(self.choose.below(step.unsigned_abs() as u32)),
        );
        let start = match self.choose.weighted(&[12, 2, 2, when(counted && step > 0, 1)]) {
            0 => self.exactly(if step > 0 { 0 } else { -reach }),
            1 => self.known_scalar(),
            2 => self.exactly(-7),
            // The index after the last would overflow.
            _ => self.exactly(i64::from(i32::MAX) - reach + slack),
        };
        let stop = match self.choose.weighted(&[10, when(self.can_grow(), 3), 1]) {
            0 if start.low == start.high => self.exactly(start.low + reach - slack),
            kind => {
                let distance = match kind {
                    0 => self.exactly(reach - slack),
                    1 => {
                        let count = self.confined(&[], trips.into(), start.low >= 0 && step < 0);
                        self.times(count, step - slack)
                    }
                    _ => self.exactly(0),
                };
                self.plus(start, distance)
            }
        };
        let unsigned = start.low >= 0 && step > 0;
        let dtype = self.choose.among(&[
            (12, I32),
            (2, I64),
            (when(unsigned, 1), U32),
            (when(unsigned, 1), U64),
        ]);
        let bounds = [start.value, stop.value, self.exactly(step).value]
            .map(|bound| self.b.cast(bound, dtype));
        Range { bounds, start, step }
    }

    /// Offers a loop's index and its iteration number to the code in the loop.
    fn enter_iteration(&mut self, range: &Range, index: Value, trips: u32) -> Bounded {
        let (Range { start, step, .. }, last) = (*range, i64::from(trips) - 1);
        let index = self.b.cast(index, I32);
        let mut count = index;
        if (start.low, start.high) != (0, 0) {
            count = self.b.binary(BinaryOp::Sub, count, start.value);
        }
        if step != 1 {
            let step = self.same(count, step as u64);
            count = self.b.binary(BinaryOp::Div, count, step);
        }
        let iteration = Bounded { value: count, low: 0, high: last };
        self.scope.counters.push(iteration);
        self.scope.scalars.push(iteration);
        if start.high < 1 << 10 {
            let (low, high) = (start.low + (step * last).min(0), start.high + (step * last).max(0));
            self.scope.scalars.push(Bounded { value: index, low, high });
        }
        iteration
    }

    /// A carried value, and perhaps a second that the first can use.
    pub(super) fn looped(&mut self, ty: &Type, want: Want) -> Value {
        let (dtype, trips) = (ty.element.storage(), self.trips());
        let term = if want == Want::Any { Some(want) } else { want.share(dtype, trips + 1) };
        let number = dtype != Bool && !dtype.is_fp8();
        let op = self.choose.among(&[
            (when(number && term.is_some(), 6), Some(BinaryOp::Add)),
            (when(number, 1), Some(BinaryOp::Max)),
            (when(!dtype.is_float(), 1), Some(BinaryOp::Xor)),
            (when(dtype.is_int(), 1), Some(BinaryOp::Mul)),
            (2, None),
        ]);
        let each = term.filter(|_| op == Some(BinaryOp::Add)).unwrap_or(want);
        let mut carried = vec![self.shallow(1, |g| g.value(ty, each))];
        let second = self.choose.chance(35).then(|| ty.with_element(self.dtype(|_| true)));
        carried.extend(second.as_ref().map(|ty| self.shallow(1, |g| g.any(ty))));
        let rotates = second.as_ref() == Some(ty) && want == Want::Any && self.choose.chance(50);
        let results = self.repeat(&carried, trips, |g, params| {
            g.scope.values.extend(params.iter().copied().zip([want, Want::Any]));
            let next = g.value(ty, each);
            let mut yields =
                Values::from_iter([op.map_or(next, |op| g.b.binary(op, params[0], next))]);
            yields.extend(second.as_ref().map(|ty| if rotates { params[0] } else { g.any(ty) }));
            g.statements(0, 15);
            yields
        });
        if second.is_some() {
            self.node(|g| g.store_value(results[1], Want::Any));
        }
        results[0]
    }

    pub(super) fn branch(&mut self, ty: &Type, want: Want) -> Value {
        self.either(|g| {
            let value = g.value(ty, want);
            g.statements(0, 15);
            Values::from_iter([value])
        })[0]
    }

    /// The copies of an unrolled `if i < n`, through which two tiles pass. Not every `i` is in order.
    pub(super) fn store_unrolled(&mut self) {
        let ty = Type::tile(self.dtype(|_| true), &self.shape());
        let count = self.known_scalar().value;
        let mut tiles: Values = (0..2).map(|_| self.shallow(1, |g| g.any(&ty))).collect();
        for copy in 0..2 + self.choose.below(3) {
            let position = if self.choose.chance(15) { self.choose.below(4) } else { copy };
            let position = self.b.constant(I32, position.into());
            let runs = self.b.compare(Comparison::Lt, position, count);
            let taken = self.block(&[], |g, _| {
                g.scope.values.extend(tiles.iter().map(|&tile| (tile, Want::Any)));
                g.store_value(tiles[0], Want::Any);
                Values::from_iter([tiles[1], g.shallow(1, |g| g.any(&ty))])
            });
            let skipped = self.block(&[], |_, _| tiles.clone());
            tiles = self.b.inst(Op::If, &[runs], &[taken, skipped], &self.types(&tiles));
        }
        self.node(|g| g.store_value(tiles[0], Want::Any));
    }

    pub(super) fn either(&mut self, fill: impl Fn(&mut Self) -> Values) -> Values {
        let condition = self.node(|g| {
            if g.choose.chance(50) {
                return g.shallow(2, |g| g.any(&Type::scalar(Bool)));
            }
            let scalar = g.known_scalar();
            let limit = g.limit(scalar) - 1;
            let limit = g.exactly(limit).value;
            g.b.compare(
                g.choose.pick(&[Comparison::Lt, Comparison::Eq, Comparison::Ge]),
                scalar.value,
                limit,
            )
        });
        let arms = [(); 2].map(|()| self.block(&[], |g, _| fill(g)));
        let results = self.types(&self.b.kernel[arms[0]].yields);
        self.b.inst(Op::If, &[condition], &arms, &results)
    }
}

#[derive(Clone, Copy)]
struct Range {
    /// The start, the stop and the step, in the type of the loop's index.
    bounds: [Value; 3],
    start: Bounded,
    step: i64,
}
