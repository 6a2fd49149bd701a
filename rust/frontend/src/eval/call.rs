//! Calls. A function of the kernel language is inlined: its body runs with the arguments as they
//! are, so constants stay constant.

use std::rc::Rc;
use std::sync::Arc;

use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::{Ranged, TextRange};
use tilecall_ir::Kernel;

use super::aggregate::class_of;
use super::stmt::End;
use super::{Arguments, Evaluator};
use crate::builtins::compiler_argument;
use crate::error::{Exhausted, Result};
use crate::object::Object;
use crate::syntax::{Code, Formal, Passing, Text};
use crate::{Error, Fields, Function, HostError, HostObject, Module, Scope, builtins, limits};

/// Through these, Triton hands its compiler to plain Python functions, which hand it on.
const COMPILER_PARAMETERS: [&str; 3] = ["_semantic", "_generator", "_builder"];

/// A lambda or a nested function. As in Python, it reads outer variables when it is called.
pub struct Closure {
    pub code: Arc<Code>,
    scope: Arc<dyn Scope>,
    enclosing: usize,
    /// One for each parameter.
    defaults: Vec<Option<Object>>,
}

fn signature(code: &Code) -> Vec<(&str, Passing)> {
    code.parameters.iter().map(|formal| (formal.name.as_str(), formal.kind)).collect()
}

impl Evaluator {
    /// Compiles the whole kernel. `arguments` are by position, whatever the parameters' kinds.
    pub fn kernel(mut self, function: &Function, arguments: Vec<Object>) -> Result<Kernel> {
        let code = function.code()?;
        let at_header = |error: Error| error.at(|| code.header());
        let mut bound = Vec::new();
        for (formal, argument) in code.parameters.iter().zip(arguments) {
            bound.push(Some(self.annotated(function, formal, argument).map_err(at_header)?));
        }
        bound.resize(code.parameters.len(), None);
        let values = self.with_defaults(&code, bound, |this, at| this.default(function, at));
        self.inline(&code, &function.scope, None, values.map_err(at_header)?)?;
        self.ir.reserve(0).map_err(at_header)?;
        self.ir.finish()
    }

    /// Evaluates an expression that is in no function.
    pub fn evaluate(
        &mut self,
        text: &Arc<Text>,
        scope: &Arc<dyn Scope>,
        expr: &Expr,
    ) -> Result<Object> {
        self.activate("<module>", text, scope, None, |this| this.eval_iterable(expr))
    }

    pub(super) fn closure(&mut self, code: Arc<Code>, at: TextRange) -> Result<Object> {
        // A closure copies its syntax tree, and keeps the variables around it.
        let variables = self.path().variables.len();
        self.charge(64 + usize::from(at.len()) + variables)?;
        let mut defaults = Vec::new();
        for formal in &code.parameters {
            let default =
                formal.default.as_deref().map(|default| self.eval(default)).transpose()?;
            if default.as_ref().is_some_and(Object::hides_values) {
                return Err(Error::unsupported(
                    "a local function as a default",
                    "refer to it in the body",
                ));
            }
            defaults.push(default);
        }
        let scope = self.activation().scope.clone();
        let enclosing = self.capture();
        Ok(Object::Closure(Rc::new(Closure { code, scope, enclosing, defaults })))
    }

    pub(super) fn call_expr(&mut self, call: &ast::ExprCall, is_used: bool) -> Result<Object> {
        if self.in_plain_python() && self.grow_list(call)? {
            return Ok(Object::None);
        }
        let callee = self.eval(&call.func)?;
        if !is_used && let Some(remedy) = why_result_is_needed(&callee)? {
            let name = &self.activation().text.text[call.func.range()];
            return Err(Error::invalid(format!("the result of `{name}` is not used"), remedy));
        }
        let positional = match (&callee, &call.arguments.args[..]) {
            // The message matters only if the assertion fails, and need not make sense otherwise.
            (Object::Builtin(builtin), [condition, message])
                if builtin.is(Module::Language, "static_assert")
                    && !condition.is_starred_expr() =>
            {
                let condition = self.eval(condition)?;
                let fails = crate::fold::truth(&condition)? == Some(false);
                vec![condition, self.eval_or_none(fails.then_some(message))?]
            }
            (_, args) => self.eval_all(args, |this, it| this.eval_argument(&callee, it))?,
        };
        let mut arguments = Arguments::positional(positional);
        for keyword in &call.arguments.keywords {
            let Some(name) = &keyword.arg else {
                return Err(Error::unsupported("`**` in a call", "name each argument"));
            };
            if !COMPILER_PARAMETERS.contains(&name.as_str()) || !self.in_plain_python() {
                arguments.keywords.push((name.to_string(), self.eval(&keyword.value)?));
            }
        }
        self.call(&callee, arguments)
    }

