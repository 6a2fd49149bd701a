//! Elementwise functions.

use ruff_python_ast::Operator;
use tilecall_ir::{BinaryOp, DType, InlineAsm, Op, Type, UnaryOp, Value};

use super::{BuiltinCall, Table, not_callable};
use crate::error::Result;
use crate::eval::Arguments;
use crate::object::Object;
use crate::{Error, Module, typing};

/// The largest `pack` of inline assembly. A pack may exceed the tile, which is then padded.
const MAX_ASM_PACK: usize = 1 << 10;

pub const FUNCTIONS: Table = &[
    ("abs", |c| c.tensor("x").and_then(|x| c.ir.abs(x)).map(Object::Tensor)),
    ("ceil", |c| unary(c, UnaryOp::Ceil)),
    ("cos", |c| unary(c, UnaryOp::Cos)),
    ("erf", |c| unary(c, UnaryOp::Erf)),
    ("exp", |c| unary(c, UnaryOp::Exp)),
    ("exp2", |c| unary(c, UnaryOp::Exp2)),
    ("floor", |c| unary(c, UnaryOp::Floor)),
    ("log", |c| unary(c, UnaryOp::Log)),
    ("log2", |c| unary(c, UnaryOp::Log2)),
    ("rsqrt", |c| unary(c, UnaryOp::Rsqrt)),
    ("sin", |c| unary(c, UnaryOp::Sin)),
    ("sqrt", |c| unary(c, UnaryOp::Sqrt)),
    ("sqrt_rn", |c| unary(c, UnaryOp::SqrtExact)),
    ("sigmoid", |c| {
        let x = wide_float(c, "x")?;
        c.call(&super::library("_sigmoid")?, Arguments::positional(vec![x.into()]))
    }),
    ("add", |c| operator(c, Operator::Add)),
    ("sub", |c| operator(c, Operator::Sub)),
    ("mul", |c| operator(c, Operator::Mult)),
    ("fdiv", fdiv),
    ("div_rn", |c| {
        let ([x, y], dtype) = promoted(c, ["x", "y"])?;
        needs_floats(c, dtype)?;
        Ok(c.ir.binary_on_any(BinaryOp::DivExact, x, y).into())
    }),
    ("fma", fma),
    ("umulhi", umulhi),
    ("maximum", |c| extremum(c, BinaryOp::Max)),
    ("minimum", |c| extremum(c, BinaryOp::Min)),
    ("clamp", clamp),
    ("where", select),
    ("inline_asm_elementwise", inline_asm),
    ("map_elementwise", map_elementwise),
];

pub const PROPAGATE_NAN: Table = &[("ALL", not_callable), ("NONE", not_callable)];

fn wide_float(call: &mut BuiltinCall, parameter: &str) -> Result<Value> {
    match call.numbers(parameter)? {
        (x, DType::F32 | DType::F64) => Ok(x),
        _ => Err(call.wrong(parameter, "fp32 or fp64", "convert it with `.to(tl.float32)`")),
    }
}

fn unary(call: &mut BuiltinCall, op: UnaryOp) -> Result<Object> {
    let x = wide_float(call, "x")?;
    Ok(call.ir.unary(op, x).into())
}

fn operator(call: &mut BuiltinCall, op: Operator) -> Result<Object> {
    let (x, y) = (call.get("x"), call.get("y"));
    let outer = call.options.overflow_checks;
    call.options.overflow_checks &=
        call.optional("sanitize_overflow", BuiltinCall::flag)?.unwrap_or(true);
    let result = call.binary(op, &x, &y);
    call.options.overflow_checks = outer;
    Ok(call.ir.tensor(&result?)?.into())
}

/// The arguments in one type and shape.
fn promoted<const N: usize>(
    call: &mut BuiltinCall,
    parameters: [&str; N],
) -> Result<([Value; N], DType)> {
    let operands = parameters.map(|parameter| call.get(parameter));
    let (values, dtype) = call.ir.promote_all(&operands)?;
    Ok((std::array::from_fn(|at| values[at]), dtype))
}

fn needs_floats(call: &BuiltinCall, dtype: DType) -> Result<()> {
    if dtype.is_float() {
        Ok(())
    } else {
        Err(call.wrong("x", "a float", "convert it with `.to(tl.float32)`"))
    }
}

