//! A whole `.py` file, read with no Python.
//!
//! Its statements run in order, as far as they compute on constants. Any other name that the file
//! binds keeps the reason why it has no value, which is an error only if the name is used.
//!
//! | module | owns |
//! | --- | --- |
//! | `bindings` | the names of a file, or of one call of a host function |
//! | `reader`, `rewrite`, `calls` | statements, expressions and functions of host code |
//! | `effects`, `forget` | what the code that is skipped might have changed |
//! | `values`, `dictionary`, `known` | the host's functions, dicts and configurations, and its library |
//! | `decorators` | `jit`, `autotune` and `heuristics` |
//! | `imports` | the language's modules, and the files beside this one |

mod bindings;
mod calls;
mod decorators;
mod dictionary;
mod effects;
mod forget;
mod imports;
mod known;
mod reader;
mod rewrite;
mod values;

use std::sync::Arc;

use ruff_python_ast::Stmt;
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{DType, Element, Kernel};

use self::bindings::Bindings;
pub use self::decorators::{Autotune, Decorated};
pub use self::dictionary::dictionary;
pub use self::imports::ReadFile;
use self::imports::{Importer, Prelude};
use self::reader::{Reader, reason};
pub use self::values::method;
use crate::error::Result;
use crate::syntax::Text;
use crate::{Argument, Constant, Error, Function, Scope};

/// A Python file: its jit functions, and the constants that they can use.
#[derive(Clone)]
pub struct Script(Arc<Bindings>);

impl Script {
    /// A file that can import only the language. `file` is a name for diagnostics.
    pub fn new(file: &str, source: &str) -> Result<Self> {
        Self::with_imports(file, source, &|_| None)
    }

    /// The file at `path`, which can import those around it through `read`.
    pub fn with_imports(path: &str, source: &str, read: ReadFile<'_>) -> Result<Self> {
        Self::read(path, source, &Importer::new(path, read))
    }

    fn read(path: &str, source: &str, importer: &Importer) -> Result<Self> {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let text = Text::new(path, source.replace('\r', "\n"), 1);
        let globals = Bindings::new(None);
        // Anything but `__main__`, as when the file is imported.
        globals.bind("__name__", Ok("module".into()));
        with_enough_stack(|| {
            Reader::of_file(&text, &globals, Some(importer)).read_file(&text.parse()?)
        })?;
        Ok(Self(globals))
    }

    /// The jit function that the file has under this name, with its decorators.
    pub fn kernel(&self, name: &str) -> Result<Decorated> {
        let found = self.0.lookup(name).map_err(Error::host)?;
        found.as_ref().and_then(Decorated::of).ok_or_else(|| {
            let (message, names) = (format!("there is no jit function `{name}`"), self.kernels());
            let remedy = match names.is_empty() {
                true => "decorate it with `@tilecall.jit`".into(),
                false => format!("the file has {}", names.join(", ")),
            };
            Error::unknown(message, name, names, remedy)
        })
    }

    /// As [`Self::kernel`], without the decorators.
    pub fn function(&self, name: &str) -> Result<Function> {
        Ok(self.kernel(name)?.function)
    }

    /// The names of the jit functions, sorted.
    pub fn kernels(&self) -> Vec<String> {
        let is_jit = |global: &Constant| Decorated::of(global).is_some();
        let globals = self.0.all().into_iter();
        globals.filter(|(_, global)| global.as_ref().is_ok_and(is_jit)).map(|it| it.0).collect()
    }

    /// The names that have no value, sorted, each with the reason.
    pub fn unevaluated(&self) -> Vec<(String, String)> {
        self.0.all().into_iter().filter_map(|(name, global)| Some((name, global.err()?))).collect()
    }
}

/// The value of one expression of host code. It sees `locals` and `scope`, with `tl`, `cdiv` and
/// `next_power_of_2`.
pub fn evaluate(
    expression: &str,
    locals: Vec<(String, Constant)>,
    scope: Arc<dyn Scope>,
) -> Result<Constant, String> {
    let text = Text::new("<expression>", format!("({expression}\n)"), 1);
    let bindings = Bindings::new(Some(Arc::new(Prelude(scope))));
    locals.into_iter().for_each(|(name, value)| bindings.bind(&name, Ok(value)));
    with_enough_stack(|| match &text.parse().map_err(reason)?[..] {
        [Stmt::Expr(statement)] => Reader::of_file(&text, &bindings, None).value(&statement.value),
        _ => Err("it is not one expression".into()),
    })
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
