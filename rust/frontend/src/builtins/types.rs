//! Conversions, the classes of `tl`, and the methods of types.

use std::sync::Arc;

use tilecall_ir::{DType, Element, Rounding, Type};

use super::python::range;
use super::{BuiltinCall, Encoding, Table, encoded, not_callable};
use crate::error::Result;
use crate::eval::ValueType;
use crate::format::{attribute_name, dtype_name, type_name};
use crate::object::Object;
use crate::{Error, Fields, format, typing};

pub const FUNCTIONS: Table = &[
    ("cast", cast),
    ("constexpr", |c| Ok(c.get("value").wrapped())),
    ("dtype", |c| {
        let name = c.string("name")?;
        let dtype = DType::ALL.into_iter().find(|&dtype| dtype_name(dtype) == name);
        dtype
            .map(scalar_type)
            .or((name == "fp8e4b15").then(|| Encoding::FP8E4B15.as_type(&[])))
            .ok_or_else(|| c.wrong("name", "a dtype's name", "write one such as 'fp32' or 'int8'"))
    }),
    ("pointer_type", |c| {
        let pointee = match Encoding::of_type(&c.get("element_ty")) {
            Some(encoding) => encoding,
            None => Encoding::of_element(c.element("element_ty")?),
        };
        Ok(pointee.pointer()?.as_type(&[]))
    }),
    ("block_type", |c| Ok(Object::Type(Type::tile(c.element("element_ty")?, &c.shape("shape")?)))),
    ("tuple", tuple),
    ("tuple_type", |c| ValueType::tuple(c.get("types"), c.get("fields"))),
    ("to_tensor", |c| match c.get("x") {
        Object::Encoded(..) => Ok(c.get("x")),
        _ => c.tensor("x").map(Object::Tensor),
    }),
    ("slice", |c| Object::slice(["start", "stop", "step"].map(|bound| c.get(bound)))),
    ("range", |c| range(c, false)),
    ("static_range", |c| range(c, true)),
    ("condition", |c| Ok(c.get("arg1"))),
    ("const(*args)", not_callable),
    ("constexpr_type", |c| ValueType::constant(c.get("value"))),
    ("tensor(*args)", not_callable),
    ("tensor_descriptor(*args)", not_callable),
    ("tensor_descriptor_type(*args)", not_callable),
    ("float8e4b15(*args)", not_callable),
    ("float8e4b8(*args)", not_callable),
    ("float8e5b16(*args)", not_callable),
    ("void(*args)", not_callable),
];

/// What kernels take from Triton's inner modules. Constants stay constant through these.
pub const UNLISTED: Table = &[
    ("base_value(*args)", not_callable),
    ("tensor_descriptor_base(*args)", not_callable),
    ("item(input)", item),
    ("get_int_dtype(bitwidth, signed)", int_dtype),
    ("_get_int_dtype(bitwidth, signed)", int_dtype),
    ("_unwrap_if_constexpr(o)", |c| match c.get("o") {
        Object::Host { object, .. } => Ok(Object::Host { object, wrapped: false }),
        other => Ok(other),
    }),
    ("_log2(i)", |c| Ok(Object::Int(c.int("i")?.checked_ilog2().unwrap_or(0).into()))),
    ("_is_power_of_two(i)", |c| {
        Ok(Object::Bool(u128::try_from(c.int("i")?).is_ok_and(u128::is_power_of_two)))
    }),
    ("_pick_sum_dtype(in_dtype, dtype)", |c| {
        let widened = typing::widen_for_sum(c.dtype("in_dtype")?);
        Ok(scalar_type(c.optional("dtype", BuiltinCall::dtype)?.unwrap_or(widened)))
    }),
];

pub const TENSOR_METHODS: Table = &[
    ("to", cast),
    ("item", item),
    ("logical_and", |c| logical(c, tilecall_ir::BinaryOp::And)),
    ("logical_or", |c| logical(c, tilecall_ir::BinaryOp::Or)),
];

pub const NUMBER_METHODS: Table = &[
    ("to(input, dtype, fp_downcast_rounding=, bitcast=)", cast),
    ("logical_and(input, other)", |c| {
        Ok(if c.flag("input")? { c.get("other") } else { c.get("input") })
    }),
    ("logical_or(input, other)", |c| {
        Ok(if c.flag("input")? { c.get("input") } else { c.get("other") })
    }),
    ("is_integer(self)", |c| {
        Ok(Object::Bool(c.get("self").as_float().is_some_and(|number| number.fract() == 0.0)))
    }),
    ("bit_length(self)", |c| {
        Ok(Object::Int((128 - c.int("self")?.unsigned_abs().leading_zeros()).into()))
    }),
];

