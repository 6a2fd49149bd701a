//! `def` and `lambda`.

use std::collections::BTreeSet;

use ruff_python_ast::name::Name;
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::{Ranged, TextRange};

use super::bindings::Bound;
use super::decorators::Decorated;
use super::known::Known;
use super::names::Names;
use super::reader::Reader;
use super::reason::Reason;
use super::values::{Plain, downcast, host, unknown, within_limits};
use crate::syntax::Code;
use crate::{Constant, Function, Source};

impl Reader<'_> {
    pub(super) fn define(
        &mut self,
        statement: &Stmt,
        def: &ast::StmtFunctionDef,
    ) -> Result<(), Reason> {
        self.allow_for_imports(statement);
        let plain = self.plain_function(def)?;
        let annotations = def.parameters.iter().filter_map(|it| it.annotation());
        annotations.chain(def.returns.as_deref()).try_for_each(|it| self.pass_over(it))?;
        let mut decorators = def.decorator_list.iter().rev();
        let value = decorators.try_fold(plain, |it, by| self.decorate(&by.expression, it))?;
        self.forget_if_left_out(&value, |this, reason| {
            this.forget(std::slice::from_ref(statement), reason);
        });
        if Decorated::of(&value).is_some() {
            self.kernels.insert(def.name.id.clone());
        }
        self.bind(&def.name.id, Ok(value))
    }

    /// A decorator that was left out is code that was skipped.
    pub(super) fn forget_if_left_out(&self, value: &Constant, forget: impl FnOnce(&Self, &Reason)) {
        if let Some(reason) = downcast::<Decorated>(value).and_then(|it| it.left_out.last()) {
            forget(self, reason);
        }
    }

    /// Remembers the jit functions that a skipped statement would define, so that each gets a verdict.
    pub(super) fn note_kernels(&mut self, statement: &Stmt) {
        struct Definitions<'s>(Vec<&'s ast::StmtFunctionDef>);

        impl<'s> StatementVisitor<'s> for Definitions<'s> {
            fn visit_stmt(&mut self, statement: &'s Stmt) {
                match statement {
                    Stmt::FunctionDef(def) => self.0.push(def),
                    Stmt::ClassDef(_) => {}
                    _ => statement_visitor::walk_stmt(self, statement),
                }
            }
        }

        let mut found = Definitions(Vec::new());
        found.visit_stmt(statement);
        for def in found.0 {
            let mut decorators = def.decorator_list.iter();
            if decorators.any(|it| self.decorator_kind(&it.expression) == Some(Known::Jit)) {
                self.kernels.insert(def.name.id.clone());
            }
        }
    }

    /// Without its decorators.
    pub(super) fn plain_function(&self, def: &ast::StmtFunctionDef) -> Bound {
        let start = self.text.text[..def.start().to_usize()].rfind('\n').map_or(0, |at| at + 1);
        self.function(
            TextRange::new((start as u32).into(), def.end()),
            Some(&def.parameters),
            false,
        )
    }

    pub(super) fn lambda(&self, lambda: &ast::ExprLambda) -> Bound {
        self.function(lambda.range, lambda.parameters.as_deref(), true)
    }

    fn function(
        &self,
        range: TextRange,
        parameters: Option<&ast::Parameters>,
        is_lambda: bool,
    ) -> Bound {
        let (file, first_line) = (self.text.file.clone(), self.text.line_number(range));
        let source = Source { text: self.text.text[range].into(), file, first_line };
        let mut defaults = Vec::new();
        for parameter in parameters.into_iter().flat_map(ast::Parameters::iter_non_variadic_params)
        {
            if let Some(default) = parameter.default() {
                let mut reader = Reader::new(self.text, self.bindings, self.context);
                (reader.importer, reader.call) = (self.importer, self.call);
                let value = reader.value(default).map_err(|it| Reason { exception: None, ..it });
                if value.is_err() {
                    self.pass_over(default)?;
                }
                self.captured.borrow_mut().extend(reader.captured.take());
                defaults.push((parameter.name().to_string(), value));
            }
        }
        // A call's own variables would not outlive it, so a closure has copies and the file's scope.
        let scope = self.call.map_or(self.bindings.scope(), |call| call.function.scope().clone());
        let function = Function { defaults: defaults.into(), ..Function::new(source, scope) };
        let mut captured = Vec::new();
        if self.in_function() {
            for name in free_names(&*function.host_code()?) {
                let value = self.bindings.get(&name).map(|bound| bound.unwrap_or_else(unknown));
                captured.extend(value.map(|value| (name.to_string(), value)));
                self.bindings.set_alone(&name, false);
                self.captured.borrow_mut().insert(name);
            }
        }
        within_limits(host(Plain {
            function,
            is_lambda,
            is_cached: false,
            captured,
            context: self.context.clone(),
        }))
    }
}

/// Whether a call only makes a generator, even if no `yield` would be reached.
pub fn is_generator(code: &Code) -> bool {
    struct Yields(bool);

    impl<'a> Visitor<'a> for Yields {
        fn visit_stmt(&mut self, statement: &'a Stmt) {
            if !statement.is_function_def_stmt() {
                visitor::walk_stmt(self, statement);
            }
        }

        fn visit_expr(&mut self, expr: &'a Expr) {
            self.0 |= matches!(expr, Expr::Yield(_) | Expr::YieldFrom(_));
            visitor::walk_expr(self, expr);
        }
    }

    let mut found = Yields(false);
    if code.text.text.contains("yield") {
        tilecall_ir::limits::with_enough_stack(|| found.visit_body(&code.body));
    }
    found.0
}

/// The variables that a function assigns whole, other than its parameters.
pub fn own_names(code: &Code) -> Vec<Name> {
    if code.locals.is_empty() {
        return Vec::new();
    }
    let bound = Names::in_any_run(&code.body).bound;
    code.locals.intersection(&bound).filter(|name| !code.has_parameter(name)).cloned().collect()
}

/// The names that a function, or one inside it, may read from around it.
fn free_names(code: &Code) -> BTreeSet<Name> {
    let read = Names::in_any_run(&code.body).read.into_iter().map(|path| path[0].clone());
    read.filter(|name| !code.has_parameter(name)).collect()
}
