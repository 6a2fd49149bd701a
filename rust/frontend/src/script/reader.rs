//! Runs host code, as far as it computes on constants.
//!
//! Expressions go to the kernel's evaluator. Statements run here, because in a kernel an assignment
//! makes a run-time value.

use std::cell::Cell;
use std::sync::Arc;

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::{Ranged, TextRange};

use super::bindings::{Bindings, Bound};
use super::effects::Effects;
use super::imports::Importer;
use super::rewrite::rewrite;
use super::values::{Dictionary, Known, Plain, downcast, host, is_true, within_limits};
use crate::eval::{Arguments, Evaluator};
use crate::object::Object;
use crate::syntax::{Assigned, Text};
use crate::{Constant, Error, ErrorKind, Function, Module, Options, Scope, Source};

/// For one statement of a file or one heuristic, with all that it calls.
const MAX_STATEMENTS: usize = 100_000;
const MAX_CALL_DEPTH: usize = 32;
/// Enough to copy and rewrite any expression that the parser lets through.
const STACK_RESERVE: usize = 1 << 20;

thread_local! {
    static CALL_DEPTH: Cell<usize> = const { Cell::new(0) };
    static STATEMENTS: Cell<usize> = const { Cell::new(0) };
}

pub struct Reader<'a> {
    pub text: &'a Arc<Text>,
    bindings: &'a Bindings,
    importer: Option<&'a Importer<'a>>,
    /// In a function nothing is skipped, and no function is made: it would outlive its variables.
    pub in_function: bool,
    /// One for all of the code, so that its limits are the whole's.
    evaluator: Evaluator,
}

enum Flow {
    Next,
    Break,
    Continue,
    Return(Constant),
}

fn reason(error: Error) -> String {
    error.message().to_owned()
}

/// Calls a function as Python would.
pub fn call(function: &Function, args: &[Constant], keywords: &[(String, Constant)]) -> Bound {
    let (code, locals) =
        (function.code().map_err(reason)?, Bindings::new(Some(function.scope().clone())));
    let keyword = |(name, value): &(String, _)| Ok((name.clone(), Object::from_constant(value)?));
    let arguments = Arguments {
        positional: args
            .iter()
            .map(Object::from_constant)
            .collect::<Result<_, _>>()
            .map_err(reason)?,
        keywords: keywords.iter().map(keyword).collect::<Result<_, _>>().map_err(reason)?,
    };
    let signature: Vec<_> = code.parameters.iter().map(|it| (it.name.as_str(), it.kind)).collect();
    let given = arguments.bind(&code.name, &signature).map_err(reason)?;

    let mut reader = Reader { in_function: true, ..Reader::of_file(&code.text, &locals, None) };
    deeper(|| {
        // Defaults must not see the parameters.
        let values = code.parameters.iter().zip(given).map(|(formal, given)| {
            match (given.as_ref().and_then(Object::to_constant), &formal.default) {
                (Some(value), _) => Ok(value),
                (None, Some(default)) => reader.value(default),
                (None, None) => {
                    Err(reason(Arguments::missing(&code.name, &formal.name, &signature)))
                }
            }
        });
        let values = values.collect::<Result<Vec<_>, _>>()?;
        code.parameters.iter().zip(values).for_each(|(it, value)| locals.bind(&it.name, Ok(value)));
        Ok(if let Flow::Return(value) = reader.run(&code.body)? { value } else { Constant::None })
    })
}

fn deeper<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    struct Restore(usize);

    impl Drop for Restore {
        fn drop(&mut self) {
            CALL_DEPTH.set(self.0);
        }
    }

    let outer = Restore(CALL_DEPTH.replace(CALL_DEPTH.get() + 1));
    match outer.0 {
        0 => STATEMENTS.set(0),
        MAX_CALL_DEPTH.. => {
            return Err(format!("calls are nested more than {MAX_CALL_DEPTH} deep"));
        }
        _ => {}
    }
    work()
}

impl<'a> Reader<'a> {
    pub fn of_file(
        text: &'a Arc<Text>,
        bindings: &'a Bindings,
        importer: Option<&'a Importer<'a>>,
    ) -> Self {
        let evaluator = Evaluator::new("", &Options::default(), bindings.scope());
        Self { text, bindings, importer, in_function: false, evaluator }
    }

    pub fn read_file(&mut self, body: &[Stmt]) {
        for statement in body {
            let statement = std::slice::from_ref(statement);
            if let Err(reason) = deeper(|| self.run(statement)) {
                self.forget(statement, &reason);
            }
        }
        for name in Effects::of(body).globals {
            self.bindings.bind(&name, Err("a function declares it `global`".into()));
        }
    }

    fn run(&mut self, body: &[Stmt]) -> Result<Flow, String> {
        for statement in body {
            if STATEMENTS.replace(STATEMENTS.get() + 1) >= MAX_STATEMENTS {
                return Err(format!("it takes more than {MAX_STATEMENTS} statements"));
            }
            match stacker::maybe_grow(STACK_RESERVE, 4 * STACK_RESERVE, || self.execute(statement))?
            {
                Flow::Next => {}
                leaving => return Ok(leaving),
            }
        }
        Ok(Flow::Next)
    }

