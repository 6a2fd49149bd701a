//! Matrix products whose results are exact in any order and at their stated precision.

use tilecall_ir::DType::{self, *};
use tilecall_ir::{BinaryOp, DotPrecision, Op, Shape, Type, Value, Values};

use super::data::whole_limit;
use super::{Generator, Want, when, with_length};

/// Whole numbers up to this are exact in tf32. Hopper also keeps little more while it adds fp8
/// products.
const ELEVEN_BITS: u32 = 1 << 11;

#[derive(Clone, Copy)]
pub struct Kind {
    pub operands: [DType; 2],
    pub precision: DotPrecision,
}

impl Kind {
    fn limit(self, want: Want) -> Want {
        match want {
            Want::Whole(bound) if self.operands[0].is_fp8() => Want::Whole(bound.min(ELEVEN_BITS)),
            _ => want,
        }
    }
}

impl Generator {
    pub(super) fn dot_gives(ty: &Type, want: Want) -> bool {
        let dtype = ty.element.storage();
        matches!(ty.rank(), 2 | 3)
            && matches!(dtype, I32 | F16 | F32 | F64)
            && want.share(dtype, 64).is_some()
    }

    /// The type of a result, in sizes that tensor cores favour.
    pub(super) fn matrix_type(&mut self) -> Type {
        let dtype = self.choose.among(&[(12, F32), (2, F16), (3, I32), (1, F64)]);
        let most = (64 * self.threads).min(2 * self.max_size());
        let group_rows = if self.threads >= 128 { 14 } else { 2 };
        let rows = [(3, 16), (3, 32), (group_rows, 64), (group_rows / 2, 128), (1, 256), (1, 8)];
        let m = self
            .choose
            .among(&rows.map(|(weight, m)| (when(m == 16 || m * 16 <= most, weight), m)));
        let columns = [(2, 8), (4, 16), (4, 32), (4, 64), (2, 128), (1, 256)];
        let n = self
            .choose
            .among(&columns.map(|(weight, n)| (when(n == 8 || m * n <= most, weight), n)));
        let mut shape = Shape::from_slice(&[m, n]);
        if m * n <= most / 2 && self.choose.chance(12) {
            shape.insert(0, self.choose.pick(&[2, 1]));
        }
        Type::tile(dtype, &shape)
    }

    pub(super) fn kind(&mut self, result: DType) -> Kind {
        let (half, single) = (matches!(result, F16 | F32), result == F32);
        let operands = self.choose.among(&[
            (when(half, 12), [F16; 2]),
            (when(single, 5), [BF16; 2]),
            (when(single, 7), [F32; 2]),
            (when(half, 2), [F8E4M3; 2]),
            (when(half, 1), [F8E5M2; 2]),
            (when(half, 1), [F8E4M3, F8E5M2]),
            (when(half, 1), [F8E5M2, F8E4M3]),
            (when(result == I32, 3), [I8; 2]),
            (when(result == I32, 1), [U8; 2]),
            (when(result == F64, 1), [F64; 2]),
        ]);
        let precision = self.choose.among(&[
            (1, DotPrecision::Ieee),
            (when(operands[0] == F32, 3), DotPrecision::Tf32),
            (when(operands[0] == F32, 1), DotPrecision::Tf32x3),
        ]);
        Kind { operands, precision }
    }

    pub(super) fn dot(&mut self, ty: &Type, want: Want) -> Value {
        let dtype = ty.element.storage();
        let kind = self.kind(dtype);
        let half = kind.limit(want).share(dtype, 2).expect("`dot_gives` leaves room");
        let acc = self.accumulator(ty, half);
        self.dot_onto(acc, kind, half)
    }

    /// The loop of a matrix product or of attention: a dot adds to a carried tile.
    pub(super) fn dot_loop(&mut self, ty: &Type, want: Want) -> Value {
        let dtype = ty.element.storage();
        let (kind, trips) = (self.kind(dtype), self.trips());
        let each = kind.limit(want).share(dtype, trips + 1).expect("dots take large bounds");
        let (rescales, twice) = (self.choose.chance(20), self.choose.chance(self.streamed(25, 10)));
        let acc = self.accumulator(ty, each);
        self.repeat(&[acc], trips, |g, carried| {
            let mut acc = carried[0];
            if rescales {
                let factors = g.node(|g| {
                    let factors = g.value(&with_length(ty, ty.rank() - 1, 1), Want::Whole(1));
                    g.b.broadcast(factors, &ty.shape)
                });
                acc = g.b.binary(BinaryOp::Mul, acc, factors);
            }
            let dots = 1 + u32::from(twice);
            for _ in 0..dots {
                let each = each.share(dtype, dots).expect("dots take large bounds");
                acc = g.node(|g| g.dot_onto(acc, kind, each));
            }
            Values::from_iter([acc])
        })[0]
    }

