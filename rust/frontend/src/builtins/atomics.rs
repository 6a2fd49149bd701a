//! Atomic updates of memory.

use tilecall_ir::{
    AtomicOp, BinaryOp, Comparison, DType, Element, MemoryOrder, MemoryScope, Op, Value,
};

use super::memory::{descriptor_access, plain_access};
use super::{Call, Table};
use crate::emit::{Access, Emitter};
use crate::error::Result;
use crate::format::dtype_name;
use crate::object::Object;
use crate::{Error, typing};

pub const FUNCTIONS: Table = &[
    ("atomic_add(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::Add)),
    ("atomic_max(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::Max)),
    ("atomic_min(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::Min)),
    ("atomic_and(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::And)),
    ("atomic_or(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::Or)),
    ("atomic_xor(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::Xor)),
    ("atomic_xchg(pointer, val, mask=, sem=, scope=)", |c| atomic(c, AtomicOp::Exchange)),
    ("atomic_cas(pointer, cmp, val, sem=, scope=)", |c| atomic(c, AtomicOp::CompareExchange)),
];

const ORDERS: [(&str, MemoryOrder); 4] = [
    ("acquire", MemoryOrder::Acquire),
    ("release", MemoryOrder::Release),
    ("acq_rel", MemoryOrder::AcquireRelease),
    ("relaxed", MemoryOrder::Relaxed),
];
const SCOPES: [(&str, MemoryScope); 3] =
    [("gpu", MemoryScope::Device), ("cta", MemoryScope::Program), ("sys", MemoryScope::System)];

fn atomic(call: &mut Call, op: AtomicOp) -> Result<Object> {
    let access = plain_access(call, &[])?;
    let order = call.choice("sem", &ORDERS)?.unwrap_or(MemoryOrder::AcquireRelease);
    let scope = call.choice("scope", &SCOPES)?.unwrap_or(MemoryScope::Device);
    let mut operands = vec![call.tensor("val")?];
    if op == AtomicOp::CompareExchange {
        operands.push(call.tensor("cmp")?);
    }
    update(call, &access, Update { op, order, scope }, &operands).map(Object::Tensor)
}

pub fn on_descriptor(call: &mut Call, op: AtomicOp) -> Result<Object> {
    let ((access, _), value) = (descriptor_access(call)?, call.tensor("value")?);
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

fn update(call: &mut Call, access: &Access, update: Update, operands: &[Value]) -> Result<Value> {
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
