//! What host code may do when it is not run, as far as its syntax tells.

use std::collections::BTreeSet;

use ruff_python_ast::name::Name;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{self as ast, Expr, Pattern, Stmt};

use super::names::{Path, is_dotted_name};

/// The methods of lists and dicts that hand out no more than the items.
const READING_METHODS: [&str; 7] = ["copy", "count", "get", "index", "items", "keys", "values"];

/// The methods that change a list or a dict.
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

/// An object that is changed in place, with the key that changes if the source spells it out.
pub struct Change {
    pub path: Path,
    pub key: Option<String>,
}

#[derive(Clone)]
pub struct Escape {
    pub path: Path,
    /// Whether the object itself escapes, and not only its items.
    pub is_whole: bool,
}

/// How much of an expression's value the code around it can keep or change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    Items,
    Whole,
}

#[derive(Default)]
pub struct Effects {
    /// What it changes in place, or changes a part of.
    pub changed: Vec<Change>,
    /// The attributes that it assigns or deletes.
    pub patched: Vec<Path>,
    /// What it reads. Any function among these may be called.
    pub read: BTreeSet<Path>,
    /// What it lets out of sight, so that any code may change it from then on.
    pub escapes: Vec<Escape>,
    /// What it calls, each with what the arguments hand to the callee.
    pub calls: Vec<(Path, Vec<Escape>)>,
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
    /// The names that its imports give to `os.environ`.
    environs: Vec<Name>,
}

impl Effects {
    pub fn of(body: &[Stmt]) -> Self {
        let mut effects = Self::default();
        effects.visit_body(body);
        effects
    }

    /// Whether a path is spelled like `os.environ`, for where its names have no values.
    pub fn may_be_environ(&self, path: &[Name]) -> bool {
        matches!(path, [.., last] if last == "environ" || last == "environb")
            || matches!(path, [name] if self.environs.contains(name))
    }

    /// Whether it calls python-dotenv, which sets any variables.
    pub fn loads_dotenv(&self) -> bool {
        self.calls.iter().any(|(callee, _)| callee.last().is_some_and(|it| it == "load_dotenv"))
    }

    fn expression(&mut self, expr: &Expr, reach: Reach) {
        Uses(self).visit_expr(expr);
        self.escape(expr, reach);
    }

    /// Notes what `expr` lets escape, where the code around it has this reach.
    fn escape(&mut self, expr: &Expr, reach: Reach) {
        let of_items = if reach == Reach::Nothing { reach } else { Reach::Items };
        match expr {
            Expr::Attribute(access)
                if &*access.attr == "modules" && is_named(&access.value, "sys") =>
            {
                self.is_unbounded |= reach != Reach::Nothing;
            }
            Expr::Name(ast::ExprName { ctx, .. })
            | Expr::Attribute(ast::ExprAttribute { ctx, .. })
                if is_dotted_name(expr) =>
            {
                let path = path(expr).filter(|_| ctx.is_load() && reach != Reach::Nothing);
                self.escapes
                    .extend(path.map(|path| Escape { path, is_whole: reach == Reach::Whole }));
            }
            Expr::Subscript(item) => {
                self.escape(&item.value, of_items);
                self.escape(&item.slice, Reach::Nothing);
            }
            Expr::Starred(starred) => self.escape(&starred.value, of_items),
            Expr::Dict(dict) if reach != Reach::Nothing => {
                for ast::DictItem { key, value } in &dict.items {
                    key.iter().for_each(|key| self.escape(key, Reach::Whole));
                    // `**other` takes only the items.
                    self.escape(value, if key.is_some() { Reach::Whole } else { Reach::Items });
                }
            }
            Expr::BinOp(_) => self.escape_parts(expr, of_items),
            Expr::Compare(_) | Expr::FString(_) | Expr::UnaryOp(_) => {
                self.escape_parts(expr, Reach::Nothing);
            }
            Expr::Call(call) => self.call(call, reach),
            Expr::Attribute(access) if !access.ctx.is_load() => {
                self.escape(&access.value, Reach::Items)
            }
            Expr::Named(named) => self.escape(&named.value, Reach::Whole),
            _ => {
                self.escape_parts(expr, if reach == Reach::Nothing { reach } else { Reach::Whole })
            }
        }
    }

