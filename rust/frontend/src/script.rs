//! A scope over a whole `.py` file, with no Python.
//!
//! The file's statements are read in order. Imports of the language, jit functions and constant
//! assignments are understood; any other name that the file binds is an error only if it is used.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;
use tilecall_ir::{DType, Element, Kernel};

use crate::error::Result;
use crate::eval::Evaluator;
use crate::function::Definition;
use crate::syntax::{self, Assigned, Text};
use crate::{Argument, Constant, Error, Function, HostError, Module, Options, Scope, Source};

/// A Python file: its imports of the language, its jit functions and its simple constants.
#[derive(Clone)]
pub struct Script(Arc<Globals>);

struct Globals {
    /// Each function that is looked up gets this as its scope.
    own: Weak<Globals>,
    bindings: Bindings,
}

type Bindings = BTreeMap<String, Global>;

#[derive(Clone)]
enum Global {
    Constant(Constant),
    Function(Arc<Definition>),
    /// With the reason.
    Unknown(String),
}

impl Scope for Globals {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        match self.bindings.get(name) {
            None => Ok(None),
            Some(Global::Constant(constant)) => Ok(Some(constant.clone())),
            Some(Global::Function(definition)) => Ok(self.own.upgrade().map(|scope| {
                Constant::Function(Function { definition: definition.clone(), scope })
            })),
            Some(Global::Unknown(reason)) => {
                Err(format!("`{name}` has no value without Python: {reason}").into())
            }
        }
    }

    fn names(&self) -> Vec<String> {
        self.bindings.keys().cloned().collect()
    }
}

impl Script {
    /// `file` is only a name for diagnostics.
    pub fn new(file: &str, source: &str) -> Result<Self> {
        let text = Text::new(file, source.trim_start_matches('\u{feff}').into(), 1);
        let mut bindings = Bindings::new();
        for statement in text.parse()? {
            let understood = read(&text, &statement, &bindings);
            let line = text.line_number(statement.range());
            for name in Assigned::in_body(std::slice::from_ref(&statement)) {
                bindings
                    .insert(name.to_string(), Global::Unknown(format!("line {line} is host code")));
            }
            bindings.extend(understood);
        }
        Ok(Self::with(bindings))
    }

    fn with(bindings: Bindings) -> Self {
        Self(Arc::new_cyclic(|own| Globals { own: own.clone(), bindings }))
    }

    /// The function that the file defines under this name.
    pub fn function(&self, name: &str) -> Result<Function> {
        match self.0.lookup(name).map_err(Error::host)? {
            Some(Constant::Function(function)) => Ok(function),
            _ => {
                let message = format!("the file has no jit function `{name}`");
                Err(Error::unknown(
                    message,
                    name,
                    self.function_names(),
                    "decorate it with `@tilecall.jit`",
                ))
            }
        }
    }

    /// The jit functions that the file defines, sorted.
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        let functions =
            self.0.bindings.iter().filter(|(_, global)| matches!(global, Global::Function(_)));
        functions.map(|(name, _)| name.as_str())
    }
}

/// The names that a statement binds to something that is understood.
fn read(text: &Arc<Text>, statement: &Stmt, so_far: &Bindings) -> Vec<(String, Global)> {
    let assign = |targets: &[Expr], value: &Expr| {
        let global = value_of(text, value, so_far);
        let mut bound = Vec::new();
        targets.iter().for_each(|target| destructure(target, global.clone(), &mut bound));
        bound
    };
    match statement {
        Stmt::Import(import) => {
            let module = |alias: &ast::Alias| {
                let top = alias.name.split('.').next()?;
                let (name, path) =
                    alias.asname.as_ref().map_or((top, top), |name| (name, &alias.name));
                Some((name.to_owned(), Global::Constant(imported(path)?)))
            };
            import.names.iter().filter_map(module).collect()
        }
        Stmt::ImportFrom(ast::StmtImportFrom { module: Some(module), names, level: 0, .. }) => {
            let member = |alias: &ast::Alias| {
                let constant = imported(&format!("{module}.{}", alias.name))?;
                Some((
                    alias.asname.as_ref().unwrap_or(&alias.name).to_string(),
                    Global::Constant(constant),
                ))
            };
            names.iter().filter_map(member).collect()
        }
        Stmt::FunctionDef(def) if def.decorator_list.iter().any(syntax::is_jit) => {
            vec![(def.name.to_string(), function_at(text, def.range))]
        }
        Stmt::FunctionDef(def) => {
            vec![(def.name.to_string(), Global::Unknown("it is not a jit function".into()))]
        }
        Stmt::Assign(assignment) => assign(&assignment.targets, &assignment.value),
        Stmt::AnnAssign(ast::StmtAnnAssign { target, value: Some(value), .. }) => {
            assign(std::slice::from_ref(target), value)
        }
        _ => Vec::new(),
    }
}

