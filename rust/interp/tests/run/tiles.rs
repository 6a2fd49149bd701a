use smallvec::smallvec;
use tilecall_ir::DType::*;
use tilecall_ir::{BinaryOp, Builder, Comparison, DotPrecision, Op, Type, Value, Values};

use crate::evaluate;

/// `0, 1, 2, ...` in this shape.
fn counting(b: &mut Builder, shape: &[u32]) -> Value {
    let flat = b.arange(0, shape.iter().product());
    b.reshape(flat, shape)
}

#[test]
fn elements_move_as_in_numpy() {
    let moved = |op: Op, from: &[u32], to: &[u32]| {
        evaluate(&[], |b, _| {
            let x = counting(b, from);
            b.value(op, &[x], Type::tile(I32, to))
        })
    };
    assert_eq!(moved(Op::Broadcast, &[2, 1, 2], &[2, 2, 2]), [0, 1, 0, 1, 2, 3, 2, 3]);
    assert_eq!(moved(Op::Broadcast, &[1, 2, 1], &[2, 2, 2]), [0, 0, 1, 1, 0, 0, 1, 1]);
    assert_eq!(moved(Op::Permute(smallvec![2, 0, 1]), &[2; 3], &[2; 3]), [0, 2, 4, 6, 1, 3, 5, 7]);
    assert_eq!(moved(Op::Slice { axis: 1, start: 2 }, &[2, 4], &[2, 2]), [2, 3, 6, 7]);

    let joined = evaluate(&[], |b, _| {
        let parts = [counting(b, &[2, 2]), b.full(I32, 9, &[2, 2])];
        b.value(Op::Concat { axis: 1 }, &parts, Type::tile(I32, &[2, 4]))
    });
    assert_eq!(joined, [0, 1, 9, 9, 2, 3, 9, 9]);
}

#[test]
fn indices_wrap() {
    let indices = [(I32, &[0xffff_ffff, 5, 0, 2][..])];
    let gathered = evaluate(&indices, |b, x| {
        let args = [counting(b, &[4, 2]), b.reshape(x[0], &[2, 2])];
        b.value(Op::Gather { axis: 0 }, &args, Type::tile(I32, &[2, 2]))
    });
    assert_eq!(gathered, [6, 3, 0, 5]);
    let scattered = evaluate(&indices, |b, x| {
        let args = [b.full(I32, 9, &[2, 4]), b.reshape(x[0], &[2, 2]), counting(b, &[2, 2])];
        b.value(Op::Scatter { axis: 1 }, &args, Type::tile(I32, &[2, 4]))
    });
    assert_eq!(scattered, [9, 1, 9, 0, 2, 9, 3, 9]);
}

#[test]
fn histograms_count_and_rows_sort() {
    let values = (I32, &[1, 0xffff_ffff, 1, 4, 3, 1, 0, 3][..]);
    let counts = evaluate(&[values, (Bool, &[1, 1, 1, 1, 1, 0, 1, 1])], |b, x| {
        b.value(Op::Histogram, x, Type::tile(I32, &[4]))
    });
    assert_eq!(counts, [1, 2, 0, 2]);
    let sorted = evaluate(&[values], |b, x| {
        let rows = b.reshape(x[0], &[2, 4]);
        b.value(Op::Sort { descending: true }, &[rows], Type::tile(I32, &[2, 4]))
    });
    assert_eq!(sorted, [4, 1, 1, 0xffff_ffff, 3, 3, 1, 0]);
}

const SHAPES: [[u32; 3]; 3] = [[2, 8, 4], [1, 1, 64], [16, 4, 1]];

fn noise(len: usize) -> Vec<u64> {
    (1..=len as u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 7).collect()
}

/// The positions in each line along `axis`.
fn lines(shape: [u32; 3], axis: usize) -> impl Iterator<Item = Vec<usize>> {
    let (length, stride) =
        (shape[axis] as usize, shape[axis + 1..].iter().product::<u32>() as usize);
    let starts = (0..64).filter(move |at| at / stride % length == 0);
    starts.map(move |start| (0..length).map(|step| start + step * stride).collect())
}