    /// Does `name.append(item)` or `name.extend(items)` on a local list, if that is the call.
    fn grow_list(&mut self, call: &ast::ExprCall) -> Result<bool> {
        let (Expr::Attribute(method), [argument]) = (&*call.func, &call.arguments.args[..]) else {
            return Ok(false);
        };
        let (Expr::Name(list), "append" | "extend") = (&*method.value, method.attr.as_str()) else {
            return Ok(false);
        };
        if !self.path().variables.contains_key(&list.id) || self.lookup(&list.id)?.items().is_none()
        {
            return Ok(false);
        }
        let argument = self.eval(argument)?;
        let added =
            if &method.attr == "append" { vec![argument] } else { self.iterate(&argument)? };
        match self.lookup(&list.id)? {
            // Lists are values here, so another holder than the variable would miss the change.
            Object::Tuple(old) if Rc::strong_count(&old) == 2 => {
                let grown = Object::tuple([&old.items[..], &added].concat())?;
                self.charge(grown.weight())?;
                self.bind(&list.id, grown);
                Ok(true)
            }
            _ => Err(Error::unsupported("growing a shared list", "copy it first, with `list`")),
        }
    }

    pub fn call(&mut self, callee: &Object, arguments: Arguments) -> Result<Object> {
        match callee {
            Object::Builtin(builtin) => builtins::call(self, *builtin, arguments),
            Object::Method(method) => method.call(self, arguments),
            Object::Function(function) => {
                let code = function.code().map_err(Error::leaving_function)?;
                let bound = self.bind_arguments(&code, arguments)?;
                let values =
                    self.with_defaults(&code, bound, |this, at| this.default(function, at))?;
                self.inline(&code, &function.scope, None, values)
            }
            Object::Closure(closure) => {
                let Closure { code, scope, enclosing, defaults } = &**closure;
                let bound = self.bind_arguments(code, arguments)?;
                let values = self.with_defaults(code, bound, |_, at| Ok(defaults[at].clone()))?;
                self.inline(code, scope, Some(*enclosing), values)
            }
            Object::TupleClass(fields) => construct(&*self.activation().scope, fields, arguments),
            Object::Host { object, .. } if let Some(class) = class_of(&**object) => {
                self.instantiate(object, class, arguments)
            }
            Object::Instance(instance) if instance.has_method("__call__") => {
                let method = self.attribute(callee, "__call__")?;
                self.call(&method, arguments)
            }
            Object::Host { object, .. } => {
                let error = match self.call_host(&**object, &arguments) {
                    Ok(Ok(result)) => return Ok(result),
                    Ok(Err(error)) if error.is::<Exhausted>() => return Err(Error::host(error)),
                    Ok(Err(error)) => Error::host(error),
                    Err(error) => error,
                };
                self.compile_instead(callee, &**object, arguments)?.ok_or(error)
            }
            _ => {
                let message = format!("cannot call {}", self.ir.describe(callee));
                Err(Error::invalid(
                    message,
                    "to convert a value, write `x.to(dtype)`; else check the name",
                ))
            }
        }
    }

