use tilecall_ir::DType::*;
use tilecall_ir::{BinaryOp, Comparison, DType, Op, Rounding, UnaryOp};

use crate::evaluate;

fn singles(values: &[f32]) -> Vec<u64> {
    values.iter().map(|x| x.to_bits().into()).collect()
}

fn cast(from: DType, bits: &[u64], to: DType, rounding: Rounding) -> Vec<u64> {
    evaluate(&[(from, bits)], |b, x| b.value(Op::Cast(rounding), x, b.ty(x[0]).with_element(to)))
}

/// The non-negative finite values of a format in the order of their encodings, and then the one
/// that would follow: counting up from zero by a gap that doubles with each binade.
fn ladder(dtype: DType) -> Vec<f64> {
    let (per_binade, smallest, largest) = match dtype {
        F8E4M3 => (8, -9, 448.0),
        F8E5M2 => (4, -16, 57344.0),
        F16 => (1024, -24, 65504.0),
        _ => (128, -133, 255.0 * 2f64.powi(120)),
    };
    let (mut values, mut gap) = (vec![0.0], 2f64.powi(smallest));
    while let Some(&last) = values.last().filter(|&&last| last <= largest) {
        if values.len() > 2 * per_binade && values.len() % per_binade == 1 {
            gap *= 2.0;
        }
        values.push(last + gap);
    }
    values
}

fn rounded(dtype: DType, ladder: &[f64], x: f64, rounding: Rounding) -> u64 {
    let below = (ladder.partition_point(|&value| value <= x.abs()) - 1).min(ladder.len() - 2);
    let middle = (ladder[below] + ladder[below + 1]) / 2.0;
    let nearer_above = x.abs() > middle || (x.abs() == middle && below % 2 == 1);
    let up = (rounding == Rounding::NearestEven && nearer_above) || x.is_infinite();
    let saturates = dtype.is_fp8() && below == ladder.len() - 2;
    (below as u64 + u64::from(up && !saturates))
        | u64::from(x.is_sign_negative()) << (dtype.bits() - 1)
}

#[test]
fn every_narrow_float_widens_exactly() {
    for dtype in [F8E4M3, F8E5M2, F16, BF16] {
        let (ladder, codes) = (ladder(dtype), (0..=dtype.mask()).collect::<Vec<_>>());
        for (code, found) in cast(dtype, &codes, F64, Rounding::NearestEven).into_iter().enumerate()
        {
            let (negative, magnitude) = (code >= codes.len() / 2, code % (codes.len() / 2));
            let expected = match magnitude.cmp(&(ladder.len() - 1)) {
                std::cmp::Ordering::Less => ladder[magnitude],
                std::cmp::Ordering::Equal if dtype != F8E4M3 => f64::INFINITY,
                _ => f64::NAN,
            };
            let same = found == if negative { -expected } else { expected }.to_bits();
            assert!(
                same || (expected.is_nan() && f64::from_bits(found).is_nan()),
                "{dtype} {code:#x}"
            );
        }
    }
}

/// Rounding is monotonic, so both sides of every boundary cover all inputs.
#[test]
fn narrowing_is_right_around_every_value_and_tie() {
    for dtype in [F8E4M3, F8E5M2, F16, BF16] {
        let ladder = ladder(dtype);
        let boundaries = ladder.windows(2).flat_map(|pair| [pair[0], (pair[0] + pair[1]) / 2.0]);
        let boundaries: Vec<f64> =
            boundaries.chain([1e38, f64::INFINITY]).flat_map(|x| [x, -x]).collect();
        let near: Vec<f32> = boundaries
            .iter()
            .map(|&x| x as f32)
            .flat_map(|x| [x.next_down(), x, x.next_up()])
            .collect();
        for rounding in [Rounding::NearestEven, Rounding::TowardZero] {
            for (&x, found) in near.iter().zip(cast(F32, &singles(&near), dtype, rounding)) {
                assert_eq!(found, rounded(dtype, &ladder, x.into(), rounding), "{x:e} to {dtype}");
            }
        }
        let nan = cast(F32, &singles(&[f32::NAN]), dtype, Rounding::NearestEven);
        assert!(f64::from_bits(cast(dtype, &nan, F64, Rounding::NearestEven)[0]).is_nan());

        let near: Vec<f64> = boundaries.iter().flat_map(|x| [x.next_down(), x.next_up()]).collect();
        let bits: Vec<u64> = near.iter().map(|x| x.to_bits()).collect();
        for (&x, found) in near.iter().zip(cast(F64, &bits, dtype, Rounding::NearestEven)) {
            let x = if dtype.is_fp8() { f64::from(x as f32) } else { x };
            assert_eq!(
                found,
                rounded(dtype, &ladder, x, Rounding::NearestEven),
                "{x:e} to {dtype}"
            );
        }
    }
}

