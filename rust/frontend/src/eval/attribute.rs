//! `object.name`

use tilecall_ir::{DType, Element, Type, Value};

use super::Evaluator;
use crate::builtins::{Encoding, Method};
use crate::emit::{Window, WindowKind};
use crate::error::Result;
use crate::object::Object;
use crate::{Error, Module, format};

/// The attributes that are not methods, for suggestions.
const PROPERTIES: [&str; 11] = [
    "block_shape",
    "dtype",
    "element_ty",
    "int_bitwidth",
    "itemsize",
    "numel",
    "primitive_bitwidth",
    "scalar",
    "shape",
    "strides",
    "type",
];

impl Evaluator {
    pub fn attribute(&mut self, object: &Object, name: &str) -> Result<Object> {
        if let Some(found) = self.find_attribute(object, name)? {
            return Ok(found);
        }
        let message = format!("{} has no attribute `{name}`", self.ir.describe(object));
        let (known, otherwise): (Vec<String>, _) = match object {
            Object::Module(module) => return Err(module.no_member(name)),
            Object::Host { object, .. } => (object.attribute_names(), "check the name"),
            Object::Tuple(tuple) => {
                let fields = tuple.fields.iter().flat_map(|fields| fields.names.clone());
                (fields.collect(), "tuples and lists are values: make a longer one with `+`")
            }
            Object::None => {
                (Vec::new(), "guard the use of an optional argument with `if x is not None:`")
            }
            _ => {
                let known = Method::names(object).into_iter().chain(PROPERTIES);
                (
                    known.map(String::from).collect(),
                    "docs/language.md lists the attributes and methods",
                )
            }
        };
        Err(Error::unknown(message, name, known, otherwise))
    }

    pub fn find_attribute(&mut self, object: &Object, name: &str) -> Result<Option<Object>> {
        let found = match object {
            Object::Instance(instance) if name != "type" => return self.member(instance, name),
            Object::Instance(instance) => instance.state.field(name).cloned(),
            Object::ValueType(ty) => ty.state.field(name).cloned(),
            Object::Host { wrapped: true, .. } if name == "type" => None,
            &Object::Encoded(bits, encoding) => match name {
                "dtype" => Some(encoding.as_type(&[])),
                "type" => Some(encoding.as_type(&self.ir.shape(bits))),
                _ => self.tensor_property(bits, name)?.map(|found| encoding.wrap(&found)),
            },
            _ if Encoding::of_type(object).is_some() => Encoding::type_property(object, name),
            Object::Module(module) => {
                module.member(name).as_ref().map(Object::from_constant).transpose()?
            }
            Object::Host { object, wrapped: true } if name == "value" => {
                Some(Object::Host { object: object.clone(), wrapped: false })
            }
            Object::Host { object, .. } => {
                let found = object.attribute(name).map_err(Error::host)?;
                return found.as_ref().map(|it| self.object_of(it)).transpose();
            }
            &Object::Tensor(value) => self.tensor_property(value, name)?,
            Object::Window(window) => window_property(window, name)?,
            Object::Type(ty) => type_property(ty, name)?,
            Object::BlockPointerType(tile) => match name {
                "element_ty" => Some(Object::Type(tile.clone())),
                "scalar" => Some(object.clone()),
                _ => None,
            },
            Object::Builtin(class) if class.is(Module::Language, "dtype") => match name {
                "KIND" => Some(enumeration(name, &["BOOLEAN", "INTEGRAL", "FLOATING"])?),
                "SIGNEDNESS" => Some(enumeration(name, &["SIGNED", "UNSIGNED"])?),
                _ => dtype_names(name)?,
            },
            Object::Tuple(_) => {
                object.field(name).or((name == "values").then_some(object)).cloned()
            }
            _ => None,
        };
        if found.is_none() && name == "type" && !matches!(object, Object::Module(_)) {
            return self.value_type(object).map(Some);
        }
        // Any constant may have come wrapped in a `tl.constexpr`.
        let constant = !matches!(
            object,
            Object::Tensor(_) | Object::Window(_) | Object::Encoded(..) | Object::Module(_)
        );
        let unwrapped = || (constant && name == "value").then(|| object.clone());
        Ok(found.or_else(|| Method::find(object, name)).or_else(unwrapped))
    }

