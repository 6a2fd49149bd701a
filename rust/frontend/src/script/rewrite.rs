//! Makes an expression of host code into one that the kernel's evaluator takes.

use std::cell::Cell;

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::transformer::{self, Transformer};
use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::{Ranged, TextRange};

use super::bindings::Bindings;
use super::known::Known;
use super::reader::Reader;
use super::values::host;
use crate::Constant;

/// Replaces dicts, lambdas and `Config` by names that no source can hold, and binds them in `extra`.
/// An expression that assigns is refused.
pub fn rewrite(reader: &Reader, expr: &Expr, extra: &Bindings) -> Option<Expr> {
    let (mut expr, lambdas) = (expr.clone(), Cell::new(!reader.in_function()));
    let rewriter =
        Rewriter { reader, extra, count: Cell::new(0), lambdas, assigns: Cell::new(false) };
    rewriter.visit_expr(&mut expr);
    (!rewriter.assigns.get()).then_some(expr)
}

struct Rewriter<'a, 'r> {
    reader: &'a Reader<'r>,
    extra: &'a Bindings,
    count: Cell<usize>,
    /// Whether a lambda here sees only the file's names.
    lambdas: Cell<bool>,
    assigns: Cell<bool>,
}

impl Rewriter<'_, '_> {
    fn name(&self, value: Constant, range: TextRange) -> Expr {
        let id = Name::new(format!("<{}>", self.count.replace(self.count.get() + 1)));
        self.extra.bind(&id, Ok(value));
        let (node_index, ctx) = (Default::default(), ast::ExprContext::Load);
        Expr::Name(ast::ExprName { node_index, range, id, ctx })
    }
}

impl Transformer for Rewriter<'_, '_> {
    fn visit_expr(&self, expr: &mut Expr) {
        let range = expr.range();
        self.assigns.set(self.assigns.get() || expr.is_named_expr());
        if let Some(known) = self.reader.known(expr) {
            *expr = self.name(host(known), range);
        } else if let Some(lambda) = expr.as_lambda_expr().filter(|_| self.lambdas.get()) {
            let function = self.reader.function_at(range, lambda.parameters.as_deref(), true);
            *expr = self.name(function, range);
        } else {
            let outer = self.lambdas.get();
            self.lambdas.set(outer && !matches!(expr, Expr::ListComp(_) | Expr::Generator(_)));
            transformer::walk_expr(self, expr);
            self.lambdas.set(outer);
        }
        if let Expr::Dict(dict) = expr {
            let items = std::mem::take(&mut dict.items).into_iter();
            let key =
                |key: Option<Expr>| key.unwrap_or_else(|| self.name(host(Known::Dict), range));
            let args = items.flat_map(|item| [key(item.key), item.value]).collect();
            let (node_index, keywords) = Default::default();
            *expr = Expr::Call(ast::ExprCall {
                node_index: Default::default(),
                range_start: range.start(),
                func: Box::new(self.name(host(Known::DictLiteral), range)),
                arguments: ast::Arguments { range, node_index, args, keywords },
            });
        }
    }
}
