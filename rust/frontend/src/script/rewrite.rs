//! Makes an expression of host code into one that the kernel's evaluator takes.

use std::cell::Cell;

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::transformer::{self, Transformer};
use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::{Ranged, TextRange};

use super::bindings::Bindings;
use super::reader::Reader;
use super::values::{Known, host};
use crate::Constant;

/// Replaces dicts, lambdas and `Config` by names that no source can hold, and binds them in `extra`.
pub fn rewrite(reader: &Reader, expr: &Expr, extra: &Bindings) -> Expr {
    let (mut expr, count, lambdas) = (expr.clone(), Cell::new(0), Cell::new(!reader.in_function));
    Rewriter { reader, extra, count, lambdas }.visit_expr(&mut expr);
    expr
}

struct Rewriter<'a, 'r> {
    reader: &'a Reader<'r>,
    extra: &'a Bindings,
    count: Cell<usize>,
    /// Whether a lambda here sees only the file's names.
    lambdas: Cell<bool>,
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
        if let Some(known) = self.reader.known(expr) {
            *expr = self.name(host(known), range);
        } else if expr.is_lambda_expr() && self.lambdas.get() {
            *expr = self.name(self.reader.function_at(range, true), range);
        } else {
            let outer = self.lambdas.get();
            self.lambdas.set(outer && !matches!(expr, Expr::ListComp(_) | Expr::Generator(_)));
            transformer::walk_expr(self, expr);
            self.lambdas.set(outer);
        }
        if let Expr::Dict(dict) = expr
            && dict.items.iter().all(|item| item.key.is_some())
        {
            let items = std::mem::take(&mut dict.items).into_iter();
            let args = items.flat_map(|item| item.key.into_iter().chain([item.value])).collect();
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