/// What a dotted name is, if it is within tilecall, Triton or Python's `math`.
fn imported(path: &str) -> Option<Constant> {
    let mut parts = path.split('.');
    let top = match parts.next()? {
        "tilecall" | "triton" => Module::Tilecall,
        "math" => Module::PythonMath,
        _ => return None,
    };
    parts.try_fold(Constant::Module(top), |outer, name| match outer {
        Constant::Module(module) => module.member(name),
        _ => None,
    })
}

fn function_at(text: &Text, range: ruff_text_size::TextRange) -> Global {
    let (file, first_line) = (text.file.clone(), text.line_number(range));
    Global::Function(Definition::new(Source { text: text.text[range].into(), file, first_line }))
}

fn value_of(text: &Arc<Text>, value: &Expr, so_far: &Bindings) -> Global {
    match value {
        Expr::Lambda(lambda) => return function_at(text, lambda.range),
        Expr::Name(name) if so_far.contains_key(name.id.as_str()) => {
            return so_far[name.id.as_str()].clone();
        }
        _ => {}
    }
    let scope: Arc<dyn Scope> = Script::with(so_far.clone()).0;
    let value =
        Evaluator::new("", &Options::default(), scope.clone()).evaluate(text, &scope, value);
    match value.map(|value| value.to_constant()) {
        Ok(Some(constant)) => Global::Constant(constant),
        Ok(None) => Global::Unknown("it is not a constant".into()),
        Err(error) => Global::Unknown(error.message().into()),
    }
}

fn destructure(target: &Expr, value: Global, bound: &mut Vec<(String, Global)>) {
    match (target, value) {
        (Expr::Name(name), value) => bound.push((name.id.to_string(), value)),
        (Expr::Tuple(targets), Global::Constant(Constant::Tuple(items)))
            if targets.len() == items.len() =>
        {
            for (target, item) in targets.iter().zip(items) {
                destructure(target, Global::Constant(item), bound);
            }
        }
        _ => {}
    }
}

/// Compiles the function `kernel` of a Python file.
///
/// `constants` binds parameters by name. `signature` gives the types of the others in order, such as
/// `"*fp32,i32"`, leaving out those annotated `tl.constexpr`, which may have defaults.
pub fn compile_source(
    source: &str,
    kernel: &str,
    signature: &str,
    constants: &[(&str, Constant)],
) -> Result<Kernel> {
    let function = Script::new("<source>", source)?.function(kernel)?;
    let parameters = function.parameters()?;
    let names = || parameters.iter().map(|parameter| &parameter.name);
    if let Some((name, _)) = constants.iter().find(|(name, _)| !names().any(|own| own == name)) {
        let message = format!("`{kernel}` has no parameter `{name}`");
        return Err(Error::unknown(message, name, names(), "remove that constant"));
    }
    let mut types = signature.split(',').map(str::trim).filter(|name| !name.is_empty());
    let mut arguments = Vec::new();
    for parameter in &parameters {
        let given = constants.iter().find(|(name, _)| *name == parameter.name);
        let ty = if given.is_some() || parameter.constexpr { None } else { types.next() };
        arguments.push(match (ty, given.map(|(_, value)| value).or(parameter.default.as_ref())) {
            (Some(ty), _) => Argument::Scalar { element: element_named(ty)?, specialize: true },
            (None, Some(constant)) => Argument::Constant(constant.clone()),
            (None, None) => {
                let message = format!("`{kernel}` needs the argument `{}`", parameter.name);
                return Err(Error::invalid(
                    message,
                    "give it a type in the signature, or a constant",
                ));
            }
        });
    }
    if types.next().is_some() {
        let message = format!("the signature `{signature}` has more types than `{kernel}` takes");
        return Err(Error::invalid(message, "leave out the parameters that are constants"));
    }
    crate::compile(&function, &arguments)
}

fn element_named(name: &str) -> Result<Element> {
    let element = match name.strip_prefix('*') {
        Some(pointee) => DType::from_name(pointee).map(Element::Pointer),
        None => DType::from_name(name).map(Element::Number),
    };
    element.ok_or_else(|| {
        let known = DType::ALL.map(DType::name).join(", ");
        Error::invalid(
            format!("`{name}` is not a type"),
            format!("use {known}, with `*` before a pointer's"),
        )
    })
}
