//! Hints, assertions, printing, and questions about the machine.

use tilecall_ir::{BinaryOp, Clock, DType, Hint, InlineAsm, Op, Type, Value};

use super::{BuiltinCall, Table};
use crate::error::Result;
use crate::eval::{Arguments, Evaluator};
use crate::object::Object;
use crate::{Error, ErrorKind, fold, format};

/// A larger factor would say nothing more about any access.
const MAX_FACTOR_LOG2: u32 = 30;
const WARP_THREADS: i128 = 32;

pub const FUNCTIONS: Table = &[
    ("multiple_of", |c| hint(c, Hint::MultipleOf)),
    ("max_contiguous", |c| hint(c, Hint::Contiguous)),
    ("max_constancy", |c| hint(c, Hint::Constant)),
    ("assume", assume),
    ("debug_barrier", |c| Ok(effect(c, Op::Barrier, &[]))),
    ("static_assert", static_assert),
    ("static_print", static_print),
    ("device_assert", |c| {
        let condition = c.get("cond");
        let message = c.get("msg");
        let mask = c.optional("mask", BuiltinCall::mask)?;
        assert(c, &condition, &message, mask).map(|()| Object::None)
    }),
    ("device_print", |c| printing(c).map(|(op, values)| effect(c, op, &values))),
    ("_warn(message)", |c| c.string("message").and_then(|it| c.warn(&it)).map(|()| Object::None)),
    ("clock", |c| clock(c, Clock::Cycles)),
    ("globaltimer", |c| clock(c, Clock::Nanoseconds)),
];

pub const CUDA: Table = &[
    ("globaltimer", |c| clock(c, Clock::Nanoseconds)),
    ("smid", |c| {
        let (text, constraints) = ("mov.u32 $0, %smid;".into(), "=r".into());
        let op = Op::InlineAsm(InlineAsm { text, constraints, pack: 1, pure: true });
        Ok(c.ir.value(op, &[], Type::scalar(DType::I32)).into())
    }),
    ("num_warps", |c| Ok(Object::Int(c.options.num_warps.into()))),
    ("num_threads", |c| Ok(Object::Int(i128::from(c.options.num_warps) * WARP_THREADS))),
    ("convert_custom_float8_sm70", convert),
    ("convert_custom_float8_sm80", convert),
    // No launch overlaps the one before it, so there is nothing to wait for or to release.
    ("gdc_wait", |_| Ok(Object::None)),
    ("gdc_launch_dependents", |_| Ok(Object::None)),
];

pub const TARGET_INFO: Table = &[
    ("is_cuda", |c| Ok(Object::Bool(c.capability().is_some()))),
    ("current_target", |c| {
        let Some(capability) = c.capability() else { return Ok(Object::None) };
        let fields = [
            ("backend", Object::string("cuda")?),
            ("arch", Object::Int(capability.into())),
            ("warp_size", Object::Int(WARP_THREADS)),
        ];
        Object::record("GPUTarget", fields)
    }),
    ("is_hip()", |_| Ok(Object::Bool(false))),
    ("is_hip_cdna3()", |_| Ok(Object::Bool(false))),
    ("is_hip_cdna4()", |_| Ok(Object::Bool(false))),
    ("is_hip_gfx1250()", |_| Ok(Object::Bool(false))),
    ("cuda_capability_geq(major, minor=)", |c| {
        let least = (c.int("major")?, c.optional("minor", BuiltinCall::int)?.unwrap_or(0));
        let own = c.capability().map(|own| (i128::from(own / 10), i128::from(own % 10)));
        Ok(Object::Bool(own.is_some_and(|own| own >= least)))
    }),
];

fn effect(evaluator: &mut Evaluator, op: Op, args: &[Value]) -> Object {
    evaluator.ir.inst(op, args, &[], &[]);
    Object::None
}

fn convert(call: &mut BuiltinCall) -> Result<Object> {
    let arguments = Arguments::positional(
        ["arg", "dst_ty", "fp_downcast_rounding"].map(|it| call.get(it)).into(),
    );
    super::call_named(call, "cast", arguments)
}

fn clock(call: &mut BuiltinCall, clock: Clock) -> Result<Object> {
    Ok(call.ir.value(Op::Clock(clock), &[], Type::scalar(DType::I64)).into())
}

