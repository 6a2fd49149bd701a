use tilecall_ir::{Kernel, Op};
use tilecall_passes::{Origins, PointerOrigins};

use crate::compile;

const PARAMS: &str = "a: *i64, b: *i64, c: *i64, n: i32";

fn name(origins: &Origins) -> String {
    let members = "abcn".chars().enumerate().filter(|(position, _)| origins.may_be(*position));
    if origins.is_unknown() { "?".into() } else { members.map(|(_, name)| name).collect() }
}

/// The origins of each load, and last those that are written.
fn origins(body: &str) -> Vec<Origins> {
    let kernel = compile(PARAMS, body).0;
    let origins = PointerOrigins::new(&kernel);
    let insts = kernel.walk(Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    let loads = insts.filter(|inst| matches!(inst.op, Op::Load(_)));
    loads.map(|load| origins.of(load.args[0])).chain([origins.written()]).cloned().collect()
}

fn names(body: &str) -> Vec<String> {
    origins(body).iter().map(name).collect()
}

#[test]
fn origins_pass_through_selects_and_shapes_but_not_offsets() {
    let body = "
        i = tl.arange(0, 4)
        x = tl.load(tl.where(i < n, a + i, b + i)[:, None].T)
        tl.atomic_add(c + x, 1)";
    assert_eq!(names(body), ["ab", "c"]);
}

#[test]
fn origins_pass_through_loops_and_branches() {
    let rotating = "
        for i in range(n):
            tl.load(a)
            a, b, c = b, c + 1, c
        tl.load(b)
        tl.load(c)";
    assert_eq!(names(rotating), ["abc", "bc", "c", ""]);
    let waiting = "
        while tl.load(a) > 0:
            if n > 3:
                a = b
        tl.store(a, 1)";
    assert_eq!(names(waiting), ["ab", "ab"]);
}

#[test]
fn a_pointer_made_from_an_integer_meets_every_other() {
    let body = "
        tl.load(a.to(tl.int64).to(tl.pointer_type(tl.int64)))
        tl.load(b)
        tl.load(c.to(tl.pointer_type(tl.int8)))";
    assert_eq!(names(body), ["?", "b", "c", ""]);
    let [unknown, b, c, nothing] = &origins(body)[..] else { unreachable!() };
    assert!(unknown.meets(b) && b.meets(unknown) && unknown.meets(unknown) && b.meets(b));
    assert!(!b.meets(c) && !unknown.meets(nothing) && !nothing.meets(unknown));
}
