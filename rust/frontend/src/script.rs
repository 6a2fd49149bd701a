//! A scope over a whole `.py` file, with no Python.
//!
//! The file's statements are read in order. Imports of the language, jit functions and constant
//! assignments are understood; any other name that the file binds is an error only if it is used.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;
use tilecall_ir::{DType, Element, Kernel};

use crate::error::Result;
use crate::eval::Evaluator;
use crate::syntax::{self, Assigned, Text};
use crate::{Argument, Constant, Error, Function, HostError, Module, Options, Scope, Source};

/// A Python file: its imports of the language, its jit functions and its simple constants.
#[derive(Clone)]
pub struct Script(Arc<Globals>);

struct Globals {
    /// Each function that is looked up gets this as its scope.
    own: Weak<Globals>,
    /// Functions are stored with the scope [`Detached`], or they would keep this alive for ever.
    bindings: Mutex<BTreeMap<String, Global>>,
}

/// A value, or why there is none.
type Global = Result<Constant, String>;

struct Detached;

impl Scope for Detached {
    fn lookup(&self, _: &str) -> Result<Option<Constant>, HostError> {
        Ok(None)
    }
}

impl Globals {
    fn bindings(&self) -> MutexGuard<'_, BTreeMap<String, Global>> {
        self.bindings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Scope for Globals {
    fn lookup(&self, name: &str) -> Result<Option<Constant>, HostError> {
        let own: Arc<dyn Scope> = self.own.upgrade().ok_or("the script is gone")?;
        let found = self.bindings().get(name).cloned().transpose();
        let found =
            found.map_err(|reason| format!("`{name}` has no value without Python: {reason}"))?;
        Ok(found.map(|constant| in_scope(constant, &own)))
    }

    fn names(&self) -> Vec<String> {
        self.bindings().keys().cloned().collect()
    }
}

/// Gives `scope` to each function in `constant`.
fn in_scope(constant: Constant, scope: &Arc<dyn Scope>) -> Constant {
    match constant {
        Constant::Function(function) => Function { scope: scope.clone(), ..function }.into(),
        Constant::Tuple(items) => {
            Constant::Tuple(items.into_iter().map(|item| in_scope(item, scope)).collect())
        }
        other => other,
    }
}

impl Script {
    /// `file` is only a name for diagnostics.
    pub fn new(file: &str, source: &str) -> Result<Self> {
        let text = Text::new(file, source.trim_start_matches('\u{feff}').into(), 1);
        let globals =
            Arc::new_cyclic(|own| Globals { own: own.clone(), bindings: Mutex::default() });
        // One evaluator for the whole file, so that its limits are the file's.
        let mut evaluator = Evaluator::new("", &Options::default(), globals.clone());
        for statement in text.parse()? {
            let understood = read(&text, &statement, &mut evaluator);
            let (line, mut bindings) = (text.line_number(statement.range()), globals.bindings());
            for name in Assigned::in_body(std::slice::from_ref(&statement)) {
                bindings.insert(name.to_string(), Err(format!("line {line} is host code")));
            }
            bindings.extend(understood);
        }
        Ok(Self(globals))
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
    pub fn function_names(&self) -> Vec<String> {
        let bindings = self.0.bindings();
        let functions =
            bindings.iter().filter(|(_, global)| matches!(global, Ok(Constant::Function(_))));
        functions.map(|(name, _)| name.clone()).collect()
    }
}

/// The names that a statement binds to something that is understood.
fn read(text: &Arc<Text>, statement: &Stmt, evaluator: &mut Evaluator) -> Vec<(String, Global)> {
    let mut assign = |targets: &[Expr], value: &Expr| {
        let global = value_of(text, value, evaluator);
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
                Some((name.to_owned(), Ok(imported(path)?)))
            };
            import.names.iter().filter_map(module).collect()
        }
        Stmt::ImportFrom(ast::StmtImportFrom { module: Some(module), names, level: 0, .. }) => {
            let member = |alias: &ast::Alias| {
                let constant = imported(&format!("{module}.{}", alias.name))?;
                Some((alias.asname.as_ref().unwrap_or(&alias.name).to_string(), Ok(constant)))
            };
            names.iter().filter_map(member).collect()
        }
        Stmt::FunctionDef(def) if def.decorator_list.iter().any(syntax::is_jit) => {
            vec![(def.name.to_string(), function_at(text, def.range))]
        }
        Stmt::FunctionDef(def) => {
            vec![(def.name.to_string(), Err("it is not a jit function".into()))]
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
    let source = Source { text: text.text[range].into(), file, first_line };
    Ok(Function::new(source, Arc::new(Detached)).into())
}

fn value_of(text: &Arc<Text>, value: &Expr, evaluator: &mut Evaluator) -> Global {
    if let Expr::Lambda(lambda) = value {
        return function_at(text, lambda.range);
    }
    evaluator.forget_globals();
    let value = evaluator.evaluate(text, &evaluator.host.clone(), value);
    let constant = value.map_err(|error| error.message().to_owned())?.to_constant();
    let detached: Arc<dyn Scope> = Arc::new(Detached);
    Ok(in_scope(constant.ok_or("it is not a constant")?, &detached))
}

fn destructure(target: &Expr, value: Global, bound: &mut Vec<(String, Global)>) {
    match (target, value) {
        (Expr::Name(name), value) => bound.push((name.id.to_string(), value)),
        (Expr::Tuple(targets), Ok(Constant::Tuple(items))) if targets.len() == items.len() => {
            for (target, item) in targets.iter().zip(items) {
                destructure(target, Ok(item), bound);
            }
        }
        _ => {}
    }
}

/// Compiles the function `kernel` of a Python file.
///
/// `constants` binds parameters by name. `signature` gives the types of the others in order,
/// such as `"*fp32,i32"`, leaving out those annotated `tl.constexpr`, which may have defaults.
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
