//! What the caller says of the world outside the files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::bindings::Bindings;
use super::environment::Environment;
use super::forget::Fingerprints;
use super::library::Library;
use super::reason::Reason;
use super::sources::Time;
use super::values::lock;
use super::versions::Version;
use crate::{Constant, Error, Module};

#[derive(Clone, Debug, Default)]
pub struct Definitions {
    /// A dotted name, and the expression that gives its value.
    pub names: BTreeMap<String, String>,
    /// A module's name, and its file or its package's folder.
    pub modules: BTreeMap<String, PathBuf>,
    pub variables: BTreeMap<String, String>,
    pub target: Option<Target>,
}

/// The device that host code finds when it asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cpu,
    Gpu { capability: u32, shared_bytes: u32 },
}

/// Definitions with their values, for one reading of a file and of all that it imports.
#[derive(Default)]
pub struct Context {
    names: BTreeMap<String, Constant>,
    modules: BTreeMap<String, PathBuf>,
    pub(super) target: Option<Target>,
    pub(super) environment: Arc<Environment>,
    /// The names and modules that have been asked for.
    used: Mutex<BTreeSet<String>>,
    /// The names of each file, for as long as anything else needs them.
    pub(super) files: Mutex<Vec<Weak<Bindings>>>,
    /// The lists and dicts that have changed under a name that may not be their only one.
    pub(super) changed: Mutex<Fingerprints>,
    /// The members of modules outside the files that skipped code may have assigned.
    pub(super) patched: Mutex<BTreeMap<String, Reason>>,
    /// The names that an unread file may assign or change, in whichever file has them.
    pub(super) overwritten: Mutex<BTreeMap<String, Reason>>,
    /// For each call of a cached function, the fingerprint of its first result.
    pub(super) cached: Mutex<BTreeMap<String, u64>>,
    /// For each cached function, when it may first have had a call that is not among those.
    pub(super) unchecked_calls: Mutex<BTreeMap<(String, u32), Time>>,
}

impl Context {
    /// `inherited` is the process's environment, with `None` for a value that is not text.
    pub fn new(
        definitions: &Definitions,
        inherited: BTreeMap<String, Option<String>>,
    ) -> Result<Self, Error> {
        let Definitions { names, modules, variables, target } = definitions.clone();
        if let Some(name) = names.keys().chain(modules.keys()).find(|name| !is_dotted_name(name)) {
            let message = format!("cannot define `{name}`, which is not a Python name");
            return Err(Error::invalid(message, "write it like `package.module.NAME`"));
        }
        let environment = Arc::new(Environment::new(variables, inherited));
        // The values refer to this one, so it must not hold them.
        let base = Arc::new(Self { target, environment: environment.clone(), ..Self::default() });
        let scope = Bindings::new(None);
        scope.bind("math", Ok(Constant::Module(Module::PythonMath)));
        for module in ["functools", "tilecall", "torch", "triton"] {
            scope.bind(module, Ok(Library::named(&base, module)));
        }
        let evaluate = |(name, expression): (String, String)| {
            let value = super::evaluate_in(&base, &expression, Vec::new(), scope.scope());
            let value = value.and_then(|value| match &value {
                Constant::Str(text) if name == "torch.__version__" => Version::of_torch(text),
                _ => Ok(value),
            });
            let refuse = |reason| {
                let message = format!("cannot define `{name}` as `{expression}`: {reason}");
                Error::invalid(message, "give a Python expression, with quotes round a string")
            };
            value.map_err(|reason| refuse(reason.text)).map(|value| (name, value))
        };
        let names = names.into_iter().map(evaluate).collect::<Result<_, _>>()?;
        Ok(Self { names, modules, target, environment, ..Self::default() })
    }

    pub(super) fn capability(&self) -> Option<u32> {
        if let Some(Target::Gpu { capability, .. }) = self.target { Some(capability) } else { None }
    }

    /// The value of a definition of exactly this name.
    pub(super) fn name(&self, dotted: &str) -> Option<Constant> {
        let value = self.names.get(dotted)?;
        lock(&self.used).insert(dotted.to_owned());
        Some(value.clone())
    }

    /// Why this member of a module may no longer be the original.
    pub(super) fn patch_of(&self, dotted: &str) -> Option<Reason> {
        lock(&self.patched).get(dotted).cloned()
    }

    /// As [`Self::patch_of`], for any member of a module of the language, since the evaluator finds
    /// those members unasked.
    pub(super) fn patch_in(&self, value: &Constant) -> Option<Reason> {
        let Constant::Module(module) = value else { return None };
        let patched = lock(&self.patched);
        patched.iter().find(|(name, _)| is_inside(name, module.path())).map(|it| it.1.clone())
    }

    /// Whether anything inside this module is defined.
    pub(super) fn defines_inside(&self, module: &str) -> bool {
        self.names.keys().any(|name| is_inside(name, module))
    }

    /// For each name that is defined in the file at `path`, the definition that says so. The
    /// module of a definition is any end of the path, and the longest wins.
    pub(super) fn names_in(&self, path: &Path) -> BTreeMap<String, String> {
        let path = module_path(path);
        let mut found = Vec::from_iter(self.names.keys().filter_map(|dotted| {
            let (module, name) = dotted.rsplit_once('.').unwrap_or(("", dotted));
            path.ends_with(module.replace('.', "/")).then(|| (name.to_owned(), dotted.clone()))
        }));
        found.sort_by_key(|(_, dotted)| dotted.len());
        found.into_iter().collect()
    }

    /// Where the innermost defined module that holds this one is, and the rest of the way.
    pub(super) fn module<'p>(&self, path: &'p [&'p str]) -> Option<(&Path, &'p [&'p str])> {
        (1..=path.len()).rev().find_map(|length| {
            let (name, place) = self.modules.get_key_value(&path[..length].join("."))?;
            lock(&self.used).insert(name.clone());
            Some((place.as_path(), &path[length..]))
        })
    }

    /// The names and modules that are defined, and that no file has asked for.
    pub(super) fn unused(&self) -> Vec<String> {
        let (used, all) = (lock(&self.used), self.names.keys().chain(self.modules.keys()));
        all.filter(|name| !used.contains(*name)).cloned().collect()
    }
}

/// `a/b` for `a/b.py` and for `a/b/__init__.py`.
pub fn module_path(file: &Path) -> PathBuf {
    match file.parent() {
        Some(folder) if file.ends_with("__init__.py") => folder.to_owned(),
        _ => file.with_extension(""),
    }
}

pub fn is_inside(name: &str, module: &str) -> bool {
    name.strip_prefix(module).is_some_and(|rest| rest.starts_with('.'))
}

pub fn is_dotted_name(name: &str) -> bool {
    name.split('.').all(|part| {
        part.starts_with(|first: char| !first.is_numeric())
            && part.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    })
}
