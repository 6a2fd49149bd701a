//! Making tiles, and moving their elements about.

use tilecall_ir::{BinaryOp, DType, Op, Type, Value};

use super::{BuiltinCall, Table};
use crate::error::Result;
use crate::object::Object;
use crate::{Error, typing};

pub const FUNCTIONS: Table = &[
    ("program_id", |c| grid(c, Op::ProgramId)),
    ("num_programs", |c| grid(c, Op::NumPrograms)),
    ("arange", arange),
    ("full", full),
    ("zeros", |c| {
        let shape = c.shape("shape")?;
        let element = c.optional("dtype", BuiltinCall::element)?.unwrap_or(DType::F32.into());
        Ok(c.ir.zeros(&Type::tile(element, &shape)).into())
    }),
    ("broadcast", |c| {
        let values = [c.tensor("input")?, c.tensor("other")?];
        Object::tuple(c.ir.aligned(values)?.map(Object::Tensor).into())
    }),
    ("broadcast_to(input, *lengths, shape=)", |c| {
        let x = c.tensor("input")?;
        let shape = c.shape(spread_or(c, "lengths", "shape"))?;
        Ok(c.ir.expand(x, &shape)?.into())
    }),
    ("reshape(input, *lengths, shape=, can_reorder=)", reshape),
    ("view(input, *lengths, shape=)", reshape),
    ("ravel(x, can_reorder=)", |c| {
        let x = c.tensor("x")?;
        let size = c.ir.ty(x).size() as u32;
        Ok(c.ir.reshape(x, &[size]).into())
    }),
    ("expand_dims(input, axis)", expand_dims),
    ("permute(input, *axes, dims=)", permute),
    ("trans(input, *axes, dims=)", |c| match c.ints(spread_or(c, "axes", "dims"))?[..] {
        [] => c.tensor("input").and_then(|x| c.ir.transpose(x)).map(Object::Tensor),
        _ => permute(c),
    }),
    ("cat(input, other, can_reorder=, dim=)", cat),
    ("join(a, b)", join),
    ("split(a)", split),
    ("flip(x, dim=)", flip),
    ("gather(src, index, axis)", gather),
];

/// The parameter that holds a list which may be spread out or given by keyword.
fn spread_or<'a>(call: &BuiltinCall, spread: &'a str, keyword: &'a str) -> &'a str {
    if call.has(keyword) { keyword } else { spread }
}

fn grid(call: &mut BuiltinCall, op: fn(u8) -> Op) -> Result<Object> {
    match call.int("axis")? {
        axis @ 0..3 => Ok(call.ir.value(op(axis as u8), &[], Type::scalar(DType::I32)).into()),
        _ => Err(call.wrong("axis", "0, 1 or 2", "a grid has at most three axes")),
    }
}

fn arange(call: &mut BuiltinCall) -> Result<Object> {
    let (start, end) = (call.int("start")?, call.int("end")?);
    if start >= end || !typing::fits(start, DType::I32) || !typing::fits(end - 1, DType::I32) {
        let message = format!("`tl.arange` cannot count from {start} to {end}");
        return Err(Error::invalid(
            message,
            "the end must be above the start, and both within int32",
        ));
    }
    let shape = typing::shape([end - start])?;
    Ok(call.ir.arange(start as i32, shape[0]).into())
}

fn full(call: &mut BuiltinCall) -> Result<Object> {
    let (shape, value, element) = (call.shape("shape")?, call.get("value"), call.element("dtype")?);
    let scalar = match element.number() {
        Some(dtype) if value.is_number() => call.ir.literal(&value, dtype),
        _ => {
            let (value, role) = (call.tensor("value")?, call.role("value"));
            let scalar = call.ir.scalar(value, &role)?;
            let scalar = call.ir.convert(scalar, element)?;
            call.ir.typed(scalar)
        }
    };
    Ok(call.ir.broadcast(scalar, &shape).into())
}

fn reshape(call: &mut BuiltinCall) -> Result<Object> {
    let x = call.tensor("input")?;
    let shape = call.shape(spread_or(call, "lengths", "shape"))?;
    if call.ir.ty(x).size() != call.ir.ty(x).with_shape(&shape).size() {
        let message = format!("cannot reshape {} to {shape:?}", call.ir.describe(&x.into()));
        return Err(Error::invalid(message, "the number of elements must stay the same"));
    }
    Ok(call.ir.reshape(x, &shape).into())
}