    fn accumulator(&mut self, ty: &Type, want: Want) -> Value {
        self.node(|g| match g.choose.chance(35) {
            true => g.shallow(1, |g| g.value(ty, want)),
            false => g.b.full(ty.element.storage(), 0, &ty.shape),
        })
    }

    /// Adds a product that is at most `budget`.
    fn dot_onto(&mut self, acc: Value, kind: Kind, budget: Want) -> Value {
        let ty = self.b.ty(acc).clone();
        let (rows, columns) = (ty.rank() - 2, ty.rank() - 1);
        let widest = ty.size() as u32 / ty.shape[rows].min(ty.shape[columns]);
        let bound = if let Want::Whole(bound) = budget { bound } else { u32::MAX };
        let size = self.streamed(4096, self.max_size());
        let most = bound.min((size / widest).max(16) * (2 / kind.operands[0].bytes()).max(1));
        let depths = [(8, 16), (10, 32), (6, 64), (2, 128), (2, 8), (1, 4), (1, 1)];
        let k = self.choose.among(&depths.map(|(weight, k)| (when(k <= most, weight), k)));

        // Sometimes one side is too long for tf32, which shows a dot that has too little precision.
        let product = bound / k;
        let mut limits = kind.operands.map(whole_limit);
        let long = self.choose.below(2) as usize;
        match kind.precision {
            DotPrecision::Tf32 => limits = [ELEVEN_BITS; 2],
            DotPrecision::Tf32x3 => limits[1 - long] = ELEVEN_BITS,
            DotPrecision::Ieee | DotPrecision::Fp8 { .. } => {}
        }
        let mut bounds = [if self.choose.chance(50) { product / 2 } else { product.isqrt() }; 2];
        bounds[long] = bounds[long].clamp(1, limits[long]);
        bounds[1 - long] = (product / bounds[long]).min(limits[1 - long]);

        let [a, b] = [(0, columns), (1, rows)].map(|(side, depth_axis)| {
            let operand = with_length(&ty, depth_axis, k).with_element(kind.operands[side]);
            self.node(|g| g.operand(&operand, Want::Whole(bounds[side]), side == 0))
        });
        let adds_afterwards = self.choose.chance(12);
        let can_be_half = kind.operands[0] == F32 && bounds.iter().all(|&it| it <= ELEVEN_BITS);
        let was_half = self.choose.chance(when(can_be_half, 25));
        let [a, b] = [a, b].map(|operand| match was_half {
            true => [F16, F32].into_iter().fold(operand, |x, dtype| self.b.cast(x, dtype)),
            false => operand,
        });
        if adds_afterwards {
            let zero = self.same(acc, 0);
            let product = self.b.value(Op::Dot(kind.precision), &[a, b, zero], ty);
            return self.b.binary(BinaryOp::Add, acc, product);
        }
        self.b.value(Op::Dot(kind.precision), &[a, b, acc], ty)
    }

    pub(super) fn operand(&mut self, ty: &Type, want: Want, left: bool) -> Value {
        let want = want.within(ty.element.storage());
        let chains = when(self.can_grow(), if left { 5 } else { 1 });
        let weights = [self.streamed(20, 12), self.streamed(8, 4), self.streamed(2, 4), chains];
        let invariant = when(self.scope.innermost.is_some(), self.streamed(4, 2));
        match self.choose.weighted(&[&weights[..], &[invariant]].concat()) {
            0 => self.made(ty, want, Self::load),
            1 => self.load_transposed(ty, want),
            2 => self.shallow(2, |g| g.value(ty, want)),
            3 => self.made(ty, want, Self::chained),
            _ => self.before_loop(|g| g.made(ty, want, Self::load)),
        }
    }

    pub(super) fn load_transposed(&mut self, ty: &Type, want: Want) -> Value {
        let (mut order, mut stored) = ((0..ty.rank() as u8).collect::<Vec<_>>(), ty.clone());
        order.swap(ty.rank() - 2, ty.rank() - 1);
        stored.shape.swap(ty.rank() - 2, ty.rank() - 1);
        let x = self.made(&stored, want, Self::load);
        self.b.permute(x, &order)
    }

    /// A dot's result, made fit to be the operand of another by elementwise operations.
    fn chained(&mut self, ty: &Type, want: Want) -> Value {
        let scores = ty.with_element(F32);
        let direct = Self::dot_gives(&scores, want) && self.choose.chance(60);
        let size = if direct { want } else { Want::Whole(1 << 16) };
        let mut x = self.node(|g| g.made(&scores, size, Self::dot));
        if self.choose.chance(40) {
            let largest = self.extremes(x);
            x = self.b.binary(if direct { BinaryOp::Min } else { BinaryOp::Sub }, x, largest);
        }
        if !direct {
            x = self.b.cast(x, I32);
            if let Want::Whole(bound) = want {
                x = self.wrap(x, bound);
            }
        }
        self.b.cast(x, ty.element.storage())
    }
}
