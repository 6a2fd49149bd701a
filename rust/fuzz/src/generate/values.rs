//! Picks the operation behind a value, and makes the leaves.

use tilecall_interp::float_bits;
use tilecall_ir::{Clock, Comparison, DType, Op, Type, Value};

use super::data::{FLOATS, INTEGERS, SEEDS, sample, whole_limit};
use super::{Generator, Style, Want, when};

type Recipe = fn(&mut Generator, &Type, Want) -> Value;

impl Want {
    /// As much of this as a type can hold exactly.
    pub fn within(self, dtype: DType) -> Self {
        match self {
            Self::Whole(bound) if dtype.is_float() => Self::Whole(bound.min(whole_limit(dtype))),
            _ => Self::Any,
        }
    }

    /// What each of `terms` terms may be, if their sum is to be this and not depend on the order.
    pub fn share(self, dtype: DType, terms: u32) -> Option<Self> {
        match self {
            Self::Any => dtype.is_int().then_some(self),
            Self::Whole(bound) => (bound >= terms).then(|| Self::Whole(bound / terms)),
        }
    }

    fn allows(self, known: Self) -> bool {
        match (self, known) {
            (Self::Any, _) => true,
            (Self::Whole(bound), Self::Whole(known)) => known <= bound,
            (Self::Whole(_), Self::Any) => false,
        }
    }
}

impl Generator {
    pub(super) fn any(&mut self, ty: &Type) -> Value {
        self.value(ty, Want::Any)
    }

    pub(super) fn value(&mut self, ty: &Type, want: Want) -> Value {
        let want = want.within(ty.element.storage());
        self.node(|g| {
            let recipes = g.recipes(ty, want);
            let recipe = g.choose.among(&recipes);
            g.made(ty, want, recipe)
        })
    }

    /// Accounts for a value, and offers it for reuse.
    pub(super) fn made(&mut self, ty: &Type, want: Want, recipe: Recipe) -> Value {
        self.fuel -= 1 + (ty.size() as i64 * i64::from(self.executions())) / 4096;
        let value = self.shallow(u32::MAX, |g| recipe(g, ty, want));
        assert_eq!(self.b.ty(value), ty);
        self.scope.values.push((value, want));
        if let Want::Whole(bound) = want {
            self.wholes.push((value, bound));
        }
        value
    }

    fn recipes(&self, ty: &Type, want: Want) -> Vec<(u32, Recipe)> {
        let (dtype, size, rank) = (ty.element.storage(), ty.size() as u32, ty.rank());
        let (exact, computes) = (want == Want::Any, !dtype.is_fp8());
        let (int, float) = (dtype.is_int(), dtype.is_float() && computes);
        let roomy = size * 2 <= self.max_size();
        let arithmetic = self.style == Style::Arithmetic;
        let leaves: [(u32, Recipe); _] = [
            (2, Self::constant),
            (if int && arithmetic { 1 } else { 10 }, Self::load),
            (when(!self.reusable(ty, want).is_empty(), 12), Self::reuse),
            (when(int, 10), Self::index_leaf),
        ];
        let elementwise: [(u32, Recipe); _] = [
            (when(computes, if float { 24 } else { 10 }), Self::unary),
            (when(computes, if int { 110 } else { 50 }), Self::binary),
            (when(dtype == DType::Bool, 130), Self::compare),
            (14, Self::select),
            (if computes { 28 } else { 100 }, Self::cast),
            (when(exact && dtype != DType::Bool, 5), Self::bitcast),
            (when(exact && float, 14), Self::fma),
        ];
        let others: [(u32, Recipe); _] = [
            (when(exact && float, 35), Self::settled),
            (when(size > 1, 24), Self::broadcast),
            (12, Self::reshape),
            (when(rank > 1, 16), Self::permute),
            (when(rank > 0 && roomy, 8), Self::slice),
            (when(size > 1, 8), Self::concat),
            (when(rank > 0, 8), Self::gather),
            (when(rank > 0, 5), Self::scatter),
            (when(computes && roomy && rank < 4, 26), Self::reduce),
            (when(computes && rank > 0, 12), Self::scan),
            (when(computes && rank > 0, 10), Self::centred),
            (when((int || float) && rank > 0 && size <= 8 * self.threads, 5), Self::sort),
            (when(dtype == DType::I32 && rank == 1 && size <= 1024, 30), Self::histogram),
            (when(Self::dot_gives(ty, want), 40), Self::dot),
            (when(self.can_loop(size), 14), Self::looped),
            (8, Self::branch),
            (when(exact, 7), Self::reload),
            (when(Self::atomic_gives(dtype, want), 14), Self::private_atomic),
            (when(exact && dtype.bits() >= 32, 2), Self::libdevice),
            (when(int && size * dtype.bytes() >= 4 && dtype.bits() <= 32, 2), Self::assembly),
            (when(dtype == DType::Bool, 5), Self::clock),
        ];
        let scaled =
            |factor| move |(weight, recipe)| (when(self.can_grow(), weight * factor), recipe);
        let elementwise = elementwise.map(scaled(if arithmetic { 6 } else { 1 }));
        leaves.into_iter().chain(elementwise).chain(others.map(scaled(1))).collect()
    }

