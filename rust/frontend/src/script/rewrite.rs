//! Makes an expression of host code into one that the kernel's evaluator takes.

use std::cell::{Cell, RefCell};

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::transformer::{self, Transformer};
use ruff_python_ast::{self as ast, CmpOp, Expr};
use ruff_text_size::{Ranged, TextRange};

use super::bindings::Bindings;
use super::known::Known;
use super::reader::Reader;
use super::reason::Reason;
use super::values::host;
use crate::Constant;

/// Replaces lambdas by names that no source can hold, and binds them in `extra`. Dicts and `**`
/// become calls of such names. An expression that assigns is refused.
pub fn rewrite(reader: &Reader, expr: &Expr, extra: &Bindings) -> Result<Expr, Reason> {
    let (count, in_comprehension, refusal) = Default::default();
    let once = Cell::new(expr.range());
    let rewriter = Rewriter { reader, extra, count, in_comprehension, once, refusal };
    let mut expr = expr.clone();
    rewriter.visit_expr(&mut expr);
    rewriter.refusal.take().map_or(Ok(expr), Err)
}

struct Rewriter<'a, 'r> {
    reader: &'a Reader<'r>,
    extra: &'a Bindings,
    count: Cell<usize>,
    /// There a lambda may read variables that only the kernel's evaluator has.
    in_comprehension: Cell<bool>,
    /// The part of the source that no comprehension repeats.
    once: Cell<TextRange>,
    refusal: RefCell<Option<Reason>>,
}

impl Rewriter<'_, '_> {
    fn name(&self, value: Constant, range: TextRange) -> Expr {
        let id = Name::new(format!("<{}>", self.count.replace(self.count.get() + 1)));
        self.extra.bind_once(&id, value);
        let (node_index, ctx) = (Default::default(), ast::ExprContext::Load);
        Expr::Name(ast::ExprName { node_index, range, id, ctx })
    }

    fn call(&self, function: Known, args: Vec<Expr>, range: TextRange) -> Expr {
        let (node_index, keywords) = Default::default();
        Expr::Call(ast::ExprCall {
            node_index: Default::default(),
            range_start: range.start(),
            func: Box::new(self.name(host(function), range)),
            arguments: ast::Arguments { range, node_index, args: args.into(), keywords },
        })
    }

    /// Its parts have been rewritten already.
    fn replacement(&self, expr: &Expr) -> Option<Expr> {
        let range = expr.range();
        Some(match expr {
            Expr::Dict(dict) => {
                let spread = || self.name(host(Known::Dict), range);
                let entry =
                    |it: &ast::DictItem| [it.key.clone().unwrap_or_else(spread), it.value.clone()];
                self.call(Known::DictLiteral, dict.items.iter().flat_map(entry).collect(), range)
            }
            Expr::DictComp(ast::ExprDictComp { key: Some(key), value, generators, .. }) => {
                let pairs = ast::ExprListComp {
                    node_index: Default::default(),
                    range,
                    elt: Box::new(tuple(vec![(**key).clone(), (**value).clone()], range)),
                    generators: generators.clone(),
                };
                self.call(Known::Dict, vec![pairs.into()], range)
            }
            Expr::Call(ast::ExprCall { func, arguments, .. })
                if arguments.keywords.iter().any(|keyword| keyword.arg.is_none()) =>
            {
                let dict = |ast::Keyword { arg, value, .. }: &ast::Keyword| match arg {
                    Some(name) => {
                        let entry = vec![self.name(name.as_str().into(), range), value.clone()];
                        self.call(Known::DictLiteral, entry, range)
                    }
                    None => value.clone(),
                };
                let mut args = vec![(**func).clone(), tuple(arguments.args.to_vec(), range)];
                args.extend(arguments.keywords.iter().map(dict));
                self.call(Known::Apply, args, range)
            }
            // A set's order is unknown, which does not matter here.
            Expr::Compare(test)
                if let ([CmpOp::In | CmpOp::NotIn], [Expr::Set(set)]) =
                    (&test.ops[..], &test.comparators[..]) =>
            {
                let comparators = [tuple(set.elts.to_vec(), range)].into();
                ast::ExprCompare { comparators, ..test.clone() }.into()
            }
            _ => return None,
        })
    }
}

fn tuple(elts: Vec<Expr>, range: TextRange) -> Expr {
    let (node_index, ctx) = (Default::default(), ast::ExprContext::Load);
    ast::ExprTuple { node_index, range, elts, ctx, parenthesized: true }.into()
}

impl Transformer for Rewriter<'_, '_> {
    fn visit_expr(&self, expr: &mut Expr) {
        let range = expr.range();
        match expr {
            Expr::Named(_) => drop(self.refusal.replace(Some(self.reader.host_code(range)))),
            Expr::Lambda(lambda) if !self.in_comprehension.get() => {
                match self.reader.lambda(lambda) {
                    Ok(function) => *expr = self.name(function, range),
                    Err(reason) => drop(self.refusal.replace(Some(reason))),
                }
            }
            Expr::Name(name)
                if self.once.get().contains_range(range)
                    && let Some(items) = self.reader.bindings.take_lazy(&name.id) =>
            {
                *expr = self.name(items, range);
            }
            _ => {
                let once = self.once.get();
                let first = match &*expr {
                    Expr::ListComp(ast::ExprListComp { generators, .. })
                    | Expr::Generator(ast::ExprGenerator { generators, .. })
                    | Expr::DictComp(ast::ExprDictComp { generators, .. }) => generators.first(),
                    _ => None,
                };
                let opens = first.is_some();
                if let Some(first) = first.filter(|_| once.contains_range(range)) {
                    self.once.set(first.iter.range());
                }
                let outer = self.in_comprehension.replace(self.in_comprehension.get() || opens);
                transformer::walk_expr(self, expr);
                self.in_comprehension.set(outer);
                self.once.set(once);
                if let Some(replacement) = self.replacement(expr) {
                    *expr = replacement;
                }
            }
        }
    }
}