fn expand_dims(call: &mut BuiltinCall) -> Result<Object> {
    let (x, axes) = (call.tensor("input")?, call.ints("axis")?);
    let mut shape = call.ir.shape(x);
    let rank = shape.len() + axes.len();
    let mut axes: Vec<_> =
        axes.into_iter().map(|axis| typing::axis(axis, rank)).collect::<Result<_>>()?;
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(call.wrong("axis", "distinct axes", "name each new axis once"));
    }
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(call.ir.reshape(x, &typing::checked(&shape)?).into())
}

fn permute(call: &mut BuiltinCall) -> Result<Object> {
    let x = call.tensor("input")?;
    let parameter = spread_or(call, "axes", "dims");
    let rank = call.ir.ty(x).rank();
    let order = call.ints(parameter)?.into_iter().map(|axis| typing::axis(axis, rank));
    let order: Vec<_> = order.collect::<Result<_>>()?;
    if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
        return Err(call.wrong(
            parameter,
            &format!("an order of {rank} axes"),
            "name each axis once",
        ));
    }
    Ok(call.ir.reorder(x, &order).into())
}

fn concat(call: &mut BuiltinCall, [a, mut b]: [Value; 2], axis: usize) -> Result<Object> {
    let mut ty = call.ir.ty(a).clone();
    // As in Triton, integers may differ in signedness, and the first decides.
    if let (Some(first), Some(second)) = (ty.element.number(), call.ir.ty(b).element.number())
        && first.is_int()
        && second.is_int()
        && first.bits() == second.bits()
    {
        b = call.ir.cast(b, first);
    }
    if ty != *call.ir.ty(b) {
        let (a, b) = (call.ir.describe(&a.into()), call.ir.describe(&b.into()));
        let message = format!("`{}` cannot put together {a} and {b}", call.name);
        return Err(Error::invalid(message, "give two tiles of one dtype and shape"));
    }
    ty.shape[axis] *= 2;
    typing::checked(&ty.shape)?;
    Ok(call.ir.value(Op::Concat { axis: axis as u8 }, &[a, b], ty).into())
}

fn cat(call: &mut BuiltinCall) -> Result<Object> {
    let parts = [call.tensor("input")?, call.tensor("other")?];
    let axis = typing::axis(
        call.optional("dim", BuiltinCall::int)?.unwrap_or(0),
        call.ir.ty(parts[0]).rank(),
    )?;
    concat(call, parts, axis)
}

fn join(call: &mut BuiltinCall) -> Result<Object> {
    let mut parts = [call.tensor("a")?, call.tensor("b")?];
    let mut shape = call.ir.align(&mut parts)?;
    shape.push(1);
    let parts = parts.map(|part| call.ir.reshape(part, &shape));
    concat(call, parts, shape.len() - 1)
}

fn split(call: &mut BuiltinCall) -> Result<Object> {
    let x = call.tensor("a")?;
    let mut shape = call.ir.shape(x);
    if shape.pop() != Some(2) {
        return Err(call.wrong(
            "a",
            "a tile whose last axis has length 2",
            "reshape it, or take slices",
        ));
    }
    let halves = [0, 1].map(|start| {
        let half = call.ir.slice(x, shape.len(), start, 1);
        call.ir.reshape(half, &shape).into()
    });
    Object::tuple(halves.into())
}

fn flip(call: &mut BuiltinCall) -> Result<Object> {
    let x = call.tensor("x")?;
    let shape = call.ir.shape(x);
    let axis = typing::axis(call.optional("dim", BuiltinCall::int)?.unwrap_or(-1), shape.len())?;
    let positions = call.ir.positions(&shape, axis);
    let mirrored = call.ir.binary_with(BinaryOp::Xor, positions, (shape[axis] - 1).into());
    Ok(call.ir.gather(x, mirrored, axis).into())
}

fn gather(call: &mut BuiltinCall) -> Result<Object> {
    let (source, (index, _)) = (call.tensor("src")?, call.integers("index")?);
    let axis = call.axis("axis", source)?;
    let (mut shape, index_shape) = (call.ir.shape(source), call.ir.shape(index));
    shape[axis] = index_shape.get(axis).copied().unwrap_or_default();
    if shape != index_shape {
        let wanted = format!(
            "shaped like the source, {:?}, except along axis {axis}",
            call.ir.shape(source)
        );
        return Err(call.wrong("index", &wanted, "broadcast it with `tl.broadcast_to`"));
    }
    let index = call.ir.cast(index, DType::I32);
    Ok(call.ir.gather(source, index, axis).into())
}
