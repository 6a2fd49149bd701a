//! Atomic updates of memory.

use tilecall_ir::{
    AtomicOp, BinaryOp, Comparison, DType, Element, MemoryHints, MemoryOrder, MemoryScope, Op,
    Value,
};

use super::memory::{descriptor_access, plain_access};
use super::{BuiltinCall, Table, library};
use crate::emit::{Access, Emitter};
use crate::error::Result;
use crate::eval::Arguments;
use crate::format::dtype_name;
use crate::object::Object;
use crate::{Error, typing};

pub const FUNCTIONS: Table = &[
    ("atomic_add", |c| atomic(c, AtomicOp::Add)),
    ("atomic_max", |c| atomic(c, AtomicOp::Max)),
    ("atomic_min", |c| atomic(c, AtomicOp::Min)),
    ("atomic_and", |c| atomic(c, AtomicOp::And)),
    ("atomic_or", |c| atomic(c, AtomicOp::Or)),
    ("atomic_xor", |c| atomic(c, AtomicOp::Xor)),
    ("atomic_xchg", |c| atomic(c, AtomicOp::Exchange)),
    ("atomic_cas", |c| atomic(c, AtomicOp::CompareExchange)),
    ("_masked_cas(pointer, cmp, val, mask, sem)", |c| atomic(c, AtomicOp::CompareExchange)),
    ("atomic_load", load),
    ("atomic_store", store),
    ("atomic_poll", poll),
];

const RELAXED: MemoryHints = MemoryHints { cache: None, eviction: None, volatile: true };

const ORDERS: [(&str, MemoryOrder); 4] = [
    ("acquire", MemoryOrder::Acquire),
    ("release", MemoryOrder::Release),
    ("acq_rel", MemoryOrder::AcquireRelease),
    ("relaxed", MemoryOrder::Relaxed),
];
const SCOPES: [(&str, MemoryScope); 3] =
    [("gpu", MemoryScope::Device), ("cta", MemoryScope::Program), ("sys", MemoryScope::System)];

fn atomic(call: &mut BuiltinCall, op: AtomicOp) -> Result<Object> {
    let access = plain_access(call, &[])?;
    let order = call.choice("sem", &ORDERS)?.unwrap_or(MemoryOrder::AcquireRelease);
    let scope = call.choice("scope", &SCOPES)?.unwrap_or(MemoryScope::Device);
    let mut operands = vec![call.tensor("val")?];
    if op == AtomicOp::CompareExchange {
        operands.push(call.tensor("cmp")?);
    }
    update(call, &access, Update { op, order, scope }, &operands).map(Object::Tensor)
}

/// The fence that `sem` asks for, where `ordered` is its default and the one choice but `relaxed`.
fn fence(call: &mut BuiltinCall, ordered: &str) -> Result<Option<Op>> {
    let is_ordered = call.choice("sem", &[(ordered, true), ("relaxed", false)])?.unwrap_or(true);
    let scope = call.choice("scope", &SCOPES)?.unwrap_or(MemoryScope::Device);
    Ok(is_ordered.then_some(Op::Fence(scope)))
}

fn append(ir: &mut Emitter, fence: Option<Op>) {
    if let Some(fence) = fence {
        ir.inst(fence, &[], &[], &[]);
    }
}

fn load(call: &mut BuiltinCall) -> Result<Object> {
    let (access, fence) = (plain_access(call, &["mask"])?, fence(call, "acquire")?);
    let dtype = access.dtype(&call.ir);
    let zero = call.ir.constant(dtype, 0);
    let loaded = access.load(&mut call.ir, zero, RELAXED)?;
    append(&mut call.ir, fence);
    Ok(loaded)
}

fn store(call: &mut BuiltinCall) -> Result<Object> {
    let (access, value) = (plain_access(call, &[])?, call.tensor("val")?);
    let fence = fence(call, "release")?;
    append(&mut call.ir, fence);
    access.store(&mut call.ir, value, RELAXED)
}