    fn escape_parts(&mut self, expr: &Expr, reach: Reach) {
        visitor::walk_expr(&mut Parts(self, reach), expr);
    }

    fn call(&mut self, call: &ast::ExprCall, reach: Reach) {
        let ast::ExprCall { func, arguments, .. } = call;
        let takes_names = ["globals", "locals", "vars"].iter().any(|name| is_named(func, name));
        self.is_unbounded |= takes_names && arguments.is_empty() && reach == Reach::Whole;
        match &**func {
            // Either kind hands out only the items. A change is noted on its own.
            Expr::Attribute(method)
                if READING_METHODS
                    .iter()
                    .chain(&CHANGING_METHODS)
                    .any(|it| *it == &*method.attr) =>
            {
                self.escape(&method.value, Reach::Items);
            }
            _ => self.escape(func, Reach::Whole),
        }
        let outer = std::mem::take(&mut self.escapes);
        arguments.args.iter().for_each(|argument| self.escape(argument, Reach::Whole));
        for keyword in &arguments.keywords {
            self.escape(
                &keyword.value,
                if keyword.arg.is_some() { Reach::Whole } else { Reach::Items },
            );
        }
        let passed = std::mem::replace(&mut self.escapes, outer);
        match path(func) {
            Some(callee) => self.calls.push((callee, passed)),
            None => self.escapes.extend(passed),
        }
    }

    /// Adds what a function may do to the names around it, since other code may call it.
    fn define(&mut self, def: &ast::StmtFunctionDef) {
        let inner = Self::of(&def.body);
        self.globals.extend(inner.globals);
        self.environs.extend(inner.environs);
        def.decorator_list.iter().for_each(|it| self.visit_decorator(it));
        if def.decorator_list.iter().any(crate::syntax::is_jit) {
            return;
        }
        self.visit_parameters(&def.parameters);
        let is_outer =
            |path: &Path| !def.parameters.includes(&path[0]) && !inner.bound.contains(&path[0]);
        let outer = |escapes: Vec<Escape>| escapes.into_iter().filter(|it| is_outer(&it.path));
        self.changed.extend(inner.changed.into_iter().filter(|it| is_outer(&it.path)));
        self.patched.extend(inner.patched.into_iter().filter(is_outer));
        self.read.extend(inner.read.into_iter().filter(is_outer));
        self.escapes.extend(outer(inner.escapes));
        self.calls.extend(inner.calls.into_iter().map(|it| (it.0, outer(it.1).collect())));
        self.is_unbounded |= inner.is_unbounded;
    }

    fn change(&mut self, object: &Expr, key: Option<&Expr>) {
        self.is_unbounded |= object.as_call_expr().is_some_and(|it| is_named(&it.func, "globals"));
        let key = key.and_then(Expr::as_string_literal_expr).map(|it| it.value.to_string());
        self.changed.extend(path(object).map(|path| Change { path, key }));
    }
}

/// Gives one reach to each expression directly inside another.
struct Parts<'e>(&'e mut Effects, Reach);

impl<'a> Visitor<'a> for Parts<'_> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        self.0.escape(expr, self.1);
    }

    fn visit_comprehension(&mut self, clause: &'a ast::Comprehension) {
        self.0.escape(&clause.iter, Reach::Items);
        clause.ifs.iter().for_each(|test| self.0.escape(test, Reach::Nothing));
    }
}