    fn tensor_property(&mut self, value: Value, name: &str) -> Result<Option<Object>> {
        let ty = self.ir.ty(value);
        Ok(Some(match name {
            "dtype" => Object::Type(Type::scalar(ty.element)),
            "type" => Object::Type(ty.clone()),
            "shape" => lengths(&ty.shape)?,
            "numel" => Object::Int(ty.size() as i128),
            "T" => self.ir.transpose(value)?.into(),
            _ => return Ok(None),
        }))
    }
}

/// Each member is its own name.
fn enumeration(class: &str, members: &[&str]) -> Result<Object> {
    let members = members.iter().map(|&name| (name, Object::Str(name.into())));
    Object::record(class, members)
}

/// The lists of names that the class `tl.dtype` has.
fn dtype_names(list: &str) -> Result<Option<Object>> {
    let names = match list {
        "SINT_TYPES" => "int8 int16 int32 int64",
        "UINT_TYPES" => "int1 uint8 uint16 uint32 uint64",
        "FP_TYPES" => "fp8e4b15 fp8e4nv fp8e4b8 fp8e5 fp8e5b16 fp16 bf16 fp32 fp64",
        "STANDARD_FP_TYPES" => "fp16 bf16 fp32 fp64",
        "OTHER_TYPES" => "void",
        _ => return Ok(None),
    };
    Object::tuple(names.split(' ').map(|name| Object::Str(name.into())).collect()).map(Some)
}

fn lengths(shape: &[u32]) -> Result<Object> {
    Object::tuple(shape.iter().map(|&length| Object::Int(length.into())).collect())
}

fn window_property(window: &Window, name: &str) -> Result<Option<Object>> {
    let values =
        |values: &[Value]| Object::tuple(values.iter().map(|&value| value.into()).collect());
    Ok(Some(match (window.kind, name) {
        (WindowKind::BlockPointer, "dtype" | "type") => {
            Object::BlockPointerType(window.tile.clone())
        }
        (WindowKind::BlockPointer, _) => return Ok(None),
        (_, "dtype") => Object::Type(Type::scalar(window.tile.element)),
        (_, "block_type") => Object::Type(window.tile.clone()),
        (_, "block_shape") => lengths(&window.tile.shape)?,
        (_, "shape") => values(&window.lengths)?,
        (_, "strides") => values(&window.strides)?,
        _ => return Ok(None),
    }))
}

fn type_property(ty: &Type, name: &str) -> Result<Option<Object>> {
    let int = |value: u32| Object::Int(value.into());
    Ok(Some(match (name, ty.element) {
        ("name" | "cache_key_part", _) => Object::string(&format::type_name(ty))?,
        ("scalar", element) => Object::Type(Type::scalar(element)),
        ("element_ty", element) if !ty.is_scalar() => Object::Type(Type::scalar(element)),
        ("shape", _) if !ty.is_scalar() => lengths(&ty.shape)?,
        ("numel", _) if !ty.is_scalar() => Object::Int(ty.size() as i128),
        ("nbytes", element) if !ty.is_scalar() => {
            int(ty.size() as u32 * (element.storage().bits() / 8))
        }
        ("address_space", Element::Pointer(_)) => Object::string("global")?,
        ("element_ty", Element::Pointer(dtype)) => Object::Type(Type::scalar(dtype)),
        ("primitive_bitwidth", Element::Number(dtype)) => int(dtype.bits()),
        ("itemsize", Element::Number(dtype)) => int(dtype.bits() / 8),
        ("int_bitwidth", Element::Number(dtype)) if !dtype.is_float() => int(dtype.bits()),
        ("int_signedness", Element::Number(dtype)) if !dtype.is_float() => {
            Object::string(if dtype.is_signed() { "SIGNED" } else { "UNSIGNED" })?
        }
        ("fp_mantissa_width" | "exponent_bias", Element::Number(dtype)) if dtype.is_float() => {
            let exponent_bits = match dtype {
                DType::F8E4M3 => 4,
                DType::F8E5M2 | DType::F16 => 5,
                DType::F64 => 11,
                _ => 8,
            };
            match name {
                "exponent_bias" => int((1 << (exponent_bits - 1)) - 1),
                _ => int(dtype.bits() - 1 - exponent_bits),
            }
        }
        _ => return Ok(None),
    }))
}