#[test]
fn casts_round_once_truncate_and_saturate() {
    let nearest = |from, bits: &[u64], to| cast(from, bits, to, Rounding::NearestEven);
    let tie: u64 = (1 << 62) + (1 << 54);
    assert_eq!(
        nearest(I64, &[tie, tie + 1, (tie + 1).wrapping_neg()], BF16),
        [0x5e80, 0x5e81, 0xde81]
    );
    assert_eq!(nearest(U64, &[u64::MAX], F32), singles(&[2f32.powi(64)]));
    let floats = singles(&[-1.9, 300.0, f32::NEG_INFINITY, f32::NAN, -0.0]);
    assert_eq!(nearest(F32, &floats, I8), [0xff, 127, 0x80, 0, 0]);
    assert_eq!(nearest(F32, &floats, U8), [0, 255, 0, 0, 0]);
    assert_eq!(nearest(F32, &floats, Bool), [1, 1, 1, 1, 0]);
    assert_eq!(nearest(I8, &[0x80], U32), [0xffff_ff80]);
    assert_eq!(nearest(U16, &[0x100, 0], Bool), [1, 0]);
    let doubles = [1e300, -(1f64.next_down()), 1e-300].map(f64::to_bits);
    let cut = singles(&[f32::MAX, -(1f32.next_down()), 0.0]);
    assert_eq!(cast(F64, &doubles, F32, Rounding::TowardZero), cut);
}

#[test]
fn integer_operations_match_unbounded_arithmetic() {
    use BinaryOp::*;
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.is_int()) {
        let (all, width) = (dtype.mask(), u64::from(dtype.bits()));
        let edges = [0, 1, 7, width, all / 2, all / 2 + 1, all - 6, all];
        let (left, right) = (edges.map(|x| [x; 8]).concat(), edges.repeat(8));
        let inputs = [(dtype, &left[..]), (dtype, &right[..])];
        let pairs =
            || left.iter().zip(&right).map(|(&a, &b)| (dtype.int_value(a), dtype.int_value(b)));
        let ops = [Add, Sub, Mul, Div, Rem, And, Or, Xor, Shl, Shr, Min, Max];
        for op in ops.into_iter().chain(matches!(dtype, U32 | U64).then_some(MulHigh)) {
            for ((a, b), found) in pairs().zip(evaluate(&inputs, |b, x| b.binary(op, x[0], x[1]))) {
                let amount = (b as u64 & all).min(64);
                let expected = match op {
                    Div | Rem if b == 0 || dtype.int_value((a / b) as u64) != a / b => continue,
                    Add => a + b,
                    Sub => a - b,
                    Mul => a.wrapping_mul(b),
                    MulHigh => a.wrapping_mul(b) >> width,
                    Div => a / b,
                    Rem => a % b,
                    And => a & b,
                    Or => a | b,
                    Xor => a ^ b,
                    Shl => a << amount,
                    Shr => a >> amount,
                    Min => a.min(b),
                    _ => a.max(b),
                };
                assert_eq!(found, expected as u64 & all, "{dtype}: {a} {op:?} {b}");
            }
        }
        let greater: Vec<u64> = pairs().map(|(a, b)| (a > b).into()).collect();
        assert_eq!(evaluate(&inputs, |b, x| b.compare(Comparison::Gt, x[0], x[1])), greater);
    }
    assert_eq!(evaluate(&[(Bool, &[0, 2])], |b, x| b.unary(UnaryOp::Not, x[0])), [1, 0]);
}