    pub(super) fn constant(&mut self, ty: &Type, want: Want) -> Value {
        let dtype = ty.element.storage();
        let bits = match want {
            Want::Any if self.choose.chance(15) => {
                let seed = self.choose.below(SEEDS);
                sample(dtype, want, seed, self.args.len()).next().expect("samples never end")
            }
            Want::Any if dtype.is_float() => float_bits(dtype, self.choose.among(&FLOATS)),
            Want::Any => self.choose.pick(&INTEGERS) as u64,
            Want::Whole(bound) => {
                let bound = f64::from(bound);
                float_bits(dtype, self.choose.pick(&[0.0, 1.0, -1.0, bound, -bound]))
            }
        };
        let scalar = self.number(dtype, bits);
        self.b.broadcast(scalar, &ty.shape)
    }

    /// The latest come first.
    fn reusable(&self, ty: &Type, want: Want) -> Vec<(Value, Want)> {
        let fits = |&(value, known): &(Value, Want)| {
            want.allows(known) && self.b.ty(value).size() == ty.size()
        };
        self.scope.values.iter().rev().copied().filter(fits).take(6).collect()
    }

    fn reuse(&mut self, ty: &Type, want: Want) -> Value {
        let (mut value, known) = self.choose.pick(&self.reusable(ty, want));
        let dtype = ty.element.storage();
        if want == Want::Any && known != want && dtype.is_float() {
            value = self.settle_zero(value);
        }
        let value = self.b.reshape(value, &ty.shape);
        self.b.cast(value, dtype)
    }

    fn settled(&mut self, ty: &Type, _: Want) -> Value {
        let whole = self.value(ty, Want::Whole(u32::MAX));
        self.settle_zero(whole)
    }

    /// Turns either zero into 0.0. It also keeps a dot from being fused into an inexact sum.
    fn settle_zero(&mut self, mut whole: Value) -> Value {
        if self.b.ty(whole).element.storage().is_fp8() {
            whole = self.b.cast(whole, DType::F32);
        }
        let zero = self.same(whole, 0);
        let is_zero = self.b.compare(Comparison::Eq, whole, zero);
        self.b.select(is_zero, zero, whole)
    }

    /// A range along one axis, or a program id or the like: what the index analysis feeds on.
    fn index_leaf(&mut self, ty: &Type, _: Want) -> Value {
        let index = if ty.is_scalar() || self.choose.chance(20) {
            self.known_scalar().value
        } else {
            let axis = self.choose.below(ty.rank() as u32) as usize;
            let index = self.index(ty.shape[axis], false, u32::MAX).value;
            self.along(index, axis, ty.rank())
        };
        let index = self.b.cast(index, ty.element.storage());
        self.b.broadcast(index, &ty.shape)
    }

    fn clock(&mut self, ty: &Type, _: Want) -> Value {
        let clock = self.choose.pick(&[Clock::Nanoseconds, Clock::Cycles]);
        let now = self.b.value(Op::Clock(clock), &[], Type::scalar(DType::I64));
        let zero = self.same(now, 0);
        let started = self.b.compare(Comparison::Ge, now, zero);
        self.b.broadcast(started, &ty.shape)
    }
}
