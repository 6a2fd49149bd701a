//! The forms that back ends rely on. That they mean the same is for `soundness` to show.

use tilecall_ir::{Block, Kernel, Op};

use crate::simplified;

const PARAMS: &str = "p: *i32, h: *fp16, f: *fp32, n: i32, one: i32 = 1";

/// Each operation with its results' types, leaving out constants, ranges and broadcasts.
fn outline(kernel: &Kernel, block: Block) -> String {
    let insts = kernel[block].insts.iter().map(|&inst| &kernel[inst]);
    let shown =
        insts.filter(|inst| !matches!(inst.op, Op::Const(_) | Op::Arange { .. } | Op::Broadcast));
    let lines = shown.map(|inst| {
        let name = inst.op.to_string();
        let name = name.split(|c: char| !c.is_alphanumeric()).next().unwrap();
        let types = inst.results.iter().map(|&result| format!(" {}", kernel.ty(result)));
        let blocks = inst.blocks.iter().map(|&inner| format!(" {{{}}}", outline(kernel, inner)));
        name.to_owned() + &types.chain(blocks).collect::<String>()
    });
    lines.collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn check(body: &str, expected: &str) {
    let kernel = simplified(PARAMS, body).0;
    assert_eq!(outline(&kernel, Kernel::BODY), expected, "\n{kernel}");
    assert_eq!(kernel.params().len(), 5);
}

#[test]
fn constants_and_identities_fold() {
    check("tl.store(p + (one - 1), (n * one + 0) // one | n, (n >= 0) & (one == 1))", "Store");
    check("tl.store(p, tl.where(one > 0, tl.maximum(n, -1), 4) + (n - n))", "Store");
    check("tl.store(p, tl.load(p, n < 0, n))", "Store");
    check("tl.store(p, 1, tl.program_id(0) < 0)", "");
}

#[test]
fn only_natural_numbers_are_divided_unsigned() {
    check("tl.store(p, n // 8)", "Cast u32; Div u32; Cast i32; Store");
    check("tl.store(p, 100 % n)", "Cast u32; Rem u32; Cast i32; Store");
    check("tl.store(p, (n - 1) // 8)", "Sub i32; Div i32; Store");
    check("tl.store(p, n // -8)", "Div i32; Store");
}

#[test]
fn float_identities_stay() {
    check("tl.store(f, tl.load(f) * 1.0 + 0.0)", "Load fp32; Mul fp32; Add fp32; Store");
}

#[test]
fn decided_branches_and_short_loops_go() {
    let body = "
        if one == 1:
            for i in range(one):
                tl.store(p + i, n)
        else:
            tl.store(p, 2)
        for i in range(n, 0):
            tl.store(p, 3)";
    check(body, "Store");
}

#[test]
fn arithmetic_happens_on_the_smallest_shape() {
    let body = "
        rows = tl.broadcast_to(tl.arange(0, 4)[:, None], (4, 8)) * (tl.full((4, 8), n, tl.int32) + 2)
        tl.store(p + rows, 1)";
    check(
        body,
        "Reshape i32[4, 1]; Add i32; Mul i32[4, 1]; Hint i32[4, 1]; AddPtr *i32[4, 1]; Store",
    );
}

#[test]
fn shape_operations_merge() {
    let body = "
        i = tl.arange(0, 8)
        x = tl.reshape(tl.reshape(i, (2, 4)), (4, 2)).T.T
        tl.store(p + tl.reshape(x, (8,)), tl.reshape(tl.full((2, 4), n, tl.int32).T, (8,)))";
    check(body, "AddPtr *i32[8]; Store");
}

#[test]
fn equal_expressions_merge_but_loads_do_not() {
    let body = "
        tl.store(p + n, tl.load(p + n) + tl.load(p + n))";
    check(body, "AddPtr *i32; Load i32; Load i32; Add i32; Store");
}

#[test]
fn dead_and_unchanging_values_leave_loops_and_branches() {
    let body = "
        unused, same, total = 0, n, 0
        for i in range(n):
            if i > 5:
                unused += tl.load(p)
                same = same * one
            total += same * 3
        tl.store(p, total)";
    check(body, "Mul i32; For i32 {Add i32}; Store");
}

#[test]
fn advancing_tiles_become_offsets() {
    let body = "
        at = p + tl.arange(0, 8)
        for i in range(n):
            for j in range(n):
                tl.store(at, 1)
                at += 8
            if i > 2:
                at += n
        tl.store(at, 2)";
    let inner = "For i64 {AddPtr *i32[8]; Store; Add i64}";
    let outer = format!("For i64 {{{inner}; Gt i1; If i64 {{Cast i64; Add i64}} {{}}}}");
    check(body, &format!("AddPtr *i32[8]; {outer}; AddPtr *i32[8]; Store"));
    let integers = "
        at = tl.arange(0, 8)
        while tl.load(p) > 0:
            at -= n
        tl.store(p + at, 2)";
    check(integers, "While i32 {Load i32; Gt i1} {Sub i32}; Add i32[8]; AddPtr *i32[8]; Store");
}

#[test]
fn a_sum_becomes_the_accumulator_of_a_dot_with_one_use() {
    let start = "
        i = tl.reshape(tl.arange(0, 256), (16, 16))
        x = tl.load(h + i)
        acc = tl.zeros((16, 16), tl.float32)
        for _ in range(n):";
    let around = |inside: &str| {
        let load = "Reshape i32[16, 16]; AddPtr *fp16[16, 16]; Load fp16[16, 16]";
        format!("{load}; For fp32[16, 16] {{{inside}}}; AddPtr *fp32[16, 16]; Store")
    };
    let body = |line: &str| format!("{start} {line}\n        tl.store(f + i, acc)");
    check(&body("acc += tl.dot(x, x)"), &around("Dot fp32[16, 16]"));
    let shared = around("Dot fp32[16, 16]; Add fp32[16, 16]; Mul fp32[16, 16]");
    check(&body("acc = (acc + tl.dot(x, x)) * tl.dot(x, x)"), &shared);
}

#[test]
fn instructions_keep_their_source_lines() {
    let body = "
        for i in range(n):
            x = n * n
            tl.store(p, x)";
    let kernel = simplified(PARAMS, body).0;
    let line = |wanted: &str| {
        let mut insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
        let inst = insts.find(|inst| inst.op.to_string() == wanted).unwrap();
        kernel[inst.span.unwrap()].text.as_str()
    };
    assert_eq!([line("Mul"), line("Store")], ["x = n * n", "tl.store(p, x)"]);
}
