//! `f"..."`, of constants.

use std::rc::Rc;

use ruff_python_ast as ast;

use super::Evaluator;
use crate::error::Result;
use crate::object::Object;
use crate::{Error, format};

impl Evaluator {
    pub(super) fn f_string(&mut self, string: &ast::ExprFString) -> Result<Object> {
        let mut text = String::new();
        for part in &string.value {
            match part {
                ast::FStringPart::Literal(literal) => text.push_str(literal),
                ast::FStringPart::FString(part) => {
                    text.push_str(&self.interpolate(&part.elements)?)
                }
            }
        }
        Object::string(&text)
    }

    fn interpolate(&mut self, elements: &ast::InterpolatedStringElements) -> Result<Rc<str>> {
        let mut text = String::new();
        for element in elements {
            let field = match element {
                ast::InterpolatedStringElement::Literal(literal) => {
                    text.push_str(&literal.value);
                    continue;
                }
                ast::InterpolatedStringElement::Interpolation(field) => field,
            };
            let value = self.eval(&field.expression)?;
            if !value.values().is_empty() {
                let message = format!("cannot put {} in an f-string", self.ir.describe(&value));
                return Err(Error::invalid(
                    message,
                    "print run-time values with `tl.device_print`",
                ));
            }
            text.push_str(field.debug_text.as_ref().map_or("", |debug| debug.as_str()));
            let quoted = match field.conversion {
                ast::ConversionFlag::None => field.debug_text.is_some(),
                conversion => conversion != ast::ConversionFlag::Str,
            };
            text.push_str(&match &field.format_spec {
                Some(spec) => format::with_spec(&value, &self.interpolate(&spec.elements)?)?,
                None if quoted => format::repr(&self.ir.kernel, &value),
                None => format::str(&self.ir.kernel, &value),
            });
            Object::string(&text)?;
        }
        Ok(text.into())
    }
}
