//! Objects as text: what Python's `str` and `repr` give, and how diagnostics name them.

use tilecall_ir::{DType, Element, Kernel, Type};

use crate::Error;
use crate::builtins::Encoding;
use crate::error::Result;
use crate::object::Object;

/// Diagnostics quote at most this much of a constant.
const QUOTED_BYTES: usize = 60;

/// The name that `tl` has for a dtype.
pub fn attribute_name(dtype: DType) -> &'static str {
    use DType::*;
    match dtype {
        Bool => "int1",
        I8 => "int8",
        I16 => "int16",
        I32 => "int32",
        I64 => "int64",
        U8 => "uint8",
        U16 => "uint16",
        U32 => "uint32",
        U64 => "uint64",
        F8E4M3 => "float8e4nv",
        F8E5M2 => "float8e5",
        F16 => "float16",
        BF16 => "bfloat16",
        F32 => "float32",
        F64 => "float64",
    }
}

/// What `str(dtype)` gives.
pub fn dtype_name(dtype: DType) -> &'static str {
    if dtype.is_float() { dtype.name() } else { attribute_name(dtype) }
}

pub fn type_name(ty: &Type) -> String {
    let element = match ty.element {
        Element::Number(dtype) => dtype_name(dtype).to_owned(),
        Element::Pointer(dtype) => format!("pointer<{}>", dtype_name(dtype)),
    };
    if ty.is_scalar() { element } else { format!("{element}{:?}", ty.shape) }
}

fn float(value: f64) -> String {
    let text = format!("{value:?}").to_lowercase();
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

/// A run-time value shows as its type.
pub fn str(kernel: &Kernel, object: &Object) -> String {
    match object {
        Object::Str(text) => text.to_string(),
        other => repr(kernel, other),
    }
}

pub fn repr(kernel: &Kernel, object: &Object) -> String {
    let list =
        |items: &[Object]| -> Vec<_> { items.iter().map(|item| repr(kernel, item)).collect() };
    match object {
        Object::None => "None".into(),
        Object::Ellipsis => "Ellipsis".into(),
        Object::Bool(value) => if *value { "True" } else { "False" }.into(),
        Object::Int(value) => value.to_string(),
        Object::Float(value) => float(*value),
        Object::Str(text) if text.contains('\'') => format!("{text:?}"),
        Object::Str(text) => format!("'{}'", text.replace('\\', "\\\\").replace('\n', "\\n")),
        Object::Type(ty) => type_name(ty),
        Object::BlockPointerType(ty) => format!("pointer<{}>", type_name(ty)),
        Object::Tuple(tuple) => match (&tuple.fields, &list(&tuple.items)[..]) {
            (Some(fields), items) => {
                let items =
                    fields.names.iter().zip(items).map(|(name, item)| format!("{name}={item}"));
                format!("{}({})", fields.class, items.collect::<Vec<_>>().join(", "))
            }
            (None, items) if tuple.kind.is_some() => format!("[{}]", items.join(", ")),
            (None, [item]) => format!("({item},)"),
            (None, items) => format!("({})", items.join(", ")),
        },
        Object::TupleClass(fields) => fields.class.clone(),
        Object::Dict(entries) => {
            let entries: Vec<_> = entries.iter().map(|entry| list(entry).join(": ")).collect();
            format!("{{{}}}", entries.join(", "))
        }
        Object::Instance(instance) => repr(kernel, &instance.state),
        Object::ValueType(ty) => repr(kernel, &ty.state),
        Object::Encoded(value, encoding) => encoding.name(&kernel.ty(*value).shape),
        Object::EncodedType(encoding, shape) => encoding.name(shape),
        Object::Slice(bounds) => format!("slice({})", list(&bounds[..]).join(", ")),
        Object::Range(range) => format!("range({})", list(&range.bounds).join(", ")),
        Object::Module(module) => module.path().into(),
        Object::Builtin(_) if let Some(encoding) = Encoding::of_type(object) => encoding.name(&[]),
        Object::Builtin(builtin) => builtin.to_string(),
        Object::Method(method) => format!("<method {}>", method.name()),
        Object::Function(function) => {
            function.code().map_or_else(|_| format!("{function:?}"), |code| code.name.clone())
        }
        Object::Closure(closure) => closure.code.name.clone(),
        Object::Host { object, .. } => object.describe(),
        Object::Tensor(value) => type_name(kernel.ty(*value)),
        Object::Window(window) => format!("{}<{}>", window.kind_name(), type_name(&window.tile)),
    }
}

/// A noun phrase for a diagnostic, such as "a tile of fp32[16]" or "the constant 3".
pub fn describe(kernel: &Kernel, object: &Object) -> String {
    let mut text = repr(kernel, object);
    if text.len() > QUOTED_BYTES {
        text = format!("{}...", &text[..text.floor_char_boundary(QUOTED_BYTES)]);
    }
    match object {
        Object::None => text,
        Object::Bool(_) | Object::Int(_) | Object::Float(_) => format!("the constant {text}"),
        Object::Str(_) => format!("the string {text}"),
        Object::Type(_) | Object::BlockPointerType(_) => format!("the type {text}"),
        _ if Encoding::of_type(object).is_some() => format!("the type {text}"),
        Object::Encoded(..) => format!("a run-time {text}"),
        _ if object.kind().is_some() => format!("the list {text}"),
        Object::Tuple(_) => format!("the tuple {text}"),
        Object::Module(_) => format!("the module `{text}`"),
        Object::Function(_) | Object::Closure(_) => format!("the function `{text}`"),
        Object::Tensor(value) if kernel.ty(*value).is_scalar() => format!("a run-time {text}"),
        Object::Tensor(_) => format!("a tile of {text}"),
        Object::Window(window) => {
            let lengths: Vec<_> =
                window.lengths.iter().map(|&length| type_name(kernel.ty(length))).collect();
            format!("a {text} with a shape of ({})", lengths.join(", "))
        }
        _ => format!("`{text}`"),
    }
}

/// `format(number, spec)`, for `[0][width][.precision][dxXf]`.
pub fn with_spec(number: &Object, spec: &str) -> Result<String> {
    let formatted = || {
        let (layout, kind) = spec.split_at(spec.trim_end_matches(char::is_alphabetic).len());
        let (width, precision) = layout.split_once('.').unwrap_or((layout, "6"));
        let count = |digits: &str| format!("0{digits}").parse::<u8>().ok().map(usize::from);
        let (negative, digits) = match (kind, number.as_int(), number.as_float()?) {
            ("" | "d", Some(int), _) => (int < 0, int.unsigned_abs().to_string()),
            ("x", Some(int), _) => (int < 0, format!("{:x}", int.unsigned_abs())),
            ("X", Some(int), _) => (int < 0, format!("{:X}", int.unsigned_abs())),
            ("f", _, float) => {
                let digits = format!("{:.*}", count(precision)?, float.abs());
                (float.is_sign_negative(), digits.to_lowercase())
            }
            _ => return None,
        };
        let sign = if negative { "-" } else { "" };
        let padding = count(width)?.saturating_sub(sign.len() + digits.len());
        Some(match width.starts_with('0') {
            true => format!("{sign}{}{digits}", "0".repeat(padding)),
            false => format!("{}{sign}{digits}", " ".repeat(padding)),
        })
    };
    formatted().ok_or_else(|| {
        let remedy = "numbers take `d`, `x`, `X` and `f`, with a width and a precision";
        Error::unsupported(format_args!("the format `{spec}`"), remedy)
    })
}
