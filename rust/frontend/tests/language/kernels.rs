//! Whole kernels, and the shape of the IR that back ends rely on.

use fastrand::Rng;
use tilecall_interp::Buffer;
use tilecall_ir::{InstData, Kernel, Op};

use crate::{compiled, file_with, int, run};

fn find(kernel: &Kernel, wanted: fn(&Op) -> bool) -> Vec<&InstData> {
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    insts.filter(|inst| wanted(&inst.op)).collect()
}

const MATMUL: &str = "\
row, column = tl.program_id(0) // tl.cdiv(N, B) * B, tl.program_id(0) % tl.cdiv(N, B) * B
a = tl.make_block_ptr(a_ptr, (M, K), (K, 1), (row, 0), (B, B), (1, 0))
b = tl.make_block_ptr(b_ptr, (K, N), (N, 1), (0, column), (B, B), (1, 0))
acc = tl.zeros((B, B), tl.float32)
for _ in tl.range(0, K, B, num_stages=4):
    if B == 1:
        break
    x, y = tl.load(a, boundary_check=(0, 1)), tl.load(b, boundary_check=(0, 1))
    acc += tl.dot(x, y, input_precision='ieee')
    a, b = tl.advance(a, (0, B)), tl.advance(b, (B, 0))
c = tl.make_block_ptr(c_ptr, (M, N), (N, 1), (row, column), (B, B), (1, 0))
tl.store(c, acc, boundary_check=(0, 1))";

fn matmul() -> Kernel {
    let source = file_with("a_ptr, b_ptr, c_ptr, M, N, K, B: tl.constexpr", MATMUL);
    compiled(&source, "*fp32,*fp32,*fp32,i32,i32,i32", &[("B", 8.into())])
}

#[test]
fn a_matmul_of_ragged_sizes_is_right() {
    let (m, n, k, mut random) = (11, 19, 21, Rng::with_seed(3));
    let [a, b] = [m * k, k * n]
        .map(|size| (0..size).map(|_| random.usize(..9) as f32 - 4.0).collect::<Vec<_>>());
    let mut c = vec![f32::NAN; m * n];
    let buffers =
        [Buffer::read_only(&a), Buffer::read_only(&b), Buffer::writable(&mut c)].map(Into::into);
    run(&matmul(), 6, &[buffers, [m, n, k].map(|size| int(size as i32))].concat());
    let product =
        |at: usize| (0..k).map(|step| a[at / n * k + step] * b[step * n + at % n]).sum::<f32>();
    assert_eq!(c, (0..m * n).map(product).collect::<Vec<_>>());
}

#[test]
fn a_loop_carries_only_what_changes_and_stays_counted_past_an_untaken_break() {
    let kernel = matmul();
    let loops = find(&kernel, |op| *op == Op::For { num_stages: Some(4) });
    let carried: Vec<_> =
        loops[0].results.iter().map(|&value| kernel.ty(value).to_string()).collect();
    assert_eq!(carried, ["i32", "fp32[8, 8]", "i32"]);
}

#[test]
fn an_early_return_nests_the_rest_and_yields_nothing() {
    let body = "if True:\n    if n < 0:\n        return\np += n\ntl.store(p, 1)";
    let kernel = compiled(&file_with("p, n", body), "*i32,i32", &[]);
    let [branch] = find(&kernel, |op| *op == Op::If)[..] else { panic!("{kernel}") };
    let last = *kernel[branch.blocks[1]].insts.last().unwrap();
    assert!(branch.results.is_empty() && matches!(kernel[last].op, Op::Store(_)), "{kernel}");
}

#[test]
fn plain_reductions_combine_with_one_instruction() {
    let body = "x = tl.load(p + tl.arange(0, 8))\ntl.store(p, tl.sum(x) + tl.max(x) + tl.min(x))";
    let kernel = compiled(&file_with("p", body), "*fp32", &[]);
    let reductions = find(&kernel, |op| matches!(op, Op::Reduce { .. }));
    assert_eq!(
        reductions.iter().map(|inst| kernel[inst.blocks[0]].insts.len()).collect::<Vec<_>>(),
        [1; 3]
    );
}

#[test]
fn instructions_know_their_line_and_their_callers() {
    let body = "def put(value):\n    tl.store(p, value)\nput(tl.cdiv(n, 2))";
    let kernel = compiled(&file_with("p, n", body), "*i32,i32", &[]);
    let store = &kernel[find(&kernel, |op| matches!(op, Op::Store(_)))[0].span.unwrap()];
    assert_eq!(
        (store.line, &store.function[..], &store.text[..]),
        (7, "put", "tl.store(p, value)")
    );
    assert_eq!(kernel[store.caller.unwrap()].line, 8);
    let in_library = find(&kernel, |op| matches!(op, Op::Binary(_)))[0];
    assert_eq!(kernel[in_library.span.unwrap()].line, 8);
}