pub const TYPE_METHODS: Table = &[
    ("is_fp8(self)", |c| is_e4b15_or(c, DType::is_fp8)),
    ("is_fp8e4nv(self)", |c| is(c, DType::F8E4M3)),
    ("is_fp8e5(self)", |c| is(c, DType::F8E5M2)),
    ("is_fp16(self)", |c| is(c, DType::F16)),
    ("is_bf16(self)", |c| is(c, DType::BF16)),
    ("is_fp32(self)", |c| is(c, DType::F32)),
    ("is_fp64(self)", |c| is(c, DType::F64)),
    ("is_bool(self)", |c| is(c, DType::Bool)),
    ("is_int1(self)", |c| is(c, DType::Bool)),
    ("is_int8(self)", |c| is(c, DType::I8)),
    ("is_int16(self)", |c| is(c, DType::I16)),
    ("is_int32(self)", |c| is(c, DType::I32)),
    ("is_int64(self)", |c| is(c, DType::I64)),
    ("is_uint8(self)", |c| is(c, DType::U8)),
    ("is_uint16(self)", |c| is(c, DType::U16)),
    ("is_uint32(self)", |c| is(c, DType::U32)),
    ("is_uint64(self)", |c| is(c, DType::U64)),
    ("is_floating(self)", |c| is_e4b15_or(c, DType::is_float)),
    ("is_standard_floating(self)", |c| test(c, |dtype| dtype.is_float() && !dtype.is_fp8())),
    ("is_int(self)", |c| test(c, |dtype| !dtype.is_float())),
    ("is_int_signed(self)", |c| test(c, DType::is_signed)),
    ("is_int_unsigned(self)", |c| test(c, |dtype| !dtype.is_float() && !dtype.is_signed())),
    ("is_fp8e4b8(self)", never),
    ("is_fp8e4b15(self)", |c| is_e4b15_or(c, |_| false)),
    ("is_fp8e5b16(self)", never),
    ("is_void(self)", never),
    ("is_const(self)", |c| match c.get("self") {
        Object::Type(ty) if ty.is_scalar() && c.ir.may_be_constant(ty.element) => {
            let what = "`is_const` of a type that a `tl.const` parameter has";
            Err(Error::unsupported(what, "pass the answer as a `tl.constexpr`"))
        }
        _ => never(c),
    }),
    ("is_block(self)", |c| {
        Ok(Object::Bool(match c.get("self") {
            Object::Type(Type { shape, .. }) | Object::EncodedType(_, shape) => !shape.is_empty(),
            _ => false,
        }))
    }),
    ("is_ptr(self)", |c| {
        Ok(Object::Bool(match c.get("self") {
            Object::Type(ty) => ty.is_scalar() && ty.element.pointee().is_some(),
            Object::EncodedType(_, shape) => shape.is_empty(),
            other => matches!(other, Object::BlockPointerType(_)),
        }))
    }),
    ("kind(self)", |c| {
        Object::string(match c.dtype("self")? {
            DType::Bool => "BOOLEAN",
            dtype if dtype.is_int() => "INTEGRAL",
            _ => "FLOATING",
        })
    }),
    ("codegen_name(self)", |c| Object::string(attribute_name(c.dtype("self")?))),
    ("mangle(self)", |c| match c.get("self") {
        Object::Type(ty) => Object::string(&mangled(&ty)),
        _ => Err(c.wrong("self", "a dtype or a block type", "compare types with `==`")),
    }),
    ("get_int_min_value(self)", |c| Ok(Object::Int(int_range(c)?.0))),
    ("get_int_max_value(self)", |c| Ok(Object::Int(int_range(c)?.1))),
    ("get_block_shapes(self)", |c| {
        let ty = c.get("self");
        c.attribute(&ty, "shape")
    }),
    ("with_element_ty(self, element_ty)", |c| match c.get("self") {
        Object::Type(ty) => Ok(Object::Type(ty.with_element(c.element("element_ty")?))),
        _ => Err(c.wrong("self", "a dtype or a block type", "take its `.element_ty`")),
    }),
];

/// The tuple has the field names that `type` has, if any.
fn tuple(call: &mut BuiltinCall) -> Result<Object> {
    let (args, ty) = (call.get("args"), call.get("type"));
    let names = call.find_attribute(&ty, "fields")?.filter(|names| !names.is_none());
    let fields = names.map(|names| {
        let names = names.one_or_many().iter().map(|name| format::str(&call.ir.kernel, name));
        Arc::new(Fields { class: "tuple".into(), names: names.collect() })
    });
    Object::named_tuple(fields, call.iterate(&args)?)
}

