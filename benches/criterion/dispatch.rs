//! What it costs to reach a compiled kernel on the CPU: from Rust, and through XLA's handler.

use std::ffi::c_void;
use std::ptr::null;

use criterion::Criterion;

use crate::trivial;

// XLA's structs, as cpp/xla_abi.h has them. `header` is a size and a list of extensions.

#[repr(C)]
struct Text(*const u8, usize);

#[repr(C)]
struct Buffer {
    header: [usize; 2],
    dtype: i32,
    data: *mut i32,
    rank: i64,
    dims: *const i64,
}

#[repr(C)]
struct Values {
    header: [usize; 2],
    count: i64,
    kinds: *const i32,
    values: *const *const Buffer,
}

#[repr(C)]
struct Attributes {
    header: [usize; 2],
    count: i64,
    kinds: *const i32,
    names: *const *const Text,
    values: *const *const Text,
}

#[repr(C)]
struct Frame {
    header: [usize; 2],
    api: *const usize,
    context: *const c_void,
    stage: i32,
    operands: Values,
    results: Values,
    attributes: Attributes,
}

const S32: i32 = 4;
const BUFFER: i32 = 1;
const STRING: i32 = 4;
const EXECUTE: i32 = 3;

fn header<T>() -> [usize; 2] {
    [size_of::<T>(), 0]
}

pub fn on_cpu(criterion: &mut Criterion) {
    let (mut group, resolved) = (criterion.benchmark_group("dispatch"), trivial());
    let (mut x, mut out) = ([5], [0]);
    group.bench_function("from Rust", |bencher| {
        bencher.iter(|| resolved.on_host().input(&x).output(&mut out).run().unwrap());
    });

    let custom = resolved.custom_call().unwrap();
    let mut handlers = tilecall::xla::handlers().into_iter();
    let handler =
        handlers.find(|it| (it.target, it.platform) == (custom.target(), "Host")).unwrap();
    // SAFETY: that is the type of an `XLA_FFI_Handler`.
    let execute: unsafe extern "C" fn(&Frame) -> *mut c_void =
        unsafe { std::mem::transmute(handler.execute) };

    let text = |text: &str| Text(text.as_ptr(), text.len());
    let (names, values): (Vec<Text>, Vec<Text>) =
        custom.attributes().map(|it| (text(it.0), text(it.1))).unzip();
    let [names, values] =
        [&names, &values].map(|all| Vec::from_iter(all.iter().map(std::ptr::from_ref)));
    let (kinds, no_functions) = (vec![STRING; names.len()], [0; 32]);
    out[0] = 0;
    let buffers = [x.as_mut_ptr(), out.as_mut_ptr()].map(|data| Buffer {
        header: header::<Buffer>(),
        dtype: S32,
        data,
        rank: 1,
        dims: &1,
    });
    let pointers = buffers.each_ref().map(std::ptr::from_ref);
    let [operands, results] = pointers.each_ref().map(|one| Values {
        header: header::<Values>(),
        count: 1,
        kinds: &BUFFER,
        values: one,
    });
    let attributes = Attributes {
        header: header::<Attributes>(),
        count: names.len() as i64,
        kinds: kinds.as_ptr(),
        names: names.as_ptr(),
        values: values.as_ptr(),
    };
    let (header, api, context) = (header::<Frame>(), no_functions.as_ptr(), null());
    let frame = Frame { header, api, context, stage: EXECUTE, operands, results, attributes };
    group.bench_function("XLA's handler", |bencher| {
        // SAFETY: the frame's parts are alive, and a small call that succeeds needs no function of XLA's.
        bencher.iter(|| unsafe { execute(&frame) });
        // SAFETY: the buffer is `out`.
        assert_eq!(unsafe { *buffers[1].data }, 12);
    });
}