#[test]
fn nan_and_signed_zero_take_their_documented_places() {
    let nan = f32::NAN;
    let (left, right) = (singles(&[nan, 1.0, 0.0, -0.0]), singles(&[2.0, nan, -0.0, 0.0]));
    let inputs = [(F32, &left[..]), (F32, &right[..])];
    let binary = |op| evaluate(&inputs, |b, x| b.binary(op, x[0], x[1]));
    assert_eq!(binary(BinaryOp::Min), singles(&[2.0, 1.0, -0.0, -0.0]));
    assert_eq!(binary(BinaryOp::Max), singles(&[2.0, 1.0, 0.0, 0.0]));
    assert_eq!(binary(BinaryOp::MinNan), singles(&[nan, nan, -0.0, -0.0]));
    assert_eq!(binary(BinaryOp::MaxNan), singles(&[nan, nan, 0.0, 0.0]));
    let compare = |op| evaluate(&inputs, |b, x| b.compare(op, x[0], x[1]));
    assert_eq!(compare(Comparison::Ne), [1, 1, 0, 0]);
    assert_eq!(compare(Comparison::Ge), [0, 0, 1, 1]);

    let mixed = singles(&[0.0, -nan, f32::INFINITY, -0.0, -2.0, 1.0, -1.0, nan]);
    let sorted = evaluate(&[(F32, &mixed)], |b, x| {
        b.value(Op::Sort { descending: false }, x, b.ty(x[0]).clone())
    });
    assert_eq!(sorted[..6], singles(&[-2.0, -1.0, -0.0, 0.0, 1.0, f32::INFINITY]));
    assert!(sorted[6] == sorted[7] && f32::from_bits(sorted[7] as u32).is_nan());
}

#[test]
fn a_narrow_fma_rounds_once() {
    // 7 * 37 = 259 lies halfway between the bf16 numbers 258 and 260; the addend is 2^-100.
    let inputs = [(BF16, &[0x40e0; 2][..]), (BF16, &[0x4214; 2]), (BF16, &[0x8d80, 0x0d80])];
    assert_eq!(evaluate(&inputs, |b, x| b.value(Op::Fma, x, b.ty(x[0]).clone())), [0x4381, 0x4382]);
}

/// The expected values are SciPy's.
#[test]
fn libdevice_functions_have_their_values() {
    let cases: [(&str, &[f64], f64); _] = [
        ("tanh", &[0.5], 0.46211715726000974),
        ("pow", &[-2.0, 3.0], -8.0),
        ("erf", &[1.0], 0.8427007929497148),
        ("erfinv", &[0.25], 0.2253120550121781),
        ("erfinv", &[-0.875], -1.084787040069283),
        ("normcdfinv", &[2f64.powi(-100)], -11.484540434973038),
        ("lgamma", &[10.0], 12.801827480081469),
        ("rint", &[2.5], 2.0),
        ("round", &[2.5], 3.0),
        ("cospi", &[7.5], 0.0),
        ("sinpi", &[-2.25], -(0.5f64.sqrt())),
    ];
    for (name, operands, expected) in cases {
        for (dtype, suffix, tolerance) in [(F64, "", 1e-15), (F32, "f", 6e-8)] {
            let bits: Vec<u64> = operands.iter().map(|x| x.to_bits()).collect();
            let inputs: Vec<_> = bits.chunks(1).map(|bits| (F64, bits)).collect();
            let found = evaluate(&inputs, |b, x| {
                let x: Vec<_> = x.iter().map(|&x| b.cast(x, dtype)).collect();
                let result =
                    b.value(Op::Libdevice(format!("__nv_{name}{suffix}")), &x, b.ty(x[0]).clone());
                b.cast(result, F64)
            });
            let found = f64::from_bits(found[0]);
            assert!(
                (found - expected).abs() <= tolerance * expected.abs(),
                "{name}{suffix}: {found}"
            );
        }
    }
    let to_int = |name: &str, from, bits: &[u64]| {
        evaluate(&[(from, bits)], |b, x| {
            b.value(Op::Libdevice(name.into()), x, b.ty(x[0]).with_element(I32))
        })
    };
    assert_eq!(to_int("__nv_ffs", I32, &[0, 8]), [0, 4]);
    assert_eq!(to_int("__nv_isinff", F32, &singles(&[f32::MAX, f32::NEG_INFINITY])), [0, 1]);
    assert_eq!(
        to_int("__nv_float2int_rd", F32, &singles(&[-0.5, 1e20])),
        [0xffff_ffff, 0x7fff_ffff]
    );
}
