//! What a file's host code cannot find out without Python.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tilecall_frontend::{self as frontend, Context, Remedy, Target};

use crate::{Error, Result};

/// Names, modules, environment variables and a device, for [reading](crate::Source::open_with) a
/// file and those that it imports. Of two definitions of one thing, the later counts.
///
/// ```
/// use tilecall::{Definitions, Source};
///
/// let text = "
/// import os, torch, triton
/// from engine.tuning import cached_autotune
///
/// WARPS = [4, 8] if torch.cuda.get_device_capability() >= (9, 0) else [4]
/// BLOCK = int(os.environ.get('BLOCK', 64))
///
/// @cached_autotune([triton.Config({'BLOCK': BLOCK}, num_warps=w) for w in WARPS], key=[])
/// @triton.jit
/// def fill(out, BLOCK: triton.language.constexpr):
///     pass
/// ";
/// let definitions = Definitions::new()
///     .target("sm_90")
///     .variable("BLOCK", "256")
///     .name("engine.tuning.cached_autotune", "triton.autotune");
/// let configs = Source::parse_with("fill.py", text, &definitions)?.kernel("fill")?.configs();
/// assert_eq!(configs[1].to_string(), "BLOCK=256, num_warps=8, num_stages=3, num_ctas=1");
/// # Ok::<(), tilecall::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    definitions: frontend::Definitions,
    target: Option<String>,
}

impl Definitions {
    /// None. Host code then sees the process's environment, and no device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a name the value of a Python expression, whatever the files assign to it. The
    /// expression can use `triton`, `tl`, `torch`, `math` and `functools`.
    ///
    /// `NAME` is defined in every file, and `a.b.NAME` in the module `a.b`, which need not exist. A
    /// module that is defined as `None` is missing, so importing it raises `ImportError`.
    #[must_use]
    pub fn name(mut self, name: &str, expression: &str) -> Self {
        self.definitions.names.insert(name.to_owned(), expression.to_owned());
        self
    }

    /// Has a module imported from this file, or a package from this folder.
    #[must_use]
    pub fn module(mut self, name: &str, path: impl Into<PathBuf>) -> Self {
        self.definitions.modules.insert(name.to_owned(), path.into());
        self
    }

    /// Gives an environment variable a value for host code. The process's own is not changed.
    #[must_use]
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.definitions.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// The device that host code finds when it asks Triton or PyTorch: `cpu`, or a GPU such as
    /// `sm_90`. `tl.target_info` then reports it to the kernels too.
    #[must_use]
    pub fn target(mut self, target: &str) -> Self {
        self.target = Some(target.to_owned());
        self
    }

    pub(crate) fn context(&self) -> Result<Context> {
        let mut definitions = self.definitions.clone();
        definitions.target = self.target.as_deref().map(target).transpose()?;
        for path in definitions.modules.values_mut() {
            *path = path.canonicalize().map_err(|error| Error::unreadable(path, &error))?;
        }
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok())));
        Context::new(&definitions, BTreeMap::from_iter(inherited)).map_err(|error| {
            Error::invalid(format!("{}; {}", error.message(), error.remedy().unwrap_or_default()))
        })
    }
}

fn target(name: &str) -> Result<Target> {
    if name == "cpu" {
        return Ok(Target::Cpu);
    }
    let generation = tilecall_runtime::parse_target(name).map_err(Error::from_runtime)?;
    let capability = name.trim_start_matches("sm_").parse().expect("it is a target's name");
    Ok(Target::Gpu { capability, shared_bytes: generation.capabilities().shared_limit })
}

/// A definition that would remove a [`Problem`](crate::Problem).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// [`Definitions::target`].
    Target,
    /// [`Definitions::name`], for this name.
    Name(String),
    /// [`Definitions::name`], for a library's own decorator. One that only wraps `triton.autotune`
    /// can be defined as that.
    Wrapper(String),
    /// [`Definitions::variable`], for this variable.
    Variable(String),
}

impl Missing {
    pub(crate) fn of(remedy: Remedy) -> Self {
        match remedy {
            Remedy::Target => Self::Target,
            Remedy::Name(name) => Self::Name(name),
            Remedy::Wrapper(name) => Self::Wrapper(name),
            Remedy::Variable(name) => Self::Variable(name),
        }
    }
}
