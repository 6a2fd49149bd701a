//! The types that the IR lacks: `float8e4b15`, pointers to it, and pointers to pointers.
//!
//! Their values are only moved and converted, so they are kept as bytes, or as pointers to bytes or
//! to addresses. Each function here takes the wrapping off, calls the plain one, and puts it back.

use tilecall_ir::{BinaryOp, DType, Element, Type, Value};

use super::{BuiltinCall, call_named, library, plain_call};
use crate::emit::Emitter;
use crate::error::Result;
use crate::eval::{Arguments, Evaluator};
use crate::object::Object;
use crate::{Builtin, Error, Module, format};

/// The functions of `tl` that only move the elements of their first argument.
const MOVES: [&str; 12] = [
    "broadcast_to",
    "expand_dims",
    "flip",
    "gather",
    "max_contiguous",
    "multiple_of",
    "permute",
    "ravel",
    "reshape",
    "split",
    "trans",
    "view",
];

#[derive(Clone, Copy, PartialEq)]
pub struct Encoding {
    /// `None` is `float8e4b15`.
    number: Option<DType>,
    /// How many pointers lead to the number.
    depth: u8,
}

impl Encoding {
    pub const FP8E4B15: Self = Self { number: None, depth: 0 };
    const FP8E4B15_NAME: Builtin = Builtin { module: Module::Language, name: "float8e4b15" };

    pub fn of_type(object: &Object) -> Option<Self> {
        match *object {
            Object::EncodedType(encoding, _) => Some(encoding),
            Object::Builtin(Self::FP8E4B15_NAME) => Some(Self::FP8E4B15),
            _ => None,
        }
    }

    pub fn of_element(element: Element) -> Self {
        let number = element.pointee().or(element.number());
        Self { number, depth: element.pointee().is_some().into() }
    }

    pub fn is_pointer(self) -> bool {
        self.depth > 0
    }

    pub fn pointer(self) -> Result<Self> {
        let depth = self.depth.checked_add(1).map(|depth| Self { depth, ..self });
        depth.ok_or_else(|| Error::limit("pointers are nested too deep", "use fewer levels"))
    }

    fn pointee(self) -> Option<Self> {
        Some(Self { depth: self.depth.checked_sub(1)?, ..self })
    }

    fn is_plain(self) -> bool {
        self.number.is_some() && self.depth < 2
    }

    /// What the IR holds.
    fn element(self) -> Element {
        match (self.number.unwrap_or(DType::U8), self.depth) {
            (number, 0) => Element::Number(number),
            (number, 1) => Element::Pointer(number),
            _ => Element::Pointer(DType::I64),
        }
    }

    pub fn name(self, shape: &[u32]) -> String {
        let number = self.number.map_or("fp8e4b15", format::dtype_name);
        let depth = self.depth.into();
        let name = format!("{}{number}{}", "pointer<".repeat(depth), ">".repeat(depth));
        if shape.is_empty() { name } else { format!("{name}{shape:?}") }
    }

    pub fn as_type(self, shape: &[u32]) -> Object {
        match self {
            _ if self.is_plain() => Object::Type(Type::tile(self.element(), shape)),
            Self::FP8E4B15 if shape.is_empty() => Object::Builtin(Self::FP8E4B15_NAME),
            _ => Object::EncodedType(self, shape.into()),
        }
    }

    /// The run-time values of `bits`, as values of this type.
    pub fn wrap(self, bits: &Object) -> Object {
        let mut wrap = |item: &Object| match *item {
            Object::Tensor(value) if !self.is_plain() => Ok(Object::Encoded(value, self)),
            _ => Ok(item.clone()),
        };
        bits.map_items(&mut wrap).expect("the tuple is no larger than it was")
    }

    /// A pointer or an address, as a pointer of this type.
    pub fn reinterpret(self, ir: &mut Emitter, address: Value) -> Result<Object> {
        Ok(self.wrap(&ir.convert(address, self.element())?.into()))
    }

    pub fn type_property(ty: &Object, name: &str) -> Option<Object> {
        let encoding = Self::of_type(ty)?;
        let is_tile = matches!(ty, Object::EncodedType(_, shape) if !shape.is_empty());
        Some(match name {
            "scalar" => encoding.as_type(&[]),
            "element_ty" if is_tile => encoding.as_type(&[]),
            "element_ty" => encoding.pointee()?.as_type(&[]),
            "name" => Object::Str(encoding.name(&[]).into()),
            _ if encoding.is_pointer() => return None,
            "primitive_bitwidth" => Object::Int(8),
            "itemsize" => Object::Int(1),
            "fp_mantissa_width" => Object::Int(3),
            "exponent_bias" => Object::Int(15),
            _ => return None,
        })
    }
}

pub fn is_encoded(object: &Object) -> bool {
    matches!(object, Object::Encoded(..)) || Encoding::of_type(object).is_some()
}