    /// Takes the value from every name that code which did not run might have changed.
    fn forget(&mut self, body: &[Stmt], reason: &str) {
        let is_mutable = |name: &Name| match self.bindings.get(name) {
            Some(Ok(Constant::Tuple(_))) => true,
            Some(Ok(value)) => downcast::<Dictionary>(&value).is_some(),
            _ => false,
        };
        let Effects { receivers: mut mutated, calls, .. } = Effects::of(body);
        for (callee, passed) in calls {
            let callee = self.bindings.get(&callee).and_then(Result::ok);
            let plain = callee.as_ref().and_then(downcast::<Plain>);
            let Some(code) = plain.and_then(|it| it.function.code().ok()) else { continue };
            let inside = Effects::of(&code.body).receivers;
            if code.parameters.iter().any(|formal| inside.contains(&formal.name)) {
                mutated.extend(passed);
            }
            mutated.extend(inside);
        }
        mutated.retain(is_mutable);
        for name in Assigned::in_body(body).into_iter().chain(mutated) {
            self.bindings.bind(&name, Err(reason.to_owned()));
        }
    }

    fn host_code(&self, range: TextRange) -> String {
        format!("line {} is host code", self.text.line_number(range))
    }

    fn execute(&mut self, statement: &Stmt) -> Result<Flow, String> {
        match (statement, self.importer) {
            (Stmt::Pass(_) | Stmt::Assert(_), _) => {}
            (Stmt::Break(_), _) => return Ok(Flow::Break),
            (Stmt::Continue(_), _) => return Ok(Flow::Continue),
            (Stmt::Return(ast::StmtReturn { value, .. }), _) => {
                let value = value.as_ref().map_or(Ok(Constant::None), |value| self.value(value));
                return value.map(Flow::Return);
            }
            (Stmt::If(choice), _) => return self.choose(choice),
            (Stmt::For(each), _) if each.orelse.is_empty() => return self.repeat(each),
            (Stmt::Try(attempt), Some(_)) => self.attempt(statement, attempt)?,
            (Stmt::Import(import), Some(importer)) => {
                import.names.iter().for_each(|alias| importer.import(alias, self.bindings));
            }
            (Stmt::ImportFrom(import), Some(importer)) => {
                let module = import.module.as_deref().unwrap_or_default();
                for alias in &import.names {
                    importer.import_from(module, import.level, alias, self.bindings);
                }
            }
            (Stmt::FunctionDef(def), _) if !self.in_function => {
                let start =
                    self.text.text[..def.start().to_usize()].rfind('\n').map_or(0, |at| at + 1);
                let plain =
                    self.function_at(TextRange::new((start as u32).into(), def.end()), false);
                let mut decorators = def.decorator_list.iter().rev();
                let value = decorators.try_fold(plain, |it, by| self.decorate(&by.expression, it));
                self.bindings.bind(&def.name, value);
            }
            (Stmt::Assign(assignment), _) => {
                let value = self.value(&assignment.value);
                assignment.targets.iter().try_for_each(|target| self.assign(target, &value))?;
            }
            (Stmt::AnnAssign(ast::StmtAnnAssign { target, value, .. }), _) => {
                if let Some(value) = value {
                    let value = self.value(value);
                    self.assign(target, &value)?;
                }
            }
            (Stmt::AugAssign(ast::StmtAugAssign { target, op, value, .. }), _) => {
                let operand = self.value(value)?;
                self.update(target, *op, &operand)?;
            }
            (Stmt::Expr(statement), _) => self.expression(&statement.value)?,
            _ => return Err(self.host_code(statement.range())),
        }
        Ok(Flow::Next)
    }

    fn choose(&mut self, choice: &ast::StmtIf) -> Result<Flow, String> {
        let others = choice.elif_else_clauses.iter().map(|it| (it.test.as_ref(), &it.body[..]));
        for (test, body) in [(Some(&*choice.test), &choice.body[..])].into_iter().chain(others) {
            if test.map_or(Ok(true), |test| is_true(&self.value(test)?))? {
                return self.run_or_skip(body);
            }
        }
        Ok(Flow::Next)
    }

    /// In a file, a statement that needs Python costs only the names that it might change.
    fn run_or_skip(&mut self, body: &[Stmt]) -> Result<Flow, String> {
        for statement in body.chunks(1) {
            match self.run(statement) {
                Ok(Flow::Next) => {}
                Err(reason) if !self.in_function && !Effects::of(statement).leaves => {
                    self.forget(statement, &reason);
                }
                leaving => return leaving,
            }
        }
        Ok(Flow::Next)
    }

    fn repeat(&mut self, each: &ast::StmtFor) -> Result<Flow, String> {
        let iterable = self.object(&each.iter)?;
        for item in self.evaluator.iterate(&iterable).map_err(reason)? {
            self.assign(&each.target, &constant(&item))?;
            match self.run(&each.body)? {
                Flow::Break => break,
                Flow::Next | Flow::Continue => {}
                returned => return Ok(returned),
            }
        }
        Ok(Flow::Next)
    }

