//! Runs host code, as far as it computes on constants.
//!
//! Expressions go to the kernel's evaluator. Statements run here, because in a kernel an assignment
//! makes a run-time value.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::{Ranged, TextRange};
use tilecall_ir::limits::{HOST_STATEMENTS_IN_ALL, with_enough_stack};

use super::bindings::{Bindings, Bound};
use super::calls::{
    self, CallFrame, count_items, count_statement, deeper, is_exhausted, take_count,
};
use super::definitions::Context;
use super::dictionary::{Dictionary, items_of};
use super::effects::{Effects, is_fresh};
use super::forget::Forgetter;
use super::imports::Importer;
use super::known::{Known, WithBuiltins};
use super::names::is_dotted_name;
use super::probes::no_target;
use super::reason::{Exception, Reason};
use super::rewrite::rewrite;
use super::sources::{Sources, Time};
use super::values::{Plain, downcast, host, is_true, known, unknown, within_limits};
use crate::eval::Evaluator;
use crate::object::Object;
use crate::syntax::{Text, last_name};
use crate::{Constant, Error, ErrorKind, Options, Scope};

pub struct Reader<'a> {
    pub text: &'a Arc<Text>,
    pub bindings: &'a Bindings,
    pub context: &'a Arc<Context>,
    /// Only a file has one.
    pub importer: Option<&'a Importer>,
    /// In a function nothing is skipped, and nothing outside it is changed.
    pub call: Option<CallFrame<'a>>,
    /// The variables that a closure has a copy of, which must not be assigned again.
    pub captured: RefCell<BTreeSet<Name>>,
    /// One for all of the code, so that its limits are the whole's.
    pub evaluator: Evaluator,
    /// In the body of a `try` nothing is skipped either, since that might have raised an exception.
    is_trying: bool,
    /// The names that the file gives to jit functions, on branches that may run.
    pub kernels: BTreeSet<Name>,
}

