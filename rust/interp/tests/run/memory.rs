use tilecall_interp::{Argument, Buffer, FaultKind, RunError};
use tilecall_ir::DType::*;
use tilecall_ir::{
    AtomicOp, Comparison, Element, Location, MemoryOrder, MemoryScope, Op, Span, Type,
};

use crate::{builder, everywhere, launch, load, load_where, pointer_param, row, store, watch};

fn fault(outcome: Result<(), RunError>) -> FaultKind {
    match outcome {
        Err(RunError::Fault(fault)) => fault.kind,
        other => panic!("expected a fault, got {other:?}"),
    }
}

#[test]
fn a_store_into_a_neighbouring_argument_is_reported_and_writes_nothing() {
    let mut b = builder();
    let at = |function: &str, line, text: &str, caller: Option<Span>| Location {
        file: "a.py".into(),
        function: function.into(),
        line,
        text: text.into(),
        caller,
    };
    let call = b.kernel.add_location(at("k", 9, "put(out)", None));
    b.span = Some(b.kernel.add_location(at("put", 3, "tl.store(p, v)", Some(call))));
    let out = pointer_param(&mut b, "out", I32);
    pointer_param(&mut b, "next", I32);
    let program = b.value(Op::ProgramId(0), &[], Type::scalar(I32));
    let shifted = b.add_ptr(out, program);
    let (pointers, program) = (row(&mut b, shifted, 0, 4), b.broadcast(program, &[4]));
    store(&mut b, pointers, program);

    let mut memory = [7i32; 8];
    let (out, next) = memory.split_at_mut(4);
    let error = launch(&b, 2, &[Buffer::writable(out).into(), Buffer::writable(next).into()]);
    let expected = "out-of-bounds store: `out` at offset 4, and its buffer holds offsets 0 to 3
  in kernel k, program (1, 0, 0), lane [3]
  at a.py:3, in put
    tl.store(p, v)
  called from a.py:9, in k
    put(out)";
    assert_eq!(error.unwrap_err().to_string(), expected);
    assert_eq!(memory, [0, 0, 0, 0, 7, 7, 7, 7]);
}

#[test]
fn masked_lanes_may_point_anywhere_and_views_reach_below_their_pointer() {
    let mut b = builder();
    let x = pointer_param(&mut b, "x", I16);
    let (pointers, offsets, zero) = (row(&mut b, x, -2, 8), b.arange(-2, 8), b.full(I32, 0, &[8]));
    let mask = b.compare(Comparison::Le, offsets, zero);
    let loaded = load_where(&mut b, pointers, mask);
    let view = |bytes| [Buffer::read_only(&[1i16, 2, 3]).offset(bytes).into()];
    assert_eq!(watch(&b, loaded, &view(4)), [1, 2, 3, 0, 0, 0, 0, 0]);
    let below = fault(launch(&b, 1, &view(2)));
    assert!(matches!(below, FaultKind::OutOfBounds { offset: -2, valid, .. } if valid == (-1..2)));
    let empty = fault(launch(&b, 1, &[Buffer::read_only::<i16>(&[]).offset(4).into()]));
    assert!(empty.to_string().ends_with("its buffer is empty"));
    let odd = [Buffer::read_only(&[0i16; 8]).offset(5).into()];
    assert!(matches!(fault(launch(&b, 1, &odd)), FaultKind::Misaligned { byte_offset: -4, .. }));
}

#[test]
fn pointers_from_a_table_must_land_in_an_argument_that_allows_the_access() {
    let mut b = builder();
    let table = pointer_param(&mut b, "table", U64);
    for name in ["fixed", "out"] {
        pointer_param(&mut b, name, I32);
    }
    let entries = row(&mut b, table, 0, 2);
    let addresses = load(&mut b, entries);
    let (pointers, values) = (b.bitcast(addresses, Element::Pointer(I32)), b.arange(5, 2));
    store(&mut b, pointers, values);

    let (fixed, mut out) = ([0i32; 2], [0i32; 2]);
    let (fixed, writable) = (Buffer::read_only(&fixed), Buffer::writable(&mut out));
    let with = |first: u64| {
        let table = [first, writable.address()];
        launch(
            &b,
            1,
            &[Buffer::read_only(&table), fixed.clone(), writable.clone()].map(Argument::from),
        )
    };
    assert!(matches!(fault(with(16)), FaultKind::Stray { address: 16, .. }));
    let refused = fault(with(fixed.address() + 4)).to_string();
    assert_eq!(refused, "store to a read-only argument: `fixed` at offset 1");
    with(writable.address() + 4).unwrap();
    assert_eq!(out, [6, 5]);
}

#[test]
fn each_lane_keeps_its_own_argument() {
    let mut b = builder();
    let halves = ["a", "b"].map(|name| {
        let pointer = pointer_param(&mut b, name, U8);
        row(&mut b, pointer, 0, 2)
    });
    let joined = b.value(Op::Concat { axis: 0 }, &halves, b.ty(halves[0]).with_shape(&[4]));
    let square = b.reshape(joined, &[2, 2]);
    let mixed = b.permute(square, &[1, 0]);
    let loaded = load(&mut b, mixed);
    let memory = [1u8, 2, 3, 4];
    let args = |a, b| [a, b].map(|part| Buffer::read_only(part).into());
    assert_eq!(watch(&b, loaded, &args(&memory[..2], &memory[2..])), [1, 3, 2, 4]);
    let short = fault(launch(&b, 1, &args(&memory[..], &memory[2..3])));
    assert!(matches!(short, FaultKind::OutOfBounds { param, offset: 1, .. } if param == "b"));
}

#[test]
fn atomics_act_lane_by_lane() {
    use AtomicOp::*;
    let cases = [
        (Add, [3, 1, 0, 0], 1),
        (Min, [3, -2, -2, -2], -2),
        (Max, [3, 3, 3, 3], 3),
        (Xor, [3, -3, 2, 2], 3),
        (Exchange, [3, -2, -1, 0], 1),
        (CompareExchange, [3, 3, 3, 0], 0),
    ];
    for (op, olds, last) in cases {
        let mut b = builder();
        let cell = pointer_param(&mut b, "cell", I32);
        let pointers = b.broadcast(cell, &[4]);
        let mut args = vec![pointers, b.arange(-2, 4), everywhere(&mut b, pointers)];
        args.extend((op == CompareExchange).then(|| b.arange(1, 4)));
        let atomic = Op::Atomic { op, order: MemoryOrder::Relaxed, scope: MemoryScope::Device };
        let old = b.value(atomic, &args, Type::tile(I32, &[4]));
        let mut cell = [3i32];
        let found = watch(&b, old, &[Buffer::writable(&mut cell).into()]);
        assert_eq!(
            (found, cell),
            (olds.map(|x: i32| u64::from(x as u32)).to_vec(), [last]),
            "{op:?}"
        );
    }
}

#[test]
fn arguments_must_fit_the_parameters() {
    let mut b = builder();
    b.kernel.add_param("n", Type::scalar(I32), true);
    assert_eq!(launch(&b, 1, &[]).unwrap_err().to_string(), "kernel k takes 1 arguments and got 0");
    let error = launch(&b, 1, &[Buffer::read_only(&[0u8]).into()]).unwrap_err();
    assert_eq!(error.to_string(), "`n` of kernel k is i32, not a buffer");
}