/// A member of `tl`, of whose arguments some are encoded.
pub fn call(evaluator: &mut Evaluator, builtin: Builtin, mut given: Arguments) -> Result<Object> {
    let encoding = match builtin.name {
        "load" => {
            let pointee = unwrap(&mut given, 0, "pointer").and_then(Encoding::pointee);
            convert_argument(evaluator, &mut given, (2, "other"), pointee)?;
            let loaded = plain_call(evaluator, builtin, given)?;
            return match (pointee, &loaded) {
                (Some(pointee), &Object::Tensor(bits)) => {
                    pointee.reinterpret(&mut evaluator.ir, bits)
                }
                _ => Ok(loaded),
            };
        }
        "store" => {
            let pointee = unwrap(&mut given, 0, "pointer").and_then(Encoding::pointee);
            convert_argument(evaluator, &mut given, (1, "value"), pointee)?;
            None
        }
        "dot" => {
            for (position, name) in [(0, "input"), (1, "other")] {
                convert_argument(evaluator, &mut given, (position, name), None)?;
                // `float8e4b15` has become `float16`, which also holds any other 8-bit float.
                if let Some(Object::Tensor(x)) = argument(&mut given, position, name)
                    && evaluator.ir.dtype(*x)?.is_fp8()
                {
                    *x = evaluator.ir.cast(*x, DType::F16);
                }
            }
            None
        }
        "where" => same_type(builtin, unwrap(&mut given, 1, "x"), unwrap(&mut given, 2, "y"))?,
        "join" | "cat" => {
            let names = if builtin.name == "join" { ["a", "b"] } else { ["input", "other"] };
            let [a, b] = [0, 1].map(|at| unwrap(&mut given, at, names[at]));
            same_type(builtin, a, b)?
        }
        "zeros" => unwrap(&mut given, 1, "dtype"),
        "full" => {
            let encoding = unwrap(&mut given, 2, "dtype");
            convert_argument(evaluator, &mut given, (1, "value"), encoding)?;
            encoding
        }
        "abs" if let [Object::Encoded(bits, Encoding::FP8E4B15)] = given.positional[..] => {
            let magnitude = evaluator.ir.binary_with(BinaryOp::And, bits, 0x7f);
            return Ok(Object::Encoded(magnitude, Encoding::FP8E4B15));
        }
        name if MOVES.contains(&name) => unwrap(&mut given, 0, "input"),
        _ => None,
    };
    let result = plain_call(evaluator, builtin, given)?;
    Ok(encoding.map_or(result.clone(), |encoding| encoding.wrap(&result)))
}

fn same_type(
    builtin: Builtin,
    a: Option<Encoding>,
    b: Option<Encoding>,
) -> Result<Option<Encoding>> {
    if a != b {
        let message = format!("`{builtin}` cannot mix these two types");
        return Err(Error::invalid(message, "give both one type, with `.to(dtype)`"));
    }
    Ok(a)
}

fn argument<'a>(given: &'a mut Arguments, position: usize, name: &str) -> Option<&'a mut Object> {
    let by_name = given.keywords.iter_mut().find(|(own, _)| own == name).map(|(_, value)| value);
    given.positional.get_mut(position).or(by_name)
}

/// Replaces an encoded value or type by what the IR holds for it.
fn unwrap(given: &mut Arguments, position: usize, name: &str) -> Option<Encoding> {
    let object = argument(given, position, name)?;
    let (plain, encoding) = match (&*object, Encoding::of_type(object)) {
        (&Object::Encoded(bits, encoding), _) => (bits.into(), encoding),
        (_, encoding) => (Object::Type(Type::scalar(encoding?.element())), encoding?),
    };
    *object = plain;
    Some(encoding)
}

/// Replaces an argument by its bits as a `to`, or else by the number that it stands for.
fn convert_argument(
    evaluator: &mut Evaluator,
    given: &mut Arguments,
    (position, name): (usize, &str),
    to: Option<Encoding>,
) -> Result<()> {
    if let Some(object) = argument(given, position, name).filter(|object| !object.is_none()) {
        let plain = decoded(evaluator, object)?;
        *object = if to == Some(Encoding::FP8E4B15) { encoded(evaluator, plain)? } else { plain };
    }
    Ok(())
}

fn decoded(evaluator: &mut Evaluator, object: &Object) -> Result<Object> {
    match *object {
        Object::Encoded(bits, Encoding::FP8E4B15) => {
            evaluator.call(&library("_from_e4b15")?, Arguments::positional(vec![bits.into()]))
        }
        Object::Encoded(pointer, _) => Ok(pointer.into()),
        _ => Ok(object.clone()),
    }
}

fn encoded(evaluator: &mut Evaluator, number: Object) -> Result<Object> {
    let number = evaluator.ir.tensor(&number)?.into();
    evaluator.call(&library("_to_e4b15")?, Arguments::positional(vec![number]))
}

/// `input.to(dtype)`, where either is encoded.
pub fn cast(call: &mut BuiltinCall) -> Result<Object> {
    let (input, is_bitcast) = (call.get("input"), call.flag("bitcast")?);
    let to = match Encoding::of_type(&call.get("dtype")) {
        Some(encoding) => encoding,
        None => Encoding::of_element(call.element("dtype")?),
    };
    let mut plain = match input {
        Object::Encoded(_, own) if own == to => return Ok(input),
        Object::Encoded(bits, _) if is_bitcast => bits.into(),
        _ => decoded(call, &input)?,
    };
    if to == Encoding::FP8E4B15 && !is_bitcast {
        if call.choice("fp_downcast_rounding", &[("rtne", false), ("rtz", true)])? == Some(true) {
            let what = "rounding toward zero to `float8e4b15`";
            return Err(Error::unsupported(what, "remove `fp_downcast_rounding`"));
        }
        plain = encoded(call, plain)?;
    }
    let ty = Object::Type(Type::scalar(to.element()));
    let arguments = vec![plain, ty, Object::None, Object::Bool(is_bitcast)];
    Ok(to.wrap(&call_named(call, "cast", Arguments::positional(arguments))?))
}
