//! What host code may do when it is not run, as far as its syntax tells.

use std::collections::BTreeSet;

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{self as ast, Expr, Pattern, Stmt};

/// Those of lists and dicts.
const CHANGING_METHODS: [&str; 11] = [
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
];

/// A name and the attributes that follow it: the `a.b` of `a.b[0].c`.
pub type Path = Vec<Name>;

#[derive(Default)]
pub struct Effects {
    /// What it changes in place, or changes a part of.
    pub changed: Vec<Path>,
    /// What it reads. Any function among these may be called.
    pub read: BTreeSet<Path>,
    /// What it calls, each with what the arguments read.
    pub calls: Vec<(Path, Vec<Path>)>,
    /// The names that it binds to objects which others may have, each with what those are read from.
    pub borrowed: Vec<(Name, Vec<Path>)>,
    /// The names that it assigns whole, or that its patterns bind.
    pub bound: Vec<Name>,
    /// The names that it, or a function in it, declares `global`.
    pub globals: Vec<Name>,
    /// Each `from module import *`.
    pub stars: Vec<ast::StmtImportFrom>,
    /// Whether it may bind any name, through `exec` or `globals()`.
    pub is_unbounded: bool,
    /// Whether it holds a `break` or a `continue`.
    pub leaves: bool,
}

impl Effects {
    pub fn of(body: &[Stmt]) -> Self {
        let mut effects = Self::default();
        effects.visit_body(body);
        effects
    }

    fn borrow(&mut self, target: &Expr, value: &Expr) {
        let read = read_by([value]);
        let names = crate::syntax::Assigned::in_expr(target).into_iter();
        self.borrowed.extend(names.map(|name| (name, read.clone())));
    }

    fn change(&mut self, object: &Expr) {
        self.is_unbounded |= object.as_call_expr().is_some_and(|it| is_named(&it.func, "globals"));
        self.changed.extend(path(object));
    }
}

/// Whether the expression makes a new object, which nothing else can have yet.
pub fn is_fresh(expr: &Expr) -> bool {
    match expr {
        Expr::List(_) | Expr::Tuple(_) | Expr::Dict(_) | Expr::ListComp(_) | Expr::BinOp(_) => true,
        Expr::Subscript(item) => item.slice.is_slice_expr(),
        Expr::Call(call) => ["list", "dict"].iter().any(|name| is_named(&call.func, name)),
        _ => false,
    }
}

fn is_named(expr: &Expr, name: &str) -> bool {
    expr.as_name_expr().is_some_and(|it| it.id == name)
}

fn path(mut expr: &Expr) -> Option<Path> {
    let mut backwards = Vec::new();
    loop {
        match expr {
            Expr::Name(name) => {
                return Some(
                    [name.id.clone()].into_iter().chain(backwards.into_iter().rev()).collect(),
                );
            }
            Expr::Attribute(access) => {
                backwards.push(access.attr.id.clone());
                expr = &access.value;
            }
            Expr::Subscript(ast::ExprSubscript { value: inner, .. })
            | Expr::Call(ast::ExprCall { func: inner, .. }) => {
                backwards.clear();
                expr = inner;
            }
            _ => return None,
        }
    }
}

fn read_by<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Path> {
    struct Reads(Vec<Path>);

    impl<'a> Visitor<'a> for Reads {
        fn visit_expr(&mut self, expr: &'a Expr) {
            self.0.extend(path(expr).filter(|_| expr.is_name_expr() || expr.is_attribute_expr()));
            visitor::walk_expr(self, expr);
        }
    }

    let mut reads = Reads(Vec::new());
    exprs.into_iter().for_each(|expr| reads.visit_expr(expr));
    reads.0
}

impl<'a> Visitor<'a> for Effects {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(def) => {
                self.globals.extend(Self::of(&def.body).globals);
                return def.decorator_list.iter().for_each(|it| self.visit_decorator(it));
            }
            Stmt::Break(_) | Stmt::Continue(_) => self.leaves = true,
            Stmt::Global(global) => {
                self.globals.extend(global.names.iter().map(|it| it.id.clone()))
            }
            Stmt::ImportFrom(import) if import.names.iter().any(|alias| &*alias.name == "*") => {
                self.stars.push(import.clone());
            }
            Stmt::Assign(assignment) if !is_fresh(&assignment.value) => {
                assignment.targets.iter().for_each(|it| self.borrow(it, &assignment.value));
            }
            Stmt::AugAssign(update) => self.change(&update.target),
            Stmt::For(each) => self.borrow(&each.target, &each.iter),
            _ => {}
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_comprehension(&mut self, clause: &'a ast::Comprehension) {
        self.borrow(&clause.target, &clause.iter);
        visitor::walk_comprehension(self, clause);
    }

    fn visit_pattern(&mut self, pattern: &'a Pattern) {
        if let Pattern::MatchAs(ast::PatternMatchAs { name, .. })
        | Pattern::MatchStar(ast::PatternMatchStar { name, .. }) = pattern
        {
            self.bound.extend(name.iter().map(|name| name.id.clone()));
        }
        visitor::walk_pattern(self, pattern);
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Subscript(item) if !item.ctx.is_load() => self.change(&item.value),
            Expr::Attribute(access) if !access.ctx.is_load() => self.change(expr),
            Expr::Name(name) if !name.ctx.is_load() => self.bound.push(name.id.clone()),
            Expr::Name(_) | Expr::Attribute(_) => self.read.extend(path(expr)),
            Expr::Call(ast::ExprCall { func, arguments, .. }) => {
                match (&**func, arguments.args.first()) {
                    (Expr::Attribute(method), _) if CHANGING_METHODS.contains(&&*method.attr) => {
                        self.change(&method.value);
                    }
                    (_, Some(object)) if is_named(func, "setattr") => self.change(object),
                    _ => self.is_unbounded |= is_named(func, "exec"),
                }
                let keywords = arguments.keywords.iter().map(|keyword| &keyword.value);
                let passed = read_by(arguments.args.iter().chain(keywords));
                self.calls.extend(path(func).map(|callee| (callee, passed)));
            }
            _ => {}
        }
        visitor::walk_expr(self, expr);
    }
}
