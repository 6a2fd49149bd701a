//! In a kernel every sequence is a tuple. Host code has Python's lists, iterators and views too.
//!
//! An iterator or a view holds the items that it would give at once. That is right only for code that
//! takes them at once, so an expression may give one only to such code.

use ruff_python_ast::Expr;
use ruff_text_size::Ranged;

use super::Evaluator;
use crate::error::Result;
use crate::object::Object;
use crate::{Constant, Error, Sequence};

/// The builtins that only iterate over their arguments.
const ITERATING: [&str; 10] =
    ["all", "any", "enumerate", "join", "list", "max", "min", "prod", "tuple", "zip"];
/// Those that take a view too.
const SIZING: [&str; 2] = ["len", "reversed"];

impl Evaluator {
    /// In a kernel, a tuple.
    pub fn sequence(&self, kind: Sequence, items: Vec<Object>) -> Result<Object> {
        Object::sequence(self.is_host.then_some(kind), items)
    }

    pub(super) fn object_of(&self, constant: &Constant) -> Result<Object> {
        if self.is_host { Object::from_constant(constant) } else { Object::for_kernel(constant) }
    }

    /// A positional argument. A function of the host's sees to what it does with an iterator.
    pub(super) fn eval_argument(&mut self, callee: &Object, argument: &Expr) -> Result<Object> {
        let object = self.eval_iterable(argument)?;
        let name = match callee {
            Object::Host { .. } if self.is_host => return Ok(object),
            Object::Builtin(builtin) => builtin.name,
            Object::Method(method) => method.name(),
            _ => "",
        };
        let is_view = object.kind() == Some(Sequence::View);
        if ITERATING.contains(&name) || is_view && SIZING.contains(&name) {
            return Ok(object);
        }
        self.not_lazy(argument, object)
    }

    pub(super) fn not_lazy(&mut self, expr: &Expr, object: Object) -> Result<Object> {
        if !matches!(object.kind(), Some(Sequence::Iterator | Sequence::View)) {
            return Ok(object);
        }
        let refusal = Error::invalid("an iterator or a view cannot be used here", "make it a list");
        self.at(expr.range(), |_| Err(refusal))
    }
}