enum Flow {
    Next,
    Break,
    Continue,
    Return(Constant),
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a Arc<Text>, bindings: &'a Bindings, context: &'a Arc<Context>) -> Self {
        let options = Options { capability: calls::capability(context), ..Options::default() };
        let mut evaluator = Evaluator::new("", &options, bindings.scope());
        evaluator.is_host = true;
        let (importer, call, captured, is_trying, kernels) = Default::default();
        Self { text, bindings, context, importer, call, captured, evaluator, is_trying, kernels }
    }

    pub fn in_function(&self) -> bool {
        self.call.is_some()
    }

    /// What a function's body returns.
    pub fn result(&mut self, body: &[Stmt]) -> Bound {
        let flow = self.run(body);
        // Each call has an evaluator of its own, so a few statements could hide much work.
        count_items(self.evaluator.steps() / 4);
        Ok(if let Flow::Return(value) = flow? { value } else { Constant::None })
    }

    pub fn read_file(&mut self, body: &[Stmt]) -> Result<(), Error> {
        let mut count = 0;
        for statement in body.chunks(1) {
            if let Err(reason) = deeper(|| self.run(statement)) {
                self.skip(statement, &reason);
            }
            count += take_count();
            if count > HOST_STATEMENTS_IN_ALL {
                let message =
                    format!("the host code takes more than {HOST_STATEMENTS_IN_ALL} statements");
                let error = Error::limit(message, "put it under `if __name__ == '__main__':`");
                return Err(error.at(|| self.text.frame("<module>", statement[0].range())));
            }
        }
        for name in Effects::of(body).globals {
            self.bindings.bind(&name, Err("a function declares it `global`".into()));
        }
        Ok(())
    }

    fn run(&mut self, body: &[Stmt]) -> Result<Flow, Reason> {
        for statement in body {
            count_statement()?;
            match with_enough_stack(|| self.execute(statement))? {
                Flow::Next => {}
                leaving => return Ok(leaving),
            }
        }
        Ok(Flow::Next)
    }

    /// For statements that Python may or may not run. What they might change loses its value.
    fn skip(&mut self, body: &[Stmt], reason: &Reason) {
        for statement in body {
            match statement {
                Stmt::If(choice) => {
                    // A test that has a value, after all that was lost before it, has it in Python too.
                    for (test, body) in branches(choice) {
                        let holds = test.map_or(Ok(true), |test| is_true(&self.value(test)?));
                        if let (Err(_), Some(test)) = (&holds, test) {
                            self.forget_expression(test, reason);
                        }
                        if holds != Ok(false) {
                            with_enough_stack(|| self.skip(body, reason));
                        }
                        if holds == Ok(true) {
                            break;
                        }
                    }
                }
                _ => {
                    self.note_kernels(statement);
                    self.forget(std::slice::from_ref(statement), reason);
                }
            }
        }
    }

    pub fn forget(&self, body: &[Stmt], reason: &Reason) {
        body.iter().for_each(|statement| self.allow_for_imports(statement));
        Forgetter::new(self, reason).skip(body);
    }

    /// For a statement whose imports are not read.
    pub fn allow_for_imports(&self, statement: &Stmt) {
        if let Some(importer) = self.importer {
            importer
                .allow_for_imports(Path::new(&*self.text.file), &self.text.text[statement.range()]);
        }
    }

    fn forget_expression(&self, expr: &Expr, reason: &Reason) {
        self.forget(&[as_statement(expr)], reason);
    }

    /// For an expression whose value is not needed, but which Python evaluates.
    pub fn pass_over(&self, expr: &Expr) -> Result<(), Reason> {
        let acts = |it: &Expr| it.is_call_expr() || it.is_named_expr();
        if with_enough_stack(|| ast::helpers::any_over_expr(expr, acts)) {
            let reason = self.host_code(expr.range());
            if !self.in_function() {
                self.forget_expression(expr, &reason);
            } else if !Effects::of(&[as_statement(expr)]).changed.is_empty() {
                return Err(reason);
            }
        }
        Ok(())
    }

    pub fn host_code(&self, range: TextRange) -> Reason {
        format!("line {} is host code", self.text.line_number(range)).into()
    }

    fn execute(&mut self, statement: &Stmt) -> Result<Flow, Reason> {
        match statement {
            Stmt::Pass(_) => {}
            Stmt::Assert(assertion) => {
                let holds = self.value(&assertion.test).and_then(|test| is_true(&test));
                // An assertion with no value is taken to hold, but its test's effects are missing.
                if let Err(reason) = &holds {
                    let statement = std::slice::from_ref(statement);
                    if !self.in_function() {
                        self.forget(statement, reason);
                    } else if !Effects::of(statement).changed.is_empty() {
                        return Err(reason.clone());
                    }
                }
                if holds == Ok(false) || self.is_trying && !holds? {
                    let line = self.text.line_number(assertion.range);
                    return Err(format!("the assertion on line {line} fails").into());
                }
            }
            Stmt::Break(_) => return Ok(Flow::Break),
            Stmt::Continue(_) => return Ok(Flow::Continue),
            Stmt::Return(ast::StmtReturn { value, .. }) => {
                let value = value.as_ref().map_or(Ok(Constant::None), |value| self.value(value));
                return value.map(Flow::Return);
            }
            Stmt::If(choice) => return self.choose(choice),
            Stmt::For(each) if each.orelse.is_empty() => return self.repeat(each),
            Stmt::Try(attempt) if !attempt.is_star => return self.attempt(statement, attempt),
            Stmt::Import(_) | Stmt::ImportFrom(_) => self.import(statement, self.is_trying)?,
            Stmt::FunctionDef(def) => self.define(statement, def)?,
            Stmt::ClassDef(class) if !self.in_function() => {
                let value = self.enumeration(class)?;
                // Skipped code may call any of its methods.
                self.forget(std::slice::from_ref(statement), &self.host_code(class.range));
                self.bind(&class.name.id, Ok(value))?;
            }
            Stmt::Assign(ast::StmtAssign { targets, value, .. }) => {
                self.assign_all(targets, value)?
            }
            Stmt::AnnAssign(ast::StmtAnnAssign { target, value, annotation, .. }) => {
                if let Some(value) = value {
                    self.assign_all(std::slice::from_ref(target), value)?;
                }
                // Python does not evaluate that of a function's variable.
                if !self.in_function() {
                    self.pass_over(annotation)?;
                }
            }
            Stmt::AugAssign(ast::StmtAugAssign { target, op, value, .. }) => {
                let operand = self.value(value)?;
                self.update(target, *op, &operand)?;
            }
            Stmt::Expr(statement) => self.expression(&statement.value)?,
            _ => return Err(self.host_code(statement.range())),
        }
        Ok(Flow::Next)
    }

    fn choose(&mut self, choice: &ast::StmtIf) -> Result<Flow, Reason> {
        for (test, body) in branches(choice) {
            if test.map_or(Ok(true), |test| is_true(&self.value(test)?))? {
                return self.run_or_skip(body);
            }
        }
        Ok(Flow::Next)
    }

    /// In a file, a statement that needs Python costs only the names that it might change. One that
    /// may jump stops the block. Its earlier statements have then run, so nothing else can be known.
    fn run_or_skip(&mut self, body: &[Stmt]) -> Result<Flow, Reason> {
        for statement in body.chunks(1) {
            match self.run(statement) {
                Ok(Flow::Next) => {}
                Err(reason) if !self.in_function() && !self.is_trying => {
                    if is_exhausted() || Effects::of(statement).leaves {
                        self.forget(body, &reason);
                        return Err(reason);
                    }
                    self.skip(statement, &reason);
                }
                leaving => return leaving,
            }
        }
        Ok(Flow::Next)
    }

    fn repeat(&mut self, each: &ast::StmtFor) -> Result<Flow, Reason> {
        let (iterable, sources) = Sources::of(|| self.object(&each.iter));
        let (iterable, start) = (iterable?, Time::now());
        // Python would go on over the changed list, or make the later items from the changed names.
        let may_change = iterable.kind().is_some() && !is_fresh(&each.iter);
        for item in self.items_of(&iterable)? {
            self.assign(&each.target, &item)?;
            match self.run_or_skip(&each.body)? {
                Flow::Break => break,
                Flow::Next | Flow::Continue if may_change && sources.have_changed_since(start) => {
                    let line = self.text.line_number(each.range);
                    return Err(format!("the loop on line {line} changes what it goes over").into());
                }
                Flow::Next | Flow::Continue => {}
                returned => return Ok(returned),
            }
        }
        Ok(Flow::Next)
    }

    /// A handler runs only for an exception that Python is certain to raise. If the body needs
    /// Python, then in a file only its imports count.
    fn attempt(&mut self, statement: &Stmt, attempt: &ast::StmtTry) -> Result<Flow, Reason> {
        let outer = std::mem::replace(&mut self.is_trying, true);
        let ran = self.run(&attempt.body);
        self.is_trying = outer;
        let flow = match ran {
            Ok(Flow::Next) => self.run_or_skip(&attempt.orelse),
            Ok(leaving) => Ok(leaving),
            Err(reason) => match reason.exception.and_then(|it| handler(attempt, it)) {
                Some(handler) => {
                    let exception = Reason::from("an exception needs Python");
                    handler
                        .name
                        .iter()
                        .try_for_each(|it| self.bind(&it.id, Err(exception.clone())))?;
                    self.run_or_skip(&handler.body)
                }
                None if self.in_function() || outer || Effects::of(&attempt.body).leaves => {
                    Err(reason)
                }
                None => {
                    self.note_kernels(statement);
                    self.forget(std::slice::from_ref(statement), &reason);
                    let is_import = |it: &&Stmt| it.is_import_stmt() || it.is_import_from_stmt();
                    // Each name that fails keeps its own reason.
                    attempt
                        .body
                        .iter()
                        .filter(is_import)
                        .for_each(|it| drop(self.import(it, true)));
                    return Ok(Flow::Next);
                }
            },
        };
        // No outer handler can take over from here, since a `finally` may have to run first.
        let flow = flow.map_err(|reason| Reason { exception: None, ..reason })?;
        Ok(match self.run_or_skip(&attempt.finalbody)? {
            Flow::Next => flow,
            leaving => leaving,
        })
    }

    /// A docstring, a message, a list or a dict that grows, or in a function a call of another.
    fn expression(&mut self, expr: &Expr) -> Result<(), Reason> {
        if let Expr::Call(call) = expr {
            if self.grow(call)? {
                return Ok(());
            }
            if let Some(callee) = self.dotted_value(&call.func)
                && (downcast(&callee) == Some(&Known::Log)
                    || self.in_function() && downcast::<Plain>(&callee).is_some())
            {
                return self.object(expr).map(drop);
            }
        }
        if expr.is_literal_expr() { Ok(()) } else { Err(self.host_code(expr.range())) }
    }

    pub fn value(&mut self, expr: &Expr) -> Bound {
        // A decorator that is applied by hand, as in `tuned = autotune(configs, key)(kernel)`.
        if let Expr::Call(call) = expr
            && let ([inner], []) = (&call.arguments.args[..], &call.arguments.keywords[..])
            && let Some(kind) = self.decorator_kind(&call.func)
            && (call.func.is_call_expr() || kind == Known::Jit)
        {
            let inner = self.value(inner)?;
            let result = self.decorate(&call.func, inner)?;
            self.forget_if_left_out(&result, |this, reason| this.forget_expression(expr, reason));
            return Ok(result);
        }
        let object = self.object(expr)?;
        // A constant shares nothing, so it takes far more memory than the object does.
        self.evaluator.charge(2 * object.weight())?;
        constant(&object)
    }

    /// As [`Self::value`], for what may never be needed. In a file, if it or an entry of its dict
    /// needs Python, an [`unknown`] takes its place.
    pub fn value_or_unknown(&mut self, expr: &Expr) -> Bound {
        if self.in_function() || self.is_trying {
            return self.value(expr);
        }
        let value = match expr {
            Expr::Dict(dict) => with_enough_stack(|| self.dict_with_unknowns(dict)),
            _ => self.value(expr),
        };
        Ok(value.unwrap_or_else(|reason| {
            self.forget_expression(expr, &reason);
            unknown(reason)
        }))
    }

    fn dict_with_unknowns(&mut self, dict: &ast::ExprDict) -> Bound {
        let mut items = Vec::new();
        for ast::DictItem { key, value } in &dict.items {
            let key = key.as_ref().map(|key| self.value(key)).transpose()?;
            match (key, self.value_or_unknown(value)?) {
                (Some(Constant::Str(key)), value) => items.push((key, value)),
                (None, other) => items.extend(items_of(&known(&other)?)?),
                _ => return Err(self.host_code(dict.range)),
            }
        }
        within_limits(host(Dictionary::from_items(items)))
    }

    /// The value of `a.b.c`, if that is the expression's form and it has one.
    pub fn dotted_value(&mut self, expr: &Expr) -> Option<Constant> {
        is_dotted_name(expr).then(|| self.object(expr).ok()?.to_constant())?
    }

    /// What iterating over it gives.
    pub fn items(&mut self, expr: &Expr) -> Result<Vec<Constant>, Reason> {
        let iterable = self.object(expr)?;
        self.items_of(&iterable)
    }

    fn items_of(&mut self, iterable: &Object) -> Result<Vec<Constant>, Reason> {
        self.evaluator.iterate(iterable)?.iter().map(constant).collect()
    }

    fn object(&mut self, expr: &Expr) -> Result<Object, Reason> {
        let extra = Bindings::new(Some(Arc::new(WithBuiltins(self.bindings.scope()))));
        let expr = with_enough_stack(|| rewrite(self, expr, &extra))?;
        self.evaluator.forget_globals();
        let (evaluated, lacks_target) = calls::watching_target(self.context, || {
            self.evaluator.evaluate(self.text, &extra.scope(), &expr)
        });
        if lacks_target {
            return Err(no_target("tl.target_info"));
        }
        evaluated.map_err(|error| {
            let (kind, mut reason) = (error.kind(), Reason::from(error));
            // Python may never get to the item of a generator that raised it.
            if with_enough_stack(|| ast::helpers::any_over_expr(&expr, Expr::is_generator_expr)) {
                reason.exception = None;
            }
            // The host's errors have been through here already.
            if kind == ErrorKind::Host || self.importer.is_none() && !self.in_function() {
                return reason;
            }
            reason.after(format_args!("line {}", self.text.line_number(expr.range())))
        })
    }

    /// Whether the file binds the name, if only to a reason.
    pub fn binds(&self, name: &str) -> bool {
        !matches!(self.bindings.lookup(name), Ok(None))
    }
}

