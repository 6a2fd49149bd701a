//! One call of a builtin: its arguments by name, each checked as it is taken.

use std::ops::{Deref, DerefMut};

use tilecall_ir::{DType, Element, Shape, Value};

use super::Encoding;
use crate::error::Result;
use crate::eval::{Arguments, Evaluator};
use crate::object::Object;
use crate::syntax::Passing;
use crate::{Constant, Error, Module, fold, typing};

/// The dtypes that Triton names, but that exist only on other vendors' hardware or not at all.
pub const ABSENT_DTYPES: [&str; 3] = ["float8e4b8", "float8e5b16", "void"];

pub struct BuiltinCall<'a> {
    evaluator: &'a mut Evaluator,
    /// The function, as a kernel would write it.
    pub name: String,
    arguments: Vec<(&'static str, Object)>,
}

impl Deref for BuiltinCall<'_> {
    type Target = Evaluator;

    fn deref(&self) -> &Evaluator {
        self.evaluator
    }
}

impl DerefMut for BuiltinCall<'_> {
    fn deref_mut(&mut self) -> &mut Evaluator {
        self.evaluator
    }
}

impl<'a> BuiltinCall<'a> {
    pub fn new(
        evaluator: &'a mut Evaluator,
        name: String,
        signature: &'static str,
        given: Arguments,
    ) -> Result<Self> {
        let list = signature.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
        let list = list.map_or("", |(list, _)| list);
        let mut parameters = Vec::new();
        let mut optional = Vec::new();
        let mut passing = Passing::Either;
        for parameter in list.split(',').map(str::trim).filter(|parameter| !parameter.is_empty()) {
            let bare = parameter.split([':', '=']).next().unwrap_or(parameter);
            match bare.strip_prefix('*') {
                Some("") => {}
                Some(rest) => parameters.push((rest, Passing::Rest)),
                None => parameters.push((bare, passing)),
            }
            optional.resize(parameters.len(), parameter.contains('='));
            if parameter.starts_with('*') {
                passing = Passing::Keyword;
            }
        }
        let mut arguments = Vec::new();
        for ((value, &(parameter, _)), optional) in
            given.bind(&name, &parameters)?.into_iter().zip(&parameters).zip(optional)
        {
            let value = value.or(optional.then_some(Object::None));
            arguments.push((
                parameter,
                value.ok_or_else(|| Arguments::missing(&name, parameter, &parameters))?,
            ));
        }
        Ok(Self { evaluator, name, arguments })
    }

    /// `None` if it was not given, or if this function lacks a parameter that its relatives have.
    pub fn get(&self, parameter: &str) -> Object {
        let found = self.arguments.iter().find(|(name, _)| *name == parameter);
        found.map_or(Object::None, |(_, value)| value.clone())
    }

    pub fn has(&self, parameter: &str) -> bool {
        !self.get(parameter).is_none()
    }

