//! A function of the kernel language.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use tilecall_frontend::{self as frontend, Argument, Constant, Decorated, Options};
use tilecall_runtime::Program;

use crate::build::{self, Parameters};
use crate::value::is_same;
use crate::{Config, DType, Error, Result, Value};

/// How many of its latest specialisations a kernel keeps.
const KEPT_PROGRAMS: usize = 64;

/// A jit function, with what its decorators say. It can be [called](crate::Call), or be passed to
/// another kernel as a [`Value`].
#[derive(Clone)]
pub struct Kernel(Arc<KernelData>);

struct KernelData {
    definition: Decorated,
    name: String,
    parameters: Vec<Parameter>,
    unevaluated: Vec<String>,
    /// Resolving for other lengths then skips the front end.
    programs: Mutex<VecDeque<(Vec<Argument>, Options, Program)>>,
}

/// One of a kernel's parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Whether it is annotated `tl.constexpr`.
    pub is_constexpr: bool,
    /// The number type that it is annotated with.
    pub dtype: Option<DType>,
    pub(crate) is_plain_float: bool,
    /// Its value if a call gives none, unless that takes Python to compute.
    pub default: Option<Value>,
}

impl Kernel {
    /// Makes a kernel from Rust: see [`build`]. `body` runs once, now.
    pub fn build(name: &str, body: impl FnOnce(&mut Parameters)) -> Result<Self> {
        Self::new(build::trace_kernel(name, body)?.into())
    }

    pub(crate) fn new(definition: Decorated) -> Result<Self> {
        let parameters = definition.function.parameters().map_err(Error::from_frontend)?;
        let parameters = parameters.into_iter().map(|parameter| Parameter {
            name: parameter.name,
            is_constexpr: parameter.constexpr,
            dtype: parameter.dtype.map(DType::from_ir),
            is_plain_float: parameter.plain_float,
            default: parameter.default.map(Value::new),
        });
        let name = definition.function.name();
        let parameters = parameters.collect();
        let unevaluated = definition.left_out.iter().map(ToString::to_string).collect();
        let programs = Mutex::default();
        Ok(Self(Arc::new(KernelData { definition, name, parameters, unevaluated, programs })))
    }

    /// The name that it was defined with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The file and the line that its definition starts on.
    pub fn location(&self) -> (&str, u32) {
        let source = self.definition().function.source();
        (&source.file, source.first_line)
    }

    /// Its parameters, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.0.parameters
    }

    /// The configurations of its `autotune` decorator.
    pub fn configs(&self) -> Vec<Config> {
        let configs = self.definition().autotune.iter().flat_map(|autotune| &autotune.configs);
        let value = |(name, value): &(String, Constant)| (name.clone(), Value::new(value.clone()));
        configs.map(|items| items.iter().map(value).collect()).collect()
    }

    /// The parameters that its `heuristics` decorators compute.
    pub fn heuristics(&self) -> Vec<&str> {
        self.definition().heuristics.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Why each decorator that needs Python was left out. If any was, a call must give every
    /// parameter a value, even one that has a default.
    pub fn unevaluated(&self) -> &[String] {
        &self.0.unevaluated
    }

    /// The value of a Python expression on constants. It can use the names of the kernel's file,
    /// and `tl`, `cdiv` and `next_power_of_2`.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.evaluate_with(expression, expression, Vec::new())
    }

    /// A configuration from text such as `BLOCK=128, num_warps=8`, with values as for
    /// [`Kernel::evaluate`].
    pub fn parse_config(&self, text: &str) -> Result<Config> {
        let items = self.evaluate_with(&format!("dict({text}).items()"), text, Vec::new())?;
        let pair = |item: Value| match &item.as_tuple()?[..] {
            [name, value] => Some((name.as_str()?.to_owned(), value.clone())),
            _ => None,
        };
        (items.as_tuple().and_then(|items| items.into_iter().map(pair).collect()))
            .ok_or_else(|| Error::invalid(format!("`{text}` is not like `BLOCK=128, num_warps=8`")))
    }

    /// An error quotes `written`, which is the user's part of the expression.
    pub(crate) fn evaluate_with(
        &self,
        expression: &str,
        written: &str,
        locals: Vec<(String, Constant)>,
    ) -> Result<Value> {
        let scope = self.definition().function.scope().clone();
        let value = frontend::evaluate(expression, locals, scope);
        value
            .map(Value::new)
            .map_err(|reason| Error::invalid(format!("`{written}`: {}", reason.text)))
    }

    pub(crate) fn definition(&self) -> &Decorated {
        &self.0.definition
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters().iter().find(|parameter| parameter.name == name)
    }

    /// The inner error is a failed `tl.static_assert`, which rules out only one configuration.
    pub(crate) fn specialize(
        &self,
        arguments: Vec<Argument>,
        options: Options,
    ) -> Result<Result<Program>> {
        let programs = || self.0.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let is_for = |known: &&(Vec<Argument>, Options, Program)| {
            known.1 == options && are_same(&known.0, &arguments)
        };
        if let Some((_, _, program)) = programs().iter().find(is_for) {
            return Ok(Ok(program.clone()));
        }
        let program =
            match frontend::compile_with(&self.definition().function, &arguments, &options) {
                Ok(kernel) => Program::new(kernel).map_err(Error::from_runtime)?,
                Err(error) if error.kind() == frontend::ErrorKind::StaticAssert => {
                    return Ok(Err(Error::from_frontend(error)));
                }
                Err(error) => return Err(Error::from_frontend(error)),
            };
        let mut programs = programs();
        programs.truncate(KEPT_PROGRAMS - 1);
        programs.push_front((arguments, options, program.clone()));
        Ok(Ok(program))
    }
}

fn are_same(a: &[Argument], b: &[Argument]) -> bool {
    let same = |pair: (&Argument, &Argument)| match pair {
        (Argument::Constant(a), Argument::Constant(b)) => is_same(a, b),
        (
            Argument::Scalar { element, specialize },
            Argument::Scalar { element: other, specialize: also },
        ) => (element, specialize) == (other, also),
        (Argument::Float, Argument::Float) => true,
        (Argument::Tuple(a), Argument::Tuple(b)) => are_same(a, b),
        (
            Argument::Descriptor { dtype, block_shape, padding, rounds: false },
            Argument::Descriptor { dtype: other, block_shape: block, padding: fill, rounds: false },
        ) => (dtype, block_shape, padding) == (other, block, fill),
        _ => false,
    };
    a.len() == b.len() && a.iter().zip(b).all(same)
}

/// Its source, which for a built kernel is what the builder wrote.
impl fmt::Display for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.definition().function.source().text)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
