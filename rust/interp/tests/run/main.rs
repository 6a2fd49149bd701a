//! The interpreter against values worked out without it.

mod control;
mod memory;
mod numbers;
mod tiles;

use tilecall_interp::{Argument, Buffer, Hooks, RunError, run};
use tilecall_ir::{Builder, DType, Element, Kernel, Op, Type, Value, verify};

fn builder() -> Builder {
    Builder::new(Kernel::new("k"))
}

fn pointer_param(b: &mut Builder, name: &str, dtype: DType) -> Value {
    b.kernel.add_param(name, Type::scalar(Element::Pointer(dtype)), true)
}

/// Pointers to `length` elements, from `start`.
fn row(b: &mut Builder, pointer: Value, start: i32, length: u32) -> Value {
    let (base, offsets) = (b.broadcast(pointer, &[length]), b.arange(start, length));
    b.add_ptr(base, offsets)
}

fn everywhere(b: &mut Builder, like: Value) -> Value {
    b.full(DType::Bool, 1, &b.ty(like).shape.clone())
}

fn load_where(b: &mut Builder, pointer: Value, mask: Value) -> Value {
    let ty = b.ty(pointer).with_element(b.ty(pointer).element.pointee().unwrap());
    let other = b.full(ty.element.storage(), 0, &ty.shape);
    b.value(Op::Load(Default::default()), &[pointer, mask, other], ty)
}

fn load(b: &mut Builder, pointer: Value) -> Value {
    let mask = everywhere(b, pointer);
    load_where(b, pointer, mask)
}

fn store(b: &mut Builder, pointer: Value, value: Value) {
    let mask = everywhere(b, pointer);
    b.inst(Op::Store(Default::default()), &[pointer, value, mask], &[], &[]);
}

fn launch(b: &Builder, programs: u32, args: &[Argument<'_>]) -> Result<(), RunError> {
    verify(&b.kernel).unwrap();
    run(&b.kernel, [programs, 1, 1], args, Hooks::default())
}

/// The last elements that `value` had.
fn watch(b: &Builder, value: Value, args: &[Argument<'_>]) -> Vec<u64> {
    verify(&b.kernel).unwrap();
    let mut found = Vec::new();
    let mut observe = |seen, bits: &[u64]| {
        if seen == value {
            found = bits.to_vec();
        }
    };
    run(&b.kernel, [1; 3], args, Hooks { observe: Some(&mut observe), ..Hooks::default() })
        .unwrap();
    found
}

/// Applies `compute` to lists of bits, which are padded to a power of two and loaded as tiles.
fn evaluate(
    inputs: &[(DType, &[u64])],
    compute: impl FnOnce(&mut Builder, &[Value]) -> Value,
) -> Vec<u64> {
    let mut b = builder();
    let (mut memory, mut tiles) = (Vec::new(), Vec::new());
    for &(dtype, bits) in inputs {
        let length = bits.len().next_power_of_two();
        let bytes =
            bits.iter().flat_map(|x| x.to_le_bytes().into_iter().take(dtype.bytes() as usize));
        let mut words = vec![0u64; length];
        bytemuck::cast_slice_mut(&mut words)
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, byte)| *to = byte);
        memory.push(words);
        let pointer = pointer_param(&mut b, "input", dtype);
        let pointers = row(&mut b, pointer, 0, length as u32);
        tiles.push(load(&mut b, pointers));
    }
    let result = compute(&mut b, &tiles);
    let args: Vec<Argument> = memory.iter().map(|words| Buffer::read_only(words).into()).collect();
    let mut found = watch(&b, result, &args);
    if let Some((_, bits)) = inputs.first().filter(|(_, bits)| !bits.len().is_power_of_two()) {
        found.truncate(bits.len());
    }
    found
}