    /// The handlers do not run if all of the body has a value. Otherwise only its imports count.
    fn attempt(&mut self, statement: &Stmt, attempt: &ast::StmtTry) -> Result<(), String> {
        let ran = self.run(&attempt.body);
        let has_value = |name: &Name| self.bindings.get(name).is_none_or(|bound| bound.is_ok());
        if matches!(ran, Ok(Flow::Next)) && Assigned::in_body(&attempt.body).iter().all(has_value) {
            self.run_or_skip(&attempt.orelse)?;
            return self.run_or_skip(&attempt.finalbody).map(drop);
        }
        self.forget(std::slice::from_ref(statement), &self.host_code(statement.range()));
        let mut imports =
            attempt.body.iter().filter(|it| it.is_import_stmt() || it.is_import_from_stmt());
        imports.try_for_each(|import| self.execute(import).map(drop))
    }

    /// A docstring, or a list that grows.
    fn expression(&mut self, expr: &Expr) -> Result<(), String> {
        if let Expr::Call(call) = expr
            && let (Expr::Attribute(method), [item]) = (&*call.func, &call.arguments.args[..])
            && matches!(method.attr.as_str(), "append" | "extend")
        {
            let item = self.value(item)?;
            let more = if &*method.attr == "append" { Constant::Tuple(vec![item]) } else { item };
            return self.update(&method.value, ast::Operator::Add, &more);
        }
        if expr.is_literal_expr() { Ok(()) } else { Err(self.host_code(expr.range())) }
    }

    fn update(
        &mut self,
        target: &Expr,
        op: ast::Operator,
        operand: &Constant,
    ) -> Result<(), String> {
        let own = target.as_name_expr().and_then(|name| self.bindings.get(&name.id));
        let old = own.ok_or_else(|| self.host_code(target.range()))??;
        let [old, operand] =
            [&old, operand].map(|value| Object::from_constant(value).map_err(reason));
        let new = self.evaluator.binary(op, &old?, &operand?).map_err(reason)?;
        self.evaluator.charge(new.weight()).map_err(reason)?;
        self.assign(target, &constant(&new))
    }

    fn assign(&mut self, target: &Expr, value: &Bound) -> Result<(), String> {
        match (target, value) {
            (Expr::Name(name), _) => self.bindings.bind(&name.id, value.clone()),
            (Expr::Tuple(targets), Ok(Constant::Tuple(items))) if targets.len() == items.len() => {
                let mut pairs = targets.iter().zip(items);
                pairs.try_for_each(|(target, item)| self.assign(target, &Ok(item.clone())))?;
            }
            _ => return Err(value.clone().err().unwrap_or_else(|| self.host_code(target.range()))),
        }
        Ok(())
    }

    pub fn value(&mut self, expr: &Expr) -> Bound {
        // A decorator that is applied by hand, as in `tuned = autotune(configs, key)(kernel)`.
        if let Expr::Call(call) = expr
            && let ([inner], []) = (&call.arguments.args[..], &call.arguments.keywords[..])
            && let Some(kind) = self.decorator_kind(&call.func)
            && (call.func.is_call_expr() || kind == Known::Jit)
        {
            let inner = self.value(inner)?;
            return self.decorate(&call.func, inner);
        }
        constant(&self.object(expr)?)
    }

    fn object(&mut self, expr: &Expr) -> Result<Object, String> {
        let extra = Bindings::new(Some(self.bindings.scope()));
        let expr =
            stacker::maybe_grow(STACK_RESERVE, 4 * STACK_RESERVE, || rewrite(self, expr, &extra));
        self.evaluator.forget_globals();
        let evaluated = self.evaluator.evaluate(self.text, &extra.scope(), &expr);
        evaluated.map_err(|error| match error.kind() {
            // The host's errors have been through here already.
            ErrorKind::Host => reason(error),
            _ if self.importer.is_none() && !self.in_function => reason(error),
            _ => format!("line {}: {}", self.text.line_number(expr.range()), error.message()),
        })
    }

    pub fn function_at(&self, range: TextRange, is_lambda: bool) -> Constant {
        let (file, first_line) = (self.text.file.clone(), self.text.line_number(range));
        let source = Source { text: self.text.text[range].into(), file, first_line };
        host(Plain { function: Function::new(source, self.bindings.scope()), is_lambda })
    }

    /// What a name, or a member of `tilecall`, is known as.
    pub fn known(&self, expr: &Expr) -> Option<Known> {
        let lookup = |expr: &Expr| self.bindings.lookup(&expr.as_name_expr()?.id).ok();
        match expr {
            Expr::Attribute(access) => match lookup(&access.value)? {
                Some(Constant::Module(Module::Tilecall)) => Known::in_tilecall(&access.attr),
                _ => None,
            },
            _ => match lookup(expr)? {
                Some(value) => downcast(&value).copied(),
                None => (expr.as_name_expr()?.id == "dict").then_some(Known::Dict),
            },
        }
    }
}

fn constant(object: &Object) -> Bound {
    within_limits(object.to_constant().ok_or("it is not a constant")?)
}
