//! What host code may do when it is not run, other than by assigning.

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt};

#[derive(Default)]
pub struct Effects {
    /// The names whose methods it calls, or whose items it assigns.
    pub receivers: Vec<Name>,
    /// The names that it calls, each with those that it passes.
    pub calls: Vec<(Name, Vec<Name>)>,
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
        let name = |expr: &Expr| Some(expr.as_name_expr()?.id.clone());
        match expr {
            Expr::Subscript(item) if !item.ctx.is_load() => {
                self.receivers.extend(name(&item.value))
            }
            Expr::Call(call) => {
                self.receivers.extend(call.func.as_attribute_expr().and_then(|it| name(&it.value)));
                let keywords = call.arguments.keywords.iter().map(|keyword| &keyword.value);
                let passed = call.arguments.args.iter().chain(keywords).filter_map(name);
                self.calls.extend(name(&call.func).map(|callee| (callee, passed.collect())));
            }
            _ => {}
        }
        visitor::walk_expr(self, expr);
    }
}