/// Whether the expression makes a new object, which nothing else can have yet.
pub fn is_fresh(expr: &Expr) -> bool {
    match expr {
        Expr::List(_) | Expr::Tuple(_) | Expr::Dict(_) | Expr::BinOp(_) => true,
        Expr::ListComp(_) | Expr::DictComp(_) => true,
        Expr::If(choice) => is_fresh(&choice.body) && is_fresh(&choice.orelse),
        Expr::Subscript(item) => item.slice.is_slice_expr(),
        Expr::Call(call) => ["list", "dict"].iter().any(|name| is_named(&call.func, name)),
        _ => false,
    }
}

fn is_named(expr: &Expr, name: &str) -> bool {
    expr.as_name_expr().is_some_and(|it| it.id == name)
}

/// The `a.b` of `a.b[0].c`.
pub fn path(mut expr: &Expr) -> Option<Path> {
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

impl<'a> Visitor<'a> for Effects {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(def) => return self.define(def),
            Stmt::Break(_) | Stmt::Continue(_) => self.leaves = true,
            Stmt::Global(global) => {
                self.globals.extend(global.names.iter().map(|it| it.id.clone()))
            }
            Stmt::ImportFrom(import) if import.names.iter().any(|alias| &*alias.name == "*") => {
                self.stars.push(import.clone());
            }
            Stmt::ImportFrom(import) => {
                let environs = import.names.iter().filter(|alias| &*alias.name == "environ");
                self.environs.extend(environs.filter_map(|it| Some(it.asname.clone()?.id)));
            }
            Stmt::AugAssign(update) => self.change(&update.target, None),
            _ => {}
        }
        match statement {
            Stmt::For(each) => {
                self.expression(&each.target, Reach::Nothing);
                self.expression(&each.iter, Reach::Items);
                each.body.iter().chain(&each.orelse).for_each(|inner| self.visit_stmt(inner));
            }
            Stmt::Expr(unused) => self.expression(&unused.value, Reach::Nothing),
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        self.expression(expr, Reach::Whole);
    }

    fn visit_pattern(&mut self, pattern: &'a Pattern) {
        if let Pattern::MatchAs(ast::PatternMatchAs { name, .. })
        | Pattern::MatchStar(ast::PatternMatchStar { name, .. }) = pattern
        {
            self.bound.extend(name.iter().map(|name| name.id.clone()));
        }
        visitor::walk_pattern(self, pattern);
    }
}

/// Finds what an expression reads, binds and changes in plain sight.
struct Uses<'e>(&'e mut Effects);

impl<'a> Visitor<'a> for Uses<'_> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        let effects = &mut *self.0;
        match expr {
            Expr::Subscript(item) if !item.ctx.is_load() => {
                effects.change(&item.value, Some(&item.slice))
            }
            Expr::Attribute(access) if !access.ctx.is_load() => {
                effects.change(expr, None);
                effects.patched.extend(path(expr).filter(|_| is_dotted_name(expr)));
            }
            Expr::Call(call)
                if (is_named(&call.func, "setattr") || is_named(&call.func, "delattr"))
                    && let [object, Expr::StringLiteral(name), ..] = &call.arguments.args[..]
                    && is_dotted_name(object) =>
            {
                let member = |path: Path| [path, vec![Name::new(name.value.to_str())]].concat();
                effects.patched.extend(path(object).map(member));
            }
            Expr::Name(name) if !name.ctx.is_load() => effects.bound.push(name.id.clone()),
            Expr::Name(_) | Expr::Attribute(_) => effects.read.extend(path(expr)),
            Expr::Call(ast::ExprCall { func, arguments, .. }) => match &**func {
                Expr::Attribute(method) if CHANGING_METHODS.contains(&&*method.attr) => {
                    effects.change(&method.value, arguments.args.first());
                }
                _ => effects.is_unbounded |= is_named(func, "exec") || is_named(func, "eval"),
            },
            _ => {}
        }
        visitor::walk_expr(self, expr);
    }
}
