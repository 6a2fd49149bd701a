//! Matrix products.

use tilecall_ir::{DType, DotPrecision, Op, Type, Value};

use super::{BuiltinCall, Table};
use crate::error::Result;
use crate::object::Object;
use crate::{Error, typing};

pub const FUNCTIONS: Table = &[("dot", dot)];

/// Each name, and the least precision of the IR that is as good.
const PRECISIONS: [(&str, DotPrecision); 5] = [
    ("tf32", DotPrecision::Tf32),
    ("tf32x3", DotPrecision::Tf32x3),
    ("ieee", DotPrecision::Ieee),
    ("bf16x3", DotPrecision::Tf32x3),
    ("bf16x6", DotPrecision::Ieee),
];

fn precision(call: &mut BuiltinCall) -> Result<DotPrecision> {
    match (
        call.choice("input_precision", &PRECISIONS)?,
        call.optional("allow_tf32", BuiltinCall::flag)?,
    ) {
        (Some(_), Some(_)) => {
            let message = "`tl.dot` got both `input_precision` and `allow_tf32`";
            Err(Error::invalid(message, "keep only `input_precision`"))
        }
        (Some(precision), None) => Ok(precision),
        (None, Some(false)) => Ok(DotPrecision::Ieee),
        // To allow tf32 is not to ask for it.
        (None, None | Some(true)) => Ok(call.options.dot_precision),
    }
}

fn fp8_precision(call: &mut BuiltinCall) -> Result<DotPrecision> {
    const NAME: &str = "max_num_imprecise_acc";
    let run = match call.optional(NAME, BuiltinCall::int)? {
        Some(..0) => return Err(call.wrong(NAME, "a count", "give 0 for the most accurate sum")),
        Some(run) => Some(run.min(DotPrecision::ENDLESS_FP8_RUN.into()) as u32),
        None => call.options.fp8_run,
    };
    Ok(run.map_or(DotPrecision::Ieee, |run| DotPrecision::Fp8 { run }))
}

fn operand(call: &mut BuiltinCall, parameter: &str, transposed: &str) -> Result<(Value, DType)> {
    let (x, dtype) = call.numbers(parameter)?;
    if call.ir.ty(x).rank() < 2 {
        return Err(call.wrong(parameter, "a matrix", "add an axis, or multiply and use `tl.sum`"));
    }
    if !dtype.is_float() && dtype.bits() != 8 {
        return Err(call.wrong(
            parameter,
            "floats or 8-bit integers",
            "convert it with `.to(dtype)`",
        ));
    }
    Ok((if call.flag(transposed)? { call.ir.transpose(x)? } else { x }, dtype))
}

fn result_dtype(call: &mut BuiltinCall, operands: DType) -> Result<DType> {
    let of_acc = call.optional("acc", BuiltinCall::numbers)?.map(|(_, dtype)| dtype);
    let of_acc = of_acc.filter(|&dtype| dtype == DType::F16);
    match (operands, call.optional("out_dtype", BuiltinCall::dtype)?.or(of_acc)) {
        (DType::I8 | DType::U8, _) => Ok(DType::I32),
        (DType::F64, None | Some(DType::F16 | DType::F32 | DType::F64)) => Ok(DType::F64),
        (DType::F32 | DType::BF16, Some(asked)) if asked != DType::BF16 => Ok(DType::F32),
        (_, None) => Ok(DType::F32),
        (_, Some(asked @ (DType::F16 | DType::F32))) => Ok(asked),
        _ => Err(call.wrong("out_dtype", "fp32 or fp16", "convert the result with `.to(dtype)`")),
    }
}

fn dot(call: &mut BuiltinCall) -> Result<Object> {
    let (a, dtype) = operand(call, "input", "trans_a")?;
    let (b, other_dtype) = operand(call, "other", "trans_b")?;
    let (a_shape, b_shape) = (call.ir.shape(a), call.ir.shape(b));
    let ((batch, [rows, depth]), (b_batch, [b_depth, columns])) =
        (matrices(&a_shape), matrices(&b_shape));
    let mismatch = |remedy| {
        let (a, b) = (call.ir.describe(&a.into()), call.ir.describe(&b.into()));
        Err(Error::invalid(format!("`tl.dot` cannot multiply {a} by {b}"), remedy))
    };
    if dtype != other_dtype && !(dtype.is_fp8() && other_dtype.is_fp8()) {
        return mismatch("give both one dtype, with `.to(dtype)`");
    }
    if batch != b_batch || depth != b_depth {
        return mismatch("the shapes must be [..., M, K] and [..., K, N]");
    }
    let shape = typing::checked(&[batch, &[rows, columns]].concat())?;
    let ty = Type::tile(result_dtype(call, dtype)?, &shape);
    let acc = call.optional("acc", BuiltinCall::tensor)?.unwrap_or_else(|| call.ir.zeros(&ty));
    if *call.ir.ty(acc) != ty {
        let wanted = format!("a tile of {}", crate::format::type_name(&ty));
        return Err(call.wrong(
            "acc",
            &wanted,
            "give it the result's type, or choose that with `out_dtype`",
        ));
    }
    let precision = precision(call)?;
    let op = Op::Dot(match dtype {
        DType::F32 => precision,
        _ if dtype.is_fp8() => fp8_precision(call)?,
        _ => DotPrecision::Ieee,
    });

    // The IR has one batch axis at most.
    let batches = (!batch.is_empty()).then(|| batch.iter().product());
    let args =
        [(a, [rows, depth]), (b, [depth, columns]), (acc, [rows, columns])].map(|(x, matrix)| {
            call.ir.reshape(x, &batches.into_iter().chain(matrix).collect::<Vec<_>>())
        });
    let [.., acc] = args;
    let flat = call.ir.ty(acc).clone();
    let product = call.ir.value(op, &args, flat);
    Ok(call.ir.reshape(product, &shape).into())
}

/// The batch axes, and the last two.
fn matrices(shape: &[u32]) -> (&[u32], [u32; 2]) {
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    (batch, [matrix[0], matrix[1]])
}