fn as_statement(expr: &Expr) -> Stmt {
    let node_index = Default::default();
    let range = expr.range();
    let value = expr.clone().into();
    ast::StmtExpr { node_index, range, value }.into()
}

/// Each test, or `None` for `else`, with its body.
fn branches(choice: &ast::StmtIf) -> impl Iterator<Item = (Option<&Expr>, &[Stmt])> {
    let others = choice.elif_else_clauses.iter().map(|it| (it.test.as_ref(), &it.body[..]));
    [(Some(&*choice.test), &choice.body[..])].into_iter().chain(others)
}

/// The first that names one of the exception's classes, unless an earlier one may too.
fn handler(attempt: &ast::StmtTry, raised: Exception) -> Option<&ast::ExceptHandlerExceptHandler> {
    let catches = |class: &Expr| match last_name(class)? {
        "Exception" | "BaseException" => Some(true),
        name => name.ends_with("Error").then(|| raised.contains(&name)),
    };
    for ast::ExceptHandler::ExceptHandler(handler) in &attempt.handlers {
        let is_caught = match handler.type_.as_deref() {
            Some(Expr::Tuple(classes)) => {
                classes.iter().map(catches).collect::<Option<Vec<_>>>()?.contains(&true)
            }
            class => class.map_or(Some(true), catches)?,
        };
        if is_caught {
            return Some(handler);
        }
    }
    None
}

pub fn constant(object: &Object) -> Bound {
    within_limits(object.to_constant().ok_or("it is not a constant")?)
}
