//! A whole `.py` file, read with no Python.
//!
//! Its statements run in order, as far as they compute on constants. Any other name that the file
//! binds keeps the reason why it has no value, which is an error only if the name is used.
//!
//! | module | owns |
//! | --- | --- |
//! | `definitions` | what the caller says of the world outside the files |
//! | `bindings`, `reason` | the names of a file or of one call, and why one has no value |
//! | `reader`, `assignments`, `rewrite` | statements and expressions of host code |
//! | `functions`, `calls` | its functions |
//! | `names`, `effects`, `forget` | what code reads, and what the code that is skipped might have changed |
//! | `values`, `sequences`, `dictionary`, `enums`, `versions`, `environment` | the objects that only host code has |
//! | `known`, `library`, `probes`, `dtypes` | what it can use of Python's builtins and of other packages |
//! | `decorators`, `needs` | `jit`, `autotune` and `heuristics`, and what a kernel lacks |
//! | `imports`, `packages` | the files beside this one, and the `__init__.py` that run before them |
//!
//! `docs/files.md` states the subset. It is for the code that configures kernels, and is no Python:
//! there are no objects with state, and a function changes nothing outside itself.

mod assignments;
mod bindings;
mod calls;
mod decorators;
mod definitions;
mod dictionary;
mod dtypes;
mod effects;
mod enums;
mod environment;
mod forget;
mod functions;
mod imports;
mod known;
mod library;
mod names;
mod needs;
mod origins;
mod packages;
mod patches;
mod probes;
mod reader;
mod reason;
mod rewrite;
mod sources;
mod uses;
mod values;
mod versions;

use std::path::Path;
use std::sync::Arc;

use ruff_python_ast::Stmt;
use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{DType, Element, Kernel};

use self::bindings::Bindings;
pub(crate) use self::calls::compiling_for;
pub use self::decorators::{Autotune, Decorated};
use self::definitions::module_path;
pub use self::definitions::{Context, Definitions, Target};
pub use self::dictionary::dictionary;
pub use self::imports::Files;
use self::imports::{Importer, Prelude};
use self::library::Library;
use self::reader::Reader;
pub use self::reason::{Reason, Remedy};
pub use self::values::method;
use self::values::{downcast, lock};
use crate::error::Result;
use crate::syntax::Text;
use crate::{Argument, Constant, Error, Function, Scope};

/// A Python file: its jit functions, and the constants that they can use.
#[derive(Clone)]
pub struct Script {
    globals: Arc<Bindings>,
    context: Arc<Context>,
    /// The names that the file itself may give to jit functions, whether or not they have a value.
    own_kernels: Arc<[String]>,
}

impl Script {
    /// A file that imports no other, with no definitions. `file` is a name for diagnostics.
    pub fn new(file: &str, source: &str) -> Result<Self> {
        Self::of_text(file, source, Context::default(), Files::NONE)
    }

    /// A file that can import, through `files`, only the modules that are defined.
    pub fn of_text(file: &str, source: &str, context: Context, files: Files) -> Result<Self> {
        Self::read_first(file, source, &Importer::new(context.into(), None, files))
    }

    /// The file at `path`, which can import those around it too.
    pub fn of_file(path: &Path, source: &str, context: Context, files: Files) -> Result<Self> {
        let importer = Importer::new(context.into(), Some(path), files);
        importer.enter_packages_around(path);
        Self::read_first(&path.to_string_lossy(), source, &importer)
    }

    fn read_first(path: &str, source: &str, importer: &Importer) -> Result<Self> {
        let module = module_path(path.as_ref());
        Self::read(
            path,
            &module.file_name().unwrap_or_default().to_string_lossy(),
            source,
            importer,
        )
    }

