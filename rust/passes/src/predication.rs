//! Switches off a kernel's writes through addresses that it makes from integers.
//!
//! A tuner can put back what its trials wrote to their arguments, but on a GPU it cannot see where a
//! table of pointers leads. So it times a kernel whose masks there have one more condition, a
//! parameter that is false. Unlike a constant, that leaves the computation of the values in place.
//!
//! Such a kernel reads old values where it would have read its own. That is harmless unless they
//! steer it: a lock would never be free, and an index could lead anywhere.

use rustc_hash::FxHashSet;
use tilecall_ir::{BinaryOp, Builder, DType, Inst, InstData, Kernel, Op, Type, Value};

use crate::PointerOrigins;
use crate::effects::of_assembly;

pub enum Predicated {
    /// The kernel writes only to its arguments.
    Unchanged,
    /// The kernel with one more `bool`, which is whether those writes happen.
    Kernel(Box<Kernel>),
    /// The kernel needs its own writes, or makes them in assembly.
    Impossible,
}

pub fn predicate_foreign_writes(kernel: &Kernel) -> Predicated {
    let origins = PointerOrigins::new(kernel);
    let insts = kernel.walk(Kernel::BODY);
    let is_foreign = |inst: &&Inst| {
        kernel[**inst].as_access().is_some_and(|access| origins.of(access.pointer).is_unknown())
    };
    let foreign = Vec::from_iter(insts.iter().filter(is_foreign).copied());
    let is_write = |inst: &Inst| !matches!(kernel[*inst].op, Op::Load(_));
    let writes = Vec::from_iter(foreign.iter().copied().filter(is_write));
    if has_foreign_assembly(kernel, &origins, &insts)
        || is_steered(kernel, &insts, &foreign, |read| {
            writes.iter().any(|&it| dtype_of(kernel, it).bytes() == read.bytes())
        })
    {
        return Predicated::Impossible;
    }
    if writes.is_empty() {
        return Predicated::Unchanged;
    }
    Predicated::Kernel(Box::new(with_switch(kernel, &insts, &writes.into_iter().collect())))
}

/// Whether the kernel may be steered by what it wrote to an argument and read back through a foreign
/// address. That address would not follow the argument to a copy.
pub fn may_reread_arguments(kernel: &Kernel) -> bool {
    let origins = PointerOrigins::new(kernel);
    let insts = kernel.walk(Kernel::BODY);
    let accesses = insts.iter().copied().filter(|&inst| kernel[inst].as_access().is_some());
    let (foreign, mut writes): (Vec<Inst>, Vec<Inst>) =
        accesses.partition(|&inst| origins.of(kernel[inst].access().pointer).is_unknown());
    writes.retain(|&inst| !matches!(kernel[inst].op, Op::Load(_)));
    is_steered(kernel, &insts, &foreign, |read| {
        writes.iter().any(|&it| dtype_of(kernel, it) == read)
    })
}

fn dtype_of(kernel: &Kernel, access: Inst) -> DType {
    kernel.ty(kernel[access].access().value).element.storage()
}

/// Whether assembly may write to an address that is none of the arguments'.
fn has_foreign_assembly(kernel: &Kernel, origins: &PointerOrigins, insts: &[Inst]) -> bool {
    let is_pointer = |value: Value| kernel.ty(value).element.pointee().is_some();
    let mut insts = insts.iter().map(|&inst| &kernel[inst]);
    let has_own_addresses = insts.clone().any(|inst| {
        inst.op == Op::Bitcast && is_pointer(inst.operand()) && !is_pointer(inst.result())
    });
    let may_be_foreign = |&value: &Value| match kernel.ty(value).element.number() {
        Some(dtype) => dtype.is_int() && dtype.bytes() == 8 && !has_own_addresses,
        None => origins.of(value).is_unknown(),
    };
    insts.any(|inst| {
        matches!(&inst.op, Op::InlineAsm(asm) if !asm.pure && of_assembly(&asm.text).writes())
            && inst.args.iter().any(may_be_foreign)
    })
}

/// Whether a foreign read of a type that the kernel may have written reaches a loop's end or an
/// assertion. An integer must not reach an address either.
fn is_steered(
    kernel: &Kernel,
    insts: &[Inst],
    foreign: &[Inst],
    is_written: impl Fn(DType) -> bool,
) -> bool {
    let dtype = |inst: Inst| dtype_of(kernel, inst);
    let is_stale = |read: &&Inst| is_written(dtype(**read));
    let stale = |only_integers: bool| {
        let reads =
            foreign.iter().filter(is_stale).filter(|it| !only_integers || dtype(**it).is_int());
        dependents(kernel, insts, reads.flat_map(|&inst| &kernel[inst].results).copied().collect())
    };
    let (values, integers) = (stale(false), stale(true));
    insts.iter().any(|&inst| match (&kernel[inst], kernel.as_for(inst)) {
        (_, Some(it)) => [it.start, it.stop, it.step].iter().any(|bound| integers.contains(bound)),
        (InstData { op: Op::While, blocks, .. }, _) => {
            values.contains(&kernel[blocks[0]].yields[0])
        }
        (assert @ InstData { op: Op::Assert(_), .. }, _) => values.contains(&assert.condition()),
        (data, _) => data.as_access().is_some_and(|access| integers.contains(&access.pointer)),
    })
}

/// The values, with all that is computed from them. A loop or a branch mixes all that it carries.
fn dependents(kernel: &Kernel, insts: &[Inst], mut found: FxHashSet<Value>) -> FxHashSet<Value> {
    let mut known = 0;
    while known < found.len() {
        known = found.len();
        for inst in insts.iter().map(|&inst| &kernel[inst]) {
            let blocks = || inst.blocks.iter().map(|&block| &kernel[block]);
            let mut sources = inst.args.iter().chain(blocks().flat_map(|block| &block.yields));
            if sources.any(|value| found.contains(value)) {
                found.extend(inst.results.iter().chain(blocks().flat_map(|block| &block.params)));
            }
        }
    }
    found
}

fn with_switch(kernel: &Kernel, insts: &[Inst], writes: &FxHashSet<Inst>) -> Kernel {
    let mut out = Builder::new(kernel.clone());
    let switch = out.kernel.add_param("trial.writes", Type::scalar(DType::Bool), false);
    let inner = insts.iter().flat_map(|&inst| kernel[inst].blocks.iter().copied());
    for block in inner.chain([Kernel::BODY]) {
        let mut listed = Vec::new();
        for &inst in &kernel[block].insts {
            if writes.contains(&inst) {
                // The builder appends to the body, which comes last and is listed afresh.
                let mut access = kernel[inst].access();
                let end = out.kernel[Kernel::BODY].insts.len();
                let is_on = out.broadcast(switch, &kernel.ty(access.mask).shape);
                access.mask = out.binary(BinaryOp::And, access.mask, is_on);
                out.kernel[inst].args = access.args(&kernel[inst].op);
                listed.extend(out.kernel[Kernel::BODY].insts.drain(end..));
            }
            listed.push(inst);
        }
        out.kernel[block].insts = listed;
    }
    out.kernel
}
