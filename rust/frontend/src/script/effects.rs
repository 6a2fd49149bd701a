//! What host code may do when it is not run, other than by assigning.

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt};

#[derive(Default)]
pub struct Effects {
    /// The names whose methods it calls.
    pub receivers: Vec<Name>,
    /// Whether it holds a `break` or a `continue`.
    pub leaves: bool,
    /// The names that its functions declare `global`.
    pub globals: Vec<Name>,
}

impl Effects {
    pub fn of(body: &[Stmt]) -> Self {
        let mut effects = Self::default();
        effects.visit_body(body);
        effects
    }
}

impl<'a> Visitor<'a> for Effects {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(def) => self.globals.extend(Self::of(&def.body).globals),
            Stmt::Break(_) | Stmt::Continue(_) => self.leaves = true,
            Stmt::Global(global) => {
                self.globals.extend(global.names.iter().map(|it| it.id.clone()))
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        let method = expr.as_call_expr().and_then(|call| call.func.as_attribute_expr());
        self.receivers.extend(method.and_then(|it| Some(it.value.as_name_expr()?.id.clone())));
        visitor::walk_expr(self, expr);
    }
}