    /// Evaluates the source of a function that the host could not call, if it is of such a kind.
    fn compile_instead(
        &mut self,
        callee: &Object,
        host: &dyn HostObject,
        mut arguments: Arguments,
    ) -> Result<Option<Object>> {
        let is_method = matches!(arguments.positional.first(), Some(Object::Instance(_)));
        if let Some(function) =
            host.function(is_method || self.in_plain_python()).map_err(Error::host)?
        {
            return self.call(&Object::Function(function), arguments).map(Some);
        }
        // A class method of an aggregate.
        match self.find_attribute(callee, "__self__")? {
            Some(Object::Host { object, wrapped }) if class_of(&*object).is_some() => {
                arguments.positional.insert(0, Object::Host { object, wrapped });
                let function = self.attribute(callee, "__func__")?;
                self.call(&function, arguments).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn bind_arguments(&mut self, code: &Code, arguments: Arguments) -> Result<Vec<Option<Object>>> {
        // Each keyword is looked for among all the parameters.
        self.charge(code.parameters.len() * (1 + arguments.keywords.len() / 16))?;
        arguments.bind(&code.name, &signature(code))
    }

    fn with_defaults(
        &mut self,
        code: &Code,
        bound: Vec<Option<Object>>,
        mut default: impl FnMut(&mut Self, usize) -> Result<Option<Object>>,
    ) -> Result<Vec<Object>> {
        let complete = |(at, value): (usize, Option<Object>)| match (value, &code.parameters[at]) {
            (Some(value), _) => Ok(value),
            (None, Formal { name, .. }) if let Some(given) = compiler_argument(self, name)? => {
                Ok(given)
            }
            (None, Formal { kind: Passing::Rest, .. }) => Object::tuple(Vec::new()),
            (None, Formal { name, .. }) => default(self, at)?
                .ok_or_else(|| Arguments::missing(&code.name, name, &signature(code))),
        };
        bound.into_iter().enumerate().map(complete).collect()
    }

    /// Runs `body` one call further down.
    pub(super) fn deeper<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.call_depth == limits::CALL_DEPTH {
            let message = format!("calls are nested more than {} deep", limits::CALL_DEPTH);
            return Err(Error::limit(
                message,
                "calls are inlined, so end recursion on a `tl.constexpr`",
            ));
        }
        self.call_depth += 1;
        let result = body(self);
        self.call_depth -= 1;
        result.map_err(Error::leaving_function)
    }

    fn inline(
        &mut self,
        code: &Code,
        scope: &Arc<dyn Scope>,
        enclosing: Option<usize>,
        values: Vec<Object>,
    ) -> Result<Object> {
        self.deeper(|this| {
            this.activate(&code.name, &code.text, scope, enclosing, |this| {
                this.activation().locals = Some(code.locals.clone());
                for (formal, value) in code.parameters.iter().zip(values) {
                    this.bind(&formal.name, value.wrapped());
                }
                this.run(&code.body, End::Return)?;
                match code.parameters.first() {
                    Some(receiver) if code.name == "__init__" => this.lookup(&receiver.name),
                    _ => Ok(this.path().result.take().unwrap_or(Object::None)),
                }
            })
        })
    }

    /// The outer error is about the arguments, and the inner one is the host's.
    fn call_host(
        &mut self,
        callee: &dyn HostObject,
        arguments: &Arguments,
    ) -> Result<Result<Object, HostError>> {
        let constant = |object: &Object| {
            object.to_constant().ok_or_else(|| {
                let callee = callee.describe();
                let object = self.ir.describe(object);
                let message =
                    format!("`{callee}` is not a jit function, so it cannot take {object}");
                Error::invalid(message, "decorate it with `@tilecall.jit`")
            })
        };
        let positional: Vec<_> =
            arguments.positional.iter().map(constant).collect::<Result<_>>()?;
        let keyword = |(name, value): &(String, Object)| Ok((name.clone(), constant(value)?));
        let keywords: Vec<_> = arguments.keywords.iter().map(keyword).collect::<Result<_>>()?;
        match callee.call(&positional, &keywords) {
            Ok(value) => self.object_of(&value).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }
}

/// The remedy for dropping the result of a function that is marked `must_use_result`.
fn why_result_is_needed(callee: &Object) -> Result<Option<String>> {
    const ADVANCE: &str = "`advance` gives a new block pointer, so assign that";
    let note = match callee {
        Object::Builtin(builtin) if builtin.name == "advance" => Some(ADVANCE.into()),
        Object::Method(method) if method.name() == "advance" => Some(ADVANCE.into()),
        Object::Function(function) => function.scope.must_use_result().map_err(Error::host)?,
        _ => None,
    };
    Ok(note.map(|note| if note.is_empty() { "assign it to a variable".into() } else { note }))
}

fn construct(scope: &dyn Scope, fields: &Arc<Fields>, arguments: Arguments) -> Result<Object> {
    let parameters: Vec<_> =
        fields.names.iter().map(|name| (name.as_str(), Passing::Either)).collect();
    let bound = arguments.bind(&fields.class, &parameters)?.into_iter().zip(&fields.names);
    let items = bound.map(|(item, name)| {
        let default = || match scope.field_default(fields, name).map_err(Error::host)? {
            Some(default) => Object::for_kernel(&default),
            None => Err(Arguments::missing(&fields.class, name, &parameters)),
        };
        item.map_or_else(default, Ok)
    });
    Object::named_tuple(Some(fields.clone()), items.collect::<Result<_>>()?)
}