    fn read(path: &str, module: &str, source: &str, importer: &Importer) -> Result<Self> {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let text = Text::new(path, source.replace('\r', "\n"), 1);
        let context = importer.context.clone();
        let globals = Bindings::of_file(path.as_ref(), module, &context);
        lock(&context.files).push(Arc::downgrade(&globals));
        // Anything but `__main__`, as when the file is imported.
        globals.bind("__name__", Ok("module".into()));
        let mut reader = Reader::new(&text, &globals, &context);
        reader.importer = Some(importer);
        with_enough_stack(|| reader.read_file(&text.parse()?))?;
        importer.allow_for_uses_of(path.as_ref(), &globals);
        let own_kernels = reader.kernels.iter().map(ToString::to_string).collect();
        Ok(Self { globals, context, own_kernels })
    }

    /// The jit function that the file has under this name, with its decorators.
    pub fn kernel(&self, name: &str) -> Result<Decorated> {
        let found = self.globals.lookup(name).map_err(Error::host)?;
        let kernel = found.as_ref().and_then(Decorated::of).ok_or_else(|| {
            let message = format!("there is no jit function `{name}`");
            let names = self.kernels();
            let remedy = match names.is_empty() {
                true => "decorate it with `@tilecall.jit`".into(),
                false => format!("the file has {}", names.join(", ")),
            };
            Error::unknown(message, name, names, remedy)
        })?;
        Ok(Decorated { capability: self.context.capability(), ..kernel })
    }

    /// As [`Self::kernel`], without the decorators.
    pub fn function(&self, name: &str) -> Result<Function> {
        Ok(self.kernel(name)?.function)
    }

    /// The names of the jit functions, sorted.
    pub fn kernels(&self) -> Vec<String> {
        let is_jit = |global: &Constant| Decorated::of(global).is_some();
        let globals = self.globals.all().into_iter();
        globals.filter(|(_, global)| global.as_ref().is_ok_and(is_jit)).map(|it| it.0).collect()
    }

    /// The jit functions that the file defines and whose names have no value, with the reasons.
    pub fn lost_kernels(&self) -> Vec<(String, Reason)> {
        let lost = |name: &String| Some((name.clone(), self.globals.get(name)?.err()?));
        self.own_kernels.iter().filter_map(lost).collect()
    }

    /// The names that have no value, sorted, each with the reason.
    pub fn unevaluated(&self) -> Vec<(String, Reason)> {
        let reason = |global: bindings::Bound| match global {
            Ok(value) => downcast(&value).and_then(Library::import_risk),
            Err(reason) => Some(reason),
        };
        let globals = self.globals.all().into_iter();
        globals.filter_map(|(name, global)| Some((name, reason(global)?))).collect()
    }

    /// The environment variables that host code has read so far, sorted.
    pub fn variables_read(&self) -> Vec<String> {
        self.context.environment.read()
    }

    /// The names and modules that are defined, and that nothing has asked for so far.
    pub fn unused_definitions(&self) -> Vec<String> {
        self.context.unused()
    }
}

/// The value of one expression of host code. It sees `locals` and `scope`, with `tl`, `cdiv` and
/// `next_power_of_2`.
pub fn evaluate(
    expression: &str,
    locals: Vec<(String, Constant)>,
    scope: Arc<dyn Scope>,
) -> Result<Constant, Reason> {
    evaluate_in(&Arc::default(), expression, locals, scope)
}

fn evaluate_in(
    context: &Arc<Context>,
    expression: &str,
    locals: Vec<(String, Constant)>,
    scope: Arc<dyn Scope>,
) -> Result<Constant, Reason> {
    let text = Text::new("<expression>", format!("({expression}\n)"), 1);
    let bindings = Bindings::new(Some(Arc::new(Prelude(scope))));
    locals.into_iter().for_each(|(name, value)| bindings.bind(&name, Ok(value)));
    with_enough_stack(|| match &text.parse()?[..] {
        [Stmt::Expr(statement)] => {
            Reader::new(&text, &bindings, context).value(&statement.value).map(values::taken)
        }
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