/// The IR's plain division is already as fast and as accurate as `approx` asks.
fn fdiv(call: &mut BuiltinCall) -> Result<Object> {
    let (x, y, exact) = (call.get("x"), call.get("y"), call.flag("ieee_rounding")?);
    let [x, y] = call.ir.promote(&x, &y, true)?;
    let dtype = call.ir.dtype(x)?;
    needs_floats(call, dtype)?;
    if call.flag("approx")? && (exact || dtype != DType::F32) {
        let message = "`approx` is only for a division of float32 without `ieee_rounding`";
        return Err(Error::invalid(message, "remove it"));
    }
    Ok(call.ir.binary(if exact { BinaryOp::DivExact } else { BinaryOp::Div }, x, y).into())
}

fn fma(call: &mut BuiltinCall) -> Result<Object> {
    let (values, dtype) = promoted(call, ["x", "y", "z"])?;
    needs_floats(call, dtype)?;
    let values =
        values.map(|value| call.ir.cast(value, if dtype.is_fp8() { DType::F32 } else { dtype }));
    let ty = call.ir.ty(values[0]).clone();
    let result = call.ir.value(Op::Fma, &values, ty);
    Ok(call.ir.cast(result, dtype).into())
}

/// Signed operands are read as unsigned.
fn umulhi(call: &mut BuiltinCall) -> Result<Object> {
    let (values, dtype) = promoted(call, ["x", "y"])?;
    let unsigned =
        typing::int_type(dtype.bits(), false).filter(|_| dtype.is_int() && dtype.bits() >= 32);
    let unsigned = unsigned.ok_or_else(|| {
        call.wrong("x", "a 32- or 64-bit integer", "convert it with `.to(tl.uint32)`")
    })?;
    let [x, y] = values.map(|value| call.ir.cast(value, unsigned));
    let high = call.ir.binary(BinaryOp::MulHigh, x, y);
    Ok(call.ir.cast(high, dtype).into())
}

pub fn keeps_nan(call: &mut BuiltinCall) -> Result<bool> {
    match call.get("propagate_nan") {
        Object::None => Ok(false),
        Object::Builtin(choice) if choice.module == Module::PropagateNan => {
            Ok(choice.name == "ALL")
        }
        _ => Err(call.wrong(
            "propagate_nan",
            "a `tl.PropagateNan`",
            "write `tl.PropagateNan.ALL` or `.NONE`",
        )),
    }
}

fn extremum(call: &mut BuiltinCall, op: BinaryOp) -> Result<Object> {
    let x = call.get("x");
    let y = call.get("y");
    let keep_nan = keeps_nan(call)?;
    Ok(call.ir.extremum(op, &x, &y, keep_nan)?.into())
}

fn clamp(call: &mut BuiltinCall) -> Result<Object> {
    let [x, low, high] = promoted(call, ["x", "min", "max"])?.0.map(Object::Tensor);
    let keep_nan = keeps_nan(call)?;
    let raised = call.ir.extremum(BinaryOp::Max, &x, &low, keep_nan)?;
    Ok(call.ir.extremum(BinaryOp::Min, &raised.into(), &high, keep_nan)?.into())
}

fn select(call: &mut BuiltinCall) -> Result<Object> {
    let (condition, x, y) = (call.tensor("condition")?, call.get("x"), call.get("y"));
    if call.ir.ty(condition).element != DType::Bool.into() {
        call.warn("`tl.where` got a non-boolean condition, which Triton has deprecated")?;
    }
    let condition = call.ir.convert(condition, DType::Bool)?;
    let [x, y] = call.ir.unify(&x, &y)?;
    let [condition, x, y] = call.ir.aligned([condition, x, y])?;
    Ok(call.ir.select(condition, x, y).into())
}

/// How many elements go into each use: a power of two, up to `most`.
fn pack(call: &mut BuiltinCall, most: usize) -> Result<u32> {
    let pack = call.optional("pack", BuiltinCall::int)?.unwrap_or(1);
    let valid = usize::try_from(pack).is_ok_and(|pack| pack.is_power_of_two() && pack <= most);
    let wanted = format!("a power of two up to {most}");
    if valid { Ok(pack as u32) } else { Err(call.wrong("pack", &wanted, "pack fewer elements")) }
}