    /// Takes an argument with `take`, if it was given.
    pub fn optional<T>(
        &mut self,
        parameter: &str,
        take: impl FnOnce(&mut Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.has(parameter).then(|| take(self, parameter)).transpose()
    }

    /// How diagnostics name a parameter.
    pub fn role(&self, parameter: &str) -> String {
        format!("`{parameter}` of `{}`", self.name)
    }

    pub fn wrong(&self, parameter: &str, wanted: &str, remedy: &str) -> Error {
        self.wrong_item(parameter, &self.get(parameter), wanted, remedy)
    }

    pub fn wrong_item(&self, parameter: &str, got: &Object, wanted: &str, remedy: &str) -> Error {
        let message =
            format!("{} must be {wanted}, not {}", self.role(parameter), self.ir.describe(got));
        Error::invalid(message, remedy)
    }

    pub fn not_constant(&self, parameter: &str, got: &Object, wanted: &str) -> Error {
        let remedy = match got {
            Object::Tensor(_) => {
                "annotate the parameter or variable with `tl.constexpr`: plain assignment \
                 gives a run-time value"
            }
            _ => "check the order of the arguments",
        };
        self.wrong_item(parameter, got, wanted, remedy)
    }

    /// A run-time value, which a number becomes in its own type.
    pub fn tensor(&mut self, parameter: &str) -> Result<Value> {
        let object = self.get(parameter);
        self.ir.tensor(&object)
    }

    /// As [`Self::tensor`], but not pointers.
    pub fn numbers(&mut self, parameter: &str) -> Result<(Value, DType)> {
        let value = self.tensor(parameter)?;
        Ok((value, self.ir.dtype(value)?))
    }

    pub fn tensors(&mut self, parameter: &str) -> Result<Vec<Value>> {
        self.get(parameter).one_or_many().iter().map(|item| self.ir.tensor(item)).collect()
    }

    /// Integers or bools.
    pub fn integers(&mut self, parameter: &str) -> Result<(Value, DType)> {
        let value = self.tensor(parameter)?;
        Ok((value, self.ir.int_dtype(value, &self.role(parameter))?))
    }

    pub fn mask(&mut self, parameter: &str) -> Result<Value> {
        let value = self.tensor(parameter)?;
        self.ir.boolean(value, &self.role(parameter))
    }

    pub fn int(&mut self, parameter: &str) -> Result<i128> {
        let object = self.get(parameter);
        object.as_int().ok_or_else(|| self.not_constant(parameter, &object, "a constant integer"))
    }

    /// One integer, a tuple of them, or `*args` holding either.
    pub fn ints(&mut self, parameter: &str) -> Result<Vec<i128>> {
        let object = self.get(parameter);
        let items = match object.one_or_many() {
            [only] => only.one_or_many(),
            items => items,
        };
        let int = |item: &Object| {
            item.as_int().ok_or_else(|| self.not_constant(parameter, item, "constant integers"))
        };
        items.iter().map(int).collect()
    }

    pub fn shape(&mut self, parameter: &str) -> Result<Shape> {
        typing::shape(self.ints(parameter)?)
    }

    /// An axis of `tile`.
    pub fn axis(&mut self, parameter: &str, tile: Value) -> Result<usize> {
        typing::axis(self.int(parameter)?, self.ir.ty(tile).rank())
    }

    /// False unless given.
    pub fn flag(&mut self, parameter: &str) -> Result<bool> {
        let object = self.get(parameter);
        fold::truth(&object)?.ok_or_else(|| self.not_constant(parameter, &object, "a constant"))
    }

    pub fn string(&mut self, parameter: &str) -> Result<String> {
        match self.get(parameter) {
            Object::Str(text) => Ok(text.to_string()),
            // A member of an enumeration of strings.
            Object::Host { object, .. }
                if let Some(Constant::Str(text)) =
                    object.attribute("_value_").map_err(Error::host)?
                    && object.equals(&text.as_str().into()).map_err(Error::host)? =>
            {
                Ok(text)
            }
            other => Err(self.not_constant(parameter, &other, "a string")),
        }
    }

    /// One of some strings. `None` if the argument is absent or empty.
    pub fn choice<T: Copy>(&mut self, parameter: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.optional(parameter, Self::string)?.filter(|text| !text.is_empty())
        else {
            return Ok(None);
        };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        chosen.map(|&(_, value)| Some(value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
            let message = format!("{} cannot be '{text}'", self.role(parameter));
            Error::invalid(message, format!("choose from {}", names.join(", ")))
        })
    }

    /// A dtype or a pointer type. A block type stands for its elements.
    pub fn element(&mut self, parameter: &str) -> Result<Element> {
        self.element_in(parameter, &self.get(parameter))
    }

    pub fn element_in(&self, parameter: &str, object: &Object) -> Result<Element> {
        match object {
            Object::Type(ty) => Ok(ty.element),
            Object::Host { object, .. } if let Some(dtype) = object.dtype() => Ok(dtype.into()),
            _ if Encoding::of_type(object).is_some() => {
                let what = format_args!("{} in `{}`", self.ir.describe(object), self.name);
                Err(Error::unsupported(what, "use another type, and convert with `.to(dtype)`"))
            }
            Object::Builtin(absent)
                if absent.module == Module::Language && ABSENT_DTYPES.contains(&absent.name) =>
            {
                let remedy = "the 8-bit floats are `tl.float8e4nv` and `tl.float8e5`";
                Err(Error::unsupported(format_args!("the dtype `{absent}`"), remedy))
            }
            _ => Err(self.wrong_item(
                parameter,
                object,
                "a dtype",
                "write one such as `tl.float32` or `x.dtype`",
            )),
        }
    }

    pub fn dtype(&mut self, parameter: &str) -> Result<DType> {
        let dtype = self.element(parameter)?.number();
        dtype.ok_or_else(|| self.wrong(parameter, "a number type", "take its `.element_ty`"))
    }
}