fn scalar_type(element: impl Into<Element>) -> Object {
    Object::Type(Type::scalar(element))
}

/// How Triton spells a type in the name of a function.
fn mangled(ty: &Type) -> String {
    let (pointer, dtype) = match ty.element {
        Element::Number(dtype) => ("", dtype),
        Element::Pointer(dtype) => ("P", dtype),
    };
    let element = match dtype.is_float() {
        true => format!("{pointer}{}", dtype_name(dtype)),
        false => format!("{pointer}{}{}", if dtype.is_signed() { 'i' } else { 'u' }, dtype.bits()),
    };
    let lengths: Vec<_> = ty.shape.iter().map(u32::to_string).collect();
    if ty.is_scalar() { element } else { format!("{element}S{}S", lengths.join("_")) }
}

fn item(call: &mut BuiltinCall) -> Result<Object> {
    let x = call.tensor("input")?;
    call.ir.scalar(x, "the tile").map(Object::Tensor)
}

fn int_dtype(call: &mut BuiltinCall) -> Result<Object> {
    let bits = u32::try_from(call.int("bitwidth")?).unwrap_or(0);
    let signed = call.flag("signed")?;
    let dtype = typing::int_type(bits, signed && bits > 1).map(scalar_type);
    dtype.ok_or_else(|| call.wrong("bitwidth", "1, 8, 16, 32 or 64", "choose one of those"))
}

fn test(call: &mut BuiltinCall, holds: impl Fn(DType) -> bool) -> Result<Object> {
    let dtype = match call.get("self") {
        Object::Type(ty) if ty.is_scalar() => ty.element.number(),
        _ => None,
    };
    Ok(Object::Bool(dtype.is_some_and(holds)))
}

fn is_e4b15_or(call: &mut BuiltinCall, holds: impl Fn(DType) -> bool) -> Result<Object> {
    match call.get("self").is(&Encoding::FP8E4B15.as_type(&[])) {
        true => Ok(Object::Bool(true)),
        false => test(call, holds),
    }
}

fn is(call: &mut BuiltinCall, dtype: DType) -> Result<Object> {
    test(call, |own| own == dtype)
}

fn never(_: &mut BuiltinCall) -> Result<Object> {
    Ok(Object::Bool(false))
}

fn int_range(call: &mut BuiltinCall) -> Result<(i128, i128)> {
    match call.dtype("self")? {
        dtype if dtype.is_float() => {
            Err(call.wrong("self", "an integer type", "use `float('inf')`"))
        }
        dtype => Ok(typing::int_range(dtype)),
    }
}

fn logical(call: &mut BuiltinCall, op: tilecall_ir::BinaryOp) -> Result<Object> {
    let (a, b) = (call.tensor("input")?, call.tensor("other")?);
    Ok(call.ir.logical(op, a, b)?.into())
}

fn cast(call: &mut BuiltinCall) -> Result<Object> {
    if encoded::is_encoded(&call.get("input")) || encoded::is_encoded(&call.get("dtype")) {
        return encoded::cast(call);
    }
    let (x, to) = (call.tensor("input")?, call.element("dtype")?);
    let from = call.ir.ty(x).element;
    let names = || [from, to].map(|element| type_name(&Type::scalar(element)));
    let (source, target) = (from.storage(), to.storage());
    if call.flag("bitcast")? && from.number().is_some() && to.number().is_some() {
        if source.bits() != target.bits() {
            let [from, to] = names();
            let message = format!("cannot bitcast {from} to {to}: their widths differ");
            return Err(Error::invalid(
                message,
                "bitcast to a type of the same width, then convert",
            ));
        }
        return Ok(call.ir.bitcast(x, to).into());
    }
    let roundings = [("rtne", Rounding::NearestEven), ("rtz", Rounding::TowardZero)];
    let narrows = source.is_float() && target.is_float() && target.bits() < source.bits();
    match call.choice("fp_downcast_rounding", &roundings)? {
        Some(_) if !narrows && from != to => {
            let [from, to] = names();
            let message =
                format!("`fp_downcast_rounding` is for narrowing floats, not for {from} to {to}");
            Err(Error::invalid(message, "remove it"))
        }
        Some(Rounding::TowardZero) if narrows => Ok(call.ir.truncate(x, target).into()),
        _ => call.ir.convert(x, to).map(|converted| call.ir.typed(converted).into()),
    }
}