fn inline_asm(call: &mut BuiltinCall) -> Result<Object> {
    let mut args = call.tensors("args")?;
    let (shape, dtypes) = (call.ir.align(&mut args)?, call.get("dtype"));
    let types = dtypes
        .one_or_many()
        .iter()
        .map(|dtype| Ok(Type::tile(call.element_in("dtype", dtype)?, &shape)));
    let mut types: Vec<_> = types.collect::<Result<_>>()?;
    let mut asm = InlineAsm {
        text: call.string("asm")?,
        constraints: call.string("constraints")?,
        pack: pack(call, MAX_ASM_PACK)?,
        pure: call.flag("is_pure")?,
    };
    if asm.text.contains('\0') {
        return Err(call.wrong("asm", "text with no NUL in it", "remove it"));
    }
    let wanted = types.len();
    if wanted == 0 {
        add_unused_result(&mut asm);
        types.push(Type::tile(DType::I32, &shape));
    }
    let results = call.ir.inst(Op::InlineAsm(asm), &args, &[], &types);
    like(&dtypes, results[..wanted].to_vec())
}

/// Puts an `int32` result before the operands. The back ends lay assembly out by its results.
fn add_unused_result(asm: &mut InlineAsm) {
    let added = asm.pack as usize;
    let renumber = |part: &str| {
        let mut pieces = part.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (brace, rest) = piece.split_at(usize::from(piece.starts_with('{')));
            let after = rest.trim_start_matches(|it: char| it.is_ascii_digit());
            text += &match rest[..rest.len() - after.len()].parse::<u16>() {
                Ok(number) => format!("${brace}{}{after}", usize::from(number) + added),
                Err(_) => format!("${piece}"),
            };
        }
        text
    };
    asm.text = Vec::from_iter(asm.text.split("$$").map(renumber)).join("$$");
    asm.constraints = ("=r,".repeat(added) + &asm.constraints).trim_end_matches(',').into();
}

/// `values` as a tuple if `model` is one, else the only value.
pub fn like(model: &Object, values: Vec<Value>) -> Result<Object> {
    match (model, &values[..]) {
        (Object::Tuple(_), _) | (_, [] | [_, _, ..]) => {
            Object::tuple(values.into_iter().map(Object::Tensor).collect())
        }
        (_, &[only]) => Ok(only.into()),
    }
}

/// With `pack` above 1, the function takes and returns that many neighbours of each tile.
fn map_elementwise(call: &mut BuiltinCall) -> Result<Object> {
    let mut tiles = call.tensors("args")?;
    let shape = call.ir.align(&mut tiles)?;
    let size: u32 = shape.iter().product();
    let pack = pack(call, size as usize)?;
    let part_shape = if pack == 1 { shape.to_vec() } else { vec![size / pack, 1] };
    call.ir.reserve(tiles.len() * pack as usize)?;
    let mut parts = Vec::new();
    for tile in tiles {
        let packs = if pack == 1 { tile } else { call.ir.reshape(tile, &[size / pack, pack]) };
        parts.extend(
            (0..pack).map(|at| if pack == 1 { packs } else { call.ir.slice(packs, 1, at, 1) }),
        );
    }

    let outer = std::mem::replace(&mut call.per_element, true);
    let compiled = super::combining::scalar_function(call, &call.get("scalar_fn"), &parts);
    call.per_element = outer;
    let (block, returned) = compiled?;
    let mut results = call.ir.lift(block, &parts, &part_shape)?;
    let mixed = |pack: &[Value]| pack.iter().any(|&part| call.ir.ty(part) != call.ir.ty(pack[0]));
    if results.len() % pack as usize != 0 || results.chunks(pack as usize).any(mixed) {
        let message = format!("the function must return {pack} values of one type for each result");
        return Err(Error::invalid(message, "return them result by result, as the arguments come"));
    }
    for _ in 0..pack.ilog2() {
        let join = |pair: &[Value]| {
            let mut ty = call.ir.ty(pair[0]).clone();
            ty.shape[1] *= 2;
            call.ir.value(Op::Concat { axis: 1 }, pair, ty)
        };
        results = results.chunks(2).map(join).collect();
    }
    like(&returned, results.into_iter().map(|result| call.ir.reshape(result, &shape)).collect())
}