fn poll(call: &mut BuiltinCall) -> Result<Object> {
    let (access, fence) = (plain_access(call, &[])?, fence(call, "acquire")?);
    let dtype = access.dtype(&call.ir);
    if !dtype.is_int() || dtype.bits() < 16 {
        let wanted = "a pointer to 16-, 32- or 64-bit integers";
        return Err(call.wrong("pointer", wanted, "loop over `tl.atomic_load` instead"));
    }
    let expected = call.tensor("expected_value")?;
    let timeout = call.get("timeout_ns");
    let expected = access.fit(&mut call.ir, expected)?;
    let is_count = match timeout {
        Object::Tensor(time) => call.ir.ty(time).is_scalar() && call.ir.dtype(time)?.is_int(),
        _ => timeout.is_none() || timeout.as_int().is_some_and(|time| time >= 0),
    };
    if !is_count {
        return Err(call.wrong("timeout_ns", "a non-negative scalar integer", "count nanoseconds"));
    }
    let arguments = Arguments::positional(vec![access.pointers.into(), expected.into(), timeout]);
    let seen = call.call(&library("_poll")?, arguments)?;
    append(&mut call.ir, fence);
    Ok(seen)
}

pub fn on_descriptor(call: &mut BuiltinCall, op: AtomicOp) -> Result<Object> {
    let ((access, _), value) = (descriptor_access(call)?, call.tensor("value")?);
    if matches!(op, AtomicOp::Min | AtomicOp::Max)
        && matches!(access.dtype(&call.ir), DType::F16 | DType::BF16)
    {
        let value = access.fit(&mut call.ir, value)?;
        let mut arguments = Vec::from([access.pointers, value, access.mask].map(Object::Tensor));
        arguments.push(Object::Bool(op == AtomicOp::Max));
        return call.call(&library("_extremum_by_exchange")?, Arguments::positional(arguments));
    }
    let relaxed = Update { op, order: MemoryOrder::Relaxed, scope: MemoryScope::Device };
    update(call, &access, relaxed, &[value]).map(|_| Object::None)
}

#[derive(Clone, Copy)]
struct Update {
    op: AtomicOp,
    order: MemoryOrder,
    scope: MemoryScope,
}

impl Update {
    /// Applies it to the elements' bits, read as `dtype`.
    fn on_bits(self, ir: &mut Emitter, access: &Access, dtype: DType, operands: &[Value]) -> Value {
        let Self { op, order, scope } = self;
        let mut args = vec![ir.bitcast(access.pointers, Element::Pointer(dtype))];
        args.extend(operands.iter().map(|&operand| ir.bitcast(operand, dtype)));
        args.insert(2, access.mask);
        let (ty, own) = (ir.ty(args[1]).clone(), access.dtype(ir));
        let old = ir.value(Op::Atomic { op, order, scope }, &args, ty);
        ir.bitcast(old, own)
    }
}

fn update(
    call: &mut BuiltinCall,
    access: &Access,
    update: Update,
    operands: &[Value],
) -> Result<Value> {
    use AtomicOp::*;
    let dtype = access.dtype(&call.ir);
    let supported = match update.op {
        CompareExchange => dtype.bits() >= 16,
        Add => dtype.bits() >= 32 || matches!(dtype, DType::F16 | DType::BF16),
        And | Or | Xor | Min | Max | Exchange => dtype.bits() >= 32,
    };
    let integers = [true, false].map(|signed| typing::int_type(dtype.bits(), signed));
    let (true, [Some(signed), Some(unsigned)]) = (supported, integers) else {
        let message = format!("`{}` does not take {}", call.name, dtype_name(dtype));
        return Err(Error::invalid(message, "keep the data in a 32-bit type"));
    };
    let ir = &mut call.ir;
    let operands: Vec<_> =
        operands.iter().map(|&operand| access.fit(ir, operand)).collect::<Result<_>>()?;
    Ok(match update.op {
        And | Or | Xor | Exchange | CompareExchange if dtype.is_float() => {
            update.on_bits(ir, access, signed, &operands)
        }
        // As bits, positive floats are ordered like signed integers, and negative ones in reverse
        // like unsigned integers.
        Min | Max if dtype.is_float() => {
            let bits = ir.bitcast(operands[0], signed);
            let negative = ir.compare_with(Comparison::Lt, bits, 0);
            let positive = ir.invert(negative)?;
            let reversed = Update { op: if update.op == Max { Min } else { Max }, ..update };
            let [up, down] = [(positive, update, signed), (negative, reversed, unsigned)].map(
                |(lanes, update, dtype)| {
                    let mask = ir.binary(BinaryOp::And, access.mask, lanes);
                    update.on_bits(ir, &Access { mask, ..*access }, dtype, &operands)
                },
            );
            ir.select(negative, down, up)
        }
        _ => update.on_bits(ir, access, dtype, &operands),
    })
}
