//! What the annotations and defaults of a function's parameters mean.

use ruff_python_ast::Expr;
use ruff_text_size::Ranged;
use tilecall_ir::DType;

use super::Evaluator;
use crate::error::Result;
use crate::object::Object;
use crate::syntax::{self, Formal};
use crate::{Constant, Error, Function, Module, Parameter};

impl Evaluator {
    pub fn parameters(mut self, function: &Function) -> Result<Vec<Parameter>> {
        let code = function.code()?;
        let describe = |(at, formal): (usize, &Formal)| {
            let (constexpr, annotation) = self.parameter_annotation(function, formal)?;
            let dtype = number_type(&annotation);
            let plain_float = matches!(annotation, Object::Builtin(it) if it.name == "float");
            // A default that has no value matters only to a call that relies on it.
            let default = self.default(function, at).ok().flatten().and_then(|it| it.to_constant());
            Ok(Parameter { name: formal.name.to_string(), constexpr, dtype, plain_float, default })
        };
        code.parameters.iter().enumerate().map(describe).collect()
    }

    /// Whether a parameter is a `tl.constexpr`, and what it is annotated with.
    fn parameter_annotation(
        &mut self,
        function: &Function,
        formal: &Formal,
    ) -> Result<(bool, Object)> {
        let Some(written) = &formal.annotation else { return Ok((false, Object::None)) };
        let annotation = match function.scope.annotation(&formal.name).map_err(Error::host)? {
            Some(constant) => Object::for_kernel(&constant)?,
            // As in Python, an annotation that means nothing here is no error.
            None => self
                .evaluate(&function.code()?.text, &function.scope, written)
                .unwrap_or(Object::None),
        };
        let constexpr =
            is_constexpr(&annotation) || syntax::last_name(written) == Some("constexpr");
        let named = |name: &str| {
            let name = name.rsplit('.').next()?;
            let member =
                Module::Language.member(name).or_else(|| Module::PythonBuiltins.member(name));
            Object::for_kernel(&member.or_else(|| DType::from_name(name).map(Constant::from))?).ok()
        };
        let annotation =
            if let Object::Str(name) = &annotation { named(name) } else { Some(annotation) };
        Ok((constexpr, annotation.unwrap_or(Object::None)))
    }

    /// What a kernel's parameter holds, once its annotation has had its say about the argument.
    pub(super) fn annotated(
        &mut self,
        function: &Function,
        formal: &Formal,
        argument: Object,
    ) -> Result<Object> {
        let Some(written) = formal.annotation.as_ref().filter(|_| !argument.values().is_empty())
        else {
            return Ok(argument);
        };
        let (is_constexpr, annotation) = self.parameter_annotation(function, formal)?;
        let argument = match (&annotation, argument) {
            (_, Object::Tensor(_)) if is_constexpr => {
                let message =
                    format!("`{}` is a `tl.constexpr`, but got a run-time value", formal.name);
                return Err(Error::invalid(message, "pass a constant, or remove the annotation"));
            }
            (Object::Type(ty), Object::Tensor(address)) if ty.element.pointee().is_some() => {
                self.ir.convert(address, ty.element)?.into()
            }
            (_, argument) => argument,
        };
        let text = &function.code()?.text.text[written.range()];
        let mut words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        if words.any(|word| word == "const")
            || text.contains("*k")
            || matches!(annotation, Object::Builtin(class) if class.name == "const")
        {
            argument.values().into_iter().for_each(|it| self.ir.forbid_stores(&formal.name, it));
        }
        Ok(argument)
    }

    pub(super) fn means_constexpr(&mut self, annotation: &Expr) -> bool {
        syntax::last_name(annotation) == Some("constexpr")
            || self.eval(annotation).is_ok_and(|annotation| is_constexpr(&annotation))
    }

    pub(super) fn default(
        &mut self,
        function: &Function,
        position: usize,
    ) -> Result<Option<Object>> {
        let code = function.code()?;
        let Formal { name, default: Some(written), .. } = &code.parameters[position] else {
            return Ok(None);
        };
        match function.default(name).map_err(Error::host)? {
            Some(constant) => Object::for_kernel(&constant).map(Some),
            None => {
                self.deeper(|this| this.evaluate(&code.text, &function.scope, written)).map(Some)
            }
        }
    }
}

fn number_type(annotation: &Object) -> Option<DType> {
    match annotation {
        Object::Type(ty) if ty.is_scalar() => ty.element.number(),
        Object::Builtin(class) if class.module == Module::PythonBuiltins => match class.name {
            "int" => Some(DType::I32),
            "float" => Some(DType::F32),
            "bool" => Some(DType::Bool),
            _ => None,
        },
        _ => None,
    }
}

fn is_constexpr(annotation: &Object) -> bool {
    match annotation {
        Object::Builtin(class) => class.is(Module::Language, "constexpr"),
        Object::Str(source) => source.rsplit('.').next() == Some("constexpr"),
        _ => false,
    }
}
