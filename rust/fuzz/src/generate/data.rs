//! The numbers in buffers, arguments and constants.

use tilecall_interp::float_bits;
use tilecall_ir::DType;

use super::Want;
use crate::choices::Rng;

/// Every whole number up to this is exact in a float type, with room to spare in the wide ones
/// for the way that tensor cores add.
pub fn whole_limit(dtype: DType) -> u32 {
    match dtype {
        DType::F8E5M2 => 8,
        DType::F8E4M3 => 16,
        DType::BF16 => 256,
        DType::F16 => 2048,
        DType::F32 => 1 << 22,
        _ => 1 << 30,
    }
}

/// The number of seeds that [`sample`] takes. The seed also picks the style.
pub const SEEDS: u32 = 24;

/// An endless supply of elements' bits.
pub fn sample(dtype: DType, want: Want, seed: u32, salt: usize) -> impl Iterator<Item = u64> {
    let mut rng = Rng(u64::from(seed) << 32 | salt as u64);
    std::iter::repeat_with(move || {
        let mut signed = |bound: u32| rng.below(2 * u64::from(bound) + 1) as i64 - i64::from(bound);
        let bits = match (want, seed % 4) {
            (Want::Whole(bound), _) => float_bits(dtype, signed(bound) as f64),
            (_, 0 | 1) if dtype.is_float() && signed(5) == 0 => float_bits(dtype, -0.0),
            (_, 0) if dtype.is_float() => float_bits(dtype, signed(100) as f64),
            (_, 1) if dtype.is_float() => float_bits(dtype, signed(1 << 30) as f64 / 1e8),
            (_, 0) => signed(100) as u64,
            (_, 1) => signed(2) as u64,
            (_, 2) if rng.below(3) == 0 => edge(dtype, &mut rng),
            _ => rng.bits(),
        };
        bits & dtype.mask()
    })
}

fn edge(dtype: DType, rng: &mut Rng) -> u64 {
    let sign = 1u64 << (dtype.bits() - 1);
    if !dtype.is_float() {
        let centres = [0, sign, 1 << rng.pick(&BOUNDARY_BITS), !0 << rng.pick(&BOUNDARY_BITS)];
        return rng.pick(&centres).wrapping_add(rng.below(3)).wrapping_sub(1);
    }
    let [infinity, nan, one] = [f64::INFINITY, f64::NAN, 1.0].map(|x| float_bits(dtype, x));
    let power = float_bits(dtype, 2f64.powi(rng.pick(&BOUNDARY_BITS) + rng.below(2) as i32));
    let tie = float_bits(dtype, rng.below(4) as f64 + 0.5);
    let edges = [0, 1, one - 1, one, one + 1, infinity - 1, infinity, nan, power - 1, power, tie];
    rng.pick(&edges) | (sign * rng.below(2))
}

/// The powers of two at which a shift, a narrower type or a float's precision runs out.
pub const BOUNDARY_BITS: [i32; 12] = [32, 31, 63, 5, 6, 7, 8, 15, 16, 24, 33, 53];

/// Constants that index arithmetic and algebraic rules care about.
pub const INTEGERS: [i64; 32] = [
    0,
    1,
    2,
    4,
    8,
    16,
    32,
    64,
    3,
    -1,
    7,
    15,
    31,
    5,
    12,
    48,
    100,
    -16,
    255,
    1 << 30,
    0x7fff_ffff,
    -3,
    33,
    63,
    65,
    1 << 16,
    1 << 31,
    0xffff_ffff,
    1 << 32,
    (1 << 32) + 1,
    i64::MIN,
    i64::MAX,
];
/// Each after its weight.
pub const FLOATS: [(u32, f64); 10] = [
    (6, 0.0),
    (3, 1.0),
    (3, -0.0),
    (2, -1.0),
    (1, 2.0),
    (1, 0.5),
    (1, 3.0),
    (1, 0.1),
    (1, f64::INFINITY),
    (1, f64::NEG_INFINITY),
];