#[test]
fn reductions_find_the_largest_with_and_without_branches() {
    let (input, pair) = (noise(64), [Type::scalar(U64), Type::scalar(I32)]);
    for (shape, axis) in SHAPES.into_iter().flat_map(|shape| [0, 1, 2].map(|axis| (shape, axis))) {
        let largest =
            |line: Vec<usize>| line.into_iter().max_by_key(|&at| input[at]).unwrap() as u64;
        let expected: Vec<u64> = lines(shape, axis).map(largest).collect();
        for branching in [false, true] {
            let found = evaluate(&[(U64, &input)], |b, x| {
                let args = [b.reshape(x[0], &shape), counting(b, &shape)];
                let block = b.nested(&[pair.clone(), pair.clone()].concat(), |b, p| {
                    let first = b.compare(Comparison::Gt, p[0], p[2]);
                    if !branching {
                        return smallvec![b.select(first, p[0], p[2]), b.select(first, p[1], p[3])];
                    }
                    let arms = [0, 2].map(|at| b.nested(&[], |_, _| Values::from(&p[at..at + 2])));
                    b.inst(Op::If, &[first], &arms, &pair)
                });
                let mut rest = shape.to_vec();
                rest.remove(axis);
                let results = pair.each_ref().map(|ty| ty.with_shape(&rest));
                b.inst(Op::Reduce { axis: axis as u8 }, &args, &[block], &results)[1]
            });
            assert_eq!(found, expected, "{shape:?}, axis {axis}");
        }
    }
}

#[test]
fn scans_keep_their_direction() {
    let input = noise(64);
    for (shape, axis) in SHAPES.into_iter().flat_map(|shape| [0, 1, 2].map(|axis| (shape, axis))) {
        for reverse in [false, true] {
            // The recurrence h = x * h + x, as a composition of affine maps.
            let mut expected = vec![0; 64];
            for mut line in lines(shape, axis) {
                if reverse {
                    line.reverse();
                }
                line.into_iter().fold(0u64, |h, at| {
                    expected[at] = input[at].wrapping_mul(h).wrapping_add(input[at]);
                    expected[at]
                });
            }
            let found = evaluate(&[(U64, &input)], |b, x| {
                let x = b.reshape(x[0], &shape);
                let block = b.nested(&vec![Type::scalar(U64); 4], |b, p| {
                    let scaled = b.binary(BinaryOp::Mul, p[1], p[2]);
                    smallvec![
                        b.binary(BinaryOp::Mul, p[0], p[2]),
                        b.binary(BinaryOp::Add, scaled, p[3])
                    ]
                });
                let results = vec![b.ty(x).clone(); 2];
                b.inst(Op::Scan { axis: axis as u8, reverse }, &[x, x], &[block], &results)[1]
            });
            assert_eq!(found, expected, "{shape:?}, axis {axis}, reverse {reverse}");
        }
    }
}

#[test]
fn dots_match_the_definition() {
    let kinds = [(I8, I32), (F8E4M3, F16), (F16, F16), (BF16, F32), (F32, F32), (F64, F64)];
    for (operand, sum) in kinds {
        for [m, k, n] in [[1, 1, 1], [2, 4, 16], [8, 16, 16], [8, 2, 4]] {
            let shapes = [[2, m, k], [2, k, n], [2, m, n]];
            let inputs = [2 * m * k, 2 * k * n, 2 * m * n]
                .map(|len| noise(len).iter().map(|x| (x % 13).wrapping_sub(6)).collect::<Vec<_>>());
            let found = evaluate(&inputs.each_ref().map(|bits| (I64, &bits[..])), |b, x| {
                let args = [0, 1, 2].map(|at| {
                    let tile = b.reshape(x[at], &shapes[at].map(|length| length as u32));
                    b.cast(tile, if at == 2 { sum } else { operand })
                });
                let result = b.value(Op::Dot(DotPrecision::Ieee), &args, b.ty(args[2]).clone());
                b.cast(result, I64)
            });
            let [left, right, acc] = &inputs;
            let expected = (0..2 * m * n).map(|at| {
                let (batch, row, column) = (at / (m * n), at / n, at % n);
                let term =
                    |d: usize| left[row * k + d].wrapping_mul(right[(batch * k + d) * n + column]);
                (0..k).map(term).fold(acc[at], u64::wrapping_add)
            });
            assert_eq!(found, expected.collect::<Vec<_>>(), "{operand} {m}x{k}x{n}");
        }
    }
}
