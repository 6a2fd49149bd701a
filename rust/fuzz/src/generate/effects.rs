//! Statements, and values that pass through memory.

use tilecall_ir::DType::{self, *};
use tilecall_ir::{
    AtomicOp, BinaryOp, Comparison, MemoryOrder, MemoryScope, Op, Type, Value, Values,
};

use super::access::{Place, Sharing};
use super::data::whole_limit;
use super::{Generator, Style, Want, when};
use crate::case::Agreement;
use crate::choices::Choices;

type Statement = fn(&mut Generator);

impl Want {
    pub(super) fn agreement(self) -> Option<Agreement> {
        Some(if self == Self::Any { Agreement::Bits } else { Agreement::EQUAL })
    }
}

/// The choices of a statement that stores a small `i32` matrix, which is made by `value`.
pub fn storing(value: Choices) -> Choices {
    let (statement, style, depth) = (0, 0, 4);
    let shape = Choices { draws: vec![2, 2, 2], children: Vec::new() };
    Choices { draws: vec![statement, style, depth], children: vec![shape, value] }
}

impl Generator {
    /// `at_least` statements or more; each further one has a chance of `percent`.
    pub(super) fn statements(&mut self, at_least: u32, percent: u32) {
        self.node(|g| {
            let mut count = 0;
            while (count < at_least || (g.fuel > 0 && count < 5))
                && g.choose.more(if count < at_least { 100 } else { percent })
            {
                g.node(Self::statement);
                count += 1;
            }
        });
    }

    fn statement(&mut self) {
        let (grows, outermost) = (self.can_grow(), self.depth + 1 >= super::MAX_DEPTH);
        let streams = std::mem::take(&mut self.streams);
        let statement = self.choose.among::<Statement>(&[
            (55, Self::store),
            (when(outermost && self.can_loop(1), 22), Self::store_matrix),
            (7, Self::store_approximate),
            (7, Self::shared_atomic),
            (
                when(
                    !self.scope.cells.is_empty(),
                    if self.scope.innermost.is_some() { 60 } else { 8 },
                ),
                Self::update,
            ),
            (when(grows && self.can_loop(1), 10), Self::statement_loop),
            (when(grows, 6), Self::statement_branch),
            (2, Self::promise),
            (1, |g| {
                let op = if g.fuel % 2 == 0 { Op::Barrier } else { Op::Fence(MemoryScope::Device) };
                g.b.inst(op, &[], &[], &[]);
            }),
            (when(self.executions() <= 4, 1), Self::print),
            (when(streams, 5000), Self::pipelines),
            (when(self.executions() <= 24, 22), Self::store_ragged),
            (5, Self::store_misdescribed),
            (when(self.executions() <= 24, 10), Self::store_tails),
            (when(grows, 4), Self::store_unrolled),
        ]);
        self.fuel -= 1;
        let style =
            self.choose.among(&[(4, Style::Mixed), (4, Style::Tidy), (3, Style::Arithmetic)]);
        let outer = std::mem::replace(&mut self.style, style);
        let depth = self.choose.among(&[(1, 0), (2, 1), (4, 2), (5, 3), (3, 4)]);
        self.shallow(depth + u32::from(style == Style::Arithmetic), statement);
        self.style = outer;
    }

    fn store(&mut self) {
        let (dtype, shape) = (self.dtype(|_| true), self.shape());
        let want = if self.choose.chance(if self.style == Style::Arithmetic { 10 } else { 45 }) {
            Want::Whole(u32::MAX).within(dtype)
        } else {
            Want::Any
        };
        let value = self.value(&Type::tile(dtype, &shape), want);
        self.store_value(value, want);
    }

    pub(super) fn store_value(&mut self, value: Value, want: Want) {
        let place = self.place(&self.b.ty(value).clone(), Sharing::None, want, want.agreement());
        self.store_to(&place, value);
        if want == Want::Any {
            self.scope.cells.push(place);
        }
    }

    fn store_matrix(&mut self) {
        let ty = self.node(Self::matrix_type);
        let want = Want::Whole(u32::MAX).within(ty.element.storage());
        let recipe = if self.choose.chance(65) { Self::dot_loop } else { Self::dot };
        let mut result = self.node(|g| g.made(&ty, want, recipe));
        match self.choose.weighted(&[6, when(ty.element == F32.into(), 4), 2]) {
            0 => {}
            1 => {
                // Rounding may reach infinity, which has one encoding.
                result = self.b.cast(result, self.choose.pick(&[F16, BF16]));
                return self.store_value(result, Want::Whole(1));
            }
            _ => {
                let largest = self.extremes(result);
                result = self.b.binary(BinaryOp::Sub, result, largest);
            }
        }
        self.store_value(result, want);
    }

    fn store_approximate(&mut self) {
        let (value, agreement) = if self.choose.chance(12) {
            let shape = [self.choose.pick(&[16, 64]), self.choose.pick(&[16, 32])];
            self.rounded_dot(shape)
        } else {
            let shape = self.shape();
            self.approximate(&shape)
        };
        let place = self.place(
            &self.b.ty(value).clone(),
            Sharing::None,
            Want::Whole(1000),
            Some(agreement),
        );
        self.store_to(&place, value);
    }