/// The IR takes powers of two, so a promise is cut down to the largest that it implies.
fn hint(call: &mut BuiltinCall, hint: Hint) -> Result<Object> {
    let promised = call.ints("values")?;
    if call.get("input").is_number() {
        return Ok(call.get("input"));
    }
    let x = call.tensor("input")?;
    let ty = call.ir.ty(x).clone();
    if promised.len() != ty.rank().max(1) {
        let wanted = format!("{} integers", ty.rank().max(1));
        return Err(call.wrong("values", &wanted, "give one for each axis, or one for a scalar"));
    }
    // Triton ignores a hint on a function's argument, so it may well be false.
    if ty.element.number().is_some_and(DType::is_float) || call.ir.is_from_a_caller(x) {
        return Ok(x.into());
    }
    let factor = |(axis, &value): (usize, &i128)| {
        let power = if value > 0 { 1 << value.trailing_zeros().min(MAX_FACTOR_LOG2) } else { 1 };
        let length = ty.shape.get(axis).copied().unwrap_or(1);
        if hint == Hint::MultipleOf { power } else { length.min(power) }
    };
    let op = Op::Hint(hint, promised.iter().enumerate().map(factor).collect());
    Ok(call.ir.value(op, &[x], ty).into())
}

fn assume(call: &mut BuiltinCall) -> Result<Object> {
    let (condition, role) = (call.tensor("cond")?, call.role("cond"));
    let condition = call.ir.scalar(condition, &role)?;
    let condition = call.ir.convert(condition, DType::Bool)?;
    Ok(effect(call, Op::Assume, &[condition]))
}

fn static_assert(call: &mut BuiltinCall) -> Result<Object> {
    if call.flag("cond")? {
        return Ok(Object::None);
    }
    let reason = call.has("msg").then(|| format::str(&call.ir.kernel, &call.get("msg")));
    Err(match reason.filter(|reason| !reason.is_empty()) {
        // The library checks its arguments this way, and no other configuration would pass.
        Some(reason) if call.in_library() => Error::invalid(reason, "check the arguments"),
        reason => {
            let message = reason.map_or("static assertion failed".into(), |reason| {
                format!("static assertion failed: {reason}")
            });
            Error::new(ErrorKind::StaticAssert, message, "pass constants that satisfy it")
        }
    })
}

fn static_print(call: &mut BuiltinCall) -> Result<Object> {
    let values = call.get("values");
    let separator = call.optional("sep", BuiltinCall::string)?;
    let texts: Vec<_> =
        values.one_or_many().iter().map(|value| format::str(&call.ir.kernel, value)).collect();
    let separator = separator.as_deref().unwrap_or(" ");
    call.charge(texts.len() * separator.len())?;
    call.host.print(&texts.join(separator));
    Ok(Object::None)
}

/// `assert` and `tl.device_assert`, which exist only in debug mode.
pub fn assert(
    evaluator: &mut Evaluator,
    condition: &Object,
    message: &Object,
    mask: Option<Value>,
) -> Result<()> {
    if !evaluator.options.debug {
        return Ok(());
    }
    let ir = &mut evaluator.ir;
    let mut holds = match fold::truth(condition)? {
        Some(true) => return Ok(()),
        Some(false) => ir.constant(DType::Bool, 0),
        None => ir.tensor(condition).and_then(|condition| ir.convert(condition, DType::Bool))?,
    };
    if let Some(mask) = mask {
        let exempt = ir.invert(mask)?;
        holds = ir.logical(BinaryOp::Or, holds, exempt)?;
    }
    let message = if message.is_none() { String::new() } else { format::str(&ir.kernel, message) };
    effect(evaluator, Op::Assert(message), &[holds]);
    Ok(())
}

/// A `Print` and its operands. Constants that are not numbers join the prefix.
pub fn printing(call: &mut BuiltinCall) -> Result<(Op, Vec<Value>)> {
    let mut words = Vec::from_iter(call.optional("prefix", BuiltinCall::string)?);
    let mut values = Vec::new();
    call.get("args").map_items(&mut |item| {
        match item {
            _ if item.is_number() || matches!(item, Object::Tensor(_)) => {
                values.push(call.ir.tensor(item)?)
            }
            _ => words.push(format::str(&call.ir.kernel, item)),
        }
        Ok(Object::None)
    })?;
    let prefix = words.join(" ");
    Object::string(&prefix)?;
    let op = Op::Print { prefix, hex: call.flag("hex")? };
    Ok((op, values))
}
