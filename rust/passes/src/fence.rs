//! Confines some of a kernel's accesses to one range of addresses, and reports any that leaves it.
//!
//! What a confined kernel computes after that is meaningless. So it makes no assertions, and each
//! `while` ends, since it may be waiting for a write that was left out.

use tilecall_ir::{
    BinaryOp, Builder, Comparison, DType, Element, Inst, Kernel, MemoryHints, Op, Type, Value,
};

use crate::PointerOrigins;

/// The loads, stores and atomics whose pointers can only come from these parameters.
pub fn accesses_through(kernel: &Kernel, is_chosen: impl Fn(usize) -> bool) -> Vec<Inst> {
    let origins = PointerOrigins::new(kernel);
    let mut insts = kernel.walk(Kernel::BODY);
    insts.retain(|&inst| {
        let origin = kernel[inst].as_access().map(|access| origins.of(access.pointer));
        origin.is_some_and(|it| !it.is_unknown() && it.params().iter().all(|&at| is_chosen(at)))
    });
    insts
}

struct Fence {
    start: Value,
    bytes: Value,
    flag: Value,
}

/// The kernel with three more parameters: the range's start and its length, both `u64`, and a pointer to
/// an `i32` that is 0 and becomes 1 if one of the `accesses` is outside the range. That one is left out.
pub fn confine(kernel: &Kernel, accesses: &[Inst]) -> Kernel {
    let mut out = Builder::new(kernel.clone());
    let [start, bytes] = ["fence.start", "fence.bytes"]
        .map(|name| out.kernel.add_param(name, Type::scalar(DType::U64), false));
    let flag = out.kernel.add_param("fence.flag", Type::scalar(Element::Pointer(DType::I32)), true);
    let fence = Fence { start, bytes, flag };
    let insts = kernel.walk(Kernel::BODY);
    let loops = insts.iter().map(|&inst| &kernel[inst]).filter(|inst| inst.op == Op::While);
    let tests = Vec::from_iter(loops.map(|inst| inst.blocks[0]));
    let inner = insts.iter().flat_map(|&inst| kernel[inst].blocks.iter().copied());
    for block in inner.chain([Kernel::BODY]) {
        // The builder appends to the body, which comes last and is listed afresh.
        let end = out.kernel[Kernel::BODY].insts.len();
        for &inst in &kernel[block].insts {
            if accesses.contains(&inst) {
                fence.guard(&mut out, inst);
            }
            if !matches!(kernel[inst].op, Op::Assert(_) | Op::Print { .. }) {
                out.kernel[Kernel::BODY].insts.push(inst);
            }
        }
        if tests.contains(&block) {
            let is_intact = fence.is_intact(&mut out);
            let goes_on = out.binary(BinaryOp::And, kernel[block].yields[0], is_intact);
            out.kernel[block].yields[0] = goes_on;
        }
        out.kernel[block].insts = out.kernel[Kernel::BODY].insts.split_off(end);
    }
    out.kernel
}

impl Fence {
    fn guard(&self, out: &mut Builder, inst: Inst) {
        let mut access = out.kernel[inst].access();
        let shape = out.ty(access.mask).shape.clone();
        let [start, bytes, flag] =
            [self.start, self.bytes, self.flag].map(|it| out.broadcast(it, &shape));
        let address = out.bitcast(access.pointer, DType::U64);
        let distance = out.binary(BinaryOp::Sub, address, start);
        let [inside, outside] = [Comparison::Lt, Comparison::Ge].map(|comparison| {
            let holds = out.compare(comparison, distance, bytes);
            out.binary(BinaryOp::And, access.mask, holds)
        });
        let one = out.full(DType::I32, 1, &shape);
        out.inst(Op::Store(MemoryHints::default()), &[flag, one, outside], &[], &[]);
        access.mask = inside;
        out.kernel[inst].args = access.args(&out.kernel[inst].op);
    }

    fn is_intact(&self, out: &mut Builder) -> Value {
        let (always, zero) = (out.constant(DType::Bool, 1), out.constant(DType::I32, 0));
        let load = Op::Load(MemoryHints { volatile: true, ..MemoryHints::default() });
        let flag = out.value(load, &[self.flag, always, zero], Type::scalar(DType::I32));
        out.compare(Comparison::Eq, flag, zero)
    }
}