    /// Loads what was stored, and stores again through the same pointers.
    fn update(&mut self) {
        let cell = self.choose.pick(&self.scope.cells);
        let old = self.load_from(&cell, Want::Any);
        self.scope.values.push((old, Want::Any));
        let ty = self.b.ty(old).clone();
        let change = self.any(&ty);
        let new = match ty.element.storage() {
            Bool => self.b.binary(BinaryOp::Xor, old, change),
            dtype if dtype.is_fp8() => change,
            _ => self.b.binary(BinaryOp::Add, old, change),
        };
        self.store_to(&cell, new);
    }

    /// A store and then a load: through the same pointers, or through others after a barrier.
    pub(super) fn reload(&mut self, ty: &Type, _: Want) -> Value {
        let value = self.any(ty);
        let mut place = self.place(ty, Sharing::None, Want::Any, Some(Agreement::Bits));
        self.store_to(&place, value);
        let (aliased, turned) = (self.choose.chance(20), ty.rank() > 0 && self.choose.chance(40));
        if aliased || turned {
            self.b.inst(Op::Barrier, &[], &[], &[]);
        }
        if aliased {
            place.pointer = self.node(|g| g.pointers(place.buffer, &place.offsets, &ty.shape));
        }
        if turned {
            let (shape, order) =
                (self.refolded(ty.size()), |rank| (0..rank as u8).rev().collect::<Vec<_>>());
            [place.pointer, place.mask] = [place.pointer, place.mask].map(|x| {
                let x = self.b.reshape(x, &shape);
                let x = if shape.len() > 1 { self.b.permute(x, &order(shape.len())) } else { x };
                self.b.reshape(x, &ty.shape)
            });
        }
        self.load_from(&place, Want::Any)
    }

    pub(super) fn atomic_gives(dtype: DType, want: Want) -> bool {
        (dtype.is_int() && dtype.bits() >= 16) || (want != Want::Any && !dtype.is_fp8())
    }

    /// No other lane has the address, so any operation will do, and its result is known.
    pub(super) fn private_atomic(&mut self, ty: &Type, want: Want) -> Value {
        use AtomicOp::*;
        let dtype = ty.element.storage();
        let op = match dtype {
            I16 | U16 => CompareExchange,
            _ if dtype.is_float() => Add,
            _ => self.choose.pick(&[Add, Min, Max, And, Or, Xor, Exchange, CompareExchange]),
        };
        let place = self.place(ty, Sharing::None, want, want.agreement());
        let value = self.value(ty, want);
        let expected = (op == CompareExchange).then(|| {
            let x = self.any(ty);
            self.wrap(x, 2)
        });
        self.atomic(op, &place, value, expected)
    }

    /// Programs and lanes collide, in an operation whose order does not matter.
    fn shared_atomic(&mut self) {
        use AtomicOp::*;
        let terms = self.executions() + 1;
        let dtype = self.dtype(|dtype| match dtype {
            F16 | BF16 | F32 | F64 => whole_limit(dtype) >= terms,
            _ => dtype.bits() >= 32,
        });
        let ty = Type::tile(dtype, &self.shape());
        let (op, sharing, want) = if dtype.is_float() {
            (Add, Sharing::AcrossRuns, Want::Whole(whole_limit(dtype) / terms))
        } else {
            (self.choose.pick(&[Add, Min, Max, And, Or, Xor]), Sharing::Any, Want::Any)
        };
        let value = self.value(&ty, want);
        let place = self.place(&ty, sharing, want, want.agreement());
        self.atomic(op, &place, value, None);
    }

    fn atomic(
        &mut self,
        op: AtomicOp,
        place: &Place,
        value: Value,
        expected: Option<Value>,
    ) -> Value {
        use {MemoryOrder::*, MemoryScope::*};
        let order = self.choose.pick(&[Relaxed, AcquireRelease, Acquire, Release]);
        let scope = self.choose.among(&[
            (6, Device),
            (1, System),
            (when(self.executions() == 1, 2), Program),
        ]);
        let args: Vec<Value> =
            [place.pointer, value, place.mask].into_iter().chain(expected).collect();
        self.b.value(Op::Atomic { op, order, scope }, &args, self.b.ty(value).clone())
    }

    fn statement_loop(&mut self) {
        let trips = self.trips();
        if self.choose.chance(40) {
            // Something for the loop to update.
            self.node(|g| g.shallow(1, Self::store));
        }
        self.repeat(&[], trips, |g, _| {
            g.statements(1, 35);
            Values::new()
        });
    }

    fn statement_branch(&mut self) {
        self.either(|g| {
            g.statements(0, 60);
            Values::new()
        });
    }

    /// An assumption or an assertion that holds.
    fn promise(&mut self) {
        let (op, x) = if self.choose.chance(50) {
            let length = self.length(1);
            (Op::Assert("an index is in range".into()), self.index(length, false, u32::MAX))
        } else {
            (Op::Assume, self.known_scalar())
        };
        let (comparison, limit) =
            self.choose.pick(&[(Comparison::Ge, x.low), (Comparison::Lt, x.high + 1)]);
        let limit = self.same(x.value, limit as u64);
        let holds = self.b.compare(comparison, x.value, limit);
        self.b.inst(op, &[holds], &[], &[]);
    }

    fn print(&mut self) {
        let ty = Type::tile(
            self.dtype(|dtype| !dtype.is_float()),
            self.choose.pick(&[&[][..], &[2], &[2, 2]]),
        );
        let value = self.any(&ty);
        self.b.inst(
            Op::Print { prefix: "value: ".into(), hex: self.choose.chance(30) },
            &[value],
            &[],
            &[],
        );
    }
}
