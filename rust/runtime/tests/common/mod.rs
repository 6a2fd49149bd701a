//! Kernels and arguments that several test files use.

#![allow(dead_code)]

use tilecall_ir::{
    AtomicOp, BinaryOp, Builder, Comparison, DType, Element, Kernel, Location, MemoryOrder,
    MemoryScope, Op, Type,
};
use tilecall_runtime::{Access, Arg, Buffer, Launch, Options, Program};

/// `accumulate(x, n, y, total)`: adds `x[:n]` to `y[:n]`, and the new `y[:n]` to `total[0]`. Neither
/// effect can be repeated unnoticed. Programs lie along `axis`.
pub fn accumulate_kernel(block: u32, axis: u8) -> Kernel {
    let mut kernel = Kernel::new("accumulate");
    let pointer = Type::scalar(Element::Pointer(DType::I32));
    let x = kernel.add_param("x", pointer.clone(), true);
    let n = kernel.add_param("n", Type::scalar(DType::I32), true);
    let y = kernel.add_param("y", pointer.clone(), true);
    let total = kernel.add_param("total", pointer, true);
    let span = kernel.add_location(Location {
        file: "/home/someone/kernels.py".into(),
        function: "accumulate".into(),
        line: 7,
        text: "y += x".into(),
        caller: None,
    });

    let b = &mut Builder::new(kernel);
    b.span = Some(span);
    let (shape, tile) = ([block], Type::tile(DType::I32, &[block]));
    let program = b.value(Op::ProgramId(axis), &[], Type::scalar(DType::I32));
    let size = b.constant(DType::I32, block.into());
    let first = b.binary(BinaryOp::Mul, program, size);
    let [first, n, x, y, total] = [first, n, x, y, total].map(|it| b.broadcast(it, &shape));
    let lanes = b.arange(0, block);
    let at = b.binary(BinaryOp::Add, first, lanes);
    let mask = b.compare(Comparison::Lt, at, n);
    let zero = b.full(DType::I32, 0, &shape);
    let [x, y] = [x, y].map(|base| b.add_ptr(base, at));
    let [step, old] =
        [x, y].map(|from| b.value(Op::Load(Default::default()), &[from, mask, zero], tile.clone()));
    let new = b.binary(BinaryOp::Add, old, step);
    b.inst(Op::Store(Default::default()), &[y, new, mask], &[], &[]);
    let add =
        Op::Atomic { op: AtomicOp::Add, order: MemoryOrder::Relaxed, scope: MemoryScope::Device };
    b.value(add, &[total, new, mask], tile);
    b.kernel.clone()
}

pub fn accumulate(block: u32) -> Program {
    Program::new(accumulate_kernel(block, 0)).unwrap()
}

pub fn buffer(elements: &mut [i32], access: Access) -> Buffer {
    Buffer::contiguous(elements.as_mut_ptr() as u64, size_of_val(elements) as u64, access)
}

pub fn launch<'a>(program: &'a Program, programs: u32, args: &'a [Arg]) -> Launch<'a> {
    Launch { program, options: Options::default(), grid: [programs, 1, 1], args, zeroed: &[] }
}

/// Arrays for `accumulate`, of ten elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrays {
    pub x: Vec<i32>,
    pub y: Vec<i32>,
    pub total: Vec<i32>,
}

impl Arrays {
    pub fn before() -> Self {
        Self { x: (0..10).collect(), y: vec![100; 10], total: vec![5] }
    }

    /// After one launch on a total that starts from `total`.
    pub fn after(total: i32) -> Self {
        Self { y: (100..110).collect(), total: vec![total + 1045], ..Self::before() }
    }

    /// The arguments, and `total` alone.
    pub fn args(&mut self) -> ([Arg; 4], [Buffer; 1]) {
        let x = buffer(&mut self.x, Access::Input);
        let [y, total] = [&mut self.y, &mut self.total].map(|it| buffer(it, Access::ReadWrite));
        ([Arg::Buffer(x), Arg::Scalar(10), Arg::Buffer(y), Arg::Buffer(total)], [total])
    }
}
